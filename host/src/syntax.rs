//! A forgiving tokenizer for both script languages. It accepts any text, also half-typed text.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rhai,
    Lua,
}

impl Language {
    /// The ending of its files.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Rhai => "rhai",
            Self::Lua => "lua",
        }
    }

    pub fn keywords(self) -> &'static [&'static str] {
        match self {
            Self::Rhai => &[
                "as", "break", "catch", "const", "continue", "do", "else", "export", "false", "fn", "for",
                "if", "import", "in", "let", "loop", "private", "return", "switch", "this", "throw", "true",
                "try", "until", "while",
            ],
            Self::Lua => &[
                "and", "break", "do", "else", "elseif", "end", "false", "for", "function", "goto", "if",
                "in", "local", "nil", "not", "or", "repeat", "return", "then", "true", "until", "while",
            ],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Name,
    Keyword,
    Number,
    Text,
    Comment,
    Symbol,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    /// Its first byte in the source.
    pub start: usize,
    /// Whether it is text or a comment that the source ends inside of.
    pub unfinished: bool,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn opens(&self, language: Language) -> bool {
        matches!(self.text, "(" | "[" | "{" | "#{")
            || language == Language::Lua && matches!(self.text, "function" | "if" | "do" | "repeat")
    }

    pub fn closes(&self, language: Language) -> bool {
        matches!(self.text, ")" | "]" | "}")
            || language == Language::Lua && matches!(self.text, "end" | "until")
    }
}

const PAIRS: [&str; 13] = ["#{", "==", "!=", "~=", "<=", ">=", "&&", "||", "::", "..", "??", "?.", "=>"];

pub fn tokens(language: Language, source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while !rest.is_empty() {
        let (kind, length) = next(language, rest);
        let (text, after) = rest.split_at(length.unwrap_or(rest.len()));
        tokens.push(Token { kind, text, start: source.len() - rest.len(), unfinished: length.is_none() });
        rest = after.trim_start();
    }
    tokens
}

/// The tokens without the comments.
pub fn code_tokens(language: Language, source: &str) -> Vec<Token<'_>> {
    let mut tokens = tokens(language, source);
    tokens.retain(|token| token.kind != TokenKind::Comment);
    tokens
}

/// The kind and length of the first token. An unfinished one has no length.
fn next(language: Language, rest: &str) -> (TokenKind, Option<usize>) {
    let through = |from: usize, closer: &str| rest[from..].find(closer).map(|at| from + at + closer.len());
    let line = || rest.find('\n').or(Some(rest.len()));
    let run = |accept: fn(char) -> bool| rest.find(|next| !accept(next)).unwrap_or(rest.len());
    let long_bracket = |from: usize| {
        let inner = rest[from..].strip_prefix('[')?;
        let level = inner.len() - inner.trim_start_matches('=').len();
        inner[level..].starts_with('[').then(|| through(from + level + 2, &format!("]{}]", &inner[..level])))
    };
    let hashes = if language == Language::Rhai { run(|next| next == '#') } else { 0 };
    let first = rest.chars().next().unwrap_or(' ');
    match (language, first) {
        (Language::Rhai, '/') if rest.starts_with("//") => (TokenKind::Comment, line()),
        (Language::Rhai, '/') if rest.starts_with("/*") => (TokenKind::Comment, through(2, "*/")),
        (Language::Rhai, '`') => (TokenKind::Text, through(1, "`")),
        (Language::Rhai, '#') if rest[hashes..].starts_with('"') => {
            (TokenKind::Text, through(hashes + 1, &format!("\"{}", &rest[..hashes])))
        }
        (Language::Lua, '-') if rest.starts_with("--") => {
            (TokenKind::Comment, long_bracket(2).unwrap_or_else(line))
        }
        (Language::Lua, '[') if let Some(length) = long_bracket(0) => (TokenKind::Text, length),
        (_, '"' | '\'') => (TokenKind::Text, quoted(rest.as_bytes())),
        (_, '0'..='9') => {
            let length = run(|next| next.is_ascii_alphanumeric() || matches!(next, '_' | '.'));
            (TokenKind::Number, rest[..length].find("..").or(Some(length)))
        }
        (_, 'a'..='z' | 'A'..='Z' | '_') => {
            let length = run(|next| next.is_ascii_alphanumeric() || next == '_');
            let is_keyword = language.keywords().contains(&&rest[..length]);
            (if is_keyword { TokenKind::Keyword } else { TokenKind::Name }, Some(length))
        }
        (Language::Lua, '#') => (TokenKind::Symbol, Some(1)),
        _ if PAIRS.iter().any(|pair| rest.starts_with(pair)) => (TokenKind::Symbol, Some(2)),
        _ => (TokenKind::Symbol, Some(first.len_utf8())),
    }
}

fn quoted(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    while *bytes.get(at)? != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn texts(language: Language, source: &str) -> Vec<&str> {
        tokens(language, source).iter().map(|token| token.text).collect()
    }

    #[test]
    fn text_and_comments_are_single_tokens() {
        let rhai = texts(Language::Rhai, "#{ a: \"x\\\"(\" } /* ) */ 1..2.5 #\"\"\"# // (");
        assert_eq!(
            rhai,
            ["#{", "a", ":", "\"x\\\"(\"", "}", "/* ) */", "1", "..", "2.5", "#\"\"\"#", "// ("]
        );
        let lua = texts(Language::Lua, "#{ [=[ ]] ]=] } --[[ a\n b ]] t[1] -- end");
        assert_eq!(lua, ["#", "{", "[=[ ]] ]=]", "}", "--[[ a\n b ]]", "t", "[", "1", "]", "-- end"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_split_without_loss(source in r#"[-a1 \n"'`#\\\[\]=/*.{é]{0,24}"#) {
            let solid = |text: &str| text.split_whitespace().collect::<String>();
            for language in [Language::Rhai, Language::Lua] {
                prop_assert_eq!(solid(&texts(language, &source).concat()), solid(&source));
            }
        }
    }
}
