//! The part of Lua's standard library that scripts get: nothing that reaches a process, a file or the network.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use mlua::{Lua, LuaOptions, StdLib, Table, Value};

pub const PRELUDE_NAME: &str = "prelude";

const GLOBALS: [&str; 25] = [
    "_G",
    "_VERSION",
    "assert",
    "collectgarbage",
    "error",
    "getmetatable",
    "ipairs",
    "math",
    "next",
    "os",
    "pairs",
    "pcall",
    "print",
    "rawequal",
    "rawget",
    "rawlen",
    "rawset",
    "select",
    "setmetatable",
    "string",
    "table",
    "tonumber",
    "tostring",
    "type",
    "utf8",
];
/// Those that khost adds or replaces, besides the primitives and control functions.
const ADDED: [&str; 4] = ["list", "null", "require", "xpcall"];
const CLOCK: [&str; 4] = ["clock", "date", "difftime", "time"];

pub fn new() -> mlua::Result<Lua> {
    let libraries =
        StdLib::COROUTINE | StdLib::MATH | StdLib::OS | StdLib::STRING | StdLib::TABLE | StdLib::UTF8;
    Lua::new_with(libraries, LuaOptions::new())
}

/// Removes all that is not listed. Async functions need `coroutine` while they are being made, so this comes after.
pub fn close(lua: &Lua) -> mlua::Result<()> {
    let keep_only = |table: &Table, wanted: &dyn Fn(&str) -> bool| {
        keys(table)
            .into_iter()
            .filter(|name| !wanted(name))
            .try_for_each(|name| table.raw_set(name, Value::Nil))
    };
    let globals = lua.globals();
    keep_only(&globals.get("os")?, &|name| CLOCK.contains(&name))?;
    keep_only(&globals.get("string")?, &|name| name != "dump")?;
    keep_only(&globals, &|name| GLOBALS.contains(&name) || ADDED.contains(&name))
}

fn keys(table: &Table) -> Vec<String> {
    table.pairs::<String, Value>().flatten().map(|(name, _)| name).collect()
}

/// The globals that Lua provides, or the functions of one library among them.
pub fn standard_names(library: Option<&str>) -> Vec<&'static str> {
    static MEMBERS: LazyLock<BTreeMap<&str, Vec<String>>> = LazyLock::new(|| {
        let Ok(lua) = new().and_then(|lua| close(&lua).map(|()| lua)) else { return BTreeMap::new() };
        let members = |name| Some((name, keys(&lua.globals().get(name).ok()?)));
        ["math", "os", "string", "table", "utf8"].into_iter().filter_map(members).collect()
    });
    match library {
        None => GLOBALS.into_iter().chain(ADDED).collect(),
        Some(library) => MEMBERS.get(library).into_iter().flatten().map(String::as_str).collect(),
    }
}
