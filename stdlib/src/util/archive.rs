//! Tar files, and private scratch folders.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use khost_host::{Call, Change, Error, Primitive, Registry, Result, files};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Nothing;

const MOST_ENTRIES: usize = 10_000;
const MOST_BYTES: u64 = 64 << 30;
const MAGIC: (usize, &[u8]) = (257, b"ustar");

#[derive(Deserialize, JsonSchema)]
struct WriteArchive {
    /// The tar file to make. It must not exist, and only you can read it.
    path: String,
    /// Entries by name, each with its text.
    #[serde(default)]
    texts: BTreeMap<String, String>,
    /// Entries by name, each with the path of a local file.
    #[serde(default)]
    files: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadArchive {
    /// The tar file.
    path: String,
}

pub fn register(registry: &mut Registry) {
    registry.add(
        Primitive::read("temp_dir", "A new private folder, which is removed when the run ends.")
            .example("temp_dir() != temp_dir()")
            .computes(|call, Nothing {}| scratch_folder(call)),
    );
    registry.add(
        Primitive::write("write_archive", "Writes a new tar file, whole or not at all.")
            .positional(&["path"])
            .example(r#"write_archive("notes.tar", #{ texts: #{ note: "hello" } })"#)
            .runs(write_archive),
    );
    registry.add(
        Primitive::read(
            "read_archive",
            "Unpacks a tar file's regular files into a temporary folder, and gives their paths by name. \
             Gives nothing for a file that is not a tar file.",
        )
        .positional(&["path"])
        .example(
            r#"write_archive("a.tar", #{ texts: #{ note: "hi" } }); read_file(read_archive("a.tar").note)"#,
        )
        .computes(|call, ReadArchive { path }| {
            unpack(&call.env().path(&path), &scratch_folder(call)?)
                .map_err(|cause| Error::invalid(format!("cannot read {path}: {cause}")))
        }),
    );
}

fn scratch_folder(call: &Call) -> Result<PathBuf> {
    let folder =
        tempfile::Builder::new().prefix("khost-").permissions(PermissionsExt::from_mode(0o700)).tempdir();
    let folder = folder.map_err(|cause| Error::failed(format!("cannot make a temporary folder: {cause}")))?;
    let path = folder.path().to_owned();
    call.on_exit(async move { drop(folder) });
    Ok(path)
}

async fn write_archive(call: Call, input: WriteArchive) -> Result<()> {
    if call.permit(Change::create("local file", &input.path)).await?.is_none() {
        return Ok(());
    }
    let pack = || -> io::Result<()> {
        let path = std::path::absolute(call.env().path(&input.path))?;
        let draft = tempfile::NamedTempFile::new_in(path.parent().ok_or(io::ErrorKind::IsADirectory)?)?;
        let mut archive = tar::Builder::new(draft);
        let mut append = |name: &str, size: u64, content: &mut dyn Read| {
            let mut header = tar::Header::new_ustar();
            header.set_size(size);
            header.set_mode(0o600);
            archive.append_data(&mut header, name, content)
        };
        for (name, text) in &input.texts {
            append(name, text.len() as u64, &mut text.as_bytes())?;
        }
        for (name, source) in &input.files {
            let mut file = files::open_regular(&call.env().path(source))
                .map_err(|cause| io::Error::other(format!("{source}: {cause}")))?;
            append(name, file.metadata()?.len(), &mut file)?;
        }
        let draft = archive.into_inner()?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
    };
    pack().map_err(|cause| Error::failed(format!("cannot write {}: {cause}", input.path)))
}

/// Entries are stored under numbers, so that no name in the archive can lead out of the folder.
fn unpack(path: &Path, folder: &Path) -> io::Result<Option<BTreeMap<String, PathBuf>>> {
    let mut start = Vec::new();
    files::open_regular(path)?.take((MAGIC.0 + MAGIC.1.len()) as u64).read_to_end(&mut start)?;
    if start.get(MAGIC.0..) != Some(MAGIC.1) {
        return Ok(None);
    }
    let (mut unpacked, mut bytes) = (BTreeMap::new(), 0_u64);
    for (index, entry) in tar::Archive::new(File::open(path)?).entries()?.enumerate() {
        let mut entry = entry?;
        bytes = bytes.saturating_add(entry.size());
        if index >= MOST_ENTRIES || bytes > MOST_BYTES {
            return Err(io::Error::other(format!(
                "it is past the limit of {MOST_ENTRIES} entries or {} GiB",
                MOST_BYTES >> 30
            )));
        }
        if entry.header().entry_type().is_file() {
            let target = folder.join(index.to_string());
            io::copy(&mut entry, &mut File::create_new(&target)?)?;
            unpacked.insert(entry.path()?.to_string_lossy().into_owned(), target);
        }
    }
    Ok(Some(unpacked))
}
