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
