//! What a deployment owns in the world, and its removal by `destroy` and `--prune`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;

use crate::{Call, Change, Charge, Dispatcher, Effect, Error, Event, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Disposable,
    /// Holds users' data, so it outlives a removal unless that is asked for.
    Data,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Owned {
    pub kind: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub retention: Retention,
    pub protected: bool,
    /// Made by a controller in the deployment's cluster. No script declares it, so it is never surplus.
    pub indirect: bool,
    pub charge: Option<Charge>,
}

/// A system in which deployments own labelled resources.
#[async_trait]
pub trait Provider: Send + Sync {
    /// The module of its primitives.
    fn module(&self) -> &'static str;

    /// Whether to take it as in use where no script says which providers are, as in the REPL.
    fn is_implied_by_credentials(&self) -> bool {
        true
    }

    /// Takes from the run's parameters where to look, if its credentials do not say.
    fn locate(&self, _params: &Value) {}

    /// Its credentials, which are masked from the start of the run.
    fn secrets(&self) -> Vec<String>;

    /// Text that differs between accounts; only its hash is stored. An error says which credential is missing.
    fn account(&self) -> Result<String>;

    /// Everything that carries the labels of the call's identity, as this run has left it.
    async fn owned(&self, call: &Call) -> Result<Vec<Owned>>;

    /// As `owned`, but before a tear-down: with the indirect resources, and with the charges for data.
    async fn owned_in_full(&self, call: &Call) -> Result<Vec<Owned>>;

    /// Deletes these in a working order, each under its own permit.
    async fn remove(&self, call: &Call, doomed: &[Owned]) -> Result<()>;
}

type Holdings = Vec<(Arc<dyn Provider>, Vec<Owned>)>;

impl Dispatcher {
    /// Shows the run's parameters to the providers. Call it before the deployment is first used.
    pub fn locate(&self, params: &Value) {
        self.providers().for_each(|provider| provider.locate(params));
    }

    /// The providers that have credentials. The others raise their own error when they are called.
    pub(crate) fn reachable_providers(&self) -> impl Iterator<Item = &Arc<dyn Provider>> {
        self.providers().filter(|provider| provider.account().is_ok())
    }

    async fn holdings(&self) -> Result<Holdings> {
        let call = &self.reader.call().ok_or_else(Error::cancelled)?;
        let listings = self
            .reachable_providers()
            .map(|provider| async { Ok::<_, Error>((provider.clone(), provider.owned(call).await?)) });
        try_join_all(listings).await
    }

    pub async fn owned(&self) -> Result<Vec<Owned>> {
        Ok(self.holdings().await?.into_iter().flat_map(|(_, owned)| owned).collect())
    }

    /// Reports what is owned but was not declared by this run, and removes it if `prune` is set.
    pub async fn settle_surplus(self: &Arc<Self>, prune: bool) -> Result<()> {
        let mut holdings = self.holdings().await?;
        for (_, owned) in &mut holdings {
            let declared = self.declared.lock();
            let deleted =
                |item: &Owned| self.report.lock().changes.iter().any(|change| deletes(change, item));
            owned.retain(|item| {
                !item.indirect
                    && !declared.contains(&(item.kind.clone(), item.name.clone()))
                    && !deleted(item)
            });
        }
        // Deferred work may yet declare what looks surplus now.
        if prune && self.report.lock().deferred.is_empty() {
            return self.perform(Effect::Delete, "prune".to_owned(), |call| remove(call, holdings)).await;
        }
        self.report.lock().surplus = holdings.into_iter().flat_map(|(_, owned)| owned).collect();
        Ok(())
    }

    /// Notes what exists after a failure, as far as that can be learnt at once.
    pub async fn note_existing(&self) {
        if let Ok(Ok(owned)) = tokio::time::timeout(Duration::from_secs(3), self.owned()).await {
            self.report.lock().existing = owned;
        }
    }

    /// When it is not known which providers are in use, the credentials of any one will do.
    pub fn require_credentials(&self) -> Result<()> {
        if self.options.modules.is_none() && self.reachable_providers().next().is_some() {
            return Ok(());
        }
        self.providers().try_for_each(|provider| provider.account().map(drop))
    }

    /// What a tear-down must pass before any of it happens, a script's own part included.
    pub async fn check_destroyable(&self) -> Result<()> {
        self.require_credentials()?;
        let goes = |item: &&Owned| self.options.delete_data || item.retention == Retention::Disposable;
        refuse_protected(self.owned().await?.iter().filter(goes))
    }

    /// Removes everything that the deployment owns, then its local state unless data remains.
    pub async fn destroy(self: &Arc<Self>) -> Result<()> {
        self.require_credentials()?;
        let deployment = self.deployment().await?;
        let call = self.reader.call().ok_or_else(Error::cancelled)?;
        let mut holdings = Holdings::new();
        for provider in self.reachable_providers() {
            holdings.push((provider.clone(), provider.owned_in_full(&call).await?));
        }
        self.perform(Effect::Delete, "destroy".to_owned(), |call| remove(call, holdings)).await?;
        let data_remains = !self.report.lock().kept.is_empty();
        deployment.erase(data_remains)?.into_iter().for_each(|kept| self.emit(Event::Log(kept)));
        Ok(())
    }
}

fn deletion(item: &Owned) -> Change {
    Change::delete(&item.kind, &item.name)
}

fn deletes(change: &Change, item: &Owned) -> bool {
    change.action == crate::Action::Delete && change.kind == item.kind && change.name == item.name
}

fn refuse_protected<'a>(doomed: impl Iterator<Item = &'a Owned>) -> Result<()> {
    let protected: Vec<String> =
        doomed.filter(|item| item.protected).map(|item| format!("{} {}", item.kind, item.name)).collect();
    if protected.is_empty() {
        return Ok(());
    }
    Err(Error::refused(format!("protected from deletion: {}", protected.join(", ")))
        .remedy("nothing was deleted; run the script with `protect` set to false first"))
}

async fn remove(call: Call, mut holdings: Holdings) -> Result<()> {
    if !call.dispatcher.options.delete_data {
        for (_, owned) in &mut holdings {
            let data = owned.extract_if(.., |item| item.retention == Retention::Data);
            call.dispatcher.report.lock().kept.extend(data);
        }
    }
    let doomed = || holdings.iter().flat_map(|(_, owned)| owned);
    refuse_protected(doomed())?;
    call.approve(&doomed().map(deletion).collect::<Vec<_>>()).await?;
    for (provider, owned) in holdings.iter().filter(|(_, owned)| !owned.is_empty()) {
        provider.remove(&call, owned).await?;
    }
    Ok(())
}
