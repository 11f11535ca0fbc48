//! Finds, reads and compiles a script and all that it imports, each file once.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use khost_host::syntax::Language;
use khost_host::{Error, Location, Result, files, nearest};
use parking_lot::RwLock;

use crate::outline::{At, Outline};
use crate::{Bundle, lua_engine, rhai_engine};

/// Starts the name of a bundled file in a [`Location`].
pub const BUNDLED: &str = "bundled:";
/// In bytes. A syntax tree takes many times the size of its text.
pub const LARGEST_SCRIPT: usize = 8 << 20;
const LONGEST_IMPORT_CHAIN: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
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

    fn label(&self) -> String {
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
    [Language::Rhai, Language::Lua].into_iter().find(|language| extension == language.extension())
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
    bundle: Bundle,
    main_folder: PathBuf,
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

    pub fn load(&self, origin: Origin) -> Result<Arc<File>> {
        Loader::new(self).load(origin)
    }

    /// Compiles text that has no file. Its imports are looked up from the main folder.
    pub fn add_entry(&self, name: &str, text: &str, language: Language) -> Result<Arc<File>> {
        let origin = Origin::File(self.main_folder.join("-"));
        Loader::new(self).compile(origin, name.to_owned(), text, language, Role::Entry)
    }
}

struct Loader<'a> {
    library: &'a Library,
    /// The files whose imports are being loaded.
    chain: Vec<Origin>,
    /// How many line numbers earlier Rhai files have taken.
    lines_taken: usize,
}

impl<'a> Loader<'a> {
    fn new(library: &'a Library) -> Self {
        let last_line = |file: &Arc<File>| match &file.code {
            Code::Rhai(program) => program.lines.end,
            Code::Lua(_) => 0,
        };
        let lines_taken = library.files.read().iter().map(last_line).max().unwrap_or(0);
        Self { library, chain: Vec::new(), lines_taken }
    }

    fn load(&mut self, origin: Origin) -> Result<Arc<File>> {
        if let Some(file) = self.library.find(|file| file.origin == origin) {
            return Ok(file);
        }
        let name = origin.label();
        if self.chain.contains(&origin) {
            let chain: Vec<String> = self.chain.iter().map(Origin::label).collect();
            return Err(Error::invalid(format!("imports form a circle: {} -> {name}", chain.join(" -> ")))
                .remedy("move what both need into a third module"));
        }
        if self.chain.len() == LONGEST_IMPORT_CHAIN {
            return Err(Error::invalid(format!("imports are nested more than {LONGEST_IMPORT_CHAIN} deep")));
        }
        let language = language_of(origin.path()).ok_or_else(|| {
            Error::invalid(format!("{name} is not a script")).remedy("a script's name ends in .rhai or .lua")
        })?;
        let text = match &origin {
            Origin::Bundled(path) => self.library.bundle.get(path).unwrap_or_default().to_owned(),
            Origin::File(path) => files::read_text(path)?,
        };
        self.compile(origin, name, &text, language, Role::File)
    }

    fn compile(
        &mut self,
        origin: Origin,
        name: String,
        text: &str,
        language: Language,
        role: Role,
    ) -> Result<Arc<File>> {
        if text.len() > LARGEST_SCRIPT {
            return Err(Error::invalid(format!(
                "{name} is over the limit of {} MiB for a script",
                LARGEST_SCRIPT >> 20
            ))
            .remedy("move data into files, and read those with read_file"));
        }
        // Text that spans lines must not depend on the editor that saved it.
        let mut text = text.replace("\r\n", "\n");
        if text.starts_with("#!") {
            text.replace_range(..2, if language == Language::Rhai { "//" } else { "--" });
        }
        let source = Source { name, text: text.into() };
        let (code, outline) = match language {
            Language::Rhai => {
                let (program, outline) = rhai_engine::compile(&source, self.lines_taken, role)?;
                self.lines_taken = program.lines.end;
                (Code::Rhai(program), outline)
            }
            Language::Lua => {
                let (program, outline) = lua_engine::compile(&source, role)?;
                (Code::Lua(program), outline)
            }
        };

        self.chain.push(origin.clone());
        let mut imports = BTreeMap::new();
        for path in outline.imports.iter().filter_map(|import| import.path.as_ref()) {
            let found = self.locate(path, &origin, language);
            imports.insert(path.clone(), found.and_then(|origin| self.load(origin)));
        }
        self.chain.pop();

        let file = Arc::new(File { origin, source, code, outline, imports });
        self.library.files.write().push(file.clone());
        Ok(file)
    }

    /// Looks beside the importer, then beside the main script, then in the bundle.
    fn locate(&self, written: &str, importer: &Origin, language: Language) -> Result<Origin> {
        let Library { bundle, main_folder, .. } = self.library;
        let names = file_names(written, language)?;
        let beside = importer.path().parent().unwrap_or(Path::new(""));
        let (on_disk, in_bundle): (&[&Path], &[&Path]) = match importer {
            Origin::File(_) => (&[beside, main_folder], &[Path::new("")]),
            Origin::Bundled(_) => (&[], &[beside, Path::new("")]),
        };
        let paths = |folders: &[&Path]| -> Vec<PathBuf> {
            folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).collect()
        };
        // A script that shares a module's name means that module, and not itself.
        let mut files = paths(on_disk).into_iter().filter_map(|path| path.canonicalize().ok());
        if let Some(path) = files.find(|path| path.is_file() && path != importer.path()) {
            return Ok(Origin::File(path));
        }
        let mut bundled = paths(in_bundle).into_iter().map(|path| without_dots(&path));
        if let Some(path) = bundled.find(|path| bundle.get(path).is_some()) {
            return Ok(Origin::Bundled(path));
        }

        let wanted = Path::new(written).parent().unwrap_or(Path::new(""));
        let entries = on_disk.iter().flat_map(|folder| std::fs::read_dir(folder.join(wanted))).flatten();
        let known: Vec<String> = (entries.flatten().map(|entry| wanted.join(entry.file_name())))
            .chain(bundle.files().map(|(path, _)| path.into()))
            .filter(|path| language_of(path).is_some())
            .map(|path| path.with_extension("").display().to_string())
            .filter(|path| path != written)
            .collect();
        let remedy = match nearest(written, known.iter().map(String::as_str)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("put {} beside the script", names[0]),
        };
        Err(Error::invalid(format!("there is no module `{written}`")).remedy(remedy))
    }
}

fn file_names(written: &str, importer: Language) -> Result<Vec<String>> {
    match (importer, language_of(Path::new(written))) {
        (Language::Rhai, Some(Language::Lua)) => Err(Error::invalid("a Rhai script cannot import Lua")),
        (_, Some(_)) => Ok(vec![written.to_owned()]),
        (Language::Rhai, None) => Ok(vec![format!("{written}.rhai")]),
        (Language::Lua, None) => {
            // Lua's own habit is `require("lib.k3s")`.
            let path = if written.contains('/') { written.to_owned() } else { written.replace('.', "/") };
            Ok(vec![format!("{path}.lua"), format!("{path}.rhai")])
        }
    }
}

fn without_dots(path: &Path) -> String {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain.display().to_string()
}
