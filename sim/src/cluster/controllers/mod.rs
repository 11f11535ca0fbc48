//! The controllers. Each change to the store queues the little work that it can cause.

pub mod budgets;
pub mod charts;
mod cloud;
mod daemons;
mod garbage;
mod helm;
mod membership;
pub mod nodes;
pub mod pods;
pub mod ranges;
pub mod releases;
mod scheduler;
pub mod sets;
pub mod storage;
pub mod taints;
mod workloads;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::object::Object;
use super::resources::{
    self, BUDGETS, CLAIMS, CRDS, DAEMON_SETS, DEPLOYMENTS, HELM_CHART_CONFIGS, HELM_CHARTS, JOBS, NAMESPACES,
    NODES, PODS, SECRETS, SERVICES, STATEFUL_SETS, STORAGE_CLASSES, VOLUMES,
};
use super::store::{Change, Index, Key, Store};
use super::{Cluster, Due, harvester, k3s, schedule, talos};
use crate::World;

/// In order of urgency: summaries come last, so that many changes share one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Node(Key),
    Pod(Key),
    /// A DaemonSet's pod on one node.
    Daemon(Key, String),
    Other(Key),
    Budget(Key),
}

impl Work {
    fn on(key: Key) -> Self {
        match key.resource() {
            NODES => Self::Node(key),
            PODS => Self::Pod(key),
            BUDGETS => Self::Budget(key),
            _ => Self::Other(key),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Timer {
    PodStarted {
        key: Key,
        uid: String,
    },
    PodStopped {
        key: Key,
        uid: String,
    },
    /// A node has been silent since this heartbeat.
    Silence {
        node: String,
        heartbeat: String,
        then: nodes::Consequence,
    },
    Services,
    Guest(harvester::Report),
    /// Harvester's load balancers look at their backends.
    Probe,
}

pub fn after(world: &mut World, cluster: &Cluster, wait: Duration, timer: Timer) {
    schedule(world, wait, Due::Controller { cluster: cluster.id, timer });
}

/// Without quorum a timer is lost; [`resync`] sets it again.
pub fn fire(world: &mut World, cluster: &mut Cluster, timer: Timer) {
    match timer {
        _ if !cluster.etcd.has_quorum() => {}
        Timer::PodStarted { key, uid } => pods::started(world, cluster, &key, &uid),
        Timer::PodStopped { key, uid } => pods::stopped(cluster, &key, &uid),
        Timer::Silence { node, heartbeat, then } => nodes::silent(world, cluster, &node, &heartbeat, then),
        Timer::Guest(report) => harvester::report(world, &mut cluster.store, report),
        Timer::Probe => harvester::sync_balancers(world, &mut cluster.store),
        Timer::Services => {
            run(world, cluster, cluster.store.keys(SERVICES, "").into_iter().map(Work::on).collect())
        }
    }
}

/// Looks at every object again.
pub fn resync(world: &mut World, cluster: &mut Cluster) {
    run(world, cluster, cluster.store.all().map(|(key, _)| Work::on(key.clone())).collect());
}

/// Reacts to the store's latest changes, and to the changes that this makes.
pub fn reconcile(world: &mut World, cluster: &mut Cluster) {
    run(world, cluster, BTreeSet::new());
}

fn run(world: &mut World, cluster: &mut Cluster, mut queue: BTreeSet<Work>) {
    while cluster.etcd.has_quorum() {
        let changes = cluster.store.take_unreconciled();
        for change in &changes {
            if change.removed {
                garbage::collect_after(&mut cluster.store, change);
            }
            if change.removed && change.key.resource() == SECRETS {
                // It may be the password that kept a rebuilt node out.
                k3s::wake_waiting(world);
            }
            talos::notice(world, cluster, change);
            enqueue(&cluster.store, change, &mut queue);
        }
        if !changes.is_empty() {
            continue;
        }
        match queue.pop_first() {
            Some(Work::Node(key)) => nodes::sync(world, cluster, &key),
            Some(Work::Pod(key)) => pods::sync(world, cluster, &key),
            Some(Work::Daemon(key, node)) => daemons::sync_on(&mut cluster.store, &key, &node),
            Some(Work::Other(key)) => sync(world, cluster, &key),
            Some(Work::Budget(key)) => budgets::sync(&mut cluster.store, &key),
            None => return,
        }
    }
}

fn sync(world: &mut World, cluster: &mut Cluster, key: &Key) {
    let is_harvester = world.clusters.harvester.cluster == Some(cluster.id);
    let store = &mut cluster.store;
    match key.resource() {
        harvester::VMS if is_harvester => harvester::sync_vm(world, cluster, key),
        CLAIMS if is_harvester => harvester::sync_disk(world, store, key),
        harvester::BALANCERS | harvester::POOLS | harvester::INSTANCES if is_harvester => {
            harvester::sync_balancers(world, store);
        }
        DEPLOYMENTS => workloads::sync_deployment(store, key),
        STATEFUL_SETS => workloads::sync_stateful_set(store, key),
        JOBS => workloads::sync_job(store, key),
        DAEMON_SETS => daemons::sync(store, key),
        NAMESPACES => garbage::sync_namespace(store, key),
        CRDS => {
            let now = store.now;
            store.edit(key, |crd| {
                crd.set_condition("NamesAccepted", "True", "NoConflicts", "no conflicts found", now);
                crd.set_condition(
                    "Established",
                    "True",
                    "InitialNamesAccepted",
                    "the names were accepted",
                    now,
                );
                crd.set(&["status", "acceptedNames"], crd["spec"]["names"].clone());
            });
        }
        HELM_CHARTS if cluster.settings.helm => helm::sync(store, key),
        SECRETS => releases::sync(world, store, key),
        SERVICES => cloud::sync_service(world, cluster, key),
        CLAIMS => storage::sync_claim(world, store, key),
        VOLUMES => storage::sync_volume(world, store, key),
        _ => {}
    }
}

fn enqueue(store: &Store, change: &Change, queue: &mut BTreeSet<Work>) {
    let Change { key, after: object, .. } = change;
    let mut keys = vec![key.clone()];
    let owner = resources::owner_key(store, object);
    let blocked = || store.find(Index::Blocked);
    match key.resource() {
        NODES => {
            keys.extend(store.find(Index::OnNode(key.name())));
            queue.extend(
                store.keys(DAEMON_SETS, "").into_iter().map(|it| Work::Daemon(it, key.name().into())),
            );
            if change.removed
                || change.before.as_ref().is_some_and(|it| cloud::is_target(it) != cloud::is_target(object))
            {
                keys.extend(store.keys(SERVICES, ""));
            }
        }
        PODS => {
            let node = object["spec"]["nodeName"].text();
            let daemons = owner.clone().filter(|it| it.resource() == DAEMON_SETS);
            queue.extend(daemons.map(|it| Work::Daemon(it, node.into())));
            keys.extend(budgets::covering(store, object));
            keys.extend(storage::claims_of(key, object));
            if cloud::is_controller(object) || storage::is_provisioner(object) {
                keys.extend([NODES, SERVICES, CLAIMS, VOLUMES].into_iter().flat_map(|it| store.keys(it, "")));
            }
        }
        SECRETS if object.owner()["kind"] != "Node" => keys.extend(blocked()),
        CLAIMS => {
            keys.extend(blocked());
            keys.extend(object["spec"]["volumeName"].as_str().map(|it| Key::new(VOLUMES, "", it)));
        }
        NAMESPACES | HELM_CHARTS => keys.extend(blocked()),
        STORAGE_CLASSES => keys.extend(store.keys(CLAIMS, "")),
        HELM_CHART_CONFIGS => keys.push(key.beside(HELM_CHARTS, key.name())),
        _ => {}
    }
    if change.removed && !key.namespace().is_empty() {
        keys.push(Key::new(NAMESPACES, "", key.namespace()));
    }
    queue.extend(keys.into_iter().chain(owner).map(Work::on));
}
