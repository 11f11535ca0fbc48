// What runs in the cluster: Cilium, Hetzner's cloud controller, the approver of kubelet certificates, and the Prometheus CRDs.

import "lib/cluster/objects" as objects;
import "lib/talos/layout" as layout;
import "lib/talos/versions" as versions;

const CONTROLLER = #{ chart: "hcloud-cloud-controller-manager", repo: "https://charts.hetzner.cloud", first_version: "1.35.0" };
// Older ones read a field that Hetzner's API no longer sends.
const OLDEST_CONTROLLER = "1.30.1";
const APPROVER = "talos-cloud-controller-manager";
const APPROVER_VERSION = "0.5.5";

fn problems(p) {
    let problems = [];
    try {
        if p.control_plane_count > 0 { helm_check(); }
    } catch (error) {
        problems.push(`Cilium and the cloud controller need helm: ${error.message}; ${error.remedy}`);
    }
    for name in ["cilium_version", "hcloud_ccm_version"] {
        if p[name] != () && versions::minor(p[name]) == () { problems.push(`${name}: "${p[name]}" is not one release, such as 1.18.4`); }
    }
    if versions::minor(p.hcloud_ccm_version ?? "") != () && version_compare(p.hcloud_ccm_version, global::OLDEST_CONTROLLER) < 0 {
        problems.push(`hcloud_ccm_version: releases before ${global::OLDEST_CONTROLLER} do not work with Hetzner's API any more`);
    }
    for (text, index) in p.cilium_values ?? [] {
        try {
            if from_yaml_all(text).some(|values| type_of(values) != "map") { fail("expected the text of a values file"); }
        } catch (error) {
            problems.push(`cilium_values[${index}]: ${error.message}`);
        }
    }
    problems
}

// Gives the workloads that a working cluster has.
fn apply(p, plan, ground, api) {
    let install = |name, release| helm_release(api, name, release + #{ namespace: "kube-system", timeout: p.timeout });
    let crds = || if p.deploy_prometheus_operator_crds {
        install.call("prometheus-operator-crds", #{ chart: "prometheus-operator-crds", repo: "https://prometheus-community.github.io/helm-charts" });
    };
    // Only ServiceMonitors make Cilium wait for the CRDs.
    let crds_first = p.cilium_enable_service_monitors || p.cilium_values != ();
    parallel([
        || if !crds_first { crds.call(); },
        || {
            if crds_first { crds.call(); }
            install.call("cilium", cilium(p, plan));
        },
        || {
            kubectl_apply(api, token_secret(ground), #{ timeout: p.timeout });
            install.call(global::CONTROLLER.chart, controller(p, ground));
        },
        // Its chart needs a kind that Talos registers some seconds after the API first answers.
        || retry(|| install.call(global::APPROVER, #{
            chart: `oci://ghcr.io/siderolabs/charts/${global::APPROVER}`, first_version: global::APPROVER_VERSION,
            values: #{ enabledControllers: ["node-csr-approval"] },
        }), #{ attempts: 5 }),
    ], |task| task.call());

    let workloads = [
        #{ kind: "DaemonSet", name: "cilium" },
        #{ kind: "Deployment", name: global::CONTROLLER.chart },
        #{ kind: "Deployment", name: global::APPROVER },
    ];
    if !p.disable_talos_coredns { workloads.push(#{ kind: "Deployment", name: "coredns" }); }
    workloads
}

private fn token_secret(ground) {
    #{
        apiVersion: "v1", kind: "Secret", metadata: #{ name: "hcloud", namespace: "kube-system" },
        data: #{ token: to_base64(ground.token), network: to_base64(`${ground.network.id}`) },
    }
}

private fn controller(p, ground) {
    global::CONTROLLER + #{
        version: p.hcloud_ccm_version,
        values: #{
            networking: #{ enabled: true, clusterCIDR: p.pod_ipv4_cidr },
            // The pod reads the token at start, so a new one has to restart it.
            podAnnotations: #{ "khost/token-hash": sha256(ground.token).sub_string(0, 12) },
        },
    }
}

private fn cilium(p, plan) {
    let kubernetes = versions::minor(plan.versions.kubernetes);
    #{
        chart: "cilium", repo: "https://helm.cilium.io", version: p.cilium_version, values: p.cilium_values ?? cilium_values(p),
        first_version: if kubernetes <= 30 { "1.16.2" } else if kubernetes <= 33 { "1.18.4" } else { "1.19.6" },
    }
}

private fn cilium_values(p) {
    let monitors = p.cilium_enable_service_monitors;
    let cleaning = ["NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"];
    let running = cleaning + ["CHOWN", "KILL", "NET_RAW", "IPC_LOCK", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"];
    #{
        operator: #{ replicas: min(p.control_plane_count, 2), prometheus: #{ serviceMonitor: #{ enabled: monitors } } },
        prometheus: #{ serviceMonitor: #{ enabled: monitors, trustCRDsExist: monitors } },
        ipam: #{ mode: "kubernetes" },
        routingMode: "native",
        ipv4NativeRoutingCIDR: p.pod_ipv4_cidr,
        kubeProxyReplacement: true,
        bpf: #{ masquerade: false },
        // Tailscale's interface cannot be accelerated.
        loadBalancer: #{ acceleration: if p.tailscale.enabled { "best-effort" } else { "native" } },
        encryption: #{ enabled: p.cilium_enable_encryption, type: "wireguard" },
        cgroup: #{ autoMount: #{ enabled: false }, hostRoot: "/sys/fs/cgroup" },
        // KubePrism, which every node runs.
        k8sServiceHost: "127.0.0.1",
        k8sServicePort: 7445,
        hubble: #{ enabled: false },
        securityContext: #{ capabilities: #{ cleanCiliumState: cleaning, ciliumAgent: running } },
    }
}

// A kubelet sets its taints only when it first registers, so later changes go to the Node itself.
fn keep_taints(plan, api) {
    if api == () { return; }
    let registered = objects::list(api);
    parallel(plan.nodes, |node| {
        let live = registered.get(node.name);
        if live != () && (live.record != () || !node.taints.is_empty()) {
            objects::describe(#{ api: api }, #{ name: node.name, labels: #{}, taints: layout::taint_texts(node.taints) }, live);
        }
    });
}
