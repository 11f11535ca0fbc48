//! The record of what clients asked for, and of what the simulator could only assume.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Delay;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    Hetzner,
    Ssh,
    Kube,
    Web,
    Talos,
    Google,
    /// What a node does by itself. Only faults that name it strike it, and it is not logged.
    Node,
}

impl Service {
    pub(crate) fn round_trip(self) -> Delay {
        match self {
            Service::Hetzner | Service::Google => Delay::ApiRoundTrip,
            Service::Ssh | Service::Node => Delay::SshRoundTrip,
            Service::Kube | Service::Talos => Delay::KubeRoundTrip,
            Service::Web => Delay::WebRoundTrip,
        }
    }
}

/// One request to one service: what faults match on, and an entry of the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub service: Service,
    /// The HTTP method, or for SSH the kind of request.
    pub method: String,
    /// The path, URL or command.
    pub target: String,
    pub write: bool,
    /// The name of the node concerned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Value>,
    /// The HTTP status or exit status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The fault that struck it, as it was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

impl Operation {
    pub fn new(service: Service, method: impl Into<String>, target: impl Into<String>, write: bool) -> Self {
        let (method, target) = (method.into(), target.into());
        Self {
            service,
            method,
            target,
            write,
            host: None,
            query: None,
            body: None,
            status: None,
            fault: None,
        }
    }

    pub fn on(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }
}

/// Remarks in the order made. Repeats are kept, so that each client can be told those of its own run.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Notes(Vec<String>);

impl Notes {
    pub fn add(&mut self, note: impl Into<String>) {
        self.0.push(note.into());
    }

    /// A position to pass to [`Notes::since`].
    pub fn mark(&self) -> usize {
        self.0.len()
    }

    /// The distinct notes made after `mark`.
    pub fn since(&self, mark: usize) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        self.0.iter().skip(mark).filter(|note| seen.insert(*note)).cloned().collect()
    }
}
