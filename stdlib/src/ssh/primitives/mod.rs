//! What scripts call.

mod authorized_keys;
mod download;
mod exec;
mod facts;
mod files;
mod install;
mod lease;
mod packages;
mod service;
mod shell;
mod transfer;

use std::sync::Arc;

use khost_host::{Call, Change, Registry, Result};
use schemars::JsonSchema;
use serde::Deserialize;

pub(super) use self::lease::Leases;
use super::{Host, Remote, Ssh};
use crate::common::{Changed, yes};

pub fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.module("ssh");
    exec::register(registry, ssh);
    shell::register(registry, ssh);
    files::register(registry, ssh);
    transfer::register(registry, ssh);
    download::register(registry, ssh);
    service::register(registry, ssh);
    facts::register(registry, ssh);
    authorized_keys::register(registry, ssh);
    packages::register(registry, ssh);
    lease::register(registry, ssh);
}

/// The keys that every primitive which acts as root has.
#[derive(Deserialize, JsonSchema)]
struct AsRoot {
    /// `[user@]address[:port]`, an alias from ~/.ssh/config, a host map, or a server.
    host: Host,
    /// Whether a login other than root goes through sudo.
    #[serde(default = "yes")]
    sudo: bool,
}

impl AsRoot {
    fn remote(&self, ssh: &Arc<Ssh>, call: &Call) -> Result<Remote> {
        Ok(ssh.remote(call, &self.host)?.sudo(self.sudo))
    }
}

/// An update of something on a host, named as in `web-1:/etc/motd`.
fn update(remote: &Remote, kind: &str, name: &str) -> Change {
    Change::update(kind, format!("{}:{name}", remote.name()))
}
