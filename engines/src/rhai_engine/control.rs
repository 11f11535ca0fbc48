//! `parallel`, `step`, `retry` and `wait_until` for Rhai's closures.

use std::any::TypeId;
use std::cell::Cell;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use khost_host::control::{self, CONTROLS};
use khost_host::{Error, Result, Value};
use rhai::{Array, Dynamic, Engine, FnPtr, INT, NativeCallContext};

use super::bind::Host;
use super::errands::Courier;
use super::errors::raise;
use super::frozen::{Freezer, issue};
use super::rewrite::own_file;
use super::stand_ins::{self, Placeholder};
use super::{Outcome, values};
use crate::run::{MOST_ITEMS, deferred_result, misuse, needs_real_value, on_script_thread, too_many_items};

/// Each is a thread. Only runaway recursion comes near this.
const MOST_LIVE_TASKS: usize = 10_000;
/// Up to this many tasks call primitives on their own threads, which is quicker.
const CROWD: usize = 128;

thread_local! {
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
}

pub fn is_in_task() -> bool {
    IN_TASK.get()
}

pub fn register(engine: &mut Engine, host: &Arc<Host>, itself: &Weak<Engine>) {
    for control in &CONTROLS {
        for count in control.argument_counts() {
            let (host, engine_for_tasks) = (host.clone(), itself.clone());
            engine.register_raw_fn(
                control.name,
                vec![TypeId::of::<Dynamic>(); count],
                move |context, given| {
                    let given: Vec<&Dynamic> = given.iter().map(|argument| &**argument).collect();
                    Control { host: &host, engine: &engine_for_tasks, context: &context, given: &given }
                        .call()
                },
            );
        }
    }
}

struct Control<'a> {
    host: &'a Arc<Host>,
    engine: &'a Weak<Engine>,
    context: &'a NativeCallContext<'a>,
    given: &'a [&'a Dynamic],
}

impl Control<'_> {
    fn call(&self) -> Outcome {
        let (host, name) = (self.host, self.context.fn_name());
        let dispatcher = &host.run.dispatcher;
        let at = usize::from(name != "retry");
        let function = self.given[at].read_lock::<FnPtr>().map(|function| function.clone());
        let function = function.ok_or_else(|| raise(misuse(name, at + 1, "a function")))?;
        let options = self.given.get(at + 1).map_or(Ok(Value::Null), |options| values::to_data(options));
        let options = options.map_err(raise)?;
        let call = || async { host.attempt(|| function.call_raw(self.context, None, [])) };
        let title = || match values::to_data(self.given[0]) {
            Ok(Value::String(title)) => Ok(title),
            _ => Err(raise(misuse(name, 1, "text"))),
        };
        match name {
            "parallel" => self.parallel(function.clone(), options),
            "retry" => host.wait(control::retry(dispatcher, call, options)),
            "step" => {
                host.wait(control::step(dispatcher, &title()?, call())).map(|result| known(result, name))
            }
            _ => {
                let look = || async { call().await.map(awaited) };
                host.wait(control::wait_until(dispatcher, &title()?, look, options))
                    .map(|result| known(result, name))
            }
        }
    }

    fn parallel(&self, function: FnPtr, options: Value) -> Outcome {
        let mut items = items(self.given[0]).map_err(raise)?;
        let mut function = Dynamic::from(function);
        let mut freezer = Freezer::default();
        items.iter_mut().chain([&mut function]).try_for_each(|value| freezer.detach(value)).map_err(raise)?;

        let count = items.len();
        let tasks = items.into_iter().map(|item| self.task(&function, item, count)).collect();
        let results = self.host.wait(control::parallel(&self.host.run.dispatcher, tasks, options))?;
        Ok(Dynamic::from_array(results.into_iter().map(|result| known(result, "parallel")).collect()))
    }

    async fn task(&self, function: &Dynamic, mut item: Dynamic, count: usize) -> Result<Dynamic> {
        let (host, engine, mut function) = (self.host.clone(), self.engine.upgrade(), function.clone());
        let engine = engine.expect("the engine is running this call");
        let (global, position) =
            (own_file(self.context.global_runtime_state()), self.context.call_position());
        let step = control::current_step();
        let work = move || {
            issue(&mut function)?;
            issue(&mut item)?;
            let context =
                NativeCallContext::new_with_all_fields(&engine, "parallel", None, &global, position);
            let call = || function.cast::<FnPtr>().call_raw(&context, None, [item]);
            let was_in_task = IN_TASK.replace(true);
            let outcome = control::within_step(step, || host.attempt(call));
            IN_TASK.set(was_in_task);
            outcome
        };
        // With nothing to overlap, it needs no thread.
        if count == 1 {
            return work();
        }
        let (courier, errands) = Courier::new();
        let work = move || {
            if count > CROWD {
                courier.engage();
            }
            work()
        };
        let outcome = match self.host.live_tasks.fetch_add(1, Ordering::Relaxed) < MOST_LIVE_TASKS {
            true => tokio::join!(on_script_thread(work), errands).0,
            false => Err(Error::invalid(format!("more than {MOST_LIVE_TASKS} tasks are running at once"))
                .remedy("give parallel a `limit`")),
        };
        self.host.live_tasks.fetch_sub(1, Ordering::Relaxed);
        outcome
    }
}

fn items(given: &Dynamic) -> Result<Array> {
    if let Some(placeholder) = given.read_lock::<Placeholder>() {
        return Err(needs_real_value(Some(&placeholder.0)));
    }
    let numbers =
        |range: &mut dyn Iterator<Item = INT>| range.take(MOST_ITEMS + 1).map(Dynamic::from).collect();
    let items: Array = if let Some(range) = given.read_lock::<Range<INT>>() {
        numbers(&mut range.clone())
    } else if let Some(range) = given.read_lock::<RangeInclusive<INT>>() {
        numbers(&mut range.clone())
    } else {
        let list = stand_ins::real(given).unwrap_or_else(|| given.flatten_clone());
        list.into_array().map_err(|_| misuse("parallel", 1, "a list"))?
    };
    if items.len() > MOST_ITEMS { Err(too_many_items()) } else { Ok(items) }
}

fn awaited(value: Dynamic) -> Option<Dynamic> {
    (!value.is_unit() && value.as_bool() != Ok(false)).then_some(value)
}

/// Work that a plan has deferred gives a placeholder.
fn known(result: Option<Dynamic>, function: &str) -> Dynamic {
    result.unwrap_or_else(|| values::from_data(deferred_result(function)))
}
