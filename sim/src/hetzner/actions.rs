//! Asynchronous actions. Bookkeeping changes when a request is accepted; machines change when its action ends.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{ApiError, Result, valid};
use super::project::{Call, Kind, ProjectId, Row, Stored};
use super::request::{Query, Reply};
use super::server_actions::Transition;
use super::{Id, load_balancers, server_actions, volumes};
use crate::faults::Effect;
use crate::world::{self, Millis, timestamp};
use crate::{Delay, World};

const MOST_IDS_IN_A_REQUEST: usize = 50;

/// What happens when an action ends.
#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    Server(Id, Transition),
    VolumeReady(Id),
    RemoveVolume(Id),
    SnapshotReady(Id),
    RemoveSnapshot(Id),
    RemoveLoadBalancer(Id),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Event {
    project: ProjectId,
    action: Option<Id>,
    locked: Vec<Id>,
    outcome: Option<Outcome>,
}

/// An action about to be started.
pub struct Job {
    command: String,
    resources: Vec<(Kind, Id)>,
    locked: Vec<Id>,
    delays: Vec<Delay>,
    on_success: Option<Outcome>,
    on_error: Option<Outcome>,
}

impl Job {
    /// A job that locks one resource.
    pub fn new(command: &str, kind: Kind, id: Id) -> Self {
        let (resources, locked, delays) = (vec![(kind, id)], vec![id], vec![Delay::Action]);
        Self { command: command.into(), resources, locked, delays, on_success: None, on_error: None }
    }

    /// Names a further resource, without locking it.
    pub fn concerning(mut self, kind: Kind, id: Id) -> Self {
        self.resources.push((kind, id));
        self
    }

    pub fn locking(mut self, kind: Kind, id: Id) -> Self {
        self.locked.push(id);
        self.concerning(kind, id)
    }

    /// It ends when all of `delays` have passed, one after the other.
    pub fn taking(self, delays: &[Delay]) -> Self {
        Self { delays: delays.into(), ..self }
    }

    pub fn then(self, outcome: Outcome) -> Self {
        Self { on_success: Some(outcome), ..self }
    }

    pub fn on_error(self, outcome: Outcome) -> Self {
        Self { on_error: Some(outcome), ..self }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Action {
    id: Id,
    command: String,
    resources: Vec<(Kind, Id)>,
    started: Millis,
    finished: Option<Millis>,
    /// The code that it ends with, if a fault struck its request.
    error: Option<String>,
}

impl Action {
    fn status(&self) -> &'static str {
        match (self.finished, &self.error) {
            (None, _) => "running",
            (Some(_), None) => "success",
            (Some(_), Some(_)) => "error",
        }
    }

    fn render(&self) -> Value {
        let resources = self.resources.iter().map(|(kind, id)| json!({ "id": id, "type": kind.singular() }));
        let error = self.finished.and(self.error.as_ref());
        json!({
            "id": self.id,
            "command": self.command,
            "status": self.status(),
            "progress": if self.finished.is_some() { 100 } else { 0 },
            "started": timestamp(self.started),
            "finished": self.finished.map(timestamp),
            "resources": resources.collect::<Value>(),
            "error": error.map(|code| json!({ "code": code, "message": "injected fault" })),
        })
    }
}

impl Call<'_> {
    /// Whether a fault makes this request's actions end in an error.
    pub fn is_doomed(&self) -> bool {
        matches!(self.effect, Some(Effect::ActionError(_)))
    }

    /// Starts an action, and gives it as a reply shows it.
    pub fn start(&mut self, job: Job) -> Value {
        let usual: Duration = job.delays.iter().map(|delay| self.world.options.latency.of(*delay)).sum();
        let (wait, error, outcome) = match &self.effect {
            Some(Effect::ActionError(code)) => (usual, Some(code.clone()), job.on_error),
            Some(Effect::SlowAction(extra)) => (usual + *extra, None, job.on_success),
            _ => (usual, None, job.on_success),
        };
        let (id, started) = (self.new_id(), self.world.now);
        job.locked.iter().for_each(|resource| *self.locks.entry(*resource).or_default() += 1);
        let event = Event { project: self.project, action: Some(id), locked: job.locked, outcome };
        self.world.schedule(wait, world::Event::Hetzner(event));
        let action =
            Action { id, command: job.command, resources: job.resources, started, finished: None, error };
        self.actions.entry(id).or_insert(action).render()
    }

    /// Makes a change, unless its action is to fail, and replies with that action.
    pub fn perform(&mut self, job: Job, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<Reply> {
        if !self.is_doomed() {
            change(self)?;
        }
        Ok(Reply::created("action", self.start(job)))
    }

    /// [`Call::perform`] for a change to one resource.
    pub fn edit<T: Stored>(&mut self, id: Id, job: Job, change: impl FnOnce(&mut Row<T>)) -> Result<Reply> {
        self.perform(job, |call| T::table_mut(call).get_mut(id).map(change))
    }

    /// Schedules an outcome that no action reports.
    pub fn later(&mut self, delay: Delay, outcome: Outcome) {
        let event = Event { project: self.project, action: None, locked: Vec::new(), outcome: Some(outcome) };
        self.world.after(delay, world::Event::Hetzner(event));
    }
}

pub fn advance(world: &mut World, event: Event) {
    let now = world.now;
    let call = &mut Call::new(world, event.project);
    for resource in event.locked {
        if let Some(holders) = call.locks.remove(&resource).filter(|holders| *holders > 1) {
            call.locks.insert(resource, holders - 1);
        }
    }
    let result = match event.outcome {
        Some(Outcome::Server(id, transition)) => server_actions::complete(call, id, transition),
        Some(Outcome::VolumeReady(id)) => call.volumes.get_mut(id).map(|volume| volume.ready = true),
        Some(Outcome::RemoveVolume(id)) => volumes::remove(call, id),
        Some(Outcome::SnapshotReady(id)) => call.images.get_mut(id).map(|snapshot| snapshot.ready = true),
        Some(Outcome::RemoveSnapshot(id)) => call.images.remove(id).map(drop),
        Some(Outcome::RemoveLoadBalancer(id)) => load_balancers::remove(call, id),
        None => Ok(()),
    };
    if let Some(action) = event.action.and_then(|id| call.actions.get_mut(&id)) {
        action.finished = Some(now);
        // An outcome fails only when something that it needs was deleted while it ran.
        if result.is_err() {
            action.error.get_or_insert("action_failed".into());
        }
    }
}

pub fn get(call: &Call, id: Id) -> Result<Reply> {
    Ok(Reply::ok("action", call.actions.get(&id).ok_or(ApiError::not_found("action"))?.render()))
}

fn wanted<'a>(call: &'a Call, query: &Query) -> Result<Vec<&'a Action>> {
    let ids = query.all("id").map(|id| id.parse().map_err(|_| ApiError::invalid("id", "must be an integer")));
    let ids = ids.collect::<Result<Vec<Id>>>()?;
    valid(ids.len() <= MOST_IDS_IN_A_REQUEST, "id", "lists too many actions")?;
    Ok(ids.iter().filter_map(|id| call.actions.get(id)).collect())
}

/// `GET /actions?id=..&id=..`
pub fn batch(call: &Call, query: &Query) -> Result<Reply> {
    match query.one("id") {
        Some(_) => Ok(Reply::ok("actions", wanted(call, query)?.into_iter().map(Action::render).collect())),
        None => Err(ApiError::new("deprecated_api_endpoint", "listing all actions was removed; give ids")),
    }
}

/// The actions on one kind of resource, or on one resource.
pub fn list(call: &Call, kind: Kind, resource: Option<Id>, query: &Query) -> Result<Reply> {
    let mut actions =
        if query.one("id").is_some() { wanted(call, query)? } else { call.actions.values().collect() };
    let concerned =
        |(of_kind, id): &(Kind, Id)| *of_kind == kind && resource.is_none_or(|wanted| wanted == *id);
    actions
        .retain(|action| action.resources.iter().any(concerned) && query.admits("status", action.status()));
    query.sort(&mut actions, |field, left, right| match field {
        "id" | "started" => Some(left.id.cmp(&right.id)),
        "command" => Some(left.command.cmp(&right.command)),
        "status" => Some(left.status().cmp(right.status())),
        "finished" => Some(left.finished.cmp(&right.finished)),
        _ => None,
    })?;
    query.page("actions", &actions, |action| action.render())
}
