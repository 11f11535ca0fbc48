//! The jobs whose growth is measured.

use crate::script::Script;
use crate::support::World;

/// Its script writes to the file `done` how many of its items came out right.
pub struct Family {
    pub name: &'static str,
    pub size: usize,
    pub needs_cluster: bool,
    pub script: Script<'static>,
}

macro_rules! family {
    ($name:literal, $size:literal, needs_cluster: $needs_cluster:literal) => {
        Family {
            name: $name,
            size: $size,
            needs_cluster: $needs_cluster,
            script: Script {
                rhai: include_str!(concat!("workloads/", $name, ".rhai")),
                lua: include_str!(concat!("workloads/", $name, ".lua")),
            },
        }
    };
}

/// The flows cover Google and Harvester.
pub const FAMILIES: [Family; 8] = [
    family!("hetzner", 30, needs_cluster: false),
    family!("ssh", 30, needs_cluster: false),
    family!("kube", 300, needs_cluster: true),
    family!("helm", 3, needs_cluster: true),
    family!("cloudinit", 100, needs_cluster: false),
    family!("talos", 30, needs_cluster: false),
    family!("text", 2000, needs_cluster: false),
    family!("files", 50, needs_cluster: false),
];

pub const USUAL_WORKERS: usize = 8;

/// A deployment named `c`, with one control plane.
pub struct Flow {
    pub name: &'static str,
    pub params: fn(usize) -> String,
    pub workers_in: fn(&World) -> usize,
}

pub const FLOWS: [Flow; 6] = [
    Flow {
        name: "hetzner_k3s",
        params: |n| format!("{{name: c, pools: {{w: {{count: {n}}}}}}}"),
        workers_in: ready,
    },
    Flow { name: "ssh_k3s", params: hosts, workers_in: ready },
    Flow { name: "ssh_rke2", params: hosts, workers_in: ready },
    Flow {
        name: "hetzner_talos",
        params: |n| {
            format!(
                "{{cluster_name: c, datacenter_name: fsn1, talos_version: v1.12.6, control_plane_count: 1, \
                 control_plane_server_type: cx23, pod_ipv4_cidr: 10.0.128.0/17, worker_count: {n}}}"
            )
        },
        workers_in: ready,
    },
    Flow {
        name: "harvester_rke2",
        params: |n| {
            format!("{{cluster_name: c, control_plane: {{vip: 10.10.0.40}}, worker: {{node_count: {n}}}}}")
        },
        workers_in: ready,
    },
    Flow { name: "anthos_baremetal", params: anthos, workers_in: in_pools },
];

fn ready(world: &World) -> usize {
    world.cluster()["nodes"].as_array().unwrap().iter().filter(|node| node["ready"] == true).count() - 1
}

fn addresses(count: usize) -> Vec<String> {
    (1..=count).map(|n| format!("10.1.1.{n}")).collect()
}

fn hosts(workers: usize) -> String {
    let agents = addresses(workers)
        .into_iter()
        .enumerate()
        .map(|(n, ip)| format!("{{host: root@{ip}, name: w{n}}}, "));
    format!(
        "{{name: c, servers: [{{host: root@10.1.0.1, name: s}}], agents: [{}]}}",
        agents.collect::<String>()
    )
}

fn anthos(workers: usize) -> String {
    format!(
        "{{cluster_name: c, project_id: example-fleet, region: us-central1, admin_cluster_name: admin, \
         bare_metal_version: 1.36.100-gke.144, control_plane_ips: [10.1.0.1], control_plane_vip: 10.1.0.100, \
         ingress_vip: 10.1.0.101, lb_address_pools: [{{name: main, addresses: [10.1.0.101/32]}}], worker_node_ips: {:?}}}",
        addresses(workers)
    )
}

fn in_pools(world: &World) -> usize {
    world.0["google"].to_string().matches("\"nodeIp\":\"10.1.1.").count()
}
