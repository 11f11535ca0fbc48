//! Gives each node a part of the pod range.

use std::net::Ipv4Addr;

use crate::cluster::Cluster;
use crate::cluster::object::Object;
use crate::cluster::store::{Index, Key};

/// Fails when the range is used up, which leaves the node without a pod network.
pub fn assign(cluster: &mut Cluster, node: &Key) -> Result<(), String> {
    if cluster.store.get(node).is_none_or(|it| it["spec"]["podCIDR"].is_string()) {
        return Ok(());
    }
    let (range, prefix) = (cluster.settings.pod_range, cluster.settings.node_prefix);
    let count = prefix.checked_sub(range.prefix_len()).map_or(0, |bits| 1u64 << bits);
    for _ in 0..count {
        let offset = (cluster.next_pod_range % count) << (32 - prefix);
        cluster.next_pod_range += 1;
        let part = format!("{}/{prefix}", Ipv4Addr::from_bits(range.network().to_bits() + offset as u32));
        if cluster.store.count(Index::PodRange(&part)) == 0 {
            cluster.store.edit(node, |node| node.set(&["spec", "podCIDR"], part));
            return Ok(());
        }
    }
    Err(format!("CIDR allocation failed; there are no remaining CIDRs left to allocate in {range}"))
}
