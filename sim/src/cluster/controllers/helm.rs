//! A HelmChart becomes a Job, and that Job's pod installs the chart.

use serde_json::{Value, json};

use super::charts::{self, Release};
use super::nodes::{CONTROL_PLANE, ETCD_ROLE};
use super::taints::{CRITICAL_ADDONS, NOT_READY, UNINITIALIZED, tolerate};
use super::{sets, workloads};
use crate::World;
use crate::cluster::api;
use crate::cluster::object::{self, Object, digest, parse_yaml_map};
use crate::cluster::resources::{HELM_CHART_CONFIGS, HELM_CHARTS, JOBS};
use crate::cluster::store::{Key, Store};

const CHART_LABEL: &str = "helmcharts.helm.cattle.io/chart";
const CONFIG_HASH: &str = "helmcharts.helm.cattle.io/configHash";

/// The HelmChart that this pod is there to install.
pub fn chart_of(pod: &Value) -> Option<Key> {
    pod.labels()[CHART_LABEL].as_str().map(|name| Key::new(HELM_CHARTS, pod.namespace(), name))
}

fn set_name(chart: &Key) -> String {
    format!("helm/{}/{}", chart.namespace(), chart.name())
}

/// The spec of the HelmChartConfig that overrides a chart's values.
fn overrides(store: &Store, chart: &Key) -> Value {
    store
        .get(&chart.beside(HELM_CHART_CONFIGS, chart.name()))
        .map(|it| it["spec"].clone())
        .unwrap_or_default()
}

pub fn sync(store: &mut Store, key: &Key) {
    let Some(chart) = workloads::active(store, key) else {
        // Removing objects is never refused.
        return sets::apply(store, &set_name(key), Vec::new(), "").unwrap_or_default();
    };
    let job_key = key.beside(JOBS, &format!("helm-install-{}", key.name()));
    let hash = digest(&json!([chart["spec"], overrides(store, key)]));
    match store.get(&job_key) {
        Some(job) if job["spec"]["template"].annotation(CONFIG_HASH) == Some(&hash) => {}
        Some(_) => store.delete(&job_key, None),
        None => drop(store.put(&job_key, job(&chart, job_key.name(), &hash))),
    }
    store.edit(key, |chart| chart.set(&["status", "jobName"], job_key.name()));
}

fn job(chart: &Value, name: &str, hash: &str) -> Value {
    let mut spec = json!({ "containers": [{ "name": "helm", "image": "rancher/klipper-helm" }] });
    if chart["spec"]["bootstrap"] == true {
        let tolerations = [
            tolerate(NOT_READY, "NoSchedule"),
            tolerate(UNINITIALIZED, "NoSchedule"),
            tolerate(CRITICAL_ADDONS, ""),
            tolerate(ETCD_ROLE, "NoExecute"),
            tolerate(CONTROL_PLANE, "NoSchedule"),
        ];
        let placement = json!({ "hostNetwork": true, "nodeSelector": { CONTROL_PLANE: "true" }, "tolerations": tolerations });
        json_patch::merge(&mut spec, &placement);
    }
    let labels = json!({ CHART_LABEL: chart.name() });
    let template =
        json!({ "metadata": { "labels": labels, "annotations": { CONFIG_HASH: hash } }, "spec": spec });
    let rest = json!({ "metadata": { "labels": labels }, "spec": { "template": template } });
    let mut job = object::new("batch/v1", "Job", name, rest);
    job.set_owner(chart);
    job
}

pub fn install(world: &mut World, store: &mut Store, key: &Key) -> Result<(), String> {
    let chart = store.get(key).ok_or("the HelmChart is gone")?;
    let spec = &chart["spec"];
    let mut values = Vec::new();
    for text in [spec["valuesContent"].text(), overrides(store, key)["valuesContent"].text()] {
        values.push(parse_yaml_map(text).map_err(|why| format!("failed to parse the values: {why}"))?);
    }
    for (path, value) in spec["set"].entries() {
        let mut layer = Value::Null;
        let typed = value.text().parse::<bool>().map_or_else(|_| value.clone(), Value::from);
        layer.set(&path.split('.').collect::<Vec<_>>(), typed);
        values.push(layer);
    }
    let namespace = spec["targetNamespace"].as_str().unwrap_or(key.namespace());
    if spec["createNamespace"] == true {
        let object = object::new("v1", "Namespace", namespace, json!({}));
        api::apply_as(store, "helm", &object, "").map_err(|error| error.to_string())?;
    }
    let objects = charts::render_or_assume(world, &Release { name: key.name(), spec, values })?;
    sets::apply(store, &set_name(key), objects, namespace)
}
