//! The distance between a client and its servers.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use khost_sim::Latency;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

const ONE_WAY: Duration = Duration::from_millis(15);
const CHUNK: usize = 256 << 10;
/// So many that the relay never limits what is in flight.
const CHUNKS_IN_FLIGHT: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Loopback,
    Distant,
}

impl fmt::Display for Line {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.pick("loopback", "30 ms"))
    }
}

impl Line {
    pub fn pick<T>(self, loopback: T, distant: T) -> T {
        if self == Self::Loopback { loopback } else { distant }
    }

    /// The realistic profile has 30 ms to each node already, and more to Hetzner's API and the web.
    pub fn realistic(self) -> Latency {
        self.pick(round_trips("realistic", 0), "realistic".parse().unwrap())
    }

    /// A world in which nothing but round trips takes time.
    pub fn instant(self) -> Latency {
        round_trips("none", self.pick(0, 2 * ONE_WAY.as_millis()))
    }

    /// The address at which a real server is this far away.
    pub async fn to(self, server: SocketAddr) -> SocketAddr {
        if self == Self::Loopback {
            return server;
        }
        let listener = TcpListener::bind((server.ip(), 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server));
            }
        });
        address
    }
}

fn round_trips(profile: &str, milliseconds: u128) -> Latency {
    let trips =
        ["api", "ssh", "kube", "web"].map(|service| format!(",{service}_round_trip={milliseconds}ms"));
    format!("{profile}{}", trips.concat()).parse().unwrap()
}

async fn relay(client: TcpStream, server: SocketAddr) {
    // For the TCP handshake, which the relay's own end has answered at once.
    sleep(2 * ONE_WAY).await;
    let server = TcpStream::connect(server).await.unwrap();
    let [(from_client, to_client), (from_server, to_server)] = [client, server].map(|stream| {
        stream.set_nodelay(true).unwrap();
        stream.into_split()
    });
    tokio::join!(delay(from_client, to_server), delay(from_server, to_client));
}

async fn delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
    let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let read = async move {
        let mut buffer = vec![0; CHUNK];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            if sender.send((Instant::now() + ONE_WAY, buffer[..length].to_vec())).await.is_err() {
                break;
            }
        }
    };
    let write = async move {
        while let Some((due, chunk)) = in_flight.recv().await {
            sleep_until(due).await;
            if to.write_all(&chunk).await.is_err() {
                break;
            }
        }
    };
    tokio::join!(read, write);
}
