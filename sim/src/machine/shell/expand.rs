//! Turns words into the text and fields that commands receive.

use futures::future::BoxFuture;

use super::pattern::{self, Pattern};
use super::syntax::{List, Part, Value, Word};
use super::{Flow, Jump, Shell, Stream, arithmetic};

const MAX_WORD_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Field {
    pub text: String,
    /// The same, with what was quoted escaped.
    pub pattern: String,
    is_glob: bool,
}

impl Field {
    fn push(&mut self, text: &str, quoted: bool) {
        self.text.push_str(text);
        if quoted {
            self.pattern.push_str(&pattern::escape(text));
        } else {
            self.pattern.push_str(text);
            self.is_glob |= text.contains(['*', '?', '[']);
        }
    }
}

enum Piece {
    Text {
        text: String,
        quoted: bool,
        splits: bool,
    },
    /// Between two of `"$@"`.
    Boundary,
}

fn split_fields(pieces: Vec<Piece>, separators: &str) -> Vec<Field> {
    let (mut fields, mut current) = (Vec::new(), None::<Field>);
    for piece in pieces {
        match piece {
            Piece::Boundary => fields.extend(current.take()),
            Piece::Text { text, quoted, splits: false } => {
                current.get_or_insert_default().push(&text, quoted)
            }
            Piece::Text { text, .. } => {
                for c in text.chars() {
                    match separators.contains(c) {
                        false => current.get_or_insert_default().push(c.encode_utf8(&mut [0; 4]), false),
                        true if c.is_whitespace() => fields.extend(current.take()),
                        true => fields.push(current.take().unwrap_or_default()),
                    }
                }
            }
        }
    }
    fields.extend(current);
    fields
}

impl Shell<'_> {
    pub(super) fn separators(&self) -> &str {
        self.variable("IFS").unwrap_or(" \t\n")
    }

    /// Expands a word without splitting it or matching files.
    pub(super) async fn expand(&mut self, word: &Word) -> Flow<Field> {
        let mut field = Field::default();
        for piece in self.pieces(word).await? {
            match piece {
                Piece::Text { text, quoted, .. } => field.push(&text, quoted),
                Piece::Boundary => field.push(" ", true),
            }
        }
        if field.text.len() > MAX_WORD_BYTES { Err(Jump::Runaway) } else { Ok(field) }
    }

    pub(super) async fn fields(&mut self, words: &[Word]) -> Flow<Vec<String>> {
        let mut texts: Vec<String> = Vec::new();
        for word in words {
            if texts.first().is_some_and(|name| name == "export" || name == "local") {
                texts.push(self.expand(word).await?.text);
                continue;
            }
            for field in split_fields(self.pieces(word).await?, self.separators()) {
                let mut paths = Vec::new();
                if field.is_glob && field.text != "[" && !self.flags.contains(&'f') {
                    paths = self.system(|it| pattern::glob(it.fs(), &self.actor, &field.pattern)).await?;
                }
                if paths.is_empty() { texts.push(field.text) } else { texts.extend(paths) }
            }
        }
        let size: usize = texts.iter().map(|text| text.len() + size_of::<String>()).sum();
        if size > MAX_WORD_BYTES { Err(Jump::Runaway) } else { Ok(texts) }
    }

    fn pieces<'s>(&'s mut self, word: &'s Word) -> BoxFuture<'s, Flow<Vec<Piece>>> {
        Box::pin(async move {
            let mut pieces = Vec::new();
            for &Part { quoted, ref value } in word {
                let expansion = |text| Piece::Text { text, quoted, splits: !quoted };
                match value {
                    Value::Text(text) => {
                        pieces.push(Piece::Text { text: text.clone(), quoted, splits: false })
                    }
                    Value::Parameter { name, modifier: None } if name == "@" => {
                        let each = self.arguments[1..].iter().cloned().map(expansion);
                        pieces.extend(each.flat_map(|piece| [Piece::Boundary, piece]).skip(1));
                    }
                    Value::Parameter { name, modifier: None } => {
                        pieces.push(expansion(self.required(name).await?))
                    }
                    Value::Parameter { name, modifier: Some((operator, word)) } => {
                        match self.modified(name, operator, word).await? {
                            Some(text) => pieces.push(expansion(text)),
                            None => {
                                pieces.push(expansion(String::new()));
                                pieces.extend(self.pieces(word).await?.into_iter().map(
                                    |piece| match piece {
                                        Piece::Text { text, quoted: false, .. } => expansion(text),
                                        other => other,
                                    },
                                ));
                            }
                        }
                    }
                    Value::Length(name) => {
                        pieces.push(expansion(self.required(name).await?.len().to_string()))
                    }
                    Value::Substitution(list) => pieces.push(expansion(self.substitute(list).await?)),
                    Value::Arithmetic(word) => pieces.push(expansion(self.calculate(word).await?)),
                }
            }
            Ok(pieces)
        })
    }

    fn parameter(&self, name: &str) -> Option<String> {
        match name {
            "?" => Some(self.status.to_string()),
            "#" => Some((self.arguments.len() - 1).to_string()),
            "$" => Some(self.process_id.to_string()),
            "@" | "*" => Some(self.arguments[1..].join(" ")),
            "PWD" => Some(self.actor.cwd.clone()),
            _ => match name.parse::<usize>() {
                Ok(position) => self.arguments.get(position).cloned(),
                Err(_) => self.variable(name).map(str::to_owned),
            },
        }
    }

    async fn required(&self, name: &str) -> Flow<String> {
        match self.parameter(name) {
            None if self.flags.contains(&'u') => self.fatal(&format!("{name}: parameter not set")).await,
            value => Ok(value.unwrap_or_default()),
        }
    }

    /// The value of `${name<operator>word}`, or nothing when it is that of `word`.
    async fn modified(&mut self, name: &str, operator: &str, word: &Word) -> Flow<Option<String>> {
        let value = self.parameter(name).filter(|value| !(operator.starts_with(':') && value.is_empty()));
        Ok(match (operator.trim_start_matches(':'), value) {
            ("-", None) | ("+", Some(_)) => None,
            ("+", None) => Some(String::new()),
            ("-" | "=" | "?", Some(value)) => Some(value),
            ("=", None) => {
                let value = self.expand(word).await?.text;
                self.assign(name, &value);
                Some(value)
            }
            ("?", None) => {
                let message = self.expand(word).await?.text;
                return self.fatal(&format!("{name}: {message}")).await;
            }
            _ => {
                let pattern = Pattern::new(&self.expand(word).await?.pattern);
                Some(pattern.trim(&self.required(name).await?, operator).to_owned())
            }
        })
    }

    async fn substitute(&mut self, list: &List) -> Flow<String> {
        let output = Stream::pipe("".into());
        let mut inner = Box::new(self.subshell());
        inner.tested = false;
        inner.streams.insert(1, output.clone());
        self.substitution_status = inner.run_list(list).await?;
        match output.read(self.context, u64::MAX).await.and_then(|content| content.text()) {
            Ok(text) => Ok(text.trim_end_matches('\n').to_owned()),
            Err(error) => self.fatal(&error.to_string()).await,
        }
    }

    async fn calculate(&mut self, word: &Word) -> Flow<String> {
        let expression = self.expand(word).await?.text;
        let value = arithmetic::evaluate(&expression, &|name| self.parameter(name));
        match value {
            Some(value) => Ok(value.to_string()),
            None => self.fatal(&format!("arithmetic expression: cannot evaluate: \"{expression}\"")).await,
        }
    }
}
