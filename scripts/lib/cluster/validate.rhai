// Finds what is wrong with a cluster's parameters, before anything is changed. Each function gives a list.

import "lib/cluster/config" as config;

const SET_BY_KHOST = [
    "agent-token", "agent-token-file", "cluster-init", "cluster-reset", "cluster-reset-restore-path", "config", "data-dir",
    "datastore-endpoint", "disable-agent", "disable-apiserver", "disable-etcd", "https-listen-port", "node-ip", "node-name",
    "private-registry", "server", "token", "token-file", "with-node-id", "write-kubeconfig",
];
const LABEL_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
const LABEL_PREFIX = "([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?";
// The connections to a cloud's API, and khost's own files.
const OTHER_OPEN_FILES = 128;

fn cluster(p, spec, node_count) {
    let problems = spec.problems + version(spec) + ranges(spec, node_count) + open_files(spec, node_count)
        + registries(spec.registries);
    for role in ["server", "agent"] {
        problems += settings(spec, role, `${role}_config`, p[`${role}_config`], p.allow_unknown_config);
    }
    for name in p.packages {
        if matches(name, "^[A-Za-z0-9][-A-Za-z0-9+._:=~]*$") == () { problems.push(`packages: "${name}" is not a package name`); }
    }
    problems + host_names("tls_names", p.tls_names)
}

fn host_names(path, names) {
    names.filter(|name| matches(name, "^[A-Za-z0-9*:][-A-Za-z0-9.:]*$") == ())
        .map(|name| `${path}: "${name}" is not a host name or an address`)
}

fn server_count(path, count) {
    if count in [1, 3, 5] { [] } else { [`${path}: etcd needs an odd number of servers (1, 3 or 5), and got ${count}`] }
}

fn is_node_name(name) {
    matches(name, "^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$") != ()
}

fn labels_and_taints(path, group) {
    let key = global::LABEL_PREFIX + global::LABEL_NAME;
    let value = `(${global::LABEL_NAME})?`;
    let problems = [];
    for name in group.labels.keys() {
        if matches(name, `^${key}$`) == () || matches(group.labels[name], `^${value}$`) == () {
            problems.push(`${path}.labels: "${name}: ${group.labels[name]}" is not a valid Kubernetes label`);
        }
    }
    for taint in group.taints {
        if matches(taint, `^${key}(=${value})?:(NoSchedule|PreferNoSchedule|NoExecute)$`) == () {
            problems.push(`${path}.taints: "${taint}" is not key=value:Effect, with NoSchedule, PreferNoSchedule or NoExecute`);
        }
    }
    problems
}

// The parsed range, or () when it is not one.
fn range(text) {
    try { return cidr_parse(text); } catch { return (); }
}

// `named` maps the name of a parameter to its range.
fn separate_ranges(named) {
    let problems = [];
    let earlier = [];
    for name in named.keys() {
        let parsed = range(named[name]);
        if parsed == () || !parsed.canonical {
            problems.push(`${name}: "${named[name]}" is not a range such as 10.42.0.0/16, with its host bits zero`);
            continue;
        }
        for other in earlier {
            if cidr_overlaps(named[name], named[other]) {
                problems.push(`${name}: ${named[name]} overlaps ${other} ${named[other]}`);
            }
        }
        earlier.push(name);
    }
    problems
}

// The first range of each setting, which is the IPv4 one in a dual-stack cluster.
fn cluster_ranges(spec) {
    let first = |key| config::as_list(spec.config.server[key])[0].to_string().split(",")[0];
    #{ cluster_cidr: first.call("cluster-cidr"), service_cidr: first.call("service-cidr") }
}

private fn ranges(spec, node_count) {
    let pods = range(cluster_ranges(spec).cluster_cidr);
    if pods == () || pods.version != 4 { return []; }
    let room = if pods.prefix > 24 { 0 } else { 1 << (24 - pods.prefix) };
    if room >= node_count { [] } else { [`cluster_cidr: ${pods.cidr} has a /24 for ${room} nodes, and there are ${node_count}`] }
}

// Each node holds a connection, and a local file too while a release is uploaded to it.
private fn open_files(spec, node_count) {
    let needed = node_count * if spec.airgap == () { 1 } else { 2 } + global::OTHER_OPEN_FILES;
    let limit = open_files_limit() ?? needed;
    if limit >= needed { return []; }
    [`${node_count} nodes need ${needed} open files, and this machine allows ${limit}; raise the hard limit that "ulimit -Hn" shows`]
}

private fn version(spec) {
    let distribution = spec.distribution;
    if spec.version == () || matches(spec.version, distribution.version_pattern) != () { return []; }
    [`${distribution.name}_version: "${spec.version}" is not a release such as ${distribution.default_version}`]
}

fn settings(spec, role, parameter, given, allow_unknown) {
    let known = spec.distribution.keys;
    let problems = [];
    for written in given.keys() {
        let key = written.split("+")[0];
        let path = `${parameter}.${written}`;
        if key in global::SET_BY_KHOST {
            problems.push(`${path}: khost manages this key itself`);
        } else if key !in known[role] && key in known.server {
            problems.push(`${path}: only servers take this key, and an agent would not start; move it to server_config`);
        } else if key !in known[role] && !allow_unknown {
            let near = suggest(key, known[role]);
            let hint = if near == () { "set allow_unknown_config if it is new" } else { `did you mean "${near}"?` };
            problems.push(`${path}: ${spec.distribution.name} has no such key; ${hint}`);
        } else if config::as_list(given[written]).some(|item| type_of(item) in ["map", "array"]) {
            problems.push(`${path}: expected a plain value or a list of them, such as ["a=b"]`);
        }
    }
    problems
}

private fn registries(given) {
    let allowed = #{ mirrors: ["endpoint", "rewrite"], configs: ["auth", "tls"] };
    let problems = [];
    for section in given.keys() {
        if section !in allowed || type_of(given[section]) != "map" {
            problems.push(`registries.${section}: expected the maps "mirrors" and "configs"`);
            continue;
        }
        for host in given[section].keys() {
            let entry = given[section][host] ?? #{};
            if type_of(entry) != "map" || entry.keys().some(|key| key !in allowed[section]) {
                problems.push(`registries.${section}.${host}: expected a map with only the keys ${allowed[section]}`);
            }
        }
    }
    problems
}
