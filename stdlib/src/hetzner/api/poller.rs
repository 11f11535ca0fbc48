//! One poller for all running actions, so that waiting costs about the same for one server or hundreds.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use khost_host::{Error, Value};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::{Api, Class, Failure, Priority, Request, decode};

const IDS_PER_REQUEST: usize = 25;
/// A pause of this share of the time spent keeps the overshoot to that share, at any time scale.
const OVERSHOOT: u32 = 25;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// While this many requests cover all callers, each round makes them all, and young actions are looked at more often.
const FEW_REQUESTS: usize = 2;
const EAGER_FOR: Duration = Duration::from_secs(20);
const EAGER_PAUSE: Duration = Duration::from_millis(125);
/// When this many actions are found finished, their neighbours are worth one more request at once.
const FINISHED_PER_REQUEST: usize = 8;
const PATIENCE: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Action {
    id: i64,
    command: String,
    status: String,
    progress: f64,
    error: Value,
}

impl Action {
    /// The actions that a reply announces, in the order in which they run.
    pub fn all_in(reply: &Value) -> Result<Vec<Self>, Error> {
        let lists = ["actions", "next_actions"].map(|key| reply[key].as_array());
        let all = std::iter::once(&reply["action"]).chain(lists.into_iter().flatten().flatten());
        all.filter(|action| !action.is_null()).map(|action| decode(action.clone())).collect()
    }

    fn is_done(&self) -> Result<bool, Failure> {
        match self.status.as_str() {
            "error" => Err(Failure::of_action(&self.command, self.id, &self.error)),
            status => Ok(status == "success"),
        }
    }
}

/// One caller's wait for the actions of one reply.
struct Watch {
    open: Vec<Action>,
    started: Instant,
    looked: Instant,
    /// Whether the first open action had advanced at the last look, so that its progress says something.
    advancing: bool,
    outcome: oneshot::Sender<Result<(), Failure>>,
}

impl Watch {
    fn pause(&self) -> Duration {
        let progress = self.open.first().filter(|_| self.advancing).map(|action| action.progress);
        pause(self.started.elapsed(), progress)
    }

    /// Takes in what a poll found, and says how many actions that finished.
    fn update(&mut self, found: &HashMap<i64, Action>) -> Result<usize, Failure> {
        if let Some((old, new)) = self.open.first().and_then(|old| Some((old, found.get(&old.id)?))) {
            self.advancing = new.progress > old.progress && new.status == "running";
            self.looked = Instant::now();
        }
        let before = self.open.len();
        self.open = still_open(self.open.iter().map(|old| found.get(&old.id).unwrap_or(old).clone()))?;
        Ok(before - self.open.len())
    }
}

fn still_open(actions: impl IntoIterator<Item = Action>) -> Result<Vec<Action>, Failure> {
    let mut open = Vec::new();
    for action in actions {
        if !action.is_done()? {
            open.push(action);
        }
    }
    Ok(open)
}

/// Progress is a rough figure, so it stretches the pause to half the time left, and only so far.
fn pause(elapsed: Duration, progress: Option<f64>) -> Duration {
    let half_left = progress.map_or(0.0, |percent| (100.0 - percent) / percent.max(1.0) / 2.0);
    let share = half_left.clamp(1.0 / f64::from(OVERSHOOT), 0.25);
    elapsed.mul_f64(share).clamp(shortest_pause(elapsed), LONGEST_PAUSE)
}

/// Keeps a client that is close to the API from spending its budget in an action's first seconds.
fn shortest_pause(elapsed: Duration) -> Duration {
    (elapsed / 4).clamp(SHORTEST_PAUSE, EAGER_PAUSE)
}

fn eager(elapsed: Duration, pause: Duration) -> Duration {
    if elapsed < EAGER_FOR { shortest_pause(elapsed).max(pause / 4) } else { pause }
}

#[derive(Default)]
struct Watches {
    by_number: BTreeMap<u64, Watch>,
    numbered: u64,
    polling: bool,
    /// Why the last round learnt nothing.
    outage: Option<Failure>,
}

impl Watches {
    /// How many requests it takes to look once for each caller.
    fn turns(&self) -> usize {
        self.by_number.len().div_ceil(IDS_PER_REQUEST)
    }

    /// The pause between rounds. A crowd takes turns, at a pace that its newest members do not set.
    fn pause(&self) -> Duration {
        match self.turns() {
            ..=FEW_REQUESTS => self
                .by_number
                .values()
                .map(|watch| eager(watch.started.elapsed(), watch.pause()))
                .min()
                .unwrap_or_default(),
            turns => {
                let pauses = self.by_number.values().map(Watch::pause);
                let mean = pauses.sum::<Duration>().div_f64(self.by_number.len() as f64);
                mean.max(SHORTEST_PAUSE.mul_f64(turns as f64))
            }
        }
    }

    /// Each caller's first action, longest unseen first, and then the later ones as far as there is room.
    fn next_ids(&self, requests: usize) -> Vec<i64> {
        let mut watches: Vec<&Watch> = self.by_number.values().collect();
        watches.sort_by_key(|watch| watch.looked);
        let first = watches.iter().filter_map(|watch| watch.open.first());
        let later = watches.iter().flat_map(|watch| watch.open.iter().skip(1));
        first.chain(later).map(|action| action.id).take(requests * IDS_PER_REQUEST).collect()
    }

    fn last_seen(&self) -> String {
        self.outage.clone().map_or_else(|| "running".to_owned(), |failure| Error::from(failure).message)
    }

    /// Ends the waits that a round settles, and says how many actions it found finished.
    fn conclude(&mut self, found: &Result<HashMap<i64, Action>, Failure>) -> usize {
        // Actions go on whether or not they can be watched.
        self.outage = found.as_ref().err().filter(|failure| failure.class != Class::Final).cloned();
        if self.outage.is_some() {
            return 0;
        }
        let mut finished = 0;
        for (number, mut watch) in std::mem::take(&mut self.by_number) {
            let outcome = found.as_ref().map_err(Failure::clone).and_then(|found| watch.update(found));
            finished += outcome.as_ref().unwrap_or(&0);
            if outcome.is_ok() && !watch.open.is_empty() {
                self.by_number.insert(number, watch);
            } else {
                // The caller may have been interrupted.
                watch.outcome.send(outcome.map(drop)).ok();
            }
        }
        finished
    }
}

#[derive(Default)]
pub struct Poller {
    watches: Mutex<Watches>,
    arrival: Notify,
}

impl Api {
    /// Waits until all these actions have succeeded, or one has failed.
    pub async fn wait(self: &Arc<Self>, actions: Vec<Action>) -> Result<(), Failure> {
        let open = still_open(actions)?;
        if open.is_empty() {
            return Ok(());
        }
        let awaited: Vec<_> =
            open.iter().map(|action| format!("{} (id {})", action.command, action.id)).collect();
        let (outcome, receiver) = oneshot::channel();
        {
            let mut watches = self.poller.watches.lock();
            let (number, now) = (watches.numbered, Instant::now());
            watches.numbered += 1;
            watches
                .by_number
                .insert(number, Watch { open, started: now, looked: now, advancing: false, outcome });
            if !std::mem::replace(&mut watches.polling, true) {
                tokio::spawn(self.clone().poll());
            }
        }
        self.poller.arrival.notify_one();
        match timeout(PATIENCE, receiver).await {
            Ok(outcome) => outcome.map_err(|_| Error::cancelled())?,
            Err(_) => Err(Error::timeout(format!(
                "gave up after {} minutes waiting for Hetzner to finish {}; last seen: {}",
                PATIENCE.as_secs() / 60,
                awaited.join(", "),
                self.poller.watches.lock().last_seen()
            ))
            .remedy("see status.hetzner.com, then run the same command again")
            .into()),
        }
    }

    async fn poll(self: Arc<Self>) {
        let mut earned = 0;
        loop {
            if earned == 0 {
                self.rest().await;
            }
            let ids = {
                let mut watches = self.poller.watches.lock();
                watches.by_number.retain(|_, watch| !watch.outcome.is_closed());
                if watches.by_number.is_empty() {
                    watches.polling = false;
                    return;
                }
                let turns = watches.turns();
                watches.next_ids(if turns <= FEW_REQUESTS { turns } else { earned.max(1) })
            };
            let batches = try_join_all(ids.chunks(IDS_PER_REQUEST).map(|ids| self.look_at(ids))).await;
            let found =
                batches.map(|all| all.into_iter().flatten().map(|action| (action.id, action)).collect());
            earned = self.poller.watches.lock().conclude(&found) / FINISHED_PER_REQUEST;
        }
    }

    async fn rest(&self) {
        let since = Instant::now();
        let pause = || self.poller.watches.lock().pause().max(self.budget.poll_pause());
        // A newcomer may want an earlier look.
        while timeout_at(since + pause(), self.poller.arrival.notified()).await.is_ok() {}
    }

    async fn look_at(&self, ids: &[i64]) -> Result<Vec<Action>, Failure> {
        let request = ids.iter().fold(Request::get("actions"), |request, id| request.with("id", id));
        Ok(Action::all_in(&self.send(&request, Priority::Poll).await?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many polls an action of this length takes, and by what share the last one is late.
    fn follow(length: Duration, reports_progress: bool) -> (u32, f64) {
        let (mut elapsed, mut polls) = (Duration::ZERO, 0);
        while elapsed < length {
            let progress = 100.0 * elapsed.div_duration_f64(length);
            elapsed += eager(elapsed, pause(elapsed, reports_progress.then_some(progress)));
            polls += 1;
        }
        (polls, elapsed.div_duration_f64(length) - 1.0)
    }

    #[test]
    fn an_outage_ends_no_wait_and_a_revoked_token_ends_all() {
        let (mut watches, (outcome, mut receiver)) = (Watches::default(), oneshot::channel());
        let (open, now) = (vec![Action::default()], Instant::now());
        watches.by_number.insert(0, Watch { open, started: now, looked: now, advancing: false, outcome });
        let refusal = |status| Err(Failure::refused("GET /actions", status, &Value::Null, None));
        watches.conclude(&refusal(503));
        assert!(receiver.try_recv().is_err() && watches.last_seen().contains("HTTP 503"));
        watches.conclude(&refusal(401));
        assert!(receiver.try_recv().unwrap().is_err());
    }

    #[test]
    fn the_overshoot_is_a_few_per_cent_at_any_time_scale() {
        for seconds in [4, 13, 300, 1200] {
            let (blind, informed) =
                (follow(Duration::from_secs(seconds), false), follow(Duration::from_secs(seconds), true));
            assert!(blind.1 <= 0.041 && informed.1 <= 0.041, "{seconds} s: {blind:?} {informed:?}");
            assert!(informed.0 <= blind.0 && blind.0 < 300, "{seconds} s: {blind:?} {informed:?}");
        }
    }
}
