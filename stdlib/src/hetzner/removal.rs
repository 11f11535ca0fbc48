//! Deleting one resource, and the checks that come first.

use std::collections::HashSet;

use khost_host::{Change, Error, Owned, Permit, Result};

use super::api::Request;
use super::kinds::load_balancer::LoadBalancer;
use super::project::{Foreseen, Session};
use super::resource::{Live, Resource};
use super::servers::{self, Server};
use super::shelf::Age;

/// The kinds and names of what one removal takes.
#[derive(Default)]
pub struct Doomed(HashSet<(String, String)>);

impl Doomed {
    pub fn of(items: &[Owned]) -> Self {
        Self(items.iter().map(|item| (item.kind.clone(), item.name.clone())).collect())
    }

    pub fn add(&mut self, kind: &str, name: &str) {
        self.0.insert((kind.to_owned(), name.to_owned()));
    }

    pub fn has(&self, kind: &str, name: &str) -> bool {
        self.0.contains(&(kind.to_owned(), name.to_owned()))
    }
}

/// Refuses to delete what is protected, or what something that stays depends on.
pub async fn check<T: Resource>(session: &Session<'_>, live: &Live<T>, doomed: &Doomed) -> Result<()> {
    let subject = format!("{} {}", T::KIND, live.name);
    if live.protection.delete {
        return Err(Error::refused(format!("{subject} is protected from deletion"))
            .remedy("run the script with `protect` set to false first"));
    }
    let mut users = staying::<Server>(session, &live.servers(), doomed, T::NEEDED_BY_USERS).await?;
    users.extend(staying::<LoadBalancer>(session, live.load_balancers(), doomed, true).await?);
    if users.is_empty() {
        return Ok(());
    }
    Err(Error::refused(format!("{subject} cannot be deleted: it is used by {}", users.join(", ")))
        .remedy("detach or delete those first; this step deleted nothing"))
}

/// Names those of the ids that outlive the removal: other people's, and with `own_too` the deployment's.
async fn staying<U: Resource>(
    session: &Session<'_>,
    ids: &[i64],
    doomed: &Doomed,
    own_too: bool,
) -> Result<Vec<String>> {
    let (mut names, asked) = (Vec::new(), Age::now());
    for id in ids {
        let user = match session.shelf::<U>().by_id(*id) {
            Some(own) => own,
            None => match session.everyones::<U>(asked).await?.by_id(*id) {
                Some(other) => other,
                None => continue,
            },
        };
        let goes = doomed.has(U::KIND, &user.name) || session.foreseen(U::KIND, &user.name).is_some();
        match (goes, session.owns(&user)) {
            (false, false) => names.push(format!("{} {} (not this deployment's)", U::KIND, user.name)),
            (false, true) if own_too => names.push(format!("{} {}", U::KIND, user.name)),
            _ => {}
        }
    }
    Ok(names)
}

pub fn deletion<T: Resource>(live: &Live<T>) -> Change {
    Change::delete(T::KIND, &live.name)
}

/// Detaches it from what it is still attached to, deletes it, and waits until it is gone. A plan has no permit.
pub async fn delete<T: Resource>(
    session: &Session<'_>,
    live: &Live<T>,
    permit: Option<Permit>,
) -> Result<()> {
    let Some(permit) = permit else {
        session.foresee(T::KIND, &live.name, Foreseen::Deleted);
        return Ok(());
    };
    let failed = |failure| Error::from(failure).context(format!("cannot delete {} {}", T::KIND, live.name));
    if T::KIND == Server::KIND {
        session.ssh.forget_server(&servers::ssh_id(live.id));
    }
    match session.insist(permit, live, T::release).await {
        // A firewall goes on listing a deleted server for a while, which its deletion waits out.
        Err(failure) if !failure.is("firewall_resource_not_found") => return Err(failed(failure)),
        _ => {}
    }
    match session.api.perform(permit, &Request::delete(live.path())).await {
        Err(failure) if !failure.is("not_found") => return Err(failed(failure)),
        _ => session.shelf::<T>().put(&live.name, None),
    }
    if T::KIND == Server::KIND {
        session.outdate_attachments();
    }
    Ok(())
}
