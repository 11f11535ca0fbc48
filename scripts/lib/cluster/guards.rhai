// Refuses what would lose data or quorum, before the first write to any node.

import "lib/cluster/config" as config;
import "lib/cluster/machine" as machine;
import "lib/cluster/paths" as paths;
import "lib/cluster/survey" as survey;

fn refuse(message, remedy) {
    fail(message, #{ remedy: remedy, refusal: true });
}

fn names(nodes) {
    nodes.map(|node| node.name).reduce(|all, name| if all == () { name } else { `${all}, ${name}` })
}

fn check(found) {
    let cluster = found.cluster;
    let seen = (found.nodes + found.surplus).filter(|node| node.seen != ());
    hosts(cluster, found.nodes.filter(|node| node.seen != ()));
    if seen.some(|node| node.seen.marker?.restoring != ()) {
        refuse("a restore of this cluster was interrupted", "run the `restore` action again");
    }
    if !cluster.founded { return founding(found); }

    let holders = survey::holders(seen);
    one_cluster(cluster, holders);
    if !cluster.restored { versions(cluster, holders, seen); }
    settings(cluster, holders);
    if cluster.api == () { quorum(found, holders); }
    departures(found, holders);
}

// Every host is fit and is khost's to change, or none is changed.
fn hosts(cluster, nodes) {
    let name = cluster.distribution.name;
    let problems = [];
    for node in nodes {
        let seen = node.seen;
        if !seen.facts.systemd { problems.push(`${node.name}: it does not run systemd`); }
        if seen.has_rival { problems.push(`${node.name}: it has ${paths::rival_data(cluster)}; uninstall that first`); }
        if seen.arch !in ["amd64", "arm64", "arm"] { problems.push(`${node.name}: there is no ${name} for ${seen.arch}`); }
        if seen.marker != () && seen.marker.format > 1 { problems.push(`${node.name}: a newer khost set it up; upgrade khost`); }
        if !is_foreign(cluster, node) { continue; }
        if !cluster.adopt {
            let owner = if seen.marker == () { "that khost did not install" } else { `of deployment ${seen.marker.deployment}` };
            problems.push(`${node.name}: it has a ${name} ${owner}; set "adopt: true" to take it over`);
        } else if seen.marker == () {
            problems += adoption(cluster, node);
        }
    }
    reject("hosts", problems);
}

fn is_foreign(cluster, node) {
    let marker = node.seen.marker;
    node.seen.installed && (marker?.deployment != cluster.name || marker?.flow != cluster.flow)
}

// Adopting rewrites the unit and config.yaml, so whatever those set must be in the parameters.
private fn adoption(cluster, node) {
    if node.seen.role != node.role { return [`${node.name}: it runs as ${node.seen.role}, and is declared as ${node.role}`]; }
    if node.role == "server" && !node.seen.has_data {
        return [`${node.name}: its data is not in ${paths::server_data(cluster)}, and another datastore or data-dir cannot be adopted`];
    }
    let live = from_yaml(machine::text(node, paths::config(cluster)) ?? "{}") ?? #{};
    let keys = live.keys();
    let command = matches(node.seen.unit_text ?? "", `(?s)\nExecStart=(.*)`)?[1] ?? "";
    for word in command.split() {
        let flag = matches(word, "^'?--([a-z][-a-z0-9]*)");
        if flag != () { keys.push(flag[1]); }
    }
    let carried = config::settings(cluster, node).keys()
        + ["agent-token", "cluster-init", "node-label", "node-taint", "server", "token", "token-file"];
    if !cluster.tls_names.is_empty() { carried.push("tls-san"); }
    let problems = keys.filter(|key| key !in carried)
        .map(|key| `${node.name}: it runs with "${key}", which would be lost; set it in ${node.role}_config`);

    let variables = #{};
    for line in (node.seen.unit_env ?? "").split("\n") {
        let parts = matches(line, `^(\w+)=['"]?([^'"]*)`);
        if parts != () { variables[parts[1]] = parts[2]; }
    }
    let kept = (cluster.service?.env ?? #{}).keys() + ["K3S_AGENT_TOKEN", "K3S_NODE_NAME", "K3S_TOKEN", "K3S_URL"];
    for name in variables.keys().filter(|name| name !in kept) {
        problems.push(`${node.name}: it runs with the variable ${name}, which would be lost; set it in service.env`);
    }
    let known_as = matches(command, `--node-name[\s='\\]+([-a-z0-9.]+)`)?[1] ?? live.get("node-name")
        ?? variables.get("K3S_NODE_NAME") ?? node.seen.facts.hostname.to_lower();
    if known_as != node.name { problems.push(`${node.name}: its cluster knows it as ${known_as}; give it that name`); }
    problems
}

private fn founding(found) {
    let silent = (found.nodes + found.surplus).filter(|node| node.role == "server" && node.exists && node.seen == ());
    if !silent.is_empty() && !found.cluster.planning {
        refuse(`${names(silent)} may hold the cluster's data, and cannot be reached`, "make it reachable, or delete it");
    }
    let orphans = found.nodes.filter(|node| node.role == "agent" && !machine::is_blank(node));
    if !orphans.is_empty() && silent.is_empty() {
        refuse(`no server holds the data of the cluster that ${names(orphans)} joined, and a new one would be empty`,
            "run the `restore` action with a backup, or destroy the deployment to start again");
    }
    if silent.is_empty() { ask_before_founding(found.cluster.name); }
}

// A saved kubeconfig means that this deployment has had a cluster since it was last destroyed.
fn ask_before_founding(name) {
    if !has_state_file("kubeconfig") { return; }
    let detail = "no declared server holds its data, so a new, empty cluster takes its name; `restore` brings back a backup";
    warn(`cluster ${name}: ${detail}`);
    confirm([#{ action: "delete", kind: "kubeconfig of cluster", name: name, detail: detail }]);
}

private fn one_cluster(cluster, holders) {
    let strangers = holders.filter(|node| (survey::server_token(cluster, node)?.pin ?? cluster.ca_pin) != cluster.ca_pin);
    if !strangers.is_empty() && cluster.ca_pin != () {
        refuse(`${names(strangers)} and ${holders[0].name} belong to different clusters`, "wipe or delete the server that is not wanted");
    }
}

private fn versions(cluster, holders, seen) {
    let wanted = cluster.version;
    let minor = version_parse(wanted).minor;
    for node in seen.filter(|node| node.seen.version != () && !machine::is_blank(node)) {
        if version_compare(wanted, node.seen.version) < 0 {
            refuse(`${node.name} runs ${node.seen.version}, and ${wanted} would be a downgrade`,
                "set the version to the live one or later; to go back, restore a backup from before the upgrade");
        }
    }
    for node in holders.filter(|node| node.seen.version != ()) {
        let live = node.seen.version;
        let next = version_parse(live).minor + 1;
        if minor > next {
            refuse(`${node.name} runs ${live}, and ${wanted} would skip a minor version`, `upgrade to a v1.${next} release first`);
        }
        let last_step = cluster.distribution.last_steps.get(`${minor}`);
        if minor == next && last_step != () && version_compare(live, last_step) < 0 {
            refuse(`the etcd of ${wanted} cannot start from that of ${live}`, `upgrade to ${last_step} first`);
        }
    }
}

private fn settings(cluster, holders) {
    let distribution = cluster.distribution;
    let shared_keys = distribution.fixed_keys;
    // A sole server can restart with other settings, unless another has to join it first.
    if holders.len() > 1 || holders[0].surplus || holders[0].replace != () { shared_keys += distribution.matched_keys; }
    let problems = [];
    for node in holders {
        let keys = shared_keys + if node.surplus || node.replace != () { [] } else { ["node-ip", "node-name"] };
        let live = from_yaml(machine::text(node, paths::config(cluster)) ?? "{}") ?? #{};
        let wanted = config::settings(cluster, node + #{ role: "server" });
        // What another installer left unset is at its default, which need not be spelt the same.
        for key in keys.filter(|key| live.get(key) != wanted.get(key) && (key in live || node.seen.marker != ())) {
            let problem = `${key} cannot change from "${live.get(key)}" to "${wanted.get(key)}" on a live cluster`;
            if problem !in problems && !live.is_empty() { problems.push(problem); }
        }
    }
    reject("parameters", problems);
}

// The API is down. Starting the servers can mend that only if a majority of them still has its data.
private fn quorum(found, holders) {
    let cluster = found.cluster;
    let lost = (found.nodes + found.surplus).filter(|node| node.role == "server" && machine::is_blank(node));
    let has_peers = holders.some(|node| "server" in from_yaml(machine::text(node, paths::joining(cluster)) ?? "{}"));
    if !has_peers || lost.len() < holders.len() { return; }
    if holders.some(|node| kubectl_ready(survey::api_of(cluster, node), #{ timeout: 5 }).ready) { return; }
    refuse(`etcd has lost its quorum: only ${names(holders)} can be reached with the cluster's data, and ${names(lost)} cannot`,
        "bring those back, or run the `recover` action to go on from the surviving data, or `restore` a backup");
}

private fn departures(found, holders) {
    let cluster = found.cluster;
    let leaving = (found.surplus + found.nodes.filter(|node| node.replace != ()))
        .filter(|node| (node.seen?.role ?? node.role) == "server" && node.exists);
    let guarded = leaving.filter(|node| node.get("protect") == true || node.seen?.marker?.protect == true);
    if !guarded.is_empty() {
        refuse(`protected from deletion: ${names(guarded)}`, "first run with `protect: false` and the servers as they are");
    }
    if leaving.is_empty() || cluster.api == () { return; }
    let registered = found.registered;
    let out_of_reach = leaving.filter(|node| node.seen == () && (node.ssh != () || node.get("powered") == true)
        && registered.get(node.name)?.ready == true);
    if !out_of_reach.is_empty() && !cluster.planning {
        refuse(`${names(out_of_reach)} still runs but cannot be reached, and would join etcd again once removed`,
            "make it reachable, or shut it down");
    }
    let servers = found.nodes.filter(|node| node.role == "server");
    if holders.len() == 1 && servers.len() == 1 && servers[0].name == holders[0].name && servers[0].replace != ()
        && !cluster.planning {
        refuse(`${holders[0].name} is the only server, so replacing it would lose the cluster`, "grow to three servers first");
    }
    // A stale server is about to be restarted. Any other that stays must be healthy, or the removal could cost quorum.
    let staying = holders.filter(|node| !node.surplus && node.replace == () && !machine::is_stale(cluster, node));
    let patience = min(cluster.timeout, 30);
    let unhealthy = staying.filter(|node| !kubectl_ready(survey::api_of(cluster, node), #{ timeout: patience }).ready);
    if !unhealthy.is_empty() {
        refuse(`removing ${names(leaving)} could lose etcd's quorum, since ${names(unhealthy)} is not healthy`, "mend that server first");
    }
}
