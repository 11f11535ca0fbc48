// Brings new configs and versions to live nodes: one at a time, control planes first, each gated on health.

import "lib/cluster/objects" as objects;
import "lib/talos/cluster/configs" as configs;
import "lib/talos/cluster/survey" as survey;

// Talos 1.N runs Kubernetes from 1.(N + 18).
const OLDEST_KUBERNETES_OFFSET = 18;
const STATIC_PODS = #{ apiServer: "kube-apiserver", controllerManager: "kube-controller-manager", scheduler: "kube-scheduler" };

private fn check_step(product, node, live, wanted) {
    let step = version_parse(wanted).minor - version_parse(live).minor;
    if step < 0 { survey::refuse(`${node} has ${product} ${live}, which cannot go back to ${wanted}`, "keep the live minor version"); }
    if step > 1 {
        survey::refuse(`${node} has ${product} ${live}, and ${wanted} is more than one minor version ahead`,
            `upgrade to 1.${version_parse(live).minor + 1} first`);
    }
}

fn check_versions(cluster) {
    for node in cluster.nodes.filter(|node| node.config != () && node.replace == ()) {
        check_step("Talos", node.name, node.seen.version, cluster.talos_version);
    }
    for node in survey::holders(cluster) {
        for version in configs::api_versions([node]) {
            check_step("Kubernetes", node.name, version, cluster.kubernetes_version);
            // Talos goes first, so the new Talos has to run the old Kubernetes.
            if version_parse(version).minor < version_parse(cluster.talos_version).minor + global::OLDEST_KUBERNETES_OFFSET {
                survey::refuse(`Talos ${cluster.talos_version} cannot run the Kubernetes ${version} of ${node.name}`,
                    "upgrade Kubernetes first, in a run of its own");
            }
        }
    }
}

private fn apply(cluster, node, config) {
    talos_apply_config(survey::target(cluster, node), config, #{ timeout: cluster.timeout })
}

// A node that is down gets its config at once, since the old one may be why.
fn mend(cluster) {
    let kept = if configs::is_upgrading(cluster) { ["install", "kubelet"] } else { ["install"] };
    let live = cluster.nodes.filter(|node| node.config != () && node.replace == ());
    let stale = live.map(|node| node + #{ wanted: configs::keeping(cluster, node, kept) }).filter(|node| is_known(node.wanted) && node.wanted != node.config);
    if stale.is_empty() { return []; }

    let holders = survey::holders(cluster);
    // One that counts as down is changed out of turn, so a few lost requests must not make it so.
    let patience = if cluster.planning { 0 } else { 2 };
    let answers = parallel(holders, |node| kubectl_ready(survey::api_of(cluster, node), #{ timeout: patience }).ready);
    let serving = holders.filter(|node, index| answers[index]);
    let registered = if !serving.is_empty() { objects::list(survey::api_of(cluster, serving[0])) };
    let is_down = |node| {
        node.role == "controlplane" && !serving.some(|other| other.name == node.name)
            || registered != () && registered.get(node.name)?.ready != true
    };
    stale.filter(is_down).map(|node| {
        apply(cluster, node, node.wanted);
        node + #{ config: node.wanted }
    })
}

// Waits until the node is in service with the versions in its config.
private fn await_back(cluster, node, heartbeat) {
    if cluster.planning { return; }
    let images = configs::images(node.config);
    if node.role == "controlplane" {
        survey::await_healthy(cluster, [node]);
        let tag = configs::parts(images.get("apiServer")).tag;
        wait_until(`the API server on ${node.name} to be at ${tag}`, || {
            let status = kubectl_ready(survey::api_of(cluster, node));
            status.ready && status.version == tag
        }, #{ timeout: cluster.timeout });
    }
    let tag = configs::parts(images.get("kubelet")).tag;
    wait_until(`${node.name} to be Ready at ${tag}`, || {
        let live = objects::find(cluster.api, node.name);
        if !live.ready { fail("it is NotReady"); }
        // An image's tag may name a variant after the version.
        tag.starts_with(live.version) && live.heartbeat != heartbeat
    }, #{ timeout: cluster.timeout });
}

private fn await_others(cluster, node) {
    if node.role == "controlplane" {
        survey::await_healthy(cluster, cluster.nodes.filter(|other| other.role == "controlplane" && other.name != node.name));
    }
}

private fn main_document(config) { from_yaml_all(config).find(|document| "kind" !in document) }

// Talos takes these without asking for a reboot, and uses them only after one.
private fn read_at_boot(config) { [config.cluster.get("etcd"), config.machine.get("registries")?.get("config")] }

private fn static_pod(cluster, name) {
    let pod = kubectl_get(cluster.api, "Pod", name, #{ namespace: "kube-system" });
    if pod == () { return; }
    let ready = (pod.get("status")?.get("conditions") ?? []).some(|condition| condition.type == "Ready" && condition.status == "True");
    #{ name: name, hash: pod.metadata.get("annotations")?.get("kubernetes.io/config.hash"), ready: ready }
}

// The control plane's pods that the new config replaces. The old ones go on answering for some seconds.
private fn outdated_pods(cluster, node, old, wanted) {
    let pods = [];
    for section in global::STATIC_PODS.keys() {
        let shape = |config| ["image", "extraArgs", "extraVolumes", "env", "resources"].map(|key| config.cluster.get(section)?.get(key));
        if node.role == "controlplane" && shape.call(old) != shape.call(wanted) {
            pods.push(static_pod(cluster, `${global::STATIC_PODS[section]}-${node.name}`));
        }
    }
    pods.filter(|pod| pod != ())
}

private fn await_successor(cluster, before) {
    wait_until(`a new, Ready ${before.name}`, || {
        let pod = static_pod(cluster, before.name);
        pod != () && pod.ready && pod.hash != before.hash
    }, #{ timeout: cluster.timeout });
}

// Gives each of these nodes its config, but for the images of the `kept` components.
private fn configure(cluster, nodes, kept) {
    let done = [];
    for node in nodes {
        let config = configs::keeping(cluster, node, kept);
        if is_known(config) && config == node.config { continue; }
        done.push(step(`Configure ${node.name}`, || {
            await_others(cluster, node);
            let before = objects::find(cluster.api, node.name)?.heartbeat;
            if cluster.planning {
                apply(cluster, node, config);
                return node;
            }
            let old = main_document(node.config);
            let wanted = main_document(config);
            let pods = outdated_pods(cluster, node, old, wanted);
            let applied = apply(cluster, node, config);
            let reboots = !applied.rebooted && read_at_boot(wanted) != read_at_boot(old);
            if reboots { talos_reboot(survey::target(cluster, node), #{ timeout: cluster.timeout }); }
            for pod in pods { await_successor(cluster, pod); }
            let restarts = applied.rebooted || reboots || wanted.machine.get("kubelet") != old.machine.get("kubelet");
            await_back(cluster, node + #{ config: config }, if restarts && applied.changed { before });
            node + #{ config: config }
        }));
    }
    survey::updated(cluster, done)
}

// A config names the installer only once the node has been upgraded with it, so it also records the extensions.
private fn upgrade_talos(cluster, nodes) {
    let published = false;
    for node in nodes {
        let wanted = configs::keeping(cluster, node, []);
        let repository = configs::parts(if is_known(wanted) { configs::images(wanted).get("install") } else { cluster.installer }).repository;
        let reinstall = configs::parts(configs::images(node.config).get("install")).repository != repository;
        if !reinstall && node.seen.version in [(), cluster.talos_version] { continue; }
        if !published { retry(|| talos_publish_schematic(cluster.extensions)); }
        published = true;
        step(`Upgrade ${node.name}`, || {
            await_others(cluster, node);
            // Talos's own drain gives up on a disruption budget. A sole node's pods have nowhere to go.
            if cluster.nodes.len() > 1 { objects::drain(cluster, node.name); }
            let before = objects::find(cluster.api, node.name)?.heartbeat;
            talos_upgrade(survey::target(cluster, node), `${repository}:${cluster.talos_version}`, #{ reinstall: reinstall, timeout: cluster.timeout });
            await_back(cluster, node, before);
            objects::uncordon(cluster, objects::find(cluster.api, node.name));
        });
    }
}

// Talos first. Then all API servers, the other components of the control planes, and last the kubelets.
fn update(cluster) {
    let live = |cluster| cluster.nodes.filter(|node| node.config != () && is_known(node.public_address));
    let planes = |cluster| live.call(cluster).filter(|node| node.role == "controlplane");
    upgrade_talos(cluster, live.call(cluster));
    if configs::is_upgrading(cluster) && !cluster.planning {
        cluster = configure(cluster, planes.call(cluster), ["controllerManager", "scheduler", "proxy", "kubelet"]);
        cluster = configure(cluster, planes.call(cluster), ["kubelet"]);
    }
    configure(cluster, live.call(cluster), []);
}
