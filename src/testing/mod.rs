//! The primitives that only tests have, and the simulated world that one test runs in.

mod assertions;
mod scripts;
mod simulator;

use std::path::Path;
use std::sync::Arc;

use khost_host::{Env, Error, Registry, Result};
use khost_sim::{Options, Simulator};

use crate::world::{World, simulator_error};

pub fn is_test_file(path: &Path) -> bool {
    ["_test.rhai", "_test.lua"].iter().any(|ending| path.to_string_lossy().ends_with(ending))
}

/// A fresh simulator and a fresh state folder.
pub struct Bench {
    pub world: World,
    simulator: Simulator,
    _state: tempfile::TempDir,
}

impl Bench {
    pub async fn start(env: &Env) -> Result<Self> {
        let state = tempfile::tempdir()
            .map_err(|cause| Error::failed(format!("cannot make a temporary folder: {cause}")))?;
        let simulator = Simulator::start(Options::default()).await.map_err(simulator_error)?;
        let world = World::in_process(env, &simulator, state.path().to_owned())?;
        Ok(Self { world, simulator, _state: state })
    }
}

/// Weak, so that a test's simulator and folder go when the test ends, whatever still holds its registry.
#[derive(Clone)]
struct Access(std::sync::Weak<Bench>);

impl Access {
    fn bench(&self) -> Result<Arc<Bench>> {
        self.0.upgrade().ok_or_else(|| Error::invalid("this works only while `khost test` runs a test"))
    }
}

/// Every primitive, and those of tests. Without a bench they can be described and checked, but not run.
pub fn registry(env: &Env, bench: Option<&Arc<Bench>>) -> Result<Registry> {
    let mut registry = khost_stdlib::registry(env)?;
    let access = Access(bench.map(Arc::downgrade).unwrap_or_default());
    registry.module("testing");
    assertions::register(&mut registry);
    scripts::register(&mut registry, &access);
    simulator::register(&mut registry, &access);
    Ok(registry)
}
