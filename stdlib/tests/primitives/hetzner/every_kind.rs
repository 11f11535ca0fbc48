//! One script that makes, changes and deletes every kind of resource.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use khost_host::Value;
use serde_json::json;

use super::{PUBLIC_KEY, server};
use crate::support::{Bench, Run};

/// The second version differs from the first in everything that can be changed in place.
fn script(version: usize) -> Vec<(&'static str, Value)> {
    let pick = |first: Value, second: Value| if version == 1 { first } else { second };
    let (labels, protect) = (json!({ "version": version }), version == 1);
    let subnets = pick(
        json!([{ "ip_range": "10.0.1.0/24" }]),
        json!([{ "ip_range": "10.0.1.0/24" }, { "ip_range": "10.1.0.0/24" }]),
    );
    let rules = pick(
        json!([{ "port": 22, "source_ips": ["198.51.100.7", "::/0"], "description": "ssh" }]),
        json!([
            { "protocol": "icmp", "source_ips": ["0.0.0.0/0"] },
            { "direction": "out", "port": "1-1024", "destination_ips": ["10.0.0.0/8"] },
        ]),
    );
    let services = pick(
        json!([{ "listen_port": 1 }, { "listen_port": 2 }]),
        json!([{ "listen_port": 2, "destination_port": 22 }, { "protocol": "http", "listen_port": 80 }]),
    );
    let fixed = json!({
        "network": "net", "private_ip": "10.0.1.9", "firewalls": [pick(json!("a"), json!("b"))],
        "placement_group": "spread", "ssh_keys": ["admin"], "primary_ipv4": "mail",
        "user_data": "#!/bin/sh\necho é", "labels": labels, "protect": protect,
    });
    let balancer = json!({
        "name": "front", "location": "fsn1", "load_balancer_type": pick(json!("lb11"), json!("lb21")),
        "network": "net", "private_ip": "10.0.1.200", "services": services, "target_labels": labels,
        "labels": labels, "protect": protect,
    });
    let range = pick(json!("10.0.0.0/16"), json!("10.0.0.0/15"));
    let volume = json!({
        "name": "data", "size": 10 * version, "location": "fsn1", "server": pick(json!(null), json!("one")),
        "labels": labels, "protect": protect,
    });
    vec![
        (
            "create_network",
            json!([{ "name": "net", "ip_range": range, "subnets": subnets, "protect": protect }]),
        ),
        ("create_subnet", json!([{ "network": "net", "ip_range": "10.0.2.0/24" }])),
        ("create_firewall", json!([{ "name": "a", "rules": rules, "labels": labels }])),
        ("create_firewall", json!([{ "name": "b", "rules": [] }])),
        ("create_ssh_key", json!([{ "name": "admin", "public_key": PUBLIC_KEY, "labels": labels }])),
        ("create_placement_group", json!([{ "name": "spread", "labels": labels }])),
        (
            "create_primary_ip",
            json!([{ "name": "mail", "location": "fsn1", "labels": labels, "protect": protect }]),
        ),
        ("create_server", server("one", fixed)),
        (
            "create_server",
            server(
                "two",
                json!({ "server_type": "cax11", "location": null, "network": "net", "public_ipv4": false }),
            ),
        ),
        ("create_load_balancer", json!([balancer])),
        ("create_load_balancer", json!([{ "name": "back", "location": "nbg1", "network": "net" }])),
        ("create_volume", json!([volume])),
        ("create_volume", json!([{ "name": "logs", "size": 10, "server": "two", "format": "xfs" }])),
        (
            "create_floating_ip",
            json!([{ "name": "vip", "server": pick(json!("one"), json!("two")), "protect": protect }]),
        ),
    ]
}

async fn perform(run: Run, version: usize) -> Vec<String> {
    for (primitive, arguments) in script(version) {
        run.ok(primitive, arguments).await;
    }
    run.dispatcher.settle_surplus(false).await.unwrap();
    let report = run.dispatcher.report();
    assert_eq!((report.surplus, report.deferred), (vec![], vec![]));
    let mut changes = run.finish().await;
    changes.sort();
    changes
}

async fn tear_down(bench: &Bench) {
    let run = bench.apply();
    run.ok("delete_subnet", json!([{ "network": "net", "ip_range": "10.1.0.0/24" }])).await;
    for (kind, name) in [("volume", "data"), ("volume", "logs"), ("floating_ip", "vip"), ("firewall", "b")] {
        assert_eq!(run.ok(&format!("delete_{kind}"), json!([name])).await["changed"], true);
        assert_eq!(run.ok(&format!("get_{kind}"), json!([name])).await, json!(null));
    }
    run.finish().await;
    bench.destroy().await.unwrap();
    assert_eq!(bench.leftovers(), [""; 0]);
}

#[tokio::test]
async fn every_kind_is_planned_made_updated_and_deleted_and_a_rerun_writes_nothing() {
    let bench = Bench::start().await;
    for (version, changes) in [(1, 15), (2, 9)] {
        let before = bench.writes();
        let planned = perform(bench.plan(), version).await;
        assert_eq!((planned.len(), bench.writes()), (changes, before), "{planned:?}");
        assert_eq!(perform(bench.apply(), version).await, planned);
        let after = bench.writes();
        assert_eq!((perform(bench.apply(), version).await, bench.writes()), (vec![], after));
    }
    let (one, front) = (&bench.world("servers")[0], &bench.world("load_balancers")[0]);
    assert_eq!(one["public_net"]["firewalls"][0]["id"], bench.world("firewalls")[1]["id"]);
    assert_eq!(front["targets"][0]["targets"][0]["server"]["id"], one["id"]);
    assert_eq!(
        (&bench.world("volumes")[0]["size"], &one["protection"]["delete"]),
        (&json!(20), &json!(false))
    );
    tear_down(&bench).await;
}

#[tokio::test]
async fn every_write_survives_the_loss_of_its_reply_and_every_call_a_storm() {
    let storm = ["fail=503", "fail=502", "fail=429", "drop", "lose-reply"]
        .map(|effect| format!("{effect},rate=0.03"));
    for faults in [&["lose-reply,method=POST,count=all".to_owned()][..], &storm] {
        let bench = super::bench_with_latency("realistic:0.002").await;
        faults.iter().for_each(|fault| bench.inject(fault));
        perform(bench.apply(), 1).await;
        perform(bench.apply(), 2).await;
        assert_eq!(perform(bench.plan(), 2).await, [""; 0], "{faults:?}");
        tear_down(&bench).await;
    }
}

#[tokio::test]
#[ignore = "needs python3 with jsonschema, and Hetzner's OpenAPI document in $KHOST_SPECS"]
async fn every_request_conforms_to_the_openapi_document() {
    let bench = super::bench_with_latency("realistic:0.002").await;
    // Lost replies bring out the requests that look for a resource and for its running actions.
    bench.inject("lose-reply,method=POST,rate=0.5");
    perform(bench.apply(), 1).await;
    perform(bench.apply(), 2).await;
    tear_down(&bench).await;

    let requests = bench.requests();
    let actions: BTreeSet<&str> =
        requests.iter().filter_map(|it| Some(it["target"].as_str()?.split_once("/actions/")?.1)).collect();
    let expected = "add_service add_subnet add_target apply_to_resources assign attach attach_to_network \
                    change_ip_range change_protection change_type delete_service delete_subnet detach \
                    poweron remove_from_resources remove_target resize set_rules unassign update_service";
    assert_eq!(actions, expected.split_whitespace().collect());

    let log = std::fs::File::open(bench.file("requests.json", json!(requests).to_string())).unwrap();
    let checker = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/tools/check_openapi.py");
    let output =
        Command::new("python3").arg(checker).stdin(log).stderr(Stdio::inherit()).output().expect("python3");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
