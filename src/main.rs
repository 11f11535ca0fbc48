//! The `khost` command.

mod bundle;
mod cli;
mod commands;
mod terminal;
mod testing;
mod world;

use std::process::ExitCode;

use clap::Parser;
use khost_host::{Env, ErrorKind};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const FAILED: u8 = 1;
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    let cli = match cli::Cli::try_parse() {
        Ok(cli) => cli,
        // Not clap's own status of 2, which --detailed-exitcode uses for pending changes.
        Err(usage) => {
            return ExitCode::from(if usage.print().is_err() || usage.use_stderr() { FAILED } else { 0 });
        }
    };
    raise_open_files_limit();
    let runtime = tokio::runtime::Runtime::new().expect("the system can start threads");
    let outcome = runtime.block_on(commands::execute(cli, Env::from_process()));
    // A question that Ctrl-C cut short still has a thread waiting for its answer.
    runtime.shutdown_background();
    ExitCode::from(outcome.unwrap_or_else(|error| {
        terminal::note(khost_engines::render(&error, console::colors_enabled_stderr()).trim_end());
        if error.kind == ErrorKind::Cancelled { INTERRUPTED } else { FAILED }
    }))
}

/// Each node holds a connection, and the usual soft limit is as low as 256.
fn raise_open_files_limit() {
    // macOS refuses a soft limit above this, whatever the hard one.
    const ENOUGH: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(ENOUGH).min(ENOUGH);
    if current.is_some_and(|current| current < wanted) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).ok();
    }
}
