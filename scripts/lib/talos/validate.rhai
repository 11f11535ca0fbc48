// Finds all that is wrong with the parameters, before anything is ordered.

import "lib/cluster/validate" as common;
import "lib/talos/addons" as addons;
import "lib/talos/config" as config;
import "lib/talos/firewall" as firewall;
import "lib/talos/layout" as layout;
import "lib/talos/site" as site;
import "lib/talos/versions" as versions;

const NETWORK_SIZE = 100;
const RANGES = ["node_ipv4_cidr", "pod_ipv4_cidr", "service_ipv4_cidr"];

// Gives the plan of the cluster. If Hetzner cannot be asked, other problems still get their turn.
fn check(p) {
    let answers = parallel([|| ask_hetzner(p), || addons::problems(p)], |ask| ask.call());
    let hetzner = answers[0];
    let range_problems = ranges(p);
    // Nodes can be laid out only in a usable subnet.
    let usable = if range_problems.is_empty() { p } else { p + #{ node_ipv4_cidr: "10.0.1.0/24" } };
    let plan = layout::plan(usable, hetzner.live);

    let problems = names(p, plan) + versions::problems(plan.versions) + range_problems + firewall::problems(p) + features(p, plan);
    if range_problems.is_empty() { problems += room(p, plan) + changes(p, plan); }
    problems += answers[1] + config::problems(usable + #{ cluster_api_host: (), cluster_domain: "local" }, plan);
    if hetzner.error != () && problems.is_empty() { throw hetzner.error; }
    if hetzner.error == () { problems += catalogue(p, plan, hetzner); }
    reject("parameters", problems);

    let zone = hetzner.locations.find(|location| location.name == plan.location).zone;
    plan + #{ zone: zone, arches: hetzner.arches, given_floating_address: hetzner.floating?.ip }
}

private fn ask_hetzner(p) {
    try {
        let answers = parallel([
            || layout::survey(p), || hetzner_locations(), || hetzner_server_types(),
            || if p.enable_floating_ip && p.floating_ip != () { find_floating_ip(p.floating_ip.id) },
        ], |ask| ask.call());
        let arches = #{};
        for kind in answers[2] { arches[kind.name] = kind.arch; }
        return #{ live: answers[0], locations: answers[1], arches: arches, floating: answers[3], error: () };
    } catch (error) {
        return #{ live: layout::nothing_live(), error: error };
    }
}

private fn catalogue(p, plan, hetzner) {
    let problems = hetzner_problems([#{ path: "datacenter_name", location: plan.location }]);
    let location = if problems.is_empty() { plan.location };
    // A type that is retired must not hold up a cluster that needs no new server.
    let wanted = plan.nodes.filter(|node| !node.exists || node.replace != ());
    problems += hetzner_problems(wanted.map(|node| #{ path: node.path, server_type: node.server_type, location: location }));
    for node in wanted {
        let arch = hetzner.arches.get(node.server_type);
        let problem = `${node.path}: ${node.server_type} is an ${arch} type, and disable_${arch} is set`;
        if p.get(`disable_${arch}`) == true && problem !in problems { problems.push(problem); }
    }
    if p.enable_floating_ip && p.floating_ip != () && hetzner.floating?.type != "ipv4" {
        problems.push(`floating_ip: the project has no floating IPv4 address with the id ${p.floating_ip.id}`);
    }
    let elsewhere = hetzner.live.servers.find(|server| server.location != plan.location);
    if location != () && elsewhere != () { problems.push(`datacenter_name: the cluster is in ${elsewhere.location}, and cannot move`); }
    problems
}

private fn names(p, plan) {
    let problems = [];
    if !common::is_node_name(p.cluster_domain) {
        problems.push(`cluster_domain: "${p.cluster_domain}" is not a lower-case domain of up to 63 characters`);
    }
    if p.cluster_api_host != () && matches(p.cluster_api_host, "^[A-Za-z0-9][-A-Za-z0-9.]*$") == () {
        problems.push(`cluster_api_host: "${p.cluster_api_host}" is not a host name; leave out any scheme and port`);
    }
    for (entry, index) in p.worker_nodes {
        let path = `worker_nodes[${index}]`;
        problems += common::labels_and_taints(path, #{ labels: entry.labels, taints: layout::taint_texts(entry.taints) });
        if entry.name in ["worker", "control-plane"] || entry.name != () && p.worker_nodes.index_of(|other| other.name == entry.name) < index {
            problems.push(`${path}.name: other servers are named after "${entry.name}"`);
        }
    }
    let misnamed = plan.nodes.find(|node| !common::is_node_name(node.name) || "." in node.name);
    if misnamed != () {
        problems.push(`"${misnamed.name}" cannot name a node; use up to 63 lower-case letters, digits and "-" in cluster_name and worker_nodes`);
    }
    problems
}

private fn ranges(p) {
    let network = common::range(p.network_ipv4_cidr);
    let usable = network != () && network.canonical && network.version == 4 && network.is_private && network.prefix <= 24;
    let problems = if usable { [] } else { [`network_ipv4_cidr: "${p.network_ipv4_cidr}" is not a private IPv4 range of size /24 or larger`] };
    let named = #{};
    for name in global::RANGES {
        named[name] = p[name];
        let range = common::range(p[name]);
        if range == () { continue; }
        if range.version != 4 || range.prefix > 25 {
            problems.push(`${name}: ${p[name]} is not an IPv4 range of size /25 or larger`);
        } else if usable && name != "service_ipv4_cidr" && !cidr_contains(p.network_ipv4_cidr, p[name]) {
            problems.push(`${name}: ${p[name]} is outside network_ipv4_cidr ${p.network_ipv4_cidr}, so Hetzner would not route it`);
        }
    }
    problems + common::separate_ranges(named)
}

private fn room(p, plan) {
    // Nodes that leave are there until the new ones have joined.
    let count = plan.nodes.len() + if plan.nodes.some(|node| !node.exists) { plan.surplus.len() } else { 0 };
    let mask = cidr_parse(p.node_ipv4_cidr).prefix;
    let spare_bits = mask - cidr_parse(p.pod_ipv4_cidr).prefix;
    let room = if spare_bits < 0 { 0 } else { 1 << spare_bits };
    let problems = [];
    if count > room { problems.push(`pod_ipv4_cidr: ${p.pod_ipv4_cidr} has a /${mask} for ${room} nodes, and there are ${count}`); }
    if count > global::NETWORK_SIZE {
        problems.push(`worker_nodes: a Hetzner network holds ${global::NETWORK_SIZE} servers, and there are ${count}`);
    }
    problems
}

private fn features(p, plan) {
    let problems = [];
    if p.tailscale.enabled && (p.tailscale.auth_key ?? "") == "" { problems.push("tailscale.auth_key: it is needed when tailscale is enabled"); }
    if p.output_mode_config_cluster_endpoint == "cluster_endpoint" && p.cluster_api_host == () {
        problems.push(`output_mode_config_cluster_endpoint: "cluster_endpoint" needs cluster_api_host`);
    }
    for url in p.extraManifests.filter(|url| matches(url, `^https?://\S+$`) == ()) {
        problems.push(`extraManifests: "${url}" is not a URL, and it is the nodes that fetch it`);
    }
    let has_crds = p.deploy_prometheus_operator_crds || !p.extraManifests.is_empty() || plan.fingerprint != ();
    if p.cilium_enable_service_monitors && p.cilium_values == () && !has_crds {
        problems.push("cilium_enable_service_monitors: a new cluster lacks their CRD; set deploy_prometheus_operator_crds");
    }
    if p.floating_ip != () && !p.enable_floating_ip { warn("floating_ip has no effect without enable_floating_ip"); }
    try {
        if p.ssh_public_key != () { read_public_keys([p.ssh_public_key]); }
    } catch (error) {
        problems.push(`ssh_public_key: ${error.message}`);
    }
    problems
}

// What a live cluster would not survive.
private fn changes(p, plan) {
    let problems = [];
    let fixed = site::fixed_settings(p);
    for name in fixed.keys() {
        if (plan.recorded.get(name) ?? fixed[name]) != fixed[name] {
            problems.push(`${name}: it cannot change on a live cluster, which has ${plan.recorded[name]}`);
        }
    }
    if p.control_plane_count == 0 && plan.surplus.some(|node| node.role == "controlplane") {
        problems.push("control_plane_count: 0 would delete the cluster's data; `khost destroy` removes a cluster");
    }
    problems
}
