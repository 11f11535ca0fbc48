// What a cluster's servers stand on: network, firewalls, placement groups, and the API's load balancer.

const REMEMBERED_CALLERS = 5;
const ANYONE = ["0.0.0.0/0", "::/0"];
const ADDRESSES_PER_RULE = 100;
const ADDRESSES_PER_FIREWALL = 500;

fn spec(p) {
    #{ config: #{ server: if p.private_network { #{} } else { #{ "flannel-backend": "wireguard-native" } }, agent: #{} } }
}

// This machine's address, unless the parameters say who may connect.
fn find_caller(p) {
    if p.allowed_ips == () { `${public_ip()}/32` }
}

// Gives the names that servers are ordered with.
fn ensure(p, nodes, zone, caller) {
    let groups = #{};
    for node in nodes.filter(|node| node.placement_group != ()) { groups[node.placement_group] = true; }
    let peer_firewalls = peer_firewalls(p, nodes.len());
    let unused = find_unused(p, groups);
    refuse_switch(p);
    let callers = operators(p, caller);
    parallel([
        || create_firewall(#{ name: p.name, rules: rules(p, callers.addresses) }),
        || if p.private_network {
            create_network(#{ name: p.name, ip_range: p.network_cidr, subnets: [#{ ip_range: p.network_cidr, zone: zone }], protect: p.protect })
        },
        || parallel(groups.keys(), |name| create_placement_group(#{ name: name })),
        || admit_peers(peer_firewalls),
    ], |task| task.call());
    #{
        network: if p.private_network { p.name },
        firewalls: [p.name] + peer_firewalls,
        peer_firewalls: peer_firewalls,
        unused: unused,
        // A plan does not open the firewall, so from a new address it cannot look at the nodes.
        shut_out: callers.is_new && deployment().planning,
    }
}

private fn refuse_switch(p) {
    let server = list_servers().find(|server| server.status == "running" && (server.private_ip != ()) != p.private_network);
    if server != () && (get_network(p.name) != ()) != p.private_network {
        fail(`private_network cannot change on a live cluster: ${server.name} would lose its address`, #{
            refusal: true, remedy: "make a new cluster, and restore a backup there",
        });
    }
}

// With no list given, the caller joins the last few, so that colleagues do not lock each other out.
private fn operators(p, caller) {
    if p.allowed_ips != () { return #{ addresses: p.allowed_ips.map(|source| cidr_parse(source).cidr), is_new: false }; }
    let firewall = get_firewall(p.name);
    let rule = firewall?.rules?.find(|rule| rule.get("description") == "SSH from recent callers");
    let earlier = rule?.source_ips ?? [];
    if caller in earlier { return #{ addresses: earlier, is_new: false }; }
    #{ addresses: [caller] + earlier.extract(0, global::REMEMBERED_CALLERS - 1), is_new: firewall != () }
}

// Hetzner does not filter a private network, so the nodes need no rules for each other there.
private fn rules(p, operators) {
    let who = if p.allowed_ips == () { "recent callers" } else { "allowed_ips" };
    let rules = [
        #{ protocol: "tcp", port: "22", source_ips: operators, description: `SSH from ${who}` },
        #{ protocol: "tcp", port: "6443", source_ips: operators, description: `Kubernetes API from ${who}` },
        #{ protocol: "icmp", source_ips: global::ANYONE, description: "Ping and path MTU discovery" },
    ];
    if !p.private_network {
        rules.push(#{ protocol: "udp", port: "51820", source_ips: global::ANYONE, description: "WireGuard, which authenticates its peers" });
    }
    rules + p.firewall_rules.map(|rule| rule + #{ source_ips: rule.source_ips.map(|source| cidr_parse(source).cidr) })
}

private fn peer_firewalls(p, node_count) {
    if p.private_network { return []; }
    // Machines that are about to leave still need their place, as does the API's load balancer.
    let addresses = max(node_count, list_servers().len()) + 2;
    // One that a smaller cluster no longer needs is still attached, so it is kept, and emptied.
    let existing = list_firewalls().filter(|firewall| firewall.name.starts_with(`${p.name}-peers-`)).len();
    let names = [];
    for index in 0..max(existing, (addresses - 1) / global::ADDRESSES_PER_FIREWALL + 1) { names.push(`${p.name}-peers-${index + 1}`); }
    names
}

// Without a private network, etcd, the API and the kubelets are open to the cluster's own addresses and no others.
fn admit_peers(firewalls) {
    if firewalls.is_empty() { return; }
    let addresses = (list_servers() + list_load_balancers()).filter(|peer| peer.ipv4 != ()).map(|peer| `${peer.ipv4}/32`);
    addresses.sort();
    let specs = [];
    for name in firewalls {
        let share = addresses.drain(0, global::ADDRESSES_PER_FIREWALL);
        let rules = [];
        while !share.is_empty() {
            rules.push(#{ protocol: "tcp", port: "1024-65535", source_ips: share.drain(0, global::ADDRESSES_PER_RULE), description: "Cluster peers" });
        }
        specs.push(#{ name: name, rules: rules });
    }
    parallel(specs, |spec| create_firewall(spec));
}

// The address of the API's load balancer, or () when there is to be none.
fn api_endpoint(p, site) {
    if !p.api_load_balancer { return; }
    create_load_balancer(#{
        name: `${p.name}-api`, load_balancer_type: "lb11", location: (p.control_plane.locations ?? p.locations)[0],
        network: site.network, services: [#{ listen_port: 6443, destination_port: 6443 }], target_labels: #{ role: "server" },
        protect: p.protect,
    }).ipv4
}

private fn find_unused(p, groups) {
    #{
        load_balancer: if !p.api_load_balancer { get_load_balancer(`${p.name}-api`)?.name },
        placement_groups: list_placement_groups().map(|group| group.name).filter(|name| name !in groups),
    }
}

// Empty placement groups hold nothing, so they go unasked. The load balancer has an address that people use.
fn remove_unused(site) {
    if site.unused.load_balancer != () { delete_load_balancer(site.unused.load_balancer); }
    parallel(site.unused.placement_groups, |name| delete_placement_group(name, #{ ask: false }));
}
