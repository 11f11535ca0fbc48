//! The grammar of words: quotes and expansions.

use super::parse::{Parsed, Parser};
use super::syntax::{Part, SyntaxError, Value, Word, is_name_character};

const MODIFIERS: [&str; 12] = [":-", ":=", ":+", ":?", "-", "=", "+", "?", "##", "#", "%%", "%"];

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    None,
    Double,
    Document,
}

pub fn ends_word(c: char) -> bool {
    " \t\n;&|<>()".contains(c)
}

fn push_text(word: &mut Word, text: &str, quoted: bool) {
    match word.last_mut() {
        Some(Part { quoted: same, value: Value::Text(last) }) if *same == quoted => last.push_str(text),
        _ => word.push(Part { quoted, value: Value::Text(text.to_owned()) }),
    }
}

impl<'a> Parser<'a> {
    fn next_character(&mut self) -> &'a str {
        let (first, rest) = self.rest.split_at(self.rest.chars().next().map_or(0, char::len_utf8));
        self.rest = rest;
        first
    }

    fn close(&mut self, closer: &str) -> Parsed<()> {
        let closed = self.eat(closer);
        self.require(closed)
    }

    /// Reads up to the first unquoted character for which `ends` holds.
    pub fn parts(&mut self, quoting: Quoting, ends: &dyn Fn(char) -> bool) -> Parsed<Word> {
        let mut word = Word::new();
        let quoted = quoting != Quoting::None;
        while self.rest.starts_with(|c| !ends(c)) {
            match self.next_character() {
                "\\" if self.eat("\n") => {}
                "\\" if match quoting {
                    Quoting::None => !self.rest.is_empty(),
                    Quoting::Double => self.rest.starts_with(['$', '`', '\\', '"']),
                    Quoting::Document => self.rest.starts_with(['$', '`', '\\']),
                } =>
                {
                    push_text(&mut word, self.next_character(), true);
                }
                "'" if !quoted => {
                    push_text(&mut word, self.take_while(|c| c != '\''), true);
                    self.close("'")?;
                }
                "\"" if quoting != Quoting::Document => {
                    let inner = self.parts(Quoting::Double, &|c| c == '"')?;
                    self.close("\"")?;
                    if inner.is_empty() {
                        push_text(&mut word, "", true);
                    }
                    word.extend(inner);
                }
                "`" => {
                    let script = self.take_while(|c| c != '`');
                    self.close("`")?;
                    let list = Parser::new(script, self.depth + 1).script()?;
                    word.push(Part { quoted, value: Value::Substitution(list) });
                }
                "$" => word.push(Part { quoted, value: self.nested(|parser| parser.dollar(quoting))? }),
                "~" if !quoted && word.is_empty() && !self.rest.starts_with(|c| c != '/' && !ends(c)) => {
                    let value = Value::Parameter { name: "HOME".into(), modifier: None };
                    word.push(Part { quoted: true, value });
                }
                text => push_text(&mut word, text, quoted),
            }
        }
        Ok(word)
    }

    fn dollar(&mut self, quoting: Quoting) -> Parsed<Value> {
        if self.eat("((") {
            return self.arithmetic();
        } else if self.eat("(") {
            return Ok(Value::Substitution(self.list_until(")")?));
        } else if self.eat("{") {
            return self.braced(quoting);
        } else if quoting == Quoting::None && self.rest.starts_with('\'') {
            return Err(SyntaxError::Unsupported);
        }
        let digit = self.rest.starts_with(|c: char| c.is_ascii_digit());
        Ok(match if digit { self.next_character() } else { self.parameter_name() } {
            "" => Value::Text("$".into()),
            name => Value::Parameter { name: name.into(), modifier: None },
        })
    }

    fn parameter_name(&mut self) -> &'a str {
        let special = self.rest.starts_with(['@', '*', '#', '?', '$']);
        if special { self.next_character() } else { self.take_while(is_name_character) }
    }

    fn braced(&mut self, quoting: Quoting) -> Parsed<Value> {
        let length = !self.rest.starts_with("#}") && self.eat("#");
        let name = self.parameter_name().to_owned();
        self.require(!name.is_empty())?;
        let value = if length {
            Value::Length(name)
        } else if let Some(operator) = MODIFIERS.into_iter().find(|operator| self.eat(operator)) {
            // Quotes around the whole expansion do not make its pattern literal.
            let quoting = if operator.starts_with(['#', '%']) { Quoting::None } else { quoting };
            Value::Parameter { name, modifier: Some((operator, self.parts(quoting, &|c| c == '}')?)) }
        } else {
            Value::Parameter { name, modifier: None }
        };
        self.close("}").map(|()| value)
    }

    fn arithmetic(&mut self) -> Parsed<Value> {
        let (mut word, mut open) = (Word::new(), 0);
        loop {
            word.extend(self.parts(Quoting::Document, &|c| c == '(' || c == ')')?);
            match self.next_character() {
                "" => return Err(SyntaxError::Unterminated),
                ")" if open == 0 => return self.close(")").map(|()| Value::Arithmetic(word)),
                parenthesis => {
                    open += if parenthesis == "(" { 1 } else { -1 };
                    push_text(&mut word, parenthesis, true);
                }
            }
        }
    }
}
