// Looks at every machine and at the API, and changes nothing on a node. All decisions rest on this.

import "lib/cluster/machine" as machine;
import "lib/cluster/objects" as objects;
import "lib/cluster/paths" as paths;

// The spec, with room for what a survey finds out.
fn blank_cluster(spec) {
    let about = deployment();
    // Only validation needs these long lists, and the cluster is copied whenever it is passed on.
    spec.distribution.remove("keys");
    spec + #{
        flow: about.flow, planning: about.planning, founded: false, api: (), endpoint: (), release: (),
        token: (), ca_pin: (), agent_password: (), kubeconfig: (), peers: [], api_names: [],
    }
}

// Gives `cluster` (the spec plus what is live), `nodes` (declared), `surplus`, and `registered` (Nodes by name).
fn take(spec, machines) {
    let cluster = blank_cluster(spec);
    let inspected = inspect_all(cluster, machines);
    let nodes = inspected.extract(0, machines.nodes.len());
    let surplus = inspected.extract(machines.nodes.len());

    let holders = holders(inspected);
    cluster.version = spec.version ?? newest_version(holders) ?? spec.distribution.default_version;
    if holders.is_empty() {
        return #{ cluster: cluster, nodes: nodes, surplus: surplus, registered: #{} };
    }

    cluster = connect(with_credentials(cluster, holders), holders);
    let registered = if cluster.api == () { #{} } else { objects::list(cluster.api) };
    surplus += without_machine(cluster, machines, inspected, registered);
    cluster.endpoint = machines.endpoint.call();
    #{ cluster: with_servers(cluster, nodes, surplus), nodes: nodes, surplus: surplus, registered: registered }
}

private fn inspect_all(cluster, machines) {
    let provide = machines.provide;
    let surplus = machines.surplus.map(|node| node + #{ surplus: true });
    let inspected = parallel(machines.nodes + surplus, |node| {
        node = #{ surplus: false, replace: (), seen: (), labels: #{}, taints: [], config: #{}, interface: () } + node;
        if node.surplus || node.replace != () { return inspect_if_reachable(cluster, node); }
        if !node.exists { return node; }
        try {
            return machine::inspect(cluster, provide.call(node));
        } catch (error) {
            if error.kind != "unreachable" { throw error; }
            // It may hold the cluster's data, so nothing is founded or replaced in its stead.
            fail(error.message, #{ refusal: true, remedy: (error.remedy ?? "check the host") +
                ". No node was changed; a machine that is lost for good can be deleted, or taken out of the parameters" });
        }
    });
    inspected.map(|node| {
        if node.seen != () && !node.surplus {
            if node.seen.marker?.leaving == true { node.replace = node.replace ?? "its removal was interrupted"; }
            if node.seen.role != node.role && node.seen.marker != () { node.replace = `it becomes a ${node.role}`; }
        }
        node
    })
}

// A machine on its way out need not answer.
private fn inspect_if_reachable(cluster, node) {
    try {
        return machine::inspect(cluster, node);
    } catch (error) {
        if error.kind != "unreachable" { throw error; }
        warn(`${node.name} does not answer: ${error.message}`);
        return node;
    }
}

// Nodes of this cluster that no declared or surplus machine accounts for.
private fn without_machine(cluster, machines, inspected, registered) {
    let accounted = #{};
    for node in inspected { accounted[node.name] = true; }
    let recall = machines.recall;
    let strays = registered.values().filter(|live| live.name !in accounted && live.labels.get("khost/deployment") == cluster.name);
    parallel(strays, |live| {
        let node = #{
            name: live.name, role: if live.is_member { "server" } else { "agent" }, surplus: true, exists: false, ssh: (),
            replace: (), seen: (), address: (), interface: (), config: #{},
        };
        inspect_if_reachable(cluster, recall.call(node, live.record?.host))
    })
}

// The servers that hold the cluster's data, those that stay first.
fn holders(nodes) {
    let all = nodes.filter(|node| node.seen != () && node.seen.has_data && node.seen.marker?.leaving != true);
    let stays = |node| !node.surplus && node.replace == ();
    all.filter(stays) + all.filter(|node| !stays.call(node))
}

private fn newest_version(nodes) {
    let versions = nodes.map(|node| node.seen.version).filter(|version| version != ());
    versions.reduce(|newest, version| if newest == () || version_compare(version, newest) > 0 { version } else { newest })
}

// The parts of a token file: the pin of the CA, the user and the password.
fn parse_token(text) {
    let parts = matches(text ?? "", `^(K10[0-9a-f]+)::(\w+):(.+?)\s*$`);
    if parts != () { #{ pin: parts[1], user: parts[2], password: mark_secret(parts[3]) } }
}

fn server_token(cluster, node) {
    parse_token(machine::text(node, `${paths::server_data(cluster)}/token`))
}

// The token encrypts the cluster's keys, so that of a live cluster is read back and never made anew.
fn with_credentials(cluster, holders) {
    cluster.founded = true;
    let source = holders.find(|node| server_token(cluster, node) != () && machine::text(node, paths::kubeconfig(cluster)) != ());
    if source == () {
        // The founder is still starting, and has only the token that it was given.
        let given = from_yaml(machine::text(holders[0], paths::joining(cluster)) ?? "{}").get("token");
        return cluster + #{ token: mark_secret(given), agent_password: configured_agent_password(cluster, holders[0]) ?? given };
    }
    let token = server_token(cluster, source);
    let agent = parse_token(machine::text(source, `${paths::server_data(cluster)}/agent-token`));
    cluster.ca_pin = token.pin;
    cluster.token = `${token.pin}::server:${token.password}`;
    // A cluster made without an agent token keeps to its one password: a server whose password file is newer
    // than etcd's copy refuses to start.
    cluster.agent_password = if agent?.user == "node" { agent.password } else { configured_agent_password(cluster, source) ?? token.password };
    cluster.kubeconfig = machine::text(source, paths::kubeconfig(cluster));
    cluster
}

private fn configured_agent_password(cluster, node) {
    let settings = from_yaml(machine::text(node, paths::config(cluster)) ?? "{}") ?? #{};
    mark_secret(settings.get("agent-token"))
}

// The API as served by one node. The SSH connection carries it, so it needs no port of its own.
fn api_of(cluster, node) {
    #{ kubeconfig_text: cluster.kubeconfig, via: node.ssh }
}

private fn connect(cluster, holders) {
    if cluster.kubeconfig == () { return cluster; }
    let serving = holders.find(|node| node.seen.running && kubectl_ready(api_of(cluster, node)).ready);
    if serving != () { cluster.api = api_of(cluster, serving); }
    cluster
}

// Sets what follows from the list of servers: whom to join, and the names that the API answers to.
fn with_servers(cluster, nodes, surplus) {
    let members = holders(nodes + surplus).filter(|node| node.get("address") != ());
    cluster.peers = members.map(|node| #{ name: node.name, address: node.address });
    let names = cluster.tls_names + [cluster.endpoint, cluster.registration_address];
    for node in nodes.filter(|node| node.role == "server" && node.seen != ()) { names += [node.public_address, node.address]; }
    cluster.api_names = [];
    for name in names {
        if name != () && name !in cluster.api_names { cluster.api_names.push(name); }
    }
    cluster
}
