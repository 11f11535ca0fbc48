//! Rhai's standard functions.

use std::any::TypeId;
use std::sync::{Arc, LazyLock};

use rhai::packages::{Package, StandardPackage};
use rhai::{Engine, FuncInfo, Module};

pub struct Signature {
    pub name: String,
    pub parameters: Vec<TypeId>,
}

pub static PACKAGE: LazyLock<Arc<Module>> = LazyLock::new(|| StandardPackage::new().as_shared_module());

/// In order of name.
pub static SIGNATURES: LazyLock<Vec<Signature>> = LazyLock::new(|| {
    let mut engine = Engine::new_raw();
    engine.register_global_module(PACKAGE.clone());
    let signature = |FuncInfo { metadata, .. }: FuncInfo| {
        Some(Signature { name: metadata.name.to_string(), parameters: metadata.param_types.to_vec() })
    };
    let mut signatures = engine.collect_fn_metadata(None, signature, true);
    signatures.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    signatures
});

/// The functions that are part of the syntax.
const KEYWORDS: [&str; 9] =
    ["Fn", "call", "curry", "debug", "is_def_fn", "is_def_var", "is_shared", "print", "type_of"];

pub fn is_keyword(name: &str) -> bool {
    KEYWORDS.contains(&name)
}

pub fn standard_names() -> impl Iterator<Item = &'static str> {
    let names = SIGNATURES.iter().map(|signature| signature.name.as_str());
    KEYWORDS.into_iter().chain(names.filter(|name| rhai::is_valid_function_name(name)))
}

/// How many arguments the standard functions of this name take.
pub fn standard_counts(name: &str) -> impl Iterator<Item = usize> {
    SIGNATURES[SIGNATURES.partition_point(|signature| signature.name.as_str() < name)..]
        .iter()
        .take_while(move |signature| signature.name == name)
        .map(|signature| signature.parameters.len())
}
