//! Runs a flow while a tenth of its calls fail, and checks that at most one more run finishes the job.
//!
//! One seed runs by default. `KHOST_SWEEP=full` runs 100, `KHOST_SWEEP=17` that one, and `KHOST_SWEEP=1-20` those.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;

use futures::{FutureExt, StreamExt, stream};
use serde_json::Value;

use super::sweep::Scenario;
use super::{Outcome, Site, secrets};

const SHARE: f64 = 0.1;
const AT_ONCE: usize = 8;

const HTTP: &[&str] = &["fail=500", "fail=502", "fail=503", "fail=429", "drop", "lose-reply"];
/// How each service fails. SSH has no statuses, and Talos no rate limit.
const FAILURES: [(&str, &[&str]); 6] = [
    ("hetzner", HTTP),
    ("google", HTTP),
    ("kube", HTTP),
    ("web", HTTP),
    ("ssh", &["drop", "lose-reply"]),
    ("talos", &["fail=503", "drop", "lose-reply"]),
];
/// These come on top of the failures.
const DELAYS: [&str; 2] = ["slow-action=2s", "slow=200ms"];

pub fn begin(site: &Site, seed: u64) {
    let mut dice = fastrand::Rng::with_seed(seed);
    for (service, effects) in FAILURES {
        // Each fault rolls for every call, and any of them may strike it.
        let rate = 1.0 - (1.0 - SHARE).powf(1.0 / effects.len() as f64);
        for effect in effects {
            site.inject(&format!("{effect},service={service},rate={rate},seed={}", dice.u64(..)));
        }
    }
    for delay in DELAYS {
        site.inject(&format!("{delay},rate={SHARE},seed={}", dice.u64(..)));
    }
}

fn seeds() -> RangeInclusive<u64> {
    match std::env::var("KHOST_SWEEP").as_deref() {
        Ok("full") => 1..=100,
        Ok(some) => {
            let (first, last) = some.split_once('-').unwrap_or((some, some));
            first.parse().unwrap()..=last.parse().unwrap()
        }
        Err(_) => 1..=1,
    }
}

/// The calls to one service during storms.
#[derive(Default)]
struct Calls {
    made: u32,
    failed: u32,
}

impl Calls {
    /// Within four standard deviations of the share.
    fn failed_as_meant(&self) -> bool {
        let expected = f64::from(self.made) * SHARE;
        (f64::from(self.failed) - expected).abs() <= 4.0 * (expected * (1.0 - SHARE)).sqrt()
    }
}

/// One seed's site, and what was seen there.
struct Trial {
    site: Site,
    seed: u64,
    /// All that the commands printed and traced.
    shown: String,
    stormy_log: Vec<Value>,
    /// The commands that the storm made fail.
    repeated: Vec<&'static str>,
}

impl Trial {
    async fn start(seed: u64) -> Self {
        let site = Site::start().await;
        Self { site, seed, shown: String::new(), stormy_log: Vec::new(), repeated: Vec::new() }
    }

    async fn command<S: Scenario>(&mut self, verb: &str) -> Outcome {
        self.site.write("markers.yaml", S::MARKERS);
        let outcome =
            self.site.flow(verb, S::SCRIPT, S::PARAMS, "--yes --trace trace.json -f markers.yaml").await;
        self.shown += &(outcome.text() + &self.site.read("trace.json"));
        outcome
    }

    /// Runs the command in a storm and, if it fails, once more in calm.
    async fn weather<S: Scenario>(&mut self, verb: &'static str, seed: u64) {
        let before = self.site.world().list("log").len();
        begin(&self.site, seed);
        let outcome = self.command::<S>(verb).await;
        self.site.sim.clear_faults();
        self.stormy_log.extend_from_slice(&self.site.world().list("log")[before..]);
        if outcome.status != Some(0) {
            let error = &outcome.exits(1).json()["error"];
            assert!(error.is_string(), "the failed {verb} names no error");
            println!("{} seed {}: {verb} is repeated after {error}", S::SCRIPT, self.seed);
            self.repeated.push(verb);
            self.command::<S>(verb).await.ok();
        }
    }

    async fn endure<S: Scenario>(mut self, resources: usize) -> Self {
        let memory = S::prepare(&self.site).await;
        self.weather::<S>("run", 2 * self.seed).await;
        S::check(&self.site, &memory);
        let built = self.site.world();
        assert_eq!(built.resources().len(), resources, "{:?}", built.resources());

        assert_eq!(self.command::<S>("run").await.ok().changes(), [""; 0]);
        assert_eq!(self.site.world().writes()[built.writes().len()..], [""; 0]);

        let secrets = secrets::known_at(&self.site);
        self.weather::<S>("destroy", 2 * self.seed + 1).await;
        assert_eq!(S::leftovers(&self.site), [""; 0]);

        // User data is in the first two, and every command line in the log.
        let log = &self.site.world().0["log"];
        let exposed = format!("{} {} {log} {}", built.0["servers"], built.0["harvester"], self.shown);
        assert_eq!(Vec::from_iter(secrets.iter().filter(|secret| exposed.contains(*secret))), [""; 0]);
        self
    }
}

/// How many resources a run leaves in calm.
async fn usual_resources<S: Scenario>() -> usize {
    let mut calm = Trial::start(0).await;
    S::prepare(&calm.site).await;
    calm.command::<S>("run").await.ok();
    calm.site.world().resources().len()
}

pub async fn storm<S: Scenario>() {
    let resources = usual_resources::<S>().await;
    let mut trials = stream::iter(seeds())
        .map(|seed| async move {
            let trial = async { Trial::start(seed).await.endure::<S>(resources).await };
            AssertUnwindSafe(trial).catch_unwind().await.map_err(|_| seed)
        })
        .buffer_unordered(AT_ONCE);

    let (mut wrong, mut repeated, mut calls) = (Vec::new(), Vec::new(), BTreeMap::<String, Calls>::new());
    while let Some(trial) = trials.next().await {
        let Ok(trial) = trial.map_err(|seed| wrong.push(seed)) else { continue };
        repeated.extend(trial.repeated);
        for entry in trial.stormy_log {
            let calls = calls.entry(entry["service"].as_str().unwrap().to_owned()).or_default();
            calls.made += 1;
            calls.failed += u32::from(entry["fault"].as_str().is_some_and(|it| !it.starts_with("slow")));
        }
    }

    let (name, count) = (std::any::type_name::<S>(), seeds().count());
    let at_once = |verb| count - wrong.len() - repeated.iter().filter(|it| **it == verb).count();
    let shares = calls.iter().map(|(service, it)| format!("{service} {}/{}", it.failed, it.made));
    let summary = format!(
        "{name}: of {count} storms, {} runs and {} destroys needed no rerun; failed calls: {}",
        at_once("run"),
        at_once("destroy"),
        Vec::from_iter(shares).join(", ")
    );
    println!("{summary}");
    assert!(wrong.is_empty(), "{name} ended wrong with the seeds {wrong:?}");
    assert!(
        calls.values().any(|it| it.failed > 0) && calls.values().all(Calls::failed_as_meant),
        "{summary}"
    );
    // A few seeds say nothing about a rate.
    assert!(count < 20 || at_once("run") * 10 >= count * 9, "{summary}");
}
