//! Times the release binary against its peers and the simulator's floor, and fails when a target is missed.
//!
//! Arguments pick sections by a part of their name: `cargo bench --bench speed -- 3+90 upload`.

mod apply;
#[allow(dead_code)]
#[path = "../../stdlib/tests/primitives/kube/control_plane.rs"]
mod control_plane;
mod growth;
mod k3s;
mod line;
mod measure;
mod script;
mod servers;
mod ssh;
mod sshd;
mod start_up;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;
mod table;
mod talos;
mod workloads;

use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use line::Line;
use table::Table;

#[tokio::main]
async fn main() -> ExitCode {
    // The simulator holds a connection for each node.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();

    let table = &mut Table::new(std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect());
    if table.begins("start-up") {
        start_up::race_kubectl(table).await;
    }
    if table.begins("default run") {
        k3s::default_run(table).await;
    }
    for line in [Line::Loopback, Line::Distant] {
        if table.begins(&format!("20 hosts x 10 commands, {line}")) {
            ssh::commands(table, line).await;
        }
        if table.begins(&format!("200 MB upload, {line}")) {
            ssh::upload(table, line).await;
        }
        if table.begins(&format!("apply 500 objects, {line}")) {
            apply::race_kubectl(table, line).await;
        }
        if table.begins(&format!("50 servers in parallel, {line}")) {
            servers::race_parallel(table, line).await;
        }
        for (workers, times_floor) in [(3, 1.10), (90, 1.15), (497, 1.25)] {
            if table.begins(&format!("k3s 3+{workers}, {line}")) {
                k3s::create(table, line, workers, times_floor).await;
            }
        }
        if table.begins(&format!("unchanged k3s, {line}")) {
            k3s::unchanged(table, line).await;
        }
    }
    if table.begins("talos configs for 100 nodes") {
        talos::configs(table).await;
    }
    if table.begins("talos 3+3") {
        talos::cluster(table).await;
    }
    growth::primitives(table).await;
    growth::flows(table).await;
    if table.begins("50 servers, peers as they come") {
        servers::race_defaults(table).await;
    }
    table.status()
}
