//! One command from a client: its passage through the gate, and its standard streams.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::shell::{Aborted, Context, Shell};
use super::{Machine, MachineId, Output, get};
use crate::door::Origin;
use crate::gate::{Pass, Stopped};
use crate::log::{Operation, Service};
use crate::{Delay, Sim, World, cluster, web};

/// The status of a command that a fault made fail.
const INJECTED_STATUS: u8 = 1;

/// The client's side of a command.
#[async_trait]
pub trait Client: Sync {
    async fn receive(&self) -> Option<Bytes>;
    async fn send(&self, to_stderr: bool, bytes: &[u8]);
}

struct Session<'a> {
    sim: &'a Sim,
    id: MachineId,
    name: String,
    uptime: CancellationToken,
    client: &'a dyn Client,
    pass: Mutex<Pass>,
    admitted: AtomicBool,
    stopped: parking_lot::Mutex<Option<Stopped>>,
}

/// Runs a command and gives its status, or nothing if the connection is to be dropped instead.
pub async fn execute(sim: &Sim, id: MachineId, user: &str, command: &str, client: &dyn Client) -> Option<u8> {
    let (name, home, uptime) = sim.read(|world| {
        let machine = get(world, id).filter(|machine| machine.powered)?;
        Some((machine.name.clone(), machine.users.get(user)?.home.clone(), machine.uptime.clone()))
    })?;
    let attempt = async {
        let pass = sim.enter(Operation::new(Service::Ssh, "exec", command, false).on(&name)).await?;
        let (pass, admitted, stopped) = (Mutex::new(pass), AtomicBool::new(false), Default::default());
        let session = Session { sim, id, name, uptime: uptime.clone(), client, pass, admitted, stopped };
        let outcome = Shell::login(&session, user, &home).run_all(&[command.to_owned()]).await;
        let status = outcome.map_err(|Aborted| session.stopped.lock().take().unwrap_or(Stopped::Dropped))?;
        if session.may_write() {
            session.with_world(&mut |world| cluster::files_changed(world, id)).ok();
        }
        session.pass.into_inner().leave(status.into()).await.map(|()| status)
    };
    match uptime.run_until_cancelled(attempt).await? {
        Ok(status) => Some(status),
        Err(Stopped::Dropped) => None,
        Err(failure) => {
            client.send(true, format!("{failure}\n").as_bytes()).await;
            Some(INJECTED_STATUS)
        }
    }
}

#[async_trait]
impl Context for Session<'_> {
    fn machine(&self) -> MachineId {
        self.id
    }

    fn with_world(&self, act: &mut dyn FnMut(&mut World)) -> Result<(), Aborted> {
        let up = self.stopped.lock().is_none();
        let step = |world: &mut World| (up && !self.uptime.is_cancelled()).then(|| act(world)).ok_or(Aborted);
        if self.may_write() { self.sim.update(step) } else { self.sim.quietly(step) }
    }

    fn may_write(&self) -> bool {
        self.admitted.load(Ordering::Relaxed)
    }

    async fn admit_write(&self) -> Result<(), Aborted> {
        // If `timeout` abandons this wait, a held command must still change nothing.
        *self.stopped.lock() = Some(Stopped::Dropped);
        let refusal = self.pass.lock().await.become_write().await.err();
        self.admitted.store(refusal.is_none(), Ordering::Relaxed);
        *self.stopped.lock() = refusal;
        if self.may_write() { Ok(()) } else { Err(Aborted) }
    }

    async fn sleep(&self, length: Duration) {
        tokio::time::sleep(length).await;
    }

    async fn wait(&self, topic: Option<&str>, done: &(dyn for<'m> Fn(&'m Machine) -> bool + Sync)) {
        let check = |world: &mut World| get(world, self.id).is_none_or(done).then_some(());
        match topic {
            Some(topic) => self.sim.wait_on(topic, check).await,
            None => self.sim.wait_for(check).await,
        }
    }

    async fn fetch(&self, url: &str) -> Result<Vec<u8>, Option<u16>> {
        let status_of = |stopped| match stopped {
            Stopped::Failed(failure) => Some(failure.status),
            Stopped::Dropped => None,
        };
        // A signed URL's query is a secret.
        let logged = url.split('?').next().unwrap_or_default();
        let operation = Operation::new(Service::Web, "GET", logged, false).on(&self.name);
        let pass = self.sim.enter(operation).await.map_err(status_of)?;
        let body = self.sim.quietly(|world| web::get(world, Origin::Machine(self.id), url));
        if body.is_ok()
            && logged
                .rsplit('/')
                .next()
                .is_some_and(|file| file.starts_with("k3s") || file.starts_with("rke2"))
        {
            self.sim.pause(Delay::Download).await;
        }
        pass.leave(*body.as_ref().err().unwrap_or(&200)).await.map_err(status_of)?;
        body.map_err(Some)
    }

    async fn receive(&self) -> Option<Bytes> {
        self.client.receive().await
    }

    async fn send(&self, to_stderr: bool, bytes: &[u8]) {
        self.client.send(to_stderr, bytes).await;
    }
}

struct Console {
    stdin: parking_lot::Mutex<Option<Bytes>>,
    output: parking_lot::Mutex<Output>,
}

#[async_trait]
impl Client for Console {
    async fn receive(&self) -> Option<Bytes> {
        self.stdin.lock().take()
    }

    async fn send(&self, to_stderr: bool, bytes: &[u8]) {
        let mut output = self.output.lock();
        if to_stderr { &mut output.stderr } else { &mut output.stdout }.extend(bytes);
    }
}

/// Runs a command as an SSH session would, without the connection. Gives nothing where that would be dropped.
pub async fn run(sim: &Sim, id: MachineId, user: &str, command: &str, stdin: &[u8]) -> Option<Output> {
    let console = Console { stdin: Some(Bytes::copy_from_slice(stdin)).into(), output: Default::default() };
    let status = execute(sim, id, user, command, &console).await?;
    Some(Output { status, ..console.output.into_inner() })
}
