//! `sim serve`, `show` and `reset`.

use khost_host::{Env, Error, Result, Value};
use khost_sim::hetzner::Kind;
use khost_sim::{Lifetime, Options, RateBudget};
use serde_json::json;

use crate::cli::{Serve, Sim};
use crate::terminal;
use crate::world::{HELM, Home, SERVED, helm_stand_in, simulator_error};

pub async fn execute(env: &Env, command: Sim) -> Result<()> {
    let home = Home::find(env)?;
    match command {
        Sim::Helm { arguments } => helm(&arguments).await,
        Sim::Serve(options) => serve(&home, options).await,
        Sim::Show { json } => {
            let world = khost_sim::show(&home.simulated_world()).await.map_err(simulator_error)?;
            if json {
                terminal::print(world)
            } else {
                describe(&world)
            }
            Ok(())
        }
        Sim::Reset => {
            khost_sim::reset(&home.simulated_world()).await.map_err(simulator_error)?;
            let state = home.state(true);
            if state.exists() {
                std::fs::remove_dir_all(&state)
                    .map_err(|cause| Error::failed(format!("cannot remove {}: {cause}", state.display())))?;
            }
            terminal::note("The simulated world is empty.");
            Ok(())
        }
    }
}

async fn helm(arguments: &[String]) -> Result<()> {
    let values = khost_host::files::read_text_from(std::io::stdin(), "standard input")?;
    let output = khost_sim::cluster::stand_in_for_helm(arguments, &values).await;
    output.map(terminal::print).map_err(|cause| Error::failed(cause.to_string()))
}

async fn serve(home: &Home, arguments: Serve) -> Result<()> {
    let options = Options {
        latency: arguments.latency,
        faults: arguments.faults,
        caller_ip: arguments.caller_ip,
        limits: arguments.server_limit.map(|limit| (Kind::Server, limit)).into_iter().collect(),
        rate_budget: RateBudget { start_empty: arguments.empty_budget, ..RateBudget::default() },
        sold_out: arguments.sold_out,
        ..Options::default()
    };
    let lifetime = if arguments.while_used { Lifetime::UntilLastClient } else { Lifetime::UntilSignal };
    let helm = helm_stand_in()?;
    let announce = |env: &khost_sim::Env| {
        let mut env = env.clone();
        env.insert(SERVED.0.to_owned(), SERVED.1.to_owned());
        env.insert(HELM.to_owned(), helm.clone());
        terminal::print(json!({ "env": env }));
    };
    khost_sim::serve(&home.simulated_world(), options, lifetime, announce).await.map_err(simulator_error)
}

fn describe(world: &Value) {
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let mut rows = Vec::new();
    for (kind, listed) in world.as_object().into_iter().flatten() {
        let named = items(listed).into_iter().filter(|item| item["name"].is_string());
        rows.extend(named.map(|item| [kind.clone(), text(&item["name"]), text(&item["status"])]));
    }
    for node in items(&world["clusters"]).iter().flat_map(|cluster| items(&cluster["nodes"])) {
        let state = if node["ready"] == true { "Ready" } else { "NotReady" };
        rows.push(["nodes".to_owned(), text(&node["name"]), format!("{state}, {}", text(&node["version"]))]);
    }
    terminal::print_table(["SIMULATED", "NAME", "STATUS"], rows);
}
