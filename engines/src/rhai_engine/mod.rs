//! Rhai.

mod bind;
mod compile;
mod control;
mod errands;
mod errors;
mod frozen;
mod outline;
mod rewrite;
mod stand_ins;
mod standard;
mod turn;
mod values;

use std::sync::{Arc, LazyLock};

use khost_host::{Error, Result, Value};
use rhai::{
    AST, Caches, Dynamic, Engine, EvalAltResult, EvalContext, Expr, GlobalRuntimeState, Module, Position,
    Scope, StmtBlock,
};

pub use compile::{Program, as_statement, compile, is_unfinished, lines_for};
pub use standard::{standard_counts, standard_names};

use crate::library::{Code, File};
use crate::run::{Interpreter, Run};
use bind::Host;

type Outcome<T = Dynamic> = std::result::Result<T, Box<EvalAltResult>>;

pub struct Rhai {
    host: Arc<Host>,
    engine: Arc<Engine>,
    global: GlobalRuntimeState,
    scope: Scope<'static>,
    functions: Module,
}

impl Rhai {
    pub fn new(run: &Arc<Run>) -> Self {
        let host = Host::new(run);
        let engine = bind::engine(&host);
        let global = engine.new_global_runtime_state();
        // Rhai keeps constants for `global::` only once this is not empty, and at a prompt functions come later.
        let mut functions = Module::new();
        functions.set_var("unused", ());
        Self { host, engine, global, scope: Scope::new(), functions }
    }

    /// Runs a module's top level, and returns the variables that it exports, as far as they are data.
    pub fn exports(&self, file: &File) -> Result<Value> {
        let module = self.host.attempt(|| self.host.module(&self.engine, file))?;
        let as_data = |(name, value)| Some((name, values::to_data(value).ok()?));
        Ok(module.iter_var().filter_map(as_data).collect())
    }

    /// Calls a public function of a module, with plain data both ways. Arguments left out are unit.
    pub fn call_in_module(&self, file: &File, name: &str, mut arguments: Vec<Value>) -> Result<Value> {
        let overloads = file.outline.functions.iter().filter(|function| function.name == name);
        let count =
            overloads.map(|function| function.parameters).filter(|count| *count >= arguments.len()).min();
        let too_many = || Error::invalid(format!("{name}: does not take {} arguments", arguments.len()));
        arguments.resize(count.ok_or_else(too_many)?, Value::Null);

        let names: Vec<String> = (0..arguments.len()).map(|index| format!("a{index}")).collect();
        let mut scope: Scope = names.iter().zip(arguments.into_iter().map(values::from_data)).collect();
        let result = self.host.attempt(|| {
            let mut global = self.engine.new_global_runtime_state();
            global.push_import("m", self.host.module(&self.engine, file)?);
            let call = self.engine.compile_expression(format!("m::{name}({})", names.join(", ")))?;
            run_statements(&self.engine, &mut global, &mut scope, &call)
        })?;
        values::to_data(&result).map_err(|error| error.context(format!("the result of {name}")))
    }
}

/// Unlike `Engine::eval_ast`, this leaves imports and constants in place for later calls.
fn run_statements(engine: &Engine, global: &mut GlobalRuntimeState, scope: &mut Scope, ast: &AST) -> Outcome {
    let block = StmtBlock::new(ast.statements().iter().cloned(), Position::NONE, Position::NONE);
    let caches = &mut Caches::new();
    EvalContext::new(engine, global, caches, scope, None)
        .eval_expression_tree_raw(&(&Expr::Stmt(block.into())).into(), false)
}

fn past_exit(outcome: Outcome) -> Outcome {
    outcome.or_else(|error| match *error {
        EvalAltResult::Return(value, _) | EvalAltResult::Exit(value, _) => Ok(value),
        _ => Err(error),
    })
}

impl Interpreter for Rhai {
    fn set(&mut self, name: &str, value: Value) -> Result<()> {
        self.host.note_keys(&value);
        self.scope.push_dynamic(name, values::from_data(value));
        Ok(())
    }

    fn execute(&mut self, file: &Arc<File>) -> Result<Value> {
        let Self { host, engine, global, scope, functions } = self;
        let Code::Rhai(program) = &file.code else { unreachable!("the interpreter is chosen by the file") };
        functions.merge(program.ast.shared_lib());
        global.lib.clear();
        global.lib.push(functions.clone().into());
        let result = host.attempt(|| past_exit(run_statements(engine, global, scope, &program.ast)))?;
        Ok(values::to_shown(&result))
    }

    fn call(&mut self, name: &str, arguments: Vec<Value>) -> Result<Option<Value>> {
        let Self { host, engine, global, .. } = self;
        arguments.iter().for_each(|argument| host.note_keys(argument));
        let mut arguments: Vec<Dynamic> = arguments.into_iter().map(values::from_data).collect();
        let result = host.attempt(|| {
            let (caches, scope) = (&mut Caches::new(), &mut Scope::new());
            let mut context = EvalContext::new(engine, global, caches, scope, None);
            past_exit(context.call_fn_raw(name, false, false, &mut arguments.iter_mut().collect::<Vec<_>>()))
        })?;
        Ok(values::to_data(&result).ok())
    }

    fn names(&self) -> Vec<(String, Option<Value>)> {
        let variables =
            self.scope.iter_raw().map(|(name, _, value)| (name.to_owned(), values::to_data(value).ok()));
        let mut names: Vec<_> = variables.collect();
        for file in self.host.run.library.files() {
            let is_defined = |name: &str, count| self.functions.get_script_fn(name, count).is_some();
            let functions = file.outline.functions.iter().filter(|it| is_defined(&it.name, it.parameters));
            names.extend(functions.map(|function| (function.name.clone(), None)));
        }
        names
    }
}

/// Builds the tables of standard functions on a core that is idle while the first file is parsed.
/// If no thread starts, their first use builds them.
pub fn warm_up() {
    if LazyLock::get(&stand_ins::FOR_PLANS).is_none() {
        std::thread::Builder::new().spawn(|| LazyLock::force(&stand_ins::FOR_PLANS).is_empty()).ok();
    }
}
