//! One real node, and ways to look into it that do not go through khost.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;

use super::{GATEWAY, source, stdout_of, until, web};
use crate::support::Outcome;

/// What a node starts from.
pub struct Plan {
    pub name: String,
    pub user_data: Vec<u8>,
    /// For root, as a cloud's metadata gives them.
    pub authorized_keys: Vec<String>,
    /// Whether sshd starts at the first connection, as on Ubuntu, rather than at boot, as on Debian.
    pub socket_activated: bool,
}

#[derive(Clone)]
pub struct Node {
    pub name: String,
    /// Names its folder, cgroup and network namespace.
    id: String,
}

fn ip(arguments: &str) {
    stdout_of(Command::new("ip").args(arguments.split_whitespace()));
}

impl Node {
    /// `wire` plugs in the interfaces that it has at boot. The node trusts `authority` and no other CA.
    pub(super) fn boot(id: &str, plan: &Plan, authority: &str, wire: impl FnOnce(&Self)) -> Self {
        let node = Self { name: plan.name.clone(), id: id.into() };
        let metadata =
            json!({ "instance-id": id, "local-hostname": plan.name, "public-keys": plan.authorized_keys });
        let hosts = format!("127.0.0.1 localhost {}\n{GATEWAY} {}\n", plan.name, web::HOST);
        for (path, content) in [
            ("var/lib/cloud/seed/nocloud/meta-data", metadata.to_string().as_bytes()),
            ("var/lib/cloud/seed/nocloud/user-data", &plan.user_data),
            ("etc/ssl/certs/ca-certificates.crt", authority.as_bytes()),
            ("etc/hosts", hosts.as_bytes()),
        ] {
            fs::write(node.place(path), content).unwrap();
        }
        let (target, unit) = match plan.socket_activated {
            true => ("sockets", "ssh.socket"),
            false => ("multi-user", "ssh.service"),
        };
        let link = node.place(&format!("etc/systemd/system/{target}.target.wants/{unit}"));
        symlink(format!("/usr/lib/systemd/system/{unit}"), link).unwrap();

        ip(&format!("netns add {id}"));
        wire(&node);
        let console = fs::File::create(node.folder().join("console")).unwrap();
        let mut boot = Command::new(source("rig/boot.sh"));
        boot.arg(node.folder()).stdin(Stdio::null()).stdout(console.try_clone().unwrap()).stderr(console);
        std::thread::spawn(move || boot.status());
        node
    }

    fn folder(&self) -> PathBuf {
        PathBuf::from("/run/lab").join(&self.id)
    }

    fn cgroup(&self) -> PathBuf {
        PathBuf::from("/sys/fs/cgroup").join(&self.id)
    }

    /// Where a file goes that the node has from the start.
    fn place(&self, path: &str) -> PathBuf {
        let path = self.folder().join("disk").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub(super) fn plug_public(&self, address: Ipv4Addr) {
        self.plug("eth0", "public", address, 24);
        ip(&format!("-n {} route add default via {GATEWAY}", self.id));
    }

    pub(super) fn plug_private(&self, slot: usize, address: Ipv4Addr) {
        self.plug(&format!("enp{}s0", 7 + slot), "private", address, 16);
    }

    fn plug(&self, interface: &str, bridge: &str, address: Ipv4Addr, prefix: u8) {
        let id = &self.id;
        ip(&format!("link add up master {bridge} type veth peer name {interface} netns {id}"));
        ip(&format!("-n {id} address add {address}/{prefix} dev {interface}"));
        ip(&format!("-n {id} link set {interface} up"));
    }

    /// Pulls its plug.
    pub(super) fn power_off(&self) {
        fs::write(self.cgroup().join("cgroup.kill"), "1").unwrap();
        ip(&format!("netns delete {}", self.id));
    }

    /// The process id of its systemd.
    fn init(&self) -> Option<String> {
        let processes = fs::read_to_string(self.cgroup().join("payload/init.scope/cgroup.procs")).ok()?;
        processes.lines().next().map(Into::into)
    }

    pub fn is_on(&self) -> bool {
        self.init().is_some()
    }

    pub fn has(&self, path: &str) -> bool {
        self.folder().join("root").join(path.trim_start_matches('/')).exists()
    }

    /// Runs a shell command as root, as at its console. It has no status while the node is off.
    pub fn try_run(&self, script: &str) -> Outcome {
        let Some(init) = self.init() else {
            return Outcome { status: None, stdout: String::new(), stderr: format!("{} is off", self.name) };
        };
        let mut command = Command::new("nsenter");
        // A node that shuts down stops all its processes. nsenter would stop with its child and never reap it,
        // which keeps the node from ending, so `timeout` is the parent.
        command.args(["--no-fork", "--all", "--target", &init]);
        command.args(["env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"]);
        command.args(["timeout", "--signal=KILL", "300", "sh", "-ec", script]).output().unwrap().into()
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.try_run(script).ok().stdout.trim_end().to_owned()
    }

    pub fn boot_id(&self) -> String {
        self.try_run("cat /proc/sys/kernel/random/boot_id").stdout.trim_end().to_owned()
    }

    /// Changes each time that the unit starts.
    pub fn invocation(&self, unit: &str) -> String {
        self.run(&format!("systemctl show --value -p InvocationID {unit}"))
    }

    /// Returns once the node is up again, with these units active.
    pub async fn reboot(&self, units: &str) {
        let before = self.boot_id();
        self.try_run("systemctl reboot");
        let is_back = format!(
            "[ $(cat /proc/sys/kernel/random/boot_id) != {before} ]
             for unit in {units}; do systemctl is-active $unit; done"
        );
        until(async || self.try_run(&is_back).status == Some(0)).await;
    }

    pub(super) fn print_logs(&self) {
        let logs = self.try_run(
            "journalctl --no-pager -n 40 -u 'k3s*' -u 'ssh*' -u 'cloud*'; tail -n 8 /var/log/kube*.log /var/log/etcd.log",
        );
        let console = || fs::read_to_string(self.folder().join("console")).unwrap_or_default();
        eprintln!("==== {}\n{}", self.name, if self.is_on() { logs.text() } else { console() });
    }
}
