//! The primitives for node pools.

use std::sync::Arc;

use khost_host::{Action, Call, Error, Primitive, Registry, Result, Seconds, Value, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::clusters::with_cluster;
use super::converge::{Converged, Job, check_owner, is_owned, is_protected};
use super::diff::{Rule, Wanted, addresses, at, field};
use super::failure::text;
use super::spec::{PoolSpec, operation_timeout};
use super::target::{ClusterRef, Target};
use super::{Google, checks};

pub(super) const MACHINES: &str = "nodePoolConfig.nodeConfigs";

#[derive(Deserialize, JsonSchema)]
struct Declare {
    /// The cluster.
    cluster: ClusterRef,
    #[serde(flatten)]
    pool: PoolSpec,
}

#[derive(Deserialize, JsonSchema)]
struct List {
    /// The cluster.
    cluster: ClusterRef,
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    /// The cluster.
    cluster: ClusterRef,
    /// The pool's name.
    name: String,
    /// How long to wait.
    #[serde(default = "operation_timeout")]
    timeout: Seconds,
}

#[derive(Serialize, JsonSchema)]
struct Pool {
    /// Its name.
    name: String,
    /// RUNNING, PROVISIONING, RECONCILING, STOPPING, DEGRADED or ERROR.
    state: String,
    /// Its machines.
    node_ips: Vec<String>,
    /// Whether it is this deployment's.
    owned: bool,
    /// Whether this call changed it.
    changed: bool,
}

#[derive(Serialize, JsonSchema)]
struct Deleted {
    /// Whether it existed.
    changed: bool,
}

pub(super) fn register(registry: &mut Registry, google: &Arc<Google>) {
    registry.add(
        Primitive::write(
            "gke_onprem_node_pool",
            "Creates or updates a pool of worker machines, and waits until it runs.",
        )
        .positional(&["cluster"])
        .example(with_cluster!(
            r#"gke_onprem_node_pool(cluster, #{ name: "workers", node_ips: ["10.0.0.21"] })"#
        ))
        .takes_placeholders()
        .runs_with(google, converge),
    );
    registry.add(
        Primitive::read("list_gke_onprem_node_pools", "A cluster's node pools, whoever made them.")
            .positional(&["cluster"])
            .example(r#"list_gke_onprem_node_pools(#{ name: "edge", project_id: "my-project" })"#)
            .takes_placeholders()
            .runs_with(google, list),
    );
    registry.add(
        Primitive::delete(
            "delete_gke_onprem_node_pool",
            "Deletes one of the deployment's node pools, which drains and resets its machines.",
        )
        .positional(&["cluster", "name"])
        .example(r#"delete_gke_onprem_node_pool(#{ name: "edge", project_id: "my-project" }, "workers")"#)
        .runs_with(google, delete),
    );
}

async fn converge(google: Arc<Google>, call: Call, Declare { cluster, pool }: Declare) -> Result<Pool> {
    let body = pool.body();
    if unknown::within(&body) || unknown::in_text(&pool.name) {
        return Err(Error::deferred(format!("gke_onprem_node_pool {}", pool.name)));
    }
    Error::unless_empty("gke_onprem_node_pool", &checks::all(None, std::slice::from_ref(&pool)))?;
    let target = cluster.target(&google)?.with_pool(&pool.name);
    let fields = vec![
        field("displayName", "display_name", Rule::Free),
        field(MACHINES, "node_ips", Rule::Machines),
        field("nodePoolConfig.labels", "labels", Rule::Shared),
        field("nodePoolConfig.taints", "taints", Rule::Shared),
        field("annotations", "annotations", Rule::Shared),
    ];
    let job = Job { google: &google, call: &call, target: &target, timeout: pool.handling.timeout };
    let Converged { live, changed } =
        job.converge(Wanted { body, fields, marks: [].into() }, &pool.handling).await?;
    let planned = || unknown::placeholder(format!("{}.state", pool.name));
    let state = live.map_or_else(planned, |live| text(&live["state"]).to_owned());
    Ok(Pool { name: pool.name, state, node_ips: pool.node_ips, owned: true, changed })
}

async fn list(google: Arc<Google>, call: Call, List { cluster }: List) -> Result<Vec<Pool>> {
    let mut pools = Vec::new();
    for (target, live) in google.pools(&cluster.target(&google)?).await? {
        pools.push(Pool {
            name: target.pool.unwrap_or_default(),
            state: text(&live["state"]).to_owned(),
            node_ips: addresses(at(&live, MACHINES)).map(Into::into).collect(),
            owned: is_owned(&call, &live).await?,
            changed: false,
        });
    }
    Ok(pools)
}

async fn delete(
    google: Arc<Google>,
    call: Call,
    Delete { cluster, name, timeout }: Delete,
) -> Result<Deleted> {
    Error::unless_empty("delete_gke_onprem_node_pool", checks::name("name", &name).as_slice())?;
    let cluster = cluster.target(&google)?;
    let target = cluster.with_pool(&name);
    let (Some(parent), Some(live)) = tokio::try_join!(google.get(&cluster), google.get(&target))? else {
        return Ok(Deleted { changed: false });
    };
    check_owner(&call, &target, &live, false).await?;
    refuse_if_protected(&cluster, &parent)?;
    if let Some(permit) = call.permit(target.change(Action::Delete)).await? {
        Job { google: &google, call: &call, target: &target, timeout }.delete(permit).await?;
    }
    Ok(Deleted { changed: true })
}

fn refuse_if_protected(cluster: &Target, live: &Value) -> Result<()> {
    if !is_protected(live) {
        return Ok(());
    }
    Err(Error::refused(format!("{cluster} is protected, and so are its pools"))
        .remedy("run the script with `protect` set to false first"))
}
