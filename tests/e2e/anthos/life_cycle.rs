//! Plan, create, change, upgrade and destroy.

use serde_json::{Value, json};

use super::{CLUSTER, Console, NO_CHANGES, built, flow, live, masks, sent};
use crate::support::Site;

const CONTROL_PLANE: &str = "control_plane.control_plane_node_pool_config.node_pool_config.node_configs";

fn nodes(last_bytes: &[u8]) -> Value {
    last_bytes.iter().map(|last| json!({ "nodeIp": format!("10.84.16.{last}") })).collect()
}

#[tokio::test]
async fn the_sample_is_planned_then_sends_terraforms_bodies_and_a_rerun_writes_nothing() {
    let site = Site::start().await;
    let planned = site.untouched(flow(&site, "plan", "")).await.ok().changes();
    assert_eq!(planned.len(), 17 + 2);
    assert_eq!(flow(&site, "run", "").await.ok().changes(), planned);

    let mut posts = sent(&site, "POST");
    for post in &mut posts {
        let marks = post["body"].as_object_mut().unwrap().remove("annotations").unwrap();
        assert!(marks.as_object().unwrap().keys().all(|key| key.starts_with("khost/")), "{marks}");
    }
    let cluster = json!({
        "description": "Anthos bare metal user cluster with MetalLB", "bareMetalVersion": "1.36.100-gke.144",
        "adminClusterMembership": "projects/example-depot-fleet/locations/global/memberships/depot-admin",
        "networkConfig": { "islandModeCidr": { "serviceAddressCidrBlocks": ["172.26.0.0/16"], "podAddressCidrBlocks": ["10.240.0.0/13"] } },
        "controlPlane": { "controlPlaneNodePoolConfig": { "nodePoolConfig": { "operatingSystem": "LINUX", "nodeConfigs": nodes(&[11, 12, 13]) } } },
        "loadBalancer": {
            "portConfig": { "controlPlaneLoadBalancerPort": 443 },
            "vipConfig": { "controlPlaneVip": "10.84.16.100", "ingressVip": "10.84.16.101" },
            "metalLbConfig": { "addressPools": [
                { "pool": "ingress", "addresses": ["10.84.16.101/32"] },
                { "pool": "services", "addresses": ["10.84.16.110-10.84.16.127", "10.84.16.192/28"] },
            ] },
        },
        "storage": {
            "lvpShareConfig": { "lvpConfig": { "path": "/mnt/localpv-share", "storageClass": "local-shared" }, "sharedPathPvCount": 5 },
            "lvpNodeMountsConfig": { "path": "/mnt/localpv-disk", "storageClass": "local-disks" },
        },
        "securityConfig": { "authorization": { "adminUsers": [
            { "username": "platform-lead@example.com" }, { "username": "provisioner@example-depot-fleet.iam.gserviceaccount.com" },
        ] } },
    });
    let pool = json!({
        "displayName": "Nodepool for depot-east", "nodePoolConfig": { "operatingSystem": "LINUX", "nodeConfigs": nodes(&[21, 22, 23]) },
    });
    let posts: Vec<_> = posts.iter().map(|post| (post["query"].as_str().unwrap(), &post["body"])).collect();
    assert_eq!(
        posts,
        [("bareMetalClusterId=depot-east", &cluster), ("bareMetalNodePoolId=depot-east-nodepool", &pool)]
    );

    for (operator, verb) in [(&site.operator, "plan"), (&site.operator, "run"), (&site.colleague(), "run")] {
        assert_eq!(site.untouched(flow(operator, verb, "")).await.ok().changes(), NO_CHANGES);
    }
}

#[tokio::test]
async fn only_missing_services_are_enabled_and_their_slow_start_is_awaited() {
    let site = Site::start().await;
    site.sim.configure(|options| options.latency = "none,service_spread=2s".parse().unwrap());
    site.eval(r#"google_enable_services(["iam.googleapis.com"], #{ project_id: "example-depot-fleet" })"#)
        .await;
    let changes = flow(&site, "run", "").await.ok().changes();
    assert_eq!(changes.iter().filter(|change| change.contains("google_service")).count(), 16);
    assert!(!changes.contains(&"create google_service iam.googleapis.com".to_owned()));
}

#[tokio::test]
async fn updates_name_only_what_differs_and_an_upgrade_goes_alone() {
    let site = built("").await;
    let etag = live(&site, "clusters")[0]["etag"].clone();
    let changes = "bare_metal_version: 1.36.300-gke.150, description: East, worker_node_ips: [10.84.16.23, 10.84.16.22, 10.84.16.21, 10.84.16.24]";
    let planned = site.untouched(flow(&site, "plan", changes)).await.ok().changes();
    assert_eq!(
        planned,
        [
            "update gke_onprem_cluster depot-east",
            "update gke_onprem_node_pool depot-east/depot-east-nodepool"
        ]
    );
    assert_eq!(flow(&site, "run", changes).await.ok().changes(), planned);
    assert_eq!(masks(&site), ["description", "bare_metal_version", "node_pool_config.node_configs"]);
    assert_eq!(sent(&site, "PATCH")[0]["body"], json!({ "description": "East", "etag": etag }));
    assert_eq!(live(&site, "clusters")[0]["status"]["version"], "1.36.300-gke.150");
}

#[tokio::test]
async fn versions_that_cannot_follow_are_refused() {
    let site = built("bare_metal_version: 1.31.0-gke.1").await;
    site.sim.handle().update(|world| world.google.admin_version = Some("1.31.0-gke.1".into()));
    for (version, reason) in [
        ("1.30.0-gke.1", "cannot be downgraded"),
        ("1.33.0-gke.1", "Google offers 1.32.0-gke.1"),
        ("1.32.0-gke.1", "needs another upgrade first: depot-admin"),
    ] {
        site.untouched(flow(&site, "run", &format!("bare_metal_version: {version}"))).await.fails(&[reason]);
    }
}

#[tokio::test]
async fn labels_and_taints_follow_the_file_and_googles_own_stay() {
    let site =
        built("worker_labels: {a: b, empty: ''}, worker_taints: ['x:NoExecute', 'y=1:NoSchedule']").await;
    let changed = "worker_labels: {c: d}, worker_taints: ['x:NoExecute']";
    flow(&site, "run", changed).await.ok();
    let config = live(&site, "node_pools")[0]["nodePoolConfig"].clone();
    assert_eq!(
        config["labels"],
        json!({ "c": "d", "baremetal.cluster.gke.io/node-pool": "depot-east-nodepool" })
    );
    assert_eq!(config["taints"], json!([{ "key": "x", "effect": "NO_EXECUTE" }]));
    site.untouched(flow(&site, "run", changed)).await.ok();
}

#[tokio::test]
async fn machines_leave_only_after_asking_and_can_change_places() {
    let site = built("node_pools: {old: {node_ips: [10.84.16.31]}, spare: {node_ips: [10.84.16.32]}}").await;
    let moved = "control_plane_ips: [10.84.16.11, 10.84.16.12, 10.84.16.23], worker_node_ips: [10.84.16.21, 10.84.16.22, 10.84.16.13], \
                 node_pools: {renamed: {node_ips: [10.84.16.31]}}";
    site.untouched(flow(&site, "run", moved)).await.fails(&["--yes"]);
    flow(&site, "run --yes", moved).await.ok();
    assert_eq!(masks(&site).iter().filter(|mask| *mask == CONTROL_PLANE).count(), 2);
    let machines: Vec<Value> =
        live(&site, "node_pools").iter().map(|pool| pool["nodePoolConfig"]["nodeConfigs"].clone()).collect();
    assert_eq!(machines, [nodes(&[21, 22, 13]), nodes(&[31])]);
    site.untouched(flow(&site, "run", moved)).await.ok();
}

#[tokio::test]
async fn manual_and_bgp_load_balancing_settle() {
    let bgp = "load_balancer: bgp, bgp_asn: 4200000000, bgp_peers: [{asn: 65000, ip_address: 10.84.16.1}], lb_node_ips: [10.84.16.41]";
    for (changes, key, expected) in [
        (
            "load_balancer: manual, lb_address_pools: [], admin_user_emails: []",
            "/manualLbConfig/enabled",
            json!(true),
        ),
        (bgp, "/bgpLbConfig/asn", json!("4200000000")),
    ] {
        let site = built(changes).await;
        assert_eq!(live(&site, "clusters")[0]["loadBalancer"].pointer(key), Some(&expected));
        site.untouched(flow(&site, "run", changes)).await.ok();
    }
}

#[tokio::test]
async fn the_kubeconfig_reaches_the_cluster_and_its_token_is_never_shown() {
    let site = Site::start().await;
    site.write("app.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {a: b}}");
    let run = flow(&site, "run", "manifests: [app.yaml]").await.ok();
    assert!(!run.text().contains("ya29."));
    assert_eq!(site.kube(&run, "kubectl_get", r#""configmap", "app""#).await["data"]["a"], "b");
    assert_eq!(site.kube(&run, "kubectl_list", r#""nodes""#).await.as_array().unwrap().len(), 6);
    site.untouched(flow(&site, "run", "manifests: [app.yaml]")).await.ok();
}

#[tokio::test]
async fn destroy_needs_no_local_state_and_spares_services_and_other_projects() {
    let site = built("").await;
    let other = flow(&site, "run", "project_id: other").await.ok().json();
    let colleague = site.colleague();
    site.untouched(flow(&colleague, "destroy", "")).await.fails(&["--yes"]);
    let deleted = flow(&colleague, "destroy --yes", "").await.ok().changes();
    assert_eq!(
        deleted,
        [
            "delete gke_onprem_node_pool depot-east/depot-east-nodepool",
            "delete gke_onprem_cluster depot-east"
        ]
    );
    assert_eq!(site.untouched(flow(&site, "destroy --yes", "")).await.ok().changes(), NO_CHANGES);
    assert_eq!(live(&site, "clusters").len(), 1);
    assert_eq!(site.world().0["google"]["services"]["example-depot-fleet"].as_array().unwrap().len(), 17);
    assert!(std::path::Path::new(other["outputs"]["kubeconfig"].as_str().unwrap()).exists());
}

#[tokio::test]
async fn foreign_pools_outlive_runs_and_go_with_the_cluster_only_when_named() {
    let site = built("").await;
    let console = Console::open(&site).await;
    // More than fit on one page.
    for index in 1..=6 {
        console.add_pool(&format!("theirs-{index}"), &format!("10.84.16.5{index}")).await;
    }
    site.untouched(flow(&site, "run --prune --yes", "")).await.ok();
    site.untouched(flow(&site, "run", "node_pools: {theirs-1: {node_ips: [10.84.16.51]}}"))
        .await
        .fails(&["khost did not make it"]);
    site.untouched(flow(&site, "run", "node_pools: {mine: {node_ips: [10.84.16.56]}}"))
        .await
        .fails(&["10.84.16.56 is in node pool"]);
    let warning = ["depot-east/theirs-6 is not this deployment's, and would go with its cluster"];
    assert_eq!(flow(&site, "destroy --yes", "").await.ok().says(&warning).changes().len(), 8);
    assert!(sent(&site, "DELETE").iter().all(|delete| !delete["query"].as_str().unwrap().contains("force")));
}

#[tokio::test]
async fn destroy_claims_no_success_while_the_api_is_disabled() {
    let site = built("").await;
    let elsewhere = flow(&site, "destroy --yes", "project_id: other");
    site.untouched(elsewhere).await.fails(&["On-Prem API is disabled"]);
}

#[tokio::test]
async fn a_cluster_from_elsewhere_is_touched_only_once_adopted_and_protection_holds() {
    let site = built("").await;
    let console = Console::open(&site).await;
    for path in [CLUSTER.to_owned(), format!("{CLUSTER}/bareMetalNodePools/depot-east-nodepool")] {
        console.send("PATCH", &format!("{path}?updateMask=annotations"), json!({})).await;
    }
    site.untouched(flow(&site, "run", "")).await.fails(&["khost did not make it", "adopt"]);
    site.untouched(flow(&site, "destroy --yes", "")).await.ok();
    assert_eq!(flow(&site, "run", "adopt: true, protect: true").await.ok().changes().len(), 2);
    site.untouched(flow(&site, "destroy --yes", "")).await.fails(&["protected"]);
    flow(&site, "run", "").await.ok();
    assert_eq!(flow(&site, "destroy --yes", "").await.ok().changes().len(), 2);
}

#[tokio::test]
async fn a_plain_script_lists_and_prunes_what_it_no_longer_declares() {
    let site = built("").await;
    let pool = |name| {
        let cluster = r#"#{ name: "depot-east", region: "us-central1", project_id: "example-depot-fleet" }"#;
        format!(r#"gke_onprem_node_pool({cluster}, #{{ name: "p{name}", node_ips: ["10.84.16.6{name}"] }});"#)
    };
    site.eval(&(pool(1) + &pool(2))).await;
    site.write("probe.rhai", pool(1));
    site.untouched(site.khost("run probe.rhai")).await.ok().says(&["depot-east/p2"]);
    assert_eq!(
        site.khost("run probe.rhai --prune --yes --json").await.ok().changes(),
        ["delete gke_onprem_node_pool depot-east/p2"]
    );
    site.khost("destroy probe.rhai --yes").await.fails(&["--set project_id="]);
    let destroyed = site.khost("destroy probe.rhai --yes --json --set project_id=example-depot-fleet").await;
    assert_eq!(destroyed.ok().changes(), ["delete gke_onprem_node_pool depot-east/p1"]);
}
