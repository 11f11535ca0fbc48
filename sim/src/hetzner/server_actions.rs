//! What can be done to an existing server.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::actions::{Job, Outcome};
use super::catalogue::ServerType;
use super::error::{ApiError, Result, require, valid, within};
use super::networks::Network;
use super::project::{Call, Kind, Row};
use super::request::{Body, NameOrId, Reply, fields};
use super::resource::unknown_action;
use super::server_order::{check_networks, check_user_data, root_password};
use super::servers::{self, Attachment, Server, Status};
use super::{Id, rescue, snapshots};
use crate::{Delay, machine};

const MOST_ALIASES: usize = 5;

/// What happens to a server when one of its actions ends.
#[derive(Debug, Serialize, Deserialize)]
pub enum Transition {
    Made { start: bool },
    Rebuilt { start: bool },
    On,
    Off,
    Restart,
    Plug(Id),
    Unplug(Id),
    Remove,
}

pub fn complete(call: &mut Call, id: Id, transition: Transition) -> Result<()> {
    match transition {
        Transition::Made { start } => {
            servers::install(call, id)?;
            call.servers.get_mut(id)?.status = if start { Status::Starting } else { Status::Off };
            Ok(())
        }
        Transition::Rebuilt { start } => servers::install(call, id).and_then(|()| power(call, id, start)),
        Transition::On => power(call, id, true),
        // A shutdown outlasts its action, so something else may have been asked for since.
        Transition::Off if call.servers.get(id)?.status != Status::Stopping => Ok(()),
        Transition::Off => power(call, id, false),
        Transition::Restart => power(call, id, false).and_then(|()| power(call, id, true)),
        Transition::Plug(network) => {
            let server = call.servers.get_mut(id)?;
            let attachment = server.private.get_mut(&network).ok_or(ApiError::not_found("network"))?;
            attachment.plugged = true;
            if let (nic, Some(machine)) = (attachment.nic(network), server.machine) {
                machine::attach(call.world, machine, nic);
            }
            Ok(())
        }
        Transition::Unplug(network) => servers::unplug(call, id, network),
        Transition::Remove => servers::remove(call, id),
    }
}

fn power(call: &mut Call, id: Id, on: bool) -> Result<()> {
    if on {
        rescue::begin(call, id)?
    } else {
        rescue::end(call, id)?
    }
    let server = call.servers.get_mut(id)?;
    server.status = if on { Status::Running } else { Status::Off };
    if let Some(machine) = server.machine {
        machine::power(call.world, machine, on);
    }
    Ok(())
}

fn job(command: &str, id: Id, delay: Delay, transition: Transition) -> Job {
    Job::new(command, Kind::Server, id).taking(&[delay]).then(Outcome::Server(id, transition))
}

fn pass_through(call: &mut Call, id: Id, status: Status, job: Job) -> Result<Reply> {
    call.edit(id, job, |server: &mut Row<Server>| server.status = status)
}

pub fn delete(call: &mut Call, id: Id) -> Result<Reply> {
    let job = job("delete_server", id, Delay::Delete, Transition::Remove);
    Ok(Reply { status: 200, ..pass_through(call, id, Status::Deleting, job)? })
}

pub fn act(call: &mut Call, id: Id, action: &str, body: Body) -> Result<Reply> {
    match action {
        "poweron" | "poweroff" | "shutdown" | "reboot" | "reset" => {
            body.finish().and_then(|()| switch(call, id, action))
        }
        "enable_rescue" => rescue::enable(call, id, body),
        "create_image" => snapshots::take(call, id, body),
        "rebuild" => rebuild(call, id, body),
        "change_type" => change_type(call, id, body),
        "attach_to_network" => attach(call, id, body),
        "change_alias_ips" => change_aliases(call, id, body),
        "detach_from_network" => {
            fields!(body => network: Id);
            attached_at(call, id, network)?;
            let job = job(action, id, Delay::Attach, Transition::Unplug(network));
            call.perform(job.concerning(Kind::Network, network), |_| Ok(()))
        }
        "add_to_placement_group" => {
            fields!(body => placement_group: Id);
            let server = call.servers.get(id)?;
            require(
                server.placement_group.is_none(),
                "already_in_placement_group",
                "server is in a placement group",
            )?;
            server.check_stopped()?;
            call.placement_groups.get(placement_group)?.check_room()?;
            call.perform(Job::new(action, Kind::Server, id), |call| {
                call.placement_groups.get_mut(placement_group)?.servers.insert(id);
                call.servers.get_mut(id).map(|server| server.placement_group = Some(placement_group))
            })
        }
        "remove_from_placement_group" => {
            body.finish()?;
            call.perform(Job::new(action, Kind::Server, id), |call| servers::leave_placement_group(call, id))
        }
        _ => Err(unknown_action(action)),
    }
}

fn switch(call: &mut Call, id: Id, action: &str) -> Result<Reply> {
    let server = call.servers.get(id)?;
    let is_off = server.status == Status::Off;
    let stopping = if is_off { Status::Off } else { Status::Stopping };
    match action {
        "poweron" => {
            let connected = server.has_public_interface() || !server.private.is_empty();
            require(connected, "service_error", "a server needs a network interface to start")?;
            let meanwhile = if is_off { Status::Starting } else { Status::Running };
            pass_through(call, id, meanwhile, job("start_server", id, Delay::PowerOn, Transition::On))
        }
        "poweroff" => {
            pass_through(call, id, stopping, job("stop_server", id, Delay::PowerOff, Transition::Off))
        }
        // Its action only reports that the request reached the guest.
        "shutdown" => call.perform(Job::new("shutdown_server", Kind::Server, id), |call| {
            call.later(Delay::PowerOff, Outcome::Server(id, Transition::Off));
            call.servers.get_mut(id).map(|server| server.status = stopping)
        }),
        _ => {
            require(!is_off, "service_error", "server is not running")?;
            call.perform(
                job(&format!("{action}_server"), id, Delay::PowerOn, Transition::Restart),
                |_| Ok(()),
            )
        }
    }
}

fn rebuild(call: &mut Call, id: Id, body: Body) -> Result<Reply> {
    fields!(body => image: NameOrId, user_data: Option<String>);
    let server = call.servers.get(id)?;
    require(!server.protected, "protected", "server rebuild is protected")?;
    let image = snapshots::orderable(call, &image, server.server_type)?;
    let user_data = user_data.unwrap_or_else(|| server.user_data.clone());
    check_user_data(&user_data)?;
    let (start, password) = (server.status == Status::Running, root_password(server));
    let reply = call.perform(
        job("rebuild_server", id, Delay::CreateServer, Transition::Rebuilt { start }),
        |call| {
            let server = call.servers.get_mut(id)?;
            (server.status, server.image, server.user_data) = (Status::Rebuilding, image, user_data);
            server.written = None;
            servers::erase(call, id)
        },
    )?;
    Ok(reply.with("root_password", password))
}

fn change_type(call: &mut Call, id: Id, body: Body) -> Result<Reply> {
    fields!(body => server_type: NameOrId, upgrade_disk: bool);
    let (server, new) = (call.servers.get(id)?, ServerType::find(&server_type)?);
    server.check_stopped()?;
    let fits =
        new.arch() == server.server_type.arch() && new.disk >= server.disk && new.is_offered(server.location);
    require(fits, "invalid_server_type", "the server type does not fit this server")?;
    require(!new.is_sold_out(server.location, call.world), "resource_unavailable", "error during placement")?;
    let disk = if upgrade_disk { new.disk } else { server.disk };
    let job = job("change_server_type", id, Delay::CreateServer, Transition::On);
    call.edit(id, job, |server: &mut Row<Server>| (server.server_type, server.disk) = (new, disk))
}

fn attached_at(call: &Call, id: Id, network: Id) -> Result<Ipv4Addr> {
    call.servers
        .get(id)?
        .private_ip(network)
        .ok_or(ApiError::invalid("network", "server is not attached to it"))
}

fn check_aliases(call: &Call, id: Id, network: Id, attachment: &Attachment) -> Result<()> {
    within(attachment.aliases.len(), MOST_ALIASES, "alias_ips_per_server_limit")?;
    let distinct: BTreeSet<_> = attachment.aliases.iter().chain([&attachment.ip]).collect();
    valid(distinct.len() == attachment.aliases.len() + 1, "alias_ips", "repeats an address")?;
    let (network, location) = (call.networks.get(network)?, call.servers.get(id)?.location);
    let mut new =
        attachment.aliases.iter().filter(|alias| network.members.get(alias) != Some(&(Kind::Server, id)));
    new.try_for_each(|alias| network.check_free(*alias, location))
}

fn attach(call: &mut Call, id: Id, body: Body) -> Result<Reply> {
    fields!(body => network: Id, ip: Option<Ipv4Addr>, ip_range: Option<Ipv4Net>, alias_ips: Option<Vec<Ipv4Addr>>);
    let server = call.servers.get(id)?;
    require(!server.private.contains_key(&network), "server_already_attached", "server is already attached")?;
    check_networks(call, &server.private.keys().copied().chain([network]).collect::<Vec<_>>())?;
    let ip = call.idle::<Network>(network)?.address_for(server.location, ip, ip_range)?;
    let attachment = Attachment { ip, aliases: alias_ips.unwrap_or_default(), plugged: false };
    check_aliases(call, id, network, &attachment)?;
    let job = job("attach_to_network", id, Delay::Attach, Transition::Plug(network));
    call.perform(job.concerning(Kind::Network, network), |call| {
        servers::reserve(call, id, network, attachment)
    })
}

fn change_aliases(call: &mut Call, id: Id, body: Body) -> Result<Reply> {
    fields!(body => network: Id, alias_ips: Vec<Ipv4Addr>);
    let attachment = Attachment { ip: attached_at(call, id, network)?, aliases: alias_ips, plugged: true };
    check_aliases(call, id, network, &attachment)?;
    let job = Job::new("change_alias_ips", Kind::Server, id).concerning(Kind::Network, network);
    call.perform(job, |call| servers::reserve(call, id, network, attachment))
}
