//! The record in the cluster of what was applied under one name, and the pruning of what no longer is.
//!
//! The record says where to look. Whether an object may be deleted is decided by the object itself: it must
//! carry the inventory's name, and the server must know khost as its applier.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::future::{join_all, try_join_all};
use khost_host::{Change, Error, Result, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ApplyOptions, Item, apply_request, compare, kinds, namespace_of};
use crate::kube::cluster::Leave;
use crate::kube::discovery::group_of;
use crate::kube::manifest::{key_of, label_of, name_of, text};
use crate::kube::{Cluster, Resource};

const CLAIM: &str = "khost/inventory";
const RECORD_NAMESPACE: &str = "kube-system";
const LONGEST_NAME: usize = 200;
/// Deleting one of these takes data, or other objects, with it.
const PROTECTED: [(&str, &str); 4] = [
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
];

/// Group, kind, namespace and name. An object stays the same when its version changes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Entry(String, String, Option<String>, String);

impl Entry {
    fn of(object: &Value) -> Self {
        let group = group_of(text(&object["apiVersion"]));
        Self(
            group.into(),
            text(&object["kind"]).into(),
            namespace_of(object).map(Into::into),
            name_of(object).into(),
        )
    }
}

fn config_maps() -> Resource {
    Resource::core("ConfigMap", "configmaps", true)
}

pub struct Inventory<'a> {
    name: &'a str,
    unprotected: &'a [String],
    /// The ConfigMap, once there is one.
    record: Option<Value>,
    recorded: BTreeSet<Entry>,
    /// What the record holds after pruning.
    staying: BTreeSet<Entry>,
    doomed: Vec<(Resource, Value)>,
}

impl<'a> Inventory<'a> {
    pub async fn load(cluster: &Cluster, options: &'a ApplyOptions) -> Result<Option<Self>> {
        check(options)?;
        let Some(name) = options.inventory.as_deref() else { return Ok(None) };
        let record = cluster.get(&config_maps(), Some(RECORD_NAMESPACE), &record_name(name)).await?;
        let lines = record.iter().flat_map(|record| text(&record["data"]["objects"]).lines());
        let recorded = lines.map(serde_json::from_str).collect::<Result<_, _>>().map_err(|_| {
            Error::failed(format!("the ConfigMap {RECORD_NAMESPACE}/{} is damaged", record_name(name)))
                .remedy(
                    "delete it and run again; what it listed beyond today's manifests is then left in place",
                )
        })?;
        let unprotected = &options.prune_protected;
        Ok(Some(Self { name, unprotected, record, recorded, staying: BTreeSet::new(), doomed: Vec::new() }))
    }

    pub fn claim(&self, object: &mut Value) {
        object["metadata"]["annotations"][CLAIM] = self.name.into();
    }

    fn owns(&self, live: &Value) -> bool {
        live["metadata"]["annotations"][CLAIM] == self.name && compare::last_apply(live).is_some()
    }

    /// Finds what is to be pruned and asks about it, so that a refusal comes before any write.
    /// Then records the given objects, so that a run that is killed leaves none unrecorded.
    pub async fn prepare(&mut self, cluster: &Cluster, items: &[Item]) -> Result<()> {
        self.staying = entries_of(items);
        if !self.recorded.is_empty() && !items.iter().all(Item::has_known_name) {
            cluster.call.log(format!(
                "what inventory {} prunes depends on names that only the run can know",
                self.name
            ));
            return Ok(());
        }
        let mut surplus = self.find_surplus(cluster).await?;
        // What is kept can in turn be the reason to keep its namespace.
        surplus.sort_by_key(|(resource, _)| (resource.kind == "Namespace", is_protected(resource)));
        for (resource, live) in surplus {
            match self.reason_to_keep(&resource, &live) {
                Some(reason) => {
                    cluster.call.warn(format!(
                        "{} is no longer in the manifests, and is kept: {reason}",
                        label_of(&live)
                    ));
                    self.staying.insert(Entry::of(&live));
                }
                None => self.doomed.push((resource, live)),
            }
        }
        let deletions: Vec<_> =
            self.doomed.iter().map(|(resource, live)| Change::delete(&resource.kind, key_of(live))).collect();
        cluster.call.approve(&deletions).await?;
        self.include(cluster, items).await
    }

    /// Adds to the record the objects whose kind, and with it their namespace, is known by now.
    pub async fn include(&mut self, cluster: &Cluster, items: &[Item]) -> Result<()> {
        self.staying.extend(entries_of(items));
        self.doomed.retain(|(_, live)| !self.staying.contains(&Entry::of(live)));
        self.save(cluster, &self.recorded | &self.staying).await
    }

    async fn find_surplus(&self, cluster: &Cluster) -> Result<Vec<(Resource, Value)>> {
        let mut groups: BTreeMap<_, HashSet<&str>> = BTreeMap::new();
        for Entry(group, kind, namespace, name) in self.recorded.difference(&self.staying) {
            groups.entry((group, kind, namespace)).or_default().insert(name);
        }
        let mut reads = Vec::new();
        for ((group, kind, namespace), names) in groups {
            reads.push(async move {
                let Some(resource) = cluster.kind_in(group, kind).await? else { return Ok(Vec::new()) };
                let found = cluster.get_many(&resource, namespace.as_deref(), &names).await?;
                let ours = BTreeMap::from_iter(found)
                    .into_values()
                    .filter(|live| self.owns(live) && !cluster.is_leaving(live));
                Ok::<_, Error>(ours.map(|live| (resource.clone(), live)).collect())
            });
        }
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    fn reason_to_keep(&self, resource: &Resource, live: &Value) -> Option<String> {
        if !is_protected(resource) {
            return None;
        }
        let name = format!("{}/{}", resource.kind, key_of(live));
        if !self.unprotected.contains(&name) {
            return Some(format!("to delete it and all that it holds, add \"{name}\" to prune_protected"));
        }
        let defined = kinds::defined_by(live);
        let Entry(_, kind, _, name) = self.staying.iter().find(|Entry(group, kind, namespace, _)| {
            (resource.kind == "Namespace" && namespace.as_deref() == Some(name_of(live)))
                || defined.iter().any(|defined| defined.group() == group && defined.kind == *kind)
        })?;
        Some(format!("{kind} {name} would go with it"))
    }

    /// Gives the objects that were deleted.
    pub async fn prune(mut self, cluster: &Cluster) -> Result<Vec<Value>> {
        let (mut pruned, mut failures) = (Vec::new(), Vec::new());
        for protected in [false, true] {
            let doomed = self.doomed.iter().filter(|(resource, _)| is_protected(resource) == protected);
            let removals: Vec<_> =
                doomed.map(|(resource, live)| self.remove(cluster, resource, live)).collect();
            for outcome in join_all(removals).await {
                match outcome {
                    Ok(removed) => pruned.extend(removed),
                    Err(error) => failures.push(error),
                }
            }
        }
        Error::gather(failures, self.doomed.len())?;
        self.save(cluster, self.staying.clone()).await?;
        Ok(pruned)
    }

    /// Looks again, since another inventory may have claimed it while this call was applying.
    async fn remove(&self, cluster: &Cluster, resource: &Resource, earlier: &Value) -> Result<Option<Value>> {
        match cluster.get(resource, namespace_of(earlier), name_of(earlier)).await? {
            Some(live) if self.owns(&live) && cluster.remove(resource, &live, true).await? => Ok(Some(live)),
            _ => Ok(None),
        }
    }

    async fn save(&mut self, cluster: &Cluster, entries: BTreeSet<Entry>) -> Result<()> {
        let Some(permit) = cluster.call.upkeep().filter(|_| entries != self.recorded) else { return Ok(()) };
        let name = record_name(self.name);
        match self.record.take() {
            Some(record) if entries.is_empty() => {
                cluster.send_deletion(permit, &config_maps(), &record).await?
            }
            _ => {
                let lines: Vec<String> = entries.iter().map(|entry| json!(entry).to_string()).collect();
                let record = json!({
                    "apiVersion": "v1",
                    "kind": "ConfigMap",
                    "metadata": { "name": name, "namespace": RECORD_NAMESPACE },
                    "data": { "objects": lines.join("\n") },
                });
                let path = cluster.path(&config_maps(), Some(RECORD_NAMESPACE), &name)?;
                let saved = cluster.json(&apply_request(Leave::Write(permit), path, &record)).await;
                self.record =
                    Some(saved.map_err(|cause| Error::from(cause).context("cannot record the inventory"))?);
            }
        }
        self.recorded = entries;
        Ok(())
    }
}

fn record_name(inventory: &str) -> String {
    format!("khost-inventory-{inventory}")
}

fn entries_of(items: &[Item]) -> BTreeSet<Entry> {
    items.iter().filter(|item| item.resource.is_some()).map(|item| Entry::of(&item.wanted)).collect()
}

fn is_protected(resource: &Resource) -> bool {
    PROTECTED.contains(&(resource.group(), resource.kind.as_str()))
}

fn check(options: &ApplyOptions) -> Result<()> {
    let mut problems = Vec::new();
    if let Some(name) = &options.inventory {
        let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
        let is_word = |word: &str| {
            word.starts_with(is_plain)
                && word.ends_with(is_plain)
                && word.chars().all(|one| is_plain(one) || one == '-')
        };
        if name.len() > LONGEST_NAME || !name.split('.').all(is_word) {
            problems
                .push(format!("inventory: `{name}` must be lower-case letters and digits, joined by - or ."));
        }
    }
    for name in &options.prune_protected {
        if !name.split_once('/').is_some_and(|(kind, _)| PROTECTED.iter().any(|(_, known)| *known == kind)) {
            let kinds = PROTECTED.map(|(_, kind)| kind).join("/, ");
            problems.push(format!("prune_protected: `{name}` must start with one of {kinds}/"));
        }
    }
    Error::unless_empty("kubectl_apply", &problems)
}
