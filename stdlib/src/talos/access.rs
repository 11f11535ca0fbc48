//! An administrator's credentials for the Talos API and for Kubernetes, minted from the secrets bundle.

use khost_host::{Call, Error, Result, did_you_mean, yaml};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Secrets;
use super::pki::{self, Algorithm, Pair};

/// What a client of the Talos API presents and trusts.
pub struct ClientIdentity {
    pub authority: CertificateDer<'static>,
    pub certificate: CertificateDer<'static>,
    pub key: PrivateKeyDer<'static>,
}

impl ClientIdentity {
    fn decode(authority: &str, client: &Pair) -> Result<Self> {
        Ok(Self {
            authority: pki::decode(authority)?.into(),
            certificate: pki::decode(&client.crt)?.into(),
            key: pki::decode(&client.key)?
                .try_into()
                .map_err(|_| Error::invalid("the key cannot be read"))?,
        })
    }

    /// The identity and the endpoints of a context, or of the current one.
    pub fn from_talosconfig(text: &str, context: Option<&str>) -> Result<(Self, Vec<String>)> {
        let config = yaml::from_str(text).map_err(|error| error.context("talosconfig"))?;
        let name = context.or(config["context"].as_str()).unwrap_or_default();
        let context = config["contexts"].get(name).ok_or_else(|| {
            let names = config["contexts"].as_object().into_iter().flat_map(|contexts| contexts.keys());
            let hint = did_you_mean(name, names.map(String::as_str));
            Error::invalid(format!("the talosconfig has no context `{name}`; {hint}"))
        })?;
        let text = |key: &str| context[key].as_str().unwrap_or_default().to_owned();
        let identity = Self::decode(&text("ca"), &Pair { crt: text("crt"), key: text("key") })
            .map_err(|error| error.context(format!("context `{name}` of the talosconfig")))?;
        Ok((identity, Vec::deserialize(&context["endpoints"]).unwrap_or_default()))
    }
}

impl Secrets {
    fn administrator(&self) -> Result<Pair> {
        self.certs.os.issue_client(Algorithm::Ed25519, "os:admin", None)
    }

    pub fn client_identity(&self) -> Result<ClientIdentity> {
        ClientIdentity::decode(&self.certs.os.crt, &self.administrator()?)
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Talosconfig {
    /// The secrets bundle.
    secrets: Secrets,
    /// The name of its context.
    name: String,
    /// The hosts that talosctl dials: control planes.
    endpoints: Vec<String>,
    /// The nodes that talosctl addresses when it is given none.
    #[serde(default)]
    nodes: Vec<String>,
}

pub(super) fn talosconfig(
    call: &Call,
    Talosconfig { secrets, name, endpoints, nodes }: Talosconfig,
) -> Result<String> {
    let Pair { crt, key } = secrets.administrator()?;
    call.redactor().add(&key);
    let mut context = json!({ "endpoints": endpoints, "ca": secrets.certs.os.crt, "crt": crt, "key": key });
    if !nodes.is_empty() {
        context["nodes"] = nodes.into();
    }
    yaml::to_string(&json!({ "context": name, "contexts": { name: context } }))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Kubeconfig {
    /// The secrets bundle.
    secrets: Secrets,
    /// The cluster's name. The user and the context are `admin@` and this.
    name: String,
    /// The URL of the API, such as `https://203.0.113.7:6443`. Its certificate must cover the host.
    endpoint: String,
}

pub(super) fn kubeconfig(call: &Call, Kubeconfig { secrets, name, endpoint }: Kubeconfig) -> Result<String> {
    let authority = &secrets.certs.k8s;
    let Pair { crt, key } = authority.issue_client(Algorithm::P256, "system:masters", Some("admin"))?;
    call.redactor().add(&key);
    let user = format!("admin@{name}");
    yaml::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": name, "cluster": { "server": endpoint, "certificate-authority-data": authority.crt } }],
        "users": [{ "name": user, "user": { "client-certificate-data": crt, "client-key-data": key } }],
        "contexts": [{ "name": user, "context": { "cluster": name, "user": user, "namespace": "default" } }],
        "current-context": user,
    }))
}
