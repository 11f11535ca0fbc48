//! One module for each group of commands.

mod access;
pub mod job;
mod manual;
mod repl;
pub mod run;
mod scripts;
mod sim;
mod state;
mod test;

use khost_host::{Env, Mode, Result};

use crate::cli::{Cli, Command, Scripts};
use run::Goal;

/// Gives the exit status.
pub async fn execute(Cli { command, sim }: Cli, env: Env) -> Result<u8> {
    match command {
        Command::Run(converge) => {
            run::run(env, sim, Mode::Apply, Goal::of(&converge), &converge.script, &converge.options)
                .await
                .map(|_| 0)
        }
        Command::Plan { converge, detailed_exitcode, destroy } => {
            let goal = if destroy { Goal::Destroy } else { Goal::of(&converge) };
            let report = run::run(env, sim, Mode::Plan, goal, &converge.script, &converge.options).await?;
            let pending = !report.changes.is_empty() || !report.deferred.is_empty();
            Ok(if detailed_exitcode && pending { 2 } else { 0 })
        }
        Command::Destroy { script, options } => {
            run::run(env, sim, Mode::Apply, Goal::Destroy, &script, &options).await.map(|_| 0)
        }
        Command::Init { script, schema } => scripts::init(&env, &script, schema).await.map(|()| 0),
        Command::Scripts { command: None } => {
            scripts::list();
            Ok(0)
        }
        Command::Scripts { command: Some(Scripts::Eject { name, folder }) } => {
            scripts::eject(&name, &folder).map(|()| 0)
        }
        Command::Doc(arguments) => manual::doc(&env, &arguments).await.map(|()| 0),
        Command::Check { script } => manual::check(&env, &script).await.map(|()| 0),
        Command::Test { path, filter } => test::test(&env, &path, filter.as_deref()).await.map(|()| 0),
        Command::State { command } => state::execute(env, sim, command).map(|()| 0),
        Command::Completions { shell } => {
            manual::completions(shell);
            Ok(0)
        }
        Command::Repl(arguments) => repl::repl(env, sim, &arguments).await.map(|()| 0),
        Command::Status { deployment, json } => {
            access::status(env, sim, deployment.as_deref(), json).await.map(|()| 0)
        }
        Command::Kubeconfig { deployment, merge } => {
            access::kubeconfig(env, sim, &deployment, merge).map(|()| 0)
        }
        Command::Ssh { deployment, node, command } => {
            access::ssh(env, sim, &deployment, node.as_deref(), &command).await
        }
        Command::Sim { command } => sim::execute(&env, command).await.map(|()| 0),
    }
}
