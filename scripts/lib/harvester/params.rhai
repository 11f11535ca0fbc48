// The values of the rke2-cluster chart and of its successor, under their own names, and khost's additions.

import "lib/cluster/params" as common;
import "lib/rke2" as rke2;

private fn text(name, usual, doc) { #{ name: name, type: "text", "default": usual, doc: doc } }
private fn flag(name, usual, doc) { #{ name: name, type: "bool", "default": usual, doc: doc } }
private fn amount(name, usual, doc) { #{ name: name, type: "integer", min: 1, max: 65536, "default": usual, doc: doc } }

private fn vm() {
    #{ name: "vm", type: "record", doc: "What all VMs share. Most changes here replace them, one by one.", fields: [
        text("image_namespace", "default", "The namespace of the image."),
        text("image", "ubuntu", "A VirtualMachineImage with cloud-init and systemd, by its own name or its display name."),
        text("os", "linux", "The operating system that Harvester shows."),
        text("distro", "ubuntu", "Has no effect, as in the chart."),
        text("arch", "amd64", "The image's architecture.") + #{ choices: ["amd64", "arm64"] },
        flag("uefi_enabled", true, "Boot by UEFI rather than BIOS."),
        flag("qemu_agent_install", true, "Install qemu-guest-agent, without which Harvester learns no address."),
        flag("qemu_agent_enable", true, "Enable and start it."),
        flag("airgapped_image", false, "The image holds /var/lib/rancher/install.sh and /var/lib/rancher/rke2-artifacts."),
        text("rke2_containerdisk", "", "A container disk, tagged by RKE2 version, with rancher/rke2.linux-ARCH.tar.gz on it."),
        #{ name: "storage_class_name", type: "text", doc: "The storage class of the servers' disks. Unset: the image's." },
    ] }
}

private fn files() {
    let file = #{ type: "record", fields: [
        #{ name: "path", type: "text", required: true, doc: "Its absolute path." },
        #{ name: "content", type: "text", doc: "What it holds." },
        #{ name: "encoding", type: "text", doc: "How that is encoded, such as b64." },
        #{ name: "owner", type: "text", doc: "As in root:root." },
        #{ name: "permissions", type: "text", doc: "Its mode, as in 0640." },
        #{ name: "append", type: "bool", doc: "Add to the end of an existing file." },
        #{ name: "defer", type: "bool", doc: "Wait until users exist and packages are installed." },
    ] };
    #{ name: "files", type: "list", items: file, "default": [], doc: "Files for cloud-init to write. Any pod on the VM can read them." }
}

private fn group(least) {
    let command = #{ either: [#{ type: "text" }, #{ type: "list", items: #{ type: "text" } }] };
    [
        #{ name: "node_count", type: "integer", min: least, max: 5000, "default": 1, doc: "How many VMs, numbered from 0." },
        amount("cpu_count", 4, "Cores. A change restarts the VMs one by one."),
        amount("memory_gb", 8, "Memory in GiB. A change restarts the VMs one by one."),
        amount("node_disk_gb", 40, "The disk in GiB. It grows in place."),
        text("ipam", "dhcp", "With any other value, each VM takes its entry of `network`."),
        #{ name: "network", type: "list", items: #{ either: [#{ type: "text" }, #{ type: "map" }] }, "default": [],
           doc: "A cloud-init network-config document for each VM." },
        files(),
        #{ name: "runcmd", type: "list", items: command, "default": [], doc: "Commands for the first boot, before RKE2 is installed." },
    ] + common::labels_and_taints()
}

fn params() {
    let chart = [
        text("cluster_name", "mycluster", "The name of the cluster and of its deployment, and the start of every other name.")
            + #{ names_deployment: true },
        text("cluster_namespace", "default", "The namespace on Harvester for all that is made."),
        #{ name: "shared_token", type: "text", secret: true, doc: "The server token of a new cluster. Unset: one is generated." },
        text("ssh_pub_key", "", "A public key for the image's default user and for the user khost."),
        text("network_name", "host", "The VM network."),
        text("network_namespace", "default", "Its namespace."),
        #{ name: "registry_config", type: "map", "default": #{}, doc: "The content of registries.yaml: `mirrors` and `configs`." },
        flag("stig_enabled", false, "Has no effect, as in the chart. See cis_profile."),
        vm(),
        #{ name: "control_plane", type: "record", doc: "The servers: 1, 3 or 5.", fields: group(1) + [
            #{ name: "vip", type: "text", example: "10.10.0.40", doc: "Required: a free address in loadbalancer_subnet, for the API." },
            text("loadbalancer_subnet", "10.10.0.0/24", "The subnet of the Harvester hosts."),
            text("loadbalancer_gateway", "10.10.0.1", "Its gateway."),
        ] },
        #{ name: "worker", type: "record", doc: "The agents.", fields: group(0) + [
            #{ name: "vip", type: "text", doc: "Another free address in that subnet, for ports 80 and 443 of the workers." },
        ] },
    ];
    chart + rke2::params() + common::release_sources() + common::common().filter(|param| param.name != "registries")
}
