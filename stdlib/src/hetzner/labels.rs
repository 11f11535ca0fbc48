//! Labels: their syntax, selectors, and which of them are khost's.

use std::collections::BTreeMap;

use khost_host::unknown;

pub type Labels = BTreeMap<String, String>;

/// The fingerprint of a server's SSH host key.
pub const HOST_KEY: &str = "khost/host-key";
/// Present while that key is the one from the user data.
pub const ONE_TIME_KEY: &str = "khost/host-key-one-time";
/// A hash of the user's own user data, which the API never returns.
pub const USER_DATA: &str = "khost/user-data";
/// What was asked for, on a server that got a fallback.
pub const REQUESTED_TYPE: &str = "khost/requested-type";
pub const REQUESTED_LOCATION: &str = "khost/requested-location";
/// On what no script declares itself: `controller` or `create-server`.
pub const MADE_BY: &str = "khost/made-by";
pub const CONTROLLER: &str = "controller";
/// Set by a script on what it removes again within the run: no monthly cost, and no question before its deletion.
pub const TEMPORARY: &str = "khost/temporary";
pub const DEPLOYMENT: &str = "khost/deployment";

/// Labels that a script cannot set, even by copying them from another resource.
const RESERVED: [&str; 9] = [
    HOST_KEY,
    ONE_TIME_KEY,
    USER_DATA,
    REQUESTED_TYPE,
    REQUESTED_LOCATION,
    DEPLOYMENT,
    "khost/flow",
    "khost/id",
    "khost/from-file",
];

/// The script's labels, over those of khost's that `base` has.
pub fn combined(base: &Labels, given: &Labels) -> Labels {
    let kept = base.iter().filter(|(key, _)| key.starts_with("khost/"));
    let given = given.iter().filter(|(key, _)| !RESERVED.contains(&key.as_str()));
    kept.chain(given).map(|(key, value)| (key.clone(), value.clone())).collect()
}

pub fn has(labels: &Labels, key: &str, value: &str) -> bool {
    labels.get(key).is_some_and(|found| found == value)
}

/// Matches what has all these labels.
pub fn selector(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// Whether the text has letters or digits at both ends, and only those and `inner` between.
pub fn is_word(text: &str, longest: usize, inner: &str) -> bool {
    let end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(end)
        && text.ends_with(end)
        && text.chars().all(|c| end(c) || inner.contains(c))
}

pub fn is_hostname(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, 63, "-"))
}

/// What Hetzner would refuse in the labels under `path`.
pub fn problems(path: &str, labels: &Labels) -> Vec<String> {
    const FORM: &str = "up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at both ends";
    let problem = |(key, value): (&String, &String)| {
        let (prefix, name) =
            key.split_once('/').map_or((None, &**key), |(prefix, name)| (Some(prefix), name));
        if unknown::in_text(key) {
            None
        } else if !is_word(name, 63, "-_.") || !prefix.is_none_or(is_hostname) {
            Some(format!("{path}: `{key}` cannot be a key; use {FORM}, after an optional `domain/`"))
        } else if prefix.is_some_and(|prefix| format!(".{prefix}").ends_with(".hetzner.cloud")) {
            Some(format!("{path}: `{key}` has a prefix that Hetzner reserves"))
        } else if !(value.is_empty() || is_word(value, 63, "-_.") || unknown::in_text(value)) {
            Some(format!("{path}.{key}: the value must be {FORM}"))
        } else {
            None
        }
    };
    labels.iter().filter_map(problem).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    #[test]
    fn a_script_replaces_its_own_labels_and_cannot_touch_the_reserved() {
        let live = labels([(HOST_KEY, "live"), ("khost/pool", "a"), ("old", "1")]);
        let given = labels([(HOST_KEY, "copied"), ("khost/pool", "b"), ("new", "2")]);
        assert_eq!(combined(&live, &given), labels([(HOST_KEY, "live"), ("khost/pool", "b"), ("new", "2")]));
    }

    #[test]
    fn text_that_would_change_a_selector_is_no_label() {
        assert!(problems("labels", &labels([("example.com/a_b", ""), ("k", "v1.2-3")])).is_empty());
        let bad = labels([("a", "x,b"), ("b", "v1+k3s1"), ("c=d", "x"), ("csi.hetzner.cloud/x", "y")]);
        assert_eq!(problems("labels", &bad).len(), 4);
    }
}
