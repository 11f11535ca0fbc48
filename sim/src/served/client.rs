//! Controlling a simulator that another process serves.

use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::protocol::{self, Contact, Envelope, Remarks, Request, Welcome};
use super::store::Store;
use super::{PATIENCE, RETRY};
use crate::log::Operation;
use crate::{Env, Error, Fault};

/// A port left in the contact file by a killed server may now belong to a program that never answers.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

impl Contact {
    fn read(directory: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(Self::file(directory)).ok()?).ok()
    }

    /// The server of `directory`, if it answers `request`.
    pub(super) async fn greet<T: DeserializeOwned>(
        directory: &Path,
        request: Request,
    ) -> Option<(Self, T, TcpStream)> {
        let contact = Self::read(directory)?;
        let (reply, stream) =
            tokio::time::timeout(GREETING_TIMEOUT, contact.exchange(request)).await.ok()?.ok()?;
        Some((contact, reply, stream))
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        Ok(self.exchange(request).await?.0)
    }

    async fn exchange<T: DeserializeOwned>(&self, request: Request) -> Result<(T, TcpStream), Error> {
        let exchange = async {
            let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
            stream.set_nodelay(true)?;
            protocol::send(&mut stream, &Envelope { secret: self.secret.clone(), request }).await?;
            io::Result::Ok((protocol::receive::<Result<T, String>>(&mut stream, u64::MAX).await?, stream))
        };
        let (reply, stream) = exchange.await.map_err(Error::Disconnected)?;
        Ok((reply.map_err(Error::Refused)?, stream))
    }
}

/// A lease on a served world: the server stays for as long as this exists, and no longer than its process.
pub struct Client {
    contact: Contact,
    welcome: Welcome,
    lease: TcpStream,
}

/// `None` if nothing serves `directory`.
pub async fn attach(directory: &Path) -> Option<Client> {
    let (contact, welcome, lease) = Contact::greet(directory, Request::Lease).await?;
    Some(Client { contact, welcome, lease })
}

/// Attaches, first running `server` if nothing serves `directory`. That process must itself call [`super::serve`];
/// it gets a process group of its own, so that it outlives a Ctrl-C or a kill of the caller's.
pub async fn attach_or_start(directory: &Path, mut server: Command) -> Result<Client, Error> {
    server.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
    let not_started = |cause: io::Error| Error::DidNotStart(cause.to_string());
    let started = Instant::now();
    let mut child: Option<Child> = None;
    while started.elapsed() < PATIENCE {
        let ended = child.as_mut().map(Child::try_wait).transpose().map_err(not_started)?.flatten();
        if let Some(client) = attach(directory).await {
            // If another server won, ours must not take the world later, with nobody coming.
            if let Some(mut spare) = child.filter(|child| child.id() != client.contact.process) {
                spare.kill().and_then(|()| spare.wait()).map_err(not_started)?;
            }
            return Ok(client);
        }
        // While the directory is held, some server is starting or leaving.
        if (child.is_none() || ended.is_some()) && Store::try_open(directory)?.is_some() {
            if let Some(mut stderr) =
                child.filter(|_| ended.is_some_and(|it| !it.success())).and_then(|it| it.stderr)
            {
                let mut complaint = String::new();
                stderr.read_to_string(&mut complaint).map_err(not_started)?;
                return Err(Error::DidNotStart(complaint.trim().into()));
            }
            child = Some(server.spawn().map_err(not_started)?);
        }
        tokio::time::sleep(RETRY).await;
    }
    Err(Error::Locked(directory.into()))
}

impl Client {
    pub fn env(&self) -> &Env {
        &self.welcome.env
    }

    pub async fn show(&self) -> Result<Value, Error> {
        self.contact.ask(Request::Show).await
    }

    pub async fn inject(&self, fault: &Fault) -> Result<(), Error> {
        self.contact.ask(Request::Inject(fault.to_string())).await
    }

    pub async fn clear_faults(&self) -> Result<(), Error> {
        self.contact.ask(Request::ClearFaults).await
    }

    /// Waits until a fault holds an operation.
    pub async fn held(&self) -> Result<Operation, Error> {
        self.contact.ask(Request::Held).await
    }

    /// What was assumed or not simulated since this client attached.
    pub async fn remarks(&self) -> Result<Remarks, Error> {
        self.contact.ask(Request::Remarks(self.welcome.marks)).await
    }

    /// Gives up the lease. If that ends the server, waits until it has saved the world, and fails if it could not.
    pub async fn detach(mut self) -> Result<(), Error> {
        self.lease.shutdown().await.map_err(Error::Disconnected)?;
        let farewell = protocol::receive::<Result<(), String>>(&mut self.lease, u64::MAX).await;
        farewell.map_err(Error::Disconnected)?.map_err(Error::Refused)
    }
}
