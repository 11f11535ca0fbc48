//! Runs of primitives that share a home folder and an environment.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use khost_host::testing::{self, Recorder};
use khost_host::{Dispatcher, Env, Error, Mode, Result, Value};
use khost_sim::{Options, Simulator};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

/// Property tests try the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// An operator's machine.
pub struct Bench {
    home: TempDir,
    pub env: Env,
    sim: Option<Simulator>,
}

impl Bench {
    /// With no simulator, and only `HOME` set.
    pub fn bare() -> Self {
        let home = tempfile::tempdir().unwrap();
        let env = Env::from_iter([("HOME", home.path().to_str().unwrap())]);
        Self { home, env, sim: None }
    }

    /// Pointed at a simulator of its own.
    pub async fn start() -> Self {
        Self::start_with(Options::default()).await
    }

    pub async fn start_with(options: Options) -> Self {
        let sim = Simulator::start(options).await.unwrap();
        let bench = sim.env().iter().fold(Self::bare(), |bench, (name, value)| bench.with(name, value));
        Self { sim: Some(sim), ..bench }
    }

    pub fn sim(&self) -> &Simulator {
        self.sim.as_ref().expect("this bench has no simulator")
    }

    /// Sets a variable, or unsets it when the value is empty.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.env = self.env.iter().chain([(name, value)]).collect();
        self
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Saves a file under the home folder.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn apply(&self) -> Run {
        self.run(Mode::Apply)
    }

    pub fn plan(&self) -> Run {
        self.run(Mode::Plan)
    }

    fn run(&self, mode: Mode) -> Run {
        let registry = khost_stdlib::registry(&self.env).unwrap();
        let (dispatcher, recorder) =
            testing::dispatcher(registry, mode, &self.home().join("state"), self.env.clone());
        Run { dispatcher, recorder }
    }
}

/// One run, with fresh clients. It holds the deployment's lock, so finish it before starting the next.
pub struct Run {
    pub dispatcher: Arc<Dispatcher>,
    pub recorder: Arc<Recorder>,
}

impl Run {
    /// `arguments` is the list of the call's arguments.
    pub async fn call(&self, name: &str, arguments: Value) -> Result<Value> {
        let Value::Array(arguments) = arguments else { panic!("the arguments of {name} must be a list") };
        self.dispatcher.call_by_name(name, arguments).await
    }

    pub async fn ok(&self, name: &str, arguments: Value) -> Value {
        self.call(name, arguments).await.unwrap_or_else(|error| panic!("{name} failed: {error}"))
    }

    pub async fn error(&self, name: &str, arguments: Value) -> Error {
        self.call(name, arguments).await.expect_err(name)
    }

    /// Ends the run, and lists its changes as `create server web-1`.
    pub async fn finish(self) -> Vec<String> {
        self.dispatcher.finish().await;
        let changes = self.dispatcher.report().changes.into_iter();
        changes.map(|change| khost_host::Change { detail: None, ..change }.to_string()).collect()
    }
}
