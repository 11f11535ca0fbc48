//! The one place where text becomes part of a shell command.

/// Words that a shell treats as syntax where a command's name belongs.
const KEYWORDS: [&str; 17] = [
    "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "in", "select",
    "then", "time", "until", "while",
];

/// A POSIX shell command line that stands for exactly these words.
pub fn shell_quote(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quote = |word: &str| match is_literal(word) {
        true => word.to_owned(),
        // Backslashes go outside the quotes too, since fish, a common login shell, reads them inside.
        false => format!(
            "'{}'",
            word.split('\'').map(|part| part.replace('\\', r"'\\'")).collect::<Vec<_>>().join(r"'\''")
        ),
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

fn is_literal(word: &str) -> bool {
    // `--flag=value` cannot be taken for an assignment.
    let harmless = if word.starts_with('-') { "_-./:,+@=" } else { "_-./:,+@" };
    !word.is_empty()
        && !KEYWORDS.contains(&word)
        && word.chars().all(|character| character.is_ascii_alphanumeric() || harmless.contains(character))
}
