//! Quorum, removal, replacement, upgrades and restores.

use UnitState::{Activating, Active, Failed};

use super::*;

fn removal() -> Value {
    json!({ "metadata": { "annotations": { "etcd.k3s.cattle.io/remove": "true" } } })
}

#[tokio::test]
async fn without_quorum_the_api_is_down_and_no_server_becomes_active() {
    let site = Site::new().await;
    let [first, second, third] = site.three_servers().await;
    site.systemctl(&third, "stop").await;
    assert_eq!((site.kube(&first).status("/readyz").await, site.ready().len()), (200, 2));
    site.systemctl(&second, "stop").await;
    assert_eq!(site.kube(&first).status("/api/v1/nodes").await, 503);
    site.systemctl(&first, "restart").await;
    assert_eq!(site.state(&first), Activating);
    site.systemctl(&third, "start").await;
    assert_eq!((site.state(&first), site.ready()), (Active, vec!["s1".into(), "s3".into()]));
    assert_eq!(site.cluster()["most_servers_down"], 3);
}

#[tokio::test]
async fn a_restarted_node_stays_ready_on_an_old_heartbeat_until_it_reports() {
    let site = Site::with_latency("none,node_lost=1h").await;
    let first = site.found(json!({})).await;
    let (agent, kube) = (site.agent("a1", &first, json!({})).await, site.kube(&first));
    let ready = async || condition(&kube.get("/api/v1/nodes/a1").await, "Ready");
    let before = ready().await;
    site.systemctl(&agent, "stop").await;
    assert_eq!(ready().await, before);
    site.systemctl(&agent, "start").await;
    assert!(ready().await["lastHeartbeatTime"].as_str() > before["lastHeartbeatTime"].as_str());
    site.destroy(&agent).await;
    site.cloud.skip(3601);
    assert_eq!(ready().await["status"], "Unknown");
}

#[tokio::test]
async fn a_rebuilt_server_joins_only_once_its_old_member_is_gone() {
    let site = Site::new().await;
    let [first, second, _] = site.three_servers().await;
    let agent = site.agent("a1", &first, json!({})).await;
    site.destroy(&first).await;
    site.systemctl(&agent, "restart").await;
    assert_eq!(site.ready(), ["a1", "s2", "s3"]);
    let rebuilt = site.server("s1", &second, json!({})).await;
    site.assert_stuck(&rebuilt, Activating, "duplicate node name found").await;
    site.kube(&second).delete("/api/v1/nodes/s1").await;
    assert_eq!((site.ready().len(), &site.cluster()["etcd_members"]), (4, &json!(["s2", "s3", "s1"])));
}

#[tokio::test]
async fn a_rebuilt_agent_is_refused_until_its_old_password_is_gone() {
    let site = Site::new().await;
    let first = site.found(json!({})).await;
    site.destroy(&site.agent("a1", &first, json!({})).await).await;
    site.assert_stuck(&site.agent("a1", &first, json!({})).await, Activating, "Node password rejected").await;
    site.kube(&first).delete("/api/v1/namespaces/kube-system/secrets/a1.node-password.k3s").await;
    assert_eq!(site.ready(), ["a1", "s1"]);
}

#[tokio::test]
async fn removals_that_would_end_the_cluster_are_not_made() {
    let site = Site::new().await;
    let [first, second, third] = site.three_servers().await;
    let kube = site.kube(&first);
    site.destroy(&third).await;
    kube.ok(MERGE, "/api/v1/nodes/s2", removal()).await;
    assert_eq!(site.cluster()["etcd_members"], json!(["s1", "s2", "s3"]));
    kube.ok(MERGE, "/api/v1/nodes/s3", removal()).await;
    assert_eq!(site.kube(&second).status("/readyz").await, 503);
    kube.ok(MERGE, "/api/v1/nodes/s1", removal()).await;
    assert_eq!(site.cluster()["etcd_members"], json!(["s1"]));
    let annotations = kube.get("/api/v1/nodes/s2").await["metadata"]["annotations"].take();
    assert!(annotations["etcd.k3s.cattle.io/removed-node-name"].as_str().unwrap().starts_with("s2-"));
}

#[tokio::test]
async fn removed_members_that_restart_join_again_or_found_a_new_cluster() {
    let site = Site::new().await;
    let [first, second, third] = site.three_servers().await;
    let kube = site.kube(&third);
    for (node, path) in [(&second, "/api/v1/nodes/s2"), (&first, "/api/v1/nodes/s1")] {
        kube.ok(MERGE, path, removal()).await;
        site.systemctl(node, "restart").await;
    }
    let members: Value = site.clusters().iter().map(|it| it["etcd_members"].clone()).collect();
    assert_eq!(members, json!([["s3", "s2"], ["s1"]]));
}

#[tokio::test]
async fn versions_must_keep_their_order() {
    let site = Site::new().await;
    let first = site.found(json!({})).await;
    let agent = site.agent("a1", &first, json!({})).await;
    let upgrade = async |node, version| {
        site.install(node, version).await;
        site.systemctl(node, "restart").await;
    };
    upgrade(&agent, "v1.37.2+k3s1").await;
    assert_eq!(site.ready(), ["s1"]);
    for refused in ["v1.35.1+k3s1", "v1.38.1+k3s1"] {
        upgrade(&first, refused).await;
        site.assert_stuck(&first, Failed, &format!("skew: {refused}")).await;
    }
    upgrade(&first, "v1.37.2+k3s1").await;
    assert_eq!((site.ready().len(), &site.cluster()["nodes"][1]["version"]), (2, &json!("v1.37.2+k3s1")));
}

#[tokio::test]
async fn a_fault_keeps_a_node_unready_for_one_start() {
    let site = Site::new().await;
    site.cloud.inject("not-ready,host=a1,target=v1.36.*,nth=2");
    let agent = site.agent("a1", &site.found(json!({})).await, json!({})).await;
    for ready in [2, 1, 2] {
        assert_eq!(site.ready().len(), ready);
        site.systemctl(&agent, "restart").await;
    }
}

async fn refusal(site: &Site, node: &Node, command: &str) -> String {
    let output = site.run(node, command).await;
    assert_eq!(output.status, 1, "{command}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn a_snapshot_and_its_token_bring_the_cluster_back_on_a_new_machine() {
    let site = Site::new().await;
    let (first, maps) = (site.found(json!({})).await, "/api/v1/namespaces/default/configmaps");
    site.agent("a1", &first, json!({})).await;
    site.kube(&first).ok("POST", maps, named("before", json!({}))).await;
    assert!(refusal(&site, &first, "k3s etcd-snapshot save --dir /backup").await.contains("no such file"));
    site.sh(&first, "mkdir /backup; k3s etcd-snapshot save --name b --dir /backup --etcd-s3=false").await;
    site.kube(&first).ok("POST", maps, named("after", json!({}))).await;
    let snapshot = site.on(&first, |machine| machine.read(&machine.files_under("/backup")[0])).unwrap();
    let authority = site.cluster()["ca_fingerprint"].take();
    site.destroy(&first).await;
    assert!(site.clusters().is_empty());

    let rebuilt = site.blank("s1", "k3s").await;
    assert_eq!(rebuilt.private, first.private);
    site.install(&rebuilt, VERSION).await;
    site.on(&rebuilt, |machine| machine.write("/snapshot", snapshot, 0o600));
    let restore = "k3s server --cluster-reset --cluster-reset-restore-path=/snapshot";
    for (extra, complaint) in [
        (json!({ "token": null }), "please pass --token"),
        (json!({ "token": "other" }), "different token"),
        (json!({ "server": first.url() }), "while server URL is set"),
        (json!({ "etcd-s3": true }), "from S3"),
    ] {
        site.configure(&rebuilt, extra);
        assert!(refusal(&site, &rebuilt, restore).await.contains(complaint), "{complaint}");
    }
    site.sh(&rebuilt, &format!("{restore} --etcd-s3=false")).await;
    site.restart(&rebuilt, json!({})).await;
    assert_eq!(site.cluster()["ca_fingerprint"], authority);
    assert_eq!([site.has("ConfigMap/before"), site.has("ConfigMap/after")], [true, false]);
    assert_eq!(site.ready(), ["a1", "s1"]);
}

#[tokio::test]
async fn snapshots_are_listed_pruned_and_deleted() {
    let site = Site::new().await;
    let first = site.found(json!({})).await;
    for name in ["daily", "daily", "daily", "kept"] {
        site.sh(&first, &format!("k3s etcd-snapshot save --name {name}")).await;
        site.cloud.skip(1);
    }
    let names = async || -> Vec<String> {
        let table = site.sh(&first, "k3s etcd-snapshot ls").await;
        table.lines().skip(1).map(|row| row.split(' ').next().unwrap().into()).collect()
    };
    let all = names().await;
    site.sh(&first, "k3s etcd-snapshot prune --name daily --snapshot-retention 2").await;
    site.sh(&first, &format!("k3s etcd-snapshot delete {}", all[2])).await;
    assert_eq!(names().await, [all[1].as_str(), &all[3]]);
}

#[tokio::test]
async fn a_reset_recovers_from_lost_quorum_once() {
    let site = Site::new().await;
    let [first, second, third] = site.three_servers().await;
    site.destroy(&second).await;
    site.destroy(&third).await;
    let reset = "k3s server --cluster-reset";
    assert!(refusal(&site, &first, reset).await.contains("already in use"));
    site.systemctl(&first, "stop").await;
    site.sh(&first, reset).await;
    assert!(refusal(&site, &first, reset).await.contains("previously reset"));
    site.systemctl(&first, "start").await;
    assert_eq!((site.ready(), &site.cluster()["etcd_members"]), (vec!["s1".into()], &json!(["s1"])));
}
