//! A machine's SSH server.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use russh::keys::PublicKey;
use russh::server::{
    Auth, ChannelOpenHandle, Config, Handler, Msg, PublicKeyOffer, Session, VerifiedPublicKey,
};
use russh::{Channel, ChannelId, ChannelMsg, ChannelOpenFailure, ChannelReadHalf, ChannelWriteHalf};
use russh::{MethodKind, MethodSet, SshId};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::session::{self, Client};
use super::{MachineId, get, get_mut};
use crate::door::{self, Origin, Stream};
use crate::gate::Stopped;
use crate::log::{Operation, Service};
use crate::{Delay, Sim};

const MAX_AUTH_TRIES: usize = 6;
const MAX_SESSIONS: usize = 10;
/// TCP, the banners, the key exchange and authentication.
const HANDSHAKE_ROUND_TRIPS: usize = 4;

/// Serves one connection until it ends or the machine goes down.
pub async fn serve_ssh(sim: Sim, id: MachineId, stream: Stream) {
    let Some((keys, closing)) =
        sim.read(|world| get(world, id).map(|it| (it.host_keys(), it.uptime.child_token())))
    else {
        return;
    };
    let mut config = Config::default();
    config.server_id = SshId::Standard("SSH-2.0-OpenSSH_9.6p1 khost-sim".into());
    config.methods = MethodSet::from(&[MethodKind::PublicKey][..]);
    config.keys = keys;
    config.auth_rejection_time = Duration::ZERO;
    config.inactivity_timeout = None;
    let sessions = Arc::new(Semaphore::new(MAX_SESSIONS));
    let connection = Connection {
        sim: sim.clone(),
        id,
        user: String::new(),
        refused_keys: 0,
        sessions,
        closing: closing.clone(),
    };
    let serve = async {
        for _ in 0..HANDSHAKE_ROUND_TRIPS {
            sim.pause(Delay::SshRoundTrip).await;
        }
        russh::server::start_stream(Arc::new(config), stream, connection).await?.1.await
    };
    // However the connection ended, the client learns of it from the closed stream.
    let _ = closing.run_until_cancelled(serve).await;
    closing.cancel();
}

#[derive(Clone)]
struct Connection {
    sim: Sim,
    id: MachineId,
    user: String,
    refused_keys: usize,
    sessions: Arc<Semaphore>,
    closing: CancellationToken,
}

impl Connection {
    /// A host of the user's own admits anyone, since a rehearsal may have no real key at hand.
    fn admits(&self, user: &str, key: Option<&PublicKey>) -> bool {
        let authorized = |it: &super::Machine| it.assumed || key.is_some_and(|key| it.authorizes(user, key));
        self.sim.read(|world| get(world, self.id).is_some_and(authorized))
    }

    fn authenticate(&mut self, user: &str, key: Option<&PublicKey>) -> Result<Auth, russh::Error> {
        if self.admits(user, key) {
            self.user = user.into();
            return Ok(Auth::Accept);
        }
        self.refused_keys += usize::from(key.is_some());
        if self.refused_keys >= MAX_AUTH_TRIES {
            return Err(russh::Error::Disconnect);
        }
        let proceed_with_methods = Some(MethodSet::from(&[MethodKind::PublicKey][..]));
        Ok(Auth::Reject { proceed_with_methods, partial_success: false })
    }

    /// A command outlives its connection, as one without a terminal does.
    async fn serve_session(self, channel: Channel<Msg>, slot: OwnedSemaphorePermit) {
        let (mut input, output) = channel.split();
        let command = loop {
            match input.wait().await {
                Some(ChannelMsg::Exec { command, .. }) => {
                    break String::from_utf8_lossy(&command).into_owned();
                }
                Some(ChannelMsg::RequestShell { .. }) => break "sh".into(),
                Some(ChannelMsg::Close) | None => return,
                Some(_) => {}
            }
        };
        let client = ChannelClient { input: Mutex::new(Some(input)), output };
        let Some(status) = session::execute(&self.sim, self.id, &self.user, &command, &client).await else {
            return self.closing.cancel();
        };
        drop((client.input, slot));
        // A client that has gone needs no answer.
        let _ = client.output.exit_status(status.into()).await;
        let _ = client.output.eof().await;
        let _ = client.output.close().await;
    }

    async fn serve_tunnel(
        self,
        channel: Channel<Msg>,
        host: String,
        port: u16,
        reply: ManuallyDrop<ChannelOpenHandle>,
    ) {
        let name = self.sim.read(|world| get(world, self.id).map(|it| it.name.clone())).unwrap_or_default();
        let operation =
            Operation::new(Service::Ssh, "direct-tcpip", format!("{host}:{port}"), false).on(name);
        let opened = async {
            let pass = self.sim.enter(operation).await?;
            let stream = door::connect(&self.sim, Origin::Machine(self.id), &host, port).await.ok();
            pass.leave(stream.is_none().into()).await.map(|()| stream)
        };
        match opened.await {
            Ok(Some(mut stream)) => {
                ManuallyDrop::into_inner(reply).accept().await;
                let _ = tokio::io::copy_bidirectional(&mut channel.into_stream(), &mut stream).await;
            }
            Ok(None) | Err(Stopped::Failed(_)) => {
                ManuallyDrop::into_inner(reply).reject(ChannelOpenFailure::ConnectFailed).await
            }
            Err(Stopped::Dropped) => self.closing.cancel(),
        }
    }
}

impl Handler for Connection {
    type Error = russh::Error;

    async fn auth_none(&mut self, user: &str) -> Result<Auth, Self::Error> {
        self.authenticate(user, None)
    }

    async fn auth_publickey_offered(
        &mut self,
        user: &str,
        offer: PublicKeyOffer<'_>,
    ) -> Result<Auth, Self::Error> {
        self.authenticate(user, Some(offer.public_key))
    }

    async fn auth_publickey(&mut self, user: &str, key: VerifiedPublicKey<'_>) -> Result<Auth, Self::Error> {
        self.authenticate(user, Some(key.public_key))
    }

    async fn auth_succeeded(&mut self, _session: &mut Session) -> Result<(), Self::Error> {
        self.sim.quietly(|world| get_mut(world, self.id).map(|machine| machine.add_user(&self.user, true)));
        Ok(())
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _session: &mut Session,
    ) -> Result<(), Self::Error> {
        match self.sessions.clone().try_acquire_owned() {
            Ok(slot) => {
                reply.accept().await;
                self.sim.spawn(self.clone().serve_session(channel, slot));
            }
            Err(_) => reply.reject(ChannelOpenFailure::ConnectFailed).await,
        }
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _originator_address: &str,
        _originator_port: u32,
        reply: ChannelOpenHandle,
        _session: &mut Session,
    ) -> Result<(), Self::Error> {
        // Dropped, it would say that forwarding is forbidden, which a connection that breaks does not.
        let reply = ManuallyDrop::new(reply);
        let tunnel = self.clone().serve_tunnel(channel, host.into(), port.try_into().unwrap_or(0), reply);
        self.sim.spawn(self.closing.clone().run_until_cancelled_owned(tunnel).map(drop));
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        _: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(channel)
    }

    async fn shell_request(&mut self, channel: ChannelId, session: &mut Session) -> Result<(), Self::Error> {
        session.channel_success(channel)
    }

    async fn subsystem_request(
        &mut self,
        channel: ChannelId,
        _: &str,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_failure(channel)
    }

    async fn pty_request(
        &mut self,
        channel: ChannelId,
        _term: &str,
        _columns: u32,
        _rows: u32,
        _width: u32,
        _height: u32,
        _modes: &[(russh::Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_failure(channel)
    }
}

struct ChannelClient {
    /// Gone once the input has ended.
    input: Mutex<Option<ChannelReadHalf>>,
    output: ChannelWriteHalf<Msg>,
}

#[async_trait]
impl Client for ChannelClient {
    async fn receive(&self) -> Option<Bytes> {
        let mut input = self.input.lock().await;
        loop {
            match input.as_mut()?.wait().await {
                Some(ChannelMsg::Data { data }) => return Some(data),
                Some(ChannelMsg::Eof | ChannelMsg::Close) | None => *input = None,
                Some(_) => {}
            }
        }
    }

    async fn send(&self, to_stderr: bool, bytes: &[u8]) {
        let _ = match to_stderr {
            true => self.output.extended_data_bytes(1, bytes.to_vec()).await,
            false => self.output.data_bytes(bytes.to_vec()).await,
        };
    }
}
