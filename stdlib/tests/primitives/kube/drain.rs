use khost_host::Value;
use serde_json::json;

use super::ground::*;

const DRAIN: &str = "kubectl_drain";

fn ready(status: &str) -> Value {
    json!({ "status": { "conditions": [{ "type": "Ready", "status": status }] } })
}

/// A ready node with running pods, in a namespace of the same name. With no grace period, they end with no kubelet.
async fn populate(ground: &Ground, node: &str, pods: &[(&str, Value)]) {
    let spec = json!({ "nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{ "name": "a", "image": "a" }] });
    let mut objects = vec![namespace(node), object("v1", "Node", "", node, json!({}))];
    objects.extend(pods.iter().map(|(name, metadata)| {
        object("v1", "Pod", node, name, json!({ "metadata": metadata, "spec": spec }))
    }));
    ground.apply(json!(objects)).await;
    ground.patch("Node", "", node, ready("True")).await;
    for (name, _) in pods {
        let mut running = ready("True");
        running["status"]["phase"] = "Running".into();
        ground.patch("Pod", node, name, running).await;
    }
}

async fn is_cordoned(ground: &Ground, node: &str) -> bool {
    ground.get("Node", "", node).await["spec"]["unschedulable"] == true
}

pub async fn a_drain_evicts_all_but_daemon_set_and_static_pods(ground: &Ground) {
    let owner =
        json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true });
    let mirror = json!({ "annotations": { "kubernetes.io/config.mirror": "1" } });
    populate(
        ground,
        "n1",
        &[("app", json!({})), ("daemon", json!({ "ownerReferences": [owner] })), ("static", mirror)],
    )
    .await;
    populate(ground, "n2", &[("app", json!({}))]).await;
    let arguments = json!([["n1", "n2", "absent"]]);
    let changes = ground.changes(DRAIN, arguments.clone()).await;
    assert_eq!(changes, ["update Node n1", "update Node n2", "update Pod n1/app", "update Pod n2/app"]);
    let left = ground.ok("kubectl_list", json!(["pods", { "field_selector": "spec.nodeName=n1" }])).await;
    let left: Vec<_> =
        left.as_array().unwrap().iter().filter(|pod| pod["metadata"]["namespace"] == "n1").collect();
    assert_eq!(left.iter().map(|pod| &pod["metadata"]["name"]).collect::<Vec<_>>(), ["daemon", "static"]);
    assert!(is_cordoned(ground, "n1").await);
    ground.assert_settled(DRAIN, arguments).await;
}

pub async fn a_blocking_budget_is_named_and_the_node_is_uncordoned(ground: &Ground) {
    populate(ground, "n3", &[("db", json!({ "labels": { "app": "db" } }))]).await;
    let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "db" } } });
    ground.apply(object("policy/v1", "PodDisruptionBudget", "n3", "keep-db", json!({ "spec": spec }))).await;
    ground
        .ok("kubectl_wait", json!(["pdb", { "namespace": "n3", "fields": { "status.currentHealthy": 1 } }]))
        .await;

    assert_says(&ground.error(DRAIN, json!(["n3", { "timeout": 0.3 }])).await, &["n3/db", "keep-db"]);
    assert!(!is_cordoned(ground, "n3").await);
    ground.patch("Node", "", "n3", json!({ "spec": { "unschedulable": true } })).await;
    ground.error(DRAIN, json!(["n3", { "timeout": 0.3 }])).await;
    assert!(is_cordoned(ground, "n3").await);

    let before = ground.writes();
    let relax = async {
        until(|| ground.writes() > before).await;
        ground.ok("kubectl_delete", json!(["pdb", "keep-db", { "namespace": "n3" }])).await;
    };
    tokio::join!(ground.ok(DRAIN, json!(["n3"])), relax);
    assert!(ground.get("Pod", "n3", "db").await.is_null());
}

pub async fn pods_are_awaited_only_while_their_node_is_ready(ground: &Ground) {
    populate(ground, "n4", &[("stuck", json!({ "finalizers": ["example.com/hold"] }))]).await;
    assert_says(&ground.error(DRAIN, json!(["n4", { "timeout": 1 }])).await, &["n4/stuck is still there"]);
    tokio::join!(ground.ok(DRAIN, json!(["n4"])), ground.patch("Node", "", "n4", ready("Unknown")));
    assert!(is_cordoned(ground, "n4").await && !ground.get("Pod", "n4", "stuck").await.is_null());
}
