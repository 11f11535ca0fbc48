//! Schematics of the image factory.

use std::sync::Arc;
use std::time::Duration;

use khost_host::{Call, Error, Primitive, Registry, Result, Value, sha256_hex};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::net::{Net, describe};

const SCHEMATICS: &str = "https://factory.talos.dev/schematics";

#[derive(Deserialize, JsonSchema)]
struct Schematic {
    /// Official system extensions, such as `siderolabs/tailscale`.
    extensions: Vec<String>,
}

impl Schematic {
    /// As the factory writes it, since its id is the hash of that text.
    fn text(mut self) -> Result<String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.".contains(c);
        let is_name = |name: &&String| {
            name.starts_with(char::is_alphabetic) && name.contains('/') && name.chars().all(is_plain)
        };
        if let Some(bad) = self.extensions.iter().find(|name| !is_name(name)) {
            return Err(Error::invalid(format!(
                "extensions: `{bad}` is not a name such as siderolabs/tailscale"
            )));
        }
        self.extensions.sort();
        self.extensions.dedup();
        let items: String = self.extensions.iter().map(|name| format!("            - {name}\n")).collect();
        Ok(match items.is_empty() {
            true => "customization: {}\n".to_owned(),
            false => format!("customization:\n    systemExtensions:\n        officialExtensions:\n{items}"),
        })
    }
}

async fn publish(net: Arc<Net>, call: Call, schematic: Schematic) -> Result<String> {
    let is_built_in = schematic.extensions.is_empty();
    let text = schematic.text()?;
    let id = sha256_hex(&text);
    if is_built_in || call.upkeep().is_none() {
        return Ok(id);
    }
    let request = net.http_client()?.post(SCHEMATICS).body(text).timeout(Duration::from_secs(60));
    let reply = async { request.send().await?.error_for_status()?.json::<Value>().await };
    let reply =
        reply.await.map_err(|cause| Error::unreachable(format!("{SCHEMATICS}: {}", describe(cause))))?;
    if reply["id"] != id {
        return Err(Error::failed(format!(
            "the image factory calls this schematic {}, not {id}",
            reply["id"]
        )));
    }
    Ok(id)
}

pub(super) fn register(registry: &mut Registry, net: &Arc<Net>) {
    registry.add(
        Primitive::pure(
            "talos_schematic",
            "The id by which the image factory knows an image with these extensions.",
        )
        .positional(&["extensions"])
        .example(r#"talos_schematic(["siderolabs/tailscale"])"#)
        .computes(|_, schematic: Schematic| schematic.text().map(sha256_hex)),
    );
    registry.add(
        Primitive::write(
            "talos_publish_schematic",
            "Tells the image factory of a schematic, so that it serves its images, and returns the id.",
        )
        .positional(&["extensions"])
        .example(r#"talos_publish_schematic(["siderolabs/tailscale"])"#)
        .runs_with(net, publish),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_those_of_the_factory() {
        let id = |names: &[&str]| {
            Schematic { extensions: names.iter().map(|it| it.to_string()).collect() }.text().map(sha256_hex)
        };
        assert_eq!(id(&[]).unwrap(), "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba");
        assert_eq!(
            id(&["siderolabs/tailscale"]).unwrap(),
            "4a0d65c669d46663f377e7161e50cfd570c401f26fd9e7bda34a0216b6f1922b"
        );
        assert!(id(&["a/b\n  evil: true"]).is_err());
    }
}
