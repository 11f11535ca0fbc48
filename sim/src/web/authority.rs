//! The certificate authority behind every simulated HTTPS host.

use std::error::Error;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    pub certificate_pem: String,
    key_pem: String,
}

impl Authority {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, "khost simulator");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate_pem: params.self_signed(&key)?.pem(), key_pem: key.serialize_pem() })
    }

    pub fn acceptor_for(&self, host: &str) -> Result<TlsAcceptor, Box<dyn Error + Send + Sync>> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate_pem, KeyPair::from_pem(&self.key_pem)?)?;
        let (mut params, key) = (CertificateParams::new([host.to_owned()])?, KeyPair::generate()?);
        // Apple's verifier refuses a server certificate that is valid for years.
        [params.not_before, params.not_after] = [-48, 48].map(|hours| {
            let day = (Timestamp::now() + SignedDuration::from_hours(hours)).to_zoned(TimeZone::UTC);
            rcgen::date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8)
        });
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &issuer)?.into()];
        let config =
            ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, key.into())?;
        Ok(Arc::new(config).into())
    }
}
