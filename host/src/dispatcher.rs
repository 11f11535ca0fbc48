//! The door that every call passes: validation, plan, consent, redaction, cancellation and events.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::state::Invocation;
use crate::{
    Action, Call, Change, Deployment, Effect, Env, Error, ErrorKind, Event, Frontend, Identity, Primitive,
    Provider, Reader, Redactor, Registry, Report, Result, SpanId, SpanKind, Value, control, did_you_mean,
    unknown,
};

/// How long clean-ups, such as releasing a lease, may hold up the exit.
const EXIT_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Apply,
    /// Reads are real; writes are reported and not made.
    Plan,
    /// Acts for real, but takes no lock and saves nothing, so that it can go on beside a run.
    Guest,
}

pub struct RunOptions {
    pub mode: Mode,
    pub identity: Identity,
    /// The root of local state.
    pub home: PathBuf,
    pub env: Env,
    /// The modules whose primitives the script names, or `None` when any may be called.
    pub modules: Option<BTreeSet<&'static str>>,
    /// Kept with the deployment once the run changes something.
    pub invocation: Option<Invocation>,
    /// Whether data volumes go too when owned resources are removed.
    pub delete_data: bool,
}

pub struct Dispatcher {
    pub(crate) registry: Arc<Registry>,
    pub(crate) options: RunOptions,
    pub(crate) report: Mutex<Report>,
    pub(crate) declared: Mutex<HashSet<(String, String)>>,
    pub(crate) on_exit: Mutex<Vec<BoxFuture<'static, ()>>>,
    pub(crate) reader: Reader,
    /// Each wait holds a copy, and so they are counted.
    pub(crate) waiting: Arc<()>,
    frontend: Arc<dyn Frontend>,
    redactor: Arc<Redactor>,
    deployment: OnceCell<Deployment>,
    /// Locked while a question is open, so that questions come one at a time.
    approved: tokio::sync::Mutex<HashSet<(Action, String, String)>>,
    cancellation: Mutex<(CancellationToken, Error)>,
    next_span: AtomicU64,
}

impl Dispatcher {
    pub fn new(registry: Arc<Registry>, frontend: Arc<dyn Frontend>, options: RunOptions) -> Arc<Self> {
        let redactor = Arc::new(Redactor::default());
        for secret in registry.providers().iter().flat_map(|provider| provider.secrets()) {
            redactor.add(&secret);
        }
        Arc::new_cyclic(|this| Self {
            reader: Reader(this.clone()),
            waiting: Arc::default(),
            registry,
            options,
            report: Mutex::default(),
            declared: Mutex::default(),
            on_exit: Mutex::default(),
            frontend,
            redactor,
            deployment: OnceCell::new(),
            approved: tokio::sync::Mutex::default(),
            cancellation: Mutex::new((CancellationToken::new(), Error::cancelled())),
            next_span: AtomicU64::new(1),
        })
    }

    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub fn identity(&self) -> &Identity {
        &self.options.identity
    }

    pub fn planning(&self) -> bool {
        self.options.mode == Mode::Plan
    }

    /// A thing that was changed the same way several times is listed once.
    pub fn report(&self) -> Report {
        let mut report = self.report.lock().clone();
        let (mut changes, mut deferred) = (HashSet::new(), HashSet::new());
        report.changes.retain(|change| changes.insert(change.key()));
        report.deferred.retain(|what| deferred.insert(what.clone()));
        report
    }

    pub async fn call_by_name(self: &Arc<Self>, name: &str, arguments: Vec<Value>) -> Result<Value> {
        let Some(primitive) = self.registry.get(name) else {
            let hint = did_you_mean(name, self.registry.primitives().map(|primitive| primitive.name));
            return Err(Error::invalid(format!("there is no primitive `{name}`; {hint}")));
        };
        self.call(primitive, arguments).await
    }

    pub async fn call(self: &Arc<Self>, primitive: &Primitive, arguments: Vec<Value>) -> Result<Value> {
        self.check_cancelled()?;
        match self.call_or_defer(primitive, arguments).await {
            Err(error) if error.kind == ErrorKind::Deferred => {
                // A pure result only passes the placeholder on; no work is left out.
                if primitive.effect != Effect::Pure {
                    self.defer(&error.message);
                }
                Ok(primitive.output().placeholder(primitive.name))
            }
            outcome => outcome,
        }
    }

    async fn call_or_defer(self: &Arc<Self>, primitive: &Primitive, arguments: Vec<Value>) -> Result<Value> {
        let mut input = primitive.join_arguments(arguments)?;
        let findings = primitive.input().conform(&mut input);
        findings.secrets.iter().for_each(|secret| self.redactor.add_all(secret));
        Error::unless_empty(primitive.name, &findings.problems)
            .map_err(|error| error.remedy(primitive.usage()))?;
        if self.planning() && !primitive.takes_placeholders && unknown::within(&input) {
            return Err(Error::deferred(title(primitive, &input)));
        }
        if primitive.effect == Effect::Pure {
            return (primitive.handler)(Call::new(self.clone(), Effect::Pure, 0), input).await;
        }
        self.perform(primitive.effect, title(primitive, &input), |call| (primitive.handler)(call, input))
            .await
    }

    /// Runs work as one call: with a span, open to cancellation, and with its changes recorded.
    pub async fn perform<T, F>(
        self: &Arc<Self>,
        effect: Effect,
        title: String,
        work: impl FnOnce(Call) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let span = self.start_span(SpanKind::Call, &title);
        let call = Call::new(self.clone(), effect, span);
        let outcome = self.unless_cancelled(work(call.clone())).await;
        let ok = outcome.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Deferred);
        for change in call.take_changes() {
            if ok || self.planning() {
                self.report.lock().changes.push(change.clone());
                self.frontend.event(Event::Changed(change));
            } else {
                self.report.lock().attempted.push(change);
            }
        }
        self.frontend.event(Event::Ended { span, ok });
        outcome
    }

    pub(crate) fn start_span(&self, kind: SpanKind, title: &str) -> SpanId {
        let span = self.next_span.fetch_add(1, Ordering::Relaxed);
        let title = self.redactor.text(title);
        self.frontend.event(Event::Started { span, parent: control::current_step(), kind, title });
        span
    }

    /// Sends an event to the frontend, with secrets masked.
    pub fn emit(&self, mut event: Event) {
        if let Event::Print(text) | Event::Log(text) | Event::Warning(text) | Event::Status { text, .. } =
            &mut event
        {
            *text = self.redactor.text(text);
        }
        self.frontend.event(event);
    }

    /// Notes work that this plan cannot look into.
    pub fn defer(&self, what: &str) {
        self.report.lock().deferred.push(self.redactor.text(what));
    }

    pub(crate) fn masked(&self, change: &Change) -> Change {
        let detail = change.detail.as_deref().map(|detail| self.redactor.text(detail));
        Change { name: self.redactor.text(&change.name), detail, ..change.clone() }
    }

    /// Asks about those of the changes that the operator has not agreed to yet.
    pub(crate) async fn approve(&self, changes: &[Change]) -> Result<()> {
        if self.planning() {
            return Ok(());
        }
        let mut approved = self.approved.lock().await;
        let open: Vec<Change> = changes
            .iter()
            .filter(|change| !approved.contains(&change.key()))
            .map(|change| self.masked(change))
            .collect();
        if !open.is_empty() {
            self.ask(move |frontend| frontend.confirm(&open)).await??;
            approved.extend(changes.iter().map(Change::key));
        }
        Ok(())
    }

    pub(crate) async fn ask_secret(&self, prompt: String) -> Result<Option<String>> {
        let _one_question = self.approved.lock().await;
        let answer = self.ask(move |frontend| frontend.ask_secret(&prompt)).await?;
        answer.iter().for_each(|secret| self.redactor.add(secret));
        Ok(answer)
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&dyn Frontend) -> T + Send + 'static,
    ) -> Result<T> {
        let frontend = self.frontend.clone();
        tokio::task::spawn_blocking(move || question(&*frontend)).await.map_err(|_| Error::cancelled())
    }

    /// The providers that this run's script can reach.
    pub(crate) fn providers(&self) -> impl Iterator<Item = &Arc<dyn Provider>> {
        self.registry.providers().iter().filter(|provider| match &self.options.modules {
            Some(modules) => modules.contains(provider.module()),
            None => provider.is_implied_by_credentials(),
        })
    }

    /// Finds the deployment in the world and in local state, and locks it, at first use.
    pub async fn deployment(&self) -> Result<&Deployment> {
        self.deployment.get_or_try_init(|| Deployment::open(self, self.redactor.clone())).await
    }

    pub(crate) fn opened_deployment(&self) -> Option<&Deployment> {
        self.deployment.get()
    }

    /// Stops every call and script, which then fail with `reason`.
    pub fn cancel(&self, reason: Error) {
        let mut cancellation = self.cancellation.lock();
        if !cancellation.0.is_cancelled() {
            cancellation.1 = Error { kind: ErrorKind::Cancelled, ..reason };
            cancellation.0.cancel();
        }
    }

    /// Starts afresh after a cancellation, and forgets past consent, as a prompt does between entries.
    pub async fn resume(&self) {
        self.cancellation.lock().0 = CancellationToken::new();
        self.approved.lock().await.clear();
    }

    pub fn check_cancelled(&self) -> Result<()> {
        let (token, reason) = &*self.cancellation.lock();
        if token.is_cancelled() { Err(reason.clone()) } else { Ok(()) }
    }

    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let token = self.cancellation.lock().0.clone();
        token.run_until_cancelled(work).await.unwrap_or_else(|| Err(self.cancellation.lock().1.clone()))
    }

    /// Runs the clean-ups that calls left behind. A run ends with this, however it went.
    pub async fn finish(&self) {
        let clean_ups = std::mem::take(&mut *self.on_exit.lock());
        if tokio::time::timeout(EXIT_GRACE, join_all(clean_ups)).await.is_err() {
            self.emit(Event::Warning("gave up waiting for a connection to close".to_owned()));
        }
    }
}

/// The primitive's name and what it is aimed at, for progress lines and plans.
fn title(primitive: &Primitive, input: &Value) -> String {
    let subject = ["name", "host", "kind"].iter().find_map(|key| {
        let value = &input[key];
        value.as_str().or(value["name"].as_str()).or(value["address"].as_str())
    });
    match subject.filter(|subject| !unknown::in_text(subject)) {
        Some(subject) => format!("{} {subject}", primitive.name),
        None => primitive.name.to_owned(),
    }
}
