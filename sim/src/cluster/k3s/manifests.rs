//! The manifests folder of a server, and the static pods of any node.

use std::sync::Arc;

use serde_json::Value;

use super::config::Role;
use super::{Process, host};
use crate::World;
use crate::cluster::controllers::{self, pods::MIRROR, sets};
use crate::cluster::object::{Object, digest, parse_yaml};
use crate::cluster::{Cluster, change, names};

pub const FOLDER: &str = "server/manifests";
const STATIC_PODS: &str = "agent/pod-manifests";

/// Applies the files that differ from what this process last applied.
pub fn scan(world: &mut World, process: &Process) {
    let Ok(machine) = host(world, process.machine) else { return };
    let (manifests, static_pods) = (process.config.path(FOLDER), process.config.path(STATIC_PODS));
    let mut paths = machine.files_under(&static_pods);
    if process.config.role == Role::Server {
        paths.extend(machine.files_under(&manifests).into_iter().filter(|path| {
            [".yaml", ".yml", ".json"].iter().any(|it| path.ends_with(it))
                && !machine.exists(&format!("{path}.skip"))
        }));
    }
    paths.retain(|path| !file_name(path).starts_with('.'));
    // Deleting a static pod's file removes the pod; deleting a manifest removes nothing.
    let vanished = process.applied.keys().filter(|it| it.starts_with(&static_pods) && !paths.contains(it));
    let files =
        paths.iter().chain(vanished).map(|it| (it.clone(), machine.read_text(it).unwrap_or_default()));
    let mut due: Vec<_> =
        files.filter(|(path, text)| process.applied.get(path).is_none_or(|it| **it != **text)).collect();
    let Some(id) = process.cluster.filter(|_| !due.is_empty()) else { return };
    change(world, id, |world, cluster| {
        // A file may need the namespace or CRD of a later one; k3s gets there by trying again.
        for is_last_pass in [false, true] {
            due.retain(|(path, text)| {
                let outcome = match path.strip_prefix(&manifests) {
                    _ if !cluster.etcd.has_quorum() => Err("etcdserver: no leader".into()),
                    Some(within) => apply_manifest(world, cluster, process, within, text),
                    None => mirror(cluster, process, path, text),
                };
                controllers::reconcile(world, cluster);
                match &outcome {
                    Ok(()) => {
                        process.update(world, |it| drop(it.applied.insert(path.clone(), Arc::from(&**text))))
                    }
                    Err(why) if is_last_pass => {
                        process.log(world, "error", &format!("failed to process {path}: {why}"))
                    }
                    Err(_) => {}
                }
                outcome.is_err()
            });
        }
    });
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn apply_manifest(
    world: &mut World,
    cluster: &mut Cluster,
    process: &Process,
    within: &str,
    text: &str,
) -> Result<(), String> {
    let addon = file_name(within).split('.').next().unwrap_or_default();
    if !names::is_subdomain(addon) {
        return Err(format!("Addon {addon:?} is invalid: metadata.name: must be a lowercase RFC 1123 name"));
    }
    let mut objects = Vec::new();
    if within.split('/').chain([addon]).any(|name| process.config.disables(name)) {
        host(world, process.machine)?.remove(&process.config.path(&format!("{FOLDER}{within}")));
    } else {
        for document in parse_yaml(text)? {
            let is_list = document["kind"].text().ends_with("List") && document["items"].is_array();
            objects.extend_from_slice(if is_list {
                document["items"].items()
            } else {
                std::slice::from_ref(&document)
            });
        }
    }
    sets::apply(&mut cluster.store, &format!("addon/{addon}"), objects, "default")
}

fn mirror(cluster: &mut Cluster, process: &Process, path: &str, text: &str) -> Result<(), String> {
    let node = process.config.node.as_str();
    let mut pods: Vec<Value> = parse_yaml(text)?.into_iter().take(1).collect();
    for pod in &mut pods {
        if pod["kind"] != "Pod" {
            return Err("couldn't parse as pod".into());
        }
        let (name, hash) = (format!("{}-{node}", pod.name()), digest(pod));
        pod.set(&["metadata", "name"], name);
        pod.set(&["metadata", "annotations", MIRROR], hash);
        pod.set(&["spec", "nodeName"], node);
    }
    sets::apply(&mut cluster.store, &format!("static/{node}{path}"), pods, "default")
}
