//! Servers, and the machines behind them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::addresses::{Address, Version, dns_ptr};
use super::catalogue::{INCLUDED_TRAFFIC, Image, Location, ServerType};
use super::error::{Result, require, valid};
use super::project::{Call, Kind, Project, Row};
use super::request::{Body, Query, Reply, fields};
use super::rescue::Rescue;
use super::resource::{self, Resource};
use super::{Id, firewalls, labels, primary_ips, server_actions, server_order, snapshots};
use crate::World;
use crate::machine::{self, MachineId, Nic};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Initializing,
    Starting,
    Running,
    Stopping,
    Off,
    Rebuilding,
    Deleting,
}

#[derive(Serialize, Deserialize)]
pub struct Server {
    /// `None` while the disk is being written.
    pub machine: Option<MachineId>,
    pub status: Status,
    pub server_type: ServerType,
    pub disk: u32,
    pub location: Location,
    pub image: Image,
    /// What the rescue system has written over that image.
    #[serde(default)]
    pub written: Option<String>,
    #[serde(default)]
    pub rescue: Rescue,
    pub user_data: String,
    pub authorized_keys: Vec<String>,
    /// Its primary IPs, by their ids.
    pub public: BTreeMap<Id, Address>,
    /// Its attachments, by network.
    pub private: BTreeMap<Id, Attachment>,
    pub placement_group: Option<Id>,
    pub volumes: BTreeSet<Id>,
    pub floating_ips: BTreeSet<Id>,
}

#[derive(Serialize, Deserialize)]
pub struct Attachment {
    pub ip: Ipv4Addr,
    pub aliases: Vec<Ipv4Addr>,
    /// Until then the address is only reserved, and replies do not show it.
    pub plugged: bool,
}

fn mac(first: u8, salt: Id, address: Ipv4Addr) -> String {
    let [a, b, c, d] = address.octets();
    [first, salt as u8, a, b, c, d].map(|byte| format!("{byte:02x}")).join(":")
}

impl Attachment {
    pub fn nic(&self, network: Id) -> Nic {
        Nic { address: self.ip, mac: mac(0x86, network, self.ip) }
    }
}

impl Server {
    pub fn disk_content(&self) -> &str {
        self.written.as_ref().unwrap_or(&self.image.name)
    }

    pub fn has_public_interface(&self) -> bool {
        !self.public.is_empty()
    }

    pub fn primary_ip(&self, version: Version) -> Option<(Id, Address)> {
        self.public
            .iter()
            .find(|(_, address)| address.version() == version)
            .map(|(id, address)| (*id, *address))
    }

    pub fn public_ipv4(&self) -> Option<Ipv4Addr> {
        self.public.values().find_map(|address| address.v4())
    }

    pub fn public_nic(&self) -> Option<Nic> {
        self.public_ipv4().map(|address| Nic { address, mac: mac(0x92, 0, address) })
    }

    pub fn plugged(&self) -> impl Iterator<Item = (Id, &Attachment)> {
        self.private
            .iter()
            .filter(|(_, attachment)| attachment.plugged)
            .map(|(id, attachment)| (*id, attachment))
    }

    pub fn private_ip(&self, network: Id) -> Option<Ipv4Addr> {
        self.private.get(&network).filter(|attachment| attachment.plugged).map(|attachment| attachment.ip)
    }

    pub fn check_stopped(&self) -> Result<()> {
        require(self.status == Status::Off, "server_not_stopped", "server must be stopped")
    }
}

impl Resource for Server {
    fn render(row: &Row<Self>, project: &Project, world: &World) -> Value {
        let public = |version| {
            row.primary_ip(version).map(|(id, address)| {
                let pointer = address.v4().map_or(json!([]), |address| dns_ptr(address).into());
                json!({ "id": id, "ip": address.to_string(), "blocked": false, "dns_ptr": pointer })
            })
        };
        let firewalls =
            firewalls::on_server(project, row).map(|it| json!({ "id": it.id, "status": "applied" }));
        let private = row.plugged().map(|(network, it)| {
            json!({ "network": network, "ip": it.ip, "alias_ips": it.aliases, "mac_address": it.nic(network).mac })
        });
        let balancers = project.load_balancers.iter().filter(|it| it.targets.iter().any(|it| it.covers(row)));
        let group = row.placement_group.and_then(|id| project.placement_groups.get(id).ok());
        json!({
            "status": row.status,
            "public_net": {
                "ipv4": public(Version::Ipv4), "ipv6": public(Version::Ipv6),
                "floating_ips": row.floating_ips, "firewalls": firewalls.collect::<Value>(),
            },
            "private_net": private.collect::<Value>(),
            "server_type": row.server_type.render(world),
            "location": row.location.render(),
            "image": snapshots::render_image(&row.image, project, world),
            "iso": null, "rescue_enabled": matches!(row.rescue, Rescue::Enabled(_)), "backup_window": null,
            "locked": project.locks.contains_key(&row.id),
            "outgoing_traffic": 0, "ingoing_traffic": 0, "included_traffic": INCLUDED_TRAFFIC,
            "protection": { "delete": row.protected, "rebuild": row.protected },
            "volumes": row.volumes,
            "load_balancers": balancers.map(|it| it.id).collect::<Value>(),
            "primary_disk_size": row.disk,
            "placement_group": group.map(|group| resource::render(group, project, world)),
        })
    }

    fn create(call: &mut Call, body: Body) -> Result<Reply> {
        server_order::create(call, body)
    }

    fn delete(call: &mut Call, id: Id) -> Result<Reply> {
        server_actions::delete(call, id)
    }

    fn act(call: &mut Call, id: Id, action: &str, body: Body) -> Result<Reply> {
        server_actions::act(call, id, action, body)
    }

    fn is_valid_name(name: &str) -> bool {
        labels::is_hostname(name)
    }

    fn admitted(&self, query: &Query) -> bool {
        query.admits("status", json!(self.status).as_str().unwrap_or_default())
    }

    fn protection(_: &Row<Self>, body: Body) -> Result<bool> {
        fields!(body => delete: Option<bool>, rebuild: Option<bool>);
        valid(delete == rebuild, "rebuild", "must equal delete")?;
        Ok(delete.unwrap_or(false))
    }
}

fn machine_spec(server: &Row<Server>) -> machine::Spec {
    machine::Spec {
        name: server.name.clone(),
        arch: server.server_type.arch(),
        image: server.disk_content().into(),
        public: server.public_nic(),
        private: server.plugged().map(|(network, attachment)| attachment.nic(network)).collect(),
        authorized_keys: server.authorized_keys.clone(),
        user_data: server.user_data.clone(),
    }
}

/// What each running server was ordered with, and the interfaces that it has now.
pub fn running_machines(world: &World) -> BTreeMap<MachineId, machine::Spec> {
    let servers = world.hetzner.projects.iter().flat_map(|project| project.servers.iter());
    let running = servers.filter(|server| server.status == Status::Running);
    running.filter_map(|server| Some((server.machine?, machine_spec(server)))).collect()
}

/// Writes the server's image to its disk: a new machine, switched off.
pub fn install(call: &mut Call, id: Id) -> Result<()> {
    let spec = machine_spec(call.servers.get(id)?);
    let machine = machine::create(call.world, spec);
    call.world.hetzner.servers_by_machine.insert(machine, (call.project, id));
    let server = call.servers.get_mut(id)?;
    (server.machine, server.status) = (Some(machine), Status::Off);
    Ok(())
}

pub fn erase(call: &mut Call, id: Id) -> Result<()> {
    let server = call.servers.get_mut(id)?;
    let waiting = match std::mem::take(&mut server.rescue) {
        Rescue::Running(own) => own,
        _ => None,
    };
    for machine in [server.machine.take(), waiting].into_iter().flatten() {
        call.world.hetzner.servers_by_machine.remove(&machine);
        machine::destroy(call.world, machine);
    }
    Ok(())
}

/// Reserves an address and its aliases in a network, replacing any that the server has there.
pub fn reserve(call: &mut Call, id: Id, network: Id, attachment: Attachment) -> Result<()> {
    let members = call.networks.get_mut(network)?;
    members.release(id);
    members
        .members
        .extend(attachment.aliases.iter().chain([&attachment.ip]).map(|ip| (*ip, (Kind::Server, id))));
    call.servers.get_mut(id)?.private.insert(network, attachment);
    Ok(())
}

pub fn unplug(call: &mut Call, id: Id, network: Id) -> Result<()> {
    call.networks.get_mut(network)?.release(id);
    let server = call.servers.get_mut(id)?;
    if let (Some(attachment), Some(machine)) = (server.private.remove(&network), server.machine) {
        machine::detach(call.world, machine, attachment.ip);
    }
    Ok(())
}

pub fn leave_placement_group(call: &mut Call, id: Id) -> Result<()> {
    if let Some(group) = call.servers.get_mut(id)?.placement_group.take() {
        call.placement_groups.get_mut(group)?.servers.remove(&id);
    }
    Ok(())
}

/// Removes the server, and lets go of everything attached to it.
pub fn remove(call: &mut Call, id: Id) -> Result<()> {
    erase(call, id)?;
    leave_placement_group(call, id)?;
    let server = call.servers.remove(id)?.data;
    for network in server.private.into_keys() {
        call.networks.get_mut(network)?.release(id);
    }
    for volume in server.volumes {
        call.volumes.get_mut(volume)?.server = None;
    }
    for floating_ip in server.floating_ips {
        call.floating_ips.get_mut(floating_ip)?.server = None;
    }
    for primary_ip in server.public.into_keys() {
        let row = call.primary_ips.get_mut(primary_ip)?;
        row.server = None;
        if row.auto_delete {
            primary_ips::remove(call, primary_ip)?;
        }
    }
    for firewall in call.firewalls.iter_mut() {
        firewall.servers.remove(&id);
    }
    call.load_balancers.iter_mut().for_each(|balancer| balancer.forget_server(id));
    Ok(())
}
