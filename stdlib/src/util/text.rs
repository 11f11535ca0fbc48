//! Encoding, hashing, quoting and matching text.

use std::collections::HashMap;
use std::sync::Arc;

use data_encoding::BASE64;
use khost_host::{Call, Error, Primitive, Registry, Result, files, nearest, sha256_hex};
use parking_lot::Mutex;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Nothing, Text};
use crate::quote::shell_quote;

#[derive(Deserialize, JsonSchema)]
struct Words {
    /// The words of a command.
    argv: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Matches {
    /// The text to search.
    text: String,
    /// A regular expression, without look-around or backreferences. Anchor it with ^ and $.
    regex: String,
}

#[derive(Deserialize, JsonSchema)]
struct Suggest {
    /// What was typed.
    word: String,
    /// What would have been valid.
    choices: Vec<String>,
}

pub(super) fn register(registry: &mut Registry) {
    let recode = |name, summary, example, convert: fn(&str) -> Result<String>| {
        Primitive::pure(name, summary)
            .positional(&["text"])
            .example(example)
            .computes(move |call, Text { text }| Ok(as_secret_as(call, &text, convert(&text)?)))
    };
    registry.add(recode("to_base64", "Encodes text as Base64.", r#"to_base64("hello")"#, |text| {
        Ok(BASE64.encode(text.as_bytes()))
    }));
    registry.add(recode(
        "from_base64",
        "Decodes Base64 that holds text.",
        r#"from_base64("aGVsbG8=")"#,
        from_base64,
    ));
    registry.add(recode(
        "url_encode",
        "Percent-encodes text, for one segment of a URL's path or one value of its query.",
        r#"url_encode("v1.36.4+k3s1")"#,
        |text| Ok(url_encode(text)),
    ));
    registry.add(
        Primitive::pure("sha256", "The SHA-256 of text, in hex.")
            .positional(&["text"])
            .example(r#"sha256("hello")"#)
            .computes(|_, Text { text }| Ok(sha256_hex(text))),
    );
    registry.add(
        Primitive::pure("shell_quote", "A shell command line that stands for exactly these words.")
            .positional(&["argv"])
            .example(r#"shell_quote(["echo", "it's $5"])"#)
            .computes(|_, Words { argv }| Ok(shell_quote(argv))),
    );
    let patterns = Patterns::default();
    registry.add(
        Primitive::pure(
            "matches",
            "The first match of a regular expression followed by its groups, or nothing. \
             A group that took no part is empty.",
        )
        .positional(&["text", "regex"])
        .example(r#"matches("web-12", "^([a-z]+)-([0-9]+)$")[2]"#)
        .computes(move |_, input| patterns.matches(input)),
    );
    registry.add(
        Primitive::pure("suggest", "The choice that a word most likely misspells, or nothing.")
            .positional(&["word", "choices"])
            .example(r#"suggest("fns1", ["fsn1", "hel1"])"#)
            .computes(|_, Suggest { word, choices }| {
                Ok(nearest(&word, choices.iter().map(String::as_str)).map(str::to_owned))
            }),
    );
    registry.add(
        Primitive::pure("now", "The time in UTC, as in 2026-01-31T12:00:00Z.")
            .example("now()")
            .computes(|_, Nothing {}| Ok(format!("{:.0}", jiff::Timestamp::now()))),
    );
}

/// Another spelling of text that holds a secret gives the secret away just the same.
fn as_secret_as(call: &Call, original: &str, recoded: String) -> String {
    if call.redactor().holds_secret(original, 0) {
        call.redactor().add(&recoded);
    }
    recoded
}

fn from_base64(text: &str) -> Result<String> {
    let symbols: String = text.trim_end().trim_end_matches('=').split_whitespace().collect();
    let bytes = data_encoding::BASE64_NOPAD
        .decode(symbols.as_bytes())
        .map_err(|cause| Error::invalid(format!("from_base64: {cause}")))?;
    files::decode(&bytes).map_err(|_| Error::invalid("from_base64: what it encodes is not UTF-8 text"))
}

fn url_encode(text: &str) -> String {
    // `+` is a space only in a query, while `%20` is one everywhere.
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// Compiled expressions, since scripts try the same few on every node and compiling is the slow part.
#[derive(Default)]
struct Patterns(Mutex<HashMap<String, Arc<Regex>>>);

impl Patterns {
    const MOST_KEPT: usize = 100;

    fn matches(&self, Matches { text, regex }: Matches) -> Result<Option<Vec<String>>> {
        let group_text = |group: Option<regex::Match>| group.map_or("", |group| group.as_str()).to_owned();
        Ok(self.compiled(regex)?.captures(&text).map(|groups| groups.iter().map(group_text).collect()))
    }

    fn compiled(&self, pattern: String) -> Result<Arc<Regex>> {
        let mut kept = self.0.lock();
        if let Some(regex) = kept.get(&pattern) {
            return Ok(regex.clone());
        }
        let regex =
            Arc::new(Regex::new(&pattern).map_err(|cause| Error::invalid(format!("matches: {cause}")))?);
        if kept.len() == Self::MOST_KEPT {
            kept.clear();
        }
        kept.insert(pattern, regex.clone());
        Ok(regex)
    }
}
