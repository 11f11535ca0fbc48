// The actions of a flow on existing hosts. `distribution` is the partial spec of k3s or RKE2.

import "lib/cluster" as cluster;
import "lib/cluster/access" as access;
import "lib/cluster/backup" as backups;
import "lib/cluster/guards" as guards;
import "lib/cluster/machine" as machine;
import "lib/cluster/members" as members;
import "lib/cluster/spec" as specs;
import "lib/cluster/survey" as survey;
import "lib/cluster/validate" as validate;
import "lib/hosts/machines" as machines;
import "lib/hosts/params" as parameters;

fn params() { parameters::params() }

fn run(p, distribution) { build(p, distribution, |spec, machines| spec); }

fn restore(p, distribution) {
    backups::check_file(p.backup_file);
    build(p, distribution, |spec, machines| backups::restore(spec, machines, p.backup_file));
}

fn recover(p, distribution) { build(p, distribution, |spec, machines| backups::recover(spec, machines)); }

fn backup(p, distribution) { backups::save(spec(p, distribution), servers(p), p.backup_file); }

fn status(p, distribution) { access::status(spec(p, distribution), machines::nodes(p, false)) }

fn api(p, distribution) { access::api(spec(p, distribution), servers(p)).cluster.api }

fn reachable(p) { machines::nodes(p, false).filter(|node| node.ssh != ()) }

private fn servers(p) { reachable(p + #{ agents: [] }) }

private fn spec(p, distribution) {
    for name in p.service.env.keys() {
        if matches(name, "(?i)token|secret|pass|key") != () { mark_secret(p.service.env[name]); }
    }
    specs::build(p, [distribution, #{
        service: p.service, registration_address: p.registration_address, airgap: p.airgap, mirror: p.mirror, adopt: p.adopt,
    }])
}

// `first` may work on the machines beforehand. It returns the spec to go on with, or () to stop.
private fn build(p, distribution, first) {
    let checked = step("Check parameters", || check(p, spec(p, distribution)));
    let hosts = machines::describe(p, step("Reach hosts", || machines::nodes(p, true)));
    let spec = first.call(checked.spec, cluster::with_defaults(hosts));
    if spec != () { cluster::converge(spec, hosts, |live| cluster::apply_manifests(live, p, checked.manifests)); }
}

private fn check(p, spec) {
    let entries = machines::entries(p);
    let manifests = specs::read_objects(p, "manifests");
    let pods = specs::read_objects(p, "static_pods");
    let problems = validate::server_count("servers", p.servers.len()) + validate::cluster(p, spec, entries.len())
        + validate::separate_ranges(validate::cluster_ranges(spec)) + service_problems(p.service) + manifests.problems + pods.problems
        + pods.objects.filter(|pod| pod.kind != "Pod").map(|pod| `static_pods: ${pod.metadata.name} is a ${pod.kind}, not a Pod`);
    if p.registration_address != () { problems += validate::host_names("registration_address", [p.registration_address]); }
    for entry in entries {
        problems += validate::labels_and_taints(entry.path, entry);
        problems += validate::settings(spec, entry.role, `${entry.path}.config`, entry.config, p.allow_unknown_config);
    }
    reject("parameters", problems);
    #{ spec: spec + #{ static_pods: pods.objects }, manifests: manifests.objects }
}

// Each value becomes one line of a unit file.
private fn service_problems(service) {
    let problems = [];
    for key in service.keys() {
        if matches(to_json(service[key]), `(^|[^\\])(\\\\)*\\[nr]`) != () { problems.push(`service.${key}: it cannot hold a line break`); }
    }
    problems + service.env.keys().filter(|name| matches(name, "^[A-Za-z_][A-Za-z0-9_]*$") == ())
        .map(|name| `service.env: "${name}" cannot name a variable`)
}

// Uninstalls from every host that answers, agents first. Hosts that do not are named at the end.
fn uninstall(p, distribution) {
    let live = survey::blank_cluster(spec(p, distribution));
    let nodes = machines::nodes(p, false);
    let installed = parallel(nodes.filter(|node| node.ssh != ()), |node| machine::inspect(live, node))
        .filter(|node| node.seen.installed);

    let foreign = installed.filter(|node| guards::is_foreign(live, node));
    if !foreign.is_empty() && !p.adopt {
        guards::refuse(`this deployment did not install what is on ${guards::names(foreign)}`,
            "nothing was removed; take those hosts out of the parameters, or set `adopt: true`");
    }
    let guarded = installed.filter(|node| node.seen.marker?.protect == true);
    if !guarded.is_empty() {
        guards::refuse(`protected from deletion: ${guards::names(guarded)}`, "nothing was removed; run with `protect: false` first");
    }
    confirm(installed.map(|node| #{ action: "delete", kind: "node", name: node.name, detail: "uninstalled, with its data" }));
    members::lease(installed);
    for role in ["agent", "server"] {
        parallel(installed.filter(|node| node.seen.role == role), |node| machine::uninstall(live, node));
    }
    let silent = nodes.filter(|node| node.ssh == ());
    if !silent.is_empty() {
        fail(`not uninstalled, since they do not answer: ${guards::names(silent)}`, #{ remedy: "run this again when they do" });
    }
}
