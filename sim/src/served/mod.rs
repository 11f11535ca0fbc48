//! A world that lives in a directory, and is served by a process of its own so that killing khost loses nothing.

mod client;
mod protocol;
mod server;
pub(crate) mod store;

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;

pub use client::{Client, attach, attach_or_start};
pub use protocol::Remarks;
pub use server::{Lifetime, serve};

use crate::world::wall_clock;
use crate::{Error, simulator};
use protocol::{Contact, Request};
use store::Store;

/// How long a server may take to start, or to save and leave.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(10);

enum Access {
    Stored(Store),
    Served(Contact),
}

/// Takes the directory or finds its server, waiting out one that is just starting or leaving.
async fn access(directory: &Path) -> Result<Access, Error> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(store) = Store::try_open(directory)? {
            return Ok(Access::Stored(store));
        }
        if let Some((contact, (), _)) = Contact::greet(directory, Request::Ping).await {
            return Ok(Access::Served(contact));
        }
        tokio::time::sleep(RETRY).await;
    }
    Err(Error::Locked(directory.into()))
}

/// Puts `request` to the server, or does the same to the stored world.
async fn either_way<T>(
    directory: &Path,
    request: Request,
    stored: fn(Store) -> Result<T, Error>,
) -> Result<T, Error>
where
    T: serde::de::DeserializeOwned,
{
    match access(directory).await? {
        Access::Stored(store) => stored(store),
        Access::Served(contact) => match contact.ask(request).await {
            Err(lost @ Error::Disconnected(_)) => match access(directory).await? {
                Access::Stored(store) => stored(store),
                Access::Served(_) => Err(lost),
            },
            answer => answer,
        },
    }
}

/// The world in `directory`, whether it is being served or not.
pub async fn show(directory: &Path) -> Result<Value, Error> {
    either_way(directory, Request::Show, |store| {
        let (mut world, _) = store.load()?;
        world.advance(wall_clock());
        Ok(simulator::show(&world))
    })
    .await
}

/// Empties the world in `directory`, whether it is being served or not, unless a client is attached.
pub async fn reset(directory: &Path) -> Result<(), Error> {
    either_way(directory, Request::Reset, |store| store.erase()).await
}
