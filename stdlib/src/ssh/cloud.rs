//! A cloud server's first login.
//!
//! Its first host key arrives in user data, which stays readable on the server, so that key serves once.
//! The server makes a permanent key and serves both; a login proves the new one; the provider records it;
//! and only then the old one goes. Whichever is recorded when a run is killed, the next run gets in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use khost_host::{Error, ErrorKind, Permit, Progress, Result, Seconds, Value};
use parking_lot::Mutex;
use russh::keys::PublicKey;
use serde_json::json;

use super::client::{Obstacle, Patience, Pin, Setback, generate_key, label_of};
use super::remote::{Job, Remote};

const BOOT_TIMEOUT: Seconds = Seconds::new(300);
const CLOUD_INIT_TIMEOUT: Seconds = Seconds::new(1800);
/// sshd shuts out an address that fails to log in too often.
const PAUSE_AFTER_DENIAL: Duration = Duration::from_secs(2);
/// How often cloud-init may cut the connection, by a reboot for one.
const MOST_INTERRUPTIONS: usize = 3;
/// The comment by which the one-time key is told from one that an administrator made later.
const ONE_TIME_COMMENT: &str = "khost-one-time";

/// A socket-activated sshd may not survive a reload. A restart keeps open connections, and is over when
/// it returns. The login that follows shows whether it worked.
const RESTART_SSHD: &str =
    "systemctl try-restart ssh.service 2>/dev/null || systemctl try-restart sshd.service || true;";

/// Durably stores a server's permanent fingerprint, in place of the one-time one.
pub type RecordKey = Arc<dyn Fn(Permit, String) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// What a provider knows of a server.
pub struct CloudServer {
    /// Never reused, unlike a name or an address: `hetzner:123`.
    pub id: String,
    pub name: String,
    pub address: String,
    /// As [`OneTimeKey::fingerprint`] or `record` gave it.
    pub fingerprint: String,
    pub one_time: bool,
    pub await_cloud_init: bool,
    /// What to tell a user whose connection times out, such as that a firewall does not admit them.
    pub timeout_hint: Option<String>,
    pub record: RecordKey,
}

impl CloudServer {
    /// The fingerprint of a system whose key nobody can know, and which is sent no secret.
    pub const ANY_KEY: &str = "any";
    /// The fingerprint of a server that could be given no key. It is refused, never trusted on first use.
    pub const NO_KEY: &str = "none";
}

/// The host key that a new server starts with.
pub struct OneTimeKey {
    private: String,
    public: PublicKey,
}

impl OneTimeKey {
    pub fn generate() -> Result<Self> {
        generate_key(Pin::ONE_TIME, ONE_TIME_COMMENT).map(|(private, public)| Self { private, public })
    }

    /// Fits a cloud label.
    pub fn fingerprint(&self) -> String {
        label_of(&self.public)
    }

    pub fn private_key(&self) -> &str {
        &self.private
    }

    /// The cloud-config that makes it the server's only host key.
    pub fn cloud_config(&self) -> serde_json::Map<String, Value> {
        let keys = json!({ "ecdsa_private": self.private, "ecdsa_public": self.public.to_string() });
        [("ssh_deletekeys".to_owned(), true.into()), ("ssh_keys".to_owned(), keys)].into_iter().collect()
    }
}

pub struct Server {
    facts: Mutex<CloudServer>,
    /// Held through the first login. Holds its last failure, for those who queued behind it.
    first_login: tokio::sync::Mutex<Option<(tokio::time::Instant, Error)>>,
    may_have_old_key: AtomicBool,
    forgotten: AtomicBool,
    rebooting: AtomicBool,
}

impl Server {
    pub fn new(facts: CloudServer) -> Self {
        Self {
            may_have_old_key: AtomicBool::new(true),
            facts: Mutex::new(facts),
            first_login: tokio::sync::Mutex::default(),
            forgotten: AtomicBool::new(false),
            rebooting: AtomicBool::new(false),
        }
    }

    /// A listing may be older than the permanent key, and never brings the one-time key back.
    pub fn update(&self, mut news: CloudServer) {
        let mut facts = self.facts.lock();
        if news.one_time && !facts.one_time {
            (news.fingerprint, news.one_time) = (facts.fingerprint.clone(), false);
        }
        *facts = news;
    }

    pub fn pin(&self) -> Pin {
        let facts = self.facts.lock();
        Pin { label: facts.fingerprint.clone(), one_time: facts.one_time }
    }

    pub fn timeout_hint(&self) -> Option<String> {
        self.facts.lock().timeout_hint.clone()
    }

    pub fn expect_boot(&self) {
        self.rebooting.store(true, Ordering::Relaxed);
    }

    pub fn forget(&self) {
        self.forgotten.store(true, Ordering::Relaxed);
    }

    pub fn is_forgotten(&self) -> bool {
        self.forgotten.load(Ordering::Relaxed)
    }
}

/// Returns once the server has booted and, except in a plan, has its permanent key.
pub async fn settle(remote: &Remote, server: &Server) -> Result<()> {
    let asked = tokio::time::Instant::now();
    let mut failure = server.first_login.lock().await;
    if !server.pin().one_time {
        let is_booting = server.rebooting.swap(false, Ordering::Relaxed);
        return if is_booting { await_sshd(remote).await } else { Ok(()) };
    }
    if let Some((_, error)) = failure.as_ref().filter(|(failed, _)| *failed > asked) {
        return Err(error.clone());
    }
    let outcome = first_login(&remote.clone().sudo(true), server).await;
    *failure = outcome.clone().err().map(|error| (tokio::time::Instant::now(), error));
    outcome
}

async fn first_login(remote: &Remote, server: &Server) -> Result<()> {
    for interruptions in 0.. {
        await_sshd(remote).await?;
        if !server.facts.lock().await_cloud_init {
            break;
        }
        match await_cloud_init(remote).await {
            Err(error) if error.kind == ErrorKind::Unreachable && interruptions < MOST_INTERRUPTIONS => {}
            Err(error) => return Err(error),
            Ok(()) => break,
        }
    }
    match remote.call.upkeep() {
        Some(permit) => replace_key(remote, server, permit).await,
        None => Ok(()),
    }
}

async fn await_sshd(remote: &Remote) -> Result<()> {
    let remedy = Mutex::new(None);
    let look = || async {
        match remote.log_in(Patience::Glance).await {
            Ok(_) => Ok(Progress::Done(())),
            Err(Setback { obstacle: Obstacle::Final, error }) => Err(error),
            Err(Setback { obstacle, error }) => {
                if obstacle == Obstacle::Denied && !remote.call.planning() {
                    tokio::time::sleep(PAUSE_AFTER_DENIAL).await;
                }
                *remedy.lock() = error.remedy;
                Ok(Progress::Pending(error.message))
            }
        }
    };
    let timeout = remote.target().connect_timeout.unwrap_or(BOOT_TIMEOUT);
    let outcome = remote.call.wait(&format!("{} to boot", remote.name()), timeout, look).await;
    outcome.map_err(|error| match error.kind {
        ErrorKind::Timeout => Error { kind: ErrorKind::Unreachable, remedy: remedy.lock().take(), ..error },
        _ => error,
    })
}

async fn await_cloud_init(remote: &Remote) -> Result<()> {
    let (call, name) = (&remote.call, remote.name());
    call.status(format!("waiting for cloud-init on {name}"));
    let options: &[&str] = if call.planning() { &["--long"] } else { &["--wait", "--long"] };
    let job = Job::read("wait for cloud-init", r#"cloud-init status "$@" 2>&1"#, options);
    let problem = match remote.watch(&job.timeout(CLOUD_INIT_TIMEOUT), &mut ()).await {
        Ok(output) => {
            let report = output.text();
            let report = report.trim_start_matches(['.', '\n']);
            match (output.status, report.contains("status: done")) {
                (0 | 2, false) if call.planning() => {
                    return Err(Error::deferred(format!("wait for cloud-init on {name}")));
                }
                (0, _) => return Ok(()),
                (2, true) => {
                    call.warn(format!(
                        "cloud-init finished on {name} with warnings:{}",
                        remote.excerpt(report)
                    ));
                    return Ok(());
                }
                _ => Error::failed(format!("cloud-init failed on {name}:{}", remote.excerpt(report))),
            }
        }
        Err(error) if error.kind == ErrorKind::Timeout => error,
        Err(error) => return Err(error),
    };
    let log = Job::read("read cloud-init's log", "tail -n 20 /var/log/cloud-init-output.log", &[]);
    let log = remote.excerpt(&remote.run(log).await.unwrap_or_else(|error| error.message));
    Err(Error { message: format!("{}\nits log ends:{log}", problem.message), ..problem }
        .remedy("cloud-init runs once: correct the user data, delete the server, and run again"))
}

async fn replace_key(remote: &Remote, server: &Server, permit: Permit) -> Result<()> {
    remote.call.status(format!("replacing the one-time host key of {}", remote.name()));
    // The private half appears last, so that a pair is never half there.
    let script = format!(
        r#"key=/etc/ssh/ssh_host_ed25519_key;
        if [ ! -s $key ]; then
            rm -f $key.new $key.new.pub; ssh-keygen -q -t ed25519 -N "" -f $key.new;
            mv -f $key.new.pub $key.pub; mv -f $key.new $key;
        fi;
        sync $key $key.pub /etc/ssh; {RESTART_SSHD} cat $key.pub"#
    );
    let line = remote.run(Job::write(permit, "make a host key", &script, &[])).await?;
    let key = PublicKey::from_openssh(line.trim()).map_err(|cause| {
        Error::failed(format!("cannot read the new host key of {}: {cause}", remote.name()))
    })?;
    let label = label_of(&key);

    remote.reconnect(Pin { label: label.clone(), one_time: false }).await.map_err(|error| {
        match error.kind {
            ErrorKind::Refused => {
                Error::failed(format!("sshd on {} does not serve its new host key", remote.name()))
                    .remedy("have sshd_config list the HostKey /etc/ssh/ssh_host_ed25519_key, or list none")
            }
            _ => error,
        }
    })?;
    let record = server.facts.lock().record.clone();
    record(permit, label.clone()).await?;
    {
        let mut facts = server.facts.lock();
        (facts.fingerprint, facts.one_time) = (label, false);
    }
    server.may_have_old_key.store(false, Ordering::Relaxed);
    remote.run(remove_old_key(permit)).await.map(drop)
}

/// Once a run, makes sure that no earlier run was killed just before it removed the one-time key.
pub fn leftover_job(remote: &Remote, is_privileged: bool) -> Option<Job> {
    let (server, permit) = (remote.link.server.as_ref()?, remote.call.upkeep()?);
    let is_due =
        is_privileged && !server.pin().one_time && server.may_have_old_key.swap(false, Ordering::Relaxed);
    is_due.then(|| remove_old_key(permit))
}

/// The public half goes last, and so marks the work as unfinished.
fn remove_old_key(permit: Permit) -> Job {
    let script = format!(
        r#"key=/etc/ssh/ssh_host_ecdsa_key;
        if grep -qs {ONE_TIME_COMMENT} $key.pub; then rm -f $key; {RESTART_SSHD} rm -f $key.pub; fi"#
    );
    Job::write(permit, "remove the one-time host key", &script, &[])
}
