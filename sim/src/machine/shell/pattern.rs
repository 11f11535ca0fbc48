//! Shell patterns, in which a backslash quotes the next character.

use super::super::fs::{Actor, FileSystem};

enum Token {
    Star,
    /// One character in these ranges or, when negated, outside them.
    One {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
}

pub struct Pattern(Vec<Token>);

pub fn escape(text: &str) -> String {
    text.chars().flat_map(|c| "\\*?[]!-".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// Reads a bracket expression after its `[`, and gives what follows it.
fn bracket(text: &str) -> Option<(Token, &str)> {
    let negated = text.starts_with('!');
    let mut chars = text[usize::from(negated)..].chars();
    let mut ranges = Vec::new();
    loop {
        let low = match chars.next()? {
            ']' if !ranges.is_empty() => return Some((Token::One { negated, ranges }, chars.as_str())),
            '\\' => chars.next()?,
            c => c,
        };
        let is_range = chars.as_str().starts_with('-') && !chars.as_str().starts_with("-]");
        ranges.push((low, if is_range { chars.nth(1)? } else { low }));
    }
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let literal = |c| Token::One { negated: false, ranges: vec![(c, c)] };
        let (mut chars, mut tokens) = (text.chars(), Vec::new());
        while let Some(c) = chars.next() {
            tokens.push(match c {
                '*' => Token::Star,
                '?' => Token::One { negated: true, ranges: Vec::new() },
                '\\' => literal(chars.next().unwrap_or(c)),
                '[' if let Some((token, rest)) = bracket(chars.as_str()) => {
                    chars = rest.chars();
                    token
                }
                _ => literal(c),
            });
        }
        Pattern(tokens)
    }

    pub fn matches(&self, text: &str) -> bool {
        let (mut index, mut chars) = (0, text.chars());
        let mut last_star = None;
        loop {
            match (self.0.get(index), chars.clone().next()) {
                (None, None) => return true,
                (Some(Token::Star), _) => last_star = Some((index, chars.clone())),
                (Some(Token::One { negated, ranges }), Some(c))
                    if *negated != ranges.iter().any(|(low, high)| (*low..=*high).contains(&c)) =>
                {
                    chars.next();
                }
                _ => match &mut last_star {
                    Some((star, resume)) if !resume.as_str().is_empty() => {
                        resume.next();
                        (index, chars) = (*star, resume.clone());
                    }
                    _ => return false,
                },
            }
            index += 1;
        }
    }

    /// Removes a matching prefix or suffix, as `#`, `##`, `%` and `%%` do.
    pub fn trim<'a>(&self, text: &'a str, operator: &str) -> &'a str {
        let cuts = text.char_indices().map(|(at, _)| at).chain([text.len()]).map(|at| text.split_at(at));
        let prefix = operator.starts_with('#');
        let mut left = cuts.filter_map(|(head, tail)| {
            let (removed, kept) = if prefix { (head, tail) } else { (tail, head) };
            self.matches(removed).then_some(kept)
        });
        if matches!(operator, "#" | "%%") { left.next() } else { left.next_back() }.unwrap_or(text)
    }
}

/// The paths that a pattern names, sorted.
pub fn glob(fs: &FileSystem, actor: &Actor, pattern: &str) -> Vec<String> {
    let mut found = vec![String::new()];
    for component in pattern.split_inclusive('/') {
        let name = component.trim_end_matches('/');
        let (matcher, slash) = (Pattern::new(name), &component[name.len()..]);
        let step = |prefix: &String| {
            let entries = match name {
                "" | "." | ".." => vec![name.to_owned()],
                _ => fs.list(actor, if prefix.is_empty() { "." } else { prefix }).unwrap_or_default(),
            };
            let visible = entries.iter().filter(|entry| name.starts_with('.') || !entry.starts_with('.'));
            let matching = visible.filter(|entry| matcher.matches(entry));
            let paths = matching.map(|entry| format!("{prefix}{entry}{slash}"));
            let is_directory = |path: &str| fs.stat(actor, path, true).is_ok_and(|node| node.is_directory());
            paths.filter(|path| slash.is_empty() || is_directory(path)).collect::<Vec<_>>()
        };
        found = found.iter().flat_map(step).collect();
    }
    found
}
