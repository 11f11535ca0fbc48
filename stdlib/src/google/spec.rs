//! What scripts say about clusters and node pools, and the API's form of it.

use std::collections::BTreeMap;

use khost_host::{Seconds, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::target::usual_region;

type Labels = BTreeMap<String, String>;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ClusterSpec {
    /// The cluster's name.
    pub name: String,
    /// The project. Unset: the parameter `project_id`, or GOOGLE_CLOUD_PROJECT.
    pub project_id: Option<String>,
    /// The region that holds its record.
    #[serde(default = "usual_region")]
    pub region: String,
    /// The fleet membership of the admin cluster that runs it.
    pub admin_cluster_name: String,
    /// That membership's location.
    #[serde(default = "global")]
    pub admin_cluster_location: String,
    /// A later version upgrades it. Unset: the live one stays.
    pub bare_metal_version: Option<String>,
    /// Free text.
    description: Option<String>,
    /// The control plane's machines: an odd number.
    pub control_plane_ips: Vec<String>,
    /// Their node labels.
    #[serde(default)]
    pub control_plane_labels: Labels,
    /// Their taints, each as key=value:Effect or key:Effect.
    #[serde(default)]
    pub control_plane_taints: Vec<String>,
    /// The address of the Kubernetes API, outside every address pool.
    pub control_plane_vip: String,
    /// The port of the Kubernetes API.
    #[serde(default = "https_port")]
    #[schemars(range(min = 1))]
    control_plane_port: u16,
    /// The address of the ingress, inside an address pool.
    pub ingress_vip: String,
    /// What serves the addresses.
    #[serde(default)]
    pub load_balancer: Balancer,
    /// Addresses for Services of type LoadBalancer.
    #[serde(default)]
    pub lb_address_pools: Vec<AddressPool>,
    /// Machines that only balance load. Without any, the control plane does.
    #[serde(default)]
    pub lb_node_ips: Vec<String>,
    /// The cluster's autonomous system, for BGP.
    #[schemars(range(min = 1))]
    pub bgp_asn: Option<u32>,
    /// The routers, for BGP.
    #[serde(default)]
    pub bgp_peers: Vec<BgpPeer>,
    /// The pod ranges.
    #[serde(default = "pod_ranges")]
    pub pod_cidrs: Vec<String>,
    /// The service ranges, which can only grow.
    #[serde(default = "service_ranges")]
    pub service_cidrs: Vec<String>,
    /// Unset: Google's default.
    #[schemars(range(min = 32, max = 250))]
    max_pods_per_node: Option<u8>,
    /// Local persistent volumes.
    #[serde(default)]
    storage: Storage,
    /// Who gets cluster-admin. Without any, the creator does, and a live list stays.
    #[serde(default)]
    pub admin_user_emails: Vec<String>,
    /// The user that the admin cluster logs in to machines as. Unset: root, or the live one.
    login_user: Option<String>,
    /// The HTTP proxy that machines reach the internet through.
    pub proxy: Option<Proxy>,
    /// Annotations of the cluster's record.
    #[serde(default)]
    pub annotations: Labels,
    /// Refuse to delete it, until a run sets this to false. Unset: the live setting stays.
    pub protect: Option<bool>,
    #[serde(flatten)]
    pub handling: Handling,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Handling {
    /// Take over one of this name that khost did not make. `destroy` then deletes it.
    #[serde(default)]
    pub adopt: bool,
    /// How long to wait for one operation.
    #[serde(default = "operation_timeout")]
    pub timeout: Seconds,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Balancer {
    #[default]
    MetalLb,
    Manual,
    Bgp,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct AddressPool {
    /// The pool's name.
    pub name: String,
    /// Ranges, each as 10.0.0.0/28 or 10.0.0.1-10.0.0.9.
    pub addresses: Vec<String>,
    /// Leave out addresses that end in .0 and .255.
    #[serde(default)]
    avoid_buggy_ips: bool,
    /// Serve only Services that ask for one of its addresses.
    #[serde(default)]
    manual_assign: bool,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct BgpPeer {
    /// The router's autonomous system.
    #[schemars(range(min = 1))]
    asn: u32,
    /// Its address.
    pub ip_address: String,
    /// The control plane machines that talk to it. Without any, all do.
    #[serde(default)]
    pub control_plane_nodes: Vec<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Storage {
    /// The folder whose subfolders become volumes.
    share_path: String,
    /// Their storage class.
    share_class: String,
    /// How many of them each node has.
    #[schemars(range(min = 1))]
    share_count: u16,
    /// The folder whose mounted disks become volumes.
    disk_path: String,
    /// Their storage class.
    disk_class: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Proxy {
    /// Its URL.
    pub uri: String,
    /// Names and ranges that are reached directly.
    #[serde(default)]
    no_proxy: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct PoolSpec {
    /// The pool's name.
    pub name: String,
    /// Its machines. One that is taken out is drained and reset, after asking.
    pub node_ips: Vec<String>,
    /// Its name in the console.
    display_name: Option<String>,
    /// Node labels.
    #[serde(default)]
    pub labels: Labels,
    /// Node taints, each as key=value:Effect or key:Effect.
    #[serde(default)]
    pub taints: Vec<String>,
    /// Annotations of the pool's record.
    #[serde(default)]
    pub annotations: Labels,
    #[serde(flatten)]
    pub handling: Handling,
}

pub(super) fn global() -> String {
    "global".to_owned()
}

pub(super) fn operation_timeout() -> Seconds {
    Seconds::new(2 * 3600)
}

fn https_port() -> u16 {
    443
}

fn pod_ranges() -> Vec<String> {
    vec!["10.240.0.0/13".to_owned()]
}

fn service_ranges() -> Vec<String> {
    vec!["172.26.0.0/16".to_owned()]
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            share_path: "/mnt/localpv-share".to_owned(),
            share_class: "local-shared".to_owned(),
            share_count: 5,
            disk_path: "/mnt/localpv-disk".to_owned(),
            disk_class: "local-disks".to_owned(),
        }
    }
}

impl Balancer {
    pub fn key(self) -> &'static str {
        match self {
            Self::MetalLb => "metalLbConfig",
            Self::Manual => "manualLbConfig",
            Self::Bgp => "bgpLbConfig",
        }
    }
}

pub(super) fn membership(project: &str, location: &str, name: &str) -> String {
    format!("projects/{project}/locations/{location}/memberships/{name}")
}

/// The API's form of `key=value:Effect`.
pub(super) fn taint(text: &str) -> Option<Value> {
    let (pair, effect) = text.rsplit_once(':')?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let effect = match effect {
        "NoSchedule" => "NO_SCHEDULE",
        "PreferNoSchedule" => "PREFER_NO_SCHEDULE",
        "NoExecute" => "NO_EXECUTE",
        _ => return None,
    };
    Some(json!({ "key": key, "value": value, "effect": effect }))
}

fn machines(addresses: &[String], labels: &Labels, taints: &[String]) -> Value {
    json!({
        "operatingSystem": "LINUX",
        "nodeConfigs": addresses.iter().map(|address| json!({ "nodeIp": address })).collect::<Value>(),
        "labels": labels,
        "taints": taints.iter().filter_map(|text| taint(text)).collect::<Value>(),
    })
}

impl ClusterSpec {
    /// Null stands for what is left to Google, and an empty value for what must be empty.
    pub fn body(&self, project: &str) -> Value {
        let control_plane =
            machines(&self.control_plane_ips, &self.control_plane_labels, &self.control_plane_taints);
        let admins = self.admin_user_emails.iter().map(|email| json!({ "username": email }));
        let storage = &self.storage;
        json!({
            "description": self.description,
            "bareMetalVersion": self.bare_metal_version,
            "adminClusterMembership": membership(project, &self.admin_cluster_location, &self.admin_cluster_name),
            "networkConfig": {
                "islandModeCidr": { "serviceAddressCidrBlocks": self.service_cidrs, "podAddressCidrBlocks": self.pod_cidrs },
                "advancedNetworking": self.load_balancer == Balancer::Bgp,
            },
            "controlPlane": { "controlPlaneNodePoolConfig": { "nodePoolConfig": control_plane } },
            "loadBalancer": {
                "portConfig": { "controlPlaneLoadBalancerPort": self.control_plane_port },
                "vipConfig": { "controlPlaneVip": self.control_plane_vip, "ingressVip": self.ingress_vip },
                self.load_balancer.key(): self.balancer(),
            },
            "storage": {
                "lvpShareConfig": {
                    "lvpConfig": { "path": storage.share_path, "storageClass": storage.share_class },
                    "sharedPathPvCount": storage.share_count,
                },
                "lvpNodeMountsConfig": { "path": storage.disk_path, "storageClass": storage.disk_class },
            },
            "securityConfig": { "authorization": { "adminUsers": (admins.len() > 0).then(|| admins.collect::<Value>()) } },
            "nodeConfig": { "maxPodsPerNode": self.max_pods_per_node.map(|most| most.to_string()) },
            "nodeAccessConfig": { "loginUser": self.login_user },
            "proxy": self.proxy.as_ref().map(|proxy| json!({ "uri": proxy.uri, "noProxy": proxy.no_proxy })),
            "annotations": self.annotations,
        })
    }

    fn balancer(&self) -> Value {
        if self.load_balancer == Balancer::Manual {
            return json!({ "enabled": true });
        }
        let pools = self.lb_address_pools.iter().map(|pool| {
            json!({
                "pool": pool.name, "addresses": pool.addresses,
                "avoidBuggyIps": pool.avoid_buggy_ips, "manualAssign": pool.manual_assign,
            })
        });
        let mut config = json!({ "addressPools": pools.collect::<Value>() });
        if !self.lb_node_ips.is_empty() {
            config["loadBalancerNodePoolConfig"]["nodePoolConfig"] =
                machines(&self.lb_node_ips, &Labels::new(), &[]);
        }
        if let Some(asn) = self.bgp_asn {
            let peer = |it: &BgpPeer| json!({ "asn": it.asn.to_string(), "ipAddress": it.ip_address, "controlPlaneNodes": it.control_plane_nodes });
            config["asn"] = asn.to_string().into();
            config["bgpPeerConfigs"] = self.bgp_peers.iter().map(peer).collect();
        }
        config
    }
}

impl PoolSpec {
    pub fn body(&self) -> Value {
        json!({
            "displayName": self.display_name,
            "nodePoolConfig": machines(&self.node_ips, &self.labels, &self.taints),
            "annotations": self.annotations,
        })
    }
}
