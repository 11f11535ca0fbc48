//! Bare-metal user clusters and their node pools.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::Request;
use super::error::{Refusal, Result};
use super::operations::{self, Operation, TYPES, Work};
use super::{gateway, rules, schema, services, text, versions};
use crate::World;
use crate::cluster::ClusterId;
use crate::world::timestamp;

const CLUSTERS: &str = "bareMetalClusters";
const POOLS: &str = "bareMetalNodePools";
/// Smaller than Google's, so that a client which ignores further pages is found out.
const USUAL_PAGE: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub resource: Value,
    /// A cluster's Kubernetes API, once it runs.
    pub kubernetes: Option<ClusterId>,
}

pub fn is_pool(name: &str) -> bool {
    name.split('/').nth(6) == Some(POOLS)
}

/// The cluster that this names, or that this pool is in.
fn cluster_of(name: &str) -> String {
    name.split('/').take(6).collect::<Vec<_>>().join("/")
}

fn message_of(name: &str) -> &'static str {
    if is_pool(name) { "Pool" } else { "Cluster" }
}

pub fn answer(world: &mut World, request: &Request, caller: &str) -> Result {
    let (segments, verb) = request.route();
    let ["projects", project, "locations", location, rest @ ..] = &segments[..] else {
        return Err(Refusal::not_simulated(&request.path));
    };
    let project = world.google.project_id(project);
    services::require(world, &project, &request.host)?;
    let parent = format!("projects/{project}/locations/{location}");
    let name = format!("{parent}/{}", rest.join("/"));
    match (request.method.as_str(), rest, verb) {
        ("GET", ["operations"], "") => page(request, "operations", operations::list(world, &parent)),
        ("GET", ["operations", _], "") => operations::get(world, &name),
        ("POST", [CLUSTERS], "queryVersionConfig") => query_versions(world, request),
        ("GET", [collection @ CLUSTERS] | [CLUSTERS, _, collection @ POOLS], "") => {
            list(world, request, &name, collection)
        }
        ("POST", [CLUSTERS] | [CLUSTERS, _, POOLS], "") => create(world, request, &name, caller),
        (method, [CLUSTERS, _] | [CLUSTERS, _, POOLS, _], "") => match method {
            "GET" => request
                .takes(if is_pool(&name) { &["view"] } else { &["view", "allowMissing"] })
                .and_then(|()| find(world, &name).cloned()),
            "PATCH" => update(world, request, name),
            "DELETE" => delete(world, request, name),
            _ => Err(Refusal::not_simulated(method)),
        },
        _ => Err(Refusal::not_simulated(&request.path)),
    }
}

fn find<'a>(world: &'a World, name: &str) -> Result<&'a Value> {
    world.google.records.get(name).map(|record| &record.resource).ok_or_else(|| Refusal::not_found(name))
}

/// The names of a cluster's pools.
fn pools_of(world: &World, cluster: &str) -> Vec<String> {
    let prefix = format!("{cluster}/");
    world
        .google
        .records
        .range(prefix.clone()..)
        .map(|(name, _)| name.clone())
        .take_while(|name| name.starts_with(&prefix))
        .collect()
}

fn list(world: &World, request: &Request, path: &str, collection: &str) -> Result {
    if collection == POOLS {
        find(world, &cluster_of(path))?;
    }
    let is_member = |name: &str| {
        let parent = name.rsplit_once('/').map_or("", |(parent, _)| parent);
        let alike = parent.split('/').zip(path.split('/')).all(|(own, asked)| own == asked || asked == "-");
        alike && is_pool(name) == (collection == POOLS)
    };
    let members = world.google.records.iter().filter(|(name, _)| is_member(name));
    page(request, collection, members.map(|(_, record)| record.resource.clone()).collect())
}

fn page(request: &Request, key: &str, all: Vec<Value>) -> Result {
    request.takes(&["pageSize", "pageToken", "view", "allowMissing"])?;
    let size = request.parameter("pageSize").parse().ok().filter(|size| *size > 0).unwrap_or(USUAL_PAGE);
    let after = request.parameter("pageToken");
    let mut rest = all.into_iter().filter(|item| text(&item["name"]) > after);
    let (taken, mut reply): (Vec<Value>, _) = (rest.by_ref().take(size).collect(), json!({}));
    if let Some(last) = taken.last() {
        if rest.next().is_some() {
            reply["nextPageToken"] = last["name"].clone();
        }
        reply[key] = taken.into();
    }
    Ok(reply)
}

fn query_versions(world: &World, request: &Request) -> Result {
    let names =
        ["createConfig.adminClusterMembership", "createConfig.adminClusterName", "upgradeConfig.clusterName"];
    request.takes(&names)?;
    match names.map(|name| request.parameter(name)) {
        [admin, "", ""] | ["", admin, ""] => Ok(versions::offers(world, admin, None)),
        ["", "", cluster] => find(world, cluster).map(|it| {
            versions::offers(world, text(&it["adminClusterMembership"]), it["bareMetalVersion"].as_str())
        }),
        _ => Err(Refusal::invalid("Only one of createConfig and upgradeConfig may be set.")),
    }
}

fn validate(name: &str, resource: &Value) -> Result<()> {
    schema::require_fields(resource, message_of(name), "resource")?;
    rules::distinct_machines(resource)?;
    if is_pool(name) { Ok(()) } else { rules::cluster(resource) }
}

fn create(world: &mut World, request: &Request, collection: &str, caller: &str) -> Result {
    let (id_parameter, longest) =
        if is_pool(collection) { ("bareMetalNodePoolId", 63) } else { ("bareMetalClusterId", 40) };
    request.takes(&[id_parameter, "validateOnly", "allowPreflightFailure"])?;
    rules::id(request.parameter(id_parameter), longest)?;
    let name = format!("{collection}/{}", request.parameter(id_parameter));
    if world.google.records.contains_key(&name) {
        return Err(Refusal::new(409, "ALREADY_EXISTS", format!("Resource '{name}' already exists")));
    }
    let mut resource = schema::parse(&request.body, message_of(&name), "resource")?;
    validate(&name, &resource)?;
    if is_pool(&name) {
        if ["PROVISIONING", "STOPPING", "ERROR"].contains(&text(&find(world, &cluster_of(&name))?["state"])) {
            return Err(Refusal::precondition("The cluster is not running."));
        }
        resource["nodePoolConfig"]["operatingSystem"] = "LINUX".into();
    } else {
        versions::check(world, text(&resource["bareMetalVersion"]), None)?;
        fill_in_cluster(world, &name, &mut resource, caller)?;
    }
    resource["name"] = name.clone().into();
    resource["uid"] = format!("00000000-0000-4000-8000-{:012x}", world.google.next_serial()).into();
    resource["createTime"] = timestamp(world.now).into();
    let work = Work::Create { keep_if_preflight_fails: request.flag("allowPreflightFailure") };
    Ok(begin(world, request, name, resource, work))
}

/// The defaults and names that the server adds.
fn fill_in_cluster(world: &mut World, name: &str, cluster: &mut Value, caller: &str) -> Result<()> {
    let given = text(&cluster["adminClusterMembership"]).to_owned();
    let ["projects", project, "locations", location, "memberships", admin] =
        given.split('/').collect::<Vec<_>>()[..]
    else {
        return Err(Refusal::invalid("adminClusterMembership is not the full name of a membership."));
    };
    world.assumptions.add(format!(
        "the admin cluster {admin} is in the fleet of {project}, and can log in to the machines"
    ));
    let project = world.google.project_id(project);
    let number = world.google.number(&project);
    let [region, id] = [3, 5].map(|index| name.split('/').nth(index).unwrap_or_default());
    cluster["adminClusterMembership"] =
        format!("projects/{number}/locations/{location}/memberships/{admin}").into();
    let mut defaults = json!({
        "adminClusterName": admin, "localName": id, "localNamespace": format!("cluster-{id}"),
        "nodeConfig": { "maxPodsPerNode": "110", "containerRuntime": "CONTAINERD" },
        "nodeAccessConfig": { "loginUser": "root" },
        "securityConfig": { "authorization": { "adminUsers": [{ "username": caller }] } },
        "fleet": { "membership": format!("projects/{number}/locations/{region}/memberships/{id}") },
    });
    json_patch::merge(&mut defaults, cluster);
    *cluster = defaults;
    Ok(())
}

/// The resource, if it may be changed now by someone who last saw this etag.
fn changeable<'a>(world: &'a World, name: &str, etag: &str) -> Result<&'a Value> {
    let resource = find(world, name)?;
    if !etag.is_empty() && resource["etag"] != etag {
        return Err(Refusal::new(409, "ABORTED", "The etag is not the resource's current one."));
    }
    if operations::is_under_way(world, name) {
        return Err(Refusal::new(409, "ABORTED", "Unable to queue the operation: another is in progress."));
    }
    Ok(resource)
}

fn update(world: &mut World, request: &Request, name: String) -> Result {
    request.takes(&["updateMask", "validateOnly"])?;
    let patch = schema::parse(&request.body, message_of(&name), "resource")?;
    let before = changeable(world, &name, text(&patch["etag"]))?.clone();
    let mut resource = before.clone();
    schema::apply_mask(&mut resource, message_of(&name), request.parameter("updateMask"), &patch)?;
    validate(&name, &resource)?;
    rules::cluster_update(&before, &resource)?;
    let upgrade = resource["bareMetalVersion"] != before["bareMetalVersion"];
    if upgrade {
        versions::check(world, text(&resource["bareMetalVersion"]), before["bareMetalVersion"].as_str())?;
    }
    Ok(begin(world, request, name, resource, Work::Update { before, upgrade }))
}

fn delete(world: &mut World, request: &Request, name: String) -> Result {
    let known = ["force", "etag", "allowMissing", "validateOnly", "ignoreErrors"];
    request.takes(&known[usize::from(is_pool(&name))..])?;
    if request.flag("allowMissing") && find(world, &name).is_err() {
        return Ok(json!({ "done": true }));
    }
    let resource = changeable(world, &name, request.parameter("etag"))?.clone();
    if !request.flag("force") && !pools_of(world, &name).is_empty() {
        return Err(Refusal::precondition(format!("Resource '{name}' has nested resources.")));
    }
    Ok(begin(world, request, name, resource, Work::Delete))
}

fn begin(world: &mut World, request: &Request, name: String, resource: Value, work: Work) -> Value {
    if request.flag("validateOnly") {
        return json!({ "done": true });
    }
    let state = match work {
        Work::Create { .. } => "PROVISIONING",
        Work::Delete => "STOPPING",
        _ => "RECONCILING",
    };
    let kubernetes = world.google.records.get(&name).and_then(|record| record.kubernetes);
    world.google.records.insert(name.clone(), Record { resource, kubernetes });
    enter_state(world, &name, state, |_| {});
    operations::start(world, request, name, work)
}

/// Edits a resource, which gives it a new etag.
fn enter_state(world: &mut World, name: &str, state: &str, edit: impl FnOnce(&mut Value)) {
    let etag = format!("{:x}", md5::compute(world.google.next_serial().to_string()));
    let Some(Record { resource, .. }) = world.google.records.get_mut(name) else { return };
    edit(resource);
    let reconciling = ["PROVISIONING", "RECONCILING", "STOPPING"].contains(&state).then_some(true);
    let now = timestamp(world.now);
    json_patch::merge(
        resource,
        &json!({ "state": state, "reconciling": reconciling, "etag": etag, "updateTime": now }),
    );
}

/// The operation's error, if a machine is not fit. Machines are taken to be, unless another resource has them.
pub fn preflight(world: &mut World, operation: &Operation, injected: bool) -> Option<Value> {
    let name = &operation.target;
    let project = name.split('/').nth(1);
    let others =
        world.google.records.iter().filter(|(other, _)| *other != name && other.split('/').nth(1) == project);
    let taken: std::collections::HashSet<&str> =
        others.flat_map(|(_, it)| rules::machines(&it.resource)).collect();
    let results = rules::machines(find(world, name).ok()?).filter(|it| injected || taken.contains(it)).map(|address| {
        let (reason, details) = match injected {
            true => ("MachineUnreachable", format!("ssh: connect to host {address} port 22: No route to host")),
            false => ("MachineInUse", format!("{address} is already a node of another pool or cluster")),
        };
        let description = format!("Machine check of {address}");
        json!({ "state": "STATE_FAILURE", "category": "Node", "description": description, "reason": reason, "details": details })
    });
    let results = Some(results.collect::<Vec<_>>()).filter(|results| !results.is_empty())?;
    let scenario = if matches!(operation.work, Work::Create { .. }) { "CREATE" } else { "UPDATE" };
    let check = json!({ "scenario": scenario, "status": { "result": results } });
    match &operation.work {
        Work::Update { before, .. } => {
            enter_state(world, name, text(&before["state"]), |resource| *resource = before.clone())
        }
        Work::Create { keep_if_preflight_fails: true } => {
            enter_state(world, name, "ERROR", |it| it["validationCheck"] = check.clone())
        }
        _ => drop(world.google.records.remove(name)),
    }
    let detail = json!({ "@type": format!("{TYPES}.BareMetalCluster"), "validationCheck": check });
    Some(json!({ "code": 9, "message": "Preflight checks failed.", "details": [detail] }))
}

pub fn fail(world: &mut World, operation: &Operation, message: &str) {
    let state = if matches!(operation.work, Work::Create { .. }) { "ERROR" } else { "DEGRADED" };
    let condition = json!({ "type": "Ready", "state": "STATE_FALSE", "reason": "ReconciliationFailed", "message": message });
    enter_state(world, &operation.target, state, |it| {
        it["status"] = json!({ "errorMessage": message, "conditions": [condition] })
    });
}

/// Ends an operation that went well, and gives its response.
pub fn complete(world: &mut World, operation: &Operation) -> Value {
    let (name, cluster) = (&operation.target, cluster_of(&operation.target));
    if matches!(operation.work, Work::Delete) {
        for name in pools_of(world, name).iter().chain([name]) {
            let api = world.google.records.remove(name).and_then(|record| record.kubernetes);
            api.into_iter().for_each(|id| crate::cluster::hosted::remove(world, id));
        }
    } else {
        let version = find(world, &cluster).map(|it| it["bareMetalVersion"].clone()).unwrap_or_default();
        let serial = world.google.next_serial();
        enter_state(world, name, "RUNNING", |resource| {
            json_patch::merge(resource, &additions(name, resource, &version, serial))
        });
    }
    let pools = pools_of(world, &cluster);
    gateway::reflect(world, &cluster, &pools);
    let mut response = json!({ "@type": "type.googleapis.com/google.protobuf.Empty" });
    if let Ok(resource) = find(world, name) {
        response = resource.clone();
        response["@type"] =
            format!("{TYPES}.{}", if is_pool(name) { "BareMetalNodePool" } else { "BareMetalCluster" })
                .into();
    }
    response
}

/// What the server writes into a resource that runs.
fn additions(name: &str, resource: &Value, version: &Value, serial: u64) -> Value {
    let status = json!({ "version": version, "errorMessage": null, "conditions": [{ "type": "Ready", "state": "STATE_TRUE" }] });
    if is_pool(name) {
        return json!({
            "status": status,
            "annotations": { "baremetal.cluster.gke.io/gke-version": version, "baremetal.cluster.gke.io/version": version },
            "nodePoolConfig": { "labels": { "baremetal.cluster.gke.io/node-pool": name.rsplit('/').next() } },
        });
    }
    let balancer = &resource["loadBalancer"];
    let port = balancer["portConfig"]["controlPlaneLoadBalancerPort"].as_u64().unwrap_or(443);
    json!({
        "status": status,
        "validationCheck": null,
        "endpoint": format!("{}:{port}", text(&balancer["vipConfig"]["controlPlaneVip"])),
        "annotations": {
            "onprem.cluster.gke.io/user-cluster-resource-link": format!("//gkeonprem.googleapis.com/{name}"),
            "alpha.baremetal.cluster.gke.io/cluster-metrics-webhook": "true",
            "baremetal.cluster.gke.io/operation-id": serial.to_string(),
        },
    })
}
