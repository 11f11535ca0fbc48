//! `kubectl_drain`.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::join_all;
use http::Method;
use khost_host::{Call, Change, Error, Permit, Result, Seconds, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::cluster::{Leave, PATIENCE, Request};
use super::manifest::{items, key_of, name_of};
use super::objects::{JSON, patch_request};
use super::wait::lacks_condition;
use super::{Cluster, Kube, PatchType, Resource, Scope, Target};
use crate::common::Changed;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Drain {
    /// The path of a kubeconfig, or a map that says how to reach the cluster.
    cluster: Target,
    /// The name of a node, or a list of names. A node that does not exist needs no draining.
    node: Vec<String>,
    /// When to give up.
    #[serde(default = "Seconds::of::<300>")]
    timeout: Seconds,
}

fn nodes() -> Resource {
    Resource::core("Node", "nodes", false)
}

fn pods() -> Resource {
    Resource::core("Pod", "pods", true)
}

pub(super) async fn drain(kube: Arc<Kube>, call: Call, input: Drain) -> Result<Changed> {
    let cluster = kube.open(&call, input.cluster).await?.within(input.timeout);
    let names: HashSet<&str> = input.node.iter().map(String::as_str).collect();
    let mut found = cluster.get_many(&nodes(), None, &names).await?;
    let found: Vec<Value> = input.node.iter().filter_map(|name| found.remove(name)).collect();

    // All are cordoned first, so that no pod moves to a node that is about to be drained.
    let cordons: Vec<_> = found.iter().map(|node| cordon(&cluster, node)).collect();
    let cordons = join_all(cordons).await;
    let drains: Vec<_> =
        found.iter().zip(cordons).map(|(node, cordon)| empty_or_undo(&cluster, node, cordon)).collect();
    let (mut changed, mut failures) = (false, Vec::new());
    for outcome in join_all(drains).await {
        match outcome {
            Ok(this) => changed |= this,
            Err(error) => failures.push(error),
        }
    }
    Error::gather(failures, found.len()).map(|()| Changed { changed })
}

fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

async fn cordon(cluster: &Cluster, node: &Value) -> Result<()> {
    if !is_cordoned(node)
        && let Some(permit) =
            cluster.call.permit(Change::update("Node", name_of(node)).detail("cordon")).await?
    {
        set_unschedulable(cluster, permit, node, true.into()).await?;
    }
    Ok(())
}

async fn set_unschedulable(cluster: &Cluster, permit: Permit, node: &Value, value: Value) -> Result<()> {
    let path = cluster.path(&nodes(), None, name_of(node))?;
    let patch = json!({ "spec": { "unschedulable": value } });
    cluster.found(&patch_request(Leave::Write(permit), path, PatchType::Merge, &patch)).await?;
    Ok(())
}

async fn empty_or_undo(cluster: &Cluster, node: &Value, cordon: Result<()>) -> Result<bool> {
    let outcome = match cordon {
        Ok(()) => empty(cluster, node).await,
        Err(error) => Err(error),
    };
    let error = match outcome {
        Ok(evicted) => return Ok(evicted || !is_cordoned(node)),
        Err(error) => error,
    };
    if let Some(permit) = cluster.call.upkeep().filter(|_| !is_cordoned(node))
        && let Err(cause) = set_unschedulable(&cluster.within(PATIENCE), permit, node, Value::Null).await
    {
        cluster.call.warn(format!("node {} may be left cordoned: {cause}", name_of(node)));
    }
    Err(error.context(format!("cannot drain node {}", name_of(node))))
}

/// Gives whether any pod was evicted.
async fn empty(cluster: &Cluster, node: &Value) -> Result<bool> {
    let on_node = Scope::new(&pods(), None).with_field("spec.nodeName", name_of(node));
    let (doomed, _) = cluster.list_with_version(&on_node, must_leave).await?;
    let evictions: Vec<_> =
        doomed.iter().filter(|pod| !cluster.is_leaving(pod)).map(|pod| evict(cluster, pod)).collect();
    let count = evictions.len();
    Error::gather(join_all(evictions).await.into_iter().filter_map(Result::err).collect(), count)?;

    // Only its kubelet can end a pod, so there is no waiting for one that is silent or falls silent.
    let is_silent = |node: &Value| lacks_condition(node, "Ready").is_some();
    if !doomed.is_empty() && !is_silent(node) && !cluster.call.planning() {
        let all_pods = Scope { identity_only: true, ..Scope::new(&pods(), None) };
        let all_nodes = Scope::new(&nodes(), None);
        let this_node = all_nodes.with_field("metadata.name", name_of(node));
        let falls_silent = cluster.wait("pods to end", &all_nodes, &this_node, |nodes, _| {
            if nodes.get(name_of(node)).is_none_or(is_silent) {
                Ok(())
            } else {
                Err(vec![name_of(node).to_owned()])
            }
        });
        tokio::select! {
            gone = cluster.wait_until_all_gone(&all_pods, &on_node, &doomed) => gone?,
            Ok(()) = falls_silent => {}
        }
    }
    Ok(count > 0)
}

fn controller_of(pod: &Value) -> Option<&Value> {
    items(&pod["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
}

fn must_leave(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
        && controller_of(pod).is_none_or(|owner| owner["kind"] != "DaemonSet")
}

/// A budget that forbids it answers 429, which is tried again until the deadline.
async fn evict(cluster: &Cluster, pod: &Value) -> Result<()> {
    let metadata = &pod["metadata"];
    if controller_of(pod).is_none()
        && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
    {
        cluster
            .call
            .warn(format!("pod {} has no controller, so nothing starts it again elsewhere", key_of(pod)));
    }
    let Some(permit) = cluster.call.permit(Change::update("Pod", key_of(pod)).detail("evict")).await? else {
        return Ok(());
    };
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": metadata["name"], "namespace": metadata["namespace"] },
        "deleteOptions": { "preconditions": { "uid": metadata["uid"] } },
    });
    let path = format!("{}/eviction", cluster.path(&pods(), metadata["namespace"].as_str(), name_of(pod))?);
    match cluster
        .send(&Request::change(Leave::Write(permit), Method::POST, path, &[], (JSON, &eviction)))
        .await
    {
        // A namespace that is being deleted takes no eviction, and its pods are going anyway.
        Err(failure) if failure.code() == Some(403) && failure.to_string().contains("being terminated") => {
            Ok(())
        }
        Err(failure) if !matches!(failure.code(), Some(404 | 409)) => {
            Err(Error::from(failure).context(format!("pod {}", key_of(pod))))
        }
        _ => Ok(()),
    }
}
