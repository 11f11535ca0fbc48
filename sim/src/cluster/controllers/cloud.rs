//! Hetzner's cloud controller, and the stand-in for one that k3s has built in.

use serde_json::{Value, json};

use super::nodes::PROVIDED_IP;
use super::pods::{self, Environment};
use super::taints::{self, UNINITIALIZED};
use crate::World;
use crate::cluster::Cluster;
use crate::cluster::object::Object;
use crate::cluster::resources::NODES;
use crate::cluster::store::{Key, Store};
use crate::hetzner::{self, ProjectId, ServerInfo, ServiceLoadBalancer};

/// The name of the chart, and of its container.
pub const CONTROLLER: &str = "hcloud-cloud-controller-manager";
/// Of the load balancer type that the controller orders.
const MAX_TARGETS: usize = 25;
const CLEANUP: &str = "service.kubernetes.io/load-balancer-cleanup";

/// What a pod's environment gives it access to.
pub struct Access {
    pub project: ProjectId,
    network: Option<u64>,
    pub environment: Environment,
}

impl Access {
    fn new(world: &World, environment: Environment) -> Result<Self, String> {
        let token = environment.get("HCLOUD_TOKEN").map_or("", String::as_str);
        let project = hetzner::project_of(world, token).ok_or("unable to authenticate (unauthorized)")?;
        let named = environment.get("HCLOUD_NETWORK").filter(|it| !it.is_empty());
        let find = |name: &String| {
            hetzner::find_network(world, project, name).ok_or(format!("Network {name} not found"))
        };
        Ok(Self { project, network: named.map(find).transpose()?, environment })
    }

    /// That of a ready pod with this container.
    pub fn of(world: &World, store: &Store, container: &str) -> Option<Self> {
        Self::new(world, pods::running(store, container)?).ok()
    }

    pub fn server(&self, world: &World, node: &str) -> Option<ServerInfo> {
        hetzner::find_server(world, self.project, node)
    }
}

pub fn is_controller(pod: &Value) -> bool {
    pods::runs(pod, CONTROLLER)
}

/// Why a pod that talks to Hetzner would crash.
pub fn check_start(world: &World, pod: &Value, environment: Environment) -> Result<(), String> {
    let image = pod["spec"]["containers"][0]["image"].text();
    let version: Option<Vec<u32>> =
        image.rsplit_once(":v").and_then(|it| it.1.split('.').map(|it| it.parse().ok()).collect());
    if is_controller(pod) && version.is_some_and(|it| it.len() == 3 && it < vec![1, 30, 1]) {
        return Err("panic: versions before 1.30.1 read a field that the Hetzner API no longer sends".into());
    }
    if ["LOCATION", "NETWORK_ZONE"]
        .iter()
        .all(|it| environment.contains_key(&format!("HCLOUD_LOAD_BALANCERS_{it}")))
    {
        return Err(
            "invalid value for HCLOUD_LOAD_BALANCERS_LOCATION/NETWORK_ZONE, only one of them can be set"
                .into(),
        );
    }
    Access::new(world, environment).map(drop)
}

fn provider_id(server: &ServerInfo) -> String {
    format!("hcloud://{}", server.id)
}

/// Clears a node's `uninitialized` taint, if a controller is there and can account for the node.
pub fn initialize(world: &World, cluster: &mut Cluster, key: &Key) {
    let Some(node) = cluster.store.get(key).filter(|it| taints::has(it, UNINITIALIZED)) else { return };
    let facts = if cluster.settings.built_in_cloud {
        Some(
            json!({ "spec": { "providerID": format!("{}://{}", cluster.distribution.program(), key.name()) } }),
        )
    } else {
        Access::of(world, &cluster.store, CONTROLLER).and_then(|access| look_up(world, &access, &node))
    };
    if let Some(facts) = facts {
        cluster.store.edit(key, |node| {
            json_patch::merge(node, &facts);
            taints::set(node, UNINITIALIZED, "NoSchedule", false);
        });
    }
}

fn look_up(world: &World, access: &Access, node: &Value) -> Option<Value> {
    let server = access.server(world, node.name())?;
    let private = server.private_ips.iter().find(|(network, _)| Some(*network) == access.network);
    let addresses = [("InternalIP", private.map(|it| it.1)), ("ExternalIP", server.public_ip)].into_iter();
    let addresses = addresses.filter_map(|(kind, address)| Some((kind, address?.to_string())));
    let addresses: Vec<_> = addresses.chain([("Hostname", node.name().into())]).collect();
    // The kubelet's own address must be among them, and a private one is only when the network is known.
    addresses.iter().find(|(_, address)| node.annotation(PROVIDED_IP) == Some(address))?;
    let addresses: Value =
        addresses.iter().map(|(kind, address)| json!({ "type": kind, "address": address })).collect();
    let labels = json!({
        "node.kubernetes.io/instance-type": server.server_type, "topology.kubernetes.io/region": server.location,
        "instance.hetzner.cloud/provided-by": "cloud",
    });
    Some(json!({
        "metadata": { "labels": labels }, "spec": { "providerID": provider_id(&server) }, "status": { "addresses": addresses },
    }))
}

/// Nothing when there is no controller to ask.
pub fn server_exists(world: &World, store: &Store, node: &Value) -> Option<bool> {
    let server = Access::of(world, store, CONTROLLER)?.server(world, node.name());
    Some(server.is_some_and(|it| node["spec"]["providerID"].as_str().is_none_or(|id| id == provider_id(&it))))
}

/// Whether load balancers send traffic to this node.
pub fn is_target(node: &Value) -> bool {
    node["spec"]["providerID"].is_string()
        && node.labels()["node.kubernetes.io/exclude-from-external-load-balancers"].is_null()
}

pub fn sync_service(world: &mut World, cluster: &mut Cluster, key: &Key) {
    let store = &mut cluster.store;
    let Some(service) = store.get(key) else { return };
    let wanted = service["spec"]["type"] == "LoadBalancer" && !service.is_deleting();
    if !wanted && !service.has_finalizer(CLEANUP) {
        return;
    }
    let address = match Access::of(world, store, CONTROLLER) {
        Some(access) if wanted => order_balancer(world, store, &access, &service),
        Some(access) => {
            hetzner::delete_service_load_balancer(world, access.project, service.uid());
            None
        }
        None if cluster.settings.built_in_cloud && cluster.settings.service_lb => {
            store.list(NODES, "").find_map(|(_, node)| node.annotation(PROVIDED_IP).map(String::from))
        }
        None => return,
    };
    store.edit(key, |service| {
        service.set_finalizer(CLEANUP, wanted);
        let ingress = address.filter(|_| wanted).map(|ip| json!({ "ingress": [{ "ip": ip }] }));
        service.set(&["status", "loadBalancer"], ingress.unwrap_or_else(|| json!({})));
    });
}

/// A Service that names no location or zone, or one that Hetzner refuses, stays pending.
fn order_balancer(world: &mut World, store: &Store, access: &Access, service: &Value) -> Option<String> {
    let annotation = |name: &str| service.annotation(&format!("load-balancer.hetzner.cloud/{name}"));
    let usual =
        |name: &str| access.environment.get(&format!("HCLOUD_LOAD_BALANCERS_{name}")).map(String::as_str);
    let location = annotation("location")
        .or(annotation("network-zone"))
        .or(usual("LOCATION"))
        .or(usual("NETWORK_ZONE"))?;
    let number = |value: &Value| value.as_u64().and_then(|it| u16::try_from(it).ok());
    let port = |(port, spare): (&Value, u16)| {
        Some((number(&port["port"])?, number(&port["nodePort"]).unwrap_or(spare)))
    };
    let targets = store.list(NODES, "").filter(|(_, node)| is_target(node)).take(MAX_TARGETS);
    let server = |node: &Value| node["spec"]["providerID"].text().strip_prefix("hcloud://")?.parse().ok();
    let from_uid = || format!("a{}", service.uid().replace('-', "")).chars().take(32).collect();
    let wanted = ServiceLoadBalancer {
        service_uid: service.uid().into(),
        name: annotation("name").map_or_else(from_uid, String::from),
        location: location.into(),
        network: access.network,
        ports: service["spec"]["ports"].items().iter().zip(30_000..32_768).filter_map(port).collect(),
        servers: targets.filter_map(|(_, node)| server(node)).collect(),
    };
    hetzner::ensure_service_load_balancer(world, access.project, wanted).ok().map(|it| it.to_string())
}
