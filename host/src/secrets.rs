//! Knows every secret of a run, and masks each in text that leaves it.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::{BASE64_NOPAD, HEXLOWER};
use parking_lot::Mutex;

use crate::{Error, Value};

const MASK: &str = "[secret]";
/// Masking anything shorter would garble ordinary words, and give the secret away by doing so.
const SHORTEST: usize = 4;
/// A line of a key is masked alone too, since output is streamed and indented line by line.
const SHORTEST_LINE: usize = 20;

#[derive(Default)]
pub struct Redactor(Mutex<Known>);

#[derive(Default)]
struct Known {
    forms: BTreeSet<String>,
    /// The forms that no layer holds yet.
    new: Vec<String>,
    /// Each is less than half the size of the one before, so that a new secret rebuilds few of the others.
    layers: Vec<(Vec<String>, AhoCorasick)>,
}

impl Known {
    fn matchers(&mut self) -> Vec<AhoCorasick> {
        let mut forms = std::mem::take(&mut self.new);
        if !forms.is_empty() {
            while let Some((older, _)) = self.layers.pop_if(|(older, _)| older.len() <= 2 * forms.len()) {
                forms.extend(older);
            }
            // The kind that is quickest to build.
            let matcher = AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(&forms);
            self.layers.push((forms, matcher.expect("secrets fit in memory")));
        }
        self.layers.iter().map(|(_, matcher)| matcher.clone()).collect()
    }
}

impl Redactor {
    pub fn add(&self, secret: &str) {
        let whole = secret.trim();
        if whole.len() < SHORTEST {
            return;
        }
        let quoted = Value::from(whole).to_string();
        let mut forms = vec![
            whole.to_owned(),
            quoted[1..quoted.len() - 1].to_owned(),
            BASE64_NOPAD.encode(secret.as_bytes()),
        ];
        let lines = whole.lines().map(str::trim);
        forms.extend(
            lines.filter(|line| line.len() >= SHORTEST_LINE && !line.starts_with("-----")).map(Into::into),
        );

        let mut known = self.0.lock();
        for form in forms {
            if known.forms.insert(form.clone()) {
                known.new.push(form);
            }
        }
    }

    /// Adds every piece of text in a value.
    pub fn add_all(&self, value: &Value) {
        match value {
            Value::String(text) => self.add(text),
            Value::Number(number) => self.add(&number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.add_all(item)),
            Value::Object(map) => map.values().for_each(|item| self.add_all(item)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// The byte ranges of secrets, with overlapping ones joined so that no tail of one shows.
    fn spans(&self, text: &str) -> Vec<std::ops::Range<usize>> {
        let matchers = self.0.lock().matchers();
        let found = matchers.iter().flat_map(|matcher| matcher.find_overlapping_iter(text));
        let mut found: Vec<_> = found.map(|found| found.range()).collect();
        found.sort_by_key(|span| span.end);
        let mut spans: Vec<std::ops::Range<usize>> = Vec::new();
        for mut span in found {
            while let Some(earlier) = spans.pop_if(|earlier| earlier.end >= span.start) {
                span.start = span.start.min(earlier.start);
            }
            spans.push(span);
        }
        spans
    }

    /// Whether the text holds a secret of at least this many bytes.
    pub fn holds_secret(&self, text: &str, shortest: usize) -> bool {
        self.spans(text).iter().any(|span| span.len() >= shortest)
    }

    pub fn text(&self, text: &str) -> String {
        let mut masked = String::with_capacity(text.len());
        let mut done = 0;
        for span in self.spans(text) {
            masked.push_str(&text[done..span.start]);
            masked.push_str(MASK);
            // Lines keep their numbers, which an excerpt of a script relies on.
            masked.extend(text[span.clone()].matches('\n'));
            done = span.end;
        }
        masked + &text[done..]
    }

    pub fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(map) => map.iter().map(|(key, item)| (self.text(key), self.value(item))).collect(),
            other => other.clone(),
        }
    }

    pub fn error(&self, mut error: Error) -> Error {
        error.message = self.text(&error.message);
        error.remedy = error.remedy.map(|remedy| self.text(&remedy));
        for location in &mut error.trace {
            location.source = self.text(&location.source).into();
        }
        error.related = error.related.into_iter().map(|error| self.error(error)).collect();
        error
    }
}

/// Random bytes from the system, as twice as many hex digits.
pub fn random_hex(bytes: usize) -> String {
    let mut buffer = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut buffer).expect("the system has a random source");
    HEXLOWER.encode(&buffer)
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    HEXLOWER.encode(digest(&SHA256, bytes.as_ref()).as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_learnt_one_by_one_stay_masked_where_they_overlap() {
        let (redactor, secret) = (Redactor::default(), |n: usize| format!("<{n}><{}>", n + 1));
        let mut text = String::from("<0>");
        for n in 0..100 {
            redactor.add(&secret(n));
            text += &format!("<{}>", n + 1);
            assert_eq!(redactor.text(&format!("a{text}b")), "a[secret]b");
        }
    }

    #[test]
    fn a_secret_is_masked_plain_quoted_and_encoded() {
        let redactor = Redactor::default();
        redactor.add("pa\"ssword");
        assert_eq!(
            redactor.text("a pa\"ssword b pa\\\"ssword c cGEic3N3b3Jk"),
            "a [secret] b [secret] c [secret]"
        );
    }

    #[test]
    fn overlapping_secrets_leave_no_tail() {
        let redactor = Redactor::default();
        for secret in ["abcdef", "defghi", "bcde"] {
            redactor.add(secret);
        }
        assert_eq!(redactor.text("<abcdefghi>"), "<[secret]>");
    }

    #[test]
    fn one_line_of_a_key_is_masked() {
        let redactor = Redactor::default();
        redactor.add("-----BEGIN KEY-----\nAAAAC3NzaC1lZDI1NTE5AAAA\n-----END KEY-----\n");
        assert_eq!(redactor.text("    AAAAC3NzaC1lZDI1NTE5AAAA"), "    [secret]");
    }
}
