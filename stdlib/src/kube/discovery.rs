//! Which kinds a cluster serves, asked for piece by piece as they are needed.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesOrdered;
use khost_host::{Error, Result, Seconds, Value, did_you_mean, nearest};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Cluster;
use super::cluster::Request;
use super::manifest::{items, text};

/// How long a search through all groups waits for one that is down, such as that of a metrics server.
const SEARCH_PATIENCE: Seconds = Seconds::new(3);

/// A kind, at one version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    /// Whether `status` is written apart from the rest.
    pub has_status: bool,
}

impl Resource {
    pub(super) fn core(kind: &str, plural: &str, namespaced: bool) -> Self {
        Self {
            api_version: "v1".into(),
            kind: kind.into(),
            plural: plural.into(),
            namespaced,
            has_status: false,
        }
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// The path of the collection, in one namespace or across all.
    pub(super) fn collection(&self, namespace: Option<&str>) -> Result<String> {
        let root = root_of(&self.api_version)?;
        Ok(match namespace.filter(|_| self.namespaced) {
            Some(namespace) => format!("{root}/namespaces/{}/{}", segment(namespace)?, self.plural),
            None => format!("{root}/{}", self.plural),
        })
    }
}

pub(super) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

fn root_of(api_version: &str) -> Result<String> {
    Ok(match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group)?, segment(version)?),
        None => format!("/api/{}", segment(api_version)?),
    })
}

/// A name as one piece of a path.
pub(super) fn segment(name: &str) -> Result<String> {
    if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
        return Err(Error::invalid(format!("`{name}` cannot be a name in Kubernetes")));
    }
    Ok(url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20"))
}

/// A discovery document, with the time at which it was asked for.
type Slot = tokio::sync::Mutex<Option<(Instant, Arc<Value>)>>;

#[derive(Default)]
pub(super) struct Discovery(Mutex<HashMap<String, Arc<Slot>>>);

/// What a group serves at one version.
pub(super) struct Served {
    api_version: String,
    document: Arc<Value>,
}

impl Served {
    fn rows(&self) -> impl Iterator<Item = &Value> {
        items(&self.document["resources"]).iter().filter(|row| !text(&row["name"]).contains('/'))
    }

    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.rows().map(|row| text(&row["kind"]))
    }

    pub fn kind(&self, kind: &str) -> Option<Resource> {
        self.rows().find(|row| row["kind"] == kind).map(|row| self.resource(row))
    }

    fn called(&self, word: &str) -> Option<Resource> {
        let matches = |row: &&Value| {
            let mut names = [&row["kind"], &row["name"], &row["singularName"]]
                .into_iter()
                .chain(items(&row["shortNames"]));
            names.any(|name| text(name).eq_ignore_ascii_case(word))
        };
        self.rows().find(matches).map(|row| self.resource(row))
    }

    fn resource(&self, row: &Value) -> Resource {
        let status = format!("{}/status", text(&row["name"]));
        Resource {
            api_version: self.api_version.clone(),
            kind: text(&row["kind"]).to_owned(),
            plural: text(&row["name"]).to_owned(),
            namespaced: row["namespaced"] == true,
            has_status: items(&self.document["resources"]).iter().any(|row| row["name"] == status),
        }
    }
}

impl Cluster {
    /// A remembered document serves, unless it was asked for before `since`. An absent one is null.
    async fn discover(&self, path: String, since: Option<Instant>) -> Result<Arc<Value>> {
        let slot = self.client.discovery.0.lock().entry(path.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((_, document)) =
            slot.as_ref().filter(|(asked, _)| since.is_none_or(|since| *asked >= since))
        {
            return Ok(document.clone());
        }
        let asked = Instant::now();
        let document = Arc::new(self.found(&Request::get(path, &[])).await?.unwrap_or_default());
        *slot = Some((asked, document.clone()));
        Ok(document)
    }

    pub(super) async fn served(&self, api_version: &str, since: Option<Instant>) -> Result<Served> {
        let document = self.discover(root_of(api_version)?, since).await?;
        Ok(Served { api_version: api_version.to_owned(), document })
    }

    /// The versions of one group, or of all named groups, with each group's preferred version first.
    async fn versions(&self, group: Option<&str>, since: Option<Instant>) -> Result<Vec<String>> {
        if group == Some("") {
            return Ok(vec!["v1".to_owned()]);
        }
        let groups = self.discover("/apis".to_owned(), since).await?;
        let mut versions = Vec::new();
        for entry in
            items(&groups["groups"]).iter().filter(|entry| group.is_none_or(|group| entry["name"] == group))
        {
            let preferred = &entry["preferredVersion"]["groupVersion"];
            let others = items(&entry["versions"]).iter().map(|version| &version["groupVersion"]);
            let all = std::iter::once(preferred).chain(others.filter(|version| *version != preferred));
            versions.extend(all.filter_map(Value::as_str).map(str::to_owned));
        }
        // These are down for as long as their pods are, and repeat the names of core kinds.
        versions.sort_by_key(|version| version.contains("metrics.k8s.io/"));
        Ok(versions)
    }

    /// A kind of this group at its best version, or `None` when the cluster does not serve it.
    pub(super) async fn kind_in(&self, group: &str, kind: &str) -> Result<Option<Resource>> {
        for since in [None, Some(Instant::now())] {
            for version in self.versions(Some(group), since).await? {
                if let Some(resource) = self.served(&version, since).await?.kind(kind) {
                    return Ok(Some(resource));
                }
            }
        }
        Ok(None)
    }

    pub async fn serves(&self, resource: &Resource) -> Result<bool> {
        Ok(self.served(&resource.api_version, None).await?.kind(&resource.kind).is_some())
    }

    /// Finds a kind as kubectl takes it: `Node`, `nodes`, `no`, `deployments.apps` or `deployments.v1.apps`.
    /// An unknown kind is `ErrorKind::Invalid`, or is deferred in a plan whose changes may bring it.
    pub async fn resource(&self, name: &str) -> Result<Resource> {
        let start = Instant::now();
        let mut search = Search::default();
        for since in [None, Some(start)] {
            search = Search::default();
            if let Some(resource) = self.search(name, since, &mut search).await? {
                return Ok(resource);
            }
        }
        if self.call.follows_planned_changes() {
            return Err(Error::deferred(format!(
                "work on {name}, a kind that the cluster does not serve yet"
            )));
        }
        let kinds = || search.served.iter().flat_map(Served::kinds);
        let word = name.split('.').next().unwrap_or(name);
        let hint = nearest(word, kinds()).map(|kind| format!("; did you mean `{kind}`?")).unwrap_or_default();
        let unknown = format!("the cluster serves no kind `{name}`{hint}");
        Err(match search.trouble {
            Some(trouble) if hint.is_empty() => {
                trouble.context(format!("{unknown}, unless in a group that is down"))
            }
            _ => Error::invalid(unknown),
        })
    }

    async fn search(
        &self,
        name: &str,
        since: Option<Instant>,
        search: &mut Search,
    ) -> Result<Option<Resource>> {
        let (word, versions, hasty) = match name.split_once('.') {
            Some((word, group)) => {
                let mut versions = self.versions(Some(group), since).await?;
                if versions.is_empty() {
                    let (version, group) = group.split_once('.').unwrap_or((group, ""));
                    versions.push(if group.is_empty() {
                        version.to_owned()
                    } else {
                        format!("{group}/{version}")
                    });
                }
                (word, versions, self.clone())
            }
            None => {
                let core = self.served("v1", since).await?;
                if let Some(resource) = core.called(name) {
                    return Ok(Some(resource));
                }
                search.served.push(core);
                (name, self.versions(None, since).await?, self.within(SEARCH_PATIENCE))
            }
        };
        let mut answers = FuturesOrdered::new();
        for version in &versions {
            answers.push_back(hasty.served(version, since));
        }
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(served) => match served.called(word) {
                    Some(resource) => return Ok(Some(resource)),
                    None => search.served.push(served),
                },
                Err(error) => search.trouble = Some(error),
            }
        }
        Ok(None)
    }
}

#[derive(Default)]
struct Search {
    served: Vec<Served>,
    trouble: Option<Error>,
}

/// Says that a manifest's kind is not served, and what is.
pub(super) fn not_served(served: &Served, kind: &str) -> String {
    let missing = format!("the cluster serves no kind {kind} in {}", served.api_version);
    match served.kinds().next() {
        Some(_) => format!("{missing}; {}", did_you_mean(kind, served.kinds())),
        None => missing,
    }
}
