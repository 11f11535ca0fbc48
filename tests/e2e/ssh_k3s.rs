//! k3s on hosts that the user already has.

use khost_host::sha256_hex;
use khost_sim::machine;

use crate::hetzner_k3s::config_map;
use crate::support::{Outcome, Site};

const SERVER: &str = "10.1.0.1";
const TWO_HOSTS: &str = "
name: c
servers: [{host: root@10.1.0.1, name: s1}]
agents: [{host: admin@10.1.0.2, name: w1, labels: {disk: ssd}}]
";

async fn khost(site: &Site, verb: &str, params: &str) -> Outcome {
    site.flow(verb, "ssh_k3s.rhai", params, "--yes").await
}

#[tokio::test]
async fn hosts_are_planned_installed_left_alone_and_uninstalled() {
    let site = Site::start().await;
    site.write("app.yaml", config_map("app"));
    site.write("pod.yaml.j2", "{apiVersion: v1, kind: Pod, metadata: {name: '{{ name }}-vip'}, spec: {containers: [{name: a, image: a}]}}");
    let params = format!(
        "{TWO_HOSTS}manifests: [app.yaml]\nstatic_pods: [pod.yaml.j2]
service: {{env: {{HTTPS_PROXY: 'http://proxy:3128', ODD: 'a \"b\" $c'}}, after: [data.mount], memory_limit: 4G}}"
    );
    assert_ne!(site.untouched(khost(&site, "plan", &params)).await.ok().changes(), [""; 0]);
    khost(&site, "run", &params).await.ok();
    site.world().assert_healthy(&["s1", "w1"], 1);
    assert!(site.world().has_object("ConfigMap/app") && site.world().node("w1")["labels"]["disk"] == "ssd");
    let on_server = |path| site.node_file(SERVER, path);
    assert_eq!(
        on_server("/etc/rancher/k3s/khost-service.env").unwrap(),
        "HTTPS_PROXY=\"http://proxy:3128\"\nODD=\"a \\\"b\\\" \\$c\"\n"
    );
    let (drop_in, pod) = (
        "/etc/systemd/system/k3s.service.d/khost.conf",
        "/var/lib/rancher/k3s/agent/pod-manifests/khost-default.c-vip.yaml",
    );
    assert!(
        on_server(drop_in).unwrap().starts_with("[Unit]\nAfter=data.mount\n[Service]\n")
            && on_server(pod).is_some()
    );
    site.untouched(khost(&site, "run", &params)).await.ok();

    khost(&site, "run", TWO_HOSTS).await.ok();
    assert_eq!((on_server(drop_in), on_server(pod)), (None, None));
    site.untouched(site.flow("destroy", "ssh_k3s.rhai", TWO_HOSTS, ""))
        .await
        .fails(&["delete node s1", "--yes"]);
    khost(&site, "destroy", TWO_HOSTS).await.ok();
    assert!(
        site.world().list("clusters").is_empty()
            && site.node_file("10.1.0.2", "/usr/local/bin/k3s").is_none()
    );
    assert_eq!(site.untouched(khost(&site, "destroy", TWO_HOSTS)).await.ok().changes(), [""; 0]);
}

#[tokio::test]
async fn one_unfit_host_keeps_all_from_being_changed() {
    let site = Site::start().await;
    site.inject("drop,service=ssh,host=10.1.0.2,count=all");
    site.untouched(khost(&site, "run", TWO_HOSTS)).await.fails(&["10.1.0.2"]);
    site.sim.clear_faults();
    site.untouched(khost(&site, "run", &TWO_HOSTS.replace("w1", "s1"))).await.fails(&["it has the name s1"]);

    site.sim.handle().update(|world| {
        let id = machine::named(world, "10.1.0.2").unwrap();
        machine::get_mut(world, id).unwrap().sudo = machine::Sudo::Password("marker-sudo".into());
    });
    site.untouched(khost(&site, "run", TWO_HOSTS)).await.fails(&["sudo", "10.1.0.2"]);
    let shown =
        khost(&site, "run", &format!("{TWO_HOSTS}ssh: {{sudo_password: marker-sudo}}")).await.ok().text();
    assert!(!(shown + &site.world().0.to_string()).contains("marker-sudo"));
}

#[tokio::test]
async fn a_k3s_that_khost_did_not_install_is_touched_only_when_adopted() {
    let site = Site::start().await;
    site.eval(
        r#"ssh_download("root@10.1.0.1", "https://get.k3s.io", "/root/install.sh");
           ssh_exec("root@10.1.0.1", "sh /root/install.sh server --node-name s1 --secrets-encryption",
               #{ env: #{ INSTALL_K3S_VERSION: "v1.35.9+k3s1", NO_PROXY: "10.0.0.0/8" } });"#,
    )
    .await;
    let agent_token = || site.node_file(SERVER, "/var/lib/rancher/k3s/server/agent-token").unwrap();
    let password_before = agent_token().rsplit(':').next().unwrap().to_owned();
    let ca = site.world().cluster()["ca_fingerprint"].clone();
    site.untouched(khost(&site, "run", TWO_HOSTS)).await.fails(&["did not install", "adopt"]);
    site.untouched(khost(&site, "destroy", TWO_HOSTS)).await.fails(&["did not install", "adopt"]);
    site.untouched(khost(&site, "run", &format!("{TWO_HOSTS}adopt: true"))).await.fails(&[
        "secrets-encryption",
        "NO_PROXY",
        "would be lost",
    ]);

    khost(&site, "run", &format!("{TWO_HOSTS}adopt: true\nservice: {{env: {{NO_PROXY: 10.0.0.0/8}}}}\nserver_config: {{secrets-encryption: true}}"))
        .await
        .ok();
    assert!(agent_token().ends_with(&password_before), "k3s would not start again with another");
    let world = site.world();
    world.assert_healthy(&["s1", "w1"], 1);
    assert_eq!(
        (&world.cluster()["ca_fingerprint"], &world.node("w1")["version"]),
        (&ca, &"v1.35.9+k3s1".into())
    );
}

#[tokio::test]
async fn an_air_gapped_install_downloads_nothing_and_checks_its_files() {
    let site = Site::start().await;
    let (binary, images) = ("#!khost-sim k3s v1.36.4+k3s1 amd64\n", "images");
    let archive = "k3s-airgap-images-amd64.tar.zst";
    site.write("release/install.sh", "#!khost-sim k3s-install\n");
    site.write(
        "release/sha256sum-amd64.txt",
        format!("{}  {archive}\r\n{}  k3s\r\n", sha256_hex(images), sha256_hex(binary)),
    );
    site.write(&format!("release/{archive}"), images);
    let params = format!("{TWO_HOSTS}airgap: release");
    site.write("release/k3s", "cut short");
    khost(&site, "run", &params).await.fails(&["release/k3s"]);
    assert_eq!(site.node_file(SERVER, "/usr/local/bin/k3s"), None);

    site.write("release/k3s", binary);
    khost(&site, "run", &params).await.ok();
    site.world().assert_healthy(&["s1", "w1"], 1);
    assert_eq!(
        site.node_file("10.1.0.2", &format!("/var/lib/rancher/k3s/agent/images/{archive}")).unwrap(),
        images
    );
    assert!(site.world().list("log").iter().all(|entry| entry["service"] != "web"));
}

#[tokio::test]
async fn hosts_behind_a_jump_host_join_through_the_registration_address() {
    let site = Site::start().await;
    let params = format!("{TWO_HOSTS}ssh: {{jump: me@bastion.example.com}}\nregistration_address: {SERVER}");
    khost(&site, "run", &params).await.ok();
    site.world().assert_healthy(&["s1", "w1"], 1);
    assert_eq!(site.read(".ssh/known_hosts").lines().count(), 3);
    assert!(site.sim.change_host_key("bastion.example.com"));
    site.untouched(khost(&site, "run", &params)).await.fails(&["bastion.example.com", "host key"]);
}

#[tokio::test]
async fn naming_another_sole_server_does_not_quietly_found_a_second_cluster() {
    let site = Site::start().await;
    khost(&site, "run", "servers: [root@10.1.0.1]").await.ok();
    let moved = site.flow("run", "ssh_k3s.rhai", "servers: [root@10.1.0.2]", "");
    site.untouched(moved).await.fails(&["new, empty cluster"]);
}

#[tokio::test]
async fn protected_hosts_are_not_uninstalled() {
    let site = Site::start().await;
    khost(&site, "run", &format!("{TWO_HOSTS}protect: true")).await.ok();
    site.untouched(khost(&site, "destroy", TWO_HOSTS)).await.fails(&["protected"]);
}
