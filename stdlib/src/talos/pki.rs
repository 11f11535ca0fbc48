//! Certificates and keys as Talos writes them: base64 of PEM, whose label picks the parser.

use std::time::{Duration, SystemTime};

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der, Pkcs8V1Der};
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair};
use data_encoding::BASE64;
use khost_host::{Error, Result};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
/// How far a node's clock may be behind this machine's.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
/// What PKCS#8 puts before the PKCS#1 form of an RSA key.
const PKCS8_RSA_HEADER_BYTES: usize = 26;

#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    Ed25519,
    P256,
}

/// A certificate with its key.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Pair {
    /// The certificate, as base64 of PEM.
    pub crt: String,
    /// The private key, as base64 of PEM.
    pub key: String,
}

impl Pair {
    pub fn new_authority(algorithm: Algorithm, organization: Option<&str>) -> Result<Self> {
        let mut params = valid_for(10 * YEAR, organization);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        params.extended_key_usages.insert(0, ExtendedKeyUsagePurpose::ServerAuth);
        let key = new_key(algorithm)?;
        let certificate = params.self_signed(&read_key(&key)?).map_err(cannot_generate)?;
        Ok(Self { crt: encode("CERTIFICATE", certificate.der()), key })
    }

    /// A client certificate for a year, with a new key. The organization is the client's role.
    pub fn issue_client(&self, algorithm: Algorithm, organization: &str, name: Option<&str>) -> Result<Self> {
        let mut params = valid_for(YEAR, Some(organization));
        params.use_authority_key_identifier_extension = true;
        if let Some(name) = name {
            params.distinguished_name.push(DnType::CommonName, name);
        }
        let key = new_key(algorithm)?;
        let certificate = params.signed_by(&read_key(&key)?, &self.issuer()?).map_err(cannot_generate)?;
        Ok(Self { crt: encode("CERTIFICATE", certificate.der()), key })
    }

    /// Fails unless the two belong together.
    pub fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        let (certificate, key) = (decode(&self.crt)?, read_key(&self.key)?);
        let public = key.public_key_raw();
        if !certificate.windows(public.len()).any(|window| window == public) {
            return Err(Error::invalid("the key is not that of the certificate"));
        }
        Issuer::from_ca_cert_der(&certificate.into(), key)
            .map_err(|_| Error::invalid("the certificate cannot be read"))
    }
}

fn valid_for(span: Duration, organization: Option<&str>) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (now - CLOCK_SKEW, now + span);
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params
}

fn new_key(algorithm: Algorithm) -> Result<String> {
    match algorithm {
        Algorithm::Ed25519 => Ed25519KeyPair::generate()
            .and_then(|key| key.to_pkcs8v1())
            .map(|der| encode("ED25519 PRIVATE KEY", der.as_ref())),
        Algorithm::P256 => EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)
            .and_then(|key| key.private_key().as_der())
            .map(|der: EcPrivateKeyRfc5915Der| encode("EC PRIVATE KEY", der.as_ref())),
    }
    .map_err(cannot_generate)
}

/// Takes about a second.
pub(super) fn new_rsa_key() -> Result<String> {
    RsaKeyPair::generate(KeySize::Rsa4096)
        .and_then(|key| key.as_der())
        .map(|der: Pkcs8V1Der| encode("RSA PRIVATE KEY", &der.as_ref()[PKCS8_RSA_HEADER_BYTES..]))
        .map_err(cannot_generate)
}

pub(super) fn read_key(encoded: &str) -> Result<KeyPair> {
    KeyPair::try_from(decode(encoded)?).map_err(|_| Error::invalid("the key cannot be read"))
}

fn encode(label: &str, der: &[u8]) -> String {
    let style = EncodeConfig::new().set_line_ending(LineEnding::LF);
    BASE64.encode(pem::encode_config(&Pem::new(label, der), style).as_bytes())
}

pub(super) fn decode(encoded: &str) -> Result<Vec<u8>> {
    let pem = BASE64.decode(encoded.as_bytes()).ok().and_then(|text| pem::parse(text).ok());
    pem.map(Pem::into_contents).ok_or_else(|| Error::invalid("expected base64 of PEM"))
}

pub(super) fn cannot_generate(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot generate a key or certificate: {cause}"))
}
