//! The Hetzner Cloud API, and the networks that it defines.

mod actions;
mod addresses;
mod api;
mod budget;
mod catalogue;
mod controllers;
mod error;
mod firewalls;
mod floating_ips;
mod labels;
mod load_balancer_services;
mod load_balancers;
mod networks;
mod placement_groups;
mod primary_ips;
mod project;
mod request;
mod rescue;
mod resource;
mod routing;
mod server_actions;
mod server_order;
mod servers;
mod snapshots;
mod ssh_keys;
mod volumes;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

pub use actions::{Event, advance};
pub(crate) use api::{answer, show};
pub use controllers::*;
pub(crate) use error::status_of;
pub use project::{Kind, ProjectId, Tokens};
pub(crate) use routing::{internet_source, route};
pub use servers::running_machines;

use crate::machine::MachineId;
use project::Project;

/// Unique across all kinds of resource and all projects.
type Id = u64;

#[derive(Default, Serialize, Deserialize)]
pub struct Hetzner {
    projects: [Project; 2],
    public_addresses: addresses::Pool,
    servers_by_machine: HashMap<MachineId, (ProjectId, Id)>,
    ids_used: u64,
}

impl Hetzner {
    pub fn tokens(&self, project: ProjectId) -> &Tokens {
        &self.project(project).tokens
    }

    /// Empty projects that the same tokens open.
    pub(crate) fn emptied(&self) -> Self {
        let projects =
            ProjectId::ALL.map(|id| Project { tokens: self.tokens(id).clone(), ..Project::default() });
        Self { projects, ..Self::default() }
    }

    pub(crate) fn exhaust_budgets(&mut self, now: crate::world::Millis) {
        self.projects.iter_mut().for_each(|project| project.budget.exhaust(now));
    }

    fn project(&self, id: ProjectId) -> &Project {
        &self.projects[id as usize]
    }

    fn project_mut(&mut self, id: ProjectId) -> &mut Project {
        &mut self.projects[id as usize]
    }

    /// Real ids do not fit 32 bits, so neither do these.
    fn next_id(&mut self) -> Id {
        self.ids_used += 1;
        5_000_000_000 + self.ids_used
    }
}
