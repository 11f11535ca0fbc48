//! The later days of a cluster on Harvester.

use serde_json::Value;

use super::{HARVESTER, SMALL, as_admin, khost, object, yaml_on};
use crate::hetzner_k3s::config_map;
use crate::support::Site;

const THREE: &str = "{cluster_name: c, control_plane: {vip: 10.10.0.40, node_count: 3}}";
const FOUR_NODES: [&str; 4] = ["c-cp-0", "c-cp-1", "c-cp-2", "c-worker-0"];

/// A cluster with data that no value would bring back, and its CA.
async fn lived(values: &str) -> (Site, Value) {
    let site = Site::start().await;
    let built = khost(&site, "run", values, "").await.ok();
    site.kube(&built, "kubectl_apply", &format!("`{}`", config_map("precious"))).await;
    let ca = site.world().cluster()["ca_fingerprint"].clone();
    (site, ca)
}

#[track_caller]
fn assert_intact(site: &Site, ca: &Value, nodes: &[&str], members: usize) {
    let world = site.world();
    world.assert_healthy(nodes, members);
    assert!(world.cluster()["ca_fingerprint"] == *ca && world.has_object("ConfigMap/precious"));
    assert_eq!(world.resources().len(), 3 * nodes.len() + 2, "{:?}", world.resources());
}

/// Deletes a VM as kubectl would, which leaves its disk.
async fn lose_vm(site: &Site, name: &str) {
    as_admin(
        site,
        &format!(r#"kubectl_delete(harvester, "VirtualMachine", "{name}", #{{ namespace: "default" }});"#),
    )
    .await;
}

#[tokio::test]
async fn it_grows_and_shrinks_and_asks_before_a_vm_goes() {
    let (site, ca) = lived(SMALL).await;
    khost(&site, "run", THREE, "").await.ok();
    assert_intact(&site, &ca, &FOUR_NODES, 3);

    let planned = site.untouched(khost(&site, "plan", SMALL, "worker.node_count=0")).await.ok().changes();
    assert!(planned.contains(&"delete PersistentVolumeClaim c-worker-disk-0".to_owned()), "{planned:?}");
    site.untouched(site.flow("run", HARVESTER, SMALL, ""))
        .await
        .fails(&["delete VirtualMachine c-cp-2", "--yes"]);
    khost(&site, "run", SMALL, "worker.node_count=0").await.ok();
    assert_intact(&site, &ca, &["c-cp-0"], 1);
}

#[tokio::test]
async fn a_lost_first_server_joins_again_on_a_new_disk() {
    let (site, ca) = lived(THREE).await;
    let disk = || object(&site, "PersistentVolumeClaim", "c-cp-disk-0")["metadata"]["uid"].clone();
    let before = disk();
    lose_vm(&site, "c-cp-0").await;
    site.flow("run", HARVESTER, THREE, "").await.fails(&["c-cp-disk-0", "--yes"]);
    khost(&site, "run", THREE, "").await.ok();
    assert_intact(&site, &ca, &FOUR_NODES, 3);
    assert_ne!(disk(), before);
}

#[tokio::test]
async fn the_disk_of_the_only_server_outlives_its_lost_vm() {
    let (site, _) = lived(SMALL).await;
    lose_vm(&site, "c-cp-0").await;
    site.untouched(khost(&site, "run", SMALL, "")).await.fails(&["its disk c-cp-disk-0 is still there"]);
}

#[tokio::test]
async fn config_and_version_roll_through_one_server_at_a_time() {
    let (site, ca) = lived(THREE).await;
    site.untouched(khost(&site, "run", THREE, "rke2_version=v1.37.1+rke2r1")).await.fails(&["skip a minor"]);
    site.untouched(khost(&site, "run", THREE, "server_config.cni=cilium"))
        .await
        .fails(&["cni cannot change"]);
    khost(&site, "run", THREE, "rke2_version=v1.36.3+rke2r1 cis_profile=true").await.ok();
    assert_intact(&site, &ca, &FOUR_NODES, 3);
    assert_eq!(site.world().cluster()["most_servers_down"], 1);
    for name in FOUR_NODES {
        assert_eq!(site.world().node(name)["version"], "v1.36.3+rke2r1");
        assert_eq!(yaml_on(&site, name, "/etc/rancher/rke2/config.yaml")["profile"], "cis");
    }
    site.untouched(khost(&site, "run", THREE, "cis_profile=true")).await.ok();
}

#[tokio::test]
async fn a_resized_vm_keeps_its_disk_and_its_mac_address() {
    for (values, nodes, members) in [(THREE, &FOUR_NODES[..], 3), (SMALL, &["c-cp-0", "c-worker-0"], 1)] {
        let (site, ca) = lived(values).await;
        let domain =
            || object(&site, "VirtualMachine", "c-cp-0")["spec"]["template"]["spec"]["domain"].clone();
        let before = domain();
        let sets = "control_plane.memory_gb=4 worker.cpu_count=8 worker.node_disk_gb=80";
        let planned = site.untouched(khost(&site, "plan", values, sets)).await.ok().changes();
        assert!(
            planned.len() == nodes.len() && planned.iter().all(|it| it.starts_with("update VirtualMachine")),
            "{planned:?}"
        );
        khost(&site, "run", values, sets).await.ok();

        assert_intact(&site, &ca, nodes, members);
        assert!(nodes.iter().all(|name| site.world().node(name)["restarts"] == 1));
        assert_eq!(site.world().cluster()["most_servers_down"], 1);
        assert_eq!(
            (&domain()["devices"], &domain()["resources"]["limits"]["memory"]),
            (&before["devices"], &"4Gi".into())
        );
        assert_eq!(
            object(&site, "PersistentVolumeClaim", "c-worker-disk-0")["spec"]["resources"]["requests"]["storage"],
            "80Gi"
        );
        site.untouched(khost(&site, "run", values, sets)).await.ok();
    }
}

#[tokio::test]
async fn another_image_replaces_the_vms_in_turn_after_asking() {
    let (site, ca) = lived(THREE).await;
    let planned = site.untouched(khost(&site, "plan", THREE, "vm.image=other")).await.ok().changes();
    assert!(planned.contains(&"create VirtualMachine c-cp-0".to_owned()), "{planned:?}");
    site.untouched(site.flow("run", HARVESTER, THREE, "--set vm.image=other"))
        .await
        .fails(&["a change of image", "--yes"]);
    khost(&site, "run", THREE, "vm.image=other").await.ok();
    assert_intact(&site, &ca, &FOUR_NODES, 3);
    let disk = object(&site, "PersistentVolumeClaim", "c-cp-disk-2");
    assert_eq!(disk["metadata"]["annotations"]["harvesterhci.io/imageId"], "default/other");
    site.untouched(khost(&site, "run", THREE, "vm.image=other")).await.ok();
}

#[tokio::test]
async fn a_backup_restores_in_place_and_onto_new_vms() {
    let (site, ca) = lived(THREE).await;
    let act = async |action: &str| {
        site.flow("run", HARVESTER, THREE, &format!("{action} --yes --set backup_file=b.tar")).await.ok()
    };
    let built = khost(&site, "run", THREE, "").await.ok();
    act("backup").await;
    site.kube(&built, "kubectl_delete", r#""ConfigMap", "precious", #{ namespace: "default" }"#).await;
    act("restore").await;
    assert_intact(&site, &ca, &FOUR_NODES, 3);

    khost(&site, "destroy", THREE, "").await.ok();
    act("restore").await;
    assert_intact(&site, &ca, &FOUR_NODES, 3);
}

#[tokio::test]
async fn a_protected_cluster_is_not_destroyed() {
    let site = Site::start().await;
    khost(&site, "run", SMALL, "protect=true").await.ok();
    site.untouched(khost(&site, "destroy", SMALL, "")).await.fails(&["protected", "c-cp-0"]);
    khost(&site, "run", SMALL, "").await.ok();
    khost(&site, "destroy", SMALL, "").await.ok();
}
