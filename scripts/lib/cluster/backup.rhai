// Backups of etcd in a local file, and the two ways back from lost servers.

import "lib/cluster/access" as access;
import "lib/cluster/guards" as guards;
import "lib/cluster/machine" as machine;
import "lib/cluster/members" as members;
import "lib/cluster/objects" as objects;
import "lib/cluster/paths" as paths;
import "lib/cluster/rollout" as rollout;
import "lib/cluster/stages" as stages;
import "lib/cluster/survey" as survey;

const FORMAT = 1;

private fn time_stamp() {
    let stamp = now().sub_string(0, 19);
    for mark in ["-", ":"] { stamp.remove(mark); }
    stamp
}

// The file to write, which is never one that exists.
fn destination(name, file) {
    let file = file ?? `${name}-${time_stamp()}.backup.tar`;
    if file_exists(file) { guards::refuse(`${file} exists, and may be your only backup`, "set backup_file to a new name"); }
    file
}

// Writes a tar file with a snapshot and the tokens that it is useless without.
fn save(spec, servers, file) {
    let file = destination(spec.name, file);
    let found = access::api(spec, servers);
    let cluster = found.cluster;
    let server = survey::holders(found.surplus).find(|node| node.ssh == cluster.api.via);
    if cluster.planning { return deferred(`save a snapshot of ${server.name} as ${file}`); }

    let folder = `${paths::data(cluster)}/khost/backup-${time_stamp()}`;
    ssh_exec(server, ["mkdir", "-p", "-m", "700", folder], #{ sudo: true, repeatable: true, label: `make ${folder}` });
    // Not repeatable: a broken attempt could leave part of a snapshot in the folder.
    let argv = rollout::snapshot_command(cluster, "backup") + ["--dir", folder, "--etcd-s3=false"];
    ssh_exec(server, argv, #{ sudo: true, timeout: cluster.timeout, label: "save etcd snapshot backup" });
    let name = ssh_exec(server, ["ls", folder], #{ sudo: true, read_only: true, repeatable: true }).stdout.split("\n")[0];
    let local = `${temp_dir()}/snapshot`;
    let fetched = ssh_fetch(server, `${folder}/${name}`, local);
    let about = #{
        format: global::FORMAT, distribution: cluster.distribution.name, version: server.seen.version, cluster: cluster.name,
        token: cluster.token, agent_token: cluster.agent_password, snapshot_name: name, sha256: fetched.sha256,
    };
    write_archive(file, #{ texts: #{ "backup.json": to_json(about) }, files: #{ snapshot: local } });
    ssh_remove_file(server, folder, #{ recursive: true });
    output("backup", file);
}

fn check_file(file) {
    if file == () { fail("restore needs a backup", #{ remedy: "add --set backup_file=FILE" }); }
    if !file_exists(file) { fail(`backup_file: there is no file ${file}`); }
}

// Reads one of khost's backups, or a bare snapshot (such as one from S3) with the tokens from local state.
private fn open(spec, file) {
    let entries = read_archive(file);
    if entries == () {
        let token = env("KHOST_CLUSTER_TOKEN") ?? stored_secret("server-token");
        let agent_token = env("KHOST_AGENT_TOKEN") ?? stored_secret("agent-token");
        if token == () || agent_token == () {
            fail(`${file} is not one of khost's backups, and a bare snapshot needs the cluster's tokens`, #{
                remedy: "set KHOST_CLUSTER_TOKEN, and KHOST_AGENT_TOKEN (to the same, if the cluster had no agent token)",
            });
        }
        return #{
            path: file, sha256: file_sha256(file), snapshot_name: file, version: (), token: token,
            agent_token: survey::parse_token(agent_token)?.password ?? agent_token,
        };
    }
    if "backup.json" !in entries || "snapshot" !in entries { fail(`${file} is not a backup that khost made`); }
    let about = from_json(read_file(entries["backup.json"]));
    mark_secret([about.token, about.agent_token, survey::parse_token(about.token)?.password]);
    if about.format > global::FORMAT { fail(`${file} was made by a newer khost`, #{ remedy: "upgrade khost" }); }
    if about.distribution != spec.distribution.name { fail(`${file} is a backup of ${about.distribution}`); }
    if file_sha256(entries.snapshot) != about.sha256 { fail(`${file} is damaged: its snapshot fails the checksum`); }
    about + #{ path: entries.snapshot }
}

// Puts the backup's data in place of the cluster's. Returns the spec to converge with afterwards.
fn restore(spec, machines, file) {
    let backup = open(spec, file);
    spec += #{ version: spec.version ?? backup.version, restored: true };
    if backup.version != () && version_compare(spec.version, backup.version) < 0 {
        guards::refuse(`${file} is from ${backup.version}, which ${spec.version} cannot read`, "raise the version, or leave it unset");
    }
    let found = survey::take(spec, machines);
    guards::hosts(found.cluster, found.nodes.filter(|node| node.seen != ()));
    confirm([#{ action: "delete", kind: "data of cluster", name: spec.name, detail: `replaced by ${file}` }]);
    if found.cluster.planning { deferred(`stop all servers and restore ${file}`); return; }

    found = stages::with_release(found, machines);
    let cluster = found.cluster;
    let provide = machines.provide;
    found = stages::updated(found, parallel(found.nodes, |node| members::prepare(cluster, provide, node)));
    found.cluster += #{
        token: survey::parse_token(backup.token)?.password ?? backup.token, agent_password: backup.agent_token,
        endpoint: machines.endpoint.call(),
    };
    let first = found.nodes.find(|node| node.role == "server");
    // The name's ending tells whether the snapshot is compressed.
    let path = `${paths::data(cluster)}/khost/${backup.snapshot_name.split("/")[-1]}`;
    members::lease(found.nodes + found.surplus);
    ssh_upload(first, backup.path, path, #{ sha256: backup.sha256 });
    step("Restore", || reset(found, machines, first, path));
    ssh_remove_file(first, path);
    spec
}

// Goes on from the data of one surviving server, after the others and the quorum were lost.
fn recover(spec, machines) {
    let found = survey::take(spec, machines);
    guards::hosts(found.cluster, found.nodes.filter(|node| node.seen != ()));
    let survivor = survey::holders(found.nodes).get(0);
    if survivor == () { guards::refuse("no declared server has the cluster's data", "run the `restore` action with a backup"); }
    if found.cluster.api != () && survivor.seen.marker?.restoring == () {
        guards::refuse("the cluster has its quorum, so there is nothing to recover", "run the flow, which replaces lost nodes");
    }
    confirm([#{ action: "delete", kind: "etcd members other than", name: survivor.name }]);
    if found.cluster.planning { deferred(`reset etcd to ${survivor.name} alone`); return; }
    members::lease(found.nodes + found.surplus);
    let ready = stages::with_release(found, machines);
    step("Recover", || reset(ready, machines, survivor, ()));
    spec
}

// Makes `first` the only member, with the snapshot's data or else its own. Old data is set aside, not deleted,
// and that of the other servers is not touched until the reset has worked.
private fn reset(found, machines, first, snapshot) {
    let cluster = survey::with_servers(found.cluster, found.nodes, []) + #{ peers: [] };
    let data = paths::server_data(cluster);
    // An interrupted restore has already chosen a place, and what is there is the data from before it.
    let aside = first.seen.marker?.restoring ?? `${data}.before-${time_stamp()}`;
    let seen = (found.nodes + found.surplus).filter(|node| node.seen?.marker != () || node.seen?.installed == true);
    let others = seen.filter(|node| node.name != first.name);
    let other_servers = others.filter(|node| node.seen.role == "server");

    first = machine::stop(cluster, machine::mark(cluster, first, #{ restoring: aside, started: () }));
    parallel(other_servers, |node| machine::stop(cluster, node));
    try {
        let arguments = ["server", "--cluster-reset"];
        if snapshot != () {
            move_data(first, `if [ -e "$2" ]; then rm -rf "$1"; else mkdir -p "$1" && mv "$1" "$2"; fi`, data, aside);
            keep_manifests(first, data, aside);
            arguments += [`--cluster-reset-restore-path=${snapshot}`, "--etcd-s3=false"];
        }
        first = machine::configure(cluster, first);
        ssh_remove_file(first, `${data}/db/reset-flag`);
        ssh_exec(first, machine::program(cluster, cluster.distribution.name, arguments), #{
            sudo: true, timeout: cluster.timeout, label: "reset etcd",
        });
    } catch (error) {
        if snapshot == () { throw error; }
        // RKE2's etcd is a pod, which outlives the failed command.
        first = machine::stop(cluster, first);
        move_data(first, `if [ -e "$2" ]; then rm -rf "$1" && mv "$2" "$1"; fi`, data, aside);
        machine::mark(cluster, first, #{ restoring: () });
        let before = survey::take(cluster, machines);
        if before.cluster.founded { rollout::revive(stages::with_release(before, machines).cluster, survey::holders(before.nodes + before.surplus)); }
        fail(error.message, #{ remedy: "the servers have their earlier data again; check the file and its tokens" });
    }
    access::keep_tokens(cluster);
    parallel(others, |node| {
        machine::mark(cluster, node, #{ started: () });
        if node.seen.role == "server" {
            move_data(node, `if [ -e "$2" ]; then rm -rf "$1"; elif [ -e "$1" ]; then mv "$1" "$2"; fi`, data, aside);
            keep_manifests(node, data, aside);
        }
    });
    first = machine::inspect(cluster, machine::launch(cluster, first));
    cluster = survey::with_credentials(cluster, [first]);
    cluster.api = survey::api_of(cluster, first);
    members::await_api(cluster, first);

    // The data may describe earlier machines of the same names, which would lock out today's.
    let registered = objects::list(cluster.api);
    let successors = seen.filter(|node| node.name in registered && registered[node.name].machine_id != node.seen.facts.machine_id);
    parallel(successors, |node| {
        if node.name == first.name { objects::forget_password(cluster, node.name) } else { objects::unregister(cluster, node.name) }
    });
    machine::mark(cluster, first, #{ restoring: () });
}

// Users put files of their own there, which no snapshot holds.
private fn keep_manifests(node, data, aside) {
    move_data(node, `if [ -d "$2/manifests" ]; then mkdir -p -m 700 "$1" && cp -a "$2/manifests" "$1/manifests"; fi`, data, aside);
}

private fn move_data(node, command, data, aside) {
    ssh_exec(node, ["sh", "-c", command, "sh", data, aside], #{ sudo: true, label: `move data between ${data} and ${aside}` });
}
