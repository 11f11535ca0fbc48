// The cluster and the VMs that the chart's values ask for. Nothing here touches Harvester.

import "lib/cluster/spec" as specs;
import "lib/rke2" as rke2;

const AGENT = "qemu-guest-agent";
const DISK_MOUNT = "/var/mnt/data";
// The chart's default, which anyone can look up.
const KNOWN_TOKEN = "insecuretoken";

fn spec(p) {
    let on_board = if p.vm.rke2_containerdisk != "" {
        #{ tarball: `${global::DISK_MOUNT}/rancher/rke2.linux-${p.vm.arch}.tar.gz` }
    } else if p.vm.airgapped_image {
        #{ installer: "/var/lib/rancher/install.sh", artifacts: "/var/lib/rancher/rke2-artifacts" }
    };
    specs::build(p + #{ name: p.cluster_name, registries: p.registry_config }, [rke2::spec(p), #{
        on_board: on_board, airgap: p.airgap, mirror: p.mirror, registration_address: p.control_plane.vip,
        founding_token: if p.shared_token !in ["", global::KNOWN_TOKEN] { p.shared_token },
    }])
}

fn groups(p) {
    [
        p.control_plane + #{ role: "server", part: "cp", path: "control_plane" },
        p.worker + #{ role: "agent", part: "worker", path: "worker" },
    ]
}

// The network-config document of a VM, or () for DHCP.
fn network_data(group, index) {
    let given = if group.ipam != "dhcp" { group.network.get(index) };
    if type_of(given) == "map" { to_yaml(given) } else { given }
}

// Only what is harmless to read goes in here. The token and registry passwords go over SSH.
private fn cloud_config(p, group) {
    let start_agent = if p.vm.qemu_agent_enable { [["systemctl", "enable", "--now", `${global::AGENT}.service`]] } else { [] };
    let has_authority = group.files.some(|file| file.path.starts_with("/usr/local/share/ca-certificates/"));
    let mounts = if p.vm.rke2_containerdisk != "" { [["/dev/vdb1", global::DISK_MOUNT, "auto", "defaults,nofail", "0", "2"]] };
    #{
        packages: if p.vm.qemu_agent_install { [global::AGENT] },
        write_files: group.files,
        runcmd: start_agent + if has_authority { [["update-ca-certificates"]] } else { [] } + group.runcmd,
        extra: #{ mounts: mounts },
    }
}

private fn container_disk(p) {
    if p.vm.rke2_containerdisk == "" { return; }
    let tag = p.rke2_version ?? rke2::distribution().default_version;
    tag.replace("+", "-");
    `${p.vm.rke2_containerdisk}:${tag}`
}

// Each node has what `harvester_vm` takes under `vm`. As in the chart, servers run ordinary pods unless given taints.
fn nodes(p) {
    let nodes = [];
    for group in groups(p) {
        let alike = #{
            namespace: p.cluster_namespace, image: `${p.vm.image_namespace}/${p.vm.image}`,
            network: `${p.network_namespace}/${p.network_name}`, os: p.vm.os, arch: p.vm.arch, uefi: p.vm.uefi_enabled,
            cpus: group.cpu_count, memory_gb: group.memory_gb, disk_gb: group.node_disk_gb,
            storage_class: if group.role == "server" { p.vm.storage_class_name }, container_disk: container_disk(p),
            cloud_config: cloud_config(p, group), labels: #{ role: group.role }, protect: p.protect && group.role == "server",
            on_change: "keep", timeout: p.timeout,
        };
        for index in 0..group.node_count {
            let name = `${p.cluster_name}-${group.part}-${index}`;
            let own = #{ name: name, disk_name: `${p.cluster_name}-${group.part}-disk-${index}`, network_data: network_data(group, index) };
            nodes.push(#{ name: name, role: group.role, labels: group.labels, taints: group.taints, vm: alike + own });
        }
    }
    nodes
}
