//! Why a simulator could not be started, reached or saved.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("the simulator cannot listen on 127.0.0.1: {0}")]
    Listen(io::Error),
    #[error("the simulator cannot make its certificate authority: {0}")]
    Authority(#[from] rcgen::Error),
    #[error("cannot read the simulated world in {}: {reason}; `khost sim reset` starts an empty one", path.display())]
    Unreadable { path: PathBuf, reason: String },
    #[error("the simulated world in {} is already being served; stop that simulator first", .0.display())]
    AlreadyServed(PathBuf),
    #[error("another process holds the simulated world in {} and does not answer; end it and try again", .0.display())]
    Locked(PathBuf),
    #[error("the simulator did not start: {0}")]
    DidNotStart(String),
    #[error("lost the connection to the simulator: {0}")]
    Disconnected(io::Error),
    #[error("the simulator refused: {0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }
}
