//! A new server's host key is known before first contact, and replaced at it.

use khost_host::Value;
use serde_json::json;

use super::{assert_says, server};
use crate::support::{Bench, Run};

async fn read(run: &Run, server: &Value, path: &str) -> Value {
    run.ok("ssh_read_file", json!([server, path])).await
}

#[tokio::test]
async fn every_format_of_user_data_still_works_and_its_key_is_swapped_in_one_write() {
    let script = "#!/bin/sh\necho é > /mark\n";
    let config = "#cloud-config\nwrite_files:\n  - path: /mark\n    content: \"é\\n\"\n";
    let mime = format!(
        "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n\
         --b\nContent-Type: text/x-shellscript\n\n{script}\n--b--\n"
    );
    let large = format!("{config}#{}", "x".repeat(32_767 - config.len()));
    for user_data in [script, config, &format!("{config}...\n"), &mime, &large] {
        let bench = Bench::start().await;
        let (run, spec) =
            (bench.apply(), server("web", json!({ "user_data": user_data, "labels": { "a": "b" } })));
        let made = run.ok("create_server", spec.clone()).await;
        assert_eq!(read(&run, &made, "/mark").await, "é\n", "{user_data:.200}");
        run.finish().await;

        let labels = bench.world("servers")[0]["labels"].clone();
        assert_ne!(labels["khost/host-key"], made["labels"]["khost/host-key"]);
        assert_eq!((&labels["khost/host-key-one-time"], &labels["a"]), (&json!(null), &json!("b")));
        let (run, writes) = (bench.apply(), bench.writes());
        let again = run.ok("create_server", spec).await;
        assert_eq!(read(&run, &again, "/mark").await, "é\n");
        assert_eq!((bench.count("PUT", &format!("/servers/{}", made["id"])), bench.writes()), (1, writes));
    }
}

#[tokio::test]
async fn a_new_server_on_an_old_address_connects_and_a_changed_key_is_refused() {
    let bench = Bench::start().await;
    let run = bench.apply();
    let address = run.ok("create_primary_ip", json!([{ "name": "ip", "location": "fsn1" }])).await;
    for model in ["cx23", "cx33"] {
        let spec = json!({ "server_type": model, "primary_ipv4": address, "on_change": "replace" });
        let made = run.ok("create_server", server("web", spec)).await;
        assert_eq!(made["ipv4"], address["ip"]);
        assert_eq!(read(&run, &made, "/absent").await, json!(null));
    }
    run.finish().await;

    assert!(bench.sim().change_host_key("web"));
    let run = bench.apply();
    let found = run.ok("get_server", json!(["web"])).await;
    assert_says(&run.error("ssh_exec", json!([found, "true"])).await, &["host key", "changed"]);
}

#[tokio::test]
async fn user_data_that_leaves_no_room_for_a_key_is_accepted_and_its_server_is_not_trusted() {
    let mut noise = fastrand::Rng::with_seed(1);
    let mut user_data = "#!/bin/sh\n#".to_owned();
    user_data.extend((user_data.len()..32_768).map(|_| noise.char('!'..='~')));
    let bench = Bench::start().await;
    let run = bench.apply();
    let made = run.ok("create_server", server("web", json!({ "user_data": user_data }))).await;
    assert_says(&run.error("ssh_exec", json!([made, "true"])).await, &["host key", "no room"]);
}

#[tokio::test]
async fn a_timeout_behind_a_firewall_lists_who_may_connect() {
    let caller_ip = "203.0.113.9".parse().ok();
    let bench = Bench::start_with(khost_sim::Options { caller_ip, ..Default::default() }).await;
    let run = bench.apply();
    let rules = json!([
        { "port": "20-25", "source_ips": ["198.51.100.24"] },
        { "port": "any", "source_ips": ["192.0.2.0/24"] },
    ]);
    run.ok("create_firewall", json!([{ "name": "wall", "rules": rules }])).await;
    let mut host =
        run.ok("create_server", server("web", json!({ "firewalls": ["wall"] }))).await["ssh"].clone();
    host["connect_timeout"] = 1.into();
    assert_says(
        &run.error("ssh_exec", json!([host, "true"])).await,
        &["wall", "192.0.2.0/24, 198.51.100.24/32"],
    );
}
