//! Requests to one cluster: authenticated, limited in number, and tried again while that may help.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response, header};
use khost_host::{Call, Error, Permit, Result, Seconds, Value};
use kube::client::{AuthError, Body, ConfigExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};
use tower::{BoxError, ServiceBuilder};

use super::connection::{Connections, Route};
use super::discovery::Discovery;
use super::failure::{Failure, Status};
use super::mirror::Mirrors;
use super::objects::Foreseen;
use super::target::Loaded;
use super::{Kube, kubeconfig};

/// An API server takes 100 streams on a connection, and watches need some.
const MOST_IN_FLIGHT: usize = 64;
/// How long a request is tried again by default, and at most while the server itself is in trouble.
pub(super) const PATIENCE: Seconds = Seconds::new(30);
/// The server gives up on a request after a minute.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(70);
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(5);

/// What all calls to a cluster share. It holds no [`Call`], which would keep the run alive.
pub(super) struct Client {
    http: kube::Client,
    pub connections: Arc<Connections>,
    in_flight: Semaphore,
    pub discovery: Discovery,
    pub mirrors: Mirrors,
    pub foreseen: Foreseen,
}

impl Client {
    pub async fn new(kube: &Kube, call: &Call, target: Loaded) -> Result<Arc<Self>> {
        let (mut config, proxy) = target.settings(call)?;
        let server = kubeconfig::server_url(&config.cluster_url.to_string())?;
        let behind_door = kube.net.proxy_for(server.host_str().unwrap_or_default()).is_some();
        let route = match (target.via, proxy) {
            (Some(via), _) => Route::Ssh(kube.ssh.clone(), Box::new(via)),
            (None, Some(proxy)) if !behind_door => Route::through_proxy(&proxy)?,
            (None, _) => Route::Net(kube.net.clone()),
        };
        // An exec plugin blocks, for as long as a login in the browser takes.
        let build = move || {
            let auth = config.auth_layer().map_err(without_output)?;
            if auth.is_some() {
                // The plugin gave a token. It would otherwise be run again, for a certificate.
                config.auth_info.exec = None;
            }
            let tls = (server.scheme() == "https").then(|| config.rustls_client_config());
            let tls = tls.transpose().map_err(without_output)?;
            let connections =
                Arc::new(Connections::new(route, &server, tls, config.tls_server_name.clone())?);
            let sending = connections.clone();
            let service = ServiceBuilder::new()
                .layer(config.base_uri_layer())
                .option_layer(auth)
                .layer(config.extra_headers_layer().map_err(without_output)?)
                .service_fn(move |mut request: http::Request<Body>| {
                    let connections = sending.clone();
                    async move {
                        let call: Call =
                            request.extensions_mut().remove().ok_or("a request lacks its call")?;
                        Ok::<_, BoxError>(connections.send(&call, request).await?)
                    }
                });
            Ok(Arc::new(Self {
                http: kube::Client::new(service, config.default_namespace),
                connections,
                in_flight: Semaphore::new(MOST_IN_FLIGHT),
                discovery: Discovery::default(),
                mirrors: Mirrors::default(),
                foreseen: Foreseen::default(),
            }))
        };
        tokio::task::spawn_blocking(build).await.map_err(|cause| Error::failed(cause.to_string()))?
    }
}

/// What an exec plugin printed to stdout may be a credential.
fn without_output(cause: kube::Error) -> Error {
    let cause = match cause {
        kube::Error::Auth(AuthError::AuthExecRun { cmd, out }) => {
            format!("{cmd} ended with {} {}", out.status, String::from_utf8_lossy(&out.stderr))
        }
        kube::Error::Auth(AuthError::AuthExecParse(_)) => {
            "its exec plugin printed no ExecCredential".to_owned()
        }
        cause => cause.to_string(),
    };
    Error::failed(format!("cannot use the kubeconfig's credentials: {}", cause.trim_end()))
}

pub(super) struct Request<'a> {
    method: Method,
    path: String,
    body: Option<(&'static str, &'a Value)>,
    /// Whether it does the same when it takes effect twice.
    pub repeatable: bool,
}

/// Leave to send anything but a GET.
#[derive(Clone, Copy)]
pub(super) enum Leave {
    DryRun,
    Write(Permit),
}

impl<'a> Request<'a> {
    pub fn get(path: impl Into<String>, query: &[(&str, Option<&str>)]) -> Self {
        let mut path = path.into();
        let mut encoded = url::form_urlencoded::Serializer::new(String::new());
        let query =
            encoded.extend_pairs(query.iter().filter_map(|(key, value)| Some((key, (*value)?)))).finish();
        if !query.is_empty() {
            path = format!("{path}?{query}");
        }
        Self { method: Method::GET, path, body: None, repeatable: true }
    }

    pub fn change(
        leave: Leave,
        method: Method,
        path: String,
        query: &[(&str, Option<&str>)],
        (content_type, body): (&'static str, &'a Value),
    ) -> Self {
        let dry_run = match leave {
            Leave::DryRun => Some("All"),
            Leave::Write(_permit) => None,
        };
        let query = [query, &[("dryRun", dry_run)]].concat();
        Self { method, body: Some((content_type, body)), ..Self::get(path, &query) }
    }

    fn concerns_secrets(&self) -> bool {
        self.path.starts_with("/api/v1/") && self.path.contains("/secrets")
    }
}

/// A cluster, as one call of a primitive sees it.
#[derive(Clone)]
pub struct Cluster {
    pub(super) client: Arc<Client>,
    pub(super) call: Call,
    limit: Option<(Instant, Seconds)>,
}

impl Cluster {
    pub(super) fn new(client: Arc<Client>, call: Call) -> Self {
        Self { client, call, limit: None }
    }

    /// The same cluster, on which retries and waits end this long from now.
    #[must_use]
    pub fn within(&self, timeout: Seconds) -> Self {
        Self { limit: Some((Instant::now() + timeout.0, timeout)), ..self.clone() }
    }

    pub(super) fn limit(&self) -> (Instant, Seconds) {
        self.limit.unwrap_or_else(|| (Instant::now() + PATIENCE.0, PATIENCE))
    }

    pub(super) fn time_left(&self) -> Seconds {
        Seconds(self.limit().0.saturating_duration_since(Instant::now()))
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.http.default_namespace()
    }

    pub(super) async fn json(&self, request: &Request<'_>) -> Result<Value, Failure> {
        serde_json::from_slice(&self.send(request).await?).map_err(|_| {
            let label = &self.client.connections.label;
            Failure::Lost(Error::failed(format!("{label} did not answer in JSON")))
        })
    }

    /// As [`json`](Self::json), with `None` for 404.
    pub(super) async fn found(&self, request: &Request<'_>) -> Result<Option<Value>, Failure> {
        match self.json(request).await {
            Err(failure) if failure.code() == Some(404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub(super) async fn send(&self, request: &Request<'_>) -> Result<Bytes, Failure> {
        let (deadline, _) = self.limit();
        let mut last_well = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let failure = match self.attempt(request).await {
                Err(failure) if failure.may_pass(request.repeatable) => failure,
                outcome => return outcome,
            };
            let now = Instant::now();
            let mut next = pause.mul_f64(0.5 + fastrand::f64() / 2.0);
            if let Failure::Answered(status) = &failure {
                if status.awaits_others() {
                    last_well = now;
                }
                next = next.max(status.retry_after.unwrap_or_default().min(LONGEST_ASKED_PAUSE));
            }
            // A kept connection may have died unnoticed, which says nothing about the server now.
            let was_stale = pause == FIRST_PAUSE && matches!(failure, Failure::Lost(_));
            if now >= deadline.min(last_well + PATIENCE.0) && !was_stale {
                return Err(failure);
            }
            self.call.status(format!("trying again: {failure}"));
            sleep_until(deadline.min(now + next)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn attempt(&self, request: &Request<'_>) -> Result<Bytes, Failure> {
        let _turn = self.client.in_flight.acquire().await;
        let limit = self.time_left().0.clamp(SHORTEST_ATTEMPT, LONGEST_ATTEMPT);
        let exchange = async { self.collect(self.open(request).await?).await };
        timeout(limit, exchange).await.unwrap_or_else(|_| {
            let label = &self.client.connections.label;
            Err(Failure::Lost(Error::unreachable(format!("{label} gave no answer in {} s", limit.as_secs()))))
        })
    }

    /// Sends once, and returns as soon as a successful answer begins.
    pub(super) async fn open(&self, request: &Request<'_>) -> Result<Response<Body>, Failure> {
        let mut builder = http::Request::builder()
            .method(&request.method)
            .uri(&request.path)
            .header(header::ACCEPT, "application/json, */*")
            .header(header::USER_AGENT, concat!("khost/", env!("CARGO_PKG_VERSION")))
            .extension(self.call.clone());
        let mut body = Body::empty();
        if let Some((content_type, content)) = request.body {
            builder = builder.header(header::CONTENT_TYPE, content_type);
            body = as_yaml_safe_json(content).into_bytes().into();
        }
        let built =
            builder.body(body).map_err(|cause| Failure::NotSent(Error::invalid(cause.to_string())))?;
        let response = self.client.http.send(built).await.map_err(|cause| match cause {
            kube::Error::Service(cause) => match cause.downcast::<Failure>() {
                Ok(failure) => *failure,
                Err(cause) => Failure::NotSent(match cause.downcast::<AuthError>() {
                    Ok(cause) => without_output(kube::Error::Auth(*cause)),
                    Err(cause) => Error::failed(cause.to_string()),
                }),
            },
            cause => Failure::NotSent(without_output(cause)),
        })?;
        if response.status().is_success() {
            return Ok(response);
        }
        let mut status = Status::read(response.status().as_u16(), &self.collect(response).await?);
        if request.concerns_secrets() {
            status.hide_secret_content(request.body.map(|(_, content)| content));
        }
        Err(Failure::Answered(status))
    }

    async fn collect(&self, response: Response<Body>) -> Result<Bytes, Failure> {
        response.into_body().collect_bytes().await.map_err(|cause| self.client.connections.lost(&cause))
    }
}

/// The server reads an applied object as YAML, which refuses or folds these characters unless they are escaped.
fn as_yaml_safe_json(value: &Value) -> String {
    let json = value.to_string();
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                safe.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => safe.push(character),
        }
    }
    safe
}
