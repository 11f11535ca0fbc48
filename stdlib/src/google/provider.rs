//! What a deployment owns in its Google Cloud project, and the order in which it goes.

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use khost_host::{Action, Call, Change, Error, Owned, Provider, Result, Retention, Value};

use super::converge::{Job, is_protected};
use super::spec::operation_timeout;
use super::target::{CLUSTER, Target, annotations};
use super::{Google, MODULE, credentials};

/// A cluster or pool of the project.
struct Found {
    target: Target,
    item: Owned,
}

impl Google {
    /// Everyone's, since a deployment may have a pool in a cluster that is not its own.
    async fn everything(&self) -> Result<Vec<Found>> {
        let clusters = self.clusters(self.project(None)?).await?;
        let pools = try_join_all(clusters.iter().map(|(cluster, _)| self.pools(cluster))).await?;
        let families = clusters.into_iter().zip(pools).flat_map(|(cluster, pools)| {
            let protected = is_protected(&cluster.1);
            pools.into_iter().chain([cluster]).map(move |(target, live)| {
                let (kind, name, labels) = (target.kind().to_owned(), target.name(), annotations(&live));
                let retention = Retention::Disposable;
                Found {
                    target,
                    item: Owned { kind, name, labels, retention, protected, indirect: false, charge: None },
                }
            })
        });
        Ok(families.collect())
    }

    async fn delete_each(&self, call: &Call, doomed: &[(&Target, Change)]) -> Result<()> {
        let outcomes = join_all(doomed.iter().map(|(target, change)| async move {
            let Some(permit) = call.permit(change.clone()).await? else { return Ok(()) };
            Job { google: self, call, target, timeout: operation_timeout() }.delete(permit).await
        }));
        Error::gather(outcomes.await.into_iter().filter_map(Result::err).collect(), doomed.len())
    }
}

#[async_trait]
impl Provider for Google {
    fn module(&self) -> &'static str {
        MODULE
    }

    fn locate(&self, params: &Value) {
        if let Some(project) = params["project_id"].as_str() {
            self.project.get_or_init(|| project.to_owned());
        }
    }

    fn secrets(&self) -> Vec<String> {
        credentials::ready_token(&self.env).into_iter().map(Into::into).collect()
    }

    fn account(&self) -> Result<String> {
        let project = self.project(None)?;
        self.transport.credentials().map(|_| format!("google:{project}"))
    }

    async fn owned(&self, call: &Call) -> Result<Vec<Owned>> {
        let identity = call.identity();
        let all = self.everything().await?.into_iter().map(|found| found.item);
        Ok(all.filter(|item| identity.owns(&item.labels)).collect())
    }

    async fn owned_in_full(&self, call: &Call) -> Result<Vec<Owned>> {
        let project = self.project(None)?;
        if self.on_prem_service(project).await?["state"] == "DISABLED" {
            return Err(Error::failed(format!(
                "the GKE On-Prem API is disabled in {project}, so khost cannot see whether it has clusters"
            ))
            .remedy(
                "if it never had one, there is nothing to destroy; else enable gkeonprem.googleapis.com",
            ));
        }
        self.owned(call).await
    }

    /// Never forces a cluster's deletion, which would take along pools that nobody was asked about.
    async fn remove(&self, call: &Call, doomed: &[Owned]) -> Result<()> {
        let identity = call.deployment().await?.identity();
        let is_doomed = |item: &Owned| {
            identity.owns(&item.labels)
                && doomed.iter().any(|other| other.kind == item.kind && other.name == item.name)
        };
        let all = self.everything().await?;
        let (clusters, all_pools): (Vec<_>, Vec<_>) =
            all.iter().partition(|found| found.item.kind == CLUSTER);
        let clusters = clusters.into_iter().filter(|found| is_doomed(&found.item));
        let clusters: Vec<_> =
            clusters.map(|found| (&found.target, found.target.change(Action::Delete))).collect();
        let mut pools = Vec::new();
        for Found { target, item } in all_pools {
            let (change, parent) = (target.change(Action::Delete), Target { pool: None, ..target.clone() });
            if is_doomed(item) {
                pools.push((target, change));
            } else if clusters.iter().any(|(cluster, _)| **cluster == parent) {
                let why =
                    if identity.owns(&item.labels) { "still declared" } else { "not this deployment's" };
                call.warn(format!("{target} is {why}, and would go with its cluster"));
                pools.push((target, change.detail(why)));
            }
        }
        call.approve(&pools.iter().map(|(_, change)| change.clone()).collect::<Vec<_>>()).await?;
        self.delete_each(call, &pools).await?;
        self.delete_each(call, &clusters).await
    }
}
