// Patches and reboots a cluster's Debian or Ubuntu nodes, one at a time: khost run examples/patch.rhai --set kubeconfig=FILE

fn params() {
    [
        #{ name: "kubeconfig", type: "path", required: true, doc: "The cluster." },
        #{ name: "user", type: "text", "default": "root", doc: "The login on its nodes." },
    ]
}

fn run(p) {
    let nodes = kubectl_list(p.kubeconfig, "Node");
    for node in nodes {
        let name = node.metadata.name;
        let addresses = node.status.addresses;
        let address = addresses.find(|it| it.type == "ExternalIP") ?? addresses.find(|it| it.type == "InternalIP");
        step(`Patch ${name}`, || patch(p.kubeconfig, name, #{ address: address.address, user: p.user }));
    }
}

private fn patch(cluster, name, host) {
    // No node goes down while another is.
    kubectl_wait(cluster, "Node", #{ conditions: ["Ready"] });
    kubectl_drain(cluster, name);
    let as_root = #{ sudo: true, env: #{ DEBIAN_FRONTEND: "noninteractive" } };
    ssh_exec(host, "apt-get -q update && apt-get -q -y upgrade", as_root);

    let boot = ssh_facts(host).boot_id;
    // The reboot may cut the connection before the command answers.
    try { ssh_exec(host, "reboot", as_root); } catch (error) { log(error.message); }
    wait_until(`${name} to be Ready after its reboot`, || {
        let status = kubectl_get(cluster, "Node", name).status;
        status.nodeInfo.bootID != boot && status.conditions.some(|it| it.type == "Ready" && it.status == "True")
    });
    kubectl_patch(cluster, "Node", name, #{ spec: #{ unschedulable: () } });
}
