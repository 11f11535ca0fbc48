//! Types that scripts see as text, lists or maps, and that khost needs to tell from real ones.
//!
//! Each standard function that takes the real type is also registered for its stand-ins, so none is forgotten.

use std::any::TypeId;
use std::sync::{Arc, LazyLock};

use khost_host::Error;
use rhai::{
    Array, Dynamic, Engine, EvalAltResult, FLOAT, FuncRegistration, INT, ImmutableString, Map, Module,
    NativeCallContext, RhaiFunc,
};

use super::errors::raise;
use super::frozen::{self, FrozenList, FrozenMap};
use super::standard::{SIGNATURES, is_keyword};
use super::{Outcome, values};
use crate::run::{error_fields, needs_real_value};

/// A value that a plan cannot know. It serves as text, and defers the work that uses it otherwise.
#[derive(Clone)]
pub struct Placeholder(pub ImmutableString);

/// An error in the hands of a script. It serves as its message, and has fields.
#[derive(Clone)]
pub struct Caught(pub Arc<Error>);

const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];

/// What the value stands for, if it is a stand-in.
pub fn real(value: &Dynamic) -> Option<Dynamic> {
    if !value.is_variant() && !value.is_shared() {
        None
    } else if let Some(placeholder) = value.read_lock::<Placeholder>() {
        Some(placeholder.0.clone().into())
    } else if let Some(caught) = value.read_lock::<Caught>() {
        Some(caught.0.to_string().into())
    } else {
        frozen::content(value).map(|content| Dynamic::clone(&content))
    }
}

static FOR_RUNS: LazyLock<Arc<Module>> = LazyLock::new(|| forwarders(false));
pub static FOR_PLANS: LazyLock<Arc<Module>> = LazyLock::new(|| forwarders(true));

pub fn register(engine: &mut Engine, planning: bool) {
    engine.register_global_module(if planning { FOR_PLANS.clone() } else { FOR_RUNS.clone() });
    register_caught(engine);
    frozen::register(engine);
    if planning {
        register_placeholder(engine);
    }
}

fn forwarders(planning: bool) -> Arc<Module> {
    let mut module = Module::new();
    let func = Arc::new(|context: Option<NativeCallContext>, arguments: &mut [&mut Dynamic]| {
        forward(context.expect("the function asks for its context"), arguments)
    });
    let function = RhaiFunc::Method { func, has_context: true, is_pure: true, is_volatile: true };
    let text = TypeId::of::<ImmutableString>();
    let mut stand_ins = vec![
        (TypeId::of::<Array>(), TypeId::of::<FrozenList>()),
        (TypeId::of::<Map>(), TypeId::of::<FrozenMap>()),
        (text, TypeId::of::<Caught>()),
    ];
    if planning {
        stand_ins.push((text, TypeId::of::<Placeholder>()));
    }
    let texts = [text, text];
    let standard = SIGNATURES.iter().map(|signature| (signature.name.as_str(), &signature.parameters[..]));
    // These are built into the interpreter, so no package lists them.
    let operators = COMPARISONS.into_iter().chain(["+", "+="]).map(|name| (name, &texts[..]));
    for (name, parameters) in standard.filter(|(name, _)| !is_keyword(name)).chain(operators) {
        for variant in variants(parameters, &stand_ins) {
            FuncRegistration::new(name).in_global_namespace().set_into_module_raw(
                &mut module,
                variant,
                function.clone(),
            );
        }
    }
    module.into()
}

/// Each way to put stand-ins in place of one or more of the types.
fn variants(types: &[TypeId], stand_ins: &[(TypeId, TypeId)]) -> Vec<Vec<TypeId>> {
    let mut variants = vec![types.to_vec()];
    for (index, given) in types.iter().enumerate() {
        let earlier = variants.len();
        for (_, stand_in) in stand_ins.iter().filter(|(real, _)| real == given) {
            variants.extend_from_within(..earlier);
            variants.iter_mut().rev().take(earlier).for_each(|variant| variant[index] = *stand_in);
        }
    }
    variants.split_off(1)
}

/// Calls the standard function with real values. One that changes its object replaces the stand-in.
fn forward(context: NativeCallContext, arguments: &mut [&mut Dynamic]) -> Outcome {
    let call =
        |arguments: &mut [&mut Dynamic]| context.call_native_fn_raw(context.fn_name(), true, arguments);
    for argument in &mut arguments[1..] {
        if let Some(real) = real(argument) {
            **argument = real;
        }
    }
    let Some(object) = real(arguments[0]) else { return call(arguments) };
    let mut object = object.into_read_only();
    let mut trial = vec![&mut object];
    trial.extend(arguments[1..].iter_mut().map(|argument| &mut **argument));
    match call(&mut trial) {
        Err(refusal)
            if matches!(*refusal, EvalAltResult::ErrorNonPureMethodCallOnConstant(..))
                && !arguments[0].is_read_only() =>
        {
            *arguments[0] = object.clone();
            call(arguments)
        }
        outcome => outcome,
    }
}

fn register_caught(engine: &mut Engine) {
    let field =
        |caught: &mut Caught, name: &str| error_fields(&caught.0).get(name).cloned().map(values::from_data);
    engine
        .register_type_with_name::<Caught>("error")
        .register_fn("get", move |caught: &mut Caught, name: &str| field(caught, name).unwrap_or_default())
        .register_indexer_get(move |caught: &mut Caught, name: &str| -> Outcome {
            let unknown = || {
                Error::invalid(format!("an error has no `{name}`")).remedy("it has kind, message and remedy")
            };
            field(caught, name).ok_or_else(|| raise(unknown()))
        });
}

fn register_placeholder(engine: &mut Engine) {
    fn defer(values: &[&mut Dynamic]) -> Box<EvalAltResult> {
        let placeholder = values.iter().find_map(|value| Some(value.read_lock::<Placeholder>()?.0.clone()));
        raise(needs_real_value(placeholder.as_ref().map(ImmutableString::as_str)))
    }
    let mut deferring = |name: &str, types: &[TypeId]| {
        engine.register_raw_fn(name, types, |_, arguments| -> Outcome { Err(defer(arguments)) });
    };
    let placeholder = TypeId::of::<Placeholder>();
    for name in ["len", "get$len", "is_empty", "get$is_empty", "get$tag", "!", "-"] {
        deferring(name, &[placeholder]);
    }
    deferring("index$get$", &[placeholder, TypeId::of::<Dynamic>()]);
    let others = [
        TypeId::of::<INT>(),
        TypeId::of::<FLOAT>(),
        TypeId::of::<bool>(),
        TypeId::of::<Array>(),
        TypeId::of::<Map>(),
    ];
    for other in others {
        for operator in COMPARISONS.into_iter().chain(["+", "+="]) {
            deferring(operator, &[placeholder, other]);
            deferring(operator, &[other, placeholder]);
        }
    }
    let mut iteration = Module::new();
    iteration.set_iter_result(placeholder, |mut value| Box::new(std::iter::once(Err(defer(&[&mut value])))));
    engine.register_global_module(iteration.into()).register_type_with_name::<Placeholder>("string");
}

/// Whether Rhai's own error comes of a placeholder where another type was needed.
pub fn blames_placeholder(error: &EvalAltResult) -> bool {
    match error {
        EvalAltResult::ErrorMismatchDataType(_, actual, _) => actual == std::any::type_name::<Placeholder>(),
        // In a signature, Rhai calls real text `&str | ImmutableString | String`.
        EvalAltResult::ErrorFunctionNotFound(signature, _) => {
            signature.split_once(" (").is_some_and(|(name, types)| {
                let is_known = SIGNATURES.iter().any(|signature| signature.name == name)
                    || !name.starts_with(char::is_alphabetic);
                is_known && types.trim_end_matches(')').split(", ").any(|name| name == "string")
            })
        }
        _ => false,
    }
}
