//! The control port: on each connection, one line of JSON each way.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::Env;

/// Kept in the world's directory, so that only its owner can control the simulator.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    pub port: u16,
    pub secret: String,
    pub process: u32,
}

impl Contact {
    pub fn file(directory: &Path) -> PathBuf {
        directory.join("control.json")
    }
}

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub secret: String,
    pub request: Request,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Ping,
    /// Answered with a [`Welcome`]. The lease lasts until the client closes its side of the connection.
    Lease,
    Show,
    Reset,
    Inject(String),
    ClearFaults,
    Held,
    Remarks(Marks),
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub env: Env,
    pub marks: Marks,
}

/// How far the world's notes had got when a client attached.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Marks {
    pub assumptions: usize,
    pub not_simulated: usize,
}

/// What a run should tell its user about the simulation.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Remarks {
    pub assumptions: Vec<String>,
    pub not_simulated: Vec<String>,
}

pub async fn send(stream: &mut TcpStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line).await
}

pub async fn receive<T: DeserializeOwned>(stream: &mut TcpStream, longest: u64) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(stream.take(longest)).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}

/// Waits until the other side closes the connection.
pub async fn closed(stream: &mut TcpStream) {
    tokio::io::copy(stream, &mut tokio::io::sink()).await.ok();
}
