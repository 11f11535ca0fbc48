//! Primary IPs: the addresses of a server's public interface.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Id;
use super::actions::Job;
use super::addresses::{Address, Version};
use super::catalogue::Location;
use super::error::{ApiError, Result, require, valid};
use super::labels::Labels;
use super::project::{Call, Kind, Project, Row};
use super::request::{Body, NameOrId, Query, Reply, fields};
use super::resource::{Resource, unknown_action};
use super::servers::Server;
use crate::{Delay, World, machine};

#[derive(Serialize, Deserialize)]
pub struct PrimaryIp {
    pub address: Address,
    location: Location,
    pub server: Option<Id>,
    pub auto_delete: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum AssigneeType {
    Server,
}

impl PrimaryIp {
    pub fn check_location(&self, location: Location) -> Result<()> {
        require(
            self.location == location,
            "primary_ip_datacenter_mismatch",
            "primary IP is in another location",
        )
    }
}

/// Makes the address of a server that was ordered without one.
pub fn add_automatic(call: &mut Call, version: Version, location: Location) -> Id {
    let id = call.new_id();
    let address = call.allocate(version, Kind::PrimaryIp, id);
    call.add(
        id,
        format!("primary_ip-{id}"),
        None,
        PrimaryIp { address, location, server: None, auto_delete: true },
    );
    id
}

pub fn assign(call: &mut Call, id: Id, server: Id) -> Result<()> {
    let row = call.primary_ips.get_mut(id)?;
    row.server = Some(server);
    let address = row.address;
    rewire(call, server, |server| server.public.insert(id, address))
}

fn rewire(call: &mut Call, server: Id, change: impl FnOnce(&mut Server) -> Option<Address>) -> Result<()> {
    let server = call.servers.get_mut(server)?;
    change(server);
    if let (Some(machine), nic) = (server.machine, server.public_nic()) {
        machine::set_public(call.world, machine, nic);
    }
    Ok(())
}

pub fn remove(call: &mut Call, id: Id) -> Result<()> {
    let address = call.primary_ips.remove(id)?.address;
    call.world.hetzner.public_addresses.release(address);
    Ok(())
}

/// The location of a server that can take an address of this version now.
fn location_of_taker(call: &Call, server: Id, version: Version) -> Result<Location> {
    let server = call.idle::<Server>(server)?;
    server.check_stopped()?;
    let code = if version == Version::Ipv4 { "server_has_ipv4" } else { "server_has_ipv6" };
    require(server.primary_ip(version).is_none(), code, "server already has an address of this version")?;
    Ok(server.location)
}

fn moving(command: &str, id: Id, server: Id) -> Job {
    Job::new(command, Kind::PrimaryIp, id).locking(Kind::Server, server).taking(&[Delay::Attach])
}

fn start_assigning(call: &mut Call, id: Id, server: Id) -> Result<Reply> {
    call.perform(moving("assign_primary_ip", id, server), |call| assign(call, id, server))
}

impl Resource for PrimaryIp {
    fn render(row: &Row<Self>, _: &Project, _: &World) -> Value {
        json!({
            "ip": row.address.to_string(), "type": row.address.version(), "dns_ptr": row.address.dns_ptr_list(),
            "location": row.location.render(), "blocked": false, "auto_delete": row.auto_delete,
            "assignee_id": row.server, "assignee_type": row.server.map_or("unassigned", |_| "server"),
        })
    }

    fn create(call: &mut Call, body: Body) -> Result<Reply> {
        fields!(body =>
            name: String, r#type: Version, labels: Option<Labels>, location: Option<NameOrId>,
            assignee_type: Option<AssigneeType>, assignee_id: Option<Id>, auto_delete: Option<bool>,
        );
        let location = match (location, assignee_id, assignee_type) {
            (Some(location), None, _) => Location::find(&location)?,
            (None, Some(server), Some(AssigneeType::Server)) => location_of_taker(call, server, r#type)?,
            _ => {
                return Err(ApiError::invalid(
                    "location",
                    "give either location, or assignee_id and assignee_type",
                ));
            }
        };
        call.admit::<Self>(&name, &labels)?;
        let id = call.new_id();
        let address = call.allocate(r#type, Kind::PrimaryIp, id);
        call.add(
            id,
            name,
            labels,
            Self { address, location, server: None, auto_delete: auto_delete.unwrap_or(false) },
        );
        let assigning = assignee_id.map(|server| start_assigning(call, id, server)).transpose()?;
        Ok(call.created::<Self>(id)?.with("action", assigning.map(|mut reply| reply.body["action"].take())))
    }

    fn delete(call: &mut Call, id: Id) -> Result<Reply> {
        require(
            call.primary_ips.get(id)?.server.is_none(),
            "must_be_unassigned",
            "primary IP is still assigned",
        )?;
        remove(call, id).map(|()| Reply::NO_CONTENT)
    }

    fn act(call: &mut Call, id: Id, action: &str, body: Body) -> Result<Reply> {
        let ip = call.primary_ips.get(id)?;
        match action {
            "assign" => {
                fields!(body => assignee_type: AssigneeType, assignee_id: Id);
                let AssigneeType::Server = assignee_type;
                require(
                    ip.server.is_none(),
                    "primary_ip_already_assigned",
                    "primary IP is already assigned",
                )?;
                ip.check_location(location_of_taker(call, assignee_id, ip.address.version())?)?;
                start_assigning(call, id, assignee_id)
            }
            "unassign" => {
                body.finish()?;
                let server = ip.server.ok_or(ApiError::new("service_error", "primary IP is not assigned"))?;
                call.idle::<Server>(server)?.check_stopped()?;
                call.perform(moving("unassign_primary_ip", id, server), |call| {
                    call.primary_ips.get_mut(id)?.server = None;
                    rewire(call, server, |server| server.public.remove(&id))
                })
            }
            _ => Err(unknown_action(action)),
        }
    }

    fn admitted(&self, query: &Query) -> bool {
        query.admits("ip", &self.address.to_string())
    }

    fn update(row: &mut Row<Self>, body: Body) -> Result<()> {
        fields!(body => auto_delete: Option<bool>);
        valid(!row.protected || auto_delete != Some(true), "auto_delete", "cannot be set on a protected IP")?;
        row.auto_delete = auto_delete.unwrap_or(row.auto_delete);
        Ok(())
    }

    fn protection(row: &Row<Self>, body: Body) -> Result<bool> {
        fields!(body => delete: bool);
        valid(!delete || !row.auto_delete, "delete", "needs auto_delete to be false")?;
        Ok(delete)
    }
}
