//! What every cluster starts with, and the components that k3s ships.

use serde_json::{Value, json};

use super::Distribution;
use super::config::Config;
use super::manifests::FOLDER;
use crate::cluster::controllers::charts::{deployment, service, storage_class};
use crate::cluster::controllers::nodes::CONTROL_PLANE;
use crate::cluster::controllers::storage::LOCAL_PATH;
use crate::cluster::controllers::taints::{CRITICAL_ADDONS, tolerate};
use crate::cluster::object::{self, Object};
use crate::cluster::{Cluster, api};
use crate::machine::Machine;

pub fn create_basics(cluster: &mut Cluster) {
    let namespaces = ["default", "kube-system", "kube-public", "kube-node-lease"]
        .map(|name| object::new("v1", "Namespace", name, json!({})));
    let mut api_service = service("kubernetes", "ClusterIP", &[443]);
    api_service
        .set(&["spec", "clusterIP"], cluster.settings.service_range.hosts().next().map(|it| it.to_string()));
    let definitions = ["HelmChart", "HelmChartConfig"].map(|kind| {
        let plural = format!("{}s", kind.to_lowercase());
        let spec = json!({
            "group": "helm.cattle.io", "scope": "Namespaced", "names": { "kind": kind, "plural": plural },
            "versions": [{ "name": "v1", "served": true, "storage": true, "subresources": { "status": {} } }],
        });
        let name = format!("{plural}.helm.cattle.io");
        object::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({ "spec": spec }))
    });
    let definitions = if cluster.settings.helm { &definitions[..] } else { &[] };
    for object in namespaces.iter().chain([&api_service]).chain(definitions) {
        // One that exists and has since been given other values is left as it is.
        api::apply_as(&mut cluster.store, cluster.distribution.program(), object, "default").ok();
    }
}

/// Writes the packaged manifests anew, as k3s does at each start.
pub fn write_manifests(machine: &mut Machine, config: &Config) {
    let tolerations = json!([tolerate(CRITICAL_ADDONS, ""), tolerate(CONTROL_PLANE, "NoSchedule")]);
    let component =
        |name: &str, label: Value| deployment(name, label, 1, json!({ "tolerations": tolerations }));
    let traefik = json!({ "spec": { "chart": "traefik", "valuesContent": json!({ "tolerations": tolerations }).to_string() } });
    let (dns, dns_deployment) = config.distribution.facts().dns;
    let files = [
        (
            dns,
            vec![
                component(dns_deployment, json!({ "k8s-app": "kube-dns" })),
                service("kube-dns", "ClusterIP", &[53]),
            ],
        ),
        ("metrics-server", vec![component("metrics-server", json!({ "k8s-app": "metrics-server" }))]),
        (
            "local-storage",
            vec![
                component("local-path-provisioner", json!({ "app": "local-path-provisioner" })),
                storage_class("local-path", LOCAL_PATH, true, "Delete"),
            ],
        ),
        ("traefik", vec![object::new("helm.cattle.io/v1", "HelmChart", "traefik", traefik)]),
    ];
    // Of RKE2's components, only DNS is modelled.
    let shipped = |name: &str| name == dns || config.distribution == Distribution::K3s;
    for (name, mut objects) in files.into_iter().filter(|it| shipped(it.0)) {
        objects.iter_mut().for_each(|it| it.set(&["metadata", "namespace"], "kube-system"));
        let documents: Vec<String> = objects.iter().map(|it| format!("---\n{it}\n")).collect();
        machine.write(&config.path(&format!("{FOLDER}/{name}.yaml")), documents.concat(), 0o600);
    }
}
