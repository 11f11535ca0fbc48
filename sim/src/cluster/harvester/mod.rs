//! A Harvester cluster: its API, the webhooks and controllers of its VMs, and its load balancers.
//!
//! It is made at the first request to it. Each VM's disk is a simulated machine.

mod assumed;
mod balancers;
mod guests;
pub(super) mod webhooks;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use data_encoding::BASE64;
use http::{Method, StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) use self::balancers::sync_all as sync_balancers;
pub(super) use self::guests::{Report, report, sync_disk, sync_vm};
use super::controllers::Timer;
use super::object::{self, Object};
use super::resources::{CLAIMS, SECRETS};
use super::store::Key;
use super::{ClusterId, Due, api, change, hosted, schedule};
use crate::door::{self, Destination, Unreachable};
use crate::gate::Stopped;
use crate::machine::{self, MachineId};
use crate::{Sim, World, listen};

pub const HOST: &str = "harvester.sim.test";
const TOKEN: &str = "token-of-the-simulated-harvester";
const KUBERNETES: &str = "v1.35.2+rke2r1";

pub(super) const VMS: &str = "virtualmachines.kubevirt.io";
pub(super) const INSTANCES: &str = "virtualmachineinstances.kubevirt.io";
pub(super) const BALANCERS: &str = "loadbalancers.loadbalancer.harvesterhci.io";
pub(super) const POOLS: &str = "ippools.loadbalancer.harvesterhci.io";
const IMAGES: &str = "virtualmachineimages.harvesterhci.io";
const NETWORKS: &str = "network-attachment-definitions.k8s.cni.cncf.io";
/// Each resource with its version and kind.
const KINDS: [(&str, &str, &str); 6] = [
    (VMS, "v1", "VirtualMachine"),
    (INSTANCES, "v1", "VirtualMachineInstance"),
    (BALANCERS, "v1beta1", "LoadBalancer"),
    (POOLS, "v1beta1", "IPPool"),
    (IMAGES, "v1beta1", "VirtualMachineImage"),
    (NETWORKS, "v1", "NetworkAttachmentDefinition"),
];

#[derive(Default, Serialize, Deserialize)]
pub struct Harvester {
    pub(super) cluster: Option<ClusterId>,
    /// The machine that is on each claim.
    disks: BTreeMap<Key, MachineId>,
    addresses: BTreeMap<Ipv4Addr, MachineId>,
    /// DHCP leases, by MAC address.
    leases: BTreeMap<String, Ipv4Addr>,
    virtual_addresses: BTreeMap<Ipv4Addr, balancers::Service>,
}

/// The kubeconfig of its admin. JSON is YAML.
pub fn kubeconfig(ca_file: &Path) -> String {
    let cluster = json!({ "server": format!("https://{HOST}"), "certificate-authority": ca_file.file_name().map(|name| name.to_string_lossy()) });
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "harvester",
        "clusters": [{ "name": "harvester", "cluster": cluster }],
        "contexts": [{ "name": "harvester", "context": { "cluster": "harvester", "user": "admin" } }],
        "users": [{ "name": "admin", "user": { "token": TOKEN } }],
    });
    kubeconfig.to_string()
}

fn ensure(world: &mut World) -> Option<ClusterId> {
    if let Some(id) = world.clusters.harvester.cluster {
        return Some(id);
    }
    let id = hosted::create(world)?;
    world.clusters.harvester.cluster = Some(id);
    hosted::set_nodes(world, id, KUBERNETES, &[]);
    change(world, id, |_, cluster| {
        for (name, version, kind) in KINDS {
            let (plural, group) = name.split_once('.').unwrap_or_default();
            let subresources = if name == VMS { json!({ "status": {} }) } else { json!({}) };
            let spec = json!({
                "group": group, "scope": if name == POOLS { "Cluster" } else { "Namespaced" },
                "names": { "kind": kind, "plural": plural },
                "versions": [{ "name": version, "served": true, "storage": true, "subresources": subresources }],
            });
            let definition = object::new(
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                name,
                json!({ "spec": spec }),
            );
            api::apply_as(&mut cluster.store, "harvester", &definition, "").ok();
        }
    });
    Some(id)
}

pub async fn answer(sim: Sim, request: listen::Request) -> Result<Response, Stopped> {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    if given.and_then(|it| it.strip_prefix("Bearer ")) != Some(TOKEN) {
        return Ok(StatusCode::UNAUTHORIZED.into_response());
    }
    let found = sim.update(|world| {
        let id = ensure(world)?;
        if request.method() == Method::GET {
            assumed::before_get(world, id, request.uri().path());
        }
        Some(id)
    });
    match found {
        Some(id) => hosted::respond(sim, id, "harvester", request).await,
        None => Ok(StatusCode::SERVICE_UNAVAILABLE.into_response()),
    }
}

/// `None` for an address that is neither a VM's nor a load balancer's.
pub fn route(world: &World, address: Ipv4Addr, port: u16) -> Option<Result<Destination, Unreachable>> {
    let harvester = &world.clusters.harvester;
    if let Some(service) = harvester.virtual_addresses.get(&address) {
        return Some(service.route(world, port));
    }
    let id = *harvester.addresses.get(&address)?;
    let is_on = machine::get(world, id).is_some_and(|it| it.powered);
    Some(if is_on { door::arrive(world, id, port) } else { Err(Unreachable::NoRoute) })
}

/// Has the load balancers probe their backends, after a server has come or gone.
pub(super) fn probe(world: &mut World) {
    if let Some(cluster) = world.clusters.harvester.cluster {
        schedule(world, Duration::ZERO, Due::Controller { cluster, timer: Timer::Probe });
    }
}

/// The `harvester` list of `khost sim show`: the objects that users make there, with Secrets decoded.
pub fn show(world: &World) -> Vec<Value> {
    let cluster = world.clusters.harvester.cluster.and_then(|id| world.clusters.by_id.get(&id));
    let objects = cluster.into_iter().flat_map(|it| it.store.all());
    let made = objects.filter(|(key, _)| [VMS, SECRETS, CLAIMS, BALANCERS, POOLS].contains(&key.resource()));
    let shown = made.map(|(_, object)| {
        let mut object = Value::clone(object);
        object.unset(&["metadata", "managedFields"]);
        for (name, encoded) in object["data"].clone().entries() {
            let decoded = BASE64.decode(encoded.text().as_bytes()).unwrap_or_default();
            object.set(&["stringData", name], String::from_utf8_lossy(&decoded));
        }
        object.unset(&["data"]);
        object
    });
    shown.collect()
}
