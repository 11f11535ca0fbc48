//! Hetzner's cloud controller and CSI driver, installed as HelmCharts.

use super::*;

const CONTROLLER: &str = "hcloud-cloud-controller-manager";
const CHARTS: &str = "/apis/helm.cattle.io/v1/namespaces/kube-system/helmcharts";

fn external() -> Value {
    json!({ "kubelet-arg": ["cloud-provider=external"] })
}

async fn bare_cluster(site: &Site) -> (Node, Kube) {
    let server =
        json!({ "disable-cloud-controller": true, "disable": ["servicelb", "traefik", "local-storage"] });
    let node = site.found(merged(server, external())).await;
    (node.clone(), site.kube(&node))
}

async fn chart(kube: &Kube, name: &str, bootstrap: bool, values: Value) {
    let spec = json!({
        "chart": name, "repo": "https://charts.hetzner.cloud", "bootstrap": bootstrap, "valuesContent": values.to_string(),
    });
    let object = named(name, json!({ "apiVersion": "helm.cattle.io/v1", "kind": "HelmChart", "spec": spec }));
    kube.ok(APPLY, &format!("{CHARTS}/{name}?fieldManager=test"), object).await;
}

async fn secret(kube: &Kube, token: &str) {
    let data =
        json!({ "apiVersion": "v1", "kind": "Secret", "stringData": { "token": token, "network": "net" } });
    kube.ok(APPLY, "/api/v1/namespaces/kube-system/secrets/hcloud?fieldManager=test", named("hcloud", data))
        .await;
}

async fn managed_cluster(site: &Site) -> (Node, Kube) {
    let (node, kube) = bare_cluster(site).await;
    secret(&kube, &site.cloud.env["HCLOUD_TOKEN"]).await;
    chart(&kube, CONTROLLER, true, json!({ "networking": { "enabled": true } })).await;
    (node, kube)
}

#[tokio::test]
async fn dns_waits_for_a_bootstrap_chart_a_valid_token_and_the_network() {
    let site = Site::new().await;
    let (node, kube) = bare_cluster(&site).await;
    let running = async || {
        [kube.available("kube-system", CONTROLLER).await, kube.available("kube-system", "coredns").await]
    };
    chart(&kube, CONTROLLER, false, json!({})).await;
    assert!(
        site.has(&format!("Job/helm-install-{CONTROLLER}")) && !site.has(&format!("Deployment/{CONTROLLER}"))
    );
    chart(&kube, CONTROLLER, true, json!({})).await;
    secret(&kube, &"x".repeat(64)).await;
    assert_eq!(running().await, [0, 0]);
    secret(&kube, &site.cloud.env["HCLOUD_TOKEN"]).await;
    assert_eq!(running().await, [1, 0]);
    chart(&kube, CONTROLLER, true, json!({ "networking": { "enabled": true } })).await;
    assert_eq!(running().await, [1, 1]);
    assert_eq!(site.cluster()["nodes"][0]["provider_id"], format!("hcloud://{}", node.id));
}

#[tokio::test]
async fn a_misnamed_node_stays_tainted_and_a_vanished_one_is_removed_later() {
    let site = Site::new().await;
    let (first, _) = managed_cluster(&site).await;
    site.agent("a1", &first, merged(external(), json!({ "node-name": "other" }))).await;
    assert_eq!(
        site.cluster()["nodes"][0]["taints"][0]["key"],
        "node.cloudprovider.kubernetes.io/uninitialized"
    );
    site.destroy(&site.agent("a2", &first, external()).await).await;
    assert!(site.has("Node/a2"));
    site.cloud.skip(60);
    assert!(!site.has("Node/a2"));
}

#[tokio::test]
async fn a_service_has_a_load_balancer_for_as_long_as_it_exists() {
    let site = Site::new().await;
    let (_, kube) = managed_cluster(&site).await;
    let services = "/api/v1/namespaces/default/services";
    let balancers = || site.cloud.sim.show()["load_balancers"].as_array().unwrap().clone();
    kube.ok(
        "POST",
        services,
        named("web", json!({ "spec": { "type": "LoadBalancer", "ports": [{ "port": 80 }] } })),
    )
    .await;
    assert!(balancers().is_empty());
    let located =
        json!({ "metadata": { "annotations": { "load-balancer.hetzner.cloud/location": "fsn1" } } });
    let service = kube.ok(MERGE, &format!("{services}/web"), located).await;
    let first = balancers().remove(0);
    assert_eq!(first["labels"]["hcloud-ccm/service-uid"], service["metadata"]["uid"]);
    site.cloud.ok("DELETE", &format!("/load_balancers/{}", first["id"]), Value::Null).await;
    assert_ne!(balancers()[0]["id"], first["id"]);
    kube.delete(&format!("{services}/web")).await;
    assert!(balancers().is_empty() && !site.has("Service/web"));
}

#[tokio::test]
async fn a_claim_in_use_gets_a_labelled_volume_that_goes_with_it() {
    let site = Site::new().await;
    let (_, kube) = managed_cluster(&site).await;
    chart(
        &kube,
        "hcloud-csi",
        false,
        json!({ "controller": { "volumeExtraLabels": { "cluster": "prod" } } }),
    )
    .await;
    let claim = named("data", json!({ "spec": { "resources": { "requests": { "storage": "20Gi" } } } }));
    let set = json!({ "kind": "StatefulSet", "spec": { "volumeClaimTemplates": [claim] } });
    let sets = "/apis/apps/v1/namespaces/default/statefulsets";
    kube.ok("POST", sets, merged(deployment("db", 1, json!({})), set)).await;
    assert_eq!(kube.get(&format!("{sets}/db")).await["status"]["readyReplicas"], 1);
    kube.delete(&format!("{sets}/db")).await;
    let volume = site.cloud.sim.show()["volumes"][0].take();
    assert_eq!(
        json!([volume["size"], volume["labels"]["cluster"], volume["labels"]["pvc-name"]]),
        json!([20, "prod", "data-db-0"])
    );
    kube.delete("/api/v1/namespaces/default/persistentvolumeclaims/data-db-0").await;
    assert_eq!(site.cloud.sim.show()["volumes"], json!([]));
}
