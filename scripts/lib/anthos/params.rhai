// The parameters of an Anthos cluster. Those of Google's Terraform sample come first, under its names.

import "lib/cluster/params" as common;

const SERVICES = [
    "cloudresourcemanager", "anthos", "anthosgke", "container", "gkeconnect", "gkehub", "serviceusage", "stackdriver", "monitoring",
    "logging", "iam", "compute", "anthosaudit", "opsconfigmonitoring", "file", "connectgateway", "gkeonprem",
];

private fn text(name, doc) { #{ name: name, type: "text", doc: doc } }

private fn texts(name, doc) { #{ name: name, type: "list", items: #{ type: "text" }, doc: doc } }

private fn flag(name, doc) { #{ name: name, type: "bool", "default": false, doc: doc } }

private fn needed(param, example) { param + #{ required: true, example: example } }

private fn usually(param, value) { param + #{ "default": value } }

private fn sample() {
    let address_pool = #{ type: "record", fields: [
        text("name", "The pool's name.") + #{ required: true },
        texts("addresses", "Ranges, each as 10.0.0.0/28 or 10.0.0.1-10.0.0.9.") + #{ required: true },
        flag("avoid_buggy_ips", "Leave out addresses that end in .0 and .255."),
        flag("manual_assign", "Serve only Services that ask for one of its addresses."),
    ] };
    [
        needed(text("project_id", "The Google Cloud project whose fleet holds the admin cluster."), "my-project"),
        usually(text("region", "The region that holds the cluster's record."), "us-west1"),
        needed(text("admin_cluster_name", "The admin cluster's fleet membership."), "my-admin-cluster"),
        usually(text("cluster_name", "The name of the cluster and of its deployment."), "bm-metallb-user-cluster") + #{ names_deployment: true },
        needed(text("bare_metal_version", "A later version upgrades the cluster."), "1.36.100-gke.144"),
        needed(texts("control_plane_ips", "The control plane's machines: an odd number."), ["10.200.0.11"]),
        needed(texts("worker_node_ips", "The machines of the pool <cluster_name>-nodepool. Without any, there is no such pool."), ["10.200.0.21"]),
        needed(text("control_plane_vip", "The address of the Kubernetes API, outside every address pool."), "10.200.0.50"),
        needed(text("ingress_vip", "The address of the ingress, inside an address pool."), "10.200.0.51"),
        needed(
            #{ name: "lb_address_pools", type: "list", items: address_pool, doc: "Addresses for Services. Empty with manual load balancing." },
            [#{ name: "main", addresses: ["10.200.0.51-10.200.0.70"] }],
        ),
        usually(texts("admin_user_emails", "Who gets cluster-admin; include yourself. Without any, whoever creates the cluster does."), []),
    ]
}

private fn machines() {
    let pool = #{ type: "record", fields: [texts("node_ips", "Its machines.") + #{ required: true }] + common::labels_and_taints() };
    let of_role = |role| common::labels_and_taints().map(|param| param + #{ name: `${role}_${param.name}` });
    of_role.call("control_plane") + of_role.call("worker") + [
        #{ name: "node_pools", type: "map", values: pool, "default": #{}, doc: "More pools, by name. One that is taken out is deleted." },
        #{ name: "max_pods_per_node", type: "integer", min: 32, max: 250, example: 110, doc: "Fixed at creation. Unset: Google's default." },
        text("login_user", "The user that the admin cluster logs in to machines as. Unset: root."),
        #{ name: "storage", type: "record", doc: "Local persistent volumes. Fixed at creation.", fields: [
            usually(text("share_path", "The folder whose subfolders become volumes."), "/mnt/localpv-share"),
            usually(text("share_class", "Their storage class."), "local-shared"),
            #{ name: "share_count", type: "integer", min: 1, "default": 5, doc: "How many of them each node has." },
            usually(text("disk_path", "The folder whose mounted disks become volumes."), "/mnt/localpv-disk"),
            usually(text("disk_class", "Their storage class."), "local-disks"),
        ] },
    ]
}

private fn network() {
    let asn = |name, doc| #{ name: name, type: "integer", min: 1, max: 4294967295, example: 65001, doc: doc };
    let peer = #{ type: "record", fields: [
        asn.call("asn", "The router's autonomous system.") + #{ required: true },
        text("ip_address", "Its address.") + #{ required: true },
        usually(texts("control_plane_nodes", "The control plane machines that talk to it. Without any, all do."), []),
    ] };
    [
        usually(texts("pod_cidrs", "The pod ranges. Fixed at creation."), ["10.240.0.0/13"]),
        usually(texts("service_cidrs", "The service ranges, which can only grow."), ["172.26.0.0/16"]),
        #{ name: "control_plane_port", type: "integer", min: 1, max: 65535, "default": 443, doc: "The API's port. Fixed at creation." },
        usually(text("load_balancer", "What serves the addresses. Fixed at creation."), "metallb") + #{ choices: ["metallb", "manual", "bgp"] },
        usually(texts("lb_node_ips", "Machines that only balance load. Without any, the control plane does."), []),
        asn.call("bgp_asn", "The cluster's autonomous system, for BGP."),
        #{ name: "bgp_peers", type: "list", items: peer, "default": [], doc: "The routers, for BGP." },
        #{ name: "proxy", type: "record", optional: true, doc: "The machines' HTTP proxy. Fixed at creation.", fields: [
            text("uri", "Its URL.") + #{ required: true },
            usually(texts("no_proxy", "Names and ranges that are reached directly."), []),
        ] },
    ]
}

private fn management() {
    let workloads = common::workloads();
    // Unlike an empty list, an unset one keeps the run out of the cluster.
    workloads[0].remove("default");
    [
        usually(text("admin_cluster_location", "The location of the admin cluster's fleet membership."), "global"),
        text("description", "Free text. Unset: one that names the load balancer."),
        #{ name: "annotations", type: "map", values: #{ type: "text" }, "default": #{}, doc: "Annotations of the cluster's record." },
        usually(texts("services", "The Google APIs to enable. `destroy` leaves them enabled."), global::SERVICES.map(|name| `${name}.googleapis.com`)),
        flag("adopt", "Take over a cluster and pools of these names that khost did not make, such as Terraform's."),
        flag("protect", "Refuse to destroy the cluster or to delete its pools, until a run sets this to false."),
        #{ name: "timeout", type: "integer", min: 1, "default": 7200, doc: "Seconds to wait for one operation." },
        usually(flag("connect_gateway", "Save a kubeconfig, for which you need the gateway's roles."), true),
    ] + workloads
}

fn params() { sample() + machines() + network() + management() }
