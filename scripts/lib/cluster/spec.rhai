// Turns parameters into the spec that `lib/cluster` works from.

import "lib/cluster/config" as config;

// `parts` are partial specs, from the distribution and the flow. Later ones add to earlier ones.
fn build(p, parts) {
    let spec = #{
        name: p.name,
        version: (),
        config: #{ server: #{}, agent: #{} },
        registries: p.registries,
        tls_names: p.tls_names,
        packages: p.packages,
        protect: p.protect,
        batch_size: p.batch_size,
        timeout: p.timeout,
        // Workloads in kube-system that must be available before a run succeeds.
        workloads: [],
        // Whether an outside controller has to initialise each node.
        cloud_controller: false,
        // Keys to keep authorised, or () to leave the file alone.
        ssh_keys: (),
        static_pods: [],
        service: (),
        registration_address: (),
        airgap: (),
        mirror: (),
        adopt: false,
        // The server token of a new cluster, or () to generate one.
        founding_token: (),
        // What the distribution finds wrong with its own parameters.
        problems: [],
        // Set after a restore, which alone may take nodes back to an older version.
        restored: false,
    };
    let ranges = #{ "cluster-cidr": p.cluster_cidr, "service-cidr": p.service_cidr };
    let own = #{ server: ranges + snapshot_config(p), agent: #{} };
    for part in parts + [#{ config: own }, #{ config: #{ server: p.server_config, agent: p.agent_config } }] {
        for key in part.keys() {
            switch key {
                "config" => for role in ["server", "agent"] {
                    spec.config[role] = config::combine(spec.config[role], part.config[role]);
                },
                "workloads" => spec.workloads += part.workloads,
                _ => spec[key] = part[key],
            }
        }
    }
    let dns = spec.distribution.dns;
    if !config::disables(spec, dns.component) {
        spec.workloads.push(#{ kind: "Deployment", name: dns.deployment });
    }
    mark_credentials(spec);
    spec
}

private fn snapshot_config(p) {
    let wanted = #{ "etcd-snapshot-schedule-cron": p.snapshots.schedule, "etcd-snapshot-retention": p.snapshots.retention };
    let s3 = p.snapshots.s3;
    if s3 != () {
        wanted += #{
            "etcd-s3": true, "etcd-s3-endpoint": s3.endpoint, "etcd-s3-bucket": s3.bucket, "etcd-s3-region": s3.region,
            "etcd-s3-folder": s3.folder ?? p.name, "etcd-s3-access-key": s3.access_key, "etcd-s3-secret-key": s3.secret_key,
        };
    }
    wanted
}

private fn mark_credentials(spec) {
    for settings in spec.config.values() {
        for key in settings.keys() {
            if matches(key, "(access-key|secret-key|session-token|vpn-auth)$") != () { mark_secret(settings[key]); }
        }
    }
    let configs = spec.registries.get("configs");
    if type_of(configs) != "map" { return; }
    for entry in configs.values() {
        let auth = if type_of(entry) == "map" { entry.get("auth") };
        if type_of(auth) == "map" { mark_secret(auth + #{ username: () }); }
    }
}

// Reads manifests, adding what is wrong with them to the problems rather than raising.
fn read_objects(p, key) {
    try {
        return #{ objects: read_manifests(p[key], #{ values: #{ name: p.name } + p.manifest_values }), problems: [] };
    } catch (error) {
        return #{ objects: [], problems: [`${key}: ${error.message}`] };
    }
}

// Servers are kept free of ordinary pods, unless there is nowhere else for those to run.
fn server_taints(has_agents) {
    if has_agents { ["node-role.kubernetes.io/control-plane:NoSchedule"] } else { [] }
}
