// The parameters of a cluster on existing hosts.

import "lib/cluster/params" as common;

private fn login() {
    [
        #{ name: "user", type: "text", example: "ubuntu", doc: "The login. Unset: as in ~/.ssh/config. Others than root need sudo." },
        #{ name: "port", type: "integer", min: 1, max: 65535, example: 22, doc: "The SSH port." },
        #{ name: "key", type: "path", example: "~/.ssh/id_ed25519", doc: "The private key. Unset: the agent and the usual files." },
        #{ name: "passphrase", type: "text", secret: true, doc: "The key's passphrase. Unset: it is asked for." },
        #{ name: "jump", type: "text", example: "admin@bastion.example.com", doc: "A jump host." },
        #{ name: "sudo_password", type: "text", secret: true, doc: "The password for sudo. Unset: it is asked for if needed." },
    ]
}

private fn hosts(name, doc) {
    let host = #{ type: "record", fields: [
        #{ name: "host", type: "text", required: true, doc: "[user@]address[:port], or a name from ~/.ssh/config." },
        #{ name: "name", type: "text", doc: "The node's name. Unset: the host's own." },
        #{ name: "node_ip", type: "text", doc: "Its address inside the cluster. Unset: the one that SSH reaches, or that of its default route." },
        #{ name: "api_address", type: "text", doc: "A server's address in the kubeconfig. Unset: the one that SSH reaches." },
        #{ name: "config", type: "map", "default": #{}, doc: "Keys of config.yaml for this host alone." },
    ] + common::labels_and_taints() + login() };
    #{ name: name, type: "list", items: #{ either: [#{ type: "text" }, host] }, doc: doc }
}

private fn service() {
    let units = |name| #{ name: name, type: "list", items: #{ type: "text" }, "default": [], doc: `Units for its "${name}" setting.` };
    #{ name: "service", type: "record", doc: "The systemd service.", fields: [
        #{ name: "env", type: "map", values: #{ type: "text" }, "default": #{}, doc: "Its environment, such as HTTPS_PROXY." },
        #{ name: "env_file", type: "text", doc: "A file on the hosts with more of it." },
        #{ name: "start_on_boot", type: "bool", "default": true, doc: "Whether it is enabled." },
        #{ name: "exec_start_pre", type: "list", items: #{ type: "text" }, "default": [], doc: "Commands to run before it starts." },
        #{ name: "cpu_limit", type: "text", example: "200%", doc: "Its CPUQuota." },
        #{ name: "memory_limit", type: "text", example: "4G", doc: "Its MemoryMax." },
    ] + ["requires", "wants", "before", "after"].map(units) }
}

fn params() {
    [
        hosts("servers", "The hosts that run etcd and the API: 1, 3 or 5.") + #{ required: true, example: ["root@192.0.2.10"] },
        hosts("agents", "The worker hosts. One that is taken out is drained and uninstalled.") + #{ "default": [] },
        #{ name: "ssh", type: "record", fields: login(), doc: "How to log in, unless a host says otherwise." },
        #{ name: "registration_address", type: "text", example: "k8s.example.com",
           doc: "A name or address that leads to the servers. Agents join through it, and the kubeconfig uses it." },
        #{ name: "adopt", type: "bool", "default": false, doc: "Take over an installation that khost did not make." },
    ] + common::release_sources() + [
        service(),
        common::sources("static_pods", "Pods for the kubelet of each server to run: files, folders, URLs and templates."),
    ]
}
