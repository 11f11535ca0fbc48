// Brings new config and versions to live nodes: servers one by one, agents in batches, each gated on health.

import "lib/cluster/machine" as machine;
import "lib/cluster/members" as members;
import "lib/cluster/objects" as objects;
import "lib/cluster/survey" as survey;

// The API is down, so no restart can make it worse: start every server that has data, together, as quorum needs.
fn revive(cluster, holders) {
    parallel(holders, |node| {
        if node.surplus || node.replace != () {
            ssh_service(node, cluster.distribution.units.server, #{ state: "started", timeout: cluster.timeout });
        } else {
            machine::launch(cluster, node);
        }
    });
    if cluster.planning { return; }
    let first = machine::inspect(cluster, holders[0]);
    members::await_api(survey::with_credentials(cluster, [first]), first);
}

// Restarts one node, and waits for a report of health that it made after the restart.
private fn restart(cluster, node) {
    if cluster.planning { return machine::launch(cluster, node); }
    let before = objects::find(cluster.api, node.name);
    node = machine::launch(cluster, node);
    machine::with_journal(cluster, node, || wait_until(`${node.name} to be Ready at ${cluster.version}`, || {
        let live = objects::find(cluster.api, node.name);
        if !live.ready { fail("it is NotReady"); }
        live.version == cluster.version && live.heartbeat != before?.heartbeat
    }, #{ timeout: cluster.timeout }));
    node
}

fn snapshot(cluster, node, name, arguments) {
    let command = machine::program(cluster, cluster.distribution.name, ["etcd-snapshot", "save", "--name", name] + arguments);
    ssh_exec(node, command, #{ sudo: true, timeout: cluster.timeout, label: `save etcd snapshot ${name}` });
}

// Restarts those of the members that `is_due`, and returns them. A server that is down already goes first.
fn servers(cluster, holders, registered, is_due) {
    let due = holders.filter(|node| !node.surplus && node.replace == () && node.name in registered && is_due.call(node));
    let is_down = |node| !node.seen.active || !registered[node.name].ready;
    let down = due.filter(is_down);
    due = down + due.filter(|node| !is_down.call(node));

    let not_begun = holders.all(|node| node.seen.version != cluster.version && node.seen.version != ());
    if !due.is_empty() && not_begun {
        snapshot(cluster, holders.find(|node| node.seen.active) ?? holders[0], "before-upgrade", []);
    }
    let done = [];
    for node in due {
        let others = holders.filter(|other| other.name != node.name && other.name in registered);
        if done.len() >= down.len() { members::await_healthy(cluster, others); }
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
