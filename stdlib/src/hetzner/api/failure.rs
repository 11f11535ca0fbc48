//! Why a request or an action failed, and what may be done about it.

use khost_host::{Error, ErrorKind, Value};

/// The code of a failure that Hetzner did not name.
const UNNAMED: &str = "";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The request never left.
    Unsent,
    /// Turned away for now, with nothing changed.
    Busy,
    /// It may or may not have taken effect.
    Uncertain,
    Final,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub class: Class,
    pub code: String,
    error: Box<Error>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { class: Class::Final, code: UNNAMED.to_owned(), error: Box::new(error) }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        *failure.error
    }
}

impl Failure {
    /// A request that got no reply.
    pub fn unanswered(request: &str, cause: reqwest::Error) -> Self {
        let class = if cause.is_connect() { Class::Unsent } else { Class::Uncertain };
        let message = format!("no answer from Hetzner to {request}: {}", crate::net::describe(cause));
        let error = Error::unreachable(message).remedy("check the network, and HCLOUD_ENDPOINT if it is set");
        Self { class, ..error.into() }
    }

    /// `body` is null when a gateway answered in place of the API.
    pub fn refused(request: &str, status: u16, body: &Value, correlation: Option<&str>) -> Self {
        let code = body["error"]["code"].as_str().unwrap_or(UNNAMED);
        let class = match (status, code) {
            (429, _) | (_, "conflict" | "locked") => Class::Busy,
            (408 | 500.., _) | (_, "service_error") => Class::Uncertain,
            _ => Class::Final,
        };
        let trace = correlation.map(|id| format!(", correlation id {id}")).unwrap_or_default();
        let message =
            format!("Hetzner refused {request}: {} (HTTP {status}{trace})", explain(&body["error"]));
        Self { class, ..Self::named(code, message) }
    }

    /// An action that ended in `error`.
    pub fn of_action(command: &str, id: i64, error: &Value) -> Self {
        let message = format!("Hetzner's action {command} (id {id}) failed: {}", explain(error));
        Self::named(error["code"].as_str().unwrap_or(UNNAMED), message)
    }

    fn named(code: &str, message: String) -> Self {
        let (kind, remedy) = match code {
            "unauthorized" => (
                ErrorKind::Invalid,
                "HCLOUD_TOKEN is wrong or revoked; a token has 64 characters, and is made in the Hetzner \
                 Console under Security, API tokens",
            ),
            "token_readonly" => (
                ErrorKind::Invalid,
                "HCLOUD_TOKEN is read-only, which is enough for a plan; use a Read & Write token",
            ),
            "resource_limit_exceeded" => (
                ErrorKind::Refused,
                "raise the limit in the Hetzner Console under Limits, then run the same command again",
            ),
            "invalid_input" => (ErrorKind::Invalid, "correct the value that Hetzner names"),
            "protected" => (ErrorKind::Refused, "run the script with `protect` set to false first"),
            _ => (ErrorKind::Failed, "running the same command again goes on from here"),
        };
        Self { code: code.to_owned(), ..Error::new(kind, message).remedy(remedy).into() }
    }

    pub fn is(&self, code: &str) -> bool {
        self.code == code
    }

    pub fn lacks_capacity(&self) -> bool {
        self.is("resource_unavailable") || self.is("placement_error")
    }
}

/// Hetzner's message and code, with the fields and limits that its details name.
fn explain(error: &Value) -> String {
    let Some(code) = error["code"].as_str() else { return "no reason given".to_owned() };
    let mut text = format!("{} [{code}]", error["message"].as_str().unwrap_or_default());
    for (list, noun) in [("fields", "field"), ("limits", "limit")] {
        for item in error["details"][list].as_array().into_iter().flatten() {
            text += &format!(", {noun} {}", item["name"].as_str().unwrap_or_default());
            for message in item["messages"].as_array().into_iter().flatten().filter_map(Value::as_str) {
                text += &format!(": {message}");
            }
        }
    }
    text
}
