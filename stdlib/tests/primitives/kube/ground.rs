//! A cluster to test on, and objects to put in it.

use std::net::SocketAddr;

use khost_host::{Error, Result, Value};
use khost_sim::{Options, machine};
use serde_json::json;
use tokio::net::TcpSocket;

use super::control_plane::ControlPlane;
use crate::support::{Bench, Run};

/// The simulated cluster's one machine.
pub const SERVER: &str = "10.9.0.1";

pub struct Ground {
    pub bench: Bench,
    pub kubeconfig: String,
    /// `None` on the simulator.
    pub real: Option<ControlPlane>,
}

/// A request as the server logged it.
#[derive(Debug)]
pub struct Seen {
    pub uri: String,
    pub write: bool,
}

impl Ground {
    pub async fn simulated() -> Self {
        // No kubelet stands behind the nodes that tests make, and their status is to stay as it is set.
        let latency = "none,node_lost=1h".parse().unwrap();
        let bench = Bench::start_with(Options { latency, ..Options::default() }).await;
        let sim = bench.sim().handle();
        let server = sim.update(|world| machine::assume(world, SERVER));
        let script = "curl -sfL https://get.k3s.io | sh -s - server --cluster-init >/dev/null; \
                      cat /etc/rancher/k3s/k3s.yaml";
        let output = machine::run(sim, server, "root", script, b"").await.unwrap();
        let kubeconfig = String::from_utf8(output.stdout).unwrap().replace("127.0.0.1", SERVER);
        Self::with_kubeconfig(bench, kubeconfig, None)
    }

    pub async fn real(with_controllers: bool) -> Self {
        let mut plane = ControlPlane::start().await;
        if with_controllers {
            // The others would act on nodes and pods that no kubelet stands behind.
            plane.run_controllers("disruption,namespace,serviceaccount,pvc-protection");
        }
        Self::with_kubeconfig(Bench::bare(), plane.kubeconfig(&plane.token), Some(plane))
    }

    fn with_kubeconfig(bench: Bench, kubeconfig: String, real: Option<ControlPlane>) -> Self {
        bench.file(".kube/config", &kubeconfig);
        Self { bench, kubeconfig, real }
    }

    pub fn requests(&self) -> Vec<Seen> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let Some(plane) = &self.real else {
            let world = self.bench.sim().show();
            let log = world["log"].as_array().unwrap().iter().filter(|entry| entry["service"] == "kube");
            let seen = |entry: &Value| Seen {
                uri: format!("{}?{}", text(&entry["target"]), text(&entry["query"])),
                write: entry["write"] == true,
            };
            return log.map(seen).collect();
        };
        let seen = |line: &str| {
            let entry: Value = serde_json::from_str(line).ok()?;
            let uri = text(&entry["requestURI"]);
            let reads = ["get", "list", "watch"].contains(&text(&entry["verb"]).as_str());
            Some(Seen { write: !reads && !uri.contains("dryRun=All"), uri })
        };
        plane.audit_log().lines().filter_map(seen).collect()
    }

    pub fn writes(&self) -> usize {
        self.requests().iter().filter(|seen| seen.write).count()
    }

    /// One call in a run of its own, with the cluster put before the arguments.
    pub async fn call(&self, name: &str, arguments: Value) -> Result<Value> {
        self.bench.apply().call(name, on_cluster(arguments)).await
    }

    pub async fn ok(&self, name: &str, arguments: Value) -> Value {
        self.bench.apply().ok(name, on_cluster(arguments)).await
    }

    pub async fn error(&self, name: &str, arguments: Value) -> Error {
        self.call(name, arguments).await.expect_err(name)
    }

    /// Plans the call and then makes it. The plan must write nothing and foretell the changes, which are returned.
    pub async fn changes(&self, name: &str, arguments: Value) -> Vec<String> {
        let before = self.writes();
        let planned = sorted_changes(self.bench.plan(), name, arguments.clone()).await;
        assert_eq!(self.writes(), before, "the plan wrote");
        let made = sorted_changes(self.bench.apply(), name, arguments).await;
        assert_eq!(planned, made);
        made
    }

    pub async fn assert_settled(&self, name: &str, arguments: Value) {
        let before = self.writes();
        assert_eq!(self.changes(name, arguments).await, [""; 0]);
        assert_eq!(self.writes(), before);
    }

    pub async fn apply(&self, manifests: Value) {
        self.ok("kubectl_apply", json!([manifests])).await;
    }

    pub async fn get(&self, kind: &str, namespace: &str, name: &str) -> Value {
        self.ok("kubectl_get", json!([kind, name, { "namespace": namespace }])).await
    }

    pub async fn patch(&self, kind: &str, namespace: &str, name: &str, patch: Value) {
        let subresource = patch.get("status").map(|_| "status");
        let options = json!({ "namespace": namespace, "subresource": subresource });
        self.ok("kubectl_patch", json!([kind, name, patch, options])).await;
    }
}

pub async fn sorted_changes(run: Run, name: &str, arguments: Value) -> Vec<String> {
    run.ok(name, on_cluster(arguments)).await;
    let mut changes = run.finish().await;
    changes.sort();
    changes
}

pub fn on_cluster(mut arguments: Value) -> Value {
    arguments.as_array_mut().unwrap().insert(0, json!({}));
    arguments
}

/// Until something that another task does shows.
pub async fn until(mut holds: impl FnMut() -> bool) {
    while !holds() {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}

/// Bound and not listening, so that it refuses and nobody else can take the port.
pub fn refusing_socket() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[track_caller]
pub fn assert_says(error: &Error, parts: &[&str]) {
    let text = error.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in: {text}");
}

pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str, rest: Value) -> Value {
    let mut object = json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "namespace": namespace } });
    khost_host::merge(&mut object, rest);
    object
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", "", name, json!({}))
}

pub fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", namespace, name, json!({ "data": data }))
}

/// Defines `Widget` in this group, with these integer fields in its spec.
pub fn widget_definition(group: &str, fields: &[&str]) -> Value {
    let fields: Value = fields.iter().map(|field| (*field, json!({ "type": "integer" }))).collect();
    let schema =
        json!({ "type": "object", "properties": { "spec": { "type": "object", "properties": fields } } });
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": { "kind": "Widget", "plural": "widgets" },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } }],
    });
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "",
        &format!("widgets.{group}"),
        json!({ "spec": spec }),
    )
}

pub fn widget(group: &str, namespace: &str, spec: Value) -> Value {
    object(&format!("{group}/v1"), "Widget", namespace, "w", json!({ "spec": spec }))
}
