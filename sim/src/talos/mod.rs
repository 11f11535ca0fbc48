//! Talos Linux: the image factory, a node's life from maintenance mode on, and its gRPC API.

mod calls;
mod config;
mod etcd;
mod factory;
mod grpc;
mod kubernetes;
mod messages;
mod node;
mod resources;
mod serve;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::factory::{FACTORY, download, register_schematic};
pub(crate) use self::kubernetes::api_endpoint;
use self::node::Node;
pub(crate) use self::node::{boot, destroyed, powered_off};
pub(crate) use self::serve::{serve, serve_directly};
use crate::machine::{self, MachineId};
use crate::{World, world};

pub(crate) const PORT: u16 = 50000;
const KUBERNETES_PORT: u16 = 6443;

#[derive(Default, Serialize, Deserialize)]
pub struct Talos {
    nodes: BTreeMap<MachineId, Node>,
    /// The ids that the image factory has been told of.
    schematics: BTreeSet<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Look(MachineId),
    /// The end of a reboot, reset or upgrade that was asked for during this boot.
    Shutdown {
        machine: MachineId,
        boot: u64,
        wipe: node::Wipe,
        reboot: bool,
    },
}

fn schedule(world: &mut World, wait: Duration, event: Event) {
    world.schedule(wait, world::Event::Talos(event));
}

/// Has a node look at what it can do next, once the current change is complete.
pub(crate) fn wake(world: &mut World, machine: MachineId) {
    if world.talos.nodes.contains_key(&machine) {
        schedule(world, Duration::ZERO, Event::Look(machine));
    }
}

/// For a change in a control plane, which any node may be waiting for.
fn wake_all(world: &mut World) {
    Vec::from_iter(world.talos.nodes.keys().copied()).into_iter().for_each(|machine| wake(world, machine));
}

pub fn advance(world: &mut World, event: Event) {
    match event {
        Event::Look(machine) => node::proceed(world, machine),
        Event::Shutdown { machine, boot, wipe, reboot } => {
            node::shut_down(world, machine, boot, wipe, reboot)
        }
    }
}

pub(crate) fn listening(world: &World, machine: MachineId, port: u16) -> bool {
    world.talos.nodes.get(&machine).is_some_and(|node| match port {
        PORT => node.answers(),
        KUBERNETES_PORT => node.live.api_server.is_some(),
        _ => false,
    })
}

/// The `talos_nodes` list of `khost sim show`.
pub fn show(world: &World) -> Vec<Value> {
    let describe = |(id, node): (&MachineId, &Node)| {
        Some(json!({
            "name": machine::get(world, *id)?.name,
            "config": node.config.as_ref().map(|config| &config.text),
            "maintenance": node.config.is_none(),
            "version": node.image.version,
            "schematic": node.image.schematic,
            "boots": node.boots,
        }))
    };
    world.talos.nodes.iter().filter_map(describe).collect()
}
