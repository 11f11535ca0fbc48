//! The functions that take a script's own functions: `parallel`, `step`, `retry` and `wait_until`.
//!
//! Their behaviour is written here once. An engine only supplies the way to call back into its language.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::shape::Shape;
use crate::{
    Call, Dispatcher, Effect, Error, ErrorKind, Event, Progress, Result, Seconds, SpanId, SpanKind, Value,
};

const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);

/// The manual entry of a control function.
pub struct Control {
    pub name: &'static str,
    pub signature: &'static str,
    pub summary: &'static str,
    pub example: &'static str,
    pub options: Option<fn() -> &'static Shape>,
}

impl Control {
    pub fn argument_counts(&self) -> std::ops::RangeInclusive<usize> {
        let most = self.signature.split(',').count();
        most - usize::from(self.options.is_some())..=most
    }

    pub fn usage(&self) -> String {
        format!("call it as {}", self.signature)
    }
}

pub static CONTROLS: [Control; 4] = [
    Control {
        name: "parallel",
        signature: "parallel(items, function, options?)",
        summary: "Calls the function for all items at once, and returns the results in order. \
                  Every task runs to its end, and all failures are reported.",
        example: "parallel([1, 2, 3], |n| n * 2, #{ limit: 2 })",
        options: Some(Shape::of_input::<ParallelOptions>),
    },
    Control {
        name: "retry",
        signature: "retry(function, options?)",
        summary: "Calls the function until it raises no error. Invalid arguments and refusals are not retried.",
        example: r#"retry(|| http_get("https://example.com/").status, #{ attempts: 5 })"#,
        options: Some(Shape::of_input::<RetryOptions>),
    },
    Control {
        name: "step",
        signature: "step(title, function)",
        summary: "Calls the function as a named step of the progress display, and returns its result.",
        example: r#"step("Add up", || 1 + 2)"#,
        options: None,
    },
    Control {
        name: "wait_until",
        signature: "wait_until(what, function, options?)",
        summary: "Calls the function until it returns something other than false or nothing, and returns that. \
                  An error counts as not yet, and the last one is shown at the deadline.",
        example: r#"wait_until("the site", || http_get("https://example.com/").status == 200, #{ timeout: 60 })"#,
        options: Some(Shape::of_input::<WaitOptions>),
    },
];

#[derive(Deserialize, JsonSchema)]
struct ParallelOptions {
    /// The most tasks that run at once.
    #[serde(default = "count::<1000>")]
    #[schemars(range(min = 1))]
    limit: usize,
}

#[derive(Deserialize, JsonSchema)]
struct RetryOptions {
    /// The most calls, the first one included.
    #[serde(default = "count::<3>")]
    #[schemars(range(min = 1))]
    attempts: usize,
    /// The first pause, which doubles up to a minute.
    #[serde(default = "Seconds::of::<1>")]
    delay: Seconds,
}

#[derive(Deserialize, JsonSchema)]
struct WaitOptions {
    /// When to give up.
    #[serde(default = "Seconds::of::<300>")]
    timeout: Seconds,
}

fn count<const N: usize>() -> usize {
    N
}

tokio::task_local! {
    static STEP: Option<SpanId>;
}

/// The step that the running code is inside.
pub fn current_step() -> Option<SpanId> {
    STEP.try_get().ok().flatten()
}

/// Carries a step over to another thread.
pub fn within_step<T>(step: Option<SpanId>, work: impl FnOnce() -> T) -> T {
    STEP.sync_scope(step, work)
}

/// Keeps work inside the current step, wherever it is polled.
pub fn in_current_step<F: Future>(work: F) -> impl Future<Output = F::Output> {
    STEP.scope(current_step(), work)
}

fn read_options<T: DeserializeOwned + JsonSchema + 'static>(function: &str, given: Value) -> Result<T> {
    let mut given = if given.is_null() { serde_json::json!({}) } else { given };
    Error::unless_empty(function, &Shape::of_input::<T>().conform(&mut given).problems)?;
    serde_json::from_value(given).map_err(|cause| Error::invalid(format!("{function}: {cause}")))
}

/// A plan goes on past work that it has to defer. The engine puts a placeholder in place of `None`.
fn past_deferral<T>(dispatcher: &Dispatcher, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == ErrorKind::Deferred => {
            dispatcher.defer(&error.message);
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn may_pass(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Failed | ErrorKind::Unreachable | ErrorKind::Timeout)
}

/// Each task must start its work only when first polled, or the limit cannot hold it back.
pub async fn parallel<T>(
    dispatcher: &Dispatcher,
    tasks: Vec<impl Future<Output = Result<T>>>,
    options: Value,
) -> Result<Vec<Option<T>>> {
    let ParallelOptions { limit } = read_options("parallel", options)?;
    let count = tasks.len();
    let mut numbered = Vec::with_capacity(count);
    for (index, task) in tasks.into_iter().enumerate() {
        numbered.push(async move {
            let outcome = async { dispatcher.check_cancelled().map(|()| task)?.await }.await;
            (index, past_deferral(dispatcher, outcome))
        });
    }
    let mut outcomes: Vec<_> = stream::iter(numbered).buffer_unordered(limit).collect().await;
    outcomes.sort_by_key(|(index, _)| *index);

    let (mut results, mut failures) = (Vec::with_capacity(count), Vec::new());
    for (_, outcome) in outcomes {
        match outcome {
            Ok(result) => results.push(result),
            Err(error) => failures.push(error),
        }
    }
    Error::gather(failures, count).map(|()| results)
}

pub async fn step<T>(
    dispatcher: &Dispatcher,
    title: &str,
    body: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    let span = dispatcher.start_span(SpanKind::Step, title);
    let outcome = STEP.scope(Some(span), body).await.map_err(|error| match error.kind {
        ErrorKind::Deferred => error.context(title),
        _ => error,
    });
    let outcome = past_deferral(dispatcher, outcome);
    dispatcher.emit(Event::Ended { span, ok: outcome.is_ok() });
    outcome
}

pub async fn retry<T, F>(dispatcher: &Dispatcher, mut attempt: impl FnMut() -> F, options: Value) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let RetryOptions { attempts, delay: Seconds(mut pause) } = read_options("retry", options)?;
    for _ in 1..attempts {
        match attempt().await {
            Err(error) if may_pass(&error) => dispatcher.emit(Event::Log(format!("trying again: {error}"))),
            outcome => return outcome,
        }
        let rest = async {
            tokio::time::sleep(pause).await;
            Ok(())
        };
        dispatcher.unless_cancelled(rest).await?;
        pause = (pause * 2).min(LONGEST_RETRY_PAUSE.max(pause));
    }
    attempt().await
}

/// `look` gives `None` for a result of false or nothing. So does this, in a plan that would have to wait.
pub async fn wait_until<T, F>(
    dispatcher: &Arc<Dispatcher>,
    what: &str,
    mut look: impl FnMut() -> F,
    options: Value,
) -> Result<Option<T>>
where
    F: Future<Output = Result<Option<T>>>,
{
    let WaitOptions { timeout } = read_options("wait_until", options)?;
    let classify = move || {
        let looking = look();
        async move {
            match looking.await {
                Ok(Some(value)) => Ok(Progress::Done(value)),
                Ok(None) => Ok(Progress::Pending("not yet".to_owned())),
                Err(error) if may_pass(&error) => Ok(Progress::Pending(error.to_string())),
                Err(error) => Err(error),
            }
        }
    };
    let wait = |call: Call| async move { call.wait(what, timeout, classify).await };
    past_deferral(dispatcher, dispatcher.perform(Effect::Read, "wait_until".to_owned(), wait).await)
}
