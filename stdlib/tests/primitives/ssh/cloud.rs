//! First logins to simulated cloud servers.

use std::sync::Arc;

use khost_host::{ErrorKind, Result};
use khost_sim::Options;
use khost_stdlib::ssh::{CloudServer, OneTimeKey};
use serde_json::{Value, json};

use super::{assert_says, attended, inject, logged, on_node, probe, ssh_log, writes};
use crate::support::{Bench, Run};

const ONE_TIME_KEY: &str = "/etc/ssh/ssh_host_ecdsa_key";

async fn server(run: &Run, mut spec: Value) -> Value {
    let usual = json!({ "name": "web", "server_type": "cx23", "image": "ubuntu-24.04", "location": "fsn1" });
    spec.as_object_mut().unwrap().extend(usual.as_object().unwrap().clone());
    run.ok("create_server", json!([spec])).await
}

/// A whole run that makes sure of the server and runs a command on it.
async fn log_in(run: Run) -> Result<Value> {
    let outcome = run.call("ssh_exec", probe(server(&run, json!({})).await)).await;
    run.finish().await;
    outcome
}

fn labels(bench: &Bench) -> Value {
    bench.sim().show()["servers"][0]["labels"].clone()
}

fn with(host: &Value, key: &str, value: impl Into<Value>) -> Value {
    let mut host = host["ssh"].clone();
    host[key] = value.into();
    host
}

#[tokio::test]
async fn the_first_command_waits_for_the_boot_and_the_key_is_replaced_once() {
    let latency = "none,boot=300ms,cloud_init=300ms".parse().unwrap();
    let bench = Bench::start_with(Options { latency, ..Options::default() }).await;
    let run = bench.apply();
    let (web, first) = (server(&run, json!({})).await, labels(&bench));
    let finished = || run.ok("ssh_read_file", json!([web, "/var/lib/cloud/instance/boot-finished"]));
    assert_eq!(futures::future::join_all((0..5).map(|_| finished())).await, [""; 5]);
    run.finish().await;
    assert!(labels(&bench) != first && !on_node(&bench, "web", |node| node.exists(ONE_TIME_KEY)));
    assert_eq!(writes(&bench), 2);

    log_in(bench.apply()).await.unwrap();
    assert_eq!(writes(&bench), 2);
}

#[tokio::test]
async fn a_plan_replaces_no_key_and_waits_for_no_boot() {
    for (latency, is_deferred) in
        [("none,boot=3600s", true), ("none,cloud_init=3600s", true), ("none", false)]
    {
        let latency = latency.parse().unwrap();
        let bench = Bench::start_with(Options { latency, ..Options::default() }).await;
        let run = bench.apply();
        server(&run, json!({})).await;
        run.finish().await;
        let before = labels(&bench);
        assert_eq!(log_in(bench.plan()).await.unwrap()["status"] != 0, is_deferred);
        assert_eq!((labels(&bench), writes(&bench)), (before, 0));
    }
}

#[tokio::test]
async fn a_key_replacement_that_is_killed_at_any_write_is_finished_by_the_next_run() {
    for fault in ["hold-before", "hold-after"] {
        for nth in 1..=3 {
            let bench = Bench::start().await;
            let run = bench.apply();
            let (web, first) = (server(&run, json!({})).await, labels(&bench));
            inject(&bench, &format!("{fault},write,nth={nth}"));
            tokio::select! {
                outcome = run.call("ssh_exec", probe(web)) => panic!("there is no write {nth}: {outcome:?}"),
                _ = bench.sim().held() => {}
            }
            run.finish().await;

            log_in(bench.apply()).await.unwrap();
            assert_ne!(labels(&bench), first, "{fault} {nth}");
            let kinds: Vec<String> = on_node(&bench, "web", |node| node.host_keys())
                .iter()
                .map(|key| key.algorithm().to_string())
                .collect();
            assert_eq!(kinds, ["ssh-ed25519"], "{fault} {nth}");
        }
    }
}

#[tokio::test]
async fn a_new_server_on_an_old_address_connects_and_a_changed_key_is_refused_before_any_command() {
    let bench = Bench::start().await;
    let run = bench.apply();
    let mut addresses = Vec::new();
    for _ in 0..2 {
        run.ok("delete_server", json!(["web"])).await;
        let web = server(&run, json!({})).await;
        run.ok("ssh_exec", probe(web.clone())).await;
        addresses.push(web["ipv4"].clone());
    }
    run.finish().await;
    assert_eq!(addresses[0], addresses[1]);

    let commands = ssh_log(&bench).len();
    assert!(bench.sim().change_host_key("web"));
    let error = log_in(bench.apply()).await.unwrap_err();
    assert_eq!((error.kind, ssh_log(&bench).len()), (ErrorKind::Refused, commands));
    assert_says(&error, "has changed");
}

#[tokio::test]
async fn a_failed_cloud_init_is_reported_with_its_log_on_every_run_and_a_warning_stops_nothing() {
    let bench = Bench::start().await;
    let spec = json!({ "user_data": "#cloud-config\nruncmd: ['echo no such mirror; false']\n" });
    for _ in 0..2 {
        let run = bench.apply();
        let error = run.error("ssh_exec", probe(server(&run, spec.clone()).await)).await;
        assert_says(&error, "cloud-init failed on web");
        assert_says(&error, "no such mirror");
        run.finish().await;
    }

    let bench = Bench::start().await;
    let run = bench.apply();
    run.ok("ssh_exec", probe(server(&run, json!({ "user_data": "#cloud-config\npakages: [a]\n" })).await))
        .await;
    assert!(logged(&run).iter().any(|line| line.contains("with warnings")), "{:?}", logged(&run));
}

#[tokio::test]
async fn a_late_private_interface_is_awaited_and_an_absent_one_fails_by_the_deadline() {
    for (fault, timeout, appears) in [("slow=300ms", 600.0, true), ("fail", 0.1, false)] {
        let bench = Bench::start().await;
        inject(&bench, &format!("{fault},service=node,method=nic"));
        let run = bench.apply();
        let network = run.ok("create_network", json!([{ "name": "net", "ip_range": "10.0.0.0/16" }])).await;
        let web = server(&run, json!({ "network": network })).await;
        match run.call("ssh_wait_interface", json!([web, web["private_ip"], { "timeout": timeout }])).await {
            Ok(name) => {
                let facts = run.ok("ssh_facts", json!([web])).await;
                assert!(appears && name != facts["default_interface"]);
                assert_eq!(
                    facts["interfaces"][1],
                    json!({ "name": name, "mac": web["private_mac"], "addresses": [web["private_ip"]] })
                );
            }
            Err(error) => {
                assert!(!appears && error.message.contains(web["ipv4"].as_str().unwrap()), "{error}")
            }
        }
    }
}

#[tokio::test]
async fn refusal_silence_and_denial_are_told_apart_and_a_colleague_gets_in_with_their_own_key() {
    let bench = Bench::start().await;
    let run = bench.apply();
    let web = server(&run, json!({})).await;
    let (private, public) = {
        let key = OneTimeKey::generate().unwrap();
        (key.private_key().to_owned(), key.cloud_config()["ssh_keys"]["ecdsa_public"].clone())
    };
    run.ok("ssh_authorized_keys", json!([web, [public]])).await;
    let error = run.error("ssh_exec", probe(with(&web, "port", 2222))).await;
    assert_eq!(error.kind, ErrorKind::Unreachable);
    assert_says(&error, "was refused");
    run.finish().await;

    let colleague = bench.env.iter().filter(|(name, _)| *name != "HOME");
    let colleague = colleague.fold(Bench::bare(), |colleague, (name, value)| colleague.with(name, value));
    assert_says(&log_in(colleague.apply()).await.unwrap_err(), "access denied for root");
    colleague.file(".ssh/id_ecdsa", private);
    log_in(colleague.apply()).await.unwrap();

    let run = bench.apply();
    let closed = run.ok("create_firewall", json!([{ "name": "closed", "rules": [] }])).await;
    let web = server(&run, json!({ "firewalls": [closed] })).await;
    let error = run.error("ssh_exec", probe(with(&web, "connect_timeout", 0.2))).await;
    assert_says(&error, "timed out");
    assert_says(&error, "closed");
}

#[tokio::test]
async fn a_server_with_no_room_for_a_key_is_refused_unless_its_key_is_given() {
    let bench = Bench::start().await;
    let (run, ssh, _) = attended(&bench, None);
    let web = json!({ "ssh": ssh.register_server(CloudServer {
        id: "test:1".into(),
        name: "web".into(),
        address: "192.0.2.10".into(),
        fingerprint: CloudServer::NO_KEY.into(),
        one_time: false,
        await_cloud_init: false,
        timeout_hint: None,
        record: Arc::new(|_, _| panic!("there is no key to replace")),
    }) });
    assert_says(&run.error("ssh_exec", probe(web.clone())).await, "cannot be checked");
    let key = on_node(&bench, "192.0.2.10", |node| node.read_text("/etc/ssh/ssh_host_ecdsa_key.pub"));
    run.ok("ssh_exec", probe(with(&web, "host_key", key))).await;
}
