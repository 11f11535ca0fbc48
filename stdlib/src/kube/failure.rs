//! How a request can fail, and whether trying again may help.

use std::sync::LazyLock;
use std::time::Duration;

use khost_host::{Error, ErrorKind, Redactor, Value};
use regex::Regex;

/// The API server answers 500 to these, though it is the request that is wrong.
const BAD_REQUESTS: [&str; 3] = [
    "failed to create typed patch object",
    "failed to convert new object",
    "more than one PodDisruptionBudget",
];
const LONGEST_PLAIN_BODY: usize = 2000;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    NotSent(Error),
    /// The request may or may not have taken effect.
    #[error("{0}")]
    Lost(Error),
    #[error("{}", .0.message)]
    Answered(Status),
}

#[derive(Debug)]
pub(super) struct Status {
    pub code: u16,
    pub message: String,
    pub retry_after: Option<Duration>,
    pub by_budget: bool,
}

impl Status {
    pub fn read(code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let mut message = match status["message"].as_str() {
            Some(message) => message.to_owned(),
            None => {
                let body = String::from_utf8_lossy(&body[..body.len().min(LONGEST_PLAIN_BODY)]);
                let lines: Vec<_> = body.lines().filter(|line| !line.starts_with("[+]")).collect();
                format!("HTTP {code} {}", lines.join("; ")).trim_end().to_owned()
            }
        };
        let causes = status["details"]["causes"].as_array().into_iter().flatten();
        let budget = causes.into_iter().find(|cause| cause["reason"] == "DisruptionBudget");
        if let Some(detail) = budget.and_then(|cause| cause["message"].as_str()) {
            message = format!("{message} {detail}");
        }
        let retry_after = status["details"]["retryAfterSeconds"].as_u64().map(Duration::from_secs);
        Self { code, message, retry_after, by_budget: budget.is_some() }
    }

    /// Servers quote what they refuse, and at times the whole live object.
    pub fn hide_secret_content(&mut self, sent: Option<&Value>) {
        static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(Invalid value: |got )("(?:[^"\\]|\\.)*"|[^\s{\[]*[{\[].*|[^\s:]+)"#)
                .expect("a valid pattern")
        });
        let redactor = Redactor::default();
        for key in ["data", "stringData"] {
            let values = sent.and_then(|sent| sent[key].as_object()).into_iter().flat_map(|map| map.values());
            for text in values.filter_map(Value::as_str) {
                redactor.add(text);
                let decoded = data_encoding::BASE64.decode(text.as_bytes()).unwrap_or_default();
                redactor.add(&String::from_utf8_lossy(&decoded));
            }
        }
        self.message = redactor.text(&QUOTED.replace_all(&self.message, "$1[secret]"));
    }

    fn is_bad_request(&self) -> bool {
        matches!(self.code, 400 | 413 | 422) || BAD_REQUESTS.iter().any(|text| self.message.contains(text))
    }

    /// Whether the server is well, and waits for something in the cluster that takes as long as it takes.
    pub fn awaits_others(&self) -> bool {
        self.code == 429 || self.message.contains("webhook") || self.lacks_service_account()
    }

    /// A controller makes the account a moment after its namespace.
    fn lacks_service_account(&self) -> bool {
        self.code == 403 && self.message.contains("serviceaccount \"default\" not found")
    }
}

impl Failure {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Answered(status) => Some(status.code),
            _ => None,
        }
    }

    /// `repeatable` says whether the request does the same when it takes effect twice.
    pub fn may_pass(&self, repeatable: bool) -> bool {
        match self {
            Self::NotSent(error) => error.kind == ErrorKind::Unreachable,
            Self::Lost(_) => repeatable,
            Self::Answered(status) if status.is_bad_request() => false,
            Self::Answered(status) => {
                status.code == 429 || status.lacks_service_account() || (repeatable && status.code >= 500)
            }
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotSent(error) | Failure::Lost(error) => error,
            Failure::Answered(status) if status.is_bad_request() => Self::invalid(status.message),
            Failure::Answered(status) if status.by_budget => Self::timeout(status.message)
                .remedy("add replicas that can run elsewhere, or relax that PodDisruptionBudget"),
            Failure::Answered(Status { code: 401, .. }) => {
                Self::failed("the Kubernetes API does not accept the kubeconfig's credentials")
                    .remedy("they may have expired, or belong to another cluster")
            }
            Failure::Answered(status) => Self::failed(status.message),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(code: u16, message: &str) -> Status {
        Status::read(code, json!({ "message": message }).to_string().as_bytes())
    }

    #[test]
    fn only_passing_trouble_is_tried_again() {
        for (code, message, repeatable, expected) in [
            (500, "etcdserver: leader changed", true, true),
            (500, "etcdserver: request timed out", false, false),
            (500, "Internal error occurred: failed calling webhook \"a\": connection refused", true, true),
            (429, "too many requests", false, true),
            (500, "failed to create typed patch object: .dat: field not declared in schema", true, false),
            (403, "admission webhook \"a\" denied the request", true, false),
        ] {
            assert_eq!(Failure::Answered(status(code, message)).may_pass(repeatable), expected, "{message}");
        }
    }

    #[test]
    fn secret_content_is_taken_out_of_a_refusal() {
        for message in [
            r#"patch: Invalid value: "{\"data\":{\"live\":\"hunter2\"}}": strict decoding error"#,
            r#"patch: Invalid value: {"data":{"live":"hunter2"}}: strict decoding error"#,
            ".data.a: expected string, got &value.valueUnstructured{Value:[]interface {}{\"hunter2\"}}",
            "denied: swordfish is too weak",
        ] {
            let mut status = status(422, message);
            status.hide_secret_content(Some(&json!({ "data": { "a": "c3dvcmRmaXNo" } })));
            assert!(
                !status.message.contains("hunter2") && !status.message.contains("swordfish"),
                "{status:?}"
            );
        }
    }
}
