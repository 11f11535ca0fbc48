//! Running things on one host: privilege, deadlines, and what may be tried again.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use khost_host::{Call, Error, Permit, Result, Seconds};
use tokio::time::{sleep, timeout};

use super::client::{Broken, Connection, Input, Link, Patience, Piece, Setback, Target, Tunnel};
use super::{Ssh, cloud};
use crate::quote::shell_quote;

/// The most that is kept of what one command prints.
const MOST_OUTPUT: usize = 64 << 20;
const ATTEMPTS: u32 = 6;
const SCRIPT_TIMEOUT: Seconds = Seconds::new(120);
/// A script prints this first. What comes before it is the login shell's chatter.
const BEGIN: &str = "khost-begin";
const PATH: &str = "$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin";
const LINES_SHOWN: usize = 20;
const LONGEST_LINE_SHOWN: usize = 500;

/// How the login becomes root.
pub enum Privilege {
    Root,
    Sudo,
    SudoWithPassword(String),
}

/// One command.
pub struct Job {
    /// Completes "cannot ... on the host".
    doing: String,
    argv: Vec<String>,
    /// Called for each attempt.
    input: Box<dyn Fn() -> Input + Send + Sync>,
    timeout: Seconds,
    /// One of khost's scripts, which are safe to repeat. Anything else is the user's.
    is_script: bool,
}

impl Job {
    /// A POSIX script that changes nothing. It is sent as one line, which any login shell can pass on, so
    /// its statements end in `;`.
    pub fn read(doing: impl Into<String>, script: &str, arguments: &[&str]) -> Self {
        let script = script.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        let script = format!("set -eu; export LC_ALL=C PATH=\"{PATH}\"; echo {BEGIN}; {}", script.trim());
        let argv = ["sh", "-c", &script, "khost"].into_iter().chain(arguments.iter().copied());
        Self { is_script: true, ..Self::command(None, doing, argv.map(Into::into).collect()) }
    }

    /// A script that changes the host, and that does no harm when run twice.
    pub fn write(_: Permit, doing: impl Into<String>, script: &str, arguments: &[&str]) -> Self {
        Self::read(doing, script, arguments)
    }

    /// A user's command, which has no permit when they say that it only reads.
    pub fn command(_: Option<Permit>, doing: impl Into<String>, argv: Vec<String>) -> Self {
        let input = Box::new(|| stream::empty().boxed());
        Self { doing: doing.into(), argv, input, timeout: SCRIPT_TIMEOUT, is_script: false }
    }

    pub fn input(self, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        self.streamed_input(move || stream::iter([Ok(bytes.clone())]).boxed())
    }

    pub fn streamed_input(self, input: impl Fn() -> Input + Send + Sync + 'static) -> Self {
        Self { input: Box::new(input), ..self }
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

    pub async fn reconnect(&self, pin: super::client::Pin) -> Result<()> {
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
        match cloud::leftover_job(self) {
            // Beside the job, it costs no time. If it fails, the next run has another go.
            Some(tidy) => {
                tokio::join!(work, async { self.attempt(&tidy, &Privilege::Root, &mut ()).await }).0
            }
            None => work.await,
        }
    }

    async fn attempt(&self, job: &Job, privilege: &Privilege, watcher: &mut dyn Watcher) -> Result<Output> {
        let (sudo, password): (&[&str], _) = match privilege {
            Privilege::Root => (&[], None),
            Privilege::Sudo => (&["sudo", "-n", "-k", "--"], None),
            // With -k sudo always asks, so that the password never reaches the command.
            Privilege::SudoWithPassword(password) => {
                (&["sudo", "-S", "-k", "-p", "", "--"], Some(Bytes::from(format!("{password}\n"))))
            }
        };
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
            let mut capture = Capture { output: Output::default(), has_begun: !job.is_script, watcher };
            let outcome = match self.connect().await?.session(!job.is_script).await {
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
                Ok(Err(Broken::Lost)) if !job.is_script => {
                    let message = "the connection was lost, so the command may or may not have run";
                    return Err(Error::unreachable(format!("{}: {message}", self.cannot(job)))
                        .remedy("check its effect on the host before you run it again"));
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

    async fn find_privilege(&self) -> Result<Privilege> {
        let Target { user, name, sudo_password, .. } = self.target();
        if user == "root" {
            return Ok(Privilege::Root);
        }
        let script = r#"
            if [ "$(id -u)" = 0 ]; then echo root;
            elif ! command -v sudo >/dev/null; then echo absent;
            elif sudo -n -k -- sh -c true; then echo sudo;
            fi"#;
        let job = Job::read("become root", script, &[]);
        let found = self.attempt(&job, &Privilege::Root, &mut ()).await?;
        self.check(&job, &found)?;
        let refusal = |why: String, remedy: &str| {
            Err(Error::failed(format!("{user} cannot become root on {name}: {why}")).remedy(remedy))
        };
        match found.text().trim() {
            "root" => return Ok(Privilege::Root),
            "sudo" => return Ok(Privilege::Sudo),
            "absent" => return refusal("sudo is not installed".into(), "install it, or log in as root"),
            _ if !String::from_utf8_lossy(&found.stderr).contains("password") => {
                return refusal(format!("sudo refuses{}", self.last_words(&found)), "allow it in sudoers");
            }
            _ => {}
        }
        let password = match sudo_password {
            Some(given) => Some(given.clone()),
            None => self.ask_sudo_password().await?,
        };
        let Some(password) = password.filter(|password| !password.is_empty()) else {
            return refusal(
                "sudo wants a password".into(),
                "give the host a `sudo_password`, or run in a terminal",
            );
        };
        // A password that was read from a file ends in a line break.
        let privilege = Privilege::SudoWithPassword(password.lines().next().unwrap_or_default().to_owned());
        match self.attempt(&Job::read("become root", "true", &[]), &privilege, &mut ()).await? {
            Output { status: 0, .. } => Ok(privilege),
            output => refusal(
                format!("sudo does not accept the password{}", self.last_words(&output)),
                "check the password, and that sudoers lets this user run any command",
            ),
        }
    }

    async fn ask_sudo_password(&self) -> Result<Option<String>> {
        let user = &self.target().user;
        let mut typed = self.ssh.sudo_passwords.lock().await;
        if !typed.contains_key(user) {
            let prompt =
                format!("Password for sudo as {user}, on {} and any other host that asks", self.name());
            typed.insert(user.clone(), self.call.ask_secret(prompt).await?);
        }
        Ok(typed[user].clone())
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

struct Capture<'a> {
    output: Output,
    has_begun: bool,
    watcher: &'a mut dyn Watcher,
}

impl Capture<'_> {
    fn take(&mut self, piece: Piece) -> Result<()> {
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
