//! Finds mistakes without running anything. It reports only what is sure to fail when it is reached.

use std::collections::BTreeSet;
use std::sync::Arc;

use khost_host::control::{CONTROLS, Control};
use khost_host::{Error, ErrorKind, Primitive, Registry, Result, Value, nearest, reference};

use crate::library::{File, Library};
use crate::outline::{Argument, At, CallSite, Function, Reference};
use crate::places::{after_key, follow};
use crate::run::on_several_cores;
use crate::{Language, lua_engine, rhai_engine};

pub fn all(library: &Library, main: &Arc<File>, registry: &Registry) -> Result<()> {
    let files = library.files();
    let holders = |language| -> BTreeSet<&str> {
        let files = files.iter().filter(|file| file.language() == language);
        files.flat_map(|file| &file.outline.holders).map(String::as_str).collect()
    };
    let (rhai_holders, lua_holders) = (holders(Language::Rhai), holders(Language::Lua));
    let check = |file: &Arc<File>| {
        let holders = if file.language() == Language::Rhai { &rhai_holders } else { &lua_holders };
        Checker { file, registry, holders, is_main: Arc::ptr_eq(file, main), findings: Vec::new() }.run()
    };
    let mut findings = on_several_cores(files.iter().rev().collect(), check).concat();
    match findings.len() {
        0 => Ok(()),
        1 => Err(findings.remove(0)),
        count => Err(Error {
            related: findings,
            ..Error::invalid(format!("{}: {count} problems", main.source.name))
        }),
    }
}

struct Checker<'a> {
    file: &'a File,
    registry: &'a Registry,
    /// What any file of this language may have stored a function under.
    holders: &'a BTreeSet<&'a str>,
    is_main: bool,
    findings: Vec<(At, Error)>,
}

impl Checker<'_> {
    fn run(mut self) -> Vec<Error> {
        let outline = &self.file.outline;
        for import in &outline.imports {
            if let Err(error) = self.file.import(import.path.as_deref()) {
                self.findings.push((import.at, error));
            }
        }
        for call in &outline.calls {
            match (self.file.language(), call.callee.qualifier.is_empty()) {
                (Language::Rhai, true) => self.rhai_call(call),
                (Language::Lua, true) => self.lua_call(call),
                (_, false) => self.qualified_call(call),
            }
        }
        outline.free_variables.iter().for_each(|variable| self.variable(variable));
        self.unreachable_run();
        self.findings.sort_by_key(|(at, _)| *at);
        self.findings.into_iter().map(|(at, error)| self.file.source.blame(error, at)).collect()
    }

    fn unknown<'a>(&mut self, what: &str, reference: &Reference, choices: impl IntoIterator<Item = &'a str>) {
        let separator = if self.file.language() == Language::Rhai { "::" } else { "." };
        let prefix: String = reference.qualifier.iter().map(|part| format!("{part}{separator}")).collect();
        let remedy = nearest(&reference.name, choices).map(|near| format!("did you mean `{prefix}{near}`?"));
        let error = Error::invalid(format!("there is no {what} `{prefix}{}`", reference.name));
        self.findings.push((reference.at, Error { remedy, ..error }));
    }

    fn wrong_count(&mut self, call: &CallSite, counts: impl IntoIterator<Item = usize>) {
        let counts: BTreeSet<usize> = counts.into_iter().collect();
        let counts: Vec<String> = counts.iter().map(ToString::to_string).collect();
        let (name, given) = (&call.callee.name, call.arguments.len());
        let plural = if counts == ["1"] { "" } else { "s" };
        let message = format!("{name}: takes {} argument{plural}, and got {given}", counts.join(" or "));
        self.findings.push((call.callee.at, Error::invalid(message)));
    }

    fn rhai_call(&mut self, call: &CallSite) {
        let (name, given) = (call.callee.name.as_str(), call.arguments.len());
        let functions = &self.file.outline.functions;
        // As a method, a script's function gets the object as `this`.
        let own = counts(functions, name).into_iter().map(|count| count + usize::from(call.is_method));
        let mut accepted: Vec<usize> = own.collect();
        if accepted.contains(&given)
            || call.is_method && self.holders.contains(name)
            || self.provided_call(call)
        {
            return;
        }
        accepted.extend(rhai_engine::standard_counts(name));
        if accepted.is_empty() {
            let own = functions.iter().map(|function| function.name.as_str());
            let names = reference::names(self.registry).chain(rhai_engine::standard_names());
            self.unknown("function", &call.callee, own.chain(names.map(|name| name as &str)));
        } else if !accepted.contains(&given) {
            self.wrong_count(call, accepted);
        }
    }

    fn lua_call(&mut self, call: &CallSite) {
        let name = call.callee.name.as_str();
        let standard = lua_engine::standard_names(None);
        if self.file.outline.holders.contains(name) || self.provided_call(call) {
            return;
        }
        if !self.holders.contains(name) && !standard.contains(&name) {
            let names = reference::names(self.registry).chain(standard).map(|name| name as &str);
            self.unknown("function", &call.callee, names.chain(self.holders.iter().copied()));
        }
    }

    fn qualified_call(&mut self, call: &CallSite) {
        let (name, root) = (call.callee.name.as_str(), call.callee.qualifier[0].as_str());
        let from_lua = self.file.language() == Language::Lua;
        if from_lua && !self.holders.contains(root) {
            let members = lua_engine::standard_names(Some(root));
            let is_global = lua_engine::standard_names(None).contains(&root) || root == "params";
            if (!is_global || !members.is_empty()) && !members.contains(&name) {
                self.unknown("function", &call.callee, members);
            }
            return;
        }
        let Some(module) = self.module(&call.callee).filter(|module| module.language() == Language::Rhai)
        else {
            return;
        };
        let public = || module.outline.functions.iter().filter(|function| function.public);
        let (accepted, given) = (counts(public(), name), call.arguments.len());
        // Lua leaves out trailing nils.
        let suits = |count: &usize| *count == given || from_lua && *count > given;
        if accepted.is_empty() && !counts(&module.outline.functions, name).is_empty() {
            let error = Error::invalid(format!("`{name}` is private to {}", module.source.name));
            self.findings.push((call.callee.at, error));
        } else if accepted.is_empty() {
            self.unknown("function", &call.callee, public().map(|function| function.name.as_str()));
        } else if !call.open_ended && !accepted.iter().any(suits) {
            self.wrong_count(call, accepted);
        }
    }

    /// The file behind a qualifier, unless that is broken, or could be one of several.
    fn module(&mut self, reference: &Reference) -> Option<Arc<File>> {
        let mut module: Option<Arc<File>> = None;
        for alias in &reference.qualifier {
            let importer = module.as_deref().unwrap_or(self.file);
            let imports = &importer.outline.imports;
            let named = imports.iter().filter(|import| import.alias.as_ref() == Some(alias));
            let paths: BTreeSet<_> = named.map(|import| import.path.as_deref()).collect();
            if paths.is_empty() && self.file.language() == Language::Rhai {
                let missing = Reference { qualifier: Vec::new(), name: alias.clone(), at: reference.at };
                self.unknown(
                    "import named",
                    &missing,
                    imports.iter().filter_map(|import| import.alias.as_deref()),
                );
            }
            let only = paths.first().filter(|_| paths.len() == 1)?;
            module = Some(importer.import(*only).ok()?);
        }
        module
    }

    fn variable(&mut self, variable: &Reference) {
        let (outline, name) = (&self.file.outline, &variable.name);
        if variable.qualifier == ["global"] {
            if !outline.constants.contains(name) {
                self.unknown("constant", variable, outline.constants.iter().map(String::as_str));
            }
        } else if !variable.qualifier.is_empty() {
            if let Some(module) =
                self.module(variable).filter(|module| !module.outline.exports.contains(name))
            {
                self.unknown(
                    "exported variable",
                    variable,
                    module.outline.exports.iter().map(String::as_str),
                );
            }
        } else if outline.variables.contains(name) {
            let remedy = match outline.constants.contains(name) {
                true => format!("inside a function, write `global::{name}`"),
                false => "a variable ends with its block, and a function sees only its arguments".to_owned(),
            };
            self.findings
                .push((variable.at, Error::invalid(format!("`{name}` is not visible here")).remedy(remedy)));
        } else if !(self.is_main && name == "params") {
            self.unknown("variable", variable, outline.variables.iter().map(String::as_str));
        }
    }

    /// Such a file would count as a plain script, and succeed without doing anything.
    fn unreachable_run(&mut self) {
        let outline = &self.file.outline;
        let is_flow = outline.function("run", 1).is_some_and(|function| function.public);
        if self.is_main
            && !is_flow
            && let Some(function) = outline.functions.iter().find(|function| function.name == "run")
            && !outline.used_names().any(|name| name == "run")
        {
            let error = Error::invalid("`run` is never called")
                .remedy("a flow's run takes one argument, the parameters, and is neither private nor local");
            self.findings.push((function.at, error));
        }
    }

    /// Checks a call of a primitive or control function, and says whether it is one.
    fn provided_call(&mut self, call: &CallSite) -> bool {
        let name = call.callee.name.as_str();
        if let Some(primitive) = self.registry.get(name) {
            self.primitive_call(primitive, call);
        } else if let Some(control) = CONTROLS.iter().find(|control| control.name == name) {
            self.control_call(control, call);
        } else {
            return false;
        }
        true
    }

    fn primitive_call(&mut self, primitive: &Primitive, call: &CallSite) {
        let mut values: Vec<Value> = call.arguments.iter().map(|argument| argument.value.clone()).collect();
        let mut is_partial = call.open_ended;
        let mut joined = primitive.join_arguments(values.clone());
        if joined.as_ref().is_err_and(|error| error.kind == ErrorKind::Deferred) {
            // The trailing map is computed, and may hold any key.
            values.pop();
            is_partial = true;
            joined = primitive.join_arguments(values);
        }
        let mut input = match joined {
            Ok(input) => input,
            Err(error) => return self.findings.push((call.callee.at, error)),
        };
        for problem in primitive.input().conform(&mut input).problems {
            if !(is_partial && problem.contains(": missing;")) {
                let by_position =
                    |(name, argument): (&&str, _)| Some((after_key(&problem, name)?.to_owned(), argument));
                let within = primitive.positional.iter().zip(&call.arguments).find_map(by_position);
                let named =
                    call.arguments.get(primitive.positional.len()).map(|map| (format!(".{problem}"), map));
                self.argument_problem(call, within.or(named), &problem, primitive.usage());
            }
        }
    }

    fn control_call(&mut self, control: &Control, call: &CallSite) {
        let (fewest, most) = control.argument_counts().into_inner();
        if call.arguments.len() > most || call.arguments.len() < fewest && !call.open_ended {
            return self.wrong_count(call, [fewest, most]);
        }
        let given = call.arguments.get(fewest).filter(|options| !options.value.is_null());
        if let Some((shape, options)) = control.options.zip(given) {
            for problem in shape().conform(&mut options.value.clone()).problems {
                let usage = control.usage();
                self.argument_problem(call, Some((format!(".{problem}"), options)), &problem, usage);
            }
        }
    }

    /// `within` is the argument that it concerns, with the path from there.
    fn argument_problem(
        &mut self,
        call: &CallSite,
        within: Option<(String, &Argument)>,
        problem: &str,
        usage: String,
    ) {
        let (language, text) = (self.file.language(), &self.file.source.text);
        let at = within.map_or(call.callee.at, |(path, argument)| follow(language, text, argument.at, &path));
        self.findings.push((at, Error::invalid(format!("{}: {problem}", call.callee.name)).remedy(usage)));
    }
}

/// How many parameters the functions of this name have.
fn counts<'a>(functions: impl IntoIterator<Item = &'a Function>, name: &str) -> Vec<usize> {
    functions
        .into_iter()
        .filter(|function| function.name == name)
        .map(|function| function.parameters)
        .collect()
}
