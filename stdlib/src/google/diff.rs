//! How a live cluster or pool differs from the wanted one, as the fields of an update mask.

use std::collections::{BTreeMap, HashMap, HashSet};

use ipnet::IpNet;
use khost_host::Value;
use serde_json::json;

use super::failure::{items, text};
use super::target::{annotations, below_project};

pub(super) const PROTECT: &str = "khost/protect";
pub(super) const VERSION: &str = "bareMetalVersion";
const ANNOTATIONS: &str = "annotations";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    Free,
    Fixed,
    /// Fixed, and its project may come back as a number.
    FixedName,
    /// Ranges that can only be widened.
    Growing,
    Machines,
    /// Machines that hold etcd.
    Voters,
    /// Labels, taints or annotations, to which others add. An annotation lists the keys that khost set.
    Shared,
}

#[derive(Clone)]
pub(super) struct Field {
    pub path: String,
    /// Its name in scripts.
    pub key: &'static str,
    rule: Rule,
}

pub(super) struct Wanted {
    /// Null stands for what is left as it is.
    pub body: Value,
    pub fields: Vec<Field>,
    /// khost's own annotations. An empty one is removed.
    pub marks: BTreeMap<String, String>,
}

pub(super) struct Edit {
    pub field: Field,
    value: Value,
}

#[derive(Default)]
pub(super) struct Diff {
    pub edits: Vec<Edit>,
    /// Differences that no update can remove.
    pub refusals: Vec<String>,
    /// The addresses of machines that the edits take away.
    pub leaving: Vec<String>,
    /// An update that has to precede the edits.
    first: Option<Edit>,
}

pub(super) fn field(path: impl Into<String>, key: &'static str, rule: Rule) -> Field {
    Field { path: path.into(), key, rule }
}

pub(super) fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, key| &value[key])
}

fn set(body: &mut Value, path: &str, value: Value) {
    *path.split('.').fold(body, |body, key| &mut body[key]) = value;
}

pub(super) fn addresses(machines: &Value) -> impl Iterator<Item = &str> {
    items(machines).iter().map(|machine| text(&machine["nodeIp"]))
}

/// What Google leaves out of its answers.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        Value::Bool(true) | Value::Number(_) => false,
    }
}

fn drop_blanks(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_blanks),
        Value::Object(map) => map.retain(|key, item| {
            // A label may well be empty.
            if key != "labels" && key != ANNOTATIONS {
                drop_blanks(item);
            }
            !is_blank(item)
        }),
        _ => {}
    }
}

/// Order does not count, nor do keys that only the live value has.
fn agrees(wanted: &Value, live: &Value) -> bool {
    match wanted {
        Value::Object(map) => map.iter().all(|(key, item)| agrees(item, &live[key])),
        Value::Array(all) => {
            let live = items(live);
            all.iter().all(|item| live.iter().any(|other| agrees(item, other)))
                && live.iter().all(|other| all.iter().any(|item| agrees(item, other)))
        }
        _ => wanted == live || is_blank(wanted) && is_blank(live),
    }
}

/// The entries of a map, or of a list of taints, by what tells them apart.
fn entries(value: &Value) -> BTreeMap<String, Value> {
    if let Value::Object(map) = value {
        return map.clone().into_iter().collect();
    }
    let entry = |taint: &Value| {
        let [key, value, effect] = ["key", "value", "effect"].map(|part| text(&taint[part]));
        (format!("{key}:{effect}"), json!({ "key": key, "value": value, "effect": effect }))
    };
    items(value).iter().map(entry).collect()
}

fn record_of(field: &Field) -> String {
    format!("khost/set-{}", field.key)
}

impl Wanted {
    /// The marks, and the lists of keys that khost sets.
    fn own_annotations(&self) -> impl Iterator<Item = (String, String)> {
        let shared = self.fields.iter().filter(|field| field.rule == Rule::Shared);
        let keys = |field: &Field| Vec::from_iter(entries(at(&self.body, &field.path)).into_keys()).join(",");
        self.marks.clone().into_iter().chain(shared.map(move |field| (record_of(field), keys(field))))
    }

    pub fn creation(&self) -> Value {
        let mut body = self.body.clone();
        for (key, value) in self.own_annotations().filter(|(_, value)| !value.is_empty()) {
            body[ANNOTATIONS][key] = value.into();
        }
        drop_blanks(&mut body);
        body
    }

    pub fn diff(&self, live: &Value) -> Diff {
        let mut diff = Diff::default();
        for field in &self.fields {
            let (wanted, found) = (at(&self.body, &field.path), at(live, &field.path));
            match field.rule {
                _ if wanted.is_null() => {}
                Rule::Shared => diff.edits.extend(self.merged(field, live)),
                Rule::Machines | Rule::Voters => diff.machines(field, wanted, found),
                Rule::FixedName if below_project(text(wanted)) == below_project(text(found)) => {}
                _ if agrees(wanted, found) => {}
                Rule::Fixed | Rule::FixedName => diff.refuse(field.key, "cannot be changed", found, wanted),
                Rule::Growing if !covers(wanted, found) => {
                    diff.refuse(field.key, "can only grow", found, wanted)
                }
                Rule::Free | Rule::Growing => {
                    diff.edits.push(Edit { field: field.clone(), value: wanted.clone() })
                }
            }
        }
        diff
    }

    /// The live entries, less those that khost set before, with the wanted ones; nothing if that is no change.
    fn merged(&self, field: &Field, live: &Value) -> Option<Edit> {
        let (wanted, found) = (at(&self.body, &field.path), entries(at(live, &field.path)));
        let mut merged = found.clone();
        for key in annotations(live).get(&record_of(field)).iter().flat_map(|keys| keys.split(',')) {
            merged.remove(key);
        }
        merged.extend(entries(wanted));
        for (key, value) in self.own_annotations().filter(|_| field.path == ANNOTATIONS) {
            match value.as_str() {
                "" => merged.remove(&key),
                _ => merged.insert(key, value.into()),
            };
        }
        (merged != found).then(|| Edit {
            field: field.clone(),
            value: if wanted.is_array() {
                merged.into_values().collect()
            } else {
                merged.into_iter().collect()
            },
        })
    }
}

fn covers(wanted: &Value, found: &Value) -> bool {
    let ranges = |list| items(list).iter().filter_map(|range| text(range).parse::<IpNet>().ok());
    ranges(found).all(|old| ranges(wanted).any(|new| new.contains(&old)))
}

impl Diff {
    pub fn refuse(&mut self, key: &str, why: &str, found: &Value, wanted: &Value) {
        let found = if found.is_null() { "unset".to_owned() } else { found.to_string() };
        self.refusals
            .push(format!("{key}: it {why} on a live cluster; it is {found}, and {wanted} was asked for"));
    }

    fn machines(&mut self, field: &Field, wanted: &Value, found: &Value) {
        // A machine that stays keeps what others have set on it.
        let live: HashMap<&str, &Value> = addresses(found).zip(items(found)).collect();
        let kept: Vec<&Value> = addresses(wanted).filter_map(|address| live.get(address).copied()).collect();
        let staying: HashSet<&str> = addresses(wanted).collect();
        let (joins, leaves) = (kept.len() < staying.len(), kept.len() < live.len());
        self.leaving.extend(addresses(found).filter(|address| !staying.contains(address)).map(Into::into));
        if field.rule == Rule::Voters && joins && leaves {
            if kept.len() * 2 <= live.len() {
                let problem =
                    "most machines must stay while others are replaced; add first, or replace one at a time";
                self.refusals.push(format!("{}: {problem}", field.key));
            }
            // Google replaces a control plane machine only as a removal and then an addition.
            self.first = Some(Edit { field: field.clone(), value: kept.into_iter().cloned().collect() });
        }
        if joins || leaves {
            let all = addresses(wanted)
                .zip(items(wanted))
                .map(|(address, new)| live.get(address).copied().unwrap_or(new));
            self.edits.push(Edit { field: field.clone(), value: all.cloned().collect() });
        }
    }

    /// The mask and body of the next update. An upgrade goes alone, and last.
    pub fn next_update(&self) -> (String, Value) {
        let alone = self.edits.len() == 1;
        let edits: Vec<&Edit> = match &self.first {
            Some(first) => vec![first],
            None => self.edits.iter().filter(|edit| alone || edit.field.path != VERSION).collect(),
        };
        let mut body = json!({});
        for edit in &edits {
            set(&mut body, &edit.field.path, edit.value.clone());
        }
        drop_blanks(&mut body);
        (edits.iter().map(|edit| snake_case(&edit.field.path)).collect::<Vec<_>>().join(","), body)
    }
}

fn snake_case(path: &str) -> String {
    let letters = path.chars().flat_map(|it| it.is_ascii_uppercase().then_some('_').into_iter().chain([it]));
    letters.collect::<String>().to_lowercase()
}
