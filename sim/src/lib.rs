//! The simulated outside world: real servers on loopback that speak the real protocols.

pub mod cluster;
pub mod door;
mod error;
pub mod faults;
pub mod gate;
pub mod google;
pub mod handle;
pub mod hetzner;
pub mod latency;
mod listen;
pub mod log;
pub mod machine;
pub mod options;
pub mod pattern;
mod served;
mod simulator;
pub mod talos;
pub mod web;
pub mod world;

pub use error::Error;
pub use faults::Fault;
pub use handle::Sim;
pub use latency::{Delay, Latency};
pub use options::{Options, RateBudget, Stub};
pub use served::{Client, Lifetime, Remarks, attach, attach_or_start, reset, serve, show};
pub use simulator::{Env, Simulator};
pub use world::World;
