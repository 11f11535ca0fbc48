//! Load balancers and their targets.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{Job, Outcome};
use super::addresses::{self, Address, dns_ptr};
use super::catalogue::{INCLUDED_TRAFFIC, LoadBalancerType, Location};
use super::error::{ApiError, Result, require, within};
use super::labels::{Labels, NestedSelector};
use super::load_balancer_services::Service;
use super::networks::Network;
use super::project::{Call, Kind, Project, Row};
use super::request::{Body, NameOrId, NestedId, Reply, fields};
use super::resource::{Resource, unknown_action};
use super::servers::Server;
use super::{Id, routing};
use crate::{Delay, World};

#[derive(Clone, Serialize, Deserialize)]
pub struct LoadBalancer {
    size: LoadBalancerType,
    location: Location,
    algorithm: Algorithm,
    pub address: Ipv4Addr,
    pub is_public: bool,
    /// Its network, and its address there.
    pub private: Option<(Id, Ipv4Addr)>,
    pub services: Vec<Service>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Algorithm {
    RoundRobin,
    LeastConnections,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    pub members: Members,
    pub use_private_ip: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Members {
    Server(Id),
    Selected(NestedSelector),
}

impl Target {
    fn read(body: Body) -> Result<Self> {
        fields!(body =>
            r#type: String, server: Option<NestedId>, label_selector: Option<NestedSelector>, ip: Option<Value>,
            use_private_ip: Option<bool>,
        );
        let members = match (r#type.as_str(), server, label_selector, ip) {
            ("server", Some(server), None, None) => Members::Server(server.id),
            ("label_selector", None, Some(nested), None) => Members::Selected(nested),
            ("ip", None, None, Some(_)) => {
                return Err(ApiError::new("ip_not_owned", "no dedicated server has this IP"));
            }
            _ => return Err(ApiError::invalid("type", "must name the one other field that is given")),
        };
        Ok(Self { members, use_private_ip: use_private_ip.unwrap_or(false) })
    }

    pub fn covers(&self, server: &Row<Server>) -> bool {
        match &self.members {
            Members::Server(id) => *id == server.id,
            Members::Selected(nested) => nested.selector.matches(&server.labels),
        }
    }

    pub fn servers<'a>(&'a self, project: &'a Project) -> Box<dyn Iterator<Item = &'a Row<Server>> + 'a> {
        match &self.members {
            Members::Server(id) => Box::new(project.servers.get(*id).into_iter()),
            Members::Selected(_) => Box::new(project.servers.iter().filter(|server| self.covers(server))),
        }
    }
}

impl LoadBalancer {
    pub fn forget_server(&mut self, server: Id) {
        self.targets.retain(|target| target.members != Members::Server(server));
    }

    /// Where it sends what is meant for `server`, if it can reach the server at all.
    pub fn address_of(&self, target: &Target, server: &Server) -> Option<Ipv4Addr> {
        if target.use_private_ip { server.private_ip(self.private?.0) } else { server.public_ipv4() }
    }

    pub fn add_service(&mut self, body: Body) -> Result<()> {
        let service = Service::new(body)?;
        let free = self.services.iter().all(|other| other.listen_port != service.listen_port);
        require(free, "source_port_already_used", "a service already listens on this port")?;
        self.services.push(service);
        within(self.services.len(), self.size.services, "services_per_load_balancer_limit")
    }

    fn service_index(&self, listen_port: u16) -> Result<usize> {
        self.services
            .iter()
            .position(|it| it.listen_port == listen_port)
            .ok_or(ApiError::not_found("service"))
    }

    fn server_count(&self, project: &Project) -> usize {
        self.targets.iter().flat_map(|it| it.servers(project)).map(|it| it.id).collect::<BTreeSet<_>>().len()
    }

    pub fn add_target(&mut self, project: &Project, target: Target) -> Result<()> {
        let fresh = self.targets.iter().all(|other| other.members != target.members);
        require(fresh, "target_already_defined", "target is already defined")?;
        let unresolved = if target.use_private_ip {
            self.check_attached()?;
            "resolve_cloud_private_targets_error"
        } else {
            "resolve_cloud_public_targets_error"
        };
        if let Members::Server(id) = target.members {
            let address = self.address_of(&target, project.servers.get(id)?);
            require(address.is_some(), unresolved, "server has no address that the load balancer can reach")?;
        }
        self.targets.push(target);
        let fits = within(self.server_count(project), self.size.targets, "targets_per_load_balancer_limit");
        fits.inspect_err(|_| drop(self.targets.pop()))
    }

    fn check_attached(&self) -> Result<()> {
        require(
            self.private.is_some(),
            "load_balancer_not_attached_to_network",
            "load balancer is in no network",
        )
    }

    fn attach(
        &mut self,
        call: &Call,
        network: Id,
        ip: Option<Ipv4Addr>,
        range: Option<Ipv4Net>,
    ) -> Result<()> {
        require(
            self.private.is_none(),
            "load_balancer_already_attached",
            "load balancer is already in a network",
        )?;
        self.private = Some((network, call.idle::<Network>(network)?.address_for(self.location, ip, range)?));
        Ok(())
    }

    fn change(&mut self, call: &Call, action: &str, mut body: Body) -> Result<()> {
        match action {
            "add_service" => self.add_service(body)?,
            "update_service" => {
                let index = self.service_index(body.take("listen_port")?)?;
                self.services[index] = self.services[index].updated(body)?;
            }
            "delete_service" => {
                fields!(body => listen_port: u16);
                self.services.remove(self.service_index(listen_port)?);
            }
            "add_target" => self.add_target(call, Target::read(body)?)?,
            "remove_target" => {
                let unwanted = Target::read(body)?.members;
                let index = self.targets.iter().position(|target| target.members == unwanted);
                self.targets.remove(index.ok_or(ApiError::not_found("target"))?);
            }
            "attach_to_network" => {
                fields!(body => network: Id, ip: Option<Ipv4Addr>, ip_range: Option<Ipv4Net>);
                self.attach(call, network, ip, ip_range)?;
            }
            "detach_from_network" => {
                fields!(body => network: Id);
                self.private = self.private.filter(|(attached, _)| *attached == network);
                self.check_attached()?;
                self.private = None;
            }
            "change_algorithm" => {
                let algorithm = Algorithm::deserialize(Value::Object(body.0));
                self.algorithm = algorithm.map_err(|error| ApiError::invalid("type", error))?;
            }
            "change_type" => {
                fields!(body => load_balancer_type: NameOrId);
                self.size = LoadBalancerType::find(&load_balancer_type)?;
                let fits =
                    self.services.len() <= self.size.services && self.server_count(call) <= self.size.targets;
                require(fits, "invalid_load_balancer_type", "the type is too small for this load balancer")?;
            }
            "enable_public_interface" => self.is_public = body.finish().map(|()| true)?,
            "disable_public_interface" => {
                body.finish()?;
                self.check_attached()?;
                let all_private = self.targets.iter().all(|target| target.use_private_ip);
                require(all_private, "targets_without_use_private_ip", "some targets use public addresses")?;
                self.is_public = false;
            }
            _ => return Err(unknown_action(action)),
        }
        Ok(())
    }

    fn render_target(&self, target: &Target, project: &Project, world: &World) -> Value {
        let render_server = |server: &Row<Server>| {
            let health = self.services.iter().map(|service| {
                let healthy = routing::balance(world, project, self, target, server, service.health_check.port).is_ok();
                json!({ "listen_port": service.listen_port, "status": if healthy { "healthy" } else { "unhealthy" } })
            });
            let ip = self.address_of(target, server).map(|ip| ip.to_string()).unwrap_or_default();
            json!({
                "type": "server", "server": { "id": server.id, "ip": ip },
                "use_private_ip": target.use_private_ip, "health_status": health.collect::<Value>(),
            })
        };
        let mut servers = target.servers(project).map(render_server);
        match &target.members {
            Members::Server(_) => servers.next().unwrap_or_default(),
            Members::Selected(nested) => json!({
                "type": "label_selector", "label_selector": nested,
                "use_private_ip": target.use_private_ip, "targets": servers.collect::<Value>(),
            }),
        }
    }
}

/// Makes the load balancer that a `POST /load_balancers` body describes.
pub fn add(call: &mut Call, body: Body) -> Result<Id> {
    fields!(body =>
        name: String, load_balancer_type: NameOrId, labels: Option<Labels>, algorithm: Option<Algorithm>,
        services: Option<Vec<Body>>, targets: Option<Vec<Body>>, public_interface: Option<bool>,
        network: Option<Id>, network_zone: Option<String>, location: Option<NameOrId>,
    );
    let mut balancer = LoadBalancer {
        size: LoadBalancerType::find(&load_balancer_type)?,
        location: match (location, network_zone) {
            (Some(location), None) => Location::find(&location)?,
            (None, Some(zone)) => Location::first_in(&zone)?,
            _ => return Err(ApiError::invalid("location", "give either location or network_zone")),
        },
        algorithm: algorithm.unwrap_or(Algorithm::RoundRobin),
        address: Ipv4Addr::UNSPECIFIED,
        is_public: public_interface.unwrap_or(true),
        private: None,
        services: Vec::new(),
        targets: Vec::new(),
    };
    call.admit::<LoadBalancer>(&name, &labels)?;
    network.iter().try_for_each(|network| balancer.attach(call, *network, None, None))?;
    services.into_iter().flatten().try_for_each(|service| balancer.add_service(service))?;
    targets.into_iter().flatten().try_for_each(|target| balancer.add_target(call, Target::read(target)?))?;

    let id = call.new_id();
    balancer.address = call.allocate_ipv4(Kind::LoadBalancer, id);
    move_between_networks(call, id, None, balancer.private)?;
    call.add(id, name, labels, balancer);
    Ok(id)
}

fn move_between_networks(
    call: &mut Call,
    id: Id,
    from: Option<(Id, Ipv4Addr)>,
    to: Option<(Id, Ipv4Addr)>,
) -> Result<()> {
    if let Some((network, _)) = from {
        call.networks.get_mut(network)?.release(id);
    }
    if let Some((network, ip)) = to {
        call.networks.get_mut(network)?.members.insert(ip, (Kind::LoadBalancer, id));
    }
    Ok(())
}

pub fn remove(call: &mut Call, id: Id) -> Result<()> {
    let balancer = call.load_balancers.remove(id)?;
    call.world.hetzner.public_addresses.release(Address::V4(balancer.address));
    crate::cluster::load_balancer_deleted(call.world);
    move_between_networks(call, id, balancer.private, None)
}

impl Resource for LoadBalancer {
    fn render(row: &Row<Self>, project: &Project, world: &World) -> Value {
        let private = row.private.iter().map(|(network, ip)| json!({ "network": network, "ip": ip }));
        let targets = row.targets.iter().map(|target| row.render_target(target, project, world));
        json!({
            "public_net": {
                "enabled": row.is_public,
                "ipv4": { "ip": row.address, "dns_ptr": dns_ptr(row.address) },
                "ipv6": { "ip": addresses::ipv6(row.id, 1), "dns_ptr": null },
            },
            "private_net": private.collect::<Value>(),
            "location": row.location.render(),
            "load_balancer_type": row.size.render(),
            "algorithm": row.algorithm,
            "services": row.services,
            "targets": targets.collect::<Value>(),
            "outgoing_traffic": 0, "ingoing_traffic": 0, "included_traffic": INCLUDED_TRAFFIC,
        })
    }

    fn create(call: &mut Call, body: Body) -> Result<Reply> {
        let id = add(call, body)?;
        let job =
            Job::new("create_load_balancer", Kind::LoadBalancer, id).taking(&[Delay::CreateLoadBalancer]);
        let action = call.start(job.on_error(Outcome::RemoveLoadBalancer(id)));
        Ok(call.created::<Self>(id)?.with("action", action))
    }

    fn delete(call: &mut Call, id: Id) -> Result<Reply> {
        let job = Job::new("delete_load_balancer", Kind::LoadBalancer, id).taking(&[Delay::Delete]);
        Ok(Reply::created("action", call.start(job.then(Outcome::RemoveLoadBalancer(id)))))
    }

    fn act(call: &mut Call, id: Id, action: &str, body: Body) -> Result<Reply> {
        let mut balancer = call.load_balancers.get(id)?.data.clone();
        let was_at = balancer.private;
        balancer.change(call, action, body)?;
        let delay = if balancer.private == was_at { Delay::Action } else { Delay::Attach };
        call.perform(Job::new(action, Kind::LoadBalancer, id).taking(&[delay]), |call| {
            move_between_networks(call, id, was_at, balancer.private)?;
            call.load_balancers.get_mut(id).map(|row| row.data = balancer)
        })
    }
}
