//! `anthos_baremetal.rhai`, starting from the variable file of Google's Terraform sample.

mod conformance;
mod credentials;
mod failures;
mod life_cycle;

use serde_json::{Value, json};

use crate::support::{Operator, Outcome, Site};

const SCRIPT: &str = "anthos_baremetal.rhai";
const SAMPLE: &str = include_str!("../../fixtures/anthos/terraform.tfvars");
const CLUSTER: &str = "projects/example-depot-fleet/locations/us-central1/bareMetalClusters/depot-east";
const NO_CHANGES: [&str; 0] = [];

/// Runs the flow on the sample, with the YAML in `changes` laid over it.
async fn flow(operator: &Operator, verb: &str, changes: &str) -> Outcome {
    operator.write("terraform.tfvars", SAMPLE);
    operator.write("changes.yaml", format!("{{{changes}}}"));
    operator.khost(&format!("{verb} {SCRIPT} -f terraform.tfvars -f changes.yaml --json")).await
}

async fn built(changes: &str) -> Site {
    let site = Site::start().await;
    flow(&site, "run", changes).await.ok();
    site
}

/// `kind` is `clusters` or `node_pools`.
fn live(site: &Site, kind: &str) -> Vec<Value> {
    site.world().0["google"][kind].as_array().unwrap().clone()
}

/// The writes to the On-Prem API with this method.
fn sent(site: &Site, method: &str) -> Vec<Value> {
    let is_match = |it: &&Value| {
        it["host"] == "gkeonprem.googleapis.com" && it["write"] == true && it["method"] == method
    };
    site.world().list("log").iter().filter(is_match).cloned().collect()
}

fn masks(site: &Site) -> Vec<String> {
    let mask =
        |patch: &Value| patch["query"].as_str().unwrap().replace("updateMask=", "").replace("%2C", ",");
    sent(site, "PATCH").iter().map(mask).collect()
}

/// Someone who works on the project without khost.
struct Console {
    client: reqwest::Client,
    token: String,
}

impl Console {
    async fn open(site: &Site) -> Self {
        let authority =
            reqwest::Certificate::from_pem(&std::fs::read(&site.env["KHOST_CA_FILE"]).unwrap()).unwrap();
        let proxy = reqwest::Proxy::all(&site.env["KHOST_PROXY"]).unwrap();
        let client = reqwest::Client::builder().proxy(proxy).tls_certs_only([authority]).build().unwrap();
        let login = site.sim.handle().read(|world| world.google.login());
        let fields = ["client_id", "client_secret", "refresh_token"]
            .map(|key| format!("{key}={}", login[key].as_str().unwrap()));
        let form = format!("grant_type=refresh_token&{}", fields.join("&"));
        let granted = client.post("https://oauth2.googleapis.com/token").body(form).send().await.unwrap();
        let token = granted.json::<Value>().await.unwrap()["access_token"].as_str().unwrap().to_owned();
        Self { client, token }
    }

    async fn send(&self, method: &str, path: &str, body: Value) {
        let request = self
            .client
            .request(method.parse().unwrap(), format!("https://gkeonprem.googleapis.com/v1/{path}"));
        let reply = request.bearer_auth(&self.token).json(&body).send().await.unwrap();
        assert!(reply.status().is_success(), "{}", reply.text().await.unwrap());
    }

    async fn add_pool(&self, name: &str, address: &str) {
        let body = json!({ "nodePoolConfig": { "nodeConfigs": [{ "nodeIp": address }] } });
        self.send("POST", &format!("{CLUSTER}/bareMetalNodePools?bareMetalNodePoolId={name}"), body).await;
    }
}
