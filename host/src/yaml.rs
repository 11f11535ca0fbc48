//! YAML to and from values. Errors give a line and column and never quote the text, which may be secret.

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind as ScanFailure;
use serde_saphyr::{ExternalMessageSource, NonFiniteFloatPolicy, Spanned};

use crate::files::MAX_TEXT_BYTES;
use crate::{Error, Result, Value, no_break_space};

/// The deepest nesting of lists and maps.
pub const MAX_DEPTH: usize = 100;
/// The most keys and values in one text, with aliases expanded.
pub const MAX_NODES: usize = 2_000_000;
/// The most keys and values that aliases may repeat.
pub const MAX_REPEATED: usize = 200_000;
const PARSER_STACK_BYTES: usize = 32 << 20;
pub(crate) const REPEATED_KEY: &str = "this key is given twice";

/// Every string comes back as the same string, from a reader of YAML 1.1 or of 1.2.
pub fn to_string(value: &impl Serialize) -> Result<String> {
    // A long line stays whole, so that a key or a command can be searched for and copied.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options)
        .map_err(|cause| Error::invalid(format!("cannot write YAML: {cause}")))
}

/// One document, as cloud-init reads it: `no` is false and `0644` is octal, while `n` and `1e3` are text.
/// A text with no document is null.
pub fn from_str(text: &str) -> Result<Value> {
    Ok(Node::read(text)?.into_value(&|value, written| match &value {
        Value::Bool(_) if written.len() == 1 => written.into(),
        Value::Number(number) if number.is_f64() && !written.contains('.') => written.into(),
        _ => value,
    }))
}

/// Every document that is not empty, as kubectl reads it: `no` and `n` are false, and `0644` is octal.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    Ok(Node::read_all(text)?.into_iter().map(|node| node.into_value(&|value, _| value)).collect())
}

/// A value whose numbers and booleans remember how they were spelt.
#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Null,
    Text(String),
    /// A number or boolean.
    Bare {
        value: Value,
        written: String,
    },
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub(crate) fn read(text: &str) -> Result<Self> {
        let mut documents = Self::read_all(text)?;
        match documents.len() {
            0 | 1 => Ok(documents.pop().unwrap_or(Self::Null)),
            count => Err(Error::invalid(format!("expected one YAML document, and found {count}"))),
        }
    }

    /// Every document that is not empty.
    pub fn read_all(text: &str) -> Result<Vec<Self>> {
        if text.len() as u64 > MAX_TEXT_BYTES {
            return Err(Error::invalid(format!(
                "the YAML is over the limit of {} MiB",
                MAX_TEXT_BYTES >> 20
            )));
        }
        with_deep_stack(|| Self::parse(text.trim_start_matches('\u{feff}')))
    }

    fn parse(text: &str) -> Result<Vec<Self>> {
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                max_nodes: MAX_NODES,
                max_events: 4 * MAX_NODES,
                max_documents: MAX_NODES,
                max_anchors: MAX_NODES,
                max_aliases: MAX_NODES,
                max_merge_keys: MAX_NODES,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_REPEATED },
            legacy_octal_numbers: true,
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            reject_unsupported_tags: true,
            emit_comments: false,
            with_snippet: false,
        };
        let documents: Vec<Spanned<Parsed>> =
            serde_saphyr::from_multiple_with_options(text, options).map_err(|error| explain(&error, text))?;
        documents.into_iter().map(|document| Self::spelt(document, text)).collect()
    }

    fn spelt(parsed: Spanned<Parsed>, source: &str) -> Result<Self> {
        let written = || {
            let span = parsed.defined.span();
            let start = span.byte_offset().unwrap_or_default() as usize;
            let end = start + span.byte_len().unwrap_or_default() as usize;
            source.get(start..end).unwrap_or_default().to_owned()
        };
        Ok(match parsed.value {
            Parsed::Null => Self::Null,
            Parsed::Text(text) => Self::Text(text),
            Parsed::Bare(Some(value)) => Self::Bare { value, written: written() },
            Parsed::Bare(None) => Self::Text(written()),
            Parsed::List(items) => {
                Self::List(items.into_iter().map(|item| Self::spelt(item, source)).collect::<Result<_>>()?)
            }
            Parsed::Map(entries) => {
                // To the parser, `1` and `"1"` are two keys.
                let mut seen = HashSet::new();
                if let Some((key, _)) = entries.iter().find(|(key, _)| !seen.insert(&key.value)) {
                    return Err(error_at(key.referenced.line(), key.referenced.column(), REPEATED_KEY));
                }
                let entry = |(key, item): (Spanned<String>, _)| Ok((key.value, Self::spelt(item, source)?));
                Self::Map(entries.into_iter().map(entry).collect::<Result<_>>()?)
            }
        })
    }

    /// `bare` decides what each number and boolean stands for.
    pub fn into_value(self, bare: &impl Fn(Value, String) -> Value) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Text(text) => text.into(),
            Self::Bare { value, written } => bare(value, written),
            Self::List(items) => items.into_iter().map(|item| item.into_value(bare)).collect(),
            Self::Map(entries) => {
                entries.into_iter().map(|(key, item)| (key, item.into_value(bare))).collect()
            }
        }
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::String(text) => Self::Text(text),
            Value::Array(items) => Self::List(items.into_iter().map(Into::into).collect()),
            Value::Object(map) => Self::Map(map.into_iter().map(|(key, item)| (key, item.into())).collect()),
            value => Self::Bare { written: value.to_string(), value },
        }
    }
}

/// Parsers recurse, and at the deepest nesting they need more stack than a task's thread has.
pub(crate) fn with_deep_stack<T: Send>(parse: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, parse);
        let parser = parser.map_err(|cause| Error::failed(format!("cannot start a thread: {cause}")))?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn explain(error: &serde_saphyr::Error, text: &str) -> Error {
    use serde_saphyr::Error as Yaml;
    let cause = match error.original_error() {
        Yaml::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(scan)
                if matches!(scan.kind(), ScanFailure::RecursionLimitExceeded) =>
            {
                too_deep()
            }
            // The parser's own messages show at most the one character that it stopped at.
            ExternalMessageSource::Parser(scan) => scan.info(),
            _ => "this is not valid YAML".to_owned(),
        },
        Yaml::DuplicateMappingKey { .. } => REPEATED_KEY.to_owned(),
        Yaml::NullIntoString { .. } | Yaml::Unexpected { .. } => "a key must be text".to_owned(),
        Yaml::UnknownAnchor { .. } => "this alias has no anchor; quote text that starts with *".to_owned(),
        Yaml::UnsupportedTag { .. } => "this tag is not supported; quote text that starts with !".to_owned(),
        Yaml::MergeValueNotMapOrSeqOfMaps { .. } => "`<<` takes a map or a list of maps".to_owned(),
        Yaml::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Yaml::Budget { breach: BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. }, .. } => {
            format!("the YAML is over the limit of {MAX_NODES} values")
        }
        Yaml::Budget { .. }
        | Yaml::AliasReplayLimitExceeded { .. }
        | Yaml::AliasReplayStackDepthExceeded { .. } => {
            format!("aliases expand past the limit of {MAX_REPEATED} values or {} MiB", MAX_TEXT_BYTES >> 20)
        }
        _ => "this is not valid YAML".to_owned(),
    };
    let Some(place) = error.location() else { return Error::invalid(cause) };
    let remedy = no_break_space(text, place.line() as usize);
    Error { remedy, ..error_at(place.line(), place.column(), &cause) }
}

pub(crate) fn too_deep() -> String {
    format!("the nesting is over the limit of {MAX_DEPTH} levels")
}

pub(crate) fn error_at(line: impl fmt::Display, column: impl fmt::Display, cause: &str) -> Error {
    Error::invalid(format!("line {line}, column {column}: {cause}"))
}

enum Parsed {
    Null,
    Text(String),
    /// `None` is a number that a value cannot hold.
    Bare(Option<Value>),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParsedVisitor)
    }
}

struct ParsedVisitor;

impl<'de> Visitor<'de> for ParsedVisitor {
    type Value = Parsed;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Parsed, E> {
        Ok(Parsed::Bare(Some(flag.into())))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Parsed, E> {
        Ok(Parsed::Bare(Some(number.into())))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Parsed, E> {
        Ok(Parsed::Bare(Some(number.into())))
    }

    fn visit_i128<E>(self, _: i128) -> Result<Parsed, E> {
        Ok(Parsed::Bare(None))
    }

    fn visit_u128<E>(self, _: u128) -> Result<Parsed, E> {
        Ok(Parsed::Bare(None))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Parsed, E> {
        Ok(Parsed::Bare(number.is_finite().then(|| number.into())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Parsed::Map)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn manifests_are_read_as_kubectl_reads_them() {
        let text =
            "\u{feff}---\r\n# é\r\n---\r\né: 0644\r\nb: [no, n, '0644', 1e3]\r\n80: x\r\n---\r\nnull\r\n";
        assert_eq!(
            documents(text).unwrap(),
            [json!({ "é": 420, "b": [false, false, "0644", 1000.0], "80": "x" })]
        );
    }

    #[test]
    fn one_document_is_read_as_cloud_init_reads_it() {
        let text = "é: &a [no, n, 1e3, 1.5, 0644, 123456789012345678901234567890, .inf]\nb: *a";
        let list = json!([false, "n", "1e3", 1.5, 420, "123456789012345678901234567890", ".inf"]);
        assert_eq!(from_str(text).unwrap(), json!({ "é": list, "b": list }));
        assert_eq!(from_str("# nothing\n").unwrap(), Value::Null);
        assert!(from_str("a: 1\n---\nb: 2").unwrap_err().message.contains("found 2"));
    }

    #[test]
    fn errors_give_the_place_and_never_the_content() {
        for (text, expected) in [
            ("hunter2: 1\nhunter2: 2", "line 2, column 1: this key is given twice"),
            ("1: hunter2\n'1': 2", "line 2, column 1: this key is given twice"),
            ("a: *hunter2", "line 1, column 4: this alias has no anchor"),
            ("a: !hunter2", "this tag is not supported"),
            ("a: !!int hunter2", "line 1"),
            ("a: {{ hunter2 }}", "a key must be text"),
            ("a: 1\nb: \"hunter2", "line 2"),
            ("a: hunter2: b", "line 1"),
        ] {
            let message = from_str(text).unwrap_err().message;
            assert!(message.contains(expected) && !message.contains("hunter2"), "{text}: {message}");
        }
    }

    #[test]
    fn a_no_break_space_is_pointed_out() {
        let remedy = from_str("a:\u{a0}1\nb: 2").unwrap_err().remedy;
        assert!(remedy.unwrap().starts_with("line 1 has a no-break space"));
    }

    #[test]
    fn input_past_the_limits_is_refused() {
        let nested = |depth: usize| format!("{}1{}", "{a: ".repeat(depth), "}".repeat(depth));
        assert!(from_str(&nested(MAX_DEPTH)).is_ok());
        assert!(from_str(&nested(MAX_DEPTH + 1)).unwrap_err().message.contains("limit of 100 levels"));
        assert!(from_str(&nested(100_000)).unwrap_err().message.contains("limit"));

        let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n}, ").repeat(9));
        let bomb = format!("a0: &a0 x\n{}", (0..12).map(level).collect::<String>());
        assert!(from_str(&bomb).unwrap_err().message.contains("aliases expand"));
    }
}
