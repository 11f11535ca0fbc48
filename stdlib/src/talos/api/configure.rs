//! Giving a node its machine config.

use std::collections::BTreeSet;
use std::sync::Arc;

use khost_host::{Call, Change, Primitive, Progress, Registry, Result, Seconds, Value, unknown, yaml};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::channel::{Fault, encode};
use super::client::{Api, Client, Node, Presence};
use super::messages::{Applied, Apply};
use super::on_each;

const KIND: &str = "talos_config";

#[derive(Deserialize, JsonSchema)]
struct Configure {
    /// The node.
    node: Node,
    /// The whole machine config, as YAML.
    config: String,
    /// Whether a node in maintenance mode gets the config, though nothing can verify who answers there.
    #[serde(default)]
    insecure: bool,
    /// How long to wait for the node, and for a reboot.
    #[serde(default = "Seconds::of::<600>")]
    timeout: Seconds,
}

#[derive(Default, Serialize, JsonSchema)]
struct Configured {
    /// Whether its config changed, or would in a plan.
    changed: bool,
    /// Whether the change took a reboot.
    rebooted: bool,
}

/// The sections in which two configs differ, such as `machine.kubelet`.
fn differences(live: &str, wanted: &str) -> Result<Vec<String>> {
    let sections = |text| {
        let mut sections = serde_json::Map::new();
        for document in yaml::documents(text)? {
            if let Some(kind) = document["kind"].as_str() {
                let name = document["name"].as_str().map(|name| format!(" {name}")).unwrap_or_default();
                sections.insert(format!("{kind}{name}"), document);
                continue;
            }
            for (top, value) in document.as_object().into_iter().flatten() {
                match value {
                    Value::Object(inner) => {
                        sections
                            .extend(inner.iter().map(|(key, value)| (format!("{top}.{key}"), value.clone())));
                    }
                    _ => drop(sections.insert(top.clone(), value.clone())),
                }
            }
        }
        Ok::<_, khost_host::Error>(sections)
    };
    let (live, wanted) = (sections(live)?, sections(wanted)?);
    let names: BTreeSet<&String> = live.keys().chain(wanted.keys()).collect();
    Ok(names.into_iter().filter(|name| live.get(*name) != wanted.get(*name)).cloned().collect())
}

impl Configure {
    fn request(&self, mode: i32, dry_run: bool) -> Apply {
        Apply { data: self.config.clone(), mode, dry_run }
    }

    /// Gives `None` when the node turns out to have a config, which an earlier attempt may have sent.
    async fn first(&self, client: &Client<'_>) -> Result<Option<Configured>> {
        let permit = tokio::sync::OnceCell::new();
        let attempt = || async {
            let sent = Configured { changed: true, rebooted: false };
            match client.presence().await {
                Presence::Configured(_) => return Ok(Progress::Done(permit.initialized().then_some(sent))),
                Presence::Foreign(why) => return Err(client.foreign(&why)),
                Presence::Unreachable(why) => return Ok(Progress::Pending(why)),
                Presence::Maintenance if !self.insecure => {
                    let problem =
                        format!("{} is in maintenance mode, where it cannot be verified", client.name());
                    return Err(khost_host::Error::refused(problem)
                        .remedy("pass `insecure: true` if you expect that"));
                }
                Presence::Maintenance => {}
            }
            let ask = || client.call.permit(Change::create(KIND, client.name()));
            let Some(permit) = *permit.get_or_try_init(ask).await? else {
                return Ok(Progress::Done(Some(sent)));
            };
            let body = encode([self.request(Apply::AUTO, false)]);
            match client
                .unverified()
                .write::<Applied>(permit, "ApplyConfiguration", body, Seconds::new(60))
                .await
            {
                Ok(_) => Ok(Progress::Done(Some(sent))),
                Err(fault) if fault.is_passing() => Ok(Progress::Pending(fault.to_string())),
                Err(fault) => Err(client.error("apply its config", &fault)),
            }
        };
        client.until("the Talos API", self.timeout, attempt).await.map_err(|error| match error.kind {
            khost_host::ErrorKind::Timeout => {
                error.remedy("check that it runs, and that its firewall admits you to port 50000")
            }
            _ => error,
        })
    }

    async fn update(&self, client: &Client<'_>) -> Result<Configured> {
        let live = client.insist("read its config", || client.config()).await?;
        let mut changes = differences(&live, &self.config)?;
        if changes.is_empty() {
            return Ok(Configured::default());
        }
        let rehearse = || client.read::<Applied>("ApplyConfiguration", self.request(Apply::AUTO, true));
        // In a plan the node may lack an upgrade that this config needs.
        let rehearsal = match client.insist("apply its config", rehearse).await {
            Err(_) if client.call.follows_planned_changes() => {
                Applied { mode: Apply::NO_REBOOT, warnings: Vec::new() }
            }
            outcome => outcome?,
        };
        rehearsal
            .warnings
            .iter()
            .for_each(|warning| client.call.warn(format!("{}: {warning}", client.name())));
        let rebooted = rehearsal.mode == Apply::REBOOT;
        changes.extend(rebooted.then(|| "with a reboot".to_owned()));
        if let Some(permit) =
            client.call.permit(Change::update(KIND, client.name()).detail(changes.join(", "))).await?
        {
            let boot = client.insist("read its boot id", || client.boot_id()).await?;
            let body = encode([self.request(rehearsal.mode, false)]);
            let send = || async {
                if client.config().await? != live {
                    return Ok::<_, Fault>(());
                }
                client
                    .write::<Applied>(permit, "ApplyConfiguration", body.clone(), Seconds::new(60))
                    .await
                    .map(drop)
            };
            client.insist("apply its config", send).await?;
            if rebooted {
                client.await_reboot(&boot, self.timeout).await?;
            }
        }
        Ok(Configured { changed: true, rebooted })
    }
}

async fn apply(api: Arc<Api>, call: Call, input: Configure) -> Result<Configured> {
    let planned = match (unknown::in_text(&input.node.address), unknown::in_text(&input.config)) {
        (true, _) => Some(Change::create(KIND, input.node.name())),
        (_, true) => {
            Some(Change::update(KIND, input.node.name()).detail("with values that are not known yet"))
        }
        _ => None,
    };
    if let Some(change) = planned {
        return call.permit(change).await.map(|_| Configured { changed: true, rebooted: false });
    }
    let client = api.client(&call, &input.node)?;
    match input.first(&client).await? {
        Some(configured) => Ok(configured),
        None => input.update(&client).await,
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct OneNode {
    /// The node.
    pub node: Node,
}

async fn live_config(api: Arc<Api>, call: Call, OneNode { node }: OneNode) -> Result<String> {
    let client = api.client(&call, &node)?;
    client.insist("read its config", || client.config()).await
}

pub(super) fn register(registry: &mut Registry, api: &Arc<Api>) {
    registry.add(
        Primitive::write(
            "talos_apply_config",
            "Makes this a node's machine config. A change that needs a reboot gets one, and waits for it.",
        )
        .positional(&["node", "config"])
        .example(on_each!(
            "worker",
            r#"talos_apply_config(node, read_file("worker.yaml"), #{ insecure: true })"#
        ))
        .takes_placeholders()
        .runs_with(api, apply),
    );
    registry.add(
        Primitive::read(
            "talos_live_config",
            "The machine config that a node has, as YAML. It holds secrets.",
        )
        .positional(&["node"])
        .example(on_each!("worker", r#"state_file("worker.yaml", talos_live_config(node))"#))
        .runs_with(api, live_config),
    );
}

#[cfg(test)]
mod tests {
    use super::differences;

    #[test]
    fn configs_are_compared_as_data_by_section() {
        let live = "version: v1alpha1\nmachine: {type: worker, sysctls: {a: '1'}}\n---\nkind: K\nname: one\n";
        let same = "# comment\nkind: K\nname: one\n---\nmachine:\n  sysctls: {a: \"1\"}\n  type: worker\nversion: v1alpha1\n";
        assert_eq!(differences(live, same).unwrap(), [""; 0]);
        let other = "version: v1alpha1\nmachine: {type: worker, env: {}, sysctls: {a: '2'}}\n";
        assert_eq!(differences(live, other).unwrap(), ["K one", "machine.env", "machine.sysctls"]);
    }
}
