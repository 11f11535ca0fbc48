//! The simulator, seen through its real protocols.

mod cluster;
mod faults;
mod hetzner_conformance;
mod hetzner_protocol;
mod hetzner_resources;
mod node_boot;
mod node_shell;
mod node_ssh;
mod routing;
mod served;
mod support;
mod web;
