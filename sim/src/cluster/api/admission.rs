//! Defaults and validation. There are no schemas; these are the rules that provisioning runs into.

use std::net::Ipv4Addr;

use data_encoding::BASE64;
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use crate::cluster::names;
use crate::cluster::object::Object;
use crate::cluster::resources::{
    CLAIMS, CONFIG_MAPS, CRDS, DAEMON_SETS, DEPLOYMENTS, NAMESPACES, NODES, PODS, SECRETS, SERVICES,
    STATEFUL_SETS, STORAGE_CLASSES,
};
use crate::cluster::selector::Selector;
use crate::cluster::store::{Key, Store};

/// The one part of an object that is the same for every kind.
const METADATA_FIELDS: &str =
    "annotations creationTimestamp deletionGracePeriodSeconds deletionTimestamp finalizers
    generateName generation labels managedFields name namespace ownerReferences resourceVersion selfLink uid";
const MAX_DATA: usize = 1 << 20;
const MAX_ANNOTATIONS: usize = 256 << 10;

pub fn admit(store: &Store, key: &Key, object: &mut Value, old: Option<&Value>) -> Result<()> {
    decode(key, object).map_err(|why| {
        ApiError::new(400, format!("{0} cannot be handled as a {0}: {why}", object["kind"].text()))
    })?;
    fill_in(store, key, object, old);
    validate(key, object).and_then(|()| old.map_or(Ok(()), |old| check_immutable(key, object, old))).map_err(
        |why| ApiError::new(422, format!("{} {:?} is invalid: {why}", object["kind"].text(), key.name())),
    )
}

/// Checks the maps that must hold only strings, and folds a Secret's `stringData` into its data.
fn decode(key: &Key, object: &mut Value) -> Result<(), String> {
    let is_known = |field: &str| METADATA_FIELDS.split_whitespace().any(|known| known == field);
    if let Some((field, _)) = object["metadata"].entries().find(|(field, _)| !is_known(field)) {
        return Err(format!("strict decoding error: unknown field \"metadata.{field}\""));
    }
    let mut maps = vec!["/metadata/labels", "/metadata/annotations"];
    if matches!(key.resource(), CONFIG_MAPS | SECRETS) {
        maps.extend(["/data", "/stringData"]);
    }
    for pointer in maps {
        let map = object.pointer(pointer).unwrap_or(&Value::Null);
        if !(map.is_null() || map.is_object())
            || map.entries().any(|(_, it)| !it.is_string() && !it.is_null())
        {
            return Err(format!("{} must be a map of strings", pointer[1..].replace('/', ".")));
        }
        if map.entries().next().is_none() {
            object.unset(&pointer[1..].split('/').collect::<Vec<_>>());
        }
    }
    if key.resource() == SECRETS {
        for (name, text) in object["stringData"].clone().entries() {
            object.set(&["data", name], BASE64.encode(text.text().as_bytes()));
        }
        object.unset(&["stringData"]);
        if let Some((name, _)) =
            object["data"].entries().find(|(_, it)| BASE64.decode(it.text().as_bytes()).is_err())
        {
            return Err(format!("illegal base64 data in data.{name}"));
        }
    }
    Ok(())
}

fn fill_in(store: &Store, key: &Key, object: &mut Value, old: Option<&Value>) {
    let kept = |field: &str| old.map(|old| old["spec"][field].clone());
    let mut defaults = match key.resource() {
        NAMESPACES => json!({
            "metadata": { "labels": { "kubernetes.io/metadata.name": key.name() } },
            "spec": { "finalizers": ["kubernetes"] }, "status": { "phase": "Active" },
        }),
        SECRETS => json!({ "type": "Opaque" }),
        PODS | CLAIMS => json!({ "status": { "phase": "Pending" } }),
        DEPLOYMENTS => {
            json!({ "spec": { "replicas": 1, "strategy": { "type": "RollingUpdate" } }, "status": {} })
        }
        STATEFUL_SETS => json!({ "spec": { "replicas": 1, "updateStrategy": { "type": "RollingUpdate" } } }),
        DAEMON_SETS => json!({ "spec": { "updateStrategy": { "type": "RollingUpdate" } } }),
        SERVICES => {
            let address = kept("clusterIP").unwrap_or_else(|| service_address(store).to_string().into());
            json!({ "spec": { "type": "ClusterIP", "clusterIP": address }, "status": { "loadBalancer": {} } })
        }
        _ => return,
    };
    json_patch::merge(&mut defaults, object);
    *object = defaults;
}

/// An address after that of the `kubernetes` Service; the revision keeps it apart from others.
fn service_address(store: &Store) -> Ipv4Addr {
    let first = store.get(&Key::new(SERVICES, "default", "kubernetes"));
    let first =
        first.and_then(|it| it["spec"]["clusterIP"].text().parse().ok()).unwrap_or(Ipv4Addr::UNSPECIFIED);
    let range = Ipv4Net::new_assert(first, 16).network();
    Ipv4Addr::from_bits(range.to_bits() + 256 + (store.revision() % 65_000) as u32)
}

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

fn size(map: &Value) -> usize {
    map.entries().map(|(key, value)| key.len() + value.text().len()).sum()
}

fn validate(key: &Key, object: &Value) -> Result<(), String> {
    let (name, spec) = (key.name(), &object["spec"]);
    let is_valid_name = match key.resource() {
        NAMESPACES | SERVICES => names::is_dns_label(name),
        resource if resource.ends_with(".rbac.authorization.k8s.io") => {
            !name.is_empty() && !name.contains(['/', '%'])
        }
        _ => names::is_subdomain(name),
    };
    require(is_valid_name, || {
        format!("metadata.name: Invalid value: {name:?}: must be a lowercase RFC 1123 name")
    })?;
    for (label, value) in object.labels().entries() {
        names::check_label(label, value.text()).map_err(|why| format!("metadata.labels: {why}"))?;
    }
    let annotations = &object["metadata"]["annotations"];
    for (annotation, _) in annotations.entries() {
        names::check_label(&annotation.to_lowercase(), "")
            .map_err(|why| format!("metadata.annotations: {why}"))?;
    }
    require(size(annotations) <= MAX_ANNOTATIONS, || "metadata.annotations: Too long".into())?;
    match key.resource() {
        CONFIG_MAPS | SECRETS => {
            let limit = if key.resource() == SECRETS { MAX_DATA / 3 * 4 } else { MAX_DATA };
            require(size(&object["data"]) <= limit, || format!("data: Too long: at most {MAX_DATA} bytes"))?;
            object["data"].entries().try_for_each(|(entry, _)| {
                require(names::is_data_key(entry), || {
                    format!("data[{entry}]: Invalid value: not a valid config key")
                })
            })
        }
        NODES => names::check_taints(spec["taints"].items()).map_err(|why| format!("spec.taints: {why}")),
        PODS => require(!spec["containers"].items().is_empty(), || "spec.containers: Required value".into()),
        DEPLOYMENTS | STATEFUL_SETS | DAEMON_SETS => {
            let selector = Selector::of(&spec["selector"]);
            require(selector.keys().next().is_some(), || "spec.selector: Required value".into())?;
            require(selector.matches_labels(&spec["template"]), || {
                "spec.template.metadata.labels: Invalid value: `selector` does not match template `labels`"
                    .into()
            })?;
            require(spec["replicas"].is_null() || spec["replicas"].is_u64(), || {
                "spec.replicas: Invalid value: must be a whole number from 0".into()
            })?;
            let containers = spec["template"]["spec"]["containers"].items();
            require(!containers.is_empty(), || "spec.template.spec.containers: Required value".into())
        }
        CRDS => {
            require(name == format!("{}.{}", spec["names"]["plural"].text(), spec["group"].text()), || {
                format!("metadata.name: Invalid value: {name:?}: must be spec.names.plural+\".\"+spec.group")
            })
        }
        _ => Ok(()),
    }
}

fn check_immutable(key: &Key, object: &Value, old: &Value) -> Result<(), String> {
    let pointers: &[&str] = match key.resource() {
        CONFIG_MAPS | SECRETS if old["immutable"] == true => &["/data", "/type"],
        SECRETS => &["/type"],
        DEPLOYMENTS | STATEFUL_SETS | DAEMON_SETS => &["/spec/selector"],
        NODES => &["/spec/providerID", "/spec/podCIDR"],
        SERVICES => &["/spec/clusterIP"],
        CLAIMS => &["/spec/storageClassName", "/spec/volumeName"],
        STORAGE_CLASSES => &["/provisioner", "/parameters", "/reclaimPolicy"],
        _ => &[],
    };
    pointers.iter().try_for_each(|pointer| {
        let unchanged = old.pointer(pointer).is_none_or(|was| object.pointer(pointer) == Some(was));
        require(unchanged, || {
            format!("{}: Invalid value: field is immutable", pointer[1..].replace('/', "."))
        })
    })
}
