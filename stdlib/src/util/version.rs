//! Release versions such as `v1.36.4+k3s1`.

use std::cmp::Ordering;

use khost_host::{Error, Primitive, Registry, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Text;

#[derive(Serialize, JsonSchema)]
struct Version {
    /// The first number.
    major: u32,
    /// The second number.
    minor: u32,
    /// The third number, or 0.
    patch: u32,
    /// What follows `-`, as in `rc1`, or empty.
    prerelease: String,
    /// What follows `+`, as in `k3s1`, or empty.
    build: String,
}

#[derive(Deserialize, JsonSchema)]
struct Pair {
    /// A version.
    a: String,
    /// Another.
    b: String,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Primitive::pure("version_parse", "Splits a version into its parts.")
            .positional(&["text"])
            .example(r#"version_parse("v1.36.4+k3s1").minor"#)
            .computes(|_, Text { text }| Version::parse(&text)),
    );
    registry.add(
        Primitive::pure("version_compare", "-1 when the first version is the older, 1 when it is the newer, else 0. Builds count: +k3s2 is after +k3s1.")
            .positional(&["a", "b"])
            .example(r#"version_compare("v1.9.0", "v1.10.0")"#)
            .computes(|_, Pair { a, b }| Ok(Version::parse(&a)?.compare(&Version::parse(&b)?) as i8)),
    );
}

impl Version {
    fn parse(text: &str) -> Result<Self> {
        let rest = text.trim().trim_start_matches('v');
        let (rest, build) = rest.split_once('+').unwrap_or((rest, ""));
        let (rest, prerelease) = rest.split_once('-').unwrap_or((rest, ""));
        let numbers: Option<Vec<u32>> = rest.split('.').map(|number| number.parse().ok()).collect();
        let (major, minor, patch) = match numbers.as_deref() {
            Some(&[major, minor]) => (major, minor, 0),
            Some(&[major, minor, patch]) => (major, minor, patch),
            _ => return Err(Error::invalid(format!("`{text}` is not a version such as v1.36.4+k3s1"))),
        };
        Ok(Self { major, minor, patch, prerelease: prerelease.into(), build: build.into() })
    }

    fn compare(&self, other: &Self) -> Ordering {
        let key = |version: &Self| {
            let Self { major, minor, patch, prerelease, build } = version;
            (*major, *minor, *patch, prerelease.is_empty(), natural(prerelease), natural(build))
        };
        key(self).cmp(&key(other))
    }
}

/// Runs of digits become numbers, so that `k3s10` sorts after `k3s9`.
fn natural(text: &str) -> Vec<Result<u64, Vec<u8>>> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| String::from_utf8_lossy(run).parse().map_err(|_| run.to_vec())).collect()
}
