//! The parameter file that `khost init` prints.

use serde_json::json;

use super::param::{Kind, Param};
use crate::shape::Shape;
use crate::{Value, yaml};

const WIDTH: usize = 96;

pub(super) fn file(root: &Param, script: &str) -> String {
    let mut lines =
        comment(&format!("Parameters of {script}. Use them with: khost run {script} -f THIS_FILE"), "");
    for param in root.fields() {
        lines.push(String::new());
        lines.extend(entry(param));
    }
    lines.join("\n") + "\n"
}

/// The parameter's description, then its key and value: in effect if it is a default, else commented out.
fn entry(param: &Param) -> Vec<String> {
    let mut lines = comment(&description(param), "");
    let (setting, in_effect) = if let Kind::Record(fields) = &param.kind {
        let inner: Vec<String> = fields.iter().flat_map(entry).map(|line| format!("  {line}")).collect();
        let has_values = inner.iter().any(|line| !line.trim_start().starts_with('#'));
        let setting = std::iter::once(format!("{}:", param.name)).chain(inner).collect();
        (setting, has_values && (param.default.is_some() || param.required))
    } else {
        lines.extend(inner_keys(param, "  "));
        // A secret's default is not shown, and a made-up one must not take effect.
        let default = param.default.as_ref().filter(|_| !param.secret);
        let value = default.or(param.example.as_ref()).cloned().unwrap_or_else(|| blank(&param.shape));
        let setting = yaml::to_string(&json!({ &param.name: value })).unwrap_or_default();
        let needs_example = param.required && param.example.is_some() && !param.secret;
        (setting.lines().map(Into::into).collect::<Vec<String>>(), default.is_some() || needs_example)
    };
    lines.extend(setting.into_iter().map(|line| if in_effect { line } else { format!("# {line}") }));
    lines
}

fn description(param: &Param) -> String {
    let has_choices = matches!(param.shape, Shape::Choice(_) | Shape::IntegerChoice(_));
    let notes = [
        Some(param.doc.clone()),
        has_choices.then(|| format!("Either {}.", param.shape)),
        param.required.then(|| "Required.".to_owned()),
        param.secret.then(|| "Secret: keep it out of version control.".to_owned()),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Describes the keys of the records in a list or map, which its default may not show.
fn inner_keys(param: &Param, indent: &str) -> Vec<String> {
    let mut lines: Vec<String> =
        param.kind.unnamed_parts().iter().flat_map(|part| inner_keys(part, indent)).collect();
    for field in param.fields() {
        let shown = field.default.as_ref().filter(|_| !field.secret && field.fields().is_empty());
        let default = shown.map(|default| format!(", default {default}")).unwrap_or_default();
        let line = format!("{} ({}{default}): {}", field.name, field.shape, description(field));
        lines.extend(comment(line.trim_end_matches([':', ' ']), indent));
        lines.extend(inner_keys(field, &format!("{indent}  ")));
    }
    lines
}

fn blank(shape: &Shape) -> Value {
    match shape {
        Shape::Text => json!(""),
        Shape::List(_) => json!([]),
        Shape::Map(_) => json!({}),
        _ => Value::Null,
    }
}

/// Wraps text into comment lines.
fn comment(text: &str, indent: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            Some(_) => lines.push(format!("# {indent}{indent}{word}")),
            None => lines.push(format!("# {indent}{word}")),
        }
    }
    lines
}
