//! Server-side apply: observe, compare, and write what differs, in waves that respect dependencies.

pub(super) mod compare;
mod inventory;
mod kinds;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use http::Method;
use khost_host::{Action, Change, Error, ErrorKind, Result, Seconds, Value, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::cluster::{Leave, Request};
use super::manifest::{self, key_of, label_of, name_of, text};
use super::objects::MANAGER;
use super::{Cluster, Resource};
use inventory::Inventory;
use kinds::Wave;

/// How long the server may go on checking objects against the schema that their definition had before.
const SCHEMA_LAG: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize, JsonSchema)]
pub struct ApplyOptions {
    /// For objects that name none. Unset: that of the kubeconfig's context.
    pub namespace: Option<String>,
    /// A name under which the cluster records what is applied. What an earlier call applied under this name,
    /// and this one does not, is deleted after asking.
    pub inventory: Option<String>,
    /// The namespaces, volumes, volume claims and custom resource definitions that may be deleted too,
    /// written as `Namespace/web` or `PersistentVolumeClaim/web/data`.
    #[serde(default)]
    pub prune_protected: Vec<String>,
}

impl ApplyOptions {
    pub(super) fn has_placeholder(&self) -> bool {
        self.namespace
            .iter()
            .chain(&self.inventory)
            .chain(&self.prune_protected)
            .any(|text| unknown::in_text(text))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Applied {
    /// Whether any object was created, updated or deleted.
    pub changed: bool,
    /// The given objects in their order, then those that were pruned.
    pub objects: Vec<AppliedObject>,
}

#[derive(Serialize, JsonSchema)]
pub struct AppliedObject {
    /// Such as `ConfigMap`.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// Nothing for a kind that has no namespaces.
    pub namespace: Option<String>,
    /// What was done to it.
    pub action: Outcome,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Create,
    Update,
    Delete,
    Unchanged,
}

impl AppliedObject {
    fn new(object: &Value, action: Outcome) -> Self {
        Self {
            kind: text(&object["kind"]).to_owned(),
            name: name_of(object).to_owned(),
            namespace: namespace_of(object).map(Into::into),
            action,
        }
    }
}

fn namespace_of(object: &Value) -> Option<&str> {
    object["metadata"]["namespace"].as_str()
}

/// One given object, on its way to the cluster.
struct Item {
    wanted: Value,
    /// `None` until something says what its kind is.
    resource: Option<Resource>,
    wave: Wave,
    live: Option<Value>,
    outcome: Outcome,
}

impl Item {
    /// With the kind known, so is whether the object has a namespace, and a status of its own.
    fn settle(&mut self, resource: Resource, default_namespace: &str) {
        if !resource.namespaced {
            self.wanted["metadata"].as_object_mut().map(|metadata| metadata.shift_remove("namespace"));
        } else if namespace_of(&self.wanted).is_none() {
            self.wanted["metadata"]["namespace"] = default_namespace.into();
        }
        if resource.has_status {
            self.wanted.as_object_mut().map(|fields| fields.shift_remove("status"));
        }
        self.resource = Some(resource);
    }

    fn has_known_name(&self) -> bool {
        !unknown::in_text(&key_of(&self.wanted))
    }
}

fn apply_request(leave: Leave, path: String, object: &Value) -> Request<'_> {
    let query =
        [("fieldManager", Some(MANAGER)), ("force", Some("true")), ("fieldValidation", Some("Strict"))];
    Request::change(leave, Method::PATCH, path, &query, ("application/apply-patch+yaml", object))
}

impl Cluster {
    /// Applies objects, each as a recorded change unless the cluster already has it so.
    pub async fn apply(&self, objects: Vec<Value>, options: &ApplyOptions) -> Result<Applied> {
        let mut objects = manifest::read("kubectl_apply", objects.into())?;
        objects.iter_mut().for_each(manifest::tidy);
        let namespace = options.namespace.as_deref().unwrap_or(self.default_namespace());
        let (mut items, mut inventory) =
            tokio::try_join!(kinds::resolve(self, objects, namespace), Inventory::load(self, options))?;
        refuse_repeats(&items)?;
        if let Some(inventory) = &inventory {
            items.iter_mut().for_each(|item| inventory.claim(&mut item.wanted));
        }
        observe(self, items.iter_mut().collect()).await?;
        if let Some(inventory) = &mut inventory {
            inventory.prepare(self, &items).await?;
        }

        let mut run = Run { cluster: self, failures: Vec::new(), redefined: Vec::new() };
        for wave in Wave::ALL {
            run.apply(items.iter_mut().filter(|item| item.wave == wave).collect()).await?;
            if wave == Wave::Foundations {
                run.establish(&mut items).await?;
            }
        }
        run.apply_late_kinds(&mut items, namespace, inventory.as_mut()).await?;
        run.finish(items.len())?;

        let mut objects: Vec<_> =
            items.iter().map(|item| AppliedObject::new(&item.wanted, item.outcome)).collect();
        if let Some(inventory) = inventory {
            let pruned = inventory.prune(self).await?;
            objects.extend(pruned.iter().map(|object| AppliedObject::new(object, Outcome::Delete)));
        }
        Ok(Applied { changed: objects.iter().any(|object| object.action != Outcome::Unchanged), objects })
    }
}

/// Two spellings of one object show only once namespaces are filled in.
fn refuse_repeats(items: &[Item]) -> Result<()> {
    Error::unless_empty("kubectl_apply", &manifest::repeats(items.iter().map(|item| &item.wanted)))
}

/// Reads the live objects, with one request for each kind and namespace where there are many.
async fn observe(cluster: &Cluster, items: Vec<&mut Item>) -> Result<()> {
    let mut groups: HashMap<(Resource, Option<String>), Vec<&mut Item>> = HashMap::new();
    for item in items.into_iter().filter(|item| item.has_known_name()) {
        if let Some(resource) = item.resource.clone() {
            groups.entry((resource, namespace_of(&item.wanted).map(Into::into))).or_default().push(item);
        }
    }
    let mut reads = Vec::new();
    for ((resource, namespace), group) in groups {
        reads.push(async move {
            let names: HashSet<&str> = group.iter().map(|item| name_of(&item.wanted)).collect();
            let mut live = cluster.get_many(&resource, namespace.as_deref(), &names).await?;
            for item in group {
                item.live = live.remove(name_of(&item.wanted));
            }
            Ok::<_, Error>(())
        });
    }
    try_join_all(reads).await.map(drop)
}

struct Run<'a> {
    cluster: &'a Cluster,
    failures: Vec<Error>,
    /// The kinds whose definition this call has written.
    redefined: Vec<Resource>,
}

impl Run<'_> {
    async fn apply(&mut self, items: Vec<&mut Item>) -> Result<()> {
        let mut tasks = Vec::new();
        for item in items {
            let run = &*self;
            tasks.push(async move {
                let failed = |error: Error| error.context(label_of(&item.wanted));
                item.outcome = run.apply_past_schema_lag(item).await.map_err(failed)?;
                Ok(())
            });
        }
        let failures: Vec<Error> = join_all(tasks).await.into_iter().filter_map(Result::err).collect();
        // Every other object would only repeat it.
        let ends_all = |error: &&Error| error.kind == ErrorKind::Unreachable || !error.is_catchable();
        if let Some(error) = failures.iter().find(ends_all) {
            return Err(error.clone());
        }
        self.failures.extend(failures);
        Ok(())
    }

    fn finish(self, count: usize) -> Result<()> {
        let failed = self.failures.len();
        Error::gather(self.failures, count).map_err(|error| match failed {
            1 => error,
            _ => Error { message: format!("{failed} of {count} objects could not be applied"), ..error },
        })
    }

    /// Waits until the server serves the kinds whose definitions were just written.
    async fn establish(&mut self, items: &mut [Item]) -> Result<()> {
        let written = items.iter().filter(|item| item.outcome != Outcome::Unchanged);
        self.redefined = written.flat_map(|item| kinds::defined_by(&item.wanted)).collect();
        if self.cluster.call.planning() {
            self.cluster.client.foreseen.kinds.lock().extend(self.redefined.iter().cloned());
            return Ok(());
        }
        if self.redefined.is_empty() {
            return Ok(());
        }
        let awaited: Vec<_> =
            self.redefined.iter().map(|kind| (kind.api_version.clone(), kind.kind.clone())).collect();
        kinds::await_served(self.cluster, &awaited, self.cluster.time_left(), true).await?;
        // What exists under a version that was not served before could not be seen until now.
        let unseen = |item: &&mut Item| item.live.is_none() && self.is_redefined(item);
        observe(self.cluster, items.iter_mut().filter(unseen).collect()).await
    }

    fn is_redefined(&self, item: &Item) -> bool {
        let foreseen = self.cluster.client.foreseen.kinds.lock();
        let kinds = if self.cluster.call.planning() { &*foreseen } else { &self.redefined };
        kinds.iter().any(|kind| kinds::is_of(&item.wanted, kind))
    }

    /// Kinds that nothing in the call defines may still come, from an operator or chart that it has installed.
    async fn apply_late_kinds(
        &mut self,
        items: &mut [Item],
        namespace: &str,
        mut inventory: Option<&mut Inventory<'_>>,
    ) -> Result<()> {
        loop {
            let mut waiting: BTreeMap<(String, String), Vec<usize>> = BTreeMap::new();
            for (index, item) in items.iter().enumerate().filter(|(_, item)| item.resource.is_none()) {
                waiting.entry(kinds::kind_of(&item.wanted)).or_default().push(index);
            }
            if waiting.is_empty() {
                return Ok(());
            }
            if self.cluster.call.follows_planned_changes() || self.plans_changes(items) {
                return self.apply(items.iter_mut().filter(|item| item.resource.is_none()).collect()).await;
            }
            let awaited: Vec<_> = waiting.keys().cloned().collect();
            let patience = if self.failures.is_empty() { self.cluster.time_left() } else { Seconds::new(0) };
            let arrived = match kinds::await_served(self.cluster, &awaited, patience, false).await {
                Ok(arrived) => arrived,
                Err(error) => {
                    self.failures.push(error);
                    return Ok(());
                }
            };
            for resource in &arrived {
                for index in &waiting[&(resource.api_version.clone(), resource.kind.clone())] {
                    items[*index].settle(resource.clone(), namespace);
                }
            }
            refuse_repeats(items)?;
            if let Some(inventory) = &mut inventory {
                inventory.include(self.cluster, items).await?;
            }
            let is_new = |item: &&mut Item| item.resource.as_ref().is_some_and(|kind| arrived.contains(kind));
            observe(self.cluster, items.iter_mut().filter(is_new).collect()).await?;
            self.apply(items.iter_mut().filter(is_new).collect()).await?;
        }
    }

    fn plans_changes(&self, items: &[Item]) -> bool {
        self.cluster.call.planning() && items.iter().any(|item| item.outcome != Outcome::Unchanged)
    }

    async fn apply_past_schema_lag(&self, item: &Item) -> Result<Outcome> {
        let lagging = self.is_redefined(item) && !self.cluster.call.planning();
        let settled = Instant::now() + SCHEMA_LAG;
        loop {
            match self.apply_one(item).await {
                Err(error) if lagging && error.kind == ErrorKind::Invalid && Instant::now() < settled => {
                    sleep(SCHEMA_LAG / 10).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn apply_one(&self, item: &Item) -> Result<Outcome> {
        let (cluster, wanted) = (self.cluster, &item.wanted);
        let Some(change) = self.difference(item).await? else { return Ok(Outcome::Unchanged) };
        let outcome = if change.action == Action::Create { Outcome::Create } else { Outcome::Update };
        if let (Some(permit), Some(resource)) = (cluster.call.permit(change).await?, &item.resource) {
            if let Some(leaving) = item.live.as_ref().filter(|live| cluster.is_leaving(live)) {
                cluster.wait_until_gone(resource, leaving).await?;
            }
            let path = cluster.path(resource, namespace_of(wanted), name_of(wanted))?;
            cluster.send(&apply_request(Leave::Write(permit), path, wanted)).await?;
        }
        Ok(outcome)
    }

    /// The change that applying would make.
    async fn difference(&self, item: &Item) -> Result<Option<Change>> {
        let (cluster, wanted) = (self.cluster, &item.wanted);
        let live = item.live.as_ref().filter(|live| !cluster.is_leaving(live));
        if live.is_some_and(|live| compare::is_applied(wanted, live)) {
            return Ok(None);
        }
        let action = if live.is_some() { Action::Update } else { Action::Create };
        let change = Change::new(action, text(&wanted["kind"]), key_of(wanted));
        let planning = cluster.call.planning();
        if planning && unknown::within(wanted) {
            return Ok(Some(change.detail("holds a value that only the run can know")));
        }
        // The server would judge by a schema or an object that the plan has already replaced.
        let is_outdated = planning && (self.is_redefined(item) || (live.is_none() && item.live.is_some()));
        let Some(resource) = item.resource.as_ref().filter(|_| !is_outdated) else { return Ok(Some(change)) };
        let path = cluster.path(resource, namespace_of(wanted), name_of(wanted))?;
        let dry_run = apply_request(Leave::DryRun, path.clone(), wanted);
        match live {
            Some(live) => {
                let differences = cluster.preview(&path, &dry_run, live.clone()).await?.differences;
                Ok((!differences.is_empty()).then(|| change.detail(compare::summary(&differences))))
            }
            // Any other refusal, a webhook's too, may be for want of something that is itself only planned.
            None if planning => {
                match cluster.within(Seconds::new(0)).send(&dry_run).await.map_err(Error::from) {
                    Err(error) if error.kind == ErrorKind::Invalid && !error.message.contains(" denied ") => {
                        Err(error)
                    }
                    _ => Ok(Some(change)),
                }
            }
            None => Ok(Some(change)),
        }
    }
}
