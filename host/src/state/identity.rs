//! The names by which a deployment is found, in the world and on disk.

use std::collections::BTreeMap;

use crate::{Error, Result, sha256_hex};

pub(super) const ID_LABEL: &str = "khost/id";
pub(super) const FROM_FILE_LABEL: &str = "khost/from-file";
const LONGEST_LABEL: usize = 63;

/// Both parts are valid as label values and as file names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    flow: String,
    name: String,
}

impl Identity {
    /// `script` is the script's file name without its ending. It names the deployment too, unless `name` does.
    pub fn new(script: &str, name: Option<&str>) -> Result<Self> {
        let flow = as_label(script);
        match name {
            Some(name) if !is_label(name) => Err(Error::invalid(format!(
                "`{name}` cannot name a deployment"
            ))
            .remedy("use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at both ends")),
            _ => Ok(Self { name: name.unwrap_or(&flow).to_owned(), flow }),
        }
    }

    pub fn flow(&self) -> &str {
        &self.flow
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The labels that mark a resource as this deployment's.
    pub fn labels(&self) -> BTreeMap<String, String> {
        [("khost/deployment", &self.name), ("khost/flow", &self.flow)]
            .map(|(key, value)| (key.to_owned(), value.clone()))
            .into()
    }

    pub fn owns(&self, labels: &BTreeMap<String, String>) -> bool {
        self.labels().iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

pub(super) fn is_label(text: &str) -> bool {
    let end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= LONGEST_LABEL
        && text.starts_with(end)
        && text.ends_with(end)
        && text.chars().all(|c| end(c) || "-_.".contains(c))
}

/// A file name that is no label keeps what it can, and gets a hash so that no two become one.
fn as_label(text: &str) -> String {
    if is_label(text) {
        return text.to_owned();
    }
    let readable: String = text.chars().filter(char::is_ascii_alphanumeric).take(40).collect();
    format!("{readable}-{}", &sha256_hex(text)[..8]).trim_start_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_file_name_gives_a_distinct_valid_label() {
        let labels = ["my script", "my  script", "настройка", "_x", &"a".repeat(99)].map(as_label);
        assert!(labels.iter().all(|label| is_label(label)), "{labels:?}");
        assert_ne!(labels[0], labels[1]);
    }

    #[test]
    fn a_name_cannot_leave_the_state_folder() {
        assert!(Identity::new("flow", Some("../other")).is_err());
    }
}
