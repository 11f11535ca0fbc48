// Who is in the cluster: founding it, joining it and leaving it.

import "lib/cluster/objects" as objects;
import "lib/talos/cluster/configs" as configs;
import "lib/talos/cluster/survey" as survey;

private fn is_seat_of(member, node) {
    member.hostname == node.name || member.peer_urls.some(|url| url.contains(`//${node.address}:`))
}

private fn unregister(cluster, name) {
    kubectl_delete(cluster.api, "Node", name, #{ ask: false, timeout: cluster.timeout });
}

// Takes out the etcd members and the Nodes whose machines have lost their data. A dead member weakens the quorum, and
// keeps its successor out.
fn clear_lost(cluster) {
    let registered = objects::list(cluster.api);
    let lost = cluster.nodes.filter(|node| survey::is_blank(node) && node.name in registered);
    // Whoever answers in a member's place would be sent the cluster's keys.
    confirm(lost.filter(|node| node.exists && node.replace == ()).map(|node| #{
        action: "delete", kind: "Node", name: node.name, detail: "it is in maintenance mode, where it cannot be verified, and will be configured anew",
    }));

    let machines = survey::machines(cluster);
    for member in talos_etcd_members(cluster.lead) {
        let node = machines.find(|node| node.role == "controlplane" && is_seat_of(member, node));
        if node == () {
            talos_etcd_remove(cluster.lead, member.id);
            if member.hostname != "" { unregister(cluster, member.hostname); }
        } else if is_dead(cluster, node, member) {
            talos_etcd_remove(cluster.lead, member.id, #{ ask: false });
        }
    }
    parallel(lost, |node| unregister(cluster, node.name));
}

private fn is_dead(cluster, node, member) {
    if node.seen.has_data { return false; }
    if survey::is_blank(node) { return true; }
    // It may have joined since the survey, and a learner is listed before it has data.
    let seen = survey::look(cluster, node, 0).seen;
    if seen.state in ["configured", "starting"] { seen.state == "configured" && !seen.has_data && !member.learner } else { is_leaving(cluster, node) }
}

private fn is_leaving(cluster, node) { node.replace != () || cluster.surplus.some(|other| other.name == node.name) }

// Makes the machine exist. It gets its config unless it has one in a live cluster, where changes go node by node.
private fn bring_up(cluster, node, images, founded) {
    let provide = cluster.provide;
    // One that is about to be replaced is left as it is.
    if founded && node.replace != () { return node; }
    let provided = provide.call(node) + #{ exists: true, running: true };
    if founded && !survey::is_blank(node) { return provided; }
    let config = if node.config == () { configs::holding(cluster, provided, images) } else { configs::keeping(cluster, provided, ["install"]) };
    talos_apply_config(survey::target(cluster, provided), config, #{ insecure: node.config == (), timeout: cluster.timeout });
    provided + #{ config: if is_known(config) { config }, seen: #{ state: "configured", has_data: false, version: node.seen.get("version") } }
}

// Brings up all declared machines at once. With no etcd yet, the first control plane starts it, from `snapshot` if
// there is one; every run picks the same node, so an interrupted one cannot lead to a second cluster.
// `deploy` runs as soon as the API answers. Gives the cluster, and the workloads that `deploy` returned.
fn join(cluster, snapshot, deploy) {
    let founded = cluster.api != ();
    let founder = if !founded { cluster.nodes.find(|node| node.role == "controlplane") };
    let images = if founded { configs::first_images(cluster) } else { #{} };
    let others = cluster.nodes.filter(|node| node.name != founder?.name);

    let lead = || {
        if founder == () { return #{ cluster: cluster, workloads: if founded { deploy.call(cluster.api) } }; }
        let first = bring_up(cluster, founder, images, false);
        talos_bootstrap(survey::target(cluster, first), #{ snapshot: snapshot, timeout: cluster.timeout });
        let started = survey::updated(cluster, [first]);
        if cluster.planning { return #{ cluster: started, workloads: () }; }
        survey::await_healthy(cluster, [first]);
        started = survey::led_by(started, first);
        #{ cluster: started, workloads: deploy.call(started.api) }
    };
    let done = parallel([lead, || parallel(others, |node| bring_up(cluster, node, images, founded))], |task| task.call());
    #{ cluster: survey::updated(done[0].cluster, done[1]), workloads: done[0].workloads }
}

// Waits until these nodes have proved that they are of this cluster, the control planes vote, and all are Ready.
private fn await_joined(cluster, nodes) {
    if cluster.planning { return; }
    parallel([
        || survey::await_healthy(cluster, nodes.filter(|node| node.role == "controlplane")),
        || parallel(nodes.filter(|node| node.role == "worker"), |node| talos_wait(survey::target(cluster, node), #{ timeout: cluster.timeout })),
        || objects::await_ready(cluster, nodes.map(|node| node.name)),
    ], |task| task.call());
}

fn await_all(cluster) {
    let staying = cluster.nodes.filter(|node| node.replace == ());
    await_joined(cluster, staying);
    let registered = objects::list(cluster.api);
    let cordoned = staying.map(|node| registered.get(node.name)).filter(|live| live?.cordoned_by_khost == true);
    parallel(cordoned, |live| objects::uncordon(cluster, live));
}

// Drains a node, takes it out of etcd while it still runs, wipes it, unregisters it, and only then lets its machine go.
// Gives the cluster, led by a control plane that stays.
private fn remove(cluster, node) {
    if node.role == "controlplane" && !cluster.planning {
        // It may have joined etcd since the survey, which waits for no node that is to go.
        node = survey::look(cluster, node, if node.seen.state == "starting" { cluster.timeout } else { 0 });
    }
    let is_member = node.role == "controlplane" && node.seen.has_data;
    if is_member {
        let others = survey::machines(cluster).filter(|other| {
            other.role == "controlplane" && other.name != node.name && (other.seen.has_data || !is_leaving(cluster, other))
        });
        if others.is_empty() { survey::refuse(`${node.name} is the only control plane with the cluster's data`, "add another first"); }
        survey::await_healthy(cluster, others);
        if !cluster.planning { cluster = survey::led_by(cluster, others[0]); }
    }
    objects::drain(cluster, node.name);
    let target = survey::target(cluster, node);
    if is_member && node.seen.services.get("etcd") == true {
        talos_etcd_leave(target, #{ ask: false });
    } else if node.role == "controlplane" {
        talos_etcd_remove(cluster.lead, node.name, #{ ask: false });
    }
    if node.seen.state in ["configured", "starting"] { talos_reset(target, #{ force: true, ask: false, timeout: cluster.timeout }); }
    unregister(cluster, node.name);
    let discard = cluster.discard;
    discard.call(node);
    cluster
}

// One at a time, workers first.
fn remove_surplus(cluster) {
    let workers = cluster.surplus.filter(|node| node.role == "worker");
    let leaving = workers + cluster.surplus.filter(|node| node.role == "controlplane");
    let before = cluster;
    // All are cordoned first, so that no pod moves to a node that is about to go.
    parallel(workers, |node| objects::cordon(before, node.name));
    try {
        for node in leaving {
            let now = cluster;
            cluster = step(`Remove ${node.name}`, || remove(now, node));
            cluster.surplus.retain(|other| other.name != node.name);
        }
    } catch (error) {
        let last = cluster;
        parallel(workers, |node| objects::uncordon(last, objects::find(last.api, node.name)));
        throw error;
    }
    cluster
}

// One at a time, each back in service before the next goes. One that a killed run left half removed goes first.
fn replace(cluster) {
    let outdated = cluster.nodes.filter(|node| node.replace != ());
    for old in outdated.filter(|node| !node.seen.has_data) + outdated.filter(|node| node.seen.has_data) {
        let before = cluster;
        cluster = step(`Replace ${old.name}`, || replace_one(before, old));
    }
    cluster
}

private fn replace_one(cluster, old) {
    let images = configs::first_images(cluster);
    cluster = remove(cluster, old);
    let node = bring_up(cluster, survey::look(cluster, old + #{ exists: false, replace: () }, 0), images, true);
    await_joined(cluster, [node]);
    survey::updated(cluster, [node])
}
