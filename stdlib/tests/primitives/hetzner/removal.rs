//! Destroy and prune.

use khost_host::Value;
use serde_json::json;

use super::{assert_says, network, server};
use crate::support::Bench;

/// A network with one server in it.
async fn cluster(bench: &Bench) -> (Value, Value) {
    let net = bench.once("create_network", network()).await;
    (net, bench.once("create_server", server("node", json!({ "network": "net" }))).await)
}

async fn controller_balancer(bench: &Bench, uid: &str, more: Value) {
    let labels = json!({ "hcloud-ccm/service-uid": uid });
    let mut body = json!({ "name": uid, "load_balancer_type": "lb11", "location": "fsn1", "labels": labels });
    khost_host::merge(&mut body, more);
    bench.by_hand("load_balancers", body).await;
}

fn targeting(server: &Value) -> Value {
    json!({ "targets": [{ "type": "server", "server": { "id": server["id"] } }] })
}

#[tokio::test]
async fn destroy_takes_the_controllers_load_balancers_and_leaves_another_clusters() {
    let bench = Bench::start().await;
    let (net, node) = cluster(&bench).await;
    controller_balancer(&bench, "by-network", json!({ "network": net["id"] })).await;
    controller_balancer(&bench, "by-target", targeting(&node)).await;
    controller_balancer(&bench, "stranger", json!({})).await;

    let (plan, writes) = (bench.plan(), bench.writes());
    plan.dispatcher.destroy().await.unwrap();
    let mut planned = plan.finish().await;
    assert_eq!(bench.writes(), writes);
    let mut deleted = bench.destroy().await.unwrap();
    planned.sort();
    deleted.sort();
    assert_eq!(planned, deleted);
    assert_eq!(bench.leftovers(), ["load_balancers"]);
    let left: Vec<Value> = bench.world("load_balancers").iter().map(|it| it["name"].clone()).collect();
    assert_eq!(left, ["stranger"]);
}

#[tokio::test]
async fn a_destroy_killed_after_the_servers_still_knows_the_controllers_load_balancer() {
    let bench = Bench::start().await;
    controller_balancer(&bench, "ingress", targeting(&cluster(&bench).await.1)).await;
    bench.inject("hold-after,method=DELETE,target=/servers/*");
    tokio::select! {
        _ = bench.destroy() => panic!("no server was deleted"),
        _ = bench.sim().held() => {}
    }
    bench.destroy().await.unwrap();
    assert_eq!(bench.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_load_balancer_made_while_the_servers_go_is_found_by_a_second_look() {
    let bench = Bench::start().await;
    let (net, _) = cluster(&bench).await;
    // While the deletion is turned away, the first look is over and the second cannot begin.
    bench.inject("fail=locked,method=DELETE,target=/servers/*,count=all");
    let controller = async {
        while bench.requests().iter().all(|entry| entry["method"] != "DELETE") {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        controller_balancer(&bench, "late", json!({ "network": net["id"] })).await;
        bench.sim().clear_faults();
    };
    tokio::join!(bench.destroy(), controller).0.unwrap();
    assert_eq!(bench.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_stranger_in_the_network_stops_destroy_before_anything_is_deleted() {
    let bench = Bench::start().await;
    let (net, _) = cluster(&bench).await;
    bench.by_hand("servers", server("visitor", json!({ "networks": [net["id"]] }))[0].clone()).await;
    let balancer =
        json!({ "name": "theirs", "load_balancer_type": "lb11", "location": "fsn1", "network": net["id"] });
    bench.by_hand("load_balancers", balancer).await;
    let writes = bench.writes();
    assert_says(
        &bench.destroy().await.unwrap_err(),
        &["network net", "server visitor", "load_balancer theirs"],
    );
    assert_eq!(bench.writes(), writes);
}

#[tokio::test]
async fn volumes_outlive_destroy_with_their_cost() {
    let bench = Bench::start().await;
    let (_, node) = cluster(&bench).await;
    bench.once("create_volume", json!([{ "name": "data", "size": 20, "server": node }])).await;
    let labels = json!({ "khost/deployment": "test", "khost/flow": "test", "khost/made-by": "controller" });
    bench
        .by_hand("volumes", json!({ "name": "pvc-1", "size": 10, "location": "fsn1", "labels": labels }))
        .await;

    let run = bench.apply();
    run.dispatcher.destroy().await.unwrap();
    let kept = run.dispatcher.report().kept;
    let [data, claim] = &kept[..] else { panic!("{kept:?}") };
    assert_eq!((data.indirect, claim.indirect), (false, true));
    assert_eq!(data.charge.as_ref().unwrap().monthly, 2.0 * claim.charge.as_ref().unwrap().monthly);
    assert_eq!(bench.leftovers(), ["volumes"]);
}

#[tokio::test]
async fn prune_takes_only_what_is_no_longer_declared_and_waits_out_its_use() {
    let bench = Bench::start().await;
    let (net, _) = cluster(&bench).await;
    bench.once("create_firewall", json!([{ "name": "wall" }])).await;
    bench.once("create_server", server("old", json!({ "firewalls": ["wall"] }))).await;
    controller_balancer(&bench, "ingress", json!({ "network": net["id"] })).await;
    bench.inject("fail=resource_in_use,method=DELETE,target=/firewalls/*,count=2");

    let run = bench.apply();
    run.ok("create_server", server("node", json!({ "network": "net" }))).await;
    run.dispatcher.settle_surplus(true).await.unwrap();
    assert_eq!(run.finish().await, ["delete server old", "delete firewall wall"]);
}

#[tokio::test]
async fn what_is_protected_or_in_use_is_not_deleted() {
    let bench = Bench::start().await;
    cluster(&bench).await;
    bench.once("create_server", server("node", json!({ "protect": true }))).await;
    let writes = bench.writes();
    assert_eq!(bench.once("create_server", server("node", json!({}))).await["protect"], true);
    assert_says(&bench.destroy().await.unwrap_err(), &["protect"]);
    let run = bench.apply();
    assert_says(&run.error("delete_server", json!(["node"])).await, &["protect"]);
    assert_says(&run.error("delete_network", json!(["net"])).await, &["used by server node"]);
    assert_says(
        &run.error("create_network", json!([{ "name": "net", "ip_range": "10.0.0.0/20" }])).await,
        &["replaced"],
    );
    assert_eq!(bench.writes(), writes);
}

#[tokio::test]
async fn a_firewall_that_still_lists_a_deleted_server_is_deleted_once_it_lets_go() {
    let bench = Bench::start().await;
    bench.once("create_firewall", json!([{ "name": "wall" }])).await;
    let node = bench.once("create_server", server("node", json!({ "firewalls": ["wall"] }))).await;
    bench.inject("fail=firewall_resource_not_found,target=*/remove_from_resources,count=all");
    let wall = format!("/firewalls/{}", bench.world("firewalls")[0]["id"]);

    let run = bench.apply();
    let server_goes = async {
        while bench.count("DELETE", &wall) == 0 {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        run.ok("delete_server", json!([node])).await
    };
    tokio::join!(run.ok("delete_firewall", json!(["wall"])), server_goes);
    assert_eq!(bench.leftovers(), ["ssh_keys"]);
}
