//! The wildcard patterns of faults and stubs.

/// Whether the whole of `text` matches `pattern`, in which `*` stands for any run of characters.
pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(inner) = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail)) else { return false };
    middle.split('*').try_fold(inner, |left, part| left.split_once(part).map(|(_, after)| after)).is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_pattern_covers_the_whole_text() {
        assert!(matches("/servers", "/servers"));
        assert!(!matches("/servers", "/servers/1"));
        assert!(matches("*", ""));
        assert!(matches("/servers/*/actions/*on", "/servers/1/actions/poweron"));
        assert!(!matches("ab*ba", "aba"));
        assert!(!matches("*b*a*", "ab"));
    }
}
