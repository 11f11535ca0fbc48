//! Times the release binary against the simulator, and fails when a target is missed.
//!
//! Arguments pick rows by a part of their name: `cargo bench --bench speed -- 3+3`.

mod measure;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;
mod talos;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use khost_sim::{Delay, Latency, Options};
use tokio::process::Command;

use measure::{Table, measure};
use support::{Operator, Site};

const RUNS: usize = 5;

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

async fn default_run(table: &mut Table) {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        runs.push(measure(Operator::new().command("run hetzner_k3s.rhai --sim")).await);
    }
    runs.sort_by_key(|run| run.time);
    table.row("default run, no latency: median time", runs[RUNS / 2].time.as_secs_f64(), "s", Some(3.0));
    let memory = runs.iter().map(|run| run.own_megabytes + run.child_megabytes).fold(0.0, f64::max);
    table.row("default run, no latency: peak memory with the simulator", memory, "MB", Some(100.0));
}

async fn median_seconds(command: impl Fn() -> Command) -> f64 {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        assert!(command().output().await.unwrap().status.success());
        times.push(started.elapsed());
    }
    times.sort();
    times[RUNS / 2].as_secs_f64()
}

/// The REPL is timed from its start to its end, on no input.
async fn start_up(table: &mut Table) {
    let mut me = Operator::new();
    me.env.insert("PATH".into(), std::env::var("PATH").unwrap());
    let version = || {
        let mut command = me.program("kubectl");
        command.args(["version", "--client"]);
        command
    };
    let kubectl = median_seconds(version).await;
    for arguments in
        ["check hetzner_k3s.rhai", "check hetzner_talos.rhai", "check harvester_rke2.rhai", "repl"]
    {
        let ours = median_seconds(|| me.command(arguments)).await;
        table.row(
            &format!("{arguments}: against kubectl's {:.0} ms", kubectl * 1e3),
            ours / kubectl,
            "x",
            Some(0.5),
        );
    }
}

async fn cluster(table: &mut Table, workers: usize, times_floor: f64) {
    let name = format!("3+{workers}");
    let latency: Latency = "realistic".parse().unwrap();
    let site = Site::with(Options { latency: latency.clone(), ..Options::default() }).await;
    let size = if workers > 97 { "private_network: false\ncluster_cidr: 10.40.0.0/15" } else { "" };
    site.write("p.yaml", format!("control_plane: {{count: 3}}\npools: {{w: {{count: {workers}}}}}\n{size}"));
    let requests = |status: Option<u16>| {
        let world = site.world();
        let to_hetzner = world.list("log").iter().filter(|entry| entry["service"] == "hetzner");
        to_hetzner.filter(|entry| status.is_none_or(|status| entry["status"] == status)).count() as f64
    };

    let run = measure(site.command("run hetzner_k3s.rhai -f p.yaml")).await;
    let world = site.world();
    let ready =
        world.cluster()["nodes"].as_array().unwrap().iter().filter(|node| node["ready"] == true).count();
    assert_eq!(ready, workers + 3);
    let (seconds, floor) = (run.time.as_secs_f64(), floor(&latency).as_secs_f64());
    table.row(&format!("{name}: time"), seconds, "s", None);
    table.row(&format!("{name}: against the floor of {floor:.1} s"), seconds / floor, "x", Some(times_floor));
    table.row(&format!("{name}: peak memory"), run.own_megabytes, "MB", None);
    table.row(&format!("{name}: API requests a server"), requests(None) / ready as f64, "", None);
    table.row(&format!("{name}: requests refused with 429"), requests(Some(429)), "", Some(0.0));

    for verb in ["run", "plan"] {
        let before = requests(None);
        let again =
            site.untouched(measure(site.command(&format!("{verb} hetzner_k3s.rhai -f p.yaml")))).await;
        table.row(&format!("{name}: unchanged {verb}"), again.time.as_secs_f64(), "s", None);
        table.row(
            &format!("{name}: unchanged {verb}, API requests"),
            requests(None) - before,
            "",
            (workers <= 90).then_some(25.0),
        );
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    let filters: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let wanted = |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));

    let mut table = Table::default();
    if wanted("default") {
        default_run(&mut table).await;
    }
    if wanted("start-up") {
        start_up(&mut table).await;
    }
    for (workers, times_floor) in [(3, 1.15), (90, 1.15), (497, 1.25)] {
        if wanted(&format!("3+{workers}")) {
            cluster(&mut table, workers, times_floor).await;
        }
    }
    if wanted("talos configs") {
        talos::configs(&mut table).await;
    }
    if wanted("talos 3+3") {
        talos::cluster(&mut table).await;
    }
    table.status()
}
