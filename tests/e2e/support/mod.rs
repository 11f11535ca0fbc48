//! A sealed place to run khost in, and ways to look at what it did.

mod outcome;
mod secrets;
mod site;
pub mod storm;
pub mod sweep;
mod world;

pub use outcome::Outcome;
pub use site::{Operator, Site};
pub use world::World;
