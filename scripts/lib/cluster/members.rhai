// Who is in the cluster: founding it, joining it and leaving it.

import "lib/cluster/guards" as guards;
import "lib/cluster/machine" as machine;
import "lib/cluster/objects" as objects;
import "lib/cluster/survey" as survey;

// Two operators who could both change the cluster share a server, so they meet at its lease.
fn lease(nodes) {
    let servers = nodes.filter(|node| node.seen != () && (node.role == "server" || node.seen.has_data));
    if !servers.is_empty() { ssh_lease(servers.map(|node| #{ name: node.name, ssh: node.ssh }), "cluster"); }
}

// Makes a machine exist, with the release installed and nothing started.
fn prepare(cluster, provide, node) {
    equip(cluster, obtain(cluster.founded, provide, node))
}

fn obtain(founded, provide, node) {
    if node.seen == () { provide.call(node + #{ founded: founded, exists: false }) + #{ seen: () } } else { node }
}

fn equip(cluster, node) {
    if node.seen == () { node = machine::inspect(cluster, node); }
    node.exists = true;
    if node.seen == () {
        deferred(`install ${cluster.distribution.name} ${cluster.version} on ${node.name} and join it`);
        return node;
    }
    guards::hosts(cluster, [node]);
    if machine::is_blank(node) { machine::install(cluster, node) } else { node }
}

// Starts a new cluster on one of these servers. Gives the cluster and the servers as they are then.
fn found(cluster, servers) {
    if servers.some(|node| node.seen == ()) { return #{ cluster: cluster, servers: servers }; }
    lease(servers);
    servers = parallel(servers, |node| if cluster.planning { node } else { machine::inspect(cluster, node) });
    if !survey::holders(servers).is_empty() {
        guards::refuse("another run founded the cluster in the meantime", "run the same command again");
    }
    cluster = survey::with_servers(cluster, servers, []);
    cluster += #{ token: cluster.founding_token ?? generate_secret("server-token"), agent_password: generate_secret("agent-token") };
    // A killed run may have started one that has no data to show for it yet.
    let index = max(servers.index_of(|node| node.seen.running), 0);
    servers[index] = machine::launch(cluster, servers[index]);
    if cluster.planning { return #{ cluster: cluster, servers: servers }; }

    servers[index] = machine::with_credentials(cluster, servers[index]);
    cluster = survey::with_credentials(cluster, [servers[index]]);
    cluster.api = survey::api_of(cluster, servers[index]);
    await_api(cluster, servers[index]);
    #{ cluster: cluster, servers: servers }
}

fn await_api(cluster, node) {
    machine::with_journal(cluster, node, || {
        let status = kubectl_ready(survey::api_of(cluster, node), #{ timeout: cluster.timeout });
        if !status.ready { fail(`gave up after ${cluster.timeout} s waiting for the API on ${node.name}: ${status.reason}`); }
    });
}

// Waits until each of these servers answers and is Ready, so that one more may go down.
fn await_healthy(cluster, servers) {
    if cluster.planning { return; }
    parallel(servers, |node| {
        await_api(cluster, node);
        machine::with_journal(cluster, node, || kubectl_wait(survey::api_of(cluster, node), "Node", #{
            name: node.name, conditions: ["Ready"], timeout: cluster.timeout,
        }));
    });
}

// A server is in only once it votes. etcd takes one learner at a time, so callers join servers in turn.
fn join(cluster, node) {
    if node.seen == () { return node; }
    node = machine::launch(cluster, node);
    if !cluster.planning && node.role == "server" {
        machine::with_journal(cluster, node, || kubectl_wait(cluster.api, "Node", #{
            name: node.name, conditions: ["EtcdIsVoter"], timeout: cluster.timeout,
        }));
    }
    node
}

private fn leave_etcd(cluster, name) {
    let prefix = `etcd.${cluster.distribution.name}.cattle.io`;
    let annotations = #{};
    annotations[`${prefix}/remove`] = "true";
    kubectl_patch(cluster.api, "Node", name, #{ metadata: #{ annotations: annotations } });
    if !cluster.planning {
        // The cloud controller may delete the Node of a lost machine first, which removes the member too.
        wait_until(`${name} to leave etcd`, || {
            let object = kubectl_get(cluster.api, "Node", name);
            object == () || `${prefix}/removed-node-name` in object.metadata.annotations
        }, #{ timeout: cluster.timeout });
    }
}

// Clears the way for a blank machine to join under the name of a lost one.
fn forget(cluster, name, live) {
    if live == () { return objects::forget_password(cluster, name); }
    if live.is_member { leave_etcd(cluster, name); }
    objects::unregister(cluster, name);
}

// Drains a node, takes it out of etcd while it still runs, unregisters it, and only then lets its machine go.
// `others` are the servers that remain.
fn remove(cluster, retire, node, others) {
    let live = objects::find(cluster.api, node.name);
    if live?.is_member == true && node.seen?.running == true {
        if others.is_empty() && !cluster.planning {
            guards::refuse(`${node.name} is the only server, so removing it would lose the cluster`, "add a server first");
        }
        await_healthy(cluster, others);
    }
    if !others.is_empty() && !cluster.planning { cluster.api = survey::api_of(cluster, others[0]); }
    objects::drain(cluster, node.name);

    let ours = node.seen != () && node.seen.installed && !guards::is_foreign(cluster, node);
    if ours { node = machine::fence(cluster, node); }
    if live?.is_member == true { leave_etcd(cluster, node.name); }
    if ours {
        // A machine that stays with its owner is cleaned while its Node still records where it is.
        if retire.uninstall { machine::uninstall(cluster, node); } else if node.seen.running { machine::stop(cluster, node); }
    }
    objects::unregister(cluster, node.name);
    if node.exists { retire.discard.call(node); }
}
