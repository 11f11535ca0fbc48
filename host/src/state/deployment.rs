//! One deployment for the length of a run: found, locked, and its secrets at hand.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::identity::{FROM_FILE_LABEL, ID_LABEL, is_label};
use super::record::{FILE_NAME, stored_in};
use super::{Identity, Invocation, Record};
use crate::{Dispatcher, Error, Mode, Redactor, Result, files, random_hex, sha256_hex};

pub struct Deployment {
    identity: Identity,
    id: String,
    home: PathBuf,
    folder: PathBuf,
    from_file: bool,
    /// A plan keeps what it generates in memory.
    read_only: bool,
    account: String,
    record: Mutex<Record>,
    redactor: Arc<Redactor>,
    _locks: Vec<File>,
}

impl Deployment {
    /// The id on live resources picks the local state, so one name in two projects never mixes them up.
    pub(crate) async fn open(dispatcher: &Dispatcher, redactor: Arc<Redactor>) -> Result<Self> {
        let (identity, home) = (dispatcher.identity().clone(), dispatcher.options.home.clone());
        let read_only = dispatcher.options.mode != Mode::Apply;
        let accounts: Vec<String> =
            dispatcher.providers().filter_map(|provider| provider.account().ok()).collect();
        let account = sha256_hex(accounts.join("\n"))[..16].to_owned();

        let mut locks = Vec::new();
        let mut hold = |key: &str| match read_only {
            true => Ok(()),
            false => lock(&home, &identity, key).map(|file| locks.push(file)),
        };
        hold(&account)?;
        let owned = dispatcher.owned().await?;
        let live_ids: BTreeSet<&String> =
            owned.iter().filter_map(|item| item.labels.get(ID_LABEL)).filter(|id| is_label(id)).collect();
        let parent = home.join("deployments").join(identity.flow()).join(identity.name());
        let stored =
            stored_in(&parent)?.into_iter().map(|stored| stored.record).find(|record| match live_ids.len() {
                0 => record.accounts.contains(&account),
                _ => live_ids.contains(&record.id),
            });
        let record = stored.unwrap_or_else(|| {
            Record::new(&identity, live_ids.first().map_or_else(|| random_hex(6), |id| (*id).clone()))
        });
        // Two tokens of one project differ in the first lock, and meet at this one.
        hold(&record.id)?;

        let files_before = record.invocation.as_ref().map_or(&[][..], |invocation| &invocation.files);
        let made_from_file =
            !files_before.is_empty() || owned.iter().any(|item| item.labels.contains_key(FROM_FILE_LABEL));
        let files_now = dispatcher.options.invocation.as_ref().map(|invocation| &invocation.files);
        if made_from_file && files_now.is_some_and(Vec::is_empty) {
            let flags: Vec<String> =
                files_before.iter().map(|file| format!("-f {}", file.display())).collect();
            let flags = if flags.is_empty() { "-f FILE".to_owned() } else { flags.join(" ") };
            return Err(Error::refused(format!(
                "deployment {} was made from a parameter file, and without it the defaults would change it",
                identity.name()
            ))
            .remedy(format!("add {flags}")));
        }

        record.secrets.values().for_each(|secret| redactor.add(secret));
        Ok(Self {
            id: record.id.clone(),
            folder: parent.join(&record.id),
            from_file: files_now.map_or(made_from_file, |files| !files.is_empty()),
            record: Mutex::new(record),
            identity,
            home,
            read_only,
            account,
            redactor,
            _locks: locks,
        })
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The labels for a new resource. Those under `khost/` on a live one are kept, and are no difference.
    pub fn labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.identity.labels();
        labels.insert(ID_LABEL.to_owned(), self.id.clone());
        if self.from_file {
            labels.insert(FROM_FILE_LABEL.to_owned(), "true".to_owned());
        }
        labels
    }

    /// Changes the record in memory only once the change is on disk.
    fn update<T>(&self, edit: impl FnOnce(&mut Record) -> Result<T>) -> Result<T> {
        let mut record = self.record.lock();
        let mut edited = record.clone();
        edited.accounts.insert(self.account.clone());
        let result = edit(&mut edited)?;
        if edited != *record && !self.read_only {
            edited.save(&self.folder)?;
        }
        *record = edited;
        Ok(result)
    }

    /// Saves the deployment, and how it was invoked, before the world is first changed.
    pub fn record(&self, invocation: Option<&Invocation>) -> Result<()> {
        self.update(|record| {
            record.invocation = invocation.cloned().or(record.invocation.take());
            Ok(())
        })
    }

    pub fn stored_secret(&self, name: &str) -> Option<String> {
        self.record.lock().secrets.get(name).cloned()
    }

    /// The stored secret, or else a new one, which is on disk before it is returned.
    pub fn secret(&self, name: &str, generate: impl FnOnce() -> Result<String>) -> Result<String> {
        let secret = self.update(|record| match record.secrets.get(name) {
            Some(stored) => Ok(stored.clone()),
            None => generate().inspect(|secret| drop(record.secrets.insert(name.to_owned(), secret.clone()))),
        })?;
        self.redactor.add(&secret);
        Ok(secret)
    }

    pub fn keep_secret(&self, name: &str, secret: &str) -> Result<()> {
        self.redactor.add(secret);
        self.update(|record| {
            record.secrets.insert(name.to_owned(), secret.to_owned());
            Ok(())
        })
    }

    pub fn outlive_destroy(&self, needed_for: String) -> Result<()> {
        self.update(|record| {
            record.secrets_needed_for = Some(needed_for);
            Ok(())
        })
    }

    pub fn has_file(&self, name: &str) -> bool {
        is_label(name) && self.folder.join(name).exists()
    }

    /// The path of a private file beside the state. Its folder exists, except in a plan.
    pub fn file_path(&self, name: &str) -> Result<PathBuf> {
        if !is_label(name) || name == FILE_NAME {
            return Err(
                Error::invalid(format!("`{name}` cannot name a state file")).remedy("use a plain file name")
            );
        }
        self.record(None)?;
        Ok(self.folder.join(name))
    }

    /// Writes a file that only this user can read, except in a plan, and returns its path.
    pub fn save_file(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.file_path(name)?;
        if !self.read_only {
            files::write_atomic(&path, content, 0o600)?;
        }
        Ok(path)
    }

    /// A random id of this installation, by which a rerun knows the lease of a run that was killed.
    pub fn operator(&self) -> Result<String> {
        let path = self.home.join("operator");
        if !path.exists() {
            if self.read_only {
                return Ok(random_hex(8));
            }
            files::write_atomic(&path, random_hex(8).as_bytes(), 0o600)?;
        }
        Ok(files::read_text(&path)?.trim().to_owned())
    }

    /// A generated secret may be the only key to data that stays. Gives a line that says where those are kept.
    pub(crate) fn erase(&self, data_remains: bool) -> Result<Option<String>> {
        if self.read_only || !self.folder.exists() {
            return Ok(None);
        }
        let needed_for = self.record.lock().secrets_needed_for.clone();
        let needed_for = needed_for.or(data_remains.then(|| "the data that remains".to_owned()));
        let erase = || -> std::io::Result<()> {
            if needed_for.is_none() {
                return std::fs::remove_dir_all(&self.folder);
            }
            let paths = std::fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path());
            paths.filter(|path| !path.ends_with(FILE_NAME)).try_for_each(std::fs::remove_file)
        };
        erase()
            .map_err(|cause| Error::failed(format!("cannot remove {}: {cause}", self.folder.display())))?;
        let path = self.folder.join(FILE_NAME);
        Ok(needed_for.map(|purpose| format!("kept the secrets in {}, for {purpose}", path.display())))
    }
}

/// The system drops the lock when the process ends, however it ends.
pub(super) fn lock(home: &Path, identity: &Identity, key: &str) -> Result<File> {
    let folder = home.join("locks");
    files::create_private_dir(&folder)?;
    let path = folder.join(format!("{}+{}+{key}", identity.flow(), identity.name()));
    let cannot = |cause| Error::failed(format!("cannot lock {}: {cause}", path.display()));
    let file = File::options().create(true).append(true).mode(0o600).open(&path).map_err(cannot)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(cause)) => Err(cannot(cause)),
        Err(TryLockError::WouldBlock) => Err(Error::refused(format!(
            "deployment {} is locked: another khost is running on it",
            identity.name()
        ))
        .remedy("wait for that run to end, or stop it")),
    }
}
