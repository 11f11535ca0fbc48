//! Connections to one API server: a single HTTP/2 one where it is offered, or else a pool of HTTP/1.1 ones.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, header};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use khost_host::{Call, Env, Error, ErrorKind, Result};
use kube::client::Body;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use tower::ServiceExt;
use url::Url;

use super::failure::Failure;
use crate::net::Net;
use crate::ssh::{Host, Ssh};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A watch on a server that lost power would otherwise stay silent for ever.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub(super) enum Route {
    Net(Arc<Net>),
    HttpProxy(Box<Tunnel<HttpConnector>>),
    Ssh(Arc<Ssh>, Box<Host>),
}

impl Route {
    /// The route that a kubeconfig's `proxy-url` asks for.
    pub fn through_proxy(url: &str) -> Result<Self> {
        if let Some(address) = url.strip_prefix("socks5://").or(url.strip_prefix("socks5h://")) {
            let env = Env::from_iter([("KHOST_PROXY", format!("socks5h://{address}"))]);
            return Ok(Self::Net(Arc::new(Net::new(&env))));
        }
        let proxy = Matcher::builder().all(url).build_strict().ok();
        let proxy = proxy.and_then(|proxy| proxy.intercept(&http::Uri::from_static("https://cluster")));
        let proxy = proxy.filter(|proxy| proxy.uri().scheme_str() == Some("http")).ok_or_else(|| {
            Error::invalid("the kubeconfig's proxy-url must start with socks5:// or http://")
        })?;
        let tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
        Ok(Self::HttpProxy(Box::new(proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth))))
    }
}

enum Sender {
    Shared(http2::SendRequest<Body>),
    Single(http1::SendRequest<Body>),
}

#[derive(Default)]
struct Dialled {
    shared: Option<http2::SendRequest<Body>>,
    failed: Option<(Instant, Error)>,
    only_http1: bool,
}

pub(super) struct Connections {
    route: Route,
    host: String,
    port: u16,
    /// The server, for messages.
    pub label: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    /// Held while dialling, so that many callers make one connection.
    dialled: tokio::sync::Mutex<Dialled>,
    idle: Arc<Mutex<Vec<http1::SendRequest<Body>>>>,
}

impl Connections {
    pub fn new(
        route: Route,
        server: &Url,
        tls: Option<ClientConfig>,
        tls_name: Option<String>,
    ) -> Result<Self> {
        let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let name = tls_name.unwrap_or_else(|| host.clone());
        let name = ServerName::try_from(name.clone())
            .map_err(|_| Error::invalid(format!("`{name}` is not a valid server name")))?;
        let tls = tls.map(|mut config| {
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            (TlsConnector::from(Arc::new(config)), name)
        });
        let mut label = format!("the Kubernetes API at {}", server.origin().ascii_serialization());
        if let Route::Ssh(_, via) = &route {
            label = format!("{label} via {via}");
        }
        let port = server.port_or_known_default().unwrap_or_default();
        Ok(Self { route, host, port, label, tls, dialled: Default::default(), idle: Arc::default() })
    }

    /// The request's URI is absolute.
    pub async fn send(&self, call: &Call, mut request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let response = match self.sender(call).await.map_err(Failure::NotSent)? {
            Sender::Shared(mut sender) => sender.send_request(request).await,
            Sender::Single(mut sender) => {
                let uri = request.uri().clone().into_parts();
                let host = uri.authority.and_then(|host| host.as_str().parse().ok());
                request.headers_mut().extend(host.map(|host| (header::HOST, host)));
                *request.uri_mut() = uri.path_and_query.map(Into::into).unwrap_or_default();
                let response = sender.send_request(request).await;
                let idle = self.idle.clone();
                tokio::spawn(async move {
                    if sender.ready().await.is_ok() {
                        idle.lock().push(sender);
                    }
                });
                response
            }
        };
        response.map_err(|cause| self.lost(&cause))
    }

    pub fn lost(&self, cause: &(dyn std::error::Error + 'static)) -> Failure {
        Failure::Lost(Error::unreachable(format!(
            "lost the connection to {}: {}",
            self.label,
            root_of(cause)
        )))
    }

    async fn sender(&self, call: &Call) -> Result<Sender> {
        let asked = Instant::now();
        let mut dialled = self.dialled.lock().await;
        if let Some(shared) = dialled.shared.as_ref().filter(|shared| !shared.is_closed()) {
            return Ok(Sender::Shared(shared.clone()));
        }
        if let Some((_, error)) = dialled.failed.as_ref().filter(|(when, _)| *when > asked) {
            return Err(error.clone());
        }
        if let Some(idle) = std::iter::from_fn(|| self.idle.lock().pop()).find(|idle| !idle.is_closed()) {
            return Ok(Sender::Single(idle));
        }
        if dialled.only_http1 {
            drop(dialled);
            return self.connect(call).await;
        }
        let outcome = self.connect(call).await;
        match &outcome {
            Ok(Sender::Shared(shared)) => dialled.shared = Some(shared.clone()),
            Ok(Sender::Single(_)) => dialled.only_http1 = true,
            Err(error) => dialled.failed = Some((Instant::now(), error.clone())),
        }
        outcome
    }

    async fn connect(&self, call: &Call) -> Result<Sender> {
        let stream: Box<dyn Stream> = match &self.route {
            Route::Ssh(ssh, via) => Box::new(ssh.open_tunnel(call, via, &self.host, self.port).await?),
            Route::Net(net) => Box::new(self.in_time(net.dial(&self.host, self.port)).await?),
            Route::HttpProxy(tunnel) => Box::new(self.in_time(self.dial_through(tunnel)).await?),
        };
        self.in_time(self.handshake(stream)).await
    }

    async fn dial_through(&self, tunnel: &Tunnel<HttpConnector>) -> io::Result<tokio::net::TcpStream> {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        let uri = format!("https://{host}:{}", self.port).parse().map_err(io::Error::other)?;
        let stream = tunnel.clone().oneshot(uri).await;
        let stream = stream.map_err(|cause| io::Error::other(format!("proxy-url: {}", root_of(&cause))))?;
        stream.inner().set_nodelay(true)?;
        Ok(stream.into_inner())
    }

    async fn handshake(&self, mut stream: Box<dyn Stream>) -> io::Result<Sender> {
        if let Some((connector, name)) = &self.tls {
            let secured = connector.connect(name.clone(), stream).await?;
            if secured.get_ref().1.alpn_protocol() == Some(b"h2") {
                let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                    .timer(TokioTimer::new())
                    .keep_alive_interval(PING_INTERVAL)
                    .keep_alive_timeout(PING_TIMEOUT)
                    .handshake(TokioIo::new(secured))
                    .await
                    .map_err(io::Error::other)?;
                tokio::spawn(connection);
                return Ok(Sender::Shared(sender));
            }
            stream = Box::new(secured);
        }
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Sender::Single(sender))
    }

    async fn in_time<T>(&self, step: impl Future<Output = io::Result<T>>) -> Result<T> {
        let outcome =
            timeout(CONNECT_TIMEOUT, step).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        outcome.map_err(|cause| {
            let error = Error::unreachable(format!("cannot reach {}: {cause}", self.label));
            match (cause.get_ref().and_then(|inner| inner.downcast_ref()), cause.kind()) {
                (Some(rustls::Error::InvalidCertificate(_)), _) => {
                    Error::failed(format!("cannot trust {}: {cause}", self.label))
                        .remedy("check that the kubeconfig is this cluster's, and that its certificate covers this address")
                }
                (_, io::ErrorKind::InvalidInput) => Error { kind: ErrorKind::Invalid, ..error },
                (_, io::ErrorKind::TimedOut) => error.remedy("check that a firewall admits this machine's address"),
                _ => error,
            }
        })
    }
}

fn root_of(cause: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause).to_string()
}
