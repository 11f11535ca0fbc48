//! The `khost` binary, used as people use it, against the simulator.

mod anthos;
mod cli;
mod editors;
mod examples;
mod hetzner_k3s;
mod kill_anywhere;
mod life_cycle;
mod limits;
mod live;
mod local_exec;
mod manual;
mod mishaps;
mod operators;
mod real_programs;
mod repl;
mod rke2;
mod saved_files;
mod ssh_k3s;
mod state;
mod support;
mod talos_flow;
mod talos_life_cycle;
mod talos_variables;
mod talosctl;
mod testing;
