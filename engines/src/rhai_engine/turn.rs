//! Lets one thread at a time interpret Rhai, while any number wait for primitives.
//!
//! Rhai's inner locks, such as the one on `global::` constants, give up after 50 ms and panic. With hundreds
//! of tasks on a busy machine, a holder can be off the processor for longer than that.

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Turn {
    taken: Mutex<bool>,
    freed: Condvar,
}

struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Turn {
    fn take(&self) {
        let mut taken = self.taken.lock();
        self.freed.wait_while(&mut taken, |taken| *taken);
        *taken = true;
    }

    fn give_up(&self) {
        *self.taken.lock() = false;
        self.freed.notify_one();
    }

    pub fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        self.take();
        let _after = Finally(|| self.give_up());
        work()
    }

    /// For a thread that holds the turn, and is about to wait.
    pub fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        self.give_up();
        let _after = Finally(|| self.take());
        work()
    }
}
