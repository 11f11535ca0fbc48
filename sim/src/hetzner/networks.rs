//! Private networks: subnets, routes, and who has which address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::Job;
use super::catalogue::Location;
use super::error::{ApiError, Result, require, valid, within};
use super::labels::Labels;
use super::project::{Call, Kind, Project, Row};
use super::request::{Body, Reply, fields};
use super::resource::{Resource, unknown_action};
use super::{Id, servers};
use crate::World;

const MOST_MEMBERS: usize = 100;
const MOST_ROUTES: usize = 100;
const MOST_SUBNETS: usize = 50;
/// The gateway of every server's public interface.
const PUBLIC_GATEWAY: Ipv4Addr = Ipv4Addr::new(172, 31, 1, 1);

#[derive(Clone, Serialize, Deserialize)]
pub struct Network {
    pub ip_range: Ipv4Net,
    subnets: Vec<Subnet>,
    routes: Vec<Route>,
    /// Every address in use, aliases included.
    pub members: BTreeMap<Ipv4Addr, (Kind, Id)>,
    expose_routes_to_vswitch: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SubnetType {
    Cloud,
    Server,
    Vswitch,
}

#[derive(Clone, Serialize, Deserialize)]
struct Subnet {
    r#type: SubnetType,
    ip_range: Ipv4Net,
    network_zone: String,
    gateway: Ipv4Addr,
    vswitch_id: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Route {
    destination: Ipv4Net,
    gateway: Ipv4Addr,
}

pub fn overlap(left: Ipv4Net, right: Ipv4Net) -> bool {
    left.contains(&right) || right.contains(&left)
}

fn check_range(range: Ipv4Net, longest_prefix: u8) -> Result<()> {
    valid(range == range.trunc(), "ip_range", "has host bits set")?;
    valid(
        range.network().is_private() && range.broadcast().is_private(),
        "ip_range",
        "must be a private range",
    )?;
    valid(range.prefix_len() <= longest_prefix, "ip_range", &format!("must be /{longest_prefix} or larger"))
}

impl Network {
    fn gateway(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.ip_range.network().to_bits() + 1)
    }

    /// The NAT host, if a route leads out to the internet.
    pub fn default_gateway(&self) -> Option<Ipv4Addr> {
        self.routes.iter().find(|route| route.destination.prefix_len() == 0).map(|route| route.gateway)
    }

    fn is_unclaimed(&self, range: Ipv4Net) -> bool {
        let routed = self.routes.iter().map(|route| route.destination).filter(|to| to.prefix_len() > 0);
        !self.subnets.iter().map(|subnet| subnet.ip_range).chain(routed).any(|taken| overlap(taken, range))
    }

    fn add_subnet(&mut self, body: Body) -> Result<()> {
        fields!(body => r#type: SubnetType, ip_range: Option<Ipv4Net>, network_zone: String, vswitch_id: Option<u64>);
        Location::first_in(&network_zone)?;
        let same_zone = self.subnets.iter().all(|subnet| subnet.network_zone == network_zone);
        valid(same_zone, "network_zone", "must be that of the other subnets")?;
        valid(
            vswitch_id.is_some() == (r#type == SubnetType::Vswitch),
            "vswitch_id",
            "goes with the type vswitch",
        )?;
        within(self.subnets.len() + 1, MOST_SUBNETS, "subnets_per_network_limit")?;
        let first_free = || self.ip_range.subnets(24).ok()?.find(|range| self.is_unclaimed(*range));
        let ip_range =
            ip_range.or_else(first_free).ok_or(ApiError::new("no_subnet_available", "no /24 is free"))?;
        check_range(ip_range, 30)?;
        valid(self.ip_range.contains(&ip_range), "ip_range", "must lie within the network")?;
        valid(self.is_unclaimed(ip_range), "ip_range", "overlaps a subnet or route")?;
        self.subnets.push(Subnet { r#type, ip_range, network_zone, gateway: self.gateway(), vswitch_id });
        Ok(())
    }

    fn delete_subnet(&mut self, body: Body) -> Result<()> {
        fields!(body => ip_range: Ipv4Net);
        let index = self.subnets.iter().position(|subnet| subnet.ip_range == ip_range);
        self.subnets.remove(index.ok_or(ApiError::not_found("subnet"))?);
        let unused = !self.members.keys().any(|address| ip_range.contains(address));
        require(unused, "service_error", "cannot remove a subnet that has attached resources")
    }

    fn add_route(&mut self, body: Body) -> Result<()> {
        fields!(body => destination: Ipv4Net, gateway: Ipv4Addr);
        let free = match destination.prefix_len() {
            0 => self.default_gateway().is_none(),
            _ => destination.network().is_private() && self.is_unclaimed(destination),
        };
        valid(
            free && destination == destination.trunc(),
            "destination",
            "must be private and overlap nothing",
        )?;
        let usable = self.ip_range.contains(&gateway) && ![self.gateway(), PUBLIC_GATEWAY].contains(&gateway);
        valid(usable, "gateway", "must be an unreserved address of the network")?;
        within(self.routes.len() + 1, MOST_ROUTES, "routes_per_network_limit")?;
        self.routes.push(Route { destination, gateway });
        Ok(())
    }

    fn delete_route(&mut self, body: Body) -> Result<()> {
        fields!(body => destination: Ipv4Net, gateway: Ipv4Addr);
        let index = self.routes.iter().position(|route| *route == Route { destination, gateway });
        self.routes.remove(index.ok_or(ApiError::not_found("route"))?);
        Ok(())
    }

    fn change_ip_range(&mut self, body: Body) -> Result<()> {
        fields!(body => ip_range: Ipv4Net);
        check_range(ip_range, self.ip_range.prefix_len())?;
        valid(ip_range.network() == self.ip_range.network(), "ip_range", "must keep its first address")?;
        self.ip_range = ip_range;
        Ok(())
    }

    fn ids_of(&self, wanted: Kind) -> BTreeSet<Id> {
        self.members.values().filter(|(kind, _)| *kind == wanted).map(|(_, id)| *id).collect()
    }

    fn is_free(&self, address: Ipv4Addr) -> bool {
        ![self.gateway(), PUBLIC_GATEWAY].contains(&address) && !self.members.contains_key(&address)
    }

    fn ranges_for(&self, location: Location) -> impl Iterator<Item = Ipv4Net> {
        let usable = move |subnet: &&Subnet| {
            subnet.r#type != SubnetType::Vswitch && subnet.network_zone == location.zone
        };
        self.subnets.iter().filter(usable).map(|subnet| subnet.ip_range)
    }

    /// Checks that `address` is free for something in `location`.
    pub fn check_free(&self, address: Ipv4Addr, location: Location) -> Result<()> {
        let holds = |range: Ipv4Net| range.network() < address && address < range.broadcast();
        let free = self.ranges_for(location).any(holds) && self.is_free(address);
        require(free, "ip_not_available", &format!("{address} is taken, reserved or in no subnet"))
    }

    /// The address for a new member: the one asked for, or the first free one, within `range` if that is given.
    pub fn address_for(
        &self,
        location: Location,
        ip: Option<Ipv4Addr>,
        range: Option<Ipv4Net>,
    ) -> Result<Ipv4Addr> {
        let members = self.members.values().collect::<BTreeSet<_>>().len();
        within(members + 1, MOST_MEMBERS, "resources_per_network_limit")?;
        let ranges = self.ranges_for(location).filter(|subnet| range.is_none_or(|wanted| wanted == *subnet));
        let first_free = ranges.flat_map(|subnet| subnet.hosts()).find(|address| self.is_free(*address));
        let first_free =
            first_free.ok_or(ApiError::new("no_subnet_available", "no subnet in this zone has room"))?;
        let Some(ip) = ip else { return Ok(first_free) };
        valid(range.is_none_or(|range| range.contains(&ip)), "ip", "must lie within ip_range")?;
        self.check_free(ip, location).map(|()| ip)
    }

    pub fn release(&mut self, member: Id) {
        self.members.retain(|_, (_, id)| *id != member);
    }
}

impl Resource for Network {
    fn render(row: &Row<Self>, _: &Project, _: &World) -> Value {
        json!({
            "ip_range": row.ip_range, "subnets": row.subnets, "routes": row.routes,
            "servers": row.ids_of(Kind::Server), "load_balancers": row.ids_of(Kind::LoadBalancer),
            "expose_routes_to_vswitch": row.expose_routes_to_vswitch,
        })
    }

    fn create(call: &mut Call, body: Body) -> Result<Reply> {
        fields!(body =>
            name: String, ip_range: Ipv4Net, labels: Option<Labels>, subnets: Option<Vec<Body>>,
            routes: Option<Vec<Body>>, expose_routes_to_vswitch: Option<bool>,
        );
        check_range(ip_range, 24)?;
        let mut network = Self {
            ip_range,
            subnets: Vec::new(),
            routes: Vec::new(),
            members: BTreeMap::new(),
            expose_routes_to_vswitch: expose_routes_to_vswitch.unwrap_or(false),
        };
        subnets.into_iter().flatten().try_for_each(|subnet| network.add_subnet(subnet))?;
        routes.into_iter().flatten().try_for_each(|route| network.add_route(route))?;
        call.admit::<Self>(&name, &labels)?;
        let id = call.new_id();
        call.add(id, name, labels, network);
        call.created::<Self>(id)
    }

    /// Whatever is still attached is detached without a word.
    fn delete(call: &mut Call, id: Id) -> Result<Reply> {
        let network = call.networks.get(id)?.data.clone();
        for server in network.ids_of(Kind::Server) {
            servers::unplug(call, server, id)?;
        }
        for balancer in network.ids_of(Kind::LoadBalancer) {
            call.load_balancers.get_mut(balancer)?.private = None;
        }
        call.networks.remove(id).map(|_| Reply::NO_CONTENT)
    }

    fn act(call: &mut Call, id: Id, action: &str, body: Body) -> Result<Reply> {
        let mut network = call.networks.get(id)?.data.clone();
        match action {
            "add_subnet" => network.add_subnet(body),
            "delete_subnet" => network.delete_subnet(body),
            "add_route" => network.add_route(body),
            "delete_route" => network.delete_route(body),
            "change_ip_range" => network.change_ip_range(body),
            _ => Err(unknown_action(action)),
        }?;
        call.edit(id, Job::new(action, Kind::Network, id), |row| row.data = network)
    }

    fn update(row: &mut Row<Self>, body: Body) -> Result<()> {
        fields!(body => expose_routes_to_vswitch: Option<bool>);
        row.expose_routes_to_vswitch = expose_routes_to_vswitch.unwrap_or(row.expose_routes_to_vswitch);
        Ok(())
    }

    fn check_idle(project: &Project, id: Id) -> Result<()> {
        require(!project.locks.contains_key(&id), "conflict", "the network is being changed, please retry")
    }
}
