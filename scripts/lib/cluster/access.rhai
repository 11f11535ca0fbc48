// The way in: the kubeconfig, and the state of the nodes.

import "lib/cluster/config" as config;
import "lib/cluster/survey" as survey;

// The load balancer if there is one, then a context for each server, so that losing one does not lock the user out.
fn save_kubeconfig(found) {
    let cluster = found.cluster;
    let endpoint = |name, address| #{ name: name, url: `https://${config::url_host(address)}:6443` };
    let endpoints = [];
    let shared_address = cluster.endpoint ?? cluster.registration_address;
    if shared_address != () && is_known(shared_address) { endpoints.push(endpoint.call(cluster.name, shared_address)); }
    for node in survey::holders(found.nodes + found.surplus).filter(|node| node.get("public_address") != ()) {
        let name = if node.name.starts_with(`${cluster.name}-`) { node.name } else { `${cluster.name}-${node.name}` };
        endpoints.push(endpoint.call(name, node.public_address));
    }
    if endpoints.is_empty() { return; }
    keep_tokens(cluster);
    state_file("kubeconfig", kubeconfig_for(cluster.kubeconfig, #{ name: cluster.name, endpoints: endpoints }))
}

// A snapshot is useless without the tokens, so those of a cluster with snapshots in S3 outlive it.
fn keep_tokens(cluster) {
    let needed_for = if cluster.config.server.get("etcd-s3") == true { "the snapshots in S3" };
    keep_secret("server-token", survey::parse_token(cluster.token)?.password ?? cluster.token, #{ needed_for: needed_for });
    keep_secret("agent-token", cluster.agent_password);
}

fn announce(found) {
    let path = save_kubeconfig(found);
    if path == () { return; }
    output("kubeconfig", path);
    next_step(`export KUBECONFIG=${shell_quote([path])}`);
    next_step("kubectl get nodes");
}

// The API of a cluster that exists, through the first of these servers that serves it.
fn api(spec, servers) {
    let found = survey::take(spec, #{
        nodes: [], surplus: servers, provide: |node| node, recall: |node, host| node, endpoint: || (),
    });
    if found.cluster.api == () {
        fail(`no server of ${spec.name} serves the API`, #{ remedy: "run the flow, which starts the servers or says what is wrong" });
    }
    found
}

// Prints a line for each node, and returns the same as data.
fn status(spec, nodes) {
    let found = api(spec, nodes.filter(|node| node.role == "server" && node.ssh != ()));
    report(nodes, found.registered)
}

fn report(nodes, registered) {
    let declared = #{};
    for node in nodes { declared[node.name] = node; }
    let rows = [["NAME", "ROLE", "STATUS", "VERSION", "ADDRESS"]];
    let report = [];
    for name in (declared + registered).keys() {
        let live = registered.get(name);
        let state = if live == () { "Missing" } else if live.ready { "Ready" } else { "NotReady" };
        let role = declared.get(name)?.role ?? if live.is_member { "server" } else { "agent" };
        let address = declared.get(name)?.get("public_address");
        rows.push([name, role, state + if live?.cordoned == true { ",cordoned" } else { "" }, live?.version ?? "-", address ?? "-"]);
        report.push(#{ name: name, role: role, status: state, version: live?.version, address: address });
    }
    print_table(rows);
    let unwell = report.filter(|node| node.status != "Ready" && node.name in declared);
    if !unwell.is_empty() { warn(`${unwell.len()} of ${nodes.len()} nodes are not Ready`); }
    report
}

private fn print_table(rows) {
    let header = rows[0];
    let widths = header.map(|title, column| rows.reduce(|widest, row| max(widest, row[column].len()), 0));
    for row in rows {
        let line = "";
        for (cell, column) in row {
            cell.pad(widths[column] + 2, " ");
            line += cell;
        }
        line.trim();
        print(line);
    }
}
