//! Kubernetes, with no kubectl. Other modules reach a cluster through [`Kube::open`].

mod apply;
mod cluster;
mod connection;
mod creation;
mod deletion;
mod discovery;
mod drain;
mod failure;
mod kubeconfig;
mod manifest;
mod mirror;
mod objects;
mod primitives;
mod sources;
mod target;
mod wait;

use std::collections::HashMap;
use std::sync::Arc;

use khost_host::{Call, Error, Primitive, Registry, Result, yaml};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub(crate) use apply::compare::is_merged;
pub use apply::{Applied, ApplyOptions};
pub use cluster::Cluster;
pub use deletion::Deletion;
pub use discovery::Resource;
pub use kubeconfig::merge_kubeconfig;
pub(crate) use manifest::{items, key_of, name_of, text};
pub use mirror::Objects;
pub use objects::{PatchType, Patched, Scope};
pub use target::Target;

use crate::net::Net;
use crate::ssh::Ssh;
use cluster::Client;
use target::Loaded;

/// The clients of a run, one for each cluster.
pub struct Kube {
    net: Arc<Net>,
    ssh: Arc<Ssh>,
    clients: Mutex<HashMap<Loaded, Arc<OnceCell<Arc<Client>>>>>,
}

impl Kube {
    pub fn new(net: &Arc<Net>, ssh: &Arc<Ssh>) -> Arc<Self> {
        Arc::new(Self { net: net.clone(), ssh: ssh.clone(), clients: Mutex::default() })
    }

    /// Connects at the first request. A kubeconfig whose content has changed gets a new client.
    pub async fn open(&self, call: &Call, target: Target) -> Result<Cluster> {
        let loaded = target.load(call)?;
        let cell = self.clients.lock().entry(loaded.clone()).or_default().clone();
        let client = cell.get_or_try_init(|| Client::new(self, call, loaded)).await?;
        Ok(Cluster::new(client.clone(), call.clone()))
    }

    /// A kubeconfig with which another program reaches the cluster as khost does.
    pub fn standalone_kubeconfig(&self, call: &Call, target: Target) -> Result<String> {
        let loaded = target.load(call)?;
        if loaded.via.is_some() {
            return Err(Error::invalid("cluster: another program cannot go `via` an SSH host")
                .remedy("name a `server` that this machine can reach"));
        }
        let chosen = loaded.chosen(call.redactor())?;
        let server = chosen.cluster.server.clone().unwrap_or_default();
        let proxy = kubeconfig::proxy_url(&self.net, &server)?.or(chosen.cluster.proxy_url.clone());
        yaml::to_string(&chosen.into_kubeconfig("user", [("cluster".to_owned(), server, proxy)]))
    }
}

pub fn register(registry: &mut Registry, kube: &Arc<Kube>) {
    registry.module("kube");
    registry.add(
        Primitive::write(
            "kubectl_apply",
            "Applies objects server-side, concurrently and in a working order. Writes only those that differ.",
        )
        .positional(&["cluster", "manifests"])
        .takes_placeholders()
        .example(
            r#"kubectl_apply(#{}, #{ apiVersion: "v1", kind: "Namespace", metadata: #{ name: "web" } }, #{ inventory: "web" })"#,
        )
        .runs_with(kube, primitives::apply),
    );
    registry.add(
        Primitive::read("kubectl_get", "One object, or nothing when it is absent.")
            .positional(&["cluster", "kind", "name"])
            .example(r#"kubectl_get(#{}, "Namespace", "kube-system").status.phase"#)
            .runs_with(kube, primitives::get),
    );
    registry.add(
        Primitive::read("kubectl_list", "The objects of a kind.")
            .positional(&["cluster", "kind"])
            .example(r#"kubectl_list(#{}, "nodes", #{ selector: "kubernetes.io/os=linux" })"#)
            .runs_with(kube, primitives::list),
    );
    registry.add(
        Primitive::write("kubectl_patch", "Patches an object, unless that would change nothing.")
            .positional(&["cluster", "kind", "name", "patch"])
            .example(
                r#"kubectl_patch(#{}, "Namespace", "default", #{ metadata: #{ labels: #{ team: "web" } } })"#,
            )
            .runs_with(kube, primitives::patch),
    );
    registry.add(
        Primitive::delete("kubectl_delete", "Deletes an object if it exists, and waits until it is gone.")
            .positional(&["cluster", "kind", "name"])
            .example(r#"kubectl_delete(#{}, "ConfigMap", "old-settings", #{ namespace: "default" })"#)
            .runs_with(kube, primitives::delete),
    );
    registry.add(
        Primitive::read(
            "kubectl_wait",
            "Waits until objects exist and pass every given test, and returns them. \
             It outlives a restart of the API server.",
        )
        .positional(&["cluster", "kind"])
        .example(r#"kubectl_wait(#{}, "Node", #{ conditions: ["Ready"], timeout: "5m" })"#)
        .runs_with(kube, wait::wait),
    );
    registry.add(
        Primitive::write(
            "kubectl_drain",
            "Cordons nodes, evicts their pods as disruption budgets allow, and waits until those are gone. \
             DaemonSet and static pods stay. A node that cannot be drained is left as schedulable as it was.",
        )
        .positional(&["cluster", "node"])
        .example(r#"kubectl_drain(#{}, "web-3", #{ timeout: "10m" })"#)
        .runs_with(kube, drain::drain),
    );
    registry.add(
        Primitive::read("kubectl_ready", "Whether the API server is ready. One that is down is no error.")
            .positional(&["cluster"])
            .example(r#"kubectl_ready(#{}, #{ timeout: 60 }).ready"#)
            .runs_with(kube, primitives::ready),
    );
    let net = kube.net.clone();
    registry.add(
        Primitive::pure(
            "kubeconfig_for",
            "A kubeconfig with the credentials of another, and a context for each of these endpoints.",
        )
        .positional(&["text"])
        .example(
            r#"let original = `{
    current-context: a,
    contexts: [{ name: a, context: { cluster: a } }],
    clusters: [{ name: a, cluster: { server: "https://127.0.0.1:6443" } }]
}`;
kubeconfig_for(original, #{ name: "prod", endpoints: [#{ name: "prod", url: "https://203.0.113.7:6443" }] })"#,
        )
        .computes(move |call, input| kubeconfig::kubeconfig_for(&net, call, input)),
    );
    registry.add(
        Primitive::read(
            "read_manifests",
            "Reads and checks the objects in files, folders, URLs and templates.",
        )
        .positional(&["sources"])
        .takes_placeholders()
        .example(r#"read_manifests(["https://example.com/app.yaml"])"#)
        .runs_with(&kube.net, sources::read_manifests),
    );
}
