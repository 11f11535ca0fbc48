//! What a deployment owns on Harvester, and the order in which it goes.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use khost_host::{Call, Error, Owned, Provider, Result, Retention, Value};

use super::kinds::{BALANCER, CLAIM, Kind, POOL, SECRET, VM};
use super::objects::is_protected;
use super::session::{Session, default_timeout, labels_of};
use super::{Harvester, MODULE};
use crate::kube::name_of;

/// A disk is in use until its VM is gone, and a pool until its load balancer is.
const ORDER: [Kind; 5] = [VM, CLAIM, SECRET, BALANCER, POOL];
const WHERE: &str = "set HARVESTER_KUBECONFIG or KUBECONFIG to the kubeconfig of the Harvester cluster";

fn as_owned(kind: Kind, object: &Value) -> Owned {
    Owned {
        kind: kind.name.into(),
        name: name_of(object).into(),
        labels: labels_of(object),
        retention: Retention::Disposable,
        protected: is_protected(object),
        indirect: false,
        charge: None,
    }
}

impl Harvester {
    async fn session(&self, call: &Call) -> Result<Session> {
        Session::open(Arc::new(self.clone()), call.clone()).await
    }
}

#[async_trait]
impl Provider for Harvester {
    fn module(&self) -> &'static str {
        MODULE
    }

    /// Most kubeconfigs are not Harvester's.
    fn is_implied_by_credentials(&self) -> bool {
        self.env.get(super::OWN_KUBECONFIG).is_some()
    }

    /// They are masked when the kubeconfig is first used.
    fn secrets(&self) -> Vec<String> {
        Vec::new()
    }

    fn account(&self) -> Result<String> {
        self.target()
            .server(&self.env)
            .map(|url| format!("harvester:{url}"))
            .map_err(|error| error.remedy(WHERE))
    }

    async fn owned(&self, call: &Call) -> Result<Vec<Owned>> {
        let session = self.session(call).await?;
        // On any other cluster there would seem to be nothing to destroy, and everything to make.
        if !session.cluster.serves(&BALANCER.resource()).await? {
            return Err(Error::invalid(format!(
                "{} is not a Harvester cluster",
                self.target().server(&self.env)?
            ))
            .remedy(WHERE));
        }
        let lists = try_join_all(ORDER.map(|kind| session.list_own(kind))).await?;
        Ok(ORDER
            .into_iter()
            .zip(&lists)
            .flat_map(|(kind, list)| list.iter().map(move |it| as_owned(kind, it)))
            .collect())
    }

    async fn owned_in_full(&self, call: &Call) -> Result<Vec<Owned>> {
        self.owned(call).await
    }

    async fn remove(&self, call: &Call, doomed: &[Owned]) -> Result<()> {
        let session = &self.session(call).await?.within(default_timeout());
        // Listed first, so that a disk which Harvester deletes along with its VM is reported too.
        let lists = try_join_all(ORDER.map(|kind| session.list_own(kind))).await?;
        for (kind, mut live) in ORDER.into_iter().zip(lists) {
            live.retain(|it| doomed.iter().any(|item| item.kind == kind.name && item.name == name_of(it)));
            let outcomes = join_all(live.iter().map(|it| async move {
                if kind == VM { session.remove_vm(it).await } else { session.remove(kind, it).await }
            }));
            Error::gather(outcomes.await.into_iter().filter_map(Result::err).collect(), live.len())?;
        }
        Ok(())
    }
}
