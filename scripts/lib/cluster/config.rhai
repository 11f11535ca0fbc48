// The content of a node's files. Nothing here touches a node.

import "lib/cluster/paths" as paths;

fn as_list(value) {
    if type_of(value) == "array" { value } else { [value] }
}

// Settings on top of others. Lists add up, so that a user's `disable` cannot undo what the flow needs.
fn combine(base, more) {
    for written in more.keys() {
        let key = written.split("+")[0];
        let value = more[written];
        if type_of(base.get(key)) == "array" && value != () {
            for item in as_list(value) {
                if item !in base[key] { base[key].push(item); }
            }
        } else if value != () {
            base[key] = value;
        }
    }
    base
}

fn disables(cluster, component) {
    as_list(cluster.config.server.get("disable") ?? []).some(|item| component in item.to_string().split(","))
}

fn settings(cluster, node) {
    let own = #{ "node-name": node.name, "node-ip": node.address };
    if node.role == "server" {
        own += #{ "advertise-address": node.address, "agent-token": cluster.agent_password };
    }
    let interface_key = cluster.distribution.interface_key;
    if interface_key != () { own[interface_key] = node.interface; }
    let settings = combine(combine(combine(#{}, own), cluster.config[node.role]), node.config);
    // In a parameter file `yes` is text, which a flag would refuse, though config.yaml itself takes it.
    let truth = #{ yes: true, on: true, "true": true, no: false, off: false, "false": false };
    for key in settings.keys() {
        if type_of(settings[key]) == "string" && key in cluster.distribution.boolean_keys {
            settings[key] = truth.get(settings[key].to_lower()) ?? settings[key];
        }
    }
    settings
}

// Files that are read only when the service starts, by path. () means that the file should not exist.
fn read_at_start(cluster, node) {
    let files = #{};
    files[paths::config(cluster)] = to_yaml(settings(cluster, node));
    files[paths::registries(cluster)] = if !cluster.registries.is_empty() { to_yaml(cluster.registries) };
    files[paths::unit_drop_in(cluster, node.role)] = unit_drop_in(cluster);
    files[paths::service_env(cluster)] = service_env(cluster);
    files
}

// Stands for everything that only a restart can change, given the files that are read at the start.
fn fingerprint(version, files) {
    sha256(version + to_json(files))
}

fn join_url(cluster, address) {
    `https://${url_host(address)}:${cluster.distribution.join_port}`
}

fn url_host(address) {
    if ":" in address { `[${address}]` } else { address }
}

// A server founds a cluster only while it has no peer. With one, it joins that even after losing its disk.
fn joining(cluster, node) {
    let settings = #{ "node-label+": [`khost/deployment=${cluster.name}`] };
    if !node.taints.is_empty() { settings["node-taint+"] = node.taints; }
    if node.role == "agent" {
        settings.server = join_url(cluster, cluster.registration_address ?? cluster.peers[0].address);
        settings.token = `${cluster.ca_pin}::node:${cluster.agent_password}`;
        return settings;
    }
    let peer = cluster.peers.find(|peer| peer.name != node.name);
    settings += if peer == () { cluster.distribution.founding } else { #{ server: join_url(cluster, peer.address) } };
    settings + #{ token: cluster.token, "tls-san+": cluster.api_names }
}

// Files that can change under a running service, by path.
fn read_any_time(cluster, node) {
    let files = #{};
    files[paths::joining(cluster)] = to_yaml(joining(cluster, node));
    for path in node.seen.marker?.static_pods ?? [] { files[path] = (); }
    files + static_pods(cluster, node)
}

fn static_pods(cluster, node) {
    let files = #{};
    if node.role == "server" {
        for pod in cluster.static_pods {
            let name = `${pod.metadata.get("namespace") ?? "default"}.${pod.metadata.name}`;
            files[`${paths::static_pods(cluster)}/khost-${name}.yaml`] = to_yaml(pod);
        }
    }
    files
}

private fn service_env(cluster) {
    let variables = cluster.service?.env ?? #{};
    if variables.is_empty() { return; }
    let text = "";
    for name in variables.keys() {
        let value = variables[name];
        for special in ["\\", "\"", "$", "`"] { value.replace(special, "\\" + special); }
        text += `${name}="${value}"` + "\n";
    }
    text
}

private fn unit_drop_in(cluster) {
    let service = cluster.service;
    if service == () { return; }
    let sections = #{
        Unit: #{ Requires: service.requires, Wants: service.wants, Before: service.before, After: service.after },
        Service: #{
            EnvironmentFile: [service.env_file, if !service.env.is_empty() { paths::service_env(cluster) }],
            ExecStartPre: service.exec_start_pre, CPUQuota: [service.cpu_limit], MemoryMax: [service.memory_limit],
        },
    };
    let text = "";
    for section in ["Unit", "Service"] {
        let lines = "";
        for key in sections[section].keys() {
            for value in sections[section][key].filter(|value| value != ()) { lines += `${key}=${value}` + "\n"; }
        }
        if lines != "" { text += `[${section}]` + "\n" + lines; }
    }
    if text != "" { text }
}
