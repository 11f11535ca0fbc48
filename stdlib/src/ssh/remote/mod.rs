//! Running things on one host: privilege, deadlines, and what may be tried again.

mod job;
mod privilege;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use khost_host::{Call, Error, Result};
use tokio::time::{sleep, timeout};

use self::job::Capture;
pub use self::job::{Job, Output, Watcher};
pub use self::privilege::Privilege;
use super::client::{Broken, Connection, Link, Patience, Pin, Setback, Target, Tunnel};
use super::{Ssh, cloud};
use crate::quote::shell_quote;

const ATTEMPTS: u32 = 6;
const LINES_SHOWN: usize = 20;
const LONGEST_LINE_SHOWN: usize = 500;

/// A host, as one call sees it.
#[derive(Clone)]
pub struct Remote {
    ssh: Arc<Ssh>,
    pub call: Call,
    pub link: Arc<Link>,
    as_root: bool,
    /// Whether a new server is first seen through its boot and given its permanent key.
    settles: bool,
}

impl Remote {
    pub fn new(ssh: &Arc<Ssh>, call: &Call, link: Arc<Link>) -> Self {
        Self { ssh: ssh.clone(), call: call.clone(), link, as_root: false, settles: true }
    }

    pub fn sudo(self, as_root: bool) -> Self {
        Self { as_root, ..self }
    }

    pub fn unsettled(self) -> Self {
        Self { settles: false, ..self }
    }

    pub fn target(&self) -> &Target {
        &self.link.target
    }

    pub fn name(&self) -> &str {
        &self.target().name
    }

    /// Boxed, since the way to a host may lead through others.
    pub fn connect(&self) -> BoxFuture<'_, Result<Arc<Connection>>> {
        async {
            if let Some(server) = self.link.server.as_ref().filter(|_| self.settles) {
                cloud::settle(&self.clone().unsettled(), server).await?;
            }
            self.log_in(Patience::Usual).await.map_err(|setback| setback.error)
        }
        .boxed()
    }

    pub async fn log_in(&self, patience: Patience) -> Result<Arc<Connection>, Setback> {
        self.link.connection(&self.ssh, &self.call, patience).await
    }

    pub async fn reconnect(&self, pin: Pin) -> Result<()> {
        self.link.reconnect(&self.ssh, &self.call, pin).await.map_err(|setback| setback.error)
    }

    /// The outer error concerns this host, and the inner one the address behind it.
    pub async fn tunnel(&self, address: &str, port: u16) -> Result<io::Result<Tunnel>> {
        for _ in 0..ATTEMPTS {
            if let Some(outcome) = self.connect().await?.tunnel(address, port).await {
                return Ok(outcome);
            }
        }
        Err(Error::unreachable(format!("the connection to {} keeps breaking", self.name())))
    }

    /// What the job printed, if it succeeded.
    pub async fn run(&self, job: Job) -> Result<String> {
        let output = self.watch(&job, &mut ()).await?;
        self.check(&job, &output).map(|()| output.text())
    }

    pub fn check(&self, job: &Job, output: &Output) -> Result<()> {
        match output.status {
            0 => Ok(()),
            status => Err(Error::failed(format!(
                "{}: exit status {status}{}",
                self.cannot(job),
                self.last_words(output)
            ))),
        }
    }

    /// Runs the job, whatever its exit status.
    pub async fn watch(&self, job: &Job, watcher: &mut dyn Watcher) -> Result<Output> {
        self.connect().await?;
        let privilege = match self.as_root {
            true => self.link.privilege.get_or_try_init(|| self.find_privilege()).await?,
            false => &Privilege::Root,
        };
        let work = self.attempt(job, privilege, watcher);
        match cloud::leftover_job(self, self.as_root || self.target().user == "root") {
            // Beside the job, it costs no time. If it fails, the next run has another go.
            Some(tidy) => tokio::join!(work, async { self.attempt(&tidy, privilege, &mut ()).await }).0,
            None => work.await,
        }
    }

    async fn attempt(&self, job: &Job, privilege: &Privilege, watcher: &mut dyn Watcher) -> Result<Output> {
        let (sudo, password) = privilege.prefix();
        let line = shell_quote(sudo.iter().copied().chain(job.argv.iter().map(String::as_str)));
        if line.contains('\0') {
            return Err(Error::invalid(format!(
                "{}: a command cannot hold a NUL character",
                self.cannot(job)
            )));
        }
        for attempt in 0..ATTEMPTS {
            if attempt > 1 {
                sleep(Duration::from_millis(25 << attempt)).await;
            }
            watcher.restart()?;
            let mut capture = Capture::new(job, watcher);
            let outcome = match self.connect().await?.session(!job.repeatable).await {
                Ok(session) => {
                    let input = stream::iter(password.clone().map(Ok)).chain((job.input)()).boxed();
                    timeout(job.timeout.0, session.run(Some(&line), input, &mut |piece| capture.take(piece)))
                        .await
                }
                Err(broken) => Ok(Err(broken)),
            };
            let Capture { output, has_begun, .. } = capture;
            match outcome {
                Ok(Ok(0)) if !has_begun => {
                    let message = format!(
                        "{}: the login runs no commands{}",
                        self.cannot(job),
                        self.last_words(&output)
                    );
                    return Err(Error::failed(message).remedy("check the user name, and ForceCommand"));
                }
                Ok(Ok(status)) => return Ok(Output { status, ..output }),
                Ok(Err(Broken::Failed(error))) => return Err(error.context(self.cannot(job))),
                Ok(Err(Broken::Lost)) if !job.repeatable => {
                    let message = "the connection was lost, so the command may or may not have run";
                    return Err(Error::unreachable(format!("{}: {message}", self.cannot(job)))
                        .remedy("check its effect on the host before you run it again"));
                }
                Ok(Err(Broken::Lost)) if !job.is_script && attempt + 1 < ATTEMPTS => {
                    let (name, doing) = (self.name(), &job.doing);
                    self.call.log(format!("{name}: the connection was lost; trying again to {doing}"));
                }
                Ok(Err(Broken::Lost | Broken::Unsent)) => {}
                Err(_) => {
                    let (cannot, words) = (self.cannot(job), self.last_words(&output));
                    return Err(Error::timeout(format!("{cannot}: timed out after {}{words}", job.timeout)));
                }
            }
        }
        Err(Error::unreachable(format!("{}: the connection broke {ATTEMPTS} times", self.cannot(job))))
    }

    fn cannot(&self, job: &Job) -> String {
        format!("cannot {} on {}", job.doing, self.name())
    }

    fn last_words(&self, output: &Output) -> String {
        let stream = if output.stderr.trim_ascii().is_empty() { &output.stdout } else { &output.stderr };
        self.excerpt(&String::from_utf8_lossy(stream))
    }

    /// The end of a log, indented to follow a message. Secrets are masked first, since a cut one would
    /// no longer be recognised.
    pub fn excerpt(&self, log: &str) -> String {
        let log = self.call.redactor().text(log);
        let mut lines: Vec<&str> = log.trim().lines().rev().take(LINES_SHOWN).collect();
        lines.reverse();
        lines
            .iter()
            .map(|line| format!("\n  {}", &line[..line.floor_char_boundary(LONGEST_LINE_SHOWN)]))
            .collect()
    }
}
