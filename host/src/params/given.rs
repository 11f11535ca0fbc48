//! What the user gives: parameter files, then `--set`.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::param::{ANY, Kind, Param};
use super::{Spec, set, tfvars};
use crate::shape::Shape;
use crate::yaml::Node;
use crate::{Env, Error, Result, Value, files, merge};

/// No `Debug`, since it holds secrets.
#[derive(Clone)]
pub struct Given {
    /// A map, with paths resolved and no defaults.
    pub value: Value,
    /// The files that hold nothing at all, as after a failed export.
    pub empty_files: Vec<String>,
}

impl Given {
    /// Later files merge over earlier ones, and `sets` over them all. The file `-` is standard input.
    pub fn load(files: &[PathBuf], sets: &[String], spec: Option<&Spec>, env: &Env) -> Result<Self> {
        let root = spec.map_or(&ANY, |spec| &spec.root);
        let (mut failures, mut empty_files) = (Vec::new(), Vec::new());
        let mut from_files = json!({});
        for path in files {
            let layer = read(path).and_then(|(name, text)| {
                empty_files.extend(text.trim().is_empty().then(|| name.clone()));
                parse(path, &name, &text, root, env)
            });
            match layer {
                Ok(layer) => merge(&mut from_files, layer),
                Err(error) => failures.push(error),
            }
        }
        let mut value = from_files.clone();
        for assignment in sets {
            failures.extend(set::apply(assignment, &mut value, &from_files, root, env).err());
        }
        if failures.len() == 1 {
            return Err(failures.remove(0));
        }
        let problems: Vec<String> = failures.into_iter().map(|error| error.message).collect();
        Error::unless_empty("parameters", &problems).map(|()| Self { value, empty_files })
    }

    /// Takes up the `value` of an earlier run.
    pub fn from_value(value: Value) -> Self {
        Self { value: if value.is_null() { json!({}) } else { value }, empty_files: Vec::new() }
    }
}

/// A file's name in messages, and its text.
fn read(path: &Path) -> Result<(String, String)> {
    Ok(match path == Path::new("-") {
        true => ("standard input".to_owned(), files::read_text_from(std::io::stdin(), "standard input")?),
        false => (path.display().to_string(), files::read_text(path)?),
    })
}

fn parse(path: &Path, name: &str, text: &str, root: &Param, env: &Env) -> Result<Value> {
    let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
    let (node, quotes_all_text) = match ending.to_str() {
        Some("tfvars") => (tfvars::read(text), true),
        Some("json") => (read_json(text), true),
        _ => (Node::read(text), false),
    };
    // A pipe has no folder of its own.
    let folder = path.parent().filter(|_| path.is_file()).unwrap_or(Path::new(""));
    match node.map_err(|error| error.context(name))? {
        Node::Null => Ok(json!({})),
        Node::Map(entries) => {
            Ok(Reader { folder, env, quotes_all_text }.value(without_empty_headings(entries, root), root))
        }
        _ => Err(Error::invalid(format!("{name}: expected a map of parameters"))
            .remedy("write `key: value` lines; the name of a Terraform variables file must end in .tfvars")),
    }
}

fn read_json(text: &str) -> Result<Node> {
    if !text.trim().is_empty() {
        crate::json::check(text).map_err(|cause| match cause.is_data() {
            true => Error::invalid(cause.to_string()),
            false => Error::invalid(format!("not valid JSON: {cause}"))
                .remedy("JSON has no comments or trailing commas; a .yaml file may have both"),
        })?;
    }
    // JSON is YAML, whose reader also finds repeated keys and keeps the spelling of numbers.
    Node::read(text)
}

/// A heading whose lines are all commented out says nothing, and must not erase an earlier file's values.
fn without_empty_headings(entries: Vec<(String, Node)>, param: &Param) -> Node {
    let is_record = param.forms().iter().any(|form| !form.fields().is_empty());
    let kept = entries.into_iter().filter_map(|(key, node)| {
        let entry = param.entry(&key);
        match node {
            Node::Null if is_record && entry.takes_map() => None,
            Node::Map(entries) => Some((key, without_empty_headings(entries, entry))),
            node => Some((key, node)),
        }
    });
    Node::Map(kept.collect())
}

/// Reads what the user wrote in the light of what the parameter takes.
pub(super) struct Reader<'a> {
    /// Where relative paths start from.
    pub folder: &'a Path,
    pub env: &'a Env,
    /// Whether the format does, so that a bare `1.50` or `1e3` cannot be meant as text.
    pub quotes_all_text: bool,
}

impl Reader<'_> {
    pub fn value(&self, node: Node, param: &Param) -> Value {
        match node {
            Node::Null => Value::Null,
            Node::List(items) => {
                items.into_iter().map(|item| self.value(item, param.item().unwrap_or(&ANY))).collect()
            }
            Node::Map(entries) => {
                let entry = |(key, item): (String, Node)| {
                    let value = self.value(item, param.entry(&key));
                    (key, value)
                };
                entries.into_iter().map(entry).collect()
            }
            scalar if is_list_of_scalars(param) => self.value(Node::List(vec![scalar]), param),
            Node::Text(text) => self.text(text, param),
            Node::Bare { value, .. } if self.quotes_all_text && param.takes(|shape| *shape == Shape::Any) => {
                value
            }
            Node::Bare { value, written } => {
                typed(value, &written, param).unwrap_or_else(|| self.text(written, param))
            }
        }
    }

    fn text(&self, text: String, param: &Param) -> Value {
        let is_path = param.forms().iter().any(|form| matches!(form.kind, Kind::Path));
        let is_choice = param.takes(|shape| matches!(shape, Shape::Choice(words) if words.contains(&text)));
        if !is_path || is_choice || text.is_empty() || text.contains("://") || files::is_key_text(&text) {
            return text.into();
        }
        let path = self.folder.join(self.env.path(&text));
        std::path::absolute(&path).unwrap_or(path).to_string_lossy().into()
    }
}

/// Whether a lone scalar stands for a list of one.
pub(super) fn is_list_of_scalars(param: &Param) -> bool {
    matches!(&param.kind, Kind::List(item) if item.takes(|shape| shape.is_scalar()))
}

/// The number or boolean that an unquoted scalar stands for, unless it is meant as text.
fn typed(value: Value, written: &str, param: &Param) -> Option<Value> {
    let takes_any = param.takes(|shape| *shape == Shape::Any);
    let shown = value.to_string();
    if value.is_boolean() {
        let expected = param.takes(|shape| *shape == Shape::Bool);
        return (expected || takes_any && written.eq_ignore_ascii_case(&shown)).then_some(value);
    }
    let takes_fraction = param.takes(|shape| matches!(shape, Shape::Number { .. }));
    let takes_integer = param.takes(|shape| matches!(shape, Shape::Integer { .. } | Shape::IntegerChoice(_)));
    if takes_any || param.takes_text() {
        let expected = takes_any || takes_fraction || takes_integer && !value.is_f64();
        return (expected && written == shown).then_some(value);
    }
    // Leading zeros do not make a count octal.
    Some(written.parse::<i64>().map_or(value, Into::into))
}
