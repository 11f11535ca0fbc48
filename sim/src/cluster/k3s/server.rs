//! A server founds a cluster, joins one, or resumes the one on its disk.

use std::time::Duration;

use super::config::{Config, Role};
use super::disk::{self, Datastore};
use super::{Process, Progress, Setback, Stage, Step, Version, agent, host, kubelet, packaged, wake_waiting};
use crate::cluster::etcd::{Etcd, Member};
use crate::cluster::object::random_hex;
use crate::cluster::pki::Identity;
use crate::cluster::store::Store;
use crate::cluster::{Cluster, ClusterId, change, controllers, harvester};
use crate::door::{self, Origin, Unreachable};
use crate::machine::MachineId;
use crate::{Delay, World};

pub const WRONG_TOKEN: &str = "bootstrap data already found and encrypted with different token";
const NO_DATA: &str = "the datastore on this disk is damaged";

pub fn bootstrap(world: &mut World, process: &Process) -> Progress {
    let (config, now) = (&process.config, world.now);
    if host(world, process.machine)?.exists(&config.path(disk::TOMBSTONE)) {
        process.log(
            world,
            "info",
            "tombstone file has been detected, removing data dir to rejoin the cluster",
        );
        disk::set_aside(host(world, process.machine)?, &config.path(disk::ETCD), &format!("-{}", now / 1000));
    }
    let machine = host(world, process.machine)?;
    machine.remove(&config.path(disk::RESET_FLAG));
    let [etcd, sqlite] = [disk::WAL, disk::SQLITE].map(|file| disk::datastore(machine, &config.path(file)));
    match (etcd, config.text("server"), sqlite) {
        (None, Some(url), _) => join(world, process, url),
        (Some(data), ..) | (None, None, Some(data)) => resume(world, process, &data),
        (None, None, None) => {
            process.log(world, "info", "Starting a new cluster");
            let data = found(world, process.machine, config, &process.version)?;
            resume(world, process, &data)
        }
    }
}

fn new_member(machine: MachineId, config: &Config, version: &Version) -> Member {
    Member {
        name: format!("{}-{}", config.node, random_hex(8)),
        node: config.node.clone(),
        machine,
        peer_address: config.node_ip.clone(),
        endpoint: endpoint(config),
        version: version.clone(),
        voter: true,
        running: false,
    }
}

fn endpoint(config: &Config) -> String {
    let address = config.advertise_address();
    let host = if address.contains(':') { format!("[{address}]") } else { address.into() };
    format!("{host}:{}", config.join_port())
}

/// What a cluster is made from: nothing, a snapshot or another cluster's data.
pub struct Seed {
    pub authority: Identity,
    pub token: String,
    pub store: Store,
    pub version: Version,
}

fn found(world: &mut World, id: MachineId, config: &Config, version: &Version) -> Result<Datastore, String> {
    let machine = host(world, id)?;
    // Certificates that are already there are kept, so a new cluster can wear an old one's CA.
    let authority = match disk::read_identity(machine, config, disk::SERVER_CA) {
        Some(authority) => authority,
        None => Identity::new_authority(&format!("{}-server-ca", config.distribution.program()))
            .map_err(|error| error.to_string())?,
    };
    config.token("token")?.map_or(Ok(()), |token| token.check_authority(&authority))?;
    let token = disk::password(machine, config)?.unwrap_or_else(|| random_hex(32));
    let seed = Seed { authority, token, store: Store::default(), version: version.clone() };
    plant(world, id, config, seed, !config.is_on("cluster-init") && !config.distribution.facts().always_etcd)
}

/// Makes a cluster whose only member is this machine, and writes its data there.
pub fn plant(
    world: &mut World,
    id: MachineId,
    config: &Config,
    seed: Seed,
    is_sqlite: bool,
) -> Result<Datastore, String> {
    world.clusters.last_id += 1;
    let member = new_member(id, config, &seed.version);
    let mut cluster = Cluster {
        distribution: config.distribution,
        token: seed.token,
        etcd: Etcd { members: vec![member.clone()], is_sqlite },
        store: seed.store,
        ..Cluster::new(world.clusters.last_id, seed.authority, config.settings()?)
    };
    disk::write_datastore(world, &mut cluster, config, &member)?;
    disk::write_credentials(host(world, id)?, config, &cluster)?;
    let data = Datastore { cluster: cluster.id, member: member.name };
    world.clusters.by_id.insert(cluster.id, cluster);
    disk::forget_lost_clusters(world);
    Ok(data)
}

fn resume(world: &mut World, process: &Process, data: &Datastore) -> Progress {
    let resumed =
        change(world, data.cluster, |world, cluster| take_seat(world, cluster, process, &data.member));
    let stage = resumed.ok_or(NO_DATA.to_string())??;
    process.enter(world, stage, data.cluster);
    match stage {
        Stage::Learning => process.after(world, Delay::EtcdJoin, Step::Promoted),
        Stage::Removed => super::step_in(world, process.machine, Duration::ZERO, Step::Removed),
        _ => wake_waiting(world),
    }
    Ok(())
}

fn take_seat(
    world: &mut World,
    cluster: &mut Cluster,
    process: &Process,
    name: &str,
) -> Result<Stage, String> {
    let config = &process.config;
    if disk::password(host(world, process.machine)?, config)?.as_ref() != Some(&cluster.token) {
        return Err(WRONG_TOKEN.into());
    }
    let Some(index) = cluster.etcd.members.iter().position(|it| it.name == name) else {
        return Ok(Stage::Removed);
    };
    cluster.etcd.running().try_for_each(|peer| process.version.check_peer(&peer.version))?;
    let (had_quorum, is_sqlite) = (cluster.etcd.has_quorum(), cluster.etcd.is_sqlite);
    let member = &mut cluster.etcd.members[index];
    process.version.check_follows(&member.version)?;
    if member.peer_address != config.node_ip && !is_sqlite {
        return Err(format!(
            "this server is a not a member of the etcd cluster. Found [{name}=https://{}:2380], \
             expect: {name}=https://{}:2380",
            member.peer_address, config.node_ip
        ));
    }
    let (name, voter) = (name.into(), member.voter);
    *member = Member { name, voter, running: true, ..new_member(process.machine, config, &process.version) };
    if is_sqlite && config.is_on("cluster-init") {
        let member = member.clone();
        process.log(world, "info", "Migrating content from sqlite to etcd");
        cluster.etcd.is_sqlite = false;
        disk::set_aside(host(world, process.machine)?, &config.path(disk::SQLITE), ".migrated");
        disk::write_datastore(world, cluster, config, &member)?;
    }
    disk::write_credentials(host(world, process.machine)?, config, cluster)?;
    cluster.settings = config.settings()?;
    if !had_quorum {
        controllers::resync(world, cluster);
    }
    Ok(if voter { Stage::AwaitingQuorum } else { Stage::Learning })
}

fn join(world: &mut World, process: &Process, url: &str) -> Progress {
    let config = &process.config;
    let token = config.token("token")?.ok_or("token is required to join a cluster".to_string())?;
    let peer = process
        .contact(world, url)
        .map_err(|why| Setback::Wait(format!("failed to validate token: {why}")))?;
    let own_authority = disk::read_identity(host(world, process.machine)?, config, disk::SERVER_CA);
    let cluster = peer.cluster.and_then(|id| world.clusters.by_id.get(&id)).ok_or(NO_DATA.to_string())?;
    token.check_authority(&cluster.authority)?;
    if token.password != cluster.token {
        return Err(format!(
            "failed to bootstrap cluster data: {url}/v1-k3s/server-bootstrap: 401 Unauthorized"
        )
        .into());
    }
    if cluster.etcd.is_sqlite {
        return Err(
            format!("failed to bootstrap cluster data: {url}/db/info: etcd datastore disabled").into()
        );
    }
    if own_authority.is_some_and(|own| own != cluster.authority) {
        let path = config.path(disk::SERVER_CA);
        return Err(format!("{path}.crt newer than datastore and could cause a cluster outage").into());
    }
    if let Some(key) = config.mismatch(&peer.config) {
        process.log(world, "warning", &format!("critical configuration mismatched: {key}"));
        return Err("critical configuration value mismatch between servers".to_string().into());
    }
    cluster.etcd.running().try_for_each(|peer| process.version.check_peer(&peer.version))?;

    let id = cluster.id;
    let admission = check_admission(world, process, &cluster.etcd).map_err(Setback::Wait);
    process.enter(world, Stage::Connecting, id);
    let data = change(world, id, |world, cluster| {
        cluster.most_joins_at_once = cluster.most_joins_at_once.max(joins_in_flight(world, id));
        admission?;
        let member = Member { voter: false, ..new_member(process.machine, config, &process.version) };
        process.log(world, "info", &format!("Adding member {} to etcd cluster", member.name));
        disk::write_datastore(world, cluster, config, &member)?;
        cluster.etcd.members.push(member.clone());
        Ok::<_, Setback>(Datastore { cluster: id, member: member.name })
    });
    resume(world, process, &data.ok_or(NO_DATA.to_string())??)
}

fn joins_in_flight(world: &World, id: ClusterId) -> usize {
    let joining = |it: &&Process| matches!(it.stage, Stage::Connecting | Stage::Learning);
    let servers = world.clusters.processes.values().filter(|it| it.config.role == Role::Server);
    servers.filter(joining).filter(|it| it.cluster == Some(id)).count()
}

fn check_admission(world: &World, process: &Process, etcd: &Etcd) -> Result<(), String> {
    let config = &process.config;
    if etcd.of_node(&config.node).is_some() {
        return Err(
            "etcd cluster join failed: duplicate node name found, please use a unique name for this node"
                .into(),
        );
    }
    if etcd.members.iter().any(|it| it.peer_address == config.node_ip) {
        return Err("etcd cluster join failed: etcdserver: Peer URLs already exists".into());
    }
    for peer in etcd.running() {
        let both_ways = [(process.machine, &peer.peer_address), (peer.machine, &config.node_ip)];
        for ((from, address), port) in both_ways.into_iter().flat_map(|way| [(way, 2379), (way, 2380)]) {
            // Nothing speaks etcd's protocol here, so a refusal means that the packet got through.
            let outcome = door::reachable(world, Origin::Machine(from), address, port);
            if let Some(why) = outcome.err().filter(|why| *why != Unreachable::Refused) {
                return Err(format!(
                    "Waiting to retrieve etcd cluster member list: dial tcp {address}:{port}: {why}"
                ));
            }
        }
    }
    etcd.refuses_learner()
        .map_or(Ok(()), |why| Err(format!("Waiting for other members to finish joining etcd cluster: {why}")))
}

pub fn promote(world: &mut World, process: &Process) {
    let Some(id) = process.cluster.filter(|_| process.stage == Stage::Learning) else { return };
    change(world, id, |_, cluster| {
        let own = cluster.etcd.members.iter_mut().filter(|it| it.machine == process.machine && it.running);
        own.for_each(|member| member.voter = true);
    });
    process.log(world, "info", &format!("Promoted learner {}", process.config.node));
    process.enter(world, Stage::AwaitingQuorum, id);
    super::proceed(world, process.machine);
    wake_waiting(world);
}

/// The API is up as soon as etcd has quorum, whether or not any pod can run.
pub fn come_up(world: &mut World, process: &Process) -> Progress {
    let cluster = process.cluster.and_then(|id| world.clusters.by_id.get(&id));
    let Some(id) = cluster.filter(|it| it.etcd.serves(process.machine)).map(|it| it.id) else {
        return Err(Setback::Wait("Failed to test etcd connection: etcdserver: no leader".into()));
    };
    change(world, id, |world, cluster| {
        agent::announce_servers(world, cluster);
        packaged::create_basics(cluster)
    });
    packaged::write_manifests(host(world, process.machine)?, &process.config);
    process.enter(world, Stage::Registering, id);
    process.report_active(world);
    harvester::probe(world);
    Ok(())
}

/// A member that etcd has removed leaves a tombstone, and its API and kubelet stop working.
pub fn bury(world: &mut World, process: &Process) {
    if let Ok(machine) = host(world, process.machine) {
        machine.write(&process.config.path(disk::TOMBSTONE), "", 0o600);
    }
    let message = "This node has been removed from the cluster - please restart k3s to rejoin the cluster";
    process.log(world, "info", message);
    kubelet::detach(world, process);
    process.update(world, |it| it.stage = Stage::Removed);
}

/// Takes a stopped server out of the running members. Agents that are left with no server look for one again.
pub fn leave(world: &mut World, process: &Process) {
    let Some(id) = process.cluster else { return };
    let deserted = change(world, id, |_, cluster| {
        let own = cluster.etcd.members.iter_mut().filter(|it| it.machine == process.machine);
        own.for_each(|member| member.running = false);
        cluster.most_servers_down = cluster.most_servers_down.max(cluster.etcd.voters_down());
        cluster.etcd.running().next().is_none()
    });
    harvester::probe(world);
    if deserted == Some(true) {
        agent::abandon(world, id);
    }
}
