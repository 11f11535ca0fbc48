//! `hetzner_talos.rhai`: users' files, bad input, the names of nodes, and the secrets bundle.

use serde_json::Value;

use crate::support::{Operator, Outcome, Site};

const SAMPLES: [(&str, usize); 3] =
    [("minimal", 1), ("ha-floating-ip", 7), ("patches-registries-tailscale", 6)];
const BASE: &str = "cluster_name: c\ndatacenter_name: fsn1\ntalos_version: v1.12.6\ncontrol_plane_count: 1\ncontrol_plane_server_type: cx23\n";

async fn flow(operator: &Operator, verb: &str, more: &str, rest: &str) -> Outcome {
    operator.flow(verb, "hetzner_talos", &format!("{BASE}{more}"), rest).await
}

async fn rehearse(me: &Operator, verb: &str, sample: &str) -> Outcome {
    let file = format!("{}/tests/fixtures/talos/{sample}.tfvars", env!("CARGO_MANIFEST_DIR"));
    me.write("cluster.tfvars", std::fs::read(file).unwrap());
    me.khost(&format!("{verb} hetzner_talos.rhai -f cluster.tfvars --sim --json")).await.ok()
}

fn of_kind(outcome: &Outcome, kind: &str) -> Vec<String> {
    let mut changes = outcome.changes();
    changes.retain(|change| change.split(' ').nth(1) == Some(kind) && !change.contains("image"));
    changes.sort();
    changes
}

#[tokio::test]
async fn files_for_the_terraform_module_plan_and_run_as_they_are_with_no_helm() {
    for (sample, count) in SAMPLES {
        let me = Operator::new();
        let (plan, run) = (rehearse(&me, "plan", sample).await, rehearse(&me, "run", sample).await);
        assert_eq!(
            (of_kind(&run, "server").len(), of_kind(&plan, "server")),
            (count, of_kind(&run, "server"))
        );
        for secret in ["EXAMPLE0000", "tskey-auth", "made-up-"] {
            assert!(!plan.text().contains(secret) && !run.text().contains(secret), "{secret}");
        }
        assert_eq!(rehearse(&me, "run", sample).await.changes(), [""; 0], "{sample}");

        let world = me.khost("sim show --json").await.ok().json();
        let nodes = world["clusters"][0]["nodes"].as_array().unwrap();
        assert_eq!(nodes.iter().filter(|node| node["ready"] == true).count(), count);
        assert!(
            world["servers"]
                .as_array()
                .unwrap()
                .iter()
                .all(|server| server["user_data"].as_str().is_none_or(str::is_empty))
        );
        assert!(
            !world["talos_nodes"].to_string().contains("EXAMPLE0000"),
            "a rehearsal used the file's token"
        );
    }
}

#[tokio::test]
#[ignore = "needs talosctl"]
async fn talosctl_finds_the_config_of_every_node_valid() {
    for (sample, count) in SAMPLES {
        let mut me = Operator::new();
        let outputs = rehearse(&me, "run", sample).await.json()["outputs"].take();
        me.env.insert("PATH".into(), std::env::var("PATH").unwrap());
        let configs =
            ["control_plane", "worker"].map(|role| &outputs[format!("talos_machine_configurations_{role}")]);
        let paths: Vec<&Value> =
            configs.iter().flat_map(|files| files.as_object().unwrap().values()).collect();
        assert_eq!(paths.len(), count);
        for path in paths {
            let arguments = ["validate", "--mode", "cloud", "--config", path.as_str().unwrap()];
            Outcome::from(me.program("talosctl").args(arguments).output().await.unwrap()).ok();
        }
    }
}

#[tokio::test]
async fn all_problems_come_at_once_before_anything_is_ordered() {
    let mut site = Site::start().await;
    site.operator.env.remove("KHOST_HELM");
    site.operator.env.insert("PATH".into(), "/nowhere".into());
    let bad = "kubernetes_version: 1.29.0\nworker_count: 16\nworker_nodes: [{type: cax22, labels: {a b: c}}]\n\
               tailscale: {enabled: true}\nhcloud_ccm_version: 1.20.0\nfirewall_kube_api_source: [10.0.0.1/8]\n\
               talos_worker_extra_config_patches: ['{}', 'machine: {sysctl: {}}']\ncilium_values: [values.yaml]\n\
               output_mode_config_cluster_endpoint: cluster_endpoint\ncilium_enable_service_monitors: true\n";
    site.untouched(flow(&site, "run", bad, "")).await.fails(&[
        "Talos 1.12 runs Kubernetes 1.30 to 1.35",
        "has a /24 for 16 nodes, and there are 18",
        "worker_nodes[0].type",
        "worker_nodes[0].labels",
        "tailscale.auth_key",
        "hcloud_ccm_version: releases before",
        "firewall_kube_api_source",
        "talos_worker_extra_config_patches[1]: machine.sysctl: unknown key",
        "cilium_values[0]",
        "needs cluster_api_host",
        "need helm",
    ]);
    let ranges = "node_ipv4_cidr: 10.1.0.0/24\npod_ipv4_cidr: 10.0.8.0/20\nservice_ipv4_cidr: nonsense\n";
    site.untouched(flow(&site, "run", ranges, "")).await.fails(&[
        "is outside network_ipv4_cidr",
        "host bits",
        "nonsense",
    ]);
}

#[tokio::test]
async fn more_than_ten_workers_get_further_placement_groups() {
    let site = Site::start().await;
    let plan = flow(&site, "plan", "worker_count: 60\npod_ipv4_cidr: 10.0.64.0/18\n", "").await.ok();
    assert_eq!((of_kind(&plan, "server").len(), of_kind(&plan, "placement_group").len()), (61, 7));
    flow(&site, "run", "worker_count: 11\n", "").await.ok();
    assert_eq!(site.world().server("worker-11")["placement_group"]["name"], "worker-2");
}

#[tokio::test]
async fn removing_a_middle_entry_removes_its_server_and_touches_no_other() {
    let site = Site::start().await;
    let [web, batch, db] = [
        "{type: cx23, labels: {pool: web}}",
        "{type: cx23, labels: {pool: batch}}",
        "{type: cx33, taints: [{key: db, effect: NoSchedule}]}",
    ];
    flow(&site, "run", &format!("worker_nodes: [{web}, {batch}, {db}]"), "").await.ok();

    let without = format!("worker_nodes: [{web}, {db}]");
    site.untouched(flow(&site, "run", &without, "")).await.fails(&["worker-2"]);
    assert_eq!(
        of_kind(&flow(&site, "run", &without, "--yes").await.ok(), "server"),
        ["delete server worker-2"]
    );
    assert_eq!(site.world().names("primary_ips"), ["control-plane-1-ipv4", "worker-1-ipv4", "worker-3-ipv4"]);
    site.untouched(flow(&site, "run", &without, "")).await.ok();

    assert_eq!(site.world().node("worker-3")["taints"][0]["key"], "db");
    let untainted = flow(&site, "run", &format!("worker_nodes: [{web}, {{type: cx33}}]"), "").await.ok();
    assert_eq!(of_kind(&untainted, "server"), ["update server worker-3"]);
    assert_eq!(site.world().node("worker-3")["taints"], serde_json::json!([]));
}

#[tokio::test]
async fn a_live_cluster_keeps_its_secrets_its_versions_and_its_ranges() {
    let site = Site::start().await;
    let built = flow(&site, "run", "kubernetes_version: 1.33.6\ncilium_version: 1.18.5\n", "").await.ok();
    site.untouched(flow(&site, "run", "", "")).await.ok();
    site.untouched(flow(&site, "run", "pod_ipv4_cidr: 10.0.64.0/18\ncluster_prefix: true\n", "--yes"))
        .await
        .fails(&["pod_ipv4_cidr: it cannot change", "cluster_prefix: it cannot change"]);

    let colleague = site.colleague();
    site.untouched(flow(&colleague, "run", "", "--yes"))
        .await
        .fails(&["is not on this machine", "talos_secrets_file"]);
    colleague.write("other.yaml", "cluster: {id: a}");
    site.untouched(flow(&colleague, "run", "", "--set talos_secrets_file=other.yaml"))
        .await
        .fails(&["certs: missing"]);
    colleague.write(
        "secrets.yaml",
        std::fs::read(built.json()["outputs"]["talos_secrets"].as_str().unwrap()).unwrap(),
    );
    site.untouched(flow(&colleague, "run", "", "--set talos_secrets_file=secrets.yaml")).await.ok();
    site.untouched(flow(&colleague, "run", "", "")).await.ok();
}
