//! Deployments, StatefulSets and Jobs. They own their pods directly, with no ReplicaSet between.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::cluster::api;
use crate::cluster::object::{self, Object, digest, truth};
use crate::cluster::resources::{CLAIMS, NAMESPACES, PODS};
use crate::cluster::store::{Index, Key, Store, TEMPLATE_HASH};

/// The workload, unless it or its namespace is on its way out.
pub fn active(store: &Store, key: &Key) -> Option<Arc<Value>> {
    let namespace = store.get(&Key::new(NAMESPACES, "", key.namespace()))?;
    store.get(key).filter(|it| !it.is_deleting() && !namespace.is_deleting())
}

pub fn template_hash(owner: &Value) -> String {
    digest(&owner["spec"]["template"])
}

pub fn pod_from(owner: &Value, name: &str) -> Value {
    let template = &owner["spec"]["template"];
    let metadata = json!({ "labels": template.labels(), "annotations": template["metadata"]["annotations"] });
    let rest = json!({ "metadata": metadata, "spec": template["spec"], "status": { "phase": "Pending" } });
    let mut pod = object::new("v1", "Pod", name, rest);
    pod.set(&["metadata", "labels", TEMPLATE_HASH], template_hash(owner));
    pod.set_owner(owner);
    pod
}

fn add_pod(store: &mut Store, key: &Key, owner: &Value) {
    let name = format!("{}-{}-{:05x}", key.name(), template_hash(owner), store.revision());
    store.put(&key.beside(PODS, &name), pod_from(owner, &name));
}

/// The simulator makes no more pods than this for one workload.
const MAX_REPLICAS: u64 = 5000;

fn replicas(workload: &Value) -> usize {
    workload["spec"]["replicas"].as_u64().unwrap_or(1).min(MAX_REPLICAS) as usize
}

/// Live, up-to-date and ready pods.
pub fn counts(store: &Store, owner: &Value) -> [usize; 3] {
    let (uid, hash) = (owner.uid(), template_hash(owner));
    [Index::Live(uid), Index::Current(uid, &hash), Index::Ready(uid)].map(|it| store.count(it))
}

/// Replaces the counts in a status; as in Kubernetes, optional ones are left out at zero.
pub fn write_counts(workload: &mut Value, counts: &[(&str, usize)]) {
    workload.set(&["status", "observedGeneration"], workload["metadata"]["generation"].clone());
    for (field, count) in counts {
        match count {
            0 => workload.unset(&["status", field]),
            _ => workload.set(&["status", field], *count),
        }
    }
}

fn write_replica_counts(workload: &mut Value, [live, current, ready]: [usize; 3]) {
    let counts = [
        ("replicas", live),
        ("updatedReplicas", current),
        ("readyReplicas", ready),
        ("availableReplicas", ready),
    ];
    write_counts(workload, &counts);
}

pub fn sync_deployment(store: &mut Store, key: &Key) {
    let Some(deployment) = active(store, key) else { return };
    let (uid, hash, wanted) = (deployment.uid(), template_hash(&deployment), replicas(&deployment));
    let is_ready = |store: &Store, pod: &Key| store.get(pod).is_some_and(|it| it.is("Ready"));
    let mut current = store.find(Index::Current(uid, &hash));
    let mut old = store.find(Index::Live(uid));
    old.retain(|pod| current.binary_search(pod).is_err());
    // Old pods stay until new ones are ready, and the unready go first.
    let still_needed = wanted.saturating_sub(current.iter().filter(|pod| is_ready(store, pod)).count());
    old.retain(|pod| {
        is_ready(store, pod) || {
            store.delete(pod, None);
            false
        }
    });
    current.sort_by_cached_key(|pod| !is_ready(store, pod));
    for pod in old.iter().skip(still_needed).chain(current.iter().skip(wanted)) {
        store.delete(pod, None);
    }
    (current.len()..wanted).for_each(|_| add_pod(store, key, &deployment));

    let (counts @ [live, current, ready], now) = (counts(store, &deployment), store.now);
    store.edit(key, |deployment| {
        write_replica_counts(deployment, counts);
        let available = ready >= wanted - wanted / 4;
        let reason = if available { "MinimumReplicasAvailable" } else { "MinimumReplicasUnavailable" };
        deployment.set_condition("Available", truth(available), reason, "", now);
        let reason = if [live, current, ready] == [wanted; 3] {
            "NewReplicaSetAvailable"
        } else {
            "ReplicaSetUpdated"
        };
        deployment.set_condition("Progressing", "True", reason, "", now);
    });
}

pub fn sync_stateful_set(store: &mut Store, key: &Key) {
    let Some(set) = active(store, key) else { return };
    let wanted: Vec<Key> =
        (0..replicas(&set)).map(|n| key.beside(PODS, &format!("{}-{n}", key.name()))).collect();
    let hash = template_hash(&set);
    let current = store.find(Index::Current(set.uid(), &hash));
    for pod in store.find(Index::Live(set.uid())) {
        if !wanted.contains(&pod) || current.binary_search(&pod).is_err() {
            store.delete(&pod, None);
        }
    }
    for pod_key in &wanted {
        if store.get(pod_key).is_none() {
            let pod = stateful_pod(store, &set, pod_key);
            store.put(pod_key, pod);
        }
    }
    let counts @ [live, current, _] = counts(store, &set);
    store.edit(key, |set| {
        write_replica_counts(set, counts);
        set.set(&["status", "replicas"], live);
        set.set(&["status", "updateRevision"], format!("{}-{hash}", key.name()));
        if live == current {
            set.set(&["status", "currentRevision"], set["status"]["updateRevision"].clone());
        }
    });
}

/// A pod of the set, after making the claims that it mounts.
fn stateful_pod(store: &mut Store, set: &Value, key: &Key) -> Value {
    let mut pod = pod_from(set, key.name());
    let mut volumes = pod["spec"]["volumes"].items().to_vec();
    for template in set["spec"]["volumeClaimTemplates"].items() {
        let name = format!("{}-{}", template.name(), key.name());
        if store.get(&key.beside(CLAIMS, &name)).is_none() {
            let claim =
                object::new("v1", "PersistentVolumeClaim", &name, json!({ "spec": template["spec"] }));
            // If it is refused, the pod says that its claim is not bound.
            api::apply_as(store, "kube-controller-manager", &claim, key.namespace()).ok();
        }
        volumes.push(json!({ "name": template.name(), "persistentVolumeClaim": { "claimName": name } }));
    }
    pod.set(&["spec", "volumes"], volumes);
    pod
}

pub fn sync_job(store: &mut Store, key: &Key) {
    let Some(job) = active(store, key).filter(|it| !it.is("Complete")) else { return };
    let pod = store.find(Index::Live(job.uid())).first().and_then(|it| store.get(it));
    if pod.is_none() {
        add_pod(store, key, &job);
    }
    let (done, now) = (pod.is_some_and(|it| it["status"]["phase"] == "Succeeded"), store.now);
    store.edit(key, |job| {
        job.set(&["status"], if done { json!({ "succeeded": 1 }) } else { json!({ "active": 1 }) });
        if done {
            job.set_condition("Complete", "True", "CompletionsReached", "", now);
        }
    });
}
