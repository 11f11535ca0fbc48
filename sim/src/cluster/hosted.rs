//! Clusters that a service runs on machines which the simulator does not model.

use serde_json::json;

pub use super::api::respond_hosted as respond;
use super::etcd::Member;
use super::k3s::{Settings, Version, create_basics};
use super::object::{self, Object};
use super::pki::Identity;
use super::store::Key;
use super::{Cluster, ClusterId, change, topic};
use crate::World;
use crate::machine::MachineId;

/// Stands for the control plane, which is always up.
pub(super) const CONTROL_PLANE: MachineId = MachineId::MAX;

pub fn create(world: &mut World) -> Option<ClusterId> {
    world.clusters.last_id += 1;
    let id = world.clusters.last_id;
    let settings = Settings {
        built_in_cloud: true,
        service_lb: true,
        helm: false,
        flannel: true,
        pod_range: "10.240.0.0/13".parse().ok()?,
        node_prefix: 24,
        service_range: "172.26.0.0/16".parse().ok()?,
    };
    let mut cluster = Cluster::new(id, Identity::new_authority("hosted").ok()?, settings);
    cluster.etcd.is_sqlite = true;
    cluster.store.now = world.now;
    create_basics(&mut cluster);
    world.clusters.by_id.insert(id, cluster);
    Some(id)
}

pub fn remove(world: &mut World, id: ClusterId) {
    world.clusters.by_id.remove(&id);
    world.signal(&topic(id));
}

/// Makes the nodes exactly those with these addresses, all Ready at this Kubernetes version.
pub fn set_nodes(world: &mut World, id: ClusterId, tag: &str, addresses: &[String]) {
    let Some(version) = Version::parse(tag) else { return };
    change(world, id, |world, cluster| {
        cluster.etcd.members = vec![Member {
            name: String::new(),
            node: String::new(),
            machine: CONTROL_PLANE,
            peer_address: String::new(),
            endpoint: String::new(),
            version,
            voter: true,
            running: true,
        }];
        let name = |address: &String| format!("node-{}", address.replace(['.', ':'], "-"));
        let before = std::mem::replace(&mut cluster.kubelets, addresses.iter().map(name).collect());
        for gone in before.difference(&cluster.kubelets) {
            cluster.store.delete(&Key::node(gone), None);
        }
        for (address, name) in addresses.iter().map(|address| (address, name(address))) {
            let key = Key::node(&name);
            if cluster.store.get(&key).is_none() {
                let status = json!({ "addresses": [{ "type": "InternalIP", "address": address }] });
                let mut node = object::new("v1", "Node", &name, json!({ "spec": {}, "status": status }));
                node.set(
                    &["metadata", "labels"],
                    json!({ "kubernetes.io/hostname": name, "kubernetes.io/os": "linux" }),
                );
                node.set_condition(
                    "Ready",
                    "True",
                    "KubeletReady",
                    "kubelet is posting ready status",
                    world.now,
                );
                cluster.store.put(&key, node);
            }
            cluster.store.edit(&key, |node| node.set(&["status", "nodeInfo", "kubeletVersion"], tag));
        }
    });
}
