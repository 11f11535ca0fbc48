//! Simulated machines: a disk, a shell, cloud-init, systemd and sshd. Nothing here runs a real program.

mod boot;
mod cloud_init;
mod content;
mod fs;
mod image;
mod keys;
mod programs;
mod session;
mod shell;
mod sshd;
mod systemd;
mod user_data;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

pub use boot::{
    Event, advance, assume, attach, change_host_key, create, destroy, detach, lateness, power, set_public,
    wipe_disk,
};
use fs::{Actor, FileSystem, Kind, ROOT};
use serde::{Deserialize, Serialize};
pub use session::run;
pub use sshd::serve_ssh;
pub use systemd::UnitState;
use tokio_util::sync::CancellationToken;

use crate::{World, cluster, talos};

/// What a simulated xz file begins with.
pub(crate) const XZ_MAGIC: &str = "#!khost-sim xz\n";

pub type MachineId = u64;

#[derive(Default, Serialize, Deserialize)]
pub struct Machines {
    last_id: MachineId,
    all: BTreeMap<MachineId, Machine>,
    by_name: BTreeMap<String, MachineId>,
    /// The user's own hosts, by name and by address.
    assumed: BTreeMap<String, MachineId>,
}

impl Machines {
    /// For callers that have just seen the machine, under the same lock.
    fn existing(&mut self, id: MachineId) -> &mut Machine {
        self.all.get_mut(&id).expect("the machine was checked to exist")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arch {
    #[default]
    X86,
    Arm,
}

impl Arch {
    /// As Go and Debian write it.
    pub fn name(self) -> &'static str {
        match self {
            Arch::X86 => "amd64",
            Arch::Arm => "arm64",
        }
    }
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub address: Ipv4Addr,
    pub mac: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

/// A network interface as the guest sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub name: String,
    pub mac: String,
    pub addresses: Vec<IpAddr>,
}

#[derive(Serialize, Deserialize)]
struct PrivateNic {
    nic: Nic,
    slot: usize,
    /// Whether the guest has configured it.
    up: bool,
}

/// What `sudo` asks of the users that may use it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Sudo {
    #[default]
    Passwordless,
    Password(String),
    Forbidden,
}

#[derive(Serialize, Deserialize)]
struct User {
    uid: u32,
    home: String,
    may_sudo: bool,
}

/// What a program printed, and how it ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    pub status: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    pub fn ok(stdout: impl Into<Vec<u8>>) -> Self {
        Output { stdout: stdout.into(), ..Output::default() }
    }

    pub fn fail(status: u8, stderr: impl Into<Vec<u8>>) -> Self {
        Output { status, stderr: stderr.into(), ..Output::default() }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    pub arch: Arch,
    pub powered: bool,
    pub sudo: Sudo,
    id: MachineId,
    image: String,
    /// Whether it stands for a host of the user's own, which anyone may log in to.
    assumed: bool,
    /// Counts power-ons, so that the events of an earlier one are ignored.
    boots: u64,
    public: Option<Nic>,
    private: Vec<PrivateNic>,
    fs: FileSystem,
    users: BTreeMap<String, User>,
    packages: BTreeSet<String>,
    units: BTreeMap<String, systemd::Unit>,
    cloud_init: cloud_init::CloudInit,
    /// The private keys that sshd read when it last started.
    host_keys: Vec<String>,
    /// The release that an uploaded real k3s binary is taken to be.
    assumed_k3s: Option<String>,
    /// Cancelled at power-off, which ends connections and commands.
    #[serde(skip)]
    uptime: CancellationToken,
    #[serde(skip)]
    file_locks: BTreeMap<String, Arc<tokio::sync::Mutex<()>>>,
}

impl Machine {
    pub fn hostname(&self) -> String {
        self.first_line("/etc/hostname")
    }

    pub fn machine_id(&self) -> String {
        self.first_line("/etc/machine-id")
    }

    pub fn boot_id(&self) -> String {
        self.first_line(image::BOOT_ID)
    }

    /// The pretty name of the operating system.
    pub fn os_image(&self) -> String {
        image::Release::of(&self.image).pretty_name()
    }

    fn first_line(&self, path: &str) -> String {
        self.read_text(path).unwrap_or_default().lines().next().unwrap_or_default().to_owned()
    }

    /// The interfaces that are up, without loopback; the default route is through the first.
    pub fn interfaces(&self) -> Vec<Interface> {
        let public = self.public.iter().map(|nic| ("eth0".to_owned(), nic));
        // Server generations name their interfaces differently, so no client may rely on one name.
        let private = self.private.iter().filter(|port| port.up).map(|port| match self.id % 2 {
            0 => (format!("ens{}", 10 + port.slot), &port.nic),
            _ => (format!("enp{}s0", 7 + port.slot), &port.nic),
        });
        let interface = |(name, nic): (String, &Nic)| Interface {
            name,
            mac: nic.mac.clone(),
            addresses: vec![nic.address.into()],
        };
        public.chain(private).map(interface).collect()
    }

    pub fn default_address(&self) -> Option<IpAddr> {
        self.interfaces().first()?.addresses.first().copied()
    }

    fn is_online(&self) -> bool {
        self.public.is_some()
    }

    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        Some(self.fs.read(&Actor::root(), path).ok()?.bytes().ok()?.to_vec())
    }

    pub fn read_text(&self, path: &str) -> Option<String> {
        self.fs.read(&Actor::root(), path).ok()?.text().ok()
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.users.contains_key(name)
    }

    /// The file that holds a kernel parameter once it is set.
    pub fn sysctl_path(name: &str) -> String {
        format!("/proc/sys/{}", name.replace('.', "/"))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.fs.stat(&Actor::root(), path, true).is_ok()
    }

    /// Places a file of root's, and any missing directories.
    pub fn write(&mut self, path: &str, content: impl AsRef<[u8]>, mode: u32) {
        self.fs.put(path, Kind::File(content.as_ref().to_vec().into()), mode, ROOT);
    }

    /// Removes a file or a whole directory.
    pub fn remove(&mut self, path: &str) {
        self.fs.purge(path);
    }

    /// The regular files at any depth below a directory, sorted.
    pub fn files_under(&self, directory: &str) -> Vec<String> {
        let files = self.fs.below(directory).filter(|(_, node)| matches!(node.kind, Kind::File(_)));
        files.map(|(path, _)| path.clone()).collect()
    }

    fn topic(&self) -> String {
        format!("machine/{}", self.id)
    }
}

pub fn get(world: &World, id: MachineId) -> Option<&Machine> {
    world.machines.all.get(&id)
}

pub fn get_mut(world: &mut World, id: MachineId) -> Option<&mut Machine> {
    world.machines.all.get_mut(&id)
}

/// The machine that [`assume`] made, by its host name or one of its addresses.
pub fn assumed(world: &World, host: &str) -> Option<MachineId> {
    world.machines.assumed.get(host).copied()
}

/// Any machine, by its name; the newest, if several share it.
pub fn named(world: &World, name: &str) -> Option<MachineId> {
    world.machines.by_name.get(name).copied()
}

/// Whether a connection to `port` would be accepted: 22 is SSH, and any other port is the cluster's or Talos's.
pub fn listening(world: &World, id: MachineId, port: u16) -> bool {
    get(world, id).is_some_and(|machine| match port {
        22 => machine.unit_state(systemd::SSH) == UnitState::Active,
        _ => machine.powered && (cluster::listening(world, id, port) || talos::listening(world, id, port)),
    })
}
