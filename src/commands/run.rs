//! `run`, `plan` and `destroy`.

use std::sync::Arc;
use std::time::Instant;

use khost_host::{Dispatcher, Env, Mode, Report, Result, RunOptions};

use super::job::{Job, supervise};
use crate::bundle;
use crate::cli::{Converge, RunArgs};
use crate::terminal::summary::Summary;
use crate::terminal::{self, Terminal};
use crate::world::World;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal<'a> {
    Converge { prune: bool },
    Action(&'a str),
    Destroy,
}

impl<'a> Goal<'a> {
    pub fn of(converge: &'a Converge) -> Self {
        Self::named(converge.action.as_deref(), converge.prune)
    }

    pub fn named(action: Option<&'a str>, prune: bool) -> Self {
        match action {
            None | Some("run") => Self::Converge { prune },
            Some("destroy") => Self::Destroy,
            Some(action) => Self::Action(action),
        }
    }
}

pub async fn run(
    env: Env,
    sim: bool,
    mode: Mode,
    goal: Goal<'_>,
    script: &str,
    arguments: &RunArgs,
) -> Result<Report> {
    let started = Instant::now();
    let script = bundle::load(script)?;
    let world = World::open(env, sim, arguments.latency.as_deref()).await?;
    let job = Job::from_arguments(&world, script, arguments).await?;
    let options = options(&world, &job, mode, goal, arguments)?;
    let source = super::scripts::describe(job.script.origin());
    let label = if world.simulated { " (simulated)" } else { "" };
    terminal::note(
        console::style(format!("Deployment {}, {source}{label}", options.identity.name()))
            .for_stderr()
            .bold(),
    );

    let terminal = Terminal::start(terminal::Options {
        yes: arguments.yes,
        json: arguments.json,
        show_changes: mode == Mode::Apply,
    });
    let dispatcher = job.dispatcher(terminal.clone(), options);
    let outcome = supervise(&dispatcher, pursue(&job, &dispatcher, goal)).await;
    if outcome.is_err() && mode == Mode::Apply {
        dispatcher.note_existing().await;
    }
    let timeline = terminal.finish();

    let (simulated, embedded) = (world.simulated, world.is_embedded());
    let remarks = world.close().await;
    let summary = Summary {
        deployment: dispatcher.identity().name(),
        report: dispatcher.report(),
        planning: mode == Mode::Plan,
        simulated,
        embedded,
        remarks: remarks.as_ref().ok(),
        redactor: dispatcher.redactor(),
        timeline: &timeline,
        elapsed: started.elapsed(),
        error: outcome.as_ref().err(),
    };
    summary.print(arguments.json);
    let traced = arguments.trace.as_deref().map_or(Ok(()), |path| timeline.write_trace(path));
    let report = summary.report;
    outcome.and(traced).and(remarks).map(|_| report)
}

pub fn options(world: &World, job: &Job, mode: Mode, goal: Goal, arguments: &RunArgs) -> Result<RunOptions> {
    let options = RunOptions {
        // A tear-down removes by labels, so it cannot be misled by missing parameters.
        invocation: (goal != Goal::Destroy).then(|| job.invocation.clone()),
        delete_data: arguments.delete_volumes,
        ..job.options(world, mode)?
    };
    job.refuse_forgotten_file(world, &options.identity)?;
    Ok(options)
}

pub async fn pursue(job: &Job, dispatcher: &Arc<Dispatcher>, goal: Goal<'_>) -> Result<()> {
    let deployment = dispatcher.unless_cancelled(dispatcher.deployment()).await?;
    match goal {
        Goal::Converge { prune } => {
            job.call(dispatcher, None).await?;
            if job.script.is_flow() {
                // Even with nothing changed, so that `status` and `ssh` work for a colleague after one run.
                deployment.record(Some(&job.invocation))?;
            }
            dispatcher.unless_cancelled(dispatcher.settle_surplus(prune)).await
        }
        Goal::Action(action) => job.call(dispatcher, Some(action)).await.map(drop),
        Goal::Destroy => {
            if job.has_action("destroy") {
                dispatcher.check_destroyable().await?;
                job.call(dispatcher, Some("destroy")).await?;
            }
            dispatcher.unless_cancelled(dispatcher.destroy()).await
        }
    }
}
