// Reports all that is wrong with the values, and with what they name on Harvester, before the first write.

import "lib/cluster/spec" as specs;
import "lib/cluster/validate" as validate;
import "lib/harvester/balancers" as balancers;
import "lib/harvester/layout" as layout;

// khost writes these itself, over SSH.
const OWN_FILES = #{
    "/etc/rancher/rke2/config.yaml": "server_config or agent_config",
    "/etc/rancher/rke2/registries.yaml": "registry_config",
};

// Gives the cluster's `spec`, its `nodes` and its `manifests`.
fn check(p) {
    let spec = layout::spec(p);
    let manifests = specs::read_objects(p + #{ name: p.cluster_name }, "manifests");
    let problems = validate::server_count("control_plane.node_count", p.control_plane.node_count) + manifests.problems
        + validate::cluster(p, spec, p.control_plane.node_count + p.worker.node_count).map(|problem| {
            if problem.starts_with("registries.") { "registry_config" + problem.sub_string(10) } else { problem }
        });
    for group in layout::groups(p) { problems += group_problems(group); }
    problems += address_problems(p, spec);
    try {
        spec.ssh_keys = read_public_keys([p.ssh_pub_key].filter(|key| key != ""));
    } catch (error) {
        problems.push(`ssh_pub_key: ${error.message}`);
    }
    if spec.founding_token == () && p.shared_token != () { warn("shared_token is empty or the chart's well-known default, so a generated token is used"); }
    if p.stig_enabled { warn("stig_enabled has no effect, as in the chart; cis_profile hardens the cluster"); }

    let live = harvester_vms();
    for vm in live.filter(|vm| vm.namespace != p.cluster_namespace) {
        problems.push(`cluster_namespace: ${vm.name} is in ${vm.namespace}, and a cluster cannot move; choose another cluster_name`);
    }
    // With no server left, the disk of a lost one may be the only copy of the cluster's data.
    let has_server = live.some(|vm| vm.labels.get("role") == "server");
    let keys = spec.ssh_keys ?? [];
    let nodes = layout::nodes(p).map(|node| {
        node.vm += #{ ssh_keys: keys, replace_left_disk: has_server || node.role == "agent" };
        node
    });
    let vips = balancers::wanted(p);
    let findings = harvester_check(#{
        vms: nodes.map(|node| node.vm), ip_pools: vips.map(|vip| vip.pool), load_balancers: vips.map(|vip| vip.balancer),
    });
    reject("parameters", problems + findings.problems);
    #{ spec: spec, nodes: nodes, manifests: manifests.objects }
}

private fn group_problems(group) {
    let problems = validate::labels_and_taints(group.path, group);
    if group.ipam != "dhcp" && group.network.len() < group.node_count {
        problems.push(`${group.path}.network: with ipam "${group.ipam}" each of the ${group.node_count} VMs needs an entry, and there are ${group.network.len()}`);
    }
    for (file, index) in group.files {
        let instead = global::OWN_FILES.get(file.path);
        if instead != () { problems.push(`${group.path}.files[${index}]: khost writes ${file.path} itself; use ${instead}`); }
    }
    problems
}

// The addresses in a network-config document of either version.
private fn static_addresses(text) {
    let document = from_yaml(text);
    if type_of(document) != "map" { fail("it is not a network-config document"); }
    let network = document.get("network") ?? document;
    if network.get("version") !in [1, 2] { fail("it needs `version: 1` or `version: 2`"); }
    let found = [];
    for kind in ["ethernets", "bonds", "bridges", "vlans"] {
        for device in (network.get(kind) ?? #{}).values() {
            found += (device.get("addresses") ?? []).map(|entry| if type_of(entry) == "map" { entry.keys()[0] } else { entry });
        }
    }
    for device in network.get("config") ?? [] {
        found += (device.get("subnets") ?? []).map(|subnet| subnet.get("address")).filter(|address| address != ());
    }
    found.map(|entry| cidr_parse(entry)).map(|parsed| parsed.address)
}

private fn address_problems(p, spec) {
    let ranges = validate::cluster_ranges(spec);
    let problems = validate::separate_ranges(ranges + #{ "control_plane.loadbalancer_subnet": p.control_plane.loadbalancer_subnet });
    if p.control_plane.vip == () { problems.push("control_plane.vip: it is required; give a free address in loadbalancer_subnet"); }
    let uses = [];
    for group in layout::groups(p) {
        if validate::range(group.vip) != () { uses.push(#{ path: `${group.path}.vip`, address: group.vip }); }
        for index in 0..if group.ipam == "dhcp" { 0 } else { min(group.node_count, group.network.len()) } {
            let path = `${group.path}.network[${index}]`;
            try {
                for address in static_addresses(layout::network_data(group, index)) { uses.push(#{ path: path, address: address }); }
            } catch (error) {
                problems.push(`${path}: ${error.message}`);
            }
        }
    }
    let first_use = #{};
    for entry in uses {
        if entry.address in first_use { problems.push(`${entry.path}: ${entry.address} is used by ${first_use[entry.address]} too`); }
        first_use[entry.address] = entry.path;
        for name in ranges.keys() {
            if validate::range(ranges[name]) != () && cidr_contains(ranges[name], entry.address) {
                problems.push(`${entry.path}: ${entry.address} is within ${name} ${ranges[name]}`);
            }
        }
    }
    problems
}
