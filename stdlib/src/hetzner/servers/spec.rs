//! What a script asks of a server, and how a live one differs from that.

use std::net::Ipv4Addr;

use hcloud::models::{ApplyToResourcesRequest, AttachServerToNetworkRequest, RemoveFromResourcesRequest};
use khost_host::{Call, Planned, Result, unknown};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Server, user_data};
use crate::common::{OnChange, yes};
use crate::hetzner::job::{Step, difference};
use crate::hetzner::kinds::addresses::PrimaryIp;
use crate::hetzner::kinds::firewall::{Firewall, on_server};
use crate::hetzner::kinds::network::Network;
use crate::hetzner::kinds::placement_group::PlacementGroup;
use crate::hetzner::labels::{self, Labels, REQUESTED_LOCATION, REQUESTED_TYPE, USER_DATA};
use crate::hetzner::project::{Project, Resolved, Session};
use crate::hetzner::resource::{Live, Reference};

const MOST_FIREWALLS: usize = 5;
/// Shorter secrets, such as a weak password, also occur in harmless text.
const SHORTEST_SECRET: usize = 16;

#[derive(Deserialize, JsonSchema)]
pub struct Spec {
    /// Its name, which is also its hostname.
    pub name: String,
    /// Its type, such as `cx23`.
    pub server_type: String,
    /// An image's name, such as `ubuntu-24.04`, or a snapshot's id.
    pub image: String,
    /// Its location, such as `fsn1`. Left out, the first one that offers the type.
    pub location: Option<String>,
    /// Types to try in order when Hetzner has no capacity. A server that got one is kept.
    #[serde(default)]
    fallback_types: Vec<String>,
    /// Locations to try in order, each with all types, when Hetzner has no capacity.
    #[serde(default)]
    fallback_locations: Vec<String>,
    /// A private network to attach it to. One with no subnet gets one. Left out, nothing is detached.
    pub network: Option<Reference>,
    /// A fixed address in that network.
    #[schemars(with = "Option<String>")]
    pub private_ip: Option<Planned<Ipv4Addr>>,
    /// Its firewalls, in force from first boot. Left out, they stay as they are.
    firewalls: Option<Vec<Reference>>,
    /// Its placement group.
    placement_group: Option<Reference>,
    /// Keys that may log in to a new server, besides the deployment's own: SSH keys of the project,
    /// public-key lines or paths. For a live server, use `ssh_authorized_keys`.
    #[serde(default)]
    pub ssh_keys: Vec<Reference>,
    /// Up to 32,768 bytes for its first boot. Every process on it can read this for life, so it must
    /// hold no secret. khost adds a one-time SSH host key to any format of cloud-init's. With other data,
    /// SSH trusts the first key that it sees.
    #[serde(default)]
    pub user_data: String,
    /// Its labels.
    #[serde(default)]
    pub labels: Labels,
    /// Protects it from deletion and rebuilding. Left out, the protection stays as it is.
    pub protect: Option<bool>,
    /// A primary IP to use as its public IPv4 address.
    primary_ipv4: Option<Reference>,
    /// A primary IP to use as its public IPv6 range.
    primary_ipv6: Option<Reference>,
    /// Whether its image runs cloud-init. If not, `user_data` is sent as it is, with no host key.
    #[serde(default = "yes")]
    pub cloud_init: bool,
    /// Whether it has a public IPv4 address, which is billed.
    #[serde(default = "yes")]
    pub public_ipv4: bool,
    /// Whether it has a public IPv6 address.
    #[serde(default = "yes")]
    pub public_ipv6: bool,
    /// Whether to power it on. False never stops a running server.
    #[serde(default = "yes")]
    pub start: bool,
    /// What to do when it exists, and differs in what only a replacement can change.
    #[serde(default)]
    #[schemars(extend("default" = "refuse"))]
    pub on_change: OnChange,
}

/// The resources that a spec names.
pub struct Parts {
    pub network: Option<Resolved<Network>>,
    pub firewalls: Vec<Resolved<Firewall>>,
    pub placement_group: Option<Resolved<PlacementGroup>>,
    pub primary_ipv4: Option<Resolved<PrimaryIp>>,
    pub primary_ipv6: Option<Resolved<PrimaryIp>>,
}

impl Spec {
    pub fn types(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.server_type).chain(&self.fallback_types)
    }

    pub fn locations(&self) -> impl Iterator<Item = &String> {
        self.location.iter().chain(&self.fallback_locations)
    }

    pub fn address(&self) -> Option<Ipv4Addr> {
        self.private_ip.as_ref()?.known().copied()
    }

    pub fn problems(&self, call: &Call) -> Vec<String> {
        let (is_public, size) = (self.public_ipv4 || self.public_ipv6, self.user_data.len());
        let firewalls = self.firewalls.as_ref().map_or(0, Vec::len);
        let too_big =
            format!("user_data: {size} bytes are more than Hetzner's limit of {}", user_data::MOST_BYTES);
        let checks = [
            (!labels::is_hostname(&self.name), "name: must be a hostname: letters, digits, `-` and `.`"),
            (self.private_ip.is_some() && self.network.is_none(), "private_ip: needs `network`"),
            (!is_public && self.network.is_none(), "network: a server with no public address needs one"),
            (!is_public && firewalls > 0, "firewalls: they filter only public addresses, and it has none"),
            (firewalls > MOST_FIREWALLS, "firewalls: Hetzner allows five on a server"),
            (
                self.primary_ipv4.is_some() && !self.public_ipv4,
                "primary_ipv4: contradicts `public_ipv4: false`",
            ),
            (
                self.primary_ipv6.is_some() && !self.public_ipv6,
                "primary_ipv6: contradicts `public_ipv6: false`",
            ),
            (size > user_data::MOST_BYTES, &too_big),
            (
                call.redactor().holds_secret(&self.user_data, SHORTEST_SECRET),
                "user_data: holds a secret, which every process on the server could read for life; \
                 send it with ssh_write_file instead",
            ),
        ];
        checks.iter().filter(|(fails, _)| *fails).map(|(_, problem)| (*problem).to_owned()).collect()
    }

    pub async fn resolve(&self, session: &Session<'_>) -> Result<Parts> {
        Ok(Parts {
            network: session.resolve_given(self.network.as_ref()).await?,
            firewalls: session.resolve_all(self.firewalls.as_deref().unwrap_or_default()).await?,
            placement_group: session.resolve_given(self.placement_group.as_ref()).await?,
            primary_ipv4: session.resolve_given(self.primary_ipv4.as_ref()).await?,
            primary_ipv6: session.resolve_given(self.primary_ipv6.as_ref()).await?,
        })
    }

    /// The differences that only a new server can remove.
    pub fn replacement_reasons(&self, live: &Live<Server>, parts: &Parts) -> Vec<String> {
        // A server that fell back stays, even once the script no longer lists that fallback.
        let chosen = |key, label, actual: &String, choices: Vec<&String>| {
            let wanted = *choices.first()?;
            let fits = choices.contains(&actual) || labels::has(&live.labels, label, wanted);
            difference(key, actual, wanted).filter(|_| !fits)
        };
        let image = live.image.as_ref().filter(|image| image.id.to_string() != self.image);
        let group = |name: Option<&String>| name.map_or("none".to_owned(), String::clone);
        let link = parts.network.as_ref().and_then(|network| live.link_to(network.id()));
        let other_network = parts.network.as_ref().filter(|_| link.is_none() && !live.private_net.is_empty());
        let other_data =
            live.labels.get(USER_DATA).is_some_and(|hash| *hash != user_data::hash(&self.user_data));
        let other_address = |primary: &Option<Resolved<PrimaryIp>>, actual: &Option<String>| {
            let primary = primary.as_ref()?;
            let same = primary.live.as_ref().is_some_and(|primary| Some(&primary.0.ip) == actual.as_ref());
            (!same).then(|| format!("its address is not primary IP {}", primary.name))
        };
        let reasons = [
            chosen("server_type", REQUESTED_TYPE, &live.server_type.name, self.types().collect()),
            chosen("location", REQUESTED_LOCATION, &live.location.name, self.locations().collect()),
            image.and_then(|image| difference("image", &image.name_or_id(), &self.image)),
            (other_data && !unknown::in_text(&self.user_data)).then(|| "user_data has changed".to_owned()),
            difference(
                "placement_group",
                &group(live.placement_group.as_ref().map(|it| &it.name)),
                &group(parts.placement_group.as_ref().map(|it| &it.name)),
            ),
            link.zip(self.address())
                .and_then(|(link, ip)| difference("private_ip", &link.ip, &ip.to_string())),
            other_network.map(|network| format!("it is in another network than {}", network.name)),
            difference("public_ipv4", &live.public_net.ipv4.ip.is_some(), &self.public_ipv4),
            difference("public_ipv6", &live.public_net.ipv6.ip.is_some(), &self.public_ipv6),
            other_address(&parts.primary_ipv4, &live.public_net.ipv4.ip),
            other_address(&parts.primary_ipv6, &live.public_net.ipv6.ip),
        ];
        reasons.into_iter().flatten().collect()
    }

    /// The differences that can be removed in place. They include the rest of a creation that was cut short.
    pub fn steps(&self, live: &Live<Server>, parts: &Parts, project: &Project) -> Vec<Step<Server>> {
        let mut steps = Vec::new();
        let applied = &live.public_net.firewalls;
        for firewall in parts.firewalls.iter().filter(|wanted| applied.iter().all(|it| it.id != wanted.id()))
        {
            let body = ApplyToResourcesRequest { apply_to: vec![on_server(live.id)] };
            steps.push(Step::new(
                "firewalls",
                Live::<Firewall>::action_on(firewall.id(), "apply_to_resources", body),
            ));
        }
        // Someone else's firewall is not khost's to take away.
        let unwanted = applied.iter().filter(|it| parts.firewalls.iter().all(|wanted| wanted.id() != it.id));
        for firewall in unwanted
            .filter(|_| self.firewalls.is_some())
            .filter_map(|it| project.shelf::<Firewall>().by_id(it.id))
        {
            let body = RemoveFromResourcesRequest { remove_from: vec![on_server(live.id)] };
            steps.push(Step::new("firewalls", firewall.action("remove_from_resources", body)));
        }
        if let Some(network) = parts.network.as_ref().filter(|_| live.private_net.is_empty()) {
            let ip = self.address().map(|ip| ip.to_string());
            let body = AttachServerToNetworkRequest { ip, ..AttachServerToNetworkRequest::new(network.id()) };
            steps.push(Step::new("network", live.action("attach_to_network", body)));
        }
        if self.start && live.status == "off" {
            let step = Step::<Server>::new("power on", live.action("poweron", ()));
            steps.push(step.with_effect(|live| live.own.status = "running".to_owned()));
        }
        steps
    }
}
