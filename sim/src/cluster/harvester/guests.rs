//! The controllers of VMs: their claims, their instances, and what the guest agent reports.

use std::net::Ipv4Addr;

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::webhooks::claim_templates;
use super::{INSTANCES, NETWORKS, VMS, balancers};
use crate::cluster::controllers::{Timer, after};
use crate::cluster::object::{self, Object, parse_yaml_map};
use crate::cluster::resources::{CLAIMS, SECRETS};
use crate::cluster::store::{Key, Store};
use crate::cluster::{Cluster, api};
use crate::machine::{self, Arch, MachineId, Nic, Spec};
use crate::{Delay, World};

const FINALIZER: &str = "wrangler.cattle.io/VMController.CleanupPVCAndSnapshot";
const REMOVED_CLAIMS: &str = "harvesterhci.io/removedPersistentVolumeClaims";
const AGENT: &str = "qemu-guest-agent";
const FIRST_LEASE: Ipv4Addr = Ipv4Addr::new(10, 250, 0, 10);
const LINK_LOCAL: [&str; 2] = ["fe80::5054:ff:fe00:1", "169.254.7.7"];

/// What an instance's status comes to say of its address.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    key: Key,
    uid: String,
    address: Option<Ipv4Addr>,
}

fn volume<'a>(vm: &'a Value, source: &str) -> &'a Value {
    let volumes = vm["spec"]["template"]["spec"]["volumes"].items().iter();
    volumes.map(|it| &it[source]).find(|it| it.is_object()).unwrap_or(&Value::Null)
}

fn boot_disk(key: &Key, vm: &Value) -> Key {
    key.beside(CLAIMS, volume(vm, "persistentVolumeClaim")["claimName"].text())
}

pub fn sync_vm(world: &mut World, cluster: &mut Cluster, key: &Key) {
    let Some(vm) = cluster.store.get(key) else { return };
    if vm.is_deleting() {
        stop(world, &mut cluster.store, key, &vm);
        for name in vm.annotation(REMOVED_CLAIMS).unwrap_or_default().split(',') {
            cluster.store.delete(&key.beside(CLAIMS, name), None);
        }
        return cluster.store.edit(key, |vm| vm.set_finalizer(FINALIZER, false));
    }
    claim_templates(&vm).into_iter().for_each(|claim| provide_claim(&mut cluster.store, key, claim));
    let status = if vm["spec"]["runStrategy"] == "Halted" {
        stop(world, &mut cluster.store, key, &vm);
        "Stopped"
    } else {
        start(world, cluster, key, &vm).err().unwrap_or("Running")
    };
    cluster.store.edit(key, |vm| {
        vm.set_finalizer(FINALIZER, true);
        vm.set(&["status", "printableStatus"], status);
    });
}

/// A claim that is there already is used as it is, and only ever grows.
fn provide_claim(store: &mut Store, vm: &Key, template: Value) {
    let (key, resources) = (vm.beside(CLAIMS, template.name()), template["spec"]["resources"].clone());
    if store.get(&key).is_none() {
        let claim = object::new("v1", "PersistentVolumeClaim", key.name(), template);
        api::apply_as(store, "harvester", &claim, key.namespace()).ok();
    }
    store.edit(&key, |claim| {
        claim.set(&["spec", "resources"], resources);
        claim.set(&["status", "phase"], "Bound");
    });
}

/// A machine goes with its claim.
pub fn sync_disk(world: &mut World, store: &Store, key: &Key) {
    let harvester = &mut world.clusters.harvester;
    if store.get(key).is_none()
        && let Some(id) = harvester.disks.remove(key)
    {
        machine::destroy(world, id);
    }
}

fn stop(world: &mut World, store: &mut Store, key: &Key, vm: &Value) {
    if let Some(&id) = world.clusters.harvester.disks.get(&boot_disk(key, vm)) {
        machine::power(world, id, false);
    }
    store.delete(&key.beside(INSTANCES, key.name()), None);
}

/// Gives the VM's printable status if it cannot run.
fn start(world: &mut World, cluster: &mut Cluster, key: &Key, vm: &Value) -> Result<(), &'static str> {
    let (store, instance) = (&mut cluster.store, key.beside(INSTANCES, key.name()));
    if store.get(&instance).is_some() {
        return Ok(());
    }
    let (template, disk) = (&vm["spec"]["template"], boot_disk(key, vm));
    store.get(&disk).ok_or("ErrorPvcNotFound")?;
    let network = &template["spec"]["networks"][0];
    let named = network["multus"]["networkName"].text();
    let (space, name) = named.split_once('/').unwrap_or((key.namespace(), named));
    store.get(&Key::new(NETWORKS, space, name)).ok_or("ErrorUnschedulable")?;
    let source = volume(vm, "cloudInitNoCloud");
    let user_data = secret_text(store, key, &source["secretRef"], ["userdata", "userData"])?;
    let network_data =
        secret_text(store, key, &source["networkDataSecretRef"], ["networkdata", "networkData"])?;

    let mac = template["spec"]["domain"]["devices"]["interfaces"][0]["macAddress"].text().to_owned();
    let leases = &mut world.clusters.harvester.leases;
    let next = Ipv4Addr::from_bits(FIRST_LEASE.to_bits() + leases.len() as u32);
    let address = static_address(&network_data).unwrap_or_else(|| *leases.entry(mac.clone()).or_insert(next));
    let id = machine_on(world, disk, vm, user_data);
    machine::set_public(world, id, Some(Nic { address, mac }));
    world.clusters.harvester.addresses.insert(address, id);
    machine::power(world, id, true);

    let mut running = object::new("kubevirt.io/v1", "VirtualMachineInstance", key.name(), template.clone());
    running.set(&["status"], json!({ "phase": "Running", "interfaces": [{ "name": network["name"] }] }));
    running.set_owner(vm);
    let uid = store.put(&instance, running).uid().to_owned();
    let booted = world.options.latency.of(Delay::Boot);
    let timer = |address| Timer::Guest(Report { key: instance.clone(), uid: uid.clone(), address });
    after(world, cluster, booted, timer(None));
    if let Some(late) = machine::lateness(world, id, "guest-agent", "address") {
        after(
            world,
            cluster,
            booted + world.options.latency.of(Delay::CloudInit) + late,
            timer(Some(address)),
        );
    }
    Ok(())
}

fn secret_text(store: &Store, vm: &Key, reference: &Value, keys: [&str; 2]) -> Result<String, &'static str> {
    let Some(name) = reference["name"].as_str() else { return Ok(String::new()) };
    let secret = store.get(&vm.beside(SECRETS, name)).ok_or("Starting")?;
    let encoded = keys.iter().find_map(|key| secret["data"][key].as_str()).unwrap_or_default();
    Ok(String::from_utf8_lossy(&BASE64.decode(encoded.as_bytes()).unwrap_or_default()).into())
}

/// The first IPv4 address in a network-config document of either version.
fn static_address(text: &str) -> Option<Ipv4Addr> {
    let document = parse_yaml_map(text).ok()?;
    let network = document.get("network").unwrap_or(&document);
    let current = network["ethernets"].entries().flat_map(|(_, it)| it["addresses"].items());
    let older =
        network["config"].items().iter().flat_map(|it| it["subnets"].items()).map(|it| &it["address"]);
    current.chain(older).find_map(|it| it.text().split('/').next()?.parse().ok())
}

/// The machine on a disk, which is made from the image if the disk is new.
fn machine_on(world: &mut World, disk: Key, vm: &Value, user_data: String) -> MachineId {
    if let Some(&id) = world.clusters.harvester.disks.get(&disk) {
        return id;
    }
    let spec = &vm["spec"]["template"]["spec"];
    let packages = parse_yaml_map(&user_data).unwrap_or_default()["packages"].clone();
    let name = spec["hostname"].as_str().unwrap_or(vm.name()).into();
    let arch = if spec["architecture"] == "arm64" { Arch::Arm } else { Arch::X86 };
    let id = machine::create(world, Spec { name, arch, user_data, ..Spec::default() });
    let brings_agent = packages.items().iter().any(|it| it == AGENT);
    if !brings_agent {
        world.assumptions.add(format!("your VM image holds {AGENT}"));
    }
    let image = volume(vm, "containerDisk")["image"].as_str();
    let release = image.and_then(|it| it.rsplit_once(':')).map(|(_, tag)| tag.replace("-rke2r", "+rke2r"));
    if let Some((image, release)) = image.zip(release.as_ref()) {
        world.assumptions.add(format!("the container disk {image} holds RKE2 {release}"));
    }
    if let Some(machine) = machine::get_mut(world, id) {
        release.inspect(|release| machine.mount_rke2_disk(release));
        machine.bake_rke2();
        if !brings_agent {
            machine.add_package(AGENT);
        }
    }
    world.clusters.harvester.disks.insert(disk, id);
    id
}

/// Link-local addresses come first, and stay at the head of the list.
pub fn report(world: &mut World, store: &mut Store, Report { key, uid, address }: Report) {
    if store.get(&key).is_none_or(|it| it.uid() != uid) || store.get(&key.beside(VMS, key.name())).is_none() {
        return;
    }
    let all: Vec<String> =
        LINK_LOCAL.map(String::from).into_iter().chain(address.map(|it| it.to_string())).collect();
    store.edit(&key, |instance| {
        if let Some(interface) = instance.pointer_mut("/status/interfaces/0") {
            interface.set(&["ipAddress"], all[0].as_str());
            interface.set(&["ipAddresses"], all);
        }
    });
    balancers::sync_all(world, store);
}
