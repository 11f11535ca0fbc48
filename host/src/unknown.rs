//! Placeholders: the values that a plan cannot know yet.
//!
//! A placeholder is marked text, so it survives string building, templates and YAML.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::Value;

const MARK: &str = "‹known-after-run:";

/// `what` names the missing value, as in `web-1.ipv4`.
pub fn placeholder(what: impl fmt::Display) -> String {
    format!("{MARK}{what}›")
}

pub fn in_text(text: &str) -> bool {
    text.contains(MARK)
}

/// Whether a placeholder is anywhere in the value.
pub fn within(value: &Value) -> bool {
    match value {
        Value::String(text) => in_text(text),
        Value::Array(items) => items.iter().any(within),
        Value::Object(map) => map.iter().any(|(key, item)| in_text(key) || within(item)),
        _ => false,
    }
}

/// A typed field that may hold a placeholder. Scripts see the value itself, or the marked text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Planned<T> {
    Known(T),
    Unknown(String),
}

impl<T> Planned<T> {
    pub fn unknown(what: impl fmt::Display) -> Self {
        Self::Unknown(placeholder(what))
    }

    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Unknown(_) => None,
        }
    }
}

impl<T> From<T> for Planned<T> {
    fn from(value: T) -> Self {
        Self::Known(value)
    }
}

impl<'de, T: de::DeserializeOwned> Deserialize<'de> for Planned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) if in_text(&text) => Ok(Self::Unknown(text)),
            value => T::deserialize(value).map(Self::Known).map_err(de::Error::custom),
        }
    }
}

impl<T: JsonSchema> JsonSchema for Planned<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// What a placeholder stands for, when the text is one placeholder and nothing else.
pub fn subject(text: &str) -> Option<&str> {
    text.strip_prefix(MARK)?.strip_suffix('›').filter(|what| !what.contains('›'))
}
