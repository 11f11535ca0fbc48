//! What RKE2's `profile` demands of a host before the process starts.

use super::config::{Config, Role};
use crate::machine::Machine;

/// Each kernel parameter, the value that CIS wants, and the kernel's own.
const KERNEL: [(&str, &str, &str); 4] = [
    ("vm.panic_on_oom", "0", "0"),
    ("vm.overcommit_memory", "1", "0"),
    ("kernel.panic", "10", "0"),
    ("kernel.panic_on_oops", "1", "0"),
];

pub fn check(machine: &Machine, config: &Config) -> Result<(), String> {
    let kernel = match config.text("profile") {
        None => return Ok(()),
        Some("cis") => &KERNEL[..],
        Some("etcd") => &[],
        Some(other) => return Err(format!("invalid value provided for --profile flag: {other}")),
    };
    for (name, wanted, usual) in kernel {
        let set = machine.read_text(&Machine::sysctl_path(name));
        let found = set.as_deref().map_or(*usual, str::trim);
        if found != *wanted {
            return Err(format!("invalid kernel parameter value {name}={found} - expected {wanted}"));
        }
    }
    if config.role == Role::Server && !machine.has_user("etcd") {
        return Err("missing required user: unknown user etcd".into());
    }
    Ok(())
}
