use khost_host::ErrorKind;
use serde_json::json;

use super::ground::*;

fn inject(ground: &Ground, fault: &str) {
    ground.bench.sim().inject(format!("{fault},service=kube").parse().unwrap());
}

#[tokio::test]
async fn an_apply_gets_through_errors_dropped_requests_and_lost_replies() {
    let ground = Ground::simulated().await;
    for (seed, effect) in ["fail=500", "fail=503", "fail=429", "drop", "lose-reply"].iter().enumerate() {
        inject(&ground, &format!("{effect},rate=0.03,seed={seed}"));
    }
    let given = |count: usize| {
        let maps: Vec<_> =
            (0..count).map(|n| config_map("storm", &format!("c{n}"), json!({ "a": "b" }))).collect();
        json!([[maps, namespace("storm")], { "inventory": "storm" }])
    };
    assert_eq!(ground.changes("kubectl_apply", given(20)).await.len(), 21);
    ground.ok("kubectl_apply", given(10)).await;
    ground.bench.sim().clear_faults();
    ground.assert_settled("kubectl_apply", given(10)).await;
    assert!(ground.get("cm", "storm", "c10").await.is_null());
}

#[tokio::test]
async fn a_json_patch_whose_reply_is_lost_is_not_sent_again() {
    let ground = Ground::simulated().await;
    ground
        .apply(object("v1", "ConfigMap", "default", "c", json!({ "metadata": { "finalizers": ["a.io/a"] } })))
        .await;
    inject(&ground, "lose-reply,write");
    let append = json!([{ "op": "add", "path": "/metadata/finalizers/-", "value": "a.io/b" }]);
    let error = ground.error("kubectl_patch", json!(["cm", "c", append, { "type": "json" }])).await;
    assert_eq!(error.kind, ErrorKind::Unreachable);
    assert_eq!(ground.get("cm", "default", "c").await["metadata"]["finalizers"], json!(["a.io/a", "a.io/b"]));
}
