//! The secrets bundle: a cluster's authorities, keys and tokens, in the form of `talosctl gen secrets`.

use std::path::Path;

use data_encoding::{BASE64, BASE64URL};
use khost_host::shape::Shape;
use khost_host::{Call, Error, Redactor, Result, files, sha256_hex, yaml};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::pki::{self, Algorithm, Pair};
use crate::common::yes;

const STORED_AS: &str = "talos-secrets";

/// A secrets bundle, as `talos_secrets` returns it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Secrets {
    /// What the discovery service knows the cluster by.
    pub(super) cluster: Membership,
    /// Secrets of Kubernetes.
    pub(super) secrets: Kubernetes,
    /// What a machine joins with.
    pub(super) trustdinfo: Trust,
    /// The authorities.
    pub(super) certs: Authorities,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Membership {
    /// The cluster's id.
    pub id: String,
    /// The secret that its members share.
    pub secret: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Kubernetes {
    /// What a kubelet joins with.
    pub bootstraptoken: String,
    /// Encrypts Secrets in etcd, in clusters from before Talos 1.3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aescbcencryptionsecret: Option<String>,
    /// Encrypts Secrets in etcd.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secretboxencryptionsecret: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Trust {
    /// The token.
    pub token: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Authorities {
    /// Of etcd.
    pub etcd: Pair,
    /// Of Kubernetes.
    pub k8s: Pair,
    /// Of the API aggregator.
    pub k8saggregator: Pair,
    /// Signs the tokens of service accounts.
    pub k8sserviceaccount: SigningKey,
    /// Of the Talos API.
    pub os: Pair,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct SigningKey {
    /// The private key, as base64 of PEM.
    pub key: String,
}

impl Secrets {
    fn generate() -> Result<Self> {
        let authority = |organization| Pair::new_authority(Algorithm::P256, organization);
        Ok(Self {
            cluster: Membership { id: BASE64URL.encode(&random()?), secret: BASE64.encode(&random()?) },
            secrets: Kubernetes {
                bootstraptoken: token()?,
                aescbcencryptionsecret: None,
                secretboxencryptionsecret: Some(BASE64.encode(&random()?)),
            },
            trustdinfo: Trust { token: token()? },
            certs: Authorities {
                etcd: authority(Some("etcd"))?,
                k8s: authority(Some("kubernetes"))?,
                k8saggregator: authority(None)?,
                k8sserviceaccount: SigningKey { key: pki::new_rsa_key()? },
                os: Pair::new_authority(Algorithm::Ed25519, Some("talos"))?,
            },
        })
    }

    fn import(path: &Path) -> Result<Self> {
        let subject = format!("the secrets bundle {}", path.display());
        let mut value = yaml::from_str(&files::read_text(path)?).map_err(|error| error.context(&subject))?;
        Error::unless_empty(&subject, &Shape::of_input::<Self>().conform(&mut value).problems).map_err(|error| {
            error.remedy("`talosctl gen secrets --from-controlplane-config FILE` makes a bundle from a machine config")
        })?;
        let secrets = Self::from_json(&value.to_string())?;
        let keys = secrets.authorities().map(|(name, pair)| (name, pair.issuer().err()));
        let signing = ("k8sserviceaccount", pki::read_key(&secrets.certs.k8sserviceaccount.key).err());
        let problems = keys.into_iter().chain([signing]);
        let problems: Vec<String> =
            problems.filter_map(|(name, error)| Some(format!("certs.{name}: {}", error?))).collect();
        Error::unless_empty(&subject, &problems).map(|()| secrets)
    }

    fn from_json(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|_| Error::invalid("the secrets bundle is damaged"))
    }

    fn authorities(&self) -> [(&'static str, &Pair); 4] {
        let Authorities { etcd, k8s, k8saggregator, os, .. } = &self.certs;
        [("etcd", etcd), ("k8s", k8s), ("k8saggregator", k8saggregator), ("os", os)]
    }

    /// Tells bundles apart, gives nothing away, and fits a label.
    pub fn fingerprint(&self) -> String {
        sha256_hex(json!(self).to_string())[..32].to_owned()
    }

    pub(super) fn mark(&self, redactor: &Redactor) {
        let keys = self.authorities().map(|(_, pair)| &pair.key);
        let signing = &self.certs.k8sserviceaccount;
        redactor.add_all(&json!([self.cluster.secret, self.secrets, self.trustdinfo, keys, signing]));
    }
}

fn random() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(pki::cannot_generate)?;
    Ok(bytes)
}

/// In the form of a kubeadm bootstrap token.
fn token() -> Result<String> {
    let letters = data_encoding::BASE32_DNSSEC.encode(&random()?);
    Ok(format!("{}.{}", &letters[..6], &letters[6..22]))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Obtain {
    /// A bundle to import, as `talosctl gen secrets` writes it.
    file: Option<String>,
    /// A bundle to import, in place of a file.
    bundle: Option<Secrets>,
    /// The `talos_fingerprint` of the cluster that exists. Any other bundle is then refused, and none is made.
    expected: Option<String>,
    /// Whether to make a bundle when there is none. Otherwise the result is nothing.
    #[serde(default = "yes")]
    generate: bool,
}

pub(super) async fn obtain(call: Call, input: Obtain) -> Result<Option<Secrets>> {
    let (source, imported) = match (input.bundle, &input.file) {
        (Some(bundle), _) => ("that was given".to_owned(), Some(bundle)),
        (None, Some(path)) => (format!("in {path}"), Some(Secrets::import(&call.env().path(path))?)),
        (None, None) => ("in local state".to_owned(), None),
    };
    let deployment = call.deployment().await?;
    let stored = deployment.stored_secret(STORED_AS);
    let secrets = match (imported, &stored) {
        (Some(imported), _) => imported,
        (None, Some(stored)) => Secrets::from_json(stored)?,
        (None, None) if input.expected.is_some() || !input.generate => return Ok(None),
        (None, None) => {
            tokio::task::spawn_blocking(Secrets::generate).await.map_err(pki::cannot_generate)??
        }
    };
    secrets.mark(call.redactor());
    if input.expected.is_some_and(|expected| expected != secrets.fingerprint()) {
        return Err(Error::refused(format!("the secrets bundle {source} is that of another cluster"))
            .remedy("import the bundle that this cluster was made with"));
    }
    let text = json!(secrets).to_string();
    match stored {
        // Another task may have been quicker, and then its bundle is the one.
        None => {
            let kept = Secrets::from_json(&deployment.secret(STORED_AS, || Ok(text))?)?;
            kept.mark(call.redactor());
            return Ok(Some(kept));
        }
        // An old backup may still need the bundle that is displaced.
        Some(stored) if stored != text => {
            deployment.keep_secret(&format!("{STORED_AS}-{}", &sha256_hex(&stored)[..32]), &stored)?;
            deployment.keep_secret(STORED_AS, &text)?;
        }
        Some(_) => {}
    }
    Ok(Some(secrets))
}
