//! Results as text: lists of resources as tables, and the rest as the language writes it.

use std::collections::BTreeMap;

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use khost_engines::Language;
use khost_host::Value;
use khost_host::syntax::{TokenKind, tokens};

/// The variables and functions of a session, each with its value if that is data.
pub type Names = BTreeMap<String, Option<Value>>;

const LINE: usize = 100;
const WIDEST_CELL: usize = 48;
const GAP: &str = "  ";
/// The columns that come first, so that a narrow terminal keeps them.
const LEADING: [&str; 7] = ["name", "kind", "status", "server_type", "location", "ipv4", "private_ip"];

/// `width` is the terminal's. Without one, no column is left out.
pub fn result(value: &Value, language: Language, width: Option<usize>) -> String {
    match value {
        Value::String(text) if text.trim_end().contains('\n') && !text.contains('\u{1b}') => text.clone(),
        Value::Array(rows) if let Some(table) = table(rows, width) => table,
        _ => literal(value, language, Some(0)),
    }
}

pub fn names(names: &Names, language: Language) -> String {
    let line = |(name, value): (&String, &Option<Value>)| match value {
        Some(value) => {
            format!("{}\n", truncate_str(&format!("{name} = {}", literal(value, language, None)), LINE, "…"))
        }
        None => format!("{name}\n"),
    };
    names.iter().map(line).collect()
}

pub fn key(name: &str, language: Language) -> String {
    let is_plain =
        matches!(tokens(language, name)[..], [only] if only.kind == TokenKind::Name && only.text == name);
    match (language, is_plain) {
        (Language::Rhai, true) => format!("{name}: "),
        (Language::Rhai, false) => format!("{name:?}: "),
        (Language::Lua, true) => format!("{name} = "),
        (Language::Lua, false) => format!("[{name:?}] = "),
    }
}

/// With an indent, what does not fit on a line is spread over several.
fn literal(value: &Value, language: Language, indent: Option<usize>) -> String {
    let is_rhai = language == Language::Rhai;
    let (open, close, parts): (_, _, Vec<(String, &Value)>) = match value {
        Value::Null => return if is_rhai { "()" } else { "nil" }.to_owned(),
        Value::String(text) => return format!("{text:?}"),
        Value::Bool(_) | Value::Number(_) => return value.to_string(),
        Value::Array(items) => {
            let (open, close) = if is_rhai { ("[", "]") } else { ("{", "}") };
            (open, close, items.iter().map(|item| (String::new(), item)).collect())
        }
        Value::Object(map) => (
            if is_rhai { "#{" } else { "{" },
            "}",
            map.iter().map(|(name, item)| (key(name, language), item)).collect(),
        ),
    };
    let written =
        |indent| parts.iter().map(move |(key, item)| format!("{key}{}", literal(item, language, indent)));
    let space = if value.is_object() && !parts.is_empty() { " " } else { "" };
    let line = format!("{open}{space}{}{space}{close}", written(None).collect::<Vec<_>>().join(", "));
    let Some(indent) = indent.filter(|indent| indent + line.len() > LINE && !parts.is_empty()) else {
        return line;
    };
    let lines: String = written(Some(indent + 2)).map(|part| format!("{:indent$}  {part},\n", "")).collect();
    format!("{open}\n{lines}{:indent$}{close}", "")
}

/// A row's simple fields. Those of a Kubernetes object are one level down.
fn cells(row: &Value) -> Option<BTreeMap<&str, String>> {
    let metadata = ["name", "namespace"].map(|name| (name, &row["metadata"][name]));
    let fields = row.as_object()?.iter().map(|(name, value)| (name.as_str(), value));
    let text = |value: &Value| match value {
        Value::String(text) if !text.contains(char::is_control) => Some(text.clone()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
        other => Some(other.to_string()),
    };
    let all = metadata.into_iter().chain([("status", &row["status"]["phase"])]).chain(fields);
    Some(all.filter_map(|(name, value)| Some((name, text(value)?))).collect())
}

fn table(items: &[Value], width: Option<usize>) -> Option<String> {
    let rows: Vec<_> = items.iter().map(cells).collect::<Option<_>>()?;
    let mut names: Vec<&str> = rows.iter().flat_map(BTreeMap::keys).copied().collect();
    names.sort_by_key(|name| {
        (LEADING.iter().position(|leading| leading == name).unwrap_or(LEADING.len()), *name)
    });
    names.dedup();

    let mut lines = vec![String::new(); rows.len() + 1];
    let mut shown = Vec::new();
    for name in names {
        let cells = rows.iter().map(|row| row.get(name).map_or("-", String::as_str));
        let most = width.map_or(usize::MAX, |_| WIDEST_CELL);
        let column: Vec<_> =
            [name].into_iter().chain(cells).map(|cell| truncate_str(cell, most, "…")).collect();
        let widest = column.iter().map(|cell| measure_text_width(cell)).max()?;
        if !shown.is_empty() && width.is_some_and(|width| measure_text_width(&lines[0]) + widest > width) {
            break;
        }
        for (line, cell) in lines.iter_mut().zip(&column) {
            line.extend([&pad_str(cell, widest, Alignment::Left, None), GAP]);
        }
        shown.push(name);
    }
    let keys = items
        .iter()
        .filter_map(Value::as_object)
        .flat_map(|map| map.iter().filter(|(_, value)| !value.is_null()));
    let hidden: std::collections::BTreeSet<&str> =
        keys.map(|(name, _)| name.as_str()).filter(|name| !shown.contains(name)).collect();
    if !hidden.is_empty() {
        lines.push(format!("(each also has {})", Vec::from_iter(hidden).join(", ")));
    }
    (!shown.is_empty()).then(|| lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_table_leads_with_the_name_and_says_what_it_leaves_out() {
        let servers =
            json!([{ "id": 1, "name": "web-1", "labels": {} }, { "id": 22, "name": "db", "arch": "arm" }]);
        assert_eq!(
            result(&servers, Language::Rhai, None),
            "name   arch  id\nweb-1  -     1\ndb     arm   22\n(each also has labels)"
        );
        assert_eq!(
            result(&servers, Language::Rhai, Some(12)),
            "name   arch\nweb-1  -\ndb     arm\n(each also has id, labels)"
        );
        let pods = json!([{ "metadata": { "name": "a" }, "status": { "phase": "Running" } }]);
        assert!(result(&pods, Language::Lua, None).starts_with("name  status\na     Running\n"));
    }

    #[test]
    fn other_values_are_written_as_the_language_would() {
        let value = json!({ "a": [1, null], "b-c": "x\u{1b}", "d": [] });
        assert_eq!(result(&value, Language::Rhai, None), r#"#{ a: [1, ()], "b-c": "x\u{1b}", d: [] }"#);
        assert_eq!(result(&value, Language::Lua, None), r#"{ a = {1, nil}, ["b-c"] = "x\u{1b}", d = {} }"#);
        let long = "x".repeat(LINE);
        assert_eq!(
            result(&json!({ "a": [long] }), Language::Rhai, None),
            format!("#{{\n  a: [\n    \"{long}\",\n  ],\n}}")
        );
    }
}
