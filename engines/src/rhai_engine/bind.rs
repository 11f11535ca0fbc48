//! An engine with the registry's primitives, `print` and imports.

use std::any::TypeId;
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use khost_host::{Effect, Event, Primitive, Result, Value};
use parking_lot::Mutex;
use rhai::{
    Array, Dynamic, Engine, EvalContext, Expression, FuncRegistration, Module, ModuleResolver, Position,
    Scope,
};

use super::errands::Courier;
use super::errors::raise;
use super::stand_ins::Caught;
use super::turn::Turn;
use super::{Outcome, compile, control, frozen, rewrite, stand_ins, standard, values};
use crate::library::{Code, File};
use crate::run::{Run, stack_is_low, too_deep_calls};

/// Bounds the memory that suggestions take.
const MOST_KEYS: usize = 2000;

/// What the functions of one engine share.
pub struct Host {
    pub run: Arc<Run>,
    pub turn: Turn,
    pub live_tasks: AtomicUsize,
    /// Keys that parameters and results have had, for suggestions.
    pub keys: Mutex<BTreeSet<String>>,
    /// By the file's first line.
    modules: Mutex<HashMap<usize, Arc<Module>>>,
}

impl Host {
    pub fn new(run: &Arc<Run>) -> Arc<Self> {
        Arc::new(Self {
            run: run.clone(),
            turn: Turn::default(),
            live_tasks: AtomicUsize::new(0),
            keys: Mutex::default(),
            modules: Mutex::default(),
        })
    }

    /// Enters Rhai from outside.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Outcome<T>) -> Result<T> {
        self.turn.hold(work).map_err(|failure| self.error(&failure))
    }

    /// Leaves Rhai until the work is done.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Outcome<T> {
        self.turn.lend(|| self.run.block_on(work)).map_err(raise)
    }

    /// A module's top level runs once, at its first import.
    pub fn module(&self, engine: &Engine, file: &File) -> Outcome<Arc<Module>> {
        let Code::Rhai(program) = &file.code else { unreachable!("Rhai is asked only for Rhai modules") };
        if let Some(module) = self.modules.lock().get(&program.lines.start) {
            return Ok(module.clone());
        }
        let module = Module::eval_ast_as_new(Scope::new(), &program.ast, engine)?;
        Ok(self.modules.lock().entry(program.lines.start).or_insert(module.into()).clone())
    }

    pub fn note_keys(&self, value: &Value) {
        fn collect(value: &Value, keys: &mut BTreeSet<String>) {
            match value {
                Value::Array(items) => items.iter().take(1).for_each(|item| collect(item, keys)),
                Value::Object(map) if keys.len() < MOST_KEYS => {
                    keys.extend(map.keys().cloned());
                    map.values().for_each(|item| collect(item, keys));
                }
                _ => {}
            }
        }
        collect(value, &mut self.keys.lock());
    }

    fn call(&self, primitive: &Arc<Primitive>, arguments: &[&mut Dynamic]) -> Outcome {
        let arguments: Result<_> = arguments.iter().map(|argument| values::to_data(argument)).collect();
        let arguments = arguments.map_err(|error| raise(error.context(primitive.name)))?;
        let (run, called) = (self.run.clone(), primitive.clone());
        let call = async move { run.call(&called, arguments).await };
        let result = match Courier::engaged().filter(|_| primitive.effect != Effect::Pure) {
            Some(courier) => self.wait(courier.run(call))?,
            None => self.wait(call)?,
        };
        // The keys of parsed text may be anything, secrets included.
        if !matches!(primitive.output(), khost_host::shape::Shape::Any) {
            self.note_keys(&result);
        }
        Ok(values::from_data(result))
    }
}

struct Resolver(Arc<Host>);

impl ModuleResolver for Resolver {
    fn resolve(
        &self,
        engine: &Engine,
        _: Option<&str>,
        path: &str,
        position: Position,
    ) -> Outcome<Arc<Module>> {
        let in_module =
            |failure| rhai::EvalAltResult::ErrorInModule(path.to_owned(), failure, position).into();
        let missing = || rhai::EvalAltResult::ErrorModuleNotFound(path.to_owned(), position);
        let (importer, _) = self.0.file_at(position).ok_or_else(missing)?;
        let file = importer.import(Some(path)).map_err(raise);
        file.and_then(|file| self.0.module(engine, &file)).map_err(in_module)
    }
}

pub fn engine(host: &Arc<Host>) -> Arc<Engine> {
    Arc::new_cyclic(|itself: &Weak<Engine>| {
        let mut engine = compile::bare_engine();
        engine.register_global_module(standard::PACKAGE.clone()).set_module_resolver(Resolver(host.clone()));
        stand_ins::register(&mut engine, host.run.dispatcher.planning());
        FuncRegistration::new("contains").with_purity(true).register_into_engine(&mut engine, holds_text);
        register_primitives(&mut engine, host);
        control::register(&mut engine, host, itself);
        register_hooks(&mut engine, host);
        engine
    })
}

/// `text in list`. Rhai's own makes a function call for each item.
fn holds_text(list: &mut Array, text: &str) -> bool {
    let is_it = |item: &Dynamic| item.as_immutable_string_ref().is_ok_and(|item| *item == text);
    list.iter().any(|item| {
        is_it(item)
            || item.as_char().is_ok_and(|letter| text.chars().eq([letter]))
            || stand_ins::real(item).is_some_and(|item| is_it(&item))
    })
}

fn register_primitives(engine: &mut Engine, host: &Arc<Host>) {
    let registry = host.run.dispatcher.registry();
    let mut bind = |primitive: &Arc<Primitive>, types: &[TypeId]| {
        let (host, primitive) = (host.clone(), primitive.clone());
        engine.register_raw_fn(primitive.name, types, move |_, arguments| host.call(&primitive, arguments));
    };
    for primitive in registry.primitives() {
        for count in 0..=primitive.positional.len() + 1 {
            bind(primitive, &vec![TypeId::of::<Dynamic>(); count]);
        }
    }
    // Rhai has a `sleep`, a `log` and a `to_json` too, whose exact types would win.
    for signature in standard::SIGNATURES.iter() {
        if let Some(primitive) = registry.get(&signature.name) {
            bind(primitive, &signature.parameters);
        }
    }
}

fn register_hooks(engine: &mut Engine, host: &Arc<Host>) {
    let dispatcher = &host.run.dispatcher;
    let (printer, debugger, watcher) = (dispatcher.clone(), dispatcher.clone(), dispatcher.clone());
    engine
        .on_print(move |text| printer.emit(Event::Print(text.to_owned())))
        .on_debug(move |text, _, _| debugger.emit(Event::Log(text.to_owned())))
        .on_progress(move |_| {
            let reason =
                if stack_is_low() { Some(too_deep_calls()) } else { watcher.check_cancelled().err() };
            reason.map(|error| Dynamic::from(Caught(error.into())))
        });

    let host = host.clone();
    handle(engine, rewrite::GUARD, move |context, body| {
        context.eval_expression_tree(body).map_err(|failure| host.guard(failure))
    });
    handle(engine, rewrite::CLOSURE, |context, pointer| Ok(rewrite::close_over_file(context, pointer)));
    handle(engine, rewrite::THAW, |context, operand| {
        let value = context.eval_expression_tree(operand)?;
        Ok(frozen::content(&value).map_or(value, |content| Dynamic::clone(&content)))
    });
}

/// Gives meaning to one of the nodes that [`rewrite`] adds.
fn handle(
    engine: &mut Engine,
    key: &str,
    handler: impl Fn(&mut EvalContext, &Expression) -> Outcome + Send + Sync + 'static,
) {
    engine
        .register_custom_syntax_handler(key, false, move |context, inputs, _| handler(context, &inputs[0]))
        .expect("a handler can be registered under any key");
}
