//! Places pods on nodes, in turn. Resources and affinity between pods are not weighed.

use serde_json::{Value, json};

use super::taints;
use crate::cluster::Cluster;
use crate::cluster::object::Object;
use crate::cluster::resources::NODES;
use crate::cluster::selector::Selector;
use crate::cluster::store::{Index, Key, Store};

/// Whether the pod's node selector and required affinity choose `node`.
pub fn selects(spec: &Value, node: &Value) -> bool {
    let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = required["nodeSelectorTerms"].items();
    spec["nodeSelector"].entries().all(|(key, value)| node.labels()[key] == *value)
        && (terms.is_empty() || terms.iter().any(|term| Selector::of(term).matches_labels(node)))
}

pub fn fits(spec: &Value, node: &Value) -> bool {
    !node.is_deleting() && selects(spec, node) && taints::untolerated(spec, node).next().is_none()
}

/// Tries every node, once; from then on nodes [`offer`] themselves as they change.
pub fn place(cluster: &mut Cluster, key: &Key, pod: &Value) {
    if pod.condition("PodScheduled")["status"] == "False" {
        return;
    }
    let store = &mut cluster.store;
    let in_turn = store.list_after(NODES, "", cluster.last_placement.as_ref()).chain(store.list(NODES, ""));
    let chosen = { in_turn }.find(|(_, node)| fits(&pod["spec"], node)).map(|(key, _)| key.clone());
    if let Some(node) = chosen {
        bind(store, key, node.name());
        cluster.last_placement = Some(node);
        return;
    }
    let obstacles =
        store.list(NODES, "").filter_map(|(_, node)| taints::untolerated(&pod["spec"], node).next());
    let obstacles: std::collections::BTreeSet<_> = obstacles.map(|taint| taint["key"].text()).collect();
    let message =
        format!("no node matches the pod's selector without an untolerated taint: {}", json!(obstacles));
    let now = store.now;
    store.edit(key, |pod| pod.set_condition("PodScheduled", "False", "Unschedulable", &message, now));
}

/// Gives a node the waiting pods that fit on it.
pub fn offer(store: &mut Store, node: &Key) {
    let Some(node) = store.get(node) else { return };
    for key in store.find(Index::OnNode("")) {
        if store.get(&key).is_some_and(|pod| !pod.is_deleting() && fits(&pod["spec"], &node)) {
            bind(store, &key, node.name());
        }
    }
}

fn bind(store: &mut Store, key: &Key, node: &str) {
    let now = store.now;
    store.edit(key, |pod| {
        pod.set(&["spec", "nodeName"], node);
        pod.set_condition("PodScheduled", "True", "", "", now);
    });
}
