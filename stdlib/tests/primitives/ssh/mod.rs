mod cloud;
mod nodes;
mod openssh;
mod openssh_login;
pub mod sshd;

use std::sync::Arc;

use khost_host::testing::{self, Recorder};
use khost_host::{Change, Dispatcher, Event, Frontend, Mode, Registry, Result};
use khost_sim::machine::{self, Machine};
use khost_stdlib::net::Net;
use khost_stdlib::ssh::{self, Ssh};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Bench, Run};

/// A person who gives one answer to every question about a secret.
struct Typist {
    answer: Option<String>,
    prompts: Mutex<Vec<String>>,
    recorder: Arc<Recorder>,
}

impl Frontend for Typist {
    fn event(&self, event: Event) {
        self.recorder.event(event);
    }

    fn confirm(&self, changes: &[Change]) -> Result<()> {
        self.recorder.confirm(changes)
    }

    fn ask_secret(&self, prompt: &str) -> Option<String> {
        self.prompts.lock().push(prompt.to_owned());
        self.answer.clone()
    }
}

/// A run of the SSH primitives alone, with their client and the person behind it at hand.
fn attended(bench: &Bench, answer: Option<&str>) -> (Run, Arc<Ssh>, Arc<Typist>) {
    let (mut registry, recorder) = (Registry::default(), Arc::<Recorder>::default());
    let client = Ssh::new(&bench.env, &Arc::new(Net::new(&bench.env)));
    ssh::register(&mut registry, &client);
    let typist = Arc::new(Typist {
        answer: answer.map(Into::into),
        prompts: Mutex::default(),
        recorder: recorder.clone(),
    });
    let options = testing::options(Mode::Apply, &bench.home().join("state"), bench.env.clone());
    (
        Run { dispatcher: Dispatcher::new(Arc::new(registry), typist.clone(), options), recorder },
        client,
        typist,
    )
}

/// The lines that a run has logged or warned.
fn logged(run: &Run) -> Vec<String> {
    let line = |event: &Event| match event {
        Event::Log(text) | Event::Warning(text) => Some(text.clone()),
        _ => None,
    };
    run.recorder.events.lock().iter().filter_map(line).collect()
}

#[track_caller]
fn assert_says(error: &khost_host::Error, words: &str) {
    let said = format!("{error}\n{}", error.remedy.as_deref().unwrap_or_default());
    assert!(said.contains(words), "`{words}` is not in: {said}");
}

/// A call of a command that changes nothing.
fn probe(host: impl Into<Value>) -> Value {
    json!([host.into(), "true", { "read_only": true }])
}

/// What the simulated nodes were asked, all of which they must have understood.
fn ssh_log(bench: &Bench) -> Vec<Value> {
    let world = bench.sim().show();
    assert_eq!(world["not_simulated"], json!([]));
    world["log"].as_array().unwrap().iter().filter(|entry| entry["service"] == "ssh").cloned().collect()
}

fn writes(bench: &Bench) -> usize {
    ssh_log(bench).iter().filter(|entry| entry["write"] == true).count()
}

fn inject(bench: &Bench, fault: &str) {
    bench.sim().inject(fault.parse().unwrap());
}

/// Looks at a simulated node, or changes it, behind khost's back.
fn on_node<T>(bench: &Bench, name: &str, act: impl FnOnce(&mut Machine) -> T) -> T {
    bench.sim().handle().update(|world| {
        let id = machine::named(world, name).unwrap_or_else(|| machine::assume(world, name));
        act(machine::get_mut(world, id).unwrap())
    })
}
