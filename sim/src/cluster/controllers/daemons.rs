//! DaemonSets, one node at a time.

use serde_json::Value;

use super::taints::{NOT_READY, UNREACHABLE, UNSCHEDULABLE, tolerate};
use super::{scheduler, workloads};
use crate::cluster::object::{Object, digest};
use crate::cluster::resources::{NODES, PODS};
use crate::cluster::store::{Index, Key, Store, TEMPLATE_HASH};

pub fn sync(store: &mut Store, key: &Key) {
    let Some(set) = workloads::active(store, key) else { return };
    if set["status"]["observedGeneration"] != set["metadata"]["generation"] {
        store.keys(NODES, "").iter().for_each(|node| sync_on(store, key, node.name()));
    }
    let [_, current, ready] = workloads::counts(store, &set);
    let wanted = store.count(Index::OwnedBy(set.uid()));
    store.edit(key, |set| {
        let optional = [
            ("updatedNumberScheduled", current),
            ("numberAvailable", ready),
            ("numberUnavailable", wanted - ready),
        ];
        workloads::write_counts(set, &optional);
        let required = [
            ("desiredNumberScheduled", wanted),
            ("currentNumberScheduled", wanted),
            ("numberReady", ready),
            ("numberMisscheduled", 0),
        ];
        required.into_iter().for_each(|(field, count)| set.set(&["status", field], count));
    });
}

pub fn sync_on(store: &mut Store, key: &Key, node: &str) {
    let (Some(set), Some(node)) = (workloads::active(store, key), store.get(&Key::node(node))) else {
        return;
    };
    let pod_key = key.beside(PODS, &format!("{}-{}", key.name(), digest(&node.name().into())));
    let spec = &set["spec"]["template"]["spec"];
    if let Some(pod) = store.get(&pod_key) {
        if pod.labels()[TEMPLATE_HASH] != workloads::template_hash(&set) || !scheduler::selects(spec, &node) {
            store.delete(&pod_key, None);
        }
        return;
    }
    let added =
        [tolerate(NOT_READY, "NoExecute"), tolerate(UNREACHABLE, "NoExecute"), tolerate(UNSCHEDULABLE, "")];
    let mut pod = workloads::pod_from(&set, pod_key.name());
    pod.set(
        &["spec", "tolerations"],
        spec["tolerations"].items().iter().cloned().chain(added).collect::<Value>(),
    );
    pod.set(&["spec", "nodeName"], node.name());
    if scheduler::fits(&pod["spec"], &node) {
        store.put(&pod_key, pod);
    }
}
