//! What a server is made with, and what happens when its script changes.

use std::io::Read;

use khost_host::{Value, unknown};
use serde_json::json;

use super::{PUBLIC_KEY, assert_says, create_servers, network, server};
use crate::support::Bench;

#[tokio::test]
async fn a_plan_on_nothing_lists_and_prices_what_the_run_then_makes() {
    let bench = Bench::start().await;
    let script = async |run: crate::support::Run| {
        let net = run.ok("create_network", network()).await;
        let servers = create_servers(&run, 2, |_| json!({ "network": net })).await;
        let rules = json!([{ "port": 22, "source_ips": [servers[0]["ipv4"]] }]);
        run.ok("create_firewall", json!([{ "name": "wall", "rules": rules }])).await;
        let charges = run.dispatcher.report().charges;
        let mut changes = run.finish().await;
        changes.sort();
        (changes, charges, servers[0].clone())
    };
    let (planned, cost, foreseen) = script(bench.plan()).await;
    assert_eq!(bench.writes(), 0);
    assert!(unknown::within(&foreseen["ipv4"]) && unknown::within(&foreseen["private_ip"]));
    assert_eq!((planned.len(), cost.len(), &foreseen["arch"]), (6, 4, &json!("x86")), "{planned:?}");

    let (made, billed, real) = script(bench.apply()).await;
    assert_eq!((made, &billed), (planned, &cost));
    let (later, billed, seen) = script(bench.plan()).await;
    assert_eq!((later, billed, &seen["ipv4"]), (vec![], cost, &real["ipv4"]));
}

#[tokio::test]
async fn a_change_that_needs_a_new_server_is_refused_kept_or_replaced_as_told() {
    let bench = Bench::start().await;
    let old = bench.once("create_server", server("web", json!({ "user_data": "#!/bin/sh\ntrue" }))).await;
    let changed = |policy: &str| server("web", json!({ "server_type": "cx33", "on_change": policy }));
    let error = bench.apply().error("create_server", changed("refuse")).await;
    assert_says(&error, &["server_type is cx23", "user_data", "on_change"]);
    assert_eq!(bench.once("create_server", changed("keep")).await["server_type"], "cx23");

    let typo = server("web", json!({ "server_type": "cx3e", "on_change": "replace" }));
    assert_says(&bench.apply().error("create_server", typo).await, &["no server type"]);
    assert_eq!(bench.world("servers")[0]["id"], old["id"]);

    for run in [Bench::plan, Bench::apply] {
        let run = run(&bench);
        assert_eq!(run.ok("create_server", changed("replace")).await["server_type"], "cx33");
        assert_eq!(run.finish().await, ["delete server web", "create server web"]);
    }
    assert_eq!(bench.once("delete_server", json!([old])).await["changed"], false);
}

#[tokio::test]
async fn growing_past_a_full_placement_group_moves_no_server() {
    let bench = Bench::start().await;
    let grow = async |count| {
        let run = bench.apply();
        for group in 0..usize::div_ceil(count, 10) {
            run.ok("create_placement_group", json!([{ "name": format!("g-{group}") }])).await;
        }
        create_servers(&run, count, |n| json!({ "placement_group": format!("g-{}", n / 10) })).await
    };
    let (before, after) = (grow(10).await, grow(25).await);
    assert!(before.iter().zip(&after).all(|(old, new)| old["id"] == new["id"] && new["changed"] == false));
    let groups = bench.once("list_placement_groups", json!([])).await;
    let sizes: Vec<_> =
        groups.as_array().unwrap().iter().map(|it| it["servers"].as_array().unwrap().len()).collect();
    assert_eq!(sizes, [10, 10, 5]);
}

#[tokio::test]
async fn a_key_under_another_name_is_reused_and_survives_destroy() {
    let bench = Bench::start().await;
    bench.by_hand("ssh_keys", json!({ "name": "laptop", "public_key": PUBLIC_KEY })).await;
    let run = bench.apply();
    let key = run.ok("create_ssh_key", json!([{ "name": "admin", "public_key": PUBLIC_KEY }])).await;
    assert_eq!((&key["name"], &key["changed"]), (&json!("laptop"), &json!(false)));
    let file = bench.file("id.pub", format!("\u{feff}{PUBLIC_KEY}\r\n"));
    run.ok("create_server", server("web", json!({ "ssh_keys": ["admin", key, file, PUBLIC_KEY] }))).await;
    run.finish().await;
    let order =
        bench.requests().into_iter().find(|entry| entry["method"] == "POST" && entry["target"] == "/servers");
    assert_eq!(order.unwrap()["body"]["ssh_keys"], json!(["khost-test", "laptop"]));

    bench.destroy().await.unwrap();
    let keys: Vec<Value> = bench.world("ssh_keys").iter().map(|key| key["name"].clone()).collect();
    assert_eq!(keys, ["laptop"]);
}

#[tokio::test]
async fn user_data_of_exactly_the_limit_is_accepted() {
    let bench = Bench::start().await;
    let padded = |start: &str| format!("{start}{}", "x".repeat(32_768 - start.len()));
    let (talos, config) = (padded("version: v1alpha1\n#"), padded("#cloud-config\npackages: [a]\n#"));
    bench.once("create_server", server("talos", json!({ "user_data": talos }))).await;
    bench.once("create_server", server("linux", json!({ "user_data": config }))).await;

    let orders: Vec<Value> = bench
        .requests()
        .into_iter()
        .filter(|it| it["method"] == "POST" && it["target"] == "/servers")
        .collect();
    let [as_given, packed] = [0, 1].map(|index| orders[index]["body"]["user_data"].as_str().unwrap());
    assert_eq!(as_given, talos);
    let (packed, mut text) = (data_encoding::BASE64.decode(packed.as_bytes()).unwrap(), String::new());
    flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut text).unwrap();
    assert!(text.starts_with(&config) && text.contains("PRIVATE KEY"));
}

#[tokio::test]
async fn the_token_is_in_no_request_body_or_event() {
    let bench = Bench::start().await;
    let (run, token) = (bench.apply(), bench.env.get("HCLOUD_TOKEN").unwrap());
    run.ok("create_server", server("web", json!({}))).await;
    run.ok("log", json!([run.ok("hetzner_token", json!([])).await])).await;
    let shown =
        format!("{:?} {:?} {:?}", run.recorder.events.lock(), bench.requests(), bench.world("servers"));
    assert!(shown.contains("[secret]") && !shown.contains(token));
}

#[tokio::test]
async fn a_server_that_could_be_given_no_host_key_is_not_trusted_on_first_use() {
    let bench = Bench::start().await;
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(32_700).collect();
    let run = bench.apply();
    for (name, user_data) in [("full", format!("#cloud-config\n#{noise}")), ("foreign", "hello".to_owned())] {
        let made = run.ok("create_server", server(name, json!({ "user_data": user_data }))).await;
        assert_says(&run.error("ssh_exec", json!([made, "true"])).await, &["cannot be checked", "host_key"]);
    }
    assert!(bench.world("log").iter().all(|entry| entry["service"] != "ssh"));
}
