//! The Lua form of an example.

use crate::syntax::{Language, Token, TokenKind, tokens};

/// Translates the Rhai that examples keep to: calls, literals, `let`, `if`, `for`, fields, constant indexes,
/// comparisons, `+`, and closures of one expression. There are no methods and no `${}`.
pub fn lua_example(rhai: &str) -> String {
    let tokens = tokens(Language::Rhai, rhai);
    let mut writer =
        Writer { source: rhai, tokens: &tokens, next: 0, lua: String::new(), open: Vec::new(), statement: 0 };
    while writer.next < tokens.len() {
        writer.token();
    }
    writer.end_closures();

    // Rhai's last expression is its result. Lua has to be told, unless that is the only statement and a call.
    let last = writer.lua[writer.statement..].trim_start();
    let is_expression =
        !last.is_empty() && !["local ", "if ", "for "].iter().any(|word| last.starts_with(word));
    if is_expression && (writer.statement > 0 || !is_call(last)) {
        writer.lua.insert_str(writer.lua.len() - last.len(), "return ");
    }
    writer.lua
}

/// Whether Lua takes the expression as a statement: it ends with a bracket, and has no operator outside brackets.
fn is_call(lua: &str) -> bool {
    let mut depth = 0;
    let has_operator = tokens(Language::Lua, lua).iter().any(|token| {
        depth += i32::from(matches!(token.text, "(" | "{" | "["))
            - i32::from(matches!(token.text, ")" | "}" | "]"));
        depth == 0 && token.kind != TokenKind::Name && !matches!(token.text, "." | ")" | "}" | "]")
    });
    lua.ends_with(')') && !has_operator
}

#[derive(Clone, Copy, PartialEq)]
enum Open {
    /// A bracket, with what closes it in Lua.
    Bracket(&'static str),
    Map,
    Closure,
    /// The head of an `if` or `for`, with what starts its body in Lua.
    Head(&'static str),
    Body,
}

struct Writer<'a> {
    source: &'a str,
    tokens: &'a [Token<'a>],
    next: usize,
    lua: String,
    open: Vec<Open>,
    /// Where the last statement of the top level starts in `lua`.
    statement: usize,
}

impl<'a> Writer<'a> {
    fn peek(&self, distance: usize) -> &'a str {
        self.tokens.get(self.next + distance).map_or("", |token| token.text)
    }

    fn end_closures(&mut self) {
        while self.open.pop_if(|open| *open == Open::Closure).is_some() {
            self.lua.push_str(" end");
        }
    }

    fn begin(&mut self, open: Open, text: &str) -> String {
        self.open.push(open);
        text.to_owned()
    }

    fn skip(&mut self, count: usize, text: String) -> String {
        self.next += count;
        text
    }

    fn token(&mut self) {
        let token = self.tokens[self.next];
        let previous = self.next.checked_sub(1).map(|index| self.tokens[index]);
        self.next += 1;
        if token.closes(Language::Rhai) || matches!(token.text, "," | ";") {
            self.end_closures();
        }
        self.lua.push_str(&self.source[previous.map_or(0, |previous| previous.end())..token.start]);
        let text = self.translate(token, previous);
        self.lua.push_str(&text);
        if self.open.is_empty() && (token.text == ";" || text == "end") {
            self.statement = self.lua.len();
        }
    }

    fn translate(&mut self, token: Token, previous: Option<Token>) -> String {
        let follows_value = previous.is_some_and(|previous| {
            matches!(previous.kind, TokenKind::Name | TokenKind::Text | TokenKind::Number)
                || matches!(previous.text, ")" | "]")
        });
        let is_text = |token: Option<&Token>| token.is_some_and(|token| token.kind == TokenKind::Text);
        match token.text {
            key if self.open.last() == Some(&Open::Map) && self.peek(0) == ":" => {
                let is_plain = token.kind == TokenKind::Name && !Language::Lua.keywords().contains(&key);
                self.skip(
                    1,
                    if is_plain { format!("{key} =") } else { format!("[\"{}\"] =", key.trim_matches('"')) },
                )
            }
            "#{" => self.begin(Open::Map, "{"),
            "(" if !follows_value && self.peek(0) == ")" => self.skip(1, "nil".to_owned()),
            "(" => self.begin(Open::Bracket(")"), "("),
            "[" if !follows_value && self.peek(0) == "]" => self.skip(1, "list()".to_owned()),
            "[" if !follows_value => self.begin(Open::Bracket("}"), "{"),
            "[" if let Ok(index) = self.peek(0).parse::<usize>() => self.skip(2, format!("[{}]", index + 1)),
            "[" => self.begin(Open::Bracket("]"), "["),
            "{" => match self.open.pop() {
                Some(Open::Head(text)) => {
                    self.lua.truncate(self.lua.trim_end().len());
                    self.begin(Open::Body, text)
                }
                _ => self.begin(Open::Body, "do"),
            },
            "}" if self.peek(0) == "else" && self.peek(1) == "{" => self.skip(2, "else".to_owned()),
            ")" | "]" | "}" => match self.open.pop() {
                Some(Open::Bracket(text)) => text,
                Some(Open::Body) => "end",
                _ => "}",
            }
            .to_owned(),
            "if" => self.begin(Open::Head(" then"), "if"),
            "for" => {
                let head = format!("for _, {} in ipairs(", self.peek(0));
                self.open.push(Open::Head(") do"));
                self.skip(2, head)
            }
            "||" if !follows_value => self.begin(Open::Closure, "function() return"),
            "|" => {
                let count = (0..).take_while(|distance| !matches!(self.peek(*distance), "|" | "")).count();
                let parameters: String = (0..count).map(|distance| self.peek(distance)).collect();
                self.open.push(Open::Closure);
                self.skip(count + 1, format!("function({}) return", parameters.replace(',', ", ")))
            }
            "+" if is_text(previous.as_ref()) || is_text(self.tokens.get(self.next)) => "..".to_owned(),
            text if text.starts_with('`') => format!("[=[{}]=]", text.trim_matches('`')),
            text if token.kind == TokenKind::Comment => text.replacen("//", "--", 1),
            "let" => "local".to_owned(),
            "!=" => "~=".to_owned(),
            "!" => "not ".to_owned(),
            "&&" => "and".to_owned(),
            "||" => "or".to_owned(),
            text => text.to_owned(),
        }
    }
}
