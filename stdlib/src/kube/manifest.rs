//! Objects as people write them: unpacked, checked and tidied, with no cluster needed.

use std::collections::HashSet;

use data_encoding::BASE64;
use khost_host::{Call, Error, Result, Value, unknown, yaml};

use super::discovery::{group_of, segment};

/// Set by the server, and present in an exported object.
const SERVER_FIELDS: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Masking takes many times a value's size in memory, and Helm keeps whole releases in Secrets.
const LONGEST_MASKED: usize = 16 << 10;

/// Empty for anything but text.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty for anything but a list.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// `namespace/name`, or the name alone.
pub(crate) fn key_of(object: &Value) -> String {
    match text(&object["metadata"]["namespace"]) {
        "" => name_of(object).to_owned(),
        namespace => format!("{namespace}/{}", name_of(object)),
    }
}

pub(super) fn label_of(object: &Value) -> String {
    format!("{} {}", text(&object["kind"]), key_of(object))
}

/// A live object as a script gets it: without bookkeeping, and with a Secret's values masked from now on.
pub(super) fn for_script(call: &Call, mut object: Value) -> Value {
    if is_secret(&object) {
        // What a script decodes from these is masked in turn. kubectl keeps a copy of them in the annotation.
        let values = object["data"].as_object().into_iter().flat_map(|data| data.values());
        let values = values.chain([&object["metadata"]["annotations"][LAST_APPLIED]]).map(text);
        values.filter(|value| value.len() <= LONGEST_MASKED).for_each(|value| call.redactor().add(value));
    }
    object
        .get_mut("metadata")
        .and_then(Value::as_object_mut)
        .map(|metadata| metadata.shift_remove("managedFields"));
    object
}

/// The objects in YAML text, a map, or a list of either.
pub(super) fn read(subject: &str, given: Value) -> Result<Vec<Value>> {
    let mut found = Found::default();
    found.add("manifests", given);
    found.finish(subject)
}

#[derive(Default)]
pub(super) struct Found {
    objects: Vec<Value>,
    pub problems: Vec<String>,
    /// Whether a placeholder stands where whole objects will be.
    incomplete: bool,
}

impl Found {
    pub fn add(&mut self, place: &str, given: Value) {
        match given {
            Value::String(text) => match yaml::documents(&text) {
                Ok(documents) => {
                    let several = documents.len() > 1;
                    for (index, document) in documents.into_iter().enumerate() {
                        let number =
                            if several { format!(", document {}", index + 1) } else { String::new() };
                        self.add_document(&format!("{place}{number}"), document);
                    }
                }
                Err(_) if unknown::in_text(&text) => self.incomplete = true,
                Err(error) => {
                    let remedy =
                        error.remedy.as_ref().map(|remedy| format!(" ({remedy})")).unwrap_or_default();
                    self.problems.push(format!("{place}: {error}{remedy}"));
                }
            },
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.add(&format!("{place}[{index}]"), item);
                }
            }
            // Read as no objects, a value that is missing by mistake would prune the whole inventory.
            Value::Null => self.problems.push(format!("{place}: expected manifests, and got nothing")),
            other => self.add_document(place, other),
        }
    }

    fn add_document(&mut self, place: &str, mut document: Value) {
        let is_list = document["kind"] == "List"
            || (text(&document["kind"]).ends_with("List") && document["items"].is_array());
        if is_list {
            document = document["items"].take();
        }
        match document {
            Value::Null => {}
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.add_document(&format!("{place}, item {}", index + 1), item);
                }
            }
            // Lua has one spelling for an empty list and an empty map.
            Value::Object(map) if map.is_empty() => {}
            Value::Object(_) => {
                let problems = problems_of(&document);
                if problems.is_empty() {
                    self.objects.push(document);
                } else if unknown::within(&document["metadata"]) || unknown::within(&document["data"]) {
                    self.incomplete = true;
                } else {
                    self.problems.extend(problems.iter().map(|problem| format!("{place}: {problem}")));
                }
            }
            Value::String(text) if unknown::in_text(&text) => self.incomplete = true,
            _ => self.problems.push(format!(
                "{place}: expected an object with apiVersion and kind (files and URLs are read by read_manifests)"
            )),
        }
    }

    pub fn finish(mut self, subject: &str) -> Result<Vec<Value>> {
        self.problems.extend(repeats(self.objects.iter()));
        Error::unless_empty(subject, &self.problems)?;
        if self.incomplete {
            return Err(Error::deferred(format!("{subject} of manifests that are not known yet")));
        }
        Ok(self.objects)
    }
}

pub(super) fn repeats<'a>(objects: impl Iterator<Item = &'a Value>) -> Vec<String> {
    let mut seen = HashSet::new();
    let repeated = objects.filter(|object| {
        !unknown::in_text(&key_of(object))
            && !seen.insert((group_of(text(&object["apiVersion"])), label_of(object)))
    });
    repeated.map(|object| format!("{} is given twice", label_of(object))).collect()
}

fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// None quotes a value that may be secret.
fn problems_of(object: &Value) -> Vec<String> {
    let metadata = &object["metadata"];
    let mut problems = Vec::new();
    for (path, value, required) in [
        ("apiVersion", &object["apiVersion"], true),
        ("kind", &object["kind"], true),
        ("metadata.name", &metadata["name"], true),
        ("metadata.namespace", &metadata["namespace"], false),
    ] {
        match value {
            Value::Null if required => problems.push(format!("{path} is missing")),
            Value::String(text) if text.is_empty() && required => problems.push(format!("{path} is empty")),
            Value::String(name) if path.contains('.') && !name.is_empty() && !unknown::in_text(name) => {
                problems.extend(segment(name).err().map(|error| format!("{path}: {error}")));
            }
            Value::Null | Value::String(_) => {}
            _ => problems.push(format!("{path} must be text; put it in quotes")),
        }
    }
    let mut maps =
        vec![("metadata.labels", &metadata["labels"]), ("metadata.annotations", &metadata["annotations"])];
    if is_secret(object) {
        maps.extend([("data", &object["data"]), ("stringData", &object["stringData"])]);
    }
    for (path, map) in maps {
        match map {
            Value::Object(map) => {
                let wrong = map.iter().filter(|(_, value)| !value.is_string() && !value.is_null());
                problems.extend(wrong.map(|(key, _)| format!("{path}.{key} must be text; put it in quotes")));
            }
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            _ => problems.push(format!("{path} must be a map")),
        }
    }
    problems
}

/// Brings a checked object into the form in which the server stores it.
pub(super) fn tidy(object: &mut Value) {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, value| {
            let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty) || *value == "";
            !is_empty && !SERVER_FIELDS.contains(&key.as_str())
        });
    }
    // Applied as it is, a key that is later dropped from `stringData` would stay in `data` for ever.
    if is_secret(object)
        && let Some(Value::Object(plain)) =
            object.as_object_mut().and_then(|fields| fields.shift_remove("stringData"))
    {
        if !object["data"].is_object() {
            object["data"] = serde_json::json!({});
        }
        for (key, value) in plain {
            object["data"][key] =
                if unknown::within(&value) { value } else { BASE64.encode(text(&value).as_bytes()).into() };
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_are_unpacked_and_empty_documents_skipped() {
        let yaml = "---\n# none\n---\napiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: A, metadata: {name: a}}\n";
        let given =
            json!([yaml, [{ "apiVersion": "v1", "kind": "AllowList", "metadata": { "name": "b" } }], ""]);
        let labels: Vec<_> = read("test", given).unwrap().iter().map(label_of).collect();
        assert_eq!(labels, ["A a", "AllowList b"]);
    }

    #[test]
    fn all_problems_are_reported_together_and_quote_no_secret() {
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "s" }, "stringData": { "pin": 987654 } });
        let twice = |version| json!({ "apiVersion": version, "kind": "A", "metadata": { "name": "a" } });
        let given = json!([{ "kind": "A", "metadata": 3 }, secret, twice("g.io/v1"), twice("g.io/v2"), "app.yaml", null]);
        let message = read("test", given).unwrap_err().message;
        for expected in [
            "manifests[0]: apiVersion is missing",
            "manifests[0]: metadata.name is missing",
            "manifests[1]: stringData.pin must be text",
            "A a is given twice",
            "manifests[4]: expected an object",
            "manifests[5]: expected manifests",
        ] {
            assert!(message.contains(expected), "{message}");
        }
        assert!(!message.contains("987654"));
    }
}
