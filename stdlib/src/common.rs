//! Inputs and outputs that primitives of several systems share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

#[derive(Serialize, JsonSchema)]
pub struct Changed {
    /// Whether anything was changed or, in a plan, would be.
    pub changed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    /// Fail, and say why.
    #[default]
    Refuse,
    /// Delete the machine with its boot disk, after asking, and make it anew.
    Replace,
    /// Leave it as it is.
    Keep,
}

/// The default of a flag that is on unless turned off.
pub fn yes() -> bool {
    true
}
