//! The primitives, called through a dispatcher as scripts call them.

mod quote;
pub mod support;
