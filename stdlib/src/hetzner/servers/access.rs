//! Tells the SSH module how to reach a server, and which host key to expect.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use khost_host::{Error, Permit, Result};

use super::Server;
use crate::hetzner::kinds::firewall::Firewall;
use crate::hetzner::labels::{HOST_KEY, ONE_TIME_KEY};
use crate::hetzner::project::Project;
use crate::hetzner::resource::{Live, Resource};
use crate::ssh::{CloudServer, HostSpec};

const SSH_PORT: u16 = 22;

pub fn ssh_id(id: i64) -> String {
    format!("hetzner:{id}")
}

pub fn host(live: &Live<Server>, project: &Arc<Project>) -> HostSpec {
    let private = || live.private_net.first().map(|link| link.ip.clone());
    let address =
        live.public_net.ipv4.ip.clone().or_else(|| live.ipv6()).or_else(private).unwrap_or_default();
    let fingerprint = live.labels.get(HOST_KEY).map_or(CloudServer::NO_KEY, String::as_str).to_owned();
    let (owner, id, name) = (Arc::downgrade(project), live.id, live.name.clone());
    project.ssh.register_server(CloudServer {
        id: ssh_id(id),
        name: name.clone(),
        address,
        fingerprint,
        one_time: live.labels.contains_key(ONE_TIME_KEY),
        // Only cloud-init can have installed the key.
        await_cloud_init: true,
        timeout_hint: firewall_hint(live, project),
        record: Arc::new(move |permit, key| {
            Box::pin(record_host_key(owner.clone(), permit, id, name.clone(), key))
        }),
    })
}

async fn record_host_key(
    project: Weak<Project>,
    permit: Permit,
    id: i64,
    name: String,
    key: String,
) -> Result<()> {
    let project = project.upgrade().ok_or_else(Error::cancelled)?;
    // An update replaces all labels, so it must start from the latest.
    let _lock = project.lock(Server::KIND, &name).await;
    let live = project.shelf::<Server>().get(&name).filter(|live| live.id == id);
    let live = live.ok_or_else(|| Error::failed(format!("server {name} no longer exists")))?;
    let mut labels = live.labels.clone();
    labels.remove(ONE_TIME_KEY);
    labels.insert(HOST_KEY.to_owned(), key);
    project.relabel(permit, &live, labels).await?;
    Ok(())
}

/// Why a connection may time out, when the server's firewalls are all known and keep some callers out.
fn firewall_hint(live: &Live<Server>, project: &Project) -> Option<String> {
    let shelf = project.shelf::<Firewall>();
    let firewalls: Vec<_> =
        live.public_net.firewalls.iter().map(|it| shelf.by_id(it.id)).collect::<Option<_>>()?;
    let sources: BTreeSet<&str> =
        firewalls.iter().flat_map(|it| it.sources_for(SSH_PORT)).map(|it| &**it).collect();
    let everyone = if live.public_net.ipv4.ip.is_some() { "0.0.0.0/0" } else { "::/0" };
    if firewalls.is_empty() || sources.contains(everyone) {
        return None;
    }
    let names = firewalls.iter().map(|firewall| &*firewall.name).collect::<Vec<_>>().join(", ");
    Some(match sources.is_empty() {
        true => {
            format!("its firewall ({names}) admits nobody to port {SSH_PORT}; add a rule for your address")
        }
        false => format!(
            "its firewall ({names}) admits port {SSH_PORT} only from {}; is your address among them?",
            Vec::from_iter(sources).join(", ")
        ),
    })
}
