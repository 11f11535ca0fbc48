//! What is on a fresh disk.

use super::fs::{FileSystem, Kind, ROOT};
use super::{Machine, User, systemd};

pub const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const PREINSTALLED: [&str; 6] =
    ["ca-certificates", "cloud-init", "curl", "iproute2", "openssh-server", "sudo"];

pub struct Release<'a> {
    id: &'a str,
    version: &'a str,
}

impl<'a> Release<'a> {
    /// An image that is not named like `debian-13`, such as a snapshot, is taken to hold Ubuntu.
    pub fn of(image: &'a str) -> Self {
        let parts = image.rsplit_once('-').filter(|(_, version)| version.parse::<f32>().is_ok());
        let (id, version) = parts.unwrap_or(("ubuntu", "24.04"));
        Release { id, version }
    }

    pub fn pretty_name(&self) -> String {
        match self.id {
            "ubuntu" => format!("Ubuntu {} LTS", self.version),
            "debian" => format!("Debian GNU/Linux {}", self.version),
            other => format!("{other} {}", self.version),
        }
    }
}

pub fn random_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl Machine {
    /// Replaces the disk with the image's.
    pub(super) fn install_image(&mut self, hostname: &str) {
        self.fs = FileSystem::default();
        self.units.clear();
        self.assumed_k3s = None;
        self.packages = PREINSTALLED.map(String::from).into();
        for directory in ["/etc/ssh", "/home", "/opt", "/usr/bin", "/usr/local/bin", "/var/lib", "/var/log"] {
            self.fs.put(directory, Kind::Directory, 0o755, ROOT);
        }
        self.fs.put("/var/tmp", Kind::Directory, 0o1777, ROOT);
        self.fs.put("/var/run", Kind::Link("/run".into()), 0o777, ROOT);
        self.fs.put("/var/lock", Kind::Link("/run/lock".into()), 0o777, ROOT);
        let release = Release::of(&self.image);
        let (id, version, pretty) = (release.id, release.version, release.pretty_name());
        let os_release = format!("PRETTY_NAME=\"{pretty}\"\nVERSION_ID=\"{version}\"\nID={id}\n");
        self.write("/etc/os-release", os_release, 0o644);
        self.write("/etc/hostname", format!("{hostname}\n"), 0o644);
        self.write("/etc/machine-id", random_id() + "\n", 0o444);
        self.users.clear();
        self.add_user(ROOT, true);
        self.add_packaged_unit(systemd::SSH);
    }

    /// Empties what does not outlive a boot.
    pub(super) fn mount_volatile(&mut self) {
        self.fs.purge("/run");
        self.fs.purge("/tmp");
        self.fs.put("/run/systemd/system", Kind::Directory, 0o755, ROOT);
        self.fs.put("/run/lock", Kind::Directory, 0o1777, ROOT);
        self.fs.put("/tmp", Kind::Directory, 0o1777, ROOT);
        let id = random_id();
        let groups = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]];
        self.write(BOOT_ID, groups.join("-") + "\n", 0o444);
    }

    pub(super) fn add_user(&mut self, name: &str, may_sudo: bool) {
        if self.users.contains_key(name) {
            return;
        }
        let (uid, home, mode) = match name {
            ROOT => (0, "/root".to_owned(), 0o700),
            _ => (999 + self.users.len() as u32, format!("/home/{name}"), 0o750),
        };
        self.fs.put(&home, Kind::Directory, mode, name);
        self.users.insert(name.into(), User { uid, home, may_sudo });
    }

    /// Installs a package, and gives the service that it is taken to bring.
    pub(crate) fn add_package(&mut self, name: &str) -> Option<String> {
        let unit = match name {
            "open-iscsi" => "iscsid",
            "docker.io" | "docker-ce" => "docker",
            _ => name,
        };
        self.packages.insert(name.into()).then(|| {
            self.add_packaged_unit(unit);
            unit.to_owned()
        })
    }
}
