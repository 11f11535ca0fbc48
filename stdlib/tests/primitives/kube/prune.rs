use std::sync::Arc;

use khost_host::testing::{Recorder, options};
use khost_host::{Dispatcher, ErrorKind, Event, Mode, Value};
use serde_json::json;

use super::ground::*;
use crate::support::Run;

const APPLY: &str = "kubectl_apply";

fn maps(names: &[&str]) -> Value {
    names.iter().map(|name| config_map("default", name, json!({ "a": "b" }))).collect()
}

/// A run whose operator says no.
pub fn refusing(ground: &Ground) -> Run {
    let (env, recorder) = (&ground.bench.env, Arc::new(Recorder { refuses: true, ..Recorder::default() }));
    let options = options(Mode::Apply, &ground.bench.home().join("state"), env.clone());
    let registry = Arc::new(khost_stdlib::registry(env).unwrap());
    Run { dispatcher: Dispatcher::new(registry, recorder.clone(), options), recorder }
}

pub async fn what_is_no_longer_given_is_pruned_after_asking(ground: &Ground) {
    let given = |names| json!([maps(names), { "inventory": "plain" }]);
    ground.assert_settled(APPLY, given(&[])).await;
    ground.ok(APPLY, given(&["p1", "p2"])).await;

    let before = ground.writes();
    assert_eq!(
        refusing(ground).error(APPLY, on_cluster(given(&["p1", "p3"]))).await.kind,
        ErrorKind::Refused
    );
    assert_eq!(ground.writes(), before);

    let changes = ground.changes(APPLY, given(&["p1", "p3"])).await;
    assert_eq!(changes, ["create ConfigMap default/p3", "delete ConfigMap default/p2"]);
    assert!(ground.get("ConfigMap", "default", "p2").await.is_null());
    ground.assert_settled(APPLY, given(&["p1", "p3"])).await;
    assert_eq!(ground.changes(APPLY, given(&[])).await.len(), 2);
    assert!(ground.get("ConfigMap", "kube-system", "khost-inventory-plain").await.is_null());
}

pub async fn namespaces_claims_and_definitions_are_pruned_only_by_name(ground: &Ground) {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    let claim = object("v1", "PersistentVolumeClaim", "kept", "data", json!({ "spec": spec }));
    let all = json!([namespace("kept"), claim, widget_definition("kept.example.com", &["size"])]);
    ground.ok(APPLY, json!([all, { "inventory": "kept" }])).await;
    let nothing_but = |names: &[&str]| json!([[], { "inventory": "kept", "prune_protected": names }]);

    ground.assert_settled(APPLY, nothing_but(&[])).await;
    let run = ground.bench.apply();
    run.ok(APPLY, on_cluster(nothing_but(&[]))).await;
    let hint = "add \"PersistentVolumeClaim/kept/data\" to prune_protected";
    assert!(
        run.recorder
            .events
            .lock()
            .iter()
            .any(|event| matches!(event, Event::Warning(text) if text.contains(hint)))
    );

    // The claim, which is not named, would go with it.
    ground.assert_settled(APPLY, nothing_but(&["Namespace/kept"])).await;
    let named = [
        "Namespace/kept",
        "PersistentVolumeClaim/kept/data",
        "CustomResourceDefinition/widgets.kept.example.com",
    ];
    assert_eq!(ground.changes(APPLY, nothing_but(&named)).await.len(), 3);
    ground.assert_settled(APPLY, nothing_but(&named)).await;
}

pub async fn an_object_that_changed_hands_is_not_pruned(ground: &Ground) {
    ground.ok(APPLY, json!([maps(&["moved", "remade", "dropped"]), { "inventory": "first" }])).await;
    ground.ok(APPLY, json!([maps(&["moved"]), { "inventory": "second" }])).await;
    ground.ok("kubectl_delete", json!(["ConfigMap", "remade"])).await;
    ground.apply(maps(&["remade"])).await;
    let changes = ground.changes(APPLY, json!([[], { "inventory": "first" }])).await;
    assert_eq!(changes, ["delete ConfigMap default/dropped"]);
}

pub async fn objects_of_a_failed_apply_are_still_recorded(ground: &Ground) {
    ground.ok(APPLY, json!([maps(&["old"]), { "inventory": "failed" }])).await;
    let broken = json!([maps(&["new"]), config_map("nowhere", "c", json!({}))]);
    ground.error(APPLY, json!([broken, { "inventory": "failed" }])).await;
    let changes = ground.changes(APPLY, json!([[], { "inventory": "failed" }])).await;
    assert_eq!(changes, ["delete ConfigMap default/new", "delete ConfigMap default/old"]);
}
