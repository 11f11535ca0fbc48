//! Hetzner Cloud.
//!
//! `api` speaks HTTP within the rate limit. `project` keeps the listings that serve all look-ups. `job` is
//! the observe, compare and act cycle that every `create_` primitive goes through, and `kinds` and
//! `servers` say what each kind of resource adds to it. `removal` deletes.

mod api;
mod catalogue;
mod job;
mod kinds;
mod labels;
mod lookups;
mod project;
mod provider;
mod removal;
mod resource;
mod servers;
mod shelf;

use std::collections::HashMap;
use std::sync::Arc;

use khost_host::{Call, Env, Identity, Registry, Result};
use parking_lot::Mutex;

use self::api::Api;
use self::catalogue::Catalogue;
use self::project::{Project, Session};
use crate::net::Net;
use crate::ssh::Ssh;

const MODULE: &str = "hetzner";

struct Hetzner {
    api: Arc<Api>,
    catalogue: Arc<Catalogue>,
    ssh: Arc<Ssh>,
    /// By the selector of the deployment that looks at the project.
    projects: Mutex<HashMap<String, Arc<Project>>>,
}

impl Hetzner {
    fn project(&self, identity: &Identity) -> Arc<Project> {
        let mut projects = self.projects.lock();
        let project = projects.entry(labels::selector(&identity.labels()));
        project.or_insert_with(|| Arc::new(Project::new(self, identity))).clone()
    }

    async fn session<'a>(&self, call: &'a Call) -> Result<Session<'a>> {
        self.api.token()?;
        Ok(Session { project: self.project(call.deployment().await?.identity()), call })
    }
}

pub fn register(registry: &mut Registry, env: &Env, net: &Arc<Net>, ssh: &Arc<Ssh>) {
    let api = Arc::new(Api::new(env, net.clone()));
    let catalogue = Arc::new(Catalogue::new(api.clone()));
    let hetzner = Arc::new(Hetzner { api, catalogue, ssh: ssh.clone(), projects: Mutex::default() });
    registry.module(MODULE).add_provider(hetzner.clone());
    catalogue::register(registry, &hetzner);
    kinds::register(registry, &hetzner);
    servers::register(registry, &hetzner);
}
