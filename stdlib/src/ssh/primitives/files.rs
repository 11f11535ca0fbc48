//! Text files on a host.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::Arc;

use khost_host::{Call, Error, Primitive, Registry, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::install::{Destination, TRANSFER_TIMEOUT, inspect, inspect_file, remote_path, text_of};
use super::{AsRoot, Changed, update};
use crate::ssh::Ssh;
use crate::ssh::remote::Job;
use crate::util::file_mode::FileMode;

pub(super) fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.add(
        Primitive::read(
            "ssh_read_file",
            "Returns the text of a file on a host, or nothing when it is absent.",
        )
        .positional(&["host", "path"])
        .example(r#"print(ssh_read_file("root@192.0.2.10", "/etc/os-release"))"#)
        .runs_with(ssh, read_file),
    );
    registry.add(
        Primitive::read("ssh_files", "Describes several paths on a host in one round trip, following links.")
            .positional(&["host", "paths"])
            .example(r#"ssh_files("root@192.0.2.10", ["/etc", "/swapfile"], #{ read: ["/etc/hostname"] })"#)
            .runs_with(ssh, files),
    );
    registry.add(
        Primitive::write("ssh_write_file", "Makes a file on a host hold this text, replacing it atomically.")
            .positional(&["host", "path", "content"])
            .example(r#"ssh_write_file("root@192.0.2.10", "/etc/motd", "Welcome\n", #{ mode: "0644" })"#)
            .runs_with(ssh, write_file),
    );
    registry.add(
        Primitive::write(
            "ssh_remove_file",
            "Removes a file, a link or a folder from a host, without asking.",
        )
        .positional(&["host", "path"])
        .example(r#"ssh_remove_file("root@192.0.2.10", "/etc/motd")"#)
        .runs_with(ssh, remove_file),
    );
}

#[derive(Deserialize, JsonSchema)]
struct ReadFile {
    #[serde(flatten)]
    on: AsRoot,
    /// The file, of up to 45 MiB.
    path: String,
}

async fn read_file(ssh: Arc<Ssh>, call: Call, ReadFile { on, path }: ReadFile) -> Result<Option<String>> {
    let remote = on.remote(&ssh, &call)?;
    let content = inspect_file(&remote, &path, true).await?.and_then(|found| found.content);
    content.map(|content| text_of(&remote, &path, content)).transpose()
}

#[derive(Deserialize, JsonSchema)]
struct Files {
    #[serde(flatten)]
    on: AsRoot,
    /// The paths to describe.
    paths: Vec<String>,
    /// The paths whose text is wanted too.
    #[serde(default)]
    read: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct File {
    /// Whether anything is there.
    exists: bool,
    /// Whether it is a folder.
    is_dir: bool,
    /// The checksum of a regular file.
    sha256: Option<String>,
    /// Its permissions, as in "0644".
    mode: Option<String>,
    /// The text of a regular file that is listed in `read`.
    content: Option<String>,
}

async fn files(ssh: Arc<Ssh>, call: Call, input: Files) -> Result<BTreeMap<String, File>> {
    let remote = input.on.remote(&ssh, &call)?;
    let described = input.paths.iter().map(|path| (path.as_str(), false));
    let wanted: BTreeMap<_, _> =
        described.chain(input.read.iter().map(|path| (path.as_str(), true))).collect();
    let wanted = Vec::from_iter(wanted);
    let mut files = BTreeMap::new();
    for ((path, _), found) in wanted.iter().zip(inspect(&remote, &wanted).await?) {
        let file = match found {
            Some(found) => File {
                exists: true,
                is_dir: found.is_dir,
                sha256: found.sha256,
                mode: Some(found.mode.to_string()),
                content: found.content.map(|content| text_of(&remote, path, content)).transpose()?,
            },
            None => File::default(),
        };
        files.insert((*path).to_owned(), file);
    }
    Ok(files)
}

#[derive(Deserialize, JsonSchema)]
struct WriteFile {
    #[serde(flatten)]
    on: AsRoot,
    /// The file. Missing folders are made.
    path: String,
    /// Its text.
    content: String,
    /// Permissions in quotes, as in "0644". Without it, a new file gets "0600" and an old one keeps its own.
    mode: Option<FileMode>,
    /// `user` or `user:group`. Without it, an old file keeps its own.
    owner: Option<String>,
}

async fn write_file(ssh: Arc<Ssh>, call: Call, input: WriteFile) -> Result<Changed> {
    let (remote, path) = (&input.on.remote(&ssh, &call)?, &input.path);
    let found = inspect_file(remote, path, false).await?;
    let file = Destination { remote, path, mode: input.mode, owner: input.owner.as_deref(), found };
    Ok(Changed { changed: file.write(input.content.into_bytes()).await? })
}

#[derive(Deserialize, JsonSchema)]
struct RemoveFile {
    #[serde(flatten)]
    on: AsRoot,
    /// What to remove. A link is removed, never what it leads to.
    path: String,
    /// Needed for a folder, which goes with all that it holds.
    #[serde(default)]
    recursive: bool,
}

async fn remove_file(ssh: Arc<Ssh>, call: Call, input: RemoveFile) -> Result<Changed> {
    let remote = input.on.remote(&ssh, &call)?;
    // With a slash at its end, a link would stand for its folder.
    let path: std::path::PathBuf = Path::new(&remote_path(&input.path)?).components().collect();
    if !matches!(path.components().next_back(), Some(Component::Normal(_))) {
        return Err(Error::refused(format!("will not remove `{}`", input.path))
            .remedy("end the path in the name of what should go"));
    }
    let (path, doing) = (path.to_string_lossy(), format!("remove {}", input.path));
    let script = r#"
        if [ -L "$1" ]; then echo file;
        elif [ -d "$1" ]; then echo folder;
        elif [ -e "$1" ]; then echo file;
        fi"#;
    match remote.run(Job::read(&doing, script, &[&path])).await?.trim() {
        "" => return Ok(Changed { changed: false }),
        "folder" if !input.recursive => {
            return Err(Error::refused(format!("{} on {} is a folder", input.path, remote.name()))
                .remedy("set `recursive` to remove it with all that it holds"));
        }
        _ => {}
    }
    if let Some(permit) = call.permit(update(&remote, "file", &input.path).detail("removed")).await? {
        let options = if input.recursive { "-rf" } else { "-f" };
        remote
            .run(Job::write(permit, doing, r#"rm "$@""#, &[options, &path]).timeout(TRANSFER_TIMEOUT))
            .await?;
    }
    Ok(Changed { changed: true })
}
