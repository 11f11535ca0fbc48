//! Simulated Kubernetes clusters.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::door::Stream;
use crate::machine::MachineId;
use crate::{Sim, World};

#[derive(Default, Serialize, Deserialize)]
pub struct Clusters {}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {}

pub fn advance(_world: &mut World, event: Event) {
    match event {}
}

/// The `clusters` list of `khost sim show`.
pub fn show(_world: &World) -> Vec<Value> {
    Vec::new()
}

pub async fn serve_api(_sim: Sim, _machine: MachineId, _stream: Stream) {}

pub fn unit_started(_world: &mut World, _machine: MachineId, _unit: &str) {}

pub fn unit_stopped(_world: &mut World, _machine: MachineId, _unit: &str) {}

pub fn machine_destroyed(_world: &mut World, _machine: MachineId) {}

pub fn files_changed(_world: &mut World, _machine: MachineId) {}

pub fn listening(_world: &World, _machine: MachineId, _port: u16) -> bool {
    false
}

pub fn command(_world: &mut World, _machine: MachineId, _argv: &[String]) -> crate::machine::Output {
    crate::machine::Output::fail(1, "k3s is not running\n")
}
