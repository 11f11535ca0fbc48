//! Hints for what was mistyped.

const MOST_LISTED: usize = 12;

/// The choice that `word` most likely misspells.
pub fn nearest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| text.to_lowercase().replace('-', "_");
    let word = fold(word);
    let allowed = (word.chars().count() / 3).max(1);
    choices
        .into_iter()
        .filter_map(|choice| {
            let folded = fold(choice);
            let edits = (word.len().abs_diff(folded.len()) <= allowed)
                .then(|| strsim::damerau_levenshtein(&word, &folded))
                .filter(|edits| *edits <= allowed);
            let part = (word.len() >= 4 && folded.contains(&word)).then_some(allowed + 1);
            Some((edits.or(part)?, choice))
        })
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, choice)| choice)
}

/// A remedy for a syntax error in this line. Text copied from a web page has such spaces, and they cannot be seen.
pub fn no_break_space(text: &str, line: usize) -> Option<String> {
    let with_one = text.lines().take(line).zip(1..).filter(|(line, _)| line.contains('\u{a0}'));
    with_one.last().map(|(_, number)| format!("line {number} has a no-break space; type a plain one"))
}

/// The end of a sentence about an unknown name: the near match, or else the first choices.
pub fn did_you_mean<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<&str> = choices.into_iter().collect();
    match nearest(word, choices.iter().copied()) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None if choices.is_empty() => "none is expected here".to_owned(),
        None if choices.len() > MOST_LISTED => {
            format!(
                "expected one of {} and {} more",
                choices[..MOST_LISTED].join(", "),
                choices.len() - MOST_LISTED
            )
        }
        None => format!("expected one of {}", choices.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typo_gets_its_match_and_a_stranger_gets_the_list() {
        let keys = ["server_type", "location"];
        assert_eq!(did_you_mean("server-tpye", keys), "did you mean `server_type`?");
        assert_eq!(did_you_mean("type", keys), "did you mean `server_type`?");
        assert_eq!(did_you_mean("colour", keys), "expected one of server_type, location");
    }
}
