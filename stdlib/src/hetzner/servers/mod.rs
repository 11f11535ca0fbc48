//! Servers.

mod access;
mod create;
mod rescue;
mod siting;
mod spec;
mod user_data;

use std::sync::Arc;

use khost_host::{Primitive, Registry, Result, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::access::ssh_id;
use super::Hetzner;
use super::labels::{REQUESTED_LOCATION, REQUESTED_TYPE};
use super::lookups::add_lookups;
use super::project::{Project, Resolved, Session};
use super::resource::{Address, Link, Live, Named, Resource};
use crate::ssh::HostSpec;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Server {
    status: String,
    rescue_enabled: bool,
    server_type: Model,
    pub location: Named,
    image: Option<Named>,
    public_net: PublicNet,
    private_net: Vec<Link>,
    pub placement_group: Option<Named>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Model {
    name: String,
    architecture: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct PublicNet {
    ipv4: Address,
    ipv6: Address,
    firewalls: Vec<Named>,
}

impl Server {
    /// The first address of its /64, which is the one that images configure.
    fn ipv6(&self) -> Option<String> {
        let range: ipnet::Ipv6Net = self.public_net.ipv6.ip.as_ref()?.parse().ok()?;
        range.hosts().nth(1).map(|address| address.to_string())
    }

    fn link_to(&self, network: i64) -> Option<&Link> {
        self.private_net.iter().find(|link| link.network == network)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Details {
    /// Its type.
    server_type: String,
    /// Its location.
    location: String,
    /// The type that was asked for, which differs from `server_type` after a fallback.
    requested_type: String,
    /// The location that was asked for, which differs from `location` after a fallback.
    requested_location: String,
    /// `x86` or `arm`.
    arch: String,
    /// Hetzner's word for its state, such as `running` or `off`.
    status: String,
    /// The name of its image, or else the id.
    image: Option<String>,
    /// Its public IPv4 address.
    ipv4: Option<String>,
    /// Its public IPv6 address.
    ipv6: Option<String>,
    /// Its address in the private network.
    private_ip: Option<String>,
    /// The hardware address of that interface.
    private_mac: Option<String>,
    /// The name of its placement group.
    placement_group: Option<String>,
    /// How the SSH primitives reach it. They also take the whole server.
    ssh: HostSpec,
}

impl Resource for Server {
    const KIND: &'static str = "server";
    type Details = Details;

    fn details(live: &Live<Self>, project: &Arc<Project>) -> Details {
        let requested = |label, actual: &String| live.labels.get(label).unwrap_or(actual).clone();
        let link = live.private_net.first();
        Details {
            server_type: live.server_type.name.clone(),
            location: live.location.name.clone(),
            requested_type: requested(REQUESTED_TYPE, &live.server_type.name),
            requested_location: requested(REQUESTED_LOCATION, &live.location.name),
            arch: live.server_type.architecture.clone(),
            status: live.status.clone(),
            image: live.image.as_ref().map(Named::name_or_id),
            ipv4: live.public_net.ipv4.ip.clone(),
            ipv6: live.ipv6(),
            private_ip: link.map(|link| link.ip.clone()),
            private_mac: link.map(|link| link.mac_address.clone()),
            placement_group: live.placement_group.as_ref().map(|group| group.name.clone()),
            ssh: access::host(live, project),
        }
    }

    fn is_busy(&self) -> bool {
        !matches!(&*self.status, "running" | "off" | "migrating")
    }
}

/// Where to put something that is given a location or a server. A problem with that is added to `problems`.
pub async fn location_for(
    session: &Session<'_>,
    given: Option<&str>,
    server: Option<&Resolved<Server>>,
    problems: &mut Vec<String>,
) -> Result<String> {
    match (given, server) {
        (Some(name), _) if unknown::in_text(name) => {}
        (Some(name), _) => problems.extend(session.catalogue.offer().await?.location(name).err()),
        (None, Some(Resolved { live: Some(live), .. })) => return Ok(live.location.name.clone()),
        (None, Some(planned)) => return Ok(unknown::placeholder(format!("{}.location", planned.name))),
        (None, None) => problems.push("location: missing".to_owned()),
    }
    Ok(given.unwrap_or_default().to_owned())
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write(
            "create_server",
            "Makes a server and waits until it runs, or finishes and updates the one of this name. \
             The SSH primitives can reach the result, and know its host key.",
        )
        .example(
            r#"create_server(#{ name: "web-1", server_type: "cx23",
    image: "ubuntu-24.04", location: "fsn1" })"#,
        )
        .takes_placeholders()
        .runs_with(hetzner, create::create),
    );
    rescue::register(registry, hetzner);
    add_lookups!(registry, hetzner, Server, "server", "server", "web-1");
}
