//! Rhai and Lua, bound to the registry.
//!
//! [`Script`] loads, checks and runs a file. [`Session`] runs one piece of text after another, as a prompt does.

mod allowance;
mod bundle;
mod check;
pub mod definitions;
mod library;
mod loader;
mod locate;
mod lua_engine;
mod outline;
mod places;
mod render;
mod rhai_engine;
mod run;
mod script;
mod session;

pub use bundle::Bundle;
pub use khost_host::syntax::Language;
pub use library::Origin;
pub use loader::LARGEST_SCRIPT;
pub use render::render;
pub use script::Script;
pub use session::Session;
