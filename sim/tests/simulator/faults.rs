//! What each fault does to a request and to the world.

use serde_json::{Value, json};

use crate::support::{Api, Cloud, order};

const NONE: Value = Value::Null;

fn servers(cloud: &Cloud) -> usize {
    cloud.sim.show()["servers"].as_array().unwrap().len()
}

#[tokio::test]
async fn a_failure_strikes_as_often_as_asked_and_changes_nothing() {
    let cloud = Cloud::start().await;
    cloud.inject("fail=locked,method=POST,target=/servers,count=2");
    cloud.get("/servers").await;
    for _ in 0..2 {
        assert_eq!(cloud.refusal("POST", "/servers", order("a", NONE)).await, "423 locked");
    }
    assert_eq!(servers(&cloud), 0);
    cloud.server("a", NONE).await;
}

#[tokio::test]
async fn a_bare_gateway_status_has_no_error_body() {
    let cloud = Cloud::start().await;
    cloud.inject("fail=502");
    cloud.inject("fail=429,nth=2,count=all");
    assert_eq!(cloud.refusal("GET", "/servers", NONE).await, "502 ");
    assert_eq!(cloud.refusal("GET", "/servers", NONE).await, "429 rate_limit_exceeded");
    cloud.sim.clear_faults();
    cloud.get("/servers").await;
}

#[tokio::test]
async fn a_lost_reply_takes_effect_and_a_dropped_request_does_not() {
    for (fault, made) in [("drop", 0), ("lose-reply", 1)] {
        let cloud = Cloud::start().await;
        cloud.inject(fault);
        assert!(cloud.send("POST", "/servers", order("a", NONE)).await.is_err());
        assert_eq!(servers(&cloud), made);
    }
}

#[tokio::test]
async fn the_nth_write_is_held_before_or_after_its_effect() {
    for (fault, made) in [("hold-before,write,nth=2", 1), ("hold-after,write,nth=2", 2)] {
        let cloud = Cloud::start().await;
        cloud.inject(fault);
        let api = Api::clone(&cloud);
        let client = tokio::spawn(async move {
            api.server("a", NONE).await;
            api.server("b", NONE).await;
        });
        assert_eq!(cloud.sim.held().await.body.unwrap()["name"], "b");
        assert_eq!(servers(&cloud), made);
        client.abort();
        assert!(client.await.unwrap_err().is_cancelled());
    }
}

#[tokio::test]
async fn an_action_that_ends_in_error_leaves_nothing_behind() {
    let cloud = Cloud::start().await;
    let network = cloud.network("net").await;
    cloud.inject("action-error=resource_unavailable");
    let action = cloud.post("/servers", order("a", json!({ "networks": [network] }))).await["action"].take();
    assert_eq!((&action["status"], &action["error"]), (&json!("running"), &NONE));
    let ended = cloud.get(&format!("/actions/{}", action["id"])).await["action"].take();
    assert_eq!(
        (&ended["status"], &ended["error"]["code"]),
        (&json!("error"), &json!("resource_unavailable"))
    );
    assert_eq!(cloud.sim.show()["primary_ips"], json!([]));

    let attach = format!("/servers/{}/actions/attach_to_network", cloud.server("a", NONE).await["id"]);
    cloud.inject("action-error");
    cloud.post(&attach, json!({ "network": network })).await;
    assert_eq!(cloud.sim.show()["networks"][0]["servers"], json!([]));
}

#[tokio::test]
async fn a_slow_action_ends_late() {
    let cloud = Cloud::start().await;
    cloud.inject("slow-action=1h");
    assert_eq!(cloud.server("a", NONE).await["status"], "initializing");
    cloud.skip(3600);
    assert_eq!(cloud.sim.show()["servers"][0]["status"], "running");
}
