//! Bad input, failed operations and interruptions.

use super::{NO_CHANGES, SCRIPT, built, flow, live, sent};
use crate::support::Site;
use crate::support::storm::storm;
use crate::support::sweep::{Scenario, sweep};

const CREATION: &str = "service=google,method=POST,target=*/bareMetalClusters";

#[tokio::test]
async fn bad_input_is_reported_together_before_any_write() {
    let site = Site::start().await;
    let bad = "cluster_name: a-name-that-is-just-a-little-too-long, control_plane_vip: 10.84.16.111, ingress_vip: 10.84.16.99, \
               worker_node_ips: [10.84.16.11, 10.84.16.300], service_cidrs: [10.240.0.0/16], worker_taints: [oops], bgp_asn: 1";
    site.untouched(flow(&site, "run", bad)).await.fails(&[
        "cluster_name: it may have at most 31",
        "control_plane_vip: 10.84.16.111 must be outside",
        "ingress_vip: 10.84.16.99 must be inside",
        "10.84.16.11 is used twice",
        "`10.84.16.300` is not an IPv4 address",
        "service_cidrs: 10.240.0.0/16 overlaps",
        "`oops` is not key=value:Effect",
        "bgp_asn: it does not go with",
    ]);
}

#[tokio::test]
async fn immutable_changes_are_refused_together_and_nothing_is_made_anew() {
    let site = built("").await;
    let fixed = "pod_cidrs: [10.96.0.0/13], control_plane_vip: 10.84.16.90, admin_cluster_name: other, service_cidrs: [172.26.0.0/20], \
                 load_balancer: manual, lb_address_pools: [], control_plane_ips: [10.84.16.11, 10.84.16.14, 10.84.16.15]";
    site.untouched(flow(&site, "run --yes", fixed)).await.fails(&[
        "pod_cidrs: it cannot be changed",
        "control_plane_vip: it cannot be changed",
        "admin_cluster_name: it cannot be changed",
        "load_balancer: it cannot be changed",
        "service_cidrs: it can only grow",
        "control_plane_ips: most machines must stay",
    ]);
    site.untouched(flow(&site, "run --yes", "region: us-west1"))
        .await
        .fails(&["region: it cannot be changed"]);
}

#[tokio::test]
async fn failed_preflight_checks_are_printed_in_full_and_a_rerun_succeeds() {
    let site = Site::start().await;
    site.inject(&format!("action-error=preflight,{CREATION}"));
    let lines =
        [11, 12, 13].map(|last| format!("MachineUnreachable: ssh: connect to host 10.84.16.{last} port 22"));
    flow(&site, "run", "").await.fails(&lines.each_ref().map(String::as_str));
    assert_eq!(flow(&site, "run", "").await.ok().changes().len(), 2);
}

#[tokio::test]
async fn a_cluster_in_error_is_no_success_and_is_kept_until_destroyed() {
    let site = Site::start().await;
    site.inject(&format!("action-error=broken,{CREATION}"));
    flow(&site, "run", "").await.fails(&["cannot create gke_onprem_cluster depot-east", "broken"]);
    site.untouched(flow(&site, "run --yes", "")).await.fails(&["depot-east is ERROR", "broken"]);
    site.inject("action-error,service=google,method=DELETE");
    assert_eq!(flow(&site, "destroy --yes", "").await.fails(&["cannot delete"]).changes(), NO_CHANGES);
    assert_eq!(
        flow(&site, "destroy --yes", "").await.ok().changes(),
        ["delete gke_onprem_cluster depot-east"]
    );
}

/// Waits for khost to have read the operation twice more, and so to have shown its stage.
async fn polled(site: &Site) {
    let count = |world: &khost_sim::World| {
        world.log.iter().filter(|it| it.target.contains("/operations/operation-")).count()
    };
    let before = site.sim.handle().read(count);
    site.sim.handle().wait_for(|world| (count(world) > before + 2).then_some(())).await;
}

#[tokio::test]
async fn an_operation_outlives_a_timeout_and_its_token_and_shows_its_stages() {
    let site = Site::start().await;
    site.inject(&format!("slow-action=4h,{CREATION}"));
    flow(&site, "run", "timeout: 1").await.fails(&["preflight check", "pick it up"]);
    site.untouched(flow(&site, "plan", "")).await.ok().says(&["PROVISIONING"]);
    let pass_time = async {
        for minutes in [150, 100] {
            polled(&site).await;
            site.sim.handle().update(|world| world.advance(world.now + minutes * 60_000));
        }
    };
    let (resumed, ()) = tokio::join!(async { flow(&site, "run", "").await.ok() }, pass_time);
    resumed.says(&["picking up the create of cluster depot-east", "cluster depot-east: deploy"]);
    assert!(site.world().list("log").iter().any(|entry| entry["status"] == 401));
    assert_eq!(sent(&site, "POST").len(), 2);
}

#[tokio::test]
async fn lost_replies_and_passing_refusals_are_ridden_out_in_one_run() {
    let site = Site::start().await;
    for fault in [
        "lose-reply,service=google,write,count=3",
        "fail=503,service=google,method=GET,nth=3,count=2",
        "fail=409,method=PATCH",
    ] {
        site.inject(fault);
    }
    flow(&site, "run", "").await.ok();
    assert_eq!(sent(&site, "POST").len(), 2);
    flow(&site, "run", "description: East").await.ok();
    assert_eq!(live(&site, "clusters")[0]["description"], "East");
}

macro_rules! params {
    ($rest:literal) => {
        concat!(
            "{project_id: p, admin_cluster_name: admin, cluster_name: c, control_plane_vip: 10.0.0.100, ingress_vip: 10.0.0.101, \
             lb_address_pools: [{name: main, addresses: [10.0.0.101/32]}], ",
            $rest,
            "}"
        )
    };
}

/// Makes the cluster from nothing, or changes an earlier form of it in every way.
struct Reach<const FROM_EARLIER: bool>;

impl<const FROM_EARLIER: bool> Scenario for Reach<FROM_EARLIER> {
    const SCRIPT: &str = SCRIPT;
    const PARAMS: &str = params!(
        "bare_metal_version: 1.36.0-gke.1, control_plane_ips: [10.0.0.1, 10.0.0.2, 10.0.0.4], worker_node_ips: [10.0.0.11], \
         node_pools: {gpu: {node_ips: [10.0.0.12], labels: {a: b}}}"
    );
    type Memory = Option<serde_json::Value>;

    async fn prepare(site: &Site) -> Self::Memory {
        let earlier = params!(
            "bare_metal_version: 1.35.0-gke.1, control_plane_ips: [10.0.0.1, 10.0.0.2, 10.0.0.3], \
             worker_node_ips: [10.0.0.11, 10.0.0.12], node_pools: {old: {node_ips: [10.0.0.13]}}"
        );
        if FROM_EARLIER {
            site.flow("run", SCRIPT, earlier, "").await.ok();
        }
        live(site, "clusters").first().map(|cluster| cluster["uid"].clone())
    }

    fn check(site: &Site, uid: &Self::Memory) {
        let (clusters, pools) = (live(site, "clusters"), live(site, "node_pools"));
        assert_eq!((clusters.len(), pools.len()), (1, 2));
        assert!(uid.iter().all(|uid| *uid == clusters[0]["uid"]));
        assert!(clusters.iter().chain(&pools).all(|resource| resource["state"] == "RUNNING"));
        assert_eq!(clusters[0]["status"]["version"], "1.36.0-gke.1");
        site.world().assert_healthy(
            &["node-10-0-0-1", "node-10-0-0-11", "node-10-0-0-12", "node-10-0-0-2", "node-10-0-0-4"],
            0,
        );
    }

    fn leftovers(site: &Site) -> Vec<String> {
        [live(site, "clusters"), live(site, "node_pools")]
            .concat()
            .iter()
            .map(|it| it["name"].to_string())
            .collect()
    }
}

#[tokio::test]
async fn a_creation_survives_a_break_at_any_write() {
    sweep::<Reach<false>>().await;
}

#[tokio::test]
async fn a_change_survives_a_break_at_any_write() {
    sweep::<Reach<true>>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_creation_outlasts_a_storm() {
    storm::<Reach<false>>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_outlasts_a_storm() {
    storm::<Reach<true>>().await;
}

#[tokio::test]
async fn a_killed_destroy_is_finished_by_the_next() {
    let site = built("").await;
    site.inject("hold-after,method=DELETE");
    tokio::select! {
        ended = flow(&site, "destroy --yes", "") => panic!("{}", ended.text()),
        _ = site.sim.held() => {}
    }
    site.run_once_unlocked(|| flow(&site, "destroy --yes", "")).await.ok();
    assert_eq!(Reach::<false>::leftovers(&site), NO_CHANGES);
}
