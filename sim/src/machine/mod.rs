//! Simulated machines.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::door::Stream;
use crate::{Sim, World};

pub type MachineId = u64;

#[derive(Default, Serialize, Deserialize)]
pub struct Machines {
    last_id: MachineId,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arch {
    X86,
    Arm,
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub address: Ipv4Addr,
    pub mac: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub name: String,
    pub arch: Arch,
    /// Such as `ubuntu-24.04`.
    pub image: String,
    pub public: Option<Nic>,
    pub private: Vec<Nic>,
    /// Lines for root's `authorized_keys`.
    pub authorized_keys: Vec<String>,
    pub user_data: String,
}

/// Makes a machine that is switched off.
pub fn create(world: &mut World, _spec: Spec) -> MachineId {
    world.machines.last_id += 1;
    world.machines.last_id
}

/// Switches a machine on or off; a reboot is one after the other.
pub fn power(_world: &mut World, _id: MachineId, _on: bool) {}

/// Plugs in a private interface.
pub fn attach(_world: &mut World, _id: MachineId, _nic: Nic) {}

/// Unplugs the private interface with this address.
pub fn detach(_world: &mut World, _id: MachineId, _address: Ipv4Addr) {}

/// Replaces the public interface of a machine that is off.
pub fn set_public(_world: &mut World, _id: MachineId, _nic: Option<Nic>) {}

pub fn destroy(_world: &mut World, _id: MachineId) {}

pub fn advance(_world: &mut World, event: Event) {
    match event {}
}

/// Whether a connection to `port` would be accepted: 22 is SSH, and any other port is the cluster's.
pub fn listening(_world: &World, _id: MachineId, _port: u16) -> bool {
    false
}

/// Makes a running machine that stands for the user's own `host`, and lists that as an assumption.
pub fn assume(world: &mut World, _host: &str) -> MachineId {
    world.machines.last_id += 1;
    world.machines.last_id
}

/// The machine that [`assume`] made, by its host name or one of its addresses.
pub fn assumed(_world: &World, _host: &str) -> Option<MachineId> {
    None
}

/// Any machine, by its name.
pub fn named(_world: &World, _name: &str) -> Option<MachineId> {
    None
}

/// Loses everything on the disk but SSH access, as a reinstall by hand would.
pub fn wipe_disk(_world: &mut World, _id: MachineId) {}

/// Gives the machine new host keys.
pub fn change_host_key(_world: &mut World, _id: MachineId) {}

pub async fn serve_ssh(_sim: Sim, _id: MachineId, _stream: Stream) {}
