//! What the On-Prem API demands of a cluster or pool, beyond its fields' types.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::error::{Refusal, Result};
use super::{items, text};

fn demand(holds: bool, message: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Refusal::invalid(message))
}

pub fn id(id: &str, longest: usize) -> Result<()> {
    let allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
    let shaped =
        id.starts_with(|it: char| it.is_ascii_lowercase()) && !id.ends_with('-') && id.chars().all(allowed);
    demand(
        shaped && id.len() <= longest,
        &format!("The id must be an RFC 1123 label of at most {longest} characters."),
    )
}

fn addresses(config: &Value) -> impl Iterator<Item = &str> {
    items(&config["nodePoolConfig"]["nodeConfigs"]).iter().map(|node| text(&node["nodeIp"]))
}

pub fn control_plane(cluster: &Value) -> BTreeSet<&str> {
    addresses(&cluster["controlPlane"]["controlPlaneNodePoolConfig"]).collect()
}

/// The addresses of all machines of a cluster or pool.
pub fn machines(resource: &Value) -> impl Iterator<Item = &str> {
    let balancers = ["metalLbConfig", "bgpLbConfig"]
        .map(|kind| &resource["loadBalancer"][kind]["loadBalancerNodePoolConfig"]);
    balancers
        .into_iter()
        .chain([resource, &resource["controlPlane"]["controlPlaneNodePoolConfig"]])
        .flat_map(addresses)
}

pub fn distinct_machines(resource: &Value) -> Result<()> {
    let mut seen = BTreeSet::new();
    let valid = machines(resource).all(|address| address.parse::<IpAddr>().is_ok() && seen.insert(address));
    demand(valid, "Each node needs an IP address of its own.")
}

fn bounds(entry: &Value) -> Result<(IpAddr, IpAddr)> {
    let entry = text(entry);
    let parsed = match entry.split_once('-') {
        Some((first, last)) => first.trim().parse().ok().zip(last.trim().parse().ok()),
        None => entry.parse::<IpNet>().ok().map(|range| (range.network(), range.broadcast())),
    };
    parsed.ok_or_else(|| Refusal::invalid(format!("\"{entry}\" is neither a CIDR nor a range.")))
}

fn ranges<'a>(cluster: &'a Value, kind: &str) -> &'a [Value] {
    items(&cluster["networkConfig"]["islandModeCidr"][kind])
}

pub fn cluster(cluster: &Value) -> Result<()> {
    let balancer = &cluster["loadBalancer"];
    let kinds = ["metalLbConfig", "bgpLbConfig", "manualLbConfig"].map(|kind| &balancer[kind]);
    demand(
        kinds.iter().filter(|it| it.is_object()).count() == 1,
        "Exactly one kind of load balancer is required.",
    )?;
    let pools =
        kinds.iter().flat_map(|kind| items(&kind["addressPools"])).flat_map(|pool| items(&pool["addresses"]));
    let pools = pools.map(bounds).collect::<Result<Vec<_>>>()?;
    let pooled = |key: &str| {
        let vip: IpAddr = text(&balancer["vipConfig"][key])
            .parse()
            .map_err(|_| Refusal::invalid(format!("{key} is required")))?;
        Ok(pools.iter().any(|(first, last)| (*first..=*last).contains(&vip)))
    };
    demand(pooled("ingressVip")? || pools.is_empty(), "The ingress VIP must be in an address pool.")?;
    demand(!pooled("controlPlaneVip")?, "The control plane VIP must not be in an address pool.")?;
    let inner = ["podAddressCidrBlocks", "serviceAddressCidrBlocks"]
        .into_iter()
        .flat_map(|kind| ranges(cluster, kind));
    let mut all = inner.map(bounds).collect::<Result<Vec<_>>>()?;
    all.extend(pools);
    all.sort();
    demand(all.windows(2).all(|pair| pair[0].1 < pair[1].0), "Address ranges must not overlap.")
}

pub fn cluster_update(before: &Value, after: &Value) -> Result<()> {
    let (old, new) = (control_plane(before), control_plane(after));
    demand(
        old.is_subset(&new) || new.is_subset(&old),
        "Control plane nodes cannot be added and removed in one update.",
    )?;
    let services = |cluster| ranges(cluster, "serviceAddressCidrBlocks").iter().flat_map(bounds);
    let grown = services(before).all(|old| services(after).any(|new| new.0 <= old.0 && old.1 <= new.1));
    demand(grown, "The service range can only be increased.")
}
