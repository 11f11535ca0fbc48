// Talos images: the factory's installer, and a snapshot to make servers from.

const FACTORY = "factory.talos.dev";
// In GB, for the price in a plan.
const USUAL_SIZE = 0.5;
const BOOT_TIMEOUT = 300;
const WRITE_TIMEOUT = 1800;
// Writing sparsely is safe only on a disk that has been discarded.
const WRITE_DISK = `blkdiscard --force /dev/sda; curl -fsSL --connect-timeout 30 "$1" | xz -cd | dd of=/dev/sda bs=4M conv=sparse; sync`;

fn installer(version, extensions) { `${global::FACTORY}/hcloud-installer/${talos_schematic(extensions)}:${version}` }

// A label holds only part of an id.
private fn labels(version, extensions) {
    #{ os: "talos", talos_version: version, talos_schematic_id: talos_schematic(extensions).sub_string(0, 32) }
}

// Keeps the deployment's snapshots of this image in the monthly cost and out of the surplus.
fn keep(version, extensions) { find_snapshots(#{ labels: labels(version, extensions) }) }

// The id of a snapshot, which is built unless the project has one.
// `order` has the cluster's name, version, extensions, arch, location, and the source_ips that may reach the builder.
fn ensure(order) {
    let builder = `${order.name}-image-${order.arch}`;
    let wanted = labels(order.version, order.extensions);
    let snapshot = #{
        name: `${order.name}-talos-${order.version}-${wanted.talos_schematic_id.sub_string(0, 8)}-${order.arch}`,
        server: builder, labels: wanted + #{ cluster: order.name }, expected_size: global::USUAL_SIZE,
    };
    let found = keep(order.version, order.extensions).filter(|found| found.arch == order.arch);
    let image = found.find(|found| found.status == "available");
    // One that a killed run began only has to be waited for.
    if image == () && (deployment().planning || found.some(|found| found.name == snapshot.name)) { image = create_snapshot(snapshot); }
    clean_up(builder);
    if image != () { return `${image.id}`; }

    try {
        image = step(`Build the ${order.arch} image`, || build(order, snapshot));
    } catch (error) {
        try { clean_up(builder); } catch (other) { warn(`server ${builder} may be left, until the next run: ${other.message}`); }
        throw error;
    }
    clean_up(builder);
    `${image.id}`
}

private fn clean_up(builder) {
    if get_server(builder) != () { delete_server(builder, #{ ask: false }); }
    if get_firewall(builder) != () { delete_firewall(builder, #{ ask: false }); }
}

// A snapshot fits no disk smaller than the one that it was taken from.
private fn builder_types(order) {
    let types = hetzner_server_types().filter(|kind| kind.arch == order.arch && kind.locations.some(|stock| stock.name == order.location));
    if types.is_empty() { fail(`${order.location} offers no ${order.arch} server to build the image on`); }
    let smallest = types.reduce(|least, kind| min(least, kind.disk), types[0].disk);
    let prices = hetzner_prices().server_types;
    let fitting = types.filter(|kind| kind.disk == smallest).map(|kind| #{ name: kind.name, price: prices.get(kind.name)?.get(order.location) ?? 0.0 });
    fitting.sort(|a, b| if a.price < b.price { -1 } else if a.price > b.price { 1 } else { 0 });
    fitting.map(|kind| kind.name)
}

// The rescue system's host key cannot be known, so a firewall admits only the operator, and it is sent no secret.
private fn build(order, snapshot) {
    let schematic = retry(|| talos_publish_schematic(order.extensions));
    let common = #{ name: snapshot.server, labels: #{ role: "image-builder", "khost/temporary": "true" } };
    let firewall = create_firewall(common + #{ rules: [#{ protocol: "tcp", port: "22", source_ips: order.source_ips }] });
    let types = builder_types(order);
    let server = create_server(common + #{
        server_type: types[0], fallback_types: types.extract(1), location: order.location, image: "ubuntu-24.04",
        firewalls: [firewall], start: false,
    });
    let rescue = rescue_server(server);
    wait_until(`the rescue system of ${server.name}`, || ssh_exec(rescue, ["true"], #{ read_only: true }), #{ timeout: global::BOOT_TIMEOUT });

    let url = `https://${global::FACTORY}/image/${schematic}/${order.version}/hcloud-${if order.arch == "arm" { "arm64" } else { "amd64" }}.raw.xz`;
    let command = ["bash", "-e", "-o", "pipefail", "-c", global::WRITE_DISK, "bash", url];
    let options = #{ timeout: global::WRITE_TIMEOUT, label: `write Talos ${order.version} to the disk` };
    retry(|| ssh_exec(rescue, command, options), #{ attempts: 5, delay: 0.25 });
    power_off_server(server);
    create_snapshot(snapshot)
}
