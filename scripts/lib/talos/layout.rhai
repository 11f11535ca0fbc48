// Which servers the parameters ask for: their names, private addresses and placement groups, given the live ones.

import "lib/talos/versions" as versions;

// Hosts of the nodes' subnet.
const ALIAS_HOST = 100;
const FIRST_SPARE_HOST = 110;
const WORKER_HOSTS = 200;
const SERVERS_PER_GROUP = 10;

fn survey(p) {
    let found = parallel([|| list_servers(), || get_network(p.cluster_name), || list_primary_ips()], |ask| ask.call());
    let servers = found[0].filter(|server| server.labels.get("role") in ["control-plane", "worker"]);
    // What the network records binds only a cluster that has servers.
    #{ servers: servers, recorded: if !servers.is_empty() { found[1]?.labels } ?? #{}, addresses: found[2] }
}

fn nothing_live() { #{ servers: [], recorded: #{}, addresses: [] } }

fn plan(p, live) {
    let prefix = if p.cluster_prefix { `${p.cluster_name}-` } else { "" };
    let by_name = #{};
    for server in live.servers { by_name[server.name] = server; }
    let declared = control_planes(p, prefix) + name_workers(workers(p, prefix), `${prefix}worker-`, live.servers);
    let nodes = place(p, prefix, declared, by_name).map(|node| node + state(p, node, by_name.get(node.name)));
    let names = nodes.map(|node| node.name);
    let addresses = #{};
    for node in nodes { for name in address_names(p, node).values() { addresses[name] = true; } }
    #{
        prefix: prefix, location: p.datacenter_name.split("-")[0], nodes: nodes,
        surplus: live.servers.filter(|server| server.name !in names).map(|server| as_node(server)),
        surplus_addresses: live.addresses.filter(|address| address.name !in addresses).map(|address| address.name),
        alias_address: if p.enable_alias_ip { cidr_host(p.node_ipv4_cidr, global::ALIAS_HOST) },
        versions: versions::choose(p, live.recorded), recorded: live.recorded,
        fingerprint: live.servers.get(0)?.labels?.get("talos-secrets"),
    }
}

// The names of a node's primary IPs, by their type.
fn address_names(p, node) {
    #{ ipv4: `${node.name}-ipv4` } + if p.enable_ipv6 { #{ ipv6: `${node.name}-ipv6` } } else { #{} }
}

fn taint_texts(taints) { taints.map(|taint| `${taint.key}=${taint.value}:${taint.effect}`) }

private fn as_node(server) {
    #{
        name: server.name, role: if server.labels.role == "worker" { "worker" } else { "controlplane" },
        exists: true, running: server.status == "running", address: server.private_ip, public_address: server.ipv4, replace: (),
    }
}

private fn state(p, node, server) {
    if server == () { return #{ exists: false, running: false, public_address: (), replace: (), image: () }; }
    let replace = if server.server_type != node.server_type {
        `${server.server_type} becomes ${node.server_type}`
    } else if (server.ipv6 != ()) != p.enable_ipv6 {
        "enable_ipv6 has changed"
    };
    #{ exists: true, running: server.status == "running", public_address: server.ipv4, replace: replace, image: server.image }
}

private fn control_planes(p, prefix) {
    let nodes = [];
    for number in 1..=p.control_plane_count {
        nodes.push(#{
            name: `${prefix}control-plane-${number}`, role: "controlplane", path: "control_plane_server_type",
            server_type: p.control_plane_server_type, labels: #{}, taints: [], host: global::ALIAS_HOST + number,
        });
    }
    nodes
}

private fn workers(p, prefix) {
    let plain = #{ type: p.worker_server_type, count: p.worker_count, name: (), labels: #{}, taints: [], path: "worker_server_type" };
    let entries = p.worker_nodes;
    let nodes = [];
    for entry in [plain] + entries.map(|entry, index| entry + #{ path: `worker_nodes[${index}].type` }) {
        let signature = sha256(to_json([entry.type, entry.labels, entry.taints])).sub_string(0, 16);
        for number in 1..=entry.count {
            nodes.push(#{
                name: if entry.name != () { `${prefix}${entry.name}-${number}` }, role: "worker", path: entry.path,
                server_type: entry.type, labels: entry.labels, taints: entry.taints, signature: signature, host: (),
            });
        }
    }
    nodes
}

// Workers with no name are numbered in order, except that each keeps the live server that was made for it.
// So taking an entry out of the middle concerns its own servers only.
private fn name_workers(workers, stem, servers) {
    let unclaimed = [];
    for server in servers.filter(|server| server.name.starts_with(stem)) {
        let digits = server.name.sub_string(stem.len());
        if matches(digits, `^\d{1,6}$`) != () {
            unclaimed.push(#{ number: parse_int(digits), signature: server.labels.get("entry"), server_type: server.server_type });
        }
    }
    unclaimed.sort(|a, b| a.number - b.number);
    let taken = unclaimed.map(|server| server.number);
    let unnamed = workers.filter(|worker| worker.name == ());
    let numbers = unnamed.map(|worker| ());

    // Taking an entry out moves the later ones forward, so their servers have higher numbers than their places.
    let fits = [|number, place| number == place, |number, place| number > place, |number, place| true];
    for key in ["signature", "server_type"] {
        for fit in fits {
            for (worker, index) in unnamed {
                if numbers[index] != () { continue; }
                let found = unclaimed.index_of(|server| server[key] == worker[key] && fit.call(server.number, index + 1));
                if found >= 0 { numbers[index] = unclaimed.remove(found).number; }
            }
        }
    }

    let named = [];
    let place = 0;
    for worker in workers {
        if worker.name != () { named.push(worker); continue; }
        place += 1;
        let number = numbers[place - 1];
        if number == () {
            number = place;
            while number in taken { number += 1; }
            taken.push(number);
        }
        named.push(worker + #{ name: `${stem}${number}`, host: global::WORKER_HOSTS + number });
    }
    named
}

// A live server keeps its address and its group.
private fn place(p, prefix, nodes, live) {
    let range = p.node_ipv4_cidr;
    let last_host = cidr_parse(range).size - 2;
    let used = live.values().map(|server| server.private_ip);
    let groups = live.values().map(|server| server.placement_group);
    // Load balancers take addresses from the bottom, so those come last.
    let spare = [];
    for host in global::FIRST_SPARE_HOST..=min(last_host, global::WORKER_HOSTS) { spare.push(host); }
    for host in range(global::ALIAS_HOST - 1, 1, -1) { spare.push(host); }

    let placed = [];
    for node in nodes {
        let server = live.get(node.name);
        let address = server?.private_ip;
        if address == () {
            if node.host != () && node.host <= last_host { address = cidr_host(range, node.host); }
            while (address == () || address in used) && !spare.is_empty() { address = cidr_host(range, spare.shift()); }
            used.push(address);
        }
        let group = server?.placement_group;
        if group == () {
            group = group_with_room(prefix + if node.role == "worker" { "worker" } else { "control-plane" }, groups);
            groups.push(group);
        }
        placed.push(node + #{ address: address, placement_group: group });
    }
    placed
}

// `members` has a group's name once for each server in it.
private fn group_with_room(stem, members) {
    let name = stem;
    let number = 1;
    while members.filter(|member| member == name).len() >= global::SERVERS_PER_GROUP {
        number += 1;
        name = `${stem}-${number}`;
    }
    name
}
