//! From Rhai text to a program.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use khost_host::syntax::{Language, TokenKind, code_tokens, tokens};
use khost_host::{Error, Result};
use rhai::{
    AST, Engine, LexError, OptimizationLevel, ParseError, ParseErrorType, Position, ScriptFuncDef, Stmt,
    Token,
};

use super::{outline, rewrite};
use crate::library::{Role, Source};
use crate::outline::{At, Outline};

/// Rhai's own limits differ between debug and release builds.
const DEEPEST_CALLS: usize = 500;
const DEEPEST_EXPRESSION: usize = 500;
/// Rhai counts lines in 16 bits.
const MOST_LINES: usize = 65_000;
const DISGUISE: &str = "__while_parsing";

/// A position in Rhai names no file, and its note of the running file is wrong inside closures. So each
/// file is compiled with a range of line numbers of its own, and a line number alone tells the file.
pub struct Program {
    pub ast: AST,
    pub lines: Range<usize>,
}

/// The parts of an [`AST`], held by nothing else, so that they can be edited without a copy.
pub struct Tree {
    pub statements: Vec<Stmt>,
    pub functions: Vec<Arc<ScriptFuncDef>>,
}

impl From<AST> for Tree {
    fn from(ast: AST) -> Self {
        Self { statements: ast.statements().to_vec(), functions: ast.iter_fn_def().cloned().collect() }
    }
}

/// Translates a position within a file that starts at `first_line`.
pub fn local(position: Position, first_line: usize) -> At {
    let line = position.line().unwrap_or(first_line).saturating_sub(first_line) + 1;
    At(line, position.position().unwrap_or(1))
}

/// An engine that knows the language and no functions.
pub fn bare_engine() -> Engine {
    let mut engine = Engine::new_raw();
    engine
        .set_max_call_levels(DEEPEST_CALLS)
        .set_max_expr_depths(DEEPEST_EXPRESSION, DEEPEST_EXPRESSION)
        .set_fail_on_invalid_map_property(true)
        // The optimiser would drop the dead branches that a check has to see.
        .set_optimization_level(OptimizationLevel::None)
        .disable_symbol("eval");
    engine
}

/// The line numbers that a file gets, after those that others have taken.
pub fn lines_for(source: &Source, lines_taken: usize) -> Result<Range<usize>> {
    // The first line is left to calls that khost makes itself.
    let first_line = lines_taken.max(2);
    let lines = first_line..first_line + source.text.split('\n').count();
    if lines.end > MOST_LINES {
        return Err(Error::invalid(format!(
            "{}: with it, there are more than {MOST_LINES} lines of Rhai",
            source.name
        ))
        .remedy("move data into files, and read those with read_file"));
    }
    Ok(lines)
}

pub fn compile(source: &Source, lines: Range<usize>, role: Role) -> Result<(Program, Outline)> {
    let first_line = lines.start;
    let tree = parse(&["\n".repeat(first_line - 1).as_str(), source.text.trim_end()].concat(), role)
        .map_err(|error| source.blame(syntax_error(error.err_type()), local(error.position(), first_line)))?;
    let outline = outline::of(&tree, first_line);
    Ok((Program { ast: rewrite::program(tree, role), lines }, outline))
}

/// Rhai's parser does not let a closure capture a variable that is named like an earlier function, and gives
/// it the function instead. So functions go by other names until the parser is done.
fn parse(text: &str, role: Role) -> std::result::Result<Tree, ParseError> {
    let mut engine = bare_engine();
    if role == Role::Entry {
        return engine.compile(text).map(Tree::from);
    }
    let follows_fn = AtomicBool::new(false);
    #[expect(deprecated, reason = "Rhai marks its unstable hooks this way")]
    engine.on_parse_token(move |token, _, _| {
        let is_name = follows_fn.load(Ordering::Relaxed);
        follows_fn.store(matches!(token, Token::Fn), Ordering::Relaxed);
        match token {
            Token::Identifier(name) if is_name => {
                Token::Identifier(Box::new(format!("{name}{DISGUISE}").into()))
            }
            token => token,
        }
    });
    let mut tree = Tree::from(engine.compile(text)?);
    for ScriptFuncDef { name, this_type, .. } in tree.functions.iter_mut().map(Arc::make_mut) {
        for name in std::iter::once(name).chain(this_type) {
            if let Some(plain) = name.strip_suffix(DISGUISE) {
                *name = plain.into();
            }
        }
    }
    Ok(tree)
}

fn syntax_error(cause: &ParseErrorType) -> Error {
    let remedy = match cause {
        ParseErrorType::BadInput(LexError::ImproperSymbol(word, _)) if word == "eval" => {
            Some("khost has no eval; import a module".to_owned())
        }
        ParseErrorType::Reserved(word) => {
            Some(format!("choose another name; as a key, write it as \"{word}\""))
        }
        ParseErrorType::ExprTooDeep => {
            return Error::invalid(format!(
                "syntax error: the nesting is over the limit of {DEEPEST_EXPRESSION} levels"
            ))
            .remedy("move inner parts into variables or functions");
        }
        _ => None,
    };
    Error { remedy, ..Error::invalid(format!("syntax error: {cause}").replace(DISGUISE, "")) }
}

pub fn is_unfinished(text: &str) -> bool {
    let Err(error) = bare_engine().compile(text) else { return false };
    let tokens = tokens(Language::Rhai, text);
    if let Some(last) = tokens.last().filter(|last| last.unfinished) {
        return !last.text.starts_with(['"', '\'']);
    }
    let opened = tokens.iter().filter(|token| token.opens(Language::Rhai)).count();
    let closed = tokens.iter().filter(|token| token.closes(Language::Rhai)).count();
    let is_garbled = matches!(error.err_type(), ParseErrorType::BadInput(LexError::UnterminatedString));
    !is_garbled && (opened > closed || *error.err_type() == ParseErrorType::UnexpectedEOF)
}

pub fn as_statement(text: &str) -> String {
    let mut statement = text.to_owned();
    let tokens = code_tokens(Language::Rhai, text);
    let is_definition = tokens.first().is_some_and(|first| matches!(first.text, "fn" | "private"));
    if let Some(last) = tokens.last()
        && !(last.kind == TokenKind::Symbol && (last.text == ";" || is_definition && last.text == "}"))
    {
        statement.insert(last.end(), ';');
    }
    statement
}
