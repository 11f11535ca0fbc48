//! What a deployment owns at Hetzner, and the order in which it goes.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use khost_host::{Call, Error, Owned, Provider, Result, Retention};
use tokio::{join, try_join};

use super::kinds::addresses::{FloatingIp, PrimaryIp};
use super::kinds::firewall::Firewall;
use super::kinds::load_balancer::LoadBalancer;
use super::kinds::network::Network;
use super::kinds::placement_group::PlacementGroup;
use super::kinds::snapshot::Snapshot;
use super::kinds::ssh_key::SshKey;
use super::kinds::volume::Volume;
use super::labels::{self, CONTROLLER, MADE_BY};
use super::project::{Project, Session};
use super::removal::{self, Doomed};
use super::resource::{Live, Resource};
use super::servers::Server;
use super::shelf::Age;
use super::{Hetzner, MODULE};

/// The cloud controller puts this label on the load balancers that it makes for Services.
const SERVICE_UID: &str = "hcloud-ccm/service-uid";

#[async_trait]
impl Provider for Hetzner {
    fn module(&self) -> &'static str {
        MODULE
    }

    fn secrets(&self) -> Vec<String> {
        self.api.given_token().into_iter().map(Into::into).collect()
    }

    fn account(&self) -> Result<String> {
        self.api.token().map(Into::into)
    }

    async fn owned(&self, call: &Call) -> Result<Vec<Owned>> {
        // A run asks this first, and nearly always needs the catalogue next. Its errors can wait until then.
        let catalogue = self.catalogue.clone();
        tokio::spawn(async move { drop(tokio::join!(catalogue.offer(), catalogue.prices())) });
        let identity = call.identity();
        holdings(&self.project(identity), Age::Any).await
    }

    async fn owned_in_full(&self, call: &Call) -> Result<Vec<Owned>> {
        let identity = call.identity();
        let project = self.project(identity);
        let mut owned = holdings(&project, Age::Recent).await?;
        owned
            .extend(unclaimed(&project).await?.iter().map(|live| Owned { indirect: true, ..as_owned(live) }));
        Ok(owned)
    }

    async fn remove(&self, call: &Call, items: &[Owned]) -> Result<()> {
        let (session, mut doomed) = (self.session(call).await?, Doomed::of(items));
        let owned = holdings(&session, Age::Any).await?;
        let stays = |item: &&Owned| !item.indirect && !doomed.has(&item.kind, &item.name);
        let everything_goes = owned.iter().filter(stays).all(|item| item.retention == Retention::Data);
        let unclaimed = if everything_goes { unclaimed(&session).await? } else { Vec::new() };
        for live in &unclaimed {
            doomed.add(LoadBalancer::KIND, &live.name);
            removal::check(&session, live, &doomed).await?;
        }
        try_join!(
            check_all::<Network>(&session, &doomed),
            check_all::<Firewall>(&session, &doomed),
            check_all::<PlacementGroup>(&session, &doomed),
            check_all::<Volume>(&session, &doomed),
            check_all::<PrimaryIp>(&session, &doomed),
            check_all::<FloatingIp>(&session, &doomed),
        )?;
        claim(&session, &unclaimed).await?;

        // The controller would make its load balancers anew as long as a server runs.
        let (made_by_controller, declared): (Vec<_>, Vec<_>) =
            among::<LoadBalancer>(&session, &doomed).into_iter().partition(|live| is_indirect(live));
        let (servers, keys) = (among::<Server>(&session, &doomed), among::<SshKey>(&session, &doomed));
        let first = join!(
            delete_each(&session, &servers),
            delete_each(&session, &declared),
            delete_each(&session, &keys)
        );
        Error::gather([first.0, first.1, first.2].concat(), items.len())?;

        let networks = async {
            let mut balancers = made_by_controller;
            if call.planning() {
                balancers.extend(unclaimed);
            } else if everything_goes {
                match claim_latecomers(&session).await {
                    Ok(latecomers) => balancers.extend(latecomers),
                    Err(error) => return vec![error],
                }
            }
            let failures = delete_each(&session, &balancers).await;
            if failures.is_empty() { delete_all::<Network>(&session, &doomed).await } else { failures }
        };
        let rest = join!(
            networks,
            delete_all::<Firewall>(&session, &doomed),
            delete_all::<PlacementGroup>(&session, &doomed),
            delete_all::<Volume>(&session, &doomed),
            delete_all::<PrimaryIp>(&session, &doomed),
            delete_all::<FloatingIp>(&session, &doomed),
            delete_all::<Snapshot>(&session, &doomed),
        );
        Error::gather([rest.0, rest.1, rest.2, rest.3, rest.4, rest.5, rest.6].concat(), items.len())
    }
}

fn is_indirect<T>(live: &Live<T>) -> bool {
    labels::has(&live.labels, MADE_BY, CONTROLLER)
}

fn as_owned<T: Resource>(live: &Live<T>) -> Owned {
    Owned {
        kind: T::KIND.to_owned(),
        name: live.name.clone(),
        labels: live.labels.clone(),
        retention: Retention::Disposable,
        protected: live.protection.delete,
        indirect: is_indirect(live),
        charge: None,
    }
}

async fn holdings(project: &Project, age: Age) -> Result<Vec<Owned>> {
    async fn of<T: Resource>(project: &Project, age: Age) -> Result<Vec<Owned>> {
        Ok(project.owned::<T>(age).await?.all().iter().map(|live| as_owned(live)).collect())
    }
    let volumes = async {
        let mut owned = Vec::new();
        for volume in project.owned::<Volume>(age).await?.all() {
            let charge = project.catalogue.prices().await?.of_volume(volume.size);
            owned.push(Owned { retention: Retention::Data, charge, ..as_owned(&volume) });
        }
        Ok(owned)
    };
    let all = try_join!(
        of::<LoadBalancer>(project, age),
        of::<Server>(project, age),
        volumes,
        of::<FloatingIp>(project, age),
        of::<PrimaryIp>(project, age),
        of::<Firewall>(project, age),
        of::<PlacementGroup>(project, age),
        of::<Network>(project, age),
        of::<SshKey>(project, age),
        of::<Snapshot>(project, age),
    )?;
    Ok(<[Vec<Owned>; 10]>::from(all).concat())
}

/// The load balancers that this deployment's cloud controller made, and that do not carry its labels yet.
/// Other clusters in the project use the same label, so the proof is what they are attached to.
async fn unclaimed(project: &Project) -> Result<Vec<Arc<Live<LoadBalancer>>>> {
    let servers: HashSet<i64> = project.shelf::<Server>().all().iter().map(|server| server.id).collect();
    let claimed = project.shelf::<LoadBalancer>().all();
    let is_ours = |live: &Live<LoadBalancer>| {
        let Some(service) = live.labels.get(SERVICE_UID) else { return false };
        let in_own_network =
            live.private_net.iter().any(|link| project.shelf::<Network>().by_id(link.network).is_some());
        let serves_own = !live.targets.is_empty()
            && live
                .targets
                .iter()
                .all(|target| target.server.as_ref().is_some_and(|it| servers.contains(&it.id)));
        let remade = claimed.iter().any(|other| labels::has(&other.labels, SERVICE_UID, service));
        !live.labels.contains_key(labels::DEPLOYMENT) && (in_own_network || serves_own || remade)
    };
    let mut all = project.everyones::<LoadBalancer>(Age::now()).await?.all();
    all.retain(|live| is_ours(live));
    Ok(all)
}

/// Labels them as the deployment's, so that a killed removal still knows them once the servers are gone.
async fn claim(session: &Session<'_>, balancers: &[Arc<Live<LoadBalancer>>]) -> Result<()> {
    let Some(permit) = session.call.upkeep() else { return Ok(()) };
    let mut marks = session.call.deployment().await?.labels();
    marks.insert(MADE_BY.to_owned(), CONTROLLER.to_owned());
    for live in balancers {
        let labels = live.labels.clone().into_iter().chain(marks.clone()).collect();
        match session.relabel(permit, live, labels).await {
            Err(failure) if !failure.is("not_found") => return Err(failure.into()),
            _ => {}
        }
    }
    Ok(())
}

/// Finds what the controller made while its servers were being deleted.
async fn claim_latecomers(session: &Session<'_>) -> Result<Vec<Arc<Live<LoadBalancer>>>> {
    let latecomers = unclaimed(session).await?;
    claim(session, &latecomers).await.map(|()| latecomers)
}

fn among<T: Resource>(project: &Project, doomed: &Doomed) -> Vec<Arc<Live<T>>> {
    let mut all = project.shelf::<T>().all();
    all.retain(|live| doomed.has(T::KIND, &live.name));
    all
}

async fn check_all<T: Resource>(session: &Session<'_>, doomed: &Doomed) -> Result<()> {
    if !among::<T>(session, doomed).is_empty() {
        // The operator may have taken a while to agree, and this very run may have attached servers.
        session.owned::<T>(Age::now()).await?;
    }
    for live in among::<T>(session, doomed) {
        removal::check(session, &live, doomed).await?;
    }
    Ok(())
}

/// Deletes them all at once, and returns the failures.
async fn delete_each<T: Resource>(session: &Session<'_>, all: &[Arc<Live<T>>]) -> Vec<Error> {
    let outcomes = join_all(all.iter().map(|live| async move {
        removal::delete(session, live, session.call.permit(removal::deletion(live)).await?).await
    }))
    .await;
    outcomes.into_iter().filter_map(Result::err).collect()
}

async fn delete_all<T: Resource>(session: &Session<'_>, doomed: &Doomed) -> Vec<Error> {
    // Deleting the servers has detached what the listing shows as attached to them.
    let looks_attached = among::<T>(session, doomed).iter().any(|live| T::release(live).is_some());
    if looks_attached && let Err(error) = session.owned::<T>(Age::now()).await {
        return vec![error];
    }
    delete_each(session, &among::<T>(session, doomed)).await
}
