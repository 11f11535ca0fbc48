//! The scripts that are embedded in the binary.

use std::collections::BTreeMap;
use std::sync::Arc;

/// Flows at the top (`hetzner_k3s.rhai`) and modules under `lib/`, collected from `(path, text)` pairs.
#[derive(Clone, Debug, Default)]
pub struct Bundle(Arc<BTreeMap<&'static str, &'static str>>);

impl Bundle {
    pub fn get(&self, path: &str) -> Option<&'static str> {
        self.0.get(path).copied()
    }

    /// Each path with its text, in order of path.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.0.iter().map(|(path, text)| (*path, *text))
    }

    /// The scripts at the top.
    pub fn flows(&self) -> impl Iterator<Item = &'static str> {
        let is_script = |path: &str| crate::library::language_of(path.as_ref()).is_some();
        self.0.keys().copied().filter(move |path| !path.contains('/') && is_script(path))
    }
}

impl FromIterator<(&'static str, &'static str)> for Bundle {
    fn from_iter<I: IntoIterator<Item = (&'static str, &'static str)>>(files: I) -> Self {
        Self(Arc::new(files.into_iter().collect()))
    }
}
