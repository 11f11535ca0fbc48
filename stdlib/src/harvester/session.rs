//! The Harvester cluster as one call sees it: what is whose, and writes under a permit.

use std::collections::BTreeMap;
use std::sync::Arc;

use khost_host::{Call, Change, Error, Provider, Result, Seconds, Value};
use serde_json::json;

use super::Harvester;
use super::kinds::Kind;
use crate::kube::{Cluster, Scope, is_merged, name_of};

pub type Labels = BTreeMap<String, String>;

pub fn default_namespace() -> String {
    "default".into()
}

pub fn default_timeout() -> Seconds {
    Seconds::new(600)
}

pub fn labels_of(object: &Value) -> Labels {
    serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default()
}

pub fn namespace_of(object: &Value) -> Option<&str> {
    object["metadata"]["namespace"].as_str()
}

pub struct Session {
    pub harvester: Arc<Harvester>,
    pub call: Call,
    pub cluster: Cluster,
}

impl Session {
    pub async fn open(harvester: Arc<Harvester>, call: Call) -> Result<Self> {
        harvester.account()?;
        let cluster = harvester.kube.open(&call, harvester.target()).await?;
        Ok(Self { harvester, call, cluster })
    }

    /// The same, with waits that end this long from now.
    pub fn within(self, timeout: Seconds) -> Self {
        Self { cluster: self.cluster.within(timeout), ..self }
    }

    pub async fn get(&self, kind: Kind, namespace: Option<&str>, name: &str) -> Result<Option<Value>> {
        self.cluster.get(&kind.resource(), namespace, name).await
    }

    /// Refuses an object of this name that is not the deployment's.
    pub async fn get_own(&self, kind: Kind, namespace: Option<&str>, name: &str) -> Result<Option<Value>> {
        match self.get(kind, namespace, name).await? {
            Some(live) if !self.call.identity().owns(&labels_of(&live)) => {
                Err(Error::refused(format!("{} {name} exists, and is not this deployment's", kind.name))
                    .remedy("choose another name, or delete it"))
            }
            found => Ok(found),
        }
    }

    /// As [`get_own`](Self::get_own), but one that is being deleted is awaited, and counts as absent.
    pub async fn get_lasting(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Value>> {
        match self.get_own(kind, namespace, name).await? {
            Some(live) if self.cluster.is_leaving(&live) => self.await_gone(kind, &live).await.map(|()| None),
            found => Ok(found),
        }
    }

    pub async fn list_own(&self, kind: Kind) -> Result<Vec<Value>> {
        let terms: Vec<String> =
            self.call.identity().labels().iter().map(|(key, value)| format!("{key}={value}")).collect();
        self.cluster
            .list(&Scope { selector: Some(terms.join(",")), ..Scope::new(&kind.resource(), None) })
            .await
    }

    /// Gives the object as it was stored, or in a plan as it was given.
    pub async fn create(&self, kind: Kind, mut object: Value) -> Result<Value> {
        json_patch::merge(
            &mut object,
            &json!({ "metadata": { "labels": self.call.deployment().await?.labels() } }),
        );
        match self.call.permit(Change::create(kind.name, name_of(&object))).await? {
            Some(permit) => self.cluster.send_creation(permit, &kind.resource(), object).await,
            None => Ok(object),
        }
    }

    /// Sends only the patch, so whatever webhooks have added stays. Gives whether it differed.
    pub async fn update(&self, kind: Kind, live: &mut Value, patch: &Value, detail: &str) -> Result<bool> {
        if is_merged(patch, live) {
            return Ok(false);
        }
        match self.call.permit(Change::update(kind.name, name_of(live)).detail(detail)).await? {
            Some(permit) => *live = self.cluster.send_merge(permit, &kind.resource(), live, patch).await?,
            None => json_patch::merge(live, patch),
        }
        Ok(true)
    }

    /// Deletes this very object, and waits until it is gone. Consent is the caller's to get.
    pub async fn remove(&self, kind: Kind, live: &Value) -> Result<()> {
        if !self.cluster.is_leaving(live) {
            match self.call.permit_unasked(Change::delete(kind.name, name_of(live)))? {
                Some(permit) => self.cluster.send_deletion(permit, &kind.resource(), live).await?,
                None => self.cluster.foresee_deletion(live),
            }
        }
        self.await_gone(kind, live).await
    }

    pub async fn await_gone(&self, kind: Kind, live: &Value) -> Result<()> {
        if self.call.planning() { Ok(()) } else { self.cluster.wait_until_gone(&kind.resource(), live).await }
    }

    /// Waits until `test`, which sees null while there is no such object, accepts it. Else it says what it saw.
    pub async fn wait<T>(
        &self,
        what: &str,
        (kind, namespace, name): (Kind, &str, &str),
        test: impl Fn(&Value) -> Result<T, String>,
    ) -> Result<T> {
        let shared = Scope::new(&kind.resource(), Some(namespace));
        let (exact, key) = (shared.with_field("metadata.name", name), format!("{namespace}/{name}"));
        let waiting = self.cluster.wait(what, &shared, &exact, |objects, _| {
            test(objects.get(&key).unwrap_or(&Value::Null)).map_err(|seen| vec![seen])
        });
        waiting.await
    }
}

/// The part of a merge patch that makes a live map equal to `wanted`.
pub fn replacing(live: &Value, mut wanted: Value) -> Value {
    for key in live.as_object().into_iter().flat_map(|map| map.keys()) {
        if wanted.get(key).is_none() {
            wanted[key] = Value::Null;
        }
    }
    wanted
}
