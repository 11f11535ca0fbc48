//! Each variable of terraform-hcloud-talos has its effect on a resource, a machine config or a chart's values.

use std::collections::BTreeSet;

use khost_host::yaml;
use serde_json::{Map, Value, json};

use crate::support::{Outcome, Site};

const BASE: &str = "{cluster_name: base, datacenter_name: fsn1, talos_version: v1.11.6, control_plane_count: 1, control_plane_server_type: cx23, worker_count: 1}";

/// A setting in `.tfvars` form, a pointer into what [`observe`] gives, and text that is there with the setting and
/// not without it.
type Effect = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
const LAYOUT: &[Effect] = &[
    (r#"cluster_name = "shop""#, "/networks/shop/labels/cluster", "shop"),
    ("cluster_prefix = true", "/servers/shop-control-plane-1/labels/role", "control-plane"),
    (r#"datacenter_name = "hel1-dc2""#, "/servers/shop-worker-1/location/name", "hel1"),
    ("control_plane_count = 3", "/servers/shop-control-plane-3/private_net/0/ip", "10.40.2.103"),
    (r#"control_plane_server_type = "cax21""#, "/servers/shop-control-plane-1/server_type/name", "cax21"),
    ("worker_count = 2", "/servers/shop-worker-2/private_net/0/ip", "10.40.2.202"),
    (r#"worker_server_type = "cx33""#, "/servers/shop-worker-1/server_type/name", "cx33"),
    (r#"worker_nodes = [{ type = "cx43", name = "db", count = 2, labels = { disk = "fast" } }]"#, "/servers/shop-db-2/labels/disk", "fast"),
    (r#"network_ipv4_cidr = "10.40.0.0/16""#, "/networks/shop/ip_range", "10.40.0.0/16"),
    (r#"node_ipv4_cidr = "10.40.2.0/24""#, "/controlplane/cluster/etcd/advertisedSubnets", "10.40.2.0/24"),
    (r#"pod_ipv4_cidr = "10.40.64.0/18""#, "/releases/hcloud-cloud-controller-manager/values/networking/clusterCIDR", "10.40.64.0/18"),
    (r#"service_ipv4_cidr = "10.96.0.0/16""#, "/worker/cluster/network/serviceSubnets", "10.96.0.0/16"),
    (r#"ssh_public_key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl""#, "/ssh_keys/shop-default/public_key", "GKJl"),
];

#[rustfmt::skip]
const CONFIG: &[Effect] = &[
    (r#"cluster_domain = "shop.internal""#, "/worker/cluster/controlPlane/endpoint", "https://kube.shop.internal:6443"),
    (r#"cluster_api_host = "k8s.example.com""#, "/controlplane/cluster/apiServer/certSANs", "k8s.example.com"),
    (r#"output_mode_config_cluster_endpoint = "private_ip""#, "/kubeconfig/clusters/0/cluster/server", "https://10.0.1.100:6443"),
    (r#"firewall_kube_api_source = ["192.0.2.6/32"]"#, "/rules/6443/source_ips", "192.0.2.6/32"),
    (r#"firewall_talos_api_source = ["192.0.2.5"]"#, "/rules/50000/source_ips", "192.0.2.5/32"),
    (r#"extra_firewall_rules = [{ direction = "in", protocol = "icmp", source_ips = ["::/0"] }, { direction = "in", protocol = "tcp", port = 443, source_ips = ["0.0.0.0/0"] }]"#, "/rules/443/source_ips", "0.0.0.0/0"),
    ("enable_floating_ip = true", "/controlplane/machine/network/interfaces/0/vip/hcloud", "apiToken"),
    ("enable_ipv6 = true", "/primary_ips/worker-1-ipv6/type", "ipv6"),
    ("enable_kube_span = true", "/worker/machine/network/kubespan/enabled", "true"),
    (r#"talos_version = "v1.12.6""#, "/documents/HostnameConfig/hostname", "control-plane-1"),
    (r#"kubernetes_version = "1.34.3""#, "/controlplane/cluster/scheduler/image", ":v1.34.3"),
    ("control_plane_allow_schedule = true", "/controlplane/cluster/allowSchedulingOnControlPlanes", "true"),
    ("kubelet_extra_args = { max-pods = 160 }", "/worker/machine/kubelet/extraArgs/max-pods", r#""160""#),
    (r#"kube_api_extra_args = { oidc-client-id = "kubectl" }"#, "/controlplane/cluster/apiServer/extraArgs", "oidc-client-id"),
    (r#"sysctls_extra_args = { "net.core.somaxconn" = 8192 }"#, "/worker/machine/sysctls/net.core.somaxconn", "8192"),
    (r#"kernel_modules_to_load = [{ name = "nbd", parameters = ["max_part=8"] }]"#, "/worker/machine/kernel/modules/0", "max_part=8"),
    (r#"talos_control_plane_extra_config_patches = ["[{op: add, path: /cluster/etcd/extraArgs/a, value: b}]"]"#, "/controlplane/cluster/etcd/extraArgs/a", "b"),
    (r#"talos_worker_extra_config_patches = ["machine: {time: {servers: [own]}}"]"#, "/worker/machine/time/servers/4", "own"),
    (r#"tailscale = { enabled = true, auth_key = "tskey-made-up" }"#, "/documents/ExtensionServiceConfig/environment", "TS_AUTHKEY=tskey-made-up"),
    (r#"registries = { mirrors = { "docker.io" = { endpoints = ["https://cache.example.com"] } } }"#, "/worker/machine/registries/mirrors/docker.io", "cache.example.com"),
    (r#"cilium_version = "1.18.5""#, "/releases/cilium/version", "1.18.5"),
    ("cilium_enable_encryption = true", "/releases/cilium/values/encryption/enabled", "true"),
    ("cilium_enable_service_monitors = true", "/objects", "ServiceMonitor/cilium-agent"),
    ("deploy_prometheus_operator_crds = true", "/releases/prometheus-operator-crds/repo", "prometheus-community"),
    (r#"hcloud_ccm_version = "1.31.0""#, "/releases/hcloud-cloud-controller-manager/version", "1.31.0"),
    ("disable_talos_coredns = true", "/controlplane/cluster/coreDNS/disabled", "true"),
    (r#"extraManifests = ["https://example.com/a.yaml"]"#, "/controlplane/cluster/extraManifests", "example.com/a.yaml"),
];

#[rustfmt::skip]
const REPLACING: &[Effect] = &[
    ("enable_alias_ip = false", "/worker/cluster/controlPlane/endpoint", "https://10.0.1.101:6443"),
    (r#"cilium_values = ["{a: 1, b: 1}", "b: 2"]"#, "/releases/cilium/values", r#"{"a":1,"b":2}"#),
];

#[rustfmt::skip]
const REFUSING: &[Effect] = &[
    ("firewall_use_current_ip = false", "/errors", "nobody could reach the Talos API"),
    ("disable_x86 = true", "/errors", "disable_x86 is set"),
    ("disable_arm = true\nworker_server_type = \"cax11\"", "/errors", "disable_arm is set"),
];

async fn run(site: &Site, settings: &str) -> Outcome {
    site.write("base.yaml", BASE);
    site.write("more.tfvars", settings);
    site.khost("run hetzner_talos -f base.yaml -f more.tfvars --json").await
}

fn keyed(items: &Value, key: &str) -> Value {
    let entry = |item: &Value| Some((item[key].as_str()?.to_owned(), item.clone()));
    items.as_array().into_iter().flatten().filter_map(entry).collect::<Map<_, _>>().into()
}

/// The world by name, with the configs that the first control plane and the first worker were given.
fn observe(site: &Site, outcome: &Outcome) -> Value {
    if outcome.status != Some(0) {
        return json!({ "errors": outcome.stderr.split_whitespace().filter(|word| *word != "│").collect::<Vec<_>>().join(" ") });
    }
    let world = site.world();
    let config = |ending: &str| {
        let node =
            world.list("talos_nodes").iter().find(|node| node["name"].as_str().unwrap().ends_with(ending));
        yaml::documents(node.unwrap()["config"].as_str().unwrap()).unwrap()
    };
    let kubeconfig =
        std::fs::read_to_string(outcome.json()["outputs"]["kubeconfig"].as_str().unwrap()).unwrap();
    let mut seen = json!({
        "controlplane": config("control-plane-1")[0], "worker": config("worker-1")[0],
        "documents": keyed(&config("control-plane-1").into(), "kind"),
        "rules": keyed(&world.list("firewalls")[0]["rules"], "port"),
        "releases": keyed(&world.cluster()["helm_releases"], "name"), "objects": world.cluster()["objects"],
        "kubeconfig": yaml::from_str(&kubeconfig).unwrap(),
    });
    for kind in ["servers", "networks", "ssh_keys", "primary_ips"] {
        seen[kind] = keyed(&world.0[kind], "name");
    }
    seen
}

async fn outcome_of(effects: &[Effect]) -> Value {
    let site = Site::start().await;
    let settings: Vec<&str> = effects.iter().map(|(setting, ..)| *setting).collect();
    observe(&site, &run(&site, &settings.join("\n")).await)
}

#[tokio::test]
async fn each_variable_has_an_effect_that_is_absent_without_it() {
    let groups = [&[][..], LAYOUT, CONFIG, REPLACING, REFUSING];
    let seen = futures::future::join_all(groups.map(outcome_of)).await;
    assert_eq!(seen[0]["errors"], Value::Null);
    for (effects, with) in groups.iter().zip(&seen) {
        for (setting, pointer, expected) in *effects {
            let shows =
                |seen: &Value| seen.pointer(pointer).is_some_and(|it| it.to_string().contains(expected));
            assert!(shows(with), "{setting}: {pointer} is {:?}; {}", with.pointer(pointer), with["errors"]);
            assert!(!shows(&seen[0]), "{setting}: that is so without it too");
        }
    }
    let named = groups.concat().into_iter().map(|(setting, ..)| setting.split(' ').next().unwrap());
    let in_the_next_test = ["hcloud_token", "floating_ip"];
    assert_eq!(named.chain(in_the_next_test).collect::<BTreeSet<_>>().len(), 47);
}

#[tokio::test]
async fn the_token_in_the_file_is_the_credential_and_a_floating_ip_of_ones_own_is_used_and_kept() {
    let mut site = Site::start().await;
    let own = site.eval(r#"print(to_json(create_floating_ip(#{ name: "own", location: "fsn1" })))"#).await;
    let own: Value = serde_json::from_str(&own).unwrap();
    let token = site.operator.env.remove("HCLOUD_TOKEN").unwrap();
    run(&site, "").await.fails(&["HCLOUD_TOKEN is not set"]);

    let settings = |id: &Value| {
        format!("hcloud_token = \"{token}\"\nenable_floating_ip = true\nfloating_ip = {{ id = {id} }}")
    };
    site.untouched(run(&site, &settings(&json!(1)))).await.fails(&["no floating IPv4 address with the id 1"]);
    let built = run(&site, &settings(&own["id"])).await.ok();
    assert!(!built.text().contains(&token));
    let shared = &observe(&site, &built)["controlplane"]["machine"]["network"]["interfaces"][0]["vip"];
    assert_eq!(*shared, json!({ "ip": own["ip"], "hcloud": { "apiToken": token } }));

    site.khost("destroy hetzner_talos -f base.yaml -f more.tfvars --yes").await.ok();
    assert_eq!(site.world().resources(), ["floating_ips/own"]);
}
