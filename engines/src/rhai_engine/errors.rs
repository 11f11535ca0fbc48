//! Between khost's errors and Rhai's.

use std::collections::BTreeSet;
use std::sync::Arc;

use khost_host::control::CONTROLS;
use khost_host::{Error, Location, nearest, reference};
use rhai::{Dynamic, EvalAltResult, Position};

use super::bind::Host;
use super::compile::local;
use super::stand_ins::{Caught, blames_placeholder};
use super::{control, standard, values};
use crate::library::{Code, File};
use crate::outline::At;
use crate::run::{add_place, needs_real_value, thrown, too_deep_calls};

pub fn raise(error: Error) -> Box<EvalAltResult> {
    EvalAltResult::ErrorRuntime(Dynamic::from(Caught(error.into())), Position::NONE).into()
}

impl Host {
    pub fn file_at(&self, position: Position) -> Option<(Arc<File>, At)> {
        let line = position.line()?;
        let first_line = |file: &File| match &file.code {
            Code::Rhai(program) => program.lines.contains(&line).then_some(program.lines.start),
            Code::Lua(_) => None,
        };
        let file = self.run.library.find(|file| first_line(file).is_some())?;
        let at = local(position, first_line(&file)?);
        Some((file, at))
    }

    fn location(&self, position: Position) -> Option<Location> {
        self.file_at(position).map(|(file, At(line, column))| file.source.location(line, Some(column)))
    }

    /// What an error in the body of a `try` becomes.
    pub fn guard(&self, failure: Box<EvalAltResult>) -> Box<EvalAltResult> {
        let is_own_value = |value: &Dynamic| !value.is::<Caught>() && !value.is_string();
        if failure.is_pseudo_error()
            || matches!(failure.unwrap_inner(), EvalAltResult::ErrorRuntime(value, _) if is_own_value(value))
        {
            return failure;
        }
        let error = self.error(&failure);
        match error.is_catchable() {
            true => raise(error),
            false => {
                EvalAltResult::ErrorTerminated(Dynamic::from(Caught(error.into())), Position::NONE).into()
            }
        }
    }

    pub fn error(&self, mut failure: &EvalAltResult) -> Error {
        let mut positions = vec![failure.position()];
        while let EvalAltResult::ErrorInFunctionCall(_, _, inner, _)
        | EvalAltResult::ErrorInModule(_, inner, _) = failure
        {
            failure = inner;
            positions.push(failure.position());
        }
        let mut error = self.cause(failure);
        for place in positions.into_iter().rev().filter_map(|position| self.location(position)) {
            add_place(&mut error, place);
        }
        error
    }

    fn cause(&self, failure: &EvalAltResult) -> Error {
        use EvalAltResult as E;
        match failure {
            _ if blames_placeholder(failure) => needs_real_value(None),
            E::ErrorRuntime(value, _) | E::ErrorTerminated(value, _) => match value.read_lock::<Caught>() {
                Some(caught) => Error::clone(&caught.0),
                None => thrown(&values::to_shown(value)),
            },
            E::ErrorStackOverflow(_) => too_deep_calls(),
            E::ErrorFunctionNotFound(signature, _) => self.missing_function(signature),
            E::ErrorPropertyNotFound(key, _) => self.missing_key(key),
            E::ErrorVariableNotFound(name, position) => {
                let file = self.file_at(*position).map(|(file, _)| file);
                let names = file.iter().flat_map(|file| &file.outline.variables).map(String::as_str);
                let remedy = suggestion(name, names);
                Error { remedy, ..Error::invalid(format!("there is no variable `{name}` here")) }
            }
            E::ErrorAssignmentToConstant(..) | E::ErrorNonPureMethodCallOnConstant(..)
                if control::is_in_task() =>
            {
                Error::invalid("a parallel task cannot change a constant, or a variable from outside it")
                    .remedy("return the value; parallel returns the results of all tasks as a list")
            }
            E::ErrorDataRace(..) => {
                Error::invalid("a closure uses the variable that its method is called on").remedy(
                    "copy that part first, as in `let nodes = cluster.nodes; nodes.map(|node| cluster.name)`",
                )
            }
            E::ErrorMismatchDataType(wanted, got, _) => {
                Error::invalid(format!("expected {}, and got {}", plain_types(wanted), plain_types(got)))
            }
            E::ErrorDotExpr(message, _)
                if let [_, key, _, of, _] = message.split('\'').collect::<Vec<_>>()[..] =>
            {
                Error::invalid(format!("there is no `{key}` in {}, which is not a map", plain_types(of)))
            }
            E::Exit(..) => Error::invalid("exit() cannot be used inside a step or task").remedy("use return"),
            other => {
                let message = other.to_string();
                let place = format!(" ({})", other.position());
                Error::invalid(message.strip_suffix(&place).unwrap_or(&message))
            }
        }
    }

    fn missing_function(&self, signature: &str) -> Error {
        let (path, types) = signature.split_once(" (").unwrap_or((signature, ")"));
        let name = path.rsplit("::").next().unwrap_or(path);
        let registry = self.run.dispatcher.registry();
        let files = self.run.library.files();
        let functions =
            files.iter().flat_map(|file| &file.outline.functions).map(|function| function.name.as_str());
        let built_in = reference::names(registry).chain(standard::standard_names()).map(|name| name as &str);
        let known: Vec<&str> = functions.chain(built_in).collect();
        if super::outline::is_closure(name)
            && name.starts_with(char::is_alphabetic)
            && !standard::is_keyword(name)
        {
            return Error::invalid("a closure is called with the wrong number of arguments");
        }
        if rhai::is_valid_function_name(name) && !known.contains(&name) {
            return Error {
                remedy: suggestion(name, known),
                ..Error::invalid(format!("there is no function `{path}`"))
            };
        }
        let control = CONTROLS.iter().find(|control| control.name == name);
        let usage = control.map(|control| control.usage());
        let remedy = registry.get(name).map(|primitive| primitive.usage()).or(usage);
        let types: Vec<&str> =
            types.strip_suffix(')').unwrap_or(types).split(", ").map(plain_types).collect();
        Error { remedy, ..Error::invalid(format!("`{path}` does not take ({})", types.join(", "))) }
    }

    /// Rhai does not say which map it was, so the suggestion comes from all the keys that scripts have met.
    fn missing_key(&self, key: &str) -> Error {
        let keys: BTreeSet<String> = self.keys.lock().clone();
        let files = self.run.library.files();
        let written = files.iter().flat_map(|file| &file.outline.holders);
        let near =
            (!keys.contains(key)).then(|| suggestion(key, keys.iter().chain(written).map(String::as_str)));
        let remedy =
            near.flatten().unwrap_or_else(|| format!("if it may be absent, write `.get(\"{key}\")`"));
        Error::invalid(format!("the map has no key `{key}`")).remedy(remedy)
    }
}

fn suggestion<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<String> {
    nearest(word, choices.into_iter().filter(|choice| *choice != word))
        .map(|near| format!("did you mean `{near}`?"))
}

fn plain_types(name: &str) -> &str {
    match name {
        "()" => "nothing",
        "i64" => "an integer",
        "f64" => "a fraction",
        "bool" => "true or false",
        "Fn" => "a function",
        "array" => "a list",
        "map" => "a map",
        _ if name.ends_with("FrozenList") => "a list",
        _ if name.ends_with("FrozenMap") => "a map",
        _ if name.ends_with("Caught") => "an error",
        _ if name.to_lowercase().contains("string") => "text",
        other => other,
    }
}
