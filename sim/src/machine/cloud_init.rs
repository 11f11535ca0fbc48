//! cloud-init at first boot: keys, users and files before sshd answers, then packages and commands.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::boot::{self, Step};
use super::fs::{Kind, ROOT};
use super::keys::{HOST_KEY_KINDS, host_key_path};
use super::shell::{Aborted, Context, Shell};
use super::user_data::{Config, UserData, UserEntry, Words};
use super::{Machine, MachineId, systemd};
use crate::door::Origin;
use crate::{Delay, World, cluster, web};

const OUTPUT_LOG: &str = "/var/log/cloud-init-output.log";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Disabled,
    NotStarted,
    Running,
    Done,
}

#[derive(Default, Serialize, Deserialize)]
pub struct CloudInit {
    pub stage: Stage,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// What is still to be applied.
    data: UserData,
}

impl CloudInit {
    pub fn new(user_data: String, authorized_keys: Vec<String>) -> Self {
        let mut data = UserData::parse(&user_data);
        data.config.ssh_authorized_keys.splice(..0, authorized_keys);
        CloudInit {
            stage: Stage::NotStarted,
            errors: Vec::new(),
            warnings: std::mem::take(&mut data.warnings),
            data,
        }
    }
}

/// The early stages. A boot that was cut short goes on from where it got to.
pub fn begin(world: &mut World, id: MachineId) {
    let CloudInit { stage: stage @ (Stage::NotStarted | Stage::Running), data, .. } =
        &mut world.machines.existing(id).cloud_init
    else {
        return;
    };
    let (first, config) =
        (std::mem::replace(stage, Stage::Running) == Stage::NotStarted, data.config.clone());
    if first {
        run_commands(world, id, "bootcmd", config.bootcmd.iter().map(Words::script).collect());
        world.machines.existing(id).configure(&config);
    }
    let late = boot::lateness(world, id, "cloud-init", "final");
    if late.is_none() {
        world
            .machines
            .existing(id)
            .cloud_init
            .errors
            .push("('scripts_vendor', RuntimeError('injected fault'))".into());
    }
    let latency = &world.options.latency;
    let packages = if config.packages.is_empty() { Duration::ZERO } else { latency.of(Delay::Packages) };
    boot::schedule(
        world,
        id,
        latency.of(Delay::CloudInit) + packages + late.unwrap_or_default(),
        Step::CloudInitFinal,
    );
}

pub fn finish(world: &mut World, id: MachineId) {
    let machine = world.machines.existing(id);
    let UserData { config, scripts, .. } = std::mem::take(&mut machine.cloud_init.data);
    let names = config.packages.iter().filter_map(|package| match package {
        Words::Text(name) => Some(name.as_str()),
        Words::List(name_and_version) => name_and_version.first().map(String::as_str),
    });
    if config.packages.is_empty() || machine.is_online() {
        systemd::install_packages(world, id, names);
    } else {
        machine.cloud_init.errors.push("('package_update_upgrade_install', 'Network is unreachable')".into());
    }
    world.machines.existing(id).write_files(&config, true);
    for (index, script) in scripts.iter().enumerate() {
        let path = format!("/var/lib/cloud/instance/scripts/part-{:03}", index + 1);
        world.machines.existing(id).write(&path, script, 0o700);
        run_commands(world, id, "scripts_user", vec![path]);
    }
    run_commands(world, id, "scripts_user", config.runcmd.iter().map(Words::script).collect());

    let machine = world.machines.existing(id);
    machine.write("/var/lib/cloud/instance/boot-finished", "", 0o644);
    machine.cloud_init.stage = Stage::Done;
    let topic = machine.topic();
    world.signal(&topic);
    cluster::files_changed(world, id);
}

/// The commands form one script, so only the last one's failure is noticed.
fn run_commands(world: &mut World, id: MachineId, module: &str, commands: Vec<String>) {
    if commands.is_empty() {
        return;
    }
    let context = Booting { world: Mutex::new(world), id, output: Mutex::default() };
    let outcome = Shell::login(&context, ROOT, "/root").run_all(&commands).now_or_never();
    let machine = context.world.into_inner().machines.existing(id);
    machine.write(
        OUTPUT_LOG,
        [machine.read(OUTPUT_LOG).unwrap_or_default(), context.output.into_inner()].concat(),
        0o640,
    );
    if !matches!(outcome, Some(Ok(0))) {
        machine.cloud_init.errors.push(format!("('{module}', RuntimeError('Runparts: 1 failures'))"));
    }
}

impl Machine {
    fn configure(&mut self, config: &Config) {
        self.write_files(config, false);
        if let Some(hostname) = &config.hostname {
            self.write("/etc/hostname", format!("{hostname}\n"), 0o644);
        }
        self.authorize(ROOT, &config.ssh_authorized_keys);
        for user in &config.users {
            match user {
                UserEntry::Name(name) if name == "default" => {}
                UserEntry::Name(name) => self.add_user(name, false),
                UserEntry::Described { name, sudo, ssh_authorized_keys } => {
                    self.add_user(name, !matches!(sudo, Value::Null | Value::Bool(false)));
                    self.authorize(name, ssh_authorized_keys);
                }
            }
        }
        match (&config.ssh_keys, &config.ssh_genkeytypes) {
            (Some(given), _) => {
                for (name, text) in given {
                    match name.split_once('_') {
                        Some((kind, "private")) => self.write(&host_key_path(kind), text, 0o600),
                        Some((kind, "public")) => self.write(&(host_key_path(kind) + ".pub"), text, 0o644),
                        _ => {}
                    }
                }
            }
            (None, Some(kinds)) => self.generate_host_keys(kinds.iter().map(String::as_str)),
            (None, None) => self.generate_host_keys(HOST_KEY_KINDS),
        }
    }

    fn write_files(&mut self, config: &Config, deferred: bool) {
        for file in config.write_files.iter().filter(|file| file.defer == deferred) {
            let owner = file.owner.as_deref().and_then(|owner| owner.split(':').next()).unwrap_or(ROOT);
            let mode =
                file.permissions.as_deref().map(|mode| u32::from_str_radix(mode.trim_start_matches("0o"), 8));
            let Some(bytes) = file.bytes().filter(|_| self.users.contains_key(owner)) else {
                let reason = format!("('write_files', 'unknown owner or bad encoding for {}')", file.path);
                return self.cloud_init.errors.push(reason);
            };
            let path = format!("/{}", file.path.trim_start_matches('/'));
            let content = [self.read(&path).filter(|_| file.append).unwrap_or_default(), bytes].concat();
            self.fs.put(&path, Kind::File(content.into()), mode.and_then(Result::ok).unwrap_or(0o644), owner);
        }
    }
}

/// Commands run within one step of the world, so nothing in them waits.
struct Booting<'a> {
    world: Mutex<&'a mut World>,
    id: MachineId,
    output: Mutex<Vec<u8>>,
}

#[async_trait]
impl Context for Booting<'_> {
    fn machine(&self) -> MachineId {
        self.id
    }

    fn with_world(&self, act: &mut dyn FnMut(&mut World)) -> Result<(), Aborted> {
        act(&mut self.world.lock());
        Ok(())
    }

    fn may_write(&self) -> bool {
        true
    }

    async fn admit_write(&self) -> Result<(), Aborted> {
        Ok(())
    }

    async fn sleep(&self, _length: Duration) {}

    async fn wait(&self, _topic: Option<&str>, _done: &(dyn for<'m> Fn(&'m Machine) -> bool + Sync)) {}

    async fn fetch(&self, url: &str) -> Result<Vec<u8>, Option<u16>> {
        web::get(&mut self.world.lock(), Origin::Machine(self.id), url).map_err(Some)
    }

    async fn receive(&self) -> Option<Bytes> {
        None
    }

    async fn send(&self, _to_stderr: bool, bytes: &[u8]) {
        self.output.lock().extend(bytes);
    }
}
