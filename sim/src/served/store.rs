//! A world's directory. Whoever holds its lock is the only one to read or write the world.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::simulator::Ports;
use crate::{Error, Simulator, World};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved<W> {
    version: u32,
    /// Kubeconfigs hold the door's port, so it is asked for again.
    ports: Ports,
    world: W,
}

pub struct Store {
    pub directory: PathBuf,
    _lock: File,
}

impl Store {
    /// `None` while another process holds the directory.
    pub fn try_open(directory: &Path) -> Result<Option<Self>, Error> {
        let directory = std::path::absolute(directory).map_err(Error::file(directory))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).map_err(Error::file(&directory))?;
        let path = directory.join("lock");
        let lock =
            File::options().create(true).append(true).mode(0o600).open(&path).map_err(Error::file(&path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { directory, _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::File { path, cause }),
        }
    }

    fn world_file(&self) -> PathBuf {
        self.directory.join("world.json")
    }

    pub fn load(&self) -> Result<(World, Ports), Error> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }

        let path = self.world_file();
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Default::default()),
            read => read.map_err(Error::file(&path))?,
        };
        let damage = match serde_json::from_slice::<Saved<World>>(&bytes) {
            Ok(saved) if saved.version == FORMAT_VERSION => return Ok((saved.world, saved.ports)),
            read => read.err(),
        };
        let version =
            serde_json::from_slice::<Header>(&bytes).map_or(FORMAT_VERSION, |header| header.version);
        let reason = match damage {
            Some(damage) if version == FORMAT_VERSION => damage.to_string(),
            _ => format!("its format is version {version}, and this khost reads version {FORMAT_VERSION}"),
        };
        Err(Error::Unreadable { path, reason })
    }

    pub fn save(&self, simulator: &Simulator) -> Result<(), Error> {
        let (path, ports) = (self.world_file(), simulator.ports());
        let bytes = simulator
            .handle()
            .read(|world| serde_json::to_vec(&Saved { version: FORMAT_VERSION, ports, world }));
        write_private(&path, &bytes.map_err(io::Error::from).map_err(Error::file(&path))?)
    }

    pub fn erase(&self) -> Result<(), Error> {
        let path = self.world_file();
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::File { path, cause }),
            _ => Ok(()),
        }
    }
}

/// Replaces `path` atomically with a file that only its owner can read.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let write = || {
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(Error::file(path))
}
