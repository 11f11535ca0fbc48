//! What a cluster's cloud controller and CSI driver do with their token.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::Deserialize;
use serde_json::{Value, json};

use super::catalogue::Location;
use super::error::{ApiError, Result};
use super::load_balancers::{self, Members, Target};
use super::project::{Call, Project, ProjectId};
use super::request::{Body, NameOrId};
use super::resource::Resource;
use super::volumes::{self, Volume};
use super::{Id, api};
use crate::World;
use crate::machine::MachineId;

const SERVICE_LABEL: &str = "hcloud-ccm/service-uid";

/// The project that `token` may write to.
pub fn project_of(world: &World, token: &str) -> Option<ProjectId> {
    api::authenticate(world, token).ok().and_then(|(project, may_write)| may_write.then_some(project))
}

#[derive(Clone, Debug)]
pub struct ServerInfo {
    pub id: u64,
    pub machine: MachineId,
    pub server_type: String,
    pub location: String,
    pub network_zone: String,
    pub public_ip: Option<Ipv4Addr>,
    /// Network ids, and the server's address in each.
    pub private_ips: Vec<(u64, Ipv4Addr)>,
}

pub fn find_server(world: &World, project: ProjectId, name: &str) -> Option<ServerInfo> {
    let server = world.hetzner.project(project).servers.named(name)?;
    Some(ServerInfo {
        id: server.id,
        machine: server.machine?,
        server_type: server.server_type.name.into(),
        location: server.location.name.into(),
        network_zone: server.location.zone.into(),
        public_ip: server.public_ipv4(),
        private_ips: server.plugged().map(|(network, attachment)| (network, attachment.ip)).collect(),
    })
}

pub fn find_network(world: &World, project: ProjectId, name_or_id: &str) -> Option<u64> {
    world.hetzner.project(project).networks.find(&NameOrId::Name(name_or_id.into())).map(|network| network.id)
}

/// What a Service of type `LoadBalancer` asks for.
#[derive(Clone, Debug)]
pub struct ServiceLoadBalancer {
    pub service_uid: String,
    pub name: String,
    /// A location or a network zone.
    pub location: String,
    pub network: Option<u64>,
    /// Ports to listen on, and the node port for each.
    pub ports: Vec<(u16, u16)>,
    pub servers: Vec<u64>,
}

fn body(value: Value) -> Result<Body> {
    Body::deserialize(value).map_err(|error| ApiError::new("json_error", error.to_string()))
}

fn balancer_of(project: &Project, service_uid: &str) -> Option<Id> {
    let mut balancers = project.load_balancers.iter();
    balancers.find(|it| it.labels.get(SERVICE_LABEL).is_some_and(|uid| uid == service_uid)).map(|it| it.id)
}

/// Makes or updates a Service's load balancer, and gives its public address.
pub fn ensure_service_load_balancer(
    world: &mut World,
    project: ProjectId,
    wanted: ServiceLoadBalancer,
) -> std::result::Result<Ipv4Addr, String> {
    ensure_balancer(&mut Call::new(world, project), wanted).map_err(|error| error.to_string())
}

fn ensure_balancer(call: &mut Call, wanted: ServiceLoadBalancer) -> Result<Ipv4Addr> {
    let place = if Location::first_in(&wanted.location).is_ok() { "network_zone" } else { "location" };
    let order = json!({
        "name": wanted.name, "load_balancer_type": "lb11", place: wanted.location, "network": wanted.network,
        "labels": { SERVICE_LABEL: wanted.service_uid },
    });
    let id = match balancer_of(call, &wanted.service_uid) {
        Some(id) => id,
        None => load_balancers::add(call, body(order)?)?,
    };
    let mut balancer = call.load_balancers.get(id)?.data.clone();
    balancer.services.clear();
    balancer.targets.clear();
    for (listen, node_port) in wanted.ports {
        balancer.add_service(body(
            json!({ "protocol": "tcp", "listen_port": listen, "destination_port": node_port }),
        )?)?;
    }
    for server in wanted.servers {
        // The controller passes over nodes that it cannot add, such as those beyond the type's limit.
        let target = Target { members: Members::Server(server), use_private_ip: balancer.private.is_some() };
        balancer.add_target(call, target).ok();
    }
    let address = balancer.address;
    call.load_balancers.get_mut(id)?.data = balancer;
    Ok(address)
}

/// Deletes a Service's load balancer, unless it is protected.
pub fn delete_service_load_balancer(world: &mut World, project: ProjectId, service_uid: &str) {
    let call = &mut Call::new(world, project);
    let unprotected = |id: &Id| call.load_balancers.get(*id).is_ok_and(|balancer| !balancer.protected);
    if let Some(id) = balancer_of(call, service_uid).filter(unprotected) {
        load_balancers::remove(call, id).ok();
    }
}

/// Makes a volume of at least the smallest size, or finds the one that has this name.
pub fn create_volume(
    world: &mut World,
    project: ProjectId,
    name: &str,
    size_gb: u64,
    location: &str,
    labels: BTreeMap<String, String>,
) -> std::result::Result<u64, String> {
    let call = &mut Call::new(world, project);
    let order = json!({ "name": name, "size": size_gb.max(10), "location": location, "labels": labels });
    let made = body(order).and_then(|order| Volume::create(call, order));
    let id = call.volumes.named(name).map(|volume| volume.id);
    id.ok_or_else(|| made.err().map(|error| error.to_string()).unwrap_or_default())
}

/// Detaches and deletes a volume, unless it is protected.
pub fn delete_volume(world: &mut World, project: ProjectId, id: u64) {
    let call = &mut Call::new(world, project);
    if call.volumes.get(id).is_ok_and(|volume| !volume.protected) {
        volumes::remove(call, id).ok();
    }
}
