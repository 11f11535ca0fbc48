//! Fetching text over HTTP, and learning the operator's address.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use khost_host::files::{self, MAX_TEXT_BYTES};
use khost_host::{Call, Error, ErrorKind, Primitive, Registry, Result, Seconds};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Nothing;
use crate::common::yes;
use crate::net::{Net, describe};

const FETCH_TIMEOUT: Seconds = Seconds::new(60);
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];
const ECHO_SERVICES: [&str; 3] =
    ["https://ip.hetzner.com", "https://ipv4.icanhazip.com", "https://api.ipify.org"];
const ECHO_TIMEOUT: Seconds = Seconds::new(10);

#[derive(Deserialize, JsonSchema)]
struct HttpGet {
    /// An http or https URL.
    url: String,
    /// Request headers.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// How long one attempt may take.
    #[serde(default = "Seconds::of::<60>")]
    timeout: Seconds,
    /// Whether a status outside 200-299 is an error. Without this, only one attempt is made.
    #[serde(default = "yes")]
    check: bool,
}

#[derive(Serialize, JsonSchema)]
struct Reply {
    /// The HTTP status.
    status: u16,
    /// The body, which must be text.
    body: String,
}

pub(super) fn register(registry: &mut Registry, net: &Arc<Net>) {
    registry.add(
        Primitive::read(
            "http_get",
            "Fetches a URL, following redirects and trying again after a passing failure.",
        )
        .positional(&["url"])
        .example(r#"http_get("https://example.com/", #{ timeout: 10 }).status"#)
        .runs_with(net, http_get),
    );
    registry.add(
        Primitive::read(
            "public_ip",
            "The IPv4 address that the internet sees this machine's HTTPS requests come from.",
        )
        .example("public_ip()")
        .runs_with(net, |net, _, Nothing {}| async move { public_ip(&net).await }),
    );
}

/// The text at a URL. Passing failures are retried, and a status outside 200-299 is an error.
pub async fn fetch_text(net: &Net, url: &str) -> Result<String> {
    Ok(Get::new(net.http_client()?, url, FETCH_TIMEOUT)?.until_success().await?.body)
}

async fn http_get(net: Arc<Net>, _: Call, input: HttpGet) -> Result<Reply> {
    let mut get = Get::new(net.http_client()?, &input.url, input.timeout)?;
    for (name, value) in &input.headers {
        let (Ok(header), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.trim()))
        else {
            return Err(Error::invalid(format!(
                "http_get: the header {name:?} holds a character that HTTP forbids"
            )));
        };
        get.headers.insert(header, value);
    }
    if input.check { get.until_success().await } else { get.once(false).await }
}

async fn public_ip(net: &Net) -> Result<Ipv4Addr> {
    let client = net.ipv4_http_client()?;
    let mut failures = Vec::new();
    for service in ECHO_SERVICES {
        let get = Get::new(client.clone(), service, ECHO_TIMEOUT)?;
        let answer = get.once(true).await.and_then(|reply| get.successful(reply)).and_then(|reply| {
            caller_address(&reply.body)
                .ok_or_else(|| get.error(ErrorKind::Failed, "the answer is not an IPv4 address"))
        });
        match answer {
            Ok(address) => return Ok(address),
            Err(error) => failures.push(error),
        }
    }
    let error = Error::unreachable("cannot learn this machine's public IPv4 address");
    Err(Error { related: failures, ..error }.remedy("check the connection, or give the address yourself"))
}

fn caller_address(answer: &str) -> Option<Ipv4Addr> {
    let address: Ipv4Addr = answer.trim().parse().ok()?;
    (!address.is_unspecified() && !address.is_multicast() && !address.is_broadcast()).then_some(address)
}

struct Get {
    client: Client,
    url: Url,
    headers: HeaderMap,
    timeout: Seconds,
}

impl Get {
    fn new(client: Client, url: &str, timeout: Seconds) -> Result<Self> {
        match Url::parse(url) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => {
                Ok(Self { client, url, headers: HeaderMap::new(), timeout })
            }
            Ok(_) => Err(Error::invalid("a URL must start with https:// or http://")),
            Err(cause) => {
                Err(Error::invalid(format!("not a URL: {cause}")).remedy("write it as https://host/path"))
            }
        }
    }

    async fn until_success(&self) -> Result<Reply> {
        let mut outcome = self.once(true).await;
        for pause in RETRY_PAUSES {
            let may_pass = match &outcome {
                Ok(reply) => matches!(reply.status, 408 | 429 | 500..),
                Err(error) => error.kind == ErrorKind::Unreachable,
            };
            if may_pass {
                tokio::time::sleep(pause).await;
                outcome = self.once(true).await;
            }
        }
        self.successful(outcome?)
    }

    fn successful(&self, reply: Reply) -> Result<Reply> {
        match StatusCode::from_u16(reply.status) {
            Ok(status) if !status.is_success() => {
                Err(self.error(ErrorKind::Failed, format!("the server answered {status}")))
            }
            _ => Ok(reply),
        }
    }

    async fn once(&self, skip_error_page: bool) -> Result<Reply> {
        let broken = |cause: reqwest::Error| match cause.is_timeout() {
            true => self.error(ErrorKind::Timeout, format!("timed out (the limit is {})", self.timeout)),
            false if cause.is_redirect() => self.error(ErrorKind::Failed, describe(cause)),
            false => self.error(ErrorKind::Unreachable, describe(cause)),
        };
        let request = self.client.get(self.url.clone()).headers(self.headers.clone()).timeout(self.timeout.0);
        let mut response = request.send().await.map_err(broken)?;
        if self.url.scheme() == "https" && response.url().scheme() != "https" {
            return Err(self.error(
                ErrorKind::Refused,
                "it redirects to plain HTTP, where anyone could alter the answer",
            ));
        }
        let mut bytes = Vec::new();
        let wanted = response.status().is_success() || !skip_error_page;
        while wanted && let Some(chunk) = response.chunk().await.map_err(broken)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() as u64 > MAX_TEXT_BYTES {
                let limit = MAX_TEXT_BYTES >> 20;
                return Err(
                    self.error(ErrorKind::Invalid, format!("the body is over the limit of {limit} MiB"))
                );
            }
        }
        let body = files::decode(&bytes).map_err(|error| self.error(error.kind, error))?;
        Ok(Reply { status: response.status().as_u16(), body })
    }

    /// Shows the URL without its login and query, which may be credentials.
    fn error(&self, kind: ErrorKind, cause: impl std::fmt::Display) -> Error {
        let site = self.url.origin().ascii_serialization();
        Error::new(kind, format!("cannot fetch {site}{}: {cause}", self.url.path()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_usable_ipv4_address_is_believed() {
        assert_eq!(caller_address("198.51.100.24\n"), Some(Ipv4Addr::new(198, 51, 100, 24)));
        for answer in ["2001:db8::1", "<html>Log in</html>", "0.0.0.0", "198.51.100.24/0", ""] {
            assert_eq!(caller_address(answer), None);
        }
    }
}
