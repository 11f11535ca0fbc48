//! A node's taints, and what happens when it falls silent.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::taints::{self, NOT_READY, UNREACHABLE, UNSCHEDULABLE};
use super::{Timer, after, cloud, membership, scheduler};
use crate::cluster::object::Object;
use crate::cluster::store::{Index, Key};
use crate::cluster::{Cluster, backstop};
use crate::{Delay, World};

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub const ETCD_ROLE: &str = "node-role.kubernetes.io/etcd";
pub const ETCD_FINALIZER: &str = "wrangler.cattle.io/managed-etcd-controller";
pub const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Consequence {
    MarkUnknown,
    AskCloud,
    EvictPods,
}

pub fn is_lost(node: &Value) -> bool {
    node.condition("Ready")["status"] == "Unknown"
}

fn heartbeat(node: &Value) -> &str {
    node.condition("Ready")["lastHeartbeatTime"].text()
}

pub fn sync(world: &mut World, cluster: &mut Cluster, key: &Key) {
    membership::sync(world, cluster, key);
    cluster.store.edit(key, |node| {
        let (not_ready, lost) = (node.condition("Ready")["status"] == "False", is_lost(node));
        taints::set(node, NOT_READY, "NoSchedule", not_ready);
        taints::set(node, UNREACHABLE, "NoSchedule", lost);
        taints::set(node, UNREACHABLE, "NoExecute", lost);
        taints::set(node, UNSCHEDULABLE, "NoSchedule", node["spec"]["unschedulable"] == true);
    });
    cloud::initialize(world, cluster, key);
    if !cluster.kubelets.contains(key.name()) {
        expect_silence(world, cluster, key.name());
    }
    scheduler::offer(&mut cluster.store, key);
}

/// Sets the timers for a node whose kubelet is out of touch.
pub fn expect_silence(world: &mut World, cluster: &Cluster, name: &str) {
    let Some(node) = cluster.store.get(&Key::node(name)) else { return };
    let timers = if is_lost(&node) {
        vec![(backstop(world, 45), Consequence::AskCloud), (backstop(world, 300), Consequence::EvictPods)]
    } else {
        vec![(world.options.latency.of(Delay::NodeLost), Consequence::MarkUnknown)]
    };
    for (wait, then) in timers {
        after(
            world,
            cluster,
            wait,
            Timer::Silence { node: name.into(), heartbeat: heartbeat(&node).into(), then },
        );
    }
}

pub fn silent(world: &mut World, cluster: &mut Cluster, name: &str, since: &str, then: Consequence) {
    let key = Key::node(name);
    let still_silent = |node: &Value| heartbeat(node) == since && !cluster.kubelets.contains(name);
    let Some(node) = cluster.store.get(&key).filter(|it| still_silent(it)) else { return };
    match then {
        Consequence::MarkUnknown => cluster.store.edit(&key, |node| {
            let message = "Kubelet stopped posting node status.";
            node.set_condition("Ready", "Unknown", "NodeStatusUnknown", message, world.now);
        }),
        Consequence::AskCloud => match cloud::server_exists(world, &cluster.store, &node) {
            Some(false) => cluster.store.delete(&key, None),
            Some(true) => {
                let again = Timer::Silence { node: name.into(), heartbeat: since.into(), then };
                after(world, cluster, backstop(world, 45).max(std::time::Duration::from_secs(1)), again);
            }
            None => {}
        },
        Consequence::EvictPods => {
            for pod_key in cluster.store.find(Index::OnNode(name)) {
                let pod = cluster.store.get(&pod_key).unwrap_or_default();
                if taints::untolerated(&pod["spec"], &node).any(|it| it["effect"] == "NoExecute") {
                    cluster.store.delete(&pod_key, None);
                }
            }
        }
    }
}
