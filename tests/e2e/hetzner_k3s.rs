//! Creating and destroying a k3s cluster on Hetzner.

use std::os::unix::fs::PermissionsExt;

use khost_sim::Options;
use khost_sim::hetzner::{Kind, ProjectId};
use serde_json::{Value, json};

use crate::support::{Outcome, Site};

pub async fn run(site: &Site, params: &str) -> Outcome {
    site.flow("run", "hetzner_k3s.rhai", params, "--yes").await
}

pub async fn plan(site: &Site, params: &str) -> Outcome {
    site.untouched(site.flow("plan", "hetzner_k3s.rhai", params, "--detailed-exitcode")).await
}

pub async fn destroy(site: &Site, params: &str) -> Outcome {
    site.flow("destroy", "hetzner_k3s.rhai", params, "--yes").await
}

pub fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, namespace: default}}\n")
}

pub fn taint_keys(site: &Site, node: &str) -> Vec<String> {
    let taints = site.world().node(node)["taints"].as_array().cloned().unwrap_or_default();
    taints.iter().map(|taint| taint["key"].as_str().unwrap().to_owned()).collect()
}

pub const FULL: &str = "
name: prod
locations: [fsn1, nbg1, hel1]
allowed_ips: [198.51.100.24]
api_load_balancer: true
packages: [open-iscsi]
control_plane: {count: 3}
pools:
  arm: {count: 1, server_type: cax11, labels: {node-role.kubernetes.io/edge: 'true'}, taints: ['edge=yes:NoSchedule']}
  web: {count: 2, server_type: cx33}
server_config: {write-kubeconfig-mode: 0640, secrets-encryption: yes, disable: [metrics-server]}
agent_config: {kubelet-arg: [max-pods=200]}
registries:
  configs: {registry.example.com: {auth: {username: me, password: marker-registry-password}}}
";
const FULL_NODES: [&str; 6] =
    ["prod-arm-1", "prod-server-1", "prod-server-2", "prod-server-3", "prod-web-1", "prod-web-2"];

#[tokio::test]
async fn a_full_cluster_is_built_as_declared_and_then_left_alone() {
    let site = Site::start().await;
    let planned = plan(&site, FULL).await.exits(2);
    let built = run(&site, FULL).await.ok();
    let world = site.world();
    world.assert_healthy(&FULL_NODES, 3);
    assert_eq!(world.cluster()["most_joins_at_once"], 1);
    assert_eq!(planned.json()["monthly_cost"], built.json()["monthly_cost"]);
    assert!(
        planned.changes().iter().all(|change| built.changes().contains(change)),
        "{:?}",
        planned.changes()
    );

    let locations = ["prod-server-1", "prod-server-2", "prod-server-3"]
        .map(|name| &world.server(name)["location"]["name"]);
    assert_eq!(locations, ["fsn1", "nbg1", "hel1"]);
    assert_eq!(world.names("load_balancers"), ["prod-api"]);
    assert_eq!(world.node("prod-arm-1")["labels"]["node-role.kubernetes.io/edge"], "true");
    assert_eq!(taint_keys(&site, "prod-arm-1"), ["edge"]);
    assert_eq!(taint_keys(&site, "prod-server-1"), ["node-role.kubernetes.io/control-plane"]);
    assert!(world.has_object("Deployment/hcloud-csi-controller") && !world.has_object("Deployment/traefik"));

    let config = |node| {
        khost_host::yaml::from_str(&site.node_file(node, "/etc/rancher/k3s/config.yaml").unwrap()).unwrap()
    };
    assert_eq!(config("prod-server-2")["write-kubeconfig-mode"], "0640");
    assert_eq!(config("prod-server-2")["secrets-encryption"], true);
    assert_eq!(
        config("prod-server-2")["disable"],
        json!(["traefik", "servicelb", "local-storage", "metrics-server"])
    );
    assert_eq!(config("prod-web-1")["kubelet-arg"], json!(["cloud-provider=external", "max-pods=200"]));
    assert_eq!(config("prod-web-1")["node-ip"], world.server("prod-web-1")["private_net"][0]["ip"]);

    plan(&site, FULL).await.ok();
    assert_eq!(site.untouched(run(&site, FULL)).await.ok().changes(), [""; 0]);
    destroy(&site, FULL).await.ok();
    assert_eq!(site.world().resources(), [""; 0]);
}

#[tokio::test]
async fn every_context_of_the_kubeconfig_connects_with_verification_on() {
    let site = Site::start().await;
    let path = run(&site, FULL).await.ok().json()["outputs"]["kubeconfig"].clone();
    assert_eq!(std::fs::metadata(path.as_str().unwrap()).unwrap().permissions().mode() & 0o777, 0o600);
    let count = format!(
        "for context in from_yaml(read_file({path})).contexts {{
            print(kubectl_list(#{{ kubeconfig: {path}, context: context.name }}, \"Node\").len());
        }}"
    );
    assert_eq!(site.eval(&count).await, "6\n6\n6\n6");
}

#[tokio::test]
async fn no_secret_reaches_user_data_a_command_line_or_the_output() {
    let site = Site::start().await;
    let mut shown = plan(&site, FULL).await.text()
        + &site.flow("run", "hetzner_k3s.rhai", FULL, "--trace t.json").await.ok().text();
    shown += &site.read("t.json");
    let password = |file| {
        let token = site.node_file("prod-server-1", &format!("/var/lib/rancher/k3s/server/{file}")).unwrap();
        token.trim().rsplit(':').next().unwrap().to_owned()
    };
    let (server_token, agent_token) = (password("token"), password("agent-token"));
    let joining = site.node_file("prod-web-1", "/etc/rancher/k3s/config.yaml.d/50-khost-join.yaml").unwrap();
    assert!(joining.contains(&agent_token) && !joining.contains(&server_token));

    shown += &site.world().0.to_string();
    for secret in [&site.env["HCLOUD_TOKEN"], &server_token, &agent_token, "marker-registry-password"] {
        assert!(!shown.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn every_server_is_ordered_behind_a_firewall_that_admits_only_the_caller() {
    let site = Site::with(Options { caller_ip: "203.0.113.7".parse().ok(), ..Options::default() }).await;
    run(&site, "{}").await.ok();
    let world = site.world();
    let orders: Vec<&Value> = world
        .list("log")
        .iter()
        .filter(|entry| entry["method"] == "POST" && entry["target"] == "/servers")
        .collect();
    assert_eq!(orders.len(), 3);
    assert!(
        orders
            .iter()
            .all(|order| order["body"]["firewalls"][0]["firewall"] == world.list("firewalls")[0]["id"])
    );
    let rules = world.list("firewalls")[0]["rules"].as_array().unwrap();
    let open: Vec<Value> = rules
        .iter()
        .filter(|rule| rule["protocol"] != "icmp")
        .map(|rule| json!([rule["port"], rule["source_ips"]]))
        .collect();
    assert_eq!(open, [json!(["22", ["203.0.113.7/32"]]), json!(["6443", ["203.0.113.7/32"]])]);
}

#[tokio::test]
async fn manifests_are_applied_exactly_once_with_any_number_of_servers() {
    for count in [1, 3, 5] {
        let site = Site::start().await;
        site.write("plain.yaml", config_map("plain"));
        site.write("named.yaml.j2", config_map("'{{ name }}-{{ colour }}'"));
        let params = format!(
            "{{name: c, control_plane: {{count: {count}}}, pools: {{}}, manifest_values: {{colour: red}},
              manifests: [plain.yaml, named.yaml.j2, 'https://example.com/remote.yaml']}}"
        );
        let (built, writes) = site.writes_of(run(&site, &params)).await;
        assert_eq!(
            built
                .ok()
                .changes()
                .iter()
                .filter(|change| change.starts_with("create ConfigMap default/"))
                .count(),
            3
        );
        for name in ["plain", "c-red"] {
            assert!(site.world().has_object(&format!("ConfigMap/{name}")));
            assert_eq!(
                writes.iter().filter(|write| write.ends_with(&format!("/configmaps/{name}"))).count(),
                1
            );
        }
        assert_eq!(taint_keys(&site, "c-server-1"), [""; 0], "with no workers, servers run the pods");
    }
}

#[tokio::test]
async fn bad_input_is_named_and_creates_nothing() {
    let site = Site::start().await;
    let cases: [(&str, &[&str]); 11] = [
        (
            "{pols: {}, control_plane: {count: many}}",
            &["pols", "did you mean `pools`", "control_plane.count"],
        ),
        (
            "{control_plane: {count: 2}, pools: {w: {server_type: cx32x}}, manifests: [gone.yaml]}",
            &["odd", "cx32x", "gone.yaml"],
        ),
        ("{network_cidr: 10.0.0.0/8}", &["overlaps"]),
        ("{locations: [fsn1, ash]}", &["ash"]),
        ("{locations: [fsn1-dc14]}", &["fsn1"]),
        ("{k3s_version: '1.36', allowed_ips: [10.0.0.1/8]}", &["k3s_version", "allowed_ips"]),
        (
            "{agent_config: {tls-san: x}, server_config: {disabel: x, token: x}}",
            &["only servers", "\"disable\"", "server_config.token"],
        ),
        ("{pools: {w: {taints: [oops], labels: {a: 'b c'}}, Big_Pool: {}}}", &["oops", "b c", "Big_Pool"]),
        ("{pools: {w: {count: 120}}}", &["private_network: false"]),
        ("{cluster_cidr: 10.42.0.0/23}", &["2 nodes"]),
        ("{ssh_keys: [nowhere.pub]}", &["nowhere.pub"]),
    ];
    for (params, phrases) in cases {
        site.untouched(run(&site, params)).await.fails(phrases);
    }
}

#[tokio::test]
async fn only_the_hard_limit_on_open_files_bounds_a_cluster() {
    let site = Site::start().await;
    let under = async |limit: &str, workers: usize| -> Outcome {
        let khost = format!("ulimit {limit}; exec \"$0\" run hetzner_k3s.rhai --set pools.w.count={workers}");
        site.program("/bin/sh")
            .args(["-ec", &khost, env!("CARGO_BIN_EXE_khost")])
            .output()
            .await
            .unwrap()
            .into()
    };
    site.untouched(under("-n 200", 90)).await.fails(&["91 nodes need 219 open files", "allows 200"]);
    under("-Sn 20", 3).await.ok();
}

#[tokio::test]
async fn a_missing_or_read_only_token_is_named_and_creates_nothing() {
    let mut site = Site::start().await;
    site.operator.env.insert("HCLOUD_TOKEN".into(), site.sim.tokens(ProjectId::Main).read_only);
    run(&site, "{}").await.fails(&["read-only"]);
    site.operator.env.remove("HCLOUD_TOKEN");
    run(&site, "{}").await.fails(&["HCLOUD_TOKEN"]);
    assert_eq!(site.world().resources(), [""; 0]);
}

#[tokio::test]
async fn a_quota_is_named_half_a_cluster_can_be_planned_and_a_rerun_finishes() {
    let site = Site::with(Options { limits: [(Kind::Server, 2)].into(), ..Options::default() }).await;
    run(&site, "name: c").await.fails(&["limit", "The deployment has these now", "network c"]);
    let planned = plan(&site, "name: c").await.exits(2).changes();
    assert_eq!(planned.iter().filter(|change| change.starts_with("create server")).count(), 1);
    site.sim.configure(|options| options.limits.clear());
    run(&site, "name: c").await.ok();
    site.world().assert_healthy(&["c-server-1", "c-workers-1", "c-workers-2"], 1);
}

#[tokio::test]
async fn a_fallback_server_is_kept_once_the_first_choice_is_back() {
    let site =
        Site::with(Options { sold_out: vec![("cx33".into(), "fsn1".into())], ..Options::default() }).await;
    let params = "{name: c, pools: {w: {server_type: cx33, fallback_types: [cax21]}}}";
    run(&site, params).await.ok();
    assert_eq!(site.world().server("c-w-1")["server_type"]["name"], "cax21");
    site.sim.configure(|options| options.sold_out.clear());
    site.untouched(run(&site, params)).await.ok();
}

#[tokio::test]
async fn growing_a_pool_past_ten_overfills_no_group_and_moves_no_server() {
    let site = Site::start().await;
    run(&site, "{name: c, pools: {w: {count: 10}}}").await.ok();
    let before = site.world();
    run(&site, "{name: c, pools: {w: {count: 25}}}").await.ok();
    let after = site.world();
    let mut sizes: Vec<usize> = after
        .list("placement_groups")
        .iter()
        .map(|group| group["servers"].as_array().unwrap().len())
        .collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [1, 5, 10, 10]);
    for name in before.names("servers") {
        let place = |server: &Value| (server["id"].clone(), server["placement_group"]["id"].clone());
        assert_eq!(place(before.server(&name)), place(after.server(&name)));
    }
}

#[tokio::test]
async fn downloads_are_retried_and_constant_failure_fails_the_run() {
    let site = Site::start().await;
    site.inject("fail=404,target=*/install.sh");
    run(&site, "{name: c, pools: {}}").await.fails(&["cannot be had", "check the version"]);
    assert_eq!(site.world().names("servers"), [""; 0]);
    site.inject("drop,target=*/install.sh");
    site.inject("fail=502,target=*/sha256sum-*");
    site.inject("fail,service=web,target=*/k3s,count=all");
    run(&site, "{name: c, pools: {}}").await.fails(&["c-server-1", "k3s"]);
    site.sim.clear_faults();
    site.inject("fail,service=web,target=*/k3s,count=2");
    run(&site, "{name: c, pools: {}}").await.ok();
}

#[tokio::test]
async fn destroy_takes_what_the_controllers_ordered_but_keeps_data_even_when_no_node_answers() {
    let site = Site::start().await;
    site.write(
        "claim.yaml",
        "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: default},
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: app, namespace: default},
 spec: {containers: [{name: a, image: a}], volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}",
    );
    let params = "{name: c, traefik: true, manifests: [claim.yaml]}";
    site.write("params.yaml", params);
    site.khost("plan hetzner_k3s.rhai -f params.yaml").await.ok().says(&["load balancer lb11", "volume"]);
    run(&site, params).await.ok();
    assert_eq!((site.world().list("load_balancers").len(), site.world().list("volumes").len()), (1, 1));
    site.inject("drop,service=ssh,count=all");
    destroy(&site, params).await.ok().says(&["Kept", "a month"]);
    assert!(matches!(&site.world().resources()[..], [volume] if volume.starts_with("volumes/")));
}

#[tokio::test]
async fn without_a_private_network_only_peers_reach_the_cluster_ports() {
    let site = Site::with(Options { caller_ip: "203.0.113.7".parse().ok(), ..Options::default() }).await;
    let params = |workers| {
        format!(
            "{{name: c, private_network: false, control_plane: {{count: 3}}, pools: {{w: {{count: {workers}}}}}}}"
        )
    };
    run(&site, &params(2)).await.ok();
    run(&site, &params(1)).await.ok();
    let world = site.world();
    world.assert_healthy(&["c-server-1", "c-server-2", "c-server-3", "c-w-1"], 3);
    assert!(
        site.node_file("c-server-1", "/etc/rancher/k3s/config.yaml").unwrap().contains("wireguard-native")
    );
    let peers = world.list("firewalls").iter().find(|firewall| firewall["name"] == "c-peers-1").unwrap();
    let mut addresses: Vec<String> = world
        .list("servers")
        .iter()
        .map(|it| format!("{}/32", it["public_net"]["ipv4"]["ip"].as_str().unwrap()))
        .collect();
    addresses.sort();
    assert_eq!(peers["rules"][0]["source_ips"], json!(addresses));
    site.untouched(run(&site, &params(1))).await.ok();
    site.untouched(run(&site, &params(1).replace("false", "true")))
        .await
        .fails(&["private_network cannot change"]);
}
