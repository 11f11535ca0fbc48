//! The API's connections: TLS, roles, and forwarding to other nodes.

use std::sync::Arc;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::calls;
use super::grpc::{self, Code, Status};
use super::node::{Running, addresses};
use crate::cluster::talos::Identity;
use crate::door::Stream;
use crate::gate::Stopped;
use crate::log::{Operation, Service};
use crate::machine::{self, MachineId};
use crate::{Sim, World};

const LARGEST_REQUEST: usize = 256 << 20;
/// The role, as the organisation in a certificate's subject.
const ADMIN: &[u8] = b"os:admin";

struct Connection {
    sim: Sim,
    machine: MachineId,
    /// It was made in maintenance mode, which asks for no certificate.
    is_anonymous: bool,
    is_admin: bool,
    closed: CancellationToken,
}

fn tls(world: &mut World, id: MachineId) -> Option<rustls::ServerConfig> {
    match Running::of(world, id) {
        Some(mut node) => {
            let names = node.subject_names(&node.config.machine["certSANs"]);
            node.live().signer.as_ref()?.mutual_config(names).ok()
        }
        None => Identity::new_authority("maintenance").ok()?.open_config().ok(),
    }
}

/// Serves one connection, until the client leaves or the node goes down.
pub async fn serve(sim: Sim, machine: MachineId, stream: Stream) {
    let opened = sim.quietly(|world| {
        let node = world.talos.nodes.get(&machine).filter(|node| node.answers())?;
        Some((node.live.connections.child_token(), node.config.is_none(), tls(world, machine)?))
    });
    let Some((closed, is_anonymous, tls)) = opened else { return };
    let serve = async {
        let Ok(stream) = TlsAcceptor::from(Arc::new(tls)).accept(stream).await else { return };
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let is_admin = certificate.is_some_and(|der| der.windows(ADMIN.len()).any(|bytes| bytes == ADMIN));
        let connection =
            Arc::new(Connection { sim, machine, is_anonymous, is_admin, closed: closed.clone() });
        let service = hyper::service::service_fn(move |request| connection.clone().respond(request));
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await.ok();
    };
    closed.run_until_cancelled(serve).await;
}

/// The port for talosctl, which uses no proxy for loopback. It leads to the first control plane that answers, or
/// failing that to the first node that does.
pub async fn serve_directly(sim: Sim, stream: TcpStream) {
    let first = sim.read(|world| {
        let answering = world.talos.nodes.iter().filter(|(_, node)| node.answers());
        let first =
            answering.min_by_key(|(_, node)| !node.config.as_ref().is_some_and(|it| it.is_control_plane()));
        first.map(|(id, _)| *id)
    });
    if let Some(machine) = first {
        serve(sim, machine, Box::new(stream)).await;
    }
}

impl Connection {
    async fn respond(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<Body>, Stopped> {
        let (head, body) = request.into_parts();
        let body =
            axum::body::to_bytes(Body::new(body), LARGEST_REQUEST).await.map_err(|_| Stopped::Dropped)?;
        let wanted = ["node", "nodes"].iter().flat_map(|key| head.headers.get_all(*key));
        let wanted: Vec<&str> = wanted.filter_map(|value| value.to_str().ok()).collect();
        let target = match self.sim.read(|world| self.route(world, &wanted)) {
            Ok(target) => target,
            Err(status) => return Ok(grpc::response(Err(status))),
        };
        let path = head.uri.path();
        let host =
            self.sim.read(|world| machine::get(world, target).map(|it| it.name.clone())).unwrap_or_default();
        let method = path.rsplit('/').next().unwrap_or_default();
        let operation = Operation::new(Service::Talos, method, path, calls::is_write(path, &body)).on(host);
        let outcome = async {
            let pass = self.sim.enter(operation).await?;
            let reply = self.sim.update(|world| {
                self.authorize(world)?;
                calls::answer(world, target, path, &body)
            });
            pass.leave(reply.as_ref().map_or_else(|it| it.code as u16, |_| 0)).await.map(|()| reply)
        };
        match outcome.await {
            Ok(reply) => Ok(grpc::response(reply)),
            Err(Stopped::Failed(failure)) => {
                let code = if failure.status >= 500 { Code::Unavailable } else { Code::PermissionDenied };
                Ok(grpc::response(Err(Status::new(code, "injected failure"))))
            }
            Err(dropped) => {
                self.closed.cancel();
                Err(dropped)
            }
        }
    }

    fn authorize(&self, world: &World) -> Result<(), Status> {
        let is_configured = world.talos.nodes.get(&self.machine).is_some_and(|node| node.config.is_some());
        match (self.is_anonymous, is_configured) {
            _ if self.closed.is_cancelled() => Err(Status::new(Code::Unavailable, "the node has gone down")),
            (true, true) => Err(Status::new(Code::Unavailable, "maintenance mode has ended")),
            (false, _) if !self.is_admin => Err(Status::new(Code::PermissionDenied, "not authorized")),
            _ => Ok(()),
        }
    }

    /// The node that a request is meant for.
    fn route(&self, world: &World, wanted: &[&str]) -> Result<MachineId, Status> {
        let address = match wanted {
            [address] if !self.is_anonymous => *address,
            [] | [_] => return Ok(self.machine),
            _ => return Err(Status::new(Code::Unimplemented, "a call to several nodes is not simulated")),
        };
        let holds = |id: &MachineId| addresses(world, *id).iter().any(|it| it.to_string() == address);
        if holds(&self.machine) || address.split(':').next() == Some("127.0.0.1") {
            return Ok(self.machine);
        }
        let config =
            |id: &MachineId| world.talos.nodes.get(id).filter(|node| node.answers())?.config.as_ref();
        let own = config(&self.machine).filter(|config| config.is_control_plane());
        let own = own.ok_or(Status::new(Code::PermissionDenied, "no request forwarding"))?;
        let is_peer =
            |id: &MachineId| config(id).is_some_and(|it| it.machine["ca"]["crt"] == own.machine["ca"]["crt"]);
        let found = world.talos.nodes.keys().copied().find(|id| holds(id) && is_peer(id));
        found.ok_or(Status::new(Code::Unavailable, format!("dial tcp {address}:50000: no route to host")))
    }
}
