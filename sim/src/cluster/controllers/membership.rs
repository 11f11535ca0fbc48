//! Keeps etcd's members and their Nodes in step.

use std::time::Duration;

use super::nodes::{ETCD_FINALIZER, ETCD_ROLE};
use crate::World;
use crate::cluster::Cluster;
use crate::cluster::etcd::Refusal;
use crate::cluster::k3s::{self, Step};
use crate::cluster::object::Object;
use crate::cluster::store::Key;

pub fn sync(world: &mut World, cluster: &mut Cluster, key: &Key) {
    let Some(node) = cluster.store.get(key) else { return };
    if node.labels()[ETCD_ROLE].is_null() && !node.has_finalizer(ETCD_FINALIZER) {
        return;
    }
    let [remove, name, address, removed] = ["remove", "node-name", "node-address", "removed-node-name"]
        .map(|it| cluster.distribution.etcd_annotation(it));
    let member = node.annotation(&name);
    let asked =
        member.is_some() && node.annotation(&remove).is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let outcome = (asked || node.is_deleting()).then(|| cluster.etcd.remove(member.unwrap_or_default()));
    if let Some(Ok(Some(member))) = &outcome {
        if member.running {
            k3s::step_in(world, member.machine, Duration::ZERO, Step::Removed);
        }
        k3s::wake_waiting(world);
        // A removal that was refused may be safe now.
        let others: Vec<Key> = cluster.etcd.members.iter().map(|it| Key::node(&it.node)).collect();
        others.iter().for_each(|other| sync(world, cluster, other));
    }
    let is_voter = cluster.etcd.of_node(key.name()).map(|it| it.voter && it.running);
    cluster.store.edit(key, |node| {
        let cleared: &[&String] = match outcome {
            Some(Ok(_)) if node.is_deleting() => return node.set_finalizer(ETCD_FINALIZER, false),
            Some(Ok(_)) => {
                node.set(&["metadata", "annotations", &removed], member);
                &[&remove, &name, &address]
            }
            Some(Err(Refusal::LastVoter)) => &[&remove],
            Some(Err(Refusal::WouldLoseQuorum)) | None => &[],
        };
        cleared.iter().for_each(|it| node.unset(&["metadata", "annotations", it]));
        let (status, reason, message) = match is_voter {
            Some(true) => ("True", "MemberNotLearner", "Node is a voting member of the etcd cluster"),
            Some(false) => {
                ("False", "Unhealthy", "Node is unhealthy, or has not been promoted to voting member")
            }
            None => ("False", "NotAMember", "Node is not a member of the etcd cluster"),
        };
        node.set_condition("EtcdIsVoter", status, reason, message, world.now);
    });
}
