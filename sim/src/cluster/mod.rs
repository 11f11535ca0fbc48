//! Simulated Kubernetes clusters: their API, the k3s processes that form them, and their controllers.

mod api;
mod controllers;
mod etcd;
pub(crate) mod harvester;
mod helm_program;
pub(crate) mod hosted;
mod k3s;
mod names;
mod object;
mod pki;
mod resources;
mod selector;
mod store;
pub(crate) mod talos;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::api::serve_api;
use self::controllers::Timer;
use self::etcd::Etcd;
pub use self::helm_program::stand_in_for_helm;
use self::k3s::{Distribution, Process, Settings};
pub use self::k3s::{command, files_changed, listening, machine_destroyed, unit_started, unit_stopped};
use self::object::Object;
use self::pki::Identity;
pub(crate) use self::pki::sha256;
use self::resources::NODES;
use self::store::Store;
use crate::machine::MachineId;
use crate::{World, world};

pub(crate) type ClusterId = u64;

#[derive(Default, Serialize, Deserialize)]
pub struct Clusters {
    by_id: BTreeMap<ClusterId, Cluster>,
    processes: BTreeMap<MachineId, Process>,
    /// Machines whose process will try its last step again.
    waiting: BTreeSet<MachineId>,
    /// How often k3s has been started on each machine.
    starts: BTreeMap<MachineId, u64>,
    last_id: ClusterId,
    #[serde(default)]
    harvester: harvester::Harvester,
}

/// One datastore's history. Restoring a snapshot begins another, with the same authority.
#[derive(Serialize, Deserialize)]
struct Cluster {
    id: ClusterId,
    distribution: Distribution,
    authority: Identity,
    /// The server token's password.
    token: String,
    settings: Settings,
    etcd: Etcd,
    store: Store,
    /// Machines on which its data was written, and the file that proves it.
    holders: BTreeMap<MachineId, String>,
    /// The machine that last registered each node.
    machines: BTreeMap<String, MachineId>,
    /// Nodes whose kubelet is in touch.
    kubelets: BTreeSet<String>,
    /// The node that got the last pod, after which the scheduler starts looking.
    last_placement: Option<store::Key>,
    next_pod_range: u64,
    most_joins_at_once: usize,
    most_servers_down: usize,
}

impl Cluster {
    /// With no members and no objects.
    fn new(id: ClusterId, authority: Identity, settings: Settings) -> Self {
        Self {
            id,
            distribution: Distribution::K3s,
            authority,
            token: String::new(),
            settings,
            etcd: Etcd::default(),
            store: Store::default(),
            holders: BTreeMap::new(),
            machines: BTreeMap::new(),
            kubelets: BTreeSet::new(),
            last_placement: None,
            next_pod_range: 0,
            most_joins_at_once: 0,
            most_servers_down: 0,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Event(Due);

#[derive(Debug, Serialize, Deserialize)]
enum Due {
    /// A step of the process that a machine's `start`th start began.
    Process {
        machine: MachineId,
        start: u64,
        step: k3s::Step,
    },
    Controller {
        cluster: ClusterId,
        timer: Timer,
    },
}

fn schedule(world: &mut World, wait: Duration, due: Due) {
    world.schedule(wait, world::Event::Cluster(Event(due)));
}

/// How long Kubernetes or systemd takes to clean up unasked. This passes even with no latency, so that a script
/// which leans on such a clean-up fails here as it would on a real cluster.
fn backstop(world: &World, seconds: u64) -> Duration {
    Duration::from_secs(seconds).mul_f64(world.options.latency.scale())
}

pub fn advance(world: &mut World, Event(due): Event) {
    match due {
        Due::Process { machine, start, step } => k3s::advance(world, machine, start, step),
        Due::Controller { cluster, timer } => {
            change(world, cluster, |world, cluster| controllers::fire(world, cluster, timer));
        }
    }
}

/// Lets cloud controllers replace a load balancer that was deleted under them.
pub fn load_balancer_deleted(world: &mut World) {
    for cluster in Vec::from_iter(world.clusters.by_id.keys().copied()) {
        schedule(world, Duration::ZERO, Due::Controller { cluster, timer: Timer::Services });
    }
}

/// What watchers of a cluster wait on.
fn topic(id: ClusterId) -> String {
    format!("cluster/{id}")
}

/// Changes a cluster and lets its controllers react. Meanwhile it is not among the world's clusters.
fn change<T>(world: &mut World, id: ClusterId, act: impl FnOnce(&mut World, &mut Cluster) -> T) -> Option<T> {
    let mut cluster = world.clusters.by_id.remove(&id)?;
    cluster.store.now = world.now;
    let result = act(world, &mut cluster);
    controllers::reconcile(world, &mut cluster);
    world.clusters.by_id.insert(id, cluster);
    world.signal(&topic(id));
    Some(result)
}

/// The `clusters` list of `khost sim show`.
pub fn show(world: &World) -> Vec<Value> {
    let held = world.clusters.by_id.values().filter(|cluster| k3s::is_held(world, cluster));
    held.filter(|cluster| Some(cluster.id) != world.clusters.harvester.cluster)
        .map(|cluster| describe(world, cluster))
        .collect()
}

fn describe(world: &World, cluster: &Cluster) -> Value {
    let node = |node: &Value| {
        let starts = cluster.machines.get(node.name()).and_then(|machine| world.clusters.starts.get(machine));
        json!({
            "name": node.name(),
            "ready": node.is("Ready"),
            "version": node["status"]["nodeInfo"]["kubeletVersion"],
            "labels": node.labels(),
            "taints": node["spec"]["taints"].items(),
            "unschedulable": node["spec"]["unschedulable"] == true,
            "provider_id": node["spec"]["providerID"],
            "restarts": starts.map_or(0, |starts| starts - 1),
        })
    };
    let members = cluster.etcd.members.iter().filter(|_| !cluster.etcd.is_sqlite);
    let objects =
        cluster.store.all().map(|(key, object)| format!("{}/{}", object["kind"].text(), key.name()));
    json!({
        "ca_fingerprint": cluster.authority.fingerprint(),
        "etcd_members": members.map(|member| member.node.as_str()).collect::<Value>(),
        "quorum": cluster.etcd.has_quorum(),
        "most_joins_at_once": cluster.most_joins_at_once,
        "most_servers_down": cluster.most_servers_down,
        "nodes": cluster.store.list(NODES, "").map(|(_, it)| node(it)).collect::<Value>(),
        "helm_releases": controllers::releases::show(&cluster.store),
        "objects": objects.collect::<Value>(),
    })
}
