//! The Hetzner primitives, against the simulator.

mod arguments;
mod budget;
mod every_kind;
mod faults;
mod host_keys;
mod removal;
mod servers;

use futures::future::join_all;
use khost_host::{Value, merge};
use khost_sim::Options;
use serde_json::json;

use crate::support::{Bench, Run};

const PUBLIC_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFdamAGCsQq31Uv+08lkBzoO4XLz2qYjJa8CGmj3B1Ea admin";

/// The arguments of `create_server`.
fn server(name: &str, more: Value) -> Value {
    let mut spec =
        json!({ "name": name, "server_type": "cx23", "image": "ubuntu-24.04", "location": "fsn1" });
    merge(&mut spec, more);
    json!([spec])
}

fn network() -> Value {
    json!([{ "name": "net", "ip_range": "10.0.0.0/16" }])
}

async fn bench_with_latency(latency: &str) -> Bench {
    let limits = [("servers".parse().unwrap(), 1000), ("primary_ips".parse().unwrap(), 2000)].into();
    Bench::start_with(Options { latency: latency.parse().unwrap(), limits, ..Options::default() }).await
}

async fn create_servers(run: &Run, count: usize, more: impl Fn(usize) -> Value) -> Vec<Value> {
    join_all((0..count).map(|n| run.ok("create_server", server(&format!("s-{n}"), more(n))))).await
}

impl Bench {
    fn inject(&self, fault: &str) {
        self.sim().inject(format!("{fault},service=hetzner").parse().unwrap());
    }

    /// The simulator's list of one kind, such as `servers`.
    fn world(&self, kind: &str) -> Vec<Value> {
        self.sim().show()[kind].as_array().unwrap().clone()
    }

    fn requests(&self) -> Vec<Value> {
        self.world("log").into_iter().filter(|entry| entry["service"] == "hetzner").collect()
    }

    fn count(&self, method: &str, target: &str) -> usize {
        self.requests().iter().filter(|entry| entry["method"] == method && entry["target"] == target).count()
    }

    fn writes(&self) -> usize {
        self.requests().iter().filter(|entry| entry["write"] == true).count()
    }

    /// Makes one call in a run of its own.
    async fn once(&self, name: &str, arguments: Value) -> Value {
        let run = self.apply();
        let result = run.ok(name, arguments).await;
        run.finish().await;
        result
    }

    async fn destroy(&self) -> khost_host::Result<Vec<String>> {
        let run = self.apply();
        let outcome = run.dispatcher.destroy().await;
        let changes = run.finish().await;
        outcome.map(|()| changes)
    }

    /// Posts to the simulated API as someone other than khost.
    async fn by_hand(&self, path: &str, body: Value) -> Value {
        let client = khost_stdlib::net::Net::new(&self.env).http_client().unwrap();
        let request = client.post(format!("{}/{path}", self.env.get("HCLOUD_ENDPOINT").unwrap()));
        let reply =
            request.bearer_auth(self.env.get("HCLOUD_TOKEN").unwrap()).json(&body).send().await.unwrap();
        assert!(reply.status().is_success(), "{}", reply.text().await.unwrap());
        reply.json().await.unwrap()
    }

    /// The kinds of which the project still holds something.
    fn leftovers(&self) -> Vec<&'static str> {
        let kinds = khost_sim::hetzner::Kind::ALL.iter().map(|kind| kind.plural());
        kinds.filter(|kind| !self.world(kind).is_empty()).collect()
    }
}

#[track_caller]
fn assert_says(error: &khost_host::Error, words: &[&str]) {
    let text = format!("{error} {}", error.remedy.as_deref().unwrap_or_default());
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}
