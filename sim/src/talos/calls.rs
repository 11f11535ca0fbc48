//! The methods of the API.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use super::config::Config;
use super::factory::Image;
use super::grpc::{Code, Reply, Status, decode, decode_all};
use super::messages::{self as wire, Data, Empty, Envelope};
use super::node::{Running, Wipe};
use super::{etcd, kubernetes, resources, wake};
use crate::cluster::talos as cluster;
use crate::machine::{self, MachineId};
use crate::{Delay, World};

const REBOOT: i32 = 0;
const AUTO: i32 = 1;
const NO_REBOOT: i32 = 2;
const CHUNK: usize = 32 * 1024;

type Handler = fn(&mut Running, &[u8]) -> Reply;

/// Each method's name, whether it writes, and what it does.
const METHODS: &[(&str, bool, Handler)] = &[
    ("ApplyConfiguration", true, apply),
    ("Bootstrap", true, |node, body| {
        etcd::bootstrap(node, decode::<wire::BootstrapRequest>(body)?.recover_etcd).and_then(done)
    }),
    ("EtcdForfeitLeadership", true, |node, _| etcd::serving(node).map(drop).and_then(done)),
    ("EtcdLeaveCluster", true, |node, _| etcd::leave(node).and_then(done)),
    ("EtcdMemberList", false, members),
    ("EtcdRecover", true, |node, body| {
        node.live().recovery = Some(decode_all::<Data>(body)?.into_iter().flat_map(|it| it.bytes).collect());
        done(())
    }),
    ("EtcdRemoveMemberByID", true, |node, body| {
        etcd::remove(node, decode::<wire::RemoveMemberRequest>(body)?.member_id).and_then(done)
    }),
    ("EtcdSnapshot", false, |node, _| {
        stream(&cluster::snapshot(node.world, etcd::serving(node)?.0).unwrap_or_default())
    }),
    ("Get", false, resources::get),
    ("List", false, resources::list),
    ("Read", false, read),
    ("Reboot", true, |node, _| {
        node.end(Duration::ZERO, Wipe::default(), true);
        done(())
    }),
    ("Reset", true, reset),
    ("ServiceList", false, services),
    ("Upgrade", true, upgrade),
    ("Version", false, |node, _| version(node.world, node.id)),
];

fn find(path: &str) -> Option<&'static (&'static str, bool, Handler)> {
    let (service, method) = path.rsplit_once('/')?;
    let is_resource_call = ["Get", "List"].contains(&method);
    let own = if is_resource_call { "/cosi.resource.State" } else { "/machine.MachineService" };
    METHODS.iter().find(|(name, ..)| *name == method && service == own)
}

pub fn is_write(path: &str, body: &[u8]) -> bool {
    let is_dry_run = || decode::<wire::ApplyRequest>(body).is_ok_and(|it| it.dry_run);
    find(path).is_some_and(|(name, writes, _)| *writes && !(*name == "ApplyConfiguration" && is_dry_run()))
}

pub fn answer(world: &mut World, id: MachineId, path: &str, body: &[u8]) -> Reply {
    let Some((name, writes, handler)) = find(path) else {
        world.not_simulated.add(format!("Talos API: {path}"));
        return Err(Status::new(Code::Unimplemented, format!("{path} is not simulated")));
    };
    let Some(mut node) = Running::of(world, id) else { return in_maintenance(world, id, name, body) };
    if *writes && node.live().is_ending {
        return Err(Status::new(Code::Unavailable, "another sequence is running"));
    }
    handler(&mut node, body)
}

fn unary(message: &impl Message) -> Reply {
    Ok(vec![Envelope { messages: vec![message.encode_to_vec()] }.encode_to_vec()])
}

fn done((): ()) -> Reply {
    unary(&Empty {})
}

fn stream(bytes: &[u8]) -> Reply {
    Ok(bytes.chunks(CHUNK).map(|chunk| Data { bytes: chunk.into() }.encode_to_vec()).collect())
}

fn invalid(why: impl Into<String>) -> Status {
    Status::new(Code::InvalidArgument, why)
}

fn in_maintenance(world: &mut World, id: MachineId, method: &str, body: &[u8]) -> Reply {
    let node = world.talos.nodes.get_mut(&id).filter(|node| node.live.is_up);
    let node = node.ok_or(Status::new(Code::Unavailable, "the node is down"))?;
    match method {
        "Version" if node.image.minor() >= 13 => version(world, id),
        "ApplyConfiguration" => {
            let request: wire::ApplyRequest = decode(body)?;
            if request.mode > AUTO {
                return Err(Status::new(
                    Code::Unimplemented,
                    "this mode is not supported in maintenance mode",
                ));
            }
            let config = Config::parse(&request.data, &node.image).map_err(invalid)?;
            if !request.dry_run {
                node.config = Some(Arc::new(config));
                wake(world, id);
            }
            unary(&wire::Applied::default())
        }
        _ => Err(Status::new(Code::Unimplemented, "API is not implemented in maintenance mode")),
    }
}

fn version(world: &World, id: MachineId) -> Reply {
    let version =
        world.talos.nodes.get(&id).zip(machine::get(world, id)).map(|(node, machine)| wire::VersionInfo {
            tag: node.image.version.clone(),
            os: "linux".into(),
            arch: machine.arch.name().into(),
        });
    unary(&wire::Version {
        version,
        platform: Some(wire::Platform { name: "hcloud".into(), mode: "cloud".into() }),
    })
}

fn apply(node: &mut Running, body: &[u8]) -> Reply {
    let request: wire::ApplyRequest = decode(body)?;
    let config = Arc::new(Config::parse(&request.data, &node.node().image).map_err(invalid)?);
    let (mode, details) = match (request.mode, node.config.needs_reboot_for(&config)) {
        (REBOOT, _) | (AUTO, true) => (REBOOT, "Applied configuration with a reboot"),
        (AUTO | NO_REBOOT, false) => (NO_REBOOT, "Applied configuration without a reboot"),
        (NO_REBOOT, true) => return Err(invalid("this config change can't be applied in immediate mode")),
        _ => return Err(Status::new(Code::Unimplemented, "this mode is not simulated")),
    };
    if !request.dry_run {
        node.node().config = Some(config.clone());
        let old = std::mem::replace(&mut node.config, config);
        match mode {
            REBOOT => node.end(Duration::ZERO, Wipe::default(), true),
            _ => kubernetes::reconfigure(node, &old),
        }
    }
    unary(&wire::Applied { mode, mode_details: details.into() })
}

fn services(node: &mut Running, _: &[u8]) -> Reply {
    let mut states = vec![("apid", "Running", true), ("kubelet", "Running", true)];
    if node.config.is_control_plane() {
        let has_left = node.live().has_left;
        states.push(match (etcd::seat(node), cluster::data_on(node.world, node.id)) {
            (Some(_), _) => ("etcd", "Running", etcd::serving(node).is_ok()),
            (None, Some(_)) => ("etcd", "Failed", false),
            (None, None) if has_left => ("etcd", "Finished", false),
            (None, None) => ("etcd", "Preparing", false),
        });
    }
    let service = |(id, state, healthy): (&str, &str, bool)| wire::Service {
        id: id.into(),
        state: state.into(),
        events: Some(Empty {}),
        health: Some(wire::Health { unknown: state != "Running", healthy, last_change: Some(Empty {}) }),
    };
    unary(&wire::Services { services: states.into_iter().map(service).collect() })
}

fn members(node: &mut Running, _: &[u8]) -> Reply {
    let member = |it: &cluster::Member| wire::Member {
        id: etcd::id_of(it),
        hostname: it.node.clone(),
        peer_urls: vec![format!("https://{}:2380", it.peer_address)],
        is_learner: !it.voter,
    };
    unary(&wire::Members { members: etcd::serving(node)?.1.members.iter().map(member).collect() })
}

fn read(node: &mut Running, body: &[u8]) -> Reply {
    let path = decode::<wire::Text>(body)?.text;
    let machine = machine::get(node.world, node.id).filter(|it| it.exists(&path));
    let machine =
        machine.ok_or(Status::new(Code::Unknown, format!("stat {path}: no such file or directory")))?;
    stream(&machine.read(&path).ok_or(Status::new(Code::Unknown, "path must be a regular file"))?)
}

fn reset(node: &mut Running, body: &[u8]) -> Reply {
    let request: wire::ResetRequest = decode(body)?;
    let system = request.partitions.is_empty();
    if let Some(other) =
        request.partitions.iter().find(|it| !["STATE", "EPHEMERAL", "META"].contains(&&*it.label))
    {
        return Err(invalid(format!("failed to get volume status with label {:?}", other.label)));
    }
    let wipes = |label| system || request.partitions.iter().any(|it| it.wipe && it.label == label);
    let wipe = Wipe { state: wipes("STATE"), ephemeral: wipes("EPHEMERAL"), system };
    if request.graceful {
        kubernetes::drain(node);
    }
    // The call has been answered by the time that leaving fails, and the node then only reboots.
    let is_stuck = request.graceful && node.config.is_control_plane() && etcd::leave(node).is_err();
    node.end(Duration::ZERO, if is_stuck { Wipe::default() } else { wipe }, request.reboot || is_stuck);
    done(())
}

fn upgrade(node: &mut Running, body: &[u8]) -> Reply {
    let request: wire::UpgradeRequest = decode(body)?;
    let unknown =
        || Status::new(Code::Unknown, format!("error validating installer image {:?}", request.image));
    let image = Image::of_installer(node.world, &request.image).ok_or_else(unknown)?;
    if node.config.is_control_plane() && !request.force {
        etcd::check_can_pause(node)?;
    }
    // Later releases always keep the data.
    let ephemeral = !request.preserve && node.node().image.minor() < 8;
    if ephemeral && node.config.is_control_plane() {
        etcd::leave(node)?;
    }
    node.node().next_image = Some(image);
    kubernetes::drain(node);
    node.end(node.world.options.latency.of(Delay::TalosInstall), Wipe { ephemeral, ..Wipe::default() }, true);
    done(())
}
