//! The real talosctl against the simulated node that khost's own client talks to. Both understanding the node shows that
//! they agree on field numbers and certificates.

use serde_json::Value;

use crate::real_programs::real;
use crate::support::{Outcome, Site};
use crate::talos_life_cycle::{run, start};

struct Talosctl {
    site: Site,
    talosconfig: String,
}

impl Talosctl {
    async fn on_cluster(flags: &str) -> Self {
        let site = start().await;
        let talosconfig =
            run(&site, flags).await.ok().json()["outputs"]["talosconfig"].as_str().unwrap().into();
        Self { site, talosconfig }
    }

    /// `host` is the last part of a node's private address.
    async fn on(&self, host: u8, arguments: &str) -> Outcome {
        let (endpoint, config) = (&self.site.env["KHOST_SIM_TALOS"], &self.talosconfig);
        let line = format!("{arguments} --talosconfig {config} -e {endpoint} -n 10.0.1.{host}");
        real(&self.site, "talosctl", &line.split(' ').collect::<Vec<_>>(), "").await
    }

    fn node(&self, name: &str) -> Value {
        self.site.world().list("talos_nodes").iter().find(|node| node["name"] == name).unwrap().clone()
    }

    /// Runs khost's primitives, with `node` as this server.
    async fn khost(&self, name: &str, statements: &str) -> String {
        let address = self.site.world().server(name)["public_net"]["ipv4"]["ip"].clone();
        let node = format!("#{{ address: {address}, talosconfig: read_file({:?}) }}", self.talosconfig);
        self.site.eval(&format!("let node = {node}; {statements}")).await
    }

    async fn until(&self, name: &str, condition: &str) {
        self.khost(name, &format!(r#"wait_until("it", || {condition}, #{{ timeout: 60 }})"#)).await;
    }
}

#[tokio::test]
#[ignore = "needs talosctl"]
async fn talosctl_reads_and_changes_the_nodes_of_a_cluster() {
    let it = Talosctl::on_cluster("").await;
    it.on(201, "version").await.ok().says(&["Tag: v1.11.6", "linux/amd64"]);
    it.on(102, "service").await.ok().says(&["etcd Running OK", "kubelet Running OK"]);
    it.on(102, "bootstrap").await.fails(&["AlreadyExists"]);
    assert_eq!(it.on(201, "read /proc/sys/kernel/random/boot_id").await.ok().stdout.len(), 37);

    let ids = it
        .khost(
            "control-plane-1",
            "for member in talos_etcd_members(node) { print(member.id + ` ${member.hostname}`) }",
        )
        .await;
    assert_eq!(ids.lines().count(), 3);
    it.on(101, "etcd members")
        .await
        .ok()
        .says(&ids.lines().collect::<Vec<_>>())
        .says(&["https://10.0.1.103:2380 false"]);

    // It reads the config as a resource, and applies it again.
    it.site.write("sysctl.yaml", "machine: {sysctls: {kernel.pid_max: '99999'}}");
    it.on(201, "patch machineconfig v1alpha1 -p @sysctl.yaml --dry-run").await.ok();
    assert!(!it.node("worker-1")["config"].as_str().unwrap().contains("pid_max"));
    it.on(201, "patch machineconfig v1alpha1 -p @sysctl.yaml").await.ok().says(&["without a reboot"]);
    assert!(it.khost("worker-1", "print(talos_live_config(node))").await.contains("pid_max"));
    it.site.write("env.yaml", "machine: {env: {A: b}}");
    it.on(201, "patch machineconfig v1alpha1 -p @env.yaml --mode no-reboot").await.fails(&["immediate mode"]);

    it.on(201, "upgrade --image ghcr.io/siderolabs/installer:v1.12.6 --wait=false").await.ok();
    it.until("worker-1", r#"talos_status(node).version == "v1.12.6""#).await;

    let third = ids.lines().find_map(|line| line.strip_suffix(" control-plane-3")).unwrap();
    it.on(101, &format!("etcd remove-member {third}")).await.ok();
    it.on(101, &format!("etcd remove-member {third}")).await.fails(&["NotFound"]);
    it.on(102, "etcd forfeit-leadership").await.ok();
    it.on(102, "etcd leave").await.ok();
    assert_eq!(it.site.world().cluster()["etcd_members"], serde_json::json!(["control-plane-1"]));
    it.on(201, "reboot --wait=false").await.ok();
    assert_eq!(it.site.world().list("not_simulated"), [Value::Null; 0]);
}

#[tokio::test]
#[ignore = "needs talosctl"]
async fn talosctl_resets_configures_and_bootstraps_a_node_and_khost_recovers_from_its_snapshot() {
    let (it, node) =
        (Talosctl::on_cluster("--set control_plane_count=1 --set worker_count=0").await, "control-plane-1");
    let objects = it.site.world().cluster()["objects"].as_array().unwrap().len();
    // The data is no real database, so talosctl cannot describe what it has saved.
    it.on(101, "etcd snapshot theirs.snapshot").await;
    it.khost(node, r#"talos_etcd_snapshot(node, "ours.snapshot")"#).await;
    let [ours, theirs] =
        ["ours.snapshot", "theirs.snapshot"].map(|name| std::fs::read(it.site.path(name)).unwrap());
    assert_eq!((ours.len() % 512, ours.len()), (32, theirs.len()));

    it.site.write("node.yaml", it.node(node)["config"].as_str().unwrap());
    let wipe = "--system-labels-to-wipe STATE --system-labels-to-wipe EPHEMERAL";
    it.on(101, &format!("reset --graceful=false --reboot --wait=false {wipe}")).await.ok();
    it.until(node, r#"talos_status(node).state == "maintenance""#).await;
    assert_eq!(it.site.world().list("clusters").len(), 0);

    let apply = ["apply-config", "--insecure", "-n", &it.site.env["KHOST_SIM_TALOS"], "-f", "node.yaml"];
    real(&it.site, "talosctl", &apply, "").await.ok();
    real(&it.site, "talosctl", &apply, "").await.exits(1);
    it.on(101, "bootstrap").await.ok();
    assert!(it.site.world().cluster()["objects"].as_array().unwrap().len() < objects);

    let recover = r#"talos_bootstrap(node, #{ snapshot: "theirs.snapshot" })"#;
    it.khost(node, &format!("talos_reset(node, #{{ force: true, keep_config: true }}); {recover}")).await;
    assert!(it.site.world().has_object("DaemonSet/cilium"));
}
