//! What a run did, or a plan would do.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Owned, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub action: Action,
    pub kind: String,
    pub name: String,
    /// What differs, in a few words. Never content, which may be secret.
    #[serde(skip)]
    pub detail: Option<String>,
}

impl Change {
    pub fn new(action: Action, kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self { action, kind: kind.into(), name: name.into(), detail: None }
    }

    pub fn create(kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self::new(Action::Create, kind, name)
    }

    pub fn update(kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self::new(Action::Update, kind, name)
    }

    pub fn delete(kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self::new(Action::Delete, kind, name)
    }

    /// What makes two changes the same one.
    pub fn key(&self) -> (Action, String, String) {
        (self.action, self.kind.clone(), self.name.clone())
    }

    #[must_use]
    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Action::Create => "create",
            Action::Update => "update",
            Action::Delete => "delete",
        };
        write!(out, "{verb} {} {}", self.kind, self.name)?;
        self.detail.iter().try_for_each(|detail| write!(out, " ({detail})"))
    }
}

/// What one billed thing costs a month, before tax.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Charge {
    /// The kind of thing, by which charges are grouped: `server cx23 in fsn1`.
    pub item: String,
    pub monthly: f64,
    pub currency: String,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub changes: Vec<Change>,
    /// Changes whose call failed or was interrupted, so they may or may not have taken effect.
    pub attempted: Vec<Change>,
    /// Work that a plan cannot look into before other changes are made.
    pub deferred: Vec<String>,
    /// By the name of the billed resource, so that one declared twice counts once.
    pub charges: BTreeMap<String, Charge>,
    pub outputs: serde_json::Map<String, Value>,
    /// Commands that the user is likely to want next.
    pub next_steps: Vec<String>,
    /// Owned, but no longer declared.
    pub surplus: Vec<Owned>,
    /// What the deployment has after a run that failed.
    pub existing: Vec<Owned>,
    /// Data that a removal left in place.
    pub kept: Vec<Owned>,
}
