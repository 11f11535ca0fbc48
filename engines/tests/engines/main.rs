//! Scripts in both languages, against a small registry of their own.

mod check;
mod control;
mod errors;
mod flows;
mod imports;
mod limits;
mod plan;
mod sharing;
mod support;
mod values;
