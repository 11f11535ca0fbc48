//! Both sides of the conversation, held to Google's discovery documents and Python client.

use serde_json::{Value, json};

use super::flow;
use crate::support::{Outcome, Site};

async fn recording() -> Site {
    let site = Site::start().await;
    site.sim.handle().update(|world| world.google.transcript = Some(Vec::new()));
    site
}

async fn tool(site: &Site, name: &str, argument: &str) -> Outcome {
    let mut python = site.program("python3");
    for variable in ["PATH", "KHOST_SPECS"] {
        python.env(variable, std::env::var(variable).expect(variable));
    }
    let script = format!("{}/tests/tools/{name}", env!("CARGO_MANIFEST_DIR"));
    python.args([&script, argument]).output().await.expect("python3 is on PATH").into()
}

async fn validate(site: &Site, transcript: &[Value]) -> Outcome {
    site.write("transcript.json", json!(transcript).to_string());
    tool(site, "check_discovery.py", "transcript.json").await
}

fn transcript(site: &Site) -> Vec<Value> {
    site.sim.handle().read(|world| world.google.transcript.clone().unwrap())
}

#[tokio::test]
#[ignore = "needs python3 and the discovery documents in KHOST_SPECS"]
async fn every_request_and_reply_fits_the_discovery_documents() {
    let site = recording().await;
    site.inject("action-error=preflight,service=google,target=*/bareMetalClusters");
    flow(&site, "run", "").await.exits(1);
    flow(&site, "run", "").await.ok();
    let changed = "bare_metal_version: 1.37.0-gke.1, description: East, control_plane_ips: [10.84.16.11, 10.84.16.12, 10.84.16.14], \
                   service_cidrs: [172.26.0.0/15], worker_node_ips: [10.84.16.21], worker_labels: {a: b}, worker_taints: ['a=b:NoSchedule'], \
                   control_plane_labels: {a: b}, annotations: {a: b}, admin_user_emails: [a@example.com], login_user: ops, \
                   lb_address_pools: [{name: all, addresses: [10.84.16.101/32], avoid_buggy_ips: true, manual_assign: true}]";
    flow(&site, "run --yes", changed).await.ok();
    flow(&site, "destroy --yes", "").await.ok();
    let bgp = "load_balancer: bgp, bgp_asn: 65001, bgp_peers: [{asn: 65000, ip_address: 10.84.16.1}], lb_node_ips: [10.84.16.41], \
               max_pods_per_node: 64, proxy: {uri: 'http://proxy:3128', no_proxy: [.lan]}, services: [dns.googleapis.com]";
    for changes in [bgp, "load_balancer: manual, lb_address_pools: []"] {
        flow(&site, "run", changes).await.ok();
        flow(&site, "destroy --yes", changes).await.ok();
    }
    let mut transcript = transcript(&site);
    println!("{}", validate(&site, &transcript).await.ok().stdout);

    let creation = transcript.iter_mut().find(|it| it["body"]["storage"].is_object()).unwrap();
    creation["body"]["nodeConfig"] = json!({ "maxPodsPerNode": 110, "runtime": "x" });
    creation["reply"]["metadata"]["type"] = "MAKE".into();
    validate(&site, &transcript).await.fails(&["maxPodsPerNode", "runtime", "MAKE"]);
}

#[tokio::test]
#[ignore = "needs python3 with google-api-python-client and PySocks, and the discovery documents in KHOST_SPECS"]
async fn googles_python_client_drives_the_simulator() {
    let site = recording().await;
    tool(&site, "google_round_trip.py", "a-project").await.ok();
    println!("{}", validate(&site, &transcript(&site)).await.ok().stdout);
}
