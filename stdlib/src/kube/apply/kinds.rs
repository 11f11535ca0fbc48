//! The kinds of one apply: where each is served, and in which order they go.

use std::collections::{BTreeSet, HashMap};

use futures::future::try_join_all;
use khost_host::{Error, ErrorKind, Progress, Result, Seconds, Value, unknown};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Item, Outcome};
use crate::kube::discovery::{Served, group_of, not_served};
use crate::kube::manifest::{items, label_of, text};
use crate::kube::{Cluster, Resource};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wave {
    /// Namespaces and the definitions of kinds.
    Foundations,
    /// What admission checks for, and what a pod reads as it starts.
    Prerequisites,
    Workloads,
    /// These would block the objects that serve them, if they came first.
    Hooks,
    /// Objects of kinds that the same call defines, which its hooks should see.
    Custom,
    /// Objects of kinds that are not served yet.
    Late,
}

impl Wave {
    /// All but the late one, which has to wait.
    pub const ALL: [Self; 5] =
        [Self::Foundations, Self::Prerequisites, Self::Workloads, Self::Hooks, Self::Custom];

    fn of(resource: &Resource) -> Self {
        match (resource.group(), resource.kind.as_str()) {
            ("", "Namespace") | ("apiextensions.k8s.io", _) => Self::Foundations,
            ("", "ServiceAccount" | "Secret" | "ConfigMap" | "LimitRange" | "ResourceQuota")
            | ("rbac.authorization.k8s.io", "Role" | "ClusterRole")
            | ("scheduling.k8s.io" | "storage.k8s.io" | "node.k8s.io", _)
            | ("networking.k8s.io", "IngressClass") => Self::Prerequisites,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Self::Hooks,
            _ => Self::Workloads,
        }
    }
}

/// The `apiVersion` and `kind`.
pub fn kind_of(object: &Value) -> (String, String) {
    (text(&object["apiVersion"]).to_owned(), text(&object["kind"]).to_owned())
}

pub fn is_of(object: &Value, resource: &Resource) -> bool {
    object["kind"] == resource.kind && object["apiVersion"] == resource.api_version
}

/// The served versions of a custom resource definition. Any other object defines nothing.
pub fn defined_by(object: &Value) -> Vec<Resource> {
    if object["kind"] != "CustomResourceDefinition" {
        return Vec::new();
    }
    let spec = &object["spec"];
    let served = items(&spec["versions"]).iter().filter(|version| version["served"] == true);
    let resource = |version: &Value| Resource {
        api_version: format!("{}/{}", text(&spec["group"]), text(&version["name"])),
        kind: text(&spec["names"]["kind"]).to_owned(),
        plural: text(&spec["names"]["plural"]).to_owned(),
        namespaced: spec["scope"] == "Namespaced",
        has_status: version["subresources"]["status"].is_object(),
    };
    served.map(resource).collect()
}

async fn served_by_version(
    cluster: &Cluster,
    versions: BTreeSet<String>,
    since: Option<Instant>,
) -> Result<HashMap<String, Served>> {
    let asked: Vec<_> = versions.iter().map(|version| cluster.served(version, since)).collect();
    let served = try_join_all(asked).await?;
    Ok(versions.into_iter().zip(served).collect())
}

/// Finds each object's kind in the call's own definitions or in the cluster.
pub async fn resolve(cluster: &Cluster, objects: Vec<Value>, namespace: &str) -> Result<Vec<Item>> {
    let start = Instant::now();
    let kinds: BTreeSet<(String, String)> = objects.iter().map(kind_of).collect();
    if kinds.iter().any(|(version, kind)| unknown::in_text(version) || unknown::in_text(kind)) {
        return Err(Error::deferred("apply objects whose kind is not known yet"));
    }
    let own: Vec<Resource> = objects.iter().flat_map(defined_by).collect();
    let mut defined = own.clone();
    if cluster.call.planning() {
        defined.extend(cluster.client.foreseen.kinds.lock().iter().cloned());
    }
    let mut known: HashMap<(String, String), Resource> =
        defined.into_iter().map(|kind| ((kind.api_version.clone(), kind.kind.clone()), kind)).collect();
    let mut served = HashMap::new();
    for since in [None, Some(start)] {
        let missing: Vec<_> = kinds.iter().filter(|kind| !known.contains_key(kind)).collect();
        served =
            served_by_version(cluster, missing.iter().map(|(version, _)| version.clone()).collect(), since)
                .await?;
        known.extend(missing.into_iter().filter_map(|key| Some((key.clone(), served[&key.0].kind(&key.1)?))));
    }

    let (mut items, mut problems) = (Vec::new(), Vec::new());
    for wanted in objects {
        let key = kind_of(&wanted);
        let mut item =
            Item { wanted, resource: None, wave: Wave::Late, live: None, outcome: Outcome::Unchanged };
        if let Some(resource) = known.get(&key) {
            item.wave = if own.contains(resource) { Wave::Custom } else { Wave::of(resource) };
            item.settle(resource.clone(), namespace);
        } else if !group_of(&key.0).contains('.') {
            // The group of a custom kind has a dot, so this one can never come.
            problems.push(format!("{}: {}", label_of(&item.wanted), not_served(&served[&key.0], &key.1)));
        }
        items.push(item);
    }
    Error::unless_empty("kubectl_apply", &problems).map(|()| items)
}

/// Waits for all of these kinds or, without `all`, for any. Gives those that are served.
pub async fn await_served(
    cluster: &Cluster,
    kinds: &[(String, String)],
    patience: Seconds,
    all: bool,
) -> Result<Vec<Resource>> {
    let last_seen = Mutex::new("no answer".to_owned());
    let look = || async {
        let versions = kinds.iter().map(|(version, _)| version.clone()).collect();
        let served = served_by_version(cluster, versions, Some(Instant::now())).await?;
        let (mut arrived, mut lacks) = (Vec::new(), Vec::new());
        for (version, kind) in kinds {
            match served[version].kind(kind) {
                Some(resource) => arrived.push(resource),
                None => lacks.push(not_served(&served[version], kind)),
            }
        }
        if lacks.is_empty() || (!all && !arrived.is_empty()) {
            return Ok(Progress::Done(arrived));
        }
        *last_seen.lock() = lacks.join("; ");
        Ok(Progress::Pending(lacks.join("; ")))
    };
    let outcome = cluster.call.wait("custom resource definitions", patience, look).await;
    outcome.map_err(|error| {
        let missing = match error.kind {
            ErrorKind::Timeout if !patience.0.is_zero() => {
                Error::timeout(format!("gave up after {}: {}", cluster.limit().1, last_seen.lock()))
            }
            ErrorKind::Timeout | ErrorKind::Deferred => Error::failed(last_seen.lock().clone()),
            _ => return error,
        };
        missing.remedy("check the spelling, and apply its CustomResourceDefinition or what installs that")
    })
}
