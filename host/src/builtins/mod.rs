//! The primitives that concern no outside system.

mod run;
mod state;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Registry, Value};

#[derive(Deserialize, JsonSchema)]
struct AnyValue {
    /// Any value.
    #[serde(default)]
    value: Value,
}

pub(crate) fn register(registry: &mut Registry) {
    run::register(registry);
    state::register(registry);
}
