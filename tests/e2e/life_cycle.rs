//! The later days of a cluster: each is an edit of the parameters, and another run.

use serde_json::Value;

use crate::hetzner_k3s::{config_map, destroy, plan, run, taint_keys};
use crate::support::Site;

const APP: &str = include_str!("../fixtures/app.yaml");
const THREE: &str = "{name: c, control_plane: {count: 3}, pools: {w: {count: 2}}}";
const FIVE_NODES: [&str; 5] = ["c-server-1", "c-server-2", "c-server-3", "c-w-1", "c-w-2"];

/// `THREE` with more keys.
fn three_with(more: &str) -> String {
    THREE.replacen('{', &format!("{{{more}, "), 1)
}

/// A cluster with data and a pod that no parameter would bring back.
struct Lived {
    site: Site,
    ca: Value,
}

impl Lived {
    async fn start(params: &str) -> Self {
        let site = Site::start().await;
        let built = run(&site, params).await.ok();
        site.kube(&built, "kubectl_apply", &format!("[`{}`, `{APP}`]", config_map("precious"))).await;
        Self { ca: site.world().cluster()["ca_fingerprint"].clone(), site }
    }

    #[track_caller]
    fn assert_intact(&self, nodes: &[&str], members: usize) {
        let world = self.site.world();
        world.assert_healthy(nodes, members);
        assert_eq!(world.names("servers"), nodes);
        assert_eq!(world.cluster()["ca_fingerprint"], self.ca);
        assert!(world.has_object("ConfigMap/precious"));
    }

    fn restarts(&self) -> [u64; 5] {
        FIVE_NODES.map(|name| self.site.world().node(name)["restarts"].as_u64().unwrap())
    }
}

#[tokio::test]
async fn a_removed_pool_is_planned_asked_about_and_drained_before_it_is_deleted() {
    let lived = Lived::start("{name: c, pools: {old: {count: 1}}}").await;
    let (site, params) = (&lived.site, "{name: c, pools: {new: {count: 1}}}");
    assert!(plan(site, params).await.exits(2).changes().contains(&"delete server c-old-1".to_owned()));
    site.flow("run", "hetzner_k3s.rhai", params, "").await.fails(&["delete server c-old-1", "--yes"]);
    assert_eq!(site.world().names("servers"), ["c-old-1", "c-server-1"]);

    let (outcome, writes) = site.writes_of(run(site, params)).await;
    outcome.ok();
    let at = |part: &str| {
        writes.iter().position(|write| write.contains(part)).unwrap_or_else(|| panic!("no {part}"))
    };
    let order =
        ["PATCH /api/v1/nodes/c-old-1", "/eviction", "DELETE /api/v1/nodes/c-old-1", "DELETE /servers/"]
            .map(at);
    assert!(order.is_sorted(), "{writes:#?}");
    lived.assert_intact(&["c-new-1", "c-server-1"], 1);
    assert_eq!(site.world().names("placement_groups"), ["c-new-group-1", "c-server-group-1"]);
}

#[tokio::test]
async fn a_blocking_budget_stops_the_deletion_and_leaves_the_node_in_service() {
    let site = Site::start().await;
    site.write("app.yaml", [APP, include_str!("../fixtures/budget.yaml")].join("---\n"));
    run(&site, "{name: c, pools: {w: {count: 1}}, manifests: [app.yaml]}").await.ok();
    run(&site, "{name: c, pools: {}, manifests: [app.yaml], timeout: 2}").await.fails(&["keep-one"]);
    site.world().assert_healthy(&["c-server-1", "c-w-1"], 1);
}

#[tokio::test]
async fn one_server_grows_to_three_and_back_with_a_kubeconfig_that_works() {
    let one = "{name: c, pools: {w: {count: 2}}}";
    let lived = Lived::start(one).await;
    for (params, nodes, members) in [(THREE, &FIVE_NODES[..], 3), (one, &["c-server-1", "c-w-1", "c-w-2"], 1)]
    {
        plan(&lived.site, params).await.exits(2);
        let changed = run(&lived.site, params).await.ok();
        lived.assert_intact(nodes, members);
        assert_eq!(
            lived.site.kube(&changed, "kubectl_list", "\"Node\"").await.as_array().unwrap().len(),
            nodes.len()
        );
        plan(&lived.site, params).await.ok();
    }
}

#[tokio::test]
async fn shrinking_goes_on_when_the_api_was_first_reached_through_a_server_that_leaves() {
    let lived = Lived::start("{name: c, control_plane: {count: 3}, pools: {}}").await;
    // The third look is that of the survey under the lease.
    lived.site.inject("fail=503,target=/readyz,host=c-server-1,nth=3,count=8");
    run(&lived.site, "{name: c, pools: {}}").await.ok();
    let is_detour = |it: &Value| it["host"] == "c-server-2" && it["target"] == "/api/v1/nodes/c-server-2";
    assert!(lived.site.world().list("log").iter().any(is_detour));
    lived.assert_intact(&["c-server-1"], 1);
}

#[tokio::test]
async fn lost_and_wiped_nodes_are_replaced_with_no_flag() {
    let lived = Lived::start(THREE).await;
    let site = &lived.site;
    site.lose_server("c-server-1").await;
    site.lose_server("c-w-2").await;
    let (outcome, writes) = site.writes_of(site.flow("run", "hetzner_k3s.rhai", THREE, "")).await;
    outcome.ok();
    lived.assert_intact(&FIVE_NODES, 3);
    assert!(!writes.iter().any(|write| write.contains("c-w-1.node-password")), "{writes:#?}");

    assert!(site.sim.wipe_disk("c-server-2") && site.sim.wipe_disk("c-w-1"));
    site.flow("run", "hetzner_k3s.rhai", THREE, "").await.ok();
    lived.assert_intact(&FIVE_NODES, 3);
}

#[tokio::test]
async fn unreachable_members_never_lead_to_a_new_cluster() {
    let lived = Lived::start(THREE).await;
    let site = &lived.site;
    site.lose_server("c-server-1").await;
    site.inject("drop,service=ssh,host=c-server-*,count=all");
    site.untouched(run(site, THREE)).await.fails(&["c-server-2"]);
    assert_eq!(site.world().cluster()["ca_fingerprint"], lived.ca);
}

#[tokio::test]
async fn a_lost_quorum_is_refused_before_any_write_and_recover_mends_it() {
    let lived = Lived::start(THREE).await;
    let site = &lived.site;
    site.lose_server("c-server-1").await;
    site.lose_server("c-server-3").await;
    site.untouched(run(site, THREE)).await.fails(&["quorum", "recover"]);
    site.flow("run", "hetzner_k3s.rhai", THREE, "recover --yes").await.ok();
    lived.assert_intact(&FIVE_NODES, 3);
}

#[tokio::test]
async fn a_changed_type_replaces_nodes_one_at_a_time_after_asking() {
    let lived = Lived::start(THREE).await;
    let site = &lived.site;
    let bigger = THREE.replace("count:", "server_type: cx33, count:");
    assert!(plan(site, &bigger).await.exits(2).changes().contains(&"delete server c-server-2".to_owned()));
    site.untouched(site.flow("run", "hetzner_k3s.rhai", &bigger, ""))
        .await
        .fails(&["cx23 becomes cx33", "--yes"]);
    let (outcome, writes) = site.writes_of(run(site, &bigger)).await;
    outcome.ok();
    lived.assert_intact(&FIVE_NODES, 3);
    assert!(site.world().list("servers").iter().all(|server| server["server_type"]["name"] == "cx33"));
    let orders =
        writes.iter().filter(|write| write.ends_with("POST /servers") || write.contains("DELETE /servers/"));
    assert_eq!(orders.map(|write| write.contains("DELETE")).collect::<Vec<_>>(), [true, false].repeat(5));
    plan(site, &bigger).await.ok();
}

#[tokio::test]
async fn a_config_change_restarts_only_its_role_and_one_server_at_a_time() {
    let lived = Lived::start(THREE).await;
    run(&lived.site, &three_with("server_config: {etcd-expose-metrics: true}")).await.ok();
    assert_eq!(lived.restarts(), [1, 1, 1, 0, 0]);
    assert_eq!(lived.site.world().cluster()["most_servers_down"], 1);
    run(&lived.site, &three_with("server_config: {etcd-expose-metrics: true}, agent_config: {debug: true}"))
        .await
        .ok();
    assert_eq!(lived.restarts(), [1, 1, 1, 1, 1]);
    lived
        .site
        .untouched(run(&lived.site, &three_with("cluster_cidr: 10.50.0.0/16")))
        .await
        .fails(&["cluster-cidr cannot change"]);
    let with_new_servers =
        three_with("cluster_cidr: 10.50.0.0/16").replace("count: 3", "count: 3, server_type: cx33");
    lived.site.untouched(run(&lived.site, &with_new_servers)).await.fails(&["cluster-cidr cannot change"]);
}

#[tokio::test]
async fn an_upgrade_snapshots_first_drains_agents_and_sticks_when_the_version_is_unset() {
    let lived = Lived::start(THREE).await;
    let site = &lived.site;
    for (version, phrase) in [("v1.35.9+k3s1", "downgrade"), ("v1.38.0+k3s1", "skip a minor")] {
        site.untouched(run(site, &three_with(&format!("k3s_version: {version}")))).await.fails(&[phrase]);
    }
    plan(site, &three_with("k3s_version: v1.37.2+k3s1")).await.exits(2);
    let (outcome, writes) = site.writes_of(run(site, &three_with("k3s_version: v1.37.2+k3s1"))).await;
    outcome.ok();
    let first = |part: &str| {
        writes
            .iter()
            .position(|write| write.contains(part))
            .unwrap_or_else(|| panic!("no {part}: {writes:#?}"))
    };
    let order = ["etcd-snapshot save", "install.sh", "/eviction"].map(first);
    assert!(order.is_sorted(), "{writes:#?}");
    lived.assert_intact(&FIVE_NODES, 3);
    site.untouched(run(site, THREE)).await.ok();
    assert!(FIVE_NODES.iter().all(|name| site.world().node(name)["version"] == "v1.37.2+k3s1"));
}

#[tokio::test]
async fn an_upgrade_stops_at_the_first_unhealthy_node_also_on_a_rerun() {
    let lived = Lived::start(THREE).await;
    lived.site.inject("not-ready,host=c-server-2,count=all");
    for _ in 0..2 {
        run(&lived.site, &three_with("k3s_version: v1.37.2+k3s1, timeout: 3"))
            .await
            .fails(&["c-server-2", "journal"]);
        assert_eq!(lived.restarts(), [1, 1, 0, 0, 0]);
    }
}

#[tokio::test]
async fn labels_taints_keys_and_manifests_follow_the_file_and_restart_nothing() {
    const KEY: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIHmQ4a0ZpW1o0kq3mV8yq0m3bqk9H5m7H8n3o0T0c1pA";
    let site = Site::start().await;
    site.write("a.yaml", config_map("a") + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: kept}}");
    site.write("b.yaml", config_map("b"));
    let before = format!(
        "{{name: c, manifests: [a.yaml], ssh_keys: ['ssh-ed25519 {KEY} me'],
          pools: {{w: {{count: 2, labels: {{old: x, tier: a}}, taints: ['old:NoSchedule']}}}}}}"
    );
    let built = run(&site, &before).await.ok();
    let authorised = || site.node_file("c-w-1", "/root/.ssh/authorized_keys").unwrap().contains(KEY);
    assert!(authorised());
    let mine =
        r#""Node", "c-w-1", #{ metadata: #{ labels: #{ mine: "x" } }, spec: #{ unschedulable: true } }"#;
    site.kube(&built, "kubectl_patch", mine).await;

    run(&site, "{name: c, manifests: [b.yaml], pools: {w: {count: 2, labels: {tier: b}, taints: ['new:NoSchedule']}}}").await.ok();
    let world = site.world();
    let node = world.node("c-w-1");
    assert_eq!(["old", "tier", "mine"].map(|key| node["labels"][key].as_str()), [None, Some("b"), Some("x")]);
    assert_eq!(taint_keys(&site, "c-w-2"), ["new"]);
    assert_eq!(
        ["ConfigMap/a", "ConfigMap/b", "Namespace/kept"].map(|object| world.has_object(object)),
        [false, true, true]
    );
    assert!(!authorised() && node["restarts"] == 0 && node["unschedulable"] == true);
}

#[tokio::test]
async fn a_backup_restores_in_place_and_onto_new_machines_with_no_local_state() {
    let lived = Lived::start(THREE).await;
    let site = &lived.site;
    let act = async |action: &str| {
        site.flow("run", "hetzner_k3s.rhai", THREE, &format!("{action} --set backup_file=b.tar")).await
    };
    act("backup").await.ok();
    act("backup").await.fails(&["b.tar exists"]);
    let built = run(site, THREE).await.ok();
    site.kube(&built, "kubectl_delete", r#""ConfigMap", "precious", #{ namespace: "default" }"#).await;
    site.untouched(act("restore")).await.fails(&["--yes"]);
    act("restore --yes").await.ok();
    lived.assert_intact(&FIVE_NODES, 3);

    destroy(site, THREE).await.ok();
    std::fs::remove_dir_all(site.path("state")).unwrap();
    act("restore --yes").await.ok();
    lived.assert_intact(&FIVE_NODES, 3);
    let world = site.world();
    for name in FIVE_NODES {
        assert_eq!(world.node(name)["provider_id"], format!("hcloud://{}", world.server(name)["id"]));
    }
    plan(site, THREE).await.ok();
}

#[tokio::test]
async fn a_restore_from_the_wrong_file_leaves_the_cluster_as_it_was() {
    let lived = Lived::start(THREE).await;
    lived.site.write("notes.txt", "hello");
    let restore =
        lived.site.flow("run", "hetzner_k3s.rhai", THREE, "restore --yes --set backup_file=notes.txt");
    restore.await.fails(&["earlier data again"]);
    lived.assert_intact(&FIVE_NODES, 3);
    lived.site.untouched(run(&lived.site, THREE)).await.ok();
}

#[tokio::test]
async fn a_sole_server_restores_onto_a_new_machine() {
    let params = "{name: c, pools: {w: {count: 1}}, backup_file: b.tar}";
    let lived = Lived::start(params).await;
    let site = &lived.site;
    site.flow("run", "hetzner_k3s.rhai", params, "backup").await.ok();
    site.lose_server("c-server-1").await;
    site.flow("run", "hetzner_k3s.rhai", params, "restore --yes").await.ok();
    lived.assert_intact(&["c-server-1", "c-w-1"], 1);
    let world = site.world();
    assert_eq!(
        world.node("c-server-1")["provider_id"],
        format!("hcloud://{}", world.server("c-server-1")["id"])
    );
}

#[tokio::test]
async fn a_changed_chart_is_awaited_and_an_unset_version_keeps_the_live_one() {
    let site = Site::start().await;
    run(&site, "{name: c, pools: {}}").await.ok();
    let changed = run(&site, "{name: c, pools: {}, csi: {version: 2.24.2}}").await.ok();
    let job = site
        .kube(&changed, "kubectl_get", r#""Job", "helm-install-hcloud-csi", #{ namespace: "kube-system" }"#)
        .await;
    assert_eq!(job["status"]["succeeded"], 1);
    site.untouched(run(&site, "{name: c, pools: {}}")).await.ok();
}

#[tokio::test]
async fn losing_the_only_server_does_not_quietly_give_an_empty_cluster() {
    let lived = Lived::start("name: c").await;
    lived.site.lose_server("c-server-1").await;
    lived.site.untouched(run(&lived.site, "name: c")).await.fails(&["no server holds the data", "restore"]);
    for worker in ["c-workers-1", "c-workers-2"] {
        lived.site.lose_server(worker).await;
    }
    let unasked = lived.site.flow("run", "hetzner_k3s.rhai", "name: c", "");
    lived.site.untouched(unasked).await.fails(&["new, empty cluster", "--yes"]);
}

#[tokio::test]
async fn scheduled_snapshots_reach_the_servers_and_their_keys_stay_secret() {
    let site = Site::start().await;
    let s3 = "{endpoint: s3.example.com, bucket: b, access_key: marker-access, secret_key: marker-secret}";
    let shown =
        run(&site, &format!("{{name: c, pools: {{}}, snapshots: {{schedule: '0 * * * *', s3: {s3}}}}}"))
            .await
            .ok()
            .text();
    let config =
        khost_host::yaml::from_str(&site.node_file("c-server-1", "/etc/rancher/k3s/config.yaml").unwrap())
            .unwrap();
    let keys = ["etcd-snapshot-schedule-cron", "etcd-s3-folder", "etcd-s3-secret-key"];
    assert_eq!(keys.map(|key| &config[key]), ["0 * * * *", "c", "marker-secret"]);
    assert!(!(shown + &site.world().0.to_string()).contains("marker-"));

    let token = site.node_file("c-server-1", "/var/lib/rancher/k3s/server/token").unwrap();
    let said = destroy(&site, "name: c").await.ok().says(&["for the snapshots in S3"]).stderr;
    let kept = said.split_whitespace().find_map(|word| word.strip_suffix("state.json,")).unwrap();
    assert!(site.read(&format!("{kept}state.json")).contains(token.trim().rsplit(':').next().unwrap()));
}

#[tokio::test]
async fn yes_does_not_lift_protection() {
    let lived = Lived::start(&three_with("protect: true")).await;
    let site = &lived.site;
    site.untouched(destroy(site, THREE)).await.fails(&["protected"]);
    site.untouched(run(site, "{name: c, protect: true, pools: {w: {count: 2}}}"))
        .await
        .fails(&["protected", "c-server-3"]);
    run(site, THREE).await.ok();
    destroy(site, THREE).await.ok();
    assert_eq!(site.world().resources(), [""; 0]);
}
