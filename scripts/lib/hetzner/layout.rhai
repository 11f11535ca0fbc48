// Which servers the parameters ask for, and whether Hetzner can give them.

import "lib/cluster/spec" as specs;
import "lib/cluster/validate" as validate;

const SERVERS_PER_GROUP = 10;
const GROUPS_PER_PROJECT = 50;
const NETWORK_SIZE = 100;
const CONTROL_PLANE = "server";

// The control plane and the pools, each with the path of its parameters.
private fn groups(p) {
    let groups = [p.control_plane + #{ pool: global::CONTROL_PLANE, role: "server", path: "control_plane" }];
    for name in p.pools.keys() {
        groups.push(p.pools[name] + #{ pool: name, role: "agent", path: `pools.${name}` });
    }
    groups.map(|group| group + #{ locations: group.locations ?? p.locations })
}

// A server's name, location and placement group follow from its number, so growing a pool moves none.
fn nodes(p) {
    let has_agents = p.pools.values().some(|pool| pool.count > 0);
    let placement_groups = [];
    let nodes = [];
    for group in groups(p).filter(|group| !group.locations.is_empty()) {
        let taints = group.taints + if group.role == "server" { specs::server_taints(has_agents) } else { [] };
        for index in 0..group.count {
            let placement = `${p.name}-${group.pool}-group-${index / global::SERVERS_PER_GROUP + 1}`;
            if placement !in placement_groups && placement_groups.len() < global::GROUPS_PER_PROJECT { placement_groups.push(placement); }
            nodes.push(#{
                name: `${p.name}-${group.pool}-${index + 1}`, role: group.role, pool: group.pool, labels: group.labels, taints: taints,
                server_type: group.server_type, fallback_types: group.fallback_types,
                location: group.locations[index % group.locations.len()], fallback_locations: group.fallback_locations,
                allowed_locations: group.locations + group.fallback_locations,
                placement_group: if placement in placement_groups { placement },
            });
        }
    }
    nodes
}

fn problems(p, spec, nodes) {
    let problems = validate::server_count("control_plane.count", p.control_plane.count);
    for group in groups(p) {
        problems += validate::labels_and_taints(group.path, group);
        if group.locations.is_empty() { problems.push(`${group.path}: it has no location`); }
        let longest = `${p.name}-${group.pool}-${group.count}`;
        if !validate::is_node_name(longest) || "." in longest {
            problems.push(`${group.path}: "${longest}" cannot name a node; use up to 63 lower-case letters, digits and "-" in name and pool`);
        }
    }
    if global::CONTROL_PLANE in p.pools { problems.push(`pools.${global::CONTROL_PLANE}: the control plane's servers have that name`); }
    if p.traefik && nodes.some(|node| node.role == "agent") && nodes.all(|node| !node.taints.is_empty()) {
        problems.push("traefik: every node is tainted, so its installer would have nowhere to run");
    }
    problems + network_problems(p, spec, nodes)
}

private fn network_problems(p, spec, nodes) {
    let ranges = validate::cluster_ranges(spec);
    if p.private_network { ranges.network_cidr = p.network_cidr; }
    let problems = validate::separate_ranges(ranges) + source_problems("allowed_ips", p.allowed_ips ?? ["0.0.0.0/0"]);
    for (rule, index) in p.firewall_rules {
        problems += source_problems(`firewall_rules[${index}].source_ips`, rule.source_ips);
        if (rule.protocol in ["tcp", "udp"]) != (matches(rule.port ?? "", `^\d{1,5}(-\d{1,5})?$`) != ()) {
            problems.push(`firewall_rules[${index}].port: tcp and udp need a port or a range of them, and other protocols take none`);
        }
    }
    if !p.private_network { return problems; }

    let network = validate::range(p.network_cidr);
    if network != () && (network.version != 4 || !network.is_private || network.prefix > 24) {
        problems.push(`network_cidr: ${p.network_cidr} is not a private IPv4 range of size /24 or larger`);
    }
    let attached = nodes.len() + if p.api_load_balancer { 1 } else { 0 } + if p.traefik { 1 } else { 0 };
    if attached > global::NETWORK_SIZE {
        problems.push(`pools: a Hetzner network holds ${global::NETWORK_SIZE} servers and load balancers, and this cluster has ${attached}; set "private_network: false"`);
    }
    problems
}

fn source_problems(path, sources) {
    if sources.is_empty() || sources.len() > 100 { return [`${path}: expected 1 to 100 addresses or ranges`]; }
    sources.filter(|source| validate::range(source)?.canonical != true)
        .map(|source| `${path}: "${source}" is not an address, or a range with its host bits zero`)
}

// Checks types, locations and the image against the API. If that cannot be asked, other problems still get their turn.
fn check_catalogue(p, must_answer) {
    try {
        return ask_catalogue(p);
    } catch (error) {
        if must_answer { throw error; }
        return #{ problems: [], zone: () };
    }
}

private fn ask_catalogue(p) {
    let live = list_servers();
    let orders = [];
    let used = [];
    for group in groups(p).filter(|group| group.count > 0) {
        used += group.locations + group.fallback_locations;
        // A type that is retired must not hold up a pool that needs no new server.
        let kept = live.filter(|server| server.labels.get("pool") == group.pool && server.requested_type == group.server_type
            && server.requested_location in group.locations);
        if kept.len() >= group.count { continue; }
        let order = #{ path: group.path, server_type: group.server_type, image: p.image };
        for location in group.locations {
            orders.push(order + #{ location: location });
        }
        for server_type in group.fallback_types {
            orders.push(order + #{ path: `${group.path}.fallback_types`, server_type: server_type });
        }
        for location in group.fallback_locations {
            orders.push(#{ path: `${group.path}.fallback_locations`, location: location });
        }
    }
    let answers = parallel([|| hetzner_problems(orders), || hetzner_locations()], |ask| ask.call());
    let problems = answers[0];
    let zones = [];
    for location in answers[1].filter(|location| location.name in used) {
        if location.zone !in zones { zones.push(location.zone); }
    }
    if zones.len() > 1 { problems.push(`locations: they are in the network zones ${zones}, and a cluster must be in one`); }
    #{ problems: problems, zone: zones.get(0) }
}
