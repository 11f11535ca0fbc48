//! A command, and what it printed.

use bytes::Bytes;
use futures::{StreamExt, stream};
use khost_host::{Error, Permit, Result, Seconds};

use crate::ssh::client::{Input, Piece};

/// The most that is kept of what one command prints.
const MOST_OUTPUT: usize = 64 << 20;
const SCRIPT_TIMEOUT: Seconds = Seconds::new(120);
/// A script prints this first. What comes before it is the login shell's chatter.
const BEGIN: &str = "khost-begin";
const PATH: &str = "$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin";

/// One command.
pub struct Job {
    /// Completes "cannot ... on the host".
    pub(super) doing: String,
    pub(super) argv: Vec<String>,
    /// Called for each attempt.
    pub(super) input: Box<dyn Fn() -> Input + Send + Sync>,
    pub(super) timeout: Seconds,
    /// One of khost's scripts, which are safe to repeat. Anything else is the user's.
    pub(super) is_script: bool,
    /// Whether it may run again when its outcome is unknown.
    pub(super) repeatable: bool,
}

impl Job {
    /// A POSIX script that changes nothing. It is sent as one line, which any login shell can pass on, so
    /// its statements end in `;`.
    pub fn read(doing: impl Into<String>, script: &str, arguments: &[&str]) -> Self {
        let script = script.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        let script = format!("set -eu; export LC_ALL=C PATH=\"{PATH}\"; echo {BEGIN}; {}", script.trim());
        let argv = ["sh", "-c", &script, "khost"].into_iter().chain(arguments.iter().copied());
        Self {
            is_script: true,
            repeatable: true,
            ..Self::command(None, doing, argv.map(Into::into).collect())
        }
    }

    /// A script that changes the host, and that does no harm when run twice.
    pub fn write(_: Permit, doing: impl Into<String>, script: &str, arguments: &[&str]) -> Self {
        Self::read(doing, script, arguments)
    }

    /// A user's command, which has no permit when they say that it only reads.
    pub fn command(_: Option<Permit>, doing: impl Into<String>, argv: Vec<String>) -> Self {
        let input = Box::new(|| stream::empty().boxed());
        Self {
            doing: doing.into(),
            argv,
            input,
            timeout: SCRIPT_TIMEOUT,
            is_script: false,
            repeatable: false,
        }
    }

    pub fn input(self, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        self.streamed_input(move || stream::iter([Ok(bytes.clone())]).boxed())
    }

    pub fn streamed_input(self, input: impl Fn() -> Input + Send + Sync + 'static) -> Self {
        Self { input: Box::new(input), ..self }
    }

    pub fn repeatable(self, repeatable: bool) -> Self {
        Self { repeatable, ..self }
    }

    pub fn timeout(self, timeout: Seconds) -> Self {
        Self { timeout, ..self }
    }
}

/// Sees output as it arrives.
pub trait Watcher: Send {
    /// Says whether the piece should be kept in the result too.
    fn see(&mut self, piece: &Piece) -> Result<bool>;

    /// An attempt begins, and what was seen of earlier ones is void.
    fn restart(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Watcher for () {
    fn see(&mut self, _: &Piece) -> Result<bool> {
        Ok(true)
    }
}

#[derive(Default)]
pub struct Output {
    pub status: u32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

/// Gathers the output of one attempt.
pub(super) struct Capture<'a> {
    pub output: Output,
    pub has_begun: bool,
    watcher: &'a mut dyn Watcher,
}

impl<'a> Capture<'a> {
    pub fn new(job: &Job, watcher: &'a mut dyn Watcher) -> Self {
        Self { output: Output::default(), has_begun: !job.is_script, watcher }
    }

    pub fn take(&mut self, piece: Piece) -> Result<()> {
        let Output { stdout, stderr, .. } = &mut self.output;
        match &piece {
            Piece::Stdout(data) if !self.has_begun => {
                let searched = stdout.len().saturating_sub(BEGIN.len());
                stdout.extend_from_slice(data);
                let is_mark = |window: &[u8]| window.strip_suffix(b"\n") == Some(BEGIN.as_bytes());
                if let Some(at) = stdout[searched..].windows(BEGIN.len() + 1).position(is_mark) {
                    let rest = Bytes::from(std::mem::take(stdout)).slice(searched + at + BEGIN.len() + 1..);
                    self.has_begun = true;
                    return self.take(Piece::Stdout(rest));
                }
            }
            _ if !self.watcher.see(&piece)? => {}
            Piece::Stdout(data) => stdout.extend_from_slice(data),
            Piece::Stderr(data) => stderr.extend_from_slice(data),
        }
        if stdout.len() + stderr.len() > MOST_OUTPUT {
            return Err(Error::failed(format!("the output is over the limit of {} MiB", MOST_OUTPUT >> 20))
                .remedy("keep that much in a file, and get it with ssh_fetch"));
        }
        Ok(())
    }
}
