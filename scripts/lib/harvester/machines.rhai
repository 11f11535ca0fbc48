// Harvester VMs as the machines that `lib/cluster` works on.

import "lib/cluster/access" as access;
import "lib/cluster/members" as members;
import "lib/cluster/objects" as objects;
import "lib/cluster/survey" as survey;

private fn reach(vm) {
    #{
        name: vm.name, exists: true, powered: vm.status == "Running", protect: vm.protect, ssh: vm.ssh,
        address: vm.address, public_address: vm.address,
    }
}

private fn as_node(vm) {
    reach(vm) + #{ role: vm.labels.get("role") ?? "agent" }
}

fn live_servers() {
    harvester_vms().map(|vm| as_node(vm)).filter(|node| node.role == "server")
}

// The declared nodes with what is known of their VMs.
fn with_live(nodes, vms) {
    let live = #{};
    for vm in vms { live[vm.name] = vm; }
    nodes.map(|node| node + if node.name in live { reach(live[node.name]) } else { #{ exists: false, ssh: () } })
}

fn describe(p, checked) {
    let nodes = checked.nodes;
    let looks = parallel([|| harvester_vms(), || harvester_check(#{ vms: nodes.map(|node| node.vm) }).outdated], |look| look.call());
    let outdated = looks[1];
    let declared = #{};
    for node in nodes { declared[node.name] = true; }
    let place = #{ namespace: p.cluster_namespace, timeout: p.timeout };
    #{
        kind: "VirtualMachine",
        arches: [p.vm.arch],
        nodes: with_live(nodes, looks[0]).map(|node| node + #{ replace: outdated.get(node.name) }),
        surplus: looks[0].filter(|vm| vm.name !in declared).map(|vm| as_node(vm)),
        provide: |node| provide(node),
        retire: #{ uninstall: false, discard: |node| harvester_delete_vm(node.name, place) },
    }
}

private fn provide(node) {
    // Disks cannot shrink again, so a running VM is changed only once the run has passed its guards.
    if node.exists && node.ssh != () { return node; }
    // Until a server is known to hold the data, the disk of a lost one may be the only copy.
    let replace_left_disk = node.vm.replace_left_disk && (node.role == "agent" || node.get("founded") == true);
    let vm = harvester_vm(node.vm + #{ replace_left_disk: replace_left_disk });
    node + reach(vm) + if is_known(vm.address) { #{} } else { #{ ssh: () } }
}

// New cores and memory take a restart of the VM: servers first, one at a time, each drained and back before the next.
fn restart_resized(spec, nodes) {
    if deployment().planning { return; }
    let vms = harvester_vms();
    let due = vms.filter(|vm| vm.needs_restart).map(|vm| vm.name);
    if due.is_empty() { return; }
    let nodes = with_live(nodes, vms);
    let found = access::api(spec, nodes.filter(|node| node.role == "server"));
    let servers = survey::holders(found.surplus);
    members::lease(servers);
    for node in nodes.filter(|node| node.name in due) {
        step(`Restart ${node.name}`, || restart(found.cluster, servers, node, nodes.len() > 1));
    }
}

private fn restart(cluster, servers, node, has_company) {
    let others = servers.filter(|server| server.name != node.name);
    members::await_healthy(cluster, others);
    cluster.api = survey::api_of(cluster, others.get(0) ?? node);
    if has_company { objects::drain(cluster, node.name); }
    let before = objects::find(cluster.api, node.name);
    harvester_restart_vm(node.name, #{ namespace: node.vm.namespace, timeout: cluster.timeout });
    wait_until(`${node.name} to be Ready again`, || {
        let live = objects::find(cluster.api, node.name);
        live.ready && live.boot_id != before.boot_id
    }, #{ timeout: cluster.timeout });
    objects::uncordon(cluster, objects::find(cluster.api, node.name));
}
