//! A pod's life on its node. No container runs; a pod starts unless something that it needs is missing.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::taints::{self, UNREACHABLE};
use super::{Timer, after, cloud, helm, nodes, scheduler, storage};
use crate::cluster::Cluster;
use crate::cluster::object::{Object, is_finished, truth};
use crate::cluster::resources::SECRETS;
use crate::cluster::store::{Index, Key, Store};
use crate::{Delay, World};

/// Marks the pod that stands for a static pod.
pub const MIRROR: &str = "kubernetes.io/config.mirror";

pub type Environment = BTreeMap<String, String>;

pub fn sync(world: &mut World, cluster: &mut Cluster, key: &Key) {
    let Some(pod) = cluster.store.get(key) else { return };
    let Some(node_name) = pod["spec"]["nodeName"].as_str() else {
        return if pod.is_deleting() {
        } else {
            scheduler::place(cluster, key, &pod)
        };
    };
    let Some(node) = cluster.store.get(&Key::node(node_name)) else { return };
    let (in_touch, uid) = (cluster.kubelets.contains(node_name), pod.uid().into());
    let expels = |taint: &Value| taint["effect"] == "NoExecute" && taint["key"] != UNREACHABLE;
    if pod.is_deleting() {
        if in_touch {
            let wait = world.options.latency.of(Delay::PodStop);
            after(world, cluster, wait, Timer::PodStopped { key: key.clone(), uid });
        }
    } else if is_finished(&pod) {
    } else if pod.annotation(MIRROR).is_none() && taints::untolerated(&pod["spec"], &node).any(expels) {
        // A pod that names its own node waits there; its replacement would only be expelled in turn.
        if pod.is("PodScheduled") || pod["status"]["phase"] != "Pending" {
            cluster.store.delete(key, None);
        }
    } else if nodes::is_lost(&node) {
        cluster.store.edit(key, |pod| pod.set_condition("Ready", "False", "NodeLost", "", world.now));
    } else if !pod.is("Ready") && in_touch && node.is("Ready") {
        let delay = if helm::chart_of(&pod).is_some() { Delay::HelmJob } else { Delay::PodStart };
        after(world, cluster, world.options.latency.of(delay), Timer::PodStarted { key: key.clone(), uid });
    }
}

/// The pod, if it is still the same one and its kubelet is in touch.
fn attended(cluster: &Cluster, key: &Key, uid: &str) -> Option<std::sync::Arc<Value>> {
    cluster
        .store
        .get(key)
        .filter(|it| it.uid() == uid && cluster.kubelets.contains(it["spec"]["nodeName"].text()))
}

pub fn stopped(cluster: &mut Cluster, key: &Key, uid: &str) {
    if attended(cluster, key, uid).is_some() {
        cluster.store.delete(key, Some(0));
    }
}

pub fn started(world: &mut World, cluster: &mut Cluster, key: &Key, uid: &str) {
    let Some(pod) = attended(cluster, key, uid) else { return };
    let node_is_ready =
        cluster.store.get(&Key::node(pod["spec"]["nodeName"].text())).is_some_and(|it| it.is("Ready"));
    if !node_is_ready || pod.is_deleting() || pod.is("Ready") || is_finished(&pod) {
        return;
    }
    let (phase, state) = match start(world, &mut cluster.store, key, &pod) {
        Err((reason, message)) => ("Pending", json!({ "waiting": { "reason": reason, "message": message } })),
        Ok(()) if pod.owner()["kind"] == "Job" => ("Succeeded", json!({ "terminated": { "exitCode": 0 } })),
        Ok(()) => ("Running", json!({ "running": {} })),
    };
    let ready = phase == "Running";
    let status =
        |it: &Value| json!({ "name": it["name"], "ready": ready, "restartCount": 0, "state": state });
    let containers: Value = pod["spec"]["containers"].items().iter().map(status).collect();
    cluster.store.edit(key, |pod| {
        pod.set(&["status", "phase"], phase);
        pod.set(&["status", "containerStatuses"], containers);
        pod.set_condition("Ready", truth(ready), "", "", world.now);
    });
}

/// Does what the pod's containers do as they start. Fails with a reason and a message.
fn start(world: &mut World, store: &mut Store, key: &Key, pod: &Value) -> Result<(), (&'static str, String)> {
    let environment = environment(store, pod).map_err(|why| ("CreateContainerConfigError", why))?;
    let is_unbound = |claim: &Key| store.get(claim).is_none_or(|it| it["status"]["phase"] != "Bound");
    if let Some(claim) = storage::claims_of(key, pod).find(is_unbound) {
        return Err(("ContainerCreating", format!("persistentvolumeclaim {:?} is not bound", claim.name())));
    }
    let outcome = match helm::chart_of(pod) {
        Some(chart) => helm::install(world, store, &chart),
        None if cloud::is_controller(pod) || storage::is_csi_controller(pod) => {
            cloud::check_start(world, pod, environment)
        }
        None => Ok(()),
    };
    outcome.map_err(|why| ("CrashLoopBackOff", why))
}

/// The variables of all the pod's containers.
fn environment(store: &Store, pod: &Value) -> Result<Environment, String> {
    let mut environment = Environment::new();
    for variable in pod["spec"]["containers"].items().iter().flat_map(|it| it["env"].items()) {
        let source = &variable["valueFrom"]["secretKeyRef"];
        let value = match source["name"].as_str() {
            None => variable["value"].text().into(),
            Some(name) => {
                let secret = store.get(&Key::new(SECRETS, pod.namespace(), name)).unwrap_or_default();
                match secret["data"][source["key"].text()]
                    .as_str()
                    .and_then(|it| BASE64.decode(it.as_bytes()).ok())
                {
                    Some(bytes) => String::from_utf8_lossy(&bytes).into(),
                    None if source["optional"] == true => continue,
                    None => {
                        return Err(format!(
                            "couldn't find key {} in Secret {}/{name}",
                            source["key"],
                            pod.namespace()
                        ));
                    }
                }
            }
        };
        environment.insert(variable["name"].text().into(), value);
    }
    Ok(environment)
}

pub fn runs(pod: &Value, container: &str) -> bool {
    pod["spec"]["containers"].items().iter().any(|it| it["name"] == container)
}

/// The environment of a ready pod that has this container.
pub fn running(store: &Store, container: &str) -> Option<Environment> {
    environment(store, &*store.get(store.find(Index::Running(container)).first()?)?).ok()
}
