//! The one test that meets the real Hetzner Cloud. It orders three small servers, which are billed by the hour.

use crate::support::Operator;

#[tokio::test]
#[ignore = "needs KHOST_LIVE_HCLOUD_TOKEN, and costs money"]
async fn live_hetzner_cluster_is_created_checked_and_destroyed() {
    // Not HCLOUD_TOKEN, so that a token which happens to be set is never spent.
    let token = std::env::var("KHOST_LIVE_HCLOUD_TOKEN")
        .expect("KHOST_LIVE_HCLOUD_TOKEN holds a token of a spare project");
    let mut me = Operator::new();
    me.env.remove("KHOST_PROXY");
    me.env.insert("HCLOUD_TOKEN".into(), token);
    let name = format!("live-{}", khost_host::random_hex(3));
    println!("If this is interrupted: khost destroy hetzner_k3s.rhai --set name={name}");
    let params = format!("name: {name}");
    let flow = async |verb, rest| me.flow(verb, "hetzner_k3s.rhai", &params, rest).await;

    // Nothing is asserted until the servers are gone.
    let created = flow("run", "").await;
    let status = me.khost(&format!("status {name} --json")).await;
    let planned = flow("plan", "--detailed-exitcode").await;
    let destroyed = flow("destroy", "--yes").await;
    let left = flow("plan", "--destroy").await;

    destroyed.ok();
    created.ok();
    let nodes = status.ok().json()["nodes"].as_array().unwrap().clone();
    assert!(nodes.len() == 3 && nodes.iter().all(|node| node["status"] == "Ready"), "{nodes:?}");
    planned.ok();
    assert_eq!(left.ok().changes(), [""; 0]);
}
