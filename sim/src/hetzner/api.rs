//! HTTP: authentication, the rate limit, and which handler a path leads to.

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method};
use http_body_util::{BodyExt, Limited};
use serde_json::{Map, Value};

use super::budget::Reading;
use super::error::{ApiError, Result, require};
use super::project::{Call, Kind, ProjectId};
use super::request::{Body, Query, Reply};
use super::{Id, actions, catalogue, snapshots};
use crate::faults::Failure;
use crate::gate::Stopped;
use crate::listen::{Request, Response, response};
use crate::log::{Operation, Service};
use crate::{Sim, World};

const LARGEST_BODY: usize = 1 << 20;

/// Answers one request. An error means that the connection is to be closed without a reply.
pub async fn answer(sim: Sim, request: Request) -> std::result::Result<Response, Stopped> {
    let (head, body) = request.into_parts();
    let bytes = Limited::new(body, LARGEST_BODY).collect().await.map(|body| body.to_bytes()).ok();
    let json = bytes.as_ref().and_then(|bytes| serde_json::from_slice::<Value>(bytes).ok());
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let body = match &json {
        Some(Value::Object(fields)) if header(CONTENT_TYPE).starts_with("application/json") => {
            Ok(Body(fields.clone()))
        }
        _ if bytes.is_some_and(|bytes| bytes.is_empty()) => Ok(Body::default()),
        _ => Err(ApiError::new(
            "json_error",
            "the body must be a JSON object of at most 1 MiB, sent as application/json",
        )),
    };
    let token = header(AUTHORIZATION).strip_prefix("Bearer ").unwrap_or_default();
    let path = head.uri.path().strip_prefix("/v1");
    let write = head.method != Method::GET;
    let entered = sim
        .enter(Operation {
            query: head.uri.query().map(String::from),
            body: json,
            ..Operation::new(Service::Hetzner, head.method.as_str(), path.unwrap_or(head.uri.path()), write)
        })
        .await;
    let pass = match entered {
        Ok(pass) => pass,
        Err(Stopped::Failed(failure)) => return Ok(injected(&sim, token, &failure)),
        Err(dropped) => return Err(dropped),
    };

    let mut reading = None;
    let handle = |world: &mut World| {
        let (project, may_write) = authenticate(world, token)?;
        let granted = reading.insert(draw(world, project)).granted;
        require(granted, "rate_limit_exceeded", "limit of requests per hour reached")?;
        require(may_write || !write, "token_readonly", "this token may only read")?;
        let path = path.ok_or(ApiError::new("not_found", "paths begin with /v1"))?;
        let call = &mut Call { world, project, effect: pass.effect().cloned() };
        dispatch(call, head.method.as_str(), path, &Query::parse(head.uri.query().unwrap_or_default()), body?)
    };
    let reply = if write { sim.update(handle) } else { sim.quietly(handle) }.unwrap_or_else(Reply::from);
    pass.leave(reply.status).await?;
    Ok(respond(reply, reading))
}

/// The project that a token opens, and whether it may write.
pub(super) fn authenticate(world: &World, token: &str) -> Result<(ProjectId, bool)> {
    let opened = ProjectId::ALL.into_iter().find_map(|project| {
        let tokens = world.hetzner.tokens(project);
        (token == tokens.read_write || token == tokens.read_only)
            .then_some((project, token == tokens.read_write))
    });
    opened.ok_or(ApiError::new("unauthorized", "unable to authenticate"))
}

fn draw(world: &mut World, project: ProjectId) -> Reading {
    world.hetzner.project_mut(project).budget.draw(&world.options, world.now)
}

fn injected(sim: &Sim, token: &str, failure: &Failure) -> Response {
    if let Failure { status: status @ (502 | 504), code: None } = failure {
        // A gateway that gives up knows nothing of the API's error format.
        return response(*status, "text/html", "<html><body>The gateway got no answer.</body></html>");
    }
    let reading =
        sim.quietly(|world| authenticate(world, token).ok().map(|(project, _)| draw(world, project)));
    let reading =
        reading.map(|it| Reading { remaining: if failure.status == 429 { 0 } else { it.remaining }, ..it });
    respond(ApiError::injected(failure).into(), reading)
}

fn respond(reply: Reply, reading: Option<Reading>) -> Response {
    let text = if reply.body.is_null() { String::new() } else { reply.body.to_string() };
    let mut response = response(reply.status, "application/json", text);
    let headers = response.headers_mut();
    headers.insert("x-correlation-id", HeaderValue::from(fastrand::u64(..)));
    if let Some(reading) = reading {
        headers.insert("ratelimit-limit", reading.limit.into());
        headers.insert("ratelimit-remaining", reading.remaining.into());
        headers.insert("ratelimit-reset", reading.reset.into());
    }
    response
}

fn dispatch(call: &mut Call, method: &str, path: &str, query: &Query, body: Body) -> Result<Reply> {
    let segments: Vec<&str> = path.split('/').skip(1).collect();
    let id = |text: &str| text.parse::<Id>().map_err(|_| ApiError::not_found(path));
    let Some(kind) = segments.first().and_then(|first| first.parse::<Kind>().ok()) else {
        return match (method, segments.as_slice()) {
            (_, ["datacenters", ..]) => {
                Err(ApiError::new("deprecated_api_endpoint", "datacenters were removed"))
            }
            ("GET", ["actions"]) => actions::batch(call, query),
            ("GET", ["actions", action]) => actions::get(call, id(action)?),
            ("GET", ["pricing"]) => Ok(Reply::ok("pricing", catalogue::pricing())),
            ("GET", [list]) => catalogue::list(call.world, list, query, Vec::new()),
            ("GET", [list, item]) => catalogue::get(call.world, list, id(item)?),
            _ => Err(catalogue::unknown_path(path)),
        };
    };
    let endpoints = kind.endpoints();
    match (method, &segments[1..]) {
        ("GET", []) if kind == Kind::Snapshot => snapshots::list(call, query),
        ("GET", []) => endpoints.list(call, query),
        ("POST", []) => endpoints.create(call, body),
        ("GET", ["actions"]) => actions::list(call, kind, None, query),
        ("GET", ["actions", action] | [_, "actions", action]) => actions::get(call, id(action)?),
        ("GET", [item]) if kind == Kind::Snapshot && call.images.get(id(item)?).is_err() => {
            catalogue::get(call.world, "images", id(item)?)
        }
        ("GET", [item]) => endpoints.get(call, id(item)?),
        ("PUT", [item]) => endpoints.update(call, id(item)?, body),
        ("DELETE", [item]) => endpoints.delete(call, id(item)?),
        ("GET", [item, "actions"]) => {
            endpoints.get(call, id(item)?)?;
            actions::list(call, kind, Some(id(item)?), query)
        }
        ("POST", [item, "actions", action]) => endpoints.act(call, id(item)?, action, body),
        (_, [] | [_] | [_, "actions"] | [_, "actions", _]) => {
            Err(ApiError::new("method_not_allowed", format!("{method} is not allowed here")))
        }
        _ => Err(catalogue::unknown_path(path)),
    }
}

/// Every resource of a project, by list, in the API's shape; servers also show their user data.
pub fn show(world: &World, project: ProjectId) -> Map<String, Value> {
    let project = world.hetzner.project(project);
    let list = |kind: &Kind| (kind.plural().to_owned(), kind.endpoints().all(project, world));
    let mut lists: Map<String, Value> = Kind::ALL.iter().map(list).collect();
    for (index, server) in project.servers.iter().enumerate() {
        lists["servers"][index]["user_data"] = server.user_data.as_str().into();
    }
    lists
}
