// The ways in, and what else a run puts out. Whatever holds a secret is a private file, given by its path.

private fn url(host) { `https://${host}:6443` }

fn write(p, plan, ground, nodes, config) {
    let planes = nodes.filter(|node| node.role == "controlplane");
    output("talos_secrets", state_file("secrets.yaml", to_yaml(ground.secrets)));
    output("public_ipv4_list", planes.map(|node| node.public_address));
    output("hetzner_network_id", ground.network.id);
    let ids = #{};
    let files = #{ controlplane: #{}, worker: #{} };
    let paths = parallel(nodes, |node| state_file(`${node.name.sub_string(-58)}.yaml`, config.call(node, [])));
    for (node, index) in nodes {
        files[node.role][node.name] = paths[index];
        if node.role == "worker" { ids[node.name] = node.get("id"); }
    }
    output("talos_worker_ids", ids);
    output("talos_machine_configurations_control_plane", files.controlplane);
    output("talos_machine_configurations_worker", files.worker);
    if !planes.is_empty() { write_access(p, plan, ground, planes); }
}

private fn write_access(p, plan, ground, planes) {
    let hosts = switch p.output_mode_config_cluster_endpoint {
        "public_ip" => #{ shared_address: ground.floating_address, each: planes.map(|node| node.public_address) },
        "private_ip" => #{ shared_address: plan.alias_address, each: planes.map(|node| node.address) },
        _ => #{ shared_address: p.cluster_api_host, each: [p.cluster_api_host] },
    };
    let identity = #{ secrets: ground.secrets, name: p.cluster_name };
    let talosconfig = state_file("talosconfig", talos_talosconfig(identity + #{ endpoints: hosts.each, nodes: [planes[0].address] }));

    // A context for each control plane too, so that losing the first address does not lock the user out.
    let user = `admin@${p.cluster_name}`;
    let first = url(hosts.shared_address ?? hosts.each[0]);
    let endpoints = [#{ name: user, url: first }]
        + planes.map(|node, index| #{ name: `${user}-control-plane-${index + 1}`, url: url(node.public_address) });
    let text = talos_kubeconfig(identity + #{ endpoint: first });
    let kubeconfig = state_file("kubeconfig", if is_known(endpoints) { kubeconfig_for(text, #{ name: user, endpoints: endpoints }) } else { text });

    output("talosconfig", talosconfig);
    output("kubeconfig", kubeconfig);
    next_step(`export KUBECONFIG=${shell_quote([kubeconfig])} TALOSCONFIG=${shell_quote([talosconfig])}`);
    next_step("kubectl get nodes");
}
