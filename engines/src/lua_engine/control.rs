//! `parallel`, `step`, `retry` and `wait_until` for Lua's functions.

use std::sync::Arc;

use khost_host::{Dispatcher, Result, Value, control};
use mlua::{Lua, Value as LuaValue};

use super::bind::need;
use super::errors::{from_lua, protected};
use super::values::{self, Contents};
use crate::run::{MOST_ITEMS, deferred_result, misuse, too_many_items};

pub async fn call(
    lua: &Lua,
    dispatcher: &Arc<Dispatcher>,
    name: &str,
    given: Vec<LuaValue>,
) -> Result<LuaValue> {
    let at = usize::from(name != "retry");
    let function =
        given.get(at).and_then(LuaValue::as_function).ok_or_else(|| misuse(name, at + 1, "a function"))?;
    let options = given.get(at + 1).map_or(Ok(Value::Null), values::to_data)?;
    let call = || protected(lua, function.clone(), ());
    let title =
        || given[0].as_string().map(|title| title.to_string_lossy()).ok_or_else(|| misuse(name, 1, "text"));
    let known = |result: Option<LuaValue>| {
        result.map_or_else(|| values::from_data(lua, deferred_result(name)).map_err(from_lua), Ok)
    };
    match name {
        "parallel" => {
            let tasks =
                items(&given[0])?.into_iter().map(|item| protected(lua, function.clone(), item)).collect();
            let results = control::parallel(dispatcher, tasks, options).await?;
            let results = results.into_iter().map(known).collect::<Result<_>>()?;
            values::list(lua, results).map(LuaValue::Table).map_err(from_lua)
        }
        "retry" => control::retry(dispatcher, call, options).await,
        "step" => known(control::step(dispatcher, &title()?, call()).await?),
        _ => {
            let is_there = |value: &LuaValue| !matches!(value, LuaValue::Nil | LuaValue::Boolean(false));
            let look = || async { Ok(Some(call().await?).filter(is_there)) };
            known(control::wait_until(dispatcher, &title()?, look, options).await?)
        }
    }
}

fn items(given: &LuaValue) -> Result<Vec<LuaValue>> {
    need(given)?;
    match given.as_table().map(values::contents).transpose()? {
        Some(Contents::List(items)) if items.len() > MOST_ITEMS => Err(too_many_items()),
        Some(Contents::List(items)) => Ok(items),
        Some(Contents::Map(map)) if map.is_empty() => Ok(Vec::new()),
        _ => Err(misuse("parallel", 1, "a list")),
    }
}
