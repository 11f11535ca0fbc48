//! Whether a write would change a live object.

use khost_host::Value;
use serde_json::Map;

use crate::kube::manifest::{items, text};
use crate::kube::objects::MANAGER;

/// Paths in a change's detail go no deeper, so that they stay short.
const DEEPEST_PATH: usize = 4;
const MOST_PATHS_SHOWN: usize = 3;
/// Changed by every write, or by none that khost makes.
const BOOKKEEPING: [&str; 3] = ["metadata.resourceVersion", "metadata.generation", "metadata.managedFields"];

/// The server's record of khost's last apply.
pub fn last_apply(live: &Value) -> Option<&Value> {
    items(&live["metadata"]["managedFields"]).iter().find(|entry| {
        entry["manager"] == MANAGER && entry["operation"] == "Apply" && text(&entry["subresource"]).is_empty()
    })
}

/// True only if applying would surely change nothing: every wanted field has its value, and khost owns
/// exactly those fields, so none is left to remove. False means that the server has to be asked.
pub fn is_applied(wanted: &Value, live: &Value) -> bool {
    let record = last_apply(live);
    if record.is_some_and(|record| record["apiVersion"] != wanted["apiVersion"]) {
        return false;
    }
    // What identifies an object has no owner.
    let mut wanted = wanted.as_object().cloned().unwrap_or_default();
    wanted.retain(|key, value| match (key.as_str(), value) {
        ("metadata", Value::Object(metadata)) => {
            metadata.retain(|key, _| key != "name" && key != "namespace");
            !metadata.is_empty()
        }
        (key, _) => key != "apiVersion" && key != "kind",
    });
    same_fields(&wanted, live, record.map_or(&Value::Null, |record| &record["fieldsV1"]))
}

/// The entries of a node of the record: `f:NAME`, `k:{KEY}` or `v:VALUE`.
fn members(owned: &Value) -> impl Iterator<Item = (&String, &Value)> {
    owned.as_object().into_iter().flatten().filter(|(key, _)| *key != ".")
}

fn same(wanted: &Value, live: &Value, owned: &Value) -> bool {
    match wanted {
        Value::Null => live.is_null(),
        _ if owned.is_null() => false,
        _ if members(owned).next().is_none() => wanted == live,
        Value::Object(fields) => same_fields(fields, live, owned),
        Value::Array(wanted) => same_items(wanted, items(live), owned),
        _ => false,
    }
}

fn same_fields(wanted: &Map<String, Value>, live: &Value, owned: &Value) -> bool {
    members(owned).all(|(key, _)| key.strip_prefix("f:").is_some_and(|name| wanted.contains_key(name)))
        && wanted.iter().all(|(name, value)| same(value, &live[name], &owned[format!("f:{name}")]))
}

/// Others may own further items of the list. Those that khost owns must be the wanted ones, in order.
fn same_items(wanted: &[Value], live: &[Value], owned: &Value) -> bool {
    let keys: Vec<(Value, &Value)> = members(owned)
        .map(|(key, node)| {
            (key.get(2..).and_then(|key| serde_json::from_str(key).ok()).unwrap_or_default(), node)
        })
        .collect();
    let identifies = |key: &Value, item: &Value| match key {
        Value::Object(fields) => fields.iter().all(|(name, value)| item[name] == *value),
        value => value == item,
    };
    let ours: Vec<(&Value, &Value)> = live
        .iter()
        .filter_map(|item| Some((item, keys.iter().find(|(key, _)| identifies(key, item))?.1)))
        .collect();
    keys.len() == wanted.len()
        && ours.len() == wanted.len()
        && wanted.iter().zip(ours).all(|(wanted, (live, owned))| same(wanted, live, owned))
}

/// True only if this merge patch would surely change nothing.
pub fn is_merged(patch: &Value, live: &Value) -> bool {
    match patch {
        Value::Object(fields) if live.is_object() => {
            fields.iter().all(|(name, value)| is_merged(value, &live[name]))
        }
        _ => patch == live,
    }
}

/// The paths at which the result of a dry run differs from the live object. They hold keys, and never values.
pub fn differences(live: &Value, result: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    collect_differences(live, result, "", 0, &mut paths);
    let owned = |object| last_apply(object).map(|record| &record["fieldsV1"]);
    if paths.is_empty() && owned(live) != owned(result) {
        paths.push("field ownership".to_owned());
    }
    paths
}

fn collect_differences(old: &Value, new: &Value, path: &str, depth: usize, paths: &mut Vec<String>) {
    if old == new || BOOKKEEPING.contains(&path) {
        return;
    }
    match (old, new) {
        (Value::Object(before), Value::Object(after)) if depth < DEEPEST_PATH => {
            for key in before.keys().chain(after.keys().filter(|key| !before.contains_key(*key))) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                collect_differences(&old[key], &new[key], &path, depth + 1, paths);
            }
        }
        _ => paths.push(path.to_owned()),
    }
}

pub fn summary(paths: &[String]) -> String {
    match paths.split_at_checked(MOST_PATHS_SHOWN) {
        Some((shown, more)) if !more.is_empty() => format!("{} and {} more", shown.join(", "), more.len()),
        _ => paths.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(spec: Value) -> Value {
        json!({ "apiVersion": "v1", "kind": "A", "metadata": { "name": "a" }, "spec": spec })
    }

    #[test]
    fn only_an_exact_match_of_values_and_ownership_counts_as_applied() {
        let item = json!({ ".": {}, "f:name": {}, "f:value": {} });
        let fields = json!({ "f:spec": { "f:args": {}, "f:env": { r#"k:{"name":"a"}"#: item, r#"k:{"name":"b"}"#: item } } });
        let (a, b) = (json!({ "name": "a", "value": "1" }), json!({ "name": "b", "value": "2" }));
        let mut live =
            object(json!({ "args": ["x"], "env": [a, { "name": "injected" }, b], "defaulted": true }));
        live["metadata"]["managedFields"] =
            json!([{ "manager": "khost", "operation": "Apply", "apiVersion": "v1", "fieldsV1": fields }]);

        assert!(is_applied(&object(json!({ "args": ["x"], "env": [a, b], "unset": null })), &live));
        for spec in [
            json!({ "args": ["y"], "env": [a, b] }),
            json!({ "env": [a, b] }),
            json!({ "args": ["x"], "env": [a] }),
            json!({ "args": ["x"], "env": [b, a] }),
            json!({ "args": ["x"], "env": [a, { "name": "b" }] }),
            json!({ "args": ["x"], "env": [a, b], "defaulted": true }),
        ] {
            assert!(!is_applied(&object(spec.clone()), &live), "{spec}");
        }
    }
}
