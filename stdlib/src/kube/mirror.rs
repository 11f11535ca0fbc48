//! Waiting on objects. All who wait on the same set share one list and one watch.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::TryStreamExt;
use http_body_util::BodyExt;
use khost_host::{Error, ErrorKind, Result, Seconds, Value};
use parking_lot::Mutex;
use tokio::io::AsyncBufReadExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::manifest::{key_of, text};
use super::{Cluster, Scope};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The server is asked to end a watch after this long. One that goes on for twice as long is dead.
const WATCH_SECONDS: u64 = 240;
/// How long after the deadline a first look may still take.
const FIRST_LOOK: Duration = Duration::from_secs(15);
const MOST_LACKS_SHOWN: usize = 20;

/// Objects by `namespace/name`, or by name where the kind has no namespaces.
pub type Objects = BTreeMap<String, Value>;

#[derive(Default)]
struct State {
    objects: Objects,
    /// When the list was asked for. What follows it is at least as new.
    listed: Option<Instant>,
    /// Why the mirror is not up to date.
    trouble: Option<Error>,
}

struct Mirror {
    state: watch::Receiver<State>,
    /// The watch starts only once someone finds that the list is not enough.
    watch_wanted: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct Mirrors(Mutex<HashMap<Scope, Weak<Mirror>>>);

fn keyed(objects: Vec<Value>) -> Objects {
    objects.into_iter().map(|object| (key_of(&object), object)).collect()
}

/// Whether waiting longer cannot help.
pub(super) fn is_final(error: &Error) -> bool {
    !matches!(error.kind, ErrorKind::Unreachable | ErrorKind::Failed | ErrorKind::Timeout)
}

impl Cluster {
    /// Waits until `test` accepts the objects of `shared`, which other waits may follow too.
    ///
    /// `exact` is the part that `test` looks at, and is read afresh where the shared view may lag. To refuse,
    /// `test` says what is lacking, in at most the given number of lines. A plan looks once, and is otherwise deferred.
    pub async fn wait<T>(
        &self,
        what: &str,
        shared: &Scope,
        exact: &Scope,
        test: impl Fn(&Objects, usize) -> Result<T, Vec<String>>,
    ) -> Result<T> {
        if self.call.planning() {
            let objects = keyed(self.list(exact).await?);
            return test(&objects, 1).map_err(|_| Error::deferred(format!("wait for {what}")));
        }
        let start = Instant::now();
        let (deadline, limit) = self.limit();
        let mirror = self.mirror(shared);
        let mut state = mirror.state.clone();
        let first_look = state.wait_for(|state| state.listed.is_some() || state.trouble.is_some());
        drop(timeout_at(deadline + FIRST_LOOK, first_look).await);

        let mut shown = String::new();
        loop {
            let last = Instant::now() >= deadline;
            let most = if last { MOST_LACKS_SHOWN + 1 } else { 1 };
            let (mut verdict, fresh, mut trouble) = {
                let state = state.borrow_and_update();
                let verdict =
                    if state.listed.is_some() { test(&state.objects, most) } else { Err(Vec::new()) };
                (verdict, state.listed >= Some(start), state.trouble.clone())
            };
            let mut look_again = deadline;
            // An older view may not have caught up with what the script did just before it began to wait.
            if !fresh && trouble.is_none() && (verdict.is_ok() || last) {
                verdict = match self.list(exact).await {
                    Ok(objects) => test(&keyed(objects), most),
                    Err(error) => {
                        trouble = Some(error);
                        look_again = deadline.min(Instant::now() + LONGEST_PAUSE);
                        Err(Vec::new())
                    }
                };
            }
            let lacks = match (verdict, &trouble) {
                (Ok(value), None) => return Ok(value),
                (_, Some(error)) if is_final(error) || error.message.contains("is forbidden") => {
                    return Err(error.clone());
                }
                (verdict, _) => verdict.err().unwrap_or_default(),
            };
            let seen = describe(lacks, trouble);
            if last {
                return Err(Error::timeout(format!(
                    "gave up after {limit} waiting for {what}; last seen: {seen}"
                )));
            }
            if seen != shown {
                self.call.status(format!("waiting for {what}: {seen}"));
                shown = seen;
            }
            mirror.watch_wanted.notify_one();
            tokio::select! {
                Ok(()) = state.changed() => {}
                () = sleep_until(look_again) => {}
            }
        }
    }

    fn mirror(&self, scope: &Scope) -> Arc<Mirror> {
        let mut mirrors = self.client.mirrors.0.lock();
        if let Some(mirror) = mirrors.get(scope).and_then(Weak::upgrade) {
            return mirror;
        }
        let (sender, state) = watch::channel(State::default());
        let watch_wanted = Arc::new(Notify::new());
        // The task has its own retries, so that waiters hear of trouble at once.
        let task =
            tokio::spawn(follow(self.within(Seconds::new(0)), scope.clone(), sender, watch_wanted.clone()));
        let mirror = Arc::new(Mirror { state, watch_wanted, _task: AbortOnDropHandle::new(task) });
        mirrors.insert(scope.clone(), Arc::downgrade(&mirror));
        mirror
    }
}

fn describe(mut lacks: Vec<String>, trouble: Option<Error>) -> String {
    if lacks.len() > MOST_LACKS_SHOWN {
        lacks.truncate(MOST_LACKS_SHOWN);
        lacks.push("and more".to_owned());
    }
    lacks.extend(trouble.map(|error| error.message));
    if lacks.is_empty() { "no answer".to_owned() } else { lacks.join("; ") }
}

async fn follow(cluster: Cluster, scope: Scope, state: watch::Sender<State>, watch_wanted: Arc<Notify>) {
    let mut pause = FIRST_PAUSE;
    let mut watching = false;
    loop {
        let asked = Instant::now();
        match cluster.within(Seconds(LONGEST_PAUSE)).list_with_version(&scope, |_| true).await {
            Err(error) => state.send_modify(|state| state.trouble = Some(error)),
            Ok((objects, version)) => {
                state.send_replace(State { objects: keyed(objects), listed: Some(asked), trouble: None });
                if !watching {
                    watch_wanted.notified().await;
                    watching = true;
                }
                // However the watch ends, the next list either mends that or reports the cause.
                let limit = Duration::from_secs(2 * WATCH_SECONDS);
                timeout(limit, relay_events(&cluster, &scope, &version, &state)).await.ok();
            }
        }
        pause =
            if asked.elapsed() > 10 * LONGEST_PAUSE { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
        sleep(pause).await;
    }
}

async fn relay_events(
    cluster: &Cluster,
    scope: &Scope,
    version: &str,
    state: &watch::Sender<State>,
) -> Option<()> {
    let seconds = WATCH_SECONDS.to_string();
    let query =
        [("watch", Some("true")), ("resourceVersion", Some(version)), ("timeoutSeconds", Some(&seconds))];
    let response = cluster.open(&scope.request(&query).ok()?).await.ok()?;
    let mut lines =
        StreamReader::new(response.into_body().into_data_stream().map_err(std::io::Error::other)).lines();
    loop {
        let mut event: Value = serde_json::from_str(&lines.next_line().await.ok()??).ok()?;
        let object = scope.complete(event.get_mut("object")?.take());
        match text(&event["type"]) {
            "ADDED" | "MODIFIED" => {
                state.send_modify(|state| drop(state.objects.insert(key_of(&object), object)))
            }
            "DELETED" => state.send_modify(|state| drop(state.objects.remove(&key_of(&object)))),
            _ => return None,
        }
    }
}
