//! Registering a node and reporting on it.

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::config::Role;
use super::{Process, Progress, Setback, Stage, Step, host, manifests};
use crate::cluster::controllers::nodes::{self, CONTROL_PLANE, ETCD_FINALIZER, ETCD_ROLE};
use crate::cluster::controllers::{self, taints};
use crate::cluster::object::{self, Object, random_hex};
use crate::cluster::pki::sha256;
use crate::cluster::resources::{DAEMON_SETS, HELM_CHARTS, SECRETS};
use crate::cluster::store::Key;
use crate::cluster::{Cluster, change};
use crate::machine::{Arch, Machine};
use crate::world::{Millis, timestamp};
use crate::{Delay, World, faults};

const PASSWORD_FILE: &str = "/etc/rancher/node/password";
const NETWORK_PLUGINS: [&str; 5] = ["cilium", "calico", "canal", "flannel", "kube-router"];
const NO_NETWORK: &str = "container runtime network not ready: cni plugin not initialized";

pub fn attach(world: &mut World, process: &Process) -> Progress {
    let id = process.cluster.unwrap_or_default();
    let attached = change(world, id, |world, cluster| {
        if !cluster.etcd.has_quorum() {
            return Err("etcdserver: no leader".into());
        }
        if !process.registered {
            register(host(world, process.machine)?, cluster, process)?;
        }
        cluster.kubelets.insert(process.config.node.clone());
        cluster.machines.insert(process.config.node.clone(), process.machine);
        Ok::<_, String>(())
    });
    attached.unwrap_or_else(|| Err("the cluster is gone".into())).map_err(|why| {
        Setback::Wait(format!("Waiting to retrieve agent configuration; server is not ready: {why}"))
    })?;
    if !process.registered {
        let sick =
            faults::keeps_unready(&mut world.options.faults, &process.config.node, &process.version.tag);
        process.update(world, |it| (it.registered, it.sick) = (true, sick));
    }
    process.enter(world, Stage::Running, id);
    process.after(world, Delay::NodeReady, Step::NodeReady);
    manifests::scan(world, process);
    Ok(())
}

pub fn detach(world: &mut World, process: &Process) {
    let Some(id) = process.cluster.filter(|_| process.stage == Stage::Running) else { return };
    change(world, id, |world, cluster| {
        cluster.kubelets.remove(&process.config.node);
        nodes::expect_silence(world, cluster, &process.config.node);
    });
}

fn register(machine: &mut Machine, cluster: &mut Cluster, process: &Process) -> Result<(), String> {
    let config = &process.config;
    let interfaces = machine.interfaces();
    if let Some(name) =
        config.text("flannel-iface").filter(|name| !interfaces.iter().any(|it| it.name == *name))
    {
        return Err(format!("unable to find interface {name}: route ip+net: no such network interface"));
    }
    if !interfaces.iter().flat_map(|it| &it.addresses).any(|it| it.to_string() == config.node_ip) {
        return Err(format!("node IP: {:?} not found in the host's network interfaces", config.node_ip));
    }
    let password = machine.read_text(PASSWORD_FILE).unwrap_or_else(|| random_hex(32) + "\n");
    machine.write(PASSWORD_FILE, &password, 0o600);
    let hash = BASE64.encode(sha256(password.trim()).as_bytes());
    let secret_key = Key::new(SECRETS, "kube-system", &config.distribution.password_secret(&config.node));
    if cluster.store.get(&secret_key).is_some_and(|it| it["data"]["hash"] != hash) {
        return Err(format!(
            "Node password rejected, duplicate hostname or contents of '{PASSWORD_FILE}' may not match server \
             node-passwd entry, try enabling a unique node name with the --with-node-id flag"
        ));
    }

    let key = Key::node(&config.node);
    let mut node = cluster.store.get(&key).map_or_else(|| new_node(cluster, process), |it| Value::clone(&it));
    json_patch::merge(&mut node, &self_description(machine, process));
    if config.role == Role::Server {
        describe_server(&mut node, cluster, process);
    }
    post_heartbeat(&mut node, Err(NO_NETWORK.into()), cluster.store.now);
    let node = cluster.store.put(&key, node);
    let mut secret =
        object::new("v1", "Secret", secret_key.name(), json!({ "type": "Opaque", "data": { "hash": hash } }));
    secret.set_owner(&node);
    cluster.store.put(&secret_key, secret);
    Ok(())
}

/// What is set only at a node's first registration.
fn new_node(cluster: &Cluster, process: &Process) -> Value {
    let config = &process.config;
    let external = config.argument("kubelet-arg", "cloud-provider").is_some_and(|it| it == "external");
    let addresses = [("InternalIP", config.node_ip.as_str()), ("Hostname", &config.node)].into_iter();
    let addresses = addresses.chain(config.list("node-external-ip").map(|it| ("ExternalIP", it)));
    let addresses: Value =
        addresses.map(|(kind, address)| json!({ "type": kind, "address": address })).collect();
    let spec =
        json!({ "taints": config.taints(), "providerID": config.argument("kubelet-arg", "provider-id") });
    let mut node = object::new(
        "v1",
        "Node",
        &config.node,
        json!({ "spec": spec, "status": { "addresses": addresses } }),
    );
    taints::set(&mut node, taints::UNINITIALIZED, "NoSchedule", external || cluster.settings.built_in_cloud);
    taints::set(&mut node, taints::NOT_READY, "NoSchedule", true);
    node
}

/// What is set at every start. Labels are added and changed, never removed.
fn self_description(machine: &Machine, process: &Process) -> Value {
    let (config, arch) = (&process.config, if machine.arch == Arch::Arm { "arm64" } else { "amd64" });
    let mut labels = config.labels();
    let fixed = [("arch", arch), ("os", "linux"), ("hostname", &config.node)];
    labels.extend(fixed.map(|(name, value)| (format!("kubernetes.io/{name}"), value.into())));
    let annotations = json!({
        nodes::PROVIDED_IP: config.node_ip,
        config.distribution.node_annotation("internal-ip"): config.node_ip,
        config.distribution.node_annotation("hostname"): config.node,
    });
    let info = json!({
        "kubeletVersion": process.version.tag, "architecture": arch, "operatingSystem": "linux",
        "osImage": machine.os_image(), "machineID": machine.machine_id(), "bootID": machine.boot_id(),
    });
    json!({ "metadata": { "labels": labels, "annotations": annotations }, "status": { "nodeInfo": info } })
}

fn describe_server(node: &mut Value, cluster: &Cluster, process: &Process) {
    node.set(&["metadata", "labels", CONTROL_PLANE], "true");
    let mut own =
        cluster.etcd.running().filter(|it| it.machine == process.machine && !cluster.etcd.is_sqlite);
    if let Some(member) = own.next() {
        let annotation = |name| cluster.distribution.etcd_annotation(name);
        node.set(&["metadata", "labels", ETCD_ROLE], "true");
        node.set(&["metadata", "annotations", &annotation("node-name")], member.name.as_str());
        node.set(&["metadata", "annotations", &annotation("node-address")], member.peer_address.as_str());
        node.unset(&["metadata", "annotations", &annotation("removed-node-name")]);
        node.set_finalizer(ETCD_FINALIZER, true);
    }
}

pub fn become_ready(world: &mut World, process: &Process) {
    let Some(id) = process.cluster.filter(|_| process.stage == Stage::Running) else { return };
    let key = Key::node(&process.config.node);
    let health = change(world, id, |_, cluster| {
        if !cluster.etcd.has_quorum() {
            return Err("Error updating node status, will retry: etcdserver: no leader".into());
        }
        let (health, now) = (check_health(cluster, process, &key), cluster.store.now);
        cluster.store.edit(&key, |node| {
            if health.as_ref().err().is_none_or(|why| node.condition("Ready")["message"] != **why) {
                post_heartbeat(node, health.clone(), now);
            }
        });
        health
    });
    if let Some(Err(why)) = health {
        super::wait(world, process, why);
    }
}

fn check_health(cluster: &mut Cluster, process: &Process, key: &Key) -> Result<(), String> {
    if process.sick {
        return Err("container runtime is down (injected fault)".into());
    }
    if process.config.role == Role::Agent {
        cluster.etcd.running().try_for_each(|server| process.version.check_kubelet(&server.version))?;
    }
    if cluster.settings.flannel {
        return controllers::ranges::assign(cluster, key);
    }
    let mut installed = cluster.store.list(DAEMON_SETS, "").chain(cluster.store.list(HELM_CHARTS, ""));
    let has_network = installed.any(|(key, _)| NETWORK_PLUGINS.iter().any(|it| key.name().contains(it)));
    has_network.then_some(()).ok_or_else(|| NO_NETWORK.into())
}

/// Each heartbeat is at least a second after the last, as it would be on a node that takes time to restart.
pub fn post_heartbeat(node: &mut Value, health: Result<(), String>, now: Millis) {
    let last = node.condition("Ready")["lastHeartbeatTime"].text().parse::<jiff::Timestamp>();
    let time = last.map_or(now, |last| now.max(last.as_millisecond() as Millis + 1000));
    match health {
        Ok(()) => {
            node.set_condition("Ready", "True", "KubeletReady", "kubelet is posting ready status", time)
        }
        Err(why) => node.set_condition("Ready", "False", "KubeletNotReady", &why, time),
    }
    let conditions = node["status"]["conditions"].as_array_mut().into_iter().flatten();
    conditions
        .filter(|it| it["type"] == "Ready")
        .for_each(|it| it.set(&["lastHeartbeatTime"], timestamp(time)));
}
