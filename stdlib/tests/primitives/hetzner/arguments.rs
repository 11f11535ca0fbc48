//! Bad input gets a clear error, and creates nothing.

use khost_sim::hetzner::ProjectId;
use serde_json::json;

use super::{assert_says, network, server};
use crate::support::Bench;

#[tokio::test]
async fn each_kind_of_bad_token_gets_its_own_error() {
    let mut bench = Bench::start().await;
    let read_only = bench.sim().tokens(ProjectId::Main).read_only;
    for (token, words) in [
        ("", &["HCLOUD_TOKEN is not set", "--sim"][..]),
        ("\"quoted\"", &["malformed"]),
        (&"a".repeat(64), &["wrong or revoked", "correlation id"]),
        (&read_only, &["read-only"]),
    ] {
        bench = bench.with("HCLOUD_TOKEN", token);
        assert_says(&bench.apply().error("create_network", network()).await, words);
    }
    assert_eq!(bench.leftovers(), [""; 0]);
    bench.plan().ok("create_server", server("web", json!({}))).await;
}

#[tokio::test]
async fn a_bad_server_is_refused_before_anything_is_made_for_it() {
    let bench = Bench::start().await;
    let run = bench.apply();
    run.ok("create_network", network()).await;
    let token = run.ok("hetzner_token", json!([])).await;
    let writes = bench.writes();
    for (spec, words) in [
        (json!({ "server_type": "cx32x" }), &["no server type `cx32x`"][..]),
        (json!({ "fallback_types": ["cx23x"] }), &["did you mean `cx23`"]),
        (json!({ "location": "fsn1-dc14" }), &["did you mean `fsn1`"]),
        (json!({ "image": "ubuntu-2404" }), &["did you mean `ubuntu-24.04`"]),
        (json!({ "location": "ash" }), &["cannot be ordered in ash", "fsn1"]),
        (json!({ "name": "a_b", "labels": { "v": "1+k3s1" } }), &["hostname", "labels.v"]),
        (json!({ "network": "nett" }), &["no network `nett`", "did you mean `net`"]),
        (json!({ "network": "net", "private_ip": "10.1.0.2" }), &["outside"]),
        (json!({ "network": "net", "private_ip": "10.0.0.1" }), &["gateway"]),
        (json!({ "ssh_keys": ["~/none.pub"] }), &["none.pub"]),
        (json!({ "user_data": "#cloud-config\na: [" }), &["user_data"]),
        (json!({ "user_data": format!("#!/bin/sh\necho {token}") }), &["holds a secret"]),
        (json!({ "user_data": "x".repeat(32_769) }), &["32769", "32768"]),
    ] {
        assert_says(&run.error("create_server", server("web", spec)).await, words);
    }
    assert_eq!(bench.writes(), writes);
}

#[tokio::test]
async fn all_problems_of_a_firewall_or_network_are_reported_together() {
    let bench = Bench::start().await;
    let rules = json!([{ "port": "70000", "source_ips": ["10.0.0.5/24"] }, { "protocol": "udp" }]);
    let error = bench.apply().error("create_firewall", json!([{ "name": "f", "rules": rules }])).await;
    assert_says(&error, &["rules[0].port", "10.0.0.0/24", "rules[1].port", "rules[1].source_ips"]);

    let subnets = ["10.0.0.0/23", "10.0.1.0/24", "10.9.0.0/24"].map(|range| json!({ "ip_range": range }));
    let spec = json!([{ "name": "n", "ip_range": "10.0.0.0/16", "subnets": subnets }]);
    assert_says(&bench.apply().error("create_network", spec).await, &["overlaps", "outside"]);
    assert_eq!(bench.writes(), 0);
}

#[tokio::test]
async fn problems_with_orders_start_with_their_path() {
    let bench = Bench::start().await;
    let orders = json!([[
        { "path": "good", "server_type": "cax11", "location": "fsn1", "image": "ubuntu-24.04" },
        { "path": "pools.a", "server_type": "cx2" },
        { "path": "locations[0]", "location": "fns1" },
    ]]);
    let problems = bench.plan().ok("hetzner_problems", orders).await;
    let paths: Vec<_> = problems
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap().split(':').next().unwrap())
        .collect();
    assert_eq!(paths, ["pools.a", "locations[0]"]);
}

#[tokio::test]
async fn what_a_controller_will_order_is_priced_and_not_made() {
    let bench = Bench::start().await;
    let run = bench.apply();
    run.ok(
        "hetzner_expect",
        json!([{ "name": "ingress", "location": "fsn1", "load_balancer_type": "lb11" }]),
    )
    .await;
    let prices = run.ok("hetzner_prices", json!([])).await;
    let charges: Vec<f64> = run.dispatcher.report().charges.values().map(|charge| charge.monthly).collect();
    assert_eq!((json!(charges), bench.writes()), (json!([prices["load_balancer_types"]["lb11"]["fsn1"]]), 0));
}
