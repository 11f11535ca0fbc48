//! `repl`: a prompt, on a deployment of its own or attached to a stored one.

use std::sync::Arc;

use khost_engines::Language;
use khost_host::{
    Change, Dispatcher, Env, Error, Event, Frontend, Identity, Mode, Result, RunOptions, Value,
};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::access::{confirm_identity, find, hosts, recorded_job};
use super::job::Job;
use crate::bundle::bundle;
use crate::cli::Repl;
use crate::terminal::{self, Terminal};
use crate::world::World;

pub async fn repl(env: Env, sim: bool, arguments: &Repl) -> Result<()> {
    let world = World::open(env, sim, None).await?;
    let mode = if arguments.plan { Mode::Plan } else { Mode::Apply };
    let display = Arc::new(PerEntry {
        options: terminal::Options { yes: arguments.yes, json: false, show_changes: true },
        runtime: Handle::current(),
        current: Mutex::default(),
    });
    let (dispatcher, prelude) = match &arguments.deployment {
        Some(selector) => attach(&world, selector, mode, display.clone()).await?,
        None => (unattached(&world, mode, display.clone())?, Vec::new()),
    };
    display.clear();

    let language = if arguments.lua { Language::Lua } else { Language::Rhai };
    let badges =
        [arguments.deployment.as_deref(), world.simulated.then_some("sim"), arguments.plan.then_some("plan")];
    let options = khost_repl::Options {
        language,
        history_file: Some(world.state.join("history").with_extension(language.extension())),
        prelude,
        badges: badges.into_iter().flatten().map(Into::into).collect(),
        clear_progress: Box::new(move || display.clear()),
    };
    let (shared, runtime) = (dispatcher.clone(), Handle::current());
    let outcome =
        tokio::task::spawn_blocking(move || khost_repl::run(shared, bundle(), options, runtime)).await;
    dispatcher.finish().await;
    let closed = world.close().await;
    outcome.map_err(|cause| Error::failed(format!("the prompt crashed: {cause}")))?.and(closed.map(drop))
}

fn unattached(world: &World, mode: Mode, display: Arc<PerEntry>) -> Result<Arc<Dispatcher>> {
    let options = RunOptions {
        mode,
        identity: Identity::new("repl", None)?,
        home: world.state.clone(),
        env: world.env.clone(),
        modules: None,
        invocation: None,
        delete_data: false,
    };
    Ok(Dispatcher::new(world.registry()?, display, options))
}

type Variables = Vec<(String, Value)>;

async fn attach(
    world: &World,
    selector: &str,
    mode: Mode,
    display: Arc<PerEntry>,
) -> Result<(Arc<Dispatcher>, Variables)> {
    let stored = find(world, selector)?;
    let job = recorded_job(world, &stored).await?;
    let dispatcher = job.dispatcher(display, job.options(world, mode)?);
    confirm_identity(&dispatcher, &stored).await?;
    let variables = variables(&job, &dispatcher).await;
    Ok((dispatcher, variables))
}

/// A prompt is wanted most when a deployment is broken, so what cannot be found is left out with a warning.
async fn variables(job: &Job, dispatcher: &Arc<Dispatcher>) -> Variables {
    let mut found =
        vec![("params", Ok(job.params().clone())), ("hosts", hosts(job, dispatcher).await.map(Value::from))];
    if job.has_action("api") {
        found.push(("cluster", job.call(dispatcher, Some("api")).await));
    }
    let or_warn = |(name, value): (&str, Result<Value>)| {
        let warn = |error: &Error| dispatcher.emit(Event::Warning(format!("`{name}` is not set: {error}")));
        Some((name.to_owned(), value.inspect_err(warn).ok()?))
    };
    found.into_iter().filter_map(or_warn).collect()
}

/// Gives each entry a live display of its own, so that none is drawn over a result or the prompt.
struct PerEntry {
    options: terminal::Options,
    runtime: Handle,
    current: Mutex<Option<Arc<Terminal>>>,
}

impl PerEntry {
    fn terminal(&self) -> Arc<Terminal> {
        let _inside = self.runtime.enter();
        self.current.lock().get_or_insert_with(|| Terminal::start(self.options)).clone()
    }

    fn clear(&self) {
        if let Some(terminal) = self.current.lock().take() {
            terminal.finish();
        }
    }
}

impl Frontend for PerEntry {
    fn event(&self, event: Event) {
        self.terminal().event(event);
    }

    fn confirm(&self, changes: &[Change]) -> Result<()> {
        self.terminal().confirm(changes)
    }

    fn ask_secret(&self, prompt: &str) -> Option<String> {
        self.terminal().ask_secret(prompt)
    }
}
