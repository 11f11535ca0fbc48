//! The channels of one authenticated connection.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use khost_host::{Error, Result};
use parking_lot::Mutex;
use russh::client::{Handle, Msg};
use russh::{Channel, ChannelMsg, ChannelOpenFailure, ChannelReadHalf, ChannelStream, ChannelWriteHalf, Sig};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::login::Witness;

/// sshd allows ten by default. One more is kept open in advance, and one may still be closing.
const MOST_SESSIONS: usize = 8;
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// For how long a connection that has answered is taken to be alive.
const FRESH: Duration = Duration::from_millis(500);
/// Refusals in a row, with no session of ours open, after which sshd is taken at its word.
const MOST_REFUSALS: u32 = 8;

pub type Tunnel = ChannelStream<Msg>;
/// A command's standard input. An error in it stops the command before the input is complete.
pub type Input = BoxStream<'static, Result<Bytes>>;

pub enum Piece {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// Why a command has no exit status.
pub enum Broken {
    /// The host never started it.
    Unsent,
    /// The connection was lost, and the command may or may not have run.
    Lost,
    Failed(Error),
}

type Opening = JoinHandle<Result<Channel<Msg>, russh::Error>>;

pub struct Connection {
    handle: Arc<Handle<Witness>>,
    slots: Arc<Semaphore>,
    /// Opening the next session during this one saves a command one of its two round trips.
    spare: Mutex<Option<Opening>>,
    /// Set once sshd has refused a session, as one with a low `MaxSessions` does.
    crowded: AtomicBool,
    silent: AtomicBool,
    last_heard: Mutex<Instant>,
}

impl Connection {
    pub(super) fn new(handle: Handle<Witness>) -> Arc<Self> {
        Arc::new(Self {
            handle: Arc::new(handle),
            slots: Arc::new(Semaphore::new(MOST_SESSIONS)),
            spare: Mutex::default(),
            crowded: AtomicBool::new(false),
            silent: AtomicBool::new(false),
            last_heard: Mutex::new(Instant::now()),
        })
    }

    pub fn is_open(&self) -> bool {
        !self.handle.is_closed() && !self.silent.load(Ordering::Relaxed)
    }

    /// `None` when the connection turns out to be lost.
    pub async fn tunnel(&self, address: &str, port: u16) -> Option<io::Result<Tunnel>> {
        let opening = self.handle.channel_open_direct_tcpip(address, port.into(), "127.0.0.1", 0);
        let (kind, reason) = match timeout(OPEN_TIMEOUT, opening).await {
            Ok(Ok(channel)) => return Some(Ok(channel.into_stream())),
            Ok(Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::AdministrativelyProhibited))) => {
                (io::ErrorKind::PermissionDenied, "sshd forbids forwarding (AllowTcpForwarding, PermitOpen)")
            }
            Ok(Err(russh::Error::ChannelOpenFailure(_))) => {
                (io::ErrorKind::ConnectionRefused, "the connection was refused, or there is no route")
            }
            Ok(Err(_)) => return None,
            Err(_) => (io::ErrorKind::TimedOut, "the connection timed out"),
        };
        Some(Err(io::Error::new(kind, reason)))
    }

    /// With `proven`, an idle connection is tried first, so that a command which must not be repeated is
    /// not sent into one that died unnoticed.
    pub async fn session(self: &Arc<Self>, proven: bool) -> Result<Session, Broken> {
        let slot = self.slots.clone().acquire_owned().await.map_err(|_| Broken::Unsent)?;
        if proven && self.last_heard.lock().elapsed() > FRESH && self.spare.lock().is_some() {
            self.in_time(self.handle.send_ping()).await?.map_err(|_| Broken::Unsent)?;
        }
        let mut refusals = 0;
        let channel = loop {
            let opening = self.spare.lock().take().unwrap_or_else(|| self.open());
            match self.in_time(opening).await? {
                Ok(Ok(channel)) if self.is_open() => break channel,
                Ok(Err(russh::Error::ChannelOpenFailure(_))) => self.crowded.store(true, Ordering::Relaxed),
                _ => return Err(Broken::Unsent),
            }
            // Each session holds the handle, besides this connection itself.
            let is_busy = Arc::strong_count(&self.handle) > 1;
            refusals = if is_busy { (refusals + 1).min(MOST_REFUSALS / 2) } else { refusals + 1 };
            if refusals > MOST_REFUSALS {
                let error = Error::failed("sshd opens no session").remedy("check MaxSessions in sshd_config");
                return Err(Broken::Failed(error));
            }
            sleep(Duration::from_millis(2 << refusals)).await;
        };
        if !self.crowded.load(Ordering::Relaxed) {
            self.spare.lock().get_or_insert_with(|| self.open());
        }
        let (reader, writer) = channel.split();
        Ok(Session {
            reader,
            writer: Arc::new(writer),
            connection: self.clone(),
            _handle: self.handle.clone(),
            slot: Some(slot),
        })
    }

    fn open(&self) -> Opening {
        let handle = self.handle.clone();
        tokio::spawn(async move { handle.channel_open_session().await })
    }

    async fn in_time<T>(&self, answer: impl Future<Output = T>) -> Result<T, Broken> {
        timeout(OPEN_TIMEOUT, answer).await.map_err(|_| {
            self.silent.store(true, Ordering::Relaxed);
            Broken::Unsent
        })
    }
}

/// A channel for one command. Dropping it early closes the channel.
pub struct Session {
    reader: ChannelReadHalf,
    pub writer: Arc<ChannelWriteHalf<Msg>>,
    connection: Arc<Connection>,
    _handle: Arc<Handle<Witness>>,
    /// Given back once the channel is closed.
    slot: Option<OwnedSemaphorePermit>,
}

impl Session {
    /// Runs a command line, or else the login shell, and gives its exit status.
    pub async fn run(
        mut self,
        command: Option<&str>,
        mut input: Input,
        output: &mut (dyn FnMut(Piece) -> Result<()> + Send),
    ) -> Result<u32, Broken> {
        let writer = self.writer.clone();
        let request = match command {
            Some(command) => writer.exec(true, command).await,
            None => writer.request_shell(true).await,
        };
        request.map_err(|_| Broken::Unsent)?;
        // A command may end without reading its input, so only the reading side says how it went.
        let feed = async {
            while let Some(chunk) = input.next().await {
                if writer.data_bytes(chunk?).await.is_err() {
                    break;
                }
            }
            drop(writer.eof().await);
            Ok(())
        };
        tokio::select! {
            Err(error) = feed => Err(Broken::Failed(error)),
            outcome = self.collect(output) => outcome,
        }
    }

    async fn collect(&mut self, output: &mut (dyn FnMut(Piece) -> Result<()> + Send)) -> Result<u32, Broken> {
        let (mut status, mut is_whole) = (None, false);
        while let Some(message) = self.reader.wait().await {
            match message {
                ChannelMsg::Data { data } => output(Piece::Stdout(data)).map_err(Broken::Failed)?,
                ChannelMsg::ExtendedData { data, .. } => {
                    output(Piece::Stderr(data)).map_err(Broken::Failed)?
                }
                ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                ChannelMsg::ExitSignal { signal_name, .. } => status = Some(status_of(&signal_name)),
                ChannelMsg::Failure => return Err(Broken::Unsent),
                ChannelMsg::Eof => is_whole = true,
                ChannelMsg::Close => break,
                _ => {}
            }
        }
        self.slot = None;
        *self.connection.last_heard.lock() = Instant::now();
        status.filter(|_| is_whole || self.connection.is_open()).ok_or(Broken::Lost)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let (Some(slot), Ok(runtime)) = (self.slot.take(), tokio::runtime::Handle::try_current()) {
            let writer = self.writer.clone();
            runtime.spawn(async move {
                drop(writer.close().await);
                drop(slot);
            });
        }
    }
}

/// What a shell reports for a command that this signal ended.
fn status_of(signal: &Sig) -> u32 {
    128 + match signal {
        Sig::HUP => 1,
        Sig::INT => 2,
        Sig::QUIT => 3,
        Sig::ILL => 4,
        Sig::ABRT => 6,
        Sig::FPE => 8,
        Sig::KILL => 9,
        Sig::USR1 => 10,
        Sig::SEGV => 11,
        Sig::PIPE => 13,
        Sig::ALRM => 14,
        Sig::TERM => 15,
        Sig::Custom(_) => 127,
    }
}
