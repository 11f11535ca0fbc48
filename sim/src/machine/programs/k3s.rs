//! The k3s binary and its installer.

use std::collections::BTreeMap;

use super::super::fs::{Actor, EXECUTE, Kind, ROOT, join, split};
use super::super::shell::{Aborted, Shell};
use super::super::{Arch, Machine, Sudo, systemd};
use super::{Call, Ran, Stop, curl, fail, instant, quote, services};
use crate::{Delay, cluster};

/// What the release channels are taken to name.
const STABLE: &str = "v1.36.4+k3s1";
const INSTALLER_MARK: &str = "#!khost-sim k3s-install";
const BINARY_MARK: &str = "#!khost-sim k3s ";
const BIN_DIRECTORY: &str = "/usr/local/bin";
const LINKED_PROGRAMS: [&str; 3] = ["kubectl", "crictl", "ctr"];

impl Machine {
    /// The release of the k3s or RKE2 binary at `path`, if that is one that this machine can run.
    pub(in super::super) fn k3s_release(&self, path: &str) -> Option<String> {
        self.fs.stat(&Actor::root(), path, true).ok().filter(|node| node.permits(ROOT, EXECUTE))?;
        let text = self.read_text(path).unwrap_or_default();
        match text
            .lines()
            .next()
            .and_then(|line| line.strip_prefix(BINARY_MARK).or(line.strip_prefix(super::rke2::BINARY_MARK)))
        {
            Some(rest) => Some(rest.strip_suffix(self.arch.name())?.trim().to_owned()),
            None if self.assumed && split(path).1 == "k3s" => {
                Some(self.assumed_k3s.clone().unwrap_or(STABLE.into()))
            }
            None => None,
        }
    }
}

/// Runs the binary, under its own name or that of a link to it.
pub async fn k3s(shell: &Shell<'_>, name: &str, release: &str, args: &[String]) -> Ran {
    let argv: Vec<String> =
        LINKED_PROGRAMS.contains(&name).then(|| name.to_owned()).into_iter().chain(args.to_vec()).collect();
    let only_reads = match argv.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--version" | "-v"] => {
            return Ok(shell
                .print(format!("{name} version {release} (00000000)\ngo version go1.26.0\n"))
                .await?);
        }
        ["kubectl", "get" | "describe" | "version" | "logs", ..] => true,
        ["etcd-snapshot" | "token", "ls" | "list", ..] => true,
        _ => false,
    };
    let program = |call: &mut Call| {
        call.require_root(1, "error: open /etc/rancher/k3s/k3s.yaml: permission denied")?;
        if !only_reads {
            call.system.latch.pass()?;
        }
        let output = cluster::command(call.system.world, call.system.id, name, &argv);
        (call.status, call.stderr) = (output.status, String::from_utf8_lossy(&output.stderr).into_owned());
        call.print(output.stdout)
    };
    instant(shell, name, &program).await
}

/// The real installer is beyond the shell, so on a user's own host it is recognised by its variables.
pub async fn is_installer(shell: &Shell<'_>, script: &str) -> Result<bool, Aborted> {
    if script.starts_with(INSTALLER_MARK) || !script.contains("INSTALL_K3S_") {
        return Ok(script.starts_with(INSTALLER_MARK));
    }
    let recognised = shell.system(|system| {
        let assumed = system.machine().assumed;
        if assumed {
            system
                .world
                .assumptions
                .add("an uploaded script that mentions INSTALL_K3S_ is the k3s installer");
        }
        assumed
    });
    recognised.await
}

/// What the installer was asked to do.
struct Request {
    environment: BTreeMap<String, String>,
    /// `server` or `agent`, then the flags.
    command: Vec<String>,
    unit: String,
    bin: String,
    unit_path: String,
}

impl Request {
    fn new(environment: BTreeMap<String, String>, args: &[String]) -> Ran<Self> {
        let given = |name: &str| environment.get(name).filter(|value| !value.is_empty());
        let words = given("INSTALL_K3S_EXEC").into_iter().flat_map(|text| text.split_whitespace());
        let mut command: Vec<String> = words.map(String::from).chain(args.to_vec()).collect();
        if command.first().is_none_or(|first| first.starts_with('-')) {
            let joins = given("K3S_URL").is_some();
            if joins && given("K3S_TOKEN").or(given("K3S_TOKEN_FILE")).is_none() {
                return fail(
                    1,
                    "[ERROR]  Defaulted k3s exec command to 'agent' because K3S_URL is defined, but K3S_TOKEN or K3S_TOKEN_FILE is not defined.",
                );
            }
            command.insert(0, if joins { "agent" } else { "server" }.into());
        }
        let unit = match (given("INSTALL_K3S_NAME"), command[0].as_str()) {
            (None, "server") => "k3s".to_owned(),
            (name, _) => format!("k3s-{}", name.unwrap_or(&command[0])),
        };
        let bin = given("INSTALL_K3S_BIN_DIR").map_or(BIN_DIRECTORY, String::as_str).to_owned();
        let units = given("INSTALL_K3S_SYSTEMD_DIR").map_or("/etc/systemd/system", String::as_str);
        let unit_path = format!("{units}/{unit}.service");
        Ok(Request { environment, command, unit, bin, unit_path })
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.environment
            .get(&format!("INSTALL_K3S_{name}"))
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    fn is_on(&self, name: &str) -> bool {
        self.setting(name) == Some("true")
    }

    fn binary(&self) -> String {
        join(&self.bin, "k3s")
    }

    /// The files whose change makes the installer restart the service.
    fn watched_files(&self, machine: &Machine) -> [Option<Vec<u8>>; 3] {
        [self.binary(), self.unit_path.clone(), format!("{}.env", self.unit_path)]
            .map(|path| machine.read(&path))
    }

    fn write_service(&self, machine: &mut Machine) {
        let passed_on = self.environment.iter().filter(|(name, _)| {
            name.starts_with("K3S_")
                || name.starts_with("CONTAINERD_")
                || name.to_uppercase().ends_with("_PROXY")
        });
        let variables: String = passed_on.map(|(name, value)| format!("{name}={}\n", quote(value))).collect();
        machine.write(&format!("{}.env", self.unit_path), variables, 0o600);
        let flags: String = self.command[1..].iter().map(|word| format!(" \\\n\t{}", quote(word))).collect();
        let unit = format!(
            "[Unit]\nDescription=Lightweight Kubernetes\n\n[Install]\nWantedBy=multi-user.target\n\n[Service]\nType={}\n\
             EnvironmentFile=-/etc/default/{unit}\nEnvironmentFile=-{}.env\nTimeoutStartSec=0\nRestart=always\n\
             ExecStart={} \\\n    {}{flags}\n",
            self.setting("TYPE").unwrap_or("notify"),
            self.unit_path,
            self.binary(),
            self.command[0],
            unit = self.unit,
        );
        machine.write(&self.unit_path, unit, 0o644);
    }

    fn write_helpers(&self, machine: &mut Machine) {
        for path in LINKED_PROGRAMS.map(|name| join(&self.bin, name)) {
            if self.setting("SYMLINK").map_or(!machine.exists(&path), |mode| mode == "force") {
                machine.fs.put(&path, Kind::Link("k3s".into()), 0o777, ROOT);
            }
        }
        let header = format!(
            "#!/bin/sh\n[ \"$(id -u)\" = 0 ] || exec sudo \"$0\"\nbin={} unit={} unit_path={}\n",
            quote(&self.bin),
            quote(&self.unit),
            quote(&self.unit_path)
        );
        machine.write(&join(&self.bin, "k3s-killall.sh"), header.clone() + KILLALL, 0o755);
        machine.write(&join(&self.bin, &format!("{}-uninstall.sh", self.unit)), header + UNINSTALL, 0o755);
    }
}

const KILLALL: &str = r#"for file in /etc/systemd/system/k3s*.service; do
    if [ -s "$file" ]; then systemctl stop "${file##*/}"; fi
done
"#;

const UNINSTALL: &str = r#""$bin/k3s-killall.sh"
systemctl disable "$unit"
systemctl reset-failed "$unit"
rm -f "$unit_path" "$unit_path.env" "$bin/$unit-uninstall.sh"
systemctl daemon-reload
for other in /etc/systemd/system/k3s*.service; do
    if [ -e "$other" ]; then exit 0; fi
done
for link in kubectl crictl ctr; do
    if [ -L "$bin/$link" ]; then rm -f "$bin/$link"; fi
done
rm -rf /etc/rancher/k3s /run/k3s /var/lib/rancher/k3s /var/lib/kubelet "$bin/k3s" "$bin/k3s-killall.sh"
"#;

/// Fetches the binary, unless the one wanted is there already.
async fn fetch_binary(shell: &Shell<'_>, request: &Request) -> Ran<()> {
    let (binary, wanted) = (request.binary(), request.setting("VERSION").unwrap_or(STABLE));
    let (present, arch) = shell.system(|it| (it.machine().k3s_release(&binary), it.machine().arch)).await?;
    if matches!(request.setting("SKIP_DOWNLOAD"), Some("true" | "binary")) {
        return present
            .map(drop)
            .ok_or(Stop::Failed(1, format!("[ERROR]  Executable k3s binary not found at {binary}")));
    } else if present.as_deref() != Some(wanted) {
        let base =
            request.environment.get("GITHUB_URL").map_or("https://github.com/k3s-io/k3s/releases", |url| url);
        let url = format!("{base}/download/{wanted}/k3s{}", if arch == Arch::Arm { "-arm64" } else { "" });
        let content = match curl::download(shell, &url).await {
            Err(Stop::Failed(..)) => return fail(1, "[ERROR]  Download failed"),
            outcome => outcome?,
        };
        shell
            .system(|system| system.machine().fs.put(&binary, Kind::File(content.clone()), 0o755, ROOT))
            .await?;
    }
    Ok(())
}

pub async fn install(shell: &Shell<'_>, args: &[String]) -> Ran {
    let request = Request::new(shell.environment(), args)?;
    let found = shell.system(|system| {
        let privileged = shell.actor.user == ROOT || matches!(system.machine().sudo, Sudo::Passwordless);
        privileged.then(|| request.watched_files(system.machine()))
    });
    let Some(before) = found.await? else { return fail(1, "sudo: a password is required") };
    shell.context.admit_write().await?;
    fetch_binary(shell, &request).await?;
    shell.pause(Delay::Install).await?;
    let restarted = shell.system(|system| {
        let machine = system.world.machines.existing(system.id);
        if !machine.read_text(&request.binary()).is_some_and(|text| text.starts_with(BINARY_MARK)) {
            let release = machine.assumed_k3s.insert(request.setting("VERSION").unwrap_or(STABLE).into());
            system.world.assumptions.add(format!("the uploaded k3s binary is {release}"));
        }
        request.write_helpers(machine);
        request.write_service(machine);
        machine.set_enabled(&request.unit, !request.is_on("SKIP_ENABLE"));
        let changed = request.is_on("FORCE_RESTART") || request.watched_files(machine) != before;
        let restart = changed && !request.is_on("SKIP_ENABLE") && !request.is_on("SKIP_START");
        if restart {
            systemd::restart(system.world, system.id, &request.unit);
        }
        restart
    });
    let restarted = restarted.await?;
    shell.print(format!("[INFO]  systemd: Creating service file {}\n", request.unit_path)).await?;
    if restarted {
        shell.print(format!("[INFO]  systemd: Starting {}\n", request.unit)).await?;
        services::await_start(shell, &request.unit).await?;
    }
    Ok(0)
}
