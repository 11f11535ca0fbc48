//! The flows, broken at any write and in storms.

use khost_sim::machine::{self, Sudo};
use serde_json::Value;

use crate::support::Site;
use crate::support::storm::storm;
use crate::support::sweep::{Scenario, sweep};

const HETZNER: &str = "hetzner_k3s.rhai";
const THREE_AND_ONE: &str = "{name: c, control_plane: {count: 3}, pools: {w: {count: 1}}}";
const FOUR_NODES: [&str; 4] = ["c-server-1", "c-server-2", "c-server-3", "c-w-1"];
pub const MARKERS: &str = "
registries: {configs: {registry.example.com: {auth: {username: me, password: marker-secret-registry}}}}
snapshots: {s3: {endpoint: s3.example.com, bucket: b, access_key: marker-secret-id, secret_key: marker-secret-key}}
";

/// Gives the CA of the cluster that it builds.
async fn build(site: &Site, script: &str, params: &str) -> Value {
    site.flow("run", script, params, "").await.ok();
    site.world().cluster()["ca_fingerprint"].clone()
}

fn assert_same_cluster(site: &Site, ca: &Value, nodes: &[&str], members: usize) {
    site.world().assert_healthy(nodes, members);
    assert_eq!(&site.world().cluster()["ca_fingerprint"], ca);
}

struct Create;

impl Scenario for Create {
    const SCRIPT: &str = HETZNER;
    const PARAMS: &str = "{name: c, control_plane: {count: 3}, pools: {w: {count: 1, labels: {a: b}}}, api_load_balancer: true}";
    const MARKERS: &str = MARKERS;
    type Memory = ();

    async fn prepare(_: &Site) {}

    fn check(site: &Site, (): &()) {
        site.world().assert_healthy(&FOUR_NODES, 3);
    }
}

struct ScaleDown;

impl Scenario for ScaleDown {
    const SCRIPT: &str = HETZNER;
    const PARAMS: &str = "{name: c, pools: {w: {count: 1}}}";
    type Memory = Value;

    async fn prepare(site: &Site) -> Value {
        build(site, HETZNER, "{name: c, control_plane: {count: 3}, pools: {w: {count: 2}, old: {count: 1}}}")
            .await
    }

    fn check(site: &Site, ca: &Value) {
        assert_same_cluster(site, ca, &["c-server-1", "c-w-1"], 1);
    }
}

struct ReplaceFirstServer;

impl Scenario for ReplaceFirstServer {
    const SCRIPT: &str = HETZNER;
    const PARAMS: &str = THREE_AND_ONE;
    type Memory = Value;

    async fn prepare(site: &Site) -> Value {
        let ca = build(site, HETZNER, THREE_AND_ONE).await;
        site.lose_server("c-server-1").await;
        ca
    }

    fn check(site: &Site, ca: &Value) {
        assert_same_cluster(site, ca, &FOUR_NODES, 3);
    }
}

struct Upgrade;

impl Scenario for Upgrade {
    const SCRIPT: &str = HETZNER;
    const PARAMS: &str =
        "{name: c, control_plane: {count: 3}, pools: {w: {count: 1}}, k3s_version: v1.37.2+k3s1}";
    type Memory = Value;

    async fn prepare(site: &Site) -> Value {
        build(site, HETZNER, THREE_AND_ONE).await
    }

    fn check(site: &Site, ca: &Value) {
        assert_same_cluster(site, ca, &FOUR_NODES, 3);
        let world = site.world();
        assert!(FOUR_NODES.iter().all(|name| world.node(name)["version"] == "v1.37.2+k3s1"));
        assert_eq!(world.cluster()["most_servers_down"], 1);
    }
}

struct ResizeSoleServer;

impl Scenario for ResizeSoleServer {
    const SCRIPT: &str = HETZNER;
    const PARAMS: &str = "{name: c, control_plane: {server_type: cx33}, pools: {w: {count: 1}}}";
    type Memory = Value;

    async fn prepare(site: &Site) -> Value {
        build(site, HETZNER, "{name: c, pools: {w: {count: 1}}}").await
    }

    fn check(site: &Site, ca: &Value) {
        assert_same_cluster(site, ca, &["c-server-1", "c-w-1"], 1);
        assert_eq!(site.world().server("c-server-1")["server_type"]["name"], "cx33");
    }
}

const FOUR_HOSTS: &str = "
name: c
servers: [{host: root@10.1.0.1, name: s1}, {host: root@10.1.0.2, name: s2}, {host: root@10.1.0.3, name: s3}]
agents: [{host: root@10.1.0.4, name: w1}]
";

struct CreateOnHosts;

impl Scenario for CreateOnHosts {
    const SCRIPT: &str = "ssh_k3s.rhai";
    const PARAMS: &str = FOUR_HOSTS;
    const MARKERS: &str = MARKERS;
    type Memory = ();

    async fn prepare(_: &Site) {}

    fn check(site: &Site, (): &()) {
        site.world().assert_healthy(&["s1", "s2", "s3", "w1"], 3);
    }
}

/// All hosts lose their connections whenever the jump host does.
struct CreateBehindJumpHost;

impl Scenario for CreateBehindJumpHost {
    const SCRIPT: &str = "ssh_k3s.rhai";
    const PARAMS: &str = "
name: c
ssh: {user: ops, jump: me@gate.example}
servers: [{host: 10.1.0.1, name: s1}]
agents: [{host: 10.1.0.2, name: w1}, {host: 10.1.0.3, name: w2}, {host: 10.1.0.4, name: w3}]
";
    const MARKERS: &str = "ssh: {sudo_password: marker-secret-sudo}";
    type Memory = ();

    async fn prepare(site: &Site) {
        site.sim.handle().update(|world| {
            let id = machine::assume(world, "10.1.0.1");
            machine::get_mut(world, id).unwrap().sudo = Sudo::Password("marker-secret-sudo".into());
        });
    }

    fn check(site: &Site, (): &()) {
        site.world().assert_healthy(&["s1", "w1", "w2", "w3"], 1);
    }
}

struct ScaleDownOnHosts;

impl Scenario for ScaleDownOnHosts {
    const SCRIPT: &str = "ssh_k3s.rhai";
    const PARAMS: &str = "{name: c, ssh: {user: root}, servers: [{host: 10.1.0.2, name: s2}]}";
    type Memory = Value;

    async fn prepare(site: &Site) -> Value {
        build(site, Self::SCRIPT, FOUR_HOSTS).await
    }

    fn check(site: &Site, ca: &Value) {
        assert_same_cluster(site, ca, &["s2"], 1);
        for host in ["10.1.0.1", "10.1.0.3", "10.1.0.4"] {
            assert_eq!(site.node_file(host, "/usr/local/bin/k3s"), None, "{host}");
        }
    }
}

macro_rules! tests {
    ($harness:ident; $($test:ident: $scenario:ty,)*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $test() {
            $harness::<$scenario>().await;
        }
    )*};
}

tests! {
    sweep;
    a_broken_creation_is_finished: Create,
    a_broken_scale_down_is_finished: ScaleDown,
    a_broken_replacement_of_the_first_server_is_finished: ReplaceFirstServer,
    a_broken_upgrade_is_finished: Upgrade,
    a_broken_resize_of_the_sole_server_is_finished: ResizeSoleServer,
    a_broken_creation_on_hosts_is_finished: CreateOnHosts,
    a_broken_scale_down_on_hosts_is_finished: ScaleDownOnHosts,
}

tests! {
    storm;
    a_creation_outlasts_a_storm: Create,
    a_creation_on_hosts_outlasts_a_storm: CreateOnHosts,
    a_creation_behind_a_jump_host_outlasts_a_storm: CreateBehindJumpHost,
    an_upgrade_outlasts_a_storm: Upgrade,
    a_scale_down_outlasts_a_storm: ScaleDown,
}
