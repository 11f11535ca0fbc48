//! Google's error replies.

use serde_json::{Value, json};

pub type Result<T = Value> = std::result::Result<T, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub body: Value,
}

impl Refusal {
    pub fn new(code: u16, status: &str, message: impl Into<String>) -> Self {
        Self { code, body: json!({ "error": { "code": code, "message": message.into(), "status": status } }) }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "INVALID_ARGUMENT", message)
    }

    pub fn precondition(message: impl Into<String>) -> Self {
        Self::new(400, "FAILED_PRECONDITION", message)
    }

    pub fn not_found(name: &str) -> Self {
        Self::new(404, "NOT_FOUND", format!("Resource '{name}' was not found"))
    }

    pub fn not_simulated(what: &str) -> Self {
        Self::new(501, "UNIMPLEMENTED", format!("the simulator does not model {what}"))
    }

    pub fn oauth(error: &str, description: &str) -> Self {
        Self { code: 400, body: json!({ "error": error, "error_description": description }) }
    }

    pub fn injected(code: u16) -> Self {
        let status = match code {
            400 => "INVALID_ARGUMENT",
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            409 => "ABORTED",
            429 => "RESOURCE_EXHAUSTED",
            503 => "UNAVAILABLE",
            _ => "INTERNAL",
        };
        Self::new(code, status, "injected failure")
    }

    pub fn with_detail(mut self, detail: Value) -> Self {
        self.body["error"]["details"] = json!([detail]);
        self
    }
}
