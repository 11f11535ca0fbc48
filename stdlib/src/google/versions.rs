//! Which versions a cluster can be made with, or upgraded to.

use std::sync::Arc;

use khost_host::{Call, Error, Primitive, Registry, Result, Value};
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::failure::{items, text};
use super::spec::{global, membership};
use super::target::{API, Target, usual_region};
use super::transport::Request;
use super::{Google, checks};

/// The numbers of `1.36.100-gke.144`. The last is a build, not a pre-release.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Release([u32; 4]);

impl Release {
    /// The first that the API can manage.
    pub const OLDEST: Self = Self([1, 13, 1, 0]);

    pub fn parse(text: &str) -> Option<Self> {
        let (version, build) = text.split_once("-gke.").unwrap_or((text, "0"));
        let numbers: Option<Vec<u32>> =
            version.split('.').chain([build]).map(|part| part.parse().ok()).collect();
        numbers?.try_into().ok().map(Self)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// The admin cluster that would run a new cluster.
    admin_cluster_name: Option<String>,
    /// The location of its fleet membership.
    #[serde(default = "global")]
    admin_cluster_location: String,
    /// The cluster to upgrade, in place of `admin_cluster_name`.
    cluster_name: Option<String>,
    /// The region that holds the cluster's record.
    #[serde(default = "usual_region")]
    region: String,
    /// The project. Unset: the parameter `project_id`, or GOOGLE_CLOUD_PROJECT.
    project_id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Offer {
    /// The version.
    version: String,
    /// What has to be upgraded first.
    needs: Vec<String>,
}

pub(super) fn register(registry: &mut Registry, google: &Arc<Google>) {
    registry.add(
        Primitive::read(
            "gke_onprem_versions",
            "The versions that a new cluster can have, or that a cluster can be upgraded to.",
        )
        .example(
            r#"google_enable_services(["gkeonprem.googleapis.com"], #{ project_id: "my-project" });
gke_onprem_versions(#{ admin_cluster_name: "admin" })"#,
        )
        .runs_with(google, query),
    );
}

async fn query(google: Arc<Google>, call: Call, input: Query) -> Result<Vec<Offer>> {
    let project = google.project(input.project_id.as_deref())?;
    Error::unless_empty("gke_onprem_versions", checks::name("region", &input.region).as_slice())?;
    let target = Target::cluster(project, &input.region, input.cluster_name.as_deref().unwrap_or_default());
    let admin =
        input.admin_cluster_name.map(|name| membership(project, &input.admin_cluster_location, &name));
    if admin.is_some() == input.cluster_name.is_some() {
        return Err(Error::invalid(
            "gke_onprem_versions: give either `admin_cluster_name` or `cluster_name`",
        ));
    }
    match offers(&google, &target, admin.as_deref()).await? {
        Some(offers) => Ok(offers),
        None if call.follows_planned_changes() => Err(Error::deferred("ask which versions are offered")),
        None => Err(Error::failed(format!(
            "{project} has no such cluster, or gkeonprem.googleapis.com is not enabled in it"
        ))),
    }
}

/// For a new cluster under the `admin` membership, or else for upgrading the target.
async fn offers(google: &Google, target: &Target, admin: Option<&str>) -> Result<Option<Vec<Offer>>> {
    let request = Request::new(Method::POST, format!("{API}/{}:queryVersionConfig", target.place().0));
    let request = match admin {
        Some(admin) => request.with("createConfig.adminClusterMembership", admin),
        None => request.with("upgradeConfig.clusterName", target.path()),
    };
    let reply =
        google.look(&target.project, &request).await.map_err(|it| it.context("cannot list the versions"))?;
    Ok(reply.map(|reply| items(&reply["versions"]).iter().map(offer).collect()))
}

fn offer(listed: &Value) -> Offer {
    let need = |it: &Value| {
        let [name, from, to] = ["resourceName", "currentVersion", "targetVersion"].map(|key| text(&it[key]));
        format!("{name} from {from} to {to}")
    };
    let mut needs: Vec<String> = items(&listed["dependencies"]).iter().map(need).collect();
    if needs.is_empty() && listed["hasDependencies"] == true {
        needs.push("the admin cluster".to_owned());
    }
    Offer { version: text(&listed["version"]).to_owned(), needs }
}

/// Why the cluster cannot have the version in `body`. An unlisted patch of an offered minor is left to Google to judge.
pub(super) async fn problem(
    google: &Google,
    target: &Target,
    body: &Value,
    live: Option<&Value>,
) -> Result<Option<String>> {
    let current = live.map(|live| text(&live["bareMetalVersion"]));
    let wanted = match body["bareMetalVersion"].as_str() {
        None => return Ok(current.is_none().then(|| "a new cluster needs one".to_owned())),
        Some(wanted) if Some(wanted) == current => return Ok(None),
        Some(wanted) => wanted,
    };
    if let Some(current) = current.filter(|current| Release::parse(wanted) < Release::parse(current)) {
        return Ok(Some(format!("the cluster runs {current}, and cannot be downgraded to {wanted}")));
    }
    let admin = live.is_none().then(|| text(&body["adminClusterMembership"]));
    let Some(offers) = offers(google, target, admin).await? else { return Ok(None) };
    let minor = |version: &str| Release::parse(version).map(|Release([major, minor, ..])| (major, minor));
    let exact = offers.iter().find(|offer| offer.version == wanted);
    Ok(match exact.or_else(|| offers.iter().find(|offer| minor(&offer.version) == minor(wanted))) {
        Some(offer) if offer.needs.is_empty() => None,
        Some(offer) => Some(format!("{wanted} needs another upgrade first: {}", offer.needs.join(", "))),
        None if current.is_some_and(|current| minor(current) == minor(wanted)) => None,
        None => {
            let listed: Vec<&str> = offers.iter().map(|offer| offer.version.as_str()).collect();
            let from =
                current.map_or_else(|| "for a new cluster".to_owned(), |current| format!("from {current}"));
            let listed = if listed.is_empty() { "none".to_owned() } else { listed.join(", ") };
            Some(format!("{wanted} is not on offer; {from}, Google offers {listed}"))
        }
    })
}
