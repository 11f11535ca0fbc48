//! Between Rhai's values and plain data.

use khost_host::{Result, Value, unknown};
use rhai::{Array, Dynamic, FnPtr, Map};

use super::frozen;
use super::stand_ins::{self, Placeholder};
use crate::allowance::Allowance;
use crate::run::not_data;

pub fn from_data(value: Value) -> Dynamic {
    match value {
        Value::Null => Dynamic::UNIT,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Dynamic::from_int)
        }
        Value::String(text) if unknown::subject(&text).is_some() => Dynamic::from(Placeholder(text.into())),
        Value::String(text) => text.into(),
        Value::Array(items) => Dynamic::from_array(items.into_iter().map(from_data).collect()),
        Value::Object(map) => {
            Dynamic::from_map(map.into_iter().map(|(key, item)| (key.into(), from_data(item))).collect())
        }
    }
}

pub fn to_data(value: &Dynamic) -> Result<Value> {
    convert(value, 0, &mut Allowance::default(), &|value| Err(not_data(&describe(value))))
}

/// As data, with a description in place of each part that is not.
pub fn to_shown(value: &Dynamic) -> Value {
    convert(value, 0, &mut Allowance::default(), &|value| Ok(format!("<{}>", describe(value)).into()))
        .unwrap_or_else(|error| format!("<{error}>").into())
}

fn describe(value: &Dynamic) -> String {
    match value.as_float() {
        Ok(number) => format!("the number {number}"),
        Err(_) if value.is::<FnPtr>() => "a function".to_owned(),
        Err(_) if value.is_blob() => "a blob".to_owned(),
        Err(name) if name.contains("range") || name.contains("Range") => "a range".to_owned(),
        Err(name) => format!("a {name}"),
    }
}

fn convert(
    value: &Dynamic,
    depth: usize,
    allowance: &mut Allowance,
    other: &dyn Fn(&Dynamic) -> Result<Value>,
) -> Result<Value> {
    allowance.value(depth)?;
    if let Ok(text) = value.as_immutable_string_ref() {
        Ok(allowance.text(&text)?.into())
    } else if let Some(map) = value.read_lock::<Map>() {
        map.iter()
            .map(|(key, item)| Ok((allowance.text(key)?, convert(item, depth + 1, allowance, other)?)))
            .collect()
    } else if let Some(items) = value.read_lock::<Array>() {
        items.iter().map(|item| convert(item, depth + 1, allowance, other)).collect()
    } else if value.is_unit() {
        Ok(Value::Null)
    } else if let Ok(flag) = value.as_bool() {
        Ok(flag.into())
    } else if let Ok(number) = value.as_int() {
        Ok(number.into())
    } else if let Some(number) = value.as_float().ok().and_then(serde_json::Number::from_f64) {
        Ok(number.into())
    } else if let Ok(letter) = value.as_char() {
        Ok(letter.to_string().into())
    } else if let Some(content) = frozen::content(value) {
        convert(&content, depth, allowance, other)
    } else if let Some(text) = stand_ins::real(value) {
        convert(&text, depth, allowance, other)
    } else {
        other(value)
    }
}
