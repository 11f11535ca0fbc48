//! A dispatcher without a terminal, for tests of primitives and engines.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Change, Dispatcher, Env, Error, Event, Frontend, Identity, Mode, Registry, Result, RunOptions};

/// Keeps every event, and gives one fixed answer to every question.
#[derive(Default)]
pub struct Recorder {
    pub refuses: bool,
    pub events: Mutex<Vec<Event>>,
}

impl Recorder {
    /// What scripts have printed.
    pub fn printed(&self) -> Vec<String> {
        let events = self.events.lock();
        events
            .iter()
            .filter_map(|event| if let Event::Print(text) = event { Some(text.clone()) } else { None })
            .collect()
    }
}

impl Frontend for Recorder {
    fn event(&self, event: Event) {
        self.events.lock().push(event);
    }

    fn confirm(&self, _: &[Change]) -> Result<()> {
        if self.refuses { Err(Error::refused("not confirmed")) } else { Ok(()) }
    }

    fn ask_secret(&self, _: &str) -> Option<String> {
        None
    }
}

/// Options for a deployment called `test`.
pub fn options(mode: Mode, home: &Path, env: Env) -> RunOptions {
    let identity = Identity::new("test", None).expect("the name is valid");
    RunOptions {
        mode,
        identity,
        home: home.to_owned(),
        env,
        modules: None,
        invocation: None,
        delete_data: false,
    }
}

/// The deployment stays locked until the dispatcher is finished and dropped.
pub fn dispatcher(registry: Registry, mode: Mode, home: &Path, env: Env) -> (Arc<Dispatcher>, Arc<Recorder>) {
    let recorder = Arc::new(Recorder::default());
    (Dispatcher::new(Arc::new(registry), recorder.clone(), options(mode, home, env)), recorder)
}
