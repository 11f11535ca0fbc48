//! Files of any size, to and from a host, in constant memory.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use data_encoding::HEXLOWER;
use futures::{StreamExt, stream};
use khost_host::{Action, Call, Change, Error, Primitive, Registry, Result, files};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::sync::mpsc;

use super::AsRoot;
use super::install::{Destination, TRANSFER_TIMEOUT, checksum, inspect_file, remote_path};
use crate::ssh::Ssh;
use crate::ssh::client::{Input, Piece};
use crate::ssh::remote::{Job, Watcher};
use crate::util::file_mode::FileMode;

const CHUNK: u64 = 128 << 10;

pub(super) fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.add(
        Primitive::write("ssh_upload", "Copies a local file to a host, unless it is there already.")
            .positional(&["host", "local_path", "path"])
            .example(
                r#"write_file("notes.txt", "Hello\n"); ssh_upload("root@192.0.2.10", "notes.txt", "/root/notes.txt")"#,
            )
            .runs_with(ssh, upload),
    );
    registry.add(
        Primitive::write("ssh_fetch", "Copies a file from a host to a local one that only you can read.")
            .positional(&["host", "path", "local_path"])
            .example(r#"ssh_fetch("root@192.0.2.10", "/etc/os-release", "os-release.txt")"#)
            .runs_with(ssh, fetch),
    );
}

#[derive(Serialize, JsonSchema)]
struct Copied {
    /// Whether anything was changed or, in a plan, would be.
    changed: bool,
    /// The file's checksum.
    sha256: String,
}

#[derive(Deserialize, JsonSchema)]
struct Upload {
    #[serde(flatten)]
    on: AsRoot,
    /// The file on this machine.
    local_path: String,
    /// Where it goes. Missing folders are made.
    path: String,
    /// Permissions in quotes, as in "0644". Without it, a new file gets "0600" and an old one keeps its own.
    mode: Option<FileMode>,
    /// The checksum that the local file must have.
    sha256: Option<String>,
}

async fn upload(ssh: Arc<Ssh>, call: Call, input: Upload) -> Result<Copied> {
    let (remote, path) = (&input.on.remote(&ssh, &call)?, &input.path);
    let mut source = Source::open(call.env().path(&input.local_path))?;
    source.expected = checksum(input.sha256.as_deref())?;
    let found = inspect_file(remote, path, false).await?;
    let file = Destination { remote, path, mode: input.mode, owner: None, found };

    // Where the checksum cannot save the transfer, it is worked out on the way.
    if source.expected.is_none() && file.found.as_ref().is_some_and(|found| found.size == source.size) {
        source.expected = Some(source.sha256().await?);
    }
    if let Some(sha256) = source.expected.clone().filter(|sha256| file.holds(sha256)) {
        return Ok(Copied { changed: file.correct_attributes().await?, sha256 });
    }
    if let Some(permit) = file.permit().await? {
        let (job, source) =
            (file.replacement(permit, Destination::FROM_INPUT, &source.size.to_string())?, source.clone());
        // An empty file has no last chunk to hold back.
        if source.size == 0 {
            source.sha256().await?;
        }
        remote.run(job.streamed_input(move || source.chunks())).await?;
    }
    Ok(Copied { changed: true, sha256: source.sha256().await? })
}

/// A local file to read through.
#[derive(Clone)]
struct Source {
    path: PathBuf,
    size: u64,
    expected: Option<String>,
    /// Known once it has been read to its end.
    sha256: Arc<OnceLock<String>>,
}

impl Source {
    fn open(path: PathBuf) -> Result<Self> {
        match std::fs::metadata(&path) {
            Ok(about) if about.is_file() => {
                Ok(Self { size: about.len(), path, expected: None, sha256: Arc::default() })
            }
            Ok(_) => Err(Error::invalid(format!("{} is not a file", path.display()))),
            Err(cause) => Err(Error::invalid(format!("cannot read {}: {cause}", path.display()))),
        }
    }

    /// The last chunk comes only once the whole is known to be right, so a wrong file never arrives whole.
    fn read(&self, mut take: impl FnMut(Bytes) -> bool) -> Result<String> {
        let cannot = |cause| Error::failed(format!("cannot read {}: {cause}", self.path.display()));
        let mut file = File::open(&self.path).map_err(cannot)?;
        let (mut digest, mut left) = (Context::new(&SHA256), self.size);
        let last = loop {
            let mut chunk = vec![0; left.min(CHUNK) as usize];
            file.read_exact(&mut chunk).map_err(cannot)?;
            digest.update(&chunk);
            left -= chunk.len() as u64;
            if left == 0 {
                break chunk;
            }
            if !take(chunk.into()) {
                return Err(Error::cancelled());
            }
        };
        let sha256 = HEXLOWER.encode(digest.finish().as_ref());
        if let Some(expected) = self.expected.as_ref().filter(|expected| **expected != sha256) {
            return Err(Error::failed(format!(
                "{} has the checksum {sha256}, not {expected}",
                self.path.display()
            ))
            .remedy("get the file again, or correct `sha256`"));
        }
        self.sha256.get_or_init(|| sha256.clone());
        take(last.into());
        Ok(sha256)
    }

    async fn sha256(&self) -> Result<String> {
        if let Some(known) = self.sha256.get() {
            return Ok(known.clone());
        }
        let source = self.clone();
        tokio::task::spawn_blocking(move || source.read(|_| true)).await.map_err(|_| Error::cancelled())?
    }

    fn chunks(&self) -> Input {
        let (source, (sender, mut receiver)) = (self.clone(), mpsc::channel(2));
        // A thread of its own: the runtime's pool is limited, and hundreds of these may wait on the network.
        std::thread::spawn(move || {
            if let Err(error) = source.read(|chunk| sender.blocking_send(Ok(chunk)).is_ok()) {
                drop(sender.blocking_send(Err(error)));
            }
        });
        stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
    }
}

#[derive(Deserialize, JsonSchema)]
struct Fetch {
    #[serde(flatten)]
    on: AsRoot,
    /// The file on the host.
    path: String,
    /// Where it goes on this machine. Missing folders are made.
    local_path: String,
}

async fn fetch(ssh: Arc<Ssh>, call: Call, Fetch { on, path, local_path }: Fetch) -> Result<Copied> {
    let remote = on.remote(&ssh, &call)?;
    let Some(sha256) = inspect_file(&remote, &path, false).await?.and_then(|found| found.sha256) else {
        return Err(match call.follows_planned_changes() {
            true => Error::deferred(format!("fetch {path} from {}", remote.name())),
            false => Error::failed(format!("{path} does not exist on {}", remote.name())),
        });
    };
    let local = call.env().path(&local_path);
    if local.exists() && Source::open(local.clone())?.sha256().await? == sha256 {
        return Ok(Copied { changed: false, sha256 });
    }
    let action = if local.exists() { Action::Update } else { Action::Create };
    if call.permit(Change::new(action, "file", local.display().to_string())).await?.is_some() {
        let mut draft = Draft::beside(&local)?;
        let job = Job::read(format!("fetch {path}"), r#"cat "$1""#, &[&remote_path(&path)?])
            .timeout(TRANSFER_TIMEOUT);
        remote.check(&job, &remote.watch(&job, &mut draft).await?)?;
        if HEXLOWER.encode(draft.digest.clone().finish().as_ref()) != sha256 {
            return Err(Error::failed(format!("{path} on {} changed while it was read", remote.name()))
                .remedy("fetch a copy that nothing writes to"));
        }
        draft.keep()?;
    }
    Ok(Copied { changed: true, sha256 })
}

/// A private file that takes the place of another once it is complete.
struct Draft {
    file: NamedTempFile,
    digest: Context,
    destination: PathBuf,
}

impl Draft {
    fn beside(path: &Path) -> Result<Self> {
        let cannot = |cause| cannot_write(path, cause);
        let destination =
            std::fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(cannot)?;
        let folder = destination.parent().unwrap_or(&destination);
        files::create_private_dir(folder)?;
        Ok(Self {
            file: NamedTempFile::new_in(folder).map_err(cannot)?,
            digest: Context::new(&SHA256),
            destination,
        })
    }

    fn keep(self) -> Result<()> {
        let Self { file, destination, .. } = self;
        let keep = || -> io::Result<()> {
            file.as_file().sync_all()?;
            file.persist(&destination)?;
            File::open(destination.parent().unwrap_or(&destination))?.sync_all()
        };
        keep().map_err(|cause| cannot_write(&destination, cause))
    }
}

impl Watcher for Draft {
    fn see(&mut self, piece: &Piece) -> Result<bool> {
        let Piece::Stdout(data) = piece else { return Ok(true) };
        self.digest.update(data);
        self.file.write_all(data).map(|()| false).map_err(|cause| cannot_write(&self.destination, cause))
    }

    fn restart(&mut self) -> Result<()> {
        self.digest = Context::new(&SHA256);
        let emptied = self.file.rewind().and_then(|()| self.file.as_file().set_len(0));
        emptied.map_err(|cause| cannot_write(&self.destination, cause))
    }
}

fn cannot_write(path: &Path, cause: io::Error) -> Error {
    Error::failed(format!("cannot write {}: {cause}", path.display()))
}
