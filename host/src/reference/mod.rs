//! The manual of primitives and control functions, derived from their declarations.

mod lua_example;

use std::collections::BTreeMap;
use std::fmt::Write;

pub use lua_example::lua_example;

use crate::control::{CONTROLS, Control};
use crate::shape::{Field, Shape};
use crate::{Effect, Error, Primitive, Registry, Result, Value, nearest};

/// The group that control functions are listed under.
const CONTROL: &str = "control";

/// A primitive or a control function, as help, completion and editors describe it.
pub struct Entry {
    pub name: &'static str,
    pub module: &'static str,
    pub signature: String,
    pub summary: &'static str,
    /// A control function has the effects of what it calls.
    pub effect: Option<Effect>,
    pub positional: Vec<Field>,
    /// The keys of the trailing map.
    pub named: Vec<Field>,
    pub result: Shape,
    /// In Rhai.
    pub example: &'static str,
}

impl Entry {
    pub fn find(registry: &Registry, name: &str) -> Option<Self> {
        let control = || CONTROLS.iter().find(|control| control.name == name).map(Self::of_control);
        registry.get(name).map(|primitive| Self::of_primitive(primitive)).or_else(control)
    }

    /// The control functions, then the primitives by module and name.
    pub fn all(registry: &Registry) -> Vec<Self> {
        let mut primitives: Vec<Self> =
            registry.primitives().map(|primitive| Self::of_primitive(primitive)).collect();
        primitives.sort_by_key(|entry| entry.module);
        CONTROLS.iter().map(Self::of_control).chain(primitives).collect()
    }

    fn of_primitive(primitive: &Primitive) -> Self {
        Self {
            name: primitive.name,
            module: primitive.module,
            signature: primitive.signature(),
            summary: primitive.summary,
            effect: Some(primitive.effect),
            positional: primitive
                .positional
                .iter()
                .filter_map(|name| primitive.input().field(name))
                .cloned()
                .collect(),
            named: primitive.named_fields().cloned().collect(),
            result: primitive.output().clone(),
            example: primitive.example,
        }
    }

    fn of_control(control: &Control) -> Self {
        let names = control.signature.split(['(', ',', ')']).skip(1).take(*control.argument_counts().start());
        let field = |name: &str| Field {
            name: name.trim().to_owned(),
            doc: String::new(),
            shape: Shape::Any,
            required: true,
            default: None,
            secret: false,
        };
        Self {
            name: control.name,
            module: CONTROL,
            signature: control.signature.to_owned(),
            summary: control.summary,
            effect: None,
            positional: names.map(field).collect(),
            named: control.options.map_or_else(Vec::new, |shape| shape().fields().to_vec()),
            result: Shape::Any,
            example: control.example,
        }
    }

    /// What the signature calls the trailing map, if there is one.
    pub fn map_name(&self) -> Option<&'static str> {
        let is_required = self.named.iter().any(|field| field.required);
        (!self.named.is_empty()).then_some(if is_required { "spec" } else { "options" })
    }

    fn description(&self) -> String {
        let effect = match self.effect {
            None | Some(Effect::Pure) => "",
            Some(Effect::Read) => " It only reads, so a plan runs it too.",
            Some(Effect::Write) => " A plan reports its changes and makes none.",
            Some(Effect::Delete) => " It asks before it deletes.",
        };
        format!("{}{effect}", self.summary)
    }

    /// The titled tables of its fields.
    fn sections(&self, seen: &mut Seen) -> Vec<(String, Vec<Row>)> {
        let positional = if self.effect.is_some() { &self.positional[..] } else { &[] };
        let mut sections = vec![
            ("Arguments".to_owned(), seen.rows(positional, "", Some(self.name))),
            (
                format!("Keys of {}", self.map_name().unwrap_or_default()),
                seen.rows(&self.named, "", Some(self.name)),
            ),
        ];
        sections.retain(|(_, rows)| !rows.is_empty());
        if self.effect.is_some() && self.result != Shape::Null {
            let fields = inner_fields(&self.result).1;
            sections.push(match seen.earlier(fields, || format!("the result of `{}`", self.name)) {
                Some(earlier) => (format!("Returns {}, with the keys of {earlier}", self.result), Vec::new()),
                None => (format!("Returns {}", self.result), seen.rows(fields, "", None)),
            });
        }
        sections
    }
}

/// A key's path, its type and its description.
type Row = [String; 3];

/// Maps whose keys have been listed, and where, so that one page lists each only once.
#[derive(Default)]
struct Seen(Vec<(Vec<Field>, String)>);

impl Seen {
    /// Fewer keys are quicker to read again than to look up.
    const WORTH_A_REFERENCE: usize = 4;

    fn earlier(&mut self, fields: &[Field], here: impl FnOnce() -> String) -> Option<String> {
        let earlier = self.0.iter().find(|(seen, _)| seen == fields).map(|(_, place)| place.clone());
        if earlier.is_none() && fields.len() >= Self::WORTH_A_REFERENCE {
            self.0.push((fields.to_vec(), here()));
        }
        earlier
    }

    /// `input_of` names the function when these are its inputs, which may be required or have defaults.
    fn rows(&mut self, fields: &[Field], prefix: &str, input_of: Option<&str>) -> Vec<Row> {
        let mut rows = Vec::new();
        for field in fields {
            let path = format!("{prefix}{}", field.name);
            let mut doc = field.doc.clone();
            match &field.default {
                _ if input_of.is_none() => {}
                _ if field.required => doc.push_str(" Required."),
                Some(default) if !is_empty(default) => doc.push_str(&format!(" Default: `{default}`.")),
                _ => {}
            }
            let (step, inner) = inner_fields(&field.shape);
            let earlier = input_of.and_then(|owner| self.earlier(inner, || format!("`{path}` of `{owner}`")));
            doc.extend(earlier.iter().map(|earlier| format!(" Its keys are as in {earlier}.")));
            rows.push([path.clone(), field.shape.to_string(), doc.trim().to_owned()]);
            if earlier.is_none() {
                rows.extend(self.rows(inner, &format!("{path}{step}."), input_of));
            }
        }
        rows
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(serde_json::Map::is_empty)
}

/// The fields of a record, also inside a list or map, and how a path gets there.
fn inner_fields(shape: &Shape) -> (&'static str, &[Field]) {
    match shape {
        Shape::List(item) => ("[]", inner_fields(item).1),
        Shape::Map(item) => (".*", inner_fields(item).1),
        Shape::Either(shapes) => {
            shapes.iter().map(inner_fields).find(|(_, fields)| !fields.is_empty()).unwrap_or(("", &[]))
        }
        _ => ("", shape.fields()),
    }
}

/// The names of all primitives and control functions.
pub fn names(registry: &Registry) -> impl Iterator<Item = &'static str> {
    registry.primitives().map(|primitive| primitive.name).chain(CONTROLS.iter().map(|control| control.name))
}

/// The page of one function, or the index of one module, for a terminal.
pub fn help(registry: &Registry, name: &str) -> Result<String> {
    let Some(entry) = Entry::find(registry, name) else {
        return Some(index_of(registry, |module| module == name))
            .filter(|index| !index.is_empty())
            .ok_or_else(|| {
                let remedy = nearest(name, names(registry)).map(|near| format!("did you mean `{near}`?"));
                Error { remedy, ..Error::invalid(format!("there is no primitive `{name}`")) }
            });
    };
    let mut text = format!("{}\n\n{}\n", entry.signature, entry.description());
    for (title, rows) in entry.sections(&mut Seen::default()) {
        let _ = writeln!(text, "\n{title}");
        let width = rows.iter().map(|[path, ..]| path.len()).max().unwrap_or(0);
        for [path, shape, doc] in rows {
            let _ = writeln!(text, "{}", format!("  {path:width$}  ({shape}) {doc}").trim_end());
        }
    }
    let indented = |example: &str| example.replace('\n', "\n  ");
    let _ = writeln!(
        text,
        "\nRhai\n  {}\n\nLua\n  {}",
        indented(entry.example),
        indented(&lua_example(entry.example))
    );
    Ok(text)
}

/// Every function with the first sentence of its summary, by module, for a terminal.
pub fn index(registry: &Registry) -> String {
    index_of(registry, |_| true)
}

fn index_of(registry: &Registry, is_wanted: impl Fn(&str) -> bool) -> String {
    let controls = CONTROLS.iter().map(|control| (CONTROL, control.name, control.summary));
    let primitives =
        registry.primitives().map(|primitive| (primitive.module, primitive.name, primitive.summary));
    let width = names(registry).map(str::len).max().unwrap_or(0);
    let mut modules: BTreeMap<&str, String> = BTreeMap::new();
    for (module, name, summary) in controls.chain(primitives).filter(|(module, ..)| is_wanted(module)) {
        let sentence = summary.split_inclusive(". ").next().unwrap_or_default().trim_end();
        let _ = writeln!(
            modules.entry(module).or_insert_with(|| format!("{module}\n")),
            "  {name:width$}  {sentence}"
        );
    }
    modules.into_values().collect::<Vec<_>>().join("\n")
}

pub fn markdown(registry: &Registry) -> String {
    let entries = Entry::all(registry);
    let modules = || entries.chunk_by(|one, other| one.module == other.module);
    let mut text =
        "# Reference\n\nGenerated by `khost doc --markdown`. `khost doc NAME` shows one entry.\n\n\
                    | Module | Functions |\n|---|---|\n"
            .to_owned();
    for module in modules() {
        let links: Vec<String> = module.iter().map(|entry| format!("[{0}](#{0})", entry.name)).collect();
        let _ = writeln!(text, "| {} | {} |", module[0].module, links.join(", "));
    }
    let mut seen = Seen::default();
    for module in modules() {
        let _ = writeln!(text, "\n## Module {}", module[0].module);
        for entry in module {
            let _ =
                writeln!(text, "\n### {}\n\n`{}`\n\n{}", entry.name, entry.signature, entry.description());
            for (title, rows) in entry.sections(&mut seen) {
                let header =
                    if rows.is_empty() { "." } else { ":\n\n| Name | Type | Meaning |\n|---|---|---|" };
                let _ = writeln!(text, "\n{title}{header}");
                for [path, shape, doc] in rows {
                    let _ = writeln!(text, "| `{path}` | {shape} | {} |", doc.replace('|', "\\|"));
                }
            }
            let _ = writeln!(
                text,
                "\n```rhai\n{}\n```\n\n```lua\n{}\n```",
                entry.example,
                lua_example(entry.example)
            );
        }
    }
    text
}
