//! Connect Gateway: the Kubernetes API of each cluster, behind a Google token.

use axum::response::Response;
use data_encoding::BASE64;
use serde_json::json;

use super::api::{self, Request};
use super::error::{Refusal, Result};
use super::{auth, items, rules, services, text};
use crate::cluster::{ClusterId, hosted};
use crate::gate::Stopped;
use crate::{Sim, World, listen};

const SERVICE: &str = "connectgateway.googleapis.com";
/// `/v1/projects/P/locations/L/memberships/M` has this many slashes.
const PREFIX_SLASHES: usize = 7;

/// The location whose memberships this host serves.
pub fn location_of(host: &str) -> Option<&str> {
    let prefix = host.strip_suffix(SERVICE)?;
    if prefix.is_empty() { Some("global") } else { prefix.strip_suffix('-') }
}

fn prefix_length(path: &str) -> Option<usize> {
    path.match_indices('/').nth(PREFIX_SLASHES).map(|(index, _)| index)
}

pub fn is_for_cluster(host: &str, path: &str) -> bool {
    location_of(host).is_some() && prefix_length(path).is_some()
}

/// The API of the cluster with this membership, and its admins.
fn member<'a>(world: &'a World, host: &str, membership: &str) -> Result<(ClusterId, Vec<&'a str>)> {
    let here = membership.split('/').nth(3) == location_of(host);
    let found =
        world.google.records.iter().find(|(_, it)| here && it.resource["fleet"]["membership"] == membership);
    let found = found.and_then(|(name, record)| Some((name, record, record.kubernetes?)));
    let (name, record, id) = found.ok_or_else(|| Refusal::not_found(membership))?;
    services::require(world, name.split('/').nth(1).unwrap_or_default(), SERVICE)?;
    let admins = items(&record.resource["securityConfig"]["authorization"]["adminUsers"]);
    Ok((id, admins.iter().map(|user| text(&user["username"])).collect()))
}

/// The kubeconfig names the simulator's authority, where Google's leaves trust to the system.
pub fn generate_credentials(world: &World, request: &Request) -> Result {
    let (segments, verb) = request.route();
    if (request.method.as_str(), verb) != ("GET", "generateCredentials") {
        return Err(Refusal::not_simulated(&request.path));
    }
    let membership = segments.join("/");
    member(world, &request.host, &membership)?;
    let server = format!("https://{}/v1/{membership}", request.host);
    let authority = world.authority.as_ref().map(|it| BASE64.encode(it.certificate_pem.as_bytes()));
    let name = "connectgateway";
    let plugin =
        json!({ "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "gke-gcloud-auth-plugin" });
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{ "name": name, "cluster": { "server": server, "certificate-authority-data": authority } }],
        "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
        "users": [{ "name": name, "user": { "exec": plugin } }],
    });
    Ok(json!({ "kubeconfig": BASE64.encode(kubeconfig.to_string().as_bytes()), "endpoint": server }))
}

pub async fn forward(
    sim: Sim,
    host: &str,
    mut request: listen::Request,
) -> std::result::Result<Response, Stopped> {
    let whole = request.uri().path_and_query().map(ToString::to_string).unwrap_or_default();
    let (prefix, rest) = whole.split_at(prefix_length(&whole).unwrap_or_default());
    let admitted = sim.quietly(|world| {
        let caller = auth::caller(world, &api::bearer(&request))?;
        let (id, admins) = member(world, host, prefix.trim_start_matches("/v1/"))?;
        // The simulator's login is not the user's real one, so it cannot be held to their list.
        if !admins.contains(&caller.as_str()) {
            world.assumptions.add("the caller is among the cluster's admin users");
        }
        Ok::<_, Refusal>(id)
    });
    *request.uri_mut() = rest.parse().unwrap_or_default();
    match admitted {
        Ok(id) => hosted::respond(sim, id, host, request).await,
        Err(refusal) => Ok(refusal.into()),
    }
}

/// Gives a cluster its Kubernetes API, with a node for each machine of it and of its pools.
pub fn reflect(world: &mut World, cluster: &str, pools: &[String]) {
    let records = &world.google.records;
    let Some(record) = records.get(cluster) else { return };
    let resources = pools.iter().filter_map(|pool| records.get(pool)).chain([record]);
    let nodes: Vec<String> = resources.flat_map(|it| rules::machines(&it.resource)).map(Into::into).collect();
    let version = text(&record.resource["bareMetalVersion"]).split('.').take(2).collect::<Vec<_>>().join(".");
    let Some(id) = record.kubernetes.or_else(|| hosted::create(world)) else { return };
    hosted::set_nodes(world, id, &format!("v{version}.0"), &nodes);
    world.google.records.entry(cluster.into()).and_modify(|record| record.kubernetes = Some(id));
}
