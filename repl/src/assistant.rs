//! Help while typing: completion, hints, colours, and knowing when an entry is whole.

use std::borrow::Cow;
use std::sync::Arc;

use console::{Style, style, truncate_str};
use khost_engines::Language;
use khost_host::syntax::{TokenKind, code_tokens, tokens};
use khost_host::{Registry, Value, reference};
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hint, Hinter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};

use crate::context::{self, Step};
use crate::prompt::{COMMANDS, command};
use crate::show::{self, Names};

const LONGEST_HINT: usize = 76;

pub struct Assistant {
    registry: Arc<Registry>,
    language: Language,
    names: Names,
}

impl Assistant {
    pub fn new(registry: &Arc<Registry>, language: Language, names: Names) -> Self {
        Self { registry: registry.clone(), language, names }
    }

    /// What could replace the word at the end of the text, and where that word starts.
    fn candidates(&self, text: &str) -> (usize, Vec<Pair>) {
        let before = text.trim_end_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
        let followed_by =
            |ending: &'static str| move |name: &str| (name.to_owned(), format!("{name}{ending}"));
        let provided = || reference::names(&self.registry);
        let is_prose = tokens(self.language, text)
            .last()
            .is_some_and(|last| last.unfinished || last.kind == TokenKind::Comment);
        let tokens = code_tokens(self.language, before);
        let keys = || {
            context::at_end(&self.registry, self.language, &tokens)
                .map(|context| context.keys)
                .filter(|keys| !keys.is_empty())
        };

        let mut found: Vec<(String, String)> = match (command(before), &tokens[..]) {
            (Some(("", _)), _) => COMMANDS.iter().map(|(name, ..)| *name).map(followed_by(" ")).collect(),
            (Some(_), _) => provided().map(followed_by("")).collect(),
            _ if is_prose => Vec::new(),
            (_, [chain @ .., dot]) if matches!(dot.text, "." | "?.") => self
                .fields(&context::chain(self.language, chain))
                .unwrap_or_default()
                .into_iter()
                .map(followed_by(""))
                .collect(),
            _ if let Some(keys) = keys() => {
                keys.into_iter().map(|key| (key.name.clone(), show::key(&key.name, self.language))).collect()
            }
            _ => {
                let words =
                    self.names.keys().map(String::as_str).chain(self.language.keywords().iter().copied());
                provided().chain(["print"]).map(followed_by("(")).chain(words.map(followed_by(""))).collect()
            }
        };
        found.retain(|(name, _)| name.starts_with(&text[before.len()..]));
        found.sort();
        (
            before.len(),
            found.into_iter().map(|(display, replacement)| Pair { display, replacement }).collect(),
        )
    }

    /// The keys of a variable's value, or the fields of a primitive's result.
    fn fields(&self, chain: &[Step]) -> Option<Vec<&str>> {
        match chain {
            [Step::Name(name), Step::Call, rest @ ..] => {
                let shape =
                    rest.iter().try_fold(self.registry.get(name)?.output(), |shape, step| match step {
                        Step::Name(name) => shape.field(name).map(|field| &field.shape),
                        _ => context::item_shape(shape),
                    })?;
                Some(shape.fields().iter().map(|field| field.name.as_str()).collect())
            }
            [Step::Name(name), rest @ ..] => {
                let value = rest.iter().try_fold(self.names.get(*name)?.as_ref()?, |value, step| {
                    match (value, step) {
                        (Value::Array(items), Step::Index(index)) => {
                            let first = usize::from(self.language == Language::Lua);
                            items.get(index.parse::<usize>().map_or(0, |index| index.saturating_sub(first)))
                        }
                        (_, Step::Name(key) | Step::Index(key)) => value.get(key),
                        (_, Step::Call) => None,
                    }
                })?;
                let keys = value.as_object()?.keys().map(String::as_str);
                Some(
                    keys.filter(|key| {
                        key.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
                    })
                    .collect(),
                )
            }
            _ => None,
        }
    }

    /// The signature of the call that is being written, or what the current key of its map means.
    fn explanation(&self, text: &str) -> Option<String> {
        let context = context::at_end(&self.registry, self.language, &code_tokens(self.language, text))?;
        let is_key = |name: &String| context.entry.positional.iter().all(|field| field.name != *name);
        Some(match context.field {
            _ if !context.keys.is_empty() => {
                let names = context
                    .keys
                    .iter()
                    .map(|key| format!("{}{}", key.name, if key.required { "" } else { "?" }));
                names.collect::<Vec<_>>().join(", ")
            }
            Some(field) if is_key(&field.name) => format!("{}: {}", field.shape, field.doc),
            _ => context.entry.signature,
        })
    }
}

impl rustyline::Helper for Assistant {}

impl Completer for Assistant {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        match command(&line[..cursor]) {
            Some(("load" | "save", _)) if line[..cursor].contains(' ') => {
                FilenameCompleter::new().complete_path(line, cursor)
            }
            _ => Ok(self.candidates(&line[..cursor])),
        }
    }
}

/// Shown after the cursor, and never inserted.
pub struct Explanation(String);

impl Hint for Explanation {
    fn display(&self) -> &str {
        &self.0
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for Assistant {
    type Hint = Explanation;

    fn hint(&self, line: &str, cursor: usize, _: &rustyline::Context) -> Option<Explanation> {
        let explanation = self.explanation(line).filter(|_| cursor == line.len())?;
        Some(Explanation(format!("\n  {}", truncate_str(&explanation, LONGEST_HINT, "…"))))
    }
}

impl Highlighter for Assistant {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        let (mut coloured, mut done) = (String::new(), 0);
        for token in tokens(self.language, line) {
            let look = match token.kind {
                TokenKind::Keyword => Style::new().magenta(),
                TokenKind::Text => Style::new().green(),
                TokenKind::Number => Style::new().yellow(),
                TokenKind::Comment => Style::new().dim(),
                TokenKind::Name if reference::names(&self.registry).any(|name| name == token.text) => {
                    Style::new().cyan()
                }
                TokenKind::Name | TokenKind::Symbol => continue,
            };
            coloured.extend([&line[done..token.start], &look.apply_to(token.text).to_string()]);
            done = token.end();
        }
        coloured.push_str(&line[done..]);
        coloured.into()
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        style(hint).dim().to_string().into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

impl Validator for Assistant {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_unfinished = crate::is_unfinished(self.language, context.input());
        Ok(if is_unfinished { ValidationResult::Incomplete } else { ValidationResult::Valid(None) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assistant(language: Language) -> Assistant {
        let servers = json!([{ "name": "a", "ssh": { "user": "root", "not-a-name": 1 } }]);
        Assistant::new(&Arc::default(), language, [("servers".to_owned(), Some(servers))].into())
    }

    #[test]
    fn completion_follows_the_place_of_the_cursor() {
        let rows: [(&str, &str, &[&str]); 11] = [
            ("1 + mark_", "1 + mark_", &["mark_secret"]),
            ("log(serv", "log(serv", &["servers"]),
            ("servers[0].", "servers[1].", &["name", "ssh"]),
            ("servers[0].ssh.", "servers[1]['ssh'].", &["user"]),
            ("deployment().pl", "deployment{}.pl", &["planning"]),
            ("fail(\"a, b\", #{ re", "fail('a, b', { re", &["refusal", "remedy"]),
            ("fail(\"a\", #{ remedy: f(1, 2),\n re", "fail('a', { remedy = f(1, 2),\n re", &["refusal"]),
            ("confirm([#{ kind: \"a\" }, #{ k", "confirm{ { kind = 'a' }, { k", &["kind"]),
            ("parallel([], |a, b| 1, #{ l", "parallel({}, function(a, b) end, { l", &["limit"]),
            ("log(\"serv", "log('serv", &[]),
            (":help wait", ":help wait", &["wait_until"]),
        ];
        for (rhai, lua, expected) in rows {
            for (language, text) in [(Language::Rhai, rhai), (Language::Lua, lua)] {
                let names: Vec<String> =
                    assistant(language).candidates(text).1.into_iter().map(|pair| pair.display).collect();
                assert_eq!(names, expected, "{text}");
            }
        }
    }

    #[test]
    fn hints_show_the_signature_then_the_keys_then_the_meaning_of_one() {
        let hint = |text| assistant(Language::Rhai).explanation(text);
        assert_eq!(hint("fail(f(").unwrap(), "fail(message, options?)");
        assert_eq!(hint("fail(1, #{ ").unwrap(), "remedy?, refusal?");
        assert_eq!(hint("fail(1, #{ remedy: ").unwrap(), "text: What the user can do about it.");
        assert_eq!(hint("fail(1)"), None);
    }
}
