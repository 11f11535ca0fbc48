//! `hetzner_k3s.rhai` on the simulator.

use std::time::Duration;

use khost_sim::{Delay, Latency, Options};
use serde_json::Value;

use crate::line::Line;
use crate::measure::{measure, median};
use crate::support::{Operator, Site, World};
use crate::table::{Table, Target};

const RUNS: usize = 5;

pub fn requests(world: &World) -> impl Iterator<Item = &Value> {
    world.list("log").iter().filter(|entry| entry["service"] == "hetzner")
}

/// The longest chain of simulated delays that cannot overlap, for three servers. Workers and add-ons finish
/// while the servers are still joining.
fn floor(latency: &Latency) -> Duration {
    let order = [Delay::ApiRoundTrip, Delay::ApiRoundTrip, Delay::CreateServer, Delay::PowerOn];
    let found = [Delay::Boot, Delay::CloudInit, Delay::Download, Delay::Install, Delay::ServerStart];
    let join = [Delay::ServerStart, Delay::EtcdJoin];
    [&order[..], &found, &join, &join, &[Delay::NodeReady]]
        .concat()
        .into_iter()
        .map(|delay| latency.of(delay))
        .sum()
}

pub async fn default_run(table: &mut Table) {
    let (mut seconds, mut memory) = (Vec::new(), 0.0_f64);
    for _ in 0..RUNS {
        let run = measure(Operator::new().command("run hetzner_k3s.rhai --sim")).await;
        seconds.push(run.seconds);
        memory = memory.max(run.own_megabytes + run.child_megabytes);
    }
    table.row("time with no latency", median(seconds), "s", Target::AtMost(3.0));
    table.row("peak memory with the simulator", memory, "MB", Target::AtMost(100.0));
}

async fn site_for(workers: usize, latency: Latency) -> Site {
    let site = Site::with(Options { latency, ..Options::default() }).await;
    let large = if workers > 97 { "private_network: false\ncluster_cidr: 10.40.0.0/15" } else { "" };
    site.write("p.yaml", format!("control_plane: {{count: 3}}\npools: {{w: {{count: {workers}}}}}\n{large}"));
    site
}

pub async fn create(table: &mut Table, line: Line, workers: usize, times_floor: f64) {
    let site = site_for(workers, line.realistic()).await;
    let run = measure(site.command("run hetzner_k3s.rhai -f p.yaml")).await;
    let world = site.world();
    let ready =
        world.cluster()["nodes"].as_array().unwrap().iter().filter(|node| node["ready"] == true).count();
    assert_eq!(ready, workers + 3);

    let floor = floor(&line.realistic()).as_secs_f64();
    let when_large = |limit| if ready >= 500 { Target::AtMost(limit) } else { Target::None };
    let refused = requests(&world).filter(|entry| entry["status"] == 429).count();
    table.row("time", run.seconds, "s", Target::None);
    table.row(
        &format!("over the floor of {floor:.1} s"),
        run.seconds / floor,
        "x",
        Target::AtMost(times_floor),
    );
    table.row("peak memory", run.own_megabytes, "MB", when_large(250.0));
    table.row("API requests a server", requests(&world).count() as f64 / ready as f64, "", when_large(2.5));
    table.row("requests refused with 429", refused as f64, "", Target::AtMost(0.0));
}

pub async fn unchanged(table: &mut Table, line: Line) {
    let sites = [site_for(3, Latency::default()).await, site_for(90, Latency::default()).await];
    for site in &sites {
        measure(site.command("run hetzner_k3s.rhai -f p.yaml")).await;
        site.sim.configure(|options| options.latency = line.instant());
    }
    for verb in ["run", "plan"] {
        let (mut seconds, mut most) = ([Vec::new(), Vec::new()], 0);
        for _ in 0..RUNS {
            for (site, seconds) in sites.iter().zip(&mut seconds) {
                let before = requests(&site.world()).count();
                let command = site.command(&format!("{verb} hetzner_k3s.rhai -f p.yaml"));
                seconds.push(site.untouched(measure(command)).await.seconds);
                most = most.max(requests(&site.world()).count() - before);
            }
        }
        let [small, large] = seconds.map(median);
        table.row(&format!("{verb} of 3+3"), small, "s", Target::None);
        table.row(&format!("{verb} of 3+90"), large, "s", Target::None);
        table.row("3+90 over 3+3", large / small, "x", line.pick(Target::None, Target::AtMost(2.0)));
        table.row("API requests", most as f64, "", Target::AtMost(25.0));
    }
}
