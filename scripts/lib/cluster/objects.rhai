// Node objects: what the API says of them, and keeping their labels, taints and cordons as declared.

// Which labels and taints are khost's, and how the host was reached. With it, removals reach the cluster.
const RECORD = "khost/node";
// Tells a cordon of khost's, which the next run lifts, from one of the user's.
const CORDONED = "khost/cordoned";
const UNINITIALISED = "node.cloudprovider.kubernetes.io/uninitialized";

// A summary of each Node, by name.
fn list(api) {
    let registered = #{};
    for object in kubectl_list(api, "Node") { registered[object.metadata.name] = summary(object); }
    registered
}

fn find(api, name) {
    let object = kubectl_get(api, "Node", name);
    if object != () { summary(object) }
}

private fn summary(object) {
    let annotations = object.metadata.get("annotations") ?? #{};
    let labels = object.metadata.get("labels") ?? #{};
    let spec = object.get("spec") ?? #{};
    let status = object.get("status") ?? #{};
    let ready = (status.get("conditions") ?? []).find(|condition| condition.type == "Ready");
    #{
        name: object.metadata.name,
        revision: object.metadata.resourceVersion,
        labels: labels,
        taints: spec.get("taints") ?? [],
        provider_id: spec.get("providerID"),
        cordoned: spec.get("unschedulable") ?? false,
        cordoned_by_khost: global::CORDONED in annotations,
        record: from_json(annotations.get(global::RECORD) ?? "null"),
        is_member: "node-role.kubernetes.io/etcd" in labels,
        ready: ready?.status == "True",
        heartbeat: ready?.get("lastHeartbeatTime"),
        version: status.get("nodeInfo")?.get("kubeletVersion"),
        boot_id: status.get("nodeInfo")?.get("bootID"),
        machine_id: status.get("nodeInfo")?.get("machineID"),
    }
}

fn await_ready(cluster, names) {
    if cluster.planning || names.is_empty() { return; }
    kubectl_wait(cluster.api, "Node", #{
        names: names, conditions: ["Ready"], timeout: cluster.timeout,
        without_taint: if cluster.cloud_controller { global::UNINITIALISED },
    });
}

private fn parse_taint(text) {
    let parts = matches(text, "^([^=:]+)=?([^:]*):(.+)$");
    let taint = #{ key: parts[1], effect: parts[3] };
    if parts[2] != "" { taint.value = parts[2]; }
    taint
}

private fn taint_id(taint) { `${taint.key}:${taint.effect}` }

// The merge patch that makes a Node as declared, or () when it is.
private fn patch_for(node, live) {
    let taints = node.taints.map(|text| parse_taint(text));
    let record = #{ labels: node.labels.keys(), taints: taints.map(|taint| taint_id(taint)), host: node.get("recorded_host") };
    let before = live.record ?? #{ labels: [], taints: [] };

    let labels = #{};
    for key in before.labels.filter(|key| key in live.labels && key !in node.labels) { labels[key] = (); }
    for key in record.labels.filter(|key| live.labels.get(key) != node.labels[key]) { labels[key] = node.labels[key]; }

    let ours = before.taints + record.taints;
    let live_ours = live.taints.filter(|taint| taint_id(taint) in ours);
    let same = |a, b| taint_id(a) == taint_id(b) && (a.get("value") ?? "") == (b.get("value") ?? "");
    let taints_match = live_ours.len() == taints.len() && taints.all(|taint| live_ours.some(|other| same.call(taint, other)));
    if labels.is_empty() && taints_match && live.record == record { return; }

    let patch = #{ metadata: #{ labels: labels, annotations: #{} } };
    patch.metadata.annotations[global::RECORD] = to_json(record);
    if !taints_match {
        // The list is replaced whole, so it must not have changed since it was read.
        patch.metadata.resourceVersion = live.revision;
        patch.spec = #{ taints: live.taints.filter(|taint| taint_id(taint) !in ours) + taints };
    }
    patch
}

fn describe(cluster, node, live) {
    if patch_for(node, live) == () { return; }
    retry(|| {
        let patch = patch_for(node, find(cluster.api, node.name));
        if patch != () { kubectl_patch(cluster.api, "Node", node.name, patch); }
    }, #{ attempts: 6, delay: 0.1 });
}

private fn set_cordon(cluster, name, cordoned) {
    let annotations = #{};
    annotations[global::CORDONED] = if cordoned { "true" };
    kubectl_patch(cluster.api, "Node", name, #{ metadata: #{ annotations: annotations }, spec: #{ unschedulable: if cordoned { true } } });
}

// Gives whether there is such a Node.
fn cordon(cluster, name) {
    let live = find(cluster.api, name);
    if live != () && !live.cordoned { set_cordon(cluster, name, true); }
    live != ()
}

// A drain that fails leaves the node in service.
fn drain(cluster, name) {
    if !cordon(cluster, name) { return; }
    try {
        kubectl_drain(cluster.api, name, #{ timeout: cluster.timeout });
    } catch (error) {
        uncordon(cluster, find(cluster.api, name));
        throw error;
    }
}

fn uncordon(cluster, live) {
    if live != () && live.cordoned_by_khost { set_cordon(cluster, live.name, false); }
}

// A machine that reuses the name is refused for as long as the old one's password is there.
fn forget_password(cluster, name) {
    let secret = `${name}.node-password.${cluster.distribution.name}`;
    kubectl_delete(cluster.api, "Secret", secret, #{ namespace: "kube-system", ask: false });
}

fn unregister(cluster, name) {
    kubectl_delete(cluster.api, "Node", name, #{ ask: false, timeout: cluster.timeout });
    forget_password(cluster, name);
}
