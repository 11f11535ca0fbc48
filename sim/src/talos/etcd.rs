//! A control plane's etcd: it waits for a bootstrap, or joins the cluster that it discovers.

use super::config::choose;
use super::grpc::{Code, Status};
use super::node::Running;
use super::{kubernetes, wake_all};
use crate::cluster::ClusterId;
use crate::cluster::talos::{self as cluster, Etcd, Member, Refusal};
use crate::door::{self, Origin, Unreachable};
use crate::{Delay, machine};

const PEER_PORT: u16 = 2380;

/// A member's name is its id, which like a real one need not fit a signed number.
pub fn id_of(member: &Member) -> u64 {
    member.name.parse().unwrap_or_default()
}

fn new_member(node: &Running) -> Option<Member> {
    let address = choose(&node.addresses(), &node.config.cluster["etcd"]["advertisedSubnets"])?;
    Some(Member {
        name: fastrand::u64(1 << 63..).to_string(),
        node: node.hostname(),
        machine: node.id,
        peer_address: address.to_string(),
        endpoint: String::new(),
        version: node.config.api_server_version()?,
        voter: true,
        running: false,
    })
}

/// Its cluster and member, unless it has no data or was removed.
pub fn seat(node: &Running) -> Option<(ClusterId, Member)> {
    let (id, name) = cluster::data_on(node.world, node.id)?;
    Some((id, cluster::etcd(node.world, id)?.members.iter().find(|it| it.name == name)?.clone()))
}

/// The cluster, when this node's member can answer for it.
pub fn serving<'a>(node: &'a Running) -> Result<(ClusterId, &'a Etcd), Status> {
    if !node.config.is_control_plane() {
        return Err(Status::new(Code::Unimplemented, "etcd is only available on control plane nodes"));
    }
    let found = seat(node).and_then(|(id, _)| Some((id, cluster::etcd(node.world, id)?)));
    found.filter(|(_, etcd)| etcd.serves(node.id)).ok_or(Status::new(Code::Unknown, "etcdserver: no leader"))
}

pub fn proceed(node: &mut Running) {
    if node.live().has_left {
        return;
    }
    if cluster::data_on(node.world, node.id).is_none() {
        join(node);
    }
    let Some((id, member)) = seat(node) else { return };
    let voter = member.voter || node.has_waited(Delay::EtcdJoin);
    if !member.running || voter != member.voter {
        cluster::edit_member(node.world, id, &member.name, |it| (it.running, it.voter) = (true, voter));
        wake_all(node.world);
    }
}

fn join(node: &mut Running) {
    let Some(authority) = node.config.kubernetes_authority() else { return };
    let Some((id, etcd)) = cluster::running_under(node.world, &authority.certificate).next() else { return };
    // Nothing speaks etcd's protocol here, so a refusal means that the packet got through.
    let reaches = |peer: &Member| {
        door::reachable(node.world, Origin::Machine(node.id), &peer.peer_address, PEER_PORT)
            == Err(Unreachable::Refused)
    };
    let Some(member) = new_member(node).filter(|_| etcd.running().all(reaches)) else { return node.retry() };
    let is_taken = etcd.members.iter().any(|it| it.peer_address == member.peer_address);
    if !is_taken && etcd.refuses_learner().is_none() {
        cluster::add_learner(node.world, id, member);
    }
}

pub fn stop(node: &mut Running) {
    if let Some((id, member)) = seat(node) {
        cluster::edit_member(node.world, id, &member.name, |it| it.running = false);
    }
}

/// Nothing here asks whether another node has a cluster already.
pub fn bootstrap(node: &mut Running, recover: bool) -> Result<(), Status> {
    let too_early = || Status::new(Code::FailedPrecondition, "bootstrap is not available yet");
    if !node.config.is_control_plane() {
        return Err(Status::new(
            Code::FailedPrecondition,
            "bootstrap can only be performed on a control plane node",
        ));
    }
    if cluster::data_on(node.world, node.id).is_some() {
        return Err(Status::new(Code::AlreadyExists, "etcd data directory is not empty"));
    }
    let no_upload = Status::new(Code::Unknown, "stat /var/lib/etcd.snapshot: no such file or directory");
    let snapshot = recover.then(|| node.live().recovery.take().ok_or(no_upload)).transpose()?;
    let parts = node.config.kubernetes_authority().zip(node.config.ranges()).zip(new_member(node));
    let ((authority, ranges), member) = parts.filter(|_| !node.live().is_ending).ok_or_else(too_early)?;
    cluster::found(node.world, authority, &ranges, member, snapshot.as_deref())
        .map_err(|why| Status::new(Code::Unknown, why))?;
    node.live().has_left = false;
    wake_all(node.world);
    Ok(())
}

pub fn remove(node: &mut Running, member: u64) -> Result<(), Status> {
    let (id, _) = serving(node)?;
    match cluster::remove_member(node.world, id, &member.to_string()) {
        Ok(Some(_)) => {
            wake_all(node.world);
            Ok(())
        }
        Ok(None) => Err(Status::new(Code::NotFound, "etcdserver: member not found")),
        Err(Refusal::LastVoter | Refusal::WouldLoseQuorum) => Err(Status::new(
            Code::Unknown,
            "etcdserver: re-configuration failed due to not enough started members",
        )),
    }
}

/// Removes its own member, stops etcd and erases its data.
pub fn leave(node: &mut Running) -> Result<(), Status> {
    remove(node, seat(node).map_or(0, |(_, member)| id_of(&member)))?;
    node.live().has_left = true;
    kubernetes::stop_api_server(node);
    machine::get_mut(node.world, node.id).into_iter().for_each(|it| it.remove("/var/lib/etcd"));
    Ok(())
}

/// Why the cluster could not do without this member for a while.
pub fn check_can_pause(node: &Running) -> Result<(), Status> {
    let (_, etcd) = serving(node)?;
    let problem = match etcd.members.len() {
        2 => "etcd member count(2) is insufficient to maintain quorum if upgrade commences",
        _ if etcd.refuses_learner().is_some() => "an etcd member is not healthy",
        _ => return Ok(()),
    };
    Err(Status::new(Code::Unknown, format!("error validating etcd for upgrade: {problem}")))
}
