//! An expiring lock on several hosts, which keeps two operators apart.
//!
//! Each host keeps a line `holder expiry description` and judges it by its own clock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use khost_host::{Call, Error, Permit, Primitive, Registry, Result, Seconds};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::ssh::remote::Job;
use crate::ssh::{Host, Remote, Ssh};

/// A lease on a host that does not answer is left to expire.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
const TTL_RANGE: std::ops::RangeInclusive<Seconds> = Seconds::new(3)..=Seconds::new(24 * 3600);

/// Prints the other holder, if there is one. To a renewal even an expired one is news: somebody was here.
const SCRIPT: &str = r#"
    file=/run/khost/$1.lease; action=$2; me=$3; ttl=$4;
    umask 077; mkdir -p /run/khost; exec 9>/run/khost/lock; flock -w 10 9;
    now=$(date +%s); holder=$me; expiry=0; who=;
    if [ -s "$file" ]; then read -r holder expiry who <"$file"; fi;
    if [ "$holder" != "$me" ]; then
        if [ "$action" != take ] || [ "$expiry" -gt "$now" ]; then echo "$expiry $who"; exit 0; fi;
    fi;
    if [ "$action" = release ]; then rm -f "$file";
    else echo "$me $((now + ttl)) $5" >"$file.new"; mv -f "$file.new" "$file";
    fi"#;

pub(super) fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.add(
        Primitive::write("ssh_lease", "Locks hosts against other operators until the run ends.")
            .positional(&["hosts", "name"])
            .example(r#"ssh_lease(["root@192.0.2.10"], "upgrade")"#)
            .takes_placeholders()
            .runs_with(ssh, take),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Take {
    /// The hosts. Either all are locked or none is; a later call adds more.
    hosts: Vec<Host>,
    /// What is locked, in letters, digits, `-`, `_` and `.`.
    name: String,
    /// How long the lease outlives a run that was killed. A run that lives keeps renewing it.
    #[serde(default = "Seconds::of::<120>")]
    ttl: Seconds,
    /// Whether a login other than root goes through sudo.
    #[serde(default = "super::yes")]
    sudo: bool,
}

/// The leases that this run holds, by name, each with the task that renews it.
#[derive(Default)]
pub struct Leases(Arc<Mutex<HashMap<String, Vec<Held>>>>);

struct Held {
    lease: Lease,
    renewal: AbortHandle,
}

/// The lease on one host.
#[derive(Clone)]
struct Lease {
    remote: Remote,
    permit: Permit,
    name: String,
    operator: String,
    ttl: Seconds,
}

async fn take(ssh: Arc<Ssh>, call: Call, Take { hosts, name, ttl, sudo }: Take) -> Result<()> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Err(
            Error::invalid(format!("`{name}` cannot name a lease")).remedy("use letters, digits and `-`")
        );
    }
    if !TTL_RANGE.contains(&ttl) {
        return Err(Error::invalid(format!(
            "ttl: must be from {} to {}",
            TTL_RANGE.start(),
            TTL_RANGE.end()
        )));
    }
    let Some(permit) = call.upkeep() else { return Ok(()) };
    let operator = call.deployment().await?.operator()?;
    let mut remotes =
        hosts.iter().map(|host| Ok(ssh.remote(&call, host)?.sudo(sudo))).collect::<Result<Vec<_>>>()?;
    // Two operators meet at the same host first, so that one of them gets all.
    remotes.sort_by_key(|remote| (remote.target().host.clone(), remote.target().port));
    try_join_all(remotes.iter().map(Remote::connect)).await?;

    let mut all = ssh.leases.0.lock().await;
    let held = all.entry(name.clone()).or_insert_with(|| {
        let (all, name) = (ssh.leases.0.clone(), name.clone());
        call.on_exit(async move { release(all.lock().await.remove(&name).unwrap_or_default()).await });
        Vec::new()
    });
    let held_before = held.len();
    for remote in remotes {
        let is_same = |other: &Remote| {
            let (a, b) = (remote.target(), other.target());
            (&a.host, a.port, &a.jump, &a.server) == (&b.host, b.port, &b.jump, &b.server)
        };
        if held.iter().any(|held| is_same(&held.lease.remote)) {
            continue;
        }
        let lease = Lease { remote, permit, name: name.clone(), operator: operator.clone(), ttl };
        // Listed first, so that it is released even if the answer never comes.
        held.push(Held { renewal: tokio::spawn(lease.clone().renew()).abort_handle(), lease: lease.clone() });
        let error = match lease.send("take").await {
            Ok(None) => continue,
            Ok(Some(holder)) => {
                Error::refused(format!("the lease `{name}` on {} is held by {holder}", lease.remote.name()))
                    .remedy("wait for that run to end; if it was killed, the lease runs out by itself")
            }
            Err(error) => error,
        };
        release(held.split_off(held_before)).await;
        return Err(error);
    }
    Ok(())
}

async fn release(leases: Vec<Held>) {
    leases.iter().for_each(|held| held.renewal.abort());
    let alive = leases.iter().filter(|held| !held.lease.is_forgotten());
    join_all(alive.map(|held| timeout(RELEASE_TIMEOUT, held.lease.send("release")))).await;
}

impl Lease {
    /// Gives the other holder, if there is one.
    async fn send(&self, action: &str) -> Result<Option<String>> {
        let user = self.remote.call.env().get("USER").unwrap_or("someone");
        let who = format!("{user} (operator {})", self.operator);
        let arguments = [&self.name, action, &self.operator, &self.ttl.0.as_secs().to_string(), &who];
        let doing = format!("{action} the lease `{}`", self.name);
        let answer = self.remote.run(Job::write(self.permit, doing, SCRIPT, &arguments)).await?;
        Ok(answer.trim_start().split_once(' ').map(|(expiry, who)| {
            let time = expiry.parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
            format!("{} until {}", who.trim(), time.map_or(expiry.to_owned(), |time| time.to_string()))
        }))
    }

    fn is_forgotten(&self) -> bool {
        self.remote.link.server.as_ref().is_some_and(|server| server.is_forgotten())
    }

    async fn renew(self) {
        loop {
            sleep(self.ttl.0 / 3).await;
            if self.is_forgotten() {
                return;
            }
            // A host that does not answer may be restarting, and is asked again next time.
            if let Ok(Some(holder)) = self.send("renew").await {
                let (name, host) = (&self.name, self.remote.name());
                let error = Error::refused(format!("the lease `{name}` on {host} was lost to {holder}"));
                return self.remote.call.cancel_run(error.remedy("wait for that run to end, and run again"));
            }
        }
    }
}
