//! Running the script under test, as the command line would.

use std::path::PathBuf;
use std::sync::Arc;

use khost_host::testing::Recorder;
use khost_host::{Action, Error, ErrorKind, Event, Mode, Primitive, Registry, Report, Result, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Bench};
use crate::bundle;
use crate::cli::RunArgs;
use crate::commands::job::Job;
use crate::commands::run::{self, Goal};

#[derive(Deserialize, JsonSchema)]
struct Launch {
    /// A path from the test's folder, or the name of a bundled script.
    script: String,
    /// Its parameters, which override those in `files`.
    #[serde(default)]
    params: serde_json::Map<String, Value>,
    /// Parameter files, as with `-f`.
    #[serde(default)]
    files: Vec<PathBuf>,
    /// One of the flow's functions, or "destroy". Unset, "run".
    action: Option<String>,
    /// Removes what the script no longer declares, as with `--prune`.
    #[serde(default)]
    prune: bool,
    /// Whether deletions are agreed to.
    #[serde(default = "yes")]
    yes: bool,
    /// Whether the script's error fails the test. If not, it is in the result.
    #[serde(default = "yes")]
    check: bool,
}

fn yes() -> bool {
    true
}

#[derive(Serialize, JsonSchema)]
struct Ran {
    /// What it changed, or would change.
    changes: Vec<Changed>,
    /// What it gave to `output`.
    outputs: serde_json::Map<String, Value>,
    /// What it printed.
    printed: Vec<String>,
    /// Its warnings.
    warnings: Vec<String>,
    /// What a plan had to leave out.
    deferred: Vec<String>,
    /// How many writes the simulator received meanwhile.
    writes: usize,
    /// Why it failed, or nothing.
    error: Option<Failure>,
}

#[derive(Serialize, JsonSchema)]
struct Changed {
    /// What happened to it.
    action: Action,
    /// Its kind.
    kind: String,
    /// Its name.
    name: String,
}

#[derive(Serialize, JsonSchema)]
struct Failure {
    /// As that of a caught error, or "cancelled" when a `hold-before` or `hold-after` fault stopped the run.
    #[schemars(with = "String")]
    kind: ErrorKind,
    /// What went wrong.
    message: String,
    /// What the user can do about it.
    remedy: Option<String>,
}

pub(super) fn register(registry: &mut Registry, access: &Access) {
    let access = Arc::new(access.clone());
    registry.add(
        Primitive::write("run_script", "Runs a script on the test's simulator, as `khost run` does.")
            .positional(&["script"])
            .example(r#"run_script("hetzner_k3s.rhai", #{ params: #{ name: "demo" }, action: "destroy" })"#)
            .runs_with(&access, |access, _, input| launch(access, Mode::Apply, input)),
    );
    registry.add(
        Primitive::read("plan_script", "Plans a script on the test's simulator, as `khost plan` does.")
            .positional(&["script"])
            .example(r#"assert_contains(plan_script("hetzner_k3s.rhai").changes, #{ kind: "server" })"#)
            .runs_with(&access, |access, _, input| launch(access, Mode::Plan, input)),
    );
}

async fn launch(access: Arc<Access>, mode: Mode, input: Launch) -> Result<Ran> {
    let bench = access.bench()?;
    let writes = || bench.simulator.handle().read(|world| world.log.iter().filter(|it| it.write).count());
    let writes_before = writes();
    let recorder = Arc::new(Recorder { refuses: !input.yes, ..Recorder::default() });
    let mut report = Report::default();
    let error = match attempt(&bench, mode, &input, recorder.clone(), &mut report).await {
        // The test's own run has not been interrupted.
        Err(error) if input.check && !error.is_catchable() => {
            return Err(Error { kind: ErrorKind::Failed, ..error });
        }
        Err(error) if input.check => return Err(error),
        outcome => outcome.err(),
    };
    let warning = |event: &Event| if let Event::Warning(text) = event { Some(text.clone()) } else { None };
    let warnings = recorder.events.lock().iter().filter_map(warning).collect();
    let changes = report.changes.into_iter();
    Ok(Ran {
        changes: changes.map(|it| Changed { action: it.action, kind: it.kind, name: it.name }).collect(),
        outputs: report.outputs,
        printed: recorder.printed(),
        warnings,
        deferred: report.deferred,
        writes: writes() - writes_before,
        error: error.map(|error| Failure {
            kind: error.kind,
            message: error.to_string(),
            remedy: error.remedy,
        }),
    })
}

async fn attempt(
    bench: &Bench,
    mode: Mode,
    input: &Launch,
    recorder: Arc<Recorder>,
    report: &mut Report,
) -> Result<()> {
    let arguments =
        RunArgs { files: input.files.clone(), values: input.params.clone(), ..RunArgs::default() };
    let goal = Goal::named(input.action.as_deref(), input.prune);
    let job = Job::from_arguments(&bench.world, bundle::load(&input.script)?, &arguments).await?;
    let dispatcher = job.dispatcher(recorder, run::options(&bench.world, &job, mode, goal, &arguments)?);
    let mut work = std::pin::pin!(run::pursue(&job, &dispatcher, goal));
    let outcome = tokio::select! {
        outcome = &mut work => outcome,
        _ = bench.simulator.held() => {
            dispatcher.cancel(Error::failed("a fault stopped the run"));
            work.await
        }
    };
    dispatcher.finish().await;
    *report = dispatcher.report();
    outcome.map_err(|error| dispatcher.redactor().error(error))
}
