//! Authenticated requests to Google's APIs.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use khost_host::{Env, Error, ErrorKind, Permit, Result, Value};
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Method, RequestBuilder};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::credentials::Credentials;
use super::failure::{Failure, Status};
use super::tokens::{self, Token};
use crate::net::{Net, describe};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);
const TOKEN_MARGIN: Duration = Duration::from_secs(120);
const MOST_RETRIES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const ENABLING: Duration = Duration::from_secs(300);

pub(super) struct Transport {
    env: Env,
    pub net: Arc<Net>,
    credentials: OnceLock<Result<Credentials>>,
    /// Locked during a renewal, so that parallel calls share one.
    token: Mutex<Option<Token>>,
}

pub(super) struct Request {
    method: Method,
    url: String,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
}

impl Request {
    pub fn new(method: Method, url: String) -> Self {
        Self { method, url, query: Vec::new(), body: None }
    }

    pub fn get(url: String) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.query.push((name, value.into()));
        self
    }

    pub fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }
}

/// Growing pauses between a bounded number of attempts.
#[derive(Default)]
pub(super) struct Retries {
    made: u32,
    lagging_since: Option<Instant>,
}

impl Retries {
    /// Pauses, or says that no attempt is left.
    pub async fn again(&mut self) -> bool {
        if self.made == MOST_RETRIES {
            return false;
        }
        tokio::time::sleep((FIRST_PAUSE * 2_u32.pow(self.made)).mul_f64(0.75 + fastrand::f64() / 2.0)).await;
        self.made += 1;
        true
    }

    /// As [`again`](Self::again), for as long as the enabling of a service may take to end or to be felt.
    pub async fn again_while_enabling(&mut self) -> bool {
        let waited = self.lagging_since.get_or_insert_with(Instant::now).elapsed();
        if waited >= ENABLING {
            return false;
        }
        tokio::time::sleep(FIRST_PAUSE + waited / 5).await;
        true
    }
}

impl Transport {
    pub fn new(env: &Env, net: &Arc<Net>) -> Self {
        Self { env: env.clone(), net: net.clone(), credentials: OnceLock::new(), token: Mutex::default() }
    }

    pub fn credentials(&self) -> Result<&Credentials> {
        self.credentials.get_or_init(|| Credentials::find(&self.env)).as_ref().map_err(Clone::clone)
    }

    /// The kept token if it lasts for `needed` and is not the `rejected` one, or else a new one.
    async fn token(&self, needed: Duration, rejected: Option<&str>) -> Result<String> {
        let mut kept = self.token.lock().await;
        if let Some(token) = kept.as_ref().filter(|it| it.lasts(needed) && rejected != Some(&it.text)) {
            return Ok(token.text.clone());
        }
        let token = tokens::fetch(&self.net.http_client()?, self.credentials()?).await?;
        Ok(kept.insert(token).text.clone())
    }

    /// A token for use elsewhere, which is asked for again after a passing failure.
    pub async fn lasting_token(&self, needed: Duration) -> Result<String> {
        let mut retries = Retries::default();
        loop {
            match self.token(needed, None).await {
                Err(error) if error.kind == ErrorKind::Unreachable && retries.again().await => {}
                outcome => return outcome,
            }
        }
    }

    /// For a request that changes nothing, which is tried again after a passing failure.
    pub async fn read(&self, request: &Request) -> Result<Value, Failure> {
        let mut retries = Retries::default();
        loop {
            match self.send(request).await {
                Err(failure) if failure.may_pass() && retries.again().await => {}
                outcome => return outcome,
            }
        }
    }

    /// Sends once. These APIs take no request id, so the caller must look before it sends again.
    pub async fn write(&self, _: Permit, request: &Request) -> Result<Value, Failure> {
        self.send(request).await
    }

    async fn send(&self, request: &Request) -> Result<Value, Failure> {
        let token = self.token(TOKEN_MARGIN, None).await?;
        match exchange(self.build(request, &token)?).await {
            Err(failure) if failure.code() == Some(401) => {
                exchange(self.build(request, &self.token(TOKEN_MARGIN, Some(&token)).await?)?).await
            }
            outcome => outcome,
        }
    }

    fn build(&self, request: &Request, token: &str) -> Result<RequestBuilder> {
        let builder = self.net.http_client()?.request(request.method.clone(), &request.url);
        let mut builder = builder.query(&request.query).bearer_auth(token);
        let payer = self.env.get("GOOGLE_CLOUD_QUOTA_PROJECT").or(self.credentials()?.quota_project());
        if let Some(project) = payer {
            builder = builder.header("x-goog-user-project", project);
        }
        Ok(match &request.body {
            Some(body) => builder.json(body),
            // Google's front end answers 411 to a POST that states no length.
            None if request.method == Method::POST => builder.header(CONTENT_LENGTH, 0),
            None => builder,
        })
    }
}

pub(super) async fn exchange_text(request: RequestBuilder) -> Result<String, Failure> {
    let (client, request) = request.timeout(REQUEST_TIMEOUT).build_split();
    let request = request.map_err(|cause| {
        Error::invalid(format!("the Google credentials hold an unusable URL or token: {}", describe(cause)))
    })?;
    let host = request.url().host_str().unwrap_or_default().to_owned();
    let lost = |cause| Error::unreachable(format!("no answer from {host}: {}", describe(cause)));
    let response = client.execute(request).await.map_err(lost)?;
    let status = response.status();
    let body = response.text().await.map_err(lost)?;
    if status.is_success() {
        return Ok(body);
    }
    Err(Failure::Answered(Status::of_reply(
        status.as_u16(),
        &serde_json::from_str(&body).unwrap_or_default(),
    )))
}

pub(super) async fn exchange(request: RequestBuilder) -> Result<Value, Failure> {
    let reply = serde_json::from_str(&exchange_text(request).await?).ok().filter(Value::is_object);
    Ok(reply.ok_or_else(|| Error::failed("Google's answer is not a JSON object"))?)
}
