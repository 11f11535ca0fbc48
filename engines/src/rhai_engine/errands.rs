//! Lets the tasks of a large `parallel` call primitives on the thread that waits for them all.
//!
//! A thread keeps the stack and the allocator's cache that its deepest call needed. For an SSH login that is
//! more than the rest of a task, so a crowd would hold it hundreds of times over.

use std::cell::RefCell;
use std::pin::Pin;

use khost_host::{Error, Result, control};
use tokio::sync::{mpsc, oneshot};

type Errand = Pin<Box<dyn Future<Output = ()> + Send>>;

thread_local! {
    static COURIER: RefCell<Option<Courier>> = const { RefCell::new(None) };
}

#[derive(Clone)]
pub struct Courier(mpsc::UnboundedSender<Errand>);

impl Courier {
    /// The future does the errands, and ends once the courier is dropped.
    pub fn new() -> (Self, impl Future<Output = ()>) {
        let (sender, mut errands) = mpsc::unbounded_channel::<Errand>();
        (Self(sender), async move {
            while let Some(errand) = errands.recv().await {
                errand.await;
            }
        })
    }

    /// Serves this thread for the rest of its life.
    pub fn engage(self) {
        COURIER.set(Some(self));
    }

    pub fn engaged() -> Option<Self> {
        COURIER.with_borrow(Clone::clone)
    }

    pub async fn run<T: Send + 'static>(
        self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (sender, outcome) = oneshot::channel();
        let errand = control::in_current_step(async move { drop(sender.send(work.await)) });
        self.0.send(Box::pin(errand)).map_err(|_| Error::cancelled())?;
        outcome.await.map_err(|_| Error::cancelled())?
    }
}
