//! What a primitive can ask of the dispatcher while it runs.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    Action, Change, Charge, Deployment, Dispatcher, Effect, Env, Error, Event, Identity, Redactor, Result,
    Seconds, SpanId,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A crowd of waits looks about this often in all.
const PAUSE_PER_WAIT: Duration = Duration::from_millis(2);
/// How long a look that began before the deadline may go on after it.
const LAST_LOOK: Duration = Duration::from_secs(10);

/// Leave to change the outside world. Transports demand one for every write.
#[derive(Clone, Copy, Debug)]
pub struct Permit(());

/// One look at something awaited.
pub enum Progress<T> {
    Done(T),
    /// What was seen instead.
    Pending(String),
}

#[derive(Clone)]
pub struct Call {
    pub(crate) dispatcher: Arc<Dispatcher>,
    effect: Effect,
    span: SpanId,
    changes: Arc<Mutex<Vec<Change>>>,
}

/// Makes calls that only read, and does not keep the run alive.
#[derive(Clone)]
pub struct Reader(pub(crate) Weak<Dispatcher>);

impl Reader {
    /// `None` once the run is over. The call belongs to no span, so its status is not shown.
    pub fn call(&self) -> Option<Call> {
        self.0.upgrade().map(|dispatcher| Call::new(dispatcher, Effect::Read, 0))
    }
}

impl Call {
    pub(crate) fn new(dispatcher: Arc<Dispatcher>, effect: Effect, span: SpanId) -> Self {
        Self { dispatcher, effect, span, changes: Arc::default() }
    }

    pub(crate) fn take_changes(&self) -> Vec<Change> {
        std::mem::take(&mut self.changes.lock())
    }

    pub fn planning(&self) -> bool {
        self.dispatcher.planning()
    }

    /// Whether this plan has found a change so far, which a missing prerequisite may be part of.
    pub fn follows_planned_changes(&self) -> bool {
        self.planning() && !self.dispatcher.report.lock().changes.is_empty()
    }

    pub fn reader(&self) -> Reader {
        self.dispatcher.reader.clone()
    }

    pub fn identity(&self) -> &Identity {
        self.dispatcher.identity()
    }

    pub fn env(&self) -> &Env {
        &self.dispatcher.options.env
    }

    pub fn redactor(&self) -> &Redactor {
        self.dispatcher.redactor()
    }

    pub async fn deployment(&self) -> Result<&Deployment> {
        self.dispatcher.deployment().await
    }

    /// Records a change and gives leave to make it, after asking if it is a deletion. A plan gets `None`.
    pub async fn permit(&self, change: Change) -> Result<Option<Permit>> {
        if change.action == Action::Delete {
            self.approve(std::slice::from_ref(&change)).await?;
        }
        self.permit_unasked(change)
    }

    /// As [`permit`](Self::permit), for a leftover that holds nothing, whose deletion needs no consent.
    pub fn permit_unasked(&self, change: Change) -> Result<Option<Permit>> {
        if matches!(self.effect, Effect::Pure | Effect::Read) {
            return Err(Error::refused(format!("a primitive that only reads tried to {change}")));
        }
        if let Some(deployment) = self.dispatcher.opened_deployment() {
            deployment.record(self.dispatcher.options.invocation.as_ref())?;
        }
        self.changes.lock().push(self.dispatcher.masked(&change));
        Ok(self.upkeep())
    }

    /// Leave for khost's own bookkeeping, such as replacing a one-time host key. A plan gets `None`.
    pub fn upkeep(&self) -> Option<Permit> {
        (!self.planning()).then_some(Permit(()))
    }

    /// Asks about several changes in one question, so that their permits ask nothing.
    pub async fn approve(&self, changes: &[Change]) -> Result<()> {
        self.dispatcher.approve(changes).await
    }

    pub async fn ask_secret(&self, prompt: impl Into<String>) -> Result<Option<String>> {
        self.dispatcher.ask_secret(prompt.into()).await
    }

    /// Says that the script wants this resource, so that it is not surplus.
    pub fn declare(&self, kind: &str, name: &str) {
        self.dispatcher.declared.lock().insert((kind.to_owned(), name.to_owned()));
    }

    /// Adds to the monthly cost, whether or not the thing changes. `key` is unique to the billed thing.
    pub fn bill(&self, key: impl Into<String>, charge: Charge) {
        self.dispatcher.report.lock().charges.insert(key.into(), charge);
    }

    pub fn status(&self, text: impl Into<String>) {
        self.dispatcher.emit(Event::Status { span: self.span, text: text.into() });
    }

    pub fn log(&self, text: impl Into<String>) {
        self.dispatcher.emit(Event::Log(text.into()));
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.dispatcher.emit(Event::Warning(text.into()));
    }

    /// Runs when the run ends, also after an error or Ctrl-C.
    pub fn on_exit(&self, clean_up: impl Future<Output = ()> + Send + 'static) {
        self.dispatcher.on_exit.lock().push(Box::pin(clean_up));
    }

    /// Stops the whole run, for when going on would be unsafe.
    pub fn cancel_run(&self, reason: Error) {
        self.dispatcher.cancel(reason);
    }

    /// Looks until done or the deadline. A plan looks once, and defers the call if that is not enough.
    pub async fn wait<T, F>(&self, what: &str, timeout: Seconds, mut look: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<Progress<T>>>,
    {
        let start = Instant::now();
        let deadline = start + timeout.0;
        let mut last_seen = "no answer".to_owned();
        let crowd = self.dispatcher.waiting.clone();
        while let Ok(progress) = timeout_at(deadline + LAST_LOOK, look()).await {
            match progress? {
                Progress::Done(value) => return Ok(value),
                Progress::Pending(_) if self.planning() => {
                    return Err(Error::deferred(format!("wait for {what}")));
                }
                Progress::Pending(seen) if seen == last_seen => {}
                Progress::Pending(seen) => {
                    self.status(format!("waiting for {what}: {seen}"));
                    last_seen = seen;
                }
            }
            if Instant::now() >= deadline {
                break;
            }
            let pause = pause(start.elapsed(), Arc::strong_count(&crowd) - 1);
            sleep_until(deadline.min(Instant::now() + pause)).await;
        }
        Err(Error::timeout(format!("gave up after {timeout} waiting for {what}; last seen: {last_seen}")))
    }
}

/// Pausing for a share of the time spent keeps the overshoot to that share, at any time scale. It is a twentieth
/// for a few waits, and up to a fifth for a crowd, whose looks would otherwise slow each other down.
fn pause(spent: Duration, waits: usize) -> Duration {
    PAUSE_PER_WAIT.mul_f64(waits as f64).clamp(spent / 20, spent / 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_of_waits_pauses_longer_than_a_few() {
        let millis = |spent, waits| pause(Duration::from_secs(spent), waits).as_millis();
        assert_eq!([millis(0, 500), millis(10, 3), millis(10, 500), millis(1, 500)], [20, 500, 1000, 200]);
        assert_eq!(millis(3600, 1), 2000);
    }
}
