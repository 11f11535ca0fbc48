//! The chart's values, as its users have them.

use khost_sim::machine;
use serde_json::{Value, json};

use super::{AIR_GAPPED, DHCP, HARVESTER, SMALL, as_admin, khost, object, yaml_on};
use crate::support::{Operator, Site};

const JOINING: &str = "/etc/rancher/rke2/config.yaml.d/50-khost-join.yaml";

async fn mode_of(site: &Site, node: &str, path: &str) -> String {
    let id = site.sim.handle().read(|world| machine::named(world, node)).unwrap();
    let output =
        machine::run(site.sim.handle(), id, "root", &format!("stat -c %a {path}"), b"").await.unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[tokio::test]
async fn the_dhcp_sample_is_planned_built_left_alone_and_destroyed_without_local_state() {
    let site = Site::start().await;
    let mut planned = site.untouched(khost(&site, "plan", DHCP, "")).await.ok().changes();
    planned.sort();
    let built = khost(&site, "run", DHCP, "").await.ok();
    let mut made: Vec<_> = built.changes().into_iter().filter(|change| planned.contains(change)).collect();
    made.sort();
    assert_eq!((planned.len(), &made), (12, &planned));

    let world = site.world();
    world.assert_healthy(
        &["orchard-cp-0", "orchard-cp-1", "orchard-cp-2", "orchard-worker-0", "orchard-worker-1"],
        3,
    );
    assert!(world.has_object("Namespace/shop"));
    assert_eq!(yaml_on(&site, "orchard-worker-0", JOINING)["server"], "https://10.30.0.40:9345");
    assert!(yaml_on(&site, "orchard-cp-0", JOINING)["server"].is_string());
    assert_eq!(mode_of(&site, "orchard-cp-0", "/etc/rancher/rke2/rke2.yaml").await, "600");
    let disk = object(&site, "PersistentVolumeClaim", "orchard-cp-disk-0");
    assert_eq!(disk["spec"]["accessModes"], json!(["ReadWriteMany"]));

    let kubeconfig =
        std::fs::read_to_string(built.json()["outputs"]["kubeconfig"].as_str().unwrap()).unwrap();
    assert_eq!(
        khost_host::yaml::from_str(&kubeconfig).unwrap()["clusters"][0]["cluster"]["server"],
        "https://10.30.0.40:6443"
    );
    assert_eq!(site.kube(&built, "kubectl_list", r#""Node""#).await.as_array().unwrap().len(), 5);
    for verb in ["plan", "run"] {
        assert_eq!(site.untouched(khost(&site, verb, DHCP, "")).await.ok().changes(), [""; 0]);
    }
    site.khost("status orchard").await.ok().says(&["orchard-worker-1 agent Ready v1.35.7+rke2r1"]);

    let colleague = site.colleague();
    site.untouched(colleague.flow("destroy", HARVESTER, DHCP, ""))
        .await
        .fails(&["delete IPPool orchard-pool", "--yes"]);
    let (destroyed, writes) = site.writes_of(colleague.flow("destroy", HARVESTER, DHCP, "--yes")).await;
    assert_eq!(destroyed.ok().changes().len(), 17);
    let deletions = writes.iter().filter(|write| write.contains("DELETE"));
    let mut order: Vec<_> = deletions.filter_map(|write| write.rsplit('/').nth(1)).collect();
    order.dedup();
    assert_eq!(order, ["virtualmachines", "persistentvolumeclaims", "secrets", "loadbalancers", "ippools"]);
    assert!(site.world().resources().is_empty() && site.world().list("clusters").is_empty());
}

#[tokio::test]
async fn the_air_gapped_sample_downloads_nothing_and_keeps_its_secrets_off_harvester() {
    let site = Site::start().await;
    let shown = khost(&site, "run", AIR_GAPPED, "").await.ok().text();
    let world = site.world();
    world.assert_healthy(
        &["quarry-cp-0", "quarry-cp-1", "quarry-cp-2", "quarry-worker-0", "quarry-worker-1"],
        3,
    );
    assert!(world.list("log").iter().all(|entry| entry["service"] != "web"));

    let config = |node| yaml_on(&site, node, "/etc/rancher/rke2/config.yaml");
    assert_eq!(
        (&config("quarry-cp-2")["node-ip"], &config("quarry-worker-1")["node-ip"]),
        (&json!("10.61.8.13"), &json!("10.61.8.22"))
    );
    assert_eq!(config("quarry-cp-1")["system-default-registry"], "registry.plant.example:5000");
    let token = site.node_file("quarry-cp-1", "/var/lib/rancher/rke2/server/token").unwrap();
    assert!(token.trim_end().ends_with("::server:example-only: quarry #7"), "{token}");
    let registries = "/etc/rancher/rke2/registries.yaml";
    assert_eq!(
        yaml_on(&site, "quarry-worker-0", registries),
        khost_host::yaml::from_str(AIR_GAPPED).unwrap()["registry_config"]
    );
    assert_eq!(mode_of(&site, "quarry-worker-0", registries).await, "600");
    assert_eq!(object(&site, "LoadBalancer", "quarry-lb")["metadata"]["namespace"], "plant-ops");

    let seen = format!("{shown}{}{}", world.0["harvester"], world.0["log"]);
    assert!(seen.contains("ssh_authorized_keys"));
    assert!(!seen.contains("quarry #7") && !seen.contains("example-only-password"));
    site.untouched(khost(&site, "run", AIR_GAPPED, "")).await.ok();
}

#[tokio::test]
async fn a_real_file_rehearses_as_it_is_with_its_assumptions_listed() {
    let mut me = Operator::new();
    me.write("real", "not a kubeconfig");
    me.env.insert("HARVESTER_KUBECONFIG".into(), "real".into());
    me.write("values.yaml", format!("\u{feff}{}", AIR_GAPPED.replace('\n', "\r\n")));
    me.khost("run harvester_rke2 -f values.yaml --sim").await.ok().says(&[
        "image golden-images/noble-rke2-offline",
        "network default/plant-vlan8",
        "rke2-artifacts on your machines holds RKE2 v1.35.7+rke2r1",
    ]);
    me.write("values.yaml", AIR_GAPPED);
    me.khost("plan harvester_rke2 -f values.yaml --sim --detailed-exitcode").await.ok();
}

#[tokio::test]
async fn the_successors_keys_work_and_an_unquoted_mode_stays_octal() {
    let site = Site::start().await;
    let values = "
cluster_name: c
shared_token: insecuretoken
network_namespace: nets
stig_enabled: false
cis_profile: true
tls_names: [k8s.example.com]
vm: {arch: arm64, rke2_containerdisk: registry.example.com/rke2, uefi_enabled: false}
control_plane: {vip: 10.10.0.40, runcmd: [touch /ran], files: [{path: /etc/a, content: a, permissions: 0640}]}
worker: {vip: 10.10.0.41, labels: {a: b}}
";
    khost(&site, "run", values, "").await.ok().says(&["well-known default"]);
    site.world().assert_healthy(&["c-cp-0", "c-worker-0"], 1);
    assert_eq!(mode_of(&site, "c-cp-0", "/etc/a").await, "640");
    assert!(site.node_file("c-cp-0", "/ran").is_some());
    assert!(
        !site.node_file("c-cp-0", "/var/lib/rancher/rke2/server/token").unwrap().contains("insecuretoken")
    );
    assert!(
        yaml_on(&site, "c-cp-0", JOINING)["tls-san+"].as_array().unwrap().contains(&json!("k8s.example.com"))
    );
    assert_eq!(site.node_file("c-worker-0", "/proc/sys/kernel/panic").unwrap(), "10\n");
    let vm = &object(&site, "VirtualMachine", "c-worker-0")["spec"]["template"]["spec"];
    assert_eq!(vm["networks"][0]["multus"]["networkName"], "nets/host");
    assert_eq!(vm["volumes"][1]["containerDisk"]["image"], "registry.example.com/rke2:v1.35.7-rke2r1");
    assert_eq!(vm["domain"]["firmware"], Value::Null);
    let worker = yaml_on(&site, "c-worker-0", "/etc/rancher/rke2/config.yaml")["node-ip"].clone();
    assert_eq!(object(&site, "LoadBalancer", "c-worker-lb")["status"]["backendServers"], json!([worker]));
    site.untouched(khost(&site, "run", values, "")).await.ok();
}

const IMAGE_AND_POOL: &str = r#"kubectl_apply(harvester, [
    #{ apiVersion: "harvesterhci.io/v1beta1", kind: "VirtualMachineImage", metadata: #{ name: "image-x7k2p", namespace: "default" },
       spec: #{ displayName: "noble" }, status: #{ storageClassName: "lh-1234", conditions: [#{ type: "Imported", status: "True" }] } },
    #{ apiVersion: "loadbalancer.harvesterhci.io/v1beta1", kind: "IPPool", metadata: #{ name: "theirs" },
       spec: #{ ranges: [#{ subnet: "10.10.0.0/24", rangeStart: "10.10.0.100", rangeEnd: "10.10.0.120" }] } },
]);"#;

#[tokio::test]
async fn bad_values_are_reported_together_before_the_first_write() {
    let site = Site::start().await;
    as_admin(&site, IMAGE_AND_POOL).await;
    let fixed = |address| format!("'{{version: 2, ethernets: {{a: {{addresses: [{address}/24]}}}}}}'");
    let (same, in_pods) = (fixed("10.9.0.5"), fixed("10.42.0.5"));
    let values = format!(
        "cluster_name: {}
vm: {{image: nobel}}
ssh_pub_key: ssh-ed25519 nonsense
system_default_registry: https://registry.example.com
service_cidr: 10.42.128.0/17
server_config: {{use-service-account-credentials: true}}
control_plane: {{vip: 10.11.0.4, node_count: 3, ipam: static, network: [{same}, {same}]}}
worker: {{vip: 10.10.0.110, node_count: 2, ipam: static, network: [{in_pods}, 'a: b'], files: [{{path: /etc/rancher/rke2/config.yaml}}]}}",
        "a".repeat(56)
    );
    site.untouched(khost(&site, "run", &values, "")).await.fails(&[
        "up to 63",
        "no image default/nobel; did you mean `noble`?",
        "ssh_pub_key",
        "system_default_registry",
        "overlaps cluster_cidr",
        "use-service-account-credentials",
        "10.11.0.4 is not a host address in 10.10.0.0/24",
        "10.10.0.110 belongs to the pool theirs",
        "each of the 3 VMs needs an entry",
        "10.9.0.5 is used by control_plane.network[0] too",
        "10.42.0.5 is within cluster_cidr",
        "worker.network[1]",
        "worker.files[0]",
    ]);
    site.untouched(khost(&site, "run", "{vm: {image: noble}, control_plane: {node_count: 2}}", ""))
        .await
        .fails(&["control_plane.vip: it is required", "odd number"]);

    khost(&site, "run", SMALL, "vm.image=noble").await.ok();
    let disk = object(&site, "PersistentVolumeClaim", "c-cp-disk-0");
    assert_eq!(disk["spec"]["storageClassName"], "lh-1234");
    assert_eq!(disk["metadata"]["annotations"]["harvesterhci.io/imageId"], "default/image-x7k2p");
    for (set, phrase) in
        [("control_plane.vip=10.10.0.41", "cannot change"), ("cluster_namespace=other", "cannot move")]
    {
        site.untouched(khost(&site, "run", SMALL, &format!("vm.image=noble {set}"))).await.fails(&[phrase]);
    }
    khost(&site, "destroy", SMALL, "").await.ok();
    assert_eq!(site.world().resources(), ["IPPool/theirs"]);
}

#[tokio::test]
async fn kubeconfig_serves_too_but_the_new_cluster_is_never_taken_for_harvester() {
    let mut site = Site::start().await;
    let harvester = site.operator.env.remove("HARVESTER_KUBECONFIG").unwrap();
    khost(&site, "run", SMALL, "").await.fails(&["HARVESTER_KUBECONFIG"]);
    site.operator.env.insert("KUBECONFIG".into(), harvester);
    let own = khost(&site, "run", SMALL, "").await.ok().json()["outputs"]["kubeconfig"]
        .as_str()
        .unwrap()
        .to_owned();

    site.operator.env.insert("KUBECONFIG".into(), own.clone());
    for verb in ["run", "destroy"] {
        site.untouched(khost(&site, verb, SMALL, ""))
            .await
            .fails(&["is not a Harvester cluster", "HARVESTER_KUBECONFIG"]);
    }
    assert!(std::path::Path::new(&own).exists());
}
