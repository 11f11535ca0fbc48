//! Long operations: their stages, and how they end.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::Request;
use super::error::{Refusal, Result};
use super::{on_prem, services};
use crate::faults::Effect;
use crate::world::{self, Millis, timestamp};
use crate::{Delay, World};

pub const TYPES: &str = "type.googleapis.com/google.cloud.gkeonprem.v1";
const PREFLIGHT: &str = "PREFLIGHT_CHECK";

#[derive(Clone, Serialize, Deserialize)]
pub enum Work {
    Enable(Vec<String>),
    Create { keep_if_preflight_fails: bool },
    Update { before: Value, upgrade: bool },
    Delete,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Operation {
    /// A resource's full name, or the id of the project whose services it enables.
    pub target: String,
    pub work: Work,
    started: Millis,
    stage: usize,
    stage_length: Duration,
    /// The code of the fault that it will end with.
    fault: Option<String>,
    /// `response` or `error`, with its value.
    outcome: Option<(String, Value)>,
}

/// The end of the current stage of the operation with this name.
#[derive(Debug, Serialize, Deserialize)]
pub struct Event(String);

impl Work {
    fn stages(&self) -> &'static [&'static str] {
        match self {
            Self::Create { .. } => &[PREFLIGHT, "CONFIGURE", "DEPLOY", "HEALTH_CHECK"],
            Self::Update { .. } => &[PREFLIGHT, "UPDATE", "HEALTH_CHECK"],
            Self::Enable(_) | Self::Delete => &["UPDATE"],
        }
    }
}

pub fn start(world: &mut World, request: &Request, target: String, work: Work) -> Value {
    let serial = world.google.next_serial();
    let location = target.split('/').take(4).collect::<Vec<_>>().join("/");
    let in_location = format!("{location}/operations/operation-{}-{serial}", world.now);
    let (name, delay) = match work {
        Work::Enable(_) => (format!("operations/acf.p2-{serial}"), Delay::EnableServices),
        _ if on_prem::is_pool(&target) => (in_location, Delay::OnPremPool),
        _ => (in_location, Delay::OnPremCluster),
    };
    let (length, fault) = match &request.effect {
        Some(Effect::SlowAction(length)) => (*length, None),
        Some(Effect::ActionError(code)) => (world.options.latency.of(delay), Some(code.clone())),
        _ => (world.options.latency.of(delay), None),
    };
    let stage_length = length / work.stages().len() as u32;
    let operation =
        Operation { target, work, started: world.now, stage: 0, stage_length, fault, outcome: None };
    let reply = operation.describe(&name);
    world.google.operations.insert(name.clone(), operation);
    world.schedule(stage_length, world::Event::Google(Event(name)));
    reply
}

pub fn advance(world: &mut World, Event(name): Event) {
    let Some(mut operation) = world.google.operations.remove(&name) else { return };
    match end_stage(world, &operation) {
        None => {
            operation.stage += 1;
            world.schedule(operation.stage_length, world::Event::Google(Event(name.clone())));
        }
        Some(Ok(response)) => operation.outcome = Some(("response".into(), response)),
        Some(Err(error)) => operation.outcome = Some(("error".into(), error)),
    }
    world.google.operations.insert(name, operation);
}

/// The outcome, if this stage is the last.
fn end_stage(world: &mut World, operation: &Operation) -> Option<std::result::Result<Value, Value>> {
    let (stages, fault) = (operation.work.stages(), operation.fault.as_deref());
    if stages[operation.stage] == PREFLIGHT {
        return on_prem::preflight(world, operation, fault == Some("preflight")).map(Err);
    }
    (operation.stage + 1 == stages.len()).then(|| match (&operation.work, fault) {
        (_, Some(code)) => {
            let message = format!("injected failure: {code}");
            on_prem::fail(world, operation, &message);
            Err(json!({ "code": 13, "message": message }))
        }
        (Work::Enable(names), None) => Ok(services::enabled(world, &operation.target, names)),
        (_, None) => Ok(on_prem::complete(world, operation)),
    })
}

pub fn get(world: &World, name: &str) -> Result {
    world.google.operations.get(name).map(|it| it.describe(name)).ok_or_else(|| Refusal::not_found(name))
}

pub fn list(world: &World, location: &str) -> Vec<Value> {
    let prefix = format!("{location}/");
    let here = world.google.operations.iter().filter(|(name, _)| name.starts_with(&prefix));
    here.map(|(name, operation)| operation.describe(name)).collect()
}

pub fn is_under_way(world: &World, target: &str) -> bool {
    world
        .google
        .operations
        .values()
        .any(|operation| operation.outcome.is_none() && operation.target == target)
}

impl Operation {
    /// As in all of Google's replies, `done` is absent while it is false.
    fn describe(&self, name: &str) -> Value {
        let mut described = json!({ "name": name });
        if let Some(metadata) = self.metadata() {
            described["metadata"] = metadata;
        }
        if let Some((key, value)) = &self.outcome {
            described["done"] = true.into();
            described[key] = value.clone();
        }
        described
    }

    fn metadata(&self) -> Option<Value> {
        let (verb, kind) = match self.work {
            Work::Enable(_) => return None,
            Work::Create { .. } => ("create", "CREATE"),
            Work::Update { upgrade, .. } => ("update", if upgrade { "UPGRADE" } else { "UPDATE" }),
            Work::Delete => ("delete", "DELETE"),
        };
        let current = self
            .outcome
            .as_ref()
            .map_or("RUNNING", |(key, _)| if key == "error" { "FAILED" } else { "SUCCEEDED" });
        let stages = self.work.stages().iter().enumerate().map(|(index, stage)| {
            let state = match index.cmp(&self.stage) {
                std::cmp::Ordering::Less => "SUCCEEDED",
                std::cmp::Ordering::Equal => current,
                std::cmp::Ordering::Greater => "PENDING",
            };
            json!({ "stage": stage, "state": state })
        });
        Some(json!({
            "@type": format!("{TYPES}.OperationMetadata"), "createTime": timestamp(self.started), "target": self.target,
            "verb": verb, "type": kind, "apiVersion": "v1", "progress": { "stages": stages.collect::<Value>() },
        }))
    }
}
