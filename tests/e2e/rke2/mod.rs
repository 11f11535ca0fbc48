//! RKE2, on Harvester and on hosts that the user already has.

mod conformance;
mod existing_hosts;
mod kill_anywhere;
mod life_cycle;
mod primitives;
mod values;

use serde_json::Value;

use crate::support::{Outcome, Site};

const HARVESTER: &str = "harvester_rke2.rhai";
const DHCP: &str = include_str!("../../fixtures/rke2/values-dhcp.yaml");
const AIR_GAPPED: &str = include_str!("../../fixtures/rke2/values-static-airgap.yaml");
/// One server and one worker.
const SMALL: &str = "{cluster_name: c, control_plane: {vip: 10.10.0.40}}";

/// `sets` are `key=value`, separated by spaces.
async fn khost(site: &Site, verb: &str, values: &str, sets: &str) -> Outcome {
    let sets: String = sets.split_whitespace().map(|set| format!(" --set {set}")).collect();
    site.flow(verb, HARVESTER, values, &format!("--yes{sets}")).await
}

#[track_caller]
fn object(site: &Site, kind: &str, name: &str) -> Value {
    let world = site.world();
    let found =
        world.list("harvester").iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("there is no {kind} {name}")).clone()
}

#[track_caller]
fn yaml_on(site: &Site, node: &str, path: &str) -> Value {
    khost_host::yaml::from_str(&site.node_file(node, path).unwrap()).unwrap()
}

/// Runs Rhai statements in which `harvester` is that cluster, as the kubectl primitives take it.
async fn as_admin(site: &Site, statements: &str) -> String {
    site.eval(&format!("let harvester = {:?}; {statements}", site.env["HARVESTER_KUBECONFIG"])).await
}
