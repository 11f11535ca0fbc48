//! Simulated Google services: tokens, Service Usage, the GKE On-Prem API and Connect Gateway.

mod api;
mod auth;
mod error;
mod gateway;
mod on_prem;
mod operations;
mod rules;
mod schema;
mod services;
mod versions;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::api::{answer, serves};
use self::auth::Accounts;
use self::on_prem::Record;
use self::operations::Operation;
pub use self::operations::{Event, advance};
use crate::World;
use crate::world::Millis;

#[derive(Default, Serialize, Deserialize)]
pub struct Google {
    accounts: Accounts,
    /// By project id.
    projects: BTreeMap<String, Project>,
    /// Clusters and node pools, by their full names.
    records: BTreeMap<String, Record>,
    operations: BTreeMap<String, Operation>,
    serial: u64,
    /// The version of every admin cluster. Without it, they are assumed to allow any.
    pub admin_version: Option<String>,
    /// Once set, collects each request with its reply.
    #[serde(skip)]
    pub transcript: Option<Vec<Value>>,
}

#[derive(Serialize, Deserialize)]
struct Project {
    number: u64,
    /// The enabled services, and from when each answers.
    services: BTreeMap<String, Millis>,
}

impl Google {
    /// Empty, but for the credentials.
    pub(crate) fn emptied(&self) -> Self {
        Self { accounts: self.accounts.clone(), ..Self::default() }
    }

    /// The content of a credential file, as `gcloud auth application-default login` writes it.
    pub fn login(&self) -> Value {
        self.accounts.login()
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// The id of the project with this id or number. One that is new is assumed to exist.
    fn project_id(&mut self, given: &str) -> String {
        if let Some((id, _)) = self.projects.iter().find(|(_, project)| project.number.to_string() == given) {
            return id.clone();
        }
        let number = 400_000_000_001 + self.projects.len() as u64;
        self.projects.entry(given.into()).or_insert(Project { number, services: BTreeMap::new() });
        given.into()
    }

    fn number(&self, project: &str) -> u64 {
        self.projects.get(project).map_or(0, |project| project.number)
    }
}

/// The `google` section of `khost sim show`.
pub(crate) fn show(world: &World) -> Value {
    let google = &world.google;
    let services = google.projects.iter().map(|(id, project)| (id, Vec::from_iter(project.services.keys())));
    let (pools, clusters): (Vec<_>, Vec<_>) =
        google.records.iter().partition(|(name, _)| on_prem::is_pool(name));
    let resources =
        |all: Vec<(_, &Record)>| all.iter().map(|(_, record)| record.resource.clone()).collect::<Value>();
    json!({ "services": BTreeMap::from_iter(services), "clusters": resources(clusters), "node_pools": resources(pools) })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
