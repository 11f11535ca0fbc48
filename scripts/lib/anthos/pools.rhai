// Node pools. Those that someone else made are left alone.

// A machine that goes to another pool, or to the control plane, has to leave its pool first.
fn release_moving(cluster, declared) {
    let home = #{};
    for address in cluster.control_plane_ips + cluster.lb_node_ips { home[address] = ""; }
    for pool in declared {
        for address in pool.node_ips { home[address] = pool.name; }
    }
    for live in own_pools(cluster) {
        let name = live.name;
        let addresses = live.node_ips;
        let staying = addresses.filter(|address| (home.get(address) ?? name) == name);
        if staying.len() == addresses.len() { continue; }
        let wanted = declared.find(|pool| pool.name == name);
        if wanted == () || staying.is_empty() {
            delete_gke_onprem_node_pool(cluster, name, #{ timeout: cluster.timeout });
        } else {
            gke_onprem_node_pool(cluster, wanted + #{ node_ips: staying });
        }
    }
}

// New pools run before old ones go, so that workloads have somewhere to move to.
fn converge(cluster, declared) {
    let names = declared.map(|pool| pool.name);
    let surplus = own_pools(cluster).filter(|pool| pool.name !in names);
    parallel(declared, |pool| gke_onprem_node_pool(cluster, pool));
    confirm(surplus.map(|pool| #{ action: "delete", kind: "gke_onprem_node_pool", name: `${cluster.name}/${pool.name}` }));
    parallel(surplus, |pool| delete_gke_onprem_node_pool(cluster, pool.name, #{ timeout: cluster.timeout }));
}

private fn own_pools(cluster) {
    list_gke_onprem_node_pools(cluster).filter(|pool| pool.owned)
}
