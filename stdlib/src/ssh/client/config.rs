//! `~/.ssh/config`. Of `Match`, the criteria `all`, `host` and `originalhost` are understood; a block with
//! any other never applies.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use khost_host::{Env, Error, Result, files};

use super::pattern;

/// As in OpenSSH.
const DEEPEST_INCLUDE: usize = 16;

#[derive(Default)]
pub struct Config(Vec<Line>);

enum Line {
    Host(Vec<String>),
    Match(Vec<String>),
    Include(Config),
    Setting(String, Vec<String>),
}

/// What applies to one host, by lower-case keyword.
#[derive(Default)]
pub struct Settings(BTreeMap<String, Vec<String>>);

impl Settings {
    pub fn all(&self, keyword: &str) -> &[String] {
        self.0.get(keyword).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.all(keyword).first().map(String::as_str)
    }

    pub fn is_yes(&self, keyword: &str) -> bool {
        self.get(keyword).is_some_and(|word| ["yes", "true"].contains(&word.to_lowercase().as_str()))
    }

    pub fn host_name(&self, alias: &str) -> String {
        self.get("hostname").map_or_else(|| alias.to_owned(), |name| name.replace("%h", alias))
    }

    /// The first value wins, except that identity files add up.
    fn set(&mut self, keyword: &str, values: &[String]) {
        let is_proxy = |keyword: &str| ["proxyjump", "proxycommand"].contains(&keyword);
        if is_proxy(keyword) && self.0.keys().any(|earlier| is_proxy(earlier)) {
            return;
        }
        let known = self.0.entry(keyword.to_owned()).or_default();
        if known.is_empty() || keyword == "identityfile" {
            known.extend_from_slice(values);
        }
    }
}

impl Config {
    pub fn load(env: &Env) -> Result<Self> {
        let path = env.path("~/.ssh/config");
        if path.exists() { Self::read(&path, env, 0) } else { Ok(Self::default()) }
    }

    fn read(path: &Path, env: &Env, depth: usize) -> Result<Self> {
        if depth > DEEPEST_INCLUDE {
            return Err(Error::invalid(format!(
                "{} includes itself, or is nested past the limit of {DEEPEST_INCLUDE} files",
                path.display()
            )));
        }
        let mut lines = Vec::new();
        let text = files::with_plain_line_ends(&files::read_text(path)?);
        for (index, line) in text.lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let is_gap = |c: char| c.is_whitespace() || c == '=';
            let (keyword, rest) = line.split_once(is_gap).unwrap_or((line, ""));
            let values = words(rest.trim_start_matches(is_gap)).ok_or_else(|| {
                Error::invalid(format!("{} line {}: a quote is not closed", path.display(), index + 1))
            })?;
            match keyword.to_lowercase().as_str() {
                "host" => lines.push(Line::Host(values)),
                "match" => lines.push(Line::Match(values)),
                "include" => {
                    for file in
                        values.iter().flat_map(|glob| expand(&env.path("~/.ssh").join(env.path(glob))))
                    {
                        lines.push(Line::Include(Self::read(&file, env, depth + 1)?));
                    }
                }
                keyword => lines.push(Line::Setting(keyword.to_owned(), values)),
            }
        }
        Ok(Self(lines))
    }

    pub fn settings(&self, alias: &str) -> Settings {
        let mut settings = Settings::default();
        self.apply(alias, &mut settings);
        settings
    }

    fn apply(&self, alias: &str, settings: &mut Settings) {
        let mut active = true;
        for line in &self.0 {
            match line {
                Line::Host(patterns) => {
                    active = pattern::list_matches(patterns.iter().map(String::as_str), alias)
                }
                Line::Match(criteria) => active = holds(criteria, alias, &settings.host_name(alias)),
                Line::Include(config) if active => config.apply(alias, settings),
                Line::Setting(keyword, values) if active => settings.set(keyword, values),
                Line::Include(_) | Line::Setting(..) => {}
            }
        }
    }
}

fn holds(criteria: &[String], alias: &str, host_name: &str) -> bool {
    criteria.chunks(2).all(|criterion| match (criterion[0].to_lowercase().as_str(), criterion.get(1)) {
        ("all", None) => true,
        ("host", Some(patterns)) => pattern::list_matches(patterns.split(','), host_name),
        ("originalhost", Some(patterns)) => pattern::list_matches(patterns.split(','), alias),
        _ => false,
    })
}

/// Splits at spaces outside quotes, up to a comment.
fn words(text: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', _) => {
                let escaped = characters.next_if(|next| "\\\"' ".contains(*next));
                word.get_or_insert_default().push(escaped.unwrap_or('\\'));
            }
            ('#', None) if word.is_none() => break,
            ('"' | '\'', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            (_, None) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

/// The files that a path with wildcards stands for, in order.
fn expand(glob: &Path) -> Vec<PathBuf> {
    let step = |folder: PathBuf, part: Component| -> Vec<PathBuf> {
        let wanted = part.as_os_str().to_string_lossy();
        if !wanted.contains(['*', '?']) {
            return vec![folder.join(part)];
        }
        let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        let fits = |name: &str| !name.starts_with('.') && pattern::matches(&wanted, name);
        entries.filter(|entry| fits(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect()
    };
    let mut paths = glob.components().fold(vec![PathBuf::new()], |paths, part| {
        paths.into_iter().flat_map(|path| step(path, part)).collect()
    });
    paths.retain(|path| path.is_file());
    paths.sort();
    paths
}
