//! Between Lua's values and plain data.
//!
//! A table is a list when its keys are numbers, and otherwise a map. Lists from khost carry a mark, so that
//! an empty one stays a list and a nil in one does not end it.

use khost_host::{Error, Result, Value};
use mlua::{Lua, Table, Value as LuaValue};

use super::errors::{Caught, from_lua};
use crate::allowance::Allowance;
use crate::run::not_data;

const LIST_MARK: &str = "__list";
/// How many more gaps than items a list may have.
const MOST_GAPS: usize = 1000;
/// The keys of a map that hold null. Lua sees them as absent, and Rhai, which tells the two apart, gets them back.
const NULL_KEYS: &str = "__nulls";

pub fn from_data(lua: &Lua, value: Value) -> mlua::Result<LuaValue> {
    Ok(match value {
        Value::Null => LuaValue::Nil,
        Value::Bool(flag) => LuaValue::Boolean(flag),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| LuaValue::Number(number.as_f64().unwrap_or_default()), LuaValue::Integer),
        Value::String(text) => LuaValue::String(lua.create_string(text)?),
        Value::Array(items) => {
            let items: mlua::Result<_> = items.into_iter().map(|item| from_data(lua, item)).collect();
            LuaValue::Table(list(lua, items?)?)
        }
        Value::Object(map) => {
            let table = lua.create_table()?;
            let nulls: Vec<&str> =
                map.iter().filter(|(_, item)| item.is_null()).map(|(key, _)| &**key).collect();
            if !nulls.is_empty() {
                table.set_metatable(Some(lua.create_table_from([(NULL_KEYS, nulls)])?))?;
            }
            map.into_iter().try_for_each(|(key, item)| table.raw_set(key, from_data(lua, item)?))?;
            LuaValue::Table(table)
        }
    })
}

pub fn list(lua: &Lua, items: Vec<LuaValue>) -> mlua::Result<Table> {
    let mark = if items.iter().any(LuaValue::is_nil) {
        let length = items.len();
        let mark = lua.create_table_from([(LIST_MARK, length)])?;
        let measure = move |_: &Lua, table: Table| {
            (length..)
                .find_map(|last| match table.raw_get::<LuaValue>(last + 1) {
                    Ok(next) => next.is_nil().then_some(Ok(last)),
                    Err(error) => Some(Err(error)),
                })
                .transpose()
        };
        mark.raw_set("__len", lua.create_function(measure)?)?;
        mark
    } else {
        lua.named_registry_value(LIST_MARK)?
    };
    let table = lua.create_sequence_from(items)?;
    table.set_metatable(Some(mark))?;
    Ok(table)
}

pub fn register(lua: &Lua) -> mlua::Result<()> {
    lua.set_named_registry_value(LIST_MARK, lua.create_table_from([(LIST_MARK, 0)])?)?;
    lua.globals().set("null", LuaValue::NULL)?;
    lua.globals()
        .set("list", lua.create_function(|lua, items: mlua::MultiValue| list(lua, items.into_vec()))?)
}

pub fn to_data(value: &LuaValue) -> Result<Value> {
    convert(value, 0, &mut Allowance::default(), &|what| Err(not_data(what)))
}

/// As data, with a description in place of each part that is not.
pub fn to_shown(value: &LuaValue) -> Value {
    convert(value, 0, &mut Allowance::default(), &|what| Ok(format!("<{what}>").into()))
        .unwrap_or_else(|error| format!("<{error}>").into())
}

fn convert(
    value: &LuaValue,
    depth: usize,
    allowance: &mut Allowance,
    other: &dyn Fn(&str) -> Result<Value>,
) -> Result<Value> {
    allowance.value(depth)?;
    match value {
        _ if value.is_nil() || value.is_null() => Ok(Value::Null),
        LuaValue::Boolean(flag) => Ok((*flag).into()),
        LuaValue::Integer(number) => Ok((*number).into()),
        LuaValue::Number(number) if number.is_finite() => Ok((*number).into()),
        LuaValue::Number(number) => other(&format!("the number {number}")),
        LuaValue::String(text) => text
            .to_str()
            .map_or_else(|_| other("text that is not UTF-8"), |text| Ok(allowance.text(&text)?.into())),
        LuaValue::Table(table) => match contents(table)? {
            Contents::List(items) => {
                items.iter().map(|item| convert(item, depth + 1, allowance, other)).collect()
            }
            Contents::Map(map) => map
                .into_iter()
                .map(|(key, item)| Ok((allowance.text(&key)?, convert(&item, depth + 1, allowance, other)?)))
                .collect(),
        },
        LuaValue::UserData(data) if let Ok(caught) = data.borrow::<Caught>() => {
            Ok(caught.0.to_string().into())
        }
        _ => other(&format!("a {}", value.type_name())),
    }
}

pub enum Contents {
    List(Vec<LuaValue>),
    /// In order of key, since Lua's own order changes from run to run.
    Map(std::collections::BTreeMap<String, LuaValue>),
}

pub fn contents(table: &Table) -> Result<Contents> {
    let (mut numbered, mut named) = (Vec::new(), std::collections::BTreeMap::new());
    for pair in table.pairs::<LuaValue, LuaValue>() {
        match pair.map_err(from_lua)? {
            (LuaValue::Integer(index @ 1..), item) => numbered.push((index as usize, item)),
            (LuaValue::String(key), item) if let Ok(key) = key.to_str() => {
                drop(named.insert(key.to_string(), item))
            }
            _ => {
                return Err(Error::invalid(
                    "a table has a key that is neither UTF-8 text nor a position from 1",
                ));
            }
        }
    }
    let nulls = table.metatable().and_then(|mark| mark.raw_get::<Vec<String>>(NULL_KEYS).ok());
    for key in nulls.into_iter().flatten() {
        named.entry(key).or_insert(LuaValue::Nil);
    }
    let marked_length = table.metatable().and_then(|mark| mark.raw_get::<usize>(LIST_MARK).ok());
    if numbered.is_empty() && (marked_length.is_none() || !named.is_empty()) {
        return Ok(Contents::Map(named));
    }
    let length = numbered.iter().map(|(index, _)| *index).max().unwrap_or(0);
    if !named.is_empty() || length > marked_length.unwrap_or(0).max(2 * numbered.len() + MOST_GAPS) {
        return Err(Error::invalid("a table is neither a list nor a map")
            .remedy("give it only the positions 1, 2, 3 and so on, or only text keys"));
    }
    let mut items = vec![LuaValue::Nil; length.max(marked_length.unwrap_or(0).min(crate::run::MOST_ITEMS))];
    numbered.into_iter().for_each(|(index, item)| items[index - 1] = item);
    Ok(Contents::List(items))
}
