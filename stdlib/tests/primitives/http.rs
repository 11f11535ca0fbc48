use std::net::Ipv4Addr;

use khost_host::ErrorKind;
use khost_sim::Options;
use serde_json::json;

use crate::support::Bench;

const MANIFEST: &str = "https://example.com/app.yaml";

fn inject(bench: &Bench, fault: &str) {
    bench.sim().inject(fault.parse().unwrap());
}

fn requests(bench: &Bench) -> usize {
    bench.sim().show()["log"].as_array().unwrap().len()
}

#[tokio::test]
async fn a_passing_failure_is_retried() {
    let bench = Bench::start().await;
    inject(&bench, "fail=503,count=1");
    inject(&bench, "drop,count=1");
    let reply = bench.apply().ok("http_get", json!([MANIFEST])).await;
    assert!(reply["body"].as_str().unwrap().contains("kind: ConfigMap"));
    assert_eq!(requests(&bench), 3);
}

#[tokio::test]
async fn a_missing_page_fails_at_once_and_the_error_shows_no_credential() {
    let bench = Bench::start().await;
    inject(&bench, "fail=404,count=9");
    let run = bench.apply();
    let error = run.error("http_get", json!(["https://a:hunter2@example.com/app.yaml?key=hunter2"])).await;
    assert_eq!(error.message, format!("cannot fetch {MANIFEST}: the server answered 404 Not Found"));
    assert_eq!(requests(&bench), 1);
    assert_eq!(run.ok("http_get", json!([MANIFEST, { "check": false }])).await["status"], 404);
}

#[tokio::test]
async fn a_silent_server_times_out_and_bad_arguments_send_nothing() {
    let bench = Bench::start().await;
    let run = bench.apply();
    for arguments in [
        json!(["example.com"]),
        json!(["ftp://example.com/"]),
        json!([MANIFEST, { "headers": { "a": "b\r\nc: d" } }]),
    ] {
        assert_eq!(run.error("http_get", arguments).await.kind, ErrorKind::Invalid);
    }
    assert_eq!(requests(&bench), 0);
    inject(&bench, "hold-before");
    assert_eq!(run.error("http_get", json!([MANIFEST, { "timeout": 0.05 }])).await.kind, ErrorKind::Timeout);
}

#[tokio::test]
async fn the_public_address_comes_from_the_first_service_that_answers() {
    let bench =
        Bench::start_with(Options { caller_ip: Some(Ipv4Addr::new(198, 51, 100, 24)), ..Options::default() })
            .await;
    let run = bench.apply();
    inject(&bench, "fail=500,target=*hetzner*,count=1");
    assert_eq!(run.ok("public_ip", json!([])).await, "198.51.100.24");
    assert_eq!(requests(&bench), 2);
    inject(&bench, "fail=500,count=9");
    assert_eq!(run.error("public_ip", json!([])).await.related.len(), 3);
}
