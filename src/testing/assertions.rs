//! Assertions.

use khost_host::{Call, Error, Primitive, Registry, Result, Value};
use schemars::JsonSchema;
use serde::Deserialize;

const LONGEST_SHOWN: usize = 2000;

#[derive(Deserialize, JsonSchema)]
struct True {
    /// What must be `true`.
    #[serde(default)]
    condition: Value,
    /// What to say if it is not.
    message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Equal {
    /// What the test found.
    #[serde(default)]
    actual: Value,
    /// What it should be.
    #[serde(default)]
    expected: Value,
    /// What to say if it is not.
    message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Contains {
    /// Text, a list or a map.
    #[serde(default)]
    whole: Value,
    /// Part of the text, an item of the list, or some of the map's entries. A map stands for any that has its entries.
    part: Value,
    /// What to say if it is not there.
    message: Option<String>,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Primitive::pure("assert_true", "Fails the test unless the condition is true.")
            .positional(&["condition", "message"])
            .example(r#"assert_true(2 > 1, "two is more")"#)
            .takes_placeholders()
            .computes(|call, True { condition, message }| {
                verdict(condition == true, message, || {
                    format!("expected true, and got {}", shown(call, &condition))
                })
            }),
    );
    registry.add(
        Primitive::pure(
            "assert_eq",
            "Fails the test unless two values are equal. 1 equals 1.0, an empty list an empty map, and a null a missing key.",
        )
        .positional(&["actual", "expected", "message"])
        .example(r#"assert_eq(cidr_host("10.0.0.0/24", 1), "10.0.0.1")"#)
        .takes_placeholders()
        .computes(|call, Equal { actual, expected, message }| {
            verdict(equal(&actual, &expected), message, || {
                format!("expected {}, and got {}", shown(call, &expected), shown(call, &actual))
            })
        }),
    );
    registry.add(
        Primitive::pure("assert_contains", "Fails the test unless text, a list or a map contains something.")
            .positional(&["whole", "part", "message"])
            .example(r#"assert_contains([#{ name: "web-1", id: 7 }], #{ name: "web-1" })"#)
            .takes_placeholders()
            .computes(|call, Contains { whole, part, message }| {
                verdict(contains(&whole, &part), message, || {
                    format!("{} is not in {}", shown(call, &part), shown(call, &whole))
                })
            }),
    );
}

fn verdict(holds: bool, message: Option<String>, finding: impl FnOnce() -> String) -> Result<()> {
    if holds {
        return Ok(());
    }
    Err(Error::failed(finding()).context(message.as_deref().unwrap_or("assertion failed")))
}

/// Masked before it is cut, since half a secret would not be recognised.
fn shown(call: &Call, value: &Value) -> String {
    console::truncate_str(&call.redactor().value(value).to_string(), LONGEST_SHOWN, "...").into_owned()
}

/// Blind to the differences that Lua cannot express.
fn equal(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| equal(one, other))
        }
        (Value::Object(known), Value::Object(map)) => {
            fits(other, one) && map.iter().all(|(key, item)| item.is_null() || known.contains_key(key))
        }
        (Value::Array(list), Value::Object(map)) | (Value::Object(map), Value::Array(list)) => {
            list.is_empty() && map.is_empty()
        }
        _ => one == other,
    }
}

/// Whether the value equals the pattern, but for further keys if both are maps.
fn fits(value: &Value, pattern: &Value) -> bool {
    match pattern {
        Value::Object(entries) if value.is_object() => {
            entries.iter().all(|(key, item)| equal(&value[key], item))
        }
        _ => equal(value, pattern),
    }
}

fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::String(text), Value::String(part)) => text.contains(part),
        (Value::Array(items), _) => items.iter().any(|item| fits(item, part)),
        (Value::Object(_), Value::Object(_)) => fits(whole, part),
        _ => false,
    }
}
