//! The k3s process on a machine, from the start of its unit to its end.

mod agent;
mod command;
mod config;
mod disk;
mod distribution;
mod kubelet;
mod manifests;
mod packaged;
mod profile;
mod reset;
mod server;
mod snapshot;
mod token;
mod version;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::command::command;
pub use self::config::Settings;
use self::config::{Config, Role};
pub(super) use self::disk::{Datastore, datastore, forget_lost_clusters, is_held};
pub use self::distribution::Distribution;
pub(super) use self::kubelet::post_heartbeat;
pub(super) use self::packaged::create_basics;
pub use self::version::Version;
use super::{ClusterId, Due, backstop, schedule};
use crate::door::{self, Destination, Origin};
use crate::machine::{self, MachineId, UnitState};
use crate::world::timestamp;
use crate::{Delay, World};

/// How often a process that waits looks again; a change in its cluster wakes it sooner.
const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Stage {
    Launching,
    /// Finding its cluster: on disk, or at the `server` address.
    Connecting,
    Learning,
    AwaitingQuorum,
    Registering,
    Running,
    /// Still up, but no longer a member of etcd.
    Removed,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Step {
    Launched,
    Retry,
    Woken,
    Promoted,
    NodeReady,
    Removed,
    Crashed,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Process {
    machine: MachineId,
    unit: String,
    config: Arc<Config>,
    version: Version,
    stage: Stage,
    /// The cluster that it belongs to, or is about to join.
    cluster: Option<ClusterId>,
    /// A kubelet registers its node once, and does not bring back one that is deleted.
    registered: bool,
    /// Whether a fault keeps its node from becoming Ready.
    sick: bool,
    retry_is_due: bool,
    last_complaint: String,
    /// The manifests and static pods as they were last applied, by path.
    applied: BTreeMap<String, Arc<str>>,
    #[serde(skip)]
    tls: Option<Arc<rustls::ServerConfig>>,
    #[serde(skip)]
    stopped: CancellationToken,
}

/// Why a process did not get further.
enum Setback {
    /// It will try again; a unit that was starting stays `activating`.
    Wait(String),
    /// No retry can help, so the unit fails.
    Fatal(String),
}

impl From<String> for Setback {
    fn from(message: String) -> Self {
        Self::Fatal(message)
    }
}

type Progress = Result<(), Setback>;

fn log_line(world: &World, level: &str, message: &str) -> String {
    format!("time=\"{}\" level={level} msg={message:?}", timestamp(world.now))
}

fn journal(world: &mut World, id: MachineId, unit: &str, level: &str, message: &str) {
    let line = log_line(world, level, message);
    if let Some(machine) = machine::get_mut(world, id) {
        machine.journal(unit, line);
    }
}

fn set_unit_state(world: &mut World, id: MachineId, unit: &str, state: UnitState) {
    if let Some(machine) = machine::get_mut(world, id) {
        machine.set_unit_state(unit, state);
    }
}

/// The machine of a process, which ends before its machine does.
fn host(world: &mut World, id: MachineId) -> Result<&mut machine::Machine, String> {
    machine::get_mut(world, id).ok_or_else(|| "the machine is gone".into())
}

impl Process {
    fn log(&self, world: &mut World, level: &str, message: &str) {
        journal(world, self.machine, &self.unit, level, message);
    }

    fn update(&self, world: &mut World, change: impl FnOnce(&mut Process)) {
        if let Some(process) = world.clusters.processes.get_mut(&self.machine) {
            change(process);
        }
    }

    fn enter(&self, world: &mut World, stage: Stage, cluster: ClusterId) {
        self.update(world, |it| (it.stage, it.cluster) = (stage, Some(cluster)));
    }

    fn after(&self, world: &mut World, delay: Delay, step: Step) {
        step_in(world, self.machine, world.options.latency.of(delay), step);
    }

    fn report_active(&self, world: &mut World) {
        let role = if self.config.role == Role::Agent { " agent" } else { "" };
        self.log(world, "info", &format!("{}{role} is up and running", self.config.distribution.program()));
        set_unit_state(world, self.machine, &self.unit, UnitState::Active);
    }

    /// The server that answers this machine at `url`.
    fn contact(&self, world: &World, url: &str) -> Result<Process, String> {
        let failure = |why: &str| format!("failed to get CA certs: Get \"{url}/cacerts\": {why}");
        let uri: http::Uri = url.parse().map_err(|_| failure("invalid URL"))?;
        let (host, port) =
            (uri.host().unwrap_or_default().trim_matches(['[', ']']), uri.port_u16().unwrap_or(443));
        let reached = door::reachable(world, Origin::Machine(self.machine), host, port).map_err(|why| {
            failure(&format!("dial tcp {host}:{port}: connect: {}", why.to_string().to_lowercase()))
        })?;
        let server = match reached {
            Destination::Machine { id, port } => {
                world.clusters.processes.get(&id).filter(|it| it.config.join_port() == port)
            }
            Destination::Web { .. } => None,
        };
        let cluster = server.and_then(|it| world.clusters.by_id.get(&it.cluster?));
        let serving = server.filter(|server| cluster.is_some_and(|it| it.etcd.serves(server.machine)));
        serving.cloned().ok_or_else(|| failure("503 Service Unavailable"))
    }
}

pub(super) fn step_in(world: &mut World, machine: MachineId, wait: Duration, step: Step) {
    let start = world.clusters.starts.get(&machine).copied().unwrap_or_default();
    schedule(world, wait, Due::Process { machine, start, step });
}

pub fn unit_started(world: &mut World, id: MachineId, unit: &str) {
    match launch(world, id, unit) {
        Ok(process) => {
            *world.clusters.starts.entry(id).or_default() += 1;
            let program = process.config.distribution.program();
            process.log(world, "info", &format!("Starting {program} {}", process.version.tag));
            for key in &process.config.skipped {
                process.log(
                    world,
                    "warning",
                    &format!("Unknown flag --{key} found in config.yaml, skipping"),
                );
            }
            let is_server = process.config.role == Role::Server;
            process.after(
                world,
                if is_server { Delay::ServerStart } else { Delay::AgentJoin },
                Step::Launched,
            );
            world.clusters.processes.insert(id, process);
        }
        Err(why) => fail(world, id, unit, &why),
    }
}

fn launch(world: &World, id: MachineId, unit: &str) -> Result<Process, String> {
    let machine = machine::get(world, id).ok_or("the machine is gone")?;
    require_stopped(world, id)?;
    let argv = machine.unit_command(unit);
    let role = match argv.get(1).map(String::as_str) {
        Some("server") => Role::Server,
        Some("agent") => Role::Agent,
        _ => return Err("the unit's command is neither server nor agent".into()),
    };
    let flags = config::parse_flags(&argv[2..]).0;
    let config =
        Config::load(machine, Distribution::of(&argv[0]), role, flags, &machine.unit_environment(unit))?;
    config::check_registries(machine, &config)?;
    profile::check(machine, &config)?;
    if let Some(key) =
        ["token", "server"].iter().find(|key| role == Role::Agent && config.text(key).is_none())
    {
        return Err(format!("--{key} is required"));
    }
    if config.is_on("cluster-reset") {
        return Err("a cluster-reset ends the process; remove the flag to start normally".into());
    }
    Ok(Process {
        machine: id,
        unit: unit.into(),
        config: Arc::new(config),
        version: machine.k3s_version(unit).as_deref().and_then(Version::parse).ok_or("exec format error")?,
        stage: Stage::Launching,
        cluster: None,
        registered: false,
        sick: false,
        retry_is_due: false,
        last_complaint: String::new(),
        applied: BTreeMap::new(),
        tls: None,
        stopped: CancellationToken::new(),
    })
}

fn require_stopped(world: &World, id: MachineId) -> Result<(), String> {
    if world.clusters.processes.contains_key(&id) {
        return Err("listen tcp 127.0.0.1:6444: bind: address already in use".into());
    }
    Ok(())
}

fn fail(world: &mut World, id: MachineId, unit: &str, why: &str) {
    unit_stopped(world, id, unit);
    journal(world, id, unit, "fatal", &format!("Error: {why}"));
    set_unit_state(world, id, unit, UnitState::Failed);
}

pub fn unit_stopped(world: &mut World, id: MachineId, unit: &str) {
    if world.clusters.processes.get(&id).is_some_and(|it| it.unit == unit) {
        end(world, id);
    }
}

pub fn machine_destroyed(world: &mut World, id: MachineId) {
    end(world, id);
    world.clusters.by_id.values_mut().for_each(|cluster| drop(cluster.holders.remove(&id)));
    disk::forget_lost_clusters(world);
}

fn end(world: &mut World, id: MachineId) {
    let Some(process) = world.clusters.processes.remove(&id) else { return };
    world.clusters.waiting.remove(&id);
    process.stopped.cancel();
    if process.config.role == Role::Server {
        server::leave(world, &process);
    }
    kubelet::detach(world, &process);
}

pub(super) fn advance(world: &mut World, id: MachineId, start: u64, step: Step) {
    let is_current = world.clusters.starts.get(&id) == Some(&start);
    let Some(process) = world.clusters.processes.get(&id).filter(|_| is_current).cloned() else { return };
    match step {
        Step::Launched => {
            process.update(world, |it| it.stage = Stage::Connecting);
            proceed(world, id);
        }
        Step::Retry | Step::Woken => {
            process.update(world, |it| it.retry_is_due &= matches!(step, Step::Woken));
            if world.clusters.waiting.contains(&id) {
                proceed(world, id);
            }
        }
        Step::Promoted => server::promote(world, &process),
        Step::NodeReady => kubelet::become_ready(world, &process),
        Step::Removed => {
            server::bury(world, &process);
            step_in(world, id, backstop(world, 30), Step::Crashed);
        }
        Step::Crashed => {
            process.log(world, "fatal", "leaderelection lost");
            end(world, id);
            set_unit_state(world, id, &process.unit, UnitState::Activating);
            unit_started(world, id, &process.unit);
        }
    }
}

/// Takes a process through as many stages as it can pass now.
fn proceed(world: &mut World, id: MachineId) {
    let mut was_waiting = world.clusters.waiting.remove(&id);
    while let Some(process) = world.clusters.processes.get(&id).cloned() {
        let progress = match (process.stage, process.config.role) {
            (Stage::Connecting, Role::Server) => server::bootstrap(world, &process),
            (Stage::Connecting, Role::Agent) => agent::connect(world, &process),
            (Stage::AwaitingQuorum, _) => server::come_up(world, &process),
            (Stage::Registering, _) => kubelet::attach(world, &process),
            (Stage::Running, _) if was_waiting => return kubelet::become_ready(world, &process),
            _ => return,
        };
        was_waiting = false;
        match progress {
            Ok(()) => {}
            Err(Setback::Fatal(why)) => return fail(world, id, &process.unit, &why),
            Err(Setback::Wait(why)) => return wait(world, &process, why),
        }
    }
}

fn wait(world: &mut World, process: &Process, why: String) {
    if why != process.last_complaint {
        process.log(world, "error", &why);
    }
    if !process.retry_is_due {
        step_in(world, process.machine, RETRY, Step::Retry);
    }
    process.update(world, |it| (it.last_complaint, it.retry_is_due) = (why, true));
    world.clusters.waiting.insert(process.machine);
}

/// Has every waiting process look again, once the current change is complete.
pub(super) fn wake_waiting(world: &mut World) {
    for id in world.clusters.waiting.clone() {
        step_in(world, id, Duration::ZERO, Step::Woken);
    }
}

/// Applies the manifests and static pods that have changed on a machine.
pub fn files_changed(world: &mut World, id: MachineId) {
    let running = world.clusters.processes.get(&id).filter(|it| it.stage == Stage::Running);
    if let Some(process) = running.cloned() {
        manifests::scan(world, &process);
    }
}

fn api_server(world: &World, id: MachineId) -> Option<&Process> {
    let process = world.clusters.processes.get(&id)?;
    let started = !matches!(process.stage, Stage::Launching | Stage::Connecting);
    (process.config.role == Role::Server && started).then_some(process)
}

pub fn listening(world: &World, id: MachineId, port: u16) -> bool {
    api_server(world, id).is_some_and(|it| [it.config.api_port(), it.config.join_port()].contains(&port))
}

/// What a connection needs to know of the server that it reached.
pub struct Endpoint {
    pub cluster: ClusterId,
    pub node: String,
    pub version: Version,
    pub tls: Arc<rustls::ServerConfig>,
    pub stopped: CancellationToken,
}

pub(super) fn endpoint(world: &mut World, id: MachineId) -> Option<Endpoint> {
    let process = api_server(world, id)?.clone();
    let cluster = world.clusters.by_id.get(&process.cluster?)?;
    let issue = || cluster.authority.server_config(process.config.subject_names()).ok().map(Arc::new);
    let (cluster, tls) = (cluster.id, process.tls.clone().or_else(issue)?);
    process.update(world, |it| it.tls = Some(tls.clone()));
    let node = process.config.node.clone();
    Some(Endpoint { cluster, node, version: process.version, tls, stopped: process.stopped })
}
