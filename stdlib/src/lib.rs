//! The primitives, a module per outside system.

pub mod net;
pub mod quote;

use khost_host::{Env, Registry, Result};

/// Every primitive, with clients that read their credentials from `env` when first used.
pub fn registry(_env: &Env) -> Result<Registry> {
    Ok(Registry::default())
}
