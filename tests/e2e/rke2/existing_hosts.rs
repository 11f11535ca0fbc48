//! RKE2 on hosts that the user already has.

use khost_host::sha256_hex;

use super::yaml_on;
use crate::support::{Outcome, Site};

pub const HOSTS: &str = "
name: c
servers: [{host: root@10.1.0.1, name: s1}, {host: root@10.1.0.2, name: s2}, {host: root@10.1.0.3, name: s3}]
agents: [{host: admin@10.1.0.4, name: w1}]
";
pub const NODES: [&str; 4] = ["s1", "s2", "s3", "w1"];

async fn khost(site: &Site, verb: &str, params: &str) -> Outcome {
    site.flow(verb, "ssh_rke2.rhai", params, "--yes").await
}

#[tokio::test]
async fn hosts_are_planned_installed_upgraded_thinned_and_uninstalled() {
    let site = Site::start().await;
    assert_ne!(site.untouched(khost(&site, "plan", HOSTS)).await.ok().changes(), [""; 0]);
    khost(&site, "run", &format!("{HOSTS}cis_profile: true")).await.ok();
    site.world().assert_healthy(&NODES, 3);
    let joining = yaml_on(&site, "10.1.0.4", "/etc/rancher/rke2/config.yaml.d/50-khost-join.yaml");
    assert_eq!(joining["server"], "https://10.1.0.1:9345");
    site.untouched(khost(&site, "run", &format!("{HOSTS}cis_profile: true"))).await.ok();

    let fewer = "{name: c, servers: [{host: root@10.1.0.2, name: s2}], rke2_version: v1.36.3+rke2r1}";
    khost(&site, "run", fewer).await.ok();
    site.world().assert_healthy(&["s2"], 1);
    assert_eq!(site.world().node("s2")["version"], "v1.36.3+rke2r1");
    assert_eq!(site.node_file("10.1.0.4", "/usr/local/bin/rke2"), None);
    khost(&site, "destroy", fewer).await.ok();
    assert!(site.world().list("clusters").is_empty());
}

#[tokio::test]
async fn keys_and_versions_of_k3s_are_refused() {
    let site = Site::start().await;
    let params = format!(
        "{HOSTS}rke2_version: v1.36.4+k3s1\nserver_config: {{flannel-backend: none, profile: cis-1.23}}"
    );
    site.untouched(khost(&site, "run", &params)).await.fails(&[
        "rke2_version",
        "flannel-backend",
        "server_config.profile",
    ]);
}

#[tokio::test]
async fn an_air_gapped_install_uploads_the_release_and_checks_its_version() {
    let site = Site::start().await;
    let images = "rke2-images-cilium.linux-amd64.tar.zst";
    let mut sums = String::new();
    for (name, content) in
        [("rke2.linux-amd64.tar.gz", "#!khost-sim rke2-tarball v1.36.3+rke2r1 amd64\n"), (images, "images")]
    {
        site.write(&format!("release/{name}"), content);
        sums += &format!("{}  {name}\n", sha256_hex(content));
    }
    site.write("release/sha256sum-amd64.txt", sums);
    site.write("release/install.sh", "#!khost-sim rke2-install\n");
    let params = format!("{HOSTS}airgap: release\n");
    khost(&site, "run", &params).await.fails(&["holds v1.36.3+rke2r1"]);
    assert_eq!(site.node_file("10.1.0.1", "/usr/local/bin/rke2"), None);
    khost(&site, "run", &format!("{params}rke2_version: v1.36.3+rke2r1")).await.ok();
    site.world().assert_healthy(&NODES, 3);
    assert!(site.node_file("10.1.0.4", &format!("/var/lib/rancher/rke2/agent/images/{images}")).is_some());
    assert!(site.world().list("log").iter().all(|entry| entry["service"] != "web"));
}
