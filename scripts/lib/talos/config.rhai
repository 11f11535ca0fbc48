// A node's machine config: Talos's own base, then the patch for Hetzner, then the user's patches.

const TIME_SERVERS = ["ntp1.hetzner.de", "ntp2.hetzner.com", "ntp3.hetzner.net", "time.cloudflare.com"];
const NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers";

// What all nodes have in common. `outside` has the control planes' `public_addresses`, the `floating_address` and the `token`.
fn prepare(p, plan, outside) {
    let internal_name = `kube.${p.cluster_domain}`;
    let private_addresses = plan.nodes.filter(|node| node.role == "controlplane").map(|node| node.address);
    let names = [];
    for name in outside.public_addresses + private_addresses + [internal_name, p.cluster_api_host, plan.alias_address, outside.floating_address] {
        if name != () && name !in names { names.push(name); }
    }
    let host = if p.enable_alias_ip { internal_name } ?? p.cluster_api_host ?? outside.floating_address ?? cidr_host(p.node_ipv4_cidr, 101);
    let base = #{
        cluster_name: p.cluster_name, endpoint: `https://${host}:6443`,
        contract: `1.${plan.versions.contract}`, kubernetes_version: plan.versions.kubernetes,
    };
    let common = for_all(p, plan, names, internal_name);
    let last = if p.tailscale.enabled {
        [#{ apiVersion: "v1alpha1", kind: "ExtensionServiceConfig", name: "tailscale", environment: [`TS_AUTHKEY=${p.tailscale.auth_key}`] }]
    } else { [] };
    #{
        base: base, hostname_document: plan.versions.contract >= 12, last: last,
        controlplane: #{ own: [common, for_control_planes(p, plan, names, outside)], users: p.talos_control_plane_extra_config_patches },
        worker: #{ own: [common], users: p.talos_worker_extra_config_patches },
    }
}

// The arguments of `talos_machine_config`, but for the secrets.
fn recipe(prepared, node) {
    let role = prepared[node.role];
    prepared.base + #{ type: node.role, patches: own_patches(prepared, node) + role.users + prepared.last }
}

// Tries the user's patches on one node of each role.
fn problems(p, plan) {
    let floating_address = if p.enable_floating_ip { "192.0.2.1" };
    let prepared = prepare(p, plan, #{ public_addresses: [], floating_address: floating_address, token: "token" });
    let parameters = #{ controlplane: "talos_control_plane_extra_config_patches", worker: "talos_worker_extra_config_patches" };
    let problems = [];
    for role in parameters.keys() {
        let node = plan.nodes.find(|node| node.role == role) ?? #{ name: "node", role: role, labels: #{}, taints: [] };
        let own = own_patches(prepared, node).len();
        for found in talos_patch_problems(recipe(prepared, node)) {
            problems.push(`${if found.patch < own { "machine config" } else { `${parameters[role]}[${found.patch - own}]` }}: ${found.problem}`);
        }
    }
    problems
}

// Left to Talos, the hostname can change in an upgrade, and the cloud controller finds a server by it.
private fn own_patches(prepared, node) {
    let machine = #{};
    if !node.labels.is_empty() { machine.nodeLabels = node.labels; }
    if !node.taints.is_empty() { machine.kubelet = #{ extraConfig: #{ registerWithTaints: node.taints } }; }
    let hostname = if prepared.hostname_document {
        #{ apiVersion: "v1alpha1", kind: "HostnameConfig", hostname: node.name, auto: "off" }
    } else {
        #{ machine: #{ network: #{ hostname: node.name } } }
    };
    prepared[node.role].own + [#{ machine: machine }, hostname]
}

private fn for_all(p, plan, names, internal_name) {
    #{
        machine: #{
            certSANs: names,
            kubelet: #{
                extraArgs: #{ "cloud-provider": "external", "rotate-server-certificates": "true" } + p.kubelet_extra_args,
                nodeIP: #{ validSubnets: [p.node_ipv4_cidr] },
            },
            network: #{
                extraHostEntries: if p.enable_alias_ip { [#{ ip: plan.alias_address, aliases: [internal_name] }] },
                kubespan: #{ enabled: p.enable_kube_span, mtu: 1370, advertiseKubernetesNetworks: false },
            },
            sysctls: #{ "net.core.somaxconn": "65535", "net.core.netdev_max_backlog": "4096" } + p.sysctls_extra_args,
            kernel: #{ modules: p.kernel_modules_to_load },
            registries: p.registries,
            features: #{ hostDNS: #{ enabled: true, forwardKubeDNSToHost: true, resolveMemberNames: true } },
            time: #{ servers: global::TIME_SERVERS },
        },
        cluster: #{
            network: #{ dnsDomain: p.cluster_domain, podSubnets: [p.pod_ipv4_cidr], serviceSubnets: [p.service_ipv4_cidr], cni: #{ name: "none" } },
        },
    }
}

// The control planes elect the holder of a shared address, which then moves it through Hetzner's API.
private fn interface(name, shared_address, token) {
    #{ interface: name, dhcp: true, vip: if shared_address != () { #{ ip: shared_address, hcloud: #{ apiToken: token } } } }
}

private fn for_control_planes(p, plan, names, outside) {
    let alone = plan.nodes.all(|node| node.role == "controlplane");
    let machine = #{
        network: #{ interfaces: [interface("eth0", outside.floating_address, outside.token), interface("eth1", plan.alias_address, outside.token)] },
        // The approver of kubelet certificates asks Talos for a node's addresses.
        features: #{ kubernetesTalosAPIAccess: #{ enabled: true, allowedRoles: ["os:reader"], allowedKubernetesNamespaces: ["kube-system"] } },
    };
    if alone && plan.versions.contract >= 8 {
        machine.nodeLabels = #{};
        machine.nodeLabels[global::NO_LOAD_BALANCERS] = #{ "$patch": "delete" };
    }
    let mask = `${cidr_parse(p.node_ipv4_cidr).prefix}`;
    #{
        machine: machine,
        cluster: #{
            allowSchedulingOnControlPlanes: p.control_plane_allow_schedule || alone,
            apiServer: #{ certSANs: names, extraArgs: p.kube_api_extra_args },
            controllerManager: #{ extraArgs: #{ "cloud-provider": "external", "node-cidr-mask-size-ipv4": mask, "bind-address": "0.0.0.0" } },
            scheduler: #{ extraArgs: #{ "bind-address": "0.0.0.0" } },
            etcd: #{ advertisedSubnets: [p.node_ipv4_cidr], extraArgs: #{ "listen-metrics-urls": "http://0.0.0.0:2381" } },
            proxy: #{ disabled: true },
            coreDNS: #{ disabled: p.disable_talos_coredns },
            externalCloudProvider: #{ enabled: true },
            extraManifests: p.extraManifests,
        },
    }
}
