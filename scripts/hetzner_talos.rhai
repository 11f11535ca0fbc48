// A Talos cluster on Hetzner Cloud. It takes the variables of terraform-hcloud-talos, and so a .tfvars file as it is.

import "lib/talos/addons" as addons;
import "lib/talos/cluster" as cluster;
import "lib/talos/layout" as layout;
import "lib/talos/machines" as machines;
import "lib/talos/outputs" as outputs;
import "lib/talos/params" as parameters;
import "lib/talos/site" as site;
import "lib/talos/validate" as validate;

fn params() { parameters::all() }

fn run(p) {
    let plan = step("Check parameters", || validate::check(p));
    build(p, plan, (), |spec, machines, deploy| cluster::converge(spec, machines, deploy));
}

// Saves etcd and the secrets bundle to `backup_file`.
fn backup(p) {
    let live = as_it_is(p);
    cluster::backup(live.spec, live.machines, p.backup_file);
}

// Replaces the cluster's data with that of `backup_file`, ordering any machines that are missing.
fn restore(p) {
    let plan = step("Check parameters", || validate::check(p));
    let file = p.backup_file;
    build(p, plan, cluster::backup_secrets(file), |spec, machines, deploy| cluster::restore(spec, machines, deploy, file));
}

fn status(p) {
    let live = as_it_is(p);
    cluster::status(live.spec, live.machines)
}

// Talos has no SSH.
fn hosts(p) { [] }

fn api(p) {
    let live = as_it_is(p);
    cluster::api(live.spec, live.machines)
}

// `converge` takes the machines from whatever state they are in to a cluster.
private fn build(p, plan, restored_secrets, converge) {
    site::confirm_removals(plan);
    let ground = step("Secrets, images, network and addresses", || site::ensure(p, plan, restored_secrets));
    let described = machines::describe(p, plan, ground);
    if ground.shut_out {
        parallel(described.nodes, described.provide);
        deferred("look at the nodes, once the firewall admits this machine's address");
        return;
    }
    let spec = machines::spec(p, plan, ground.secrets);
    let built = converge.call(spec, described, |api| addons::apply(p, plan, ground, api));
    addons::keep_taints(plan, built.api);
    // A plan that could not look into the cluster has not removed what these steps follow.
    if built.api != () || !deployment().planning { site::settle(p, plan); }
    outputs::write(p, plan, ground, built.nodes, described.config);
}

private fn as_it_is(p) {
    let plan = layout::plan(p, layout::survey(p));
    if plan.fingerprint == () { fail(`cluster ${p.cluster_name} has no servers`, #{ remedy: "run the flow first" }); }
    let secrets = site::secrets(p, plan, ());
    #{ spec: machines::spec(p, plan, secrets), machines: machines::live(plan) }
}
