//! The parsed form of a script.

use std::sync::{Arc, OnceLock};

pub type List = Vec<AndOr>;
pub type Word = Vec<Part>;

/// Pipelines, each with the condition under which it runs.
#[derive(Debug)]
pub struct AndOr(pub Vec<(When, Pipeline)>);

#[derive(Clone, Copy, Debug)]
pub enum When {
    Always,
    Succeeded,
    Failed,
}

#[derive(Debug)]
pub struct Pipeline {
    pub negated: bool,
    pub commands: Vec<Command>,
}

#[derive(Debug)]
pub struct Command {
    pub body: Body,
    pub redirects: Vec<Redirect>,
}

#[derive(Debug)]
pub enum Body {
    Simple { assignments: Vec<(String, Word)>, words: Vec<Word> },
    Group(List),
    Subshell(List),
    If { branches: Vec<(List, List)>, otherwise: List },
    For { name: String, words: Option<Vec<Word>>, body: List },
    While { until: bool, condition: List, body: List },
    Case { word: Word, arms: Vec<(Vec<Word>, List)> },
    Function { name: String, body: Arc<Command> },
}

#[derive(Debug)]
pub struct Redirect {
    pub fd: u8,
    pub mode: Mode,
    /// Set late for a here-document, whose text follows the end of the line.
    pub target: Arc<OnceLock<Word>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Read,
    Write,
    Clobber,
    Append,
    Duplicate,
    Document,
}

#[derive(Debug)]
pub struct Part {
    pub quoted: bool,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Text(String),
    Parameter { name: String, modifier: Option<(&'static str, Word)> },
    Length(String),
    Substitution(List),
    Arithmetic(Word),
}

#[derive(Debug, PartialEq)]
pub enum SyntaxError {
    /// Wrong in every shell.
    Unterminated,
    /// Outside the subset, so perhaps right in a real shell.
    Unsupported,
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_character)
}

pub fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
