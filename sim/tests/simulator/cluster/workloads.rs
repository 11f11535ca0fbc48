//! Scheduling, rollouts and eviction.

use super::*;

const APPS: &str = "/apis/apps/v1/namespaces/default";
const PODS: &str = "/api/v1/namespaces/default/pods";

#[tokio::test]
async fn pods_wait_for_a_node_whose_taints_and_labels_suit_them() {
    let site = Site::new().await;
    let first = site.found(json!({ "node-taint": ["CriticalAddonsOnly=true:NoExecute"] })).await;
    let kube = site.kube(&first);
    let web = deployment("web", 2, json!({ "nodeSelector": { "pool": "web" } }));
    kube.ok("POST", &format!("{APPS}/deployments"), web).await;
    assert_eq!((kube.available("kube-system", "coredns").await, site.has("Service/traefik")), (1, false));
    site.agent("a1", &first, json!({})).await;
    assert_eq!((kube.available("default", "web").await, site.has("Service/traefik")), (0, true));
    kube.ok(MERGE, "/api/v1/nodes/a1", json!({ "metadata": { "labels": { "pool": "web" } } })).await;
    assert_eq!(kube.available("default", "web").await, 2);
}

#[tokio::test]
async fn a_rollout_keeps_old_pods_until_new_ones_can_start() {
    let site = Site::new().await;
    let kube = site.kube(&site.found(json!({})).await);
    let path = format!("{APPS}/deployments/web?fieldManager=test");
    let counts = async || {
        let status = kube.get(&path).await["status"].take();
        ["observedGeneration", "replicas", "updatedReplicas", "availableReplicas"]
            .map(|it| status[it].as_u64().unwrap())
    };
    let needy = json!([{ "name": "main", "env": [{ "name": "A", "valueFrom": { "secretKeyRef": { "name": "s", "key": "k" } } }] }]);
    kube.ok(APPLY, &path, deployment("web", 2, json!({}))).await;
    kube.ok(APPLY, &path, deployment("web", 2, json!({ "containers": needy }))).await;
    assert_eq!(counts().await, [2, 4, 2, 2]);
    kube.ok("POST", "/api/v1/namespaces/default/secrets", named("s", json!({ "stringData": { "k": "v" } })))
        .await;
    assert_eq!(counts().await, [2, 2, 2, 2]);
    kube.delete(&path).await;
    assert!(kube.items(PODS).await.is_empty());
}

#[tokio::test]
async fn a_daemon_set_counts_a_dead_node_until_it_is_deleted() {
    let site = Site::new().await;
    let first = site.found(json!({})).await;
    let kube = site.kube(&first);
    let set = merged(
        deployment("logs", 1, json!({})),
        json!({ "kind": "DaemonSet", "spec": { "replicas": null } }),
    );
    kube.ok("POST", &format!("{APPS}/daemonsets"), set).await;
    let counts = async || {
        let status = kube.get(&format!("{APPS}/daemonsets/logs")).await["status"].take();
        ["desiredNumberScheduled", "numberReady"].map(|it| status[it].as_u64().unwrap())
    };
    let agent = site.agent("a1", &first, json!({})).await;
    assert_eq!(counts().await, [2, 2]);
    site.destroy(&agent).await;
    assert_eq!(counts().await, [2, 1]);
    kube.delete("/api/v1/nodes/a1").await;
    assert_eq!(counts().await, [1, 1]);
}

#[tokio::test]
async fn a_budget_blocks_eviction_until_a_replacement_is_ready() {
    let site = Site::new().await;
    let first = site.found(json!({})).await;
    let kube = site.kube(&first);
    kube.ok("POST", &format!("{APPS}/deployments"), deployment("web", 2, json!({}))).await;
    let budget =
        json!({ "spec": { "maxUnavailable": "50%", "selector": { "matchLabels": { "app": "web" } } } });
    kube.ok("POST", "/apis/policy/v1/namespaces/default/poddisruptionbudgets", named("keep", budget)).await;
    kube.ok(MERGE, "/api/v1/nodes/s1", json!({ "spec": { "unschedulable": true } })).await;
    let on_server = format!("{PODS}?fieldSelector=spec.nodeName=s1");
    let evict = async || {
        let name = kube.items(&on_server).await[0]["metadata"]["name"].as_str().unwrap().to_string();
        kube.send("POST", &format!("{PODS}/{name}/eviction"), named(&name, json!({}))).await
    };
    assert_eq!(evict().await.0, 201);
    let (status, refusal) = evict().await;
    assert!(status == 429 && refusal["details"]["causes"].to_string().contains("keep"), "{refusal}");
    site.agent("a1", &first, json!({})).await;
    assert_eq!(evict().await.0, 201);
    assert_eq!((kube.items(&on_server).await.len(), kube.available("default", "web").await), (0, 2));
}

#[tokio::test]
async fn a_pod_that_names_an_absent_or_expelling_node_stays_pending() {
    let site = Site::new().await;
    let kube = site.kube(&site.found(json!({ "node-taint": ["keep=out:NoExecute"] })).await);
    for node in ["absent", "s1"] {
        kube.ok("POST", &format!("{APPS}/deployments"), deployment(node, 1, json!({ "nodeName": node })))
            .await;
    }
    let phases: Vec<Value> = kube.items(PODS).await.iter().map(|it| it["status"]["phase"].clone()).collect();
    assert_eq!(phases, ["Pending", "Pending"]);
}
