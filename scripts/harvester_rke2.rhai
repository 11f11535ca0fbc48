// An RKE2 cluster on Harvester VMs, from the values of the rke2-cluster Helm chart. Edit them and run it again to change it.

import "lib/cluster" as cluster;
import "lib/cluster/access" as access;
import "lib/cluster/backup" as backups;
import "lib/harvester/balancers" as balancers;
import "lib/harvester/layout" as layout;
import "lib/harvester/machines" as machines;
import "lib/harvester/params" as parameters;
import "lib/harvester/validate" as validate;

fn params() { parameters::params() }

fn run(p) { build(p, |spec, machines| spec); }

// Saves etcd and its token to `backup_file`.
fn backup(p) { backups::save(layout::spec(p), machines::live_servers(), p.backup_file); }

// Replaces the cluster's data with that of `backup_file`, making any VMs that are missing.
fn restore(p) {
    backups::check_file(p.backup_file);
    build(p, |spec, machines| backups::restore(spec, machines, p.backup_file));
}

// Goes on from the one server that survives, after the others and the quorum were lost.
fn recover(p) { build(p, |spec, machines| backups::recover(spec, machines)); }

fn status(p) { access::status(layout::spec(p), machines::with_live(layout::nodes(p), harvester_vms())) }

fn hosts(p) { harvester_vms().filter(|vm| vm.ssh != ()) }

fn api(p) { access::api(layout::spec(p), machines::live_servers()).cluster.api }

// `first` may work on the machines beforehand. It returns the spec to go on with, or () to stop.
private fn build(p, first) {
    let checked = step("Check parameters", || validate::check(p));
    step("Addresses and load balancers", || balancers::ensure(p, false));
    let spec = first.call(checked.spec, cluster::with_defaults(machines::describe(p, checked)));
    if spec == () { return; }

    cluster::converge(spec, machines::describe(p, checked), |live| cluster::apply_manifests(live, p, checked.manifests));
    step("Update VMs", || parallel(checked.nodes, |node| harvester_vm(node.vm)));
    machines::restart_resized(spec, checked.nodes);
    step("Wait for the VIP", || balancers::ensure(p, true));
}
