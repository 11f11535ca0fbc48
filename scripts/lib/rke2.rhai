// What is particular to RKE2. `lib/cluster` does the rest, given this table.

import "lib/cluster/command" as command;
import "lib/cluster/config" as config;
import "lib/cluster/paths" as paths;
import "lib/cluster/release" as release;
import "lib/rke2/keys" as keys;

const RPM_UNIT = "/usr/lib/systemd/system/rke2-";
const CIS_SYSCTLS = "vm.panic_on_oom=0\nvm.overcommit_memory=1\nkernel.panic=10\nkernel.panic_on_oops=1\n";

fn distribution() {
    #{
        name: "rke2",
        default_version: "v1.35.7+rke2r1",
        version_pattern: `^v1\.\d+\.\d+(-rc\d+)?\+rke2r\d+$`,
        // 1.34 brings etcd 3.6, which needs a recent 3.5 to start from.
        last_steps: #{ "34": "v1.33.7+rke2r3" },
        units: #{ server: "rke2-server", agent: "rke2-agent" },
        // The installer takes /opt/rke2 where /usr/local is read-only or a mount point, and RPMs take /usr.
        binaries: ["/usr/local/bin/rke2", "/opt/rke2/bin/rke2"],
        unit_folders: ["/etc/systemd/system", "/usr/lib/systemd/system", "/usr/local/lib/systemd/system"],
        uninstallers: #{ server: "rke2-uninstall.sh", agent: "rke2-uninstall.sh" },
        // etcd and the API are pods, which outlive the service.
        pod_stopper: "rke2-killall.sh",
        join_port: 9345,
        founding: #{},
        dns: #{ component: "rke2-coredns", deployment: "rke2-coredns-rke2-coredns" },
        keys: #{ server: keys::BOTH_ROLES + keys::SERVER_ONLY, agent: keys::BOTH_ROLES },
        boolean_keys: keys::BOOLEAN,
        matched_keys: ["disable-cloud-controller", "disable-kube-proxy", "egress-selector-mode"],
        fixed_keys: ["cluster-cidr", "cluster-dns", "cluster-domain", "cni", "service-cidr"],
        interface_key: (),
        find_release: |cluster, arches| find_release(cluster, arches),
        install: |cluster, node| install(cluster, node),
        before_start: |cluster, node| meet_profile(cluster, node),
    }
}

// What the machines bring with them, unless a release is given: `#{ installer, artifacts }` or `#{ tarball }`.
private fn on_board(cluster) {
    if cluster.airgap == () && cluster.mirror == () { cluster.get("on_board") }
}

fn find_release(cluster, arches) {
    if on_board(cluster) != () { return #{}; }
    let tag = url_encode(cluster.version);
    release::find(cluster, arches, #{
        assets_url: `${cluster.mirror ?? "https://github.com/rancher/rke2/releases/download"}/${tag}`,
        installer_url: `https://raw.githubusercontent.com/rancher/rke2/${tag}/install.sh`,
    })
}

// The installer neither enables nor starts a unit.
fn install(cluster, node) {
    let variables = #{ INSTALL_RKE2_TYPE: node.role, INSTALL_RKE2_VERSION: cluster.version, INSTALL_RKE2_METHOD: "tar" };
    if `${global::RPM_UNIT}${node.role}.service` in node.seen.sums {
        // The two methods must never be mixed.
        return release::run_installer(cluster, node, variables + #{ INSTALL_RKE2_METHOD: "rpm" });
    }
    if on_board(cluster) != () { return install_on_board(cluster, node, variables); }

    let arch = node.seen.arch;
    let folder = `${paths::data(cluster)}/khost/artifacts`;
    let tarball = `rke2.linux-${arch}.tar.gz`;
    release::place(cluster, node, tarball, `${folder}/${tarball}`, "0644");
    ssh_write_file(node, `${folder}/sha256sum-${arch}.txt`, `${cluster.release.checksums[tarball]}  ${tarball}` + "\n");
    if cluster.airgap != () {
        require_version(cluster, node, `${folder}/${tarball}`);
        for part in ["", "-core", "-calico", "-canal", "-cilium", "-flannel", "-multus", "-ingress-nginx", "-traefik"] {
            release::place_images(cluster, node, `rke2-images${part}.linux-${arch}`);
        }
    }
    release::run_installer(cluster, node, variables + #{ INSTALL_RKE2_ARTIFACT_PATH: folder });
}

private fn install_on_board(cluster, node, variables) {
    let source = on_board(cluster);
    let options = #{ timeout: cluster.timeout, label: `install rke2 ${cluster.version}` };
    require_version(cluster, node, source.get("tarball") ?? `${source.artifacts}/rke2.linux-${node.seen.arch}.tar.gz`);
    if "tarball" in source {
        command::repeatable(node, ["tar", "-xzf", source.tarball, "-C", "/usr/local"], options);
    } else {
        command::repeatable(node, ["sh", source.installer], options + #{ env: variables + #{ INSTALL_RKE2_ARTIFACT_PATH: source.artifacts } });
    }
}

// The installer takes a given tarball whatever its version, so that is asked before the live binary goes.
private fn require_version(cluster, node, tarball) {
    if cluster.planning { return; }
    let folder = `${paths::data(cluster)}/khost/trial`;
    let script = `mkdir -p "$1" && tar -xzf "$2" -C "$1" && "$1/bin/rke2" --version && rm -rf "$1"`;
    let printed = command::repeatable(node, ["sh", "-c", script, "sh", folder, tarball], #{ label: `try out ${tarball}` }).stdout;
    let version = matches(printed, `version (v\S+)`)?[1];
    if version != () && version != cluster.version {
        fail(`${cluster.airgap ?? `${tarball} on ${node.name}`} holds ${version}, and the cluster is to run ${cluster.version}`, #{
            remedy: "set rke2_version to that, or set `airgap` to a local folder with the wanted release",
        });
    }
}

// RKE2 checks for these and will not start without them, but sets up neither.
fn meet_profile(cluster, node) {
    let profile = config::settings(cluster, node).get("profile");
    if profile == "cis" {
        let path = "/etc/sysctl.d/60-rke2-cis.conf";
        ssh_write_file(node, path, global::CIS_SYSCTLS, #{ mode: "0644" });
        command::repeatable(node, ["sysctl", "-p", path], #{ label: "set the CIS profile's kernel parameters" });
    }
    if profile != () && node.role == "server" {
        let script = `id etcd >/dev/null 2>&1 || useradd -r -c "etcd user" -s /sbin/nologin -M -U etcd`;
        command::repeatable(node, ["sh", "-c", script], #{ label: "add the user etcd" });
    }
}

// The parameters of every RKE2 flow.
fn params() {
    let version = distribution().default_version;
    [
        #{ name: "rke2_version", type: "text", example: version,
           doc: `Raise it to upgrade. Unset: the live version, or ${version} for a new cluster.` },
        #{ name: "system_default_registry", type: "text", "default": "",
           doc: "A registry, as host or host:port, for RKE2's own images." },
        #{ name: "cis_profile", type: "bool", "default": false,
           doc: "Run with RKE2's CIS profile, its etcd user and its kernel parameters. It restricts what pods may do." },
    ]
}

// The part of a cluster's spec that those parameters decide.
fn spec(p) {
    let both = #{ profile: if p.cis_profile { "cis" } };
    let registry = #{ "system-default-registry": if p.system_default_registry != "" { p.system_default_registry } };
    #{ distribution: distribution(), version: p.rke2_version, config: #{ server: both + registry, agent: both }, problems: problems(p) }
}

private fn problems(p) {
    let problems = [];
    if matches(p.system_default_registry, `^([A-Za-z0-9][-A-Za-z0-9.]*(:\d{1,5})?)?$`) == () {
        problems.push(`system_default_registry: "${p.system_default_registry}" is not a host with an optional port; leave out any scheme and path`);
    }
    for key in ["server_config", "agent_config"] {
        if p[key].get("profile") !in [(), "cis", "etcd"] { problems.push(`${key}.profile: RKE2 takes "cis" or "etcd"`); }
    }
    problems
}
