//! A script and all that it imports, compiled.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use khost_host::syntax::Language;
use khost_host::{Error, Location, Result};
use parking_lot::RwLock;

use crate::loader::Loader;
use crate::outline::{At, Outline};
use crate::{Bundle, lua_engine, rhai_engine};

/// Starts the name of a bundled file in a [`Location`].
pub const BUNDLED: &str = "bundled:";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// Its path in the bundle.
    Bundled(String),
    /// Its absolute path.
    File(PathBuf),
}

impl Origin {
    pub fn path(&self) -> &Path {
        match self {
            Self::Bundled(path) => Path::new(path),
            Self::File(path) => path,
        }
    }

    pub(crate) fn label(&self) -> String {
        match self {
            Self::Bundled(path) => format!("{BUNDLED}{path}"),
            Self::File(path) => {
                let here = std::env::current_dir().unwrap_or_default();
                path.strip_prefix(here).unwrap_or(path).display().to_string()
            }
        }
    }
}

pub fn language_of(path: &Path) -> Option<Language> {
    let extension = path.extension()?;
    [Language::Rhai, Language::Lua]
        .into_iter()
        .find(|language| extension.eq_ignore_ascii_case(language.extension()))
}

pub struct Source {
    /// As errors show it.
    pub name: String,
    pub text: Arc<str>,
}

impl Source {
    pub fn location(&self, line: usize, column: Option<usize>) -> Location {
        Location { file: self.name.clone(), source: self.text.clone(), line, column }
    }

    pub fn blame(&self, mut error: Error, At(line, column): At) -> Error {
        error.trace.push(self.location(line, Some(column)));
        error
    }
}

pub enum Code {
    Rhai(rhai_engine::Program),
    Lua(lua_engine::Program),
}

pub struct File {
    pub origin: Origin,
    pub source: Source,
    pub code: Code,
    pub outline: Outline,
    /// By the path as it is written. A failure waits here, so that a check can report all of them.
    pub imports: BTreeMap<String, Result<Arc<File>>>,
}

impl File {
    pub fn import(&self, path: Option<&str>) -> Result<Arc<File>> {
        path.and_then(|path| self.imports.get(path)).cloned().unwrap_or_else(|| {
            Err(Error::invalid("the name of a module is computed here")
                .remedy("write it as literal text, so that khost can follow it without running the script"))
        })
    }
}

/// Text that is typed at a prompt may call functions of other entries, and has a result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    File,
    Entry,
}

pub struct Library {
    pub bundle: Bundle,
    pub main_folder: PathBuf,
    files: RwLock<Vec<Arc<File>>>,
}

impl Library {
    pub fn new(bundle: &Bundle, main_folder: &Path) -> Arc<Self> {
        Arc::new(Self {
            bundle: bundle.clone(),
            main_folder: main_folder.to_owned(),
            files: RwLock::default(),
        })
    }

    pub fn files(&self) -> Vec<Arc<File>> {
        self.files.read().clone()
    }

    pub fn find(&self, wanted: impl Fn(&File) -> bool) -> Option<Arc<File>> {
        self.files.read().iter().rev().find(|file| wanted(file)).cloned()
    }

    pub fn add(&self, file: File) -> Arc<File> {
        let file = Arc::new(file);
        self.files.write().push(file.clone());
        file
    }

    pub fn load(&self, origin: Origin) -> Result<Arc<File>> {
        Loader::new(self).load(origin)
    }

    /// Compiles text that has no file. Its imports are looked up from the main folder.
    pub fn add_entry(&self, name: &str, text: &str, language: Language) -> Result<Arc<File>> {
        let origin = Origin::File(self.main_folder.join("-"));
        Loader::new(self).load_entry(origin, name, text, language)
    }
}
