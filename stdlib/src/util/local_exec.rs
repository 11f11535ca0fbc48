//! Commands on the operator's machine.

use std::collections::BTreeMap;
use std::io;
use std::process::Stdio;

use khost_host::{Call, Change, Error, Planned, Primitive, Registry, Result, Seconds, unknown};
use rustix::process::{Pid, Signal, kill_process_group};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::command::Command;
use crate::common::yes;
use crate::process::{self, Ended};

const LINES_IN_ERROR: usize = 20;

#[derive(Deserialize, JsonSchema)]
struct Exec {
    /// Text for `sh`, or a list of words that reach the program as they are.
    command: Command,
    /// Its standard input.
    #[serde(default)]
    stdin: String,
    /// Environment variables, besides those of the run.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The folder to run it in. Unset, the working folder.
    folder: Option<String>,
    /// When to stop the command and all that it has started.
    #[serde(default = "Seconds::of::<3600>")]
    timeout: Seconds,
    /// Whether an exit status other than 0 is an error.
    #[serde(default = "yes")]
    check: bool,
    /// What plans and errors call the command.
    label: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Executed {
    /// Its standard output.
    stdout: String,
    /// Its standard error.
    stderr: String,
    /// Its exit status, or 128 plus the signal that ended it.
    status: Planned<i32>,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Primitive::write(
            "local_exec",
            "Runs a command on this machine. It really runs with --sim and in tests too, there without the cloud \
             credentials of the environment.",
        )
        .positional(&["command"])
        .example(r#"local_exec(["echo", "hello"]).stdout"#)
        .runs(exec),
    );
}

async fn exec(call: Call, input: Exec) -> Result<Executed> {
    input.command.check(&call)?;
    let label = input.label.clone().unwrap_or_else(|| input.command.label(&call));
    if call.permit(Change::update("local command", &label)).await?.is_none() {
        let [stdout, stderr] = ["local_exec.stdout", "local_exec.stderr"].map(unknown::placeholder);
        return Ok(Executed { stdout, stderr, status: Planned::unknown("local_exec.status") });
    }
    let Ended { stdout, stderr, status } = tokio::time::timeout(input.timeout.0, run(&call, &input))
        .await
        .map_err(|_| Error::timeout(format!("stopped `{label}` after {}", input.timeout)))?
        .map_err(|cause| {
            let place = input.folder.as_ref().map(|folder| format!(" in {folder}")).unwrap_or_default();
            Error::failed(format!("cannot run `{label}`{place}: {cause}"))
        })?;
    if input.check && status != 0 {
        let said = call.redactor().text(if stderr.trim().is_empty() { &stdout } else { &stderr });
        let skipped = said.lines().count().saturating_sub(LINES_IN_ERROR);
        let last: String = said.lines().skip(skipped).map(|line| format!("\n  {line}")).collect();
        return Err(Error::failed(format!("`{label}` ended with status {status}{last}")));
    }
    Ok(Executed { stdout, stderr, status: status.into() })
}

/// Ends a command and its children when the call is cut short.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

async fn run(call: &Call, input: &Exec) -> io::Result<Ended> {
    let mut words = input.command.argv().into_iter();
    let mut command = tokio::process::Command::new(words.next().unwrap_or_default());
    command.args(words).env_clear().envs(call.env().iter()).envs(&input.env).process_group(0);
    if let Some(folder) = &input.folder {
        command.current_dir(call.env().path(folder));
    }
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let ended = process::finish(&mut child, &input.stdin).await?;
    group.0 = None;
    Ok(ended)
}
