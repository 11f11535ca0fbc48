//! The gate that every operation of every service passes: it logs, waits out the round trip and applies faults.

use crate::Sim;
use crate::faults::{self, Effect, Failure};
use crate::log::Operation;

/// The topic that is signalled when a fault holds an operation.
const HELD: &str = "held";

/// Why an operation must not go on.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Stopped {
    /// Answer with this error, in the service's own way.
    #[error("injected failure with status {}", .0.status)]
    Failed(Failure),
    /// Close the connection without a word.
    #[error("injected loss of the connection")]
    Dropped,
}

/// An operation between [`Sim::enter`] and [`Pass::leave`].
#[must_use = "call `leave` before replying, or faults that follow the effect are skipped"]
pub struct Pass {
    sim: Sim,
    log_index: usize,
    effect: Option<Effect>,
}

impl Sim {
    /// Call before an operation takes effect. Never returns if a fault holds the operation.
    pub async fn enter(&self, operation: Operation) -> Result<Pass, Stopped> {
        self.pause(operation.service.round_trip()).await;
        let log_index = self.quietly(|world| {
            world.log.push(operation);
            world.log.len() - 1
        });
        let mut pass = Pass { sim: self.clone(), log_index, effect: None };
        pass.meet_faults(false).await?;
        Ok(pass)
    }

    /// Waits until a fault holds an operation, and gives each held operation once.
    pub(crate) async fn held(&self) -> Operation {
        self.wait_on(HELD, |world| world.held.pop_front()).await
    }

    pub(crate) fn clear_faults(&self) {
        self.quietly(|world| {
            world.options.faults.clear();
            world.held.clear();
        });
    }
}

impl Pass {
    /// For an operation that entered as a read: call just before its first change to the world.
    pub async fn become_write(&mut self) -> Result<(), Stopped> {
        let was_write =
            self.sim.quietly(|world| std::mem::replace(&mut world.log[self.log_index].write, true));
        if was_write { Ok(()) } else { self.meet_faults(true).await }
    }

    /// Call after the effect and before replying, with the HTTP or exit status. Fails only with
    /// [`Stopped::Dropped`], and never returns if a fault holds the reply.
    pub async fn leave(self, status: u16) -> Result<(), Stopped> {
        self.record(status);
        match self.effect {
            Some(Effect::LoseReply) => Err(Stopped::Dropped),
            Some(Effect::HoldAfter) => self.hold().await,
            _ => Ok(()),
        }
    }

    pub(crate) fn effect(&self) -> Option<&Effect> {
        self.effect.as_ref()
    }

    fn record(&self, status: u16) {
        self.sim.quietly(|world| world.log[self.log_index].status = Some(status));
    }

    async fn meet_faults(&mut self, only_those_for_writes: bool) -> Result<(), Stopped> {
        let struck = self.sim.quietly(|world| {
            let operation = &mut world.log[self.log_index];
            let faults = world.options.faults.iter_mut();
            let fault =
                faults::strike(faults.filter(|it| it.writes_only() || !only_those_for_writes), operation)?;
            operation.fault = Some(fault.to_string());
            Some(fault.effect.clone())
        });
        match struck {
            None => {}
            Some(Effect::Fail(failure)) => {
                self.record(failure.status);
                return Err(Stopped::Failed(failure));
            }
            Some(Effect::Drop) => return Err(Stopped::Dropped),
            Some(Effect::HoldBefore) => return self.hold().await,
            Some(Effect::Slow(length)) => tokio::time::sleep(length).await,
            later => self.effect = later,
        }
        Ok(())
    }

    async fn hold(&self) -> Result<(), Stopped> {
        self.sim.quietly(|world| {
            world.held.push_back(world.log[self.log_index].clone());
            world.signal(HELD);
        });
        std::future::pending().await
    }
}
