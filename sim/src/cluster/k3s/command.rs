//! The `k3s` or `rke2` program, run from a shell.

use std::collections::BTreeMap;

use super::config::{Config, Role, parse_flags};
use super::{Distribution, host, log_line, reset, snapshot};
use crate::World;
use crate::machine::{MachineId, Output};

/// What a command printed, and what it logged.
#[derive(Default)]
pub struct Report {
    pub stdout: String,
    pub log: Vec<String>,
}

/// Runs `k3s ARGV`. What is not modelled succeeds silently, and is listed as not simulated.
pub fn command(world: &mut World, id: MachineId, program: &str, argv: &[String]) -> Output {
    let (flags, words) = parse_flags(argv);
    let distribution = Distribution::of(program);
    let resets = flags.iter().any(|(name, _)| name.starts_with("cluster-reset"));
    let outcome = match words.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["server"] if resets => {
            load(world, id, distribution, flags).and_then(|config| reset::run(world, id, &config))
        }
        ["etcd-snapshot", action, names @ ..] => snapshot::run(world, id, distribution, action, names, flags),
        _ => {
            world.not_simulated.add(format!("{} {}", distribution.program(), words.join(" ")));
            Ok(Report::default())
        }
    };
    match outcome {
        Ok(Report { stdout, log }) => {
            let stderr: String = log.iter().map(|line| log_line(world, "info", line) + "\n").collect();
            Output { status: 0, stdout: stdout.into(), stderr: stderr.into() }
        }
        Err(why) => Output::fail(1, log_line(world, "fatal", &format!("Error: {why}")) + "\n"),
    }
}

/// The server's configuration as a command sees it: the files and its own flags, but not the unit's.
pub fn load(
    world: &mut World,
    id: MachineId,
    distribution: Distribution,
    flags: Vec<(String, String)>,
) -> Result<Config, String> {
    Config::load(host(world, id)?, distribution, Role::Server, flags, &BTreeMap::new())
}
