//! The shared handle on a running world.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::world::wall_clock;
use crate::{Delay, World};

/// The topic that every change signals.
const ANY_CHANGE: &str = "";

#[derive(Clone)]
pub struct Sim(Arc<Shared>);

struct Shared {
    world: Mutex<World>,
    /// Tells the clock task that the next deadline moved.
    rescheduled: Notify,
    /// Tells the saving task that the world may differ from its file.
    unsaved: Notify,
    stopping: CancellationToken,
}

impl Sim {
    /// Starts the clock of `world`, on the current tokio runtime.
    pub fn new(world: World) -> Self {
        let sim = Sim(Arc::new(Shared {
            world: Mutex::new(world),
            rescheduled: Notify::new(),
            unsaved: Notify::new(),
            stopping: CancellationToken::new(),
        }));
        sim.spawn(sim.clone().keep_time());
        sim
    }

    /// Looks at the world as it is now.
    pub fn read<T>(&self, look: impl FnOnce(&World) -> T) -> T {
        self.with_world(|world| look(world))
    }

    /// Changes the world, runs what that made due, and wakes everything in [`Sim::wait_for`].
    pub fn update<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        self.quietly(|world| {
            world.signal(ANY_CHANGE);
            change(world)
        })
    }

    /// As [`Sim::update`], for a change that nothing in [`Sim::wait_for`] can be waiting for.
    pub fn quietly<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        self.0.unsaved.notify_one();
        self.with_world(change)
    }

    /// Waits until `check` gives a value, trying it after every change to the world.
    /// Where each node has a waiter, use [`Sim::wait_on`].
    pub async fn wait_for<T>(&self, check: impl FnMut(&mut World) -> Option<T>) -> T {
        self.wait_on(ANY_CHANGE, check).await
    }

    /// Waits until `check` gives a value, trying it now and after each [`World::signal`] of `topic`.
    pub async fn wait_on<T>(&self, topic: &str, mut check: impl FnMut(&mut World) -> Option<T>) -> T {
        loop {
            // Subscribing under the same lock as the check leaves no gap in which to miss a signal.
            match self.with_world(|world| check(world).ok_or_else(|| world.topic(topic).notified_owned())) {
                Ok(value) => return value,
                Err(signalled) => signalled.await,
            }
        }
    }

    /// Sleeps for `delay` of the latency profile.
    pub async fn pause(&self, delay: Delay) {
        let length = self.read(|world| world.options.latency.of(delay));
        if !length.is_zero() {
            tokio::time::sleep(length).await;
        }
    }

    /// Runs `task` until it ends or the simulator stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Ends every task that [`Sim::spawn`] started.
    pub fn stop(&self) {
        self.0.stopping.cancel();
    }

    /// Waits until the world may have changed since this last returned.
    pub async fn unsaved(&self) {
        self.0.unsaved.notified().await;
    }

    fn with_world<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.0.world.lock();
        let deadline = world.next_deadline();
        self.run_due(&mut world);
        let result = act(&mut world);
        self.run_due(&mut world);
        if world.next_deadline() != deadline {
            self.0.rescheduled.notify_one();
        }
        result
    }

    fn run_due(&self, world: &mut World) {
        if world.advance(wall_clock()) {
            world.signal(ANY_CHANGE);
            self.0.unsaved.notify_one();
        }
    }

    async fn keep_time(self) {
        loop {
            let wait = self.read(|world| world.next_deadline().map(|due| due.saturating_sub(world.now)));
            let rescheduled = self.0.rescheduled.notified();
            match wait {
                Some(wait) => drop(tokio::time::timeout(Duration::from_millis(wait), rescheduled).await),
                None => rescheduled.await,
            }
        }
    }
}
