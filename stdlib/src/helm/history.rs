//! A release's revisions, which helm keeps in Secrets.

use data_encoding::BASE64;
use flate2::read::GzDecoder;
use khost_host::{Call, Error, Progress, Result, Seconds, Value};
use std::io::Read;

use crate::kube::{Cluster, Deletion, Scope};

const ATTEMPT: &str = "khost/attempt";
const MOST_BYTES: u64 = 256 << 20;

/// Marks a revision as this operator's. It holds the revision's number since helm hands labels on to the next.
pub fn attempt_label(operator: &str, revision: u64) -> String {
    format!("{ATTEMPT}={operator}-{revision}")
}

pub struct Revision {
    pub number: u64,
    pub status: String,
    pub chart: String,
    pub version: String,
    description: String,
    attempt: String,
    secret: String,
}

impl Revision {
    fn read(secret: &Value) -> Option<Self> {
        let packed =
            BASE64.decode(&BASE64.decode(secret["data"]["release"].as_str()?.as_bytes()).ok()?).ok()?;
        let mut unpacked = Vec::new();
        GzDecoder::new(&packed[..]).take(MOST_BYTES).read_to_end(&mut unpacked).ok()?;
        let release: Value = serde_json::from_slice(&unpacked).ok()?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (metadata, chart) = (&secret["metadata"], &release["chart"]["metadata"]);
        Some(Self {
            number: release["version"].as_u64()?,
            status: text(&metadata["labels"]["status"]),
            chart: text(&chart["name"]),
            version: text(&chart["version"]),
            description: text(&release["info"]["description"]),
            attempt: format!("{ATTEMPT}={}", text(&metadata["labels"][ATTEMPT])),
            secret: text(&metadata["name"]),
        })
    }

    pub fn is_deployed(&self) -> bool {
        self.status == "deployed"
    }

    pub fn has_version(&self, version: &str) -> bool {
        self.version.trim_start_matches('v') == version.trim_start_matches('v')
    }

    /// An upgrade or rollback by hand has another description, and so counts as a difference.
    pub fn is(&self, description: &str, version: Option<&str>) -> bool {
        self.is_deployed() && self.description == description && version.is_none_or(|it| self.has_version(it))
    }
}

pub struct History<'a> {
    cluster: &'a Cluster,
    scope: Scope,
}

impl<'a> History<'a> {
    pub async fn new(cluster: &'a Cluster, namespace: &str, name: &str) -> Result<Self> {
        if name.is_empty() || !name.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '-' | '.')) {
            return Err(Error::invalid("a release's name has lower-case letters, digits, `-` and `.`"));
        }
        let all = Scope::new(&cluster.resource("secrets").await?, Some(namespace));
        Ok(Self { cluster, scope: Scope { selector: Some(format!("owner=helm,name={name}")), ..all } })
    }

    pub async fn latest(&self) -> Result<Option<Revision>> {
        let secrets = self.cluster.list(&self.scope).await?;
        let number = |secret: &&Value| secret["metadata"]["labels"]["version"].as_str()?.parse::<u64>().ok();
        let unreadable = || Error::failed("its record in the cluster is not in a form that khost knows");
        secrets
            .iter()
            .max_by_key(number)
            .map(|secret| Revision::read(secret).ok_or_else(unreadable))
            .transpose()
    }

    /// The latest revision, once no helm is working on it.
    ///
    /// A helm that is killed leaves its revision pending for good, and that blocks every other. One of this
    /// operator's is such a leftover, since the deployment's lock admits one run at a time.
    pub async fn settled(&self, call: &Call, operator: &str, timeout: Seconds) -> Result<Option<Revision>> {
        let look = || async {
            let Some(live) = self.latest().await? else { return Ok(Progress::Done(None)) };
            if !live.status.starts_with("pending") {
                return Ok(Progress::Done(Some(live)));
            }
            if live.attempt == attempt_label(operator, live.number) {
                let (Scope { resource, namespace, .. }, how) =
                    (&self.scope, Deletion { wait: false, ask: false });
                self.cluster.delete(resource, namespace.as_deref(), &live.secret, how).await?;
            }
            Ok(Progress::Pending(format!(
                "it is {}; if no helm is running, delete the Secret {}",
                live.status, live.secret
            )))
        };
        call.wait("another helm to finish", timeout, look).await
    }
}
