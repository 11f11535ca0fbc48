//! What all kinds of resource have in common.

use std::sync::Arc;

use khost_host::{Planned, Value};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::api::Request;
use super::labels::Labels;
use super::project::{Project, Resolved};

/// The fields of one kind of resource that khost reads from replies. Each has a default.
pub trait Resource: DeserializeOwned + Clone + Send + Sync + 'static {
    /// Its name in plans and in replies.
    const KIND: &'static str;
    /// Whether a deletion is refused while a server of the deployment that stays still uses it.
    const NEEDED_BY_USERS: bool = false;
    /// Whether deleting an unused one loses so little that a script may skip the question.
    const HOLDS_NOTHING: bool = false;
    /// What scripts see of it, besides the common fields.
    type Details: Serialize + JsonSchema + Send + 'static;

    fn details(live: &Live<Self>, project: &Arc<Project>) -> Self::Details;

    /// Whether Hetzner is still working on it.
    fn is_busy(&self) -> bool {
        false
    }

    /// The ids of the servers that use it.
    fn servers(&self) -> Vec<i64> {
        Vec::new()
    }

    /// The ids of the load balancers that use it.
    fn load_balancers(&self) -> &[i64] {
        &[]
    }

    /// What has to be done before it can be deleted.
    fn release(_: &Live<Self>) -> Option<Request> {
        None
    }

    fn path() -> String {
        format!("{}s", Self::KIND)
    }

    fn listing() -> Request {
        Request::get(Self::path())
    }

    fn name_in(live: &Live<Self>) -> String {
        live.name.clone()
    }
}

/// A snapshot's name is null.
fn text_or_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A resource as Hetzner reports it.
#[derive(Clone, Deserialize)]
pub struct Live<T> {
    pub id: i64,
    #[serde(default, deserialize_with = "text_or_null")]
    pub name: String,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub protection: Protection,
    #[serde(flatten)]
    pub own: T,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Protection {
    pub delete: bool,
}

impl<T> std::ops::Deref for Live<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.own
    }
}

impl<T: Resource> Live<T> {
    /// With the name that khost knows it by.
    pub fn named(self) -> Self {
        Self { name: T::name_in(&self), ..self }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", T::path(), self.id)
    }

    pub fn action(&self, name: &str, body: impl Serialize) -> Request {
        Self::action_on(self.id, name, body)
    }

    pub fn action_on(id: i64, name: &str, body: impl Serialize) -> Request {
        Request::post(format!("{}/{id}/actions/{name}", T::path()), body)
    }

    pub fn describe(&self, project: &Arc<Project>, changed: bool) -> Described<T::Details> {
        Described {
            name: self.name.clone(),
            id: self.id.into(),
            details: T::details(self, project),
            protected: self.protection.delete,
            labels: self.labels.clone(),
            changed,
        }
    }
}

/// An embedded object, of which a name or an id is enough.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub id: i64,
    #[serde(deserialize_with = "text_or_null")]
    pub name: String,
}

impl Named {
    /// A snapshot has no name.
    pub fn name_or_id(&self) -> String {
        if self.name.is_empty() { self.id.to_string() } else { self.name.clone() }
    }
}

impl<T> From<&Resolved<T>> for Named {
    fn from(resolved: &Resolved<T>) -> Self {
        Self { id: resolved.id(), name: resolved.name.clone() }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Described<D> {
    /// Its name.
    pub name: String,
    /// Hetzner's id.
    pub id: Planned<i64>,
    #[serde(flatten)]
    pub details: D,
    /// Whether it is protected from deletion.
    #[serde(rename = "protect")]
    pub protected: bool,
    /// All its labels, khost's own included.
    pub labels: Labels,
    /// Whether this call changed it, or would in a plan.
    pub changed: bool,
}

/// A resource's name, or the map that a primitive returned for it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Reference {
    Name(String),
    Result(Returned),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[schemars(extend("additionalProperties" = true))]
pub struct Returned {
    /// The resource's name.
    name: String,
    /// Its id.
    #[serde(default)]
    id: Value,
}

impl Reference {
    pub fn name(&self) -> &str {
        match self {
            Self::Name(name) | Self::Result(Returned { name, .. }) => name,
        }
    }

    pub fn id(&self) -> Option<i64> {
        match self {
            Self::Name(_) => None,
            Self::Result(returned) => returned.id.as_i64(),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Address {
    pub ip: Option<String>,
}

/// An attachment to a private network.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Link {
    pub network: i64,
    pub ip: String,
    pub mac_address: String,
}
