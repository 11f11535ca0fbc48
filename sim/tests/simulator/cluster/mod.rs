//! Clusters, built on simulated servers by the k3s installer and reached through the proxy.

mod api;
mod cloud_controller;
mod joining;
mod life_cycle;
mod real_programs;
mod workloads;

use data_encoding::BASE64;
use khost_sim::machine::{self, Machine, Output, UnitState};
use khost_sim::{Options, World};
use serde_json::{Value, json};

use crate::support::Cloud;

const VERSION: &str = "v1.36.4+k3s1";
const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const DATA: &str = "/var/lib/rancher/k3s";
const MERGE: &str = "application/merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

struct Site {
    cloud: Cloud,
    network: u64,
}

#[derive(Clone)]
struct Node {
    name: String,
    id: u64,
    public: String,
    private: String,
    unit: &'static str,
}

impl Node {
    fn url(&self) -> String {
        format!("https://{}:6443", self.private)
    }
}

fn merged(mut base: Value, extra: Value) -> Value {
    json_patch::merge(&mut base, &extra);
    base
}

impl Site {
    async fn new() -> Self {
        Self::with_latency("none").await
    }

    async fn with_latency(profile: &str) -> Self {
        let options = Options { latency: profile.parse().unwrap(), ..Options::default() };
        let cloud = Cloud::with(options).await;
        Self { network: cloud.network("net").await, cloud }
    }

    /// A booted server with no k3s, that will run `unit`.
    async fn blank(&self, name: &str, unit: &'static str) -> Node {
        let server = self.cloud.server(name, json!({ "networks": [self.network] })).await;
        let text = |pointer| server.pointer(pointer).and_then(Value::as_str).unwrap().to_string();
        let (public, private) = (text("/public_net/ipv4/ip"), text("/private_net/0/ip"));
        Node { name: name.into(), id: server["id"].as_u64().unwrap(), public, private, unit }
    }

    fn on<T>(&self, node: &Node, act: impl FnOnce(&mut Machine) -> T) -> T {
        let find = |world: &World| machine::named(world, &node.name).unwrap();
        self.cloud.sim.handle().update(|world| act(machine::get_mut(world, find(world)).unwrap()))
    }

    async fn run(&self, node: &Node, command: &str) -> Output {
        let sim = self.cloud.sim.handle();
        let id = sim.read(|world| machine::named(world, &node.name).unwrap());
        machine::run(sim, id, "root", command, b"").await.unwrap()
    }

    async fn sh(&self, node: &Node, command: &str) -> String {
        let output = self.run(node, command).await;
        assert_eq!(output.status, 0, "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    async fn install(&self, node: &Node, version: &str) {
        let role = if node.unit == "k3s" { "server" } else { "agent" };
        let variables = format!("INSTALL_K3S_VERSION={version} INSTALL_K3S_SKIP_START=true");
        self.sh(node, &format!("curl -sfL https://get.k3s.io | {variables} sh -s - {role}")).await;
    }

    /// Writes the usual configuration with `extra` on top.
    fn configure(&self, node: &Node, extra: Value) {
        let mut usual = json!({ "node-ip": node.private, "token": "secret" });
        if node.unit == "k3s" {
            usual["tls-san"] = json!([node.public]);
        }
        self.on(node, |machine| machine.write(CONFIG, merged(usual, extra).to_string(), 0o600));
    }

    async fn restart(&self, node: &Node, extra: Value) {
        self.configure(node, extra);
        self.systemctl(node, "restart").await;
    }

    async fn systemctl(&self, node: &Node, verb: &str) {
        self.sh(node, &format!("systemctl {verb} --no-block {}", node.unit)).await;
    }

    async fn launch(&self, name: &str, unit: &'static str, extra: Value) -> Node {
        let node = self.blank(name, unit).await;
        self.install(&node, VERSION).await;
        self.restart(&node, extra).await;
        node
    }

    async fn found(&self, extra: Value) -> Node {
        self.launch("s1", "k3s", merged(json!({ "cluster-init": true }), extra)).await
    }

    async fn server(&self, name: &str, peer: &Node, extra: Value) -> Node {
        self.launch(name, "k3s", merged(json!({ "server": peer.url() }), extra)).await
    }

    async fn agent(&self, name: &str, peer: &Node, extra: Value) -> Node {
        self.launch(name, "k3s-agent", merged(json!({ "server": peer.url() }), extra)).await
    }

    async fn three_servers(&self) -> [Node; 3] {
        let first = self.found(json!({})).await;
        let second = self.server("s2", &first, json!({})).await;
        let third = self.server("s3", &first, json!({})).await;
        [first, second, third]
    }

    async fn destroy(&self, node: &Node) {
        self.cloud.ok("DELETE", &format!("/servers/{}", node.id), Value::Null).await;
    }

    fn state(&self, node: &Node) -> UnitState {
        self.on(node, |machine| machine.unit_state(node.unit))
    }

    async fn assert_stuck(&self, node: &Node, state: UnitState, logged: &str) {
        let journal = self.sh(node, &format!("journalctl -u {} --no-pager -o cat", node.unit)).await;
        assert!(journal.contains(logged), "no `{logged}` in:\n{journal}");
        assert_eq!(self.state(node), state, "{journal}");
    }

    fn read(&self, node: &Node, path: &str) -> String {
        self.on(node, |machine| machine.read_text(path)).unwrap()
    }

    fn clusters(&self) -> Vec<Value> {
        self.cloud.sim.show()["clusters"].as_array().unwrap().clone()
    }

    fn cluster(&self) -> Value {
        let [only] = self.clusters().try_into().unwrap();
        only
    }

    fn ready(&self) -> Vec<String> {
        let nodes = self.cluster()["nodes"].as_array().unwrap().clone();
        nodes.iter().filter(|it| it["ready"] == true).map(|it| it["name"].as_str().unwrap().into()).collect()
    }

    fn has(&self, object: &str) -> bool {
        self.cluster()["objects"].as_array().unwrap().contains(&object.into())
    }

    fn kubeconfig(&self, node: &Node) -> Value {
        serde_saphyr::from_str(&self.read(node, "/etc/rancher/k3s/k3s.yaml")).unwrap()
    }

    fn client(&self, node: &Node, authenticated: bool) -> reqwest::ClientBuilder {
        let config = self.kubeconfig(node);
        let pem =
            |pointer| BASE64.decode(config.pointer(pointer).unwrap().as_str().unwrap().as_bytes()).unwrap();
        let authority =
            reqwest::Certificate::from_pem(&pem("/clusters/0/cluster/certificate-authority-data"));
        let identity = [pem("/users/0/user/client-certificate-data"), pem("/users/0/user/client-key-data")];
        let proxy = reqwest::Proxy::all(&self.cloud.env["KHOST_PROXY"]).unwrap();
        let client = reqwest::Client::builder().proxy(proxy).tls_certs_only([authority.unwrap()]);
        if authenticated {
            client.identity(reqwest::Identity::from_pem(&identity.concat()).unwrap())
        } else {
            client
        }
    }

    fn kube(&self, node: &Node) -> Kube {
        Kube { http: self.client(node, true).build().unwrap(), url: format!("https://{}:6443", node.public) }
    }
}

struct Kube {
    http: reqwest::Client,
    url: String,
}

impl Kube {
    /// `how` is a method, or the content type of a patch. A null `body` sends none.
    async fn send(&self, how: &str, path: &str, body: Value) -> (u16, Value) {
        let (method, format) = if how.contains('/') { ("PATCH", how) } else { (how, "application/json") };
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let request = request.header("content-type", format);
        let reply =
            if body.is_null() { request } else { request.body(body.to_string()) }.send().await.unwrap();
        (reply.status().as_u16(), serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap_or_default())
    }

    async fn ok(&self, how: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.send(how, path, body).await;
        assert!(status < 300, "{how} {path}: {status} {reply}");
        reply
    }

    async fn get(&self, path: &str) -> Value {
        self.ok("GET", path, Value::Null).await
    }

    async fn status(&self, path: &str) -> u16 {
        self.send("GET", path, Value::Null).await.0
    }

    async fn delete(&self, path: &str) {
        self.ok("DELETE", path, Value::Null).await;
    }

    async fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().unwrap().clone()
    }

    async fn available(&self, namespace: &str, deployment: &str) -> u64 {
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{deployment}");
        self.get(&path).await["status"]["availableReplicas"].as_u64().unwrap_or(0)
    }
}

fn named(name: &str, rest: Value) -> Value {
    merged(json!({ "metadata": { "name": name } }), rest)
}

fn deployment(name: &str, replicas: u64, pod: Value) -> Value {
    let pod = merged(json!({ "containers": [{ "name": "main", "image": "nginx" }] }), pod);
    let template = json!({ "metadata": { "labels": { "app": name } }, "spec": pod });
    let spec =
        json!({ "replicas": replicas, "selector": { "matchLabels": { "app": name } }, "template": template });
    named(name, json!({ "apiVersion": "apps/v1", "kind": "Deployment", "spec": spec }))
}

fn condition(object: &Value, kind: &str) -> Value {
    let conditions = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.into_iter().find(|it| it["type"] == kind).unwrap_or_default()
}
