// Brings new config and versions to live nodes: servers one by one, agents in batches, each gated on health.

import "lib/cluster/command" as command;
import "lib/cluster/machine" as machine;
import "lib/cluster/members" as members;
import "lib/cluster/objects" as objects;
import "lib/cluster/survey" as survey;

// The API is down, so no restart can make it worse: start every server that has data, together, as quorum needs.
fn revive(cluster, holders) {
    parallel(holders, |node| {
        // An upgrade waits for its snapshot and its turn, unless this server is already in the middle of one.
        let as_it_is = if node.seen.marker?.started == () { cluster } else { cluster + #{ version: node.seen.version } };
        if node.surplus || node.replace != () || (as_it_is.version != cluster.version && machine::lacks_release(as_it_is, node)) {
            ssh_service(node, cluster.distribution.units.server, #{ state: "started", timeout: cluster.timeout });
        } else {
            machine::launch(as_it_is, node);
        }
    });
    if cluster.planning { return; }
    let first = machine::inspect(cluster, holders[0]);
    members::await_api(survey::with_credentials(cluster, [first]), first);
}

// RKE2's API server is a pod, whose old version goes on answering for a while after a restart. k3s has none.
private fn api_pod_image(cluster, node) {
    kubectl_get(cluster.api, "Pod", `kube-apiserver-${node.name}`, #{ namespace: "kube-system" })?.spec?.containers?[0]?.image
}

// Restarts one node, and waits for a report of health that it made after the restart.
private fn restart(cluster, node) {
    if cluster.planning { return machine::launch(cluster, node); }
    let before = objects::find(cluster.api, node.name);
    let upgrades_pod = node.role == "server" && before?.version != cluster.version && api_pod_image(cluster, node) != ()
        && "kube-apiserver-image" !in cluster.config.server;
    node = machine::launch(cluster, node);
    if upgrades_pod {
        let tag = cluster.version.split("+")[0];
        wait_until(`the API server on ${node.name} to be at ${tag}`, || `:${tag}-` in (api_pod_image(cluster, node) ?? ""), #{ timeout: cluster.timeout });
    }
    machine::with_journal(cluster, node, || wait_until(`${node.name} to be Ready at ${cluster.version}`, || {
        let live = objects::find(cluster.api, node.name);
        if !live.ready { fail("it is NotReady"); }
        live.version == cluster.version && live.heartbeat != before?.heartbeat
    }, #{ timeout: cluster.timeout }));
    node
}

fn snapshot_command(cluster, name) {
    machine::program(cluster, cluster.distribution.name, ["etcd-snapshot", "save", "--name", name])
}

private fn snapshot(cluster, node, name) {
    command::repeatable(node, snapshot_command(cluster, name), #{ timeout: cluster.timeout, label: `save etcd snapshot ${name}` });
}

// Restarts those of the members that `is_due`, and returns them. A server that is down already goes first.
fn servers(cluster, holders, registered, is_due) {
    let due = holders.filter(|node| !node.surplus && node.replace == () && node.name in registered && is_due.call(node));
    let stopped = due.filter(|node| !node.seen.active);
    let ailing = due.filter(|node| node.seen.active && !registered[node.name].ready);
    due = stopped + ailing + due.filter(|node| node.seen.active && registered[node.name].ready);

    let not_begun = holders.all(|node| node.seen.version != cluster.version && node.seen.version != ());
    if not_begun && !holders.is_empty() {
        snapshot(cluster, holders.find(|node| node.seen.active) ?? holders[0], "before-upgrade");
    }
    let done = [];
    for node in due {
        let others = holders.filter(|other| other.name != node.name && other.name in registered);
        if done.len() >= stopped.len() + ailing.len() {
            members::await_healthy(cluster, others);
        } else if node.seen.active && !cluster.planning {
            // Its Node is NotReady, but its etcd may still vote.
            parallel(others, |other| members::await_api(cluster, other));
        }
        done.push(step(`Restart ${node.name}`, || restart(cluster, node)));
    }
    if !done.is_empty() { members::await_healthy(cluster, [done[-1]]); }
    done
}

fn batches(cluster, nodes, agent_count) {
    let size = cluster.batch_size ?? max(1, agent_count / 10);
    let all = [];
    while !nodes.is_empty() { all.push(nodes.drain(0, size)); }
    all
}

// Pods outlive a restart, so only a change of version drains the node first.
fn agents(cluster, nodes, registered) {
    let agents = nodes.filter(|node| node.role == "agent" && node.seen != ());
    let due = [];
    let current = [];
    for node in agents {
        let live = registered.get(node.name);
        if live == () || !machine::is_stale(cluster, node) { current.push(node.name); } else { due.push(node + #{ live: live }); }
    }
    if due.is_empty() { return []; }

    let down = due.filter(|node| !node.live.ready);
    let up = due.filter(|node| node.live.ready);
    let done = parallel(down, |node| restart(cluster, node));
    // A node that an earlier run left unhealthy stops this one too.
    objects::await_ready(cluster, current);
    for batch in batches(cluster, up, agents.len()) {
        done += parallel(batch, |node| step(`Restart ${node.name}`, || {
            if node.live.version != cluster.version { objects::drain(cluster, node.name); }
            let restarted = restart(cluster, node);
            objects::uncordon(cluster, objects::find(cluster.api, node.name));
            restarted
        }));
    }
    done
}
