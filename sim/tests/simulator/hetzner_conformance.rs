//! The Hetzner API against Hetzner's own client and OpenAPI document.

use std::process::Stdio;

use khost_sim::hetzner::Kind;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::hetzner_resources::PUBLIC_KEY;
use crate::support::{Cloud, order};

const NONE: Value = Value::Null;

fn python(tool: &str) -> Command {
    let mut command = Command::new("python3");
    command.arg(format!("{}/../tests/tools/{tool}", env!("CARGO_MANIFEST_DIR")));
    command
}

/// Whether the exchanges match the document, and what the checker printed.
async fn check_openapi(exchanges: Value) -> (bool, String) {
    let mut checker =
        python("check_openapi.py").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("python3");
    checker.stdin.take().unwrap().write_all(exchanges.to_string().as_bytes()).await.unwrap();
    let output = checker.wait_with_output().await.unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

fn assert_empty(cloud: &Cloud) {
    let shown = cloud.sim.show();
    Kind::ALL.iter().for_each(|kind| assert_eq!(shown[kind.plural()], json!([])));
}

/// Records requests, all of which must succeed, with their replies.
struct Tour {
    cloud: Cloud,
    exchanges: Vec<Value>,
}

impl Tour {
    async fn send(&mut self, method: &str, path: &str, body: Value) -> Value {
        let answer = self.cloud.send(method, path, body.clone()).await.unwrap();
        assert!(answer.status < 300, "{method} {path}: {}", answer.body);
        let (target, query) = path.split_once('?').unwrap_or((path, ""));
        self.exchanges.push(json!({
            "method": method, "target": target, "query": query, "body": body,
            "status": answer.status, "reply": answer.body,
        }));
        answer.body
    }

    async fn create(&mut self, list: &str, body: Value) -> u64 {
        self.send("POST", &format!("/{list}"), body).await[list.trim_end_matches('s')]["id"].as_u64().unwrap()
    }

    /// Runs each action on one resource, waits for it, and reads the resource back.
    async fn act(&mut self, list: &str, id: u64, actions: &[(&str, Value)]) {
        for (action, body) in actions {
            let reply = self.send("POST", &format!("/{list}/{id}/actions/{action}"), body.clone()).await;
            let started = reply.get("action").unwrap_or(&reply["actions"][0]);
            let ended = self.send("GET", &format!("/actions?id={}", started["id"]), NONE).await;
            assert_eq!(ended["actions"][0]["status"], "success", "{action}");
            self.send("GET", &format!("/{list}/{id}"), NONE).await;
        }
        self.send("GET", &format!("/{list}/{id}/actions?sort=id:desc"), NONE).await;
    }

    async fn network(&mut self) -> u64 {
        let subnet = |range| json!({ "type": "cloud", "ip_range": range, "network_zone": "eu-central" });
        let route = json!({ "destination": "10.42.0.0/24", "gateway": "10.0.0.2" });
        let body = json!({ "name": "net", "ip_range": "10.0.0.0/16", "subnets": [subnet("10.0.0.0/24")] });
        let id = self.create("networks", body).await;
        let actions = [
            ("add_subnet", subnet("10.0.1.0/24")),
            ("delete_subnet", json!({ "ip_range": "10.0.1.0/24" })),
            ("add_route", route.clone()),
            ("delete_route", route),
            ("change_ip_range", json!({ "ip_range": "10.0.0.0/15" })),
            ("change_protection", json!({ "delete": false })),
        ];
        self.act("networks", id, &actions).await;
        id
    }

    /// Ends with the server stopped, in the network, and without an IPv6 address.
    async fn server(&mut self, network: u64) -> u64 {
        self.create("ssh_keys", json!({ "name": "key", "public_key": PUBLIC_KEY })).await;
        let group = self.create("placement_groups", json!({ "name": "group", "type": "spread" })).await;
        let extra = json!({
            "ssh_keys": ["key"], "networks": [network], "placement_group": group, "labels": { "role": "web" },
            "public_net": { "enable_ipv6": false },
        });
        let id = self.create("servers", order("a", extra)).await;
        let actions = [
            ("reboot", NONE),
            ("reset", NONE),
            ("rebuild", json!({ "image": "debian-13" })),
            ("detach_from_network", json!({ "network": network })),
            ("attach_to_network", json!({ "network": network, "ip": "10.0.0.7", "alias_ips": ["10.0.0.8"] })),
            ("change_alias_ips", json!({ "network": network, "alias_ips": ["10.0.0.8", "10.0.0.9"] })),
            ("shutdown", NONE),
            ("poweron", NONE),
            ("poweroff", NONE),
            ("change_type", json!({ "server_type": "cx33", "upgrade_disk": false })),
            ("poweroff", NONE),
            ("remove_from_placement_group", NONE),
            ("add_to_placement_group", json!({ "placement_group": group })),
        ];
        self.act("servers", id, &actions).await;
        id
    }

    async fn attachments(&mut self, server: u64) {
        let volume = self.create("volumes", json!({ "name": "disk", "size": 10, "server": server })).await;
        let actions =
            [("detach", NONE), ("resize", json!({ "size": 20 })), ("attach", json!({ "server": server }))];
        self.act("volumes", volume, &actions).await;
        let assignee = json!({ "assignee_type": "server", "assignee_id": server });
        let primary =
            self.create("primary_ips", json!({ "name": "six", "type": "ipv6", "location": "fsn1" })).await;
        self.act(
            "primary_ips",
            primary,
            &[("assign", assignee.clone()), ("unassign", NONE), ("assign", assignee)],
        )
        .await;
        let floating = self.create("floating_ips", json!({ "type": "ipv4", "home_location": "nbg1" })).await;
        self.act("floating_ips", floating, &[("assign", json!({ "server": server })), ("unassign", NONE)])
            .await;

        let rules = json!([
            { "direction": "in", "protocol": "tcp", "port": "22", "source_ips": ["0.0.0.0/0", "::/0"] },
            { "direction": "out", "protocol": "icmp", "destination_ips": ["0.0.0.0/0"] },
        ]);
        let subjects = json!([
            { "type": "server", "server": { "id": server } },
            { "type": "label_selector", "label_selector": { "selector": "role=web" } },
        ]);
        let firewall = self.create("firewalls", json!({ "name": "wall" })).await;
        let actions = [
            ("set_rules", json!({ "rules": rules })),
            ("apply_to_resources", json!({ "apply_to": subjects })),
            ("remove_from_resources", json!({ "remove_from": subjects })),
        ];
        self.act("firewalls", firewall, &actions).await;
    }

    async fn load_balancer(&mut self, network: u64, server: u64) {
        let id = self
            .create(
                "load_balancers",
                json!({ "name": "lb", "load_balancer_type": "lb11", "location": "fsn1" }),
            )
            .await;
        let service = |protocol, port| {
            json!({
                "protocol": protocol, "listen_port": port, "destination_port": port, "proxyprotocol": false,
                "health_check": { "protocol": protocol, "port": port, "interval": 5, "timeout": 3, "retries": 1 },
            })
        };
        let direct = json!({ "type": "server", "server": { "id": server } });
        let selected = json!({ "type": "label_selector", "label_selector": { "selector": "role" }, "use_private_ip": true });
        let actions = [
            ("attach_to_network", json!({ "network": network })),
            ("add_service", service("tcp", 6443)),
            ("add_service", service("http", 80)),
            ("update_service", json!({ "listen_port": 80, "destination_port": 8080 })),
            ("add_target", direct.clone()),
            ("add_target", selected),
            ("remove_target", direct),
            ("delete_service", json!({ "listen_port": 80 })),
            ("change_algorithm", json!({ "type": "least_connections" })),
            ("change_type", json!({ "load_balancer_type": "lb21" })),
            ("disable_public_interface", NONE),
            ("enable_public_interface", NONE),
            ("detach_from_network", json!({ "network": network })),
        ];
        self.act("load_balancers", id, &actions).await;
    }

    /// Visits every simulated endpoint, and leaves the project empty.
    async fn take() -> Self {
        let mut tour = Self { cloud: Cloud::start().await, exchanges: Vec::new() };
        tour.send("GET", "/pricing", NONE).await;
        for list in ["locations", "server_types", "images", "load_balancer_types"] {
            let first = tour.send("GET", &format!("/{list}?per_page=50"), NONE).await[list][0]["id"].take();
            tour.send("GET", &format!("/{list}/{first}"), NONE).await;
        }
        let network = tour.network().await;
        let server = tour.server(network).await;
        tour.attachments(server).await;
        tour.load_balancer(network, server).await;
        let imaging = [
            ("enable_rescue", json!({ "type": "linux64" })),
            ("create_image", json!({ "type": "snapshot" })),
        ];
        tour.act("servers", server, &imaging).await;
        for list in Kind::ALL.iter().map(|kind| kind.plural()) {
            let (query, name) =
                if list == "images" { ("?type=snapshot", "description") } else { ("", "name") };
            let id = tour.send("GET", &format!("/{list}{query}"), NONE).await[list][0]["id"].take();
            tour.send("PUT", &format!("/{list}/{id}"), json!({ name: "renamed", "labels": {} })).await;
            tour.send("DELETE", &format!("/{list}/{id}"), NONE).await;
        }
        tour
    }
}

#[tokio::test]
async fn every_endpoint_works_and_everything_can_be_deleted() {
    assert_empty(&Tour::take().await.cloud);
}

#[tokio::test]
#[ignore = "needs python3 with jsonschema, and KHOST_SPECS"]
async fn replies_match_the_openapi_document() {
    let Tour { cloud, mut exchanges } = Tour::take().await;
    let missing = cloud.send("GET", "/servers/1", NONE).await.unwrap();
    exchanges.push(
        json!({ "method": "GET", "target": "/servers/1", "status": missing.status, "reply": missing.body }),
    );
    for input in [exchanges.into(), cloud.sim.show()] {
        let (matches, report) = check_openapi(input).await;
        assert!(matches, "{report}");
    }
}

#[tokio::test]
#[ignore = "needs python3 with jsonschema, and KHOST_SPECS"]
async fn the_openapi_checker_finds_each_kind_of_mistake() {
    let (matches, report) = check_openapi(json!([
        { "method": "POST", "target": "/servers", "body": order("a", json!({ "public_net": { "v4": 1 }, "networks": ["x"] })) },
        { "method": "GET", "target": "/servers", "query": "page=two&colour=red" },
        { "method": "GET", "target": "/datacenters" },
        { "method": "DELETE", "target": "/load_balancers/1", "status": 204, "reply": null },
        { "method": "GET", "target": "/images/1", "status": 200, "reply": { "image": { "deprecated": null } } },
    ]))
    .await;
    assert!(!matches);
    for problem in [
        "public_net.v4",
        "networks[0]",
        "query.page",
        "query.colour",
        "no such operation",
        "status 204",
        "image.deprecated",
    ] {
        assert!(report.contains(problem), "{problem} is not in: {report}");
    }
}

#[tokio::test]
#[ignore = "needs python3 with hcloud"]
async fn the_official_python_client_creates_lists_and_deletes_each_named_kind() {
    let cloud = Cloud::start().await;
    let status =
        python("hcloud_round_trip.py").arg(PUBLIC_KEY).envs(cloud.sim.env()).status().await.expect("python3");
    assert!(status.success());
    let log = cloud.sim.show()["log"].take();
    assert_eq!(
        log.as_array().unwrap().iter().filter(|entry| entry["method"] == "DELETE").count(),
        Kind::ALL.iter().filter(|kind| **kind != Kind::Snapshot).count()
    );
    assert_empty(&cloud);
}
