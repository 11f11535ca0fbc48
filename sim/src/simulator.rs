//! A world with its ports open.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::hetzner::{self, ProjectId, Tokens};
use crate::listen::{Listener, serve_http};
use crate::log::Operation;
use crate::machine::{self, MachineId};
use crate::served::store::write_private;
use crate::web::Authority;
use crate::{Error, Fault, Options, Sim, World, cluster, door, google, talos};

/// The variables that point khost, or an official client, at a simulator.
pub type Env = BTreeMap<String, String>;

const HARVESTER_LOGIN: &str = "harvester.yaml";
const GOOGLE_LOGIN: &str = "google-credentials.json";

/// Zero stands for any free port.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Ports {
    door: u16,
    api: u16,
    #[serde(default)]
    talos: u16,
}

/// A running simulator. Dropping it stops it.
pub struct Simulator {
    sim: Sim,
    door: Listener,
    api: Listener,
    talos: Listener,
    ca_file: PathBuf,
    scratch: Option<TempDir>,
}

impl Simulator {
    /// Starts on an empty world that is kept only in memory.
    pub async fn start(options: Options) -> Result<Self, Error> {
        let scratch = TempDir::new().map_err(Error::file(&std::env::temp_dir()))?;
        let mut simulator = Self::open(World::default(), options, Ports::default(), scratch.path())?;
        simulator.scratch = Some(scratch);
        Ok(simulator)
    }

    pub(crate) fn open(
        mut world: World,
        options: Options,
        ports: Ports,
        directory: &Path,
    ) -> Result<Self, Error> {
        let authority = world.authority.take().map_or_else(Authority::generate, Ok)?;
        let ca_file = directory.join("ca.pem");
        write_private(&ca_file, world.authority.insert(authority).certificate_pem.as_bytes())?;
        write_private(&directory.join(GOOGLE_LOGIN), world.google.login().to_string().as_bytes())?;
        write_private(&directory.join(HARVESTER_LOGIN), cluster::harvester::kubeconfig(&ca_file).as_bytes())?;
        if options.rate_budget.start_empty {
            world.hetzner.exhaust_budgets(crate::world::wall_clock());
        }
        world.options = options;
        let door = Listener::bind(ports.door).map_err(Error::Listen)?;
        let api = Listener::bind(ports.api).map_err(Error::Listen)?;
        let talos = Listener::bind(ports.talos).map_err(Error::Listen)?;
        let simulator = Self { sim: Sim::new(world), door, api, talos, ca_file, scratch: None };
        simulator.listen();
        Ok(simulator)
    }

    fn listen(&self) {
        self.door.serve(&self.sim, door::socks::serve);
        self.talos.serve(&self.sim, talos::serve_directly);
        self.api.serve(&self.sim, |sim, stream| {
            serve_http(stream, move |request| hetzner::answer(sim.clone(), request))
        });
    }

    pub(crate) fn ports(&self) -> Ports {
        Ports { door: self.door.port, api: self.api.port, talos: self.talos.port }
    }

    /// Closes all connections and goes on with an empty world, for which [`Simulator::env`] still holds.
    pub(crate) fn reset(&mut self) {
        self.sim.stop();
        self.sim = Sim::new(self.sim.read(World::emptied));
        self.listen();
    }

    pub fn env(&self) -> Env {
        let variables = [
            ("HCLOUD_TOKEN", self.tokens(ProjectId::Main).read_write),
            ("HCLOUD_ENDPOINT", format!("http://127.0.0.1:{}/v1", self.api.port)),
            ("KHOST_PROXY", format!("socks5h://127.0.0.1:{}", self.door.port)),
            ("NO_PROXY", "127.0.0.1".into()),
            (
                "GOOGLE_APPLICATION_CREDENTIALS",
                self.ca_file.with_file_name(GOOGLE_LOGIN).display().to_string(),
            ),
            ("KHOST_SIM_TALOS", format!("127.0.0.1:{}", self.talos.port)),
            ("HARVESTER_KUBECONFIG", self.ca_file.with_file_name(HARVESTER_LOGIN).display().to_string()),
            ("KHOST_CA_FILE", self.ca_file.display().to_string()),
        ];
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    pub fn tokens(&self, project: ProjectId) -> Tokens {
        self.sim.read(|world| world.hetzner.tokens(project).clone())
    }

    /// The world, as `khost sim show --json` prints it.
    pub fn show(&self) -> Value {
        self.sim.read(show)
    }

    /// Adds a fault, which counts operations from now on.
    pub fn inject(&self, fault: Fault) {
        self.configure(|options| options.faults.push(fault));
    }

    /// Removes all faults. Operations that are already held stay unanswered.
    pub fn clear_faults(&self) {
        self.sim.clear_faults();
    }

    /// Waits until a fault holds an operation, and gives each held operation once.
    pub async fn held(&self) -> Operation {
        self.sim.held().await
    }

    /// Changes limits, capacity, latency, stubs or the caller's address while running.
    pub fn configure(&self, change: impl FnOnce(&mut Options)) {
        self.sim.update(|world| change(&mut world.options));
    }

    /// Makes the node lose all but SSH access, as a reinstall by hand would. False if no node has this name.
    #[must_use]
    pub fn wipe_disk(&self, node: &str) -> bool {
        self.tamper(node, machine::wipe_disk)
    }

    /// False if no node has this name.
    #[must_use]
    pub fn change_host_key(&self, node: &str) -> bool {
        self.tamper(node, machine::change_host_key)
    }

    fn tamper(&self, node: &str, change: fn(&mut World, MachineId)) -> bool {
        self.sim.update(|world| machine::named(world, node).map(|id| change(world, id)).is_some())
    }

    /// Direct access to the world.
    pub fn handle(&self) -> &Sim {
        &self.sim
    }

    /// Closes the ports and all connections.
    pub fn shutdown(self) {}
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.sim.stop();
    }
}

pub(crate) fn show(world: &World) -> Value {
    let mut shown = Value::Object(hetzner::show(world, ProjectId::Main));
    shown["second_project"] = hetzner::show(world, ProjectId::Second).into();
    shown["clusters"] = cluster::show(world).into();
    shown["talos_nodes"] = talos::show(world).into();
    shown["google"] = google::show(world);
    shown["harvester"] = cluster::harvester::show(world).into();
    shown["log"] = json!(world.log);
    shown["assumptions"] = world.assumptions.since(0).into();
    shown["not_simulated"] = world.not_simulated.since(0).into();
    shown
}
