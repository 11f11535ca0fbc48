//! A machine's life: creation, power, boot and network interfaces.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cloud_init::{self, CloudInit};
use super::keys::HOST_KEY_KINDS;
use super::{Machine, MachineId, Nic, PrivateNic, Spec, get, get_mut, systemd};
use crate::faults::{self, Effect};
use crate::log::{Operation, Service};
use crate::{Delay, World, cluster, talos, world};

/// How long `reboot` leaves its caller to answer.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(100);

#[derive(Debug, Serialize, Deserialize)]
pub struct Event {
    id: MachineId,
    boot: u64,
    step: Step,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Step {
    Booted,
    CloudInitFinal,
    NicUp(Ipv4Addr),
    Reboot,
}

/// Schedules a step of the machine's present boot.
pub(super) fn schedule(world: &mut World, id: MachineId, wait: Duration, step: Step) {
    let boot = world.machines.existing(id).boots;
    world.schedule(wait, world::Event::Machine(Event { id, boot, step }));
}

/// How late a fault with `service=node` makes something; nothing when it makes it fail.
pub fn lateness(world: &mut World, id: MachineId, method: &str, target: &str) -> Option<Duration> {
    let operation =
        Operation::new(Service::Node, method, target, false).on(&world.machines.existing(id).name);
    let aimed_at_nodes = world.options.faults.iter_mut().filter(|fault| fault.names(Service::Node));
    match faults::strike(aimed_at_nodes, &operation).map(|fault| &fault.effect) {
        None => Some(Duration::ZERO),
        Some(Effect::Slow(length)) => Some(*length),
        Some(_) => None,
    }
}

/// Makes a machine that is switched off.
pub fn create(world: &mut World, spec: Spec) -> MachineId {
    let Spec { name, arch, image, public, private, authorized_keys, user_data } = spec;
    let machines = &mut world.machines;
    machines.last_id += 1;
    let id = machines.last_id;
    let cloud_init = CloudInit::new(user_data, authorized_keys);
    let mut machine =
        Machine { id, name: name.clone(), arch, image, public, cloud_init, ..Machine::default() };
    machine.install_image(&name);
    machines.all.insert(id, machine);
    machines.by_name.insert(name, id);
    private.into_iter().for_each(|nic| attach(world, id, nic));
    id
}

/// Makes a running machine that stands for the user's own `host`, and lists that as an assumption.
pub fn assume(world: &mut World, host: &str) -> MachineId {
    if let Some(id) = super::assumed(world, host) {
        return id;
    }
    let number = world.machines.last_id as u32;
    let mut made_up = (number..).map(|n| Ipv4Addr::from_bits(Ipv4Addr::new(172, 29, 0, 2).to_bits() + n));
    let free = made_up.find(|address| super::assumed(world, &address.to_string()).is_none());
    let address = host.parse().ok().or(free).unwrap_or(Ipv4Addr::UNSPECIFIED);
    let [a, b, c, d] = address.octets();
    let public = Some(Nic { address, mac: format!("52:54:{a:02x}:{b:02x}:{c:02x}:{d:02x}") });
    let id =
        create(world, Spec { name: host.into(), image: "ubuntu-24.04".into(), public, ..Spec::default() });
    world.machines.assumed.extend([(host.into(), id), (address.to_string(), id)]);
    world
        .assumptions
        .add(format!("{host} is a fresh Ubuntu 24.04 machine (amd64) that admits you, with sudo"));

    let label = host.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let hostname = if host.parse::<std::net::IpAddr>().is_ok() { format!("host-{label}") } else { label };
    let machine = world.machines.existing(id);
    machine.write("/etc/hostname", hostname + "\n", 0o644);
    machine.generate_host_keys(HOST_KEY_KINDS);
    (machine.assumed, machine.powered, machine.cloud_init) = (true, true, CloudInit::default());
    finish_boot(world, id);
    id
}

/// Switches a machine on or off; a reboot is one after the other.
pub fn power(world: &mut World, id: MachineId, on: bool) {
    let Some(machine) = get_mut(world, id).filter(|machine| machine.powered != on) else { return };
    machine.powered = on;
    if on {
        machine.boots += 1;
        schedule(world, id, world.options.latency.of(Delay::Boot), Step::Booted);
    } else {
        std::mem::take(&mut machine.uptime).cancel();
        machine.private.iter_mut().for_each(|port| port.up = false);
        systemd::stop_all(world, id);
        talos::powered_off(world, id);
    }
}

pub(super) fn begin_reboot(world: &mut World, id: MachineId) {
    systemd::stop_all(world, id);
    schedule(world, id, SHUTDOWN_GRACE, Step::Reboot);
}

/// Plugs in a private interface.
pub fn attach(world: &mut World, id: MachineId, nic: Nic) {
    let Some(machine) = get_mut(world, id) else { return };
    let slot = (0..).find(|slot| machine.private.iter().all(|port| port.slot != *slot)).unwrap_or_default();
    let address = nic.address;
    machine.private.push(PrivateNic { nic, slot, up: false });
    if [22, talos::PORT].into_iter().any(|port| super::listening(world, id, port)) {
        configure_nic(world, id, address);
    }
}

fn configure_nic(world: &mut World, id: MachineId, address: Ipv4Addr) {
    match lateness(world, id, "nic", &address.to_string()) {
        Some(Duration::ZERO) => world.machines.existing(id).raise_nic(address),
        Some(wait) => schedule(world, id, wait, Step::NicUp(address)),
        None => {}
    }
}

impl Machine {
    fn raise_nic(&mut self, address: Ipv4Addr) {
        self.private.iter_mut().for_each(|port| port.up |= port.nic.address == address);
    }
}

/// Unplugs the private interface with this address.
pub fn detach(world: &mut World, id: MachineId, address: Ipv4Addr) {
    if let Some(machine) = get_mut(world, id) {
        machine.private.retain(|port| port.nic.address != address);
    }
}

/// Replaces the public interface of a machine that is off.
pub fn set_public(world: &mut World, id: MachineId, nic: Option<Nic>) {
    if let Some(machine) = get_mut(world, id) {
        machine.public = nic;
    }
}

pub fn destroy(world: &mut World, id: MachineId) {
    let Some(name) = get(world, id).map(|machine| machine.name.clone()) else { return };
    power(world, id, false);
    talos::destroyed(world, id);
    cluster::machine_destroyed(world, id);
    if super::named(world, &name) == Some(id) {
        world.machines.by_name.remove(&name);
    }
    world.machines.all.remove(&id);
}

/// Loses everything on the disk but SSH access, as a reinstall by hand would.
pub fn wipe_disk(world: &mut World, id: MachineId) {
    let Some(was_on) = get(world, id).map(|machine| machine.powered) else { return };
    power(world, id, false);
    let machine = world.machines.existing(id);
    let (hostname, old, users) = (machine.hostname(), machine.fs.clone(), std::mem::take(&mut machine.users));
    machine.install_image(&hostname);
    for (path, node) in old.below("/") {
        let is_access = path.starts_with("/etc/ssh/") || path.split('/').any(|name| name == ".ssh");
        if is_access || users.values().any(|user| user.home == *path) {
            machine.fs.put(path, node.kind.clone(), node.mode, &node.owner);
        }
    }
    machine.users = users;
    power(world, id, was_on);
}

/// Gives the machine new host keys.
pub fn change_host_key(world: &mut World, id: MachineId) {
    if let Some(machine) = get_mut(world, id) {
        machine.remove("/etc/ssh");
        machine.generate_host_keys(HOST_KEY_KINDS);
        machine.load_host_keys();
    }
}

pub fn advance(world: &mut World, Event { id, boot, step }: Event) {
    let Some(machine) = get_mut(world, id).filter(|machine| machine.powered && machine.boots == boot) else {
        return;
    };
    match step {
        Step::Booted => finish_boot(world, id),
        Step::CloudInitFinal => cloud_init::finish(world, id),
        Step::NicUp(address) => machine.raise_nic(address),
        Step::Reboot => {
            power(world, id, false);
            power(world, id, true);
        }
    }
}

fn finish_boot(world: &mut World, id: MachineId) {
    let machine = world.machines.existing(id);
    machine.mount_volatile();
    for address in machine.private.iter().map(|port| port.nic.address).collect::<Vec<_>>() {
        configure_nic(world, id, address);
    }
    let image = world.machines.existing(id).image.clone();
    if !talos::boot(world, id, &image) {
        cloud_init::begin(world, id);
        systemd::start_enabled(world, id);
    }
}
