//! Floating IPs: further addresses that move between running servers.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Id;
use super::actions::Job;
use super::addresses::{Address, Version};
use super::catalogue::Location;
use super::error::{ApiError, Result, require, valid};
use super::labels::Labels;
use super::project::{Call, Kind, Project, Row};
use super::request::{Body, NameOrId, Reply, fields};
use super::resource::{Resource, unknown_action};
use crate::{Delay, World};

#[derive(Serialize, Deserialize)]
pub struct FloatingIp {
    address: Address,
    home: Location,
    description: Option<String>,
    pub server: Option<Id>,
}

fn check_taker(call: &Call, server: Id, home: Location) -> Result<()> {
    valid(
        call.servers.get(server)?.location.zone == home.zone,
        "server",
        "must be in the address's network zone",
    )
}

fn start_moving(call: &mut Call, id: Id, to: Option<Id>) -> Result<Reply> {
    let job = match to {
        Some(server) => Job::new("assign_floating_ip", Kind::FloatingIp, id).concerning(Kind::Server, server),
        None => Job::new("unassign_floating_ip", Kind::FloatingIp, id),
    };
    call.perform(job.taking(&[Delay::Attach]), |call| {
        if let Some(from) = std::mem::replace(&mut call.floating_ips.get_mut(id)?.server, to) {
            call.servers.get_mut(from)?.floating_ips.remove(&id);
        }
        if let Some(to) = to {
            call.servers.get_mut(to)?.floating_ips.insert(id);
        }
        Ok(())
    })
}

impl Resource for FloatingIp {
    fn render(row: &Row<Self>, _: &Project, _: &World) -> Value {
        json!({
            "ip": row.address.to_string(), "type": row.address.version(), "dns_ptr": row.address.dns_ptr_list(),
            "home_location": row.home.render(), "description": row.description, "server": row.server, "blocked": false,
        })
    }

    fn create(call: &mut Call, body: Body) -> Result<Reply> {
        fields!(body =>
            r#type: Version, name: Option<String>, labels: Option<Labels>, description: Option<String>,
            home_location: Option<NameOrId>, server: Option<Id>,
        );
        let home = match (home_location, server) {
            (Some(location), _) => Location::find(&location)?,
            (None, Some(server)) => call.servers.get(server)?.location,
            (None, None) => return Err(ApiError::invalid("home_location", "give home_location or server")),
        };
        server.iter().try_for_each(|server| check_taker(call, *server, home))?;
        let id = call.new_id();
        let name = name.unwrap_or(format!("floating_ip-{id}"));
        call.admit::<Self>(&name, &labels)?;
        let address = call.allocate(r#type, Kind::FloatingIp, id);
        call.add(id, name, labels, Self { address, home, description, server: None });
        let assigning = server.map(|_| start_moving(call, id, server)).transpose()?;
        Ok(call.created::<Self>(id)?.with("action", assigning.map(|mut reply| reply.body["action"].take())))
    }

    fn delete(call: &mut Call, id: Id) -> Result<Reply> {
        require(
            call.floating_ips.get(id)?.server.is_none(),
            "must_be_unassigned",
            "floating IP is still assigned",
        )?;
        let address = call.floating_ips.remove(id)?.address;
        call.world.hetzner.public_addresses.release(address);
        Ok(Reply::NO_CONTENT)
    }

    fn act(call: &mut Call, id: Id, action: &str, body: Body) -> Result<Reply> {
        match action {
            "assign" => {
                fields!(body => server: Id);
                check_taker(call, server, call.floating_ips.get(id)?.home)?;
                start_moving(call, id, Some(server))
            }
            "unassign" => body.finish().and_then(|()| start_moving(call, id, None)),
            _ => Err(unknown_action(action)),
        }
    }

    fn update(row: &mut Row<Self>, body: Body) -> Result<()> {
        fields!(body => description: Option<String>);
        row.description = description.or(row.description.take());
        Ok(())
    }
}
