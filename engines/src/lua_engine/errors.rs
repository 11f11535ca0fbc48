//! Between khost's errors and Lua's.

use khost_host::{Error, Location, Result, nearest, reference};
use mlua::{
    Function, IntoLuaMulti, Lua, MetaMethod, MultiValue, UserData, UserDataMethods, Value as LuaValue,
};

use super::{sandbox, values};
use crate::run::{Run, add_place, error_fields, needs_real_value, thrown, too_deep_calls};

/// The registry's name for the Lua function that calls another, and captures its error.
pub const PROTECT: &str = "protect";
const MOST_FRAMES: usize = 64;

/// An error in the hands of a script, complete with its trace.
#[derive(Clone)]
pub struct Caught(pub Error);

impl UserData for Caught {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_meta_method(MetaMethod::ToString, |_, caught, ()| Ok(caught.0.to_string()));
        methods.add_meta_function(MetaMethod::Concat, |_, (left, right): (LuaValue, LuaValue)| {
            Ok([left.to_string()?, right.to_string()?].concat())
        });
        // Lua's errors are usually text, so `err:find("x")` works on the message.
        methods.add_meta_method(MetaMethod::Index, |lua, caught, key: String| {
            if let Some(field) = error_fields(&caught.0).get(&key) {
                return values::from_data(lua, field.clone());
            }
            let Some(method) = lua.globals().get::<mlua::Table>("string")?.get::<Option<Function>>(key)?
            else {
                return Ok(LuaValue::Nil);
            };
            let method = method.bind(caught.0.to_string())?;
            let on_message =
                move |_: &Lua, (_, rest): (LuaValue, MultiValue)| method.call::<MultiValue>(rest);
            lua.create_function(on_message).map(LuaValue::Function)
        });
    }
}

pub fn raise(error: Error) -> mlua::Error {
    mlua::Error::external(error)
}

pub fn from_lua(error: mlua::Error) -> Error {
    match error {
        mlua::Error::CallbackError { cause, .. } => from_lua(mlua::Error::clone(&cause)),
        mlua::Error::StackError => too_deep_calls(),
        mlua::Error::RuntimeError(message) if message.contains("stack overflow") => too_deep_calls(),
        other => other.downcast_ref::<Error>().cloned().unwrap_or_else(|| Error::invalid(other.to_string())),
    }
}

/// Takes the `file:line:` off the front of one of Lua's messages.
pub fn split_position(message: &str) -> (Option<usize>, &str) {
    let position = message.split_once(": ").and_then(|(place, rest)| {
        let (file, line) = place.rsplit_once(':')?;
        let is_chunk =
            file.ends_with(".lua") || file.ends_with('>') || matches!(file, "text" | sandbox::PRELUDE_NAME);
        Some((line.parse().ok().filter(|_| is_chunk)?, rest))
    });
    position.map_or((None, message), |(line, rest)| (Some(line), rest))
}

/// Calls a function as a coroutine of its own, and returns its first result.
pub async fn protected(lua: &Lua, function: Function, arguments: impl IntoLuaMulti) -> Result<LuaValue> {
    let protect: Function = lua.named_registry_value(PROTECT).map_err(from_lua)?;
    let (succeeded, result): (bool, LuaValue) =
        protect.call_async((function, arguments)).await.map_err(from_lua)?;
    match result {
        result if succeeded => Ok(result),
        LuaValue::UserData(data) if let Ok(caught) = data.borrow::<Caught>() => Err(caught.0.clone()),
        LuaValue::Error(error) => Err(from_lua(*error)),
        // Lua had no stack left to call the handler with.
        _ => Err(too_deep_calls()),
    }
}

/// The message handler. It runs where the error was raised, while the stack is still there to be read.
pub fn capture(lua: &Lua, run: &Run, raised: LuaValue, is_from_script: bool) -> Error {
    let mut error = match raised {
        LuaValue::UserData(data) if let Ok(caught) = data.borrow::<Caught>() => return caught.0.clone(),
        LuaValue::Error(error) => from_lua(*error),
        LuaValue::String(text) => {
            let text = text.to_string_lossy();
            let message = split_position(&text).1;
            if is_from_script { Error::failed(message) } else { language_error(run, message) }
        }
        other => thrown(&values::to_shown(&other)),
    };
    let frames = (0..MOST_FRAMES).map_while(|level| lua.inspect_stack(level, |frame| place(run, frame)));
    frames.flatten().for_each(|place| add_place(&mut error, place));
    error
}

fn place(run: &Run, frame: &mlua::debug::Debug) -> Option<Location> {
    let chunk = frame.source().source?;
    let file = run.library.find(|file| chunk.strip_prefix('@') == Some(&file.source.name))?;
    Some(file.source.location(frame.current_line()?, None))
}

fn language_error(run: &Run, message: &str) -> Error {
    if message.contains("stack overflow") {
        return too_deep_calls();
    }
    // The one place where Lua wants a number and asks no metamethod. It does not say which text it got.
    let is_loop_bound = message.contains("'for'") && message.contains("got string");
    if is_loop_bound && run.dispatcher.planning() && !run.dispatcher.report().changes.is_empty() {
        return needs_real_value(None);
    }
    let Some(name) = message.strip_suffix("')").and_then(|rest| Some(rest.rsplit_once(" '")?.1)) else {
        return Error::invalid(message);
    };
    let files = run.library.files();
    let own = files.iter().flat_map(|file| &file.outline.holders).map(String::as_str);
    let registry = run.dispatcher.registry();
    let near = if message.contains("(global '") {
        let built_in =
            reference::names(registry).chain(sandbox::standard_names(None)).map(|name| name as &str);
        nearest(name, built_in.chain(own))
    } else {
        let fields = registry.primitives().flat_map(|primitive| primitive.output().fields());
        let functions =
            files.iter().flat_map(|file| &file.outline.functions).map(|function| function.name.as_str());
        nearest(name, fields.map(|field| field.name.as_str()).chain(functions))
    };
    let remedy = near.filter(|near| *near != name).map(|near| format!("did you mean `{near}`?"));
    let message = match message.strip_prefix("attempt to call a nil value") {
        Some(_) => format!("there is no function `{name}`"),
        None => message.to_owned(),
    };
    Error { remedy, ..Error::invalid(message) }
}
