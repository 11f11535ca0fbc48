//! Units: their files, their states and their journals.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::fs::{Actor, Kind, ROOT, split};
use super::{Machine, MachineId, boot, image};
use crate::{World, cluster};

pub const SSH: &str = "ssh";
const PACKAGED: &str = "/lib/systemd/system";
const SEARCH_PATH: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    PACKAGED,
];
const WANTED: &str = "/etc/systemd/system/multi-user.target.wants";
const JOURNAL_LINES: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnitState {
    #[default]
    Inactive,
    Activating,
    Active,
    Failed,
}

impl UnitState {
    pub fn is_running(self) -> bool {
        matches!(self, UnitState::Activating | UnitState::Active)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Unit {
    state: UnitState,
    /// The file and its drop-ins as systemd last read them.
    loaded: Option<String>,
    pub invocation: String,
    /// How often systemd has restarted it after a failure.
    #[serde(default)]
    pub restarts: u64,
    /// Whether what runs is the cluster model's.
    runs_k3s: bool,
    /// Seconds since the epoch, and the line.
    pub journal: VecDeque<(i64, String)>,
}

/// The name by which a unit is kept: a service's has no suffix.
pub fn unit_name(given: &str) -> &str {
    match given.strip_suffix(".service").unwrap_or(given) {
        "sshd" => SSH,
        name => name,
    }
}

pub fn file_name(unit: &str) -> String {
    let other_kind = [".socket", ".timer", ".target", ".mount"].iter().any(|suffix| unit.ends_with(suffix));
    if other_kind { unit.to_owned() } else { format!("{unit}.service") }
}

/// Splits at blanks, honouring quotes and backslashes.
pub fn split_words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', None | Some('"')) => word.get_or_insert_default().extend(chars.next()),
            ('"' | '\'', None) => (quote, _) = (Some(c), word.get_or_insert_default()),
            _ if quote == Some(c) => quote = None,
            (_, None) if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}

fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    lines.filter_map(|line| line.split_once('=')).map(|(key, value)| (key.trim(), value.trim()))
}

impl Machine {
    pub fn unit_state(&self, unit: &str) -> UnitState {
        self.units.get(unit).map(|unit| unit.state).unwrap_or_default()
    }

    pub fn set_unit_state(&mut self, unit: &str, state: UnitState) {
        self.units.entry(unit.into()).or_default().state = state;
    }

    pub fn journal(&mut self, unit: &str, line: impl Into<String>) {
        let journal = &mut self.units.entry(unit.into()).or_default().journal;
        journal.push_back((jiff::Timestamp::now().as_second(), line.into()));
        journal.drain(..journal.len().saturating_sub(JOURNAL_LINES));
    }

    /// `ExecStart`, as loaded.
    pub fn unit_command(&self, unit: &str) -> Vec<String> {
        split_words(self.settings(unit, "ExecStart").last().map_or("", |line| line.trim_start_matches('-')))
    }

    /// `Environment`, overridden by what is now in each `EnvironmentFile`.
    pub fn unit_environment(&self, unit: &str) -> BTreeMap<String, String> {
        let mut environment = BTreeMap::new();
        for word in self.settings(unit, "Environment").iter().flat_map(|line| split_words(line)) {
            environment.extend(word.split_once('=').map(|(name, value)| (name.into(), value.into())));
        }
        for path in self.settings(unit, "EnvironmentFile") {
            let text = self.read_text(path.trim_start_matches('-')).unwrap_or_default();
            environment
                .extend(assignments(&text).map(|(name, value)| (name.into(), split_words(value).join(" "))));
        }
        environment
    }

    /// The release of the k3s binary that the unit would run now.
    pub fn k3s_version(&self, unit: &str) -> Option<String> {
        self.k3s_release(self.unit_command(unit).first()?)
    }

    pub(super) fn unit_path(&self, unit: &str) -> Option<String> {
        SEARCH_PATH
            .iter()
            .map(|directory| format!("{directory}/{}", file_name(unit)))
            .find(|path| self.exists(path))
    }

    fn unit_on_disk(&self, unit: &str) -> Option<String> {
        let drop_ins = self.files_under(&format!("{}/{}.d", SEARCH_PATH[0], file_name(unit)));
        let paths = [self.unit_path(unit)?]
            .into_iter()
            .chain(drop_ins.into_iter().filter(|it| it.ends_with(".conf")));
        Some(paths.filter_map(|path| self.read_text(&path)).collect::<Vec<_>>().join("\n"))
    }

    /// The definition in force. systemd forgets a unit that nothing refers to, and reads it again when asked.
    pub(super) fn definition(&self, unit: &str) -> Option<String> {
        let kept = self.units.get(unit).filter(|it| it.state != UnitState::Inactive || self.is_enabled(unit));
        kept.and_then(|unit| unit.loaded.clone()).or_else(|| self.unit_on_disk(unit))
    }

    /// The values of a key since the last empty one, which resets it.
    pub(super) fn settings(&self, unit: &str, key: &str) -> Vec<String> {
        let text = self.definition(unit).unwrap_or_default().replace("\\\n", " ");
        let values: Vec<&str> =
            assignments(&text).filter(|(name, _)| *name == key).map(|(_, value)| value).collect();
        values
            .rsplit(|value| value.is_empty())
            .next()
            .unwrap_or_default()
            .iter()
            .map(|it| it.to_string())
            .collect()
    }

    /// Whether it failed and systemd will try again, so that it still shows as activating.
    pub(super) fn awaits_restart(&self, unit: &str) -> bool {
        let retries = |policy: String| ["always", "on-failure"].contains(&&*policy);
        self.unit_state(unit) == UnitState::Failed
            && self.settings(unit, "Restart").pop().is_some_and(retries)
    }

    pub(super) fn needs_reload(&self, unit: &str) -> bool {
        self.definition(unit) != self.unit_on_disk(unit)
    }

    pub(super) fn reload_units(&mut self) {
        for name in self.units.keys().cloned().collect::<Vec<_>>() {
            self.units.entry(name.clone()).or_default().loaded = self.unit_on_disk(&name);
        }
    }

    pub(super) fn is_enabled(&self, unit: &str) -> bool {
        self.fs.stat(&Actor::root(), &wanted_link(unit), false).is_ok()
    }

    /// Enabling and disabling both reload the unit files.
    pub(super) fn set_enabled(&mut self, unit: &str, enabled: bool) {
        match self.unit_path(unit).filter(|_| enabled) {
            Some(path) => self.fs.put(&wanted_link(unit), Kind::Link(path), 0o777, ROOT),
            None => self.fs.purge(&wanted_link(unit)),
        }
        self.units.entry(unit.into()).or_default();
        self.reload_units();
    }

    pub(super) fn add_packaged_unit(&mut self, unit: &str) {
        let text = "[Service]\n[Install]\nWantedBy=multi-user.target\n";
        self.write(&format!("{PACKAGED}/{}", file_name(unit)), text, 0o644);
        self.set_enabled(unit, true);
    }
}

pub fn wanted_link(unit: &str) -> String {
    format!("{WANTED}/{}", file_name(unit))
}

pub fn start(world: &mut World, id: MachineId, name: &str) {
    if !world.machines.existing(id).unit_state(name).is_running() {
        restart(world, id, name);
    }
}

pub fn restart(world: &mut World, id: MachineId, name: &str) {
    // Taken first, because a stopped unit may be forgotten and then read anew.
    let loaded = world.machines.existing(id).definition(name);
    stop(world, id, name);
    let unit = world.machines.existing(id).units.entry(name.into()).or_default();
    (unit.state, unit.loaded, unit.invocation) = (UnitState::Activating, loaded, image::random_id());
    launch(world, id, name);
}

/// Ends the pause after a failure, if the unit is in one.
pub fn retry(world: &mut World, id: MachineId, name: &str) {
    let machine = world.machines.existing(id);
    if machine.awaits_restart(name) {
        machine.units.entry(name.into()).or_default().restarts += 1;
        restart(world, id, name);
    }
}

fn launch(world: &mut World, id: MachineId, name: &str) {
    let faulty = name != SSH && boot::lateness(world, id, "start", name).is_none();
    let machine = world.machines.existing(id);
    let command = machine.unit_command(name);
    let program = command.first().map(|path| split(path).1);
    let is = |key, value| machine.settings(name, key).last().is_some_and(|last| last == value);
    let runs_once = is("Type", "oneshot") && !is("RemainAfterExit", "yes") && !is("RemainAfterExit", "true");
    let state = match program {
        _ if faulty => Err("Main process exited, code=exited, status=1/FAILURE"),
        _ if name == SSH && !machine.load_host_keys() => Err("sshd: no hostkeys available -- exiting."),
        _ if machine.k3s_version(name).is_some() => Ok(UnitState::Activating),
        Some("k3s" | "rke2") => Err("Main process exited, code=exited, status=203/EXEC"),
        Some("false") => Err("Main process exited, code=exited, status=1/FAILURE"),
        _ if runs_once => Ok(UnitState::Inactive),
        _ => Ok(UnitState::Active),
    };
    let unit = machine.units.entry(name.into()).or_default();
    (unit.state, unit.runs_k3s) = (state.unwrap_or(UnitState::Failed), state == Ok(UnitState::Activating));
    let file = file_name(name);
    machine.journal(name, format!("Starting {file}..."));
    match state {
        Ok(UnitState::Activating) => cluster::unit_started(world, id, name),
        Ok(_) => {
            machine.journal(name, format!("Started {file}."));
            if !matches!(program, None | Some("true" | "sleep")) {
                world.not_simulated.add(command.join(" "));
            }
        }
        Err(reason) => {
            machine.journal(name, format!("{file}: {reason}"));
            machine.journal(name, format!("Failed to start {file}."));
        }
    }
}

pub fn stop(world: &mut World, id: MachineId, name: &str) {
    let machine = world.machines.existing(id);
    let awaits_restart = machine.awaits_restart(name);
    let Some(unit) = machine.units.get_mut(name) else { return };
    let ran_k3s = std::mem::take(&mut unit.runs_k3s);
    if unit.state.is_running() || awaits_restart {
        unit.state = UnitState::Inactive;
        machine.journal(name, format!("Stopped {}.", file_name(name)));
    }
    if ran_k3s {
        cluster::unit_stopped(world, id, name);
    }
}

pub fn stop_all(world: &mut World, id: MachineId) {
    for name in world.machines.existing(id).units.keys().cloned().collect::<Vec<_>>() {
        stop(world, id, &name);
        world.machines.existing(id).set_unit_state(&name, UnitState::Inactive);
    }
}

pub fn start_enabled(world: &mut World, id: MachineId) {
    let machine = world.machines.existing(id);
    machine.reload_units();
    let mut links = machine.fs.list(&Actor::root(), WANTED).unwrap_or_default();
    links.retain(|link| machine.unit_path(unit_name(link)).is_some());
    links.iter().for_each(|link| start(world, id, unit_name(link)));
}

/// Debian's packages start their services.
pub fn install_packages<'a>(world: &mut World, id: MachineId, names: impl Iterator<Item = &'a str>) {
    for name in names {
        if let Some(unit) = world.machines.existing(id).add_package(name) {
            start(world, id, &unit);
        }
    }
}
