//! RKE2's installer, by its tar method, and the programs that prepare a host for the CIS profile.

use std::collections::BTreeMap;

use super::super::Machine;
use super::super::fs::ROOT;
use super::super::shell::Shell;
use super::{Call, Options, Ran, Stop, curl, fail};
use crate::Delay;
use crate::web::k3s_releases::checksum;
use crate::web::rke2_releases::{INSTALLER, TARBALL_MARK};

/// What the release channels are taken to name.
const STABLE: &str = "v1.35.7+rke2r1";
pub const BINARY_MARK: &str = "#!khost-sim rke2 ";
/// Where an air-gapped image keeps the installer and the release.
const BAKED: (&str, &str) = ("/var/lib/rancher/install.sh", "/var/lib/rancher/rke2-artifacts");

const KILLALL: &str = "#!/bin/sh
systemctl stop rke2-server.service
systemctl stop rke2-agent.service
";

const UNINSTALL: &str = r#"#!/bin/sh
/usr/local/bin/rke2-killall.sh
for unit in rke2-server rke2-agent; do
    systemctl disable "$unit"
    systemctl reset-failed "$unit"
    rm -f "/usr/local/lib/systemd/system/$unit.service"
done
systemctl daemon-reload
rm -f /usr/local/bin/rke2 /usr/local/bin/rke2-killall.sh /usr/local/bin/rke2-uninstall.sh
rm -rf /etc/rancher/rke2 /etc/rancher/node /var/lib/kubelet /var/lib/rancher/rke2
"#;

impl Machine {
    /// Places what an air-gapped image holds. Its release is whichever the installer is asked for.
    pub fn bake_rke2(&mut self) {
        let (installer, folder, arch) = (BAKED.0, BAKED.1, self.arch.name());
        let (name, content) = (format!("rke2.linux-{arch}.tar.gz"), "#!khost-sim rke2-baked\n");
        self.write(installer, INSTALLER, 0o755);
        self.write(&format!("{folder}/{name}"), content, 0o644);
        self.write(
            &format!("{folder}/sha256sum-{arch}.txt"),
            format!("{}  {name}\n", checksum(content)),
            0o644,
        );
    }

    /// Places the tarball that a container disk of this release holds, where such a disk is mounted.
    pub fn mount_rke2_disk(&mut self, release: &str) {
        let arch = self.arch.name();
        let path = format!("/var/mnt/data/rancher/rke2.linux-{arch}.tar.gz");
        self.write(&path, format!("{TARBALL_MARK}{release} {arch}\n"), 0o644);
    }

    fn unpack_rke2(&mut self, prefix: &str, release: &str) {
        self.write(
            &format!("{prefix}/bin/rke2"),
            format!("{BINARY_MARK}{release} {}\n", self.arch.name()),
            0o755,
        );
        self.write(&format!("{prefix}/bin/rke2-killall.sh"), KILLALL, 0o755);
        self.write(&format!("{prefix}/bin/rke2-uninstall.sh"), UNINSTALL, 0o755);
        for role in ["server", "agent"] {
            let unit = format!(
                "[Unit]\nDescription=Rancher Kubernetes Engine v2 ({role})\n\n[Install]\nWantedBy=multi-user.target\n\n\
                 [Service]\nType=notify\nEnvironmentFile=-/etc/default/rke2-{role}\nTimeoutStartSec=0\nRestart=always\n\
                 ExecStart=/usr/local/bin/rke2 {role}\n"
            );
            self.write(&format!("{prefix}/lib/systemd/system/rke2-{role}.service"), unit, 0o644);
        }
        self.reload_units();
    }

    /// The tarball in a folder, once it has passed the checksum beside it.
    fn staged_tarball(&self, folder: &str) -> Result<Vec<u8>, String> {
        let arch = self.arch.name();
        let name = format!("rke2.linux-{arch}.tar.gz");
        let read = |name: &str| {
            let path = format!("{folder}/{name}");
            self.read(&path).ok_or(format!("cp: cannot stat '{path}': No such file or directory"))
        };
        let (sums, tarball) = (read(&format!("sha256sum-{arch}.txt"))?, read(&name)?);
        let listed = String::from_utf8_lossy(&sums).contains(&format!("{}  {name}", checksum(&tarball)));
        listed.then_some(tarball).ok_or("[ERROR]  download sha256 does not match".into())
    }
}

/// Writes no config, and neither enables nor starts a unit.
pub async fn install(shell: &Shell<'_>) -> Ran {
    let environment: BTreeMap<String, String> = shell.environment();
    let setting = |name: &str| environment.get(&format!("INSTALL_RKE2_{name}")).filter(|it| !it.is_empty());
    if shell.actor.user != ROOT {
        return fail(1, "[ERROR]  You need to be root to perform this install");
    }
    shell.context.admit_write().await?;
    let wanted = setting("VERSION").map_or(STABLE, String::as_str);
    let arch = shell.system(|system| system.machine().arch.name()).await?;
    let folder = setting("ARTIFACT_PATH");
    let tarball = match folder {
        Some(folder) => {
            let staged = shell.system(|system| system.machine().staged_tarball(folder)).await?;
            String::from_utf8_lossy(&staged.or_else(|why| fail(1, why))?).into_owned()
        }
        None => {
            let url = format!(
                "https://github.com/rancher/rke2/releases/download/{wanted}/rke2.linux-{arch}.tar.gz"
            );
            curl::download(shell, &url).await?.text()?
        }
    };
    shell.pause(Delay::Install).await?;
    let unpacked = shell.system(|system| {
        let release = release_in(&tarball);
        if let (None, Some(folder)) = (release, folder) {
            system.world.assumptions.add(format!("{folder} on your machines holds RKE2 {wanted}"));
        }
        system.machine().unpack_rke2("/usr/local", release.unwrap_or(wanted));
    });
    unpacked.await?;
    Ok(shell.print("[INFO]  unpacking tarball file to /usr/local\n".to_owned()).await?)
}

/// Only unpacks RKE2's tarball. Of a real or assumed one, the binary says nothing.
pub fn tar(call: &mut Call, options: &Options) -> Ran<()> {
    let wanted = options.value("f").filter(|path| options.has("x") && path.contains("/rke2.linux-"));
    let (path, folder) = wanted.zip(options.value("C")).ok_or(Stop::NotModelled)?;
    call.require_root(2, "tar: bin: Cannot open: Permission denied")?;
    let Some(content) = call.read(path)? else { return Ok(()) };
    let text = content.text().unwrap_or_default();
    call.system.latch.pass()?;
    match release_in(&text) {
        Some(release) => call.system.machine().unpack_rke2(folder, release),
        None => call.system.machine().write(&format!("{folder}/bin/rke2"), "", 0o755),
    }
    Ok(())
}

fn release_in(tarball: &str) -> Option<&str> {
    tarball.strip_prefix(TARBALL_MARK)?.split(' ').next()
}

pub fn useradd(call: &mut Call, options: &Options) -> Ran<()> {
    let [name] = options.operands[..] else { return Err(Stop::NotModelled) };
    call.require_root(1, "useradd: Permission denied.")?;
    if call.system.machine().has_user(name) {
        return fail(9, format!("useradd: user '{name}' already exists"));
    }
    call.system.latch.pass()?;
    call.system.machine().add_user(name, false);
    Ok(())
}

/// Only `sysctl -p FILE`.
pub fn sysctl(call: &mut Call, options: &Options) -> Ran<()> {
    let path = options.value("p").ok_or(Stop::NotModelled)?;
    call.require_root(1, "sysctl: permission denied")?;
    let text = call.read(path)?.unwrap_or_default().text()?;
    call.system.latch.pass()?;
    for (key, value) in
        text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='))
    {
        call.system.machine().write(&Machine::sysctl_path(key.trim()), format!("{}\n", value.trim()), 0o644);
    }
    Ok(())
}
