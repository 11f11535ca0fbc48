// What the machines say of themselves. A cluster is the spec and the machines in one map, with `seen` on each node.

const BLANK = #{ state: "absent", has_data: false };

fn refuse(problem, remedy) { fail(problem, #{ remedy: remedy, refusal: true }) }

// What the Talos primitives take.
fn target(cluster, node) { #{ name: node.name, address: node.public_address, secrets: cluster.secrets } }

// The Kubernetes API on one control plane.
fn api_of(cluster, node) {
    let endpoint = `https://${node.public_address}:6443`;
    let text = cluster.kubeconfig;
    text.replace("https://endpoint", endpoint);
    #{ kubeconfig_text: text }
}

fn machines(cluster) { cluster.nodes + cluster.surplus }

// The control planes that have etcd's data, the declared ones first.
fn holders(cluster) { machines(cluster).filter(|node| node.role == "controlplane" && node.seen.has_data) }

fn is_blank(node) { node.seen.state in ["absent", "maintenance"] }

private fn is_unknown(node) { node.seen.state in ["unreachable", "starting"] }

fn updated(cluster, nodes) {
    let by_name = #{};
    for node in nodes { by_name[node.name] = node; }
    let newest = |node| by_name.get(node.name) ?? node;
    cluster + #{ nodes: cluster.nodes.map(newest), surplus: cluster.surplus.map(newest) }
}

// The node with its status, and with its config if it has one.
fn look(cluster, node, timeout) {
    if !node.exists { return node + #{ seen: global::BLANK, config: () }; }
    if !node.running { return node + #{ seen: #{ state: "unreachable", reason: "it is off", has_data: false }, config: () }; }
    let target = target(cluster, node);
    let seen = talos_status(target, #{ timeout: timeout });
    node + #{ seen: seen, config: if seen.state == "configured" { talos_live_config(target) } }
}

private fn glance(spec, machines) {
    let cluster = spec + machines + #{
        planning: deployment().planning, api: (), hidden: (), cloud_controller: true,
        kubeconfig: talos_kubeconfig(#{ secrets: spec.secrets, name: spec.name, endpoint: "https://endpoint" }),
    };
    updated(cluster, parallel(machines(cluster), |node| look(cluster, node, 0)))
}

// For an action that changes no machine.
fn existing(spec, machines) {
    let planes = |node| node.role == "controlplane";
    let cluster = glance(spec, #{ nodes: machines.nodes.filter(planes), surplus: machines.surplus.filter(planes) });
    if holders(cluster).is_empty() {
        fail(`no control plane of ${spec.name} answers with the cluster's data`, #{ remedy: "run the flow, which says what is wrong" });
    }
    cluster
}

// Starts these machines if they are declared and off, and waits until each has said what it holds.
private fn await_known(cluster, nodes) {
    let declared = cluster.nodes.map(|node| node.name);
    parallel(nodes.filter(|node| is_unknown(node)), |node| {
        if cluster.planning { return node; }
        let provide = cluster.provide;
        let started = if !node.running && node.name in declared { provide.call(node) + #{ running: true } } else { node };
        let known = look(cluster, started, cluster.timeout);
        if is_unknown(known) {
            fail(`gave up after ${cluster.timeout} s waiting for the Talos API on ${node.name}: ${known.seen.reason ?? "it is starting"}`, #{
                remedy: "check that its firewall admits you to port 50000; if the server is beyond repair, delete it and run again",
            });
        }
        known
    })
}

// Unreachable never means empty: with no data in sight, every control plane has to answer. `hidden` names a
// machine that a plan cannot wait for.
fn take(spec, machines) {
    let cluster = glance(spec, machines);
    let planes = |cluster| machines(cluster).filter(|node| node.role == "controlplane");
    if holders(cluster).is_empty() { cluster = updated(cluster, await_known(cluster, planes.call(cluster))); }
    // With no control plane, a worker has nobody to get its certificate from.
    let needed = if holders(cluster).is_empty() { planes.call(cluster) } else { cluster.nodes.filter(|node| node.replace == ()) };
    cluster = updated(cluster, await_known(cluster, needed));

    let foreign = cluster.nodes.find(|node| node.seen.state == "foreign");
    foreign = foreign ?? planes.call(cluster).find(|node| node.seen.state == "foreign" && holders(cluster).is_empty());
    if foreign != () {
        refuse(`${foreign.name} has a config, and not this cluster's certificate: ${foreign.seen.reason}`,
            "import the secrets bundle that it was configured with, or delete the server");
    }
    cluster + #{ hidden: if cluster.planning { needed.find(|node| is_unknown(node))?.name } }
}

// With `api`, and with `lead`: the control plane that serves it.
fn with_api(cluster) {
    let holders = holders(cluster);
    let serving = || {
        let answers = parallel(holders, |node| kubectl_ready(api_of(cluster, node)));
        let index = answers.index_of(|answer| answer.ready);
        if index < 0 { fail(`${holders[0].name}: ${answers[0].reason}`); }
        holders[index]
    };
    try {
        return led_by(cluster, wait_until("the Kubernetes API", serving, #{ timeout: cluster.timeout }));
    } catch (error) {
        fail(error.message, #{ remedy: "if most control planes are lost, etcd has no quorum: run the `restore` action with a backup" });
    }
}

fn led_by(cluster, node) { cluster + #{ lead: target(cluster, node), api: api_of(cluster, node) } }

// Waits until etcd and the API server are healthy on each of these control planes.
fn await_healthy(cluster, planes) {
    if cluster.planning { return; }
    parallel(planes, |node| {
        talos_wait(target(cluster, node), #{ services: ["etcd"], timeout: cluster.timeout });
        let status = kubectl_ready(api_of(cluster, node), #{ timeout: cluster.timeout });
        if !status.ready { fail(`gave up after ${cluster.timeout} s waiting for the API on ${node.name}: ${status.reason}`); }
    });
}
