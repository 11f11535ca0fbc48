//! The one error type that crosses from primitives to scripts to the terminal.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// Arguments, parameters or script text are wrong, so trying again cannot help.
    Invalid,
    /// The outside world failed or said no.
    Failed,
    /// A peer could not be reached, which says nothing about its state.
    Unreachable,
    /// A wait reached its deadline.
    Timeout,
    /// A guard or the operator said no.
    Refused,
    /// The run was interrupted. Scripts cannot catch this.
    Cancelled,
    /// A plan met a value that only a real run can know. Scripts cannot catch this.
    Deferred,
}

/// A place in a script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    pub source: Arc<str>,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters. Lua does not report one.
    pub column: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub remedy: Option<String>,
    /// Where it happened, then the calls that led there.
    pub trace: Vec<Location>,
    /// Failures that happened side by side, such as those of parallel tasks.
    pub related: Vec<Error>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), remedy: None, trace: Vec::new(), related: Vec::new() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unreachable, message)
    }

    pub fn timeout(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Timeout, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// `what` names the work that a plan has to leave out.
    pub fn deferred(what: impl Into<String>) -> Self {
        Self::new(ErrorKind::Deferred, what)
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "interrupted").remedy("run the same command again to finish")
    }

    /// Reports every problem of one input together, or passes when there is none.
    pub fn unless_empty(subject: &str, problems: &[String]) -> Result<()> {
        match problems {
            [] => Ok(()),
            [only] => Err(Self::invalid(format!("{subject}: {only}"))),
            _ => Err(Self::invalid(format!(
                "{subject}: {} problems\n  - {}",
                problems.len(),
                problems.join("\n  - ")
            ))),
        }
    }

    /// Folds the failures of work that ran side by side into one error, or passes when there is none.
    pub fn gather(mut failures: Vec<Error>, out_of: usize) -> Result<()> {
        if let Some(index) = failures.iter().position(|error| error.kind == ErrorKind::Cancelled) {
            return Err(failures.swap_remove(index));
        }
        match failures.len() {
            0 => Ok(()),
            1 => Err(failures.remove(0)),
            count => {
                let first = failures[0].kind;
                let alike = failures.iter().all(|error| error.kind == first);
                let kind = if alike { first } else { ErrorKind::Failed };
                Err(Self {
                    related: failures,
                    ..Self::new(kind, format!("{count} of {out_of} tasks failed"))
                })
            }
        }
    }

    #[must_use]
    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.message = format!("{doing}: {}", self.message);
        self
    }

    /// Whether `try`, `pcall` and `retry` may handle it.
    pub fn is_catchable(&self) -> bool {
        !matches!(self.kind, ErrorKind::Cancelled | ErrorKind::Deferred)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)?;
        self.related.iter().try_for_each(|error| write!(out, "\n  - {error}"))
    }
}

impl std::error::Error for Error {}
