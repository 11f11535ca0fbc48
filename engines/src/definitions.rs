//! Files that teach editors the primitives.

use std::fmt::Write;

use khost_host::reference::{Entry, lua_example};
use khost_host::shape::{Field, Shape};
use khost_host::{Registry, reference};

use crate::Language;

/// A definitions file (`khost.d.rhai`) for the Rhai language server. It has no optional parameters, so
/// each number of arguments is an overload.
pub fn rhai(registry: &Registry) -> String {
    let mut text = "module static;\n".to_owned();
    for entry in Entry::all(registry) {
        let mut parameters: Vec<(String, &str, bool)> = (entry.positional.iter())
            .map(|field| (parameter_name(field, Language::Rhai), rhai_type(&field.shape), field.required))
            .collect();
        parameters.extend(entry.map_name().map(|name| (name.to_owned(), "Map", name == "spec")));
        let fewest = parameters.iter().rposition(|(.., required)| *required).map_or(0, |last| last + 1);
        let help = reference::help(registry, entry.name).unwrap_or_default();
        for count in fewest..=parameters.len() {
            let list: Vec<String> =
                parameters[..count].iter().map(|(name, kind, _)| format!("{name}: {kind}")).collect();
            let comment = comment("///", &format!("```text\n{help}```"));
            let _ = writeln!(
                text,
                "\n{comment}fn {}({}) -> {};",
                entry.name,
                list.join(", "),
                rhai_type(&entry.result)
            );
        }
    }
    text
}

fn rhai_type(shape: &Shape) -> &'static str {
    match shape {
        Shape::Any | Shape::Either(_) => "?",
        Shape::Null => "()",
        Shape::Bool => "bool",
        Shape::Integer { .. } | Shape::IntegerChoice(_) => "int",
        Shape::Number { .. } => "float",
        Shape::Text | Shape::Choice(_) => "String",
        Shape::List(_) => "Array",
        Shape::Map(_) | Shape::Record { .. } => "Map",
    }
}

const LUA_EXTRAS: &str = "---@meta khost

---The parameters that a plain script was given.
---@type table<string, any>
params = {}

---Stands for null where nil would leave the key out.
---@type lightuserdata
null = nil

---A table that counts as a list even when it is empty.
---@return any[]
function list(...) end
";

/// Annotations (`khost.lua`) for the Lua language server.
pub fn lua(registry: &Registry) -> String {
    let mut classes = Classes::default();
    let mut functions = String::new();
    for entry in Entry::all(registry) {
        let about = format!("{}\n\n```lua\n{}\n```", entry.summary, lua_example(entry.example));
        let _ = write!(functions, "\n{}", comment("---", &about));
        let map = entry.map_name().map(|name| Field {
            name: name.to_owned(),
            doc: String::new(),
            shape: Shape::Record { fields: entry.named.clone(), open: false },
            required: name == "spec",
            default: None,
            secret: false,
        });
        let mut names = Vec::new();
        for field in entry.positional.iter().chain(&map) {
            let name = parameter_name(field, Language::Lua);
            functions.push_str(&classes.annotation("param", &name, field, entry.name));
            names.push(name);
        }
        if entry.result != Shape::Null {
            let _ = writeln!(
                functions,
                "---@return {}",
                classes.type_of(&entry.result, &format!("{}.result", entry.name))
            );
        }
        let _ = writeln!(functions, "function {}({}) end", entry.name, names.join(", "));
    }
    format!("{LUA_EXTRAS}{}{functions}", classes.text)
}

/// A class for each distinct record, named after the place where it is first met.
#[derive(Default)]
struct Classes {
    known: Vec<(Shape, String)>,
    text: String,
}

impl Classes {
    fn annotation(&mut self, tag: &str, name: &str, field: &Field, owner: &str) -> String {
        let kind = self.type_of(&field.shape, &format!("{owner}.{}", field.name));
        let line = format!("---@{tag} {name}{} {kind} {}", if field.required { "" } else { "?" }, field.doc);
        format!("{}\n", line.trim_end())
    }

    fn type_of(&mut self, shape: &Shape, path: &str) -> String {
        let union = |parts: Vec<String>| parts.join("|");
        match shape {
            Shape::Any => "any".to_owned(),
            Shape::Null => "nil".to_owned(),
            Shape::Bool => "boolean".to_owned(),
            Shape::Integer { .. } | Shape::IntegerChoice(_) => "integer".to_owned(),
            Shape::Number { .. } => "number".to_owned(),
            Shape::Text => "string".to_owned(),
            Shape::Choice(words) => union(words.iter().map(|word| format!("{word:?}")).collect()),
            Shape::List(item) => format!("({})[]", self.type_of(item, path)),
            Shape::Map(item) => format!("table<string, {}>", self.type_of(item, path)),
            Shape::Either(shapes) => union(shapes.iter().map(|shape| self.type_of(shape, path)).collect()),
            Shape::Record { fields, open } => self.class(shape, fields, *open, path),
        }
    }

    fn class(&mut self, shape: &Shape, fields: &[Field], open: bool, path: &str) -> String {
        if let Some((_, name)) = self.known.iter().find(|(known, _)| known == shape) {
            return name.clone();
        }
        let mut name = format!("khost.{path}");
        while self.known.iter().any(|(_, known)| *known == name) {
            name.push('_');
        }
        self.known.push((shape.clone(), name.clone()));
        let mut members: String =
            fields.iter().map(|field| self.annotation("field", &field.name, field, path)).collect();
        members.extend(open.then_some("---@field [string] any\n"));
        let _ = write!(self.text, "\n---@class {name}\n{members}");
        name
    }
}

fn parameter_name(field: &Field, language: Language) -> String {
    let is_taken = language.keywords().contains(&field.name.as_str());
    format!("{}{}", field.name, if is_taken { "_" } else { "" })
}

fn comment(mark: &str, text: &str) -> String {
    text.lines().map(|line| format!("{}\n", format!("{mark} {line}").trim_end())).collect()
}
