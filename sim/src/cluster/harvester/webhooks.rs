//! What Harvester's webhooks write into objects, and what they refuse.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{BALANCERS, IMAGES, POOLS, VMS};
use crate::cluster::object::{Object, random_hex};
use crate::cluster::store::{Key, Store};

const CLAIM_TEMPLATES: &str = "harvesterhci.io/volumeClaimTemplates";
const MOST_INLINE_BYTES: usize = 2048;

type Verdict = Result<(), String>;

fn require(holds: bool, complaint: &str) -> Verdict {
    holds.then_some(()).ok_or_else(|| complaint.into())
}

fn denied(why: String) -> String {
    format!("admission webhook \"validator.harvesterhci.io\" denied the request: {why}")
}

pub fn admit(store: &Store, key: &Key, object: &mut Value, old: Option<&Value>) -> Verdict {
    let verdict = match key.resource() {
        VMS => check_vm(store, object, old).map(|()| complete_vm(object)),
        BALANCERS => check_balancer(&object["spec"], old),
        POOLS => check_pool(store, key, object),
        _ => Ok(()),
    };
    verdict.map_err(denied)
}

pub fn admit_deletion(key: &Key, object: &Value) -> Verdict {
    let is_used = key.resource() == POOLS && object["status"]["allocated"].entries().next().is_some();
    require(!is_used, "can't delete the pool before releasing all the allocated IP").map_err(denied)
}

pub fn claim_templates(vm: &Value) -> Vec<Value> {
    serde_json::from_str(vm.annotation(CLAIM_TEMPLATES).unwrap_or("[]")).unwrap_or_default()
}

fn gibibytes(claim: &Value) -> Option<u64> {
    claim["spec"]["resources"]["requests"]["storage"].text().strip_suffix("Gi")?.parse().ok()
}

fn check_vm(store: &Store, vm: &Value, old: Option<&Value>) -> Verdict {
    let spec = &vm["spec"]["template"]["spec"];
    let domain = &spec["domain"];
    let has_memory =
        !domain["resources"]["limits"]["memory"].is_null() || !domain["memory"]["guest"].is_null();
    require(has_memory, "either memory.guest or resources.limits.memory must be set")?;
    let efi = &domain["firmware"]["bootloader"]["efi"];
    let is_secure = efi.is_object() && efi["secureBoot"] != false;
    require(
        !is_secure || domain["features"]["smm"].is_object(),
        "SecureBoot requires SMM, which is disabled",
    )?;
    for volume in spec["volumes"].items() {
        let inline = volume["cloudInitNoCloud"]["userData"].text().len();
        require(
            inline <= MOST_INLINE_BYTES,
            "userdata exceeds 2048 byte limit. Should use UserDataSecretRef",
        )?;
    }
    let before = old.map(claim_templates).unwrap_or_default();
    for claim in claim_templates(vm) {
        let class = &claim["spec"]["storageClassName"];
        require(class.is_string(), "the volume claim template has no storage class")?;
        if let Some(was) = before.iter().find(|it| it.name() == claim.name()) {
            require(
                was["spec"]["storageClassName"] == *class,
                "the storage class of a volume cannot change",
            )?;
            require(gibibytes(was) <= gibibytes(&claim), "a volume cannot become smaller")?;
        } else if let Some((space, name)) =
            claim.annotation("harvesterhci.io/imageId").and_then(|it| it.split_once('/'))
        {
            let image =
                store.get(&Key::new(IMAGES, space, name)).ok_or(format!("image {space}/{name} not found"))?;
            let fits = image["status"]["storageClassName"] == *class || image["spec"]["backend"] == "cdi";
            require(fits, "the imageId disagrees with the storage class")?;
        }
    }
    Ok(())
}

/// An interface that comes without a MAC address gets a new one, and with it another DHCP lease.
fn complete_vm(vm: &mut Value) {
    let spec = &mut vm["spec"]["template"]["spec"];
    let network = json!([{ "matchExpressions": [{ "key": "network.harvesterhci.io/mgmt", "operator": "In", "values": ["true"] }] }]);
    spec.set(
        &["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"],
        network,
    );
    let domain = &mut spec["domain"];
    if let Some(memory) = domain["resources"]["limits"]["memory"]
        .as_str()
        .and_then(|it| it.strip_suffix("Gi")?.parse::<u64>().ok())
    {
        domain.set(
            &["resources", "requests"],
            json!({ "cpu": "250m", "memory": format!("{}Mi", memory * 1024 * 2 / 3) }),
        );
        domain.set(&["memory", "guest"], format!("{}Mi", (memory * 1024).saturating_sub(100)));
    }
    domain.set(&["cpu", "maxSockets"], 1);
    for interface in
        domain.pointer_mut("/devices/interfaces").and_then(Value::as_array_mut).into_iter().flatten()
    {
        if interface["macAddress"].is_null() {
            interface.set(&["macAddress"], format!("5a:{}", [2; 5].map(random_hex).join(":")));
        }
    }
}

fn check_balancer(spec: &Value, old: Option<&Value>) -> Verdict {
    let listeners = spec["listeners"].items();
    require(!listeners.is_empty(), "the loadbalancer needs to have at least one listener")?;
    for field in ["name", "port"] {
        let distinct: BTreeSet<String> = listeners.iter().map(|it| it[field].to_string()).collect();
        require(distinct.len() == listeners.len(), &format!("a listener's {field} is used twice"))?;
    }
    let probe = &spec["healthCheck"]["port"];
    let is_served = |listener: &Value| listener["backendPort"] == *probe && listener["protocol"] == "TCP";
    require(
        probe.is_null() || listeners.iter().any(is_served),
        "the healthcheck port is not a TCP backend port",
    )?;
    let is_kept = |field: &str| old.is_none_or(|old| old["spec"][field] == spec[field]);
    require(is_kept("ipam") && is_kept("workloadType"), "can't change the IPAM or the workload type")
}

pub fn addresses_of(range: &Value) -> Option<RangeInclusive<Ipv4Addr>> {
    let subnet: Ipv4Net = range["subnet"].text().parse().ok()?;
    let end = |field: &str, usual: Option<Ipv4Addr>| match range[field].as_str() {
        Some(text) => text.parse().ok().filter(|address| subnet.contains(address)),
        None => usual,
    };
    Some(end("rangeStart", subnet.hosts().next())?..=end("rangeEnd", subnet.hosts().next_back())?)
}

fn check_pool(store: &Store, key: &Key, pool: &Value) -> Verdict {
    let ranges =
        |pool: &Value| pool["spec"]["ranges"].items().iter().map(addresses_of).collect::<Option<Vec<_>>>();
    let own =
        ranges(pool).filter(|it| !it.is_empty()).ok_or("a range is missing, or is not within its subnet")?;
    for (other, live) in store.list(POOLS, "").filter(|(other, _)| *other != key) {
        let overlaps = |theirs: &RangeInclusive<Ipv4Addr>| {
            own.iter().any(|it| it.start() <= theirs.end() && theirs.start() <= it.end())
        };
        require(
            !ranges(live).unwrap_or_default().iter().any(overlaps),
            &format!("there are overlaps with pool {}", other.name()),
        )?;
    }
    let mut allocated =
        pool["status"]["allocated"].entries().filter_map(|(address, _)| address.parse::<Ipv4Addr>().ok());
    require(
        allocated.all(|address| own.iter().any(|it| it.contains(&address))),
        "an allocated IP is excluded",
    )
}
