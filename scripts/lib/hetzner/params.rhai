// The parameters of a cluster on Hetzner Cloud.

import "lib/cluster/params" as common;

private fn texts(name, doc) {
    #{ name: name, type: "list", items: #{ type: "text" }, "default": [], doc: doc }
}

private fn group(count) {
    [
        #{ name: "count", type: "integer", min: 0, max: 2000, "default": count, doc: "How many servers." },
        #{ name: "server_type", type: "text", "default": "cx23", doc: "An x86 or Arm type. Changing it replaces the servers one by one." },
        texts("fallback_types", "Types to try in order when that one is sold out."),
        #{ name: "locations", type: "list", items: #{ type: "text" }, example: ["nbg1"], doc: "In place of the cluster's locations." },
        texts("fallback_locations", "Locations to try in order when one has no capacity."),
    ] + common::labels_and_taints()
}

private fn addon(name, doc) {
    #{ name: name, type: "record", doc: doc, fields: [
        #{ name: "enabled", type: "bool", "default": true, doc: "Whether to install it." },
        #{ name: "version", type: "text", doc: "The chart's version. Unset: the live one, or the one that khost pins." },
        #{ name: "values", type: "map", "default": #{}, doc: "More values for the chart." },
    ] }
}

fn params() {
    let rule = [
        #{ name: "protocol", type: "text", choices: ["tcp", "udp", "icmp", "esp", "gre"], "default": "tcp", doc: "The protocol." },
        #{ name: "port", type: "text", doc: "A port, or a range such as 30000-32767." },
        #{ name: "source_ips", type: "list", items: #{ type: "text" }, required: true, doc: "Who may connect." },
        #{ name: "description", type: "text", doc: "What it is for." },
    ];
    [
        #{ name: "locations", type: "list", items: #{ type: "text" }, "default": ["fsn1"],
           doc: "Servers are spread over these. All must be in one network zone." },
        #{ name: "control_plane", type: "record", fields: group(1), doc: "The servers that run etcd and the API: 1, 3 or 5." },
        #{ name: "pools", type: "map", values: #{ type: "record", fields: group(1) }, "default": #{ workers: #{ count: 2 } },
           doc: "Worker pools by name. Given pools replace the default one." },
        #{ name: "allowed_ips", type: "list", items: #{ type: "text" }, example: ["198.51.100.24/32"],
           doc: "Who may reach SSH and the API. Unset: the addresses of the last five callers." },
        #{ name: "ssh_keys", type: "list", items: #{ type: "path" }, "default": [],
           doc: "Public keys, or their files, to authorise besides the deployment's generated key." },
        #{ name: "api_load_balancer", type: "bool", "default": false,
           doc: "One address for the API. No firewall can restrict a load balancer, so it is open to everyone." },
        #{ name: "image", type: "text", "default": "ubuntu-24.04", doc: "The image of new servers." },
        #{ name: "private_network", type: "bool", "default": true,
           doc: "A network holds 100 servers. Without one, nodes use public addresses, and pod traffic is encrypted." },
        #{ name: "network_cidr", type: "text", "default": "10.0.0.0/16", doc: "The range of the private network." },
        #{ name: "firewall_rules", type: "list", items: #{ type: "record", fields: rule }, "default": [],
           doc: "More inbound rules for every node." },
        addon("cloud_controller", "Hetzner's cloud controller, which gives Services their load balancers."),
        addon("csi", "Hetzner's CSI driver, which gives claims their volumes. It takes the place of local-path storage."),
        #{ name: "cluster_token", type: "text", secret: true, doc: "The Hetzner token for those two. Unset: HCLOUD_TOKEN." },
    ]
}
