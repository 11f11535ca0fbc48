//! What both interpreters share while a script runs.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;

use khost_host::control::CONTROLS;
use khost_host::{Dispatcher, Effect, Error, ErrorKind, Location, Primitive, Result, Value, unknown};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::library::{Code, File, Library};
use crate::{Language, lua_engine, rhai_engine};

/// Only the part that is used takes memory.
const STACK_BYTES: usize = 64 << 20;
/// Left for the primitive that the deepest call of a script may make.
const STACK_RESERVE: usize = 8 << 20;
/// Loading a script is too little work for more.
const MOST_CORES: usize = 4;
/// How deep lists and maps may be nested in a value that leaves a script.
pub const DEEPEST_VALUE: usize = 128;
/// How many items one call of `parallel` takes.
pub const MOST_ITEMS: usize = 1_000_000;

pub struct Run {
    pub dispatcher: Arc<Dispatcher>,
    pub library: Arc<Library>,
    runtime: Handle,
    pure_only: AtomicBool,
}

impl Run {
    pub fn new(dispatcher: &Arc<Dispatcher>, library: &Arc<Library>, runtime: Handle) -> Arc<Self> {
        let (dispatcher, library) = (dispatcher.clone(), library.clone());
        Arc::new(Self { dispatcher, library, runtime, pure_only: AtomicBool::new(false) })
    }

    pub fn allow_effects(&self, allowed: bool) {
        self.pure_only.store(!allowed, Ordering::Relaxed);
    }

    pub async fn call(&self, primitive: &Primitive, arguments: Vec<Value>) -> Result<Value> {
        if primitive.effect != Effect::Pure && self.pure_only.load(Ordering::Relaxed) {
            let name = primitive.name;
            return Err(Error::invalid(format!(
                "{name} cannot run at the top level of a flow, or in params()"
            ))
            .remedy("call it from run(p) or another action"));
        }
        self.dispatcher.call(primitive, arguments).await
    }

    /// Waits on a script's thread. Unlike tokio's own `block_on`, this can be nested.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let _inside = self.runtime.enter();
        pollster::block_on(work)
    }

    pub fn interpreter(self: &Arc<Self>, language: Language) -> Result<Box<dyn Interpreter>> {
        Ok(match language {
            Language::Rhai => Box::new(rhai_engine::Rhai::new(self)),
            Language::Lua => Box::new(lua_engine::Lua::new(self)?),
        })
    }
}

/// Its methods block, and need the stack of a script's thread.
pub trait Interpreter: Send {
    fn set(&mut self, name: &str, value: Value) -> Result<()>;

    /// Runs a file's top level. In its result, what is not data is described as text.
    fn execute(&mut self, file: &Arc<File>) -> Result<Value>;

    /// Calls a function that an executed file has defined, and returns its result if that is data.
    fn call(&mut self, name: &str, arguments: Vec<Value>) -> Result<Option<Value>>;

    /// The names that scripts have defined, each with its value if that is data.
    fn names(&self) -> Vec<(String, Option<Value>)>;
}

impl File {
    pub fn language(&self) -> Language {
        match self.code {
            Code::Rhai(_) => Language::Rhai,
            Code::Lua(_) => Language::Lua,
        }
    }
}

/// Adds a caller to the trace. The first place also completes the message of a deferral.
pub fn add_place(error: &mut Error, place: Location) {
    if error.trace.is_empty() && error.kind == ErrorKind::Deferred {
        error.message = format!("the work from {}:{} on, which {}", place.file, place.line, error.message);
    }
    if error.trace.last().is_none_or(|last| (&last.file, last.line) != (&place.file, place.line)) {
        error.trace.push(place);
    }
}

/// A script has used a placeholder as something other than text.
pub fn needs_real_value(placeholder: Option<&str>) -> Error {
    let what = placeholder.and_then(unknown::subject).unwrap_or("a value that only a real run knows");
    Error::deferred(format!("needs {what}"))
}

/// What a control function gives in place of the result of work that a plan has deferred.
pub fn deferred_result(function: &str) -> Value {
    unknown::placeholder(format!("the result of {function}")).into()
}

/// An argument of a control function, counted from 1, has the wrong type.
pub fn misuse(function: &str, argument: usize, expected: &str) -> Error {
    let remedy = CONTROLS.iter().find(|control| control.name == function).map(|control| control.usage());
    Error { remedy, ..Error::invalid(format!("{function}: argument {argument} must be {expected}")) }
}

pub fn too_many_items() -> Error {
    Error::invalid(format!("parallel: takes at most {MOST_ITEMS} items"))
}

pub fn too_deep_value() -> Error {
    Error::invalid(format!("a value contains itself, or is nested more than {DEEPEST_VALUE} deep"))
}

pub fn not_data(what: &str) -> Error {
    Error::invalid(format!("{what} is not plain data"))
        .remedy("pass only text, numbers, true or false, lists and maps")
}

pub fn too_deep_calls() -> Error {
    Error::invalid("calls are nested too deeply").remedy("look for a function that calls itself without end")
}

/// An error made of what a script threw: text, or a map with a `message` and perhaps a `remedy` and `kind`.
pub fn thrown(value: &Value) -> Error {
    let kinds = [ErrorKind::Invalid, ErrorKind::Unreachable, ErrorKind::Timeout, ErrorKind::Refused];
    let kind = kinds.into_iter().find(|kind| serde_json::json!(kind) == value["kind"]);
    let message = value.as_str().or(value["message"].as_str()).map_or_else(|| value.to_string(), Into::into);
    let remedy = value["remedy"].as_str().map(Into::into);
    Error { remedy, ..Error::new(kind.unwrap_or(ErrorKind::Failed), message) }
}

/// The fields of a caught error.
pub fn error_fields(error: &Error) -> Value {
    serde_json::json!({ "kind": error.kind, "message": error.to_string(), "remedy": error.remedy })
}

thread_local! {
    static STACK_TOP: Cell<usize> = const { Cell::new(0) };
}

fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Limits on calls and on expressions multiply, so only a look at the stack itself is sure.
pub fn stack_is_low() -> bool {
    STACK_TOP.get().saturating_sub(stack_position()) > STACK_BYTES - STACK_RESERVE
}

fn with_stack_top<T>(work: impl FnOnce() -> T) -> T {
    STACK_TOP.set(stack_position());
    work()
}

fn script_thread() -> thread::Builder {
    thread::Builder::new().name("script".to_owned()).stack_size(STACK_BYTES)
}

fn no_thread(cause: std::io::Error) -> Error {
    Error::failed(format!("cannot start a thread: {cause}"))
        .remedy("give parallel a lower `limit`, or raise the system's limit on processes")
}

fn crashed<E>(_: E) -> Error {
    Error::failed("the interpreter crashed").remedy("please report this as a bug in khost")
}

/// Does the work on a thread with a script's stack, and waits for it.
pub fn on_script_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = script_thread().spawn_scoped(scope, || with_stack_top(work)).map_err(no_thread)?;
        thread.join().map_err(crashed)?
    })
}

/// Maps the items in order. This thread takes part, so it needs a script's stack if the work does.
pub fn on_several_cores<I: Send, O: Send>(items: Vec<I>, work: impl Fn(I) -> O + Sync) -> Vec<O> {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, Into::into));
    let threads = items.len().min(*CORES).min(MOST_CORES);
    let queue = Mutex::new(items.into_iter().enumerate());
    let drain = || -> Vec<_> {
        std::iter::from_fn(|| queue.lock().next()).map(|(index, item)| (index, work(item))).collect()
    };
    let mut results = thread::scope(|scope| {
        // A helper that cannot start leaves its share to the others.
        let helpers: Vec<_> = (1..threads).flat_map(|_| script_thread().spawn_scoped(scope, drain)).collect();
        let mut results = drain();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

pub async fn on_script_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = tokio::sync::oneshot::channel();
    script_thread().spawn(move || drop(sender.send(with_stack_top(work)))).map_err(no_thread)?;
    outcome.await.map_err(crashed)?
}
