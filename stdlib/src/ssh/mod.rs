//! Commands, files and services on machines that answer SSH.
//!
//! `client` gets a verified connection to a host, `remote` runs scripts over it, `cloud` sees a new server
//! through its first login, and `primitives` is what scripts call.

mod client;
mod cloud;
mod host;
mod primitives;
mod remote;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use khost_host::{Call, Env, Error, Result};
use parking_lot::Mutex;

use self::client::{Config, Keyring, Link, Target};
pub use self::client::{Tunnel, deployment_public_key};
use self::cloud::Server;
pub use self::cloud::{CloudServer, OneTimeKey, RecordKey};
pub use self::host::{Host, HostSpec};
pub use self::primitives::register;
use self::remote::Remote;
use crate::net::Net;

/// The connections of a run, one a host.
pub struct Ssh {
    env: Env,
    net: Arc<Net>,
    config: OnceLock<Result<Config>>,
    keyring: Keyring,
    links: Mutex<HashMap<Target, Arc<Link>>>,
    servers: Mutex<HashMap<String, Arc<Server>>>,
    /// What the operator typed, by login name, so that a hundred hosts ask once.
    sudo_passwords: tokio::sync::Mutex<HashMap<String, String>>,
    leases: primitives::Leases,
}

impl Ssh {
    pub fn new(env: &Env, net: &Arc<Net>) -> Arc<Self> {
        Arc::new(Self {
            env: env.clone(),
            net: net.clone(),
            config: OnceLock::new(),
            keyring: Keyring::default(),
            links: Mutex::default(),
            servers: Mutex::default(),
            sudo_passwords: tokio::sync::Mutex::default(),
            leases: primitives::Leases::default(),
        })
    }

    /// Connects to `address` from the host.
    pub async fn open_tunnel(
        self: &Arc<Self>,
        call: &Call,
        host: &Host,
        address: &str,
        port: u16,
    ) -> Result<Tunnel> {
        let remote = self.remote(call, host)?;
        remote.tunnel(address, port).await?.map_err(|cause| {
            Error::unreachable(format!("cannot reach {address} port {port} from {host}: {cause}"))
        })
    }

    /// Has a server trusted by its recorded key, whatever its address, and gives its host map.
    pub fn register_server(&self, server: CloudServer) -> HostSpec {
        let spec = HostSpec {
            name: Some(server.name.clone()),
            user: Some("root".to_owned()),
            port: Some(host::DEFAULT_PORT),
            server: Some(server.id.clone()),
            ..HostSpec::new(&server.address)
        };
        let mut servers = self.servers.lock();
        match servers.get(&server.id) {
            Some(known) => known.update(server),
            None => drop(servers.insert(server.id.clone(), Arc::new(Server::new(server)))),
        }
        spec
    }

    /// Gives a server that was just restarted the time to boot at its next login.
    pub fn expect_boot(&self, id: &str) {
        self.servers.lock().get(id).inspect(|server| server.expect_boot());
    }

    /// Lets go of a server that is about to be deleted, and of any lease on it.
    pub fn forget_server(&self, id: &str) {
        if let Some(server) = self.servers.lock().remove(id) {
            server.forget();
        }
        self.links.lock().retain(|target, _| target.server.as_deref() != Some(id));
    }

    fn remote(self: &Arc<Self>, call: &Call, host: &Host) -> Result<Remote> {
        let config = self.config.get_or_init(|| Config::load(&self.env)).as_ref().map_err(Clone::clone)?;
        let target = Target::resolve(host, config, &self.env)?;
        Ok(Remote::new(self, call, self.link(call, target)?))
    }

    fn link(&self, call: &Call, target: Target) -> Result<Arc<Link>> {
        target.passphrase.iter().chain(&target.sudo_password).for_each(|secret| call.redactor().add(secret));
        let jump = target.jump.as_ref().map(|jump| self.link(call, (**jump).clone())).transpose()?;
        let server = target.server.as_ref().map(|id| {
            self.servers.lock().get(id).cloned().ok_or_else(|| {
                Error::invalid(format!("{} is not a server that this run knows", target.name))
                    .remedy("look it up with get_server, and pass the result")
            })
        });
        let server = server.transpose()?;
        let mut links = self.links.lock();
        Ok(links.entry(target).or_insert_with_key(|target| Link::new(target.clone(), jump, server)).clone())
    }
}
