//! Small changes to the syntax tree, for what Rhai has no hook for.
//!
//! - The body of a `try` runs under a guard, which decides what can be caught, and in what form.
//! - A closure takes along only its own file's functions. Rhai would give it a copy of the whole call
//!   stack's, which doubles with each closure inside another.
//! - A call reaches only its own file's functions. Rhai would prefer any caller's function to a primitive.
//! - A pointer to a named function takes its file along, as a closure does.
//! - The right side of `+=` is thawed, since `list += frozen` would otherwise add one item.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use rhai::{
    AST, CustomExpr, Dynamic, EvalContext, Expr, Expression, FlowControl, FnCallExpr, FnCallHashes, FnPtr,
    GlobalRuntimeState, ImmutableString, Module, Position, ScriptFuncDef, ScriptFuncPayload, Stmt, StmtBlock,
};

use super::compile::Tree;
use crate::library::Role;

pub const GUARD: &str = "$guard";
pub const CLOSURE: &str = "$closure";
pub const THAW: &str = "$thaw";

pub fn program(Tree { mut statements, functions }: Tree, role: Role) -> AST {
    let mut own = Functions::new();
    for function in &functions {
        own.entry(function.name.clone())
            .or_default()
            .push(Overload { parameters: function.params.len(), pointer: function.clone().into() });
    }
    Rewriter { own: &own, role, parameters: &[] }.block(&mut statements);
    let mut module = Module::new();
    for mut function in functions {
        let ScriptFuncDef { params, body: ScriptFuncPayload::Statements(body), .. } =
            Arc::make_mut(&mut function);
        Rewriter { own: &own, role, parameters: params }.block(body.as_mut());
        module.set_script_fn(function);
    }
    AST::new(statements, module)
}

/// Evaluates a function pointer, which records the functions and imports that are in reach.
pub fn close_over_file(context: &mut EvalContext, pointer: &Expression) -> Dynamic {
    Expr::get_literal_value(pointer, Some(&own_file(context.global_runtime_state()))).unwrap_or_default()
}

/// Without the callers' functions and imports, which Rhai would copy at each call of a closure.
pub fn own_file(callers: &GlobalRuntimeState) -> GlobalRuntimeState {
    let mut own = callers.clone();
    own.lib = callers.lib.last().cloned().into_iter().collect();
    own.truncate_imports(0);
    let mut seen = BTreeSet::new();
    for (alias, module) in callers.iter_imports_raw().filter(|(alias, _)| seen.insert(*alias)) {
        own.push_import(alias.clone(), module.clone());
    }
    own
}

fn custom(key: &str, input: Expr, position: Position) -> Expr {
    let custom = CustomExpr {
        inputs: [input].into_iter().collect(),
        tokens: [key.into()].into_iter().collect(),
        state: Dynamic::UNIT,
        scope_may_be_changed: false,
        self_terminated: true,
    };
    Expr::Custom(custom.into(), position)
}

/// A file's functions, by name.
type Functions = BTreeMap<ImmutableString, Vec<Overload>>;

struct Overload {
    parameters: usize,
    pointer: FnPtr,
}

struct Rewriter<'a> {
    own: &'a Functions,
    role: Role,
    /// Those of the function that is being rewritten, with a closure's captures.
    parameters: &'a [ImmutableString],
}

impl Rewriter<'_> {
    fn block(&self, statements: &mut [Stmt]) {
        statements.iter_mut().for_each(|statement| self.statement(statement));
    }

    fn branches(&self, flow: &mut FlowControl) {
        self.block(flow.body.as_mut());
        self.block(flow.branch.as_mut());
    }

    fn flow(&self, flow: &mut FlowControl) {
        self.expression(&mut flow.expr);
        self.branches(flow);
    }

    fn statement(&self, statement: &mut Stmt) {
        match statement {
            Stmt::If(flow, _) | Stmt::While(flow, _) | Stmt::Do(flow, ..) => self.flow(flow),
            Stmt::For(each, _) => self.flow(&mut each.2),
            Stmt::Switch(switch, _) => {
                let cases = switch.1.expressions.iter_mut().flat_map(|case| [&mut case.lhs, &mut case.rhs]);
                cases.for_each(|expression| self.expression(expression));
                self.expression(&mut switch.0);
            }
            Stmt::TryCatch(flow, position) => {
                self.branches(flow);
                let guarded = custom(GUARD, Expr::Stmt(take(&mut flow.body).into()), *position);
                flow.body = StmtBlock::new([Stmt::Expr(guarded.into())], *position, *position);
            }
            Stmt::Var(variable, ..) => self.expression(&mut variable.1),
            Stmt::Assignment(assignment) => {
                // What is assigned to has to stay a variable; only its indexes are expressions.
                if let Expr::Dot(chain, ..) | Expr::Index(chain, ..) = &mut assignment.1.lhs {
                    self.expression(&mut chain.rhs);
                }
                let value = &mut assignment.1.rhs;
                self.expression(value);
                if assignment.0.is_op_assignment() && !value.is_constant() {
                    let position = value.position();
                    *value = custom(THAW, take(value), position);
                }
            }
            Stmt::FnCall(..) => {
                let Stmt::FnCall(call, position) = take(statement) else { return };
                let mut expression = Expr::FnCall(call, position);
                self.expression(&mut expression);
                *statement = Stmt::Expr(expression.into());
            }
            Stmt::Block(block) => self.block(StmtBlock::as_mut(block)),
            Stmt::Expr(value) | Stmt::BreakLoop(Some(value), ..) | Stmt::Return(Some(value), ..) => {
                self.expression(value);
            }
            // A closure that names a function captures no variable.
            Stmt::Share(captures) => {
                captures
                    .retain(|(name, index)| index.is_some() || self.functions_named(&name.name).is_empty());
                if captures.is_empty() {
                    *statement = Stmt::Noop(Position::NONE);
                }
            }
            _ => {}
        }
    }

    fn expression(&self, expression: &mut Expr) {
        let position = expression.position();
        let pointer = match expression {
            Expr::DynamicConstant(value, _) if value.is_fnptr() => Some(Dynamic::clone(value)),
            Expr::Variable(variable, ..) if variable.0.is_none() && variable.2.is_empty() => {
                self.pointer(&variable.1)
            }
            Expr::FnCall(call, _) => match (call.name.as_str(), &call.args[..]) {
                ("Fn", [Expr::StringConstant(name, _)]) => self.pointer(name),
                _ => None,
            },
            _ => None,
        };
        if let Some(pointer) = pointer {
            *expression = custom(CLOSURE, Expr::DynamicConstant(pointer.into(), position), position);
            return;
        }
        let each = |parts: &mut [Expr]| parts.iter_mut().for_each(|part| self.expression(part));
        match expression {
            Expr::InterpolatedString(parts, _) | Expr::Array(parts, _) => each(parts),
            Expr::And(parts, _) | Expr::Or(parts, _) | Expr::Coalesce(parts, _) => each(parts),
            Expr::Map(map, _) => map.0.iter_mut().for_each(|(_, item)| self.expression(item)),
            Expr::FnCall(call, _) | Expr::MethodCall(call, _) => {
                self.confine(call);
                each(&mut call.args);
            }
            Expr::Dot(chain, ..) | Expr::Index(chain, ..) => {
                self.expression(&mut chain.lhs);
                self.expression(&mut chain.rhs);
            }
            Expr::Stmt(block) => self.block(StmtBlock::as_mut(block)),
            _ => {}
        }
    }

    fn confine(&self, call: &mut FnCallExpr) {
        let suits = |function: &Overload| function.parameters == call.args.len();
        let is_own = || self.own.get(&call.name).is_some_and(|overloads| overloads.iter().any(suits));
        if self.role == Role::File && call.namespace.is_empty() && !is_own() {
            call.hashes = FnCallHashes::from_native_only(call.hashes.native());
        }
    }

    /// The file's functions of this name, unless the name may be a variable's.
    fn functions_named(&self, name: &ImmutableString) -> &[Overload] {
        // At a prompt, and for `params`, a variable may come from outside the text.
        let is_variable = self.role == Role::Entry || name == "params" || self.parameters.contains(name);
        if is_variable { &[] } else { self.own.get(name).map_or(&[], Vec::as_slice) }
    }

    /// A pointer to the file's only function of this name.
    fn pointer(&self, name: &ImmutableString) -> Option<Dynamic> {
        let [only] = self.functions_named(name) else { return None };
        Some(only.pointer.clone().into())
    }
}
