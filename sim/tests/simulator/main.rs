//! The simulator, seen through its real protocols.

mod faults;
mod hetzner_conformance;
mod hetzner_protocol;
mod hetzner_resources;
mod served;
mod support;
mod web;
