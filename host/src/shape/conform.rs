//! Checks a value against a shape, and mends the spellings that can mean only one thing.

use std::fmt::Display;

use super::{Field, Shape};
use crate::{Value, did_you_mean, unknown};

#[derive(Debug, Default)]
pub struct Findings {
    /// Each starts with the path of its key. None quotes free text, which may be secret.
    pub problems: Vec<String>,
    /// The values of fields that are marked secret.
    pub secrets: Vec<Value>,
}

impl Findings {
    fn report(&mut self, path: &str, problem: impl Display) {
        self.problems.push(if path.is_empty() { problem.to_string() } else { format!("{path}: {problem}") });
    }

    fn check_bounds<T: PartialOrd + Display>(
        &mut self,
        path: &str,
        number: T,
        min: Option<T>,
        max: Option<T>,
    ) {
        if let Some(min) = min.filter(|min| number < *min) {
            self.report(path, format!("must be at least {min}, and is {number}"));
        } else if let Some(max) = max.filter(|max| number > *max) {
            self.report(path, format!("must be at most {max}, and is {number}"));
        }
    }
}

impl Shape {
    /// Brings the value into this shape, with defaults filled in. A placeholder passes for anything.
    pub fn conform(&self, value: &mut Value) -> Findings {
        let mut findings = Findings::default();
        self.conform_at(value, "", &mut findings);
        findings
    }

    fn conform_at(&self, value: &mut Value, path: &str, findings: &mut Findings) {
        if value.as_str().is_some_and(unknown::in_text) {
            return;
        }
        if let Self::Either(shapes) = self {
            return self.conform_to_best(shapes, value, path, findings);
        }
        if !self.is_kind_of(value) {
            match self.respelt(value) {
                Some(respelt) => *value = respelt,
                None => return findings.report(path, self.mismatch(value)),
            }
        }
        match (self, value) {
            (Self::Integer { min, max }, Value::Number(number)) => {
                findings.check_bounds(path, number.as_i64().unwrap_or(i64::MAX), *min, *max);
            }
            (Self::Number { min, max }, Value::Number(number)) => {
                findings.check_bounds(path, number.as_f64().unwrap_or(f64::MAX), *min, *max);
            }
            (Self::IntegerChoice(numbers), Value::Number(number))
                if number.as_i64().is_none_or(|number| !numbers.contains(&number)) =>
            {
                findings.report(path, format!("must be {self}, and is {number}"));
            }
            (Self::Choice(words), Value::String(word)) if !words.contains(word) => {
                let hint = did_you_mean(word, words.iter().map(String::as_str));
                findings.report(path, format!("`{word}` is not a choice; {hint}"));
            }
            (Self::List(shape), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    shape.conform_at(item, &format!("{path}[{index}]"), findings);
                }
            }
            (Self::Map(shape), Value::Object(map)) => {
                for (key, item) in map {
                    shape.conform_at(item, &join(path, key), findings);
                }
            }
            (Self::Record { fields, open }, Value::Object(map)) => {
                conform_record(fields, *open, map, path, findings)
            }
            _ => {}
        }
    }

    /// Prefers alternatives that take the value as it is, and among those the one it suits best.
    fn conform_to_best(&self, shapes: &[Shape], value: &mut Value, path: &str, findings: &mut Findings) {
        let mut candidates: Vec<&Shape> = shapes.iter().filter(|shape| shape.is_kind_of(value)).collect();
        if candidates.is_empty() {
            candidates = shapes.iter().filter(|shape| shape.respelt(value).is_some()).collect();
        }
        let best = match candidates[..] {
            [only] => Some(only),
            _ => candidates.into_iter().min_by_key(|shape| shape.conform(&mut value.clone()).problems.len()),
        };
        match best {
            Some(shape) => shape.conform_at(value, path, findings),
            None => findings.report(path, self.mismatch(value)),
        }
    }

    fn is_kind_of(&self, value: &Value) -> bool {
        match self {
            Self::Any => true,
            Self::Null => value.is_null(),
            Self::Bool => value.is_boolean(),
            Self::Integer { .. } | Self::IntegerChoice(_) => value.is_i64() || value.is_u64(),
            Self::Number { .. } => value.is_number(),
            Self::Text | Self::Choice(_) => value.is_string(),
            Self::List(_) => value.is_array(),
            Self::Map(_) | Self::Record { .. } => value.is_object(),
            Self::Either(shapes) => shapes.iter().any(|shape| shape.is_kind_of(value)),
        }
    }

    /// The same value in this shape's kind: a quoted number, Lua's empty table, a list of one.
    fn respelt(&self, value: &Value) -> Option<Value> {
        match (self, value) {
            (Self::Integer { .. } | Self::IntegerChoice(_), Value::String(text)) => {
                text.trim().parse::<i64>().ok().map(Into::into)
            }
            (Self::Integer { .. } | Self::IntegerChoice(_), Value::Number(number)) => number
                .as_f64()
                .filter(|real| real.fract() == 0.0 && real.abs() < 9e15)
                .map(|real| (real as i64).into()),
            (Self::Number { .. }, Value::String(text)) => text.trim().parse().ok().map(Value::Number),
            (Self::Bool, Value::String(text)) => match text.trim().to_lowercase().as_str() {
                "true" | "yes" | "on" => Some(true.into()),
                "false" | "no" | "off" => Some(false.into()),
                _ => None,
            },
            (Self::Text | Self::Choice(_), Value::Number(number)) if !number.is_f64() => {
                Some(number.to_string().into())
            }
            (Self::Text | Self::Choice(_), Value::Bool(flag)) => Some(flag.to_string().into()),
            (Self::List(_), Value::Object(map)) if map.is_empty() => Some(Value::Array(Vec::new())),
            (Self::List(item), Value::String(_)) if **item != Self::Any && item.is_kind_of(value) => {
                Some(Value::Array(vec![value.clone()]))
            }
            (Self::Map(_) | Self::Record { .. }, Value::Array(items)) if items.is_empty() => {
                Some(serde_json::json!({}))
            }
            _ => None,
        }
    }

    fn mismatch(&self, value: &Value) -> String {
        let got = match value {
            Value::Null => "nothing",
            Value::Bool(_) => "true or false",
            Value::Number(_) if *self == Self::Text => "a fraction; put it in quotes",
            Value::Number(number) if number.is_f64() => "a fraction",
            Value::Number(_) => "an integer",
            Value::String(_) => "text",
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
        };
        format!("expected {self}, and got {got}")
    }
}

fn conform_record(
    fields: &[Field],
    open: bool,
    map: &mut serde_json::Map<String, Value>,
    path: &str,
    findings: &mut Findings,
) {
    if !open {
        for key in map.keys().filter(|key| fields.iter().all(|field| field.name != **key)) {
            let hint = did_you_mean(key, fields.iter().map(|field| field.name.as_str()));
            findings.report(&join(path, key), format!("unknown key; {hint}"));
        }
    }
    for field in fields {
        let path = join(path, &field.name);
        if !field.required && map.get(&field.name).is_none_or(Value::is_null) {
            match &field.default {
                Some(default) => map.insert(field.name.clone(), default.clone()),
                None => map.shift_remove(&field.name),
            };
        }
        match map.get_mut(&field.name) {
            Some(value) => {
                field.shape.conform_at(value, &path, findings);
                if field.secret {
                    findings.secrets.push(value.clone());
                }
            }
            None if field.required => findings.report(&path, format!("missing; expected {}", field.shape)),
            None => {}
        }
    }
}

pub(crate) fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};
    use serde_json::json;

    use super::*;

    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Pool {
        count: u8,
        #[serde(default)]
        labels: BTreeMap<String, String>,
        #[serde(default)]
        zones: Vec<String>,
        #[schemars(extend("secret" = true))]
        password: Option<String>,
    }

    #[test]
    fn every_problem_is_reported_with_its_path() {
        let mut value = json!([{ "count": 300, "lables": {} }, { "labels": { "v": 1.30 } }]);
        let problems = Shape::of_input::<Vec<Pool>>().conform(&mut value).problems;
        let expected = [
            "[0].lables: unknown key; did you mean `labels`?",
            "[0].count: must be at most 255, and is 300",
            "[1].count: missing; expected integer",
            "[1].labels.v: expected text, and got a fraction; put it in quotes",
        ];
        assert_eq!(problems, expected);
    }

    #[test]
    fn unambiguous_spellings_are_mended_and_secrets_found() {
        let mut value = json!({ "count": "3", "labels": [], "zones": "a", "password": 123456 });
        let findings = Shape::of_input::<Pool>().conform(&mut value);
        assert_eq!(value, json!({ "count": 3, "labels": {}, "zones": ["a"], "password": "123456" }));
        assert_eq!((findings.problems, findings.secrets), (vec![], vec![json!("123456")]));
    }

    #[test]
    fn a_placeholder_passes_for_any_type() {
        let mut value = json!({ "count": unknown::placeholder("n") });
        assert!(Shape::of_input::<Pool>().conform(&mut value).problems.is_empty());
    }
}
