//! Brings a cluster or node pool to the wanted state, or deletes it, from whatever state it is in.

use khost_host::{Action, Call, Change, Error, Permit, Progress, Result, Seconds, Value};
use reqwest::Method;

use super::diff::{Diff, PROTECT, Wanted};
use super::failure::{Failure, condition_of, text};
use super::spec::Handling;
use super::target::{API, Target, annotations};
use super::transport::{Request, Retries};
use super::{Google, operations};

const OWNER: &str = "khost/deployment";

/// One call's work on one cluster or pool.
pub(super) struct Job<'a> {
    pub google: &'a Google,
    pub call: &'a Call,
    pub target: &'a Target,
    pub timeout: Seconds,
}

pub(super) struct Converged {
    /// Absent when a plan would create it.
    pub live: Option<Value>,
    pub changed: bool,
}

fn is_busy(live: &Value) -> bool {
    match text(&live["state"]) {
        "ERROR" | "DEGRADED" => false,
        state => state != "RUNNING" || live["reconciling"] == true,
    }
}

pub(super) fn is_protected(live: &Value) -> bool {
    live["annotations"][PROTECT] == "true"
}

pub(super) async fn is_owned(call: &Call, live: &Value) -> Result<bool> {
    Ok(call.deployment().await?.identity().owns(&annotations(live)))
}

/// Refuses what is not the deployment's and may not become so.
pub(super) async fn check_owner(call: &Call, target: &Target, live: &Value, adopt: bool) -> Result<()> {
    match live["annotations"][OWNER].as_str() {
        _ if is_owned(call, live).await? => Ok(()),
        None if adopt => Ok(()),
        None => Err(Error::refused(format!("{target} exists, and khost did not make it"))
            .remedy("choose another name, or set `adopt` to take it over")),
        Some(owner) => {
            let flow = text(&live["annotations"]["khost/flow"]);
            Err(Error::refused(format!("{target} belongs to the deployment {owner} of {flow}"))
                .remedy("choose another name"))
        }
    }
}

pub(super) fn refuse_changes(target: &Target, refusals: &[String]) -> Result<()> {
    Error::unless_empty(&target.to_string(), refusals).map_err(|error| {
        Error::refused(error.message)
            .remedy("put the live value back; khost never deletes a cluster to change it")
    })
}

impl Job<'_> {
    pub async fn converge(&self, mut wanted: Wanted, handling: &Handling) -> Result<Converged> {
        let Self { call, target, .. } = *self;
        call.declare(target.kind(), &target.name());
        let marks = call.deployment().await?.labels();
        let (mut permit, mut retries, mut done) = (None, Retries::default(), None);
        loop {
            let live = self.settled(handling.adopt).await?;
            // The id of a live one stays, whichever local state this run has.
            if !is_owned(call, live.as_ref().unwrap_or(&Value::Null)).await? {
                wanted.marks.extend(marks.clone());
            }
            let (change, step, request) = match &live {
                None => self.creation(&wanted),
                Some(found) => {
                    let diff = wanted.diff(found);
                    refuse_changes(target, &diff.refusals)?;
                    if diff.edits.is_empty() {
                        self.require_running(found)?;
                        return Ok(Converged { live, changed: permit.is_some() });
                    }
                    let leaving = diff
                        .leaving
                        .iter()
                        .map(|address| Change::delete("node", address).detail(format!("leaves {target}")));
                    call.approve(&leaving.collect::<Vec<_>>()).await?;
                    self.update(found, &diff)
                }
            };
            if done.as_ref() == Some(&step) {
                return Err(Error::failed(format!(
                    "Google reported success, yet {target} still needs this: {change}"
                )));
            }
            if permit.is_none() {
                permit = call.permit(change.clone()).await?;
            }
            let Some(permit) = permit else { return Ok(Converged { live, changed: true }) };
            if self
                .perform(permit, &request, &mut retries)
                .await
                .map_err(|error| error.context(format!("cannot {change}")))?
            {
                done = Some(step);
            }
        }
    }

    /// The change, what tells this step from the next, and its request.
    fn creation(&self, wanted: &Wanted) -> (Change, String, Request) {
        let (collection, parameter, id) = self.target.place();
        let request = Request::new(Method::POST, format!("{API}/{collection}")).with(parameter, id);
        (self.target.change(Action::Create), String::new(), request.body(wanted.creation()))
    }

    fn update(&self, live: &Value, diff: &Diff) -> (Change, String, Request) {
        let mut detail: Vec<String> = diff.edits.iter().map(|edit| edit.field.key.to_owned()).collect();
        detail.extend(diff.leaving.iter().map(|address| format!("removes {address}")));
        let (mask, mut body) = diff.next_update();
        let step = format!("{mask} {body}");
        body["etag"] = text(&live["etag"]).into();
        let request = Request::new(Method::PATCH, self.target.url()).with("updateMask", mask).body(body);
        (self.target.change(Action::Update).detail(detail.join(", ")), step, request)
    }

    /// Returns only once a read no longer finds it.
    pub async fn delete(&self, permit: Permit) -> Result<()> {
        let (mut retries, mut done) = (Retries::default(), false);
        loop {
            // An earlier operation that failed is no reason to keep what it worked on.
            if let Some(Err(error)) = self.pick_up().await? {
                self.call.warn(error.message);
            }
            let Some(live) = self.google.get(self.target).await? else { return Ok(()) };
            if done {
                return self.await_absence().await;
            }
            let request = Request::new(Method::DELETE, self.target.url())
                .with("etag", text(&live["etag"]))
                .with("allowMissing", "true");
            let outcome = self.perform(permit, &request, &mut retries).await;
            done = outcome.map_err(|error| error.context(format!("cannot delete {}", self.target)))?;
        }
    }

    async fn await_absence(&self) -> Result<()> {
        let look = || async {
            Ok(self
                .google
                .get(self.target)
                .await?
                .map_or(Progress::Done(()), |live| Progress::Pending(condition_of(&live))))
        };
        self.call.wait(&format!("{} to be gone", self.target), self.timeout, look).await
    }

    /// Sends a write and waits for its operation. False means: look again, as it may or may not have happened.
    async fn perform(&self, permit: Permit, request: &Request, retries: &mut Retries) -> Result<bool> {
        let failure = match self.google.transport.write(permit, request).await {
            Ok(operation) => return self.follow(operation).await.map(|()| true),
            Err(failure) => failure,
        };
        let spreading = match &failure {
            Failure::Answered(status) if status.disabled_in().is_some() => {
                self.google.on_prem_service(&self.target.project).await?["state"] == "ENABLED"
            }
            _ => false,
        };
        let overtaken = failure.code() == Some(409);
        let again = match spreading {
            true => retries.again_while_enabling().await,
            false => (failure.may_pass() || overtaken) && retries.again().await,
        };
        if again { Ok(false) } else { Err(failure.into()) }
    }

    async fn follow(&self, operation: Value) -> Result<()> {
        operations::finish(self.google, self.call, API, operation, &self.target.to_string(), self.timeout)
            .await
    }

    /// Follows the operation that is under way, if there is one, and gives its outcome.
    async fn pick_up(&self) -> Result<Option<Result<()>>> {
        let Some(operation) = operations::unfinished(self.google, self.target).await? else {
            return Ok(None);
        };
        let under_way = format!("the {} of {}", text(&operation["metadata"]["verb"]), self.target);
        self.call.log(format!("picking up {under_way}, which is under way"));
        match self.follow(operation).await {
            Err(error) if error.kind == khost_host::ErrorKind::Timeout => Err(error),
            outcome => Ok(Some(outcome.map_err(|error| error.context(format!("{under_way} failed"))))),
        }
    }

    /// Reads it, after waiting for whatever is being done to it.
    async fn settled(&self, adopt: bool) -> Result<Option<Value>> {
        let live = self.google.get(self.target).await?;
        if let Some(live) = &live {
            check_owner(self.call, self.target, live, adopt).await?;
        }
        if self.call.planning()
            || live.as_ref().is_some_and(|live| live["state"] == "RUNNING" && !is_busy(live))
        {
            return Ok(live);
        }
        if self.pick_up().await?.transpose()?.is_none() && live.is_none() {
            return Ok(None);
        }
        let look = || async {
            Ok(match self.google.get(self.target).await? {
                Some(live) if is_busy(&live) => Progress::Pending(condition_of(&live)),
                Some(live) => check_owner(self.call, self.target, &live, adopt)
                    .await
                    .map(|()| Progress::Done(Some(live)))?,
                None => Progress::Done(None),
            })
        };
        self.call.wait(&self.target.to_string(), self.timeout, look).await
    }

    fn require_running(&self, live: &Value) -> Result<()> {
        if live["state"] == "RUNNING" {
            return Ok(());
        }
        let condition = format!("{} is {}", self.target, condition_of(live));
        if self.call.planning() {
            self.call.warn(condition);
            return Ok(());
        }
        Err(Error::failed(condition)
            .remedy("repair the machines or correct the parameters and run again, or destroy it"))
    }
}
