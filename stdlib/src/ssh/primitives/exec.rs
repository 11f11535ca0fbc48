//! The user's own commands.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use khost_host::{Call, Error, Planned, Primitive, Registry, Result, Seconds, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{update, yes};
use crate::command::Command;
use crate::ssh::client::Piece;
use crate::ssh::remote::{Job, Watcher};
use crate::ssh::{Host, Ssh};

const DEFAULT_TIMEOUT: Seconds = Seconds::new(3600);

pub(super) fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.add(
        Primitive::write(
            "ssh_exec",
            "Runs a command on a host, never twice unless it is `repeatable`, and keeps up to 64 MiB of its output.",
        )
        .positional(&["host", "command"])
        .example(r#"print(ssh_exec("root@192.0.2.10", ["uname", "-m"], #{ read_only: true }).stdout)"#)
        .runs_with(ssh, exec),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Exec {
    /// `[user@]address[:port]`, an alias from ~/.ssh/config, a host map, or a server.
    host: Host,
    /// Text for `sh`, or a list of words that reach the program as they are.
    command: Command,
    /// Its standard input.
    #[serde(default)]
    stdin: String,
    /// Environment variables. Their values appear in no command line.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// When to stop the command. Without it, khost stops waiting after an hour.
    timeout: Option<Seconds>,
    /// Whether an exit status other than 0 is an error.
    #[serde(default = "yes")]
    check: bool,
    /// Says that the command changes nothing, so that it runs in a plan too and is no listed change.
    #[serde(default)]
    read_only: bool,
    /// Says that a second run does no harm, even beside the first, so that a lost connection leads to one, with a notice.
    #[serde(default)]
    repeatable: bool,
    /// Shows the output line by line as it arrives.
    #[serde(default)]
    stream: bool,
    /// Runs it as root.
    #[serde(default)]
    sudo: bool,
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
    status: Planned<u32>,
}

async fn exec(ssh: Arc<Ssh>, call: Call, exec: Exec) -> Result<Executed> {
    let remote = ssh.remote(&call, &exec.host)?.sudo(exec.sudo);
    exec.command.check(&call)?;
    let (argv, input) = invocation(&exec)?;
    let label = exec.label.clone().unwrap_or_else(|| exec.command.label(&call));
    let permit = match exec.read_only {
        true => None,
        false => call.permit(update(&remote, "command", &label)).await?,
    };
    if permit.is_none() && !exec.read_only {
        let [stdout, stderr] = ["ssh_exec.stdout", "ssh_exec.stderr"].map(unknown::placeholder);
        return Ok(Executed { stdout, stderr, status: Planned::unknown("ssh_exec.status") });
    }

    let job = Job::command(permit, format!("run `{label}`"), argv)
        .input(input)
        .repeatable(exec.repeatable)
        .timeout(exec.timeout.unwrap_or(DEFAULT_TIMEOUT));
    let output = match exec.stream {
        true => {
            remote
                .watch(&job, &mut Lines { call: &call, host: remote.name(), open: [vec![], vec![]] })
                .await?
        }
        false => remote.watch(&job, &mut ()).await?,
    };
    if exec.check {
        remote.check(&job, &output)?;
    }
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    Ok(Executed { stdout: output.text(), stderr, status: output.status.into() })
}

/// The words to run and their input, which starts with a line for each variable.
fn invocation(exec: &Exec) -> Result<(Vec<String>, String)> {
    let (mut argv, mut input) = (Vec::<String>::new(), String::new());
    if !exec.env.is_empty() {
        let mut script = String::new();
        for (name, value) in &exec.env {
            let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !is_word || !name.starts_with(|c: char| !c.is_ascii_digit()) || value.contains('\0') {
                return Err(Error::invalid(format!("env: `{name}` cannot be an environment variable"))
                    .remedy("use letters, digits and `_` in its name, and no NUL character in its value"));
            }
            // The dot keeps the shell from trimming line breaks off the end.
            let _ = write!(
                script,
                r#"IFS= read -r {name} || exit; {name}=$(printf %b. "${name}"); export {name}="${{{name}%.}}"; "#
            );
            let _ = writeln!(input, "{}", value.replace('\\', r"\\").replace('\n', r"\n"));
        }
        argv.extend(["sh".into(), "-c".into(), script + r#"exec "$@""#, "khost".into()]);
    }
    if let Some(timeout) = exec.timeout {
        // Closing a channel stops nothing, so the host does it, just after khost has stopped waiting.
        argv.extend(["timeout", "-k", "5", &(timeout.0.as_secs() + 2).to_string()].map(Into::into));
    }
    argv.extend(exec.command.argv());
    Ok((argv, input + &exec.stdin))
}

/// Logs whole lines, so that a secret is never split past recognition.
struct Lines<'a> {
    call: &'a Call,
    host: &'a str,
    /// The unfinished line of each stream.
    open: [Vec<u8>; 2],
}

impl Lines<'_> {
    fn log(&self, text: &[u8]) {
        String::from_utf8_lossy(text)
            .lines()
            .for_each(|line| self.call.log(format!("{}: {line}", self.host)));
    }
}

impl Watcher for Lines<'_> {
    fn see(&mut self, piece: &Piece) -> Result<bool> {
        let (open, data) = match piece {
            Piece::Stdout(data) => (&mut self.open[0], data),
            Piece::Stderr(data) => (&mut self.open[1], data),
        };
        match data.iter().rposition(|byte| *byte == b'\n') {
            Some(end) => {
                open.extend_from_slice(&data[..=end]);
                let finished = std::mem::replace(open, data[end + 1..].to_vec());
                self.log(&finished);
            }
            None => open.extend_from_slice(data),
        }
        Ok(true)
    }

    fn restart(&mut self) -> Result<()> {
        // The line that was cut may end in part of a secret.
        self.open = Default::default();
        Ok(())
    }
}

impl Drop for Lines<'_> {
    fn drop(&mut self) {
        self.open.iter().for_each(|rest| self.log(rest));
    }
}
