//! What a run tells, and asks, the person behind it.

use crate::{Change, Result};

pub type SpanId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    /// A named `step` of a script.
    Step,
    /// A call of a primitive that is not pure.
    Call,
}

/// Secrets are already masked in every event.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Started {
        span: SpanId,
        parent: Option<SpanId>,
        kind: SpanKind,
        title: String,
    },
    /// What a call is busy with.
    Status {
        span: SpanId,
        text: String,
    },
    Ended {
        span: SpanId,
        ok: bool,
    },
    /// A change was made or, in a plan, found.
    Changed(Change),
    /// A script's `print`.
    Print(String),
    Log(String),
    Warning(String),
}

/// Questions block, so the dispatcher asks them off the async threads, and one at a time.
pub trait Frontend: Send + Sync {
    fn event(&self, event: Event);

    /// Passes when the operator agrees to these changes.
    fn confirm(&self, changes: &[Change]) -> Result<()>;

    /// A passphrase or password, or nothing when nobody is there to type one.
    fn ask_secret(&self, prompt: &str) -> Option<String>;
}
