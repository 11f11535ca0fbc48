//! From a host's name to a verified, authenticated connection.

mod config;
mod connection;
mod keys;
mod known_hosts;
mod link;
mod login;
mod pattern;
mod target;
mod trust;

pub use connection::Tunnel;
pub use keys::deployment_public_key;

pub(super) use self::config::Config;
pub(super) use self::connection::{Broken, Connection, Input, Piece};
pub(super) use self::keys::{Keyring, deployment_key, generate_key};
pub(super) use self::link::{Link, Patience};
pub(super) use self::login::{Obstacle, Setback};
pub(super) use self::target::Target;
pub(super) use self::trust::{Pin, label_of};
