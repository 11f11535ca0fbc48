//! The names of clusters and node pools, and reading them.

use std::collections::BTreeMap;
use std::fmt;

use khost_host::{Action, Change, Error, Result, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::failure::{items, text};
use super::transport::Request;
use super::{Google, checks};

pub(super) const API: &str = "https://gkeonprem.googleapis.com/v1";
pub(super) const CLUSTER: &str = "gke_onprem_cluster";
const POOL: &str = "gke_onprem_node_pool";
const CLUSTERS: &str = "bareMetalClusters";
const POOLS: &str = "bareMetalNodePools";

/// A cluster: what `gke_onprem_cluster` took or returned, or a map of these keys.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("additionalProperties" = true))]
pub(super) struct ClusterRef {
    /// The cluster's name.
    name: String,
    /// The region that holds its record.
    #[serde(default = "usual_region")]
    region: String,
    /// The project. Unset: the parameter `project_id`, or GOOGLE_CLOUD_PROJECT.
    project_id: Option<String>,
}

pub(super) fn usual_region() -> String {
    "us-west1".to_owned()
}

/// A cluster, or one of its node pools.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Target {
    pub project: String,
    pub region: String,
    pub cluster: String,
    pub pool: Option<String>,
}

/// Google may answer with a project's number where it was given its id.
pub(super) fn below_project(name: &str) -> &str {
    name.splitn(3, '/').nth(2).unwrap_or(name)
}

pub(super) fn annotations(live: &Value) -> BTreeMap<String, String> {
    BTreeMap::deserialize(&live["annotations"]).unwrap_or_default()
}

impl ClusterRef {
    pub fn target(&self, google: &Google) -> Result<Target> {
        Error::unless_empty("cluster", &checks::cluster_place(&self.name, &self.region))?;
        Ok(Target::cluster(google.project(self.project_id.as_deref())?, &self.region, &self.name))
    }
}

impl Target {
    pub fn cluster(project: &str, region: &str, name: &str) -> Self {
        Self { project: project.into(), region: region.into(), cluster: name.into(), pool: None }
    }

    fn of(project: &str, live: &Value) -> Result<Self> {
        match below_project(text(&live["name"])).split('/').collect::<Vec<_>>()[..] {
            ["locations", region, CLUSTERS, name] => Ok(Self::cluster(project, region, name)),
            ["locations", region, CLUSTERS, name, POOLS, pool] => {
                Ok(Self::cluster(project, region, name).with_pool(pool))
            }
            _ => Err(Error::failed(format!("Google lists {}, which names no cluster or pool", live["name"]))),
        }
    }

    pub fn with_pool(&self, pool: &str) -> Self {
        Self { pool: Some(pool.into()), ..self.clone() }
    }

    pub fn kind(&self) -> &'static str {
        if self.pool.is_some() { POOL } else { CLUSTER }
    }

    /// Its name in plans.
    pub fn name(&self) -> String {
        self.pool.as_ref().map_or_else(|| self.cluster.clone(), |pool| format!("{}/{pool}", self.cluster))
    }

    pub fn change(&self, action: Action) -> Change {
        Change::new(action, self.kind(), self.name())
    }

    pub fn location(&self) -> String {
        format!("projects/{}/locations/{}", self.project, self.region)
    }

    /// The collection that it is in, the parameter that names a new member, and its own name there.
    pub fn place(&self) -> (String, &'static str, &str) {
        let clusters = format!("{}/{CLUSTERS}", self.location());
        match &self.pool {
            None => (clusters, "bareMetalClusterId", &self.cluster),
            Some(pool) => (format!("{clusters}/{}/{POOLS}", self.cluster), "bareMetalNodePoolId", pool),
        }
    }

    pub fn path(&self) -> String {
        let (collection, _, id) = self.place();
        format!("{collection}/{id}")
    }

    pub fn url(&self) -> String {
        format!("{API}/{}", self.path())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", if self.pool.is_some() { "node pool" } else { "cluster" }, self.name())
    }
}

impl Google {
    pub(super) async fn get(&self, target: &Target) -> Result<Option<Value>> {
        let request = Request::get(target.url());
        // Without this, a cluster whose creation did not get as far as the admin cluster looks absent.
        let request = if target.pool.is_none() { request.with("allowMissing", "true") } else { request };
        self.look(&target.project, &request)
            .await
            .map_err(|error| error.context(format!("cannot read {target}")))
    }

    /// The items under `key` of all pages.
    pub(super) async fn list(&self, project: &str, path: &str, key: &str) -> Result<Vec<Value>> {
        let first = || match Request::get(format!("{API}/{path}")) {
            request if key == CLUSTERS => request.with("allowMissing", "true"),
            request => request,
        };
        let (mut all, mut request) = (Vec::new(), first());
        while let Some(page) =
            self.look(project, &request).await.map_err(|it| it.context(format!("cannot list {path}")))?
        {
            if !items(&page["unreachable"]).is_empty() {
                return Err(Error::unreachable(format!(
                    "cannot list {path}: Google cannot reach {}",
                    page["unreachable"]
                )));
            }
            all.extend_from_slice(items(&page[key]));
            match text(&page["nextPageToken"]) {
                "" => break,
                token => request = first().with("pageToken", token),
            }
        }
        Ok(all)
    }

    async fn members(&self, project: &str, parent: &str, collection: &str) -> Result<Vec<(Target, Value)>> {
        let all = self.list(project, &format!("{parent}/{collection}"), collection).await?;
        all.into_iter().map(|live| Ok((Target::of(project, &live)?, live))).collect()
    }

    /// The project's clusters in all regions.
    pub(super) async fn clusters(&self, project: &str) -> Result<Vec<(Target, Value)>> {
        self.members(project, &format!("projects/{project}/locations/-"), CLUSTERS).await
    }

    pub(super) async fn pools(&self, cluster: &Target) -> Result<Vec<(Target, Value)>> {
        self.members(&cluster.project, &cluster.path(), POOLS).await
    }
}
