//! Release tags, and which of them can work together.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub tag: String,
    pub minor: u32,
}

impl Version {
    pub fn parse(tag: &str) -> Option<Self> {
        let minor = tag.strip_prefix("v1.")?.split('.').next()?.parse().ok()?;
        Some(Self { tag: tag.into(), minor })
    }

    /// A datastore moves up one minor version at a time, and never down.
    pub fn check_follows(&self, last: &Self) -> Result<(), String> {
        let fits = (last.minor..=last.minor + 1).contains(&self.minor);
        fits.then_some(()).ok_or_else(|| self.skew("a datastore last used by", last))
    }

    pub fn check_peer(&self, peer: &Self) -> Result<(), String> {
        (self.minor.abs_diff(peer.minor) <= 1).then_some(()).ok_or_else(|| self.skew("a server at", peer))
    }

    /// A kubelet is never newer than the API server, and at most three minor versions older.
    pub fn check_kubelet(&self, server: &Self) -> Result<(), String> {
        let fits = (self.minor..=self.minor + 3).contains(&server.minor);
        fits.then_some(()).ok_or_else(|| self.skew("an API server at", server))
    }

    fn skew(&self, what: &str, other: &Self) -> String {
        format!("unsupported version skew: {} cannot run with {what} {}", self.tag, other.tag)
    }
}
