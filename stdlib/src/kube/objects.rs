//! Reading and writing objects. Where a namespace is `None`, one object is looked for in the context's.

use std::collections::{HashMap, HashSet};

use futures::future::try_join_all;
use http::Method;
use khost_host::{Change, Error, Permit, Result, Value};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::apply::compare;
use super::cluster::{Leave, Request};
use super::discovery::segment;
use super::manifest::{key_of, name_of, text};
use super::{Cluster, Resource};

pub(super) const MANAGER: &str = "khost";
pub(super) const JSON: &str = "application/json";
pub(super) const WRITE_QUERY: [(&str, Option<&str>); 2] =
    [("fieldManager", Some(MANAGER)), ("fieldValidation", Some("Strict"))];
const PAGE_SIZE: &str = "500";
/// Up to this many objects are fetched one by one. One list is cheaper for more.
const FEW: usize = 8;
/// How often a comparison starts again because a controller wrote in between.
const COMPARISONS: usize = 4;

/// A set of objects of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub resource: Resource,
    /// `None` is every namespace.
    pub namespace: Option<String>,
    pub selector: Option<String>,
    pub field_selector: Option<String>,
    /// Keeps only the metadata that tells whether an object is gone.
    pub identity_only: bool,
}

impl Scope {
    pub fn new(resource: &Resource, namespace: Option<&str>) -> Self {
        Self {
            resource: resource.clone(),
            namespace: namespace.filter(|_| resource.namespaced).map(Into::into),
            selector: None,
            field_selector: None,
            identity_only: false,
        }
    }

    /// Narrowed to where a field, such as `metadata.name`, has this value.
    #[must_use]
    pub fn with_field(&self, field: &str, value: &str) -> Self {
        let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { field_selector: Some(format!("{field}={value}")), ..self.clone() }
    }

    pub(super) fn request(&self, query: &[(&str, Option<&str>)]) -> Result<Request<'static>> {
        let selectors =
            [("labelSelector", self.selector.as_deref()), ("fieldSelector", self.field_selector.as_deref())];
        Ok(Request::get(self.resource.collection(self.namespace.as_deref())?, &[&selectors, query].concat()))
    }

    /// An item of a list or a watch, as a get would return it.
    pub(super) fn complete(&self, mut object: Value) -> Value {
        if self.identity_only {
            let kept =
                ["name", "namespace", "uid", "finalizers"].map(|key| (key, object["metadata"][key].clone()));
            return json!({ "metadata": Value::from_iter(kept) });
        }
        if let Some(fields) = object.as_object_mut() {
            fields.shift_insert(0, "kind".to_owned(), self.resource.kind.as_str().into());
            fields.shift_insert(0, "apiVersion".to_owned(), self.resource.api_version.as_str().into());
        }
        object
    }
}

/// What this plan would have done by now, which later calls must take as done.
#[derive(Default)]
pub(super) struct Foreseen {
    /// By uid.
    pub deleted: Mutex<HashSet<String>>,
    /// Kinds whose definition is created or changed.
    pub kinds: Mutex<Vec<Resource>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PatchType {
    /// Maps are merged, lists are replaced, and null removes a key.
    #[default]
    Merge,
    /// As `merge`, but lists of built-in kinds are merged by key.
    Strategic,
    /// A list of RFC 6902 operations.
    Json,
}

#[derive(Serialize, JsonSchema)]
pub struct Patched {
    /// Whether the patch made a difference.
    pub changed: bool,
    /// The object afterwards.
    pub object: Value,
}

/// What a write would do to a live object.
pub(super) struct Preview {
    pub result: Value,
    /// The paths of the fields that differ.
    pub differences: Vec<String>,
}

impl Cluster {
    fn namespace_for<'a>(&'a self, resource: &Resource, namespace: Option<&'a str>) -> Option<&'a str> {
        resource.namespaced.then(|| namespace.unwrap_or(self.default_namespace()))
    }

    pub(super) fn path(&self, resource: &Resource, namespace: Option<&str>, name: &str) -> Result<String> {
        Ok(format!("{}/{}", resource.collection(self.namespace_for(resource, namespace))?, segment(name)?))
    }

    pub async fn get(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Value>> {
        Ok(self.found(&Request::get(self.path(resource, namespace, name)?, &[])).await?)
    }

    pub async fn list(&self, scope: &Scope) -> Result<Vec<Value>> {
        Ok(self.list_with_version(scope, |_| true).await?.0)
    }

    /// The objects that `keep` accepts, and the version from which a watch goes on.
    pub(super) async fn list_with_version(
        &self,
        scope: &Scope,
        keep: impl Fn(&Value) -> bool,
    ) -> Result<(Vec<Value>, String)> {
        let (mut objects, mut next) = (Vec::new(), None::<String>);
        loop {
            let request = scope.request(&[("limit", Some(PAGE_SIZE)), ("continue", next.as_deref())])?;
            let Some(mut page) = self.found(&request).await? else { return Ok((objects, String::new())) };
            if let Some(Value::Array(items)) = page.get_mut("items").map(Value::take) {
                objects.extend(items.into_iter().filter(&keep).map(|item| scope.complete(item)));
            }
            match text(&page["metadata"]["continue"]) {
                "" => return Ok((objects, text(&page["metadata"]["resourceVersion"]).to_owned())),
                token => next = Some(token.to_owned()),
            }
        }
    }

    /// Those of the named objects that exist, by name.
    pub async fn get_many(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        names: &HashSet<&str>,
    ) -> Result<HashMap<String, Value>> {
        let by_name = |object: Value| (name_of(&object).to_owned(), object);
        if names.len() > FEW {
            let scope = Scope::new(resource, self.namespace_for(resource, namespace));
            match self.list_with_version(&scope, |object| names.contains(name_of(object))).await {
                Ok((objects, _)) => return Ok(objects.into_iter().map(by_name).collect()),
                // A role may allow these objects by name, and no list.
                Err(error) if error.message.contains("cannot list") => {}
                Err(error) => return Err(error),
            }
        }
        let gets: Vec<_> = names.iter().map(|name| self.get(resource, namespace, name)).collect();
        Ok(try_join_all(gets).await?.into_iter().flatten().map(by_name).collect())
    }

    /// Patches an object or its subresource, as a recorded change, unless that would change nothing.
    pub async fn patch(
        &self,
        resource: &Resource,
        (namespace, name, subresource): (Option<&str>, &str, Option<&str>),
        patch_type: PatchType,
        patch: &Value,
    ) -> Result<Patched> {
        let mut path = self.path(resource, namespace, name)?;
        if let Some(subresource) = subresource {
            path = format!("{path}/{}", segment(subresource)?);
        }
        let key = self
            .namespace_for(resource, namespace)
            .map_or(name.to_owned(), |space| format!("{space}/{name}"));
        let doing = format!("patch {} {key}", resource.kind);
        let Some(live) = self.found(&Request::get(&path, &[])).await? else {
            return Err(if self.call.follows_planned_changes() {
                Error::deferred(doing)
            } else {
                Error::failed(format!("cannot {doing}: it does not exist"))
            });
        };
        if patch_type != PatchType::Json && compare::is_merged(patch, &live) {
            return Ok(Patched { changed: false, object: live });
        }
        let request = |leave| patch_request(leave, path.clone(), patch_type, patch);
        let failed = |error: Error| error.context(format!("cannot {doing}"));
        let preview = self.preview(&path, &request(Leave::DryRun), live).await.map_err(failed)?;
        if preview.differences.is_empty() {
            return Ok(Patched { changed: false, object: preview.result });
        }
        let change = Change::update(&resource.kind, key).detail(compare::summary(&preview.differences));
        let object = match self.call.permit(change).await? {
            Some(permit) => {
                self.json(&request(Leave::Write(permit))).await.map_err(|cause| failed(cause.into()))?
            }
            None => preview.result,
        };
        Ok(Patched { changed: true, object })
    }

    pub(super) async fn preview(
        &self,
        path: &str,
        dry_run: &Request<'_>,
        mut live: Value,
    ) -> Result<Preview> {
        for attempt in 1.. {
            let result = match self.json(dry_run).await {
                // Credentials that only read are enough for a plan, which then goes by comparison.
                Err(failure) if self.call.planning() && failure.code() == Some(403) => {
                    return Ok(Preview {
                        result: live,
                        differences: vec![format!("not tried out: {failure}")],
                    });
                }
                outcome => outcome?,
            };
            let differences = compare::differences(&live, &result);
            let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
            if differences.is_empty() || version(&live) == version(&result) || attempt == COMPARISONS {
                return Ok(Preview { result, differences });
            }
            let Some(newer) = self.found(&Request::get(path, &[])).await? else { break };
            live = newer;
        }
        Err(Error::failed("it was deleted meanwhile"))
    }

    /// Patches this very object, and no successor of the same name.
    pub(crate) async fn send_merge(
        &self,
        permit: Permit,
        resource: &Resource,
        live: &Value,
        patch: &Value,
    ) -> Result<Value> {
        let path = self.path(resource, live["metadata"]["namespace"].as_str(), name_of(live))?;
        let mut patch = patch.clone();
        patch["metadata"]["uid"] = live["metadata"]["uid"].clone();
        let failed = |failure| {
            Error::from(failure).context(format!("cannot update {} {}", resource.kind, key_of(live)))
        };
        self.json(&patch_request(Leave::Write(permit), path, PatchType::Merge, &patch)).await.map_err(failed)
    }
}

pub(super) fn patch_request(leave: Leave, path: String, patch_type: PatchType, patch: &Value) -> Request<'_> {
    let content_type = match patch_type {
        PatchType::Merge => "application/merge-patch+json",
        PatchType::Strategic => "application/strategic-merge-patch+json",
        PatchType::Json => "application/json-patch+json",
    };
    let mut request = Request::change(leave, Method::PATCH, path, &WRITE_QUERY, (content_type, patch));
    request.repeatable = patch_type != PatchType::Json || matches!(leave, Leave::DryRun);
    request
}
