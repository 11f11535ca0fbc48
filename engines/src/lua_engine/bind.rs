//! A Lua state with the registry's primitives, `print` and `require`.

use std::sync::{Arc, OnceLock};

use khost_host::{Error, Event, Result, Value, control, reference, unknown};
use mlua::{Function, HookTriggers, IntoLuaMulti, Lua, MultiValue, Table, Value as LuaValue, VmState};

use super::errors::{self, Caught, PROTECT, raise};
use super::{sandbox, values};
use crate::library::{Code, File};
use crate::rhai_engine::Rhai;
use crate::run::{Run, needs_real_value, on_script_thread};

const LINK: &str = "link";
const INSTRUCTIONS_BETWEEN_LOOKS: u32 = 10_000;

pub struct Host {
    pub run: Arc<Run>,
    /// Started when the first Rhai module is required.
    rhai: OnceLock<Rhai>,
}

pub fn state(run: &Arc<Run>) -> mlua::Result<(Lua, Arc<Host>)> {
    let lua = sandbox::new()?;
    let host = Arc::new(Host { run: run.clone(), rhai: OnceLock::new() });
    let services = services(&lua, &host)?;
    sandbox::close(&lua)?;
    values::register(&lua)?;
    let prelude = lua.load(include_str!("prelude.lua")).set_name(format!("={}", sandbox::PRELUDE_NAME));
    let prelude: Table = prelude.call(services)?;
    for name in [PROTECT, LINK] {
        lua.set_named_registry_value(name, prelude.get::<Function>(name)?)?;
    }

    let dispatcher = run.dispatcher.clone();
    let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_BETWEEN_LOOKS);
    lua.set_global_hook(triggers, move |_, _| {
        dispatcher.check_cancelled().map(|()| VmState::Continue).map_err(raise)
    })?;
    Ok((lua, host))
}

/// What the prelude builds on. Scripts never see this table.
fn services(lua: &Lua, host: &Arc<Host>) -> mlua::Result<Table> {
    let services = lua.create_table()?;
    let dispatcher = &host.run.dispatcher;
    services.set("names", reference::names(dispatcher.registry()).collect::<Vec<_>>())?;
    services.set("planning", dispatcher.planning())?;

    let shared = host.clone();
    let invoke = move |lua: Lua, (name, arguments): (String, MultiValue)| {
        let host = shared.clone();
        async move { host.invoke(&lua, &name, arguments.into_vec()).await.map_err(raise) }
    };
    services.set("invoke", lua.create_async_function(invoke)?)?;

    let shared = host.clone();
    let open = move |lua: Lua, (importer, path, loaded): (String, Option<String>, Table)| {
        shared.clone().open(lua, importer, path, loaded)
    };
    services.set("open", lua.create_async_function(open)?)?;

    let shared = host.clone();
    let call_rhai = move |lua: Lua, (module, name, arguments): (String, String, MultiValue)| {
        let host = shared.clone();
        async move {
            let arguments = data(&name, &arguments.into_vec()).map_err(raise)?;
            let file = host.file(&module).map_err(raise)?;
            let result = host.in_rhai(move |rhai| rhai.call_in_module(&file, &name, arguments));
            values::from_data(&lua, result.await.map_err(raise)?)
        }
    };
    services.set("call_rhai", lua.create_async_function(call_rhai)?)?;

    let run = host.run.clone();
    let capture = move |lua: &Lua, (raised, is_own)| Ok(Caught(errors::capture(lua, &run, raised, is_own)));
    services.set("capture", lua.create_function(capture)?)?;

    let watcher = dispatcher.clone();
    let is_catchable = move |_: &Lua, error: LuaValue| {
        let caught = error.as_userdata().and_then(|data| data.borrow::<Caught>().ok());
        watcher.check_cancelled().map_err(raise)?;
        Ok(caught.is_none_or(|caught| caught.0.is_catchable()))
    };
    services.set("is_catchable", lua.create_function(is_catchable)?)?;

    let printer = dispatcher.clone();
    let print = move |_: &Lua, text: mlua::LuaString| {
        printer.emit(Event::Print(text.to_string_lossy()));
        Ok(())
    };
    services.set("print", lua.create_function(print)?)?;
    services.set("show", lua.create_function(|_, value| Ok(values::to_shown(&value).to_string()))?)?;
    services.set("need", lua.create_function(|_, value| need(&value).map_err(raise))?)?;
    Ok(services)
}

/// Defers the work if the value is a placeholder.
pub fn need(value: &LuaValue) -> Result<()> {
    match value.as_string().and_then(|text| text.to_str().ok()) {
        Some(text) if unknown::subject(&text).is_some() => Err(needs_real_value(Some(&text))),
        _ => Ok(()),
    }
}

fn data(function: &str, arguments: &[LuaValue]) -> Result<Vec<Value>> {
    let given = arguments.iter().rposition(|argument| !argument.is_nil()).map_or(0, |last| last + 1);
    arguments[..given]
        .iter()
        .map(|argument| values::to_data(argument).map_err(|error| error.context(function)))
        .collect()
}

impl Host {
    async fn invoke(&self, lua: &Lua, name: &str, arguments: Vec<LuaValue>) -> Result<LuaValue> {
        let Some(primitive) = self.run.dispatcher.registry().get(name) else {
            return super::control::call(lua, &self.run.dispatcher, name, arguments).await;
        };
        let result = self.run.call(primitive, data(name, &arguments)?).await?;
        values::from_data(lua, result).map_err(errors::from_lua)
    }

    fn file(&self, name: &str) -> Result<Arc<File>> {
        self.run
            .library
            .find(|file| file.source.name == name)
            .ok_or_else(|| Error::failed(format!("{name} is not loaded")))
    }

    /// A function that runs the file's top level.
    pub fn chunk(&self, lua: &Lua, file: &File) -> mlua::Result<Function> {
        let Code::Lua(program) = &file.code else { unreachable!("Lua is asked only for Lua files") };
        let name = file.source.name.as_str();
        lua.named_registry_value::<Function>(LINK)?.call((program.load(lua, name)?, name))
    }

    /// The module's name, then its chunk, or for Rhai its variables and the names of its functions.
    async fn open(
        self: Arc<Self>,
        lua: Lua,
        importer: String,
        path: Option<String>,
        loaded: Table,
    ) -> mlua::Result<MultiValue> {
        let file =
            self.file(&importer).and_then(|importer| importer.import(path.as_deref())).map_err(raise)?;
        let name = file.source.name.clone();
        if loaded.contains_key(name.as_str())? {
            return name.into_lua_multi(&lua);
        }
        if let Code::Lua(_) = file.code {
            return (name, self.chunk(&lua, &file)?).into_lua_multi(&lua);
        }
        let public = file.outline.functions.iter().filter(|function| function.public);
        let functions: Vec<String> = public.map(|function| function.name.clone()).collect();
        let exports = self.in_rhai(move |rhai| rhai.exports(&file)).await.map_err(raise)?;
        (name, values::from_data(&lua, exports)?, functions).into_lua_multi(&lua)
    }

    /// Rhai blocks, so it gets a thread, and other Lua tasks go on meanwhile.
    async fn in_rhai(
        self: Arc<Self>,
        work: impl FnOnce(&Rhai) -> Result<Value> + Send + 'static,
    ) -> Result<Value> {
        let step = control::current_step();
        on_script_thread(move || {
            control::within_step(step, || work(self.rhai.get_or_init(|| Rhai::new(&self.run))))
        })
        .await
    }
}
