//! The inputs and outputs of those primitives that are one method of [`Cluster`](super::Cluster).

use std::sync::Arc;
use std::time::Duration;

use khost_host::{Call, Error, ErrorKind, Progress, Result, Seconds, Value, unknown};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cluster::Request;
use super::manifest::{self, for_script};
use super::mirror::is_final;
use super::{Applied, ApplyOptions, Deletion, Kube, PatchType, Patched, Scope, Target};
use crate::common::Changed;

/// Long enough to get past one dropped request, and too short to hold up a caller that does not want to wait.
const ONE_LOOK: Seconds = Seconds(Duration::from_millis(200));

#[derive(Deserialize, JsonSchema)]
pub(super) struct Apply {
    /// The path of a kubeconfig, or a map that says how to reach the cluster.
    #[schemars(with = "Target")]
    cluster: Value,
    /// YAML text, an object, or a list of either.
    manifests: Value,
    #[serde(flatten)]
    options: ApplyOptions,
    /// How long to wait for kinds, webhooks and the API server.
    #[serde(default = "Seconds::of::<300>")]
    timeout: Seconds,
}

pub(super) async fn apply(kube: Arc<Kube>, call: Call, input: Apply) -> Result<Applied> {
    let objects = manifest::read("kubectl_apply", input.manifests)?;
    if unknown::within(&input.cluster) || input.options.has_placeholder() {
        return Err(Error::deferred(format!("apply {} Kubernetes objects", objects.len())));
    }
    let target = serde_json::from_value(input.cluster)
        .map_err(|cause| Error::invalid(format!("kubectl_apply: cluster: {cause}")))?;
    kube.open(&call, target).await?.within(input.timeout).apply(objects, &input.options).await
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Object {
    /// The path of a kubeconfig, or a map that says how to reach the cluster.
    cluster: Target,
    /// As kubectl takes it: `Node`, `nodes` or `deployments.apps`.
    kind: String,
    /// The object's name.
    name: String,
    /// Unset: that of the kubeconfig's context.
    namespace: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Get {
    #[serde(flatten)]
    object: Object,
    /// How long to keep trying while the API server is in trouble.
    #[serde(default = "Seconds::of::<30>")]
    timeout: Seconds,
}

pub(super) async fn get(kube: Arc<Kube>, call: Call, Get { object, timeout }: Get) -> Result<Option<Value>> {
    let cluster = kube.open(&call, object.cluster).await?.within(timeout);
    let resource = cluster.resource(&object.kind).await?;
    Ok(cluster
        .get(&resource, object.namespace.as_deref(), &object.name)
        .await?
        .map(|live| for_script(&call, live)))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct List {
    /// The path of a kubeconfig, or a map that says how to reach the cluster.
    cluster: Target,
    /// As kubectl takes it: `Node`, `nodes` or `deployments.apps`.
    kind: String,
    /// Unset: all namespaces.
    namespace: Option<String>,
    /// A label selector, such as `app=web,tier!=cache`.
    selector: Option<String>,
    /// A field selector, such as `spec.nodeName=web-1`.
    field_selector: Option<String>,
    /// How long to keep trying while the API server is in trouble.
    #[serde(default = "Seconds::of::<30>")]
    timeout: Seconds,
}

pub(super) async fn list(kube: Arc<Kube>, call: Call, input: List) -> Result<Vec<Value>> {
    let cluster = kube.open(&call, input.cluster).await?.within(input.timeout);
    let all = Scope::new(&cluster.resource(&input.kind).await?, input.namespace.as_deref());
    let scope = Scope { selector: input.selector, field_selector: input.field_selector, ..all };
    Ok(cluster.list(&scope).await?.into_iter().map(|live| for_script(&call, live)).collect())
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Patch {
    #[serde(flatten)]
    target: Get,
    /// A map, or for the type `json` a list of operations.
    patch: Value,
    /// How the patch is read.
    #[serde(default, rename = "type")]
    patch_type: PatchType,
    /// Such as `status` or `scale`.
    subresource: Option<String>,
}

pub(super) async fn patch(kube: Arc<Kube>, call: Call, input: Patch) -> Result<Patched> {
    let Get { object, timeout } = input.target;
    let fits =
        if input.patch_type == PatchType::Json { input.patch.is_array() } else { input.patch.is_object() };
    if !fits {
        return Err(Error::invalid("kubectl_patch: the patch must be a map, or with the type `json` a list"));
    }
    let cluster = kube.open(&call, object.cluster).await?.within(timeout);
    let resource = cluster.resource(&object.kind).await?;
    let place = (object.namespace.as_deref(), object.name.as_str(), input.subresource.as_deref());
    let patched = cluster.patch(&resource, place, input.patch_type, &input.patch).await?;
    Ok(Patched { object: for_script(&call, patched.object), ..patched })
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Delete {
    #[serde(flatten)]
    object: Object,
    #[serde(flatten)]
    how: Deletion,
    /// When to give up.
    #[serde(default = "Seconds::of::<300>")]
    timeout: Seconds,
}

pub(super) async fn delete(
    kube: Arc<Kube>,
    call: Call,
    Delete { object, how, timeout }: Delete,
) -> Result<Changed> {
    let cluster = kube.open(&call, object.cluster).await?.within(timeout);
    let resource = cluster.resource(&object.kind).await?;
    Ok(Changed { changed: cluster.delete(&resource, object.namespace.as_deref(), &object.name, how).await? })
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Ready {
    /// The path of a kubeconfig, or a map that says how to reach the cluster.
    cluster: Target,
    /// How long to wait for it to become ready.
    #[serde(default)]
    timeout: Seconds,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Readiness {
    /// Whether `/readyz` passes.
    ready: bool,
    /// Such as `v1.36.4+k3s1`, when it is ready.
    version: Option<String>,
    /// What was last seen, when it is not.
    reason: Option<String>,
}

pub(super) async fn ready(kube: Arc<Kube>, call: Call, input: Ready) -> Result<Readiness> {
    let cluster = kube.open(&call, input.cluster).await?;
    let (readyz, version) = (Request::get("/readyz", &[]), Request::get("/version", &[]));
    let reason = Mutex::new("no answer".to_owned());
    let look = || async {
        let cluster = cluster.within(ONE_LOOK);
        match tokio::try_join!(cluster.send(&readyz), cluster.json(&version)).map_err(Error::from) {
            Ok((_, version)) => Ok(Progress::Done(version["gitVersion"].as_str().map(str::to_owned))),
            Err(error) if is_final(&error) => Err(error),
            Err(error) => {
                reason.lock().clone_from(&error.message);
                Ok(Progress::Pending(error.message))
            }
        }
    };
    let outcome = if input.timeout.0.is_zero() {
        look().await?
    } else {
        match call.wait("the Kubernetes API", input.timeout, look).await {
            Err(error) if error.kind == ErrorKind::Timeout => Progress::Pending(reason.lock().clone()),
            outcome => Progress::Done(outcome?),
        }
    };
    Ok(match outcome {
        Progress::Done(version) => Readiness { ready: true, version, reason: None },
        Progress::Pending(reason) => Readiness { ready: false, version: None, reason: Some(reason) },
    })
}
