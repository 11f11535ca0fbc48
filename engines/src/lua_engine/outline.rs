//! The outline of a Lua file, from its tokens. Lua itself has already accepted the text.

use std::iter::once;
use std::ops::Range;

use khost_host::Value;
use khost_host::syntax::{Language, Token, TokenKind};

use crate::outline::{Argument, At, CallSite, Function, Import, Outline, Reference, computed};

pub fn of(text: &str, tokens: &[Token]) -> Outline {
    let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let (mut closers, mut openers) = (vec![0; tokens.len()], vec![None; tokens.len()]);
    let mut open = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        if token.closes(Language::Lua)
            && let Some(opener) = open.pop()
        {
            closers[opener] = index;
        }
        openers[index] = open.last().copied();
        if token.opens(Language::Lua) {
            open.push(index);
        }
    }
    let mut reader = Reader { text, tokens, line_starts, closers, openers, outline: Outline::default() };
    for (index, token) in tokens.iter().enumerate() {
        match (token.kind, token.text) {
            (TokenKind::Keyword, "local" | "for") => reader.declare_list(index + 1),
            (TokenKind::Keyword, "function") => reader.function(index),
            (TokenKind::Name, _) if !matches!(reader.before(index, 1), "." | ":" | "function") => {
                reader.name(index)
            }
            _ => {}
        }
    }
    reader.outline
}

struct Reader<'a> {
    text: &'a str,
    tokens: &'a [Token<'a>],
    line_starts: Vec<usize>,
    /// For a token that opens a bracket or block, the one that closes it.
    closers: Vec<usize>,
    /// For each token, the innermost bracket or block around it.
    openers: Vec<Option<usize>>,
    outline: Outline,
}

impl<'a> Reader<'a> {
    fn word(&self, index: usize) -> &'a str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    fn before(&self, index: usize, distance: usize) -> &'a str {
        self.word(index.wrapping_sub(distance))
    }

    fn is(&self, index: usize, kind: TokenKind) -> bool {
        self.tokens.get(index).is_some_and(|token| token.kind == kind)
    }

    fn at(&self, index: usize) -> At {
        let start = self.tokens[index].start;
        let line = self.line_starts.partition_point(|line_start| *line_start <= start);
        // Counting along a line of generated data would take quadratic time.
        let before = &self.text[self.line_starts[line - 1]..start];
        At(line, if before.len() < 1000 { before.chars().count() } else { before.len() } + 1)
    }

    /// The index after `a, b <const>, c`.
    fn end_of_names(&self, mut index: usize) -> usize {
        while self.is(index, TokenKind::Name) {
            index += if self.word(index + 1) == "<" { 4 } else { 1 };
            if self.word(index) != "," {
                break;
            }
            index += 1;
        }
        index.min(self.tokens.len())
    }

    fn declare_list(&mut self, start: usize) {
        let names = (start..self.end_of_names(start)).filter(|index| self.is(*index, TokenKind::Name));
        let names: Vec<String> = names.map(|index| self.word(index).to_owned()).collect();
        self.outline.holders.extend(names);
    }

    fn function(&mut self, index: usize) {
        let Some(bracket) = (index..self.tokens.len()).find(|index| self.word(*index) == "(") else { return };
        self.declare_list(bracket + 1);
        let name = match bracket - index {
            2 => index + 1,
            1 if self.before(index, 1) == "=" && !matches!(self.before(index, 3), "." | ",") => index - 2,
            _ => return self.outline.holders.extend(["self".to_owned()]),
        };
        if !self.is(name, TokenKind::Name)
            || self.openers[index].is_some_and(|opener| self.word(opener) == "{")
        {
            return;
        }
        self.outline.holders.insert(self.word(name).to_owned());
        if self.openers[index].is_none() {
            self.outline.functions.push(Function {
                name: self.word(name).to_owned(),
                parameters: self.split(bracket).len(),
                public: self.before(name.min(index), 1) != "local",
                at: self.at(name),
            });
        }
    }

    fn name(&mut self, index: usize) {
        let in_table = self.openers[index].is_some_and(|opener| self.word(opener) == "{");
        let is_first = self.before(index, 1) != ",";
        if in_table && self.word(index + 1) == "=" {
            return;
        }
        if !in_table
            && (self.word(index + 1) == "=" || is_first && self.word(self.end_of_names(index)) == "=")
        {
            return self.declare_list(index);
        }
        let is_member = self.word(index + 1) == "." && self.is(index + 2, TokenKind::Name);
        let callee = if is_member { index + 2 } else { index };
        let arguments = match self.word(callee + 1) {
            "(" => self.split(callee + 1),
            "{" => once(callee + 1..self.closers[callee + 1] + 1).collect(),
            _ if self.is(callee + 1, TokenKind::Text) => once(callee + 1..callee + 2).collect(),
            _ => return self.outline.mentioned.extend([self.word(index).to_owned()]),
        };
        let open_ended = arguments.last().is_some_and(|last| {
            let is_single = last.len() == 1 || self.is_table(last);
            !is_single
                && (matches!(self.word(last.end - 1), ")" | "}" | ".")
                    || self.is(last.end - 1, TokenKind::Text))
        });
        let argument =
            |range: &Range<usize>| Argument { value: self.literal(range.clone()), at: self.at(range.start) };
        let values: Vec<Argument> = arguments.iter().map(argument).collect();
        if self.word(index) == "require" && !is_member {
            let path = values.first().map(|first| &first.value).filter(|value| **value != computed());
            let end = if self.word(index + 1) == "(" { self.closers[index + 1] } else { index + 1 };
            let is_stored = self.before(index, 1) == "="
                && !matches!(self.before(index, 3), "." | ",")
                && !matches!(self.word(end + 1), "." | ":" | "[" | "(");
            let alias = is_stored.then(|| self.before(index, 2).to_owned());
            let path = path.and_then(Value::as_str).map(Into::into);
            return self.outline.imports.push(Import { path, alias, at: self.at(index) });
        }
        let qualifier = is_member.then(|| self.word(index).to_owned()).into_iter().collect();
        let callee = Reference { qualifier, name: self.word(callee).to_owned(), at: self.at(callee) };
        self.outline.calls.push(CallSite { callee, is_method: false, arguments: values, open_ended });
    }

    /// The parts between the commas of a bracket.
    fn split(&self, opener: usize) -> Vec<Range<usize>> {
        let (mut parts, mut start, mut index) = (Vec::new(), opener + 1, opener + 1);
        while index <= self.closers[opener] {
            if index == self.closers[opener] || matches!(self.word(index), "," | ";") {
                parts.extend((index > start).then_some(start..index));
                start = index + 1;
            }
            index = self.closers[index].max(index) + 1;
        }
        parts
    }

    fn is_table(&self, range: &Range<usize>) -> bool {
        self.word(range.start) == "{" && self.closers[range.start] + 1 == range.end
    }

    fn literal(&self, range: Range<usize>) -> Value {
        if self.is_table(&range) {
            return self.table(range.start).unwrap_or_else(computed);
        }
        let scalar = match self.tokens[range] {
            [Token { kind: TokenKind::Text, text, .. }] if !text.starts_with('[') && !text.contains('\\') => {
                Some(text[1..text.len() - 1].into())
            }
            [Token { kind: TokenKind::Number, text, .. }] => text.parse().ok().map(Value::Number),
            [Token { text: "true", .. }] => Some(true.into()),
            [Token { text: "false", .. }] => Some(false.into()),
            [Token { text: "nil", .. }] => Some(Value::Null),
            _ => None,
        };
        scalar.unwrap_or_else(computed)
    }

    /// Nothing when a key is computed, or when it is both a list and a map.
    fn table(&self, opener: usize) -> Option<Value> {
        let (mut list, mut map) = (Vec::new(), serde_json::Map::new());
        for Range { start, end } in self.split(opener) {
            let (key, value_start) = match self.word(start) {
                "[" => {
                    let key = self.literal(start + 1..self.closers[start]);
                    (Some(key.as_str().filter(|_| key != computed())?.to_owned()), self.closers[start] + 2)
                }
                name if self.word(start + 1) == "=" => (Some(name.to_owned()), start + 2),
                _ => (None, start),
            };
            match (key, self.literal(value_start..end)) {
                (_, Value::Null) => {}
                (Some(key), value) => drop(map.insert(key, value)),
                (None, value) => list.push(value),
            }
        }
        match (list.is_empty(), map.is_empty()) {
            (true, _) => Some(map.into()),
            (false, true) => Some(list.into()),
            (false, false) => None,
        }
    }
}
