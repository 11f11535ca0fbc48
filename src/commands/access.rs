//! `status`, `kubeconfig` and `ssh`: the commands that know a deployment only by its name.

use std::path::PathBuf;
use std::sync::Arc;

use khost_host::state::{Stored, stored_deployments};
use khost_host::{Dispatcher, Env, Error, Mode, Result, Value, did_you_mean, files};
use serde_json::json;

use super::job::{Job, supervise};
use crate::terminal::{self, Terminal};
use crate::world::World;

/// `selector` is a name, `FLOW/NAME`, or an id.
pub fn find(world: &World, selector: &str) -> Result<Stored> {
    let (flow, name) = selector.split_once('/').map_or((None, selector), |(flow, name)| (Some(flow), name));
    let mut found = stored_deployments(&world.state, Some(name))?;
    found.retain(|stored| flow.is_none_or(|flow| stored.record.flow == flow));
    if found.is_empty() {
        let all = stored_deployments(&world.state, None)?;
        let names: Vec<String> = all.iter().map(|stored| stored.record.name.clone()).collect();
        return all.into_iter().find(|stored| stored.record.id == selector).ok_or_else(|| {
            let hint = if names.is_empty() { "there are none".into() } else { did_you_mean(name, names.iter().map(String::as_str)) };
            Error::invalid(format!("no deployment `{selector}` is known on this machine; {hint}"))
                .remedy("run its script here once, which changes nothing if it is up to date; a simulated one needs --sim")
        });
    }
    if found.len() > 1 {
        let choices: Vec<String> =
            found.iter().map(|Stored { record, .. }| format!("{} ({})", record.id, record.flow)).collect();
        return Err(Error::invalid(format!("several deployments are called `{name}`"))
            .remedy(format!("name one by its id: {}", choices.join(", "))));
    }
    Ok(found.remove(0))
}

/// The deployment's job. Its dispatcher must be checked with [`confirm_identity`] before use.
pub async fn recorded_job(world: &World, stored: &Stored) -> Result<Job> {
    let invocation = stored.record.invocation.clone().ok_or_else(|| {
        Error::invalid(format!("no script has finished a change to {} on this machine", stored.record.name))
            .remedy("run its script first")
    })?;
    Job::from_invocation(world, invocation).await
}

/// The credentials decide which project is reached, and that may hold another deployment of the same name.
pub async fn confirm_identity(dispatcher: &Dispatcher, stored: &Stored) -> Result<()> {
    dispatcher.require_credentials()?;
    if dispatcher.deployment().await?.id() == stored.record.id {
        return Ok(());
    }
    Err(Error::refused(format!(
        "these credentials do not lead to deployment {} ({})",
        stored.record.name, stored.record.id
    ))
    .remedy("use those of the project that it is in"))
}

/// Does work on a stored deployment without locking it.
async fn look<T>(
    env: Env,
    sim: bool,
    selector: &str,
    (mode, json): (Mode, bool),
    work: impl AsyncFnOnce(&Job, &Arc<Dispatcher>, &Terminal) -> Result<T>,
) -> Result<T> {
    let world = World::open(env, sim, None).await?;
    let stored = find(&world, selector)?;
    let job = recorded_job(&world, &stored).await?;
    let terminal = Terminal::start(terminal::Options { yes: false, json, show_changes: false });
    let dispatcher = job.dispatcher(terminal.clone(), job.options(&world, mode)?);
    let outcome = supervise(&dispatcher, async {
        dispatcher.unless_cancelled(confirm_identity(&dispatcher, &stored)).await?;
        work(&job, &dispatcher, &terminal).await
    })
    .await;
    terminal.finish();
    world.close().await.and(outcome)
}

pub async fn status(env: Env, sim: bool, selector: Option<&str>, json: bool) -> Result<()> {
    let Some(selector) = selector else { return list(&World::local(env, sim)?, json) };
    look(env, sim, selector, (Mode::Plan, json), async |job, dispatcher, terminal| {
        let nodes =
            if job.has_action("status") { job.call(dispatcher, Some("status")).await? } else { Value::Null };
        let owned = dispatcher.owned().await?;
        terminal.finish();
        if json {
            let resources: Vec<Value> =
                owned.iter().map(|item| json!({ "kind": item.kind, "name": item.name })).collect();
            let status =
                json!({ "deployment": dispatcher.identity().name(), "nodes": nodes, "resources": resources });
            terminal::print(dispatcher.redactor().value(&status));
        } else if nodes.is_null() {
            terminal::print_table(["KIND", "NAME"], owned.into_iter().map(|item| [item.kind, item.name]));
        }
        Ok(())
    })
    .await
}

fn list(world: &World, json: bool) -> Result<()> {
    let records = stored_deployments(&world.state, None)?.into_iter().map(|stored| stored.record);
    if json {
        let rows: Vec<Value> =
            records.map(|it| json!({ "name": it.name, "flow": it.flow, "id": it.id })).collect();
        terminal::print(json!({ "deployments": rows }));
    } else {
        terminal::print_table(
            ["NAME", "FLOW", "ID"],
            records.map(|record| [record.name, record.flow, record.id]),
        );
    }
    Ok(())
}

pub fn kubeconfig(env: Env, sim: bool, selector: &str, merge: bool) -> Result<()> {
    let world = World::local(env, sim)?;
    let stored = find(&world, selector)?;
    let path = stored.folder.join("kubeconfig");
    if !path.exists() {
        return Err(Error::invalid(format!("deployment {} has no kubeconfig", stored.record.name))
            .remedy("run its script to the end"));
    }
    let text = files::read_text(&path)?;
    if !merge {
        terminal::print(text.trim_end());
        return Ok(());
    }
    // Like kubectl, write to the first file of the list.
    let listed = world.env.get("KUBECONFIG").and_then(|list| list.split(':').find(|path| !path.is_empty()));
    let target: PathBuf = world.env.path(listed.unwrap_or("~/.kube/config"));
    let existing = if target.exists() { files::read_text(&target)? } else { String::new() };
    target.parent().map_or(Ok(()), files::create_private_dir)?;
    files::write_atomic(&target, khost_stdlib::kube::merge_kubeconfig(&existing, &text)?.as_bytes(), 0o600)?;
    terminal::note(format!(
        "Merged into {}. `kubectl config get-contexts` lists its contexts.",
        target.display()
    ));
    Ok(())
}

/// The deployment's machines, each with `name` and `ssh`.
pub async fn hosts(job: &Job, dispatcher: &Arc<Dispatcher>) -> Result<Vec<Value>> {
    let hosts = match job.has_action("hosts") {
        true => job.call(dispatcher, Some("hosts")).await?,
        false => dispatcher.call_by_name("list_servers", Vec::new()).await?,
    };
    Ok(hosts.as_array().cloned().unwrap_or_default())
}

pub async fn ssh(env: Env, sim: bool, selector: &str, node: Option<&str>, command: &[String]) -> Result<u8> {
    look(env, sim, selector, (Mode::Guest, false), async |job, dispatcher, terminal| {
        let hosts = hosts(job, dispatcher).await?;
        let host = pick(&hosts, node)?.clone();
        terminal.finish();
        // Words are joined as ssh joins them, so that `-- 'ls | wc'` works.
        let command = (!command.is_empty()).then(|| command.join(" "));
        let status = dispatcher.call_by_name("ssh_shell", vec![host, json!(command)]).await?;
        Ok(status.as_u64().and_then(|status| u8::try_from(status).ok()).unwrap_or(u8::MAX))
    })
    .await
}

fn pick<'a>(hosts: &'a [Value], node: Option<&str>) -> Result<&'a Value> {
    let name = |host: &'a Value| host["name"].as_str().unwrap_or_default();
    let Some(node) = node else {
        return hosts.first().ok_or_else(|| Error::invalid("the deployment has no machines"));
    };
    let ending: Vec<&Value> = hosts.iter().filter(|host| name(host).ends_with(&format!("-{node}"))).collect();
    let unique_ending = ending.first().copied().filter(|_| ending.len() == 1);
    hosts.iter().find(|host| name(host) == node).or(unique_ending).ok_or_else(|| {
        Error::invalid(format!(
            "`{node}` does not name one node; {}",
            did_you_mean(node, hosts.iter().map(name))
        ))
    })
}
