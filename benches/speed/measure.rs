//! The time and memory of one command, and races between several.

use std::time::{Duration, Instant};

use tokio::process::Command;

use crate::support::Outcome;
use crate::table::{Table, Target};

const SAMPLE_EVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Measured {
    pub seconds: f64,
    pub stdout: String,
    pub own_megabytes: f64,
    /// Of the processes that it started.
    pub child_megabytes: f64,
}

/// The kernel's high-water mark of resident memory, which is gone once the process ends.
fn peak_megabytes(process: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    kibibytes.unwrap_or(0.0) * 1024.0 / 1e6
}

/// The command must succeed.
pub async fn measure(mut command: Command) -> Measured {
    let started = Instant::now();
    let child = command.spawn().unwrap_or_else(|cause| panic!("cannot start {command:?}: {cause}"));
    let id = child.id().unwrap().to_string();
    let mut measured = Measured::default();
    let sample = async {
        loop {
            let children =
                std::fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
            measured.child_megabytes =
                measured.child_megabytes.max(children.split_whitespace().map(peak_megabytes).sum());
            measured.own_megabytes = measured.own_megabytes.max(peak_megabytes(&id));
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    };
    let output = tokio::select! {
        output = child.wait_with_output() => output.unwrap(),
        never = sample => never,
    };
    measured.seconds = started.elapsed().as_secs_f64();
    measured.stdout = Outcome::from(output).ok().stdout;
    assert!(measured.own_megabytes > 0.0, "memory is read from /proc, which this system lacks");
    measured
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The times of several ways to do one job. They take turns, so that a change in load falls on all alike.
#[derive(Default)]
pub struct Race(Vec<Runner>);

struct Runner {
    name: String,
    is_ours: bool,
    seconds: Vec<f64>,
}

impl Race {
    pub fn ours(&mut self, name: impl std::fmt::Display, run: &Measured) {
        self.record(format!("khost, {name}"), true, run);
    }

    pub fn theirs(&mut self, name: &str, run: &Measured) {
        self.record(name.to_owned(), false, run);
    }

    fn record(&mut self, name: String, is_ours: bool, run: &Measured) {
        match self.0.iter_mut().find(|runner| runner.name == name) {
            Some(runner) => runner.seconds.push(run.seconds),
            None => self.0.push(Runner { name, is_ours, seconds: vec![run.seconds] }),
        }
    }

    /// Holds khost's slowest way against the fastest peer.
    pub fn report(self, table: &mut Table, times_faster: f64) {
        let (mut ours, mut theirs) = (0.0_f64, f64::INFINITY);
        for Runner { name, is_ours, seconds } in self.0 {
            let seconds = median(seconds);
            table.row(&name, seconds, "s", Target::None);
            match is_ours {
                true => ours = ours.max(seconds),
                false => theirs = theirs.min(seconds),
            }
        }
        table.row("the fastest peer over khost's slowest", theirs / ours, "x", Target::AtLeast(times_faster));
    }
}
