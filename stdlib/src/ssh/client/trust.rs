//! Whether a host's key is the one that it should have.

use data_encoding::BASE32_NOPAD;
use khost_host::{Error, Result};
use russh::Preferred;
use russh::keys::{Algorithm, EcdsaCurve, HashAlg, PublicKey};

use super::Target;
use super::known_hosts::{self, Entry, Marker};
use crate::ssh::CloudServer;

/// A key's fingerprint in a form that fits a cloud label.
pub fn label_of(key: &PublicKey) -> String {
    BASE32_NOPAD.encode(key.fingerprint(HashAlg::Sha256).as_bytes()).to_lowercase()
}

/// The key that is recorded for a cloud server.
#[derive(Clone)]
pub struct Pin {
    pub label: String,
    pub one_time: bool,
}

impl Pin {
    /// The two kinds differ, so that sshd can serve both while one replaces the other.
    pub const ONE_TIME: Algorithm = Algorithm::Ecdsa { curve: EcdsaCurve::NistP256 };
    const PERMANENT: Algorithm = Algorithm::Ed25519;
}

pub enum Trust {
    Server(Pin),
    Key(PublicKey),
    /// Of a key of any kind.
    Fingerprint(String),
    KnownHosts(Vec<Entry>),
}

impl Trust {
    pub fn of(target: &Target, pin: Option<Pin>) -> Result<Self> {
        match (pin, target.host_key.as_deref().map(str::trim)) {
            (Some(pin), _) if pin.label != CloudServer::NO_KEY => Ok(Self::Server(pin)),
            (Some(_), None) => Err(Error::refused(format!(
                "the host key of {} cannot be checked: its user_data is not for cloud-init, or left no room for a key",
                target.name
            ))
            .remedy("give its key as host_key, or change user_data and replace the server")),
            (_, Some(text)) if text.starts_with("SHA256:") => Ok(Self::Fingerprint(text.to_owned())),
            (_, Some(text)) => PublicKey::from_openssh(text).map(Self::Key).map_err(|_| {
                Error::invalid(format!("the host_key of {} is not a public key", target.name))
                    .remedy("give a line such as `ssh-ed25519 AAAA...`, or a `SHA256:` fingerprint")
            }),
            (None, None) => known_hosts::lookup(&target.known_hosts, &target.known_as).map(Self::KnownHosts),
        }
    }

    /// The kinds of key to ask for. A host shows only one, so those that can be checked come first.
    pub fn algorithms(&self) -> Vec<Algorithm> {
        let known: Vec<Algorithm> = match self {
            Self::Server(pin) => vec![if pin.one_time { Pin::ONE_TIME } else { Pin::PERMANENT }],
            Self::Key(key) => vec![key.algorithm()],
            Self::Fingerprint(_) => Vec::new(),
            Self::KnownHosts(entries) => entries
                .iter()
                .filter(|entry| entry.marker == Marker::Plain)
                .filter_map(|entry| entry.key.as_ref().map(PublicKey::algorithm))
                .collect(),
        };
        let mut algorithms = Preferred::DEFAULT.key.to_vec();
        // That one signs with SHA-1.
        algorithms.retain(|algorithm| *algorithm != Algorithm::Rsa { hash: None });
        algorithms.sort_by_key(|algorithm| !known.iter().any(|known| same_kind(known, algorithm)));
        algorithms
    }

    /// Passes a key that is known, or that is the first seen of its host. Says whether it is that first.
    pub fn check(&self, target: &Target, key: &PublicKey) -> Result<bool> {
        let fingerprint = key.fingerprint(HashAlg::Sha256).to_string();
        let refuse = |problem: &str, remedy: &str| {
            let host = target.whereabouts();
            Err(Error::refused(format!("the host key of {host} {problem}; it showed {fingerprint}"))
                .remedy(remedy))
        };
        let entries = match self {
            Self::Server(pin) if pin.label == label_of(key) || pin.label == CloudServer::ANY_KEY => {
                return Ok(false);
            }
            Self::Key(given) if given.key_data() == key.key_data() => return Ok(false),
            Self::Fingerprint(given) if *given == fingerprint => return Ok(false),
            Self::Server(_) => {
                return refuse(
                    "has changed from the one recorded on the server",
                    "if the server was rebuilt, delete it and run again; if not, someone may be intercepting",
                );
            }
            Self::Key(_) | Self::Fingerprint(_) => {
                return refuse("is not the given host_key", "compare the two on the host's console");
            }
            Self::KnownHosts(entries) => entries,
        };
        let marked = |marker| entries.iter().filter(move |entry| entry.marker == marker);
        let place = |entry: &Entry| format!("{} line {}", entry.file.display(), entry.line);
        if let Some(entry) = marked(Marker::Revoked).find(|entry| entry.holds(key)) {
            refuse(&format!("is revoked in {}", place(entry)), "give the host a new key")
        } else if marked(Marker::Plain).any(|entry| entry.holds(key)) {
            Ok(false)
        } else if let Some(entry) = marked(Marker::Plain).next() {
            let forget = crate::quote::shell_quote([
                "ssh-keygen",
                "-f",
                &entry.file.to_string_lossy(),
                "-R",
                &target.known_as,
            ]);
            refuse(
                &format!("has changed from the one in {}", place(entry)),
                &format!("if the host was reinstalled, run `{forget}`; if not, someone may be intercepting"),
            )
        } else if let Some(entry) = marked(Marker::Authority).next() {
            let problem =
                format!("is left to the authority in {}, and khost checks no certificates", place(entry));
            refuse(&problem, "add the key itself to known_hosts, or give it as host_key")
        } else if target.refuses_unknown_keys {
            refuse(
                "is unknown, and StrictHostKeyChecking is on",
                "add it to known_hosts, or give it as host_key",
            )
        } else {
            Ok(true)
        }
    }
}

/// An RSA key is one kind, whichever hash it signs with.
pub fn same_kind(a: &Algorithm, b: &Algorithm) -> bool {
    a == b || matches!((a, b), (Algorithm::Rsa { .. }, Algorithm::Rsa { .. }))
}
