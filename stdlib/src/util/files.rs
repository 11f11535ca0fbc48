//! Files on the operator's machine.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use khost_host::{Action, Call, Change, Error, Primitive, Registry, Result, files, unknown};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use schemars::JsonSchema;
use serde::Deserialize;

use super::file_mode::FileMode;
use crate::common::Changed;

const KIND: &str = "local file";

#[derive(Deserialize, JsonSchema)]
struct At {
    /// The file's path, from the working folder. `~` is the home folder.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
struct WriteFile {
    /// The file's path, from the working folder. `~` is the home folder.
    path: String,
    /// The text that it should hold.
    content: String,
    /// Its permissions, as in "0644". Unset, a file keeps its own and a new one gets "0600".
    mode: Option<FileMode>,
}

#[derive(Default)]
struct LocalFiles {
    /// What a plan would have written or removed by now, so that the disk says nothing true about it.
    planned: Mutex<HashSet<PathBuf>>,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Primitive::pure(
            "open_files_limit",
            "How many files and connections khost may have open, if there is a limit.",
        )
        .example("open_files_limit()")
        .computes(|_, super::Nothing {}| Ok(getrlimit(Resource::Nofile).current)),
    );
    let local = Arc::new(LocalFiles::default());
    registry.add(
        Primitive::read("read_file", "The text of a local file.")
            .positional(&["path"])
            .example(r#"if file_exists("notes.txt") { print(read_file("notes.txt")); }"#)
            .runs_with(&local, |local, call, at| local.read(call, at, files::read_text)),
    );
    registry.add(
        Primitive::read("file_exists", "Whether a local file or folder exists.")
            .positional(&["path"])
            .example(r#"file_exists("notes.txt")"#)
            .runs_with(&local, |local, call, at| {
                local.read(call, at, |path| Ok(found(path, path.metadata())?.is_some()))
            }),
    );
    registry.add(
        Primitive::read("file_sha256", "The SHA-256 of a local file of any size, in hex.")
            .positional(&["path"])
            .example(r#"if file_exists("notes.txt") { print(file_sha256("notes.txt")); }"#)
            .runs_with(&local, |local, call, at| local.read(call, at, file_sha256)),
    );
    registry.add(
        Primitive::write(
            "write_file",
            "Makes a local file hold this text, atomically. Missing folders are made.",
        )
        .positional(&["path", "content"])
        .example(r#"write_file("notes.txt", "hello", #{ mode: "0644" })"#)
        .takes_placeholders()
        .runs_with(&local, write_file),
    );
    registry.add(
        Primitive::delete("remove_file", "Deletes a local file, if it is there.")
            .positional(&["path"])
            .example(r#"remove_file("notes.txt")"#)
            .runs_with(&local, remove_file),
    );
}

impl LocalFiles {
    fn locate(&self, call: &Call, given: &str) -> Result<PathBuf> {
        let path = std::path::absolute(call.env().path(given))
            .map_err(|cause| Error::invalid(format!("cannot use the path {given:?}: {cause}")))?;
        if unknown::in_text(given) || self.planned.lock().contains(&path) {
            return Err(Error::deferred(format!("use {KIND} {given}")));
        }
        Ok(path)
    }

    async fn read<T: Send + 'static>(
        self: Arc<Self>,
        call: Call,
        at: At,
        read: fn(&Path) -> Result<T>,
    ) -> Result<T> {
        let path = self.locate(&call, &at.path)?;
        tokio::task::spawn_blocking(move || read(&path)).await.map_err(|_| Error::cancelled())?
    }

    async fn change(
        &self,
        call: &Call,
        change: Change,
        path: &Path,
        make: impl FnOnce() -> Result<()>,
    ) -> Result<Changed> {
        match call.permit(change).await? {
            Some(_) => make()?,
            None => self.planned.lock().extend([path.to_owned()]),
        }
        Ok(Changed { changed: true })
    }
}

fn trouble(doing: &str, path: &Path, cause: io::Error) -> Error {
    Error::failed(format!("cannot {doing} {}: {cause}", path.display()))
}

/// Only "not found" means absent; a folder that may not be entered does not.
fn found(path: &Path, metadata: io::Result<Metadata>) -> Result<Option<Metadata>> {
    match metadata {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|cause| trouble("look at", path, cause)),
    }
}

fn file_sha256(path: &Path) -> Result<String> {
    files::sha256(path).map_err(|cause| trouble("read", path, cause))
}

async fn write_file(local: Arc<LocalFiles>, call: Call, input: WriteFile) -> Result<Changed> {
    let path = local.locate(&call, &input.path)?;
    let live = found(&path, path.metadata())?;
    if live.as_ref().is_some_and(|live| !live.is_file()) {
        return Err(Error::invalid(format!("cannot write {}: it is not a regular file", path.display())));
    }
    let live_mode = live.as_ref().map(|live| live.permissions().mode() & 0o7777);
    let mode = input.mode.map(|mode| mode.0).or(live_mode).unwrap_or(0o600);
    let content = input.content.as_bytes();
    let same_size = live.as_ref().is_some_and(|live| live.len() == content.len() as u64);
    if live_mode == Some(mode) && same_size && std::fs::read(&path).is_ok_and(|held| held == content) {
        return Ok(Changed { changed: false });
    }
    let write = || {
        path.parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .map_err(|cause| trouble("write", &path, cause))?;
        files::write_atomic(&path, content, mode)
    };
    let action = if live.is_some() { Action::Update } else { Action::Create };
    local.change(&call, Change::new(action, KIND, &input.path), &path, write).await
}

async fn remove_file(local: Arc<LocalFiles>, call: Call, at: At) -> Result<Changed> {
    let path = local.locate(&call, &at.path)?;
    match found(&path, path.symlink_metadata())? {
        None => Ok(Changed { changed: false }),
        Some(live) if live.is_dir() => {
            Err(Error::invalid(format!("cannot remove {}: it is a folder", path.display())))
        }
        Some(_) => {
            let remove = || std::fs::remove_file(&path).map_err(|cause| trouble("remove", &path, cause));
            local.change(&call, Change::delete(KIND, &at.path), &path, remove).await
        }
    }
}
