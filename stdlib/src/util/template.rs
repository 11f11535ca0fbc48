//! Jinja templates, strict about what they are not given.

use data_encoding::BASE64;
use khost_host::{Error, Primitive, Registry, Result, yaml};
use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quote::shell_quote;

/// About one step for each instruction, or for each 64 bytes of text made.
const MAX_STEPS: u64 = 2_000_000;
/// The compiler recurses for each operator of a chain, with no limit of its own.
const LONGEST_TAG: usize = 16 << 10;

#[derive(Deserialize, JsonSchema)]
struct Render {
    /// The template.
    text: String,
    /// Its variables.
    #[serde(default)]
    values: serde_json::Map<String, khost_host::Value>,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Primitive::pure(
            "render_template",
            "Renders a Jinja template. An undefined variable is an error. Values go in as they are, \
             so quote them with the filters tojson, to_yaml, b64encode or shell_quote.",
        )
        .positional(&["text", "values"])
        .example(r#"render_template("name: {{ name | tojson }}", #{ name: "web" })"#)
        .computes(|_, Render { text, values }| render("template", &text, &values)),
    );
}

/// `name` says in errors which template it was.
pub fn render(name: &str, text: &str, values: &impl Serialize) -> Result<String> {
    if longest_tag(text) > LONGEST_TAG {
        return Err(Error::invalid(format!("{name}: a tag is over the limit of {} KiB", LONGEST_TAG >> 10))
            .remedy("pass its data in the template's values"));
    }
    environment().and_then(|environment| environment.render_str(text, Serde(values))).map_err(|error| {
        let line = error.line().map(|line| format!(", line {line}")).unwrap_or_default();
        let cause = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => format!("it takes more than the limit of {MAX_STEPS} steps"),
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        let culprit =
            error.range().and_then(|range| tag_up_to(text, range.end)).map(|tag| format!(" at `{tag}`"));
        Error::invalid(format!("{name}{line}: {cause}{}", culprit.unwrap_or_default()))
    })
}

/// Up to the first mistake, which rendering reports.
fn longest_tag(text: &str) -> usize {
    let (mut start, mut longest) = (0, 0);
    for (token, span) in tokenize(text, false, SyntaxConfig::default()).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart => start = span.start_offset,
            Token::TemplateData(_) => {}
            _ => longest = longest.max(span.end_offset - start),
        }
    }
    longest as usize
}

/// An error in a filter points at the filter, while the mistake is usually in what comes before it.
fn tag_up_to(text: &str, end: usize) -> Option<&str> {
    let line = text.get(..end)?.lines().last()?;
    let start = line.rfind("{{").max(line.rfind("{%"))?;
    Some(line[start + 2..].trim())
}

fn environment<'a>() -> Result<Environment<'a>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(MAX_STEPS));
    // Jinja would write Python's `None` and `True`, which YAML and JSON do not both understand.
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::None => Err(unusable("the value is unset; test it with `if`, or write `or \"\"`")),
        ValueKind::Bool => Ok(write!(out, "{}", value.is_true())?),
        _ => minijinja::escape_formatter(out, state, value),
    });
    environment.add_filter("tojson", |value: Value, indent: Option<Value>, options: Kwargs| {
        minijinja::filters::tojson(defined(&value)?, indent, options)
    });
    environment.add_filter("to_yaml", to_yaml);
    environment.add_filter("b64encode", |value: Value| {
        Ok::<_, minijinja::Error>(BASE64.encode(word(&value)?.as_bytes()))
    });
    environment.add_filter("shell_quote", quote);
    Ok(environment)
}

fn unusable(why: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, why.into())
}

/// Filters are handed undefined values even in strict mode, and would write them as null.
fn defined(value: &Value) -> Result<&Value, minijinja::Error> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

fn word(value: &Value) -> Result<String, minijinja::Error> {
    match defined(value)?.kind() {
        ValueKind::String | ValueKind::Number => Ok(value.to_string()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        other => Err(unusable(format!("expected text, and got {other}"))),
    }
}

fn to_yaml(value: Value) -> Result<String, minijinja::Error> {
    let text = yaml::to_string(defined(&value)?).map_err(|error| unusable(error.message))?;
    // The template supplies the last line's end.
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

fn quote(value: Value) -> Result<String, minijinja::Error> {
    let words = match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.collect(),
        _ => vec![value],
    };
    words.iter().map(word).collect::<Result<Vec<_>, _>>().map(shell_quote)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_measured_as_the_lexer_sees_it() {
        let sum = "+1".repeat(LONGEST_TAG);
        let hidden = render("t", &[r#"{{ {"a":{"b":1}}.a.b"#, &sum, "}}"].concat(), &());
        assert!(hidden.unwrap_err().message.contains("over the limit"));
        let text = ["{{ ", &sum, " }}"].concat();
        assert_eq!(render("t", &["{% raw %}", &text, "{% endraw %}"].concat(), &()).unwrap(), text);
    }
}
