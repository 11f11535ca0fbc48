//! Every kind of resource but servers.

pub mod addresses;
pub mod firewall;
pub mod load_balancer;
pub mod network;
pub mod placement_group;
pub mod snapshot;
pub mod ssh_key;
pub mod subnet;
pub mod volume;

use std::sync::Arc;

use khost_host::Registry;

use super::Hetzner;

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    addresses::register(registry, hetzner);
    firewall::register(registry, hetzner);
    load_balancer::register(registry, hetzner);
    network::register(registry, hetzner);
    placement_group::register(registry, hetzner);
    snapshot::register(registry, hetzner);
    ssh_key::register(registry, hetzner);
    subnet::register(registry, hetzner);
    volume::register(registry, hetzner);
}
