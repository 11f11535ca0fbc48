//! TLS, authentication and HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{Method, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::Value;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::error::{ApiError, Result};
use super::read::{self, Watch};
use super::{Request, Target, discovery};
use crate::cluster::k3s::{self, Endpoint, Version};
use crate::cluster::store::Store;
use crate::cluster::{self, ClusterId, hosted, topic};
use crate::door::Stream;
use crate::gate::Stopped;
use crate::log::{Operation, Service};
use crate::machine::MachineId;
use crate::{Sim, World, talos};

const MAX_BODY: usize = 3 << 20;

/// Serves one connection to a server's API port, until the client leaves or that server stops.
pub async fn serve_api(sim: Sim, machine: MachineId, stream: Stream) {
    let find =
        |world: &mut World| k3s::endpoint(world, machine).or_else(|| talos::api_endpoint(world, machine));
    let Some(endpoint) = sim.quietly(find) else { return };
    let closed = endpoint.stopped.child_token();
    let serve = async {
        let Ok(stream) = TlsAcceptor::from(endpoint.tls.clone()).accept(stream).await else { return };
        let authenticated = stream.get_ref().1.peer_certificates().is_some();
        let Endpoint { cluster, node, version, .. } = endpoint;
        let connection = Arc::new(Connection {
            sim,
            machine,
            cluster,
            node,
            version,
            authenticated,
            closed: closed.clone(),
        });
        let service = hyper::service::service_fn(move |request| connection.clone().respond(request));
        // A client that hangs up is not the server's concern.
        let _ =
            auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
    };
    closed.run_until_cancelled(serve).await;
}

/// Answers one request to a hosted cluster, which a gateway named `node` has authenticated.
pub async fn respond_hosted(
    sim: Sim,
    cluster: ClusterId,
    node: &str,
    request: http::Request<Incoming>,
) -> Result<Response, Stopped> {
    let version =
        sim.read(|world| Some(world.clusters.by_id.get(&cluster)?.etcd.running().next()?.version.clone()));
    let Some(version) = version else { return Ok(unavailable().into_response()) };
    let (machine, node, closed) = (hosted::CONTROL_PLANE, node.into(), CancellationToken::new());
    Arc::new(Connection { sim, machine, cluster, node, version, authenticated: true, closed })
        .respond(request)
        .await
}

struct Connection {
    sim: Sim,
    machine: MachineId,
    cluster: ClusterId,
    node: String,
    version: Version,
    authenticated: bool,
    closed: CancellationToken,
}

impl Connection {
    async fn respond(self: Arc<Self>, request: http::Request<Incoming>) -> Result<Response, Stopped> {
        let query = request.uri().query().map(String::from);
        let request = match receive(request).await {
            Ok(request) => request,
            Err(error) => return Ok(error.into_response()),
        };
        let write = request.method != Method::GET && !request.is_dry_run();
        let operation = Operation::new(Service::Kube, request.method.as_str(), &request.path, write);
        let outcome = async {
            let pass = self.sim.enter(Operation { query, ..operation.on(&self.node) }).await?;
            let response = self.answer(&request).unwrap_or_else(ApiError::into_response);
            pass.leave(response.status().as_u16()).await.map(|()| response)
        };
        match outcome.await {
            Err(Stopped::Failed(failure)) => {
                Ok(ApiError::new(failure.status, "injected failure").into_response())
            }
            outcome => outcome.inspect_err(|_| self.closed.cancel()),
        }
    }

    fn answer(self: &Arc<Self>, request: &Request) -> Result<Response> {
        match request.path.as_str() {
            "/ping" => Ok("pong".into_response()),
            _ if !self.authenticated => Err(ApiError::new(401, "Unauthorized")),
            _ if request.method == Method::GET => {
                self.sim.read(|world| self.get(self.store(world)?, request))
            }
            _ => self.sim.update(|world| {
                self.store(world)?;
                let id = self.cluster;
                let reply =
                    cluster::change(world, id, |_, cluster| super::change(&mut cluster.store, request));
                let (code, body) = reply.ok_or_else(unavailable)??;
                Ok(json(code, body))
            }),
        }
    }

    fn store<'a>(&self, world: &'a World) -> Result<&'a Store> {
        let cluster = world.clusters.by_id.get(&self.cluster);
        let serving = cluster.filter(|it| it.etcd.serves(self.machine) && !self.closed.is_cancelled());
        serving.map(|it| &it.store).ok_or_else(unavailable)
    }

    fn get(self: &Arc<Self>, store: &Store, request: &Request) -> Result<Response> {
        let Some(target) = Target::of(store, request) else {
            return discovery::get(store, request, &self.version).ok_or_else(ApiError::no_such_path);
        };
        if !target.name.is_empty() {
            Ok(json(200, read::get(store, request, &target)?))
        } else if request.flag("watch") {
            let seconds = request.number("timeoutSeconds")?.filter(|it| *it > 0).unwrap_or(3600);
            Ok(self.clone().stream(Watch::start(store, request, target)?, Duration::from_secs(seconds)))
        } else {
            Ok(json(200, read::list(store, request, target)?))
        }
    }

    fn stream(self: Arc<Self>, watch: Watch, timeout: Duration) -> Response {
        let lines = futures::stream::unfold((self, watch), |(connection, mut watch)| async move {
            // Gives `Some(None)` when the watch is over.
            let poll = |world: &mut World| match connection.store(world) {
                Ok(store) if !watch.expired => Some(watch.news(store)).filter(|it| !it.is_empty()).map(Some),
                _ => Some(None),
            };
            let lines = connection.sim.wait_on(&topic(connection.cluster), poll).await?;
            Some((Ok::<_, Infallible>(lines), (connection, watch)))
        });
        let body = Body::from_stream(lines.take_until(tokio::time::sleep(timeout)));
        ([(CONTENT_TYPE, "application/json")], body).into_response()
    }
}

async fn receive(request: http::Request<Incoming>) -> Result<Request> {
    let (head, body) = request.into_parts();
    let header =
        |name| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default().to_string();
    let body = axum::body::to_bytes(Body::new(body), MAX_BODY).await;
    Ok(Request {
        path: percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy().into(),
        query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
        accept: header(ACCEPT),
        content_type: header(CONTENT_TYPE),
        user_agent: header(USER_AGENT),
        body: body
            .map_err(|_| ApiError::new(413, format!("Request entity too large: limit is {MAX_BODY}")))?,
        method: head.method,
    })
}

fn unavailable() -> ApiError {
    ApiError::new(503, "apiserver not ready: etcd has no quorum, or this server is not a voting member")
}

fn json(code: u16, body: Value) -> Response {
    (StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Json(body)).into_response()
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = self.status();
        // A budget's refusal is final for now; only a throttled request is told to come back.
        let throttled = self.code == 429 && status["details"]["causes"].is_null();
        (throttled.then_some([(RETRY_AFTER, "1")]), json(self.code, status)).into_response()
    }
}
