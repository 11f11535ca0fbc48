//! The services of a load balancer. A request is merged over the defaults, or over the service that it updates.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Id;
use super::error::{ApiError, Result, valid};
use super::request::Body;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Tcp,
    Http,
    Https,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    protocol: Protocol,
    pub listen_port: u16,
    pub destination_port: u16,
    proxyprotocol: bool,
    pub health_check: HealthCheck,
    #[serde(skip_serializing_if = "Option::is_none")]
    http: Option<Http>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HealthCheck {
    protocol: Protocol,
    pub port: u16,
    interval: u32,
    timeout: u32,
    retries: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    http: Option<HttpCheck>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpCheck {
    domain: Option<String>,
    path: String,
    response: String,
    status_codes: Vec<String>,
    tls: bool,
}

impl Default for HttpCheck {
    fn default() -> Self {
        let status_codes = vec!["2??".into(), "3??".into()];
        Self { domain: None, path: "/".into(), response: String::new(), status_codes, tls: false }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Http {
    cookie_name: String,
    cookie_lifetime: u32,
    timeout_idle: u32,
    certificates: Vec<Id>,
    redirect_http: bool,
    sticky_sessions: bool,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            cookie_name: "HCLBSTICKY".into(),
            cookie_lifetime: 300,
            timeout_idle: 50,
            certificates: Vec::new(),
            redirect_http: false,
            sticky_sessions: false,
        }
    }
}

impl Service {
    /// A service from a request, with the API's defaults for what that leaves out.
    pub fn new(body: Body) -> Result<Self> {
        let given = Value::Object(body.0);
        let (listen_port, destination_port, check) = match given["protocol"].as_str() {
            Some("http") => (json!(80), json!(80), "http"),
            Some("https") => (json!(443), json!(80), "http"),
            _ => (Value::Null, Value::Null, "tcp"),
        };
        let checked_port = given.get("destination_port").unwrap_or(&destination_port);
        let defaults = json!({
            "listen_port": listen_port, "destination_port": destination_port, "proxyprotocol": false,
            "health_check": { "protocol": check, "port": checked_port, "interval": 15, "timeout": 10, "retries": 3 },
        });
        Self::merged(defaults, &given)
    }

    pub fn updated(&self, body: Body) -> Result<Self> {
        Self::merged(json!(self), &Value::Object(body.0))
    }

    fn merged(mut base: Value, given: &Value) -> Result<Self> {
        json_patch::merge(&mut base, given);
        let mut service = Self::deserialize(base).map_err(|error| ApiError::invalid("service", error))?;
        service.http = (service.protocol != Protocol::Tcp).then(|| service.http.unwrap_or_default());
        let check = &mut service.health_check;
        check.http = (check.protocol == Protocol::Http).then(|| check.http.take().unwrap_or_default());
        valid(check.protocol != Protocol::Https, "health_check.protocol", "must be tcp or http")?;
        valid((3..=60).contains(&check.interval), "health_check.interval", "must be from 3 to 60")?;
        valid(
            (1..=check.interval).contains(&check.timeout),
            "health_check.timeout",
            "must be from 1 to the interval",
        )?;
        valid((1..=5).contains(&check.retries), "health_check.retries", "must be from 1 to 5")?;
        valid(
            ![service.listen_port, service.destination_port, check.port].contains(&0),
            "service",
            "has port 0",
        )?;
        Ok(service)
    }
}
