//! The VirtualMachine and the Secret that stand for a VM.

use khost_host::{Result, Value};
use serde_json::json;

use super::kinds::{SECRET, VM};
use super::session::Labels;
use super::spec::VmSpec;
use crate::cloudinit;
use crate::kube::{items, name_of, text};
use crate::ssh::OneTimeKey;

pub const LOGIN: &str = "khost";
pub const MADE_WITH: &str = "khost/made-with";
pub const HOST_KEY: &str = "khost/host-key";
pub const ONE_TIME_KEY: &str = "khost/one-time-key";
pub const PROTECT: &str = "khost/protect";
/// The claims that Harvester deletes with the VM. Without it, disks stay.
pub const REMOVED_CLAIMS: &str = "harvesterhci.io/removedPersistentVolumeClaims";
const CLAIM_TEMPLATES: &str = "harvesterhci.io/volumeClaimTemplates";
pub const INTERFACE: &str = "default";
pub const RUNNING: &str = "RerunOnFailure";

/// An image that disks can be made from.
pub struct Image {
    /// `namespace/name`, by the object's own name.
    pub id: String,
    pub storage_class: String,
}

pub fn secret_name(vm: &str) -> String {
    format!("{vm}-cloudinit")
}

pub fn is_protected(vm: &Value) -> bool {
    vm["metadata"]["annotations"][PROTECT] == "true"
}

fn claim_templates(vm: &Value) -> Value {
    serde_json::from_str(text(&vm["metadata"]["annotations"][CLAIM_TEMPLATES])).unwrap_or_default()
}

/// khost's disk is the first. Any that were attached later are the user's.
pub fn disk_name(vm: &Value) -> String {
    name_of(&claim_templates(vm)[0]).to_owned()
}

pub fn disk_gb(vm: &Value) -> Option<u32> {
    text(&claim_templates(vm)[0]["spec"]["resources"]["requests"]["storage"]).strip_suffix("Gi")?.parse().ok()
}

/// User data always goes in a Secret, since a VM can hold only 2 KiB of it.
pub fn secret(spec: &VmSpec, deployment_key: &str, host_key: &OneTimeKey) -> Result<Value> {
    let mut config = spec.cloud_keys()?;
    let keys: Vec<&str> = spec.ssh_keys.iter().map(String::as_str).collect();
    let mut users = config.get("users").map_or(vec![json!("default")], |users| items(users).to_vec());
    users.push(json!({
        "name": LOGIN, "shell": "/bin/bash", "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "ssh_authorized_keys": ([&[deployment_key], &keys[..]].concat()),
    }));
    config["users"] = users.into();
    if !keys.is_empty() {
        let given = items(&config["ssh_authorized_keys"]).iter().map(text);
        config["ssh_authorized_keys"] = given.chain(keys).collect();
    }
    json_patch::merge(&mut config, &host_key.cloud_config().into());
    let data = json!({ "userdata": cloudinit::to_text(&config)?, "networkdata": spec.network_data() });
    Ok(SECRET.object(Some(&spec.namespace), &secret_name(&spec.name), json!({ "stringData": data })))
}

fn size(spec: &VmSpec) -> Value {
    let limits = json!({ "cpu": spec.cpus.to_string(), "memory": format!("{}Gi", spec.memory_gb) });
    json!({ "cpu": { "cores": spec.cpus }, "resources": { "limits": limits } })
}

/// The cores and the GiB of memory in the `domain` of a VM or instance.
pub fn size_of(domain: &Value) -> (Option<u64>, Option<u64>) {
    let memory = text(&domain["resources"]["limits"]["memory"]);
    let scaled = |(suffix, gibibytes): (&str, u64)| {
        Some(memory.strip_suffix(suffix)?.parse::<u64>().ok()? * gibibytes)
    };
    (domain["cpu"]["cores"].as_u64(), [("Gi", 1), ("Ti", 1024)].into_iter().find_map(scaled))
}

/// A merge patch for what can change on a live VM, and its description. It holds no list, so the MAC address stays.
pub fn update(spec: &VmSpec, live: &Value) -> (Value, String) {
    let mut patch = json!({
        "metadata": {
            "labels": { "harvesterhci.io/os": spec.os },
            "annotations": { PROTECT: spec.protect.then_some("true") },
        },
        "spec": { "runStrategy": RUNNING },
    });
    let mut details = Vec::new();
    if size_of(&live["spec"]["template"]["spec"]["domain"])
        != (Some(spec.cpus.into()), Some(spec.memory_gb.into()))
    {
        // Harvester works these out anew, and KubeVirt refuses them if they exceed the limits.
        let mut domain = json!({ "memory": { "guest": null }, "resources": { "requests": null } });
        domain["cpu"] = size(spec)["cpu"].take();
        domain["resources"]["limits"] = size(spec)["resources"]["limits"].take();
        patch["spec"]["template"] = json!({ "spec": { "domain": domain } });
        details.push(format!("{} cores and {} GiB", spec.cpus, spec.memory_gb));
    }
    if disk_gb(live).is_some_and(|size| size < spec.disk_gb) {
        let mut claims = claim_templates(live);
        claims[0]["spec"]["resources"]["requests"]["storage"] = format!("{}Gi", spec.disk_gb).into();
        patch["metadata"]["annotations"][CLAIM_TEMPLATES] = claims.to_string().into();
        details.push(format!("a disk of {} GiB", spec.disk_gb));
    }
    for (differs, detail) in [
        (live["spec"]["runStrategy"] != RUNNING, "started"),
        (is_protected(live) != spec.protect, "protection"),
        (live["metadata"]["labels"]["harvesterhci.io/os"] != spec.os, "os"),
    ] {
        details.extend(differs.then(|| detail.to_owned()));
    }
    (patch, details.join(", "))
}

/// `owner` is the deployment's labels. Harvester makes the disk from the annotation, labels included.
pub fn vm(spec: &VmSpec, image: &Image, owner: &Labels, host_key: &OneTimeKey) -> Result<Value> {
    let claim = json!({
        "metadata": { "name": spec.disk_name(), "labels": owner, "annotations": { "harvesterhci.io/imageId": image.id } },
        // Live migration needs a disk that two hosts can open.
        "spec": {
            "accessModes": ["ReadWriteMany"], "volumeMode": "Block", "storageClassName": image.storage_class,
            "resources": { "requests": { "storage": format!("{}Gi", spec.disk_gb) } },
        },
    });
    let with = |base: &Labels, key: &str, value: &str| {
        let mut labels = base.clone();
        labels.insert(key.into(), value.into());
        labels
    };
    let peers: Labels = spec.labels.clone().into_iter().chain(owner.clone()).collect();
    let secret = json!({ "name": secret_name(&spec.name) });
    let mut volumes =
        vec![json!({ "name": "disk-0", "persistentVolumeClaim": { "claimName": spec.disk_name() } })];
    volumes.extend(
        spec.container_disk
            .iter()
            .map(|image| json!({ "name": "disk-1", "containerDisk": { "image": image } })),
    );
    volumes.push(json!({ "name": "cloudinitdisk", "cloudInitNoCloud": { "secretRef": secret, "networkDataSecretRef": secret } }));
    let mut disks: Vec<Value> =
        volumes.iter().map(|it| json!({ "name": it["name"], "disk": { "bus": "virtio" } })).collect();
    disks[0]["bootOrder"] = 1.into();

    let mut domain = json!({
        "cpu": { "sockets": 1, "threads": 1 },
        "features": { "acpi": { "enabled": true } },
        "devices": { "disks": disks, "interfaces": [{ "name": INTERFACE, "model": "virtio", "bridge": {} }] },
        // Left unsaid, secure boot is on, and demands SMM.
        "firmware": spec.uefi.then(|| json!({ "bootloader": { "efi": { "secureBoot": false } } })),
    });
    json_patch::merge(&mut domain, &size(spec));
    let apart = json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": peers } });
    let rest = json!({
        "metadata": {
            "labels": with(&with(&spec.labels, "harvesterhci.io/creator", "harvester"), "harvesterhci.io/os", &spec.os),
            "annotations": {
                CLAIM_TEMPLATES: json!([claim]).to_string(),
                MADE_WITH: spec.made_with()?.to_string(),
                HOST_KEY: host_key.fingerprint(),
                ONE_TIME_KEY: "true",
                PROTECT: spec.protect.then_some("true"),
            },
        },
        "spec": {
            "runStrategy": RUNNING,
            "template": {
                "metadata": { "labels": with(&peers, "harvesterhci.io/vmName", &spec.name) },
                "spec": {
                    "hostname": spec.name, "architecture": spec.arch, "domain": domain, "volumes": volumes,
                    "networks": [{ "name": INTERFACE, "multus": { "networkName": spec.full_name(&spec.network) } }],
                    "evictionStrategy": "LiveMigrate", "terminationGracePeriodSeconds": 120,
                    "affinity": { "podAntiAffinity": {
                        "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 100, "podAffinityTerm": apart }],
                    } },
                },
            },
        },
    });
    // Merging leaves out what is null.
    Ok(VM.object(Some(&spec.namespace), &spec.name, rest))
}
