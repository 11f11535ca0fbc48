//! The rules of each kind of Hetzner resource.

use khost_sim::Options;
use khost_sim::hetzner::{self, ProjectId, ServiceLoadBalancer};
use serde_json::{Value, json};

use crate::support::{Cloud, order};

const NONE: Value = Value::Null;
pub const PUBLIC_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJ7SKTLsEBbfX9nBatZRPFAEIB6NuyRv2o/V5WCYvDUt";

fn action(server: &Value, name: &str) -> String {
    format!("/servers/{}/actions/{name}", server["id"])
}

#[tokio::test]
async fn a_key_is_unique_by_its_md5_fingerprint() {
    let cloud = Cloud::start().await;
    let id = cloud.create("ssh_keys", json!({ "name": "mine", "public_key": PUBLIC_KEY })).await;
    let again = json!({ "name": "other", "public_key": format!("{PUBLIC_KEY} comment") });
    assert_eq!(cloud.refusal("POST", "/ssh_keys", again).await, "409 uniqueness_error");
    let indented = json!({ "name": "other", "public_key": format!(" {PUBLIC_KEY}") });
    assert_eq!(cloud.refusal("POST", "/ssh_keys", indented).await, "422 invalid_input");
    // As `ssh-keygen -l -E md5` prints it.
    let found = cloud.get("/ssh_keys?fingerprint=91:b5:1f:c2:d9:a0:25:82:63:99:5d:aa:ba:5f:d9:ef").await;
    assert_eq!(found["ssh_keys"][0]["id"], id);
    assert!(cloud.post("/servers", order("a", json!({ "ssh_keys": [id] }))).await["root_password"].is_null());
}

#[tokio::test]
async fn deleting_a_server_frees_all_that_it_held_and_its_address_is_reused() {
    let cloud = Cloud::start().await;
    let network = cloud.network("net").await;
    let group = cloud.create("placement_groups", json!({ "name": "g", "type": "spread" })).await;
    let firewall = cloud.create("firewalls", json!({ "name": "f" })).await;
    let volume = cloud.create("volumes", json!({ "name": "v", "size": 10, "location": "fsn1" })).await;
    let extra = json!({
        "networks": [network], "placement_group": group, "firewalls": [{ "firewall": firewall }], "volumes": [volume],
    });
    let server = cloud.server("a", extra).await;
    cloud.server("b", NONE).await;
    let floating = cloud.create("floating_ips", json!({ "type": "ipv6", "server": server["id"] })).await;
    let held = [
        (format!("/placement_groups/{group}"), "422 resource_in_use"),
        (format!("/firewalls/{firewall}"), "422 resource_in_use"),
        (format!("/volumes/{volume}"), "422 resource_in_use"),
        (format!("/floating_ips/{floating}"), "422 must_be_unassigned"),
    ];
    for (path, refusal) in &held {
        assert_eq!(&cloud.refusal("DELETE", path, NONE).await, refusal);
    }
    cloud.ok("DELETE", &format!("/servers/{}", server["id"]), NONE).await;
    for (path, _) in &held {
        cloud.ok("DELETE", path, NONE).await;
    }
    assert_eq!(cloud.get("/primary_ips").await["meta"]["pagination"]["total_entries"], 2);
    let successor = cloud.server("c", json!({ "networks": [network] })).await;
    assert_eq!(successor["public_net"]["ipv4"]["ip"], server["public_net"]["ipv4"]["ip"]);
    assert_eq!(successor["private_net"][0]["ip"], server["private_net"][0]["ip"]);
}

#[tokio::test]
async fn protection_stops_deletion_and_rebuilding() {
    let cloud = Cloud::start().await;
    let server = cloud.server("a", NONE).await;
    let (protect, rebuild) = (action(&server, "change_protection"), action(&server, "rebuild"));
    assert_eq!(cloud.refusal("POST", &protect, json!({ "delete": true })).await, "422 invalid_input");
    cloud.post(&protect, json!({ "delete": true, "rebuild": true })).await;
    assert_eq!(cloud.refusal("DELETE", &format!("/servers/{}", server["id"]), NONE).await, "423 protected");
    assert_eq!(cloud.refusal("POST", &rebuild, json!({ "image": "debian-13" })).await, "423 protected");
    cloud.post(&protect, json!({ "delete": false, "rebuild": false })).await;
    cloud.post(&rebuild, json!({ "image": "debian-13" })).await;
    let rebuilt = &cloud.sim.show()["servers"][0];
    assert_eq!((&rebuilt["image"]["name"], &rebuilt["status"]), (&json!("debian-13"), &json!("running")));
}

#[tokio::test]
async fn an_update_replaces_all_labels_and_frees_the_old_name() {
    let cloud = Cloud::start().await;
    let path = format!("/servers/{}", cloud.server("a", json!({ "labels": { "old": "1" } })).await["id"]);
    let updated = cloud.ok("PUT", &path, json!({ "name": "b", "labels": { "new": "2" } })).await;
    assert_eq!(updated["server"]["labels"], json!({ "new": "2" }));
    cloud.server("a", NONE).await;
    assert_eq!(cloud.refusal("PUT", &path, json!({ "name": "a" })).await, "409 uniqueness_error");
    assert_eq!(cloud.refusal("PUT", &path, json!({ "user_data": "" })).await, "422 invalid_input");
}

#[tokio::test]
async fn a_placement_group_holds_ten_and_takes_only_stopped_servers() {
    let cloud = Cloud::start().await;
    let group = json!({ "placement_group": cloud.create("placement_groups", json!({ "name": "g", "type": "spread" })).await });
    for index in 0..9 {
        cloud.server(&format!("s{index}"), group.clone()).await;
    }
    let late = cloud.server("late", NONE).await;
    let join = action(&late, "add_to_placement_group");
    assert_eq!(cloud.refusal("POST", &join, group.clone()).await, "422 server_not_stopped");
    cloud.post(&action(&late, "shutdown"), NONE).await;
    cloud.post(&join, group.clone()).await;
    assert_eq!(cloud.refusal("POST", "/servers", order("eleventh", group)).await, "422 service_error");
}

#[tokio::test]
async fn private_addresses_are_checked_against_subnets_zones_and_each_other() {
    let cloud = Cloud::start().await;
    let network = cloud.network("net").await;
    let attach =
        action(&cloud.server("a", json!({ "start_after_create": false })).await, "attach_to_network");
    let taken = cloud.server("b", json!({ "networks": [network] })).await["private_net"][0]["ip"].take();
    for ip in [taken, json!("10.0.0.1"), json!("10.0.0.255"), json!("10.0.1.5")] {
        let refusal = cloud.refusal("POST", &attach, json!({ "network": network, "ip": ip })).await;
        assert_eq!(refusal, "422 ip_not_available");
    }
    cloud.post(&attach, json!({ "network": network, "ip": "10.0.0.9" })).await;
    assert_eq!(
        cloud.refusal("POST", &attach, json!({ "network": network })).await,
        "422 server_already_attached"
    );
    let twin = json!({ "network": cloud.network("twin").await });
    assert_eq!(cloud.refusal("POST", &attach, twin).await, "422 networks_overlap");
    let overseas = order("c", json!({ "server_type": "cpx11", "location": "ash", "networks": [network] }));
    assert_eq!(cloud.refusal("POST", "/servers", overseas).await, "422 no_subnet_available");

    let (path, subnet) = (format!("/networks/{network}"), json!({ "ip_range": "10.0.0.0/24" }));
    assert_eq!(
        cloud.refusal("POST", &format!("{path}/actions/delete_subnet"), subnet).await,
        "422 service_error"
    );
    cloud.ok("DELETE", &path, NONE).await;
    assert_eq!(cloud.sim.show()["servers"][0]["private_net"], json!([]));
}

#[tokio::test]
async fn a_network_takes_one_change_at_a_time_and_no_overlap() {
    let cloud =
        Cloud::with(Options { latency: "none,action=1h".parse().unwrap(), ..Options::default() }).await;
    let add = format!("/networks/{}/actions/add_subnet", cloud.network("net").await);
    let subnet =
        |range: Option<&str>| json!({ "type": "cloud", "network_zone": "eu-central", "ip_range": range });
    for range in ["10.0.0.128/25", "10.1.0.0/24", "10.0.1.1/24", "10.0.1.0/31"] {
        assert_eq!(cloud.refusal("POST", &add, subnet(Some(range))).await, "422 invalid_input");
    }
    cloud.post(&add, subnet(None)).await;
    assert_eq!(cloud.refusal("POST", &add, subnet(None)).await, "409 conflict");
    assert_eq!(cloud.sim.show()["networks"][0]["subnets"][1]["ip_range"], "10.0.1.0/24");
    let public = json!({ "name": "public", "ip_range": "198.51.100.0/24" });
    assert_eq!(cloud.refusal("POST", "/networks", public).await, "422 invalid_input");
}

#[tokio::test]
async fn a_network_holds_a_hundred_resources() {
    let cloud = Cloud::start().await;
    let network = cloud.network("net").await;
    let balancer = |index| json!({ "name": format!("lb{index}"), "load_balancer_type": "lb11", "location": "fsn1", "network": network });
    for index in 0..100 {
        cloud.post("/load_balancers", balancer(index)).await;
    }
    let refusal = cloud.refusal("POST", "/servers", order("a", json!({ "networks": [network] }))).await;
    assert_eq!(refusal, "403 resource_limit_exceeded");
}

#[tokio::test]
async fn firewall_rules_are_checked_and_a_server_takes_five_firewalls() {
    let cloud = Cloud::start().await;
    for rule in [
        json!({ "direction": "in", "protocol": "tcp", "source_ips": ["0.0.0.0/0"] }),
        json!({ "direction": "in", "protocol": "tcp", "port": 22, "source_ips": ["0.0.0.0/0"] }),
        json!({ "direction": "in", "protocol": "icmp", "port": "22", "source_ips": ["0.0.0.0/0"] }),
        json!({ "direction": "in", "protocol": "tcp", "port": "22", "source_ips": ["198.51.100.1/24"] }),
        json!({ "direction": "out", "protocol": "tcp", "port": "22", "source_ips": ["0.0.0.0/0"] }),
    ] {
        let refusal = cloud.refusal("POST", "/firewalls", json!({ "name": "f", "rules": [rule] })).await;
        assert_eq!(refusal, "422 invalid_input");
    }
    let server = cloud.server("a", json!({ "labels": { "role": "web" } })).await;
    let by_label = json!([{ "type": "label_selector", "label_selector": { "selector": "role=web" } }]);
    let firewall = |index| json!({ "name": format!("f{index}"), "apply_to": by_label });
    let mut last = 0;
    for index in 0..5 {
        last = cloud.create("firewalls", firewall(index)).await;
    }
    assert_eq!(cloud.refusal("POST", "/firewalls", firewall(5)).await, "403 resource_limit_exceeded");
    let remove = format!("/firewalls/{last}/actions/remove_from_resources");
    let one = json!({ "remove_from": [{ "type": "server", "server": { "id": server["id"] } }] });
    assert_eq!(cloud.refusal("POST", &remove, one).await, "422 firewall_managed_by_label_selector");
    cloud.post(&remove, json!({ "remove_from": by_label })).await;
    cloud.ok("DELETE", &format!("/firewalls/{last}"), NONE).await;
}

#[tokio::test]
async fn a_load_balancer_needs_a_network_for_private_targets_and_is_deleted_by_an_action() {
    let cloud = Cloud::start().await;
    let network = cloud.network("net").await;
    let (inside, outside) =
        (cloud.server("in", json!({ "networks": [network] })).await, cloud.server("out", NONE).await);
    let service = json!({ "protocol": "tcp", "listen_port": 6443, "destination_port": 6443 });
    let body = json!({ "name": "lb", "load_balancer_type": "lb11", "network_zone": "eu-central", "services": [service] });
    let path = format!("/load_balancers/{}", cloud.create("load_balancers", body).await);
    let add = format!("{path}/actions/add_target");
    let target = |server: &Value| json!({ "type": "server", "server": { "id": server["id"] }, "use_private_ip": true });

    let refusal = cloud.refusal("POST", &format!("{path}/actions/add_service"), service).await;
    assert_eq!(refusal, "412 source_port_already_used");
    assert_eq!(
        cloud.refusal("POST", &add, target(&inside)).await,
        "422 load_balancer_not_attached_to_network"
    );
    cloud.post(&format!("{path}/actions/attach_to_network"), json!({ "network": network })).await;
    assert_eq!(
        cloud.refusal("POST", &add, target(&outside)).await,
        "422 resolve_cloud_private_targets_error"
    );
    cloud.post(&add, target(&inside)).await;
    assert_eq!(cloud.refusal("POST", &add, target(&inside)).await, "422 target_already_defined");
    assert_eq!(
        cloud.get(&path).await["load_balancer"]["targets"][0]["health_status"][0]["status"],
        "unhealthy"
    );

    let deleted = cloud.send("DELETE", &path, NONE).await.unwrap();
    assert_eq!((deleted.status, &deleted.body["action"]["status"]), (201, &json!("running")));
    assert_eq!(cloud.sim.show()["networks"][0]["load_balancers"], json!([]));
}

#[tokio::test]
async fn a_primary_ip_of_its_own_outlives_its_server_and_moves_only_between_stopped_ones() {
    let cloud = Cloud::start().await;
    let id = cloud.create("primary_ips", json!({ "name": "ip", "type": "ipv4", "location": "fsn1" })).await;
    let (path, using) = (format!("/primary_ips/{id}"), json!({ "public_net": { "ipv4": id } }));
    let server = cloud.server("a", using.clone()).await;
    assert_eq!(cloud.refusal("POST", "/servers", order("b", using)).await, "422 primary_ip_assigned");
    assert_eq!(
        cloud.refusal("POST", &format!("{path}/actions/unassign"), NONE).await,
        "422 server_not_stopped"
    );
    assert_eq!(cloud.refusal("DELETE", &path, NONE).await, "422 must_be_unassigned");
    cloud.ok("DELETE", &format!("/servers/{}", server["id"]), NONE).await;
    assert_eq!(cloud.get(&path).await["primary_ip"]["assignee_type"], "unassigned");
}

#[tokio::test]
async fn controllers_make_one_labelled_load_balancer_for_a_service() {
    let cloud = Cloud::start().await;
    let network = cloud.network("net").await;
    let server = cloud.server("a", json!({ "networks": [network] })).await["id"].as_u64().unwrap();
    let ensure = |servers| {
        let wanted = ServiceLoadBalancer {
            service_uid: "uid-1".into(),
            name: "auid1".into(),
            location: "fsn1".into(),
            network: Some(network),
            ports: vec![(80, 30080)],
            servers,
        };
        cloud
            .sim
            .handle()
            .update(|world| hetzner::ensure_service_load_balancer(world, ProjectId::Main, wanted))
            .unwrap()
    };
    assert_eq!(ensure(vec![]), ensure(vec![server]));
    let found =
        cloud.get("/load_balancers?label_selector=hcloud-ccm/service-uid").await["load_balancers"].take();
    assert_eq!(found[0]["targets"][0]["server"]["id"], server);
    assert_eq!(found[0]["private_net"][0]["network"], network);
    cloud.sim.handle().update(|world| hetzner::delete_service_load_balancer(world, ProjectId::Main, "uid-1"));
    assert_eq!(cloud.sim.show()["load_balancers"], json!([]));
}
