// One machine, over SSH: what is on it, and installing, starting and stopping its service.
//
// A function that changes the marker returns the node with `seen` brought up to date.

import "lib/cluster/command" as command;
import "lib/cluster/config" as config;
import "lib/cluster/paths" as paths;
import "lib/cluster/release" as release;

// Sets `node.seen`. It stays () in a plan, for a machine that cannot be looked at yet.
fn inspect(cluster, node) {
    let known_facts = node.get("seen")?.facts;
    node.seen = ();
    if node.ssh == () || !is_known(node.ssh) { return node; }
    let facts = known_facts ?? ssh_facts(node);
    if !is_known(facts) { return node; }

    let distribution = cluster.distribution;
    let server = paths::server_data(cluster);
    let texts = [paths::marker(cluster), paths::config(cluster), paths::joining(cluster)];
    if node.role == "server" { texts += credential_paths(cluster); }
    let databases = [`${server}/db/etcd/member`, `${server}/db/state.db`];
    let rival = paths::rival_data(cluster);
    let hashed = [
        paths::registries(cluster), paths::service_env(cluster), paths::unit_drop_in(cluster, node.role),
        paths::node_password(), rival,
    ] + config::static_pods(cluster, node).keys();
    let unit_files = #{};
    for folder in distribution.unit_folders {
        for role in ["server", "agent"] { unit_files[`${folder}/${distribution.units[role]}.service`] = role; }
    }
    texts += unit_files.keys() + unit_files.keys().map(|path| `${path}.env`);
    // Hashing the large binary would be slow, so the version is asked of it instead.
    let files = ssh_files(node, texts + databases + hashed, #{ read: texts });

    let marker = if files[texts[0]].exists { from_json(files[texts[0]].content) };
    // The marker may list static pods that are no longer declared.
    let former_pods = (marker?.static_pods ?? []).filter(|path| path !in files);
    if !former_pods.is_empty() { files += ssh_files(node, former_pods); }
    let has_data = databases.some(|path| files[path].exists);
    let unit_file = unit_files.keys().find(|path| files[path].exists);
    let role = marker?.role ?? if has_data { "server" } else if unit_file != () { unit_files[unit_file] } else { node.role };
    let installed = marker != () || unit_file != () || has_data;
    let service = if installed { ssh_service_status(node, distribution.units[role]) } else { #{ state: "inactive", enabled: false } };
    // Rhai copies a node whenever it is passed on, so it keeps only what is needed.
    let sums = #{};
    let contents = #{};
    for path in files.keys() {
        if files[path].exists { sums[path] = files[path].sha256 ?? "folder"; }
        if files[path].content != () { contents[path] = files[path].content; }
    }
    node.seen = #{
        arch: facts.arch,
        facts: #{ arch: facts.arch, systemd: facts.systemd, hostname: facts.hostname, machine_id: facts.machine_id },
        sums: sums,
        contents: contents,
        marker: marker,
        role: role,
        installed: installed,
        unit_text: if unit_file != () { files[unit_file].content },
        unit_env: if unit_file != () { files[`${unit_file}.env`].get("content") },
        version: if installed { release::version_of(node, program(cluster, distribution.name, [])) ?? marker?.installed },
        has_data: has_data,
        has_identity: files[paths::node_password()].exists,
        has_rival: files[rival].exists,
        running: service.state in ["active", "activating", "reloading"],
        active: service.state == "active",
        enabled: service.enabled,
    };
    node
}

private fn credential_paths(cluster) {
    [`${paths::server_data(cluster)}/token`, `${paths::server_data(cluster)}/agent-token`, paths::kubeconfig(cluster)]
}

// Adds what a server writes at its first start.
fn with_credentials(cluster, node) {
    let paths = credential_paths(cluster);
    let files = ssh_files(node, paths, #{ read: paths });
    for path in paths { node.seen.contents[path] = files[path].content; }
    node
}

fn text(node, path) {
    node.seen.contents.get(path)
}

// The command line for one of the distribution's programs, wherever it was installed.
fn program(cluster, name, arguments) {
    let folders = cluster.distribution.binaries.map(|path| path.split_rev("/", 2)[1]);
    let path = folders.reduce(|all, folder| `${folder}:${all}`, "/usr/sbin:/usr/bin:/sbin:/bin");
    ["env", `PATH=${path}`, name] + arguments
}

// Whether it has never been part of a cluster, or has lost what made it so.
fn is_blank(node) {
    let seen = node.seen;
    seen == () || !(seen.running || seen.has_data || (seen.role == "agent" && seen.has_identity && seen.installed))
}

fn lacks_release(cluster, node) {
    node.seen == () || node.seen.version != cluster.version || node.seen.marker?.installed != cluster.version
}

// The paths of those files that are not on the node as they should be.
private fn differing(node, files) {
    let paths = [];
    for path in files.keys() {
        let wanted = if files[path] != () { sha256(files[path]) };
        if node.seen.sums.get(path) != wanted { paths.push(path); }
    }
    paths
}

// Whether its service has to start or restart to be as declared.
fn is_stale(cluster, node) {
    if !node.seen.running || lacks_release(cluster, node) { return true; }
    let files = config::read_at_start(cluster, node);
    node.seen.marker.started != config::fingerprint(cluster.version, files) || !differing(node, files).is_empty()
}

// A certificate with a name too many does no harm, so only a missing one calls for a restart.
fn lacks_api_names(cluster, node) {
    let served = node.seen.marker?.api_names ?? [];
    node.role == "server" && cluster.api_names.some(|name| name !in served)
}

private fn write_files(node, files) {
    let paths = differing(node, files);
    let host = #{ name: node.name, ssh: node.ssh };
    parallel(paths, |path| if files[path] == () { ssh_remove_file(host, path) } else { ssh_write_file(host, path, files[path]) });
    for path in paths {
        node.seen.sums[path] = if files[path] != () { sha256(files[path]) };
        node.seen.contents[path] = files[path];
    }
    node
}

fn mark(cluster, node, changes) {
    let fresh = #{
        format: 1, role: node.seen.role, installed: (), started: (), api_names: [], static_pods: [],
        leaving: false, restoring: (), protect: false,
    };
    let marker = (node.seen.marker ?? fresh) + #{ deployment: cluster.name, flow: cluster.flow } + changes;
    if marker != node.seen.marker {
        ssh_write_file(node, paths::marker(cluster), to_json(marker));
        node.seen.marker = marker;
    }
    node
}

// The marker comes first, so that a half-done install is still known as khost's own.
fn install(cluster, node) {
    if !lacks_release(cluster, node) { return node; }
    if node.seen.marker == () {
        for path in [paths::config(cluster), paths::registries(cluster)].filter(|path| node.seen.sums.get(path) != ()) {
            command::repeatable(node, ["cp", "-p", path, `${path}.before-khost`], #{ label: `keep a copy of ${path}` });
        }
    }
    if !node.seen.installed && node.seen.has_identity {
        // An earlier uninstall left it, and it would make this machine pass for one that has joined.
        ssh_remove_file(node, paths::node_password());
        node.seen.has_identity = false;
    }
    node = mark(cluster, node, #{ started: () });
    cluster.distribution.install.call(cluster, node);
    release::require_version(cluster, node, program(cluster, cluster.distribution.name, []));
    node.seen.version = cluster.version;
    node.seen.enabled = false;
    mark(cluster, node, #{ installed: cluster.version })
}

// Brings everything up to date that needs no restart.
fn tend(cluster, node) {
    if cluster.ssh_keys != () { ssh_authorized_keys(node, cluster.ssh_keys, #{ take_over: true }); }
    if !cluster.packages.is_empty() { ssh_packages(node, cluster.packages); }
    if node.seen.enabled != starts_on_boot(cluster) {
        ssh_service(node, cluster.distribution.units[node.role], #{ enabled: starts_on_boot(cluster) });
    }
    configure_live_files(cluster, node, #{ protect: cluster.protect })
}

// A static pod is on the marker's list before its file exists and until that is gone, so none is orphaned.
private fn configure_live_files(cluster, node, marks) {
    let pods = config::static_pods(cluster, node).keys();
    let listed = node.seen.marker.static_pods;
    node = mark(cluster, node, #{ static_pods: listed + pods.filter(|path| path !in listed) });
    node = write_files(node, config::read_any_time(cluster, node));
    mark(cluster, node, marks + #{ static_pods: pods })
}

private fn starts_on_boot(cluster) {
    cluster.service?.start_on_boot ?? true
}

// Writes all files without starting anything.
fn configure(cluster, node) {
    node = install(cluster, node);
    node = mark(cluster, node, #{ started: () });
    cluster.distribution.before_start.call(cluster, node);
    let files = config::read_at_start(cluster, node);
    // Servers start in turn, so it pays to write their files side by side.
    if node.role == "server" { files[paths::joining(cluster)] = to_yaml(config::joining(cluster, node)); }
    configure_live_files(cluster, write_files(node, files), #{})
}

// Makes the service run as declared, and waits until systemd calls it ready.
// The marker never claims a config that a running service has not read, so a killed run's restart is not lost.
fn launch(cluster, node) {
    let restart = node.seen.running && (is_stale(cluster, node) || lacks_api_names(cluster, node));
    let started = #{ started: config::fingerprint(cluster.version, config::read_at_start(cluster, node)), protect: cluster.protect };
    if node.role == "server" { started.api_names = cluster.api_names; }
    if restart || !node.seen.running { node = configure(cluster, node); }
    if !node.seen.running { node = mark(cluster, node, started); }
    ssh_service(node, cluster.distribution.units[node.role], #{
        state: if restart { "restarted" } else { "started" }, enabled: starts_on_boot(cluster), timeout: cluster.timeout,
    });
    node.seen += #{ running: true, active: true, enabled: starts_on_boot(cluster), has_data: node.role == "server" };
    if restart { mark(cluster, node, started) } else { node }
}

fn stop(cluster, node) {
    ssh_service(node, cluster.distribution.units[node.seen.role], #{ state: "stopped", enabled: false, timeout: cluster.timeout });
    let stopper = cluster.distribution.pod_stopper;
    if stopper != () && node.seen.version != () {
        command::repeatable(node, program(cluster, stopper, []), #{ timeout: cluster.timeout, label: "stop its pods" });
    }
    node.seen += #{ running: false, active: false, enabled: false };
    node
}

// A removed etcd member restarts and joins again, unless its join address leads nowhere.
fn fence(cluster, node) {
    node = mark(cluster, node, #{ leaving: true, started: () });
    if node.seen.role == "server" {
        ssh_write_file(node, paths::joining(cluster), to_yaml(#{ server: "https://127.0.0.1:1", token: cluster.token }));
    }
    node
}

fn uninstall(cluster, node) {
    let script = cluster.distribution.uninstallers[node.seen.role];
    let line = `if command -v ${script} >/dev/null; then ${script}; fi`;
    command::repeatable(node, program(cluster, "sh", ["-c", line]), #{
        timeout: cluster.timeout, label: `uninstall ${cluster.distribution.name}`,
    });
    // What a half-done install or the uninstaller leaves. The marker's folder goes last.
    let leftovers = [paths::unit_drop_in(cluster, node.seen.role), "/etc/rancher/node", paths::data(cluster)];
    for path in leftovers + cluster.distribution.binaries + [paths::etc(cluster)] {
        ssh_remove_file(node, path, #{ recursive: true });
    }
}

// Runs `work`, and adds the end of the node's journal to its error.
fn with_journal(cluster, node, work) {
    try {
        return work.call();
    } catch (error) {
        let journal = "";
        try { journal = ssh_service_log(node, cluster.distribution.units[node.role], #{ lines: 15 }); } catch { throw error; }
        fail(error.message + "\n" + `the journal of ${node.name} ends:` + "\n" + journal, #{
            remedy: "no further node was touched; mend the cause and run the same command again",
        });
    }
}
