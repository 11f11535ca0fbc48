//! Join tokens: a bare password, or `K10<hash of the CA>::<user>:<password>`.

use crate::cluster::pki::Identity;

pub struct Token {
    ca_hash: Option<String>,
    pub password: String,
}

impl Token {
    pub fn parse(text: &str) -> Result<Self, String> {
        let Some(secure) = text.strip_prefix("K10") else {
            return Ok(Self { ca_hash: None, password: text.into() });
        };
        let (hash, credentials) = secure.split_once("::").unwrap_or(("", secure));
        if ![0, 64].contains(&hash.len()) {
            return Err("invalid token CA hash length".into());
        }
        let (_, password) =
            credentials.split_once(':').filter(|it| !it.1.is_empty()).ok_or("invalid token format")?;
        Ok(Self { ca_hash: (!hash.is_empty()).then(|| hash.into()), password: password.into() })
    }

    pub fn check_authority(&self, authority: &Identity) -> Result<(), String> {
        let actual = authority.fingerprint();
        self.ca_hash.as_ref().filter(|hash| **hash != actual).map_or(Ok(()), |hash| {
            Err(format!("token CA hash does not match the Cluster CA certificate hash: {hash} != {actual}"))
        })
    }
}

/// The content of a token file.
pub fn secure(authority: &Identity, user: &str, password: &str) -> String {
    format!("K10{}::{user}:{password}\n", authority.fingerprint())
}
