//! What takes a node down: a reboot, a reset and an upgrade.

use std::sync::Arc;

use bytes::Bytes;
use khost_host::{Call, Change, Error, Primitive, Progress, Registry, Result, Seconds};
use schemars::JsonSchema;
use serde::Deserialize;

use super::channel::{Fault, encode};
use super::client::{Api, Client, Node, Presence};
use super::messages::{self as wire, Nothing, Partition, Version};
use super::{Changed, on_each, permit};

const KIND: &str = "talos_node";

/// Sends a call that ends the present boot, and gives that boot's id. A plan gets `None`.
async fn take_down(
    client: &Client<'_>,
    permit: Option<khost_host::Permit>,
    method: &str,
    body: Bytes,
    patience: Seconds,
) -> Result<Option<Bytes>> {
    let Some(permit) = permit else { return Ok(None) };
    let boot = client.insist("read its boot id", || client.boot_id()).await?;
    let doing = method.to_lowercase();
    let attempt = || async {
        // A call whose reply was lost may have worked.
        let outcome = match client.boot_id().await {
            Ok(now) if now == boot => {
                client.write::<Nothing>(permit, method, body.clone(), patience).await.map(drop)
            }
            Ok(_) | Err(Fault::Untrusted(_)) => Ok(()),
            Err(fault) => Err(fault),
        };
        match outcome {
            Ok(()) => Ok(Progress::Done(())),
            Err(fault) if fault.is_passing() => Ok(Progress::Pending(fault.to_string())),
            Err(fault) => Err(client.error(&doing, &fault)),
        }
    };
    client.until(&format!("the {doing}"), patience, attempt).await?;
    Ok(Some(boot))
}

#[derive(Deserialize, JsonSchema)]
struct Reboot {
    /// The node.
    node: Node,
    /// How long to wait until it is back.
    #[serde(default = "Seconds::of::<600>")]
    timeout: Seconds,
}

async fn reboot(api: Arc<Api>, call: Call, Reboot { node, timeout }: Reboot) -> Result<()> {
    let client = api.client(&call, &node)?;
    let permit = call.permit(Change::update(KIND, client.name()).detail("reboot")).await?;
    match take_down(&client, permit, "Reboot", encode([Nothing {}]), timeout).await? {
        Some(boot) => client.await_reboot(&boot, timeout).await,
        None => Ok(()),
    }
}

#[derive(Deserialize, JsonSchema)]
struct Reset {
    /// The node.
    node: Node,
    /// Keeps its config, and waits until it is back. Otherwise it reboots into maintenance mode, unawaited.
    #[serde(default)]
    keep_config: bool,
    /// Skips its drain and its leaving of etcd, which need a working cluster.
    #[serde(default)]
    force: bool,
    /// False skips the question, when the script has asked in its own words.
    ask: Option<bool>,
    /// How long to wait.
    #[serde(default = "Seconds::of::<600>")]
    timeout: Seconds,
}

async fn reset(api: Arc<Api>, call: Call, input: Reset) -> Result<Changed> {
    let client = api.client(&call, &input.node)?;
    if matches!(client.presence().await, Presence::Maintenance) {
        return Ok(Changed { changed: false });
    }
    let change = Change::delete("talos_data", client.name());
    let permit = permit(&call, change, input.ask).await?;
    // A request that names no partition wipes the whole disk.
    let labels = ["EPHEMERAL"].into_iter().chain((!input.keep_config).then_some("STATE"));
    let partitions = labels.map(|label| Partition { label: label.into(), wipe: true }).collect();
    let body = encode([wire::Reset { graceful: !input.force, reboot: true, partitions }]);
    if let Some(boot) = take_down(&client, permit, "Reset", body, input.timeout).await?
        && input.keep_config
    {
        client.await_reboot(&boot, input.timeout).await?;
    }
    Ok(Changed { changed: true })
}

#[derive(Deserialize, JsonSchema)]
struct Upgrade {
    /// The node.
    node: Node,
    /// The installer image. Its tag is the version that the node has to come back with.
    image: String,
    /// Installs it though the node has that version, for an image with other extensions.
    #[serde(default)]
    reinstall: bool,
    /// How long each of the download and the reboot may take.
    #[serde(default = "Seconds::of::<900>")]
    timeout: Seconds,
}

async fn upgrade(api: Arc<Api>, call: Call, input: Upgrade) -> Result<Changed> {
    let client = api.client(&call, &input.node)?;
    let tagged = input.image.split('@').next().and_then(|it| it.rsplit_once(':')).map(|(_, tag)| tag);
    let wanted = tagged.filter(|tag| tag.starts_with('v') && !tag.contains('/'));
    let wanted = wanted
        .ok_or_else(|| Error::invalid(format!("image: `{}` has no tag such as v1.12.6", input.image)))?;
    let version = async || {
        let read = || client.read::<Version>("Version", Nothing {});
        client.insist("read its version", read).await.map(|version| version.release.text)
    };
    let live = version().await?;
    if live == wanted && !input.reinstall {
        return Ok(Changed { changed: false });
    }
    let detail = if live == wanted { "another image".to_owned() } else { format!("{live} to {wanted}") };
    let permit = call.permit(Change::update(KIND, client.name()).detail(detail)).await?;
    // 1.7 wipes the data without it. Later releases keep the data, and some take it as leave to skip etcd's checks.
    let body = encode([wire::Upgrade { image: input.image.clone(), preserve: live.starts_with("v1.7.") }]);
    if let Some(boot) = take_down(&client, permit, "Upgrade", body, input.timeout).await? {
        client.await_reboot(&boot, input.timeout).await?;
        let now = version().await?;
        if now != wanted {
            return Err(Error::failed(format!("{} came back with Talos {now}, not {wanted}", client.name()))
                .remedy("it has gone back to its old image; `talosctl dmesg` may say why"));
        }
    }
    Ok(Changed { changed: true })
}

pub(super) fn register(registry: &mut Registry, api: &Arc<Api>) {
    registry.add(
        Primitive::write("talos_reboot", "Reboots a node, and waits until it answers again.")
            .positional(&["node"])
            .example(on_each!("worker", "talos_reboot(node)"))
            .runs_with(api, reboot),
    );
    registry.add(
        Primitive::delete(
            "talos_reset",
            "Wipes a node's data and config, and reboots it. Talos stays installed.",
        )
        .positional(&["node"])
        .example(on_each!("retired", "talos_reset(node)"))
        .runs_with(api, reset),
    );
    registry.add(
        Primitive::write(
            "talos_upgrade",
            "Installs another Talos on a node that lacks it, and waits until the node is back with that version.",
        )
        .positional(&["node", "image"])
        .example(on_each!("worker", r#"talos_upgrade(node, "ghcr.io/siderolabs/installer:v1.12.6")"#))
        .runs_with(api, upgrade),
    );
}
