//! `helm_release`, with the real helm on a real API server.

use khost_host::Value;
use serde_json::json;

use super::control_plane::ControlPlane;
use crate::support::Bench;

const TEMPLATE: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: greeting}\ndata: {text: {{ .Values.text | quote }} }\n";

#[tokio::test]
#[ignore = "needs helm, etcd and kube-apiserver"]
async fn helm_installs_upgrades_and_leaves_alone_a_local_chart() {
    let plane = ControlPlane::start().await;
    let path = std::env::var("PATH").unwrap();
    let bench = Bench::bare().with("PATH", &path).with("HELM_KUBECONTEXT", "another");
    let cluster = json!({ "kubeconfig_text": plane.kubeconfig(&plane.token) });
    bench.file("chart/Chart.yaml", "{apiVersion: v2, name: greeter, version: 1.0.0}");
    bench.file("chart/values.yaml", "text: usual");
    bench.file("chart/templates/greeting.yaml", TEMPLATE);
    let arguments = |values: &Value| json!([cluster, "hello", { "chart": "~/chart", "namespace": "web", "values": values }]);
    let release = async |values: Value| {
        let run = bench.apply();
        let revision = run.ok("helm_release", arguments(&values)).await["revision"].clone();
        let greeting =
            run.ok("kubectl_get", json!([cluster, "ConfigMap", "greeting", { "namespace": "web" }])).await;
        json!([revision, greeting["data"]["text"], run.finish().await])
    };

    let plan = bench.plan();
    plan.ok("helm_check", json!([])).await;
    plan.ok("helm_release", arguments(&json!({}))).await;
    assert_eq!(plan.finish().await, ["create helm_release web/hello"]);

    let (awkward, update) = ("no, \"$(yes)\": a=b", "update helm_release web/hello");
    assert_eq!(
        release(json!({ "text": awkward, "other": 1 })).await,
        json!([1, awkward, ["create helm_release web/hello"]])
    );
    assert_eq!(
        release(json!(["{other: 1, text: first}", { "text": awkward }])).await,
        json!([1, awkward, []])
    );
    assert_eq!(release(Value::Null).await, json!([2, "usual", [update]]));
    bench.file("chart/values.yaml", "text: edited");
    assert_eq!(release(Value::Null).await, json!([3, "edited", [update]]));

    // As a helm that was killed leaves it.
    let pending = json!({ "metadata": { "labels": { "status": "pending-upgrade" } } });
    let record = json!([cluster, "Secret", "sh.helm.release.v1.hello.v3", pending, { "namespace": "web" }]);
    bench.apply().ok("kubectl_patch", record).await;
    let colleague = Bench::bare();
    let mut impatient = arguments(&Value::Null);
    impatient[2]["timeout"] = json!(0.1);
    let error = colleague.apply().error("helm_release", impatient).await;
    assert!(error.message.contains("if no helm is running"), "{error}");
    let resumed = release(Value::Null).await;
    assert_eq!((&resumed[0], &resumed[2][1]), (&json!(3), &json!(update)), "{resumed}");

    bench.file("chart/templates/greeting.yaml", "{{ fail \"not today\" }}");
    let error = bench.apply().error("helm_release", arguments(&Value::Null)).await;
    assert!(error.message.contains("not today"), "{error}");
}

#[tokio::test]
async fn a_missing_helm_is_named_with_a_remedy() {
    let bench = Bench::bare().with("KHOST_HELM", "~/no-helm");
    let error = bench.apply().error("helm_check", json!([])).await;
    assert!(error.message.contains("not installed") && error.remedy.unwrap().contains("install helm"));
}
