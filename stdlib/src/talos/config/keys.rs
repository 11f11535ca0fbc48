//! Reads a document as Talos does: an unknown key is an error, and a field's type decides what a word means.

use std::sync::LazyLock;

use khost_host::yaml::{self, Node};
use khost_host::{Error, Result, Value, did_you_mean, unknown};
use serde_json::{Map, json};

pub const DIRECTIVE: &str = "$patch";

/// A type here is a piece of this table.
static TYPES: LazyLock<Value> = LazyLock::new(|| {
    let mut types = yaml::from_str(include_str!("keys.yaml")).expect("the table is YAML");
    for keys in types["kinds"].as_object_mut().into_iter().flat_map(Map::values_mut) {
        let names = keys.as_array().into_iter().flatten().filter_map(Value::as_str);
        *keys = names.chain(["apiVersion", "kind"]).map(|name| (name, "any")).collect();
    }
    types
});

/// The type of the document of this kind. The main document has no kind.
pub fn type_of(kind: Option<&str>) -> &'static Value {
    kind.map_or(&TYPES["main"], |kind| &TYPES["kinds"][kind])
}

/// The type of what is under a key, or null for a key that is unknown.
pub fn entry<'a>(parent: &'a Value, key: &str) -> &'a Value {
    if parent == "any" { parent } else { parent.get("*").unwrap_or(&parent[key]) }
}

/// Whether its keys are fixed, so that one which is absent is merely unset.
pub fn is_record(of: &Value) -> bool {
    of.is_object() && of.get("*").is_none()
}

pub fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

pub fn read_config(text: &str) -> Result<Vec<Value>> {
    let mut problems = Vec::new();
    let documents =
        Node::read_all(text)?.into_iter().map(|node| read_document(node, &mut problems)).collect();
    Error::unless_empty("it is not a machine config", &problems).map(|()| documents)
}

pub fn read_document(node: Node, problems: &mut Vec<String>) -> Value {
    let Node::Map(entries) = &node else {
        problems.push(
            "expected a map with `machine`, `cluster` or `kind`, or a list of JSON6902 operations".to_owned(),
        );
        return Value::Null;
    };
    let text = |name: &str| {
        entries.iter().find_map(|entry| match entry {
            (key, Node::Text(text)) if key == name => Some(text.clone()),
            _ => None,
        })
    };
    let kind = text("kind");
    let of = type_of(kind.as_deref());
    match &kind {
        Some(kind) if of.is_null() => {
            problems
                .push(format!("`{kind}` is not a kind of document; {}", suggestion(kind, &TYPES["kinds"])));
            return Value::Null;
        }
        Some(kind) if text("apiVersion").as_deref() != Some("v1alpha1") => {
            problems.push(format!("{kind}: it needs `apiVersion: v1alpha1`"));
        }
        _ => {}
    }
    read(node, of, &kind.unwrap_or_default(), problems)
}

/// YAML 1.2, in which `off` and `yes` are text.
pub fn untyped(node: Node) -> Value {
    node.into_value(&|value, written| match value {
        Value::Bool(flag) if !written.eq_ignore_ascii_case(&flag.to_string()) => written.into(),
        value => value,
    })
}

fn suggestion(word: &str, choices: &Value) -> String {
    did_you_mean(word, choices.as_object().into_iter().flat_map(Map::keys).map(String::as_str))
}

fn read(node: Node, of: &Value, path: &str, problems: &mut Vec<String>) -> Value {
    let is_text = of == "text" || of == "argument";
    match node {
        Node::Map(entries) if entries.iter().any(|(key, _)| key == DIRECTIVE) => {
            let directive = untyped(Node::Map(entries));
            if directive[DIRECTIVE] != "delete" {
                problems.push(format!("{path}: `delete` is the only {DIRECTIVE}; to replace, delete in one patch and set in the next"));
            }
            directive
        }
        node if of == "any" => untyped(node),
        Node::Null if is_text => json!(""),
        Node::Null => Value::Null,
        Node::Text(text) if is_text || unknown::in_text(&text) => text.into(),
        Node::Bare { written, .. } if is_text => written.into(),
        Node::Bare { value: flag @ Value::Bool(_), .. } if of == "flag" => flag,
        Node::Bare { value, .. } if of == "number" && value.is_u64() => value,
        Node::List(items) if of.is_array() || of == "argument" => {
            let of = of.get(0).unwrap_or(of);
            let items = items.into_iter().enumerate().filter(|(_, item)| *item != Node::Null);
            items.map(|(index, item)| read(item, of, &format!("{path}[{index}]"), problems)).collect()
        }
        Node::Map(entries) if of.is_object() => {
            let mut map = Map::new();
            for (key, item) in entries {
                let (inner, path) = (entry(of, &key), join(path, &key));
                if inner.is_null() {
                    problems.push(format!("{path}: unknown key; {}", suggestion(&key, of)));
                } else if !(item == Node::Null && is_record(of)) {
                    map.insert(key, read(item, inner, &path, problems));
                }
            }
            map.into()
        }
        _ => {
            let expected = match of {
                Value::Array(_) => "a list",
                Value::Object(_) => "a map",
                _ if of == "flag" => "true or false",
                _ if of == "number" => "a whole number",
                _ => "text",
            };
            problems.push(format!("{path}: expected {expected}"));
            Value::Null
        }
    }
}
