//! Create, update, patch, apply and delete.

use serde_json::Value;

use super::error::{ApiError, Result, success};
use super::fields::{Managers, Writer};
use super::{Request, Target, admission};
use crate::cluster::harvester::webhooks;
use crate::cluster::object::{Object, random_hex};
use crate::cluster::resources::{self, NAMESPACES, NODES, PODS};
use crate::cluster::store::{Key, Store};

type Reply = Result<(u16, Value)>;

fn updater(request: &Request) -> Writer<'_> {
    let program = request.user_agent.split('/').next().filter(|it| !it.is_empty()).unwrap_or("unknown");
    let manager = Some(request.parameter("fieldManager")).filter(|it| !it.is_empty()).unwrap_or(program);
    Writer { manager, applied: None, force: true }
}

pub fn create(store: &mut Store, request: &Request, mut target: Target) -> Reply {
    let mut object = request.document()?;
    if let Some(prefix) = object["metadata"]["generateName"].as_str().filter(|_| object.name().is_empty()) {
        let name = format!("{prefix}{}", random_hex(5));
        object.set(&["metadata", "name"], name);
    }
    target.name = object.name().into();
    if store.get(&target.key()).is_some() {
        return Err(ApiError::already_exists(&target.key()));
    }
    commit(store, &target, object, &updater(request), request.is_dry_run())
}

pub fn update(store: &mut Store, request: &Request, target: &Target) -> Reply {
    existing(store, &target.key())?;
    commit(store, target, request.document()?, &updater(request), request.is_dry_run())
}

pub fn patch(store: &mut Store, request: &Request, target: &Target) -> Reply {
    let document = request.document()?;
    let format = request.content_type.split(';').next().unwrap_or_default();
    if format == "application/apply-patch+yaml" {
        let manager = request.parameter("fieldManager");
        if manager.is_empty() {
            return Err(ApiError::new(422, "fieldManager: Required value: is required for apply patch"));
        }
        return apply(store, target, &document, manager, request.flag("force"), request.is_dry_run());
    }
    let mut object = existing(store, &target.key())?;
    match format {
        "application/merge-patch+json" => json_patch::merge(&mut object, &document),
        "application/strategic-merge-patch+json" if resources::is_built_in(&target.resource) => {
            json_patch::merge(&mut object, &without_directives(document));
        }
        "application/json-patch+json" => {
            let steps: json_patch::Patch =
                serde_json::from_value(document).map_err(|error| ApiError::new(400, error.to_string()))?;
            json_patch::patch(&mut object, &steps).map_err(|error| ApiError::new(422, error.to_string()))?;
        }
        _ => {
            return Err(ApiError::new(
                415,
                format!("the body of the request was in an unknown format: {format}"),
            ));
        }
    }
    commit(store, target, object, &updater(request), request.is_dry_run())
}

fn without_directives(mut patch: Value) -> Value {
    if let Some(map) = patch.as_object_mut() {
        map.retain(|key, _| !key.starts_with('$'));
        map.values_mut().for_each(|value| *value = without_directives(value.take()));
    }
    patch
}

/// A forced server-side apply from inside the cluster; `namespace` is for an object that names none.
pub fn apply_as(store: &mut Store, manager: &str, object: &Value, namespace: &str) -> Result<Key> {
    let unknown = || format!("no matches for kind {} in version {}", object["kind"], object["apiVersion"]);
    let target = Target {
        resource: resources::of(store, object).ok_or_else(|| ApiError::new(404, unknown()))?,
        namespace: object["metadata"]["namespace"].as_str().unwrap_or(namespace).into(),
        name: object.name().into(),
        subresource: String::new(),
    };
    apply(store, &target, object, manager, true, false).map(|_| target.key())
}

fn apply(
    store: &mut Store,
    target: &Target,
    applied: &Value,
    manager: &str,
    force: bool,
    dry_run: bool,
) -> Reply {
    if !applied["metadata"]["managedFields"].is_null() {
        return Err(ApiError::new(400, "metadata.managedFields must be nil"));
    }
    if !applied["apiVersion"].is_string() || !applied["kind"].is_string() {
        return Err(ApiError::new(400, "invalid object type: apiVersion and kind are required"));
    }
    let mut object = match existing(store, &target.key()) {
        Err(_) if target.subresource.is_empty() => Value::Null,
        found => found?,
    };
    Managers::of(&object).drop_abandoned(&mut object, manager, applied);
    json_patch::merge(&mut object, applied);
    if object.name().is_empty() {
        object.set(&["metadata", "name"], target.name.as_str());
    }
    commit(store, target, object, &Writer { manager, applied: Some(applied), force }, dry_run)
}

/// Checks `object` as the next state of `target`, and stores it.
fn commit(store: &mut Store, target: &Target, mut object: Value, writer: &Writer, dry_run: bool) -> Reply {
    let key = target.key();
    let old = store.get(&key);
    check_identity(target, &mut object)?;
    match &old {
        Some(old) => check_preconditions(&key, old, &object["metadata"])?,
        None => check_namespace(store, &key)?,
    }
    let previous = old.as_deref().unwrap_or(&Value::Null);
    if target.subresource == "status" {
        let status = object["status"].clone();
        object = previous.clone();
        object.set(&["status"], status);
    } else if target.resource.has_status && (old.is_some() || key.resource() != NODES) {
        carry_over(&mut object, previous, &["status"]);
    }
    for field in ["deletionTimestamp", "deletionGracePeriodSeconds"] {
        carry_over(&mut object, previous, &["metadata", field]);
    }
    admission::admit(store, &key, &mut object, old.as_deref())?;
    webhooks::admit(store, &key, &mut object, old.as_deref()).map_err(|why| ApiError::new(422, why))?;
    Managers::of(previous).record(&mut object, previous, writer)?;
    let stored = if dry_run { store.stamp(&key, object) } else { Value::clone(&store.put(&key, object)) };
    Ok((if old.is_some() { 200 } else { 201 }, stored))
}

fn carry_over(object: &mut Value, previous: &Value, path: &[&str]) {
    match path.iter().fold(previous, |value, step| &value[step]) {
        Value::Null => object.unset(path),
        kept => object.set(path, kept.clone()),
    }
}

fn check_identity(target: &Target, object: &mut Value) -> Result<()> {
    let mismatch = |what: &str, given: &str, expected: &str| {
        Err(ApiError::new(
            400,
            format!("the {what} of the object ({given}) does not match the URL ({expected})"),
        ))
    };
    for (field, expected) in [("apiVersion", &target.resource.api_version), ("kind", &target.resource.kind)] {
        if let Some(given) = object[field].as_str().filter(|given| given != expected) {
            return mismatch(field, given, expected);
        }
        object.set(&[field], expected.as_str());
    }
    if object.name() != target.name {
        return mismatch("name", object.name(), &target.name);
    }
    if target.resource.namespaced && !["", target.namespace.as_str()].contains(&object.namespace()) {
        return mismatch("namespace", object.namespace(), &target.namespace);
    }
    Ok(())
}

fn check_namespace(store: &Store, key: &Key) -> Result<()> {
    let namespace = key.namespace();
    if !namespace.is_empty() && existing(store, &Key::new(NAMESPACES, "", namespace))?.is_deleting() {
        let why =
            format!("unable to create new content in namespace {namespace} because it is being terminated");
        return Err(ApiError::about(403, key, &format!("is forbidden: {why}")));
    }
    Ok(())
}

/// Refuses unless the `uid` and `resourceVersion` of `expected`, where given, are those of `object`.
fn check_preconditions(key: &Key, object: &Value, expected: &Value) -> Result<()> {
    let differs =
        |field: &str| !expected[field].text().is_empty() && expected[field] != object["metadata"][field];
    if differs("uid") {
        let why = format!("Precondition failed: UID in precondition: {}", expected["uid"].text());
        return Err(ApiError::conflict(key, &format!("{why}, UID in object meta: {}", object.uid())));
    }
    if differs("resourceVersion") {
        let why =
            "the object has been modified; please apply your changes to the latest version and try again";
        return Err(ApiError::conflict(key, why));
    }
    Ok(())
}

pub fn existing(store: &Store, key: &Key) -> Result<Value> {
    store.get(key).map(|it| Value::clone(&it)).ok_or_else(|| ApiError::not_found(key))
}

/// Gives the object if it lingers, and otherwise a status.
pub fn delete(store: &mut Store, request: &Request, target: &Target) -> Result<Value> {
    let (key, options) = (target.key(), request.delete_options());
    let object = existing(store, &key)?;
    check_preconditions(&key, &object, &options["preconditions"])?;
    if key.resource() == NAMESPACES && matches!(key.name(), "default" | "kube-system" | "kube-public") {
        return Err(ApiError::about(403, &key, "is forbidden: this namespace may not be deleted"));
    }
    webhooks::admit_deletion(&key, &object).map_err(|why| ApiError::new(422, why))?;
    if !request.is_dry_run() {
        store.delete(&key, options["gracePeriodSeconds"].as_u64().or(request.number("gracePeriodSeconds")?));
    }
    Ok(existing(store, &key).unwrap_or_else(|_| if key.resource() == PODS { object } else { success() }))
}
