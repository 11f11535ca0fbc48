//! Reading and adding to OpenSSH's known_hosts files.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::hmac;
use data_encoding::BASE64;
use khost_host::{Error, Result, files};
use russh::keys::PublicKey;

use super::pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    Plain,
    Revoked,
    Authority,
}

pub struct Entry {
    pub marker: Marker,
    /// `None` for a kind of key that khost cannot read, which still makes the host a known one.
    pub key: Option<PublicKey>,
    pub file: PathBuf,
    pub line: usize,
}

impl Entry {
    pub fn holds(&self, key: &PublicKey) -> bool {
        self.key.as_ref().is_some_and(|own| own.key_data() == key.key_data())
    }
}

pub fn lookup(paths: &[PathBuf], name: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for path in paths.iter().filter(|path| path.exists()) {
        for (index, line) in files::read_text(path)?.lines().enumerate() {
            let mut words = line.split_whitespace().peekable();
            let marker = match words.next_if(|word| word.starts_with(['@', '#'])) {
                None => Marker::Plain,
                Some("@revoked") => Marker::Revoked,
                Some("@cert-authority") => Marker::Authority,
                Some(_) => continue,
            };
            if words.next().is_some_and(|hosts| names(hosts, name)) {
                let key = PublicKey::from_openssh(&words.take(2).collect::<Vec<_>>().join(" ")).ok();
                entries.push(Entry { marker, key, file: path.clone(), line: index + 1 });
            }
        }
    }
    Ok(entries)
}

fn names(hosts: &str, name: &str) -> bool {
    let Some((salt, hash)) = hosts.strip_prefix("|1|").and_then(|hashed| hashed.split_once('|')) else {
        return pattern::list_matches(hosts.split(','), name);
    };
    BASE64.decode(salt.as_bytes()).is_ok_and(|salt| {
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
        BASE64.encode(hmac::sign(&key, name.as_bytes()).as_ref()) == hash
    })
}

/// Appends the key, unless another connection has just done so.
pub fn record(path: &Path, name: &str, key: &PublicKey) -> Result<()> {
    let cannot = |cause: io::Error| {
        Error::failed(format!("cannot record the host key of {name} in {}: {cause}", path.display()))
    };
    path.parent().map(files::create_private_dir).transpose()?;
    let mut file = File::options().create(true).append(true).mode(0o600).open(path).map_err(cannot)?;
    file.lock().map_err(cannot)?;
    if lookup(&[path.to_owned()], name)?.iter().any(|entry| entry.holds(key)) {
        return Ok(());
    }
    let is_mid_line = std::fs::read(path).map_err(cannot)?.last().is_some_and(|byte| *byte != b'\n');
    let line = format!("{}{name} {}\n", if is_mid_line { "\n" } else { "" }, key.to_string());
    file.write_all(line.as_bytes()).map_err(cannot)
}
