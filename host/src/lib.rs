//! The registry and dispatcher of primitives, parameters, secrets and local state.
//!
//! A primitive is an async function from a documented input struct to a documented output:
//!
//! ```ignore
//! registry.add(
//!     Primitive::write("create_thing", "Makes a thing, unless it exists.")
//!         .positional(&["name"])
//!         .example(r#"create_thing("a", #{ size: 2 })"#)
//!         .runs_with(&client, create_thing),
//! );
//!
//! async fn create_thing(client: Arc<Client>, call: Call, input: CreateThing) -> Result<Thing> {
//!     call.declare("thing", &input.name);
//!     if let Some(live) = client.find(&input.name).await? {
//!         return Ok(live);
//!     }
//!     let Some(permit) = call.permit(Change::create("thing", &input.name)).await? else {
//!         return Ok(Thing::planned(input));
//!     };
//!     client.create(&permit, input).await
//! }
//! ```
//!
//! Transports ask for a [`Permit`] before they write, and only the dispatcher hands one out. That is
//! what keeps a plan from changing anything and a deletion from going unasked.

pub mod age;
mod builtins;
mod call;
mod change;
pub mod control;
mod dispatcher;
mod env;
mod error;
mod events;
pub mod files;
pub mod json;
mod merge;
mod ownership;
pub mod params;
pub mod reference;
mod registry;
mod seconds;
mod secrets;
pub mod shape;
pub mod state;
mod suggest;
pub mod syntax;
pub mod testing;
pub mod unknown;
pub mod yaml;

pub use call::{Call, Permit, Progress, Reader};
pub use change::{Action, Change, Charge, Report};
pub use dispatcher::{Dispatcher, Mode, RunOptions};
pub use env::Env;
pub use error::{Error, ErrorKind, Location, Result};
pub use events::{Event, Frontend, SpanId, SpanKind};
pub use merge::merge;
pub use ownership::{Owned, Provider, Retention};
pub use registry::{Declaration, Effect, Primitive, Registry};
pub use seconds::Seconds;
pub use secrets::{Redactor, random_hex, sha256_hex};
pub use serde_json::Value;
pub use state::{Deployment, Identity};
pub use suggest::{did_you_mean, nearest, no_break_space};
pub use unknown::Planned;
