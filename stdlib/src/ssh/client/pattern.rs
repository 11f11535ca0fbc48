//! The patterns of OpenSSH's files.

/// `*` stands for any text and `?` for one character.
pub fn matches(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
    let (mut at, mut read, mut last_star) = (0, 0, None);
    while read < text.len() {
        match (pattern.get(at), last_star) {
            (Some(b'*'), _) => (at, last_star) = (at + 1, Some((at + 1, read))),
            (Some(&byte), _) if byte == b'?' || byte == text[read] => (at, read) = (at + 1, read + 1),
            (_, Some((after_star, taken))) => {
                (at, read, last_star) = (after_star, taken + 1, Some((after_star, taken + 1)));
            }
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(|byte| *byte == b'*')
}

/// Whether one pattern fits the host, and none that starts with `!` does.
pub fn list_matches<'a>(patterns: impl IntoIterator<Item = &'a str>, host: &str) -> bool {
    let host = host.to_ascii_lowercase();
    let mut found = false;
    for pattern in patterns.into_iter().map(str::to_ascii_lowercase) {
        match pattern.strip_prefix('!') {
            Some(negated) if matches(negated, &host) => return false,
            Some(_) => {}
            None => found |= matches(&pattern, &host),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_and_negations_select_hosts() {
        let selects = |host| list_matches(["web-?", "*.example.*", "!db.*"], host);
        assert!(["web-1", "WEB-2", "a.example.example.org"].into_iter().all(selects));
        assert!(!["web-10", "web-", "db.example.org", "example.org"].into_iter().any(selects));
    }
}
