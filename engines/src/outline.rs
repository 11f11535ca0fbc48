//! What a script defines, imports and calls, as seen without running it. Both languages reduce to this.

use std::collections::BTreeSet;

use khost_host::{Value, unknown};

/// A line and a column of one file, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct At(pub usize, pub usize);

#[derive(Default)]
pub struct Outline {
    pub imports: Vec<Import>,
    /// The functions of the top level.
    pub functions: Vec<Function>,
    pub calls: Vec<CallSite>,
    /// Names that may stand for a function without being declared as one: Lua's variables, Rhai's map keys.
    pub holders: BTreeSet<String>,
    /// Names that are used as values, and so may be called from elsewhere.
    pub mentioned: BTreeSet<String>,
    /// Rhai variables that no enclosing block declares.
    pub free_variables: Vec<Reference>,
    /// Rhai's top-level constants.
    pub constants: BTreeSet<String>,
    /// The variables that a Rhai module exports.
    pub exports: BTreeSet<String>,
    /// Every variable that a Rhai file declares, for suggestions.
    pub variables: BTreeSet<String>,
}

pub struct Import {
    /// Nothing when the path is computed.
    pub path: Option<String>,
    pub alias: Option<String>,
    pub at: At,
}

pub struct Function {
    pub name: String,
    pub parameters: usize,
    pub public: bool,
    pub at: At,
}

/// A name, and the modules that it is reached through.
pub struct Reference {
    pub qualifier: Vec<String>,
    pub name: String,
    pub at: At,
}

pub struct CallSite {
    pub callee: Reference,
    /// Whether it is Rhai's `first.name(rest)`. The arguments then begin with the object.
    pub is_method: bool,
    pub arguments: Vec<Argument>,
    /// Whether the last argument may stand for several, as a call does in Lua.
    pub open_ended: bool,
}

pub struct Argument {
    /// The literal, with a placeholder for each part that is computed.
    pub value: Value,
    pub at: At,
}

pub fn computed() -> Value {
    unknown::placeholder("").into()
}

impl Outline {
    pub fn function(&self, name: &str, parameters: usize) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name && function.parameters == parameters)
    }

    /// The names that the file calls or passes around.
    pub fn used_names(&self) -> impl Iterator<Item = &str> {
        let calls = self.calls.iter().map(|call| &call.callee).filter(|callee| callee.qualifier.is_empty());
        calls.map(|callee| callee.name.as_str()).chain(self.mentioned.iter().map(String::as_str))
    }
}
