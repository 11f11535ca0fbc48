//! The API server and the kubelet, and what a new config does to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::config::{Config, choose};
use super::node::Running;
use super::{etcd, wake, wake_all};
use crate::cluster::ClusterId;
use crate::cluster::talos::{self as cluster, Endpoint, Kubelet, Object, Version, parse_yaml};
use crate::door::Origin;
use crate::machine::{self, MachineId};
use crate::{Delay, World, faults, web};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

#[derive(Clone, Serialize, Deserialize)]
pub struct ApiServer {
    cluster: ClusterId,
    version: Version,
    #[serde(skip)]
    tls: Option<Arc<rustls::ServerConfig>>,
    #[serde(skip)]
    stopped: CancellationToken,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KubeletState {
    pub cluster: ClusterId,
    name: String,
    /// Whether a fault keeps its node from becoming Ready.
    sick: bool,
}

pub fn run_api_server(node: &mut Running) {
    let Some(((id, _), version)) = etcd::serving(node).ok().zip(node.config.api_server_version()) else {
        return;
    };
    if node.live().api_server.is_some() || !node.has_waited(Delay::ServerStart) {
        return;
    }
    if let Some((_, member)) = etcd::seat(node) {
        cluster::edit_member(node.world, id, &member.name, |it| it.version = version.clone());
    }
    node.live().api_server =
        Some(ApiServer { cluster: id, version, tls: None, stopped: CancellationToken::new() });
    create_manifests(node, id);
    wake_all(node.world);
}

pub fn stop_api_server(node: &mut Running) {
    node.live().api_server.take().inspect(|it| it.stopped.cancel());
    node.wait_anew(Delay::ServerStart);
}

fn create_manifests(node: &mut Running, id: ClusterId) {
    let settings = &node.config.cluster;
    let inline = settings["inlineManifests"].items().iter().map(|it| it["contents"].text().to_owned());
    let urls = [&settings["extraManifests"], &settings["externalCloudProvider"]["manifests"]];
    let fetched = urls.into_iter().flat_map(Object::items).filter_map(|url| {
        String::from_utf8(web::get(node.world, Origin::Machine(node.id), url.text()).ok()?).ok()
    });
    let mut objects: Vec<Value> =
        inline.chain(fetched).flat_map(|it| parse_yaml(&it).unwrap_or_default()).collect();
    if settings["coreDNS"]["disabled"] != true {
        objects.extend(cluster::core_dns());
    }
    cluster::create_objects(node.world, id, &objects);
}

/// What a connection to this machine's Kubernetes port reaches.
pub fn api_endpoint(world: &mut World, id: MachineId) -> Option<Endpoint> {
    let mut node = Running::of(world, id)?;
    let (authority, settings) = (node.config.kubernetes_authority()?, &node.config.cluster);
    let mut names = node.subject_names(&settings["apiServer"]["certSANs"]);
    let endpoint = settings["controlPlane"]["endpoint"].text().parse::<http::Uri>().ok();
    names.extend(endpoint.as_ref().and_then(http::Uri::host).map(String::from));
    let name = node.hostname();
    let server = node.live().api_server.as_mut()?;
    let tls = server.tls.clone().or_else(|| authority.server_config(names).ok().map(Arc::new))?;
    server.tls = Some(tls.clone());
    let (version, stopped) = (server.version.clone(), server.stopped.clone());
    Some(Endpoint { cluster: server.cluster, node: name, version, tls, stopped })
}

/// The cluster of its CA whose API is up, and the oldest API server there.
fn find_cluster(node: &Running) -> Option<(ClusterId, Version)> {
    let authority = node.config.kubernetes_authority()?;
    cluster::running_under(node.world, &authority.certificate).find_map(|(id, etcd)| {
        let servers =
            etcd.running().filter_map(|it| node.world.talos.nodes.get(&it.machine)?.live.api_server.as_ref());
        Some((id, servers.map(|it| it.version.clone()).min_by_key(|it| it.minor)?))
    })
}

fn labels(config: &Config) -> BTreeMap<String, String> {
    let given = config.machine["nodeLabels"].entries().map(|(key, value)| (key.clone(), value.text().into()));
    given.chain(config.is_control_plane().then(|| (CONTROL_PLANE.into(), String::new()))).collect()
}

fn describe(node: &mut Running, version: &Version) -> Option<Kubelet> {
    let os_image = format!("Talos ({})", node.node().image.version);
    let (settings, name) = (&node.config.machine["kubelet"], node.hostname());
    let machine = machine::get(node.world, node.id)?;
    let mut labels = labels(&node.config);
    let fixed = [("arch", machine.arch.name()), ("os", "linux"), ("hostname", &name)];
    labels.extend(fixed.map(|(key, value)| (format!("kubernetes.io/{key}"), value.into())));
    let mut taints = settings["extraConfig"]["registerWithTaints"].items().to_vec();
    if node.config.is_control_plane() && node.config.cluster["allowSchedulingOnControlPlanes"] != true {
        taints.push(json!({ "key": CONTROL_PLANE, "effect": "NoSchedule" }));
    }
    Some(Kubelet {
        machine: node.id,
        address: choose(&node.addresses(), &settings["nodeIP"]["validSubnets"])?.to_string(),
        awaits_cloud: settings["extraArgs"]["cloud-provider"] == "external"
            || node.config.cluster["externalCloudProvider"]["enabled"] == true,
        info: json!({
            "kubeletVersion": version.tag, "architecture": machine.arch.name(), "operatingSystem": "linux",
            "osImage": os_image, "machineID": machine.machine_id(), "bootID": machine.boot_id(),
        }),
        name,
        labels,
        taints,
    })
}

pub fn run_kubelet(node: &mut Running) {
    let Some(((id, oldest), version)) = find_cluster(node).zip(node.config.kubelet_version()) else { return };
    let before = node.live().kubelet.clone();
    if before.as_ref().is_none_or(|it| it.cluster != id) {
        if !node.has_waited(Delay::AgentJoin) {
            return;
        }
        let Some(kubelet) = describe(node, &version) else { return node.retry() };
        cluster::attach(node.world, id, &kubelet, before.is_none());
        let sick = faults::keeps_unready(&mut node.world.options.faults, &kubelet.name, &version.tag);
        node.live().kubelet = Some(KubeletState { cluster: id, name: kubelet.name, sick });
        machine::get_mut(node.world, node.id)
            .into_iter()
            .for_each(|it| it.write(KUBELET_CERTIFICATE, "", 0o600));
    }
    if let Some(state) = node.live().kubelet.clone()
        && node.has_waited(Delay::NodeReady)
    {
        let fault = state.sick.then(|| "container runtime is down (injected fault)".to_owned());
        let trouble = fault.or(version.check_kubelet(&oldest).err());
        let brings_network = node.config.cluster["network"]["cni"]["name"] != "none";
        cluster::report(node.world, id, &state.name, brings_network, trouble);
    }
}

pub fn stop_kubelet(node: &mut Running) {
    if let Some(state) = node.live().kubelet.take() {
        cluster::detach(node.world, state.cluster, &state.name);
    }
    node.wait_anew(Delay::AgentJoin);
    node.wait_anew(Delay::NodeReady);
}

pub fn drain(node: &mut Running) {
    if let Some(state) = node.live().kubelet.clone() {
        cluster::drain(node.world, state.cluster, &state.name);
    }
}

/// Restarts what the change from `old` to the node's present config concerns.
pub fn reconfigure(node: &mut Running, old: &Config) {
    if old.cluster["apiServer"] != node.config.cluster["apiServer"] {
        stop_api_server(node);
    } else if let Some(server) = node.live().api_server.clone() {
        create_manifests(node, server.cluster);
    }
    if let Some(state) = node.live().kubelet.clone() {
        let dropped = labels(old).into_keys().map(|key| (key, Value::Null));
        let patch =
            dropped.chain(labels(&node.config).into_iter().map(|(key, value)| (key, value.into()))).collect();
        cluster::set_labels(node.world, state.cluster, &state.name, &Value::Object(patch));
    }
    if old.machine["kubelet"] != node.config.machine["kubelet"] {
        stop_kubelet(node);
    }
    wake(node.world, node.id);
}
