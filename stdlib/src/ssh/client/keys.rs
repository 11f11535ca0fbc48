//! The keys that a login can offer: the deployment's, files, and the agent's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use khost_host::{Call, Error, Result, files};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::LineEnding;
use russh::keys::{Algorithm, PrivateKey, PublicKey, decode_secret_key};

use super::Target;

const DEPLOYMENT_SECRET: &str = "ssh_key";
const AGENT_TIMEOUT: Duration = Duration::from_secs(10);
const PASSPHRASE_TRIES: usize = 3;

/// A new key as OpenSSH stores it, and its public half.
pub fn generate_key(algorithm: Algorithm, comment: &str) -> Result<(String, PublicKey)> {
    let generate = || {
        let mut key = PrivateKey::random(&mut russh::keys::key::safe_rng(), algorithm)?;
        key.set_comment(comment);
        Ok((key.to_openssh(LineEnding::LF)?.to_string(), key.public_key().clone()))
    };
    generate().map_err(|cause: russh::keys::Error| Error::failed(format!("cannot generate a key: {cause}")))
}

fn stored_key(text: &str) -> Result<PrivateKey> {
    PrivateKey::from_openssh(text)
        .map_err(|cause| Error::failed(format!("the deployment's stored SSH key is damaged: {cause}")))
}

/// The pair is generated and stored at first use.
pub async fn deployment_public_key(call: &Call) -> Result<String> {
    let deployment = call.deployment().await?;
    let comment = format!("khost-{}", deployment.identity().name());
    let text = deployment.secret(DEPLOYMENT_SECRET, || Ok(generate_key(Algorithm::Ed25519, &comment)?.0))?;
    Ok(stored_key(&text)?.public_key().to_string())
}

/// The deployment's key, if this machine has one.
pub async fn deployment_key(call: &Call) -> Result<Option<PrivateKey>> {
    call.deployment().await?.stored_secret(DEPLOYMENT_SECRET).as_deref().map(stored_key).transpose()
}

pub async fn deployment_offer(call: &Call) -> Result<Option<Offer>> {
    let offer = |key| Offer { name: "the deployment's key".to_owned(), means: Means::Key(Arc::new(key)) };
    Ok(deployment_key(call).await?.map(offer))
}

pub struct Offer {
    pub name: String,
    pub means: Means,
}

pub enum Means {
    Key(Arc<PrivateKey>),
    Agent(PathBuf, Box<AgentIdentity>),
    /// With the public half, the host can say whether the passphrase is worth asking for.
    Locked(PathBuf, Option<PublicKey>),
    /// For hosts that know the caller some other way, such as Tailscale's.
    Nothing,
}

/// Key files that were unlocked, or that the operator left locked, so that each is asked about once.
#[derive(Default)]
pub struct Keyring(tokio::sync::Mutex<HashMap<PathBuf, Option<Arc<PrivateKey>>>>);

impl Keyring {
    /// The user's keys for this host, in the order that they are offered.
    pub async fn offers(&self, target: &Target) -> Result<Vec<Offer>> {
        let mut in_agent = agent_offers(target).await;
        let mut offers = Vec::new();
        if let Some(path) = &target.key {
            offers.push(self.file_offer(path, target, &mut in_agent).await?);
        }
        // Like ssh, pass over listed files that are missing or of a kind that cannot be used.
        for path in target.configured_keys.iter().filter(|path| target.key.as_ref() != Some(path)) {
            offers.extend(self.file_offer(path, target, &mut in_agent).await);
        }
        let mut defaults = Vec::new();
        for path in target.default_keys.iter().filter(|path| target.key.as_ref() != Some(path)) {
            defaults.extend(self.file_offer(path, target, &mut in_agent).await);
        }
        if !target.identities_only {
            offers.append(&mut in_agent);
        }
        offers.append(&mut defaults);
        Ok(offers)
    }

    /// Takes the agent's copy of the key out of `in_agent`, and uses it when the file alone cannot sign.
    async fn file_offer(&self, path: &Path, target: &Target, in_agent: &mut Vec<Offer>) -> Result<Offer> {
        let name = path.display().to_string();
        let text = files::read_text(path)?;
        let unlocked = self.0.lock().await.get(path).cloned().flatten();
        let key = unlocked.or_else(|| decode_secret_key(&text, None).ok().map(Arc::new));
        let openssh = PrivateKey::from_openssh(&text).ok();
        let public = (key.as_deref().or(openssh.as_ref()).map(|key| key.public_key().clone()))
            .or_else(|| PublicKey::from_openssh(&text).ok())
            .or_else(|| PublicKey::read_openssh_file(path.with_added_extension("pub")).ok());
        let is_same = |offer: &Offer| match (&offer.means, &public) {
            (Means::Agent(_, held), Some(public)) => held.public_key().key_data() == public.key_data(),
            _ => false,
        };
        let held = in_agent.iter().position(is_same).map(|index| in_agent.remove(index).means);
        let needs_token = public.as_ref().is_some_and(|key| key.algorithm().as_str().starts_with("sk-"));
        let is_locked = openssh.is_some_and(|key| key.is_encrypted()) || text.contains("ENCRYPTED");
        let means = match (key, held) {
            (_, Some(held)) if needs_token || is_certificate(&held) => held,
            (Some(key), _) if !needs_token => Means::Key(key),
            (_, Some(held)) => held,
            _ if is_locked && !needs_token => Means::Locked(path.to_owned(), public),
            _ => {
                return Err(Error::invalid(format!(
                    "{name} is not a private key that can open {}",
                    target.name
                ))
                .remedy("name an Ed25519, ECDSA or RSA private key, or add the key to your agent"));
            }
        };
        Ok(Offer { name, means })
    }

    /// Tries the given passphrase, or else asks for one.
    pub async fn unlock(
        &self,
        call: &Call,
        path: &Path,
        given: Option<&str>,
    ) -> Result<Option<Arc<PrivateKey>>> {
        let mut keys = self.0.lock().await;
        if let Some(known) = keys.get(path).filter(|known| known.is_some() || given.is_none()) {
            return Ok(known.clone());
        }
        let text = files::read_text(path)?;
        let mut key = None;
        for _ in 0..if given.is_some() { 1 } else { PASSPHRASE_TRIES } {
            let passphrase = match given {
                Some(given) => Some(given.to_owned()),
                None => call.ask_secret(format!("Passphrase for {}", path.display())).await?,
            };
            let Some(passphrase) = passphrase.filter(|passphrase| !passphrase.is_empty()) else { break };
            let text = text.clone();
            // Deriving the key is slow by design.
            let decoded = tokio::task::spawn_blocking(move || decode_secret_key(&text, Some(&passphrase)));
            key = decoded.await.ok().and_then(Result::ok).map(Arc::new);
            if key.is_some() {
                break;
            }
        }
        keys.insert(path.to_owned(), key.clone());
        Ok(key)
    }
}

fn is_certificate(means: &Means) -> bool {
    matches!(means, Means::Agent(_, held) if matches!(**held, AgentIdentity::Certificate { .. }))
}

/// An agent that is gone or stuck holds no keys.
async fn agent_offers(target: &Target) -> Vec<Offer> {
    let Some(socket) = &target.agent else { return Vec::new() };
    let list = async { AgentClient::connect_uds(socket).await?.request_identities().await };
    let held = tokio::time::timeout(AGENT_TIMEOUT, list).await.ok().and_then(Result::ok).unwrap_or_default();
    let offer = |identity: AgentIdentity| Offer {
        name: format!("agent key `{}`", identity.comment()),
        means: Means::Agent(socket.clone(), Box::new(identity)),
    };
    held.into_iter().map(offer).collect()
}
