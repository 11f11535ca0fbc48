//! From Lua text to a chunk that is ready to load.

use khost_host::syntax::{Language, Token, TokenKind, code_tokens};
use khost_host::{Error, Result};
use mlua::chunk::ChunkMode;
use mlua::{LuaOptions, StdLib};

use super::errors::split_position;
use super::outline;
use crate::library::{Role, Source};
use crate::outline::Outline;

/// The text with small additions, each on the line that it concerns, so that line numbers hold.
pub struct Program(String);

impl Program {
    /// The function takes the file's own `require`.
    pub fn load(&self, lua: &mlua::Lua, name: &str) -> mlua::Result<mlua::Function> {
        load(lua, name, &self.0)
    }
}

fn load(lua: &mlua::Lua, name: &str, text: &str) -> mlua::Result<mlua::Function> {
    lua.load(text).set_name(format!("@{name}")).set_mode(ChunkMode::Text).into_function()
}

fn parse(text: &str) -> mlua::Result<()> {
    load(&mlua::Lua::new_with(StdLib::NONE, LuaOptions::new())?, "text", text).map(drop)
}

fn as_expression(text: &str) -> Option<String> {
    Some(format!("return {text}")).filter(|expression| parse(expression).is_ok())
}

pub fn compile(source: &Source, role: Role) -> Result<(Program, Outline)> {
    let expression = (role == Role::Entry).then(|| as_expression(&source.text)).flatten();
    let text = expression.as_deref().unwrap_or(&source.text);
    if let Err(cause) = parse(text) {
        let message =
            if let mlua::Error::SyntaxError { message, .. } = cause { message } else { cause.to_string() };
        let (line, message) = split_position(&message);
        // The limit is Lua's own, which words it as a failure of its stack.
        let is_too_deep = message.contains("C stack overflow");
        let message = if is_too_deep { "the nesting is over the limit of 200 levels" } else { message };
        let mut error = Error::invalid(format!("syntax error: {message}"));
        let last_line = source.text.trim_end().lines().count().max(1);
        error.trace.push(source.location(line.unwrap_or(1).min(last_line), None));
        return Err(error);
    }
    let tokens = code_tokens(Language::Lua, text);
    Ok((Program(prepare(text, &tokens, role)), outline::of(text, &tokens)))
}

fn prepare(text: &str, tokens: &[Token], role: Role) -> String {
    let mut prepared = "local require = ...; ".to_owned();
    let (mut copied, mut depth) = (0, 0_usize);
    for (index, token) in tokens.iter().enumerate() {
        depth = (depth + usize::from(token.opens(Language::Lua)))
            .saturating_sub(token.closes(Language::Lua).into());
        let rest = &tokens[index + 1..];
        let replacement = match token.text {
            // A tail call would erase its caller's line from the trace, and let runaway recursion run for ever.
            // Lua makes none while a to-be-closed variable is in scope.
            "return" if rest.first().is_some_and(|next| next.kind == TokenKind::Name || next.text == "(") => {
                "local _KEEP_FRAME <close> = nil; return"
            }
            // At a prompt, a local variable would end with its entry.
            "local" if role == Role::Entry && depth == 0 && is_plain_definition(rest) => ";",
            _ => continue,
        };
        prepared.push_str(&text[copied..token.start]);
        prepared.push_str(replacement);
        copied = token.end();
    }
    prepared + &text[copied..]
}

/// Whether what follows `local` is a statement without it.
fn is_plain_definition(rest: &[Token]) -> bool {
    let after_names = rest.chunks(2).find(|pair| pair.get(1).is_none_or(|after| after.text != ","));
    rest[0].text == "function"
        || after_names.and_then(|pair| pair.get(1)).is_some_and(|after| after.text == "=")
}

pub fn is_unfinished(text: &str) -> bool {
    let wants_more =
        |text: &str| matches!(parse(text), Err(mlua::Error::SyntaxError { incomplete_input: true, .. }));
    parse(text).is_err()
        && as_expression(text).is_none()
        && (wants_more(text) || wants_more(&format!("return {text}")))
}

pub fn as_statement(text: &str) -> String {
    match text.strip_prefix("return ") {
        Some(expression) => format!("local _ = {expression}"),
        None if parse(text).is_ok() => text.to_owned(),
        None => format!("local _ = {text}"),
    }
}
