//! The RKE2 flows, broken at any write and in storms.

use super::existing_hosts::{HOSTS, NODES};
use crate::support::Site;
use crate::support::storm::storm;
use crate::support::sweep::{Scenario, sweep};

struct OnHarvester;

impl Scenario for OnHarvester {
    const SCRIPT: &str = super::HARVESTER;
    const PARAMS: &str = "{cluster_name: c, control_plane: {vip: 10.10.0.40, node_count: 3}}";
    const MARKERS: &str = "
shared_token: marker-secret-token
registry_config: {configs: {registry.example.com: {auth: {username: me, password: marker-secret-registry}}}}
";
    type Memory = ();

    async fn prepare(_: &Site) {}

    fn check(site: &Site, (): &()) {
        let nodes = ["c-cp-0", "c-cp-1", "c-cp-2", "c-worker-0"];
        site.world().assert_healthy(&nodes, 3);
        assert_eq!(
            nodes.map(|node| site.node_file(node, "/etc/ssh/ssh_host_ecdsa_key")),
            [const { None }; 4]
        );
    }
}

struct OnHosts;

impl Scenario for OnHosts {
    const SCRIPT: &str = "ssh_rke2.rhai";
    const PARAMS: &str = HOSTS;
    const MARKERS: &str = crate::kill_anywhere::MARKERS;
    type Memory = ();

    async fn prepare(_: &Site) {}

    fn check(site: &Site, (): &()) {
        site.world().assert_healthy(&NODES, 3);
    }
}

#[tokio::test]
async fn a_broken_build_on_harvester_is_finished_by_the_next_run() {
    sweep::<OnHarvester>().await;
}

#[tokio::test]
async fn a_broken_install_on_hosts_is_finished_by_the_next_run() {
    sweep::<OnHosts>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_on_harvester_outlasts_a_storm() {
    storm::<OnHarvester>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_install_on_hosts_outlasts_a_storm() {
    storm::<OnHosts>().await;
}
