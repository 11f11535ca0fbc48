//! The Talos API.
//!
//! `channel` speaks gRPC, `messages` has the fields in use, and `client` keeps one connection to each node.
//! The other modules are the primitives.

mod channel;
mod client;
mod configure;
mod etcd;
mod messages;
mod power;
mod status;

use std::sync::Arc;

use khost_host::{Call, Change, Permit, Registry, Result};

use self::client::Api;
use crate::common::Changed;
use crate::net::Net;

/// An example that does `$call` for each `node` among the servers that have a role.
macro_rules! on_each {
    ($role:literal, $call:literal) => {
        concat!(
            "for server in list_servers(#{ labels: #{ role: \"",
            $role,
            "\" } }) { let node = #{ address: server.ipv4, secrets: talos_secrets() }; ",
            $call,
            "; }"
        )
    };
}
use on_each;

async fn permit(call: &Call, deletion: Change, ask: Option<bool>) -> Result<Option<Permit>> {
    if ask == Some(false) { call.permit_unasked(deletion) } else { call.permit(deletion).await }
}

pub fn register(registry: &mut Registry, net: &Arc<Net>) {
    let api = Arc::new(Api::new(net));
    configure::register(registry, &api);
    etcd::register(registry, &api);
    power::register(registry, &api);
    status::register(registry, &api);
}
