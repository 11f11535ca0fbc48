//! What the charts that the simulator knows would install, from the values that matter to a cluster's health.

use serde_json::{Value, json};

use super::nodes::CONTROL_PLANE;
use super::taints::{CRITICAL_ADDONS, NOT_READY, UNINITIALIZED, tolerate};
use super::{cloud, storage};
use crate::World;
use crate::cluster::object::{self, Object};

const HETZNER_REPOSITORY: &str = "https://charts.hetzner.cloud";

pub struct Release<'a> {
    pub name: &'a str,
    /// Its `chart`, `repo` and `version`.
    pub spec: &'a Value,
    /// Layers of values; later ones win.
    pub values: Vec<Value>,
}

impl Release<'_> {
    fn values_over(&self, mut defaults: Value) -> Value {
        self.values.iter().for_each(|layer| json_patch::merge(&mut defaults, layer));
        defaults
    }

    fn image(&self, name: &str) -> String {
        let version = self.spec["version"].as_str().map(|it| format!(":v{}", it.trim_start_matches('v')));
        format!("docker.io/hetznercloud/{name}{}", version.unwrap_or_default())
    }
}

/// A chart that is not known installs nothing, and is listed as an assumption.
pub fn render_or_assume(world: &mut World, release: &Release) -> Result<Vec<Value>, String> {
    let chart = release.spec["chart"].text();
    if [cloud::CONTROLLER, "hcloud-csi"].contains(&chart) && release.spec["repo"].text().is_empty() {
        return Err(format!(
            "non-absolute URLs should be in form of repo_name/path_to_chart: {chart}; it is in {HETZNER_REPOSITORY}"
        ));
    }
    Ok(match chart.rsplit('/').next().unwrap_or_default() {
        cloud::CONTROLLER => cloud_controller(release)?,
        "hcloud-csi" => csi_driver(release),
        "traefik" => traefik(release),
        "cilium" => cilium(release),
        "talos-cloud-controller-manager" => talos_controller(release),
        "prometheus-operator-crds" => vec![service_monitor_kind()],
        _ => {
            let name = release.spec["chart"].as_str().unwrap_or(release.name);
            world.assumptions.add(format!("the Helm chart `{name}` installs"));
            Vec::new()
        }
    })
}

fn from_secret(name: &Value, key: &Value) -> Value {
    json!({ "valueFrom": { "secretKeyRef": { "name": name, "key": key } } })
}

fn variable(name: &str, mut source: Value) -> Value {
    source.set(&["name"], name);
    source
}

fn cloud_controller(release: &Release) -> Result<Vec<Value>, String> {
    let secret = |key: &str| from_secret(&"hcloud".into(), &key.into());
    let mut values = release.values_over(json!({
        "kind": "Deployment", "replicaCount": 1, "nameOverride": cloud::CONTROLLER,
        "env": { "HCLOUD_TOKEN": secret("token") }, "networking": { "network": secret("network") },
    }));
    if values["networking"]["enabled"] == true {
        values.set(&["env", "HCLOUD_NETWORK"], values["networking"]["network"].clone());
    }
    let mut environment = Vec::new();
    for (name, source) in values["env"].entries() {
        if source["value"].is_string() == source["valueFrom"].is_object() {
            return Err(format!("env.{name} must have either a string `value` or a `valueFrom`"));
        }
        environment.push(variable(name, source.clone()));
    }
    let tolerations = [
        tolerate(UNINITIALIZED, "NoSchedule"),
        tolerate(CRITICAL_ADDONS, ""),
        tolerate("node-role.kubernetes.io/master", "NoSchedule"),
        tolerate(CONTROL_PLANE, "NoSchedule"),
        tolerate(NOT_READY, "NoExecute"),
    ];
    let pod = json!({
        "containers": [{ "name": cloud::CONTROLLER, "image": release.image(cloud::CONTROLLER), "env": environment }],
        "tolerations": tolerations.iter().chain(values["additionalTolerations"].items()).collect::<Vec<_>>(),
        "nodeSelector": values["nodeSelector"], "affinity": values["affinity"],
    });
    let name = values["nameOverride"].as_str().unwrap_or(cloud::CONTROLLER);
    let labels = json!({ "app.kubernetes.io/name": name, "app.kubernetes.io/instance": release.name });
    Ok(vec![if values["kind"] == "DaemonSet" {
        workload("DaemonSet", name, labels, pod)
    } else {
        deployment(name, labels, values["replicaCount"].clone(), pod)
    }])
}

fn csi_driver(release: &Release) -> Vec<Value> {
    let values = release.values_over(json!({
        "controller": { "replicaCount": 1, "hcloudToken": { "existingSecret": { "name": "hcloud", "key": "token" } } },
        "storageClasses": [{ "name": "hcloud-volumes", "defaultStorageClass": true }],
    }));
    let usual = if release.name.contains("hcloud-csi") {
        release.name.into()
    } else {
        format!("{}-hcloud-csi", release.name)
    };
    let name = values["fullnameOverride"].as_str().filter(|it| !it.is_empty()).unwrap_or(&usual);
    let (controller, node) = (&values["controller"], &values["node"]);
    let (token, secret) = (&controller["hcloudToken"]["value"], &controller["hcloudToken"]["existingSecret"]);
    let token = if token.text().is_empty() {
        from_secret(&secret["name"], &secret["key"])
    } else {
        json!({ "value": token })
    };
    let extra_labels = controller["volumeExtraLabels"].entries().map(|(key, value)| {
        format!("{key}={}", value.as_str().map_or_else(|| value.to_string(), String::from))
    });
    let extra_labels = json!({ "value": extra_labels.collect::<Vec<_>>().join(",") });
    let environment = [variable("HCLOUD_TOKEN", token), variable(storage::EXTRA_LABELS, extra_labels)];
    let driver = json!({ "name": storage::CSI_DRIVER, "image": release.image(storage::CSI_DRIVER), "env": environment });
    let controller_pod = json!({
        "containers": [driver, { "name": storage::CSI_PROVISIONER, "image": "csi-provisioner" }],
        "tolerations": controller["tolerations"], "nodeSelector": controller["nodeSelector"], "affinity": controller["affinity"],
    });
    let node_pod = json!({ "tolerations": [tolerate("", "")], "nodeSelector": node["nodeSelector"], "affinity": node["affinity"] });
    let labels = |component| json!({ "app.kubernetes.io/name": "hcloud-csi", "app.kubernetes.io/component": component });
    let mut objects = vec![
        deployment(
            &format!("{name}-controller"),
            labels("controller"),
            controller["replicaCount"].clone(),
            controller_pod,
        ),
        workload("DaemonSet", &format!("{name}-node"), labels("node"), node_pod),
        object::new(
            "storage.k8s.io/v1",
            "CSIDriver",
            storage::HETZNER,
            json!({ "spec": { "attachRequired": true } }),
        ),
    ];
    objects.extend(values["storageClasses"].items().iter().map(|class| {
        let reclaim = class["reclaimPolicy"].as_str().unwrap_or("Delete");
        storage_class(class["name"].text(), storage::HETZNER, class["defaultStorageClass"] == true, reclaim)
    }));
    objects
}

fn traefik(release: &Release) -> Vec<Value> {
    let values = release.values_over(json!({ "service": { "type": "LoadBalancer" } }));
    let mut service = service(release.name, values["service"]["type"].text(), &[80, 443]);
    service.set(&["metadata", "annotations"], values["service"]["annotations"].clone());
    let pod = json!({ "tolerations": values["tolerations"] });
    vec![deployment(release.name, json!({ "app.kubernetes.io/name": "traefik" }), 1, pod), service]
}

fn cilium(release: &Release) -> Vec<Value> {
    let values = release.values_over(json!({ "operator": { "replicas": 2 } }));
    let pod = json!({ "hostNetwork": true, "tolerations": [tolerate("", "")] });
    let operators = values["operator"]["replicas"].clone();
    let mut objects = vec![
        workload("DaemonSet", "cilium", json!({ "k8s-app": "cilium" }), pod.clone()),
        deployment("cilium-operator", json!({ "io.cilium/app": "operator" }), operators, pod),
    ];
    if values["prometheus"]["serviceMonitor"]["enabled"] == true {
        objects.push(object::new("monitoring.coreos.com/v1", "ServiceMonitor", "cilium-agent", json!({})));
    }
    objects
}

fn talos_controller(release: &Release) -> Vec<Value> {
    let values = release.values_over(json!({ "replicaCount": 1 }));
    let tolerations = [tolerate(CONTROL_PLANE, "NoSchedule"), tolerate(UNINITIALIZED, "NoSchedule")];
    let pod = json!({ "nodeSelector": { CONTROL_PLANE: "" }, "tolerations": tolerations });
    let labels = json!({ "app.kubernetes.io/name": release.name });
    vec![deployment(release.name, labels, values["replicaCount"].clone(), pod)]
}

fn service_monitor_kind() -> Value {
    let spec = json!({
        "group": "monitoring.coreos.com", "scope": "Namespaced",
        "names": { "kind": "ServiceMonitor", "plural": "servicemonitors", "singular": "servicemonitor" },
        "versions": [{ "name": "v1", "served": true, "storage": true }],
    });
    let name = "servicemonitors.monitoring.coreos.com";
    object::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, json!({ "spec": spec }))
}

/// A workload whose pod has one container of its own name, unless `pod` lists others.
fn workload(kind: &str, name: &str, labels: Value, pod: Value) -> Value {
    let mut spec = json!({ "containers": [{ "name": name, "image": name }] });
    json_patch::merge(&mut spec, &pod);
    let template = json!({ "metadata": { "labels": labels }, "spec": spec });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    object::new("apps/v1", kind, name, json!({ "metadata": { "labels": labels }, "spec": spec }))
}

pub fn deployment(name: &str, labels: Value, replicas: impl Into<Value>, pod: Value) -> Value {
    let mut deployment = workload("Deployment", name, labels, pod);
    deployment.set(&["spec", "replicas"], replicas);
    deployment
}

pub fn service(name: &str, kind: &str, ports: &[u16]) -> Value {
    let ports: Value =
        ports.iter().map(|port| json!({ "name": format!("port-{port}"), "port": port })).collect();
    object::new("v1", "Service", name, json!({ "spec": { "type": kind, "ports": ports } }))
}

pub fn storage_class(name: &str, provisioner: &str, is_default: bool, reclaim: &str) -> Value {
    let rest = json!({
        "metadata": { "annotations": { storage::DEFAULT_CLASS: is_default.to_string() } },
        "provisioner": provisioner, "reclaimPolicy": reclaim, "volumeBindingMode": "WaitForFirstConsumer",
    });
    object::new("storage.k8s.io/v1", "StorageClass", name, rest)
}
