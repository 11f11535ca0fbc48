//! One interpreter that outlives its entries, for a prompt.

use std::path::Path;
use std::sync::Arc;

use khost_host::{Dispatcher, Error, ErrorKind, Result, Value};
use tokio::runtime::Handle;

use crate::library::Library;
use crate::run::{Interpreter, Run, on_script_stack};
use crate::{Bundle, Language, lua_engine, rhai_engine};

/// Variables, functions and imports persist from one entry to the next. Its methods block.
pub struct Session {
    run: Arc<Run>,
    language: Language,
    interpreter: Box<dyn Interpreter>,
}

impl Session {
    /// Imports are looked up in `folder`, then in the bundle.
    pub fn new(
        dispatcher: &Arc<Dispatcher>,
        bundle: &Bundle,
        language: Language,
        folder: &Path,
        runtime: Handle,
    ) -> Result<Self> {
        let run = Run::new(dispatcher, &Library::new(bundle, folder), runtime);
        Ok(Self { interpreter: run.interpreter(language)?, run, language })
    }

    pub fn set(&mut self, name: &str, value: Value) -> Result<()> {
        self.interpreter.set(name, value)
    }

    /// Runs text, which errors know as `name`. Secrets are masked in an error, and not in the result.
    pub fn evaluate(&mut self, name: &str, text: &str) -> Result<Value> {
        let Self { run, language, interpreter } = self;
        let outcome = on_script_stack(|| interpreter.execute(&run.library.add_entry(name, text, *language)?));
        outcome.map_err(|error: Error| {
            if error.kind == ErrorKind::Deferred {
                run.dispatcher.defer(&error.message);
            }
            run.dispatcher.redactor().error(error)
        })
    }

    /// The variables and functions that entries have defined, each with its value if that is data.
    pub fn names(&self) -> Vec<(String, Option<Value>)> {
        self.interpreter.names()
    }

    /// Whether more lines could turn the text into an entry.
    pub fn is_unfinished(language: Language, text: &str) -> bool {
        let look = || {
            Ok(match language {
                Language::Rhai => rhai_engine::is_unfinished(text),
                Language::Lua => lua_engine::is_unfinished(text),
            })
        };
        on_script_stack(look).unwrap_or(false)
    }

    /// The entry as it would be written in a script, where its result is not shown.
    pub fn as_statement(language: Language, text: &str) -> String {
        match language {
            Language::Rhai => rhai_engine::as_statement(text),
            Language::Lua => lua_engine::as_statement(text),
        }
    }
}
