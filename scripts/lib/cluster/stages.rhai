// The stages of a run. Each takes the survey and returns it brought up to date.

import "lib/cluster/guards" as guards;
import "lib/cluster/machine" as machine;
import "lib/cluster/members" as members;
import "lib/cluster/objects" as objects;
import "lib/cluster/rollout" as rollout;
import "lib/cluster/survey" as survey;

// Each task holds memory here, and each joining agent loads the one server that is up.
const MOST_AT_ONCE = 250;

fn updated(found, nodes) {
    let by_name = #{};
    for node in nodes { by_name[node.name] = node; }
    found.nodes = found.nodes.map(|node| by_name.get(node.name) ?? node);
    found.cluster = survey::with_servers(found.cluster, found.nodes, found.surplus);
    found
}

private fn holders(found) { survey::holders(found.nodes + found.surplus) }

private fn to_join(found) {
    let registered = found.registered;
    found.nodes.filter(|node| node.replace == () && (machine::is_blank(node) || node.name !in registered))
}

// Whether membership changes or a service restarts, which only one operator may do at a time.
private fn needs_lease(found) {
    let cluster = found.cluster;
    cluster.api == () || !found.surplus.is_empty() || !to_join(found).is_empty()
        || found.nodes.some(|node| node.replace != () || machine::is_stale(cluster, node) || machine::lacks_api_names(cluster, node))
}

private fn ask(found, machines) {
    let deletion = |node, why| #{ action: "delete", kind: machines.kind, name: node.name, detail: why };
    let surplus = found.surplus.filter(|node| node.exists).map(|node| deletion.call(node, "no longer declared"));
    confirm(surplus + found.nodes.filter(|node| node.replace != ()).map(|node| deletion.call(node, `replaced: ${node.replace}`)));
}

fn with_release(found, machines) {
    let cluster = found.cluster;
    let arches = [];
    for node in found.nodes.filter(|node| node.replace != () || machine::lacks_release(cluster, node)) {
        let ordered = if node.seen == () || node.replace != () { machines.arches } else { [] };
        for arch in ordered + [node.seen?.arch] {
            if arch != () && arch !in arches { arches.push(arch); }
        }
    }
    if !arches.is_empty() { found.cluster.release = cluster.distribution.find_release.call(cluster, arches); }
    found
}

// Surveys, refuses what is unsafe, asks for consent, and takes the lease if anything is to change.
fn inspect(spec, machines) {
    let look = || {
        let found = survey::take(spec, machines);
        guards::check(found);
        ask(found, machines);
        found
    };
    let found = with_release(look.call(), machines);
    if !found.nodes.some(|node| node.role == "server" && node.seen != ()) && !found.cluster.founded { return found; }
    if !needs_lease(found) { return found; }

    members::lease(found.nodes + found.surplus);
    if found.cluster.founded && found.cluster.api == () { rollout::revive(found.cluster, holders(found)); }
    if found.cluster.planning { return found; }
    // Another operator may have finished between the first look and the lease.
    let again = look.call();
    again.cluster.release = found.cluster.release;
    if again.cluster.version == found.cluster.version && found.cluster.release != () { again } else { with_release(again, machines) }
}

// Orders all missing machines at once. A new cluster is founded while its agents are still installing.
fn prepare(found, machines) {
    let cluster = found.cluster;
    let provide = machines.provide;
    let endpoint = machines.endpoint;
    let blank = found.nodes.filter(|node| node.replace == () && machine::is_blank(node));
    let agents = blank.filter(|node| node.role == "agent");
    let servers = found.nodes.filter(|node| node.role == "server" && (!cluster.founded || (node.replace == () && machine::is_blank(node))));
    let prepare_all = |nodes| parallel(nodes, |node| members::prepare(cluster, provide, node));

    let control_plane = || {
        if cluster.founded { return #{ cluster: cluster, servers: prepare_all.call(servers) }; }
        let made = parallel([endpoint, || prepare_all.call(servers)], |task| task.call());
        step("Found the cluster", || members::found(cluster + #{ endpoint: made[0] }, made[1]))
    };
    let founded = cluster.founded;
    let workers = || {
        let obtained = parallel(agents, |node| members::obtain(founded, provide, node));
        parallel(obtained, |node| members::equip(cluster, node), #{ limit: global::MOST_AT_ONCE })
    };
    let done = parallel([control_plane, workers], |task| task.call());
    found.cluster = done[0].cluster;
    found = updated(found, done[0].servers + done[1]);
    if !blank.is_empty() {
        machines.connect.call();
        if cluster.founded { members::lease(found.nodes); }
    }
    found
}

// Takes lost nodes out of the cluster. Dead etcd members go first, since each one weakens the quorum.
fn clear_lost(found, machines) {
    let cluster = found.cluster;
    let is_dead = |node| node.role == "server" && (node.seen?.running != true || node.seen.marker?.leaving == true);
    for node in found.surplus.filter(is_dead) {
        members::remove(cluster, machines.retire, node, holders(found).filter(|other| other.name != node.name));
    }
    found.surplus.retain(|node| !is_dead.call(node));

    let lost = to_join(found).filter(|node| machine::is_blank(node)).map(|node| #{ name: node.name, live: found.registered.get(node.name) });
    for node in lost.filter(|node| node.live?.is_member == true) { members::forget(cluster, node.name, node.live); }
    parallel(lost.filter(|node| node.live?.is_member != true), |node| members::forget(cluster, node.name, node.live));
    for node in lost { found.registered.remove(node.name); }
    updated(found, [])
}

// Comes before any join: new nodes may not be newer than the servers, nor differ from them in config.
fn update_servers(found) {
    let cluster = found.cluster;
    updated(found, rollout::servers(cluster, holders(found), found.registered, |node| machine::is_stale(cluster, node)))
}

// One that runs already, as the founder or since a killed run, must be in before the next begins.
private fn join_servers(cluster, servers) {
    let ready = parallel(servers, |node| if node.seen.running { members::join(cluster, node) } else { machine::configure(cluster, node) });
    ready.map(|node| if node.seen.running { node } else { members::join(cluster, node) })
}

// Servers join in turn. Agents join together meanwhile, and `alongside` runs too.
fn join(found, alongside) {
    let cluster = found.cluster;
    let joining = to_join(found).filter(|node| node.seen != ());
    let servers = joining.filter(|node| node.role == "server");
    let agents = joining.filter(|node| node.role == "agent");
    let done = parallel([
        || join_servers(cluster, servers),
        || parallel(agents, |node| members::join(cluster, node), #{ limit: global::MOST_AT_ONCE }),
        || alongside.call(cluster),
    ], |task| task.call());
    found = updated(found, done[0] + done[1]);
    if !joining.is_empty() && !cluster.planning {
        kubectl_wait(cluster.api, "Node", #{ names: joining.map(|node| node.name), timeout: cluster.timeout });
        found.registered = objects::list(cluster.api);
    }
    found
}

// One at a time, servers first, each back in service before the next goes.
fn replace(found, machines) {
    let outdated = found.nodes.filter(|node| node.replace != ());
    // One that a killed run left half removed goes before any other is touched.
    let begun = |node| node.seen?.marker?.leaving == true || node.seen?.running != true;
    outdated = outdated.filter(begun) + outdated.filter(|node| !begun.call(node) && node.role == "server")
        + outdated.filter(|node| !begun.call(node) && node.role == "agent");
    for node in outdated {
        let before = found;
        found = step(`Replace ${node.name}`, || replace_one(before, machines, node));
    }
    found
}

private fn replace_one(found, machines, old) {
    let others = holders(found).filter(|node| node.name != old.name);
    members::remove(found.cluster, machines.retire, old, others);
    if found.cluster.planning {
        machines.provide.call(old + #{ replace: (), exists: false, founded: true });
        deferred(`make ${old.name} anew and join it`);
        return updated(found, [old + #{ seen: () }]);
    }
    found.cluster.api = survey::api_of(found.cluster, others[0]);
    let node = members::prepare(found.cluster, machines.provide, old + #{ replace: (), seen: (), protect: false });
    machines.connect.call();
    found = updated(found, [node]);
    members::lease([node]);
    found = updated(found, [members::join(found.cluster, node)]);
    objects::await_ready(found.cluster, [node.name]);
    found.registered[node.name] = objects::find(found.cluster.api, node.name);
    objects::describe(found.cluster, node, found.registered[node.name]);
    found
}

fn update_rest(found) {
    let cluster = found.cluster;
    let lacks_names = |node| !machine::is_stale(cluster, node) && machine::lacks_api_names(cluster, node);
    found = updated(found, rollout::servers(cluster, holders(found), found.registered, lacks_names));
    updated(found, rollout::agents(cluster, found.nodes, found.registered))
}

// Labels, taints, keys and join addresses. Nothing here restarts a service.
fn settle(found) {
    let cluster = survey::with_servers(found.cluster, found.nodes, []);
    if cluster.peers.is_empty() { cluster = found.cluster; }
    let registered = found.registered;
    let nodes = found.nodes.filter(|node| node.seen?.marker != ()).map(|node| #{ node: node, live: registered.get(node.name) });
    parallel(nodes, |pair| {
        machine::tend(cluster, pair.node);
        if pair.live != () { objects::describe(cluster, pair.node, pair.live); }
    }, #{ limit: global::MOST_AT_ONCE });
    // Pods from the nodes that leave next need somewhere to go.
    let names = found.nodes.map(|node| node.name);
    objects::await_ready(cluster, names);
    parallel(names.map(|name| registered.get(name)).filter(|live| live?.cordoned_by_khost == true), |live| objects::uncordon(cluster, live));
}

fn remove_surplus(found, machines) {
    if found.surplus.is_empty() { return found; }
    let cluster = found.cluster;
    let retire = machines.retire;
    let agents = found.surplus.filter(|node| node.role == "agent");
    // All are cordoned first, so that no pod moves to a node that is about to go.
    parallel(agents, |node| objects::cordon(cluster, node.name));
    try {
        for batch in rollout::batches(cluster, agents, found.registered.len()) {
            parallel(batch, |node| step(`Remove ${node.name}`, || members::remove(cluster, retire, node, [])));
        }
    } catch (error) {
        parallel(agents, |node| objects::uncordon(cluster, objects::find(cluster.api, node.name)));
        throw error;
    }
    let remaining = holders(found);
    for node in found.surplus.filter(|node| node.role == "server") {
        remaining.retain(|other| other.name != node.name);
        step(`Remove ${node.name}`, || members::remove(cluster, retire, node, remaining));
        // The API may have been reached through the server that has just gone.
        if !cluster.planning { cluster.api = survey::api_of(cluster, remaining[0]); }
    }
    if !cluster.planning { found.cluster.api = survey::api_of(cluster, remaining[0]); }
    machines.connect.call();
    found + #{ surplus: [] }
}

fn await_workloads(cluster) {
    if cluster.planning { return; }
    parallel(cluster.workloads, |workload| {
        let done = if workload.kind == "Job" { #{ conditions: ["Complete"] } } else { #{ rolled_out: true } };
        kubectl_wait(cluster.api, workload.kind, done + #{ name: workload.name, namespace: "kube-system", timeout: cluster.timeout });
    });
}
