//! A node's life: boot, maintenance mode, a config, and the way down.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::config::Config;
use super::factory::Image;
use super::kubernetes::{self, ApiServer, KubeletState};
use super::{Event, etcd, schedule, wake, wake_all};
use crate::cluster::talos::{Identity, Object};
use crate::machine::{self, MachineId};
use crate::world::Millis;
use crate::{Delay, World};

/// How often a node that lacks an address looks again.
const RETRY: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub struct Node {
    pub image: Image,
    /// What an upgrade has installed for the next boot.
    pub next_image: Option<Image>,
    /// The STATE partition.
    pub config: Option<Arc<Config>>,
    pub boots: u64,
    pub live: Live,
}

/// What a reboot loses.
#[derive(Default, Serialize, Deserialize)]
pub struct Live {
    pub is_up: bool,
    /// A reboot, reset or upgrade has begun.
    pub is_ending: bool,
    /// What signed its certificate: its own config's CA, or on a worker that of a control plane.
    pub signer: Option<Identity>,
    /// Its member has left etcd, which stays stopped until the next boot.
    pub has_left: bool,
    /// An uploaded snapshot.
    pub recovery: Option<Vec<u8>>,
    pub api_server: Option<ApiServer>,
    pub kubelet: Option<KubeletState>,
    /// When each thing that takes time is done, by the name of its delay.
    deadlines: BTreeMap<String, Millis>,
    #[serde(skip)]
    pub connections: CancellationToken,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Wipe {
    pub state: bool,
    pub ephemeral: bool,
    /// The whole disk, after which nothing boots.
    pub system: bool,
}

impl Node {
    /// Whether its API accepts connections.
    pub fn answers(&self) -> bool {
        self.live.is_up && (self.config.is_none() || self.live.signer.is_some())
    }
}

/// One configured, running node, open for change.
pub struct Running<'a> {
    pub world: &'a mut World,
    pub id: MachineId,
    pub config: Arc<Config>,
}

impl<'a> Running<'a> {
    pub fn of(world: &'a mut World, id: MachineId) -> Option<Self> {
        let config = world.talos.nodes.get(&id).filter(|node| node.live.is_up)?.config.clone()?;
        Some(Self { world, id, config })
    }

    pub fn node(&mut self) -> &mut Node {
        self.world.talos.nodes.get_mut(&self.id).expect("it was there when it was opened")
    }

    pub fn live(&mut self) -> &mut Live {
        &mut self.node().live
    }

    pub fn hostname(&self) -> String {
        let from_cloud = || machine::get(self.world, self.id).map(|it| it.name.as_str());
        self.config.hostname().or_else(from_cloud).unwrap_or_default().into()
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        addresses(self.world, self.id)
    }

    /// What one of its certificates is valid for.
    pub fn subject_names(&self, extra: &serde_json::Value) -> Vec<String> {
        let own = self.addresses().into_iter().map(|it| it.to_string());
        let extra = extra.items().iter().map(|it| it.text().to_owned());
        own.chain(extra).chain([self.hostname(), "localhost".into(), "127.0.0.1".into()]).collect()
    }

    /// Whether `delay` has passed since this was first asked.
    pub fn has_waited(&mut self, delay: Delay) -> bool {
        let (now, length, id) = (self.world.now, self.world.options.latency.of(delay), self.id);
        if !self.live().deadlines.contains_key(delay.name()) && !length.is_zero() {
            schedule(self.world, length, Event::Look(id));
        }
        now >= *self.live().deadlines.entry(delay.name().into()).or_insert(now + length.as_millis() as Millis)
    }

    pub fn wait_anew(&mut self, delay: Delay) {
        self.live().deadlines.remove(delay.name());
    }

    /// Looks again soon, for something that nothing announces.
    pub fn retry(&mut self) {
        let now = self.world.now;
        let due = self.live().deadlines.entry("retry".into()).or_default();
        if *due <= now {
            *due = now + RETRY.as_millis() as Millis;
            schedule(self.world, RETRY, Event::Look(self.id));
        }
    }

    /// Begins a reboot, reset or upgrade, which ends after `wait`.
    pub fn end(&mut self, wait: Duration, wipe: Wipe, reboot: bool) {
        self.live().is_ending = true;
        let (machine, boot) = (self.id, self.node().boots);
        // The reply has to leave before the connection goes.
        schedule(
            self.world,
            wait.max(Duration::from_millis(30)),
            Event::Shutdown { machine, boot, wipe, reboot },
        );
    }

    /// A worker has no CA key, so it asks a control plane that accepts its token.
    fn find_signer(&self) -> Option<Identity> {
        if self.config.is_control_plane() {
            return self.config.os_authority();
        }
        let own = &self.config.machine;
        let others = self.world.talos.nodes.values().filter(|node| node.live.is_up);
        let trusts = |it: &&Arc<Config>| {
            it.is_control_plane()
                && it.machine["token"] == own["token"]
                && it.machine["ca"]["crt"] == own["ca"]["crt"]
        };
        others.filter_map(|node| node.config.as_ref()).find(trusts)?.os_authority()
    }
}

pub fn addresses(world: &World, id: MachineId) -> Vec<IpAddr> {
    let interfaces = machine::get(world, id).map(machine::Machine::interfaces).unwrap_or_default();
    interfaces.into_iter().flat_map(|it| it.addresses).collect()
}

/// Starts Talos, if that is what the disk holds. An image for another architecture does not come up.
pub fn boot(world: &mut World, id: MachineId, disk: &str) -> bool {
    let Some((image, arch)) = Image::on_disk(disk) else { return false };
    if machine::get(world, id).is_some_and(|it| it.arch.name() == arch && !it.exists(WIPED)) {
        let new = || Node { image, next_image: None, config: None, boots: 0, live: Live::default() };
        let node = world.talos.nodes.entry(id).or_insert_with(new);
        node.image = node.next_image.take().unwrap_or_else(|| node.image.clone());
        node.boots += 1;
        node.live.is_up = true;
        wake(world, id);
    }
    true
}

/// Takes a node as far as it can go now.
pub fn proceed(world: &mut World, id: MachineId) {
    let Some(mut node) = Running::of(world, id) else { return };
    if node.live().signer.is_none() {
        node.live().signer = node.find_signer();
        if node.config.is_control_plane() && node.live().signer.is_some() {
            wake_all(node.world);
        }
    }
    if node.config.is_control_plane() {
        etcd::proceed(&mut node);
        kubernetes::run_api_server(&mut node);
    }
    kubernetes::run_kubelet(&mut node);
}

pub fn powered_off(world: &mut World, id: MachineId) {
    if let Some(mut node) = Running::of(world, id) {
        kubernetes::stop_kubelet(&mut node);
        kubernetes::stop_api_server(&mut node);
        etcd::stop(&mut node);
    }
    if let Some(node) = world.talos.nodes.get_mut(&id) {
        std::mem::take(&mut node.live).connections.cancel();
    }
}

pub fn destroyed(world: &mut World, id: MachineId) {
    world.talos.nodes.remove(&id);
}

/// Marks a disk that a reset has left with nothing to boot.
const WIPED: &str = "/wiped";

pub fn shut_down(world: &mut World, id: MachineId, boot: u64, wipe: Wipe, reboot: bool) {
    if !world.talos.nodes.get(&id).is_some_and(|node| node.boots == boot && node.live.is_up) {
        return;
    }
    machine::power(world, id, false);
    if let Some(machine) = machine::get_mut(world, id).filter(|_| wipe.ephemeral) {
        machine.remove("/var");
    }
    if let Some(machine) = machine::get_mut(world, id).filter(|_| wipe.system) {
        machine.write(WIPED, "", 0o600);
    }
    world.talos.nodes.entry(id).and_modify(|node| drop(node.config.take_if(|_| wipe.state)));
    machine::power(world, id, reboot);
}
