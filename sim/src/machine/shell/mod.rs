//! A POSIX shell, after dash, that acts only on a simulated machine.

mod arithmetic;
mod builtins;
mod conditions;
mod expand;
mod parse;
mod pattern;
mod printf;
mod run;
mod streams;
mod syntax;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

pub use streams::Stream;
use syntax::{Command, SyntaxError};

use super::fs::{Actor, Disk, FileSystem, Latch};
use super::{Machine, MachineId};
use crate::{Delay, World};

pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The machine went down, or a fault stopped the command.
#[derive(Debug)]
pub struct Aborted;

/// What a shell runs in: an SSH session, or a boot, in which nothing waits.
#[async_trait]
pub trait Context: Sync {
    fn machine(&self) -> MachineId;
    /// Calls `act` once, provided that the machine is still up.
    fn with_world(&self, act: &mut dyn FnMut(&mut World)) -> Result<(), Aborted>;
    fn may_write(&self) -> bool;
    /// Announces the command's first change.
    async fn admit_write(&self) -> Result<(), Aborted>;
    async fn sleep(&self, length: Duration);
    /// Waits until `done`, looking again at each signal of `topic`, or at any change.
    async fn wait(&self, topic: Option<&str>, done: &(dyn for<'m> Fn(&'m Machine) -> bool + Sync));
    /// The body at `url`; else the HTTP status, if there was one.
    async fn fetch(&self, url: &str) -> Result<Vec<u8>, Option<u16>>;
    /// The next piece of standard input.
    async fn receive(&self) -> Option<Bytes>;
    async fn send(&self, to_stderr: bool, bytes: &[u8]);
}

/// A departure from the order of commands.
#[derive(Debug)]
pub enum Jump {
    Exit(u8),
    Return(u8),
    Break,
    Continue,
    /// The script loops or recurses without end.
    Runaway,
    Abort,
}

impl From<Aborted> for Jump {
    fn from(_: Aborted) -> Self {
        Jump::Abort
    }
}

pub type Flow<T = u8> = Result<T, Jump>;

#[derive(Clone)]
struct Variable {
    value: String,
    exported: bool,
}

/// A process's hold on the world, for as long as one step takes.
pub struct System<'a> {
    pub world: &'a mut World,
    pub id: MachineId,
    pub actor: &'a Actor,
    pub latch: Latch,
}

impl System<'_> {
    pub fn machine(&mut self) -> &mut Machine {
        self.world.machines.existing(self.id)
    }

    pub fn fs(&mut self) -> &FileSystem {
        &self.machine().fs
    }

    pub fn disk(&mut self) -> Disk<'_> {
        Disk { fs: &mut self.world.machines.existing(self.id).fs, actor: self.actor, latch: &mut self.latch }
    }
}

#[derive(Clone)]
pub struct Shell<'a> {
    pub context: &'a dyn Context,
    pub actor: Actor,
    pub streams: BTreeMap<u8, Stream>,
    variables: BTreeMap<String, Variable>,
    /// What `local` hid, to be put back when the function returns.
    hidden: Vec<(String, Option<Variable>)>,
    functions: BTreeMap<String, Arc<Command>>,
    /// `$0`, then the positional parameters.
    arguments: Vec<String>,
    /// The letters of `set`, and `P` for pipefail.
    flags: BTreeSet<char>,
    exit_trap: Option<String>,
    process_id: u32,
    status: u8,
    substitution_status: u8,
    /// Whether the status is being tested, which suspends `set -e`.
    tested: bool,
    depth: usize,
    steps: Arc<AtomicU32>,
}

impl<'a> Shell<'a> {
    pub fn login(context: &'a dyn Context, user: &str, home: &str) -> Self {
        let mut shell = Shell {
            context,
            actor: Actor { user: user.into(), cwd: home.into(), umask: 0o022 },
            streams: Stream::standard(),
            variables: BTreeMap::new(),
            hidden: Vec::new(),
            functions: BTreeMap::new(),
            arguments: vec!["sh".into()],
            flags: BTreeSet::new(),
            exit_trap: None,
            process_id: fastrand::u32(1000..4_000_000),
            status: 0,
            substitution_status: 0,
            tested: false,
            depth: 0,
            steps: Arc::default(),
        };
        shell.become_user(user, home);
        shell
    }

    /// Changes user, and starts the environment afresh.
    pub fn become_user(&mut self, user: &str, home: &str) {
        self.actor.user = user.into();
        self.clear_environment();
        for (name, value) in [("HOME", home), ("USER", user), ("LOGNAME", user), ("PATH", PATH)] {
            self.export(name, value);
        }
    }

    fn subshell(&self) -> Self {
        Shell { exit_trap: None, ..self.clone() }
    }

    /// The shell that a new process would start with.
    pub fn child(&self) -> Self {
        let mut child = self.subshell();
        child.variables.retain(|_, variable| variable.exported);
        child.functions.clear();
        child.flags.clear();
        (child.status, child.tested) = (0, false);
        child
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|variable| variable.value.as_str())
    }

    fn assign(&mut self, name: &str, value: &str) {
        let exported = self.variables.get(name).is_some_and(|variable| variable.exported);
        self.variables.insert(name.into(), Variable { value: value.into(), exported });
    }

    pub fn export(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), Variable { value: value.into(), exported: true });
    }

    pub fn clear_environment(&mut self) {
        self.variables.clear();
    }

    pub fn environment(&self) -> BTreeMap<String, String> {
        let exported = self.variables.iter().filter(|(_, variable)| variable.exported);
        exported.map(|(name, variable)| (name.clone(), variable.value.clone())).collect()
    }

    /// Takes one step in the world. A step that would make the command's first change is held back,
    /// and taken again once that is admitted, so it must not have other effects before that change.
    pub async fn system<T: Send>(&self, mut step: impl FnMut(&mut System) -> T + Send) -> Result<T, Aborted> {
        loop {
            let latch = if self.context.may_write() { Latch::Open } else { Latch::Armed };
            let mut outcome = None;
            self.context.with_world(&mut |world| {
                let mut system = System { world, id: self.context.machine(), actor: &self.actor, latch };
                outcome = Some(step(&mut system)).filter(|_| system.latch != Latch::Tripped);
            })?;
            match outcome {
                Some(outcome) => return Ok(outcome),
                None => self.context.admit_write().await?,
            }
        }
    }

    pub async fn pause(&self, delay: Delay) -> Result<(), Aborted> {
        let length = self.system(|system| system.world.options.latency.of(delay)).await?;
        if !length.is_zero() {
            self.context.sleep(length).await;
        }
        Ok(())
    }

    /// Answers from a test's stub, or else lists `command` as not simulated and succeeds.
    pub async fn not_simulated(&self, command: &str) -> Flow {
        self.context.admit_write().await?;
        let stub = self.system(|system| {
            let host = system.machine().name.clone();
            system.world.stub_for(&host, command).cloned().unwrap_or_else(|| {
                system.world.not_simulated.add(command);
                crate::Stub::default()
            })
        });
        let stub = stub.await?;
        self.write(1, &stub.stdout.into()).await?;
        self.write(2, &stub.stderr.into()).await?;
        Ok(stub.status)
    }

    /// Runs text in this shell.
    pub async fn eval(&mut self, script: &str) -> Flow {
        match parse::parse(script) {
            Ok(list) => self.list(&list).await,
            Err(SyntaxError::Unsupported) => self.not_simulated(script.trim()).await,
            Err(SyntaxError::Unterminated) => self.fatal("Syntax error: end of file unexpected").await,
        }
    }

    /// Runs a script with these options of `set` and these arguments, then exits.
    pub async fn run(mut self, script: &str, flags: &str, arguments: Vec<String>) -> Flow {
        self.flags.extend(flags.chars());
        self.arguments = arguments;
        let outcome = self.eval(script).await;
        self.exit(outcome).await
    }

    /// Runs pieces of script in turn, as the outermost process, and gives the last status.
    pub async fn run_all(mut self, pieces: &[String]) -> Result<u8, Aborted> {
        let mut outcome = Ok(0);
        for piece in pieces {
            if outcome.is_ok() {
                outcome = self.eval(piece).await;
            }
        }
        match self.exit(outcome).await {
            Err(Jump::Runaway) => {
                self.system(|system| system.world.not_simulated.add(pieces.join("\n"))).await?;
                self.complain(137, "the simulator stopped a script that does not end").await
            }
            other => other,
        }
        .map_err(|_| Aborted)
    }

    /// Ends a process: runs its trap, and turns any jump within it into a status.
    async fn exit(&mut self, outcome: Flow) -> Flow {
        self.status = match outcome {
            Ok(status) | Err(Jump::Exit(status) | Jump::Return(status)) => status,
            Err(Jump::Break | Jump::Continue) => 0,
            Err(jump) => return Err(jump),
        };
        let status = self.status;
        let Some(trap) = self.exit_trap.take() else { return Ok(status) };
        match self.eval(&trap).await {
            Err(Jump::Exit(status)) => Ok(status),
            other => other.map(|_| status),
        }
    }

    /// Writes a line to standard error, and gives `status`.
    pub async fn complain(&self, status: u8, message: &str) -> Flow {
        self.write(2, &format!("{message}\n").into()).await?;
        Ok(status)
    }

    /// An error that ends the shell.
    async fn fatal<T>(&self, message: &str) -> Flow<T> {
        Err(Jump::Exit(self.complain(2, &format!("sh: {message}")).await?))
    }
}
