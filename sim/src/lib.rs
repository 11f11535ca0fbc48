//! The simulated outside world: real servers on loopback that speak the real protocols.

pub mod cluster;
pub mod door;
pub mod faults;
pub mod gate;
pub mod handle;
pub mod hetzner;
pub mod latency;
pub mod log;
pub mod machine;
pub mod options;
pub mod pattern;
pub mod web;
pub mod world;

pub use faults::Fault;
pub use handle::Sim;
pub use latency::{Delay, Latency};
pub use options::{Options, Stub};
pub use world::World;
