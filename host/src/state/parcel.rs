//! One deployment's local state as a single document, to take to another machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::deployment::lock;
use super::identity::is_label;
use super::record::{FILE_NAME, VERSION, stored_in};
use super::{Identity, Record, Stored};
use crate::{Error, Result, Value, files, random_hex};

/// No `Debug`, since it holds secrets.
#[derive(Serialize, Deserialize)]
pub struct Parcel {
    pub simulated: bool,
    pub state: Record,
    /// The files beside the state, such as the kubeconfig.
    files: BTreeMap<String, String>,
}

pub struct Imported {
    /// Where the local state that gave way is now.
    pub set_aside: Option<PathBuf>,
}

impl Parcel {
    pub fn pack(stored: Stored, simulated: bool) -> Result<Self> {
        Ok(Self { simulated, files: files_in(&stored.folder)?, state: stored.record })
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec_pretty(self).map_err(|cause| Error::failed(cause.to_string()))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let foreign = || Error::invalid("it does not hold what `khost state export` writes");
        let value: Value = serde_json::from_slice(bytes).map_err(|_| foreign())?;
        if value["state"]["version"].as_u64().is_some_and(|version| version > VERSION) {
            return Err(Error::refused("a later khost wrote it").remedy("upgrade khost"));
        }
        let parcel: Self = serde_json::from_value(value).map_err(|_| foreign())?;
        let Record { flow, name, id, accounts, .. } = &parcel.state;
        // Each of these becomes part of a path.
        let names: Vec<_> = [flow, name, id].into_iter().chain(accounts).chain(parcel.files.keys()).collect();
        let is_safe = names.iter().all(|name| is_label(name)) && !parcel.files.contains_key(FILE_NAME);
        if is_safe { Ok(parcel) } else { Err(foreign()) }
    }

    /// Adds what the local state lacks. Where both have a secret and differ it refuses, unless told to `replace`.
    pub fn import(&self, home: &Path, replace: bool) -> Result<Imported> {
        let theirs = &self.state;
        let identity = Identity::new(&theirs.flow, Some(&theirs.name))?;
        let keys = theirs.accounts.iter().chain([&theirs.id]);
        let _locks = keys.map(|key| lock(home, &identity, key)).collect::<Result<Vec<_>>>()?;
        let parent = home.join("deployments").join(&theirs.flow).join(&theirs.name);
        let folder = parent.join(&theirs.id);

        let (same, mut rivals): (Vec<_>, Vec<_>) =
            stored_in(&parent)?.into_iter().partition(|stored| stored.record.id == theirs.id);
        // A run could pick one that has the same credentials in place of the imported one.
        rivals.retain(|stored| !stored.record.accounts.is_disjoint(&theirs.accounts));
        let ours = same.first().map_or(theirs, |stored| &stored.record);
        let differing =
            ours.secrets.iter().filter(|(name, own)| theirs.secrets.get(*name).is_some_and(|it| it != *own));
        let conflicts: String = differing
            .map(|(name, _)| format!("\n  the secret `{name}` differs"))
            .chain(rivals.iter().map(|it| format!("\n  another deployment ({}) has that name", it.record.id)))
            .collect();
        if !replace && !conflicts.is_empty() {
            return Err(Error::refused(format!(
                "the local state of {} does not agree with the file:{conflicts}",
                theirs.name
            ))
            .remedy("nothing was changed; with --replace the file wins, and the local state is set aside"));
        }

        let displaced: Vec<&Stored> = same.iter().chain(&rivals).filter(|_| replace).collect();
        let set_aside = (!displaced.is_empty()).then(|| home.join("replaced").join(random_hex(6)));
        for (stored, aside) in displaced.iter().zip(set_aside.iter().cycle()) {
            let copy = aside.join(&stored.record.id);
            stored.record.save(&copy)?;
            write_files(&copy, &files_in(&stored.folder)?, true)?;
        }
        let mut merged = ours.clone();
        merged.accounts.extend(theirs.accounts.clone());
        merged.secrets.extend(theirs.secrets.clone());
        merged.invocation = merged.invocation.or_else(|| theirs.invocation.clone());
        merged.secrets_needed_for = merged.secrets_needed_for.or_else(|| theirs.secrets_needed_for.clone());
        merged.save(&folder)?;
        write_files(&folder, &self.files, replace)?;
        for Stored { folder, .. } in &rivals {
            std::fs::remove_dir_all(folder)
                .map_err(|cause| Error::failed(format!("cannot remove {}: {cause}", folder.display())))?;
        }
        Ok(Imported { set_aside })
    }
}

fn files_in(folder: &Path) -> Result<BTreeMap<String, String>> {
    let unreadable = |cause| Error::failed(format!("cannot read {}: {cause}", folder.display()));
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_label(&name) && name != FILE_NAME && entry.path().is_file() {
            found.insert(name, files::read_text(&entry.path())?);
        }
    }
    Ok(found)
}

fn write_files(folder: &Path, contents: &BTreeMap<String, String>, overwrite: bool) -> Result<()> {
    let wanted = contents.iter().filter(|(name, _)| overwrite || !folder.join(name).exists());
    wanted
        .into_iter()
        .try_for_each(|(name, text)| files::write_atomic(&folder.join(name), text.as_bytes(), 0o600))
}
