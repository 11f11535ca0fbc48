//! Local files: bounded reads and atomic writes.

use std::fmt::Display;
use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256};
use data_encoding::HEXLOWER;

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

/// Text that spans lines must not depend on the editor that saved it.
pub fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn unreadable(name: impl Display, cause: impl Display) -> Error {
    Error::invalid(format!("cannot read {name}: {cause}"))
}

pub fn read_text(path: &Path) -> Result<String> {
    read_text_from(File::open(path).map_err(|cause| unreadable(path.display(), cause))?, path.display())
}

pub fn read_text_from(source: impl Read, name: impl Display) -> Result<String> {
    let bytes = read_bounded(source).map_err(|cause| unreadable(&name, cause))?;
    decode(&bytes).map_err(|error| error.context(format!("cannot read {name}")))
}

/// All that the source holds, unless that is more than [`MAX_TEXT_BYTES`].
pub fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_TEXT_BYTES {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_TEXT_BYTES >> 20)));
    }
    Ok(bytes)
}

/// For reading with no limit on size, which a device or a pipe could keep going for ever.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

/// The SHA-256 of a file of any size, in hex.
pub fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut context, mut buffer) = (open_regular(path)?, Context::new(&SHA256), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(HEXLOWER.encode(context.finish().as_ref())),
            count => context.update(&buffer[..count]),
        }
    }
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
