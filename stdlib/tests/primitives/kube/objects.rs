use khost_host::ErrorKind;
use serde_json::json;

use super::ground::*;
use super::prune::refusing;

pub async fn kinds_are_found_as_kubectl_finds_them(ground: &Ground) {
    let role = |name, team| {
        object(
            "rbac.authorization.k8s.io/v1",
            "Role",
            "default",
            name,
            json!({ "metadata": { "labels": { "team": team } } }),
        )
    };
    ground.apply(json!([role("red", "a"), role("blue", "b")])).await;
    for kind in
        ["Role", "role", "roles", "roles.rbac.authorization.k8s.io", "roles.v1.rbac.authorization.k8s.io"]
    {
        let found = ground.ok("kubectl_list", json!([kind, { "selector": "team in (b, c)" }])).await;
        assert_eq!(found, json!([ground.get(kind, "default", "blue").await]), "{kind}");
    }
    assert!(ground.get("Role", "default", "green").await.is_null());
    assert_says(&ground.error("kubectl_list", json!(["Nodde"])).await, &["did you mean `Node`?"]);
}

pub async fn a_patch_writes_only_when_it_changes_something(ground: &Ground) {
    ground.apply(config_map("default", "patched", json!({ "a": "1" }))).await;
    let stale = ground.get("cm", "default", "patched").await["metadata"]["resourceVersion"].clone();
    for (patch_type, patch) in [
        ("merge", json!({ "data": { "a": null, "b": "2" } })),
        ("strategic", json!({ "data": { "c": "3" } })),
        ("json", json!([{ "op": "add", "path": "/data/d", "value": "4" }])),
    ] {
        let arguments = json!(["ConfigMap", "patched", patch, { "type": patch_type }]);
        assert_eq!(
            ground.changes("kubectl_patch", arguments.clone()).await,
            ["update ConfigMap default/patched"]
        );
        ground.assert_settled("kubectl_patch", arguments).await;
    }
    let guarded = json!({ "metadata": { "resourceVersion": stale }, "data": { "b": "lost update" } });
    assert_says(
        &ground.error("kubectl_patch", json!(["cm", "patched", guarded])).await,
        &["has been modified"],
    );
    assert_eq!(ground.get("cm", "default", "patched").await["data"], json!({ "b": "2", "c": "3", "d": "4" }));
    assert_says(&ground.error("kubectl_patch", json!(["cm", "absent", {}])).await, &["does not exist"]);
}

pub async fn a_deletion_asks_and_waits_for_finalizers(ground: &Ground) {
    let held = object(
        "v1",
        "ConfigMap",
        "default",
        "held",
        json!({ "metadata": { "finalizers": ["example.com/hold"] } }),
    );
    ground.apply(json!([held, config_map("default", "leftover", json!({}))])).await;
    let refusal = refusing(ground).error("kubectl_delete", on_cluster(json!(["cm", "held"]))).await;
    assert_eq!(refusal.kind, ErrorKind::Refused);
    let unasked =
        sorted_changes(refusing(ground), "kubectl_delete", json!(["cm", "leftover", { "ask": false }])).await;
    assert_eq!(unasked, ["delete ConfigMap default/leftover"]);

    let plan = ground.bench.plan();
    plan.ok("kubectl_delete", on_cluster(json!(["cm", "held"]))).await;
    let changes = sorted_changes(plan, "kubectl_apply", json!([held])).await;
    assert_eq!(changes, ["create ConfigMap default/held", "delete ConfigMap default/held"]);

    let error = ground.error("kubectl_delete", json!(["cm", "held", { "timeout": 0.2 }])).await;
    assert_says(&error, &["default/held is still there, held by example.com/hold"]);
    let release = ground.patch("cm", "default", "held", json!({ "metadata": { "finalizers": null } }));
    tokio::join!(ground.ok("kubectl_delete", json!(["cm", "held"])), release);
    ground.assert_settled("kubectl_delete", json!(["cm", "held"])).await;
}

pub async fn a_secret_is_masked_however_it_is_read(ground: &Ground) {
    let copy =
        json!({ "kubectl.kubernetes.io/last-applied-configuration": r#"{"stringData":{"key":"hunter2"}}"# });
    let rest = json!({ "metadata": { "annotations": copy }, "stringData": { "key": "hunter2" } });
    ground.apply(object("v1", "Secret", "default", "masked", rest)).await;
    for (name, arguments, place) in [
        ("kubectl_get", json!(["Secret", "masked"]), ""),
        ("kubectl_list", json!(["Secret", { "field_selector": "metadata.name=masked" }]), "/0"),
        ("kubectl_wait", json!(["Secret", { "name": "masked" }]), "/0"),
        ("kubectl_patch", json!(["Secret", "masked", {}]), "/object"),
    ] {
        let run = ground.bench.apply();
        let found = run.ok(name, on_cluster(arguments)).await;
        let encoded = &found.pointer(place).unwrap()["data"]["key"];
        assert_eq!(encoded, "aHVudGVyMg==");
        run.ok("log", json!([found.to_string()])).await;
        run.ok("log", json!([run.ok("from_base64", json!([encoded])).await])).await;
        let shown = format!("{:?}", run.recorder.events.lock());
        assert!(shown.contains("[secret]"), "{name}: {shown}");
        assert!(!shown.contains("hunter2") && !shown.contains("aHVudGVyMg"), "{name}: {shown}");
    }
}
