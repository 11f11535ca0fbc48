//! Primary and floating IPs: public addresses that outlive a server.

use std::sync::Arc;

use hcloud::models::{AssignFloatingIpToServerRequest, CreateFloatingIpRequest, IpType};
use khost_host::{Call, Primitive, Registry, Result, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hetzner::Hetzner;
use crate::hetzner::api::Request;
use crate::hetzner::catalogue::Product;
use crate::hetzner::job::{Job, Step, Wanted, difference, refuse_replacement};
use crate::hetzner::labels::Labels;
use crate::hetzner::lookups::add_lookups;
use crate::hetzner::project::{Project, Resolved};
use crate::hetzner::resource::{Described, Live, Named, Reference, Resource};
use crate::hetzner::servers::{Server, location_for};

/// The fields that both kinds have, under different names.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PublicIp {
    pub ip: String,
    #[serde(rename = "type")]
    version: String,
    #[serde(alias = "home_location")]
    location: Named,
    #[serde(alias = "assignee_id")]
    server: Option<i64>,
}

pub type PrimaryIp = Address<true>;
pub type FloatingIp = Address<false>;

#[derive(Clone, Deserialize)]
pub struct Address<const IS_PRIMARY: bool>(pub PublicIp);

#[derive(Serialize, JsonSchema)]
pub struct Details {
    /// The address; for IPv6, a /64.
    ip: String,
    /// `ipv4` or `ipv6`.
    #[serde(rename = "type")]
    version: String,
    /// Its location.
    location: String,
    /// The name of the server that has it.
    server: Option<String>,
}

impl<const IS_PRIMARY: bool> Resource for Address<IS_PRIMARY> {
    const KIND: &'static str = if IS_PRIMARY { "primary_ip" } else { "floating_ip" };
    // Taking a primary IP away needs the server to be off.
    const NEEDED_BY_USERS: bool = IS_PRIMARY;
    type Details = Details;

    fn details(live: &Live<Self>, project: &Arc<Project>) -> Details {
        let PublicIp { ip, version, location, server } = live.0.clone();
        Details {
            ip,
            version,
            location: location.name,
            server: server.map(|id| project.name_of::<Server>(id)),
        }
    }

    fn servers(&self) -> Vec<i64> {
        self.0.server.into_iter().collect()
    }

    fn release(live: &Live<Self>) -> Option<Request> {
        live.0.server.map(|_| live.action("unassign", ()))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// Its name.
    name: String,
    /// The kind of address.
    #[serde(rename = "type", default = "ipv4")]
    #[schemars(extend("enum" = ["ipv4", "ipv6"]))]
    version: String,
    /// Its location. A floating IP that is given a `server` needs none.
    location: Option<String>,
    /// Its labels.
    #[serde(default)]
    labels: Labels,
    /// Protects it from deletion. Left out, the protection stays as it is.
    protect: Option<bool>,
}

fn ipv4() -> String {
    "ipv4".to_owned()
}

impl Create {
    fn wanted(&self) -> Wanted<'_> {
        Wanted { name: &self.name, labels: &self.labels, protect: self.protect }
    }

    fn differences(&self, live: &PublicIp) -> Vec<String> {
        let location = self.location.as_ref().filter(|location| !unknown::in_text(location));
        let location = location.and_then(|wanted| difference("location", &live.location.name, wanted));
        difference("type", &live.version, &self.version).into_iter().chain(location).collect()
    }

    fn planned(&self, location: String) -> Details {
        let ip = unknown::placeholder(format!("{}.ip", self.name));
        Details { ip, version: self.version.clone(), location, server: None }
    }
}

async fn create_primary(hetzner: Arc<Hetzner>, call: Call, input: Create) -> Result<Described<Details>> {
    let (session, prices) = tokio::try_join!(hetzner.session(&call), hetzner.catalogue.prices())?;
    let mut problems = Vec::new();
    let location = location_for(&session, input.location.as_deref(), None, &mut problems).await?;
    let mut job = Job::<PrimaryIp>::begin(&session, input.wanted(), problems).await?;
    prices.bill(&call, format!("primary_ip {}", input.name), Product::PrimaryIp, &input.version, &location);
    if job.live.is_none() {
        // The request model always names an assignee type, and this address has no assignee.
        let body = serde_json::json!({
            "name": input.name, "type": input.version, "location": location,
            "auto_delete": false, "labels": job.new_labels,
        });
        job.create(body).await?;
    }
    job.converge(|live| refuse_replacement(live, &input.differences(&live.0)).map(|()| Vec::new())).await?;
    Ok(job.finish(|| input.planned(location)))
}

#[derive(Deserialize, JsonSchema)]
struct CreateFloating {
    #[serde(flatten)]
    address: Create,
    /// The server to route it to, whose system must also configure it. Left out, it stays where it is.
    server: Option<Reference>,
}

async fn create_floating(
    hetzner: Arc<Hetzner>,
    call: Call,
    input: CreateFloating,
) -> Result<Described<Details>> {
    let (session, prices) = tokio::try_join!(hetzner.session(&call), hetzner.catalogue.prices())?;
    let (server, input) = (session.resolve_given::<Server>(input.server.as_ref()).await?, input.address);
    let mut problems = Vec::new();
    let location = location_for(&session, input.location.as_deref(), server.as_ref(), &mut problems).await?;
    let mut job = Job::<FloatingIp>::begin(&session, input.wanted(), problems).await?;
    if job.live.is_none() {
        let body = CreateFloatingIpRequest {
            name: Some(input.name.clone()),
            home_location: Some(location.clone()),
            labels: job.label_field(),
            ..CreateFloatingIpRequest::new(if input.version == "ipv6" { IpType::Ipv6 } else { IpType::Ipv4 })
        };
        job.create(body).await?;
    }
    job.converge(|live| {
        refuse_replacement(live, &input.differences(&live.0))?;
        let Some(id) = server.as_ref().map(Resolved::id).filter(|id| live.0.server != Some(*id)) else {
            return Ok(Vec::new());
        };
        let assign = live.action("assign", AssignFloatingIpToServerRequest { server: Some(id) });
        Ok(FloatingIp::release(live)
            .into_iter()
            .chain([assign])
            .map(|it| Step::new("assignment", it))
            .collect())
    })
    .await?;
    let mut result = job.finish(|| input.planned(location));
    prices.bill(
        &call,
        format!("floating_ip {}", input.name),
        Product::FloatingIp,
        &input.version,
        &result.details.location,
    );
    result.details.server = server.map(|server| server.name).or(result.details.server);
    Ok(result)
}

#[derive(Deserialize, JsonSchema)]
struct ById {
    /// Its id.
    id: i64,
}

async fn find_floating(hetzner: Arc<Hetzner>, call: Call, ById { id }: ById) -> Result<Option<Details>> {
    let session = hetzner.session(&call).await?;
    let all = session.api.list::<Live<FloatingIp>>(Request::get("floating_ips")).await?;
    Ok(all.iter().find(|live| live.id == id).map(|live| FloatingIp::details(live, &session.project)))
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write(
            "create_primary_ip",
            "Reserves a public address for a server's `primary_ipv4`, which then outlives the server.",
        )
        .example(r#"create_primary_ip(#{ name: "mail", location: "fsn1" })"#)
        .takes_placeholders()
        .runs_with(hetzner, create_primary),
    );
    add_lookups!(registry, hetzner, PrimaryIp, "primary_ip", "primary IP", "mail");
    registry.add(
        Primitive::write(
            "create_floating_ip",
            "Reserves a public address that can move between running servers, and routes it to one.",
        )
        .example(r#"create_floating_ip(#{ name: "front", location: "fsn1" })"#)
        .takes_placeholders()
        .runs_with(hetzner, create_floating),
    );
    registry.add(
        Primitive::read("find_floating_ip", "Any floating IP of the project, by its id, or nothing.")
            .positional(&["id"])
            .example("find_floating_ip(48151623)")
            .runs_with(hetzner, find_floating),
    );
    add_lookups!(registry, hetzner, FloatingIp, "floating_ip", "floating IP", "front");
}
