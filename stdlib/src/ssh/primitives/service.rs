//! systemd units.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use khost_host::{Call, Error, ErrorKind, Permit, Primitive, Progress, Registry, Result, Seconds};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::{AsRoot, Changed, update, yes};
use crate::ssh::remote::Job;
use crate::ssh::{Remote, Ssh};

const PROPERTIES: &str =
    "LoadState,ActiveState,SubState,UnitFileState,NeedDaemonReload,InvocationID,Job,Type,Result,NRestarts";
/// A unit with `Restart=always` never counts as failed. At k3s's pace, this many failures take over a minute.
const MOST_RESTARTS: u64 = 15;
/// Seconds, well within the time that a script may take.
const LONGEST_BLOCK: u64 = 60;

pub(super) fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.add(
        Primitive::write("ssh_service", "Starts, stops, restarts, enables or disables a systemd unit.")
            .positional(&["host", "unit"])
            .example(r#"ssh_service("root@192.0.2.10", "ssh", #{ state: "started", enabled: true })"#)
            .runs_with(ssh, service),
    );
    registry.add(
        Primitive::read(
            "ssh_service_status",
            "Says whether a systemd unit is installed, enabled and running.",
        )
        .positional(&["host", "unit"])
        .example(r#"print(ssh_service_status("root@192.0.2.10", "ssh").state)"#)
        .runs_with(ssh, |ssh, call, named: Named| async move {
            let seen = named.unit(&ssh, &call)?.look().await?;
            let (installed, enabled) = (seen.is_installed(), seen.is_enabled() == Some(true));
            Ok(Status { installed, enabled, state: seen.get("ActiveState").to_owned() })
        }),
    );
    registry.add(
        Primitive::read("ssh_service_log", "Returns the end of a systemd unit's journal.")
            .positional(&["host", "unit"])
            .example(r#"print(ssh_service_log("root@192.0.2.10", "ssh", #{ lines: 5 }))"#)
            .runs_with(ssh, |ssh, call, Log { named, lines }| async move {
                named.unit(&ssh, &call)?.journal(lines).await
            }),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    #[serde(flatten)]
    on: AsRoot,
    /// The unit's name, as systemctl takes it.
    unit: String,
}

impl Named {
    fn unit(&self, ssh: &Arc<Ssh>, call: &Call) -> Result<Unit<'_>> {
        let name = &self.unit;
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || r":-_.@\".contains(c));
        match is_name && !name.is_empty() && !name.starts_with('-') {
            true => Ok(Unit { remote: self.on.remote(ssh, call)?, name }),
            false => Err(Error::invalid(format!("`{name}` is not the name of a systemd unit"))),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Log {
    #[serde(flatten)]
    named: Named,
    /// How many lines.
    #[serde(default = "usual_lines")]
    lines: u32,
}

fn usual_lines() -> u32 {
    50
}

#[derive(Serialize, JsonSchema)]
struct Status {
    /// Whether the host has such a unit.
    installed: bool,
    /// Whether it starts at boot.
    enabled: bool,
    /// systemd's word for it, such as "active", "activating", "inactive" or "failed".
    state: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    Started,
    Stopped,
    Restarted,
}

#[derive(Deserialize, JsonSchema)]
struct Service {
    #[serde(flatten)]
    named: Named,
    /// What it should be now. "restarted" is a change on every run.
    state: Option<State>,
    /// Whether it should start at boot.
    enabled: Option<bool>,
    /// Whether to wait until it has started or stopped.
    #[serde(default = "yes")]
    wait: bool,
    /// How long to wait.
    #[serde(default = "Seconds::of::<300>")]
    timeout: Seconds,
}

async fn service(ssh: Arc<Ssh>, call: Call, input: Service) -> Result<Changed> {
    let unit = input.named.unit(&ssh, &call)?;
    let seen = unit.look().await?;
    let verbs = seen.verbs(input.state, input.enabled);
    let (changed, mut job) = (!verbs.is_empty(), None);
    if changed {
        if !seen.is_installed() && !call.follows_planned_changes() {
            return Err(Error::failed(format!("{} has no unit {}", unit.remote.name(), unit.name))
                .remedy("check the name, and install it first"));
        }
        let change = update(&unit.remote, "service", unit.name).detail(verbs.join(", "));
        let Some(permit) = call.permit(change).await? else { return Ok(Changed { changed }) };
        job = Some(unit.change(permit, &seen, &verbs, input.wait.then_some(input.timeout)));
    }
    match (input.state.filter(|state| input.wait && (changed || !seen.has_reached(*state))), job) {
        (Some(state), job) => unit.wait(job, state, input.timeout).await?,
        (None, Some(job)) => unit.send(&job).await?,
        (None, None) => {}
    }
    Ok(Changed { changed })
}

struct Unit<'a> {
    remote: Remote,
    name: &'a str,
}

impl Unit<'_> {
    async fn look(&self) -> Result<Seen> {
        let doing = format!("look at the unit {}", self.name);
        let job = Job::read(doing, r#"systemctl show -p "$1" "$2""#, &[PROPERTIES, self.name]);
        Ok(Seen::parse(&self.remote.run(job).await?))
    }

    async fn journal(&self, lines: u32) -> Result<String> {
        let script = r#"journalctl -u "$1" -n "$2" --no-pager -o cat"#;
        self.remote.run(Job::read("read the journal", script, &[self.name, &lines.to_string()])).await
    }

    /// With `patience`, systemctl itself waits for a while, and so answers the moment that the unit is up.
    fn change(&self, permit: Permit, seen: &Seen, verbs: &[&str], patience: Option<Seconds>) -> Job {
        // A unit's invocation id shows whether a restart whose answer was lost has happened,
        // except in a crash loop, where it changes by itself.
        let before = if seen.get("SubState") == "auto-restart" { "any" } else { seen.get("InvocationID") };
        // If the connection broke meanwhile, those and units that run once would be started again.
        let patience = patience.filter(|_| before != "any" && seen.get("Type") != "oneshot");
        let seconds = patience.map_or(0, |patience| patience.0.as_secs().min(LONGEST_BLOCK)).to_string();
        // A job that fails or goes on is for the looks that follow. Only a refusal is an error here.
        let script = r#"
            unit=$1; before=$2; seconds=$3; shift 3;
            for verb in "$@"; do
                if [ "$verb" = restart ] && [ "$before" != any ] &&
                    [ "$(systemctl show -p InvocationID --value "$unit")" != "$before" ]; then verb=start; fi;
                case $verb:$seconds in
                    daemon-reload:*) systemctl daemon-reload;;
                    enable:*|disable:*) systemctl "$verb" "$unit";;
                    *:0) systemctl "$verb" --no-block "$unit";;
                    *) said=$(timeout "$seconds" systemctl "$verb" "$unit" 2>&1) ||
                        case $?:$said in 124:*|*"ob for "*) ;; *) echo "$said" >&2; exit 1;; esac;;
                esac;
            done"#;
        let arguments = [&[self.name, before, &seconds], verbs].concat();
        Job::write(permit, format!("change the unit {}", self.name), script, &arguments)
    }

    async fn send(&self, job: &Job) -> Result<()> {
        self.remote.check(job, &self.remote.watch(job, &mut ()).await?)
    }

    /// The job comes first, and counts against the timeout.
    async fn wait(&self, job: Option<Job>, state: State, timeout: Seconds) -> Result<()> {
        let verb = if state == State::Stopped { "stop" } else { "start" };
        let subject = format!("{} on {}", self.name, self.remote.name());
        let restarts_before = OnceLock::new();
        let is_sent = OnceCell::new();
        self.remote.call.status(format!("waiting for {subject} to {verb}"));
        let look = || async {
            let change_and_look = async {
                if let Some(job) = &job {
                    is_sent.get_or_try_init(|| self.send(job)).await?;
                }
                self.look().await
            };
            // The unit may take the host's network down for a while.
            let seen = match change_and_look.await {
                Err(error) if error.kind == ErrorKind::Unreachable => {
                    return Ok(Progress::Pending(error.message));
                }
                seen => seen?,
            };
            let summary = format!("{} ({})", seen.get("ActiveState"), seen.get("SubState"));
            let count: u64 = seen.get("NRestarts").parse().unwrap_or(0);
            let restarts = count.saturating_sub(*restarts_before.get_or_init(|| count));
            if seen.has_reached(state) {
                Ok(Progress::Done(()))
            } else if restarts >= MOST_RESTARTS {
                Err(Error::failed(format!(
                    "{subject} did not start, and keeps failing ({restarts} restarts)"
                )))
            } else if seen.has_reached(State::Stopped) {
                Err(Error::failed(format!("{subject} did not start, and is {summary}")))
            } else {
                Ok(Progress::Pending(summary))
            }
        };
        match self.remote.call.wait(&format!("{subject} to {verb}"), timeout, look).await {
            Err(error) if error.is_catchable() => {
                let journal = self.journal(usual_lines()).await.unwrap_or_else(|error| error.message);
                let message =
                    format!("{}\nits journal ends:{}", error.message, self.remote.excerpt(&journal));
                Err(Error { message, ..error })
            }
            outcome => outcome,
        }
    }
}

/// A unit's properties.
struct Seen(BTreeMap<String, String>);

impl Seen {
    fn parse(text: &str) -> Self {
        Self(
            text.lines().filter_map(|line| line.split_once('=')).map(|(a, b)| (a.into(), b.into())).collect(),
        )
    }

    fn get(&self, property: &str) -> &str {
        self.0.get(property).map_or("", String::as_str)
    }

    fn is_installed(&self) -> bool {
        self.get("LoadState") != "not-found"
    }

    /// `None` for a unit that cannot be enabled or disabled, such as a static one.
    fn is_enabled(&self) -> Option<bool> {
        match self.get("UnitFileState") {
            "enabled" => Some(true),
            "static" | "alias" | "indirect" | "generated" | "transient" => None,
            _ => Some(false),
        }
    }

    /// While a job is queued, the state is still the one from before it.
    fn has_reached(&self, state: State) -> bool {
        let has_run = self.get("Type") == "oneshot" && self.get("Result") == "success";
        matches!(self.get("Job"), "" | "0")
            && match (state, self.get("ActiveState")) {
                (State::Stopped, active) => matches!(active, "inactive" | "failed"),
                (_, active) => active == "active" || (active == "inactive" && has_run),
            }
    }

    /// What systemctl has to be told, in order.
    fn verbs(&self, state: Option<State>, enabled: Option<bool>) -> Vec<&'static str> {
        let active = self.get("ActiveState");
        let is_running = matches!(active, "active" | "activating" | "reloading" | "refreshing");
        let wanted = [
            ("daemon-reload", self.get("NeedDaemonReload") == "yes" && self.is_installed()),
            ("enable", enabled == Some(true) && self.is_enabled() == Some(false)),
            ("disable", enabled == Some(false) && self.is_enabled() == Some(true)),
            ("start", state == Some(State::Started) && !is_running),
            ("stop", state == Some(State::Stopped) && is_running),
            ("restart", state == Some(State::Restarted)),
        ];
        wanted.into_iter().filter_map(|(verb, is_due)| is_due.then_some(verb)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_is_asked_of_systemctl() {
        let verbs =
            |seen: &str, state, enabled| Seen::parse(&seen.replace(' ', "\n")).verbs(Some(state), enabled);
        assert_eq!(verbs("ActiveState=activating UnitFileState=static", State::Started, Some(true)), [""; 0]);
        assert_eq!(verbs("LoadState=not-found ActiveState=inactive", State::Stopped, Some(false)), [""; 0]);
        let edited = "ActiveState=failed UnitFileState=disabled NeedDaemonReload=yes";
        assert_eq!(verbs(edited, State::Started, Some(true)), ["daemon-reload", "enable", "start"]);
    }

    #[test]
    fn a_unit_with_a_queued_restart_has_not_restarted() {
        assert!(!Seen::parse("ActiveState=active\nJob=731").has_reached(State::Restarted));
        assert!(Seen::parse("ActiveState=active\nJob=").has_reached(State::Restarted));
    }
}
