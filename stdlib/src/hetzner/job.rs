//! Observe, compare, act: how one resource is brought to what a script asks for.

use std::collections::HashMap;
use std::sync::Arc;

use hcloud::models::ChangeServerProtectionRequest;
use khost_host::{Change, Error, Permit, Result, Value, unknown};
use serde::Serialize;
use tokio::sync::OwnedMutexGuard;

use super::api::{ATTEMPTS, Action, Class, Failure, Request, back_off, decode};
use super::labels::{self, Labels};
use super::project::{Foreseen, Session};
use super::resource::{Described, Live, Resource};
use super::servers::Server;
use super::shelf::Age;

/// One write that removes one difference.
pub struct Step<T> {
    /// The difference, as a plan shows it.
    what: &'static str,
    request: Request,
    /// Does to the listed resource what the write does, when that is simple enough to save a listing.
    effect: Option<fn(&mut Live<T>)>,
}

impl<T> Step<T> {
    pub fn new(what: &'static str, request: Request) -> Self {
        Self { what, request, effect: None }
    }

    pub fn with_effect(self, effect: fn(&mut Live<T>)) -> Self {
        Self { effect: Some(effect), ..self }
    }
}

/// What every `create_` primitive is given.
pub struct Wanted<'a> {
    pub name: &'a str,
    pub labels: &'a Labels,
    /// `None` leaves the protection as it is.
    pub protect: Option<bool>,
}

pub struct Job<'a, T> {
    session: &'a Session<'a>,
    wanted: Wanted<'a>,
    /// `None` until it is created, which a plan never does.
    pub live: Option<Arc<Live<T>>>,
    /// The labels that it gets when it is created.
    pub new_labels: Labels,
    /// Set once the change is recorded, to the permit that a real run gets for it.
    recorded: Option<Option<Permit>>,
    _lock: OwnedMutexGuard<()>,
}

impl<'a, T: Resource> Job<'a, T> {
    /// Reports `problems` with the arguments together with its own, and finds the resource.
    pub async fn begin(
        session: &'a Session<'a>,
        wanted: Wanted<'a>,
        mut problems: Vec<String>,
    ) -> Result<Self> {
        let (name, call) = (wanted.name, session.call);
        if unknown::in_text(name) {
            return Err(Error::deferred(format!("create_{}", T::KIND)));
        }
        if name.is_empty() || name.len() > 128 || name.trim() != name || name.contains(char::is_control) {
            problems
                .push("name: must be 1 to 128 characters on one line, with no space at either end".into());
        }
        problems.extend(labels::problems("labels", wanted.labels));
        Error::unless_empty(&format!("{} {name}", T::KIND), &problems)?;
        call.declare(T::KIND, name);

        let _lock = session.lock(T::KIND, name).await;
        let mut live = session.own::<T>(name, Age::Working).await?;
        live.take_if(|_| session.foreseen(T::KIND, name).is_some());
        if let Some(busy) = live.as_ref().filter(|live| live.is_busy() && !call.planning()) {
            call.status("waiting for Hetzner to finish earlier work on it");
            live = session.settle(busy).await?;
        }
        let new_labels = labels::combined(&call.deployment().await?.labels(), wanted.labels);
        Ok(Self { session, wanted, live, new_labels, recorded: None, _lock })
    }

    /// Records the change, once for the whole job.
    async fn permit(&mut self, change: Change) -> Result<Option<Permit>> {
        if self.recorded.is_none() {
            self.recorded = Some(self.session.call.permit(change).await?);
        }
        Ok(self.recorded.flatten())
    }

    /// Records the creation. A plan gets `None`, and lists it once however often it is asked for.
    pub async fn permit_creation(&mut self, detail: Option<String>) -> Result<Option<Permit>> {
        let name = self.wanted.name;
        if self.session.foreseen(T::KIND, name) == Some(Foreseen::Created) {
            return Ok(None);
        }
        let permit = self.permit(Change { detail, ..Change::create(T::KIND, name) }).await?;
        if permit.is_none() {
            self.session.foresee(T::KIND, name, Foreseen::Created);
        }
        Ok(permit)
    }

    /// `new_labels` as request models take them.
    pub fn label_field(&self) -> Option<HashMap<String, String>> {
        Some(self.new_labels.clone().into_iter().collect())
    }

    /// Creates it from this body, and waits until it is ready.
    pub async fn create(&mut self, body: impl Serialize) -> Result<()> {
        let Some(permit) = self.permit_creation(None).await? else { return Ok(()) };
        if self.order(permit, body).await? {
            self.reload().await?;
        }
        Ok(())
    }

    /// Sends the create and waits for its actions. Says whether `live` predates work of theirs.
    pub async fn order(&mut self, permit: Permit, body: impl Serialize) -> Result<bool, Failure> {
        let (session, request) = (self.session, Request::post(T::path(), body));
        let mut attempt = 0;
        let mut reply = loop {
            let failure = match session.api.write(permit, &request).await {
                Ok(reply) => break reply,
                Err(failure) if failure.class == Class::Uncertain || failure.is("uniqueness_error") => {
                    failure
                }
                Err(failure) => return Err(failure),
            };
            // The create may have gone through. Sending it again unseen could get the account blocked.
            back_off(attempt).await;
            if let Some(made) = session.fetch::<T>(self.wanted.name).await? {
                self.live = if made.is_busy() { session.settle(&made).await? } else { Some(made) };
                return self.live.as_ref().map(|_| false).ok_or(failure);
            }
            attempt += 1;
            if attempt == ATTEMPTS || failure.class != Class::Uncertain {
                return Err(failure);
            }
        };
        let actions = Action::all_in(&reply)?;
        let stale = !actions.is_empty();
        self.live = Some(session.keep(decode(reply.get_mut(T::KIND).map(Value::take).unwrap_or_default())?));
        if let Err(failure) = session.api.wait(actions).await {
            self.live = session.fetch(self.wanted.name).await?;
            return Err(failure);
        }
        Ok(stale)
    }

    /// Looks again, through a listing that other jobs share.
    pub async fn reload(&mut self) -> Result<()> {
        let name = self.wanted.name;
        self.live = self.session.owned::<T>(Age::now()).await?.get(name);
        // A deletion between two pages can hide a resource from a listing.
        if self.live.is_none() {
            self.live = Some(self.session.fetch(name).await?.ok_or_else(|| self.vanished())?);
        }
        Ok(())
    }

    /// Notes what is known to have happened to it, in place of looking again.
    pub fn amend(&mut self, change: impl FnOnce(&mut Live<T>)) {
        if let Some(mut live) = self.live.as_deref().cloned() {
            change(&mut live);
            self.live = Some(self.session.keep(live));
        }
    }

    fn vanished(&self) -> Error {
        Error::failed(format!("{} {} was deleted while khost worked on it", T::KIND, self.wanted.name))
            .remedy("run the same command again to make it anew")
    }

    fn protection_step(&self, live: &Live<T>) -> Option<Step<T>> {
        let protect = self.wanted.protect.filter(|protect| *protect != live.protection.delete)?;
        // Other kinds take the same body without `rebuild`.
        let rebuild = (T::KIND == Server::KIND).then_some(protect);
        let body = ChangeServerProtectionRequest { delete: Some(protect), rebuild };
        let step = Step::new("protection", live.action("change_protection", body));
        Some(step.with_effect(|live| live.protection.delete = !live.protection.delete))
    }

    /// Removes the differences that `compare` finds, and those in labels and protection.
    ///
    /// After a failed write it looks and compares again: the write may have worked all the same, or a killed
    /// run may have made it already.
    pub async fn converge(&mut self, compare: impl Fn(&Live<T>) -> Result<Vec<Step<T>>>) -> Result<()> {
        let mut failed: Option<(Request, Failure)> = None;
        for attempt in 0.. {
            let Some(live) = self.live.clone() else { break };
            let mut steps = compare(&live)?;
            steps.extend(self.protection_step(&live));
            if let Some((request, failure)) = failed.take() {
                let repeats = steps.iter().any(|step| step.request == request);
                if attempt == ATTEMPTS || repeats && failure.class != Class::Uncertain {
                    return Err(Error::from(failure).context(format!("{} {}", T::KIND, live.name)));
                }
            }
            let labels = labels::combined(&live.labels, self.wanted.labels);
            let mut what: Vec<&str> = steps.iter().map(|step| step.what).collect();
            what.extend((labels != live.labels).then_some("labels"));
            what.dedup();
            if what.is_empty() {
                break;
            }
            let change = Change::update(T::KIND, &live.name).detail(what.join(", "));
            let Some(permit) = self.permit(change).await? else { break };
            if labels != live.labels {
                self.live = Some(self.session.relabel(permit, &live, labels).await?);
            }
            failed = self.take_steps(permit, steps).await?;
            if failed.is_none() {
                break;
            }
            back_off(attempt).await;
            self.live = Some(self.session.settle(&live).await?.ok_or_else(|| self.vanished())?);
        }
        Ok(())
    }

    /// Stops at the first step that fails, and returns it.
    async fn take_steps(
        &mut self,
        permit: Permit,
        steps: Vec<Step<T>>,
    ) -> Result<Option<(Request, Failure)>> {
        let stale = steps.iter().any(|step| step.effect.is_none());
        for Step { what, request, effect } in steps {
            self.session.call.status(what);
            if let Err(failure) = self.session.api.perform(permit, &request).await {
                return Ok(Some((request, failure)));
            }
            effect.into_iter().for_each(|effect| self.amend(effect));
        }
        if stale {
            self.reload().await?;
        }
        Ok(None)
    }

    /// The result. `planned` stands in for what a plan has not created.
    pub fn finish(self, planned: impl FnOnce() -> T::Details) -> Described<T::Details> {
        let (Wanted { name, labels, protect }, changed) = (self.wanted, self.recorded.is_some());
        let mut result = match &self.live {
            Some(live) => live.describe(&self.session.project, changed),
            None => Described {
                name: name.to_owned(),
                id: khost_host::Planned::unknown(format!("{name}.id")),
                details: planned(),
                protected: false,
                labels: self.new_labels,
                changed,
            },
        };
        result.labels = labels::combined(&result.labels, labels);
        result.protected = protect.unwrap_or(result.protected);
        result
    }
}

/// Refuses differences that only a new resource can remove.
pub fn refuse_replacement<T: Resource>(live: &Live<T>, differences: &[String]) -> Result<()> {
    if differences.is_empty() {
        return Ok(());
    }
    let (kind, name) = (T::KIND, &live.name);
    Err(Error::refused(format!("{kind} {name} would have to be replaced: {}", differences.join("; ")))
        .remedy(format!("undo the change, or remove it first with delete_{kind}")))
}

/// Words a difference, if there is one.
pub fn difference<V: PartialEq + std::fmt::Display + ?Sized>(
    key: &str,
    live: &V,
    wanted: &V,
) -> Option<String> {
    (live != wanted).then(|| format!("{key} is {live}, and the script asks for {wanted}"))
}
