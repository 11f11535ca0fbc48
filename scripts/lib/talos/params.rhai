// The parameters: the variables of terraform-hcloud-talos under their own names, and a few more.

private fn text(name, value, doc) { #{ name: name, type: "text", "default": value, doc: doc } }

private fn needed(name, example, doc) { #{ name: name, type: "text", required: true, example: example, doc: doc } }

private fn secret(name, doc) { #{ name: name, type: "text", secret: true, doc: doc } }

private fn flag(name, value, doc) { #{ name: name, type: "bool", "default": value, doc: doc } }

private fn texts(name, value, doc) { #{ name: name, type: "list", items: #{ type: "text" }, "default": value, doc: doc } }

private fn pairs(name, doc) { #{ name: name, type: "map", values: #{ type: "text" }, "default": #{}, doc: doc } }

private fn records(name, doc, fields) {
    #{ name: name, type: "list", items: #{ type: "record", fields: fields }, "default": [], doc: doc }
}

private fn named_records(name, doc, fields) { #{ name: name, type: "map", values: #{ type: "record", fields: fields }, doc: doc } }

fn all() {
    general() + firewall() + network() + servers() + talos() + charts() + operations()
}

private fn general() {
    [
        secret("hcloud_token", "A Read & Write token of the project. Unset: HCLOUD_TOKEN.") + #{ env: "HCLOUD_TOKEN" },
        needed("cluster_name", "talos", "The name of the cluster, its deployment, its network and its firewall.") + #{ names_deployment: true },
        text("cluster_domain", "cluster.local", "The cluster's DNS domain. Nodes know the API as kube.<domain>."),
        flag("cluster_prefix", false, "Start the names of servers and addresses with the cluster's, so that a project can hold several."),
        text("cluster_api_host", (), "A DNS name of yours for the API. It goes into the certificates; no record is made."),
        needed("datacenter_name", "fsn1", "A location, or a datacenter in it such as fsn1-dc14."),
        text("output_mode_config_cluster_endpoint", "public_ip", "The address in the kubeconfig and the talosconfig.")
            + #{ choices: ["public_ip", "private_ip", "cluster_endpoint"] },
    ]
}

private fn firewall() {
    [
        flag("firewall_use_current_ip", true, "Admit the caller's address to each API whose sources are unset."),
        texts("firewall_kube_api_source", (), "Who may reach the Kubernetes API."),
        texts("firewall_talos_api_source", (), "Who may reach the Talos API."),
        records("extra_firewall_rules", "More rules. One with the direction, protocol and port of a built-in rule replaces it.", [
            text("description", (), "What it is for."),
            needed("direction", "in", "Which traffic it admits.") + #{ choices: ["in", "out"] },
            needed("protocol", "tcp", "The protocol.") + #{ choices: ["tcp", "udp", "icmp", "esp", "gre"] },
            text("port", (), "For tcp and udp: a port, a range such as 30000-32767, or any."),
            texts("source_ips", [], "For an inbound rule: who may connect."),
            texts("destination_ips", [], "For an outbound rule: who may be reached."),
        ]),
    ]
}

private fn network() {
    [
        flag("enable_floating_ip", false, "A public address that moves to a working control plane."),
        flag("enable_alias_ip", true, "A private address that does so: host 100 of node_ipv4_cidr."),
        #{ name: "floating_ip", type: "record", optional: true, doc: "A floating IP of yours to use for that. It is never deleted.",
           fields: [#{ name: "id", type: "integer", required: true, doc: "Its id." }] },
        flag("enable_ipv6", false, "A public IPv6 address for each server. Kubernetes stays on IPv4."),
        flag("enable_kube_span", false, "Encrypt the traffic between nodes with KubeSpan."),
        text("network_ipv4_cidr", "10.0.0.0/16", "The range of the private network."),
        text("node_ipv4_cidr", "10.0.1.0/24", "The nodes' subnet. Each node also gets a pod range of this size."),
        text("pod_ipv4_cidr", "10.0.16.0/20", "The pod range, inside the network. The default has room for 16 nodes."),
        text("service_ipv4_cidr", "10.0.8.0/21", "The service range."),
    ]
}

private fn servers() {
    let count = |name, value, doc| #{ name: name, type: "integer", min: 0, max: 99, "default": value, doc: doc };
    [
        #{ name: "control_plane_count", type: "integer", choices: [0, 1, 3, 5], required: true, example: 1,
           doc: "How many control planes. With 0, nothing is bootstrapped." },
        needed("control_plane_server_type", "cx23", "An x86 or Arm type. Changing it replaces the servers one by one."),
        flag("control_plane_allow_schedule", false, "Run workloads on the control planes. They always do when there is no worker."),
        count.call("worker_count", 0, "Plain workers, which come before those of worker_nodes."),
        text("worker_server_type", "cx23", "The type of those."),
        records("worker_nodes", "Workers.", [
            needed("type", "cx23", "An x86 or Arm type."),
            count.call("count", 1, "How many servers."),
            text("name", (), "Names them <name>-1 and so on. Unset: they are numbered among the workers."),
            pairs("labels", "Labels of the node and of its server."),
            records("taints", "Taints of the node.", [
                needed("key", "dedicated", "The key."),
                text("value", "", "The value."),
                needed("effect", "NoSchedule", "The effect.") + #{ choices: ["NoSchedule", "PreferNoSchedule", "NoExecute"] },
            ]),
        ]),
        flag("disable_x86", false, "Refuse x86 types. An image is built only for an architecture that is in use."),
        flag("disable_arm", false, "Refuse Arm types."),
        #{ name: "ssh_public_key", type: "path",
           doc: "A key to order servers with, so that Hetzner mails no password. Talos has no SSH. Unset: a generated one." },
    ]
}

private fn talos() {
    let login = [text("username", (), "The user."), secret("password", "Its password."),
                 secret("auth", "Both, as base64."), secret("identityToken", "A token in their place.")];
    [
        needed("talos_version", "v1.12.6", "The release of Talos. Raising it upgrades the nodes."),
        text("kubernetes_version", (), "The release of Kubernetes. Unset: the live one, else 1.30.3, or 1.34.3 from Talos 1.13."),
        pairs("kubelet_extra_args", "More arguments for the kubelet."),
        pairs("kube_api_extra_args", "More arguments for the API server."),
        pairs("sysctls_extra_args", "More sysctls."),
        records("kernel_modules_to_load", "Kernel modules.", [needed("name", "nbd", "Its name."), texts("parameters", (), "Its parameters.")]),
        texts("talos_control_plane_extra_config_patches", [], "Strategic-merge or JSON6902 patches, as YAML text, applied in order."),
        texts("talos_worker_extra_config_patches", [], "The same for workers."),
        #{ name: "tailscale", type: "record", doc: "Joins every node to a tailnet, and adds that extension to the image.",
           fields: [flag("enabled", false, "Whether to."), secret("auth_key", "A reusable key.")] },
        #{ name: "registries", type: "record", optional: true, doc: "Mirrors and logins, as in machine.registries.", fields: [
            named_records("mirrors", "By registry.", [
                texts("endpoints", (), "Their URLs.") + #{ required: true }, flag("overridePath", (), "Add no /v2 to them."),
            ]),
            named_records("config", "By host.", [#{ name: "auth", type: "record", fields: login, doc: "The login." }]),
        ] },
        flag("disable_talos_coredns", false, "Leave out CoreDNS."),
        texts("extraManifests", [], "URLs of manifests that the control planes fetch and apply."),
    ]
}

private fn charts() {
    [
        text("cilium_version", (), "The chart's version. Unset: the live one, else one that suits the release of Kubernetes."),
        texts("cilium_values", (), "YAML texts that replace all of khost's values for Cilium, and so the next two."),
        flag("cilium_enable_encryption", false, "Encrypt pod traffic with WireGuard."),
        flag("cilium_enable_service_monitors", false, "ServiceMonitors for Prometheus. They need its CRDs."),
        flag("deploy_prometheus_operator_crds", false, "Install the Prometheus operator's CRDs. They are never removed."),
        text("hcloud_ccm_version", (), "The version of Hetzner's cloud controller. Unset: the live one, or the one that khost pins."),
    ]
}

private fn operations() {
    [
        #{ name: "talos_secrets_file", type: "path", doc: "A secrets bundle to import, in talosctl's format. It is needed once." },
        #{ name: "backup_file", type: "path", doc: "The file that `backup` writes and `restore` reads." },
        #{ name: "timeout", type: "integer", min: 1, "default": 600, doc: "Seconds to wait for one node, drain or add-on." },
    ]
}
