//! Breaks a run at each of its writes, and checks that the next run finishes the job.
//!
//! A seeded sample of the points runs by default. `KHOST_SWEEP=full` runs them all, and `KHOST_SWEEP=17` that one.

use futures::{StreamExt, stream};

use super::{Outcome, Site};

const SAMPLED_POINTS: usize = 4;
const AT_ONCE: usize = 3;

/// A change from one state of the world to another, made by one run of a flow.
pub trait Scenario {
    const SCRIPT: &str;
    /// The parameters of the run that is broken.
    const PARAMS: &str;
    /// Secret parameters that a storm adds, each starting with `marker-secret`.
    const MARKERS: &str = "{}";
    /// What must still be true afterwards, such as the cluster's CA.
    type Memory;

    /// Builds the state that the run starts from.
    async fn prepare(site: &Site) -> Self::Memory;

    /// Asserts the state that the run leads to.
    fn check(site: &Site, memory: &Self::Memory);

    /// What `destroy` has left behind.
    fn leftovers(site: &Site) -> Vec<String> {
        let world = site.world();
        let clusters =
            world.list("clusters").iter().map(|cluster| format!("cluster {}", cluster["ca_fingerprint"]));
        world.resources().into_iter().chain(clusters).collect()
    }
}

#[derive(Clone, Copy, Debug)]
enum Blow {
    /// The write is refused.
    FailBefore,
    /// The write takes effect, and its reply is lost.
    FailAfter,
    /// The write takes effect, and the process is killed before it hears so.
    Kill,
}

async fn run<S: Scenario>(site: &Site, verb: &str) -> Outcome {
    site.flow(verb, S::SCRIPT, S::PARAMS, "--yes").await
}

pub async fn sweep<S: Scenario>() {
    let site = Site::start().await;
    let memory = S::prepare(&site).await;
    let (_, writes) = site.writes_of(async { run::<S>(&site, "run").await.ok() }).await;
    S::check(&site, &memory);
    let resources = site.world().resources().len();

    let blows = [Blow::FailBefore, Blow::FailAfter, Blow::Kill];
    let mut points: Vec<(usize, Blow)> =
        (1..=writes.len()).flat_map(|nth| blows.map(|blow| (nth, blow))).collect();
    match std::env::var("KHOST_SWEEP").as_deref() {
        Ok("full") => {}
        Ok(only) => points.retain(|(nth, _)| nth.to_string() == only),
        Err(_) => {
            fastrand::Rng::with_seed(1).shuffle(&mut points);
            points.truncate(SAMPLED_POINTS);
        }
    }
    assert!(!points.is_empty(), "the run has {} writes", writes.len());
    println!("{}: {} writes, {} points", std::any::type_name::<S>(), writes.len(), points.len());
    stream::iter(points).for_each_concurrent(AT_ONCE, |(nth, blow)| strike::<S>(nth, blow, resources)).await;
}

/// Names the point when an assertion fails.
struct Point(String);

impl Drop for Point {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in flight: {}", self.0);
        }
    }
}

async fn strike<S: Scenario>(nth: usize, blow: Blow, resources: usize) {
    let mut point = Point(format!("{blow:?} at write {nth}"));
    let site = Site::start().await;
    let memory = S::prepare(&site).await;
    let effect = match blow {
        Blow::FailBefore => "fail=403",
        Blow::FailAfter => "lose-reply",
        Blow::Kill => "hold-after",
    };
    site.inject(&format!("{effect},write,nth={nth}"));
    tokio::select! {
        broken = run::<S>(&site, "run") => assert!(matches!(broken.status, Some(0 | 1)), "{}", broken.text()),
        // Dropping the run kills it.
        _ = site.sim.held() => {}
    }
    site.sim.clear_faults();
    let struck =
        site.world().list("log").iter().find(|entry| !entry["fault"].is_null()).map(ToString::to_string);
    point.0 += &format!(": {}", struck.unwrap_or_default());

    site.run_once_unlocked(|| run::<S>(&site, "run")).await.ok();
    S::check(&site, &memory);
    assert_eq!(site.world().resources().len(), resources, "{:?}", site.world().resources());
    assert_eq!(site.untouched(run::<S>(&site, "run")).await.ok().changes(), [""; 0]);
    run::<S>(&site, "destroy").await.ok();
    assert_eq!(S::leftovers(&site), [""; 0]);
}
