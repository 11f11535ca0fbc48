//! One node, and the calls that the primitives share.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use khost_host::{Call, Error, ErrorKind, Permit, Progress, Result, Seconds, sha256_hex};
use parking_lot::Mutex;
use prost::Message;
use rustls::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use super::channel::{self, Channel, Fault, Messages, UNIMPLEMENTED, encode};
use super::messages::{Chunk, FoundConfig, GetResource, Nothing, Replies, Service, Services, Text, Version};
use crate::net::Net;
use crate::talos::{ClientIdentity, Secrets};

const PORT: u16 = 50000;
/// For a call that answers from memory.
const QUICK: Duration = Duration::from_secs(15);
/// How often a read is sent to a node that takes connections, before it counts as not answering.
const ASKINGS: u32 = 5;
/// How long a read goes on trying through passing faults.
const READ_PATIENCE: Seconds = Seconds::new(30);

#[derive(Deserialize, JsonSchema)]
pub struct Node {
    /// Its address or host name, with a port unless that is 50000.
    pub address: String,
    /// What messages and plans call it.
    name: Option<String>,
    /// The cluster's secrets bundle.
    secrets: Option<Secrets>,
    /// The text of a talosconfig, in place of `secrets`.
    #[schemars(extend("secret" = true))]
    talosconfig: Option<String>,
}

impl Node {
    pub fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.address)
    }
}

pub struct Api {
    net: Arc<Net>,
    /// By a hash of the credentials.
    identities: Mutex<HashMap<String, Arc<ClientConfig>>>,
    /// By that hash and the address.
    channels: Mutex<HashMap<(String, String), Channel>>,
}

impl Api {
    pub fn new(net: &Arc<Net>) -> Self {
        Self { net: net.clone(), identities: Mutex::default(), channels: Mutex::default() }
    }

    pub fn client<'a>(&'a self, call: &'a Call, node: &'a Node) -> Result<Client<'a>> {
        let (key, identity): (_, &dyn Fn() -> _) = match (&node.secrets, &node.talosconfig) {
            (Some(secrets), None) => (secrets.fingerprint(), &|| secrets.client_identity()),
            (None, Some(text)) => {
                (sha256_hex(text), &|| ClientIdentity::from_talosconfig(text, None).map(|it| it.0))
            }
            _ => {
                return Err(Error::invalid(format!(
                    "node {}: give either `secrets` or `talosconfig`",
                    node.name()
                )));
            }
        };
        let mut identities = self.identities.lock();
        if !identities.contains_key(&key) {
            identities.insert(key.clone(), tls(Some(identity()?))?);
        }
        let tls = Some(identities[&key].clone());
        Ok(Client { api: self, call, node, key: (key, node.address.clone()), tls })
    }
}

fn tls(identity: Option<ClientIdentity>) -> Result<Arc<ClientConfig>> {
    channel::tls(identity)
        .map_err(|cause| Error::invalid(format!("the Talos credentials cannot be used: {cause}")))
}

fn machine_path(method: &str) -> String {
    format!("/machine.MachineService/{method}")
}

/// What answers at a node's address.
pub enum Presence {
    Configured(Version),
    Maintenance,
    /// It has a config, and its certificate fails the check.
    Foreign(String),
    Unreachable(String),
}

pub struct Client<'a> {
    api: &'a Api,
    pub call: &'a Call,
    node: &'a Node,
    key: (String, String),
    /// `None` for maintenance mode, whose connections are not kept.
    tls: Option<Arc<ClientConfig>>,
}

impl Client<'_> {
    pub fn name(&self) -> &str {
        self.node.name()
    }

    pub fn unverified(&self) -> Self {
        Self { tls: None, key: self.key.clone(), ..*self }
    }

    async fn channel(&self) -> Result<Channel, Fault> {
        let address = &self.node.address;
        let (host, port) = match (address.parse::<SocketAddr>(), address.split_once(':')) {
            (Ok(socket), _) => (socket.ip().to_string(), socket.port()),
            (_, Some((host, port))) if let Ok(port) = port.parse() => (host.to_owned(), port),
            _ => (address.clone(), PORT),
        };
        let Some(tls) = self.tls.clone() else {
            let tls = channel::tls(None).map_err(|cause| Fault::Silent(cause.to_string()))?;
            return Channel::open(&self.api.net, &host, port, tls).await;
        };
        if let Some(open) = self.api.channels.lock().get(&self.key).filter(|channel| channel.is_open()) {
            return Ok(open.clone());
        }
        let channel = Channel::open(&self.api.net, &host, port, tls).await?;
        self.api.channels.lock().insert(self.key.clone(), channel.clone());
        Ok(channel)
    }

    /// A connection that stays silent is not used again.
    pub async fn within<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let outcome = timeout(patience, work).await.unwrap_or(Err(Fault::timed_out(patience)));
        if outcome.as_ref().is_err_and(Fault::is_passing) {
            self.forget_channel();
        }
        outcome
    }

    /// Begins a call to the machine service that changes nothing.
    pub async fn stream(&self, method: &str, body: Bytes) -> Result<Messages, Fault> {
        self.channel().await?.send(&machine_path(method), body).await
    }

    /// The first message of the answer to a read. One lost answer must not make a node look unreachable.
    async fn ask<M: Message + Default>(&self, path: &str, request: impl Message) -> Result<M, Fault> {
        let body = encode([request]);
        let askings = async {
            let mut asked = 0;
            loop {
                let channel = self.channel().await?;
                let answer = async { channel.send(path, body.clone()).await?.next::<M>().await }.await;
                asked += 1;
                match answer {
                    Err(fault) if fault.is_passing() && asked < ASKINGS => self.forget_channel(),
                    answer => return answer.map(Option::unwrap_or_default),
                }
            }
        };
        self.within(QUICK, askings).await
    }

    fn forget_channel(&self) {
        self.api.channels.lock().remove(&self.key);
    }

    pub async fn read<M: Message + Default>(&self, method: &str, request: impl Message) -> Result<M, Fault> {
        Ok(self.ask::<Replies<M>>(&machine_path(method), request).await?.messages.pop().unwrap_or_default())
    }

    pub async fn write<M: Message + Default>(
        &self,
        _: Permit,
        method: &str,
        body: Bytes,
        patience: Seconds,
    ) -> Result<M, Fault> {
        let send = async { self.stream(method, body).await?.next::<Replies<M>>().await };
        let replies = self.within(patience.0.max(QUICK), send).await?;
        Ok(replies.and_then(|mut it| it.messages.pop()).unwrap_or_default())
    }

    pub fn error(&self, doing: &str, fault: &Fault) -> Error {
        let kind = if fault.is_passing() { ErrorKind::Unreachable } else { ErrorKind::Failed };
        let error = Error::new(kind, format!("{}: cannot {doing}: {fault}", self.name()));
        if fault.is_distrust() { self.foreign(&fault.to_string()) } else { error }
    }

    pub fn foreign(&self, why: &str) -> Error {
        Error::refused(format!(
            "{} does not have this cluster's certificate for {}: {why}",
            self.name(),
            self.node.address
        ))
        .remedy(
            "use the secrets bundle that it was configured with, and an address that its certificate covers",
        )
    }

    /// Tries again through passing faults, for work that can be repeated.
    pub async fn insist<T, F>(&self, doing: &str, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        self.until(&format!("a chance to {doing}"), READ_PATIENCE, || async {
            match attempt().await {
                Ok(value) => Ok(Progress::Done(value)),
                Err(fault) if fault.is_passing() => Ok(Progress::Pending(fault.to_string())),
                Err(fault) => Err(self.error(doing, &fault)),
            }
        })
        .await
    }

    pub async fn until<T, F>(&self, what: &str, patience: Seconds, look: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<Progress<T>>>,
    {
        self.call.wait(&format!("{what} on {}", self.name()), patience, look).await
    }

    pub async fn presence(&self) -> Presence {
        let distrust = match self.read("Version", Nothing {}).await {
            Ok(version) => return Presence::Configured(version),
            Err(Fault::Untrusted(why)) => why,
            Err(fault) => return Presence::Unreachable(fault.to_string()),
        };
        // Only maintenance mode lets in a client that has no certificate.
        match self.unverified().read::<Version>("Version", Nothing {}).await {
            Ok(_) => Presence::Maintenance,
            Err(fault) if fault.is(UNIMPLEMENTED) => Presence::Maintenance,
            // It may have taken its config between the two looks.
            Err(_) => match self.read("Version", Nothing {}).await {
                Ok(version) => Presence::Configured(version),
                Err(Fault::Untrusted(_)) if self.demands_certificate().await => Presence::Foreign(distrust),
                Err(fault) => Presence::Unreachable(fault.to_string()),
            },
        }
    }

    /// A connection that merely broke is no proof of that, so it has to fail again.
    async fn demands_certificate(&self) -> bool {
        matches!(self.unverified().read::<Version>("Version", Nothing {}).await, Err(Fault::Silent(_)))
            && self.unverified().channel().await.is_ok()
    }

    pub async fn services(&self) -> Result<Vec<Service>, Fault> {
        Ok(self.read::<Services>("ServiceList", Nothing {}).await?.services)
    }

    /// The beginning of a file.
    async fn peek(&self, path: &str) -> Result<Bytes, Fault> {
        Ok(self.ask::<Chunk>(&machine_path("Read"), Text { text: path.into() }).await?.bytes)
    }

    /// Only the node's word that there is no such file counts as absence.
    pub async fn has_file(&self, path: &str) -> Result<bool, Fault> {
        match self.peek(path).await {
            Err(Fault::Status { message, .. }) if message.contains("no such file") => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub async fn boot_id(&self) -> Result<Bytes, Fault> {
        self.peek("/proc/sys/kernel/random/boot_id").await
    }

    /// Waits until it answers from another boot than this one.
    pub async fn await_reboot(&self, before: &Bytes, patience: Seconds) -> Result<()> {
        self.until("the reboot", patience, || async {
            Ok(match self.boot_id().await {
                Ok(now) if now != before => Progress::Done(()),
                Ok(_) => Progress::Pending("it has not gone down yet".into()),
                Err(fault) => Progress::Pending(fault.to_string()),
            })
        })
        .await
    }

    pub async fn config(&self) -> Result<String, Fault> {
        let [namespace, kind, id] =
            ["config", "MachineConfigs.config.talos.dev", "v1alpha1"].map(String::from);
        let found: FoundConfig =
            self.ask("/cosi.resource.State/Get", GetResource { namespace, kind, id }).await?;
        Ok(found.resource.spec.encoded.text)
    }
}
