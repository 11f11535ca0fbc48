//! The `get_`, `list_` and `delete_` primitives, which work alike for every kind.

use std::sync::Arc;

use khost_host::{Call, Declaration, Error, Registry, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::labels::{self, Labels};
use super::project::Foreseen;
use super::resource::{Described, Reference, Resource};
use super::servers::Server;
use super::shelf::Age;
use super::{Hetzner, removal};

/// Declares all three for a kind, given its name, its noun and the name that the examples use.
macro_rules! add_lookups {
    ($registry:expr, $hetzner:expr, $type:ty, $kind:literal, $noun:literal, $example:literal) => {
        $crate::hetzner::lookups::register::<$type>(
            $registry,
            $hetzner,
            [
                khost_host::Primitive::read(
                    concat!("get_", $kind),
                    concat!("The deployment's ", $noun, " of this name, or nothing."),
                )
                .example(concat!("get_", $kind, "(\"", $example, "\")")),
                khost_host::Primitive::read(
                    concat!("list_", $kind, "s"),
                    concat!("The deployment's ", $noun, "s, in order of name."),
                )
                .example(concat!("list_", $kind, "s(#{ labels: #{ role: \"web\" } })")),
                khost_host::Primitive::delete(
                    concat!("delete_", $kind),
                    concat!("Deletes the deployment's ", $noun, " of this name, if there is one."),
                )
                .example(concat!("delete_", $kind, "(\"", $example, "\")")),
            ],
        )
    };
}
pub(super) use add_lookups;

pub(super) fn register<T: Resource>(registry: &mut Registry, hetzner: &Arc<Hetzner>, all: [Declaration; 3]) {
    let [getter, lister, deleter] = all;
    registry.add(getter.positional(&["name"]).runs_with(hetzner, get::<T>));
    registry.add(lister.runs_with(hetzner, list::<T>));
    registry.add(deleter.positional(&["name"]).takes_placeholders().runs_with(hetzner, delete::<T>));
}

#[derive(Deserialize, JsonSchema)]
struct One {
    /// Its name, or the map that a primitive returned for it.
    name: Reference,
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    /// Its name, or the map that a primitive returned for it.
    name: Reference,
    /// False skips the question, for an empty placement group or what has the label `khost/temporary`.
    ask: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct Filter {
    /// Only those that have all these labels.
    #[serde(default)]
    labels: Labels,
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    /// Its name.
    pub name: String,
    /// Whether there was something to delete.
    pub changed: bool,
}

async fn get<T: Resource>(
    hetzner: Arc<Hetzner>,
    call: Call,
    input: One,
) -> Result<Option<Described<T::Details>>> {
    let session = hetzner.session(&call).await?;
    let live = session.owned::<T>(Age::Recent).await?.get(input.name.name());
    Ok(live.map(|live| live.describe(&session.project, false)))
}

async fn list<T: Resource>(
    hetzner: Arc<Hetzner>,
    call: Call,
    filter: Filter,
) -> Result<Vec<Described<T::Details>>> {
    let session = hetzner.session(&call).await?;
    let mut all = session.owned::<T>(Age::Recent).await?.all();
    all.retain(|live| filter.labels.iter().all(|(key, value)| labels::has(&live.labels, key, value)));
    Ok(all.iter().map(|live| live.describe(&session.project, false)).collect())
}

async fn delete<T: Resource>(hetzner: Arc<Hetzner>, call: Call, input: Delete) -> Result<Deleted> {
    let (session, name) = (hetzner.session(&call).await?, input.name.name());
    if khost_host::unknown::in_text(name) {
        return Err(Error::deferred(format!("delete_{}", T::KIND)));
    }
    let _lock = session.lock(T::KIND, name).await;
    // What uses it may have changed since it was listed. Nothing can use a server.
    let age = if T::KIND == Server::KIND { Age::Recent } else { Age::now() };
    let live = session.own::<T>(name, age).await?;
    // A map that describes a predecessor of the same name does not mean this one.
    let live = live.filter(|live| input.name.id().is_none_or(|id| id == live.id));
    let live = live.filter(|_| session.foreseen(T::KIND, name) != Some(Foreseen::Deleted));
    if let Some(live) = &live {
        removal::check(&session, live, &removal::Doomed::default()).await?;
        let permit = match input.ask {
            Some(false) if T::HOLDS_NOTHING || live.labels.contains_key(labels::TEMPORARY) => {
                call.permit_unasked(removal::deletion(live))?
            }
            Some(false) => return Err(Error::invalid(format!("ask: deleting a {} always asks", T::KIND))),
            _ => call.permit(removal::deletion(live)).await?,
        };
        removal::delete(&session, live, permit).await?;
    }
    Ok(Deleted { name: name.to_owned(), changed: live.is_some() })
}
