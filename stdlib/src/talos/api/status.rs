//! What state a node is in, and waiting for its health.

use std::collections::BTreeMap;
use std::sync::Arc;

use khost_host::{Call, ErrorKind, Primitive, Progress, Registry, Result, Seconds};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::channel::Fault;
use super::client::{Api, Client, Node, Presence};
use super::messages::Version;
use super::on_each;

pub const ETCD_DATA: &str = "/var/lib/etcd/member/snap/db";
const KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

#[derive(Deserialize, JsonSchema)]
struct Look {
    /// The node.
    node: Node,
    /// How long to wait for one that is unreachable or still starting.
    #[serde(default)]
    timeout: Seconds,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    Configured,
    Starting,
    Maintenance,
    Foreign,
    #[default]
    Unreachable,
}

#[derive(Default, Serialize, JsonSchema)]
struct Status {
    /// `configured`; `starting`, when it cannot tell yet what its disk holds; `maintenance`; `foreign`, when its
    /// certificate is not of this cluster; or `unreachable`.
    state: State,
    /// Why it is foreign or unreachable.
    reason: Option<String>,
    /// Its Talos version, such as `v1.12.6`.
    version: Option<String>,
    /// Such as `hcloud` or `metal`.
    platform: Option<String>,
    /// Whether it holds etcd data, or on a worker the certificate that its kubelet got by joining.
    has_data: bool,
    /// By name, whether each service is running and healthy.
    services: BTreeMap<String, bool>,
}

async fn describe(client: &Client<'_>, version: Version) -> Result<Status, Fault> {
    let services = client.services().await?;
    let state_of = |id: &str| services.iter().find(|it| it.id == id).map(|it| &*it.state);
    // Until a service is past waiting, the partition with its data may not be mounted.
    let (is_settled, has_data) = match (state_of("etcd"), state_of("kubelet")) {
        (Some("Running"), _) => (true, true),
        (Some("Initialized" | "Waiting"), _) => (false, false),
        (Some(_), _) => (true, client.has_file(ETCD_DATA).await?),
        (None, Some("Running")) => (true, client.has_file(KUBELET_CERTIFICATE).await?),
        (None, _) => (false, false),
    };
    Ok(Status {
        state: if is_settled { State::Configured } else { State::Starting },
        reason: None,
        version: Some(version.release.text),
        platform: Some(version.platform.text),
        has_data,
        services: services
            .into_iter()
            .map(|it| (it.id, it.state == "Running" && it.health.healthy))
            .collect(),
    })
}

async fn look(client: &Client<'_>) -> Status {
    let because = |state, reason| Status { state, reason: Some(reason), ..Status::default() };
    match client.presence().await {
        Presence::Configured(version) => describe(client, version)
            .await
            .unwrap_or_else(|fault| because(State::Unreachable, fault.to_string())),
        Presence::Maintenance => Status { state: State::Maintenance, ..Status::default() },
        Presence::Foreign(why) => because(State::Foreign, why),
        Presence::Unreachable(why) => because(State::Unreachable, why),
    }
}

/// Whether this control plane holds etcd data.
pub async fn has_data(client: &Client<'_>) -> bool {
    look(client).await.has_data
}

async fn status(api: Arc<Api>, call: Call, input: Look) -> Result<Status> {
    let (client, last) = (api.client(&call, &input.node)?, Mutex::default());
    let settled = client.until("an answer", input.timeout, || async {
        let status = look(&client).await;
        let progress = match status.state {
            State::Starting => Progress::Pending("it is starting".into()),
            State::Unreachable => Progress::Pending(status.reason.clone().unwrap_or_default()),
            _ => Progress::Done(()),
        };
        *last.lock() = status;
        Ok(progress)
    });
    match settled.await {
        Err(error) if !matches!(error.kind, ErrorKind::Timeout | ErrorKind::Deferred) => Err(error),
        _ => Ok(last.into_inner()),
    }
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    /// The node.
    node: Node,
    /// The services that must be running and healthy. With none, it only has to prove that it is of this cluster.
    #[serde(default)]
    services: Vec<String>,
    /// How long to wait.
    #[serde(default = "Seconds::of::<600>")]
    timeout: Seconds,
}

async fn wait(api: Arc<Api>, call: Call, Wait { node, services, timeout }: Wait) -> Result<()> {
    if call.planning() {
        return Ok(());
    }
    let client = api.client(&call, &node)?;
    let what = if services.is_empty() { "the Talos API".to_owned() } else { services.join(" and ") };
    let look = || async {
        let live = match client.services().await {
            Ok(live) => live,
            Err(fault) => return Ok(Progress::Pending(fault.to_string())),
        };
        let lack = |name: &String| match live.iter().find(|it| it.id == *name) {
            Some(it) if it.state == "Running" && it.health.healthy => None,
            Some(it) => Some(format!("{name} is {} and not healthy {}", it.state, it.health.last_message)),
            None => Some(format!("it has no service {name}")),
        };
        Ok(services
            .iter()
            .find_map(lack)
            .map_or(Progress::Done(()), |it| Progress::Pending(it.trim_end().into())))
    };
    client.until(&what, timeout, look).await
}

pub(super) fn register(registry: &mut Registry, api: &Arc<Api>) {
    registry.add(
        Primitive::read(
            "talos_status",
            "A node's state, version and services. It raises nothing for one that is down.",
        )
        .positional(&["node"])
        .example(on_each!("worker", "print(talos_status(node).version)"))
        .runs_with(api, status),
    );
    registry.add(
        Primitive::read("talos_wait", "Waits until services of a node are healthy, except in a plan.")
            .positional(&["node"])
            .example(on_each!("control-plane", r#"talos_wait(node, #{ services: ["etcd", "kubelet"] })"#))
            .takes_placeholders()
            .runs_with(api, wait),
    );
}
