//! Who can reach what: firewalls, private networks and load balancers.

use khost_sim::Options;
use khost_sim::door::{Destination, Origin, Unreachable, reachable};
use khost_sim::hetzner::{ProjectId, find_server};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::support::Cloud;

fn public_ip(resource: &Value) -> &str {
    resource["public_net"]["ipv4"]["ip"].as_str().unwrap()
}

fn machine(cloud: &Cloud, name: &str) -> u64 {
    cloud.sim.handle().read(|world| find_server(world, ProjectId::Main, name)).unwrap().machine
}

fn reach(cloud: &Cloud, from: Origin, host: &str, port: u16) -> Result<Destination, Unreachable> {
    cloud.sim.handle().read(|world| reachable(world, from, host, port))
}

fn sshd(cloud: &Cloud, name: &str) -> Result<Destination, Unreachable> {
    Ok(Destination::Machine { id: machine(cloud, name), port: 22 })
}

/// Order fields for a server behind a firewall that admits SSH from `source` only.
async fn guarded(cloud: &Cloud, source: &str) -> Value {
    let rule = json!({ "direction": "in", "protocol": "tcp", "port": "20-22", "source_ips": [source] });
    let firewall = cloud.create("firewalls", json!({ "name": "wall", "rules": [rule] })).await;
    json!({ "firewalls": [{ "firewall": firewall }], "networks": [cloud.network("net").await] })
}

#[tokio::test]
async fn a_firewall_drops_what_no_rule_admits_and_a_closed_port_refuses() {
    let cloud = Cloud::start().await;
    let server = cloud.server("a", guarded(&cloud, "198.51.100.0/24").await).await;
    let from_outside = |port| reach(&cloud, Origin::Operator, public_ip(&server), port);
    assert_eq!(from_outside(21), Err(Unreachable::Refused));
    assert_eq!(from_outside(23), Err(Unreachable::Dropped));
    for (caller, expected) in [
        ("", sshd(&cloud, "a")),
        ("198.51.100.24", sshd(&cloud, "a")),
        ("192.0.2.1", Err(Unreachable::Dropped)),
    ] {
        cloud.sim.configure(|options| options.caller_ip = caller.parse().ok());
        assert_eq!(from_outside(22), expected);
    }
}

#[tokio::test]
async fn a_private_network_is_unfiltered_and_closed_to_outsiders() {
    let cloud = Cloud::start().await;
    let extra = guarded(&cloud, "198.51.100.0/24").await;
    let server = cloud.server("a", extra.clone()).await;
    let private_only = json!({ "networks": extra["networks"], "public_net": { "enable_ipv4": false, "enable_ipv6": false } });
    cloud.server("inside", private_only).await;
    cloud.server("outside", Value::Null).await;
    let [inside, outside] = ["inside", "outside"].map(|name| Origin::Machine(machine(&cloud, name)));

    assert_eq!(reach(&cloud, inside, "10.0.0.2", 22), sshd(&cloud, "a"));
    assert_eq!(reach(&cloud, inside, "127.0.0.1", 22), sshd(&cloud, "inside"));
    assert_eq!(reach(&cloud, inside, "10.0.0.99", 22), Err(Unreachable::NoRoute));
    assert_eq!(reach(&cloud, inside, "get.k3s.io", 443), Err(Unreachable::NoRoute));
    assert_eq!(reach(&cloud, outside, public_ip(&server), 22), Err(Unreachable::Dropped));
    for from in [outside, Origin::Operator] {
        assert_eq!(reach(&cloud, from, "10.0.0.2", 22), Err(Unreachable::Dropped));
    }
    let route = json!({ "destination": "0.0.0.0/0", "gateway": "10.0.0.2" });
    cloud.post(&format!("/networks/{}/actions/add_route", extra["networks"][0]), route).await;
    assert!(reach(&cloud, inside, "get.k3s.io", 443).is_ok());
}

#[tokio::test]
async fn the_first_outbound_rule_closes_everything_else() {
    let cloud = Cloud::start().await;
    let rule =
        json!({ "direction": "out", "protocol": "tcp", "port": "443", "destination_ips": ["0.0.0.0/0"] });
    let firewall = cloud.create("firewalls", json!({ "name": "wall", "rules": [rule] })).await;
    cloud.server("a", json!({ "firewalls": [{ "firewall": firewall }] })).await;
    let from = Origin::Machine(machine(&cloud, "a"));
    assert!(reach(&cloud, from, "get.k3s.io", 443).is_ok());
    assert_eq!(reach(&cloud, from, "get.k3s.io", 80), Err(Unreachable::Dropped));
}

#[tokio::test]
async fn a_load_balancer_sends_to_a_healthy_target() {
    let cloud = Cloud::start().await;
    let mut extra = guarded(&cloud, "198.51.100.0/24").await;
    extra["labels"] = json!({ "role": "api" });
    let first = cloud.server("a", extra.clone()).await;
    cloud.server("b", extra.clone()).await;
    let balancer = async |name: &str, private: bool| {
        let body = json!({
            "name": name, "load_balancer_type": "lb11", "location": "fsn1", "network": extra["networks"][0],
            "services": [{ "protocol": "tcp", "listen_port": 2222, "destination_port": 22 }],
            "targets": [{ "type": "label_selector", "label_selector": { "selector": "role=api" }, "use_private_ip": private }],
        });
        cloud.post("/load_balancers", body).await["load_balancer"].take()
    };
    let (private, behind_the_firewall) = (balancer("private", true).await, balancer("public", false).await);
    assert_eq!(
        reach(&cloud, Origin::Operator, public_ip(&behind_the_firewall), 2222),
        Err(Unreachable::Refused)
    );
    assert_eq!(reach(&cloud, Origin::Operator, public_ip(&private), 2222), sshd(&cloud, "a"));
    cloud.post(&format!("/servers/{}/actions/poweroff", first["id"]), Value::Null).await;
    assert_eq!(reach(&cloud, Origin::Operator, public_ip(&private), 2222), sshd(&cloud, "b"));
}

#[tokio::test]
async fn a_connection_to_a_stopped_server_waits_until_it_starts() {
    let cloud = Cloud::with(Options { latency: "none:0.01".parse().unwrap(), ..Options::default() }).await;
    let server = cloud.server("a", json!({ "start_after_create": false })).await;
    assert_eq!(reach(&cloud, Origin::Operator, public_ip(&server), 22), Err(Unreachable::Dropped));
    let power_on = format!("/servers/{}/actions/poweron", server["id"]);
    let (stream, _) = tokio::join!(cloud.dial(public_ip(&server), 22), cloud.post(&power_on, Value::Null));
    assert_eq!(stream.unwrap().read_u32().await.unwrap().to_be_bytes(), *b"SSH-");
}

#[tokio::test]
async fn ssh_to_an_unknown_host_assumes_that_it_is_the_users_own() {
    let cloud = Cloud::start().await;
    let mut stream = cloud.dial("192.168.7.20", 22).await.unwrap();
    assert_eq!(stream.read_u32().await.unwrap().to_be_bytes(), *b"SSH-");
    assert!(cloud.sim.show()["assumptions"].to_string().contains("192.168.7.20"));
}
