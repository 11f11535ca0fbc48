//! A cluster's certificate authority.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientCertVerifierBuilder, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};

pub type Error = Box<dyn std::error::Error>;

pub fn sha256(text: &str) -> String {
    data_encoding::HEXLOWER.encode(digest(&SHA256, text.as_bytes()).as_ref())
}

/// A certificate and its key, as PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    pub fn new_authority(name: &str) -> Result<Self, Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// The hash that a secure token carries.
    pub fn fingerprint(&self) -> String {
        sha256(&self.certificate)
    }

    pub fn issue_client(&self, name: &str) -> Result<Self, Error> {
        self.issue(name, Vec::new(), ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// Serves a certificate for `names`, and accepts clients with a certificate of this authority or none.
    pub fn server_config(&self, names: Vec<String>) -> Result<ServerConfig, Error> {
        self.serve(names, self.clients()?.allow_unauthenticated().build()?)
    }

    /// Accepts only clients with a certificate of this authority.
    pub fn mutual_config(&self, names: Vec<String>) -> Result<ServerConfig, Error> {
        self.serve(names, self.clients()?.build()?)
    }

    /// Asks no client for a certificate.
    pub fn open_config(&self) -> Result<ServerConfig, Error> {
        self.serve(Vec::new(), WebPkiClientVerifier::no_client_auth())
    }

    fn clients(&self) -> Result<ClientCertVerifierBuilder, Error> {
        let mut roots = RootCertStore::empty();
        roots.add(self.der()?)?;
        Ok(WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into()))
    }

    fn serve(&self, names: Vec<String>, clients: Arc<dyn ClientCertVerifier>) -> Result<ServerConfig, Error> {
        let serving = self.issue("server", names, ExtendedKeyUsagePurpose::ServerAuth)?;
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(vec![serving.der()?], PrivateKeyDer::from_pem_slice(serving.key.as_bytes())?)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }

    fn der(&self) -> Result<CertificateDer<'static>, Error> {
        Ok(CertificateDer::from_pem_slice(self.certificate.as_bytes())?)
    }

    fn issue(&self, name: &str, names: Vec<String>, purpose: ExtendedKeyUsagePurpose) -> Result<Self, Error> {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }
}
