//! A listing of one kind of resource, shared by all who ask and kept current by this run's writes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use khost_host::Result;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::{Api, PAGE_SIZE};
use super::resource::{Live, Resource};

/// Times are for each page of the listing, so that a big deployment pays no more a second than a small one.
const RECENT: Duration = Duration::from_secs(2);
const WORKING: Duration = Duration::from_secs(60);

/// How old a listing may be.
#[derive(Clone, Copy)]
pub enum Age {
    Any,
    /// Good enough to decide what to change in the middle of a run.
    Working,
    /// Good enough for a script that is watching for a change.
    Recent,
    /// Begun after this moment.
    Since(Instant),
}

impl Age {
    pub fn now() -> Self {
        Self::Since(Instant::now())
    }
}

struct Entry<T> {
    as_of: Instant,
    /// `None` keeps a listing that began before a deletion from bringing the resource back.
    live: Option<Arc<Live<T>>>,
}

struct Contents<T> {
    by_name: BTreeMap<String, Entry<T>>,
    /// When the last listing began and ended.
    listed: Option<(Instant, Instant)>,
    /// When a write to another kind last changed these.
    outdated: Option<Instant>,
}

pub struct Shelf<T> {
    /// `None` lists the whole project.
    selector: Option<String>,
    contents: Mutex<Contents<T>>,
    listing: tokio::sync::Mutex<()>,
}

impl<T: Resource> Shelf<T> {
    pub fn new(selector: Option<String>) -> Self {
        let contents = Mutex::new(Contents { by_name: BTreeMap::new(), listed: None, outdated: None });
        Self { selector, contents, listing: tokio::sync::Mutex::default() }
    }

    fn is_within(&self, age: Age) -> bool {
        let contents = self.contents.lock();
        let pages = contents.by_name.len().div_ceil(PAGE_SIZE).max(1) as f64;
        contents.listed.is_some_and(|(began, ended)| match age {
            Age::Any => true,
            _ if contents.outdated.is_some_and(|moment| moment >= began) => false,
            Age::Working => ended.elapsed() < WORKING.mul_f64(pages),
            Age::Recent => ended.elapsed() < RECENT.mul_f64(pages),
            Age::Since(moment) => began > moment,
        })
    }

    /// Lists again if need be. All who wait meanwhile share the next listing.
    pub async fn refresh(&self, api: &Api, age: Age) -> Result<()> {
        if self.is_within(age) {
            return Ok(());
        }
        let _turn = self.listing.lock().await;
        if self.is_within(age) {
            return Ok(());
        }
        let began = Instant::now();
        // In order of id, what is created meanwhile moves nothing to another page.
        let mut request = T::listing().with("sort", "id:asc");
        if let Some(selector) = &self.selector {
            request = request.with("label_selector", selector);
        }
        let found: Vec<Live<T>> = api.list(request).await?;
        let mut contents = self.contents.lock();
        contents.by_name.retain(|_, entry| entry.as_of > began);
        for live in found.into_iter().map(Live::named) {
            let entry = contents.by_name.entry(live.name.clone());
            entry.or_insert(Entry { as_of: began, live: Some(Arc::new(live)) });
        }
        contents.listed = Some((began, Instant::now()));
        Ok(())
    }

    pub fn outdate(&self) {
        self.contents.lock().outdated = Some(Instant::now());
    }

    pub fn get(&self, name: &str) -> Option<Arc<Live<T>>> {
        self.contents.lock().by_name.get(name)?.live.clone()
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<Live<T>>> {
        self.contents.lock().by_name.values().filter_map(|entry| entry.live.clone()).collect()
    }

    pub fn by_id(&self, id: i64) -> Option<Arc<Live<T>>> {
        let contents = self.contents.lock();
        contents.by_name.values().filter_map(|entry| entry.live.as_ref()).find(|live| live.id == id).cloned()
    }

    pub fn put(&self, name: &str, live: Option<Arc<Live<T>>>) {
        self.contents.lock().by_name.insert(name.to_owned(), Entry { as_of: Instant::now(), live });
    }
}
