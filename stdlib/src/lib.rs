//! The primitives, a module per outside system.

pub mod cloudinit;
mod command;
mod common;
mod google;
mod harvester;
mod helm;
mod hetzner;
pub mod kube;
pub mod net;
mod process;
pub mod quote;
pub mod ssh;
pub mod talos;
pub mod util;

use std::sync::Arc;

use khost_host::{Env, Registry, Result};

use crate::kube::Kube;
use crate::net::Net;
use crate::ssh::Ssh;

/// Every primitive, with clients that read their credentials from `env` when first used.
pub fn registry(env: &Env) -> Result<Registry> {
    let mut registry = Registry::default();
    let net = Arc::new(Net::new(env));
    util::register(&mut registry, &net);
    cloudinit::register(&mut registry);
    let ssh = Ssh::new(env, &net);
    ssh::register(&mut registry, &ssh);
    hetzner::register(&mut registry, env, &net, &ssh);
    google::register(&mut registry, env, &net);
    let kube = Kube::new(&net, &ssh);
    kube::register(&mut registry, &kube);
    helm::register(&mut registry, &kube);
    harvester::register(&mut registry, env, &kube, &ssh);
    talos::register(&mut registry, &net);
    Ok(registry)
}
