//! Where a connection to one of the cloud's addresses ends up.

use std::net::Ipv4Addr;

use super::Id;
use super::firewalls::{Direction, permit};
use super::load_balancers::{LoadBalancer, Target};
use super::project::{Kind, Project, Row};
use super::servers::{Server, Status};
use crate::World;
use crate::door::{Destination, Origin, Unreachable, arrive};

type Route = Result<Destination, Unreachable>;

fn server_at(world: &World, from: Origin) -> Option<(&Project, &Row<Server>)> {
    let Origin::Machine(machine) = from else { return None };
    let (project, id) = world.hetzner.servers_by_machine.get(&machine)?;
    let project = world.hetzner.project(*project);
    Some((project, project.servers.get(*id).ok()?))
}

/// The address that the internet sees a connection come from; `None` for an operator whose address is not pinned.
/// Whatever is not a cloud server is taken to share the operator's address.
pub fn internet_source(
    world: &World,
    from: Origin,
    to: Option<Ipv4Addr>,
    port: u16,
) -> Result<Option<Ipv4Addr>, Unreachable> {
    let Some((project, server)) = server_at(world, from) else { return Ok(world.options.caller_ip) };
    let nat_hosts = server.plugged().filter_map(|(network, _)| {
        let network = project.networks.get(network).ok()?;
        project.servers.get(network.members.get(&network.default_gateway()?)?.1).ok()
    });
    let exit = [server].into_iter().chain(nat_hosts).find(|exit| exit.public_ipv4().is_some());
    match exit.ok_or(Unreachable::NoRoute)? {
        exit if permit(project, exit, Direction::Out, to, port) => Ok(exit.public_ipv4()),
        _ => Err(Unreachable::Dropped),
    }
}

/// `None` if the cloud never handed out `to`.
pub fn route(world: &World, from: Origin, to: Ipv4Addr, port: u16) -> Option<Route> {
    if let Some(route) =
        server_at(world, from).and_then(|(project, server)| route_nearby(world, project, server, to, port))
    {
        return Some(route);
    }
    let pool = &world.hetzner.public_addresses;
    if let Some((project, kind, id)) = pool.holder(to) {
        let source = internet_source(world, from, Some(to), port);
        return Some(
            source.and_then(|source| enter(world, world.hetzner.project(project), kind, id, source, port)),
        );
    }
    let mut networks = world.hetzner.projects.iter().flat_map(|project| project.networks.iter());
    (pool.was_freed(to) || networks.any(|network| network.members.contains_key(&to)))
        .then_some(Err(Unreachable::Dropped))
}

/// To the server itself or through one of its private networks, where no firewall applies.
fn route_nearby(
    world: &World,
    project: &Project,
    server: &Row<Server>,
    to: Ipv4Addr,
    port: u16,
) -> Option<Route> {
    if server.public_ipv4() == Some(to) {
        return Some(deliver(world, server, port));
    }
    let mut networks = server.plugged().filter_map(|(network, _)| project.networks.get(network).ok());
    let network = networks.find(|network| network.ip_range.contains(&to))?;
    let route = network.members.get(&to).and_then(|(kind, id)| match kind {
        Kind::LoadBalancer => Some(forward(world, project, project.load_balancers.get(*id).ok()?, port)),
        _ => {
            let peer = project.servers.get(*id).ok()?;
            peer.private_ip(network.id).map(|_| deliver(world, peer, port))
        }
    });
    Some(route.unwrap_or(Err(Unreachable::NoRoute)))
}

/// From the internet to the holder of a public address.
fn enter(world: &World, project: &Project, kind: Kind, id: Id, source: Option<Ipv4Addr>, port: u16) -> Route {
    let server = match kind {
        Kind::LoadBalancer => {
            let balancer = project.load_balancers.get(id).ok().filter(|balancer| balancer.is_public);
            return forward(world, project, balancer.ok_or(Unreachable::Dropped)?, port);
        }
        Kind::FloatingIp => project.floating_ips.get(id).ok().and_then(|ip| ip.server),
        _ => project.primary_ips.get(id).ok().and_then(|ip| ip.server),
    };
    let server = server.and_then(|id| project.servers.get(id).ok());
    let admitted = server.filter(|server| permit(project, server, Direction::In, source, port));
    deliver(world, admitted.ok_or(Unreachable::Dropped)?, port)
}

fn deliver(world: &World, server: &Server, port: u16) -> Route {
    let up = matches!(server.status, Status::Running | Status::Stopping);
    arrive(world, server.machine.filter(|_| up).ok_or(Unreachable::Dropped)?, port)
}

/// To the first healthy target.
fn forward(world: &World, project: &Project, balancer: &LoadBalancer, port: u16) -> Route {
    let service =
        balancer.services.iter().find(|service| service.listen_port == port).ok_or(Unreachable::Refused)?;
    let (target, server) = (balancer.targets.iter())
        .flat_map(|target| target.servers(project).map(move |server| (target, server)))
        .find(|(target, server)| {
            balance(world, project, balancer, target, server, service.health_check.port).is_ok()
        })
        .ok_or(Unreachable::Refused)?;
    balance(world, project, balancer, target, server, service.destination_port)
}

/// From a load balancer to one of its servers. On the public side the server's firewall applies.
pub fn balance(
    world: &World,
    project: &Project,
    balancer: &LoadBalancer,
    target: &Target,
    server: &Row<Server>,
    port: u16,
) -> Route {
    balancer.address_of(target, server).ok_or(Unreachable::NoRoute)?;
    if target.use_private_ip || permit(project, server, Direction::In, Some(balancer.address), port) {
        deliver(world, server, port)
    } else {
        Err(Unreachable::Dropped)
    }
}
