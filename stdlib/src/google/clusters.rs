//! The primitives for user clusters.

use std::collections::HashSet;
use std::sync::Arc;

use khost_host::{Call, Error, Primitive, Registry, Result, Value, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::converge::{Converged, Job, check_owner, is_owned, refuse_changes};
use super::diff::{PROTECT, Rule, VERSION, Wanted, addresses, at, field};
use super::failure::text;
use super::spec::{Balancer, ClusterSpec, PoolSpec};
use super::target::{ClusterRef, Target};
use super::{Google, checks, pools, versions};

const CONTROL_PLANE: &str = "controlPlane.controlPlaneNodePoolConfig.nodePoolConfig";
const BALANCER_MACHINES: &str = "loadBalancerNodePoolConfig.nodePoolConfig.nodeConfigs";

/// Statements that leave a cluster in `cluster`, for examples to start with.
macro_rules! with_cluster {
    ($($rest:literal)?) => {
        concat!(
            r#"google_enable_services(["gkeonprem.googleapis.com", "connectgateway.googleapis.com"], #{ project_id: "my-project" });
let cluster = gke_onprem_cluster(#{
    name: "edge", admin_cluster_name: "admin", bare_metal_version: "1.36.100-gke.144",
    control_plane_ips: ["10.0.0.11"], control_plane_vip: "10.0.0.100", ingress_vip: "10.0.0.101",
    lb_address_pools: [#{ name: "main", addresses: ["10.0.0.101-10.0.0.120"] }],
});"#,
            $("\n", $rest)?
        )
    };
}
pub(super) use with_cluster;

#[derive(Serialize, JsonSchema)]
struct Cluster {
    /// Its name.
    name: String,
    /// Its project.
    project_id: String,
    /// The region that holds its record.
    region: String,
    /// RUNNING, PROVISIONING, RECONCILING, STOPPING, DEGRADED or ERROR.
    state: String,
    /// Its version.
    version: String,
    /// The address of its Kubernetes API, inside its own network.
    endpoint: String,
    /// Its fleet membership.
    membership: String,
    /// The control plane's machines.
    control_plane_ips: Vec<String>,
    /// Whether this call changed it.
    changed: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Get {
    /// The cluster.
    cluster: ClusterRef,
}

#[derive(Deserialize, JsonSchema)]
struct Examine {
    /// What `gke_onprem_cluster` would be given.
    cluster: ClusterSpec,
    /// What `gke_onprem_node_pool` would be given, for each pool.
    #[serde(default)]
    pools: Vec<PoolSpec>,
}

pub(super) fn register(registry: &mut Registry, google: &Arc<Google>) {
    registry.add(
        Primitive::write(
            "gke_onprem_cluster",
            "Creates, updates or upgrades a bare-metal user cluster, and waits until it runs. It never re-creates one.",
        )
        .example(with_cluster!())
        .runs_with(google, converge),
    );
    registry.add(
        Primitive::read("get_gke_onprem_cluster", "A bare-metal user cluster, or nothing.")
            .positional(&["cluster"])
            .example(r#"get_gke_onprem_cluster(#{ name: "edge", project_id: "my-project" })"#)
            .runs_with(google, |google, _, Get { cluster }| async move {
                let target = cluster.target(&google)?;
                Ok(google
                    .get(&target)
                    .await?
                    .map(|live| describe(target, Converged { live: Some(live), changed: false })))
            }),
    );
    registry.add(
        Primitive::read(
            "gke_onprem_problems",
            "All that is wrong with a cluster and its pools, or, if nothing is, all that the live cluster rules out.",
        )
        .positional(&["cluster", "pools"])
        .example(
            r#"gke_onprem_problems(#{
    name: "edge", project_id: "my-project", admin_cluster_name: "admin", load_balancer: "manual",
    control_plane_ips: ["10.0.0.11"], control_plane_vip: "10.0.0.100", ingress_vip: "10.0.0.101",
}, [#{ name: "workers", node_ips: ["10.0.0.11"] }])"#,
        )
        .runs_with(google, examine),
    );
}

async fn converge(google: Arc<Google>, call: Call, spec: ClusterSpec) -> Result<Cluster> {
    Error::unless_empty("gke_onprem_cluster", &checks::all(Some(&spec), &[]))?;
    let target = Target::cluster(google.project(spec.project_id.as_deref())?, &spec.region, &spec.name);
    refuse_changes(&target, &conflicts(&google, &call, &target, &spec).await?)?;
    let job = Job { google: &google, call: &call, target: &target, timeout: spec.handling.timeout };
    let converged = job.converge(wanted(&spec, &target.project), &spec.handling).await?;
    Ok(describe(target, converged))
}

async fn examine(
    google: Arc<Google>,
    call: Call,
    Examine { cluster, pools }: Examine,
) -> Result<Vec<String>> {
    let mut problems = checks::all(Some(&cluster), &pools);
    if !problems.is_empty() {
        return Ok(problems);
    }
    let target =
        Target::cluster(google.project(cluster.project_id.as_deref())?, &cluster.region, &cluster.name);
    let (conflicts, live_pools) =
        tokio::try_join!(conflicts(&google, &call, &target, &cluster), google.pools(&target))?;
    problems.extend(conflicts);
    let declared = pools
        .iter()
        .flat_map(|pool| &pool.node_ips)
        .chain(&cluster.control_plane_ips)
        .chain(&cluster.lb_node_ips);
    let declared: HashSet<&str> = declared.map(String::as_str).collect();
    for (pool, live) in &live_pools {
        if let Some(spec) = pools.iter().find(|spec| pool.pool.as_ref() == Some(&spec.name)) {
            check_owner(&call, pool, live, spec.handling.adopt).await?;
        } else if !is_owned(&call, live).await? {
            let taken = addresses(at(live, pools::MACHINES)).filter(|address| declared.contains(address));
            problems.extend(
                taken.map(|address| format!("{address} is in {pool}, which is not this deployment's")),
            );
        }
    }
    Ok(problems)
}

/// What the live cluster, or the versions on offer, rule out.
async fn conflicts(google: &Google, call: &Call, target: &Target, spec: &ClusterSpec) -> Result<Vec<String>> {
    let (wanted, mut problems) = (wanted(spec, &target.project), Vec::new());
    let live = google.get(target).await?;
    if let Some(live) = &live {
        check_owner(call, target, live, spec.handling.adopt).await?;
        problems.extend(balancer_conflicts(spec, live));
        problems.extend(wanted.diff(live).refusals);
    } else {
        for (other, live) in google.clusters(&target.project).await? {
            if other.cluster == target.cluster
                && other.region != target.region
                && is_owned(call, &live).await?
            {
                problems
                    .push(format!("region: it cannot be changed on a live cluster; it is {}", other.region));
            }
        }
    }
    let version = versions::problem(google, target, &wanted.body, live.as_ref()).await?;
    problems.extend(version.map(|problem| format!("bare_metal_version: {problem}")));
    Ok(problems)
}

fn balancer_conflicts(spec: &ClusterSpec, live: &Value) -> Option<String> {
    let config = |kind: Balancer| &live["loadBalancer"][kind.key()];
    let kind = [Balancer::MetalLb, Balancer::Bgp]
        .into_iter()
        .find(|kind| config(*kind).is_object())
        .unwrap_or(Balancer::Manual);
    if kind != spec.load_balancer {
        return Some(format!("load_balancer: it cannot be changed on a live cluster; it is {}", json!(kind)));
    }
    let had_machines = addresses(at(config(kind), BALANCER_MACHINES)).next().is_some();
    (had_machines == spec.lb_node_ips.is_empty()).then(|| {
        "lb_node_ips: whether load balancing has machines of its own cannot be changed on a live cluster"
            .to_owned()
    })
}

fn wanted(spec: &ClusterSpec, project: &str) -> Wanted {
    let balancer = format!("loadBalancer.{}", spec.load_balancer.key());
    let fields = vec![
        field("adminClusterMembership", "admin_cluster_name", Rule::FixedName),
        field("networkConfig.islandModeCidr.podAddressCidrBlocks", "pod_cidrs", Rule::Fixed),
        field("loadBalancer.vipConfig.controlPlaneVip", "control_plane_vip", Rule::Fixed),
        field("loadBalancer.vipConfig.ingressVip", "ingress_vip", Rule::Fixed),
        field("loadBalancer.portConfig.controlPlaneLoadBalancerPort", "control_plane_port", Rule::Fixed),
        field("nodeConfig.maxPodsPerNode", "max_pods_per_node", Rule::Fixed),
        field("storage", "storage", Rule::Fixed),
        field("proxy", "proxy", Rule::Fixed),
        field("description", "description", Rule::Free),
        field(VERSION, "bare_metal_version", Rule::Free),
        field("networkConfig.islandModeCidr.serviceAddressCidrBlocks", "service_cidrs", Rule::Growing),
        field(format!("{CONTROL_PLANE}.nodeConfigs"), "control_plane_ips", Rule::Voters),
        field(format!("{CONTROL_PLANE}.labels"), "control_plane_labels", Rule::Shared),
        field(format!("{CONTROL_PLANE}.taints"), "control_plane_taints", Rule::Shared),
        field(format!("{balancer}.addressPools"), "lb_address_pools", Rule::Free),
        field(format!("{balancer}.{BALANCER_MACHINES}"), "lb_node_ips", Rule::Machines),
        field(format!("{balancer}.asn"), "bgp_asn", Rule::Free),
        field(format!("{balancer}.bgpPeerConfigs"), "bgp_peers", Rule::Free),
        field("securityConfig.authorization.adminUsers", "admin_user_emails", Rule::Free),
        field("nodeAccessConfig.loginUser", "login_user", Rule::Free),
        field("annotations", "annotations", Rule::Shared),
    ];
    let protection = spec.protect.map(|on| (PROTECT.to_owned(), if on { "true" } else { "" }.to_owned()));
    Wanted { body: spec.body(project), fields, marks: protection.into_iter().collect() }
}

fn describe(target: Target, Converged { live, changed }: Converged) -> Cluster {
    let read = |path: &str| match &live {
        Some(live) => text(at(live, path)).to_owned(),
        None => unknown::placeholder(format!("{}.{path}", target.cluster)),
    };
    let machines = live.iter().flat_map(|live| addresses(&at(live, CONTROL_PLANE)["nodeConfigs"]));
    Cluster {
        state: read("state"),
        version: read(VERSION),
        endpoint: read("endpoint"),
        membership: read("fleet.membership"),
        control_plane_ips: machines.map(Into::into).collect(),
        changed,
        name: target.cluster,
        project_id: target.project,
        region: target.region,
    }
}
