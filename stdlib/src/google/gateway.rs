//! Reaching a cluster's Kubernetes API from anywhere, through Connect Gateway.

use std::sync::Arc;
use std::time::Duration;

use data_encoding::BASE64;
use khost_host::{Call, Error, Primitive, Registry, Result, Value, yaml};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Google;
use super::clusters::with_cluster;
use super::failure::text;
use super::target::{ClusterRef, Target, below_project};
use super::transport::Request;

/// The least that the token in a kubeconfig should still last.
const TOKEN_LIFE: Duration = Duration::from_secs(50 * 60);

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// The cluster.
    cluster: ClusterRef,
}

pub(super) fn register(registry: &mut Registry, google: &Arc<Google>) {
    registry.add(
        Primitive::read(
            "gke_onprem_kubeconfig",
            "The text of a kubeconfig through Connect Gateway. Its current context holds a token for about an hour; \
             the one that ends in -gcloud logs in with gke-gcloud-auth-plugin.",
        )
        .positional(&["cluster"])
        .example(with_cluster!(r#"kubectl_list(#{ kubeconfig_text: gke_onprem_kubeconfig(cluster) }, "namespaces")"#))
        .runs_with(google, kubeconfig),
    );
}

async fn kubeconfig(google: Arc<Google>, call: Call, Input { cluster }: Input) -> Result<String> {
    let target = cluster.target(&google)?;
    let live = google.get(&target).await?.unwrap_or_default();
    let membership = below_project(text(&live["fleet"]["membership"]));
    let ["locations", location, "memberships", member] = membership.split('/').collect::<Vec<_>>()[..] else {
        if call.planning() {
            return Err(Error::deferred(format!("get the kubeconfig of {target}")));
        }
        return Err(Error::failed(format!("{target} does not exist, or has not joined the fleet yet")));
    };
    let host = if location == "global" { String::new() } else { format!("{location}-") }
        + "connectgateway.googleapis.com";
    let offered = match generate(&google, &target, &host, membership).await {
        Err(_) if call.follows_planned_changes() => {
            Err(Error::deferred(format!("get the kubeconfig of {target}")))
        }
        outcome => outcome.map_err(|error| error.context(format!("cannot get the kubeconfig of {target}"))),
    }?;
    let mut server = offered["clusters"][0]["cluster"].clone();
    if let Some(proxy) = google.transport.net.proxy_for(&host) {
        // kubectl knows only this spelling.
        server["proxy-url"] = proxy.replacen("socks5h://", "socks5://", 1).into();
    }
    let token = google.transport.lasting_token(TOKEN_LIFE).await?;
    call.redactor().add(&token);
    let name = format!("connectgateway_{}_{location}_{member}", target.project);
    let lasting = format!("{name}-gcloud");
    let context = |user: &str| json!({ "name": user, "context": { "cluster": name, "user": user } });
    yaml::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{ "name": name, "cluster": server }],
        "contexts": [context(&name), context(&lasting)],
        "users": [
            { "name": name, "user": { "token": token } },
            { "name": lasting, "user": { "exec": {
                "apiVersion": "client.authentication.k8s.io/v1beta1",
                "command": "gke-gcloud-auth-plugin",
                "provideClusterInfo": true,
            } } },
        ],
    }))
}

/// The gateway's own kubeconfig. It wants the project's number, not its id.
async fn generate(google: &Google, target: &Target, host: &str, membership: &str) -> Result<Value> {
    let service = google.on_prem_service(&target.project).await?;
    let url = format!("https://{host}/v1/{}/{membership}:generateCredentials", text(&service["parent"]));
    let reply = google.transport.read(&Request::get(url)).await?;
    let decoded = BASE64.decode(text(&reply["kubeconfig"]).as_bytes()).unwrap_or_default();
    let offered = yaml::from_str(&String::from_utf8_lossy(&decoded))?;
    let usable = offered["clusters"][0]["cluster"]["server"].is_string();
    usable.then_some(offered).ok_or_else(|| Error::failed("the gateway's answer names no server"))
}
