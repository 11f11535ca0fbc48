//! Everything that the simulator knows, and the agenda of what is still to happen.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::log::{Notes, Operation};
use crate::web::Authority;
use crate::{Delay, Options, Stub, cluster, google, hetzner, machine, pattern, talos};

/// Wall-clock milliseconds since the Unix epoch.
pub type Millis = u64;

pub fn wall_clock() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis
}

/// RFC 3339 in whole seconds, as both Hetzner and Kubernetes write times.
pub fn timestamp(time: Millis) -> String {
    jiff::Timestamp::from_second((time / 1000) as i64).unwrap_or_default().to_string()
}

/// 64 unguessable letters and digits.
pub(crate) fn random_token() -> String {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a random source");
    data_encoding::HEXLOWER.encode(&bytes)
}

/// Something scheduled. Events cannot be cancelled: a handler checks that its event still applies.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Hetzner(hetzner::Event),
    Machine(machine::Event),
    Cluster(cluster::Event),
    Talos(talos::Event),
    Google(google::Event),
}

#[derive(Default, Serialize, Deserialize)]
pub struct World {
    /// The present; while an event runs, that event's deadline, so that a chain of delays does not drift.
    pub now: Millis,
    pub hetzner: hetzner::Hetzner,
    pub machines: machine::Machines,
    pub clusters: cluster::Clusters,
    #[serde(default)]
    pub google: google::Google,
    #[serde(default)]
    pub talos: talos::Talos,
    pub log: Vec<Operation>,
    pub assumptions: Notes,
    pub not_simulated: Notes,
    /// Signs for simulated web hosts; made when the world is first served.
    pub(crate) authority: Option<Authority>,
    /// Deadlines and event numbers; the number keeps simultaneous events in the order scheduled.
    agenda: BTreeSet<(Millis, u64)>,
    events: HashMap<u64, Event>,
    last_event: u64,
    #[serde(skip)]
    pub options: Options,
    #[serde(skip)]
    pub(crate) held: VecDeque<Operation>,
    #[serde(skip)]
    topics: HashMap<String, Arc<Notify>>,
}

impl World {
    /// An empty world with the same options and credentials.
    pub(crate) fn emptied(&self) -> Self {
        let (authority, options) = (self.authority.clone(), self.options.clone());
        Self {
            hetzner: self.hetzner.emptied(),
            google: self.google.emptied(),
            authority,
            options,
            ..Self::default()
        }
    }

    /// Schedules `event` for when `delay` of the latency profile has passed.
    pub fn after(&mut self, delay: Delay, event: Event) {
        self.schedule(self.options.latency.of(delay), event);
    }

    /// Schedules `event` for `wait` from now. With no wait it runs as soon as the current change is complete.
    pub fn schedule(&mut self, wait: Duration, event: Event) {
        self.last_event += 1;
        self.agenda.insert((self.now + wait.as_millis() as Millis, self.last_event));
        self.events.insert(self.last_event, event);
    }

    /// Runs what is due by `now`, and says whether anything was.
    pub fn advance(&mut self, now: Millis) -> bool {
        let now = now.max(self.now);
        let mut ran = false;
        while let Some(&(deadline, number)) = self.agenda.first().filter(|(deadline, _)| *deadline <= now) {
            self.agenda.pop_first();
            self.now = self.now.max(deadline);
            match self.events.remove(&number) {
                Some(Event::Hetzner(event)) => hetzner::advance(self, event),
                Some(Event::Machine(event)) => machine::advance(self, event),
                Some(Event::Cluster(event)) => cluster::advance(self, event),
                Some(Event::Google(event)) => google::advance(self, event),
                Some(Event::Talos(event)) => talos::advance(self, event),
                None => {}
            }
            ran = true;
        }
        self.now = now;
        ran
    }

    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        self.agenda.first().map(|(deadline, _)| *deadline)
    }

    /// Wakes the tasks in [`crate::Sim::wait_on`] for `topic`.
    pub fn signal(&mut self, topic: &str) {
        if let Some(waiters) = self.topics.remove(topic) {
            waiters.notify_waiters();
        }
    }

    pub(crate) fn topic(&mut self, topic: &str) -> Arc<Notify> {
        self.topics.entry(topic.into()).or_default().clone()
    }

    /// The newest stub for `command` on the node named `host`.
    pub fn stub_for(&self, host: &str, command: &str) -> Option<&Stub> {
        self.options.stubs.iter().rfind(|stub| {
            pattern::matches(&stub.command, command)
                && stub.host.as_ref().is_none_or(|wanted| pattern::matches(wanted, host))
        })
    }
}
