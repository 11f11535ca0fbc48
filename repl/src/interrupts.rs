//! Ctrl-C cancels the running entry, and not the prompt.

use std::sync::Arc;
use std::time::{Duration, Instant};

use khost_host::{Dispatcher, Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;

/// An entry that has ignored Ctrl-C for this long is stuck, and another one ends the process.
const PATIENCE: Duration = Duration::from_secs(3);
const EXIT_INTERRUPTED: i32 = 130;

pub struct Interrupts(JoinHandle<()>);

impl Interrupts {
    pub fn forward(dispatcher: &Arc<Dispatcher>, runtime: &Handle) -> Result<Self> {
        let _inside = runtime.enter();
        let mut interrupts = signal(SignalKind::interrupt())
            .map_err(|cause| Error::failed(format!("cannot watch for Ctrl-C: {cause}")))?;
        let dispatcher = dispatcher.clone();
        Ok(Self(runtime.spawn(async move {
            let mut cancelled_at = Instant::now();
            while interrupts.recv().await.is_some() {
                if dispatcher.check_cancelled().is_ok() {
                    dispatcher.cancel(Error::new(ErrorKind::Cancelled, "interrupted"));
                    cancelled_at = Instant::now();
                } else if cancelled_at.elapsed() > PATIENCE {
                    std::process::exit(EXIT_INTERRUPTED);
                }
            }
        })))
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.0.abort();
    }
}
