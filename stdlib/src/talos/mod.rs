//! Talos Linux, with no talosctl.

mod access;
mod api;
mod config;
mod factory;
mod pki;
mod secrets;

use std::sync::Arc;

use khost_host::{Primitive, Registry};
use schemars::JsonSchema;
use serde::Deserialize;

pub use access::ClientIdentity;
pub use secrets::Secrets;

use crate::net::Net;

#[derive(Deserialize, JsonSchema)]
struct Bundle {
    /// The secrets bundle.
    secrets: Secrets,
}

pub fn register(registry: &mut Registry, net: &Arc<Net>) {
    registry.module("talos");
    api::register(registry, net);
    config::register(registry);
    factory::register(registry, net);
    registry.add(
        Primitive::read(
            "talos_secrets",
            "The deployment's secrets bundle, which is generated or imported once and kept in local state. \
             Its YAML is talosctl's format.",
        )
        .example(r#"state_file("secrets.yaml", to_yaml(talos_secrets()))"#)
        .runs(secrets::obtain),
    );
    registry.add(
        Primitive::pure("talos_fingerprint", "A hash that identifies a secrets bundle, and fits a label.")
            .positional(&["secrets"])
            .example("talos_fingerprint(talos_secrets())")
            .computes(|_, Bundle { secrets }| Ok(secrets.fingerprint())),
    );
    registry.add(
        Primitive::pure(
            "talos_talosconfig",
            "A talosconfig with a new administrator's certificate, valid for a year.",
        )
        .example(
            r#"talos_talosconfig(#{ secrets: talos_secrets(), name: "prod", endpoints: ["203.0.113.7"] })"#,
        )
        .takes_placeholders()
        .computes(access::talosconfig),
    );
    registry.add(
        Primitive::pure("talos_kubeconfig", "A kubeconfig with a new administrator's certificate, valid for a year.")
            .example(r#"talos_kubeconfig(#{ secrets: talos_secrets(), name: "prod", endpoint: "https://203.0.113.7:6443" })"#)
            .takes_placeholders()
            .computes(access::kubeconfig),
    );
}
