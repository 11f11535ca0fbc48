//! How a request or an operation fails, and how that is told.

use khost_host::{Error, ErrorKind, Value};
use serde::Deserialize;

/// `google.rpc.Status`. In a reply `code` is the HTTP status, and in an operation the gRPC code.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub code: u16,
    pub status: String,
    pub message: String,
    pub details: Vec<Value>,
}

#[derive(Debug)]
pub(super) enum Failure {
    Answered(Status),
    /// No usable answer, so a write may or may not have taken effect.
    Unanswered(Error),
}

impl Status {
    /// Reads the errors of the APIs and those of OAuth, and keeps the status of anything else.
    pub fn of_reply(code: u16, body: &Value) -> Self {
        let text = |key: &str| body[key].as_str().unwrap_or_default().to_owned();
        let oauth = |_| Self { status: text("error"), message: text("error_description"), ..Self::default() };
        Self { code, ..Self::deserialize(&body["error"]).unwrap_or_else(oauth) }
    }

    /// For a refusal because an API is not enabled, the project that it is not enabled in.
    pub fn disabled_in(&self) -> Option<&str> {
        let detail = self.details.iter().find(|detail| detail["reason"] == "SERVICE_DISABLED")?;
        Some(detail["metadata"]["consumer"].as_str().unwrap_or_default())
    }

    /// The message, then a line for each check or field that failed.
    pub fn explain(&self) -> String {
        let lines = self.details.iter().flat_map(|detail| {
            let violations = items(&detail["fieldViolations"]).iter().chain(items(&detail["violations"]));
            let violations = violations.map(|it| joined(it, &["field", "subject", "description"]));
            violations.chain(failed_checks(&detail["validationCheck"]))
        });
        with_lines(&self.message, lines)
    }
}

impl Failure {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Answered(status) => Some(status.code),
            Self::Unanswered(_) => None,
        }
    }

    pub fn may_pass(&self) -> bool {
        match self {
            Self::Answered(status) => matches!(status.code, 408 | 429 | 500 | 502..=504),
            Self::Unanswered(error) => error.kind == ErrorKind::Unreachable,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Unanswered(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = if failure.may_pass() { ErrorKind::Unreachable } else { ErrorKind::Failed };
        let status = match failure {
            Failure::Answered(status) => status,
            Failure::Unanswered(error) => return error,
        };
        let head = format!("Google answered {} {}", status.code, status.status);
        let error = Self::new(kind, format!("{}: {}", head.trim_end(), status.explain()));
        match status.code {
            401 => error.remedy("log in again; an access token given in a variable cannot be renewed"),
            403 if status.disabled_in().is_some() => {
                error.remedy("enable that API in the project named, which may be the quota project")
            }
            403 => error.remedy("check the project's id, and the roles that these credentials have in it"),
            _ => error,
        }
    }
}

/// Google leaves empty lists out.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Google leaves empty text out.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn joined(object: &Value, keys: &[&str]) -> String {
    let parts: Vec<&str> = keys.iter().filter_map(|key| object[key].as_str()).collect();
    parts.join(": ")
}

fn failed_checks(check: &Value) -> impl Iterator<Item = String> {
    items(&check["status"]["result"]).iter().map(|result| {
        let state = text(&result["state"]).trim_start_matches("STATE_").to_lowercase();
        format!("[{state}] {}", joined(result, &["category", "description", "reason", "details"]))
    })
}

fn with_lines(head: &str, lines: impl Iterator<Item = String>) -> String {
    lines.fold(head.to_owned(), |all, line| format!("{all}\n  - {line}"))
}

/// A cluster's or pool's state, with all that it says about its trouble.
pub(super) fn condition_of(live: &Value) -> String {
    let status = &live["status"];
    let unmet = items(&status["conditions"]).iter().filter(|it| it["state"] != "STATE_TRUE");
    let lines = status["errorMessage"].as_str().map(str::to_owned).into_iter();
    let lines = lines.chain(unmet.map(|it| joined(it, &["type", "reason", "message"])));
    with_lines(text(&live["state"]), lines.chain(failed_checks(&live["validationCheck"])))
}
