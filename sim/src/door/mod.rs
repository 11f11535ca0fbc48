//! The way in: a SOCKS5 proxy, and the routing that it shares with SSH tunnels.

use tokio::io::{AsyncRead, AsyncWrite};

use crate::machine::{self, MachineId};
use crate::{Sim, World, cluster};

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

/// What a connection would reach, with no side effect.
pub fn reachable(world: &World, _from: Origin, host: &str, port: u16) -> Result<Destination, Unreachable> {
    let id = machine::assumed(world, host).ok_or(Unreachable::NoRoute)?;
    machine::listening(world, id, port)
        .then_some(Destination::Machine { id, port })
        .ok_or(Unreachable::Refused)
}

/// Opens a connection. One whose packets are dropped hangs, as it would on a real network.
pub async fn connect(sim: &Sim, from: Origin, host: &str, port: u16) -> Result<Stream, Unreachable> {
    let (near, far) = tokio::io::duplex(64 * 1024);
    match sim.read(|world| reachable(world, from, host, port))? {
        Destination::Machine { id, port: 22 } => {
            sim.spawn(machine::serve_ssh(sim.clone(), id, Box::new(far)))
        }
        Destination::Machine { id, .. } => sim.spawn(cluster::serve_api(sim.clone(), id, Box::new(far))),
        Destination::Web { .. } => return Err(Unreachable::Refused),
    }
    Ok(Box::new(near))
}
