//! The format of `state.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Value, files};

pub(super) const VERSION: u64 = 1;
pub(super) const FILE_NAME: &str = "state.json";

/// How a deployment was last changed, so that commands which know only its name can reach it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    /// A bundled name, or an absolute path.
    pub script: String,
    /// The parameter files, as absolute paths.
    pub files: Vec<PathBuf>,
    /// The parameters as given, without defaults.
    pub params: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u64,
    pub flow: String,
    pub name: String,
    pub id: String,
    /// Hashes of the credentials that it was reached with, to find it while it owns nothing.
    pub accounts: BTreeSet<String>,
    pub invocation: Option<Invocation>,
    pub secrets: BTreeMap<String, String>,
    /// What still needs the secrets once the deployment is destroyed.
    #[serde(default)]
    pub secrets_needed_for: Option<String>,
}

impl Record {
    pub(super) fn new(identity: &crate::Identity, id: String) -> Self {
        Self {
            version: VERSION,
            flow: identity.flow().to_owned(),
            name: identity.name().to_owned(),
            id,
            accounts: BTreeSet::new(),
            invocation: None,
            secrets: BTreeMap::new(),
            secrets_needed_for: None,
        }
    }

    fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        // The parser's own words can quote the file, so only the position is passed on.
        let damaged = |cause: serde_json::Error| {
            Error::failed(format!("{} is damaged (line {})", path.display(), cause.line().max(1))).remedy(
                "it was left as it is; restore it from a backup, or move its folder away to go on without its secrets",
            )
        };
        let bytes = std::fs::read(&path)
            .map_err(|cause| Error::failed(format!("cannot read {}: {cause}", path.display())))?;
        // An editor may have added a byte order mark.
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let value: Value = serde_json::from_slice(json).map_err(damaged)?;
        if let Some(version) = value["version"].as_u64().filter(|version| *version > VERSION) {
            return Err(Error::refused(format!(
                "{} has format {version}, and this khost reads up to {VERSION}",
                path.display()
            ))
            .remedy("upgrade khost"));
        }
        serde_json::from_value(value).map_err(damaged)
    }

    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        files::create_private_dir(folder)?;
        let text = serde_json::to_vec_pretty(self).map_err(|cause| Error::failed(cause.to_string()))?;
        files::write_atomic(&folder.join(FILE_NAME), &text, 0o600)
    }
}

pub struct Stored {
    pub folder: PathBuf,
    pub record: Record,
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut folders: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    folders.sort();
    folders
}

/// The deployments of one flow and name: one for each cloud project.
pub(super) fn stored_in(folder: &Path) -> Result<Vec<Stored>> {
    let folders = subfolders(folder).into_iter().filter(|folder| folder.join(FILE_NAME).exists());
    folders.map(|folder| Ok(Stored { record: Record::load(&folder)?, folder })).collect()
}

/// One flow's deployments. A damaged one is left out, and is reported when it is used.
pub fn stored_of_flow(home: &Path, flow: &str) -> Vec<Record> {
    let names = subfolders(&home.join("deployments").join(flow));
    names.iter().flat_map(|name| stored_in(name)).flatten().map(|stored| stored.record).collect()
}

/// Every deployment with local state, or those of one name.
pub fn stored_deployments(home: &Path, name: Option<&str>) -> Result<Vec<Stored>> {
    let mut found = Vec::new();
    for folder in subfolders(&home.join("deployments")).iter().flat_map(|flow| subfolders(flow)) {
        if name.is_none_or(|name| folder.ends_with(name)) {
            found.extend(stored_in(&folder)?);
        }
    }
    Ok(found)
}
