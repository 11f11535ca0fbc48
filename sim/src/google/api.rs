//! From an HTTP request to the service that answers it.

use axum::body::{Body, to_bytes};
use http::header::AUTHORIZATION;
use serde_json::{Value, json};

use super::error::{Refusal, Result};
use super::{auth, gateway, on_prem, services};
use crate::faults::Effect;
use crate::gate::Stopped;
use crate::listen::{self, Response, response};
use crate::log::{Operation, Service};
use crate::{Sim, World};

const MAX_BODY: usize = 4 << 20;
const ON_PREM: &str = "gkeonprem.googleapis.com";
const SERVICE_USAGE: &str = "serviceusage.googleapis.com";
const TOKEN_HOSTS: [&str; 2] = ["oauth2.googleapis.com", "sts.googleapis.com"];
const IMPERSONATION: &str = "iamcredentials.googleapis.com";

pub struct Request {
    pub host: String,
    pub method: String,
    pub path: String,
    /// The query, or the form that a token endpoint is sent.
    pub parameters: Vec<(String, String)>,
    pub body: Value,
    pub bearer: String,
    /// What a fault does to the operation that this starts.
    pub effect: Option<Effect>,
}

impl Request {
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.parameter(name) == "true"
    }

    /// Refuses query parameters that are neither these nor common to all methods.
    pub fn takes(&self, known: &[&str]) -> Result<()> {
        let is_known = |name: &str| known.contains(&name) || ["alt", "prettyPrint"].contains(&name);
        match self.parameters.iter().find(|(name, _)| !is_known(name)) {
            Some((name, _)) => {
                Err(Refusal::invalid(format!("Unknown name \"{name}\": Cannot bind query parameter.")))
            }
            None => Ok(()),
        }
    }

    /// The path's segments after the version, and the custom verb after a colon.
    pub fn route(&self) -> (Vec<&str>, &str) {
        let mut segments: Vec<&str> = self.path.strip_prefix("/v1/").unwrap_or_default().split('/').collect();
        let last = segments.pop().unwrap_or_default();
        let (last, verb) = last.split_once(':').unwrap_or((last, ""));
        segments.push(last);
        (segments, verb)
    }

    fn writes(&self) -> bool {
        [ON_PREM, SERVICE_USAGE].contains(&self.host.as_str())
            && self.method != "GET"
            && self.route().1 != "queryVersionConfig"
            && !self.flag("validateOnly")
    }
}

pub fn serves(host: &str) -> bool {
    [ON_PREM, SERVICE_USAGE, IMPERSONATION].contains(&host)
        || TOKEN_HOSTS.contains(&host)
        || gateway::location_of(host).is_some()
}

pub fn bearer(request: &listen::Request) -> String {
    let header = request.headers().get(AUTHORIZATION).and_then(|it| it.to_str().ok());
    header.and_then(|it| it.strip_prefix("Bearer ")).unwrap_or_default().into()
}

pub async fn answer(
    sim: Sim,
    host: &str,
    request: listen::Request,
) -> std::result::Result<axum::response::Response, Stopped> {
    if gateway::is_for_cluster(host, request.uri().path()) {
        return gateway::forward(sim, host, request).await;
    }
    let query = request.uri().query().map(String::from);
    let mut request = receive(host, request).await;
    let body = Some(request.body.clone()).filter(|body| !body.is_null());
    let operation =
        Operation::new(Service::Google, &request.method, &request.path, request.writes()).on(host);
    let pass = match sim.enter(Operation { query: query.clone(), body, ..operation }).await {
        Ok(pass) => pass,
        Err(Stopped::Failed(failure)) => return Ok(Refusal::injected(failure.status).into()),
        Err(dropped) => return Err(dropped),
    };
    request.effect = pass.effect().cloned();
    let (status, reply) = sim.update(|world| {
        let (status, reply) = dispatch(world, &request).map_or_else(|it| (it.code, it.body), |reply| (200, reply));
        if let Some(transcript) = &mut world.google.transcript {
            let Request { method, path, body, .. } = &request;
            transcript.push(json!({
                "host": host, "method": method, "target": path, "query": query, "body": body, "status": status, "reply": reply,
            }));
        }
        (status, reply)
    });
    pass.leave(status).await?;
    Ok(json_response(status, &reply))
}

fn json_response(status: u16, body: &Value) -> axum::response::Response {
    let plain: Response = response(status, "application/json; charset=UTF-8", body.to_string());
    plain.map(Body::new)
}

impl From<Refusal> for axum::response::Response {
    fn from(refusal: Refusal) -> Self {
        json_response(refusal.code, &refusal.body)
    }
}

async fn receive(host: &str, request: listen::Request) -> Request {
    let bearer = bearer(&request);
    let (head, body) = request.into_parts();
    let bytes = to_bytes(Body::new(body), MAX_BODY).await.unwrap_or_default();
    let is_form = TOKEN_HOSTS.contains(&host);
    let pairs = if is_form { &bytes } else { head.uri.query().unwrap_or_default().as_bytes() };
    Request {
        host: host.into(),
        method: head.method.to_string(),
        path: head.uri.path().into(),
        parameters: form_urlencoded::parse(pairs).into_owned().collect(),
        body: serde_json::from_slice(&bytes).ok().filter(|_| !is_form).unwrap_or_default(),
        bearer,
        effect: None,
    }
}

fn dispatch(world: &mut World, request: &Request) -> Result {
    if TOKEN_HOSTS.contains(&request.host.as_str()) {
        return auth::grant(world, request);
    }
    let caller = auth::caller(world, &request.bearer)?;
    match request.host.as_str() {
        IMPERSONATION => auth::impersonate(world, request),
        SERVICE_USAGE => services::answer(world, request),
        ON_PREM => on_prem::answer(world, request, &caller),
        _ => gateway::generate_credentials(world, request),
    }
}
