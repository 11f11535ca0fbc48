// Hetzner servers as the machines that `lib/cluster` works on.

import "lib/hetzner/layout" as layout;
import "lib/hetzner/network" as network;

// A node's addresses, from its server. One that is off cannot answer, so nobody waits for it.
private fn reach(server) {
    #{
        name: server.name, exists: true, protect: server.protect, ssh: if server.status == "running" { server.ssh },
        address: server.private_ip ?? server.ipv4, public_address: server.ipv4,
    }
}

private fn as_node(server) {
    reach(server) + #{ role: server.labels.get("role") ?? "agent" }
}

fn live_servers() {
    list_servers(#{ labels: #{ role: "server" } }).map(|server| as_node(server))
}

private fn live_by_name() {
    let live = #{};
    for server in list_servers() { live[server.name] = server; }
    live
}

// The declared nodes with what is known of their servers, and why any of those has to be replaced.
fn with_live(nodes) {
    let live = live_by_name();
    nodes.map(|node| {
        let server = live.get(node.name);
        if server == () { node + #{ exists: false, ssh: (), replace: () } } else { node + reach(server) + #{ replace: outdated(node, server) } }
    })
}

private fn outdated(node, server) {
    if node.server_type != server.requested_type && node.server_type != server.server_type {
        `${server.server_type} becomes ${node.server_type}`
    } else if server.location !in node.allowed_locations && server.requested_location !in node.allowed_locations {
        `it moves from ${server.location} to ${node.location}`
    } else if node.get("misnamed_server") == server.id {
        "its restored Node is tied to an earlier server"
    }
}

// A Node's provider id cannot change, and the server that restored the data cannot delete its own Node.
// So when that is a new server, it is replaced once the others have joined.
fn after_restore(nodes, registered) {
    let live = live_by_name();
    nodes.map(|node| {
        let id = live[node.name].id;
        let tied_to = registered.get(node.name)?.provider_id;
        if tied_to != () && tied_to != `hcloud://${id}` { node + #{ misnamed_server: id } } else { node }
    })
}

fn describe(p, site, nodes) {
    let declared = #{};
    for node in nodes { declared[node.name] = node.server_type; }
    let types = declared.values();
    for group in [p.control_plane] + p.pools.values() { types += group.fallback_types; }
    let arches = hetzner_server_types().filter(|kind| kind.name in types).map(|kind| if kind.arch == "arm" { "arm64" } else { "amd64" });
    let hidden = if site.shut_out { #{ ssh: () } } else { #{} };

    // Only what is harmless to read goes in user data, since any pod on the node can.
    let user_data = render_cloudinit(#{ packages: p.packages, ssh_authorized_keys: read_public_keys(p.ssh_keys) });
    let common = #{ image: p.image, network: site.network, firewalls: site.firewalls, user_data: user_data, on_change: "keep" };
    let protect = p.protect;
    #{
        kind: "server",
        arches: arches,
        nodes: with_live(nodes).map(|node| node + hidden),
        surplus: list_servers().filter(|server| server.name !in declared).map(|server| as_node(server) + hidden),
        provide: |node| provide(common, protect, node, site.shut_out),
        retire: #{ uninstall: false, discard: |node| delete_server(node.name) },
        endpoint: || network::api_endpoint(p, site),
        connect: || network::admit_peers(site.peer_firewalls),
    }
}

private fn provide(common, protect, node, shut_out) {
    let server = create_server(common + #{
        name: node.name, server_type: node.server_type, location: node.location, placement_group: node.placement_group,
        fallback_types: node.fallback_types, fallback_locations: node.fallback_locations,
        labels: #{ role: node.role, pool: node.pool }, protect: protect && node.role == "server",
    });
    node += reach(server) + #{ config: #{}, interface: () };
    if shut_out || node.ssh == () || !is_known(server) { return node + #{ ssh: () }; }
    if common.network != () {
        // The interface's name varies, and it can come late. Without it, traffic would take the public one.
        node.address = server.private_ip;
        node.interface = ssh_wait_interface(server, server.private_ip);
        node.config["node-external-ip"] = server.ipv4;
    }
    node
}

// A sole server cannot be replaced in place, so a second one holds the data meanwhile. Gives the nodes for that
// first pass, or () when none is needed.
fn with_stand_in(p, nodes) {
    if p.control_plane.count != 1 { return; }
    let sole = with_live([nodes[0]])[0];
    if sole.replace == () { return; }
    p.control_plane.count = 2;
    let widened = [nodes[0]] + layout::nodes(p).extract(1);
    let stand_in = widened[1].name;
    if live_servers().some(|server| server.name != sole.name && server.name != stand_in) { return; }
    if deployment().planning {
        deferred(`add ${stand_in} while ${sole.name} is replaced, then remove it`);
        return;
    }
    confirm([
        #{ action: "delete", kind: "server", name: sole.name, detail: `replaced: ${sole.replace}` },
        #{ action: "delete", kind: "server", name: stand_in, detail: "made to hold the data meanwhile" },
    ]);
    widened
}
