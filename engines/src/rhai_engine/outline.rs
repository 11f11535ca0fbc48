//! The outline of a Rhai file, from its syntax tree.

use khost_host::Value;
use rhai::{
    ASTFlags, ASTNode, Dynamic, Expr, FnAccess, FnCallExpr, Namespace, Position, ScriptFuncPayload, Stmt,
};

use super::compile::{Tree, local};
use super::values::to_data;
use crate::outline::{Argument, At, CallSite, Function, Import, Outline, Reference, computed};

pub fn is_closure(name: &str) -> bool {
    !rhai::is_valid_function_name(name)
}

pub fn of(tree: &Tree, first_line: usize) -> Outline {
    let mut reader = Reader { outline: Outline::default(), first_line, sees_callers: false };
    for statement in &tree.statements {
        match statement {
            Stmt::Var(variable, flags, _) => {
                let name = variable.0.name.to_string();
                if flags.contains(ASTFlags::CONSTANT) {
                    reader.outline.constants.insert(name.clone());
                }
                if flags.contains(ASTFlags::EXPORTED) {
                    reader.outline.exports.insert(name);
                }
            }
            Stmt::Export(export, _) => {
                let alias = if export.1.name.is_empty() { &export.0 } else { &export.1 };
                reader.outline.exports.insert(alias.name.to_string());
            }
            _ => {}
        }
    }
    reader.block(&tree.statements, &[]);
    for function in &tree.functions {
        let ScriptFuncPayload::Statements(body) = &function.body;
        let parameters: Vec<&str> = function.params.iter().map(|name| name.as_str()).collect();
        reader.block(body.statements(), &parameters);
        if !is_closure(&function.name) {
            reader.outline.variables.extend(parameters.iter().map(ToString::to_string));
            reader.outline.functions.push(Function {
                name: function.name.to_string(),
                parameters: parameters.len(),
                public: function.access == FnAccess::Public,
                at: reader.at(body.position()),
            });
        }
    }

    let Reader { mut outline, sees_callers, .. } = reader;
    outline.functions.sort_by_key(|function| function.at);
    let Outline { free_variables, functions, mentioned, .. } = &mut outline;
    free_variables.retain(|Reference { qualifier, name, .. }| {
        let is_function = qualifier.is_empty() && functions.iter().any(|function| function.name == *name);
        if is_function {
            mentioned.insert(name.clone());
        }
        !qualifier.is_empty() || !(is_function || sees_callers)
    });
    outline
}

struct Reader {
    outline: Outline,
    first_line: usize,
    /// Whether the file uses `f!()` or `is_def_var`, after which nothing is sure about its variables.
    sees_callers: bool,
}

impl Reader {
    fn at(&self, position: Position) -> At {
        local(position, self.first_line)
    }

    fn reference(&self, namespace: &Namespace, name: &str, position: Position) -> Reference {
        let qualifier = namespace.path.iter().map(|part| part.name.to_string()).collect();
        Reference { qualifier, name: name.to_owned(), at: self.at(position) }
    }

    fn block(&mut self, statements: &[Stmt], parameters: &[&str]) {
        let mut path = Vec::new();
        for statement in statements {
            statement.walk(&mut path, &mut |path: &[ASTNode]| {
                match path.last() {
                    Some(ASTNode::Stmt(statement)) => self.statement(statement, parameters),
                    Some(ASTNode::Expr(expression)) => self.expression(expression, parameters),
                    _ => {}
                }
                true
            });
        }
    }

    fn statement(&mut self, statement: &Stmt, parameters: &[&str]) {
        match statement {
            Stmt::FnCall(call, position) => self.call(call, *position, false),
            Stmt::Var(variable, ..) => self.outline.variables.extend([variable.0.name.to_string()]),
            Stmt::For(each, _) => self.outline.variables.extend([each.0.name.to_string()]),
            Stmt::Import(import, _) => {
                let path =
                    if let Expr::StringConstant(path, _) = &import.0 { Some(path.to_string()) } else { None };
                let at = self.at(import.0.start_position());
                self.outline.imports.push(Import { path, alias: Some(import.1.name.to_string()), at });
            }
            // Rhai's walk leaves out the value of a `break`.
            Stmt::BreakLoop(Some(value), ..) => self.block(&[Stmt::Expr(value.clone())], parameters),
            _ => {}
        }
    }

    fn expression(&mut self, expression: &Expr, parameters: &[&str]) {
        match expression {
            Expr::FnCall(call, position) => self.call(call, *position, false),
            Expr::MethodCall(call, position) => self.call(call, *position, true),
            Expr::Map(map, _) => self.outline.holders.extend(map.1.keys().map(ToString::to_string)),
            Expr::Property(property, _) => self.outline.holders.extend([property.2.to_string()]),
            Expr::Index(index, ..) if let Expr::StringConstant(key, _) = &index.rhs => {
                self.outline.holders.insert(key.to_string());
            }
            Expr::Variable(variable, _, position) => {
                let (index, name, namespace, _) = &**variable;
                if !namespace.is_empty() || index.is_none() && !parameters.contains(&name.as_str()) {
                    self.outline.free_variables.push(self.reference(namespace, name, *position));
                }
            }
            _ => {}
        }
    }

    fn call(&mut self, call: &FnCallExpr, position: Position, is_method: bool) {
        self.sees_callers |= call.capture_parent_scope || call.name == "is_def_var";
        if let ("Fn", [Expr::StringConstant(name, _)]) = (call.name.as_str(), &call.args[..]) {
            self.outline.mentioned.insert(name.to_string());
        }
        // Operators and the functions that are part of the syntax, such as `print` and `call`.
        if !rhai::is_valid_function_name(&call.name) || super::standard::is_keyword(&call.name) {
            return;
        }
        let object = is_method.then(|| Argument { value: computed(), at: self.at(position) });
        let arguments = call
            .args
            .iter()
            .map(|given| Argument { value: literal(given), at: self.at(given.start_position()) });
        let arguments = object.into_iter().chain(arguments).collect();
        let callee = self.reference(&call.namespace, &call.name, position);
        self.outline.calls.push(CallSite { callee, is_method, arguments, open_ended: false });
    }
}

fn literal(expression: &Expr) -> Value {
    let constant = |value: &Dynamic| to_data(value).unwrap_or_else(|_| computed());
    match expression {
        Expr::Array(items, _) => items.iter().map(literal).collect(),
        // The parser keeps constant entries in a template, and the others beside it.
        Expr::Map(map, _) => {
            let constants = map.1.iter().map(|(key, item)| (key.to_string(), constant(item)));
            constants.chain(map.0.iter().map(|(key, item)| (key.name.to_string(), literal(item)))).collect()
        }
        _ => expression.get_literal_value(None).as_ref().map_or_else(computed, constant),
    }
}
