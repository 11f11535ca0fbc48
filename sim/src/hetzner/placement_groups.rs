//! Placement groups.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Id;
use super::error::{Result, require, valid};
use super::labels::Labels;
use super::project::{Call, Project, Row};
use super::request::{Body, Reply, fields};
use super::resource::Resource;
use crate::World;

const MOST_SERVERS: usize = 10;

#[derive(Default, Serialize, Deserialize)]
pub struct PlacementGroup {
    pub servers: BTreeSet<Id>,
}

impl PlacementGroup {
    pub fn check_room(&self) -> Result<()> {
        let message = format!("placement group already contains {MOST_SERVERS} servers");
        require(self.servers.len() < MOST_SERVERS, "service_error", &message)
    }
}

impl Resource for PlacementGroup {
    const HAS_PROTECTION: bool = false;
    const QUOTA: usize = 50;

    fn render(row: &Row<Self>, _: &Project, _: &World) -> Value {
        json!({ "type": "spread", "servers": row.servers })
    }

    fn create(call: &mut Call, body: Body) -> Result<Reply> {
        fields!(body => name: String, r#type: String, labels: Option<Labels>);
        valid(r#type == "spread", "type", "must be spread")?;
        call.admit::<Self>(&name, &labels)?;
        let id = call.new_id();
        call.add(id, name, labels, Self::default());
        call.created::<Self>(id)
    }

    fn delete(call: &mut Call, id: Id) -> Result<Reply> {
        require(
            call.placement_groups.get(id)?.servers.is_empty(),
            "resource_in_use",
            "placement group has servers",
        )?;
        call.placement_groups.remove(id).map(|_| Reply::NO_CONTENT)
    }
}
