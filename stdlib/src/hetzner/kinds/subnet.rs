//! Subnets: those that a script asks for, and those that a server or load balancer needs.

use std::net::Ipv4Addr;
use std::sync::Arc;

use hcloud::models::{self, DeleteSubnetFromNetworkRequest};
use ipnet::Ipv4Net;
use khost_host::{Call, Change, Error, Primitive, Registry, Result, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::network::{Layout, Network};
use crate::hetzner::Hetzner;
use crate::hetzner::api::Request;
use crate::hetzner::lookups::Deleted;
use crate::hetzner::project::{Foreseen, Resolved, Session};
use crate::hetzner::resource::{Live, Reference, Resource};
use crate::hetzner::shelf::Age;

const KIND: &str = "subnet";

#[derive(Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Subnet {
    /// Its address range.
    #[schemars(with = "String")]
    ip_range: Ipv4Net,
    /// Its network zone.
    #[serde(rename(deserialize = "network_zone"))]
    pub zone: String,
}

impl Subnet {
    pub fn model(&self) -> models::Subnet {
        let subnet = models::Subnet::new(self.zone.clone(), models::subnet::Type::Cloud);
        models::Subnet { ip_range: Some(self.ip_range.to_string()), ..subnet }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct SubnetSpec {
    /// A range inside the network's, /30 or larger.
    ip_range: String,
    /// Its network zone, which all subnets of a network share.
    #[serde(default = "usual_zone")]
    zone: String,
}

fn usual_zone() -> String {
    "eu-central".to_owned()
}

/// A value, or the problem with it in words.
type Checked<T> = Result<T, String>;

impl SubnetSpec {
    pub async fn read(&self, session: &Session<'_>) -> Result<Checked<Subnet>> {
        if unknown::in_text(&self.zone) {
            return Err(Error::deferred("a subnet whose zone is not known yet"));
        }
        let (range, zone) =
            (private_range(&self.ip_range, 30)?, session.catalogue.offer().await?.zone(&self.zone));
        Ok(zone.and(range).map(|ip_range| Subnet { ip_range, zone: self.zone.clone() }))
    }
}

pub fn private_range(text: &str, longest_prefix: u8) -> Result<Checked<Ipv4Net>> {
    if unknown::in_text(text) {
        return Err(Error::deferred("a network whose range is not known yet"));
    }
    let problem = match text.trim().parse::<Ipv4Net>() {
        Err(_) => "is not an IPv4 range such as 10.0.0.0/16".to_owned(),
        Ok(range) if range != range.trunc() => format!("has host bits set; did you mean {}?", range.trunc()),
        Ok(range) if !(range.network().is_private() && range.broadcast().is_private()) => {
            "is not within 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16".to_owned()
        }
        Ok(range) if range.prefix_len() > longest_prefix => format!("is smaller than a /{longest_prefix}"),
        Ok(range) => return Ok(Ok(range)),
    };
    Ok(Err(format!("ip_range `{text}` {problem}")))
}

impl Layout {
    /// Takes over the other's range, and adds its subnets.
    pub fn include(&mut self, other: &Self) {
        self.ip_range = other.ip_range;
        for subnet in &other.subnets {
            if !self.subnets.contains(subnet) {
                self.subnets.push(subnet.clone());
            }
        }
    }

    fn overlapping(&self, range: Ipv4Net) -> Option<&Subnet> {
        self.subnets.iter().find(|old| old.ip_range.contains(&range) || range.contains(&old.ip_range))
    }

    fn other_zone(&self, zone: &str) -> Option<String> {
        let old = self.subnets.iter().find(|old| old.zone != zone)?;
        Some(format!("the network is in zone {}, and cannot reach into {zone}", old.zone))
    }

    /// Why this subnet cannot be added.
    pub fn obstacle_to(&self, new: &Subnet) -> Option<String> {
        if !self.ip_range.contains(&new.ip_range) {
            return Some(format!("{} is outside the network's range {}", new.ip_range, self.ip_range));
        }
        let overlap = self
            .overlapping(new.ip_range)
            .map(|old| format!("{} overlaps subnet {}", new.ip_range, old.ip_range));
        self.other_zone(&new.zone).or(overlap)
    }

    /// The subnet that has to be added before something in this zone can attach, at this address if given.
    fn missing_subnet(
        &self,
        zone: &str,
        address: Option<Ipv4Addr>,
        may_extend: bool,
    ) -> Checked<Option<Subnet>> {
        self.other_zone(zone).map_or(Ok(()), Err)?;
        let Some(address) = address else {
            let first = Ipv4Net::new_assert(self.ip_range.network(), 24);
            return Ok(self.subnets.is_empty().then(|| Subnet { ip_range: first, zone: zone.to_owned() }));
        };
        let around = Subnet { ip_range: Ipv4Net::new_assert(address, 24).trunc(), zone: zone.to_owned() };
        let home = self.overlapping(address.into());
        let range = home.unwrap_or(&around).ip_range;
        if !self.ip_range.contains(&address) {
            Err(format!("private_ip {address} is outside the network's range {}", self.ip_range))
        } else if self.ip_range.hosts().next() == Some(address)
            || [range.network(), range.broadcast()].contains(&address)
        {
            Err(format!(
                "private_ip {address} is reserved for the gateway, or as the first or last of {range}"
            ))
        } else if home.is_none() && (!may_extend || self.obstacle_to(&around).is_some()) {
            Err(format!("private_ip {address} is in none of the network's subnets"))
        } else {
            Ok(home.is_none().then_some(around))
        }
    }
}

/// The network as it is, and in a plan as the script's earlier steps would leave it.
pub fn layout_of(session: &Session<'_>, network: &Resolved<Network>) -> Option<Layout> {
    let live =
        network.live.as_ref().map(|live| session.shelf().get(&live.name).unwrap_or_else(|| live.clone()));
    let declared = session.layouts.lock().get(&network.name).cloned().filter(|_| session.call.planning());
    let mut layout = live.map(|live| live.layout.clone()).or_else(|| declared.clone())?;
    declared.iter().for_each(|declared| layout.include(declared));
    Some(layout)
}

/// Checks that something in this zone can attach, at this address if given, and says what subnet that takes.
pub fn needed(
    session: &Session<'_>,
    network: &Resolved<Network>,
    zone: &str,
    address: Option<Ipv4Addr>,
) -> Result<Option<Subnet>> {
    // An address outside the subnets that the script spelt out is a mistake.
    let may_extend =
        session.layouts.lock().get(&network.name).is_none_or(|declared| declared.subnets.is_empty());
    let missing =
        layout_of(session, network).map_or(Ok(None), |it| it.missing_subnet(zone, address, may_extend));
    missing.map_err(|problem| Error::invalid(format!("network {}: {problem}", network.name)))
}

/// Adds the subnet that [`needed`] asks for, if any.
pub async fn provide(
    session: &Session<'_>,
    network: &Resolved<Network>,
    zone: &str,
    address: Option<Ipv4Addr>,
) -> Result<()> {
    if needed(session, network, zone, address)?.is_none() {
        return Ok(());
    }
    let _lock = session.lock(Network::KIND, &network.name).await;
    if let Some(subnet) = needed(session, network, zone, address)? {
        add(session, network, &subnet).await?;
    }
    Ok(())
}

fn name_in(network: &str, range: Ipv4Net) -> String {
    format!("{network}/{range}")
}

async fn add(session: &Session<'_>, network: &Resolved<Network>, subnet: &Subnet) -> Result<()> {
    if let Some(foreign) = network.live.as_ref().filter(|live| !session.owns(live)) {
        return Err(session
            .not_ours(foreign)
            .remedy(format!("ask its owner to add a subnet in {}", subnet.zone)));
    }
    let name = name_in(&network.name, subnet.ip_range);
    if session.foreseen(KIND, &name) == Some(Foreseen::Created) {
        return Ok(());
    }
    let (Some(permit), Some(live)) = (session.call.permit(Change::create(KIND, &name)).await?, &network.live)
    else {
        session.foresee(KIND, &name, Foreseen::Created);
        return Ok(());
    };
    let adding = |live: &Live<Network>| -> Option<Request> {
        (!live.layout.subnets.contains(subnet)).then(|| live.action("add_subnet", subnet.model()))
    };
    session.insist(permit, live, adding).await?;
    session.fetch::<Network>(&live.name).await.map(drop)
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// The network.
    network: Reference,
    #[serde(flatten)]
    subnet: SubnetSpec,
}

#[derive(Serialize, JsonSchema)]
struct Created {
    /// The network's name and the range, as plans show it.
    name: String,
    /// The network's name.
    network: String,
    #[serde(flatten)]
    subnet: Subnet,
    /// Whether this call added it, or would in a plan.
    changed: bool,
}

async fn create(hetzner: Arc<Hetzner>, call: Call, input: Create) -> Result<Created> {
    let session = hetzner.session(&call).await?;
    let invalid = |problem| Error::invalid(format!("subnet of {}: {problem}", input.network.name()));
    let subnet = input.subnet.read(&session).await?.map_err(invalid)?;
    let network = session.resolve::<Network>(&input.network).await?;
    let _lock = session.lock(Network::KIND, &network.name).await;
    let layout = layout_of(&session, &network).ok_or_else(|| Error::deferred("create_subnet"))?;
    let changed = !layout.subnets.contains(&subnet);
    if changed {
        layout.obstacle_to(&subnet).map_or(Ok(()), |problem| Err(invalid(problem)))?;
        add(&session, &network, &subnet).await?;
    }
    let declared = Layout { subnets: vec![subnet.clone()], ..layout };
    session.layouts.lock().entry(network.name.clone()).or_default().include(&declared);
    Ok(Created { name: name_in(&network.name, subnet.ip_range), network: network.name, subnet, changed })
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("additionalProperties" = true))]
struct Delete {
    /// The network.
    network: Reference,
    /// The subnet's range.
    ip_range: String,
}

async fn delete(hetzner: Arc<Hetzner>, call: Call, input: Delete) -> Result<Deleted> {
    let (session, network) = (hetzner.session(&call).await?, input.network.name());
    let (range, _lock) = (
        private_range(&input.ip_range, 30)?.map_err(Error::invalid)?,
        session.lock(Network::KIND, network).await,
    );
    let removing = |live: &Live<Network>| -> Option<Request> {
        let body = DeleteSubnetFromNetworkRequest { ip_range: range.to_string() };
        live.layout
            .subnets
            .iter()
            .any(|subnet| subnet.ip_range == range)
            .then(|| live.action("delete_subnet", body))
    };
    let live = session.own::<Network>(network, Age::Recent).await?.filter(|live| removing(live).is_some());
    let name = name_in(network, range);
    if let Some(live) = &live
        && let Some(permit) = call.permit(Change::delete(KIND, &name)).await?
    {
        session.insist(permit, live, removing).await?;
        session.fetch::<Network>(network).await?;
    }
    Ok(Deleted { name, changed: live.is_some() })
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write("create_subnet", "Adds a subnet to a network, unless it has it.")
            .example(
                r#"let web = create_network(#{ name: "web", ip_range: "10.0.0.0/16" });
create_subnet(#{ network: web, ip_range: "10.0.1.0/24" })"#,
            )
            .takes_placeholders()
            .runs_with(hetzner, create),
    );
    registry.add(
        Primitive::delete(
            "delete_subnet",
            "Deletes an unused subnet of one of the deployment's networks, if it is there.",
        )
        .example(r#"delete_subnet(#{ network: "web", ip_range: "10.0.9.0/24" })"#)
        .runs_with(hetzner, delete),
    );
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn subnets_added_for_addresses_hold_them_and_never_overlap(
            hosts in prop::collection::vec((0..4u8, 2..255u8), 1..20)
        ) {
            let mut layout = Layout { ip_range: "10.1.0.0/16".parse().unwrap(), subnets: Vec::new() };
            for (third, fourth) in hosts {
                let address = Ipv4Addr::new(10, 1, third, fourth);
                if let Some(subnet) = layout.missing_subnet("z", Some(address), true).unwrap() {
                    prop_assert_eq!(layout.obstacle_to(&subnet), None);
                    layout.subnets.push(subnet);
                }
                prop_assert!(layout.overlapping(address.into()).is_some());
            }
        }
    }
}
