//! The one transport: credentials, the rate budget, retries and paging.

mod budget;
mod failure;
mod poller;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::try_join_all;
use http::Method;
use khost_host::{Env, Error, Permit, Result, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use url::Url;

use self::budget::{Budget, Priority, Reading};
pub use self::failure::{Class, Failure};
pub use self::poller::Action;
use self::poller::Poller;
use crate::net::Net;

const ENDPOINT: &str = "https://api.hetzner.cloud/v1";
pub const PAGE_SIZE: usize = 50;
/// Far more than a project holds. It bounds the work that a wrong page count can cause.
const MOST_PAGES: u64 = 2000;
const MOST_IN_FLIGHT: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a request that failed without a verdict is made.
pub const ATTEMPTS: u32 = 8;
/// How long it goes on being made once the API has worked, which rules out a wrong endpoint.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(2 * 60);
/// How long a lock, a conflict or an empty budget is waited out.
const BUSY_PATIENCE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    method: Method,
    /// Below the endpoint. It holds only fixed words and ids; users' text goes in the query or body.
    path: String,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
}

impl Request {
    fn new(method: Method, path: impl Into<String>, body: Option<Value>) -> Self {
        Self { method, path: path.into(), query: Vec::new(), body }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path, None)
    }

    pub fn delete(path: String) -> Self {
        Self::new(Method::DELETE, path, None)
    }

    pub fn put(path: String, body: impl Serialize) -> Self {
        Self::new(Method::PUT, path, Some(serde_json::json!(body)))
    }

    /// `()` sends no body.
    pub fn post(path: String, body: impl Serialize) -> Self {
        Self::new(Method::POST, path, Some(serde_json::json!(body)).filter(|body| !body.is_null()))
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} /{}", self.method, self.path)
    }
}

pub struct Api {
    env: Env,
    net: Arc<Net>,
    budget: Budget,
    in_flight: Semaphore,
    poller: Poller,
    has_worked: AtomicBool,
}

impl Api {
    pub fn new(env: &Env, net: Arc<Net>) -> Self {
        let in_flight = Semaphore::new(MOST_IN_FLIGHT);
        Self {
            env: env.clone(),
            net,
            budget: Budget::default(),
            in_flight,
            poller: Poller::default(),
            has_worked: AtomicBool::new(false),
        }
    }

    /// `HCLOUD_TOKEN`, whatever it holds.
    pub fn given_token(&self) -> Option<&str> {
        self.env.get("HCLOUD_TOKEN").map(str::trim).filter(|token| !token.is_empty())
    }

    pub fn token(&self) -> Result<&str> {
        let token = self.given_token().ok_or_else(|| {
            Error::invalid("HCLOUD_TOKEN is not set").remedy(
                "export a Read & Write token from the Hetzner Console (Security, API tokens), \
                 or rehearse with --sim",
            )
        })?;
        if token.chars().any(|c| !c.is_ascii_graphic() || "\"'".contains(c)) {
            return Err(Error::invalid(
                "HCLOUD_TOKEN is malformed: it holds a space, quote or unusual character",
            )
            .remedy("set it to the token alone: 64 letters and digits"));
        }
        Ok(token)
    }

    fn url(&self, path: &str) -> Result<Url> {
        let endpoint = self.env.get("HCLOUD_ENDPOINT").unwrap_or(ENDPOINT).trim().trim_end_matches('/');
        let url = Url::parse(&format!("{endpoint}/{path}")).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            Error::invalid("HCLOUD_ENDPOINT is not an HTTP URL").remedy(format!("write it like {ENDPOINT}"))
        })
    }

    pub async fn read(&self, request: &Request) -> Result<Value, Failure> {
        assert_eq!(request.method, Method::GET, "a write needs a permit");
        self.send(request, Priority::Normal).await
    }

    /// A POST whose outcome is uncertain is not repeated: the caller has to look at what it did.
    pub async fn write(&self, _: Permit, request: &Request) -> Result<Value, Failure> {
        self.send(request, Priority::Normal).await
    }

    /// Writes, and waits for the actions that this starts.
    pub async fn perform(self: &Arc<Self>, permit: Permit, request: &Request) -> Result<Value, Failure> {
        let reply = self.write(permit, request).await?;
        self.wait(Action::all_in(&reply)?).await?;
        Ok(reply)
    }

    /// Every page of a list. The key of its items is the last part of its path.
    pub async fn list<T: DeserializeOwned>(&self, request: Request) -> Result<Vec<T>, Failure> {
        let key = request.path.rsplit('/').next().unwrap_or_default();
        let page = async |number: u64| {
            let mut reply =
                self.read(&request.clone().with("page", number).with("per_page", PAGE_SIZE)).await?;
            let paging = &reply["meta"]["pagination"];
            let next = paging["next_page"].as_u64().filter(|next| *next > number);
            let rest = next.map(|next| next..=paging["last_page"].as_u64().unwrap_or(next).max(next));
            Ok::<_, Failure>((
                decode::<Vec<T>>(reply.get_mut(key).map(Value::take).unwrap_or_default())?,
                rest,
            ))
        };
        let (mut items, mut rest) = page(1).await?;
        while let Some(numbers) = rest.take() {
            if *numbers.end() > MOST_PAGES {
                return Err(
                    Error::failed(format!("Hetzner lists more than {MOST_PAGES} pages of {key}")).into()
                );
            }
            for (more, after) in try_join_all(numbers.map(&page)).await? {
                items.extend(more);
                rest = after;
            }
        }
        Ok(items)
    }

    async fn send(&self, request: &Request, priority: Priority) -> Result<Value, Failure> {
        let (mut attempts, mut mishaps, mut busy_since, mut down_since) = (0, 0, None, None);
        loop {
            let failure = match self.send_once(request, priority).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let in_use = request.method == Method::DELETE && failure.is("resource_in_use");
            let again = match if in_use { Class::Busy } else { failure.class } {
                Class::Final => false,
                Class::Uncertain if request.method == Method::POST => false,
                Class::Busy => busy_since.get_or_insert_with(Instant::now).elapsed() < BUSY_PATIENCE,
                Class::Unsent | Class::Uncertain => {
                    mishaps += 1;
                    let outage = down_since.get_or_insert_with(Instant::now).elapsed();
                    mishaps < ATTEMPTS || self.has_worked.load(Ordering::Relaxed) && outage < OUTAGE_PATIENCE
                }
            };
            if !again {
                return Err(failure);
            }
            back_off(attempts).await;
            attempts += 1;
        }
    }

    async fn send_once(&self, request: &Request, priority: Priority) -> Result<Value, Failure> {
        let client = self.net.http_client()?;
        let mut http = client.request(request.method.clone(), self.url(&request.path)?);
        http = http.bearer_auth(self.token()?).query(&request.query).timeout(REQUEST_TIMEOUT);
        if let Some(body) = &request.body {
            http = http.json(body);
        }
        let _slot = self.in_flight.acquire().await;
        let ticket = self.budget.ticket(priority).await;
        let unanswered = |cause| Failure::unanswered(&request.to_string(), cause);
        let response = http.send().await.map_err(unanswered)?;
        if let Some(reading) = Reading::of(response.headers()) {
            ticket.settle(reading);
        }
        let status = response.status();
        let correlation = response.headers().get("x-correlation-id").cloned();
        let bytes = response.bytes().await.map_err(unanswered)?;
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if !status.is_success() {
            let correlation = correlation.as_ref().and_then(|id| id.to_str().ok());
            return Err(Failure::refused(&request.to_string(), status.as_u16(), &body, correlation));
        }
        if !body.is_object() && request.method != Method::DELETE {
            let error = Error::failed(format!("the reply to {request} is not from the Hetzner Cloud API"));
            return Err(error.remedy("check HCLOUD_ENDPOINT, and any proxy in between").into());
        }
        self.has_worked.store(true, Ordering::Relaxed);
        Ok(body)
    }
}

/// Pauses after a failed attempt, counted from 0. The jitter keeps a crowd from returning in step.
pub async fn back_off(attempt: u32) {
    let pause = Duration::from_millis(100 << attempt.min(6));
    sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
}

/// Reads a reply in which any field may be null, which then counts as left out.
pub fn decode<T: DeserializeOwned>(mut reply: Value) -> Result<T> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            Value::Object(map) => map.retain(|_, item| {
                drop_nulls(item);
                !item.is_null()
            }),
            _ => {}
        }
    }
    drop_nulls(&mut reply);
    serde_json::from_value(reply).map_err(|cause| {
        Error::failed(format!("cannot read Hetzner's reply: {cause}")).remedy("a newer khost may read it")
    })
}
