// From the parameters to what the primitives take.

const PASSED_ON = [
    "project_id", "region", "admin_cluster_name", "admin_cluster_location", "bare_metal_version", "control_plane_ips",
    "control_plane_labels", "control_plane_taints", "control_plane_vip", "control_plane_port", "ingress_vip", "load_balancer",
    "lb_address_pools", "lb_node_ips", "bgp_asn", "bgp_peers", "pod_cidrs", "service_cidrs", "max_pods_per_node", "storage",
    "admin_user_emails", "login_user", "proxy", "annotations", "protect", "adopt", "timeout",
];
const BALANCERS = #{ metallb: "MetalLB", manual: "manual load balancing", bgp: "BGP load balancing" };

fn cluster(p) {
    let description = p.description ?? `Anthos bare metal user cluster with ${global::BALANCERS[p.load_balancer]}`;
    let spec = #{ name: p.cluster_name, description: description };
    for key in global::PASSED_ON { spec[key] = p[key]; }
    spec
}

fn pools(p) {
    let handling = #{ adopt: p.adopt, timeout: p.timeout };
    let pools = [];
    if !p.worker_node_ips.is_empty() {
        pools.push(handling + #{
            name: `${p.cluster_name}-nodepool`, display_name: `Nodepool for ${p.cluster_name}`,
            node_ips: p.worker_node_ips, labels: p.worker_labels, taints: p.worker_taints,
        });
    }
    for name in p.node_pools.keys() { pools.push(handling + p.node_pools[name] + #{ name: name }); }
    pools
}

// What only this flow can know to be wrong.
fn problems(p) {
    let problems = [];
    if p.cluster_name.len() > 31 && !p.worker_node_ips.is_empty() {
        problems.push("cluster_name: it may have at most 31 characters, since -nodepool is added to name the workers' pool");
    }
    if p.manifests != () && !p.connect_gateway { problems.push("manifests: they are applied through the gateway, and connect_gateway is false"); }
    problems
}
