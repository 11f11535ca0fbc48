//! Finds the file that an import means.

use std::path::{Component, Path, PathBuf};

use khost_host::{Error, Result, nearest};

use crate::Language;
use crate::library::{Library, Origin, language_of};

/// Looks beside the importer, then beside the main script, then in the bundle.
pub fn locate(library: &Library, written: &str, importer: &Origin, language: Language) -> Result<Origin> {
    let Library { bundle, main_folder, .. } = library;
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
