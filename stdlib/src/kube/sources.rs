//! `read_manifests`: objects from files, folders, URLs and templates.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::join_all;
use khost_host::{Call, Error, ErrorKind, Result, Value, files, merge, unknown};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Map;

use super::manifest::Found;
use crate::net::Net;
use crate::util::{http, template};

const ENDINGS: [&str; 4] = ["yaml", "yml", "json", "j2"];
/// Ends a loop of symbolic links.
const DEEPEST_FOLDER: usize = 16;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ReadManifests {
    /// Files, folders (read with their subfolders, in order of name), URLs and templates.
    /// A name that ends in `.j2` is a template.
    sources: Vec<Source>,
    /// Values for every template.
    #[serde(default)]
    values: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Source {
    Place(String),
    Template {
        /// A path or URL.
        template: String,
        /// Merged over the values for every template.
        #[serde(default)]
        values: Map<String, Value>,
    },
}

pub(super) async fn read_manifests(net: Arc<Net>, call: Call, input: ReadManifests) -> Result<Vec<Value>> {
    let reads: Vec<_> = input.sources.iter().map(|source| read(&net, &call, source, &input.values)).collect();
    let mut found = Found::default();
    for outcome in join_all(reads).await.into_iter().flatten() {
        match outcome {
            Ok((place, text)) => found.add(&place, text.into()),
            Err(error) if error.kind == ErrorKind::Deferred => return Err(error),
            Err(error) => found.problems.push(error.to_string()),
        }
    }
    found.finish("read_manifests")
}

/// The name and text of each file of a source.
async fn read(
    net: &Net,
    call: &Call,
    source: &Source,
    shared: &Map<String, Value>,
) -> Vec<Result<(String, String)>> {
    let mut values = Value::Object(shared.clone());
    let (place, is_template) = match source {
        Source::Place(place) => (place, false),
        Source::Template { template, values: own } => {
            merge(&mut values, Value::Object(own.clone()));
            (template, true)
        }
    };
    let rendered = |name: String, text: Result<String>| {
        if text.as_ref().is_ok_and(|text| text.trim().is_empty()) {
            call.warn(format!("{name} is empty"));
        }
        let text = if is_template || name.ends_with(".j2") {
            template::render(&name, &text?, &values)?
        } else {
            text?
        };
        Ok((name, text))
    };
    if unknown::in_text(place) {
        return vec![Err(Error::deferred("read_manifests of a source that is not known yet"))];
    }
    if let Some(url) = url::Url::parse(place).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
        // Its query and user may be credentials.
        let name = format!("{}{}", url.origin().ascii_serialization(), url.path());
        return vec![rendered(name, http::fetch_text(net, place).await)];
    }
    let mut paths = Vec::new();
    if let Err(error) = collect(&call.env().path(place), 0, &mut paths) {
        return vec![Err(error)];
    }
    if paths.is_empty() {
        call.warn(format!("{place} holds no file that ends in .{}", ENDINGS.join(", .")));
    }
    paths.iter().map(|path| rendered(path.display().to_string(), files::read_text(path))).collect()
}

fn collect(path: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        let ending = path.extension().unwrap_or_default();
        if depth == 0 || ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)) {
            found.push(path.to_owned());
        }
        return Ok(());
    }
    let unreadable = |cause: String| Error::invalid(format!("cannot read {}: {cause}", path.display()));
    if depth > DEEPEST_FOLDER {
        return Err(unreadable(format!("folders are nested past the limit of {DEEPEST_FOLDER}")));
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = entries.map_err(|cause| unreadable(cause.to_string()))?;
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    names.iter().try_for_each(|name| collect(&path.join(name), depth + 1, found))
}
