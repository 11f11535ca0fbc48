//! Talos's strategic merge: maps merge, lists are appended, and `$patch: delete` removes.

use khost_host::Value;

use super::keys::{self, DIRECTIVE, join};

const REPLACED: [&str; 5] = [
    "cluster.network.podSubnets",
    "cluster.network.serviceSubnets",
    "cluster.apiServer.auditPolicy",
    "NetworkRuleConfig.ingress",
    "NetworkRuleConfig.portSelector.ports",
];

/// Lists in which an item merges into the one that has the same value under the first of these keys that it has.
const KEYED: [(&str, &[&str]); 4] = [
    ("machine.network.interfaces", &["interface", "deviceSelector"]),
    ("machine.network.interfaces.vlans", &["vlanId"]),
    ("cluster.apiServer.admissionControl", &["name"]),
    ("ExtensionServiceConfig.configFiles", &["mountPath"]),
];

fn identity(document: &Value) -> [&Value; 2] {
    [&document["kind"], &document["name"]]
}

fn title(document: &Value) -> String {
    match identity(document).map(Value::as_str) {
        [Some(kind), Some(name)] => format!("the {kind} `{name}`"),
        [kind, _] => format!("the {} document", kind.unwrap_or("main")),
    }
}

pub fn apply(documents: &mut Vec<Value>, patches: Vec<Value>, problems: &mut Vec<String>) {
    for (index, patch) in patches.iter().enumerate() {
        if patches[..index].iter().any(|earlier| identity(earlier) == identity(patch)) {
            problems.push(format!("{} is in this patch twice", title(patch)));
        }
    }
    for mut patch in patches {
        let place = documents.iter().position(|document| identity(document) == identity(&patch));
        let kind = patch["kind"].as_str().map(str::to_owned);
        if is_deletion(&patch) {
            match place.filter(|_| kind.is_some()) {
                Some(place) => drop(documents.remove(place)),
                None => problems.push(format!(
                    "{} cannot be deleted: only one with a kind can, if it is there",
                    title(&patch)
                )),
            }
            continue;
        }
        let (of, path) = (keys::type_of(kind.as_deref()), kind.unwrap_or_default());
        delete(place.map(|place| &mut documents[place]), &mut patch, of, &path, problems);
        match place {
            Some(place) => merge(&mut documents[place], patch, &path, problems),
            None => documents.push(patch),
        }
    }
}

fn is_deletion(patch: &Value) -> bool {
    patch.get(DIRECTIVE).is_some()
}

fn holds_deletion(patch: &Value) -> bool {
    match patch {
        Value::Object(map) => is_deletion(patch) || map.values().any(holds_deletion),
        Value::Array(items) => items.iter().any(holds_deletion),
        _ => false,
    }
}

/// Carries out the patch's deletions and takes them out of it. True when they were all that it held.
fn delete(
    mut target: Option<&mut Value>,
    patch: &mut Value,
    of: &Value,
    path: &str,
    problems: &mut Vec<String>,
) -> bool {
    match patch {
        Value::Object(map) if !map.is_empty() => {
            map.retain(|key, inner| {
                let (path, parent) = (join(path, key), target.as_deref_mut().and_then(Value::as_object_mut));
                if !is_deletion(inner) {
                    let target = parent.and_then(|parent| parent.get_mut(key));
                    return !delete(target, inner, keys::entry(of, key), &path, problems);
                }
                if !parent.is_some_and(|parent| parent.shift_remove(key).is_some() || keys::is_record(of)) {
                    problems.push(format!("{path}: it is not there to be deleted"));
                }
                false
            });
            map.is_empty()
        }
        Value::Array(items) if !items.is_empty() => {
            items.retain(|item| {
                if is_deletion(item) {
                    if delete_item(target.as_deref_mut(), item).is_none() {
                        problems
                            .push(format!("{path}: no item matches the first key of the one to be deleted"));
                    }
                } else if holds_deletion(item) {
                    problems.push(format!(
                        "{path}: a key inside an item cannot be deleted; delete the item, and add it again"
                    ));
                }
                !is_deletion(item)
            });
            items.is_empty()
        }
        _ => false,
    }
}

fn delete_item(list: Option<&mut Value>, selector: &Value) -> Option<Value> {
    let (key, value) = selector.as_object()?.iter().find(|(key, _)| *key != DIRECTIVE)?;
    let items = list?.as_array_mut()?;
    let place = items.iter().position(|item| item.get(key) == Some(value))?;
    Some(items.remove(place))
}

fn merge(target: &mut Value, patch: Value, path: &str, problems: &mut Vec<String>) {
    match (target, patch) {
        (_, Value::Null) => {}
        (target, patch) if target.is_null() || REPLACED.contains(&path) => *target = patch,
        (Value::Object(map), Value::Object(patch)) => {
            for (key, inner) in patch {
                let path = join(path, &key);
                merge(map.entry(key).or_insert(Value::Null), inner, &path, problems);
            }
        }
        (Value::Array(items), Value::Array(patch)) => {
            let keys = KEYED.iter().find(|(list, _)| *list == path).map_or(&[][..], |(_, keys)| keys);
            for new in patch {
                let key = keys.iter().find(|key| new.get(key).is_some());
                match key.and_then(|key| items.iter_mut().find(|item| item[key] == new[key])) {
                    Some(item) => merge(item, new, path, problems),
                    None => items.push(new),
                }
            }
        }
        (target, patch) if std::mem::discriminant(target) != std::mem::discriminant(&patch) => {
            problems.push(format!("{path}: it has a value of another type; delete that in an earlier patch"));
        }
        // Talos cannot tell these from a value that was left out.
        (_, patch) if patch == "" || patch == 0 => {}
        (target, patch) => *target = patch,
    }
}
