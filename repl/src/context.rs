//! Where the cursor is: in which call, and at which key of its arguments.

use khost_engines::Language;
use khost_host::Registry;
use khost_host::reference::Entry;
use khost_host::shape::{Field, Shape};
use khost_host::syntax::{Token, TokenKind};

/// A bracket or block that is open at the cursor.
#[derive(Default)]
struct Frame<'a> {
    opener: &'a str,
    /// The name in front of it.
    callee: Option<&'a str>,
    commas: usize,
    /// The key whose value is being written.
    key: Option<&'a str>,
    keys: Vec<&'a str>,
    /// Between the bars of a Rhai closure, where a comma starts no argument.
    in_parameters: bool,
}

pub struct Context {
    /// The innermost call of a primitive or control function.
    pub entry: Entry,
    /// The field whose value is being written.
    pub field: Option<Field>,
    /// The keys that could come next, if a key is due.
    pub keys: Vec<Field>,
}

fn open_frames<'a>(language: Language, tokens: &[Token<'a>]) -> Vec<Frame<'a>> {
    let mut frames: Vec<Frame> = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let previous = index.checked_sub(1).map(|index| tokens[index]);
        if token.opens(language) {
            let callee =
                previous.filter(|previous| previous.kind == TokenKind::Name).map(|previous| previous.text);
            frames.push(Frame { opener: token.text, callee, ..Frame::default() });
        } else if token.closes(language) {
            frames.pop();
        } else if let Some(frame) = frames.last_mut() {
            match token.text {
                "|" if language == Language::Rhai => frame.in_parameters = !frame.in_parameters,
                "," if !frame.in_parameters => (frame.commas, frame.key) = (frame.commas + 1, None),
                ":" | "=" if frame.key.is_none() && frame.opener.ends_with('{') => {
                    frame.key = previous.map(|key| key.text.trim_matches('"'));
                    frame.keys.extend(frame.key);
                }
                _ => {}
            }
        }
    }
    frames
}

/// `tokens` end before the word that is being typed.
pub fn at_end(registry: &Registry, language: Language, tokens: &[Token]) -> Option<Context> {
    let frames = open_frames(language, tokens);
    let table = if language == Language::Lua { "{" } else { "#{" };
    let is_call = |frame: &Frame| frame.opener == "(" || language == Language::Lua && frame.opener == table;
    let (at, entry) = frames
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, frame)| is_call(frame))
        .find_map(|(at, frame)| Some((at, Entry::find(registry, frame.callee?)?)))?;
    // Lua's `f{ ... }` is the call and its first argument in one.
    let (argument, inner) =
        if frames[at].opener == "(" { (frames[at].commas, &frames[at + 1..]) } else { (0, &frames[at..]) };

    let mut field = entry.positional.get(argument).cloned();
    let named = || if argument == entry.positional.len() { entry.named.clone() } else { Vec::new() };
    let mut shape = field
        .as_ref()
        .map_or_else(|| Shape::Record { fields: named(), open: false }, |field| field.shape.clone());
    let mut keys = Vec::new();
    for frame in inner {
        let is_unused = |field: &&Field| !frame.keys.contains(&field.name.as_str());
        let wants_key = frame.opener == table && frame.key.is_none();
        keys = shape.fields().iter().filter(|field| wants_key && is_unused(field)).cloned().collect();
        let named = frame.key.and_then(|key| shape.field(key)).cloned();
        shape = match &named {
            _ if frame.opener != table && frame.opener != "[" => Shape::Any,
            Some(named) => named.shape.clone(),
            None => item_shape(&shape).cloned().unwrap_or(Shape::Any),
        };
        field = named.or(field);
    }
    if !tokens.last().is_some_and(|last| last.text == table || last.text == ",") {
        keys.clear();
    }
    Some(Context { entry, field, keys })
}

pub fn item_shape(shape: &Shape) -> Option<&Shape> {
    match shape {
        Shape::List(item) | Shape::Map(item) => Some(item),
        Shape::Either(shapes) => shapes.iter().find_map(item_shape),
        _ => None,
    }
}

/// A step of a chain such as `servers[0].labels` or `get_server("a").ssh`.
pub enum Step<'a> {
    Name(&'a str),
    Index(&'a str),
    Call,
}

/// The chain that the tokens end with.
pub fn chain<'a>(language: Language, mut tokens: &[Token<'a>]) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    while let [before @ .., last] = tokens {
        if last.kind == TokenKind::Name {
            steps.push(Step::Name(last.text));
            let [before @ .., Token { text: "." | "?.", .. }] = before else { break };
            tokens = before;
            continue;
        }
        let mut depth = 0;
        let opener = tokens.iter().rposition(|token| {
            depth += i32::from(token.closes(language)) - i32::from(token.opens(language));
            depth == 0
        });
        let Some(opener) = opener.filter(|_| last.closes(language)) else { break };
        steps.push(if last.text == "]" {
            Step::Index(tokens[opener + 1].text.trim_matches(['"', '\'']))
        } else {
            Step::Call
        });
        tokens = &tokens[..opener];
    }
    steps.reverse();
    steps
}
