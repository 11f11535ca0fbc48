use futures::future::join_all;
use khost_host::ErrorKind;
use serde_json::json;

use super::ground::*;

const WAIT: &str = "kubectl_wait";

fn watches(ground: &Ground, of: &str) -> usize {
    ground.requests().iter().filter(|seen| seen.uri.contains(of) && seen.uri.contains("watch=true")).count()
}

pub async fn many_waits_share_one_watch(ground: &Ground) {
    let names: Vec<String> = (0..500).map(|n| format!("c{n}")).collect();
    let maps = |state: &str| {
        names.iter().map(|name| config_map("shared", name, json!({ "state": state }))).collect()
    };
    ground.apply(namespace("shared")).await;
    let run = ground.bench.apply();
    let wait = |key: &str, names| {
        run.ok(
            WAIT,
            on_cluster(
                json!(["cm", { key: names, "namespace": "shared", "fields": { "data.state": "done" } }]),
            ),
        )
    };
    let each = join_all(names.iter().map(|name| wait("name", json!(name))));
    let make = async {
        until(|| watches(ground, "/shared/") > 0).await;
        ground.apply(maps("done")).await;
    };
    let before = ground.requests().len();
    let (each, all, ()) = tokio::join!(each, wait("names", json!(names)), make);
    assert_eq!((&each[7][0], &all[499]["metadata"]["name"]), (&all[7], &json!("c499")));
    // A server may end a watch that falls behind, which is then opened again.
    assert!(watches(ground, "/shared/") < 20);
    let reads = ground.requests().iter().skip(before).filter(|seen| !seen.write).count();
    assert!(reads <= names.len() + 100, "{reads} reads");
}

pub async fn a_timeout_says_which_objects_lack_what(ground: &Ground) {
    let taints = json!({ "spec": { "taints": [{ "key": "example.com/new", "effect": "NoSchedule" }] } });
    ground.apply(object("v1", "Node", "", "slow", taints)).await;
    let condition = |status| json!({ "status": { "conditions": [{ "type": "Ready", "status": status, "message": "no CNI" }] } });
    ground.patch("Node", "", "slow", condition("False")).await;
    let tests = |names, timeout| {
        json!(["Node", {
            "names": names, "conditions": ["Ready"], "without_taint": "example.com/new", "annotation": "a/b", "timeout": timeout,
        }])
    };
    let error = ground.error(WAIT, tests(json!(["slow", "missing"]), 1)).await;
    assert_eq!(error.kind, ErrorKind::Timeout);
    let lacks = [
        "slow has Ready=False (no CNI)",
        "lacks the annotation a/b",
        "has the taint example.com/new",
        "missing is not there",
    ];
    assert_says(&error, &lacks);

    let mend = async {
        ground.patch("Node", "", "slow", condition("True")).await;
        ground
            .patch(
                "Node",
                "",
                "slow",
                json!({ "metadata": { "annotations": { "a/b": "" } }, "spec": { "taints": null } }),
            )
            .await;
    };
    let (nodes, ()) = tokio::join!(ground.ok(WAIT, tests(json!(["slow"]), 300)), mend);
    assert_eq!(nodes[0]["metadata"]["annotations"]["a/b"], "");
    let gone = ground.ok(WAIT, json!(["Node", { "name": "slow", "deleted": true }]));
    assert_eq!(tokio::join!(gone, ground.ok("kubectl_delete", json!(["Node", "slow"]))).0, json!([]));
}

pub async fn a_plan_looks_once_and_defers_a_wait(ground: &Ground) {
    let plan = ground.bench.plan();
    let found = plan.ok(WAIT, on_cluster(json!(["ns", { "name": "default" }]))).await;
    assert_eq!(found[0]["metadata"]["name"], "default");
    plan.ok(WAIT, on_cluster(json!(["ns", { "name": "planned" }]))).await;
    assert_eq!(plan.dispatcher.report().deferred, ["wait for Namespace planned"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_wait_outlives_a_restart_of_a_real_api_server() {
    let mut ground = Ground::real(false).await;
    let run = ground.bench.apply();
    let restart = async {
        until(|| watches(&ground, "configmaps") > 0).await;
        ground.real.as_mut().unwrap().restart_api_server().await;
        ground.apply(config_map("default", "after", json!({}))).await;
    };
    let (found, ()) = tokio::join!(run.ok(WAIT, on_cluster(json!(["cm", { "name": "after" }]))), restart);
    assert_eq!(found[0]["metadata"]["name"], "after");
}
