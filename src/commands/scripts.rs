//! `scripts` and `init`: what there is to run, and with which parameters.

use std::path::Path;
use std::sync::Arc;

use khost_engines::{Origin, Script};
use khost_host::{Env, Error, Result, files, sha256_hex};
use url::Url;

use super::job::declared_params;
use crate::bundle::{self, bundle};
use crate::terminal;
use crate::world::Home;

/// Says which script a name led to.
pub fn describe(origin: &Origin) -> String {
    match origin {
        Origin::Bundled(name) => format!("bundled script {name}"),
        Origin::File(path) => format!("script {}", path.display()),
    }
}

pub fn list() {
    let bundle = bundle();
    // A bundled script opens with a comment whose first sentence says what it is for.
    let purpose = |name| {
        let comment = bundle.get(name).and_then(|text| text.lines().next()).unwrap_or_default();
        comment
            .trim_start_matches(['/', '-', ' '])
            .split(". ")
            .next()
            .unwrap_or_default()
            .trim_end_matches('.')
    };
    terminal::print_table(
        ["SCRIPT", "BUILDS"],
        bundle.flows().map(|name| [name, purpose(name)].map(String::from)),
    );
}

pub fn eject(name: &str, folder: &Path) -> Result<()> {
    let script = Script::bundled(name, &bundle())?;
    let copies: Vec<_> =
        script.sources().into_iter().map(|(origin, text)| (folder.join(origin.path()), text)).collect();
    let edited =
        copies.iter().filter(|(path, text)| std::fs::read(path).is_ok_and(|there| there != text.as_bytes()));
    let edited: Vec<String> = edited.map(|(path, _)| path.display().to_string()).collect();
    if !edited.is_empty() {
        return Err(Error::refused(format!(
            "these files exist, with other content:\n  {}",
            edited.join("\n  ")
        ))
        .remedy("nothing was written; eject into another folder"));
    }
    for (path, text) in &copies {
        let parent = path.parent().unwrap_or(folder);
        std::fs::create_dir_all(parent)
            .map_err(|cause| Error::failed(format!("cannot create {}: {cause}", parent.display())))?;
        files::write_atomic(path, text.as_bytes(), 0o644)?;
    }
    let main = folder.join(script.origin().path());
    terminal::note(format!("Wrote {} files. Run your copy with: khost run {}", copies.len(), main.display()));
    Ok(())
}

pub async fn init(env: &Env, name: &str, schema: bool) -> Result<()> {
    let registry = Arc::new(khost_stdlib::registry(env)?);
    let script = bundle::load(name)?;
    let spec = declared_params(&script, &registry, env).await?.ok_or_else(|| {
        Error::invalid(format!("{name} declares no parameters"))
            .remedy("a flow declares them in a function params()")
    })?;
    let schema_text = format!("{:#}", spec.json_schema());
    if schema {
        terminal::print(schema_text);
        return Ok(());
    }
    match save_schema(env, &script, &schema_text) {
        Ok(address) => terminal::print(format!("# yaml-language-server: $schema={address}")),
        Err(error) => terminal::note(format!("warning: the file names no schema for editors: {error}")),
    }
    terminal::print(spec.starter_file(name).trim_end());
    Ok(())
}

/// Puts the schema where an editor can read it with no network, wherever the parameter file ends up.
fn save_schema(env: &Env, script: &Script, schema: &str) -> Result<Url> {
    let folder = Home::find(env)?.schemas();
    files::create_private_dir(&folder)?;
    let source = sha256_hex(describe(script.origin()));
    let path = folder.join(format!("{}-{}.json", script.stem(), &source[..8]));
    files::write_atomic(&path, schema.as_bytes(), 0o644)?;
    Url::from_file_path(&path).map_err(|()| Error::failed(format!("{} is not absolute", path.display())))
}
