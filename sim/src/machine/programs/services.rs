//! systemctl, journalctl, reboot and cloud-init.

use super::super::cloud_init::{CloudInit, Stage};
use super::super::shell::Shell;
use super::super::systemd::{self, SSH, file_name, unit_name};
use super::super::{Machine, UnitState, boot};
use super::{Call, Options, Ran, Stop, fail, instant};

const SYSTEMCTL_OPTIONS: &str = "no-block now q|quiet no-pager p|property= value";
const PROPERTIES: &str = "Type Result NRestarts Id LoadState ActiveState SubState FragmentPath UnitFileState NeedDaemonReload Job InvocationID";

fn property(machine: &Machine, unit: &str, name: &str) -> Ran<String> {
    let (state, found) = (machine.unit_state(unit), machine.definition(unit).is_some());
    let by_state = |names: [&str; 4]| names[state as usize].to_owned();
    Ok(match name {
        "Id" => file_name(unit),
        "LoadState" => if found { "loaded" } else { "not-found" }.into(),
        "ActiveState" if machine.awaits_restart(unit) => "activating".into(),
        "SubState" if machine.awaits_restart(unit) => "auto-restart".into(),
        "NRestarts" => machine.units.get(unit).map_or(0, |unit| unit.restarts).to_string(),
        "ActiveState" => by_state(["inactive", "activating", "active", "failed"]),
        "SubState" => by_state(["dead", "start", "running", "failed"]),
        "Result" => by_state(["success", "success", "success", "exit-code"]),
        "Job" => by_state(["", "1", "", ""]),
        "UnitFileState" | "Type" if !found => String::new(),
        "UnitFileState" if machine.is_enabled(unit) => "enabled".into(),
        "UnitFileState" => {
            if machine.settings(unit, "WantedBy").is_empty() { "static" } else { "disabled" }.into()
        }
        "Type" => machine.settings(unit, "Type").pop().unwrap_or("simple".into()),
        "NeedDaemonReload" => if machine.needs_reload(unit) { "yes" } else { "no" }.into(),
        "InvocationID" => machine.units.get(unit).map(|unit| unit.invocation.clone()).unwrap_or_default(),
        "FragmentPath" => machine.unit_path(unit).unwrap_or_default(),
        _ => return Err(Stop::NotModelled),
    })
}

/// Properties come in systemd's order, not in the order asked.
fn show(call: &mut Call, options: &Options, unit: &str) -> Ran<()> {
    let mut names: Vec<&str> = options.values("p").flat_map(|list| list.split(',')).collect();
    names.sort_by_key(|name| PROPERTIES.split(' ').position(|known| known == *name));
    for name in if names.is_empty() { PROPERTIES.split(' ').collect() } else { names } {
        let value = property(call.system.machine(), unit, name)?;
        call.line(if options.has("value") { value } else { format!("{name}={value}") })?;
    }
    // The pause between restarts lasts until the next look, so a crash loop costs nothing while nobody watches.
    systemd::retry(call.system.world, call.system.id, unit);
    Ok(())
}

fn query(call: &mut Call, options: &Options, verb: &str, unit: &str) -> Ran<()> {
    let name = if verb == "is-enabled" { "UnitFileState" } else { "ActiveState" };
    let value = property(call.system.machine(), unit, name)?;
    let (answer, status) = match (verb, value.as_str()) {
        ("is-active", "active") | ("is-failed", "failed") | ("is-enabled", "enabled" | "static") => {
            (&*value, 0)
        }
        ("is-enabled", "") => ("not-found", 4),
        ("is-active", _) => (&*value, 3),
        _ => (&*value, 1),
    };
    call.status = status;
    if options.has("q") { Ok(()) } else { call.line(answer) }
}

fn control(call: &mut Call, options: &Options, verb: &str, unit: &str) -> Ran<()> {
    let file = file_name(unit);
    call.require_root(1, &format!("Failed to {verb} {file}: Interactive authentication required."))?;
    let id = call.system.id;
    let machine = call.system.machine();
    let (state, enabled, stale) =
        (machine.unit_state(unit), machine.is_enabled(unit), machine.needs_reload(unit));
    let awaits_restart = machine.awaits_restart(unit);
    if machine.definition(unit).is_none() && state == UnitState::Inactive {
        return match verb {
            "enable" | "disable" => {
                fail(1, format!("Failed to {verb} unit: Unit file {file} does not exist."))
            }
            "stop" => fail(5, format!("Failed to stop {file}: Unit {file} not loaded.")),
            _ => fail(5, format!("Failed to {verb} {file}: Unit {file} not found.")),
        };
    }
    let changes = match verb {
        "start" => !state.is_running(),
        "stop" | "try-restart" => state.is_running() || awaits_restart,
        "enable" | "disable" => stale || enabled != (verb == "enable"),
        "reset-failed" => state == UnitState::Failed,
        "reload" if !state.is_running() => return fail(1, format!("{file} is not active, cannot reload.")),
        _ => true,
    };
    if changes {
        call.system.latch.pass()?;
        let world = &mut *call.system.world;
        match verb {
            "stop" => systemd::stop(world, id, unit),
            "enable" | "disable" => world.machines.existing(id).set_enabled(unit, verb == "enable"),
            "reset-failed" => world.machines.existing(id).set_unit_state(unit, UnitState::Inactive),
            "reload" if unit != SSH => world.machines.existing(id).journal(unit, format!("Reloaded {file}.")),
            _ => systemd::restart(world, id, unit),
        }
    }
    match verb {
        "enable" if options.has("now") => control(call, options, "start", unit),
        "disable" if options.has("now") => control(call, options, "stop", unit),
        _ => Ok(()),
    }
}

fn daemon_reload(call: &mut Call) -> Ran<()> {
    call.require_root(1, "Failed to reload daemon: Interactive authentication required.")?;
    let machine = call.system.machine();
    if machine.units.keys().any(|unit| machine.needs_reload(unit)) {
        call.system.latch.pass()?;
        call.system.machine().reload_units();
    }
    Ok(())
}

pub async fn systemctl(shell: &Shell<'_>, args: &[String]) -> Ran {
    let options = Options::parse(SYSTEMCTL_OPTIONS, args)?;
    let [verb, ref units @ ..] = options.operands[..] else { return Err(Stop::NotModelled) };
    let units: Vec<&str> = units.iter().map(|unit| unit_name(unit)).collect();
    let starts = ["start", "restart", "try-restart", "reload-or-restart"].contains(&verb);
    let program = |call: &mut Call| match verb {
        "daemon-reload" => daemon_reload(call),
        "reboot" => reboot(call, &options),
        _ if units.is_empty() => Err(Stop::NotModelled),
        "show" => units.iter().try_for_each(|unit| show(call, &options, unit)),
        "is-active" | "is-enabled" | "is-failed" => {
            units.iter().try_for_each(|it| query(call, &options, verb, it))
        }
        _ if starts || ["stop", "reload", "enable", "disable", "reset-failed"].contains(&verb) => {
            units.iter().try_for_each(|unit| control(call, &options, verb, unit))
        }
        _ => Err(Stop::NotModelled),
    };
    let status = instant(shell, "systemctl", &program).await?;
    if (starts || verb == "enable" && options.has("now")) && !options.has("no-block") {
        for unit in units {
            await_start(shell, unit).await?;
        }
    }
    Ok(status)
}

/// Waits as systemd does for a unit that notifies: for ever, if it never becomes ready.
pub async fn await_start(shell: &Shell<'_>, unit: &str) -> Ran<()> {
    shell.context.wait(None, &|machine| machine.unit_state(unit) != UnitState::Activating).await;
    match shell.system(|system| system.machine().unit_state(unit)).await? {
        UnitState::Failed => fail(
            1,
            format!("Job for {} failed because the control process exited with error code.", file_name(unit)),
        ),
        _ => Ok(()),
    }
}

pub fn journalctl(call: &mut Call, options: &Options) -> Ran<()> {
    let name = unit_name(options.value("u").ok_or(Stop::NotModelled)?);
    let permitted = call.require_root(1, "").is_ok();
    let machine = call.system.machine();
    let journal =
        machine.units.get(name).filter(|_| permitted).map(|it| it.journal.clone()).unwrap_or_default();
    let (bare, hostname) = (options.value("o") == Some("cat"), machine.hostname());
    if journal.is_empty() && !bare && !options.has("q") {
        return call.line("-- No entries --");
    }
    let skipped = journal.len().saturating_sub(options.number("n")?.unwrap_or(usize::MAX));
    journal.iter().skip(skipped).try_for_each(|(second, line)| {
        let time = jiff::Timestamp::from_second(*second).unwrap_or_default().strftime("%b %d %T");
        call.line(if bare { line.clone() } else { format!("{time} {hostname} {name}: {line}") })
    })
}

pub fn reboot(call: &mut Call, _: &Options) -> Ran<()> {
    call.require_root(1, "Call to Reboot failed: Interactive authentication required.")?;
    call.system.latch.pass()?;
    boot::begin_reboot(call.system.world, call.system.id);
    Ok(())
}

pub async fn cloud_init(shell: &Shell<'_>, args: &[String]) -> Ran {
    let options = Options::parse("w|wait l|long", args)?;
    if options.operands != ["status"] {
        return Err(Stop::NotModelled);
    } else if options.has("w") {
        let topic = shell.system(|system| system.machine().topic()).await?;
        shell.context.wait(Some(&topic), &|machine| machine.cloud_init.stage != Stage::Running).await;
    }
    let (report, status) =
        shell.system(|system| report(&system.machine().cloud_init, options.has("l"))).await?;
    shell.print(report).await?;
    Ok(status)
}

fn report(CloudInit { stage, errors, warnings, .. }: &CloudInit, long: bool) -> (String, u8) {
    let (state, status) = match stage {
        Stage::Disabled => ("disabled", 0),
        Stage::NotStarted | Stage::Running => ("running", 0),
        Stage::Done if !errors.is_empty() => ("error", 1),
        Stage::Done => ("done", if warnings.is_empty() { 0 } else { 2 }),
    };
    let mut text = format!("status: {state}\n");
    if long {
        let list = |items: &[String], empty: &str, heading: &str| match items {
            [] => empty.to_owned(),
            _ => items.iter().fold(heading.to_owned(), |text, item| format!("{text}\n\t- {item}")),
        };
        text += &format!("extended_status: {}{state}\n", if status == 2 { "degraded " } else { "" });
        text += &format!(
            "errors:{}\nrecoverable_errors:{}\n",
            list(errors, " []", ""),
            list(warnings, " {}", "\nWARNING:")
        );
    }
    (text, status)
}
