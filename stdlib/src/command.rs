//! A command that a script gives, for a host or for this machine.

use khost_host::{Call, Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::quote::shell_quote;

/// A shorter secret may be an ordinary word too.
const SHORTEST_SECRET: usize = 12;
/// Linux passes on no longer argument, and a whole command reaches the login shell as one.
const LONGEST_COMMAND: usize = 100_000;
const LONGEST_LABEL: usize = 60;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Command {
    Script(String),
    Argv(Vec<String>),
}

impl Command {
    pub fn line(&self) -> String {
        match self {
            Self::Script(text) => text.clone(),
            Self::Argv(words) => shell_quote(words),
        }
    }

    pub fn argv(&self) -> Vec<String> {
        match self {
            Self::Script(text) => ["sh", "-c", text].map(Into::into).into(),
            Self::Argv(words) => words.clone(),
        }
    }

    /// The start of it, on one line and with secrets masked.
    pub fn label(&self, call: &Call) -> String {
        let line = call.redactor().text(&self.line()).split_whitespace().collect::<Vec<_>>().join(" ");
        match line.char_indices().nth(LONGEST_LABEL) {
            Some((end, _)) => format!("{}...", &line[..end]),
            None => line,
        }
    }

    /// Refuses what cannot be a command line, which every user of the host can read.
    pub fn check(&self, call: &Call) -> Result<()> {
        let (line, redactor) = (self.line(), call.redactor());
        let holds_secret = match self {
            Self::Script(text) => redactor.holds_secret(text, SHORTEST_SECRET),
            Self::Argv(words) => words.iter().any(|word| redactor.holds_secret(word, SHORTEST_SECRET)),
        };
        if line.trim().is_empty() {
            Err(Error::invalid("the command is empty"))
        } else if holds_secret {
            Err(Error::refused("the command holds a secret, which every user of the host could read")
                .remedy("pass it by `env` or `stdin`, or in a file"))
        } else if shell_quote([line]).len() > LONGEST_COMMAND {
            Err(Error::invalid(format!("the command is longer than the limit of {LONGEST_COMMAND} bytes"))
                .remedy("pass the bulk of it by `stdin`"))
        } else {
            Ok(())
        }
    }
}
