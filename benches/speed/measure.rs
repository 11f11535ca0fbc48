//! The time and memory of one command, and the table of results.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use tokio::process::Command;

use crate::support::Outcome;

const SAMPLE_EVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Measured {
    pub time: Duration,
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
    let child = command.spawn().unwrap();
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
    measured.time = started.elapsed();
    Outcome::from(output).ok();
    assert!(measured.own_megabytes > 0.0, "memory is read from /proc, which this system lacks");
    measured
}

#[derive(Default)]
pub struct Table {
    missed: bool,
}

impl Table {
    pub fn row(&mut self, name: &str, value: f64, unit: &str, at_most: Option<f64>) {
        let missed = at_most.is_some_and(|limit| value > limit);
        self.missed |= missed;
        let target = at_most.map_or(String::new(), |limit| {
            format!("at most {limit}{}", if missed { ": MISSED" } else { "" })
        });
        println!("{name:<60} {value:>8.2} {unit:<2}  {target}");
    }

    pub fn status(&self) -> ExitCode {
        if self.missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}
