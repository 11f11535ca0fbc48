//! Which world a command works on, real or simulated, and where its local state is.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use khost_host::{Env, Error, Registry, Result};
use khost_sim::{Client, Latency, Remarks, Simulator};

/// Among the variables of `khost sim serve`. It keeps simulated state and host keys apart from real ones.
pub const SERVED: (&str, &str) = ("KHOST_SIMULATED", "1");

pub const HELM: &str = "KHOST_HELM";

/// What could lead a simulated run to a real service, by the start of the variable's name.
const REAL_ACCESS: [&str; 11] = [
    "HARVESTER_",
    "HCLOUD_",
    "GOOGLE_",
    "CLOUDSDK_",
    "KUBECONFIG",
    "TALOSCONFIG",
    "SSH_AUTH_SOCK",
    "NO_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
];

/// The folders under `$KHOST_HOME`.
pub struct Home(PathBuf);

impl Home {
    pub fn find(env: &Env) -> Result<Self> {
        let usual = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("khost"));
        let root = env.get("KHOST_HOME").map(|path| env.path(path)).or_else(usual);
        let root = root.and_then(|root| std::path::absolute(root).ok());
        root.map(Self)
            .ok_or_else(|| Error::invalid("there is no folder for local state").remedy("set KHOST_HOME"))
    }

    pub fn simulated_world(&self) -> PathBuf {
        self.0.join("sim/world")
    }

    pub fn schemas(&self) -> PathBuf {
        self.0.join("schemas")
    }

    pub fn state(&self, simulated: bool) -> PathBuf {
        if simulated { self.0.join("sim/state") } else { self.0.clone() }
    }
}

pub struct World {
    pub env: Env,
    pub state: PathBuf,
    pub simulated: bool,
    simulator: Option<Client>,
}

impl World {
    /// For a command that reads only local state, so that no simulator has to start.
    pub fn local(env: Env, sim: bool) -> Result<Self> {
        let simulated = sim || env.get(SERVED.0).is_some();
        let state = Home::find(&env)?.state(simulated);
        let env = if simulated { with_own_known_hosts(&env, &state) } else { env };
        Ok(Self { env, state, simulated, simulator: None })
    }

    /// With `sim`, joins the simulator that serves this home, or starts one as a process of its own, so that
    /// killing khost leaves the world as a real one would be left.
    pub async fn open(env: Env, sim: bool, latency: Option<&str>) -> Result<Self> {
        let mut world = Self::local(env, sim)?;
        if !sim {
            return match latency {
                Some(_) => Err(Error::invalid("--latency applies only to the simulator").remedy("add --sim")),
                None => Ok(world),
            };
        }
        let latency = latency.unwrap_or("none");
        latency.parse::<Latency>().map_err(|cause| Error::invalid(cause.to_string()))?;
        let mut server = Command::new(own_path()?);
        server.args(["sim", "serve", "--while-used", "--latency", latency]);
        let folder = Home::find(&world.env)?.simulated_world();
        let simulator = khost_sim::attach_or_start(&folder, server).await.map_err(simulator_error)?;
        world.env = simulated_env(&world.env, simulator.env(), &world.state)?;
        world.simulator = Some(simulator);
        Ok(world)
    }

    /// On a simulator that this process runs itself.
    pub fn in_process(real: &Env, simulator: &Simulator, state: PathBuf) -> Result<Self> {
        Ok(Self {
            env: simulated_env(real, &simulator.env(), &state)?,
            state,
            simulated: true,
            simulator: None,
        })
    }

    pub fn registry(&self) -> Result<Arc<Registry>> {
        khost_stdlib::registry(&self.env).map(Arc::new)
    }

    /// Whether the simulator stops when this command ends.
    pub fn is_embedded(&self) -> bool {
        self.simulator.is_some()
    }

    /// Leaves the simulator, and gives what it had to assume or skip.
    pub async fn close(self) -> Result<Remarks> {
        let Some(simulator) = self.simulator else { return Ok(Remarks::default()) };
        let remarks = simulator.remarks().await.map_err(simulator_error)?;
        simulator.detach().await.map_err(simulator_error)?;
        Ok(remarks)
    }
}

fn own_path() -> Result<PathBuf> {
    std::env::current_exe().map_err(|cause| Error::failed(format!("cannot find khost itself: {cause}")))
}

/// The value of `KHOST_HELM` in a simulated world.
pub fn helm_stand_in() -> Result<String> {
    Ok(serde_json::json!([own_path()?.to_string_lossy(), "sim", "helm"]).to_string())
}

pub fn simulator_error(cause: khost_sim::Error) -> Error {
    Error::failed(cause.to_string())
}

fn with_variable(env: &Env, name: &str, path: &Path) -> Env {
    env.iter().chain([(name, &*path.to_string_lossy())]).collect()
}

fn with_own_known_hosts(env: &Env, state: &Path) -> Env {
    with_variable(env, "KHOST_KNOWN_HOSTS", &state.join("known_hosts"))
}

/// Leaves out the direct endpoint and its exception from the proxy too, so that nothing passes the simulator by,
/// not even a connection to this machine.
fn simulated_env(real: &Env, served: &khost_sim::Env, state: &Path) -> Result<Env> {
    let helm = helm_stand_in()?;
    let harmless = real
        .iter()
        .filter(|(name, _)| !REAL_ACCESS.iter().any(|start| name.to_uppercase().starts_with(start)));
    let served = served.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let through_proxy = served.filter(|(name, _)| !["HCLOUD_ENDPOINT", "NO_PROXY"].contains(name));
    let env = harmless.chain(through_proxy).chain([(HELM, &*helm)]).collect();
    Ok(with_own_known_hosts(&with_variable(&env, "KUBECONFIG", &state.join("kubeconfig")), state))
}
