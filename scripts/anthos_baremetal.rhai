// An Anthos user cluster on your own machines, through the GKE On-Prem API. Edit the parameters and run it again to change it.

import "lib/anthos/params" as anthos;
import "lib/anthos/pools" as pools;
import "lib/anthos/spec" as specs;
import "lib/cluster/spec" as common;

fn params() { anthos::params() }

fn run(p) {
    let cluster = specs::cluster(p);
    let declared = specs::pools(p);
    let manifests = step("Check parameters", || check(p, cluster, declared));
    step("Enable services", || google_enable_services(p.services));
    step("Free machines that move", || pools::release_moving(cluster, declared));
    step("Cluster", || gke_onprem_cluster(cluster));
    step("Node pools", || pools::converge(cluster, declared));
    if p.connect_gateway { step("Connect Gateway", || connect(p, cluster, manifests)); }
}

// Reports all problems together, before anything is changed. Returns the manifests' objects.
private fn check(p, cluster, declared) {
    let manifests = common::read_objects(p + #{ name: p.cluster_name, manifests: p.manifests ?? [] }, "manifests");
    let problems = gke_onprem_problems(cluster, declared) + specs::problems(p) + manifests.problems;
    reject("parameters", problems);
    manifests.objects
}

private fn connect(p, cluster, manifests) {
    let text = gke_onprem_kubeconfig(cluster);
    if !is_known(text) {
        if !manifests.is_empty() { deferred("apply the manifests"); }
        return;
    }
    let path = state_file("kubeconfig", text);
    output("kubeconfig", path);
    next_step(`export KUBECONFIG=${shell_quote([path])}`);
    next_step("kubectl get nodes");
    // Without manifests, the run needs no rights inside the cluster.
    if p.manifests == () { return; }
    kubectl_apply(#{ kubeconfig_text: text }, manifests, #{ inventory: "manifests", prune_protected: p.prune_protected });
}
