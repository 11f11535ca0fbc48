//! The scripts that are built into the binary.

use include_dir::{Dir, DirEntry, include_dir};
use khost_engines::{Bundle, Script};
use khost_host::Result;

static SCRIPTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/scripts");

pub fn bundle() -> Bundle {
    let mut files = Vec::new();
    let mut unseen: Vec<&DirEntry> =
        SCRIPTS.entries().iter().filter(|entry| !entry.path().starts_with("tests")).collect();
    while let Some(entry) = unseen.pop() {
        unseen.extend(entry.children());
        files.extend(entry.path().to_str().zip(entry.as_file().and_then(|file| file.contents_utf8())));
    }
    files.into_iter().collect()
}

/// A file of this name wins over a bundled script.
pub fn load(name: &str) -> Result<Script> {
    Script::load(name, &bundle())
}

/// What a deployment recorded: an absolute path, or a bundled name that no file in the working folder may shadow.
pub fn load_recorded(name: &str) -> Result<Script> {
    if name.starts_with('/') { load(name) } else { Script::bundled(name, &bundle()) }
}
