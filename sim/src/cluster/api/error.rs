//! Refusals, in the form of Kubernetes' `Status` object.

use serde_json::{Value, json};

use crate::cluster::store::Key;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: u16,
    reason: &'static str,
    message: String,
    details: Value,
}

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

impl ApiError {
    /// An error with the usual reason for its code.
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "InternalError",
        };
        Self { code, reason, message: message.into(), details: json!({}) }
    }

    pub fn no_such_path() -> Self {
        Self::new(404, "the server could not find the requested resource")
    }

    pub fn not_found(key: &Key) -> Self {
        Self::about(404, key, "not found")
    }

    pub fn already_exists(key: &Key) -> Self {
        Self { reason: "AlreadyExists", ..Self::about(409, key, "already exists") }
    }

    /// `RESOURCE "NAME" complaint`.
    pub fn about(code: u16, key: &Key, complaint: &str) -> Self {
        let (kind, group) = key.resource().split_once('.').unwrap_or((key.resource(), ""));
        let error = Self::new(code, format!("{} {:?} {complaint}", key.resource(), key.name()));
        Self { details: json!({ "name": key.name(), "group": group, "kind": kind }), ..error }
    }

    pub fn conflict(key: &Key, why: &str) -> Self {
        Self::new(409, format!("Operation cannot be fulfilled on {} {:?}: {why}", key.resource(), key.name()))
    }

    pub fn with_cause(self, reason: &str, message: &str) -> Self {
        Self { details: json!({ "causes": [{ "reason": reason, "message": message }] }), ..self }
    }

    pub fn status(&self) -> Value {
        json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "reason": self.reason, "details": self.details, "code": self.code,
        })
    }
}

pub fn success() -> Value {
    json!({ "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success" })
}
