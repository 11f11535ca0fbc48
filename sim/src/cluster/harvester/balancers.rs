//! Load balancers: an address from a pool, and the VMs behind it that pass the probe.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::webhooks::addresses_of;
use super::{BALANCERS, INSTANCES, POOLS};
use crate::World;
use crate::cluster::object::{Object, truth};
use crate::cluster::store::{Key, Store};
use crate::door::{self, Destination, Unreachable};
use crate::machine::{self, MachineId};

const FINALIZER: &str = "wrangler.cattle.io/harvester-lb-controller";

#[derive(Serialize, Deserialize)]
pub struct Service {
    /// Backend ports by listening port.
    ports: BTreeMap<u16, u16>,
    probe: Option<u16>,
    backends: Vec<MachineId>,
}

impl Service {
    fn healthy(&self, world: &World) -> Option<MachineId> {
        let passes = |id: &MachineId| self.probe.is_none_or(|port| machine::listening(world, *id, port));
        self.backends.iter().copied().find(passes)
    }

    pub fn route(&self, world: &World, port: u16) -> Result<Destination, Unreachable> {
        let (id, port) = self.healthy(world).zip(self.ports.get(&port)).ok_or(Unreachable::Refused)?;
        door::arrive(world, id, *port)
    }
}

pub fn sync_all(world: &mut World, store: &mut Store) {
    store.keys(BALANCERS, "").iter().for_each(|key| sync(world, store, key));
}

fn port(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

fn sync(world: &mut World, store: &mut Store, key: &Key) {
    let Some(balancer) = store.get(key) else { return };
    let (spec, now) = (&balancer["spec"], store.now);
    let pool = Key::new(POOLS, "", spec["ipPool"].text());
    let held = balancer["status"]["address"].text().parse::<Ipv4Addr>().ok();
    if balancer.is_deleting() {
        if let Some(address) = held {
            world.clusters.harvester.virtual_addresses.remove(&address);
            if spec["ipam"] == "pool" {
                store.edit(&pool, |pool| pool.unset(&["status", "allocated", &address.to_string()]));
            }
        }
        return store.edit(key, |it| it.set_finalizer(FINALIZER, false));
    }
    let Some(address) = held.or_else(|| allocate(store, &pool, key)) else {
        return store.edit(key, |it| it.set_condition("Ready", "False", "", "no available IP", now));
    };
    let servers = backends(store, key, &spec["backendServerSelector"]);
    let listeners = spec["listeners"].items().iter();
    let service = Service {
        ports: listeners.filter_map(|it| port(&it["port"]).zip(port(&it["backendPort"]))).collect(),
        probe: port(&spec["healthCheck"]["port"]),
        backends: servers
            .iter()
            .filter_map(|it| world.clusters.harvester.addresses.get(it).copied())
            .collect(),
    };
    let is_ready = service.healthy(world).is_some();
    world.clusters.harvester.virtual_addresses.insert(address, service);
    store.edit(key, |balancer| {
        balancer.set_finalizer(FINALIZER, true);
        balancer.set(&["status", "address"], address.to_string());
        balancer
            .set(&["status", "backendServers"], servers.iter().map(ToString::to_string).collect::<Value>());
        balancer.set_condition(
            "Ready",
            truth(is_ready),
            "",
            if is_ready { "" } else { "no running backend servers" },
            now,
        );
    });
}

fn allocate(store: &mut Store, key: &Key, balancer: &Key) -> Option<Ipv4Addr> {
    let pool = store.get(key)?;
    let ranges = pool["spec"]["ranges"].items().iter().filter_map(addresses_of);
    let free = ranges.flatten().find(|it| pool["status"]["allocated"][it.to_string()].is_null())?;
    let holder = format!("{}/{}", balancer.namespace(), balancer.name());
    store.edit(key, |pool| pool.set(&["status", "allocated", &free.to_string()], holder));
    Some(free)
}

/// Only instances in the load balancer's own namespace count.
fn backends(store: &Store, key: &Key, selector: &Value) -> Vec<Ipv4Addr> {
    let is_chosen =
        |it: &Value| selector.entries().all(|(label, values)| values.items().contains(&it.labels()[label]));
    let address = |it: &Value| {
        let all = it["status"]["interfaces"][0]["ipAddresses"].items().iter();
        all.filter_map(|it| it.text().parse::<Ipv4Addr>().ok()).find(|it| !it.is_link_local())
    };
    store
        .list(INSTANCES, key.namespace())
        .filter(|(_, it)| is_chosen(it))
        .filter_map(|(_, it)| address(it))
        .collect()
}
