// A k3s cluster on Hetzner Cloud. Edit the parameters and run it again to scale, reconfigure or upgrade.

import "lib/cluster" as cluster;
import "lib/cluster/access" as access;
import "lib/cluster/backup" as backups;
import "lib/cluster/params" as common;
import "lib/cluster/spec" as specs;
import "lib/cluster/validate" as validate;
import "lib/hetzner/addons" as addons;
import "lib/hetzner/layout" as layout;
import "lib/hetzner/machines" as machines;
import "lib/hetzner/network" as network;
import "lib/hetzner/params" as hetzner;
import "lib/k3s" as k3s;

fn params() {
    [common::name()] + k3s::params() + hetzner::params() + common::common()
}

fn run(p) {
    let checked = step("Check parameters", || check(p));
    build(p, checked, |spec, machines| spec);
}

// Saves etcd and its token to `backup_file`.
fn backup(p) {
    backups::save(spec(p), machines::live_servers(), p.backup_file);
}

// Replaces the cluster's data with that of `backup_file`, ordering any machines that are missing.
fn restore(p) {
    let checked = step("Check parameters", || check(p));
    backups::check_file(p.backup_file);
    build(p, checked, |spec, machines| backups::restore(spec, machines, p.backup_file));
}

// Goes on from the one server that survives, after the others and the quorum were lost.
fn recover(p) {
    let checked = step("Check parameters", || check(p));
    build(p, checked, |spec, machines| backups::recover(spec, machines));
}

fn status(p) { access::status(spec(p), machines::with_live(layout::nodes(p))) }

fn hosts(p) { list_servers(#{ labels: #{ role: "server" } }) + list_servers(#{ labels: #{ role: "agent" } }) }

fn api(p) { access::api(spec(p), machines::live_servers()).cluster.api }

// `first` may work on the machines beforehand. It returns the spec to go on with, or () to stop.
private fn build(p, checked, first) {
    let site = step("Network and firewall", || network::ensure(p, checked.nodes, checked.zone, checked.caller));
    let spec = first.call(checked.spec, cluster::with_defaults(machines::describe(p, site, checked.nodes)));
    if spec == () { return; }
    let nodes = checked.nodes;
    if spec.restored { nodes = machines::after_restore(nodes, access::api(spec, machines::live_servers()).registered); }

    addons::expect_charges(p, checked.manifests);
    let deploy = |live| {
        addons::apply(live, p, site.network);
        cluster::apply_manifests(live, p, checked.manifests);
    };
    let with_stand_in = machines::with_stand_in(p, nodes);
    if with_stand_in != () {
        cluster::converge(spec, machines::describe(p, site, with_stand_in), deploy);
    }
    cluster::converge(spec, machines::describe(p, site, nodes), deploy);
    network::remove_unused(site);
}

private fn spec(p) {
    specs::build(p, [k3s::spec(p), addons::spec(p), network::spec(p)])
}

// Reports all problems together, before anything is ordered.
private fn check(p) {
    let spec = spec(p);
    let nodes = layout::nodes(p);
    let manifests = specs::read_objects(p, "manifests");
    let problems = validate::cluster(p, spec, nodes.len()) + layout::problems(p, spec, nodes) + manifests.problems;
    try {
        spec.ssh_keys = read_public_keys(p.ssh_keys);
    } catch (error) {
        problems.push(`ssh_keys: ${error.message}`);
    }
    let is_sound = problems.is_empty();
    let asked = parallel([|| layout::check_catalogue(p, is_sound), || if is_sound { network::find_caller(p) }], |ask| ask.call());
    let catalogue = asked[0];
    reject("parameters", problems + catalogue.problems);
    #{ spec: spec, nodes: nodes, manifests: manifests.objects, zone: catalogue.zone, caller: asked[1] }
}
