//! Deleting objects, and waiting until they are gone.

use http::Method;
use khost_host::{Change, Error, ErrorKind, Permit, Result, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::cluster::{Leave, Request};
use super::manifest::{items, key_of, name_of, text};
use super::objects::JSON;
use super::{Cluster, Resource, Scope};
use crate::common::yes;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct Deletion {
    /// Whether to wait until its finalizers have run and it is gone.
    #[serde(default = "yes")]
    pub wait: bool,
    /// Whether to ask first. Turn it off only for a leftover that holds nothing, such as a lost machine's Node.
    #[serde(default = "yes")]
    pub ask: bool,
}

impl Cluster {
    /// Deletes an object, as a recorded change. Gives whether this call did it.
    pub async fn delete(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        name: &str,
        how: Deletion,
    ) -> Result<bool> {
        let Some(live) = self.get(resource, namespace, name).await? else { return Ok(false) };
        let changed = self.remove(resource, &live, how.ask).await?;
        if how.wait && !self.call.planning() {
            self.wait_until_gone(resource, &live).await?;
        }
        Ok(changed)
    }

    /// Whether it is being deleted, or would be by this point of the plan.
    pub(crate) fn is_leaving(&self, live: &Value) -> bool {
        let metadata = &live["metadata"];
        !metadata["deletionTimestamp"].is_null()
            || (self.call.planning() && self.client.foreseen.deleted.lock().contains(text(&metadata["uid"])))
    }

    /// Deletes this very object, and no successor of the same name.
    pub(super) async fn remove(&self, resource: &Resource, live: &Value, ask: bool) -> Result<bool> {
        if self.is_leaving(live) {
            return Ok(false);
        }
        let change = Change::delete(&resource.kind, key_of(live));
        let permit = if ask { self.call.permit(change).await? } else { self.call.permit_unasked(change)? };
        match permit {
            Some(permit) => self.send_deletion(permit, resource, live).await?,
            None => self.foresee_deletion(live),
        }
        Ok(true)
    }

    /// Has the rest of the plan take it as deleted.
    pub(crate) fn foresee_deletion(&self, live: &Value) {
        self.client.foreseen.deleted.lock().insert(text(&live["metadata"]["uid"]).to_owned());
    }

    pub(crate) async fn send_deletion(
        &self,
        permit: Permit,
        resource: &Resource,
        live: &Value,
    ) -> Result<()> {
        let path = self.path(resource, live["metadata"]["namespace"].as_str(), name_of(live))?;
        let options =
            json!({ "propagationPolicy": "Background", "preconditions": { "uid": live["metadata"]["uid"] } });
        match self
            .send(&Request::change(Leave::Write(permit), Method::DELETE, path, &[], (JSON, &options)))
            .await
        {
            Err(failure) if !matches!(failure.code(), Some(404 | 409)) => {
                Err(Error::from(failure).context(format!("cannot delete {} {}", resource.kind, key_of(live))))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn wait_until_gone(&self, resource: &Resource, live: &Value) -> Result<()> {
        let namespace = live["metadata"]["namespace"].as_str();
        let now = self.get(resource, namespace, name_of(live)).await?;
        if now.is_none_or(|now| now["metadata"]["uid"] != live["metadata"]["uid"]) {
            return Ok(());
        }
        let shared = Scope { identity_only: true, ..Scope::new(resource, namespace) };
        let exact = shared.with_field("metadata.name", name_of(live));
        let gone = self.wait_until_all_gone(&shared, &exact, std::slice::from_ref(live)).await;
        gone.map_err(|error| match error.kind {
            ErrorKind::Timeout => {
                error.remedy("a finalizer is removed by its controller; check that this runs")
            }
            _ => error,
        })
    }

    pub(super) async fn wait_until_all_gone(
        &self,
        shared: &Scope,
        exact: &Scope,
        doomed: &[Value],
    ) -> Result<()> {
        let what = format!("{} deletion", shared.resource.kind);
        let gone = self.wait(&what, shared, exact, |objects, most| {
            let remaining = doomed.iter().filter_map(|old| {
                objects.get(&key_of(old)).filter(|now| now["metadata"]["uid"] == old["metadata"]["uid"])
            });
            let lacks: Vec<_> = remaining.take(most).map(still_there).collect();
            if lacks.is_empty() { Ok(()) } else { Err(lacks) }
        });
        gone.await
    }
}

pub(super) fn still_there(object: &Value) -> String {
    let finalizers: Vec<_> = items(&object["metadata"]["finalizers"]).iter().map(text).collect();
    match finalizers[..] {
        [] => format!("{} is still there", key_of(object)),
        _ => format!("{} is still there, held by {}", key_of(object), finalizers.join(", ")),
    }
}
