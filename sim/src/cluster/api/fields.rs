//! Who owns which field, for server-side apply. Every list counts as one field.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::error::{ApiError, Result};
use crate::cluster::object::Object;

type Path = Vec<String>;

pub struct Writer<'a> {
    pub manager: &'a str,
    /// The document of a server-side apply; any other write is an update.
    pub applied: Option<&'a Value>,
    /// Whether to take fields from their owners rather than refuse.
    pub force: bool,
}

struct Manager {
    name: String,
    applies: bool,
    fields: BTreeSet<Path>,
}

/// An object's `metadata.managedFields`.
pub struct Managers(Vec<Manager>);

impl Managers {
    pub fn of(object: &Value) -> Self {
        let manager = |entry: &Value| Manager {
            name: entry["manager"].text().into(),
            applies: entry["operation"] == "Apply",
            fields: leaves(&entry["fieldsV1"])
                .into_iter()
                .map(|path| path.iter().map(|step| step.strip_prefix("f:").unwrap_or(step).into()).collect())
                .collect(),
        };
        Self(object["metadata"]["managedFields"].items().iter().map(manager).collect())
    }

    /// Removes what only `manager` owned and no longer applies.
    pub fn drop_abandoned(&self, object: &mut Value, manager: &str, applied: &Value) {
        let (own, others): (Vec<_>, Vec<_>) = self.0.iter().partition(|it| it.applies && it.name == manager);
        for path in own.iter().flat_map(|it| &it.fields) {
            if at(applied, path).is_null() && !others.iter().any(|it| it.fields.contains(path)) {
                remove(object, path);
            }
        }
    }

    /// Notes in `object` who owns what, now that `writer` has changed it from `previous`.
    pub fn record(mut self, object: &mut Value, previous: &Value, writer: &Writer) -> Result<()> {
        let applies = writer.applied.is_some();
        let is_changed = |path: &Path| at(previous, path) != at(object, path);
        let claimed = match writer.applied {
            Some(applied) => ownable(applied),
            None => ownable(object).into_iter().filter(is_changed).collect(),
        };
        let is_writer = |it: &Manager| it.name == writer.manager && it.applies == applies;
        for other in self.0.iter_mut().filter(|it| !is_writer(it)) {
            let contested = other.fields.intersection(&claimed).find(|path| is_changed(path));
            if let Some(path) = contested.filter(|_| !writer.force) {
                let conflict = format!("conflict with {:?}: .{}", other.name, path.join("."));
                let error = ApiError::new(409, format!("Apply failed with 1 conflict: {conflict}"));
                return Err(error.with_cause("FieldManagerConflict", &conflict));
            }
            other.fields.retain(|path| !is_changed(path));
        }
        match self.0.iter_mut().find(|it| is_writer(it)) {
            Some(own) if applies => own.fields = claimed,
            Some(own) => {
                own.fields.retain(|path| !is_changed(path));
                own.fields.extend(claimed);
            }
            None => self.0.push(Manager { name: writer.manager.into(), applies, fields: claimed }),
        }
        let owners = self.0.iter().filter(|it| !it.fields.is_empty());
        let entries: Vec<Value> = owners.map(|it| it.entry(object["apiVersion"].text())).collect();
        if entries.is_empty() {
            object.unset(&["metadata", "managedFields"]);
        } else {
            object.set(&["metadata", "managedFields"], entries);
        }
        Ok(())
    }
}

impl Manager {
    fn entry(&self, api_version: &str) -> Value {
        let mut tree = json!({});
        for path in &self.fields {
            let leaf = path.iter().fold(&mut tree, |node, step| &mut node[format!("f:{step}")]);
            *leaf = json!({});
        }
        json!({
            "manager": self.name, "operation": if self.applies { "Apply" } else { "Update" },
            "apiVersion": api_version, "fieldsType": "FieldsV1", "fieldsV1": tree,
        })
    }
}

fn at<'a>(value: &'a Value, path: &[String]) -> &'a Value {
    path.iter().fold(value, |value, step| &value[step])
}

fn leaves(value: &Value) -> Vec<Path> {
    let mut paths = Vec::new();
    for (key, inner) in value.entries().filter(|(_, inner)| !inner.is_null()) {
        let deeper = Some(leaves(inner)).filter(|it| !it.is_empty()).unwrap_or_else(|| vec![Vec::new()]);
        paths.extend(deeper.into_iter().map(|rest| [key.clone()].into_iter().chain(rest).collect()));
    }
    paths
}

fn ownable(object: &Value) -> BTreeSet<Path> {
    let is_content = |path: &Path| match path[0].as_str() {
        "apiVersion" | "kind" | "status" => false,
        "metadata" => path
            .get(1)
            .is_some_and(|it| ["labels", "annotations", "finalizers", "ownerReferences"].contains(&&**it)),
        _ => true,
    };
    leaves(object).into_iter().filter(is_content).collect()
}

/// Removes a field, and the maps that this leaves empty. A map that others have filled stays.
fn remove(value: &mut Value, path: &[String]) {
    let Some((step, rest)) = path.split_first() else { return };
    let Some(inner) = value.get_mut(step) else { return };
    remove(inner, rest);
    if inner.as_object().map_or(rest.is_empty(), |map| map.is_empty()) {
        value.unset(&[step]);
    }
}
