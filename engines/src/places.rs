//! Finds a key path, such as `.subnets[0].zone`, in the text of a literal.

use khost_host::syntax::{Language, Token, code_tokens};

use crate::outline::At;

/// The rest of a path that starts with this key. A problem's path ends at a colon.
pub fn after_key<'a>(path: &'a str, key: &str) -> Option<&'a str> {
    path.strip_prefix(key).filter(|rest| rest.starts_with([':', '.', '[']))
}

/// The place of the deepest part of the path that the literal at `start` has.
pub fn follow(language: Language, text: &str, start: At, mut path: &str) -> At {
    let line_start: usize = text.split_inclusive('\n').take(start.0 - 1).map(str::len).sum();
    let offset = line_start + text[line_start..].chars().take(start.1 - 1).map(char::len_utf8).sum::<usize>();
    let tokens = code_tokens(language, &text[offset..]);
    let (mut found, mut literal) = (0, &tokens[..]);
    while let Some((entry, value, rest)) = descend(language, literal, path) {
        (found, literal, path) = (entry, value, rest);
    }
    let before = &text[..offset + found];
    At(before.split('\n').count(), before.rsplit('\n').next().unwrap_or_default().chars().count() + 1)
}

/// Where the entry that the path begins with starts, the tokens from its value on, and the rest of the path.
fn descend<'a, 'p>(
    language: Language,
    literal: &'a [Token<'a>],
    path: &'p str,
) -> Option<(usize, &'a [Token<'a>], &'p str)> {
    entries(language, literal).into_iter().enumerate().find_map(|(index, entry)| {
        if let Some(rest) = path.strip_prefix(&format!("[{index}]")) {
            return Some((entry[0].start, entry, rest));
        }
        // Lua may write a key as `["key"] =`.
        let (key, value) = if entry[0].text == "[" { (1, 4) } else { (0, 2) };
        let rest = after_key(path.strip_prefix('.')?, entry.get(key)?.text.trim_matches(['"', '\'']))?;
        Some((entry[0].start, entry.get(value..)?, rest))
    })
}

/// The tokens from each entry of a list or map on.
fn entries<'a>(language: Language, literal: &'a [Token<'a>]) -> Vec<&'a [Token<'a>]> {
    let (mut entries, mut depth) = (Vec::new(), 0_usize);
    for (index, token) in literal.iter().enumerate() {
        depth = (depth + usize::from(token.opens(language))).saturating_sub(token.closes(language).into());
        if depth == 0 {
            break;
        }
        if depth == 1 && (index == 0 || matches!(token.text, "," | ";")) && index + 1 < literal.len() {
            entries.push(&literal[index + 1..]);
        }
    }
    entries
}
