//! What a simulator is started with. Options last as long as it serves; they are not saved with the world.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::hetzner::Kind;
use crate::{Fault, Latency};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub latency: Latency,
    pub faults: Vec<Fault>,
    /// The operator's address. Without it, any firewall rule for a port is taken to admit the operator.
    pub caller_ip: Option<Ipv4Addr>,
    /// Quotas of each Hetzner project, in place of the defaults.
    pub limits: BTreeMap<Kind, usize>,
    pub rate_budget: RateBudget,
    /// Pairs of server type and location that have no capacity.
    pub sold_out: Vec<(String, String)>,
    pub stubs: Vec<Stub>,
    /// Where the cloud's public addresses start, in place of 127.16.0.0, which no real machine can have.
    pub public_range: Option<Ipv4Addr>,
    /// Bodies that the web serves in place of its own, by URL.
    pub pages: BTreeMap<String, Vec<u8>>,
}

/// Hetzner's request budget for one project.
#[derive(Clone, Copy, Debug)]
pub struct RateBudget {
    /// The size of the bucket, and how many requests flow back into it in an hour.
    pub per_hour: NonZeroU32,
    pub start_empty: bool,
}

impl Default for RateBudget {
    fn default() -> Self {
        Self { per_hour: const { NonZeroU32::new(3600).unwrap() }, start_empty: false }
    }
}

/// The answer to a command that nodes do not model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stub {
    /// The command with its arguments, joined by spaces; `*` matches anything.
    pub command: String,
    /// The name of the node, as a pattern; any node when absent.
    pub host: Option<String>,
    pub stdout: String,
    pub stderr: String,
    pub status: u8,
}
