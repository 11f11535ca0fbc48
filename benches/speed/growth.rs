//! Each family of primitives and each flow, at a usual size and ten times that, on a simulator with no latency.

use std::fs::File;

use crate::measure::{Measured, measure};
use crate::script::Interface;
use crate::support::Site;
use crate::table::{Table, Target};
use crate::workloads::{FAMILIES, FLOWS, Family, Flow, USUAL_WORKERS};

const TIMES: usize = 10;
/// The job's own growth, and a fifth for the noise in two single runs.
const MOST_GROWTH: Target = Target::AtMost(12.0);

fn report(table: &mut Table, interface: Interface, usual: &Measured, large: &Measured) {
    let times = format!("{interface}: time, {:.3} s to {:.3} s", usual.seconds, large.seconds);
    table.row(&times, large.seconds / usual.seconds, "x", MOST_GROWTH);
    let memory =
        format!("{interface}: memory, {:.0} MB to {:.0} MB", usual.own_megabytes, large.own_megabytes);
    table.row(&memory, large.own_megabytes / usual.own_megabytes, "x", MOST_GROWTH);
}

pub async fn primitives(table: &mut Table) {
    for family in &FAMILIES {
        if table.begins(&format!("growth of {}, {} to {}", family.name, family.size, family.size * TIMES)) {
            for interface in Interface::ALL {
                let usual = run_family(family, interface, family.size).await;
                report(table, interface, &usual, &run_family(family, interface, family.size * TIMES).await);
            }
        }
    }
}

async fn run_family(family: &Family, interface: Interface, size: usize) -> Measured {
    let mut site = Site::start().await;
    if family.needs_cluster {
        let made = site.khost("run hetzner_k3s.rhai --json").await.ok().json();
        site.operator.env.insert("KUBECONFIG".into(), made["outputs"]["kubeconfig"].as_str().unwrap().into());
    }
    let run = measure(family.script.command(&site, interface, size)).await;
    assert_eq!(site.read("done"), size.to_string(), "{}", family.name);
    run
}

pub async fn flows(table: &mut Table) {
    for flow in &FLOWS {
        if table.begins(&format!(
            "growth of {}, {USUAL_WORKERS} to {} workers",
            flow.name,
            USUAL_WORKERS * TIMES
        )) {
            let (usual, large) =
                (run_flow(flow, USUAL_WORKERS).await, run_flow(flow, USUAL_WORKERS * TIMES).await);
            for ((interface, usual), large) in Interface::ALL.into_iter().zip(usual).zip(large) {
                report(table, interface, &usual, &large);
            }
        }
    }
}

/// Rhai and Lua each build a cluster. The REPL attaches to the first, and runs the flow again.
async fn run_flow(flow: &Flow, workers: usize) -> [Measured; 3] {
    let (name, for_rhai, for_lua) = (flow.name, Site::start().await, Site::start().await);
    let build = async |site: &Site, script: &str| {
        site.write("p.yaml", (flow.params)(workers));
        let run = measure(site.command(&format!("run {script} -f p.yaml"))).await;
        assert_eq!((flow.workers_in)(&site.world()), workers, "{name}");
        run
    };
    for_lua.write(
        "flow.lua",
        format!("local flow = require('{name}')\nfunction params() return flow.params() end\nfunction run(p) flow.run(p) end"),
    );
    let (rhai, lua) = (build(&for_rhai, &format!("{name}.rhai")).await, build(&for_lua, "flow.lua").await);

    for_rhai.write("entries", format!("import \"{name}\" as flow;\nflow::run(params);\n"));
    let mut repl = for_rhai.command("repl c");
    repl.stdin(File::open(for_rhai.path("entries")).unwrap());
    let requests = || for_rhai.world().list("log").len();
    let (before, repl) = (requests(), for_rhai.untouched(measure(repl)).await);
    assert!(requests() > before, "{name}: the REPL looked at nothing");
    [rhai, lua, repl]
}
