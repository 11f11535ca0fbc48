//! `--set path=value`. Errors name the path and never the value, which may be secret.

use std::path::Path;

use serde_json::json;

use super::given::{Reader, is_list_of_scalars};
use super::param::{ANY, Kind, Param};
use crate::shape::Shape;
use crate::yaml::{MAX_DEPTH, Node, too_deep};
use crate::{Env, Error, Result, Value};

enum Step {
    Key(String),
    Index(usize),
}

pub(super) fn apply(
    assignment: &str,
    value: &mut Value,
    from_files: &Value,
    root: &Param,
    env: &Env,
) -> Result<()> {
    let Some((path, text)) = assignment.split_once('=') else {
        return Err(Error::invalid("a --set has no `=`").remedy("write it as --set pools.web.count=3"));
    };
    let assign = |value: &mut Value| {
        let (slot, param) = descend(&steps(path.trim())?, value, from_files, root)?;
        *slot =
            Reader { folder: Path::new(""), env, quotes_all_text: false }.value(node(text, param)?, param);
        Ok(())
    };
    assign(value).map_err(|error: Error| error.context(format!("--set {path}")))
}

/// Splits `a.b[0].c`. A backslash keeps the next character in the key.
fn steps(path: &str) -> Result<Vec<Step>> {
    let malformed = || {
        Error::invalid("this is not a path of keys")
            .remedy(r"write it as pools.web.count or locations[0], with \. for a dot within a key")
    };
    let mut steps = Vec::new();
    let mut characters = path.chars().peekable();
    loop {
        let mut key = String::new();
        while let Some(character) = characters.next_if(|character| !".[]".contains(*character)) {
            key.push(if character == '\\' { characters.next().ok_or_else(malformed)? } else { character });
        }
        if key.is_empty() {
            return Err(malformed());
        }
        steps.push(Step::Key(key));
        while characters.next_if_eq(&'[').is_some() {
            let digits: String = std::iter::from_fn(|| characters.next_if(char::is_ascii_digit)).collect();
            let index = characters.next_if_eq(&']').and_then(|_| digits.parse().ok());
            steps.push(Step::Index(index.ok_or_else(malformed)?));
        }
        if steps.len() > MAX_DEPTH {
            return Err(Error::invalid(too_deep()));
        }
        match characters.next() {
            None => return Ok(steps),
            Some('.') => {}
            Some(_) => return Err(malformed()),
        }
    }
}

/// Finds the place that the steps lead to, making it if need be, and the parameter that it is.
fn descend<'v, 'p>(
    steps: &[Step],
    value: &'v mut Value,
    from_files: &Value,
    param: &'p Param,
) -> Result<(&'v mut Value, &'p Param)> {
    let Some((step, rest)) = steps.split_first() else { return Ok((value, param)) };
    let index = match step {
        Step::Index(index) => *index,
        Step::Key(key) => match key.parse() {
            Ok(index) if value.is_array() || matches!(param.kind, Kind::List(_)) => index,
            _ => {
                let (key, rest) = dotted_key(steps, param).map_or((key.clone(), rest), |key| (key, &[]));
                let slot = entry(value, &key, param.default.as_ref().filter(|_| from_files.is_null()))?;
                return descend(rest, slot, &from_files[&key], param.entry(&key));
            }
        },
    };
    let slot = item(value, index, param.default.as_ref())?;
    descend(rest, slot, &from_files[index], param.item().unwrap_or(&ANY))
}

/// A map of scalars has no deeper level, so `labels.example.com/tier` names one key.
fn dotted_key(steps: &[Step], param: &Param) -> Option<String> {
    if !matches!(&param.kind, Kind::Map(values) if values.shape.is_scalar()) {
        return None;
    }
    let keys = steps.iter().map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None });
    keys.collect::<Option<Vec<_>>>().map(|keys| keys.join("."))
}

/// Setting a key that the default has is an edit of that default, so its other entries stay.
fn entry<'v>(value: &'v mut Value, key: &str, default: Option<&Value>) -> Result<&'v mut Value> {
    if value.is_null() {
        *value = json!({});
    }
    let map =
        value.as_object_mut().ok_or_else(|| Error::invalid(format!("what holds `{key}` is not a map")))?;
    let edited = default
        .and_then(Value::as_object)
        .filter(|default| default.contains_key(key) && !map.contains_key(key));
    for (key, item) in edited.into_iter().flatten() {
        map.entry(key).or_insert_with(|| item.clone());
    }
    Ok(map.entry(key).or_insert(Value::Null))
}

/// The index just past the end appends.
fn item<'v>(value: &'v mut Value, index: usize, default: Option<&Value>) -> Result<&'v mut Value> {
    if value.is_null() {
        *value = default.cloned().unwrap_or(json!([]));
    }
    let items =
        value.as_array_mut().ok_or_else(|| Error::invalid(format!("what holds [{index}] is not a list")))?;
    let length = items.len();
    if index == length {
        items.push(Value::Null);
    }
    items.get_mut(index).ok_or_else(|| {
        Error::invalid(format!("[{index}] is past the end of the list; the next free index is [{length}]"))
    })
}

fn node(text: &str, param: &Param) -> Result<Node> {
    let is_text = |shape: &Shape| matches!(shape, Shape::Text | Shape::Choice(_));
    if param.forms().iter().all(|form| is_text(&form.shape)) {
        return Ok(Node::Text(text.to_owned()));
    }
    if text.trim_start().starts_with(['[', '{', '"', '\'']) {
        return Node::read(text);
    }
    // An unset shell variable must not quietly bring back a default.
    if text.is_empty() && !param.takes(|shape| is_text(shape) || *shape == Shape::Any) {
        return Err(Error::invalid("the value is empty")
            .remedy("write null for the default, or [] for an empty list"));
    }
    if is_list_of_scalars(param) && text.contains(',') {
        return Err(Error::invalid("a comma outside brackets is ambiguous")
            .remedy(r#"write [a,b] for two items, or ["a,b"] for one"#));
    }
    Ok(match Node::read(text) {
        Ok(Node::Bare { value, written }) if written == text => Node::Bare { value, written },
        _ if text == "null" => Node::Null,
        _ => Node::Text(text.to_owned()),
    })
}
