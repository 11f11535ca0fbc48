//! Private networks.

use std::sync::Arc;

use hcloud::models::{ChangeIpRangeOfNetworkRequest, CreateNetworkRequest};
use ipnet::Ipv4Net;
use khost_host::{Call, Primitive, Registry, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::subnet::{Subnet, SubnetSpec, private_range};
use crate::hetzner::Hetzner;
use crate::hetzner::job::{Job, Step, Wanted, difference, refuse_replacement};
use crate::hetzner::labels::Labels;
use crate::hetzner::lookups::add_lookups;
use crate::hetzner::project::Project;
use crate::hetzner::resource::{Described, Live, Resource};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Network {
    #[serde(flatten)]
    pub layout: Layout,
    servers: Vec<i64>,
    load_balancers: Vec<i64>,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Layout {
    /// Its address range.
    #[schemars(with = "String")]
    pub ip_range: Ipv4Net,
    /// Its subnets.
    pub subnets: Vec<Subnet>,
}

impl Resource for Network {
    const KIND: &'static str = "network";
    // Hetzner would silently detach them.
    const NEEDED_BY_USERS: bool = true;
    type Details = Layout;

    fn details(live: &Live<Self>, _: &Arc<Project>) -> Layout {
        live.layout.clone()
    }

    fn servers(&self) -> Vec<i64> {
        self.servers.clone()
    }

    fn load_balancers(&self) -> &[i64] {
        &self.load_balancers
    }
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// Its name.
    name: String,
    /// A private IPv4 range, /24 or larger. It can grow later, but not shrink or move.
    ip_range: String,
    /// Subnets that it must have; others are left alone. With none, servers get one as they need it.
    #[serde(default)]
    subnets: Vec<SubnetSpec>,
    /// Its labels.
    #[serde(default)]
    labels: Labels,
    /// Protects it from deletion. Left out, the protection stays as it is.
    protect: Option<bool>,
}

/// The steps that give a network this layout.
fn compare(live: &Live<Network>, wanted: &Layout) -> Result<Vec<Step<Network>>> {
    let (old, new) = (live.layout.ip_range, wanted.ip_range);
    let grows = old.addr() == new.addr() && new.prefix_len() < old.prefix_len();
    let mut steps = Vec::new();
    if grows {
        let body = ChangeIpRangeOfNetworkRequest { ip_range: new.to_string() };
        steps.push(Step::new("range", live.action("change_ip_range", body)));
    } else {
        refuse_replacement(live, difference("ip_range", &old, &new).as_slice())?;
    }
    let grown = Layout { ip_range: new, subnets: live.layout.subnets.clone() };
    for subnet in wanted.subnets.iter().filter(|subnet| !grown.subnets.contains(subnet)) {
        refuse_replacement(live, grown.obstacle_to(subnet).as_slice())?;
        steps.push(Step::new("subnets", live.action("add_subnet", subnet.model())));
    }
    Ok(steps)
}

async fn create(hetzner: Arc<Hetzner>, call: Call, input: Create) -> Result<Described<Layout>> {
    let (session, mut problems) = (hetzner.session(&call).await?, Vec::new());
    let mut layout = Layout::default();
    match private_range(&input.ip_range, 24)? {
        Ok(range) => layout.ip_range = range,
        Err(problem) => problems.push(problem),
    }
    for (index, spec) in input.subnets.iter().enumerate() {
        match spec
            .read(&session)
            .await?
            .and_then(|subnet| layout.obstacle_to(&subnet).map_or(Ok(subnet), Err))
        {
            Ok(subnet) => layout.subnets.push(subnet),
            Err(problem) => problems.push(format!("subnets[{index}]: {problem}")),
        }
    }
    let wanted = Wanted { name: &input.name, labels: &input.labels, protect: input.protect };
    let mut job = Job::<Network>::begin(&session, wanted, problems).await?;
    if job.live.is_none() {
        let body = CreateNetworkRequest {
            name: input.name.clone(),
            ip_range: layout.ip_range.to_string(),
            subnets: Some(layout.subnets.iter().map(Subnet::model).collect()),
            labels: job.label_field(),
            ..CreateNetworkRequest::default()
        };
        job.create(body).await?;
    }
    job.converge(|live| compare(live, &layout)).await?;
    let mut result = job.finish(Layout::default);
    result.details.include(&layout);
    session.layouts.lock().entry(input.name).or_default().include(&layout);
    Ok(result)
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write(
            "create_network",
            "Makes a private network, or brings its range, subnets and labels up to date.",
        )
        .example(r#"create_network(#{ name: "web", ip_range: "10.0.0.0/16" })"#)
        .takes_placeholders()
        .runs_with(hetzner, create),
    );
    add_lookups!(registry, hetzner, Network, "network", "network", "web");
}
