//! Lua 5.4. Primitives are async functions and tasks are coroutines, all on one thread.

mod bind;
mod compile;
mod control;
mod errors;
mod outline;
mod sandbox;
mod values;

use std::collections::BTreeSet;
use std::sync::Arc;

use khost_host::{Result, Value};
use mlua::MultiValue;

pub use compile::{Program, as_statement, compile, is_unfinished};
pub use sandbox::standard_names;

use crate::library::File;
use crate::run::{Interpreter, Run};
use bind::Host;
use errors::from_lua;

pub struct Lua {
    lua: mlua::Lua,
    host: Arc<Host>,
    /// The globals that were there before any script ran.
    provided: BTreeSet<String>,
}

impl Lua {
    pub fn new(run: &Arc<Run>) -> Result<Self> {
        let (lua, host) = bind::state(run).map_err(from_lua)?;
        let provided = globals(&lua).into_iter().map(|(name, _)| name).collect();
        Ok(Self { lua, host, provided })
    }

    fn finish(&self, function: mlua::Result<mlua::Function>, arguments: MultiValue) -> Result<mlua::Value> {
        self.host.run.block_on(errors::protected(&self.lua, function.map_err(from_lua)?, arguments))
    }
}

fn globals(lua: &mlua::Lua) -> Vec<(String, mlua::Value)> {
    lua.globals().pairs().flatten().collect()
}

impl Interpreter for Lua {
    fn set(&mut self, name: &str, value: Value) -> Result<()> {
        self.provided.remove(name);
        values::from_data(&self.lua, value)
            .and_then(|value| self.lua.globals().set(name, value))
            .map_err(from_lua)
    }

    fn execute(&mut self, file: &Arc<File>) -> Result<Value> {
        self.finish(self.host.chunk(&self.lua, file), MultiValue::new())
            .map(|result| values::to_shown(&result))
    }

    fn call(&mut self, name: &str, arguments: Vec<Value>) -> Result<Option<Value>> {
        let arguments: mlua::Result<_> =
            arguments.into_iter().map(|value| values::from_data(&self.lua, value)).collect();
        self.finish(self.lua.globals().get(name), arguments.map_err(from_lua)?)
            .map(|result| values::to_data(&result).ok())
    }

    fn names(&self) -> Vec<(String, Option<Value>)> {
        let defined = globals(&self.lua).into_iter().filter(|(name, _)| !self.provided.contains(name));
        defined.map(|(name, value)| (name, values::to_data(&value).ok())).collect()
    }
}
