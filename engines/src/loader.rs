//! Reads and compiles a file and all that it imports, each file once.
//!
//! Parsing is most of a start, so the files at each distance from the first are compiled at once. They are linked
//! afterwards, in the order of the text.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use khost_host::{Error, Result, files, no_break_space};

use crate::library::{Code, File, Library, Origin, Role, Source, language_of};
use crate::locate::locate;
use crate::run::on_several_cores;
use crate::{Language, lua_engine, rhai_engine};

/// In bytes. A syntax tree takes many times the size of its text.
pub const LARGEST_SCRIPT: usize = 8 << 20;
const LONGEST_IMPORT_CHAIN: usize = 64;

pub struct Loader<'a> {
    library: &'a Library,
    /// How many line numbers earlier Rhai files have taken.
    lines_taken: usize,
    unlinked: BTreeMap<Origin, Result<Unlinked>>,
    /// The files whose imports are being linked.
    chain: Vec<Origin>,
}

/// A file that is ready for its compiler.
struct Text {
    origin: Origin,
    source: Source,
    /// The line numbers of a Rhai file. Lua needs none.
    lines: Option<Range<usize>>,
}

struct Unlinked {
    file: File,
    /// Where each of its imports leads.
    targets: Vec<(String, Result<Origin>)>,
}

impl<'a> Loader<'a> {
    pub fn new(library: &'a Library) -> Self {
        let last_line = |file: &Arc<File>| match &file.code {
            Code::Rhai(program) => program.lines.end,
            Code::Lua(_) => 0,
        };
        let lines_taken = library.files().iter().map(last_line).max().unwrap_or(0);
        Self { library, lines_taken, unlinked: BTreeMap::new(), chain: Vec::new() }
    }

    pub fn load(mut self, origin: Origin) -> Result<Arc<File>> {
        let text = self.read(&origin)?;
        self.finish(text, Role::File)
    }

    pub fn load_entry(
        mut self,
        origin: Origin,
        name: &str,
        text: &str,
        language: Language,
    ) -> Result<Arc<File>> {
        let text = self.admit(origin, name.to_owned(), text, language)?;
        self.finish(text, Role::Entry)
    }

    fn finish(mut self, first: Text, role: Role) -> Result<Arc<File>> {
        let first = compile(self.library, first, role)?;
        let mut wanted: BTreeSet<Origin> = first.needs().collect();
        while !wanted.is_empty() {
            wanted.remove(&first.file.origin);
            wanted = self.compile_all(wanted);
        }
        Ok(self.link(first))
    }

    /// Compiles those that are new, and gives what they import.
    fn compile_all(&mut self, mut origins: BTreeSet<Origin>) -> BTreeSet<Origin> {
        origins.retain(|origin| !self.unlinked.contains_key(origin) && self.linked(origin).is_none());
        let texts = origins.iter().map(|origin| self.read(origin)).collect();
        let compiled = on_several_cores(texts, |text| compile(self.library, text?, Role::File));
        let wanted = compiled.iter().flatten().flat_map(Unlinked::needs).collect();
        self.unlinked.extend(origins.into_iter().zip(compiled));
        wanted
    }

    fn read(&mut self, origin: &Origin) -> Result<Text> {
        let name = origin.label();
        let language = language_of(origin.path()).ok_or_else(|| {
            Error::invalid(format!("{name} is not a script")).remedy("a script's name ends in .rhai or .lua")
        })?;
        let text = match origin {
            Origin::Bundled(path) => self.library.bundle.get(path).unwrap_or_default().to_owned(),
            Origin::File(path) => files::read_text(path)?,
        };
        self.admit(origin.clone(), name, &text, language)
    }

    fn admit(&mut self, origin: Origin, name: String, text: &str, language: Language) -> Result<Text> {
        if text.len() > LARGEST_SCRIPT {
            let limit = LARGEST_SCRIPT >> 20;
            return Err(Error::invalid(format!("{name} is over the limit of {limit} MiB for a script"))
                .remedy("move data into files, and read those with read_file"));
        }
        let mut text = files::with_plain_line_ends(text);
        if text.starts_with("#!") {
            text.replace_range(..2, if language == Language::Rhai { "//" } else { "--" });
        }
        let source = Source { name, text: text.into() };
        let lines = (language == Language::Rhai)
            .then(|| rhai_engine::lines_for(&source, self.lines_taken))
            .transpose()?;
        self.lines_taken = lines.as_ref().map_or(self.lines_taken, |lines| lines.end);
        Ok(Text { origin, source, lines })
    }

    fn linked(&self, origin: &Origin) -> Option<Arc<File>> {
        self.library.find(|file| file.origin == *origin)
    }

    fn link(&mut self, Unlinked { mut file, targets }: Unlinked) -> Arc<File> {
        self.chain.push(file.origin.clone());
        for (path, target) in targets {
            file.imports.insert(path, target.and_then(|origin| self.import(&origin)));
        }
        self.chain.pop();
        self.library.add(file)
    }

    fn import(&mut self, origin: &Origin) -> Result<Arc<File>> {
        if let Some(file) = self.linked(origin) {
            return Ok(file);
        }
        if self.chain.contains(origin) {
            let chain: Vec<String> = self.chain.iter().chain([origin]).map(Origin::label).collect();
            return Err(Error::invalid(format!("imports form a circle: {}", chain.join(" -> ")))
                .remedy("move what both need into a third module"));
        }
        if self.chain.len() == LONGEST_IMPORT_CHAIN {
            return Err(Error::invalid(format!("imports are nested more than {LONGEST_IMPORT_CHAIN} deep")));
        }
        // A failure stays, for each file that imports it.
        if let Some(Err(error)) = self.unlinked.get(origin) {
            return Err(error.clone());
        }
        let unlinked = self.unlinked.remove(origin).expect("all that is imported has been compiled")?;
        Ok(self.link(unlinked))
    }
}

impl Unlinked {
    fn needs(&self) -> impl Iterator<Item = Origin> {
        self.targets.iter().flat_map(|(_, target)| target).cloned()
    }
}

fn compile(library: &Library, Text { origin, source, lines }: Text, role: Role) -> Result<Unlinked> {
    let compiled = match lines {
        Some(lines) => {
            rhai_engine::compile(&source, lines, role).map(|(code, outline)| (Code::Rhai(code), outline))
        }
        None => lua_engine::compile(&source, role).map(|(code, outline)| (Code::Lua(code), outline)),
    };
    let (code, outline) = compiled.map_err(|error| {
        let line = error.trace.first().map_or(0, |place| place.line);
        Error { remedy: error.remedy.clone().or_else(|| no_break_space(&source.text, line)), ..error }
    })?;
    let file = File { origin, source, code, outline, imports: BTreeMap::new() };
    let paths = file.outline.imports.iter().filter_map(|import| import.path.as_ref());
    let targets =
        paths.map(|path| (path.clone(), locate(library, path, &file.origin, file.language()))).collect();
    Ok(Unlinked { file, targets })
}
