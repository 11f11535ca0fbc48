use khost_host::{ErrorKind, Event, Value, unknown};
use serde_json::json;

use super::ground::*;

const APPLY: &str = "kubectl_apply";

fn deployment(namespace: &str, env: Value) -> Value {
    let container = json!({
        "name": "web", "image": "nginx:1", "env": env, "ports": [{ "containerPort": 80 }],
        "resources": { "requests": { "cpu": "0.5", "memory": "1024Mi" } },
    });
    let template = json!({
        "metadata": { "creationTimestamp": null, "labels": { "app": "web" } }, "spec": { "containers": [container] },
    });
    let spec =
        json!({ "replicas": 0, "selector": { "matchLabels": { "app": "web" } }, "template": template });
    object("apps/v1", "Deployment", namespace, "web", json!({ "spec": spec, "status": {} }))
}

fn secret(namespace: &str, plain: Value) -> Value {
    object("v1", "Secret", namespace, "login", json!({ "stringData": plain }))
}

pub async fn a_second_apply_writes_nothing_and_the_plan_is_empty(ground: &Ground) {
    let service = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {ports: [{port: 80}]}\n---\n";
    let manifests = json!([
        deployment("", json!([])),
        service,
        secret("", json!({ "password": "hunter2" })),
        namespace("again")
    ]);
    let arguments = json!([manifests, { "namespace": "again", "inventory": "again" }]);
    let created = [
        "create Deployment again/web",
        "create Namespace again",
        "create Secret again/login",
        "create Service again/web",
    ];
    assert_eq!(ground.changes(APPLY, arguments.clone()).await, created);
    ground.assert_settled(APPLY, arguments.clone()).await;
    let result = ground.ok(APPLY, arguments).await;
    assert_eq!(result["changed"], false);
    assert_eq!(
        result["objects"][1],
        json!({ "kind": "Service", "name": "web", "namespace": "again", "action": "unchanged" })
    );
}

pub async fn drift_is_mended_and_dropped_fields_go(ground: &Ground) {
    let (a, b) = (json!({ "name": "A", "value": "1" }), json!({ "name": "B", "value": "2" }));
    let full = json!([
        namespace("drift"),
        config_map("drift", "c", json!({ "a": "1", "b": "2" })),
        secret("drift", json!({ "a": "1", "b": "2" })),
        deployment("drift", json!([a, b])),
    ]);
    ground.apply(full.clone()).await;
    ground.patch("ConfigMap", "drift", "c", json!({ "data": { "theirs": "kept" } })).await;
    ground.assert_settled(APPLY, json!([full])).await;
    ground.patch("ConfigMap", "drift", "c", json!({ "data": { "a": "edited", "b": null } })).await;
    assert_eq!(ground.changes(APPLY, json!([full])).await, ["update ConfigMap drift/c"]);
    assert_eq!(ground.get("cm", "drift", "c").await["data"], json!({ "a": "1", "b": "2", "theirs": "kept" }));

    let less = json!([
        config_map("drift", "c", json!({ "a": "1" })),
        secret("drift", json!({ "a": "1" })),
        deployment("drift", json!([a]))
    ]);
    let updated = ["update ConfigMap drift/c", "update Deployment drift/web", "update Secret drift/login"];
    assert_eq!(ground.changes(APPLY, json!([less])).await, updated);
    assert_eq!(ground.get("cm", "drift", "c").await["data"], json!({ "a": "1", "theirs": "kept" }));
    assert_eq!(ground.get("Secret", "drift", "login").await["data"], json!({ "a": "MQ==" }));
    assert_eq!(
        ground.get("deploy", "drift", "web").await["spec"]["template"]["spec"]["containers"][0]["env"],
        json!([a])
    );
    ground.assert_settled(APPLY, json!([less])).await;
}

pub async fn a_resource_ahead_of_its_definition_is_planned_and_applied_in_one_call(ground: &Ground) {
    let group = "ahead.example.com";
    let bundle = |fields, spec| {
        json!([[widget(group, "ahead", spec), widget_definition(group, fields), namespace("ahead")]])
    };
    let first = bundle(&["size"], json!({ "size": 1 }));
    let created = [
        "create CustomResourceDefinition widgets.ahead.example.com",
        "create Namespace ahead",
        "create Widget ahead/w",
    ];
    assert_eq!(ground.changes(APPLY, first.clone()).await, created);
    ground.assert_settled(APPLY, first).await;

    let upgraded = bundle(&["size", "weight"], json!({ "size": 1, "weight": 2 }));
    let updated = ["update CustomResourceDefinition widgets.ahead.example.com", "update Widget ahead/w"];
    assert_eq!(ground.changes(APPLY, upgraded).await, updated);
    assert_eq!(ground.get("widgets.ahead.example.com", "ahead", "w").await["spec"]["weight"], 2);
}

pub async fn a_kind_that_comes_late_is_awaited_and_one_that_never_comes_is_named(ground: &Ground) {
    let group = "late.example.com";
    let late = widget(group, "default", json!({ "size": 1 }));
    let error = ground.error(APPLY, json!([late, { "timeout": 0.2 }])).await;
    assert_says(&error, &["no kind Widget in late.example.com/v1"]);
    let planned = ground.bench.plan().error(APPLY, on_cluster(json!([late]))).await;
    assert_says(&planned, &["no kind Widget in late.example.com/v1"]);

    let asked = || ground.requests().iter().filter(|seen| seen.uri.contains(group)).count();
    let before = asked();
    let define = async {
        until(|| asked() > before + 2).await;
        ground.apply(widget_definition(group, &["size"])).await;
    };
    let (result, ()) = tokio::join!(ground.ok(APPLY, json!([late, { "inventory": "late" }])), define);
    assert_eq!(result["objects"][0]["action"], "create");
    assert_eq!(
        ground.changes(APPLY, json!([[], { "inventory": "late" }])).await,
        ["delete Widget default/w"]
    );
}

pub async fn all_failures_are_reported_together_with_no_secret_content(ground: &Ground) {
    let misspelt =
        object("v1", "ConfigMap", "default", "misspelt", json!({ "metadata": { "lables": { "a": "b" } } }));
    let unencoded = object("v1", "Secret", "default", "unencoded", json!({ "data": { "key": "hunter2 !" } }));
    let homeless = secret("nowhere", json!({ "key": "hunter2" }));
    let error = ground
        .error(APPLY, json!([[misspelt, unencoded, homeless, config_map("default", "good", json!({}))]]))
        .await;
    assert_says(
        &error,
        &[
            "3 of 4",
            "ConfigMap default/misspelt",
            "metadata.lables",
            "Secret default/unencoded",
            "\"nowhere\" not found",
        ],
    );
    assert!(!error.to_string().contains("hunter2") && !error.to_string().contains("aHVudGVyMg"), "{error}");
    assert!(error.related.iter().filter(|error| error.kind == ErrorKind::Invalid).count() == 2, "{error}");
    assert!(!ground.get("ConfigMap", "default", "good").await.is_null());
    assert_says(&ground.bench.plan().error(APPLY, on_cluster(json!([misspelt]))).await, &["metadata.lables"]);

    ground.apply(secret("default", json!({ "key": "hunter2" }))).await;
    let error = ground
        .error("kubectl_patch", json!(["Secret", "login", { "metadata": { "lables": { "a": "b" } } }]))
        .await;
    assert!(error.kind == ErrorKind::Invalid && !error.message.contains("aHVudGVyMg"), "{error}");
}

pub async fn bad_bundles_are_refused_before_any_write(ground: &Ground) {
    let good = config_map("default", "twice", json!({}));
    let before = ground.writes();
    for (arguments, expected) in [
        (json!([[good, config_map("", "twice", json!({}))]]), "ConfigMap default/twice is given twice"),
        (json!([[good, object("apps/v1", "Deploymnt", "", "a", json!({}))]]), "did you mean `Deployment`?"),
        (json!([[good, config_map("default", "../a", json!({}))]]), "cannot be a name"),
        (json!([[good, "a: [1"]]), "manifests[1]: line 1"),
        (json!([good, { "inventory": "My App" }]), "lower-case"),
        (json!([good, { "inventory": "a", "prune_protected": ["web"] }]), "Namespace/"),
    ] {
        let error = ground.error(APPLY, arguments).await;
        assert_eq!(error.kind, ErrorKind::Invalid);
        assert_says(&error, &[expected]);
    }
    assert_eq!(ground.writes(), before);
}

pub async fn a_plan_reports_objects_that_hold_placeholders(ground: &Ground) {
    ground.apply(config_map("default", "address", json!({ "ip": "192.0.2.1" }))).await;
    let later = unknown::placeholder("web.ipv4");
    let text =
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: address}}, stringData: {{ip: {later}}}}}");
    let manifests = json!([[config_map("default", "address", json!({ "ip": later })), text]]);
    let changes = sorted_changes(ground.bench.plan(), APPLY, manifests).await;
    assert_eq!(changes, ["create Secret default/address", "update ConfigMap default/address"]);

    let plan = ground.bench.plan();
    plan.ok(APPLY, json!([{ "kubeconfig_text": later }, namespace("later")])).await;
    assert_eq!(plan.dispatcher.report().deferred.len(), 1);
}

pub async fn awkward_text_arrives_as_it_is(ground: &Ground) {
    let data =
        json!({ "a": "0640", "b": "no", "c": "1.30", "d": "é\u{85}\u{2028}\u{7f}😀 \t\r\n/\"", "e": "" });
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "a:b c?d#e+f", json!({}));
    let arguments = json!([[config_map("default", "awkward", data.clone()), role]]);
    ground.ok(APPLY, arguments.clone()).await;
    assert_eq!(ground.get("ConfigMap", "default", "awkward").await["data"], data);
    ground.assert_settled(APPLY, arguments).await;
}

pub async fn many_objects_are_observed_with_one_list(ground: &Ground) {
    let mut objects = vec![namespace("many")];
    objects.extend((0..520).map(|n| config_map("many", &format!("c{n}"), json!({ "n": n.to_string() }))));
    let before = ground.writes();
    ground.apply(json!(objects)).await;
    assert_eq!(ground.writes() - before, objects.len());
    let before = ground.requests().len();
    ground.apply(json!(objects)).await;
    // Discovery, the namespace, and two pages.
    assert_eq!(ground.requests().len() - before, 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and kube-apiserver"]
async fn an_apply_outlasts_a_webhook_that_is_down() {
    let ground = Ground::real(false).await;
    let (_socket, address) = refusing_socket();
    let hook = json!({
        "name": "down.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": { "url": format!("https://{address}") },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"] }],
    });
    let kind = "ValidatingWebhookConfiguration";
    let hooks = object("admissionregistration.k8s.io/v1", kind, "", "down", json!({ "webhooks": [hook] }));
    // In one call, the hook comes after what it would block.
    ground.apply(json!([hooks, secret("default", json!({}))])).await;
    let edit =
        |n: u32, timeout| json!([secret("default", json!({ "n": n.to_string() })), { "timeout": timeout }]);
    let mut n = 0;
    while ground.call(APPLY, edit(n, 0)).await.is_ok() {
        n += 1;
    }

    let run = ground.bench.apply();
    let is_retry =
        |event: &Event| matches!(event, Event::Status { text, .. } if text.contains("down.example.com"));
    let lift = async {
        until(|| run.recorder.events.lock().iter().any(is_retry)).await;
        ground.ok("kubectl_delete", json!([kind, "down"])).await;
    };
    assert_eq!(tokio::join!(run.ok(APPLY, on_cluster(edit(n, 300))), lift).0["changed"], true);
}
