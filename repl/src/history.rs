//! History without secrets.
//!
//! The file is written when the session ends, since text may be known as a secret only after it was typed.

use std::path::PathBuf;

use khost_engines::Language;
use khost_host::syntax::{Token, TokenKind, code_tokens};
use khost_host::{Error, Redactor, Result, files};
use rustyline::Config;
use rustyline::history::{FileHistory, History};

use crate::Options;

pub const MOST_ENTRIES: usize = 2000;

pub struct Recall {
    file: Option<PathBuf>,
    language: Language,
    config: Config,
    entries: Vec<String>,
}

impl Recall {
    pub fn load(history: &mut FileHistory, options: &Options, config: Config) -> Self {
        if let Some(file) = &options.history_file {
            // There is none at the first start.
            history.load(file).ok();
        }
        Self { file: options.history_file.clone(), language: options.language, config, entries: Vec::new() }
    }

    pub fn add(&mut self, history: &mut FileHistory, entry: String, redactor: &Redactor) {
        if !redactor.holds_secret(&entry, 0)
            && !looks_secret(self.language, &entry)
            && history.add(&entry).is_ok()
        {
            self.entries.push(entry);
        }
    }

    /// Adds to the file as it is now, which another session may have added to meanwhile.
    pub fn save(&self, redactor: &Redactor) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        file.parent().map(files::create_private_dir).transpose()?;
        let mut history = FileHistory::with_config(&self.config);
        let mut entries = self.entries.iter().filter(|entry| !redactor.holds_secret(entry, 0));
        entries
            .try_for_each(|entry| history.add(entry).map(drop))
            .and_then(|()| history.append(file))
            .map_err(|cause| Error::failed(format!("cannot save the history in {}: {cause}", file.display())))
    }
}

/// Covers an entry that failed before khost learned of its secret, and one that only stores it in a variable.
fn looks_secret(language: Language, entry: &str) -> bool {
    let suggests_secret = |name: &Token| {
        let name = name.text.to_lowercase();
        ["secret", "token", "password", "passphrase"].iter().any(|word| name.contains(word))
    };
    code_tokens(language, entry).windows(3).any(|window| {
        let [name, link, value] = window else { return false };
        let is_given = matches!(link.text, ":" | "=") && suggests_secret(name);
        value.kind == TokenKind::Text && (is_given || matches!(name.text, "mark_secret" | "keep_secret"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literal_text_under_a_telling_name_looks_secret() {
        let entries = [
            "let apiToken = \"x\"",
            "f(#{ sudo_password: \"x\" ",
            "mark_secret(\"x\"",
            "generate_secret(\"db\")",
            "let token = env(\"T\")",
        ];
        assert_eq!(
            entries.map(|entry| looks_secret(Language::Rhai, entry)),
            [true, true, true, false, false]
        );
    }
}
