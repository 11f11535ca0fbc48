// Hetzner's cloud controller and CSI driver, installed through k3s's own HelmChart resource.

const CHARTS = #{
    cloud_controller: #{ name: "hcloud-cloud-controller-manager", version: "1.35.0" },
    csi: #{ name: "hcloud-csi", version: "2.22.1" },
};
const SMALLEST_VOLUME_GB = 10;

fn spec(p) {
    let server = #{ disable: [] };
    let agent = #{};
    let workloads = [];
    if p.cloud_controller.enabled {
        agent["kubelet-arg"] = ["cloud-provider=external"];
        server += agent + #{ "disable-cloud-controller": true, disable: ["servicelb"] };
        workloads.push(#{ kind: "Deployment", name: global::CHARTS.cloud_controller.name });
    }
    if p.csi.enabled {
        // Two default storage classes would leave it to chance where a claim's data lands.
        server.disable.push("local-storage");
        workloads += [#{ kind: "Deployment", name: "hcloud-csi-controller" }, #{ kind: "DaemonSet", name: "hcloud-csi-node" }];
    }
    for addon in ["cloud_controller", "csi"].filter(|addon| p[addon].enabled) {
        workloads.push(#{ kind: "Job", name: `helm-install-${global::CHARTS[addon].name}` });
    }
    if server.disable.is_empty() { server.remove("disable"); }
    #{ config: #{ server: server, agent: agent }, workloads: workloads, cloud_controller: p.cloud_controller.enabled }
}

fn apply(cluster, p, network) {
    let token = p.cluster_token ?? hetzner_token();
    // Pods read the token at start, so a new one has to restart them.
    let annotations = #{ "khost/token-hash": sha256(token).sub_string(0, 12) };
    let charts = [];
    if p.cloud_controller.enabled {
        charts.push(chart(cluster, global::CHARTS.cloud_controller, p.cloud_controller, controller_values(p, network, annotations)));
    }
    if p.csi.enabled {
        charts.push(chart(cluster, global::CHARTS.csi, p.csi, csi_values(annotations)));
    }
    let secret = #{
        apiVersion: "v1", kind: "Secret", metadata: #{ name: "hcloud", namespace: "kube-system" }, data: #{ token: to_base64(token) },
    };
    if network != () { secret.data.network = to_base64(network); }
    let jobs_before = parallel(charts, |chart| install_job(cluster, chart.metadata.name));
    let objects = if charts.is_empty() { [] } else { [secret] + charts };
    let applied = kubectl_apply(cluster.api, objects, #{ inventory: "addons", timeout: cluster.timeout });
    if cluster.planning { return; }

    // Until its job is made anew, a changed chart looks as finished as the old one was.
    for (chart, index) in charts {
        let name = chart.metadata.name;
        if applied.objects.some(|object| object.name == name && object.action == "update") {
            let before = jobs_before[index];
            wait_until(`the job that updates ${name}`, || install_job(cluster, name) !in [(), before], #{ timeout: cluster.timeout });
        }
    }
}

private fn install_job(cluster, chart) {
    kubectl_get(cluster.api, "Job", `helm-install-${chart}`, #{ namespace: "kube-system" })?.metadata?.uid
}

private fn chart(cluster, pinned, given, values) {
    let live = if given.version == () { live_version(cluster, pinned.name) };
    #{
        apiVersion: "helm.cattle.io/v1", kind: "HelmChart", metadata: #{ name: pinned.name, namespace: "kube-system" },
        spec: #{
            repo: "https://charts.hetzner.cloud", chart: pinned.name, version: given.version ?? live ?? pinned.version,
            targetNamespace: "kube-system", valuesContent: to_yaml(merge(values, given.values)),
            // Only a bootstrap job tolerates the taints that nodes have until the cloud controller runs.
            bootstrap: true,
        },
    }
}

private fn live_version(cluster, name) {
    // k3s registers the kind a moment after its API first answers.
    if kubectl_get(cluster.api, "CustomResourceDefinition", "helmcharts.helm.cattle.io") == () { return; }
    kubectl_get(cluster.api, "helmcharts.helm.cattle.io", name, #{ namespace: "kube-system" })?.spec?.get("version")
}

private fn controller_values(p, network, annotations) {
    #{
        networking: #{ enabled: network != (), clusterCIDR: p.cluster_cidr },
        podAnnotations: annotations,
        env: #{
            // Flannel tunnels the pod traffic, so the network needs no routes.
            HCLOUD_NETWORK_ROUTES_ENABLED: #{ value: "false" },
            HCLOUD_LOAD_BALANCERS_LOCATION: #{ value: p.locations[0] },
            HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP: #{ value: `${network != ()}` },
        },
    }
}

private fn csi_values(annotations) {
    #{
        controller: #{
            podAnnotations: annotations,
            tolerations: [#{ key: "node-role.kubernetes.io/control-plane", operator: "Exists", effect: "NoSchedule" }],
            // The chart's budget keeps its one replica from ever being evicted, which would block each drain.
            podDisruptionBudget: #{ create: false },
            // With these, `destroy` can tell this cluster's volumes from those of others in the project.
            volumeExtraLabels: deployment().labels + #{ "khost/made-by": "controller" },
        },
    }
}

// The plan's cost includes what those controllers will order for Traefik and for the manifests.
fn expect_charges(p, manifests) {
    let location = p.locations[0];
    if p.cloud_controller.enabled && p.traefik {
        hetzner_expect(#{ name: "kube-system/traefik", location: location, load_balancer_type: "lb11" });
    }
    for object in manifests {
        let name = `${object.metadata.get("namespace") ?? "default"}/${object.metadata.name}`;
        let spec = object.get("spec");
        if object.kind == "Service" && p.cloud_controller.enabled && spec?.get("type") == "LoadBalancer" {
            let annotations = object.metadata.get("annotations") ?? #{};
            hetzner_expect(#{
                name: name, location: annotations.get("load-balancer.hetzner.cloud/location") ?? location,
                load_balancer_type: annotations.get("load-balancer.hetzner.cloud/type") ?? "lb11",
            });
        } else if object.kind == "PersistentVolumeClaim" && p.csi.enabled {
            expect_volumes(name, location, spec, 1);
        } else if object.kind == "StatefulSet" && p.csi.enabled {
            for (claim, index) in spec?.get("volumeClaimTemplates") ?? [] {
                expect_volumes(`${name}/${index}`, location, claim.get("spec"), spec.get("replicas") ?? 1);
            }
        }
    }
}

private fn expect_volumes(name, location, claim, count) {
    let size = matches(`${claim?.get("resources")?.get("requests")?.get("storage")}`, `^(\d+(?:\.\d+)?)([MGT])i?$`);
    if size == () || (claim.get("storageClassName") ?? "hcloud-volumes") != "hcloud-volumes" { return; }
    let gigabytes = parse_float(size[1]) * #{ M: 0.001, G: 1.0, T: 1024.0 }[size[2]];
    for index in 0..count {
        hetzner_expect(#{ name: `${name}/${index}`, location: location, volume_gb: max(gigabytes.ceiling().to_int(), global::SMALLEST_VOLUME_GB) });
    }
}
