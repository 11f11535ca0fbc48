//! What a Talos node does to its cluster: etcd membership, manifests, its Node, and snapshots.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::controllers::charts::{deployment, service};
use super::controllers::nodes::{self, CONTROL_PLANE};
use super::controllers::pods::MIRROR;
use super::controllers::{self, ranges, taints};
pub use super::etcd::{Etcd, Member, Refusal};
use super::k3s::{self, Datastore, Settings, post_heartbeat};
pub use super::k3s::{Endpoint, Version};
use super::object;
pub use super::object::{Object, parse_yaml};
pub use super::pki::Identity;
use super::resources::PODS;
use super::store::{Change, Index, Key, Store};
use super::{Cluster, ClusterId, api, change};
use crate::World;
use crate::machine::{self, MachineId};

const DATA_FILE: &str = "/var/lib/etcd/member/snap/db";
const NO_NETWORK: &str = "container runtime network not ready: cni plugin not initialized";
/// A snapshot is whole pages, then their SHA-256.
const PAGE: usize = 512;
const HASH: usize = 32;

/// The settings of the controller manager and the API server.
pub struct Ranges {
    pub pods: Ipv4Net,
    pub node_prefix: u8,
    pub services: Ipv4Net,
}

pub fn etcd(world: &World, id: ClusterId) -> Option<&Etcd> {
    world.clusters.by_id.get(&id).map(|cluster| &cluster.etcd)
}

/// The cluster whose data is on this machine's disk, and the name of its member.
pub fn data_on(world: &World, machine: MachineId) -> Option<(ClusterId, String)> {
    k3s::datastore(machine::get(world, machine)?, DATA_FILE).map(|data| (data.cluster, data.member))
}

/// The running clusters that have this certificate authority.
pub fn running_under<'a>(
    world: &'a World,
    certificate: &'a str,
) -> impl Iterator<Item = (ClusterId, &'a Etcd)> {
    let fits = move |it: &&Cluster| it.authority.certificate == certificate && it.etcd.has_quorum();
    world.clusters.by_id.values().filter(fits).map(|cluster| (cluster.id, &cluster.etcd))
}

fn seat(world: &mut World, cluster: &mut Cluster, member: Member) {
    if let Some(machine) = machine::get_mut(world, member.machine) {
        let data = Datastore { cluster: cluster.id, member: member.name.clone() };
        machine.write(DATA_FILE, json!(data).to_string(), 0o600);
    }
    cluster.holders.insert(member.machine, DATA_FILE.into());
    cluster.etcd.members.push(member);
}

/// Starts a cluster of one member, with no objects or with those of a snapshot.
pub fn found(
    world: &mut World,
    authority: Identity,
    ranges: &Ranges,
    member: Member,
    snapshot: Option<&[u8]>,
) -> Result<(), String> {
    let store = snapshot.map(open_snapshot).transpose()?.unwrap_or_default();
    let settings = Settings {
        pod_range: ranges.pods,
        node_prefix: ranges.node_prefix,
        service_range: ranges.services,
        ..Settings::default()
    };
    world.clusters.last_id += 1;
    let mut cluster = Cluster { store, ..Cluster::new(world.clusters.last_id, authority, settings) };
    seat(world, &mut cluster, member);
    world.clusters.by_id.insert(cluster.id, cluster);
    k3s::forget_lost_clusters(world);
    Ok(())
}

pub fn add_learner(world: &mut World, id: ClusterId, member: Member) {
    change(world, id, |world, cluster| seat(world, cluster, Member { voter: false, ..member }));
}

pub fn edit_member(world: &mut World, id: ClusterId, name: &str, edit: impl FnOnce(&mut Member)) {
    change(world, id, |world, cluster| {
        let had_quorum = cluster.etcd.has_quorum();
        cluster.etcd.members.iter_mut().find(|member| member.name == name).map(edit);
        cluster.most_servers_down = cluster.most_servers_down.max(cluster.etcd.voters_down());
        if !had_quorum {
            controllers::resync(world, cluster);
        }
    });
}

pub fn remove_member(world: &mut World, id: ClusterId, name: &str) -> Result<Option<Member>, Refusal> {
    change(world, id, |_, cluster| cluster.etcd.remove(name)).unwrap_or(Ok(None))
}

pub fn snapshot(world: &World, id: ClusterId) -> Option<Vec<u8>> {
    let mut bytes = serde_json::to_vec(&world.clusters.by_id.get(&id)?.store).ok()?;
    bytes.resize(bytes.len().next_multiple_of(PAGE), b' ');
    let hash = digest(&SHA256, &bytes);
    Some([&bytes, hash.as_ref()].concat())
}

fn open_snapshot(bytes: &[u8]) -> Result<Store, String> {
    let (pages, hash) = bytes.split_at(bytes.len().saturating_sub(HASH));
    if digest(&SHA256, pages).as_ref() != hash {
        return Err("error verifying snapshot: the sha256 of the snapshot does not match".into());
    }
    serde_json::from_slice(pages).map_err(|_| "error verifying snapshot: invalid database".into())
}

pub fn core_dns() -> Vec<Value> {
    let tolerations = json!([
        taints::tolerate(CONTROL_PLANE, "NoSchedule"),
        taints::tolerate(taints::UNINITIALIZED, "NoSchedule")
    ]);
    let pod = json!({ "tolerations": tolerations });
    let mut objects = vec![
        deployment("coredns", json!({ "k8s-app": "kube-dns" }), 2, pod),
        service("kube-dns", "ClusterIP", &[53]),
    ];
    objects.iter_mut().for_each(|it| it.set(&["metadata", "namespace"], "kube-system"));
    objects
}

/// Creates those of the objects that are missing. Talos never updates one.
pub fn create_objects(world: &mut World, id: ClusterId, objects: &[Value]) {
    change(world, id, |world, cluster| {
        k3s::create_basics(cluster);
        for wanted in objects {
            let same = |live: &Value| {
                live["kind"] == wanted["kind"]
                    && live.name() == wanted.name()
                    && (wanted.namespace().is_empty() || live.namespace() == wanted.namespace())
            };
            if !cluster.store.all().any(|(_, live)| same(live))
                && let Err(error) = api::apply_as(&mut cluster.store, "talos", wanted, "default")
            {
                world.assumptions.add(format!("Talos goes on without a manifest that was refused: {error}"));
            }
            controllers::reconcile(world, cluster);
        }
    });
}

/// What a kubelet says of itself.
pub struct Kubelet {
    pub machine: MachineId,
    pub name: String,
    pub address: String,
    pub labels: BTreeMap<String, String>,
    /// Read only when the Node is made.
    pub taints: Vec<Value>,
    pub awaits_cloud: bool,
    pub info: Value,
}

/// Puts a kubelet in touch. Only one that has just started makes its Node.
pub fn attach(world: &mut World, id: ClusterId, kubelet: &Kubelet, has_just_started: bool) {
    change(world, id, |world, cluster| {
        let key = Key::node(&kubelet.name);
        if has_just_started && cluster.store.get(&key).is_none() {
            let addresses = json!([
                { "type": "InternalIP", "address": kubelet.address }, { "type": "Hostname", "address": kubelet.name },
            ]);
            let rest = json!({ "spec": { "taints": kubelet.taints }, "status": { "addresses": addresses } });
            let mut node = object::new("v1", "Node", &kubelet.name, rest);
            taints::set(&mut node, taints::UNINITIALIZED, "NoSchedule", kubelet.awaits_cloud);
            cluster.store.put(&key, node);
        }
        let own = json!({
            "metadata": { "labels": kubelet.labels, "annotations": { nodes::PROVIDED_IP: kubelet.address } },
            "status": { "nodeInfo": kubelet.info },
        });
        cluster.store.edit(&key, |node| {
            json_patch::merge(node, &own);
            post_heartbeat(node, Err(NO_NETWORK.into()), world.now);
        });
        cluster.kubelets.insert(kubelet.name.clone());
        cluster.machines.insert(kubelet.name.clone(), kubelet.machine);
    });
}

pub fn detach(world: &mut World, id: ClusterId, name: &str) {
    change(world, id, |world, cluster| {
        cluster.kubelets.remove(name);
        nodes::expect_silence(world, cluster, name);
    });
}

pub fn set_labels(world: &mut World, id: ClusterId, name: &str, labels: &Value) {
    let patch = json!({ "metadata": { "labels": labels } });
    change(world, id, |_, cluster| {
        cluster.store.edit(&Key::node(name), |node| json_patch::merge(node, &patch))
    });
}

fn is_network_agent(pod: &Value) -> bool {
    ["cilium", "calico-node"].contains(&pod.labels()["k8s-app"].text())
}

/// Reports the node Ready once it has a pod range and a pod network, unless it has `trouble` of its own.
pub fn report(world: &mut World, id: ClusterId, name: &str, brings_network: bool, trouble: Option<String>) {
    change(world, id, |world, cluster| {
        let key = Key::node(name);
        let mut pods = cluster.store.find(Index::OnNode(name)).into_iter();
        let has_network = brings_network
            || pods.any(|pod| cluster.store.get(&pod).is_some_and(|pod| is_network_agent(&pod)));
        let health = match trouble {
            Some(why) => Err(why),
            None if has_network => ranges::assign(cluster, &key),
            None => Err(NO_NETWORK.into()),
        };
        cluster.store.edit(&key, |node| {
            let said = node.condition("Ready")["message"].text();
            if health.as_ref().map_or_else(|why| why != said, |()| !node.is("Ready")) {
                post_heartbeat(node, health, world.now);
            }
        });
    });
}

/// Has a node look again when its pod network arrives.
pub(super) fn notice(world: &mut World, cluster: &Cluster, change: &Change) {
    if change.before.is_none()
        && change.key.resource() == PODS
        && is_network_agent(&change.after)
        && let Some(machine) = cluster.machines.get(change.after["spec"]["nodeName"].text())
    {
        crate::talos::wake(world, *machine);
    }
}

/// What Talos does before an upgrade or a graceful reset. It goes on whether or not a budget allows it.
pub fn drain(world: &mut World, id: ClusterId, name: &str) {
    change(world, id, |_, cluster| {
        for key in cluster.store.find(Index::OnNode(name)) {
            let stays = |pod: &Value| pod.owner()["kind"] == "DaemonSet" || pod.annotation(MIRROR).is_some();
            if cluster.store.get(&key).is_some_and(|pod| !stays(&pod)) {
                cluster.store.delete(&key, Some(0));
            }
        }
    });
}
