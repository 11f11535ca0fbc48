//! Service Usage. A project starts with no API enabled.

use serde_json::{Value, json};

use super::api::Request;
use super::error::{Refusal, Result};
use super::operations::{self, Work};
use super::{items, text};
use crate::{Delay, World};

const TYPES: &str = "type.googleapis.com/google.api.serviceusage.v1";

pub fn answer(world: &mut World, request: &Request) -> Result {
    let (segments, verb) = request.route();
    let (project, rest) = match &segments[..] {
        ["operations", _] if request.method == "GET" => return operations::get(world, &segments.join("/")),
        ["projects", project, "services", rest @ ..] => (world.google.project_id(project), rest),
        _ => return Err(Refusal::not_simulated(&request.path)),
    };
    request.takes(if verb == "batchGet" { &["names"] } else { &[] })?;
    match (request.method.as_str(), rest, verb) {
        ("GET", [name], "") => describe(world, &project, name),
        ("GET", [], "batchGet") => batch_get(world, request, &project),
        ("POST", [name], "enable") => enable(world, request, project, vec![name.to_string()]),
        ("POST", [], "batchEnable") => match items(&request.body["serviceIds"]) {
            names if (2..=20).contains(&names.len()) => {
                enable(world, request, project, names.iter().map(|name| text(name).into()).collect())
            }
            _ => Err(Refusal::invalid("A batch enables from 2 to 20 services.")),
        },
        _ => Err(Refusal::not_simulated(&request.path)),
    }
}

fn describe(world: &World, project: &str, name: &str) -> Result {
    if !name.ends_with(".googleapis.com") {
        return Err(Refusal::new(
            403,
            "PERMISSION_DENIED",
            format!("Not found or permission denied for service(s): {name}."),
        ));
    }
    let parent = format!("projects/{}", world.google.number(project));
    let state = if answers_from(world, project, name).is_some() { "ENABLED" } else { "DISABLED" };
    Ok(
        json!({ "name": format!("{parent}/services/{name}"), "config": { "name": name }, "state": state, "parent": parent }),
    )
}

fn batch_get(world: &World, request: &Request, project: &str) -> Result {
    let names: Vec<&str> =
        request.parameters.iter().filter(|(key, _)| key == "names").map(|(_, name)| name.as_str()).collect();
    if !(1..=30).contains(&names.len()) {
        return Err(Refusal::invalid("A batch reads from 1 to 30 services."));
    }
    let one = |name: &str| match name.split('/').collect::<Vec<_>>()[..] {
        ["projects", _, "services", service] => describe(world, project, service),
        _ => Err(Refusal::invalid(format!("Invalid service name: {name}"))),
    };
    Ok(json!({ "services": names.into_iter().map(one).collect::<Result<Value>>()? }))
}

fn enable(world: &mut World, request: &Request, project: String, names: Vec<String>) -> Result {
    names.iter().try_for_each(|name| describe(world, &project, name).map(drop))?;
    if names.iter().all(|name| answers_from(world, &project, name).is_some()) {
        return Ok(
            json!({ "name": "operations/noop.DONE_OPERATION", "done": true, "response": response(world, &project, &names) }),
        );
    }
    if operations::is_under_way(world, &project) {
        return Err(Refusal::precondition(
            "Another activation or deactivation is in progress for the project.",
        ));
    }
    Ok(operations::start(world, request, project, Work::Enable(names)))
}

fn response(world: &World, project: &str, names: &[String]) -> Value {
    match names.iter().flat_map(|name| describe(world, project, name)).collect::<Vec<_>>().as_slice() {
        [only] => json!({ "@type": format!("{TYPES}.EnableServiceResponse"), "service": only }),
        all => json!({ "@type": format!("{TYPES}.BatchEnableServicesResponse"), "services": all }),
    }
}

/// Ends an enabling, and gives its operation's response.
pub fn enabled(world: &mut World, project: &str, names: &[String]) -> Value {
    let from = world.now + world.options.latency.of(Delay::ServiceSpread).as_millis() as u64;
    for project in world.google.projects.get_mut(project).into_iter() {
        for name in names {
            project.services.entry(name.clone()).or_insert(from);
        }
    }
    response(world, project, names)
}

fn answers_from(world: &World, project: &str, service: &str) -> Option<u64> {
    world.google.projects.get(project)?.services.get(service).copied()
}

/// Refuses the use of an API that is not enabled, or was only a moment ago.
pub fn require(world: &World, project: &str, service: &str) -> Result<()> {
    if answers_from(world, project, service).is_some_and(|from| from <= world.now) {
        return Ok(());
    }
    let message = format!("{service} has not been used in project {project} before or it is disabled.");
    Err(Refusal::new(403, "PERMISSION_DENIED", message).with_detail(json!({
        "@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "SERVICE_DISABLED", "domain": "googleapis.com",
        "metadata": { "service": service, "consumer": format!("projects/{}", world.google.number(project)) },
    })))
}
