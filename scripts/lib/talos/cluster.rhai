// A Talos cluster on any machines that boot into maintenance mode. Creating, resuming, scaling and upgrading are one function.
//
// `spec` has name, secrets, talos_version, kubernetes_version, extensions, installer and timeout. `machines` has:
//
//   nodes     the declared nodes, control planes first: name, role ("controlplane" or "worker"), exists, running,
//             address (inside the cluster), public_address, and replace (a reason, or ())
//   surplus   machines that the deployment has but no longer declares; the flow has asked about these
//   provide   |node|: makes the machine exist and run, and returns the node with its public_address and id
//   discard   |node|: deletes it
//   config    |node, patches|: its machine config, with these patches last

import "lib/cluster/access" as access;
import "lib/cluster/guards" as guards;
import "lib/cluster/objects" as objects;
import "lib/talos/cluster/backup" as backups;
import "lib/talos/cluster/members" as members;
import "lib/talos/cluster/rollout" as rollout;
import "lib/talos/cluster/survey" as survey;

// `deploy` is called with the Kubernetes API while nodes are still joining, and returns the workloads to wait for.
// Gives the nodes, and the API unless there is none.
fn converge(spec, machines, deploy) {
    let cluster = step("Inspect", || inspect(spec, machines));
    if cluster.hidden != () {
        deferred(`look at ${cluster.hidden}, once it answers`);
        return #{ nodes: parallel(machines.nodes, machines.provide), api: () };
    }
    let founded = !survey::holders(cluster).is_empty();
    if founded {
        cluster = survey::with_api(survey::updated(cluster, rollout::mend(cluster)));
        step("Clear lost nodes", || members::clear_lost(cluster));
    }
    let joined = step("Join nodes and deploy", || members::join(cluster, (), deploy));
    cluster = joined.cluster;
    if cluster.api == () { return without_api(cluster); }

    step("Wait for nodes", || members::await_all(cluster));
    cluster = members::remove_surplus(cluster);
    cluster = members::replace(cluster);
    if founded { rollout::update(cluster); }
    if !cluster.planning {
        step("Wait for DNS and add-ons", || parallel(joined.workloads, |workload| kubectl_wait(cluster.api, workload.kind, #{
            name: workload.name, namespace: "kube-system", rolled_out: true, timeout: cluster.timeout,
        })));
    }
    #{ nodes: cluster.nodes, api: cluster.api }
}

// Refuses what is unsafe before any machine is ordered.
private fn inspect(spec, machines) {
    let cluster = survey::take(spec, machines);
    if cluster.hidden != () { return cluster; }
    let holders = survey::holders(cluster);
    let veteran = survey::machines(cluster).find(|node| node.seen.has_data);
    if holders.is_empty() && veteran != () {
        survey::refuse(`${veteran.name} has been in the cluster, and no control plane has its data any more`,
            "run the `restore` action with a backup, or destroy the cluster to begin anew");
    }
    let planes = cluster.nodes.filter(|node| node.role == "controlplane");
    if !holders.is_empty() && planes.is_empty() {
        survey::refuse("removing every control plane would lose the cluster", "keep one, or use `khost destroy`");
    }
    if holders.is_empty() && !planes.is_empty() { guards::ask_before_founding(cluster.name); }
    if planes.len() == 1 && planes[0].replace != () && planes[0].seen.has_data {
        survey::refuse(`${planes[0].name} is the only control plane, so replacing it (${planes[0].replace}) would lose the cluster`,
            "make this change together with three control planes, and go back to one afterwards");
    }
    rollout::check_versions(cluster);
    cluster
}

// A plan for a new cluster, or workers with no control plane.
private fn without_api(cluster) {
    if cluster.nodes.some(|node| node.role == "controlplane") {
        deferred("install the add-ons, once the API answers");
    }
    parallel(cluster.surplus, cluster.discard);
    #{ nodes: cluster.nodes, api: () }
}

// The Kubernetes API of a cluster that exists.
fn api(spec, machines) { survey::with_api(survey::existing(spec, machines)).api }

// Prints a line for each node, and returns the same as data.
fn status(spec, machines) { access::report(machines.nodes, objects::list(api(spec, machines))) }

fn backup(spec, machines, file) { backups::save(survey::existing(spec, machines), file) }

// The secrets bundle inside a backup.
fn backup_secrets(file) { backups::open(file).secrets }

// Puts the backup's data in place of the cluster's, then converges.
fn restore(spec, machines, deploy, file) {
    let restored = step("Restore", || backups::restore(survey::take(spec, machines), file));
    if restored == () { return #{ nodes: parallel(machines.nodes, machines.provide), api: () }; }
    converge(spec, machines + #{ nodes: restored.nodes }, deploy)
}
