//! gRPC over one HTTP/2 connection.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use percent_encoding::percent_decode;
use prost::Message;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::net::Net;
use crate::talos::ClientIdentity;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A node that reboots closes nothing, so only a ping shows that it is gone. gRPC servers allow few of them.
const PING_AFTER: Duration = Duration::from_secs(120);
/// Talos's own limit.
const LARGEST_MESSAGE: usize = 32 << 20;
const PREFIX: usize = 5;

pub const NOT_FOUND: u32 = 5;
pub const ALREADY_EXISTS: u32 = 6;
pub const FAILED_PRECONDITION: u32 = 9;
pub const UNIMPLEMENTED: u32 = 12;
pub const UNAVAILABLE: u32 = 14;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// No answer, which says nothing of whether a call took effect.
    #[error("{0}")]
    Silent(String),
    /// The node's certificate failed the check.
    #[error("{0}")]
    Untrusted(String),
    #[error("{message}")]
    Status { code: u32, message: String },
    #[error("its reply cannot be read: {0}")]
    Garbled(String),
}

impl Fault {
    pub fn is(&self, wanted: u32) -> bool {
        matches!(self, Self::Status { code, .. } if *code == wanted)
    }

    pub fn is_distrust(&self) -> bool {
        matches!(self, Self::Untrusted(_))
    }

    /// Whether the same call may work in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Silent(_)) || self.is(UNAVAILABLE)
    }

    fn silent(error: impl std::error::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        Self::Silent(causes.last().map(ToString::to_string).unwrap_or_default())
    }

    pub fn timed_out(patience: Duration) -> Self {
        Self::Silent(format!("no answer within {} s", patience.as_secs()))
    }
}

/// With no identity it verifies nothing, which is all that maintenance mode allows.
pub fn tls(identity: Option<ClientIdentity>) -> Result<Arc<ClientConfig>, rustls::Error> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let mut config = match identity {
        Some(ClientIdentity { authority, certificate, key }) => {
            let mut roots = RootCertStore::empty();
            roots.add(authority)?;
            builder.with_root_certificates(roots).with_client_auth_cert(vec![certificate], key)?
        }
        None => builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Anyone(provider)))
            .with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".into()];
    // A node that was reset must show its new certificate.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config))
}

#[derive(Debug)]
struct Anyone(Arc<CryptoProvider>);

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.0.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.0.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}

#[derive(Clone)]
pub struct Channel(SendRequest<Full<Bytes>>);

impl Channel {
    pub async fn open(net: &Net, host: &str, port: u16, tls: Arc<ClientConfig>) -> Result<Self, Fault> {
        let connect = async {
            let name = ServerName::try_from(host.to_owned()).map_err(Fault::silent)?;
            let stream = net.dial(host, port).await.map_err(Fault::silent)?;
            let stream = TlsConnector::from(tls).connect(name, stream).await.map_err(|error| match error
                .get_ref()
                .and_then(|cause| cause.downcast_ref())
            {
                Some(rustls::Error::InvalidCertificate(why)) => Fault::Untrusted(why.to_string()),
                _ => Fault::silent(error),
            })?;
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.timer(TokioTimer::new()).keep_alive_interval(PING_AFTER);
            let (sender, connection) =
                builder.handshake(TokioIo::new(stream)).await.map_err(Fault::silent)?;
            tokio::spawn(connection);
            Ok(Self(sender))
        };
        timeout(CONNECT_TIMEOUT, connect).await.map_err(|_| Fault::timed_out(CONNECT_TIMEOUT))?
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    pub async fn send(mut self, path: &str, body: Bytes) -> Result<Messages, Fault> {
        let request = http::Request::post(format!("https://talos{path}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Full::new(body));
        let response = self.0.send_request(request.map_err(Fault::silent)?).await.map_err(Fault::silent)?;
        let (head, body) = response.into_parts();
        Ok(Messages { body, buffer: BytesMut::new(), verdict: verdict(&head.headers) })
    }
}

/// The body of a request.
pub fn encode<M: Message>(messages: impl IntoIterator<Item = M>) -> Bytes {
    let mut body = BytesMut::new();
    for message in messages.into_iter().map(|message| message.encode_to_vec()) {
        body.put_u8(0);
        body.put_u32(message.len() as u32);
        body.put_slice(&message);
    }
    body.freeze()
}

fn verdict(headers: &HeaderMap) -> Option<Result<(), Fault>> {
    let code = headers.get("grpc-status")?.to_str().ok()?.parse().ok()?;
    let message = headers.get("grpc-message").map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy());
    Some(if code == 0 {
        Ok(())
    } else {
        Err(Fault::Status { code, message: message.unwrap_or_default().into() })
    })
}

/// A reply as it arrives.
pub struct Messages {
    body: Incoming,
    buffer: BytesMut,
    verdict: Option<Result<(), Fault>>,
}

impl Messages {
    /// Gives `None` once the node has said that the reply is whole.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Fault> {
        loop {
            if let Some(length) = self.buffer.get(1..PREFIX).map(|mut bytes| bytes.get_u32() as usize) {
                if length > LARGEST_MESSAGE {
                    return Err(Fault::Garbled(format!("it has a message of {length} bytes")));
                }
                if self.buffer.len() >= PREFIX + length {
                    let bytes = self.buffer.split_to(PREFIX + length).freeze().split_off(PREFIX);
                    return M::decode(bytes).map(Some).map_err(|error| Fault::Garbled(error.to_string()));
                }
            }
            match self.body.frame().await.transpose().map_err(Fault::silent)?.map(|frame| frame.into_data()) {
                Some(Ok(data)) => self.buffer.put(data),
                Some(Err(other)) => self.verdict = other.trailers_ref().and_then(verdict),
                None => {
                    let cut_short = || Err(Fault::Silent("its reply was cut short".into()));
                    return self.verdict.take().unwrap_or_else(cut_short).map(|()| None);
                }
            }
        }
    }
}
