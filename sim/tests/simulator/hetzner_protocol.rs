//! What holds across the Hetzner API: tokens, budget, paging, strictness and actions.

use khost_sim::hetzner::{Kind, ProjectId};
use khost_sim::{Options, RateBudget};
use serde_json::{Value, json};

use crate::support::{Api, Cloud, order};

const NONE: Value = Value::Null;

fn with_token(cloud: &Cloud, token: String) -> Api {
    let mut env = cloud.sim.env();
    env.insert("HCLOUD_TOKEN".into(), token);
    Api::new(env)
}

#[tokio::test]
async fn a_token_opens_one_project_and_a_read_only_one_cannot_write() {
    let cloud = Cloud::start().await;
    assert_eq!(cloud.env["HCLOUD_TOKEN"].len(), 64);
    let id = cloud.network("net").await;

    let stranger = with_token(&cloud, "x".repeat(64));
    assert_eq!(stranger.refusal("GET", "/networks", NONE).await, "401 unauthorized");
    let reader = with_token(&cloud, cloud.sim.tokens(ProjectId::Main).read_only);
    assert_eq!(reader.get("/networks").await["networks"][0]["id"], id);
    assert_eq!(reader.refusal("DELETE", &format!("/networks/{id}"), NONE).await, "401 token_readonly");
    let second = with_token(&cloud, cloud.sim.tokens(ProjectId::Second).read_write);
    assert_eq!(second.refusal("GET", &format!("/networks/{id}"), NONE).await, "404 not_found");
    let namesake = second.network("net").await;
    assert_eq!(cloud.sim.show()["second_project"]["networks"][0]["id"], namesake);
}

#[tokio::test]
async fn an_empty_budget_refuses_until_it_refills() {
    let rate_budget = RateBudget { per_hour: 4.try_into().unwrap(), start_empty: true };
    let cloud = Cloud::with(Options { rate_budget, ..Options::default() }).await;
    assert_eq!(cloud.refusal("POST", "/servers", order("a", NONE)).await, "429 rate_limit_exceeded");
    assert_eq!(cloud.sim.show()["servers"], json!([]));

    cloud.skip(1800);
    let answer = cloud.send("GET", "/servers", NONE).await.unwrap();
    assert_eq!(answer.status, 200);
    assert_eq!(answer.headers["ratelimit-limit"], "4");
    assert_eq!(answer.headers["ratelimit-remaining"], "1");
    assert!(
        answer.headers.contains_key("ratelimit-reset") && answer.headers.contains_key("x-correlation-id")
    );
}

#[tokio::test]
async fn lists_are_paged_filtered_and_sorted() {
    let cloud = Cloud::start().await;
    for index in 0..60 {
        let labels = json!({ "parity": (index % 2).to_string() });
        cloud
            .create(
                "volumes",
                json!({ "name": format!("v{index:02}"), "size": 10, "location": "fsn1", "labels": labels }),
            )
            .await;
    }
    let page = async |query: &str| {
        let reply = cloud.get(&format!("/volumes?{query}")).await;
        (reply["volumes"].as_array().unwrap().len(), reply["meta"]["pagination"]["next_page"].as_u64())
    };
    assert_eq!(page("").await, (25, Some(2)));
    assert_eq!(page("per_page=100").await, (50, Some(2)));
    assert_eq!(page("per_page=50&page=2").await, (10, None));
    assert_eq!(page("label_selector=parity%3D1&page=2").await, (5, None));
    assert_eq!(page("name=v0").await, (0, None));
    assert_eq!(cloud.get("/volumes?sort=name:desc").await["volumes"][0]["name"], "v59");
    for query in ["page=0", "sort=colour", "label_selector=a%20b"] {
        assert_eq!(cloud.refusal("GET", &format!("/volumes?{query}"), NONE).await, "422 invalid_input");
    }
}

#[tokio::test]
async fn the_catalogue_has_the_current_shape_and_its_newest_types_on_the_second_page() {
    let cloud = Cloud::start().await;
    let second_page = cloud.get("/server_types?page=2").await;
    assert_eq!(second_page["server_types"][0]["name"], "cx23");
    assert!(second_page["server_types"][0].get("deprecated").is_none());
    assert_eq!(cloud.refusal("GET", "/datacenters", NONE).await, "410 deprecated_api_endpoint");
    assert_eq!(cloud.refusal("GET", "/actions", NONE).await, "410 deprecated_api_endpoint");
    assert_eq!(cloud.get("/images?name=debian-11").await["images"], json!([]));
    let retired = cloud.get("/images?name=debian-11&architecture=arm&include_deprecated=true").await;
    assert_eq!(retired["meta"]["pagination"]["total_entries"], 1);
    assert_eq!(cloud.server("arm", json!({ "server_type": "cax11" })).await["image"]["architecture"], "arm");
    cloud.server("american", json!({ "server_type": "cpx11", "location": "ash" })).await;
}

#[tokio::test]
async fn a_bad_order_names_its_field_and_makes_nothing() {
    let cloud = Cloud::start().await;
    for (extra, field) in [
        (json!({ "datacenter": "fsn1-dc14" }), "datacenter"),
        (json!({ "location": "fsn1-dc14" }), "location"),
        (json!({ "name": "under_score" }), "name"),
        (json!({ "image": null }), "image"),
        (json!({ "image": "debian-11" }), "image"),
        (json!({ "server_type": "cpx11" }), "server_type"),
        (json!({ "start_after_create": "yes" }), "start_after_create"),
        (json!({ "labels": { "version": "v1.36.4+k3s1" } }), "labels"),
        (json!({ "ssh_keys": ["missing"] }), "ssh_keys"),
        (json!({ "user_data": "#".repeat(32_769) }), "user_data"),
        (json!({ "public_net": { "enable_ipv4": false, "enable_ipv6": false } }), "public_net"),
    ] {
        let answer = cloud.send("POST", "/servers", order("a", extra)).await.unwrap();
        assert_eq!(
            (answer.status, &answer.body["error"]["details"]["fields"][0]["name"]),
            (422, &json!(field))
        );
    }
    assert_eq!(cloud.refusal("POST", "/servers", json!([])).await, "400 json_error");
    assert_eq!(cloud.sim.show()["primary_ips"], json!([]));
    cloud.server("a", json!({ "user_data": "#".repeat(32_768) })).await;
    assert_eq!(cloud.refusal("POST", "/servers", order("a", NONE)).await, "409 uniqueness_error");
}

#[tokio::test]
async fn quota_and_capacity_refuse_an_order_until_they_are_lifted() {
    let (limits, sold_out) = ([(Kind::Server, 1)].into(), vec![("cx23".into(), "nbg1".into())]);
    let cloud = Cloud::with(Options { limits, sold_out, ..Options::default() }).await;
    let in_nuremberg = order("b", json!({ "location": "nbg1" }));
    assert_eq!(cloud.refusal("POST", "/servers", in_nuremberg.clone()).await, "412 resource_unavailable");
    cloud.server("a", NONE).await;
    let answer = cloud.send("POST", "/servers", order("b", NONE)).await.unwrap();
    assert_eq!(
        (answer.status, &answer.body["error"]["details"]["limits"][0]["name"]),
        (403, &json!("server_limit"))
    );
    cloud.sim.configure(|options| *options = Options::default());
    cloud.post("/servers", in_nuremberg).await;
}

#[tokio::test]
async fn a_server_is_locked_and_shows_no_private_address_until_its_actions_end() {
    let latency = "none,create_server=1h,power_on=1h".parse().unwrap();
    let cloud = Cloud::with(Options { latency, ..Options::default() }).await;
    let reply = cloud.post("/servers", order("a", json!({ "networks": [cloud.network("net").await] }))).await;
    assert_eq!(
        (&reply["server"]["status"], &reply["server"]["private_net"]),
        (&json!("initializing"), &json!([]))
    );
    assert!(reply["root_password"].is_string());
    let path = format!("/servers/{}", reply["server"]["id"]);
    let batch = format!("/actions?id={}&id={}", reply["action"]["id"], reply["next_actions"][1]["id"]);
    let statuses = async || {
        let actions = cloud.get(&batch).await["actions"].take();
        json!([actions[0]["status"], actions[1]["status"], cloud.get(&path).await["server"]["status"]])
    };
    assert_eq!(statuses().await, json!(["running", "running", "initializing"]));
    cloud.skip(3600);
    assert_eq!(statuses().await, json!(["success", "running", "starting"]));
    assert_eq!(cloud.refusal("DELETE", &path, NONE).await, "423 locked");
    cloud.skip(3600);
    assert_eq!(statuses().await, json!(["success", "success", "running"]));
    assert_eq!(cloud.get(&path).await["server"]["private_net"][0]["ip"], "10.0.0.2");
}

#[tokio::test]
async fn show_has_user_data_and_a_log_of_requests() {
    let cloud = Cloud::start().await;
    let body = order("a", json!({ "user_data": "#cloud-config\n" }));
    assert!(cloud.post("/servers", body.clone()).await["server"].get("user_data").is_none());
    cloud.get("/servers?name=a").await;
    let shown = cloud.sim.show();
    assert_eq!(shown["servers"][0]["user_data"], "#cloud-config\n");
    let expected = json!([
        { "service": "hetzner", "method": "POST", "target": "/servers", "write": true, "body": body, "status": 201 },
        { "service": "hetzner", "method": "GET", "target": "/servers", "write": false, "query": "name=a", "status": 200 },
    ]);
    assert_eq!(shown["log"], expected);
}
