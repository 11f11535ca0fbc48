// Each flow builds its cluster from a few parameters, and a second run writes nothing.

private fn builds_and_settles(flow, params) {
    assert_true(!run_script(flow, #{ params: params }).changes.is_empty(), "the first run changes something");
    assert_eq(run_script(flow, #{ params: params }).writes, 0);
}

fn test_rke2_on_hosts() {
    builds_and_settles("ssh_rke2.rhai", #{ servers: ["root@192.0.2.11"] });
}

fn test_talos() {
    builds_and_settles("hetzner_talos.rhai", #{
        cluster_name: "c", datacenter_name: "fsn1", talos_version: "v1.11.6", kubernetes_version: "1.33.6",
        control_plane_count: 1, control_plane_server_type: "cx23",
    });
}

fn test_rke2_on_harvester() {
    builds_and_settles("harvester_rke2.rhai", #{ control_plane: #{ vip: "10.10.0.5" } });
}

fn test_anthos() {
    builds_and_settles("anthos_baremetal.rhai", #{
        project_id: "example-fleet", region: "us-central1", admin_cluster_name: "admin", cluster_name: "east",
        bare_metal_version: "1.36.100-gke.144", control_plane_ips: ["10.84.16.11"], worker_node_ips: ["10.84.16.21"],
        control_plane_vip: "10.84.16.100", ingress_vip: "10.84.16.101",
        lb_address_pools: [#{ name: "ingress", addresses: ["10.84.16.101/32"] }], admin_user_emails: ["admin@example.com"],
    });
}
