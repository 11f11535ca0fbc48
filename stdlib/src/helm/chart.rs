//! Where a chart comes from.

use std::io;
use std::path::{Path, PathBuf};

use khost_host::{Env, Error, Result, Value, files, sha256_hex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Chart {
    /// Its name in `repo`, an `oci://` reference, or the path of a folder or archive.
    chart: String,
    /// The URL of its repository.
    pub repo: Option<String>,
}

impl Chart {
    fn local_path(&self, env: &Env) -> Option<PathBuf> {
        Some(env.path(&self.chart)).filter(|path| self.repo.is_none() && path.exists())
    }

    /// What helm is given.
    pub fn reference(&self, env: &Env) -> String {
        self.local_path(env).map_or_else(|| self.chart.clone(), |path| path.display().to_string())
    }

    /// Whether a live release of the chart with this name can lend its version.
    pub fn may_be(&self, name: &str) -> bool {
        self.chart.rsplit('/').next() == Some(name)
    }

    /// Changes with the source and the values. A local chart counts by its content, wherever it lies.
    pub fn fingerprint(&self, env: &Env, values: &Value) -> Result<String> {
        let source = match self.local_path(env) {
            Some(path) => content(&path).map_err(|cause| {
                Error::invalid(format!("cannot read the chart {}: {cause}", path.display()))
            })?,
            None => json!(self),
        };
        Ok(sha256_hex(json!([source, values]).to_string()))
    }
}

fn content(path: &Path) -> io::Result<Value> {
    if !path.is_dir() {
        return Ok(files::sha256(path)?.into());
    }
    let mut names =
        std::fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name != ".git");
    names.sort();
    names.iter().map(|name| Ok(json!([name.to_string_lossy(), content(&path.join(name))?]))).collect()
}

pub fn is_exact_version(version: &str) -> bool {
    let numbers = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    numbers.split('.').map(|number| number.parse::<u64>().is_ok()).eq([true; 3])
}
