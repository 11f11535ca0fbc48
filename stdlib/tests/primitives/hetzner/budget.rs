//! Requests are few, and within the rate limit.

use khost_sim::{Options, RateBudget};
use serde_json::json;

use super::{bench_with_latency, create_servers, network, server};
use crate::support::Bench;

fn refusals(bench: &Bench) -> usize {
    bench.requests().iter().filter(|entry| entry["status"] == 429).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_servers_that_take_five_minutes_cause_no_429() {
    let bench = bench_with_latency("realistic:0.01,create_server=5m").await;
    let servers = create_servers(&bench.apply(), 100, |_| json!({})).await;
    assert!(servers.iter().all(|server| server["status"] == "running"));
    assert!(bench.world("servers").iter().all(|server| server["status"] == "running"));
    assert_eq!(refusals(&bench), 0);
}

#[tokio::test]
async fn a_run_on_an_empty_budget_goes_on_as_it_refills() {
    // The reset time is three minutes away, so the deadline tells the two behaviours apart on any machine.
    let rate_budget = RateBudget { start_empty: true, ..RateBudget::default() };
    let latency = "none:0.05".parse().unwrap();
    let bench = Bench::start_with(Options { latency, rate_budget, ..Options::default() }).await;
    let creation = bench.once("create_server", server("web", json!({})));
    tokio::time::timeout(std::time::Duration::from_secs(120), creation).await.unwrap();
    assert_eq!(bench.world("servers").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unchanged_rerun_or_plan_of_93_servers_takes_few_requests_and_no_write() {
    let bench = bench_with_latency("none").await;
    let script = async |run: crate::support::Run| {
        run.ok("create_network", network()).await;
        run.ok("create_firewall", json!([{ "name": "wall" }])).await;
        create_servers(&run, 93, |_| json!({ "network": "net", "firewalls": ["wall"] })).await;
        run.dispatcher.settle_surplus(false).await.unwrap();
        assert_eq!(run.dispatcher.report().surplus, []);
        run.finish().await
    };
    script(bench.apply()).await;
    for run in [Bench::apply, Bench::plan] {
        let (requests, writes) = (bench.requests().len(), bench.writes());
        assert_eq!(script(run(&bench)).await, [""; 0]);
        assert!(bench.requests().len() - requests <= 25, "{}", bench.requests().len() - requests);
        assert_eq!(bench.writes(), writes);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn five_hundred_servers_leave_room_for_a_label_update_each() {
    let bench = bench_with_latency("realistic:0.05").await;
    let run = bench.apply();
    run.ok("create_firewall", json!([{ "name": "wall" }])).await;
    create_servers(&run, 500, |_| json!({ "firewalls": ["wall"] })).await;
    run.dispatcher.settle_surplus(false).await.unwrap();
    let requests = bench.requests().len();
    assert!(requests + 500 <= 1250, "{requests}");
    assert_eq!(refusals(&bench), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn validation_plan_and_destroy_see_every_page() {
    let bench = bench_with_latency("none").await;
    let run = bench.apply();
    let types = run.ok("hetzner_server_types", json!([])).await;
    assert!(types.as_array().unwrap().len() >= 29);
    let orderable = types.as_array().unwrap().iter().rfind(|model| model["locations"] != json!([])).unwrap();
    let last = json!({ "server_type": orderable["name"], "location": orderable["locations"][0]["name"] });
    create_servers(&run, 120, |_| last.clone()).await;
    run.finish().await;

    let plan = bench.plan();
    create_servers(&plan, 120, |_| last.clone()).await;
    assert_eq!(plan.ok("list_servers", json!([])).await.as_array().unwrap().len(), 120);
    assert_eq!(plan.finish().await, [""; 0]);
    bench.destroy().await.unwrap();
    assert_eq!(bench.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_look_up_in_a_long_run_does_not_stay_stale() {
    let bench = Bench::start().await;
    let run = bench.apply();
    let id = run.ok("create_server", server("web", json!({}))).await["id"].clone();
    bench.by_hand(&format!("servers/{id}/actions/poweroff"), json!({})).await;
    let is_off =
        || async { Ok((run.ok("get_server", json!(["web"])).await["status"] == "off").then_some(())) };
    khost_host::control::wait_until(&run.dispatcher, "off", is_off, json!({ "timeout": 45 })).await.unwrap();
}
