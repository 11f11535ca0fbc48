// A k3s or RKE2 cluster on any machines that answer SSH. Creating, resuming, scaling and upgrading are one function.
//
// `spec` comes from `lib/cluster/spec`. `machines` comes from the flow, and only `nodes` is required:
//
//   nodes     the declared nodes: name, role ("server" or "agent"), ssh, address (inside the cluster),
//             public_address, and optionally labels, taints, config, interface, exists, replace (a reason)
//   surplus   machines that the deployment has but no longer declares
//   provide   |node|: makes the machine exist, and returns the node with ssh and its addresses
//   retire    uninstall: whether a leaving machine is cleaned; discard: |node|, which deletes it
//   recall    |node, host|: the way to a Node that is no longer declared, from what it recorded
//   endpoint  ||: makes the API's load balancer, and returns its address or ()
//   connect   ||: lets the current machines reach each other
//   kind      what a machine is called in questions; arches: those of machines yet to be made

import "lib/cluster/access" as access;
import "lib/cluster/stages" as stages;

// `deploy` is called with the live cluster while nodes are still joining, to apply add-ons and manifests.
fn converge(spec, machines, deploy) {
    let machines = with_defaults(machines);
    let found = step("Inspect", || stages::inspect(spec, machines));
    let founded = found.cluster.founded;
    found = step("Prepare machines", || stages::prepare(found, machines));
    if found.cluster.api == () {
        return deferred("join the nodes, and apply add-ons and manifests, once the API answers");
    }
    access::save_kubeconfig(found);
    if founded {
        found = step("Clear lost nodes", || stages::clear_lost(found, machines));
        found = step("Update servers", || stages::update_servers(found));
    }
    found = step("Join nodes and deploy", || stages::join(found, deploy));
    if founded {
        found = stages::replace(found, machines);
        found = step("Update nodes", || stages::update_rest(found));
    }
    step("Wait for nodes", || stages::settle(found));
    found = stages::remove_surplus(found, machines);
    step("Wait for DNS and add-ons", || stages::await_workloads(found.cluster));
    access::announce(found);
}

fn with_defaults(machines) {
    machines.nodes = machines.nodes.map(|node| #{ exists: true } + node);
    #{
        kind: "node", surplus: [], arches: [],
        provide: |node| node, recall: |node, host| node, endpoint: || (), connect: || (),
        retire: #{ uninstall: true, discard: |node| () },
    } + machines
}

// Manifests go through the API, so the number of servers makes no difference, and a record in the cluster
// lets the next run delete what was taken out.
fn apply_manifests(cluster, p, objects) {
    kubectl_apply(cluster.api, objects, #{ inventory: "manifests", prune_protected: p.prune_protected, timeout: cluster.timeout });
}
