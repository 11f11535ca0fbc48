//! Labels, label selectors and names.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::error::{Result, valid};

pub type Labels = BTreeMap<String, String>;

/// Alphanumeric at both ends, with only `inner` characters besides between them.
pub fn is_word(text: &str, inner: &str, longest: usize) -> bool {
    let alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|character| alphanumeric(character) || inner.contains(character))
}

pub fn is_hostname(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_word(label, "-", 63))
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_hostname(prefix) && is_word(name, "-_.", 63),
        None => is_word(key, "-_.", 63),
    }
}

fn is_value(value: &str) -> bool {
    value.is_empty() || is_word(value, "-_.", 63)
}

pub fn check(labels: &Labels) -> Result<()> {
    labels.iter().try_for_each(|(key, value)| {
        let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
        let reserved = prefix == "hetzner.cloud" || prefix.ends_with(".hetzner.cloud");
        valid(is_key(key) && !reserved, "labels", &format!("the key '{key}' is malformed or reserved"))?;
        valid(is_value(value), "labels", &format!("the value of '{key}' is malformed"))
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Selector {
    text: String,
    terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq)]
struct Term {
    key: String,
    /// `None` asks only that the key be present.
    one_of: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.terms.iter().all(|term| {
            let allowed = |value| term.one_of.as_ref().is_none_or(|values| values.contains(value));
            labels.get(&term.key).is_some_and(allowed) != term.negated
        })
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> String {
        selector.text
    }
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let mut in_list = false;
        let parts = text.split(|character| {
            in_list = (in_list || character == '(') && character != ')';
            character == ',' && !in_list
        });
        let terms = parts.map(|part| parse_term(part.trim()).ok_or(format!("malformed selector '{part}'")));
        Ok(Self { terms: terms.collect::<std::result::Result<_, _>>()?, text })
    }
}

fn parse_term(text: &str) -> Option<Term> {
    static SET: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^([^ ]+) +(in|notin) *\((.*)\)$").expect("valid"));
    let (key, values, negated) = if let Some(set) = SET.captures(text) {
        let (_, [key, operator, values]) = set.extract();
        (key, Some(values), operator == "notin")
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Some(value), true)
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key, Some(value), false)
    } else {
        text.strip_prefix('!').map_or((text, None, false), |key| (key, None, true))
    };
    let one_of =
        values.map(|values| values.split(',').map(|value| value.trim().to_owned()).collect::<Vec<_>>());
    let well_formed = is_key(key.trim()) && one_of.iter().flatten().all(|value| is_value(value));
    well_formed.then(|| Term { key: key.trim().into(), one_of, negated })
}

/// A selector as request and reply bodies nest it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NestedSelector {
    pub selector: Selector,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_selector_is_understood() {
        let labels = Labels::from([("env".into(), "prod".into()), ("a.b/role".into(), String::new())]);
        let matches = |text: &str| Selector::try_from(text.to_owned()).unwrap().matches(&labels);
        for text in ["env=prod", "env==prod", "x!=1", "a.b/role", "!x", "env in (dev, prod),x notin (1,2)"] {
            assert!(matches(text), "{text}");
        }
        for text in ["env=dev", "env!=prod", "x", "!env", "env notin (dev,prod)", "env=prod,x in (1)"] {
            assert!(!matches(text), "{text}");
        }
        for text in ["", "env=a b", "env in (a", "env=prod,", "=x"] {
            assert!(Selector::try_from(text.to_owned()).is_err(), "{text}");
        }
    }

    #[test]
    fn versions_ranges_digests_and_reserved_prefixes_are_not_labels() {
        let accepted = |key: &str, value: &str| check(&Labels::from([(key.into(), value.into())])).is_ok();
        assert!(accepted("khost.dev/id", &"a".repeat(63)) && accepted("k", ""));
        assert!(
            !accepted("k", "v1.36.6+k3s1") && !accepted("k", "10.0.0.0/8") && !accepted("k", &"a".repeat(64))
        );
        assert!(
            !accepted("hetzner.cloud/k", "") && !accepted("csi.hetzner.cloud/k", "") && !accepted("-k", "")
        );
    }
}
