//! A project's tables of resources, and the context in which a request changes them.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Deref, DerefMut};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Id;
use super::actions::Action;
use super::budget::Budget;
use super::error::{ApiError, Result};
use super::firewalls::Firewall;
use super::floating_ips::FloatingIp;
use super::labels::Labels;
use super::load_balancers::LoadBalancer;
use super::networks::Network;
use super::placement_groups::PlacementGroup;
use super::primary_ips::PrimaryIp;
use super::request::NameOrId;
use super::resource::Resource;
use super::servers::Server;
use super::snapshots::Snapshot;
use super::ssh_keys::SshKey;
use super::volumes::Volume;
use crate::World;
use crate::faults::Effect;
use crate::world::{Millis, random_token};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProjectId {
    Main,
    Second,
}

impl ProjectId {
    pub const ALL: [ProjectId; 2] = [ProjectId::Main, ProjectId::Second];
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tokens {
    pub read_write: String,
    pub read_only: String,
}

impl Default for Tokens {
    fn default() -> Self {
        Self { read_write: random_token(), read_only: random_token() }
    }
}

/// Declares each kind of resource once: its [`Kind`], its table in [`Project`], and its names in the API.
macro_rules! kinds {
    ($($kind:ident $singular:literal $table:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Kind { $($kind,)* }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$kind,)*];

            pub fn singular(self) -> &'static str {
                match self { $(Kind::$kind => $singular,)* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Kind::$kind => stringify!($table),)* }
            }

            pub(super) fn endpoints(self) -> &'static dyn super::resource::Endpoints {
                match self { $(Kind::$kind => &std::marker::PhantomData::<$kind>,)* }
            }
        }

        #[derive(Default, Serialize, Deserialize)]
        pub struct Project {
            pub tokens: Tokens,
            pub budget: Budget,
            pub actions: BTreeMap<Id, Action>,
            /// How many running actions lock each resource.
            pub locks: HashMap<Id, usize>,
            $(#[serde(default)] pub $table: Table<$kind>,)*
        }

        $(impl Stored for $kind {
            const KIND: Kind = Kind::$kind;

            fn table(project: &Project) -> &Table<Self> {
                &project.$table
            }

            fn table_mut(project: &mut Project) -> &mut Table<Self> {
                &mut project.$table
            }
        })*
    };
}

kinds! {
    Server "server" servers,
    Network "network" networks,
    Firewall "firewall" firewalls,
    SshKey "ssh_key" ssh_keys,
    PlacementGroup "placement_group" placement_groups,
    LoadBalancer "load_balancer" load_balancers,
    Volume "volume" volumes,
    PrimaryIp "primary_ip" primary_ips,
    FloatingIp "floating_ip" floating_ips,
    Snapshot "image" images,
}

impl FromStr for Kind {
    type Err = String;

    /// From the plural name, such as `servers`.
    fn from_str(text: &str) -> std::result::Result<Self, String> {
        Kind::ALL.iter().copied().find(|kind| kind.plural() == text).ok_or_else(|| {
            let names: Vec<_> = Kind::ALL.iter().map(|kind| kind.plural()).collect();
            format!("`{text}` is not one of {}", names.join(", "))
        })
    }
}

pub trait Stored: Sized {
    const KIND: Kind;
    fn table(project: &Project) -> &Table<Self>;
    fn table_mut(project: &mut Project) -> &mut Table<Self>;
}

/// What all resources have in common, around what is particular to one kind.
#[derive(Serialize, Deserialize)]
pub struct Row<T> {
    pub id: Id,
    pub name: String,
    pub labels: Labels,
    pub created: Millis,
    pub protected: bool,
    pub data: T,
}

impl<T> Deref for Row<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

impl<T> DerefMut for Row<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.data
    }
}

#[derive(Serialize, Deserialize)]
pub struct Table<T> {
    rows: BTreeMap<Id, Row<T>>,
    by_name: HashMap<String, Id>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), by_name: HashMap::new() }
    }
}

impl<T: Stored> Table<T> {
    fn missing(id: Id) -> ApiError {
        ApiError::not_found(&format!("{} with ID {id}", T::KIND.singular()))
    }

    pub fn get(&self, id: Id) -> Result<&Row<T>> {
        self.rows.get(&id).ok_or_else(|| Self::missing(id))
    }

    pub fn get_mut(&mut self, id: Id) -> Result<&mut Row<T>> {
        self.rows.get_mut(&id).ok_or_else(|| Self::missing(id))
    }

    pub fn named(&self, name: &str) -> Option<&Row<T>> {
        self.rows.get(self.by_name.get(name)?)
    }

    pub fn find(&self, wanted: &NameOrId) -> Option<&Row<T>> {
        match wanted {
            NameOrId::Id(id) => self.rows.get(id),
            NameOrId::Name(name) => self.named(name).or_else(|| self.rows.get(&name.parse().ok()?)),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Row<T>> {
        self.rows.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Row<T>> {
        self.rows.values_mut()
    }

    pub fn remove(&mut self, id: Id) -> Result<Row<T>> {
        let row = self.rows.remove(&id).ok_or_else(|| Self::missing(id))?;
        self.by_name.remove(&row.name);
        Ok(row)
    }

    pub fn insert(&mut self, row: Row<T>) {
        self.by_name.insert(row.name.clone(), row.id);
        self.rows.insert(row.id, row);
    }
}

/// One project of a world, open for change.
pub struct Call<'a> {
    pub world: &'a mut World,
    pub project: ProjectId,
    /// The fault that struck the request, if it concerns the request's actions.
    pub effect: Option<Effect>,
}

impl Deref for Call<'_> {
    type Target = Project;

    fn deref(&self) -> &Project {
        self.world.hetzner.project(self.project)
    }
}

impl DerefMut for Call<'_> {
    fn deref_mut(&mut self) -> &mut Project {
        self.world.hetzner.project_mut(self.project)
    }
}

impl<'a> Call<'a> {
    pub fn new(world: &'a mut World, project: ProjectId) -> Self {
        Self { world, project, effect: None }
    }

    pub fn new_id(&mut self) -> Id {
        self.world.hetzner.next_id()
    }

    /// Stores a new resource that [`Call::admit`] has let through.
    pub fn add<T: Resource>(&mut self, id: Id, name: String, labels: Option<Labels>, data: T) {
        let (labels, created) = (labels.unwrap_or_default(), self.world.now);
        T::table_mut(self).insert(Row { id, name, labels, created, protected: false, data });
    }
}
