//! One deployment's view of a Hetzner project.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hcloud::models::ReplaceServerRequest;
use khost_host::{Call, Error, Identity, Permit, Result, did_you_mean, unknown};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::Hetzner;
use super::api::{ATTEMPTS, Action, Api, Class, Failure, Request, back_off};
use super::catalogue::Catalogue;
use super::kinds::addresses::{FloatingIp, PrimaryIp};
use super::kinds::network::Layout;
use super::kinds::ssh_key::SshKey;
use super::kinds::volume::Volume;
use super::labels::{self, Labels};
use super::resource::{Live, Reference, Resource};
use super::servers::Server;
use super::shelf::{Age, Shelf};
use crate::ssh::Ssh;

/// A kind and a name.
type Key = (&'static str, String);
type AnyShelf = Arc<dyn Any + Send + Sync>;

/// What a plan has said it would do to a resource, which its later steps go by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Foreseen {
    Created,
    Deleted,
}

pub struct Project {
    pub api: Arc<Api>,
    pub catalogue: Arc<Catalogue>,
    pub ssh: Arc<Ssh>,
    pub identity: Identity,
    /// Networks as the script has declared them, by name.
    pub layouts: Mutex<HashMap<String, Layout>>,
    /// The real names of SSH keys that turned out to exist under another one.
    pub aliases: Mutex<HashMap<Key, String>>,
    /// By kind, and by whether the shelf holds only what is owned.
    shelves: Mutex<HashMap<(&'static str, bool), AnyShelf>>,
    locks: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<()>>>>,
    foreseen: Mutex<HashMap<Key, Foreseen>>,
    warnings: Mutex<HashSet<String>>,
}

impl Project {
    pub(super) fn new(hetzner: &Hetzner, identity: &Identity) -> Self {
        Self {
            api: hetzner.api.clone(),
            catalogue: hetzner.catalogue.clone(),
            ssh: hetzner.ssh.clone(),
            identity: identity.clone(),
            layouts: Mutex::default(),
            aliases: Mutex::default(),
            shelves: Mutex::default(),
            locks: Mutex::default(),
            foreseen: Mutex::default(),
            warnings: Mutex::default(),
        }
    }

    fn shelf_of<T: Resource>(&self, owned: bool) -> Arc<Shelf<T>> {
        let new = || -> AnyShelf {
            Arc::new(Shelf::<T>::new(owned.then(|| labels::selector(&self.identity.labels()))))
        };
        let shelf = self.shelves.lock().entry((T::KIND, owned)).or_insert_with(new).clone();
        shelf.downcast().expect("each kind has one type")
    }

    /// What the deployment owns, as last seen.
    pub fn shelf<T: Resource>(&self) -> Arc<Shelf<T>> {
        self.shelf_of(true)
    }

    pub async fn owned<T: Resource>(&self, age: Age) -> Result<Arc<Shelf<T>>> {
        let shelf = self.shelf();
        shelf.refresh(&self.api, age).await.map(|()| shelf)
    }

    /// The whole project. This run's writes do not keep it current, so it serves for what is not owned.
    pub async fn everyones<T: Resource>(&self, age: Age) -> Result<Arc<Shelf<T>>> {
        let shelf = self.shelf_of(false);
        shelf.refresh(&self.api, age).await.map(|()| shelf)
    }

    /// Lists at once what a first order of a server would list in turn.
    pub async fn prepare_to_order(&self) -> Result<()> {
        tokio::try_join!(self.everyones::<Server>(Age::Any), self.everyones::<SshKey>(Age::Working)).map(drop)
    }

    pub fn owns<T>(&self, live: &Live<T>) -> bool {
        self.identity.owns(&live.labels)
    }

    /// Someone else's resource of this name. An answer that would be an error is checked on a recent listing.
    async fn foreign<T: Resource>(&self, name: &str, wanted: bool) -> Result<Option<Arc<Live<T>>>> {
        let find = |shelf: Arc<Shelf<T>>| shelf.get(name).filter(|live| !self.owns(live));
        let found = find(self.everyones(if wanted { Age::Working } else { Age::Any }).await?);
        if found.is_some() == wanted { Ok(found) } else { Ok(find(self.everyones(Age::Recent).await?)) }
    }

    /// The deployment's resource of this name. Someone else's is an error.
    pub async fn own<T: Resource>(&self, name: &str, age: Age) -> Result<Option<Arc<Live<T>>>> {
        match self.owned::<T>(age).await?.get(name) {
            None => self.foreign::<T>(name, false).await?.map_or(Ok(None), |live| Err(self.not_ours(&live))),
            own => Ok(own),
        }
    }

    /// The name of a resource that has been listed, or else its id.
    pub fn name_of<T: Resource>(&self, id: i64) -> String {
        let live = self.shelf::<T>().by_id(id).or_else(|| self.shelf_of::<T>(false).by_id(id));
        live.map_or_else(|| id.to_string(), |live| live.name.clone())
    }

    /// Making or deleting a server changes what these report as attached.
    pub fn outdate_attachments(&self) {
        self.shelf::<Volume>().outdate();
        self.shelf::<PrimaryIp>().outdate();
        self.shelf::<FloatingIp>().outdate();
    }

    /// Keeps other calls of this run off one resource.
    pub async fn lock(&self, kind: &'static str, name: &str) -> OwnedMutexGuard<()> {
        let lock = self.locks.lock().entry((kind, name.to_owned())).or_default().clone();
        lock.lock_owned().await
    }

    pub fn keep<T: Resource>(&self, live: Live<T>) -> Arc<Live<T>> {
        let live = Arc::new(live);
        self.shelf().put(&live.name, Some(live.clone()));
        live
    }

    /// Asks Hetzner for the one resource of this name, and refuses it when it is someone else's.
    pub async fn fetch<T: Resource>(&self, name: &str) -> Result<Option<Arc<Live<T>>>> {
        let found: Vec<Live<T>> = self.api.list(Request::get(T::path()).with("name", name)).await?;
        let found = found.into_iter().next().map(Arc::new);
        self.shelf().put(name, found.clone().filter(|live| self.owns(live)));
        match found {
            Some(live) if !self.owns(&live) => Err(self.not_ours(&live)),
            found => Ok(found),
        }
    }

    /// Waits for whatever Hetzner is doing to it, such as the work of a killed run, and looks again.
    pub async fn settle<T: Resource>(&self, live: &Live<T>) -> Result<Option<Arc<Live<T>>>> {
        let request = Request::get(format!("{}/actions", live.path())).with("status", "running");
        match self.api.list::<Action>(request).await {
            // How they end shows in the resource itself.
            Ok(running) => match self.api.wait(running).await {
                Err(failure) if failure.code.is_empty() => return Err(failure.into()),
                _ => {}
            },
            Err(failure) if failure.is("not_found") => {}
            Err(failure) => return Err(failure.into()),
        }
        self.fetch(&live.name).await
    }

    /// Sends the write that `next` asks for. After a failure it looks again, since the write may have worked.
    pub async fn insist<T: Resource>(
        &self,
        permit: Permit,
        live: &Live<T>,
        next: impl Fn(&Live<T>) -> Option<Request>,
    ) -> Result<(), Failure> {
        let (mut pending, mut attempt) = (next(live), 0);
        while let Some(request) = pending {
            let Err(failure) = self.api.perform(permit, &request).await else { break };
            back_off(attempt).await;
            attempt += 1;
            pending = self.settle(live).await?.and_then(|live| next(&live));
            let is_hopeless = pending.as_ref() == Some(&request) && failure.class != Class::Uncertain;
            if is_hopeless || pending.is_some() && attempt == ATTEMPTS {
                return Err(failure);
            }
        }
        Ok(())
    }

    pub async fn relabel<T: Resource>(
        &self,
        permit: Permit,
        live: &Live<T>,
        labels: Labels,
    ) -> Result<Arc<Live<T>>, Failure> {
        // Every kind takes the same body as a server.
        let body = ReplaceServerRequest { labels: Some(labels.clone().into_iter().collect()), name: None };
        self.api.write(permit, &Request::put(live.path(), body)).await?;
        Ok(self.keep(Live { labels, ..live.clone() }))
    }

    pub fn not_ours<T: Resource>(&self, live: &Live<T>) -> Error {
        let owner = match (live.labels.get(labels::DEPLOYMENT), live.labels.get("khost/flow")) {
            (Some(name), Some(flow)) => format!("belongs to deployment {name} of {flow}"),
            _ => format!("does not belong to deployment {}", self.identity.name()),
        };
        Error::refused(format!("{} {} exists and {owner}", T::KIND, live.name))
            .remedy("khost changes and deletes only what it made; use another name")
    }
}

/// One call's access to the project.
pub struct Session<'a> {
    pub project: Arc<Project>,
    pub call: &'a Call,
}

impl std::ops::Deref for Session<'_> {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// A resource that an argument names.
pub struct Resolved<T> {
    pub name: String,
    /// `None` in a plan, when it is yet to be made.
    pub live: Option<Arc<Live<T>>>,
}

impl<T> Resolved<T> {
    /// No resource has the id of one that is only planned, and a plan sends no request that holds it.
    pub fn id(&self) -> i64 {
        self.live.as_ref().map_or(0, |live| live.id)
    }
}

impl Session<'_> {
    pub fn warn_once(&self, text: String) {
        if self.warnings.lock().insert(text.clone()) {
            self.call.warn(text);
        }
    }

    pub fn foresee(&self, kind: &'static str, name: &str, what: Foreseen) {
        self.foreseen.lock().insert((kind, name.to_owned()), what);
    }

    pub fn foreseen(&self, kind: &'static str, name: &str) -> Option<Foreseen> {
        self.foreseen.lock().get(&(kind, name.to_owned())).copied().filter(|_| self.call.planning())
    }

    /// Finds a resource to use, which need not be the deployment's own.
    pub async fn resolve<T: Resource>(&self, reference: &Reference) -> Result<Resolved<T>> {
        let alias = self.aliases.lock().get(&(T::KIND, reference.name().to_owned())).cloned();
        let name = alias.unwrap_or_else(|| reference.name().to_owned());
        self.call.declare(T::KIND, &name);
        if unknown::in_text(&name) || self.foreseen(T::KIND, &name) == Some(Foreseen::Created) {
            return Ok(Resolved { name, live: None });
        }
        let mut live = self.owned::<T>(Age::Working).await?.get(&name);
        if live.is_none() {
            live = self.foreign(&name, true).await?;
        }
        if live.is_some() {
            return Ok(Resolved { name, live });
        }
        let known = [self.shelf::<T>().all(), self.shelf_of::<T>(false).all()].concat();
        let names: std::collections::BTreeSet<&str> = known.iter().map(|live| &*live.name).collect();
        let hint = if names.is_empty() { String::new() } else { format!("; {}", did_you_mean(&name, names)) };
        Err(Error::invalid(format!("there is no {} `{name}`{hint}", T::KIND))
            .remedy(format!("make it first with create_{}", T::KIND)))
    }

    pub async fn resolve_given<T: Resource>(
        &self,
        reference: Option<&Reference>,
    ) -> Result<Option<Resolved<T>>> {
        match reference {
            Some(reference) => self.resolve(reference).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn resolve_all<T: Resource>(&self, references: &[Reference]) -> Result<Vec<Resolved<T>>> {
        let mut all: Vec<Resolved<T>> = Vec::new();
        for reference in references {
            let resolved = self.resolve(reference).await?;
            if all.iter().all(|earlier| earlier.name != resolved.name) {
                all.push(resolved);
            }
        }
        Ok(all)
    }
}
