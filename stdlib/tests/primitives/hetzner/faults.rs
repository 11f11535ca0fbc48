//! Errors, lost replies and killed runs.

use khost_sim::Options;
use serde_json::json;

use super::{assert_says, bench_with_latency, network, server};
use crate::support::Bench;

fn attached() -> serde_json::Value {
    server("web", json!({ "network": "net", "private_ip": "10.0.3.7" }))
}

#[tokio::test]
async fn a_create_whose_reply_is_lost_is_looked_up_and_not_repeated() {
    let bench = bench_with_latency("none,create_server=500ms").await;
    bench.inject("lose-reply,method=POST,target=/servers");
    assert_eq!(bench.once("create_server", server("web", json!({}))).await["status"], "running");
    assert_eq!((bench.world("servers").len(), bench.count("POST", "/servers")), (1, 1));
}

#[tokio::test]
async fn a_run_killed_after_any_write_is_finished_by_the_next() {
    // The network, the SSH key, the subnet, the server, its attachment and its start.
    for write in 1..=6 {
        let bench = bench_with_latency("none,create_server=200ms,attach=200ms,power_on=200ms").await;
        let script = async || {
            let run = bench.apply();
            run.ok("create_network", network()).await;
            run.ok("create_server", attached()).await
        };
        bench.inject(&format!("hold-after,write,nth={write}"));
        tokio::select! {
            _ = script() => panic!("there is no write {write}"),
            _ = bench.sim().held() => {}
        }
        let result = script().await;
        let [live] = &bench.world("servers")[..] else { panic!("not one server after write {write}") };
        assert_eq!((&live["status"], &live["private_net"][0]["ip"]), (&json!("running"), &json!("10.0.3.7")));
        assert_eq!(result["private_mac"], live["private_net"][0]["mac_address"]);
        assert_eq!(bench.count("POST", "/servers"), 1);
    }
}

#[tokio::test]
async fn a_name_that_someone_else_has_is_not_adopted() {
    let bench = Bench::start().await;
    bench.by_hand("servers", server("web", json!({}))[0].clone()).await;
    let writes = bench.writes();
    for run in [Bench::apply, Bench::plan] {
        let run = run(&bench);
        assert_says(&run.error("create_server", server("web", json!({}))).await, &["does not belong"]);
        assert_says(&run.error("delete_server", json!(["web"])).await, &["does not belong"]);
        assert_eq!(run.ok("get_server", json!(["web"])).await, json!(null));
    }
    assert_eq!(bench.writes(), writes);
}

#[tokio::test]
async fn a_quota_is_named_and_not_retried_and_a_rerun_finishes_once_it_is_raised() {
    let limits = [("servers".parse().unwrap(), 1)].into();
    let bench = Bench::start_with(Options { limits, ..Options::default() }).await;
    let run = bench.apply();
    run.ok("create_server", server("a", json!({}))).await;
    assert_says(
        &run.error("create_server", server("b", json!({}))).await,
        &["server_limit", "raise the limit"],
    );
    run.dispatcher.note_existing().await;
    assert!(run.dispatcher.report().existing.iter().any(|item| item.name == "a"));
    run.finish().await;
    assert_eq!(bench.count("POST", "/servers"), 2);

    bench.sim().configure(|options| options.limits.clear());
    assert_eq!(bench.once("create_server", server("b", json!({}))).await["changed"], true);
}

#[tokio::test]
async fn fallbacks_are_tried_in_order_and_a_rerun_keeps_the_result() {
    let sold_out =
        [("cx23", "fsn1"), ("cx33", "fsn1"), ("cx23", "nbg1")].map(|(a, b)| (a.into(), b.into())).into();
    let bench = Bench::start_with(Options { sold_out, ..Options::default() }).await;
    let error = bench.apply().error("create_server", server("web", json!({}))).await;
    assert_says(&error, &["no capacity for cx23 in fsn1", "fallback_types"]);

    let spec = server("web", json!({ "fallback_types": ["cx33"], "fallback_locations": ["nbg1", "hel1"] }));
    let made = bench.once("create_server", spec.clone()).await;
    let site =
        ["server_type", "location", "requested_type", "requested_location"].map(|key| made[key].clone());
    assert_eq!(site, ["cx33", "nbg1", "cx23", "fsn1"]);

    bench.sim().configure(|options| options.sold_out.clear());
    for spec in [spec, server("web", json!({}))] {
        let again = bench.once("create_server", spec).await;
        assert_eq!((&again["id"], &again["changed"]), (&made["id"], &json!(false)));
    }
}

#[tokio::test]
async fn a_locked_attach_is_waited_out_on_the_same_server() {
    let bench = Bench::start().await;
    bench.once("create_network", network()).await;
    bench.inject("fail=locked,target=*/attach_to_network,count=2");
    let made = bench.once("create_server", attached()).await;
    assert_eq!(bench.count("POST", &format!("/servers/{}/actions/attach_to_network", made["id"])), 3);
    assert_eq!((&made["private_ip"], bench.count("POST", "/servers")), (&json!("10.0.3.7"), 1));
}

#[tokio::test]
async fn an_action_that_ends_in_error_fails_the_call_and_a_rerun_finishes() {
    let bench = Bench::start().await;
    bench.once("create_network", network()).await;
    bench.inject("action-error,target=*/attach_to_network");
    assert_says(&bench.apply().error("create_server", attached()).await, &["attach_to_network", "failed"]);
    assert_eq!(bench.once("create_server", attached()).await["status"], "running");
    assert_eq!(bench.count("POST", "/servers"), 1);
}

#[tokio::test]
async fn an_outage_is_waited_out_by_requests_and_by_running_actions() {
    let bench = bench_with_latency("none,create_server=500ms").await;
    let run = bench.apply();
    run.ok("create_network", network()).await;
    bench.inject("fail=503,target=/actions,count=8");
    bench.inject("drop,method=DELETE,count=8");
    let (made, _) = tokio::join!(
        run.ok("create_server", server("web", json!({}))),
        run.ok("delete_network", json!(["net"]))
    );
    assert_eq!((&made["status"], bench.world("networks").len()), (&json!("running"), 0));
    assert_eq!(bench.requests().iter().filter(|entry| entry["fault"].is_string()).count(), 16);
}
