//! The API's errors.

use serde_json::{Value, json};

use crate::faults::Failure;

pub type Result<T> = std::result::Result<T, ApiError>;

/// Error codes by HTTP status. The first of each is the one that a bare status stands for.
const CODES: &[(u16, &str)] = &[
    (400, "json_error"),
    (401, "unauthorized token_readonly"),
    (403, "forbidden maintenance resource_limit_exceeded"),
    (404, "not_found firewall_resource_not_found"),
    (405, "method_not_allowed"),
    (409, "conflict uniqueness_error"),
    (410, "deprecated_api_endpoint"),
    (412, "resource_unavailable primary_ip_version_mismatch source_port_already_used"),
    (
        422,
        "service_error invalid_input unsupported_error resource_in_use placement_error must_be_unassigned \
         primary_ip_assigned primary_ip_already_assigned primary_ip_datacenter_mismatch floating_ip_assigned \
         server_not_stopped server_has_ipv4 server_has_ipv6 server_is_load_balancer_target invalid_server_type \
         already_in_placement_group server_already_attached ip_not_available no_subnet_available networks_overlap \
         server_already_added incompatible_network_type firewall_already_applied private_net_only_server \
         firewall_managed_by_label_selector ip_not_owned load_balancer_not_attached_to_network \
         load_balancer_already_attached resolve_cloud_private_targets_error resolve_cloud_public_targets_error \
         target_already_defined targets_without_use_private_ip invalid_load_balancer_type \
         volume_already_attached no_space_left_in_location",
    ),
    (423, "locked protected"),
    (429, "rate_limit_exceeded"),
    (500, "server_error"),
    (502, "bad_gateway"),
    (503, "unavailable"),
    (504, "timeout"),
];

/// The HTTP status that goes with an error code.
pub fn status_of(code: &str) -> Option<u16> {
    CODES.iter().find(|(_, codes)| codes.split(' ').any(|known| known == code)).map(|(status, _)| *status)
}

#[derive(Debug, thiserror::Error)]
#[error("{message} ({code})")]
pub struct ApiError {
    pub status: u16,
    code: String,
    message: String,
    details: Option<Box<Value>>,
}

impl ApiError {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self {
            status: status_of(code).unwrap_or(500),
            code: code.into(),
            message: message.into(),
            details: None,
        }
    }

    fn detailed(self, details: Value) -> Self {
        Self { details: Some(details.into()), ..self }
    }

    pub fn invalid(field: &str, problem: impl ToString) -> Self {
        let problem = problem.to_string();
        let error = Self::new("invalid_input", format!("invalid input in field '{field}': {problem}"));
        error.detailed(json!({ "fields": [{ "name": field, "messages": [problem] }] }))
    }

    pub fn not_unique(field: &str) -> Self {
        let error = Self::new("uniqueness_error", format!("{field} is already used"));
        error.detailed(json!({ "fields": [{ "name": field }] }))
    }

    pub fn over_limit(limit: &str) -> Self {
        let error = Self::new("resource_limit_exceeded", format!("{} exceeded", limit.replace('_', " ")));
        error.detailed(json!({ "limits": [{ "name": limit }] }))
    }

    pub fn not_found(what: &str) -> Self {
        Self::new("not_found", format!("{what} not found"))
    }

    pub fn injected(failure: &Failure) -> Self {
        let usual = CODES.iter().find(|(status, _)| *status == failure.status);
        let usual = usual.and_then(|(_, codes)| codes.split(' ').next());
        match failure.code.as_deref().or(usual).unwrap_or("server_error") {
            "resource_limit_exceeded" => Self::over_limit("project_limit"),
            code => Self { status: failure.status, ..Self::new(code, "injected fault") },
        }
    }

    pub fn body(&self) -> Value {
        json!({ "error": { "code": self.code, "message": self.message, "details": self.details } })
    }
}

/// Fails with `code` unless `holds`.
pub fn require(holds: bool, code: &str, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(ApiError::new(code, message)) }
}

/// Fails with `invalid_input` on `field` unless `holds`.
pub fn valid(holds: bool, field: &str, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(ApiError::invalid(field, problem)) }
}

/// Fails with `resource_limit_exceeded` when `wanted` is more than `allowed`.
pub fn within(wanted: usize, allowed: usize, limit: &str) -> Result<()> {
    if wanted <= allowed { Ok(()) } else { Err(ApiError::over_limit(limit)) }
}
