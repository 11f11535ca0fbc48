//! A cluster's objects, their indexes and their recent history.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::object::{Object, is_finished, random_hex};
use super::resources::{NAMESPACES, NODES, PODS};
use crate::world::{Millis, timestamp};

/// How many changes a watch can lag behind before it gets 410.
const HISTORY: usize = 10_000;
/// The label that ties a pod to one version of its owner's template.
pub const TEMPLATE_HASH: &str = "pod-template-hash";
/// The annotation that names the manifest file or chart from which an object came.
pub const SET_ANNOTATION: &str = "objectset.rio.cattle.io/id";

/// `resource/namespace/name`, where the resource is as in `deployments.apps`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(String);

impl Key {
    pub fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self(format!("{resource}/{namespace}/{name}"))
    }

    pub fn node(name: &str) -> Self {
        Self::new(NODES, "", name)
    }

    pub fn resource(&self) -> &str {
        self.part(0)
    }

    pub fn namespace(&self) -> &str {
        self.part(1)
    }

    pub fn name(&self) -> &str {
        self.part(2)
    }

    /// The key of another object in the same namespace.
    pub fn beside(&self, resource: &str, name: &str) -> Self {
        Self::new(resource, self.namespace(), name)
    }

    /// Whether it is of `resource`, in `namespace` or, when that is empty, anywhere.
    pub fn is_in(&self, resource: &str, namespace: &str) -> bool {
        self.resource() == resource && (namespace.is_empty() || self.namespace() == namespace)
    }

    fn part(&self, index: usize) -> &str {
        self.0.splitn(3, '/').nth(index).unwrap_or_default()
    }
}

/// A group of objects that controllers can find or count without a scan.
#[derive(Clone, Copy, Serialize)]
pub enum Index<'a> {
    InNamespace(&'a str),
    OwnedBy(&'a str),
    InSet(&'a str),
    /// Pods by node name; unscheduled ones are under the empty name.
    OnNode(&'a str),
    /// An owner's pods that are not being deleted.
    Live(&'a str),
    /// The live pods of an owner that have this template hash.
    Current(&'a str, &'a str),
    Ready(&'a str),
    /// Ready pods with a container of this name.
    Running(&'a str),
    /// Pods whose containers cannot start.
    Blocked,
    PodRange(&'a str),
}

impl Index<'_> {
    fn term(self) -> String {
        serde_json::to_string(&self).unwrap_or_default()
    }
}

fn terms(key: &Key, object: &Value) -> Vec<String> {
    let mut found = vec![Index::InNamespace(key.namespace())];
    found.extend(
        object["metadata"]["ownerReferences"].items().iter().map(|it| Index::OwnedBy(it["uid"].text())),
    );
    found.extend(object.annotation(SET_ANNOTATION).map(Index::InSet));
    if key.resource() == NODES {
        found.extend(object["spec"]["podCIDR"].as_str().map(Index::PodRange));
    }
    if key.resource() == PODS {
        found.push(Index::OnNode(object["spec"]["nodeName"].text()));
    }
    if key.resource() == PODS && !object.is_deleting() {
        let owner = object.owner()["uid"].text();
        found.extend([Index::Live(owner), Index::Current(owner, object.labels()[TEMPLATE_HASH].text())]);
        if object.is("Ready") {
            found.push(Index::Ready(owner));
            found.extend(
                object["spec"]["containers"].items().iter().map(|it| Index::Running(it["name"].text())),
            );
        } else if object["status"]["containerStatuses"][0]["state"]["waiting"].is_object() {
            found.push(Index::Blocked);
        }
    }
    found.into_iter().map(Index::term).collect()
}

#[derive(Clone)]
pub struct Change {
    pub key: Key,
    pub before: Option<Arc<Value>>,
    /// For a removal, the object's last state.
    pub after: Arc<Value>,
    pub removed: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Store {
    /// The time that writes are stamped with.
    pub now: Millis,
    revision: u64,
    objects: BTreeMap<Key, Arc<Value>>,
    index: BTreeMap<String, BTreeSet<Key>>,
    /// One change for each of the latest revisions.
    #[serde(skip)]
    history: VecDeque<Change>,
    #[serde(skip)]
    unreconciled: Vec<Change>,
}

impl Store {
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Value>> {
        self.objects.get(key).cloned()
    }

    pub fn all(&self) -> impl Iterator<Item = (&Key, &Arc<Value>)> {
        self.objects.iter()
    }

    /// The objects of `resource` in `namespace`, or everywhere when that is empty.
    pub fn list(&self, resource: &str, namespace: &str) -> impl Iterator<Item = (&Key, &Arc<Value>)> {
        self.list_after(resource, namespace, None)
    }

    pub fn list_after(
        &self,
        resource: &str,
        namespace: &str,
        after: Option<&Key>,
    ) -> impl Iterator<Item = (&Key, &Arc<Value>)> {
        use std::ops::Bound::{Excluded, Unbounded};
        let prefix =
            if namespace.is_empty() { format!("{resource}/") } else { format!("{resource}/{namespace}/") };
        let start = after.cloned().unwrap_or_else(|| Key(prefix.clone()));
        self.objects
            .range((Excluded(start), Unbounded))
            .take_while(move |(key, _)| key.0.starts_with(&prefix))
    }

    pub fn keys(&self, resource: &str, namespace: &str) -> Vec<Key> {
        self.list(resource, namespace).map(|(key, _)| key.clone()).collect()
    }

    pub fn find(&self, index: Index) -> Vec<Key> {
        self.index.get(&index.term()).into_iter().flatten().cloned().collect()
    }

    pub fn count(&self, index: Index) -> usize {
        self.index.get(&index.term()).map_or(0, BTreeSet::len)
    }

    /// The changes after `revision`, or nothing if some of them are forgotten.
    pub fn changes_after(&self, revision: u64) -> Option<impl Iterator<Item = &Change>> {
        let wanted = usize::try_from(self.revision.saturating_sub(revision)).ok()?;
        Some(self.history.range(self.history.len().checked_sub(wanted)?..))
    }

    pub fn take_unreconciled(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.unreconciled)
    }

    /// `object` with the metadata that only the server sets, as it would be stored but for a new revision.
    pub fn stamp(&self, key: &Key, mut object: Value) -> Value {
        let old = self.objects.get(key);
        object.set(&["metadata", "name"], key.name());
        match key.namespace() {
            "" => object.unset(&["metadata", "namespace"]),
            namespace => object.set(&["metadata", "namespace"], namespace),
        }
        if let Some(old) = old {
            for field in ["uid", "creationTimestamp", "resourceVersion"] {
                object.set(&["metadata", field], old["metadata"][field].clone());
            }
        } else {
            object.set(&["metadata", "uid"], [8, 4, 4, 4, 12].map(random_hex).join("-"));
            object.set(&["metadata", "creationTimestamp"], timestamp(self.now));
        }
        // Of the core group, only pods count their generations.
        if key.resource().contains('.') || key.resource() == PODS {
            let next = |old: &Arc<Value>| {
                old["metadata"]["generation"].as_u64().unwrap_or(1) + u64::from(old["spec"] != object["spec"])
            };
            let generation = old.map_or(1, next);
            object.set(&["metadata", "generation"], generation);
        }
        object
    }

    /// Stores `object`, unless it changes nothing. One that is being deleted goes once nothing holds it.
    pub fn put(&mut self, key: &Key, object: Value) -> Arc<Value> {
        let object = self.stamp(key, object);
        match self.get(key) {
            Some(old) if *old == object => old,
            _ => {
                let removed = object.is_deleting() && !is_held(key, &object);
                self.record(key, object, removed)
            }
        }
    }

    pub fn edit(&mut self, key: &Key, change: impl FnOnce(&mut Value)) {
        if let Some(old) = self.objects.get(key) {
            let mut object = Value::clone(old);
            change(&mut object);
            self.put(key, object);
        }
    }

    /// Asks for deletion, which finalizers delay, as does a running pod's grace period.
    pub fn delete(&mut self, key: &Key, grace: Option<u64>) {
        let now = timestamp(self.now);
        self.edit(key, |object| {
            let runs =
                key.resource() == PODS && object["spec"]["nodeName"].is_string() && !is_finished(object);
            let grace = grace.or(object["spec"]["terminationGracePeriodSeconds"].as_u64());
            let grace = if runs { grace.unwrap_or(30) } else { 0 };
            if !object.is_deleting() {
                object.set(&["metadata", "deletionTimestamp"], now);
            } else if grace > 0 {
                return;
            }
            object.set(&["metadata", "deletionGracePeriodSeconds"], grace);
            if key.resource() == NAMESPACES {
                object.set(&["status", "phase"], "Terminating");
            }
        });
    }

    fn record(&mut self, key: &Key, mut object: Value, removed: bool) -> Arc<Value> {
        self.revision += 1;
        object.set(&["metadata", "resourceVersion"], self.revision.to_string());
        let after = Arc::new(object);
        let before =
            if removed { self.objects.remove(key) } else { self.objects.insert(key.clone(), after.clone()) };
        let old_terms = before.as_ref().map(|it| terms(key, it)).unwrap_or_default();
        let new_terms = if removed { Vec::new() } else { terms(key, &after) };
        for term in old_terms.iter().filter(|it| !new_terms.contains(it)) {
            if self.index.get_mut(term).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.index.remove(term);
            }
        }
        for term in new_terms.into_iter().filter(|it| !old_terms.contains(it)) {
            self.index.entry(term).or_default().insert(key.clone());
        }
        let change = Change { key: key.clone(), before, after: after.clone(), removed };
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(change.clone());
        self.unreconciled.push(change);
        after
    }
}

fn is_held(key: &Key, object: &Value) -> bool {
    !object["metadata"]["finalizers"].items().is_empty()
        || object["metadata"]["deletionGracePeriodSeconds"].as_u64() > Some(0)
        || (key.resource() == NAMESPACES && !object["spec"]["finalizers"].items().is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn history_reaches_back_a_limited_way() {
        let mut store = Store::default();
        for number in 0..HISTORY + 2 {
            store.put(&Key::new("configmaps", "default", "a"), json!({ "data": number }));
        }
        assert!(store.changes_after(1).is_none());
        assert_eq!(store.changes_after(2).unwrap().count(), HISTORY);
        assert_eq!(store.changes_after(store.revision()).unwrap().count(), 0);
    }

    #[test]
    fn indexes_follow_a_pod_through_its_life() {
        let (mut store, key) = (Store::default(), Key::new(PODS, "default", "web"));
        store.put(&key, json!({}));
        assert_eq!(store.find(Index::OnNode("")), std::slice::from_ref(&key));
        store.edit(&key, |pod| pod.set(&["spec", "nodeName"], "a"));
        store.delete(&key, None);
        assert_eq!(
            [Index::OnNode(""), Index::OnNode("a"), Index::Live("")].map(|it| store.count(it)),
            [0, 1, 0]
        );
        store.delete(&key, Some(0));
        assert!(store.index.is_empty() && store.objects.is_empty());
    }

    #[test]
    fn a_list_stays_within_its_resource_and_namespace() {
        let mut store = Store::default();
        for (resource, namespace) in [("pods", "a"), ("pods", "ab"), ("pods.example.org", "a")] {
            store.put(&Key::new(resource, namespace, "x"), json!({}));
        }
        assert_eq!((store.keys("pods", "a").len(), store.keys("pods", "").len()), (1, 2));
    }
}
