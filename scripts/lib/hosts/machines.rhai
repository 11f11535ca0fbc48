// Existing hosts as the machines that `lib/cluster` works on.

import "lib/cluster/spec" as specs;
import "lib/cluster/validate" as validate;

const LOGIN_KEYS = ["user", "port", "key", "passphrase", "jump", "sudo_password"];

// Every host as a map, with its role and the path of its parameters.
fn entries(p) {
    let entries = [];
    for group in [#{ key: "servers", role: "server" }, #{ key: "agents", role: "agent" }] {
        for (given, index) in p[group.key] {
            let entry = if type_of(given) == "map" { given } else { #{ host: given } };
            let blank = #{ name: (), node_ip: (), api_address: (), config: #{}, labels: #{}, taints: [] };
            entries.push(blank + entry + #{ role: group.role, path: `${group.key}[${index}]` });
        }
    }
    entries
}

private fn login(p, entry) {
    let parts = matches(entry.host, `^(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?$`) ?? ["", "", entry.host, "", ""];
    let written = #{ user: parts[1], port: parts[4] };
    let ssh = #{ address: parts[2] + parts[3] };
    for key in global::LOGIN_KEYS {
        let value = if (written.get(key) ?? "") != "" { written[key] } else { entry.get(key) ?? p.ssh[key] };
        if value != () { ssh[key] = value; }
    }
    ssh
}

// Logs in to every host, since names and addresses come from the hosts themselves. All failures are reported together.
// With `must_answer` false, a host that is down is kept, without `ssh`.
fn nodes(p, must_answer) {
    let taints = specs::server_taints(!p.agents.is_empty());
    let logins = entries(p).map(|entry| entry + #{ ssh: login(p, entry) });
    let nodes = parallel(logins, |entry| {
        let node = #{
            name: entry.name, role: entry.role, path: entry.path, ssh: entry.ssh, config: entry.config, labels: entry.labels,
            taints: entry.taints + if entry.role == "server" { taints } else { [] }, exists: true,
            // Kept on the Node, so that the host can be cleaned once it is out of the parameters. It holds no secret.
            recorded_host: #{ address: entry.ssh.address, user: entry.ssh.get("user"), port: entry.ssh.get("port"), jump: entry.ssh.get("jump") },
        };
        try {
            return node + addresses(entry, ssh_facts(entry.ssh));
        } catch (error) {
            if must_answer || error.kind != "unreachable" { throw error; }
            warn(error.message);
            return node + #{ name: entry.name ?? entry.ssh.address, ssh: (), address: (), public_address: () };
        }
    });
    reject("hosts", clashes(nodes.filter(|node| node.ssh != ())));
    nodes
}

private fn addresses(entry, facts) {
    let holder = |address| facts.interfaces.find(|interface| interface.addresses.some(|own| own.split("/")[0] == address));
    let reached = ssh_resolve(entry.ssh).address;
    let address = entry.node_ip ?? if holder.call(reached) != () { reached } else { facts.default_address };
    if holder.call(address) == () {
        fail(`${entry.path}: no interface of ${entry.host} has the address ${address ?? "of a default route"}`, #{ remedy: "set its node_ip" });
    }
    #{
        name: entry.name ?? facts.hostname.to_lower(), address: address, interface: holder.call(address).name,
        public_address: entry.api_address ?? reached,
    }
}

private fn clashes(nodes) {
    let problems = [];
    let first_with = #{};
    for node in nodes {
        if !validate::is_node_name(node.name) { problems.push(`${node.path}: "${node.name}" cannot name a node; give it a name`); }
        for mark in [`name ${node.name}`, `address ${node.address}`] {
            if mark in first_with { problems.push(`${node.path}: it has the ${mark}, as ${first_with[mark]} has`); }
            first_with[mark] = node.path;
        }
    }
    problems
}

fn describe(p, nodes) {
    let common = #{ ssh: p.ssh };
    let addresses = nodes.map(|node| node.recorded_host.address);
    #{
        nodes: nodes,
        recall: |node, host| {
            // A host that is still declared, under another name, must not be cleaned as its former self.
            if host == () || host.address in addresses { return node + #{ exists: true }; }
            node + #{ exists: true, ssh: login(common, host + #{ host: host.address }) }
        },
    }
}
