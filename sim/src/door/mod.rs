//! The way in: a SOCKS5 proxy, and the routing that it shares with SSH tunnels. Nothing is ever sent on to
//! the real network.

pub(crate) mod socks;

use std::net::IpAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::machine::{self, MachineId};
use crate::{Sim, World, cluster, hetzner, talos, web};

const SSH_PORT: u16 = 22;
/// How long Linux goes on sending SYN packets.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(127);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// One end of a connection.
pub type Stream = Box<dyn Duplex>;

/// Who opens a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Operator,
    Machine(MachineId),
}

/// What answers a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The port is the machine's own, which a load balancer may have changed.
    Machine {
        id: MachineId,
        port: u16,
    },
    Web {
        host: String,
        port: u16,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreachable {
    #[error("Connection timed out")]
    Dropped,
    #[error("Connection refused")]
    Refused,
    #[error("No route to host")]
    NoRoute,
}

/// A connection that has reached a machine.
pub(crate) fn arrive(world: &World, id: MachineId, port: u16) -> Result<Destination, Unreachable> {
    machine::listening(world, id, port)
        .then_some(Destination::Machine { id, port })
        .ok_or(Unreachable::Refused)
}

/// `None` for a host that the world knows nothing of.
fn route(world: &World, from: Origin, host: &str, port: u16) -> Option<Result<Destination, Unreachable>> {
    let address = host.parse::<IpAddr>().ok();
    if let Some(id) = machine::assumed(world, host) {
        return Some(arrive(world, id, port));
    }
    if let Some(IpAddr::V4(address)) = address
        && let Some(route) = cluster::harvester::route(world, address, port)
            .or_else(|| hetzner::route(world, from, address, port))
    {
        return Some(route);
    }
    (host == "localhost" || address.is_some_and(|address| address.is_loopback())).then(|| match from {
        Origin::Machine(id) => arrive(world, id, port),
        Origin::Operator => Err(Unreachable::Refused),
    })
}

/// What a connection would reach, with no side effect.
pub fn reachable(world: &World, from: Origin, host: &str, port: u16) -> Result<Destination, Unreachable> {
    route(world, from, host, port).unwrap_or_else(|| {
        hetzner::internet_source(world, from, None, port)?;
        web::PORTS
            .contains(&port)
            .then(|| Destination::Web { host: host.into(), port })
            .ok_or(Unreachable::NoRoute)
    })
}

/// Finds what answers. Dropped packets are sent again, so a wait ends when a firewall opens or a server starts.
async fn dial(sim: &Sim, from: Origin, host: &str, port: u16) -> Result<Destination, Unreachable> {
    let attempts = async {
        loop {
            let (found, scale) = sim.quietly(|world| {
                if port == SSH_PORT && route(world, from, host, port).is_none() {
                    machine::assume(world, host);
                    world.advance(world.now);
                }
                (reachable(world, from, host, port), world.options.latency.scale())
            });
            if found != Err(Unreachable::Dropped) {
                return found;
            }
            tokio::time::sleep(Duration::from_secs(1).mul_f64(scale)).await;
        }
    };
    tokio::time::timeout(CONNECT_TIMEOUT, attempts).await.unwrap_or(Err(Unreachable::Dropped))
}

fn hand_over(sim: &Sim, from: Origin, to: Destination, stream: Stream) {
    match to {
        Destination::Machine { id, port: SSH_PORT } => sim.spawn(machine::serve_ssh(sim.clone(), id, stream)),
        Destination::Machine { id, port: talos::PORT } => sim.spawn(talos::serve(sim.clone(), id, stream)),
        Destination::Machine { id, .. } => sim.spawn(cluster::serve_api(sim.clone(), id, stream)),
        Destination::Web { host, port } => sim.spawn(web::serve(sim.clone(), from, host, port, stream)),
    }
}

/// Opens a connection. One whose packets are dropped hangs, as it would on a real network.
pub async fn connect(sim: &Sim, from: Origin, host: &str, port: u16) -> Result<Stream, Unreachable> {
    let destination = dial(sim, from, host, port).await?;
    let (near, far) = tokio::io::duplex(64 * 1024);
    hand_over(sim, from, destination, Box::new(far));
    Ok(Box::new(near))
}
