//! A Talos cluster from its image to its last day.

use serde_json::Value;
use tokio::sync::OnceCell;

use crate::support::storm::storm;
use crate::support::sweep::{Scenario, sweep};
use crate::support::{Operator, Outcome, Site};

const SCRIPT: &str = "hetzner_talos.rhai";
const BASE: &str = "{cluster_name: c, datacenter_name: fsn1, talos_version: v1.11.6, kubernetes_version: 1.33.6, \
                    control_plane_count: 3, control_plane_server_type: cx23, worker_count: 1, talos_secrets_file: secrets.yaml}";
const PLANES: [&str; 3] = ["control-plane-1", "control-plane-2", "control-plane-3"];
const FOUR_NODES: [&str; 4] = [PLANES[0], PLANES[1], PLANES[2], "worker-1"];
const TWO_NODES: [&str; 2] = [PLANES[0], "worker-1"];
const SOLE: &str = "--set control_plane_count=1";
const MARKER: &str = r#"#{ apiVersion: "v1", kind: "Namespace", metadata: #{ name: "marker" } }"#;

/// `rest` is an action, and flags that change the three control planes and one worker.
pub async fn run(operator: &Operator, rest: &str) -> Outcome {
    operator.flow("run", SCRIPT, BASE, rest).await
}

/// What a plan says to people. It must write nothing.
async fn plan(site: &Site, rest: &str) -> Outcome {
    site.write("params.yaml", BASE);
    site.untouched(site.khost(&format!("plan {SCRIPT} {rest} -f params.yaml"))).await.ok()
}

/// All clusters share one secrets bundle, since its RSA key takes seconds to generate.
async fn write_secrets(operator: &Operator) {
    static BUNDLE: OnceCell<String> = OnceCell::const_new();
    operator.write("secrets.yaml", BUNDLE.get_or_init(|| generate_secrets(operator)).await);
}

async fn generate_secrets(operator: &Operator) -> String {
    operator.eval(r#"write_file("secrets.yaml", to_yaml(talos_secrets()))"#).await;
    operator.read("secrets.yaml")
}

pub async fn start() -> Site {
    let site = Site::start().await;
    write_secrets(&site).await;
    site
}

/// A cluster with an object that no new one has.
async fn marked(rest: &str) -> Site {
    let site = start().await;
    site.kube(&run(&site, rest).await.ok(), "kubectl_apply", MARKER).await;
    site
}

#[track_caller]
fn assert_kept(site: &Site, nodes: &[&str], members: usize) {
    site.world().assert_healthy(nodes, members);
    assert!(site.world().has_object("Namespace/marker"));
}

/// The nodes that were sent this call, in order.
fn sent(site: &Site, method: &str) -> Vec<String> {
    let world = site.world();
    let calls = world.list("log").iter().filter(|it| it["method"] == method && it["write"] == true);
    calls.map(|it| it["host"].as_str().unwrap().to_owned()).collect()
}

fn of_each(site: &Site, key: &str) -> Vec<Value> {
    site.world().list("talos_nodes").iter().map(|node| node[key].clone()).collect()
}

fn server_ids(site: &Site) -> Vec<Value> {
    site.world().list("servers").iter().map(|server| server["id"].clone()).collect()
}

#[tokio::test]
async fn a_cluster_is_built_with_no_user_data_and_left_alone_afterwards() {
    let site = start().await;
    plan(&site, "").await.says(&["snapshot of 0.5 GB", "create etcd"]);
    run(&site, "").await.ok();
    let world = site.world();
    world.assert_healthy(&FOUR_NODES, 3);
    assert_eq!(world.names("servers"), FOUR_NODES);
    assert!(world.list("servers").iter().all(|server| server["user_data"] == ""));
    assert_eq!((sent(&site, "Bootstrap"), world.list("images").len()), (vec![PLANES[0].into()], 1));

    plan(&site, "--detailed-exitcode").await.says(&["snapshot of 0.25 GB"]);
    assert_eq!(site.untouched(run(&site, "")).await.ok().changes(), [""; 0]);
    run(&site, "status").await.ok().says(&["worker-1 worker Ready v1.33.6"]);
    site.flow("destroy", SCRIPT, BASE, "--yes").await.ok();
    assert_eq!(site.world().resources(), [""; 0]);
}

#[tokio::test]
async fn a_failed_image_build_leaves_no_builder_and_another_cluster_shares_the_image() {
    let site = start().await;
    site.inject("fail=404,service=web,target=*.raw.xz,count=all");
    run(&site, SOLE).await.fails(&["curl: (22)"]);
    assert!(
        site.world().resources().iter().all(|it| !it.contains("image")),
        "{:?}",
        site.world().resources()
    );

    site.sim.clear_faults();
    site.inject("lose-reply,target=*/create_image");
    run(&site, SOLE).await.ok();
    // With the same bundle, its control plane could join the first cluster.
    site.write("other.yaml", generate_secrets(&site.colleague()).await);
    let other =
        format!("{SOLE} --set cluster_name=d --set cluster_prefix=true --set talos_secrets_file=other.yaml");
    run(&site, &other).await.ok();
    site.flow("destroy", SCRIPT, BASE, &format!("{other} --yes")).await.ok();
    assert_eq!(site.world().list("images").len(), 1);
    assert!(!site.path(".ssh/known_hosts").exists());
}

#[tokio::test]
async fn killed_just_after_the_bootstrap_the_next_run_bootstraps_no_second_node() {
    let site = start().await;
    site.inject("hold-after,method=Bootstrap");
    tokio::select! {
        ended = run(&site, "") => panic!("{}", ended.text()),
        _ = site.sim.held() => {}
    }
    site.run_once_unlocked(|| run(&site, "")).await.ok();
    site.world().assert_healthy(&FOUR_NODES, 3);
    assert_eq!(sent(&site, "Bootstrap"), [PLANES[0]]);
}

#[tokio::test]
async fn lost_answers_fail_no_helm_release_and_make_no_node_unreachable() {
    let site = start().await;
    site.inject("fail=503,service=kube,method=POST,target=*/secrets,count=2");
    site.inject("lose-reply,service=kube,method=POST,target=*/secrets,nth=3,count=2");
    run(&site, SOLE).await.ok();
    let world = site.world();
    let objects = world.cluster()["objects"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let revisions: Vec<&str> = objects.filter(|it| it.starts_with("Secret/sh.helm.release")).collect();
    assert!(revisions.len() >= 3 && revisions.iter().all(|it| it.ends_with(".v1")), "{revisions:?}");

    site.inject("drop,service=talos,count=2");
    let address = &world.server(PLANES[0])["public_net"]["ipv4"]["ip"];
    let node = format!(r#"#{{ address: {address}, secrets: from_yaml(read_file("secrets.yaml")) }}"#);
    assert_eq!(site.eval(&format!("print(talos_status({node}).state)")).await, "configured");
}

#[tokio::test]
async fn control_planes_that_do_not_answer_are_never_taken_for_empty() {
    let site = marked("").await;
    site.lose_server(PLANES[0]).await;
    site.inject("drop,service=talos,count=all");
    run(&site, "--set timeout=1").await.fails(&["waiting for the Talos API on control-plane-2"]);
    assert_eq!((sent(&site, "Bootstrap").len(), server_ids(&site).len()), (1, 3));

    site.sim.clear_faults();
    run(&site, "").await.ok();
    assert_kept(&site, &FOUR_NODES, 3);
    assert_eq!(sent(&site, "Bootstrap").len(), 1);
}

#[tokio::test]
async fn a_changed_config_is_applied_in_place_and_reboots_one_node_at_a_time() {
    let site = marked("").await;
    site.write("sysctl.yaml", "sysctls_extra_args: {kernel.pid_max: '99999'}");
    let (servers, change) = (server_ids(&site), "-f sysctl.yaml");
    plan(&site, change).await.says(&["worker-1 (machine.sysctls)"]);
    assert_eq!(
        run(&site, change).await.ok().changes(),
        FOUR_NODES.map(|node| format!("update talos_config {node}"))
    );
    assert!(
        of_each(&site, "config").iter().all(|config| config.as_str().unwrap().contains("kernel.pid_max"))
    );
    assert_eq!(of_each(&site, "boots"), [1; 4]);

    site.write("env.yaml", "talos_control_plane_extra_config_patches: ['machine: {env: {A: b}}']");
    run(&site, &format!("{change} -f env.yaml")).await.ok().says(&["with a reboot"]);
    assert_eq!(of_each(&site, "boots").iter().filter(|boots| **boots == 2).count(), 3);
    assert_eq!((server_ids(&site), &site.world().cluster()["most_servers_down"]), (servers, &1.into()));
    assert_kept(&site, &FOUR_NODES, 3);
}

#[tokio::test]
async fn a_roll_stops_at_the_first_unhealthy_node_and_a_corrected_config_mends_it() {
    let site = marked("").await;
    site.inject("not-ready,host=control-plane-1");
    run(&site, "--set kubelet_extra_args.v=9 --set timeout=1")
        .await
        .fails(&["control-plane-1 to be Ready", "NotReady"]);
    assert_eq!(sent(&site, "ApplyConfiguration")[4..], [PLANES[0]]);
    run(&site, "").await.ok();
    assert_kept(&site, &FOUR_NODES, 3);
}

#[tokio::test]
async fn new_extensions_are_installed_in_place() {
    let site = marked(SOLE).await;
    let (servers, tailscale) = (
        server_ids(&site),
        format!("{SOLE} --set tailscale.enabled=true --set tailscale.auth_key=tskey-12345"),
    );
    run(&site, &tailscale).await.ok();
    assert_eq!(
        of_each(&site, "schematic"),
        ["4a0d65c669d46663f377e7161e50cfd570c401f26fd9e7bda34a0216b6f1922b"; 2]
    );
    assert_eq!(server_ids(&site), servers);
    assert_kept(&site, &TWO_NODES, 1);
    assert_eq!(site.untouched(run(&site, &tailscale)).await.ok().changes(), [""; 0]);
}

#[tokio::test]
async fn talos_and_kubernetes_are_upgraded_in_order_while_the_cluster_grows() {
    let site = marked("").await;
    for (versions, refusal) in [
        ("--set talos_version=v1.13.0", "more than one minor version"),
        ("--set talos_version=v1.10.9", "cannot go back"),
        ("--set kubernetes_version=1.32.1", "cannot go back"),
    ] {
        run(&site, versions).await.fails(&[refusal]);
    }
    assert_eq!((sent(&site, "Upgrade").len(), sent(&site, "ApplyConfiguration").len()), (0, 4));

    let newer = "--set talos_version=v1.12.6 --set kubernetes_version=1.34.3 --set worker_count=2";
    plan(&site, newer).await.says(&["worker-1 (v1.11.6 to v1.12.6)"]);
    run(&site, newer).await.ok();
    assert_eq!(sent(&site, "Upgrade"), FOUR_NODES);
    let configured = [&["worker-2"][..], &PLANES, &PLANES, &PLANES, &["worker-1", "worker-2"]].concat();
    assert_eq!(sent(&site, "ApplyConfiguration")[4..], configured);
    let (world, nodes) = (site.world(), [&FOUR_NODES[..], &["worker-2"]].concat());
    assert!(nodes.iter().all(|node| world.node(node)["version"] == "v1.34.3"));
    assert_eq!(
        (of_each(&site, "version"), &world.cluster()["most_servers_down"]),
        (vec!["v1.12.6".into(); 5], &1.into())
    );
    assert_kept(&site, &nodes, 3);
    assert_eq!(site.untouched(run(&site, newer)).await.ok().changes(), [""; 0]);
}

#[tokio::test]
async fn control_planes_are_added_and_leave_etcd_before_their_servers_go() {
    let site = marked(SOLE).await;
    plan(&site, "").await.says(&["create talos_config control-plane-3"]);
    run(&site, "").await.ok();
    assert_kept(&site, &FOUR_NODES, 3);

    site.untouched(run(&site, SOLE)).await.exits(1);
    plan(&site, SOLE).await.says(&["delete etcd_member control-plane-2"]);
    run(&site, &format!("{SOLE} --yes")).await.ok();
    assert_kept(&site, &TWO_NODES, 1);
    assert_eq!(site.world().cluster()["most_servers_down"], 0);
    run(&site, "--set control_plane_count=0 --yes").await.fails(&["would delete the cluster's data"]);
}

#[tokio::test]
async fn a_disruption_budget_keeps_a_surplus_worker() {
    let site = start().await;
    let built = run(&site, SOLE).await.ok();
    for manifest in [include_str!("../fixtures/app.yaml"), include_str!("../fixtures/budget.yaml")] {
        site.kube(&built, "kubectl_apply", &Value::from(manifest).to_string()).await;
    }
    run(&site, &format!("{SOLE} --set worker_count=0 --set timeout=1 --yes")).await.fails(&["budget"]);
    site.world().assert_healthy(&TWO_NODES, 1);
}

#[tokio::test]
async fn a_new_server_type_replaces_control_planes_in_turn_but_never_the_only_one() {
    let site = marked(SOLE).await;
    let bigger = "--set control_plane_server_type=cx33 --yes";
    run(&site, &format!("{SOLE} {bigger}")).await.fails(&["is the only control plane"]);
    run(&site, bigger).await.ok();
    run(&site, "--yes").await.ok();
    assert_kept(&site, &FOUR_NODES, 3);
    assert!(PLANES.iter().all(|name| site.world().server(name)["server_type"]["name"] == "cx23"));
}

#[tokio::test]
async fn a_member_found_in_maintenance_mode_gets_no_keys_unasked() {
    let site = start().await;
    let outputs = run(&site, "").await.ok().json()["outputs"].take();
    let node = format!(
        "#{{ address: {}, talosconfig: read_file({}) }}",
        outputs["public_ipv4_list"][2], outputs["talosconfig"]
    );
    let wiped = format!(r#"wait_until("it", || talos_status({node}).state == "maintenance")"#);
    site.eval(&format!("talos_reset({node}, #{{ force: true }}); {wiped}")).await;
    run(&site, "").await.fails(&["control-plane-3"]);
    assert_eq!(sent(&site, "ApplyConfiguration").len(), 4);
    run(&site, "--yes").await.ok();
    site.world().assert_healthy(&FOUR_NODES, 3);
}

#[tokio::test]
async fn a_backup_brings_a_live_cluster_back_to_its_time() {
    let site = marked("").await;
    run(&site, "backup --set backup_file=b.tar").await.ok();
    run(&site, "backup --set backup_file=b.tar").await.fails(&["may be your only backup"]);
    let grown = run(&site, "--set worker_count=2").await.ok();
    site.kube(&grown, "kubectl_delete", r#""Namespace", "marker""#).await;

    let restore = "restore --set backup_file=b.tar --set worker_count=2";
    site.untouched(run(&site, restore)).await.fails(&["data of cluster"]);
    run(&site, &format!("{restore} --yes")).await.ok();
    assert_kept(&site, &[&FOUR_NODES[..], &["worker-2"]].concat(), 3);
}

#[tokio::test]
async fn after_all_control_planes_are_lost_only_a_restore_goes_on_and_it_needs_no_local_state() {
    let site = marked(SOLE).await;
    run(&site, &format!("backup {SOLE} --set backup_file=b.tar")).await.ok();
    site.lose_server(PLANES[0]).await;
    run(&site, SOLE).await.fails(&["worker-1 has been in the cluster", "`restore`"]);

    let colleague = site.colleague();
    let mut backup = std::fs::read(site.path("b.tar")).unwrap();
    colleague.write("b.tar", &backup);
    let place = backup.windows(6).rposition(|bytes| bytes == b"marker").unwrap();
    backup[place] = b'M';
    colleague.write("damaged.tar", backup);
    let params = BASE.replace(", talos_secrets_file: secrets.yaml", "");
    let restore = async |file: &str| {
        colleague
            .flow("run", SCRIPT, &params, &format!("restore {SOLE} --set backup_file={file} --yes"))
            .await
    };
    site.untouched(restore("damaged.tar")).await.fails(&["is damaged"]);
    restore("b.tar").await.ok();
    assert_kept(&site, &TWO_NODES, 1);
    assert_eq!(
        site.world().node(PLANES[0])["provider_id"],
        format!("hcloud://{}", site.world().server(PLANES[0])["id"])
    );
}

struct Create;

impl Scenario for Create {
    const SCRIPT: &str = SCRIPT;
    const PARAMS: &str = BASE;
    const MARKERS: &str = "
tailscale: {enabled: true, auth_key: marker-secret-tailscale}
registries: {config: {registry.example.com: {auth: {username: me, password: marker-secret-registry}}}}
";
    type Memory = ();

    async fn prepare(site: &Site) {
        write_secrets(site).await;
    }

    fn check(site: &Site, (): &()) {
        site.world().assert_healthy(&FOUR_NODES, 3);
        assert!(sent(site, "Bootstrap").iter().all(|node| node == PLANES[0]));
    }
}

struct ScaleDown;

impl Scenario for ScaleDown {
    const SCRIPT: &str = SCRIPT;
    const PARAMS: &str = "{cluster_name: c, datacenter_name: fsn1, talos_version: v1.11.6, control_plane_count: 1, \
                          control_plane_server_type: cx23, worker_count: 1, talos_secrets_file: secrets.yaml}";
    type Memory = ();

    async fn prepare(site: &Site) {
        write_secrets(site).await;
        site.kube(&run(site, "--set worker_count=2").await.ok(), "kubectl_apply", MARKER).await;
    }

    fn check(site: &Site, (): &()) {
        assert_kept(site, &TWO_NODES, 1);
    }
}

#[tokio::test]
async fn creation_survives_a_blow_at_any_write() {
    sweep::<Create>().await;
}

#[tokio::test]
async fn scaling_down_survives_a_blow_at_any_write() {
    sweep::<ScaleDown>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn creation_outlasts_a_storm() {
    storm::<Create>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn scaling_down_outlasts_a_storm() {
    storm::<ScaleDown>().await;
}
