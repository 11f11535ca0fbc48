//! Scripts in both languages, against a small registry of their own.

mod check;
mod control;
mod definitions;
mod errors;
mod flows;
mod imports;
mod limits;
mod plan;
mod reference;
mod session;
mod sharing;
mod support;
mod values;
