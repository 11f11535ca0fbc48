//! `POST /servers`. Everything is checked before anything is made.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde::Deserialize;

use super::actions::{Job, Outcome};
use super::addresses::Version;
use super::catalogue::{Location, ServerType};
use super::error::{ApiError, Result, require, valid, within};
use super::labels::Labels;
use super::networks::{Network, overlap};
use super::primary_ips::{self, PrimaryIp};
use super::project::{Call, Kind};
use super::request::{Body, NameOrId, Reply, fields};
use super::server_actions::Transition;
use super::servers::{self, Attachment, Server, Status};
use super::volumes::{self, Volume};
use super::{Id, firewalls, snapshots};
use crate::Delay;
use crate::world::random_token;

const LARGEST_USER_DATA: usize = 32 * 1024;
const MOST_NETWORKS: usize = 3;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct PublicNet {
    enable_ipv4: Option<bool>,
    enable_ipv6: Option<bool>,
    ipv4: Option<Id>,
    ipv6: Option<Id>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NestedFirewall {
    firewall: Id,
}

pub fn check_user_data(user_data: &str) -> Result<()> {
    valid(
        user_data.len() <= LARGEST_USER_DATA,
        "user_data",
        &format!("is longer than {LARGEST_USER_DATA} bytes"),
    )
}

/// Checks that one server may be in all of these networks.
pub fn check_networks(call: &Call, networks: &[Id]) -> Result<()> {
    within(networks.len(), MOST_NETWORKS, "networks_per_server_limit")?;
    let ranges =
        networks.iter().map(|id| Ok(call.networks.get(*id)?.ip_range)).collect::<Result<Vec<_>>>()?;
    let clash =
        (0..ranges.len()).any(|index| ranges[..index].iter().any(|other| overlap(*other, ranges[index])));
    require(!clash, "networks_overlap", "the network overlaps another of the server's networks")
}

/// Servers made without a key get a password instead.
pub fn root_password(server: &Server) -> Option<String> {
    server.authorized_keys.is_empty().then(|| random_token()[..20].to_owned())
}

pub fn create(call: &mut Call, body: Body) -> Result<Reply> {
    fields!(body =>
        name: String, server_type: NameOrId, image: NameOrId, location: Option<NameOrId>, labels: Option<Labels>,
        start_after_create: Option<bool>, placement_group: Option<Id>, ssh_keys: Option<Vec<NameOrId>>,
        volumes: Option<BTreeSet<Id>>, automount: Option<bool>, networks: Option<Vec<Id>>,
        firewalls: Option<Vec<NestedFirewall>>, user_data: Option<String>, public_net: Option<PublicNet>,
    );
    let (volumes, networks) = (volumes.unwrap_or_default(), networks.unwrap_or_default());
    let firewalls: BTreeSet<Id> = firewalls.iter().flatten().map(|nested| nested.firewall).collect();
    let start = start_after_create.unwrap_or(true);
    let server = describe(call, &server_type, &image, location, ssh_keys.unwrap_or_default(), user_data)?;
    call.admit::<Server>(&name, &labels)?;

    let location = server.location;
    let public = public_addresses(call, public_net.unwrap_or_default(), location)?;
    let private = private_addresses(call, &networks, location)?;
    valid(
        !start || !public.is_empty() || !private.is_empty(),
        "public_net",
        "a server needs a network to start",
    )?;
    require(
        firewalls.is_empty() || !public.is_empty(),
        "private_net_only_server",
        "server has no public interface",
    )?;
    check_firewalls(call, &firewalls, labels.as_ref().unwrap_or(&Labels::new()))?;
    valid(automount != Some(true) || !volumes.is_empty(), "automount", "needs volumes")?;
    volumes
        .iter()
        .enumerate()
        .try_for_each(|(held, id)| call.idle::<Volume>(*id)?.check_attachable(location, held))?;
    placement_group.iter().try_for_each(|id| call.placement_groups.get(*id)?.check_room())?;
    let sold_out = server.server_type.is_sold_out(location, call.world);
    require(!sold_out, "resource_unavailable", "error during placement")?;

    let (id, password) = (call.new_id(), root_password(&server));
    call.add(id, name, labels, Server { placement_group, ..server });
    for (version, existing) in public {
        let primary_ip = existing.unwrap_or_else(|| primary_ips::add_automatic(call, version, location));
        primary_ips::assign(call, primary_ip, id)?;
    }
    for (network, ip) in private {
        servers::reserve(call, id, network, Attachment { ip, aliases: Vec::new(), plugged: false })?;
    }
    for firewall in firewalls {
        call.firewalls.get_mut(firewall)?.servers.insert(id);
    }
    if let Some(group) = placement_group {
        call.placement_groups.get_mut(group)?.servers.insert(id);
    }
    volumes.iter().try_for_each(|volume| volumes::attach(call, *volume, id))?;

    let job = |command| Job::new(command, Kind::Server, id).taking(&[Delay::CreateServer]);
    let becomes = |transition| Outcome::Server(id, transition);
    let made =
        job("create_server").then(becomes(Transition::Made { start })).on_error(becomes(Transition::Remove));
    let action = call.start(made);
    let attach = |network: &Id| {
        job("attach_to_network").concerning(Kind::Network, *network).then(becomes(Transition::Plug(*network)))
    };
    let mut next: Vec<Job> = networks.iter().map(attach).collect();
    next.extend(volumes.iter().map(|volume| job("attach_volume").concerning(Kind::Volume, *volume)));
    if start {
        next.push(
            job("start_server").taking(&[Delay::CreateServer, Delay::PowerOn]).then(becomes(Transition::On)),
        );
    }
    let next: Vec<_> = next.into_iter().map(|job| call.start(job)).collect();
    Ok(call
        .created::<Server>(id)?
        .with("action", action)
        .with("next_actions", next)
        .with("root_password", password))
}

/// The server as ordered, attached to nothing.
fn describe(
    call: &Call,
    server_type: &NameOrId,
    image: &NameOrId,
    location: Option<NameOrId>,
    ssh_keys: Vec<NameOrId>,
    user_data: Option<String>,
) -> Result<Server> {
    let server_type = ServerType::find(server_type)?;
    let wanted = location.as_ref().map(Location::find).transpose()?;
    let location =
        Location::all().find(|it| server_type.is_offered(*it) && wanted.is_none_or(|wanted| wanted == *it));
    let user_data = user_data.unwrap_or_default();
    check_user_data(&user_data)?;
    let key = |wanted| call.ssh_keys.find(wanted).map(|key| key.public_key.trim().to_owned());
    let authorized_keys = ssh_keys.iter().map(key).collect::<Option<_>>();
    Ok(Server {
        machine: None,
        status: Status::Initializing,
        server_type,
        disk: server_type.disk,
        location: location.ok_or(ApiError::invalid("server_type", "unsupported location for server type"))?,
        image: snapshots::orderable(call, image, server_type)?,
        written: None,
        rescue: Default::default(),
        user_data,
        authorized_keys: authorized_keys.ok_or(ApiError::invalid("ssh_keys", "SSH key not found"))?,
        public: Default::default(),
        private: Default::default(),
        placement_group: None,
        volumes: Default::default(),
        floating_ips: Default::default(),
    })
}

/// For each enabled IP version, the existing primary IP to use, if any.
fn public_addresses(
    call: &Call,
    wanted: PublicNet,
    location: Location,
) -> Result<Vec<(Version, Option<Id>)>> {
    let mut chosen = Vec::new();
    for (version, enabled, existing) in
        [(Version::Ipv4, wanted.enable_ipv4, wanted.ipv4), (Version::Ipv6, wanted.enable_ipv6, wanted.ipv6)]
    {
        if enabled == Some(false) {
            valid(existing.is_none(), "public_net", "gives a primary IP of a disabled version")?;
            continue;
        }
        if let Some(id) = existing {
            let ip = call.idle::<PrimaryIp>(id)?;
            require(
                ip.address.version() == version,
                "primary_ip_version_mismatch",
                "primary IP has the wrong version",
            )?;
            require(ip.server.is_none(), "primary_ip_assigned", "primary IP is already assigned")?;
            ip.check_location(location)?;
        }
        chosen.push((version, existing));
    }
    call.check_quota::<PrimaryIp>(chosen.iter().filter(|(_, existing)| existing.is_none()).count())?;
    Ok(chosen)
}

fn private_addresses(call: &Call, networks: &[Id], location: Location) -> Result<Vec<(Id, Ipv4Addr)>> {
    check_networks(call, networks)?;
    networks
        .iter()
        .map(|id| Ok((*id, call.idle::<Network>(*id)?.address_for(location, None, None)?)))
        .collect()
}

fn check_firewalls(call: &Call, direct: &BTreeSet<Id>, labels: &Labels) -> Result<()> {
    direct.iter().try_for_each(|id| call.firewalls.get(*id).map(drop))?;
    let applied =
        call.firewalls.iter().filter(|firewall| direct.contains(&firewall.id) || firewall.selects(labels));
    within(applied.count(), firewalls::MOST_ON_A_SERVER, "firewalls_per_server_limit")
}
