//! Placement groups, which keep servers on different physical hosts.

use std::sync::Arc;

use hcloud::models::CreatePlacementgroupRequest;
use hcloud::models::create_placementgroup_request::Type;
use khost_host::{Call, Primitive, Registry, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hetzner::Hetzner;
use crate::hetzner::job::{Job, Wanted};
use crate::hetzner::labels::Labels;
use crate::hetzner::lookups::add_lookups;
use crate::hetzner::project::Project;
use crate::hetzner::resource::{Described, Live, Resource};
use crate::hetzner::servers::Server;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PlacementGroup {
    servers: Vec<i64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Details {
    /// The names of the deployment's servers in it. Hetzner allows ten.
    servers: Vec<String>,
}

impl Resource for PlacementGroup {
    const KIND: &'static str = "placement_group";
    const NEEDED_BY_USERS: bool = true;
    const HOLDS_NOTHING: bool = true;
    type Details = Details;

    fn details(live: &Live<Self>, project: &Arc<Project>) -> Details {
        // The servers' listing knows of those that this run has made or deleted.
        let mut servers = project.shelf::<Server>().all();
        servers.retain(|server| server.placement_group.as_ref().is_some_and(|group| group.id == live.id));
        Details { servers: servers.iter().map(|server| server.name.clone()).collect() }
    }

    fn servers(&self) -> Vec<i64> {
        self.servers.clone()
    }
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// Its name.
    name: String,
    /// Its labels.
    #[serde(default)]
    labels: Labels,
}

async fn create(hetzner: Arc<Hetzner>, call: Call, input: Create) -> Result<Described<Details>> {
    let session = hetzner.session(&call).await?;
    let wanted = Wanted { name: &input.name, labels: &input.labels, protect: None };
    let mut job = Job::<PlacementGroup>::begin(&session, wanted, Vec::new()).await?;
    if job.live.is_none() {
        let labels = job.label_field();
        job.create(CreatePlacementgroupRequest { name: input.name.clone(), r#type: Type::Spread, labels })
            .await?;
    }
    job.converge(|_| Ok(Vec::new())).await?;
    Ok(job.finish(|| Details { servers: Vec::new() }))
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write(
            "create_placement_group",
            "Makes a group whose servers run on different physical hosts, unless it exists.",
        )
        .example(r#"create_placement_group(#{ name: "spread" })"#)
        .takes_placeholders()
        .runs_with(hetzner, create),
    );
    add_lookups!(registry, hetzner, PlacementGroup, "placement_group", "placement group", "spread");
}
