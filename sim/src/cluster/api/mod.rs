//! The Kubernetes API: from a request to what the store does with it.

mod admission;
mod discovery;
mod error;
mod eviction;
mod fields;
mod read;
mod serve;
mod table;
mod write;

use std::collections::BTreeMap;

use bytes::Bytes;
use http::Method;
use serde_json::Value;

use self::error::{ApiError, Result};
pub use self::serve::{respond_hosted, serve_api};
pub use self::write::apply_as;
use super::object::parse_yaml_map;
use super::resources::{self, PODS, Resource};
use super::store::{Key, Store};

struct Request {
    method: Method,
    path: String,
    query: BTreeMap<String, String>,
    accept: String,
    content_type: String,
    user_agent: String,
    body: Bytes,
}

impl Request {
    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn flag(&self, name: &str) -> bool {
        matches!(self.parameter(name), "true" | "1")
    }

    fn number(&self, name: &str) -> Result<Option<u64>> {
        let given = Some(self.parameter(name)).filter(|it| !it.is_empty());
        let invalid = |_| ApiError::new(400, format!("{name}: Invalid value: must be a whole number"));
        given.map(|it| it.parse().map_err(invalid)).transpose()
    }

    fn document(&self) -> Result<Value> {
        if self.content_type.contains("protobuf") {
            return Err(ApiError::new(415, "the simulator accepts JSON and YAML, not protobuf"));
        }
        let parsed = serde_json::from_slice(&self.body)
            .or_else(|_| parse_yaml_map(&String::from_utf8_lossy(&self.body)));
        parsed.map_err(|error| ApiError::new(400, format!("error decoding the request body: {error}")))
    }

    /// Deletions and evictions carry their options in the body.
    fn delete_options(&self) -> Value {
        let body = self.document().unwrap_or_default();
        if self.method == Method::DELETE { body } else { body["deleteOptions"].clone() }
    }

    fn is_dry_run(&self) -> bool {
        let deletes = self.method == Method::DELETE || self.path.ends_with("/eviction");
        self.parameter("dryRun") == "All" || (deletes && self.delete_options()["dryRun"][0] == "All")
    }

    /// The API version that the path names, and the segments after it.
    fn split_path(&self) -> Option<(String, Vec<&str>)> {
        match self.path.trim_matches('/').split('/').collect::<Vec<_>>().as_slice() {
            ["api", version, rest @ ..] => Some((version.to_string(), rest.to_vec())),
            ["apis", group, version, rest @ ..] => Some((format!("{group}/{version}"), rest.to_vec())),
            _ => None,
        }
    }
}

/// What a path names. Parts that it leaves out are empty.
struct Target {
    resource: Resource,
    namespace: String,
    name: String,
    subresource: String,
}

impl Target {
    fn of(store: &Store, request: &Request) -> Option<Self> {
        let (api_version, segments) = request.split_path()?;
        let (namespace, rest) = match segments.as_slice() {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status"]) => (*namespace, rest),
            rest => ("", rest),
        };
        let resource = resources::by_plural(store, &api_version, rest.first()?)?;
        let [name, subresource] = [1, 2].map(|index| rest.get(index).copied().unwrap_or_default());
        let scoped =
            if resource.namespaced { !namespace.is_empty() || name.is_empty() } else { namespace.is_empty() };
        let served = match subresource {
            "" => true,
            "status" => resource.has_status,
            "eviction" => resource.id() == PODS,
            _ => false,
        };
        (scoped && served && rest.len() <= 3).then(|| Self {
            resource,
            namespace: namespace.into(),
            name: name.into(),
            subresource: subresource.into(),
        })
    }

    fn key(&self) -> Key {
        self.resource.key(&self.namespace, &self.name)
    }
}

/// Carries out a request that is not a GET, and gives the status and body of the reply.
fn change(store: &mut Store, request: &Request) -> Result<(u16, Value)> {
    let target = Target::of(store, request).ok_or_else(ApiError::no_such_path)?;
    let placed = !target.resource.namespaced || !target.namespace.is_empty();
    match (&request.method, target.name.is_empty(), target.subresource.as_str()) {
        (&Method::POST, true, _) if placed => write::create(store, request, target),
        (&Method::POST, false, "eviction") => eviction::evict(store, request, &target),
        (&Method::PUT, false, "" | "status") => write::update(store, request, &target),
        (&Method::PATCH, false, "" | "status") => write::patch(store, request, &target),
        (&Method::DELETE, false, "") => Ok((200, write::delete(store, request, &target)?)),
        _ => Err(ApiError::new(405, "the server does not allow this method on the requested resource")),
    }
}
