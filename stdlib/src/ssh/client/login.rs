//! One login: dial, check the host's key, and offer ours.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use khost_host::{Call, Error, Result, Seconds};
use russh::client::{self, AuthResult, Handle, Handler};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Algorithm, HashAlg, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{cipher, kex};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::keys::{Means, Offer, deployment_offer};
use super::trust::{Trust, same_kind};
use super::{Link, Pin, known_hosts};
use crate::ssh::{Remote, Ssh};

/// For each step after the dial. An agent may be waiting for a touch.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
const KEEPALIVE: Duration = Duration::from_secs(10);
/// Ends a connection whose peer has stopped reading, which keepalives cannot.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Curve25519 first: the post-quantum hybrid of OpenSSH 9 costs more than the rest of a login.
const KEY_EXCHANGES: &[kex::Name] = &[
    kex::CURVE25519,
    kex::CURVE25519_PRE_RFC_8731,
    kex::ECDH_SHA2_NISTP256,
    kex::ECDH_SHA2_NISTP384,
    kex::DH_G16_SHA512,
    kex::DH_G14_SHA256,
    kex::EXTENSION_SUPPORT_AS_CLIENT,
    kex::EXTENSION_OPENSSH_STRICT_KEX_AS_CLIENT,
];
/// AES-GCM first, since servers have instructions for it.
const CIPHERS: &[cipher::Name] =
    &[cipher::AES_128_GCM, cipher::AES_256_GCM, cipher::CHACHA20_POLY1305, cipher::AES_256_CTR];

/// Why a login failed, as far as that decides whether to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Refused or cut off, as by an sshd that is restarting or busy.
    Rebuffed,
    /// Silent, or not to be found.
    Absent,
    Denied,
    /// Waiting cannot help.
    Final,
}

#[derive(Clone)]
pub struct Setback {
    pub obstacle: Obstacle,
    pub error: Error,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self { obstacle: Obstacle::Final, error }
    }
}

/// Notes the key that the host showed. The key is judged as soon as the exchange has proved that the host
/// holds it, before anything else is sent.
pub struct Witness(Arc<OnceLock<PublicKey>>);

impl Handler for Witness {
    type Error = russh::Error;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, russh::Error> {
        Ok(self.0.set(key.public_key()).is_ok())
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

enum Answer {
    Accepted,
    Rejected,
    /// The host would take this key, if it were unlocked.
    WantsKey(PathBuf),
    /// sshd hangs up after a few rejected keys.
    HungUp,
}

pub struct Login<'a> {
    pub ssh: &'a Arc<Ssh>,
    pub call: &'a Call,
    pub link: &'a Link,
    pub pin: Option<Pin>,
    pub dial_timeout: Seconds,
}

impl Login<'_> {
    pub async fn run(&self) -> Result<Handle<Witness>, Setback> {
        let target = &self.link.target;
        let mut offers = VecDeque::from(self.ssh.keyring.offers(target).await?);
        if self.pin.is_some()
            && let Some(offer) = deployment_offer(self.call).await?
        {
            offers.push_front(offer);
        }
        offers.push_back(Offer { name: "no key".to_owned(), means: Means::Nothing });
        let mut has_last_resort = self.pin.is_none();
        let (mut rejected, mut locked) = (Vec::new(), None);
        let (mut open, mut answered) = (None, false);

        while let Some(mut offer) = offers.pop_front() {
            let mut handle = match open.take() {
                Some(handle) => handle,
                None => self.greet().await?,
            };
            let answer = timeout(STEP_TIMEOUT, self.offer(&mut handle, &offer.means)).await;
            match answer.map_err(|_| self.timed_out(Seconds(STEP_TIMEOUT)))? {
                Answer::Accepted => return Ok(handle),
                Answer::Rejected => {
                    (open, answered) = (Some(handle), true);
                    rejected.push(offer.name);
                }
                Answer::HungUp if std::mem::take(&mut answered) => offers.push_front(offer),
                Answer::HungUp if !rejected.is_empty() => rejected.push(offer.name),
                Answer::HungUp => return Err(self.cut_off("during the login")),
                Answer::WantsKey(path) => {
                    // sshd does not wait long for a login, and a person may take their time.
                    drop(handle);
                    answered = false;
                    match self.ssh.keyring.unlock(self.call, &path, target.passphrase.as_deref()).await? {
                        Some(key) => {
                            offer.means = Means::Key(key);
                            offers.push_front(offer);
                        }
                        None => locked = Some(offer.name),
                    }
                }
            }
            // A script may have authorised the deployment's key anywhere. Finding it can mean asking a
            // cloud, so it comes last, and a failure to find it is beside the point.
            if offers.is_empty() && std::mem::take(&mut has_last_resort) {
                offers.extend(deployment_offer(self.call).await.ok().flatten());
            }
        }
        Err(self.shut_out(&rejected, locked))
    }

    /// Gets as far as a verified host.
    async fn greet(&self) -> Result<Handle<Witness>, Setback> {
        let target = &self.link.target;
        let trust = Trust::of(target, self.pin.clone())?;
        let mut algorithms = trust.algorithms();
        let (mut handle, mut key) = self.shake_hands(&algorithms).await?;
        // A bare fingerprint does not say which of the host's keys it belongs to.
        while matches!(trust, Trust::Fingerprint(_)) && trust.check(target, &key).is_err() {
            algorithms.retain(|algorithm| !same_kind(algorithm, &key.algorithm()));
            match self.shake_hands(&algorithms).await {
                Ok(next) => (handle, key) = next,
                Err(Setback { obstacle: Obstacle::Final, .. }) => break,
                Err(setback) => return Err(setback),
            }
        }
        if trust.check(target, &key)?
            && self.call.upkeep().is_some()
            && let Some(file) = target.known_hosts.first()
        {
            known_hosts::record(file, &target.known_as, &key)?;
            let fingerprint = key.fingerprint(HashAlg::Sha256);
            self.call.log(format!("recorded the host key of {} ({fingerprint})", target.name));
        }
        Ok(handle)
    }

    async fn shake_hands(&self, algorithms: &[Algorithm]) -> Result<(Handle<Witness>, PublicKey), Setback> {
        let mut config = client::Config::default();
        config.preferred.kex = KEY_EXCHANGES.into();
        config.preferred.key = algorithms.to_vec().into();
        config.preferred.cipher = CIPHERS.into();
        config.keepalive_interval = Some(KEEPALIVE);
        config.inactivity_timeout = Some(STALL_TIMEOUT);
        let stream = self.dial().await?;
        let shown = Arc::new(OnceLock::new());
        let patience = self.link.target.connect_timeout.unwrap_or(Seconds(STEP_TIMEOUT));
        let handshake = client::connect_stream(Arc::new(config), stream, Witness(shown.clone()));
        match (timeout(patience.0, handshake).await.map_err(|_| self.timed_out(patience))?, shown.get()) {
            (Ok(handle), Some(key)) => Ok((handle, key.clone())),
            (Ok(_), None) => Err(self.cut_off("before it showed a key")),
            (Err(cause @ (russh::Error::NoCommonAlgo { .. } | russh::Error::WrongServerSig)), _) => {
                Err(self.setback(Obstacle::Final, cause))
            }
            (Err(cause), _) => Err(self.cut_off(&format!("before the login ({cause})"))),
        }
    }

    async fn dial(&self) -> Result<Box<dyn Stream>, Setback> {
        let (host, port) = (&self.link.target.host, self.link.target.port);
        let jump = self.link.jump.as_ref().map(|jump| Remote::new(self.ssh, self.call, jump.clone()));
        let through = |error: Error| error.context(format!("on the way to {}", self.link.target.name));
        if let Some(jump) = &jump {
            jump.connect().await.map_err(through)?;
        }
        let dial = async {
            Ok::<io::Result<Box<dyn Stream>>, Error>(match &jump {
                Some(jump) => jump.tunnel(host, port).await?.map(|stream| Box::new(stream) as _),
                None => self.ssh.net.dial(host, port).await.map(|stream| Box::new(stream) as _),
            })
        };
        let dialled =
            timeout(self.dial_timeout.0, dial).await.map_err(|_| self.timed_out(self.dial_timeout))?;
        dialled.map_err(through)?.map_err(|cause| match cause.kind() {
            io::ErrorKind::TimedOut => self.timed_out(self.dial_timeout),
            io::ErrorKind::ConnectionRefused => self
                .setback(Obstacle::Rebuffed, "the connection was refused")
                .remedy("check that sshd is running, and on this port"),
            io::ErrorKind::InvalidInput => self.setback(Obstacle::Final, cause),
            _ => self.setback(Obstacle::Absent, cause),
        })
    }

    async fn offer(&self, handle: &mut Handle<Witness>, means: &Means) -> Answer {
        let user = &self.link.target.user;
        let result = match means {
            Means::Nothing => handle.authenticate_none(user).await.ok(),
            Means::Key(key) => {
                let key = PrivateKeyWithHashAlg::new(key.clone(), hash_for(handle, key.algorithm()).await);
                handle.authenticate_publickey_direct(user, key).await.ok()
            }
            Means::Locked(path, None) => return Answer::WantsKey(path.clone()),
            Means::Locked(path, Some(key)) => {
                let hash = hash_for(handle, key.algorithm()).await;
                match handle.authenticate_publickey_with(user, key.clone(), hash, &mut Probe).await {
                    Err(Probed::Wanted) => return Answer::WantsKey(path.clone()),
                    result => result.ok(),
                }
            }
            Means::Agent(socket, identity) => {
                let Ok(mut agent) = AgentClient::connect_uds(socket).await else { return Answer::Rejected };
                let hash = hash_for(handle, identity.public_key().algorithm()).await;
                let signed = match (**identity).clone() {
                    AgentIdentity::PublicKey { key, .. } => {
                        handle.authenticate_publickey_with(user, key, hash, &mut agent).await
                    }
                    AgentIdentity::Certificate { certificate, .. } => {
                        handle.authenticate_certificate_with(user, certificate, hash, &mut agent).await
                    }
                };
                signed.ok()
            }
        };
        match result {
            Some(AuthResult::Success) => Answer::Accepted,
            _ if handle.is_closed() => Answer::HungUp,
            _ => Answer::Rejected,
        }
    }

    fn setback(&self, obstacle: Obstacle, cause: impl std::fmt::Display) -> Setback {
        let via = self.link.jump.as_ref().map(|jump| format!(" through {}", jump.target.name));
        let host = self.link.target.whereabouts() + &via.unwrap_or_default();
        Setback { obstacle, error: Error::unreachable(format!("cannot log in to {host}: {cause}")) }
    }

    fn cut_off(&self, when: &str) -> Setback {
        self.setback(Obstacle::Rebuffed, format!("it hung up {when}"))
    }

    fn timed_out(&self, after: Seconds) -> Setback {
        let hint = self.link.server.as_ref().and_then(|server| server.timeout_hint());
        let usual = "check the address, that the machine is up, and that a firewall admits you";
        self.setback(Obstacle::Absent, format!("the connection timed out after {after}"))
            .remedy(hint.as_deref().unwrap_or(usual))
    }

    fn shut_out(&self, rejected: &[String], locked: Option<String>) -> Setback {
        let target = &self.link.target;
        match (locked, &target.passphrase) {
            (Some(key), Some(_)) => self
                .setback(Obstacle::Final, format!("the key {key} is locked, and the passphrase is wrong"))
                .remedy("correct the host's `passphrase`, or add the key to your agent with ssh-add"),
            (Some(key), None) => self
                .setback(Obstacle::Final, format!("the key {key} is locked"))
                .remedy("add it to your agent with ssh-add, or give the host a `passphrase`"),
            (None, _) => self
                .setback(
                    Obstacle::Denied,
                    format!("access denied for {} (tried {})", target.user, rejected.join(", ")),
                )
                .remedy("check the user name, and name an authorised key as `key` or add it to your agent"),
        }
    }
}

impl Setback {
    fn remedy(self, remedy: &str) -> Self {
        Self { error: self.error.remedy(remedy), ..self }
    }
}

async fn hash_for(handle: &Handle<Witness>, algorithm: Algorithm) -> Option<HashAlg> {
    match algorithm.is_rsa() {
        true => handle.best_supported_rsa_hash().await.ok().flatten().unwrap_or(Some(HashAlg::Sha256)),
        false => None,
    }
}

/// Signs nothing, and so only learns whether the host asks for a signature.
struct Probe;

enum Probed {
    Wanted,
    HungUp,
}

impl From<russh::SendError> for Probed {
    fn from(_: russh::SendError) -> Self {
        Self::HungUp
    }
}

impl russh::Signer for Probe {
    type Error = Probed;

    async fn auth_sign(
        &mut self,
        _: &AgentIdentity,
        _: Option<HashAlg>,
        _: Vec<u8>,
    ) -> Result<Vec<u8>, Probed> {
        Err(Probed::Wanted)
    }
}
