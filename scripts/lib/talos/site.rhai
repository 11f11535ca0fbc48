// What the servers stand on: the secrets, images, network, firewall, addresses and placement groups.

import "lib/talos/firewall" as firewall;
import "lib/talos/image" as image;
import "lib/talos/layout" as layout;

fn labels(p, role) {
    #{ cluster: p.cluster_name } + if role == () { #{} } else { #{ role: if role == "worker" { role } else { "control-plane" } } }
}

fn extensions(p) { if p.tailscale.enabled { ["siderolabs/tailscale"] } else { [] } }

// The parameters that cannot change later, as label values.
fn fixed_settings(p) {
    let settings = #{};
    for name in ["cluster_prefix", "cluster_domain", "node_ipv4_cidr", "pod_ipv4_cidr", "service_ipv4_cidr"] {
        let value = `${p[name]}`.sub_string(0, 63);
        value.replace("/", "_");
        settings[name] = value;
    }
    // The endpoint is the issuer of service-account tokens, so another would void those that pods hold.
    settings.cluster_endpoint = if p.enable_alias_ip { "alias-ip" }
        else if p.cluster_api_host != () { `cluster-api-host-${sha256(p.cluster_api_host).sub_string(0, 8)}` }
        else if p.enable_floating_ip { "floating-ip" }
        else { "first-control-plane" };
    settings
}

// A cluster that exists trusts only the bundle that it was made with, so none is ever generated for one.
fn secrets(p, plan, restored) {
    let secrets = talos_secrets(#{ file: p.talos_secrets_file, bundle: restored, expected: plan.fingerprint });
    if secrets != () { return secrets; }
    fail(`cluster ${p.cluster_name} exists, and its secrets bundle is not on this machine`, #{
        refusal: true,
        remedy: "get secrets.yaml, the output `talos_secrets` of an earlier run, and add --set talos_secrets_file=secrets.yaml",
    });
}

// One question for all that goes.
fn confirm_removals(plan) {
    let removal = |kind, name, detail| #{ action: "delete", kind: kind, name: name, detail: detail };
    let changes = plan.surplus.map(|node| removal.call("server", node.name, "no longer declared"))
        + plan.nodes.filter(|node| node.replace != ()).map(|node| removal.call("server", node.name, `replaced: ${node.replace}`))
        + plan.surplus_addresses.map(|name| removal.call("primary_ip", name, ()));
    if !changes.is_empty() { confirm(changes); }
}

fn ensure(p, plan, restored_secrets) {
    // A new bundle takes a second, and is made meanwhile. Any other can be refused, and so comes first.
    let is_new = plan.fingerprint == () && p.talos_secrets_file == () && restored_secrets == ();
    let known = if !is_new { secrets(p, plan, restored_secrets) };
    let control_planes = plan.nodes.filter(|node| node.role == "controlplane");
    let done = parallel([
        || known ?? secrets(p, plan, ()),
        || guarded_images(p, plan),
        || network(p, plan, plan.recorded.get("kubernetes-version") ?? plan.versions.kubernetes),
        // The certificates name the control planes' addresses, so those come before any config.
        || parallel(control_planes, |node| addresses(p, plan, node)),
        || floating_address(p, plan),
        || if p.ssh_public_key != () { create_ssh_key(#{ name: `${plan.prefix}default`, public_key: p.ssh_public_key, labels: labels(p, ()) }) },
        || parallel(placement_groups(plan), |name| create_placement_group(#{ name: name, labels: labels(p, ()) })),
    ], |task| task.call());

    let public_addresses = done[3].map(|pair| pair.ipv4.ip);
    for pair in done[3].filter(|pair| "ipv6" in pair) {
        public_addresses.push(if is_known(pair.ipv6.ip) { cidr_host(pair.ipv6.ip, 1) } else { pair.ipv6.ip });
    }
    done[1] + #{
        secrets: done[0], network: done[2], public_addresses: public_addresses, floating_address: done[4], ssh_key: done[5],
        token: hetzner_token(),
    }
}

private fn guarded_images(p, plan) {
    let rules = firewall::rules(p);
    let operators = firewall::operators(rules);
    let before = firewall::operators(get_firewall(p.cluster_name)?.rules ?? []);
    let arches = #{};
    for node in plan.nodes.filter(|node| !node.exists || node.replace != ()) { arches[plan.arches[node.server_type]] = (); }
    let needed = arches.keys();
    let order = #{ name: p.cluster_name, version: plan.versions.talos, extensions: extensions(p), location: plan.location, source_ips: operators };
    let done = parallel([
        || create_firewall(#{ name: p.cluster_name, rules: rules, labels: labels(p, ()) }),
        || parallel(needed, |arch| image::ensure(order + #{ arch: arch })),
        || image::keep(order.version, order.extensions),
    ], |task| task.call());
    for (arch, index) in needed { arches[arch] = done[1][index]; }
    // A plan does not open the firewall, so from a new address it cannot look at the nodes.
    let shut_out = deployment().planning && plan.fingerprint != () && !operators.some(|source| source in before);
    #{ images: arches, shut_out: shut_out }
}

// Its labels record what later runs must know of the cluster.
private fn network(p, plan, kubernetes_version) {
    let record = fixed_settings(p) + #{ "talos-contract": `${plan.versions.contract}`, "kubernetes-version": kubernetes_version };
    create_network(#{
        name: p.cluster_name, ip_range: p.network_ipv4_cidr, subnets: [#{ ip_range: p.node_ipv4_cidr, zone: plan.zone }],
        labels: labels(p, ()) + record,
    })
}

// A node's primary IPs, by their type. They outlive its replacement.
fn addresses(p, plan, node) {
    let names = layout::address_names(p, node);
    let types = names.keys();
    let common = #{ location: plan.location, labels: labels(p, node.role) };
    let made = #{};
    for address in parallel(types, |type| create_primary_ip(common + #{ name: names[type], type: type })) { made[address.type] = address; }
    made
}

// Talos assigns it, to whichever control plane wins its election.
private fn floating_address(p, plan) {
    if !p.enable_floating_ip { return; }
    plan.given_floating_address ?? create_floating_ip(#{
        name: `${plan.prefix}control-plane-ipv4`, location: plan.location, labels: labels(p, "controlplane"),
    }).ip
}

private fn placement_groups(plan) {
    let groups = #{};
    for node in plan.nodes { groups[node.placement_group] = (); }
    groups.keys()
}

// Once the cluster is as declared.
fn settle(p, plan) {
    let wanted = placement_groups(plan);
    parallel([
        || network(p, plan, plan.versions.kubernetes),
        || parallel(plan.surplus_addresses, |name| delete_primary_ip(name)),
        || parallel(list_placement_groups().filter(|group| group.name !in wanted), |group| delete_placement_group(group, #{ ask: false })),
    ], |task| task.call());
}
