//! Volumes for claims, from Hetzner's CSI driver or from the local-path provisioner.

use serde_json::{Value, json};

use super::cloud::Access;
use super::pods;
use crate::cluster::object::{self, Object, pairs};
use crate::cluster::resources::{CLAIMS, PODS, STORAGE_CLASSES, VOLUMES};
use crate::cluster::store::{Key, Store};
use crate::{World, hetzner};

pub const HETZNER: &str = "csi.hetzner.cloud";
pub const LOCAL_PATH: &str = "rancher.io/local-path";
pub const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
pub const EXTRA_LABELS: &str = "HCLOUD_VOLUME_EXTRA_LABELS";
pub const CSI_DRIVER: &str = "hcloud-csi-driver";
pub const CSI_PROVISIONER: &str = "csi-provisioner";
const LOCAL_PROVISIONER: &str = "local-path-provisioner";

pub fn is_csi_controller(pod: &Value) -> bool {
    pods::runs(pod, CSI_PROVISIONER) && pods::runs(pod, CSI_DRIVER)
}

pub fn is_provisioner(pod: &Value) -> bool {
    is_csi_controller(pod) || pods::runs(pod, LOCAL_PROVISIONER)
}

pub fn claims_of(key: &Key, pod: &Value) -> impl Iterator<Item = Key> {
    let names = pod["spec"]["volumes"]
        .items()
        .iter()
        .filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
    names.map(|name| key.beside(CLAIMS, name))
}

/// A claim gets its volume once a pod that uses it has a node.
pub fn sync_claim(world: &mut World, store: &mut Store, key: &Key) {
    let Some(claim) = store.get(key).filter(|it| it["status"]["phase"] != "Bound" && !it.is_deleting())
    else {
        return;
    };
    let name =
        claim["spec"]["volumeName"].as_str().map_or_else(|| format!("pvc-{}", claim.uid()), String::from);
    let volume_key = Key::new(VOLUMES, "", &name);
    if store.get(&volume_key).is_none() {
        let Some(volume) = provision(world, store, key, &claim, &name) else { return };
        store.put(&volume_key, volume);
    }
    store.edit(&volume_key, |volume| {
        volume.set(
            &["spec", "claimRef"],
            json!({ "namespace": key.namespace(), "name": key.name(), "uid": claim.uid() }),
        );
        volume.set(&["status", "phase"], "Bound");
    });
    store.edit(key, |claim| {
        claim.set(&["spec", "volumeName"], name);
        claim.set(&["status", "phase"], "Bound");
    });
}

fn provision(world: &mut World, store: &Store, key: &Key, claim: &Value, name: &str) -> Option<Value> {
    let (_, class) = store.list(STORAGE_CLASSES, "").find(|(_, class)| {
        match claim["spec"]["storageClassName"].as_str() {
            Some(named) => class.name() == named,
            None => class.annotation(DEFAULT_CLASS) == Some("true"),
        }
    })?;
    let mut users =
        store.list(PODS, key.namespace()).filter(|(_, pod)| claims_of(key, pod).any(|it| it == *key));
    let node = users.find_map(|(_, pod)| pod["spec"]["nodeName"].as_str())?;
    let size = &claim["spec"]["resources"]["requests"]["storage"];
    let mut spec = json!({
        "capacity": { "storage": size }, "storageClassName": class.name(),
        "persistentVolumeReclaimPolicy": class["reclaimPolicy"].as_str().unwrap_or("Delete"),
    });
    match class["provisioner"].text() {
        HETZNER => {
            let access = Access::of(world, store, CSI_PROVISIONER)?;
            let mut labels =
                pairs(access.environment.get(EXTRA_LABELS).into_iter().flat_map(|it| it.split(',')));
            let own = [
                ("managed-by", "csi-driver"),
                ("pvc-name", key.name()),
                ("pvc-namespace", key.namespace()),
                ("pv-name", name),
            ];
            labels.extend(own.map(|(key, value)| (key.into(), value.into())));
            let location = access.server(world, node)?.location;
            let id = hetzner::create_volume(
                world,
                access.project,
                name,
                gibibytes(size.text()),
                &location,
                labels,
            )
            .ok()?;
            spec.set(&["csi"], json!({ "driver": HETZNER, "volumeHandle": id.to_string() }));
        }
        LOCAL_PATH => drop(pods::running(store, LOCAL_PROVISIONER)?),
        _ => return None,
    }
    Some(object::new("v1", "PersistentVolume", name, json!({ "spec": spec })))
}

/// A quantity such as `20Gi`, rounded up.
fn gibibytes(quantity: &str) -> u64 {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let unit = &quantity[number.len()..];
    let base: f64 = if unit.ends_with('i') { 1024.0 } else { 1000.0 };
    let power =
        ["k", "M", "G", "T"].iter().position(|it| unit.to_uppercase().starts_with(&it.to_uppercase()));
    let bytes = number.parse().unwrap_or(0.0) * base.powi(power.map_or(0, |it| it as i32 + 1));
    (bytes / f64::from(1 << 30)).ceil() as u64
}

/// Releases a volume whose claim is gone, and deletes it if its policy says so and its driver runs.
pub fn sync_volume(world: &mut World, store: &mut Store, key: &Key) {
    let Some(volume) = store.get(key) else { return };
    let (spec, claim) = (&volume["spec"], &volume["spec"]["claimRef"]);
    let claim_key = Key::new(CLAIMS, claim["namespace"].text(), claim["name"].text());
    if !claim["uid"].is_string() || store.get(&claim_key).is_some_and(|it| claim["uid"] == it.uid()) {
        return;
    }
    store.edit(key, |volume| volume.set(&["status", "phase"], "Released"));
    if spec["persistentVolumeReclaimPolicy"] == "Delete" {
        if let Ok(id) = spec["csi"]["volumeHandle"].text().parse() {
            let Some(access) = Access::of(world, store, CSI_PROVISIONER) else { return };
            hetzner::delete_volume(world, access.project, id);
        }
        store.delete(key, None);
    }
}
