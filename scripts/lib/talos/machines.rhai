// Hetzner servers as the machines that `lib/talos/cluster` works on.

import "lib/talos/config" as config;
import "lib/talos/image" as image;
import "lib/talos/site" as site;

fn spec(p, plan, secrets) {
    #{
        name: p.cluster_name, secrets: secrets, talos_version: plan.versions.talos, kubernetes_version: plan.versions.kubernetes,
        extensions: site::extensions(p), installer: image::installer(plan.versions.talos, site::extensions(p)), timeout: p.timeout,
    }
}

// For looking only.
fn live(plan) { #{ nodes: plan.nodes, surplus: plan.surplus } }

fn describe(p, plan, ground) {
    let prepared = config::prepare(p, plan, ground);
    let common = #{ secrets: ground.secrets, install_image: spec(p, plan, ground.secrets).installer };
    let fingerprint = talos_fingerprint(ground.secrets);
    live(plan) + #{
        provide: |node| provide(p, plan, ground, fingerprint, node),
        discard: |node| delete_server(node.name),
        config: |node, patches| {
            let recipe = config::recipe(prepared, node) + common;
            recipe.patches += patches;
            talos_machine_config(recipe)
        },
    }
}

// A server gets no user data, which any pod could read: it waits behind the firewall to be configured.
private fn provide(p, plan, ground, fingerprint, node) {
    let addresses = site::addresses(p, plan, node);
    let labels = #{};
    for key in node.labels.keys().filter(|key| !key.contains("hetzner.cloud/")) { labels[key] = node.labels[key]; }
    labels += site::labels(p, node.role) + #{ "talos-secrets": fingerprint };
    if node.role == "worker" { labels += #{ server_type: node.server_type, entry: node.signature }; }
    let server = create_server(#{
        name: node.name, server_type: node.server_type, location: plan.location, labels: labels, on_change: "keep",
        image: ground.images.get(plan.arches.get(node.server_type) ?? "") ?? node.image ?? "deleted", cloud_init: false,
        network: p.cluster_name, private_ip: node.address, firewalls: [p.cluster_name], placement_group: node.placement_group,
        primary_ipv4: addresses.ipv4, primary_ipv6: addresses.get("ipv6"), public_ipv6: p.enable_ipv6,
        ssh_keys: if ground.ssh_key == () { [] } else { [ground.ssh_key] },
    });
    node + #{ public_address: server.ipv4, id: server.id }
}
