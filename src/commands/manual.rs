//! `doc` and `check`, which need no credentials and no network.

use std::sync::Arc;

use khost_engines::{Script, definitions};
use khost_host::{Env, Result, reference};

use super::job::declared_params;
use crate::bundle::{self, bundle};
use crate::cli::{Doc, Language};
use crate::terminal;

pub async fn doc(env: &Env, arguments: &Doc) -> Result<()> {
    let registry = khost_stdlib::registry(env)?;
    let text = match (&arguments.name, arguments.definitions) {
        (Some(name), _) if Script::bundled(name, &bundle()).is_ok() => {
            return super::scripts::init(env, name).await;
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

pub async fn check(env: &Env, name: &str) -> Result<()> {
    let registry = Arc::new(khost_stdlib::registry(env)?);
    let script = bundle::load(name)?;
    script.check(&registry)?;
    declared_params(&script, &registry, env).await?;
    terminal::note(format!("No problems found in {}.", super::scripts::describe(script.origin())));
    Ok(())
}
