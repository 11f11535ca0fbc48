//! Get, list and watch.

use data_encoding::BASE64URL_NOPAD;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::{Request, Target, table};
use crate::cluster::object::Object;
use crate::cluster::resources::{NAMESPACES, NODES, PODS, SECRETS, SERVICES};
use crate::cluster::selector::Selector;
use crate::cluster::store::{Key, Store};

pub fn get(store: &Store, request: &Request, target: &Target) -> Result<Value> {
    let object = store.get(&target.key()).ok_or_else(|| ApiError::not_found(&target.key()))?;
    Ok(present(target, &object, table::is_wanted(request)))
}

pub fn list(store: &Store, request: &Request, target: Target) -> Result<Value> {
    let filter = Filter::new(request, target)?;
    let (revision, after) = match request.parameter("continue") {
        "" => (store.revision(), None),
        token => parse_token(token).ok_or_else(|| ApiError::new(400, "continue key is not valid"))?,
    };
    let limit = request.number("limit")?.filter(|it| *it > 0).map_or(usize::MAX, |it| it as usize);
    let found = store.list_after(&filter.resource, &filter.target.namespace, after.as_ref());
    let mut found = found.filter(|(_, object)| filter.admits(object));
    let page: Vec<_> = found.by_ref().take(limit).collect();
    let mut metadata = json!({ "resourceVersion": revision.to_string() });
    if let Some((last, _)) = page.last().filter(|_| found.next().is_some()) {
        metadata.set(&["continue"], BASE64URL_NOPAD.encode(json!([revision, last]).to_string().as_bytes()));
    }
    let (resource, objects) = (&filter.target.resource, page.iter().map(|(_, object)| &***object));
    let mut list = if table::is_wanted(request) {
        table::of(&filter.resource, objects)
    } else {
        let items: Value = objects.map(|it| present(&filter.target, it, false)).collect();
        let mut list =
            json!({ "kind": format!("{}List", resource.kind), "apiVersion": resource.api_version });
        list.set(&["items"], items);
        list
    };
    list.set(&["metadata"], metadata);
    Ok(list)
}

fn parse_token(token: &str) -> Option<(u64, Option<Key>)> {
    serde_json::from_slice(&BASE64URL_NOPAD.decode(token.as_bytes()).ok()?).ok()
}

/// `object` in the API version and form that was asked for.
fn present(target: &Target, object: &Value, as_table: bool) -> Value {
    if as_table {
        return table::of(&target.resource.id(), [object].into_iter());
    }
    let mut object = object.clone();
    object.set(&["apiVersion"], target.resource.api_version.as_str());
    object
}

struct Filter {
    target: Target,
    resource: String,
    labels: Selector,
    fields: Selector,
}

impl Filter {
    fn new(request: &Request, target: Target) -> Result<Self> {
        let parse = |name| Selector::parse(request.parameter(name)).map_err(|why| ApiError::new(400, why));
        let (labels, fields) = (parse("labelSelector")?, parse("fieldSelector")?);
        let resource = target.resource.id();
        if let Some(field) = fields.keys().find(|field| !is_selectable(&resource, field)) {
            return Err(ApiError::new(400, format!("field label not supported: {field}")));
        }
        Ok(Self { target, resource, labels, fields })
    }

    fn admits(&self, object: &Value) -> bool {
        self.labels.matches_labels(object) && self.fields.matches_fields(object)
    }
}

fn is_selectable(resource: &str, field: &str) -> bool {
    matches!(
        (resource, field),
        (_, "metadata.name" | "metadata.namespace")
            | (PODS, "spec.nodeName" | "spec.serviceAccountName" | "spec.restartPolicy" | "status.phase")
            | (NAMESPACES, "status.phase")
            | (NODES, "spec.unschedulable")
            | (SECRETS, "type")
            | (SERVICES, "spec.type" | "spec.clusterIP")
            | ("events", _)
    )
}

pub struct Watch {
    filter: Filter,
    as_table: bool,
    /// The revision up to which changes were looked at.
    seen: u64,
    unsent: String,
    pub expired: bool,
}

impl Watch {
    pub fn start(store: &Store, request: &Request, target: Target) -> Result<Self> {
        let announces_end = request.flag("sendInitialEvents");
        let from = request.number("resourceVersion")?.filter(|it| *it > 0 && !announces_end);
        let mut watch = Self {
            filter: Filter::new(request, target)?,
            as_table: table::is_wanted(request),
            seen: from.unwrap_or(store.revision()),
            unsent: String::new(),
            expired: false,
        };
        if from.is_none() {
            let existing = store.list(&watch.filter.resource, &watch.filter.target.namespace);
            let admitted = existing.filter(|(_, object)| watch.filter.admits(object));
            watch.unsent = admitted.map(|(_, object)| watch.event("ADDED", object)).collect();
        }
        if announces_end {
            let annotations = json!({ "k8s.io/initial-events-end": "true" });
            let metadata = json!({ "resourceVersion": watch.seen.to_string(), "annotations": annotations });
            let bookmark = json!({ "kind": watch.filter.target.resource.kind, "metadata": metadata });
            watch.unsent += &line("BOOKMARK", present(&watch.filter.target, &bookmark, false));
        }
        Ok(watch)
    }

    /// The lines to send for what has changed since the last call.
    pub fn news(&mut self, store: &Store) -> String {
        let mut lines = std::mem::take(&mut self.unsent);
        let Some(changes) = store.changes_after(self.seen) else {
            self.expired = true;
            let message = format!("too old resource version: {} ({})", self.seen, store.revision());
            return lines + &line("ERROR", ApiError::new(410, message).status());
        };
        for change in changes.filter(|it| it.key.is_in(&self.filter.resource, &self.filter.target.namespace))
        {
            let was_admitted = change.before.as_ref().is_some_and(|it| self.filter.admits(it));
            let kind = match (was_admitted, !change.removed && self.filter.admits(&change.after)) {
                (false, true) => "ADDED",
                (true, true) => "MODIFIED",
                (true, false) => "DELETED",
                (false, false) => continue,
            };
            lines += &self.event(kind, &change.after);
        }
        self.seen = self.seen.max(store.revision());
        lines
    }

    fn event(&self, kind: &str, object: &Value) -> String {
        line(kind, present(&self.filter.target, object, self.as_table))
    }
}

fn line(kind: &str, object: Value) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}
