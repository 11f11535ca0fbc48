//! The Google primitives, where no whole flow is needed.

use std::time::Duration;

use khost_host::ErrorKind;
use khost_sim::Options;
use serde_json::json;

use crate::support::Bench;

#[tokio::test]
async fn an_earlier_activation_is_awaited_for_longer_than_a_failing_server() {
    let latency = "none,enable_services=1h".parse().unwrap();
    let bench = Bench::start_with(Options { latency, ..Options::default() }).await;
    let run = bench.apply();
    let enable = |timeout: f64| {
        let options = json!({ "project_id": "fleet", "timeout": timeout });
        run.error("google_enable_services", json!([["iam.googleapis.com"], options]))
    };
    assert_eq!(enable(0.1).await.kind, ErrorKind::Timeout);

    let attempts = || {
        let world = bench.sim().show();
        let targets = world["log"].as_array().unwrap().iter().filter_map(|entry| entry["target"].as_str());
        targets.filter(|target| target.ends_with(":enable")).count()
    };
    // A failing server gets nine attempts.
    let outlasted = async {
        while attempts() < 12 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        error = enable(1200.0) => panic!("it gave up: {error}"),
        () = outlasted => {}
    }
}

#[tokio::test]
async fn a_proxy_with_a_password_is_refused_without_showing_it() {
    let bench = Bench::start().await;
    let cluster = json!({
        "name": "edge", "project_id": "fleet", "admin_cluster_name": "admin", "load_balancer": "manual",
        "control_plane_ips": ["10.0.0.11"], "control_plane_vip": "10.0.0.100", "ingress_vip": "10.0.0.101",
        "proxy": { "uri": "http://me:hunter2@proxy.example:3128" },
    });
    assert_eq!(
        bench.apply().ok("gke_onprem_problems", json!([cluster, []])).await,
        json!(["proxy.uri: Google accepts no user name or password in it"])
    );
}
