//! `doc`, `check` and `completions`, which need no credentials and no network.

use std::sync::Arc;

use clap::CommandFactory;
use khost_engines::{Script, definitions};
use khost_host::{Env, Registry, Result, reference};

use super::job::declared_params;
use crate::bundle::{self, bundle};
use crate::cli::{Cli, Doc, Language};
use crate::{terminal, testing};

pub async fn doc(env: &Env, arguments: &Doc) -> Result<()> {
    let registry = Arc::new(testing::registry(env, None)?);
    let text = match (&arguments.name, arguments.definitions) {
        (Some(name), _) if name.contains('.') || Script::bundled(name, &bundle()).is_ok() => {
            script_page(env, &registry, name).await?
        }
        (Some(name), _) => reference::help(&registry, name)?,
        (None, Some(Language::Rhai)) => definitions::rhai(&registry),
        (None, Some(Language::Lua)) => definitions::lua(&registry),
        (None, None) if arguments.markdown => reference::markdown(&registry),
        (None, None) => reference::index(&registry),
    };
    terminal::print(text.trim_end());
    Ok(())
}

/// The script's opening comment, its actions with the comments above them, and its parameters.
async fn script_page(env: &Env, registry: &Arc<Registry>, name: &str) -> Result<String> {
    let script = bundle::load(name)?;
    let source = script.sources().into_iter().find(|(origin, _)| origin == script.origin());
    let lines: Vec<&str> = source.iter().flat_map(|(_, text)| text.lines()).collect();
    let mut page = comment(lines.iter()).join(" ");
    if script.is_flow() {
        page += &format!("\n\nActions, as in `khost run {name} ACTION`");
        let width = script.actions().iter().map(|action| action.len()).max().unwrap_or(0);
        for action in script.actions() {
            let heads = ["fn", "function"].map(|keyword| format!("{keyword} {action}("));
            let at = lines.iter().position(|line| heads.iter().any(|head| line.starts_with(head)));
            let mut above = comment(lines[..at.unwrap_or(0)].iter().rev());
            above.reverse();
            page += format!("\n  {action:width$}  {}", above.join(" ")).trim_end();
        }
    }
    if let Some(spec) = declared_params(&script, registry, env).await? {
        page += &format!("\n\n{}", spec.starter_file(name));
    }
    Ok(page.trim_start().to_owned())
}

/// The text of the comment that these lines start with.
fn comment<'a>(lines: impl Iterator<Item = &'a &'a str>) -> Vec<&'a str> {
    lines.map_while(|line| line.strip_prefix("//").or(line.strip_prefix("--"))).map(str::trim).collect()
}

pub async fn check(env: &Env, name: &str) -> Result<()> {
    let script = bundle::load(name)?;
    let registry = Arc::new(match testing::is_test_file(script.origin().path()) {
        true => script.tests().and_then(|_| testing::registry(env, None))?,
        false => khost_stdlib::registry(env)?,
    });
    // The first has a thread of its own, and is still at work when the check gives its verdict.
    tokio::try_join!(biased; declared_params(&script, &registry, env), async { script.check(&registry) })?;
    terminal::note(format!("No problems found in {}.", super::scripts::describe(script.origin())));
    // The process ends next, and freeing the syntax trees node by node would be a tenth of its work.
    std::mem::forget(script);
    Ok(())
}

pub fn completions(shell: clap_complete::Shell) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "khost", &mut script);
    terminal::print(String::from_utf8_lossy(&script).trim_end());
}
