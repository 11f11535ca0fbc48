//! Reading and editing Kubernetes objects as JSON, whatever shape a client gave them.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::world::{Millis, timestamp};

/// Absent or mistyped parts read as empty.
pub trait Object {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn uid(&self) -> &str;
    fn labels(&self) -> &Value;
    fn annotation(&self, name: &str) -> Option<&str>;
    fn is_deleting(&self) -> bool;
    fn condition(&self, kind: &str) -> &Value;
    /// Whether the condition of this kind is `True`.
    fn is(&self, kind: &str) -> bool;
    /// The reference to the object's first owner.
    fn owner(&self) -> &Value;
    fn has_finalizer(&self, name: &str) -> bool;

    /// Sets the value at `path`, replacing anything on the way that is not a map.
    fn set(&mut self, path: &[&str], value: impl Into<Value>);
    fn unset(&mut self, path: &[&str]);
    /// Keeps the time of the last transition unless the status changes.
    fn set_condition(&mut self, kind: &str, status: &str, reason: &str, message: &str, now: Millis);
    fn set_finalizer(&mut self, name: &str, wanted: bool);
    fn set_owner(&mut self, owner: &Value);
}

impl Object for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn labels(&self) -> &Value {
        &self["metadata"]["labels"]
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self["metadata"]["annotations"][name].as_str()
    }

    fn is_deleting(&self) -> bool {
        self["metadata"]["deletionTimestamp"].is_string()
    }

    fn condition(&self, kind: &str) -> &Value {
        self["status"]["conditions"].items().iter().find(|it| it["type"] == kind).unwrap_or(&Value::Null)
    }

    fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    fn owner(&self) -> &Value {
        &self["metadata"]["ownerReferences"][0]
    }

    fn has_finalizer(&self, name: &str) -> bool {
        self["metadata"]["finalizers"].items().iter().any(|it| it == name)
    }

    fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        let Some((step, rest)) = path.split_first() else { return *self = value.into() };
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        self[*step].set(rest, value);
    }

    fn unset(&mut self, path: &[&str]) {
        match (self.as_object_mut(), path) {
            (Some(map), [last]) => drop(map.shift_remove(*last)),
            (Some(map), [step, rest @ ..]) => map.get_mut(*step).into_iter().for_each(|it| it.unset(rest)),
            _ => {}
        }
    }

    fn set_condition(&mut self, kind: &str, status: &str, reason: &str, message: &str, now: Millis) {
        let mut conditions = self["status"]["conditions"].items().to_vec();
        let index = conditions.iter().position(|it| it["type"] == kind).unwrap_or_else(|| {
            conditions.push(json!({ "type": kind }));
            conditions.len() - 1
        });
        let condition = &mut conditions[index];
        if condition["status"] != status {
            condition.set(&["lastTransitionTime"], timestamp(now));
        }
        json_patch::merge(condition, &json!({ "status": status, "reason": reason, "message": message }));
        self.set(&["status", "conditions"], conditions);
    }

    fn set_finalizer(&mut self, name: &str, wanted: bool) {
        if self.has_finalizer(name) != wanted {
            let others = self["metadata"]["finalizers"].items().iter().filter(|it| *it != name).cloned();
            let finalizers: Vec<Value> = others.chain(wanted.then(|| name.into())).collect();
            self.set(&["metadata", "finalizers"], finalizers);
        }
    }

    fn set_owner(&mut self, owner: &Value) {
        let reference = json!({
            "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(), "uid": owner.uid(),
            "controller": true,
        });
        self.set(&["metadata", "ownerReferences"], vec![reference]);
    }
}

/// An object with only its type and name, and then the top-level fields of `rest`.
pub fn new(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let mut object = json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } });
    json_patch::merge(&mut object, &rest);
    object
}

/// A condition's status.
pub fn truth(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}

pub fn is_finished(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

/// Ten hexadecimal digits that stand for `value`, whatever the order of its keys.
pub fn digest(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    format!("{:x}", md5::compute(sorted.to_string()))[..10].into()
}

pub fn random_hex(digits: usize) -> String {
    (0..digits).map(|_| fastrand::digit(16)).collect()
}

/// The pairs of a list such as `a=b,c=d`.
pub fn pairs<'a>(list: impl IntoIterator<Item = &'a str>) -> BTreeMap<String, String> {
    let split = list.into_iter().filter(|it| !it.is_empty()).map(|it| it.split_once('=').unwrap_or((it, "")));
    split.map(|(key, value)| (key.into(), value.into())).collect()
}

/// The documents of a YAML text, with numbers read as Go's parser reads them.
pub fn parse_yaml(text: &str) -> Result<Vec<Value>, String> {
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| error.to_string())?;
    Ok(documents.into_iter().filter(|it| !it.is_null()).collect())
}

/// A YAML text that must be one map, or empty.
pub fn parse_yaml_map(text: &str) -> Result<Value, String> {
    let document = parse_yaml(text)?.into_iter().next().unwrap_or_else(|| json!({}));
    document.is_object().then_some(document).ok_or_else(|| "yaml: the document is not a map".into())
}
