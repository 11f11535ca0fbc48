// What is particular to k3s. `lib/cluster` does the rest, given this table.

import "lib/cluster/command" as command;
import "lib/cluster/release" as release;
import "lib/k3s/keys" as keys;

fn distribution() {
    #{
        name: "k3s",
        default_version: "v1.36.4+k3s1",
        version_pattern: `^v1\.\d+\.\d+(-rc\d+)?\+k3s\d+$`,
        // 1.34 brings etcd 3.6, which needs a recent 3.5 to start from.
        last_steps: #{ "34": "v1.33.7+k3s3" },
        units: #{ server: "k3s", agent: "k3s-agent" },
        binaries: ["/usr/local/bin/k3s"],
        unit_folders: ["/etc/systemd/system"],
        uninstallers: #{ server: "k3s-uninstall.sh", agent: "k3s-agent-uninstall.sh" },
        pod_stopper: (),
        join_port: 6443,
        founding: #{ "cluster-init": true },
        dns: #{ component: "coredns", deployment: "coredns" },
        keys: #{ server: keys::BOTH_ROLES + keys::SERVER_ONLY, agent: keys::BOTH_ROLES + keys::AGENT_ONLY },
        boolean_keys: keys::BOOLEAN,
        // Servers refuse each other when these differ, so a rolling restart cannot change them.
        matched_keys: [
            "disable-cloud-controller", "disable-helm-controller", "disable-network-policy", "egress-selector-mode",
            "embedded-registry", "flannel-external-ip", "flannel-ipv6-masq", "secrets-encryption",
            "secrets-encryption-provider", "supervisor-metrics",
        ],
        // Pods and services keep what these gave them.
        fixed_keys: ["cluster-cidr", "cluster-dns", "cluster-domain", "flannel-backend", "service-cidr"],
        interface_key: "flannel-iface",
        find_release: |cluster, arches| find_release(cluster, arches),
        install: |cluster, node| install(cluster, node),
        before_start: |cluster, node| (),
    }
}

// Fetched once a run, so that every node gets the same files and a wrong version fails before any change.
fn find_release(cluster, arches) {
    let tag = url_encode(cluster.version);
    release::find(cluster, arches, #{
        assets_url: `${cluster.mirror ?? "https://github.com/k3s-io/k3s/releases/download"}/${tag}`,
        installer_url: `https://raw.githubusercontent.com/k3s-io/k3s/${tag}/install.sh`,
    })
}

// Leaves the unit disabled and stopped: without its config, k3s would start a cluster of its own.
fn install(cluster, node) {
    let arch = node.seen.arch;
    let asset = #{ amd64: "k3s", arm64: "k3s-arm64", arm: "k3s-armhf" }[arch];
    let binary = cluster.distribution.binaries[0];
    if cluster.airgap == () {
        release::place(cluster, node, asset, binary, "0755");
    } else {
        // The live binary stays until its successor is known to be the right version.
        release::place(cluster, node, asset, `${binary}.new`, "0755");
        release::require_version(cluster, node, [`${binary}.new`]);
        let script = `if [ -e "$1.new" ]; then mv "$1.new" "$1"; fi`;
        command::repeatable(node, ["sh", "-c", script, "sh", binary], #{ label: `replace ${binary}` });
        release::place_images(cluster, node, `k3s-airgap-images-${arch}`);
    }
    release::run_installer(cluster, node, #{
        INSTALL_K3S_EXEC: node.role,
        INSTALL_K3S_VERSION: cluster.version,
        INSTALL_K3S_SKIP_DOWNLOAD: if cluster.airgap == () { "binary" } else { "true" },
        INSTALL_K3S_SKIP_ENABLE: "true",
        INSTALL_K3S_SKIP_START: "true",
    });
}

// The parameters of every k3s flow.
fn params() {
    [
        #{ name: "k3s_version", type: "text", example: distribution().default_version,
           doc: `Raise it to upgrade. Unset: the live version, or ${distribution().default_version} for a new cluster.` },
        #{ name: "traefik", type: "bool", "default": false,
           doc: "Run the Traefik ingress that comes with k3s. Its Service needs a load balancer." },
    ]
}

// The part of a cluster's spec that those parameters decide.
fn spec(p) {
    #{
        distribution: distribution(),
        version: p.k3s_version,
        config: #{ server: if p.traefik { #{} } else { #{ disable: ["traefik"] } }, agent: #{} },
        workloads: if p.traefik { [#{ kind: "Deployment", name: "traefik" }] } else { [] },
    }
}
