// Backups of etcd and the secrets bundle in a local file.

import "lib/cluster/backup" as files;
import "lib/talos/cluster/configs" as configs;
import "lib/talos/cluster/members" as members;
import "lib/talos/cluster/survey" as survey;

const FORMAT = 1;

fn save(cluster, file) {
    let file = files::destination(cluster.name, file);
    let holders = survey::holders(cluster);
    let node = holders.find(|node| node.seen.services.get("etcd") == true) ?? holders[0];
    if cluster.planning { return deferred(`save a snapshot of ${node.name} as ${file}`); }
    let snapshot = `${temp_dir()}/snapshot`;
    retry(|| talos_etcd_snapshot(survey::target(cluster, node), snapshot), #{ attempts: 3, delay: 0.5 });
    let about = #{
        format: global::FORMAT, distribution: "talos", cluster: cluster.name, version: configs::api_versions(holders).get(-1),
        sha256: file_sha256(snapshot),
    };
    write_archive(file, #{ texts: #{ "backup.json": to_json(about), "secrets.yaml": to_yaml(cluster.secrets) }, files: #{ snapshot: snapshot } });
    output("backup", file);
}

fn open(file) {
    files::check_file(file);
    let entries = read_archive(file) ?? #{};
    if ["backup.json", "secrets.yaml", "snapshot"].some(|name| name !in entries) { fail(`${file} is not a backup that khost made of a Talos cluster`); }
    let about = from_json(read_file(entries["backup.json"]));
    if about.format > global::FORMAT { fail(`${file} was made by a newer khost`, #{ remedy: "upgrade khost" }); }
    if file_sha256(entries.snapshot) != about.sha256 { fail(`${file} is damaged: its snapshot fails the checksum`); }
    about + #{ snapshot: entries.snapshot, secrets: from_yaml(read_file(entries["secrets.yaml"])) }
}

// Gives the cluster with every control plane in a new etcd, or () in a plan.
fn restore(cluster, file) {
    let backup = open(file);
    if talos_fingerprint(backup.secrets) != talos_fingerprint(cluster.secrets) {
        survey::refuse(`${file} is of a cluster with another secrets bundle`, "destroy this cluster first, or restore under another name");
    }
    if backup.version != () && version_parse(backup.version).minor > version_parse(cluster.kubernetes_version).minor {
        survey::refuse(`${file} is from Kubernetes ${backup.version}, which ${cluster.kubernetes_version} cannot read`, "raise the version");
    }
    if !cluster.nodes.some(|node| node.role == "controlplane") { fail("a restore needs a control plane"); }
    confirm([#{ action: "delete", kind: "data of cluster", name: cluster.name, detail: `replaced by ${file}` }]);
    if cluster.planning { deferred(`wipe etcd on all control planes and restore ${file}`); return; }

    let veterans = cluster.nodes.filter(|node| node.role == "worker" && node.exists && !survey::is_blank(node)).map(|node| node.name);
    let restored = members::join(wipe(cluster), backup.snapshot, |api| ()).cluster;
    register_anew(restored, veterans);
    restored
}

// One that comes back while another still has data may join that, so this goes on until none has any.
private fn wipe(cluster) {
    let declared = cluster.nodes.map(|node| node.name);
    let planes = survey::machines(cluster).filter(|node| node.role == "controlplane");
    // A silent one could come back with the old data.
    let silent = planes.find(|node| node.seen.state in ["unreachable", "starting"]);
    if silent != () { survey::refuse(`${silent.name} does not answer, and may have data`, "start it, or delete the server"); }
    let surplus = planes.filter(|node| node.name !in declared && node.config != ());
    parallel(surplus, |node| talos_reset(survey::target(cluster, node), #{ force: true, ask: false, timeout: cluster.timeout }));

    let staying = planes.filter(|node| node.name in declared);
    for round in 0..=staying.len() {
        let holders = staying.filter(|node| node.seen.has_data);
        if holders.is_empty() { return survey::updated(cluster, staying); }
        parallel(holders, |node| talos_reset(survey::target(cluster, node), #{ keep_config: true, force: true, ask: false, timeout: cluster.timeout }));
        staying = parallel(staying, |node| survey::look(cluster, node, cluster.timeout));
    }
    fail("the control planes keep joining an etcd that is not theirs", #{ remedy: "stop the other members, and restore again" });
}

// The data may lack a node, or describe an earlier machine of its name. A kubelet registers only when it starts.
private fn register_anew(cluster, veterans) {
    let planes = cluster.nodes.filter(|node| node.role == "controlplane");
    survey::await_healthy(cluster, planes);
    let recorded = #{};
    for object in kubectl_list(cluster.api, "Node") { recorded[object.metadata.name] = object.get("spec")?.get("providerID"); }
    let is_successor = |node| recorded.get(node.name) != () && !recorded[node.name].ends_with(`/${node.id}`);
    let restart = |node| {
        let target = survey::target(cluster, node);
        if is_successor.call(node) { kubectl_delete(cluster.api, "Node", node.name, #{ ask: false, timeout: cluster.timeout }); }
        talos_wait(target, #{ timeout: cluster.timeout });
        talos_reboot(target, #{ timeout: cluster.timeout });
    };
    parallel(cluster.nodes.filter(|node| node.role == "worker" && (node.name in veterans || is_successor.call(node))), restart);
    for node in planes.filter(is_successor) {
        restart.call(node);
        survey::await_healthy(cluster, [node]);
    }
}
