//! Google Distributed Cloud for bare metal (Anthos), through the GKE On-Prem API.

mod checks;
mod clusters;
mod converge;
mod credentials;
mod diff;
mod failure;
mod gateway;
mod operations;
mod pools;
mod provider;
mod services;
mod spec;
mod target;
mod tokens;
mod transport;
mod versions;

use std::sync::{Arc, OnceLock};

use khost_host::{Env, Error, Registry, Result};

use self::transport::Transport;
use crate::net::Net;

const MODULE: &str = "google";

struct Google {
    transport: Transport,
    env: Env,
    /// A Google token belongs to no project, so the deployment's has to be named.
    project: OnceLock<String>,
}

pub fn register(registry: &mut Registry, env: &Env, net: &Arc<Net>) {
    let transport = Transport::new(env, net);
    let google = Arc::new(Google { transport, env: env.clone(), project: OnceLock::new() });
    registry.module(MODULE).add_provider(google.clone());
    services::register(registry, &google);
    versions::register(registry, &google);
    clusters::register(registry, &google);
    pools::register(registry, &google);
    gateway::register(registry, &google);
}

impl Google {
    /// The deployment's one project. A call may repeat it, or be the first to name it.
    fn project(&self, named: Option<&str>) -> Result<&str> {
        let known = self.project.get().map(String::as_str).or(self.env.get("GOOGLE_CLOUD_PROJECT"));
        let first = known.or(named).ok_or_else(|| {
            Error::invalid("no Google Cloud project is named")
                .remedy("add --set project_id=PROJECT, or set GOOGLE_CLOUD_PROJECT")
        })?;
        Error::unless_empty("project_id", checks::project_id(first).as_slice())?;
        let project = self.project.get_or_init(|| first.to_owned());
        match named.filter(|named| named != project) {
            None => Ok(project),
            Some(other) => Err(Error::invalid(format!(
                "this deployment is in the project {project}, so `destroy` would not find what it made in {other}"
            ))
            .remedy(format!("add --set project_id={other}, and use one deployment for each project"))),
        }
    }
}
