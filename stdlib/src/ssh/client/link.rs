//! A host's one connection, made again when it is lost.

use std::sync::Arc;
use std::time::Duration;

use khost_host::{Call, Seconds};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep};

use super::login::Login;
use super::{Connection, Obstacle, Pin, Setback, Target};
use crate::ssh::remote::Privilege;
use crate::ssh::{Server, Ssh};

const DIAL_TIMEOUT: Seconds = Seconds::new(15);
/// The system resends an unanswered dial ever more slowly, so a fresh one finds a booting server sooner.
const BRIEF_DIAL_TIMEOUT: Seconds = Seconds::new(3);
/// Milliseconds, enough for sshd to restart or to get over a crowd of logins.
const PAUSES: [u64; 5] = [20, 100, 300, 600, 1200];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// The host should be up.
    Usual,
    /// One short try, by a caller that is waiting for a boot.
    Glance,
}

/// Of a login. A failure comes with its time.
type Outcome = Result<Arc<Connection>, (Instant, Setback)>;

pub struct Link {
    pub target: Target,
    pub jump: Option<Arc<Link>>,
    pub server: Option<Arc<Server>>,
    pub privilege: OnceCell<Privilege>,
    /// What sudo has rejected here.
    pub wrong_passwords: parking_lot::Mutex<Vec<String>>,
    latest: Mutex<Option<Outcome>>,
}

impl Link {
    pub fn new(target: Target, jump: Option<Arc<Link>>, server: Option<Arc<Server>>) -> Arc<Self> {
        Arc::new(Self {
            target,
            jump,
            server,
            privilege: OnceCell::new(),
            wrong_passwords: parking_lot::Mutex::default(),
            latest: Mutex::default(),
        })
    }

    pub async fn connection(
        &self,
        ssh: &Arc<Ssh>,
        call: &Call,
        patience: Patience,
    ) -> Result<Arc<Connection>, Setback> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some(Ok(connection)) if connection.is_open() => return Ok(connection.clone()),
            // Those who queued behind a failed login share its answer.
            Some(Err((failed, setback))) if *failed > asked => return Err(setback.clone()),
            _ => {}
        }
        let pin = self.server.as_ref().map(|server| server.pin());
        let outcome = self.log_in(ssh, call, pin, patience).await;
        *latest = Some(outcome.clone().map_err(|setback| (Instant::now(), setback)));
        outcome
    }

    /// Replaces the connection with one on which the server has proved that it holds this key.
    pub async fn reconnect(&self, ssh: &Arc<Ssh>, call: &Call, pin: Pin) -> Result<(), Setback> {
        let mut latest = self.latest.lock().await;
        *latest = Some(Ok(self.log_in(ssh, call, Some(pin), Patience::Usual).await?));
        Ok(())
    }

    async fn log_in(
        &self,
        ssh: &Arc<Ssh>,
        call: &Call,
        pin: Option<Pin>,
        patience: Patience,
    ) -> Result<Arc<Connection>, Setback> {
        let dial_timeout = self.target.connect_timeout.unwrap_or(DIAL_TIMEOUT);
        let (dial_timeout, pauses) = match patience {
            Patience::Usual => (dial_timeout, &PAUSES[..]),
            Patience::Glance => (dial_timeout.min(BRIEF_DIAL_TIMEOUT), &[][..]),
        };
        let login = Login { ssh, call, link: self, pin, dial_timeout };
        let mut pauses = pauses.iter();
        loop {
            match (login.run().await, pauses.next()) {
                (Err(Setback { obstacle: Obstacle::Rebuffed, .. }), Some(pause)) => {
                    sleep(Duration::from_millis(pause + fastrand::u64(0..=pause / 2))).await;
                }
                (outcome, _) => return outcome.map(Connection::new),
            }
        }
    }
}
