//! Local files: bounded reads and atomic writes.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use crate::{Error, Result};

/// The largest file that is read into memory.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

/// Text from UTF-8, or from whichever encoding a byte order mark names.
pub fn decode(bytes: &[u8]) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::invalid("it is not UTF-8 text").remedy("save it as UTF-8")),
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let file = File::open(path)
        .map_err(|cause| Error::invalid(format!("cannot read {}: {cause}", path.display())))?;
    read_text_from(file, path.display())
}

pub(crate) fn read_text_from(source: impl Read, name: impl std::fmt::Display) -> Result<String> {
    let doing = format!("cannot read {name}");
    let mut bytes = Vec::new();
    source
        .take(MAX_TEXT_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|cause| Error::invalid(format!("{doing}: {cause}")))?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(Error::invalid(format!(
            "{doing}: it is larger than the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        )));
    }
    decode(&bytes).map_err(|error| error.context(doing))
}

/// Whether text that may name a key's file is instead the key itself, public or private.
pub fn is_key_text(text: &str) -> bool {
    let mut words = text.split_whitespace();
    let starts_with_type = words.next().is_some_and(|word| {
        ["ssh-", "ecdsa-sha2-", "sk-"].iter().any(|kind| word.starts_with(kind)) && !word.contains('/')
    });
    starts_with_type && words.next().is_some()
        || [" AAAA", "\n", "PRIVATE KEY"].iter().any(|sign| text.contains(sign))
}

/// Makes a folder and its missing parents, readable by this user alone.
pub fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(|cause| Error::failed(format!("cannot create {}: {cause}", path.display())))
}

/// Replaces a file durably: a crash or a full disk leaves the old content whole.
pub fn write_atomic(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        // Renaming over a symbolic link would cut it, so write where it points.
        let path = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content)?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|cause| Error::failed(format!("cannot write {}: {cause}", path.display())))
}
