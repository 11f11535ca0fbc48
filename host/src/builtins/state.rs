//! The deployment's identity, secrets and private files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AnyValue;
use crate::{Call, Primitive, Registry, Result, random_hex};

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Serialize, JsonSchema)]
struct About {
    /// The deployment's name.
    name: String,
    /// The script's file name, without its ending.
    flow: String,
    /// The random id that its resources carry.
    id: String,
    /// The labels that mark a resource as its own.
    labels: BTreeMap<String, String>,
    /// Whether this is a plan.
    planning: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Name {
    /// The name.
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Generate {
    /// The name that it is stored under.
    name: String,
    /// How many random bytes. The secret has twice as many hex digits.
    #[serde(default = "default_bytes")]
    #[schemars(range(min = 8, max = 1024))]
    bytes: usize,
}

fn default_bytes() -> usize {
    32
}

#[derive(Deserialize, JsonSchema)]
struct KeepSecret {
    /// The name that it is stored under.
    name: String,
    /// The secret.
    content: String,
    /// What needs it after the deployment is gone, such as backups. `destroy` then keeps all its secrets.
    needed_for: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Keep {
    /// The name that it is stored under.
    name: String,
    /// The text to store.
    content: String,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Primitive::pure("deployment", "Describes the deployment that this run works on.")
            .example("deployment().name")
            .runs(about),
    );
    registry.add(
        Primitive::pure(
            "env",
            "An environment variable, or nothing. Names that suggest a credential are masked.",
        )
        .positional(&["name"])
        .example(r#"env("KHOST_EXAMPLE")"#)
        .computes(variable),
    );
    registry.add(
        Primitive::pure(
            "mark_secret",
            "Masks all text in a value wherever khost shows it from now on, and returns it.",
        )
        .positional(&["value"])
        .example(r#"mark_secret("correct horse")"#)
        .computes(|call, AnyValue { value }| {
            call.redactor().add_all(&value);
            Ok(value)
        }),
    );
    registry.add(
        Primitive::read(
            "generate_secret",
            "A random secret that is saved in local state, and is the same on every run.",
        )
        .positional(&["name"])
        .example(r#"generate_secret("database-password")"#)
        .runs(|call, Generate { name, bytes }| async move {
            call.deployment().await?.secret(&name, || Ok(random_hex(bytes)))
        }),
    );
    registry.add(
        Primitive::read("keep_secret", "Saves a secret in local state, in place of any of that name.")
            .positional(&["name", "content"])
            .example(r#"keep_secret("api-key", "from-elsewhere")"#)
            .runs(|call, KeepSecret { name, content, needed_for }| async move {
                let deployment = call.deployment().await?;
                deployment.keep_secret(&name, &content)?;
                needed_for.map_or(Ok(()), |purpose| deployment.outlive_destroy(purpose))
            }),
    );
    registry.add(
        Primitive::read("stored_secret", "A secret from local state, or nothing.")
            .positional(&["name"])
            .example(r#"stored_secret("api-key")"#)
            .runs(|call, Name { name }| async move { Ok(call.deployment().await?.stored_secret(&name)) }),
    );
    registry.add(
        Primitive::read("state_file", "Saves a private file beside the local state, and returns its path.")
            .positional(&["name", "content"])
            .example(r#"state_file("notes.txt", "hello")"#)
            .takes_placeholders()
            .runs(state_file),
    );
    registry.add(
        Primitive::read(
            "has_state_file",
            "Whether `state_file` has saved this file since the last `destroy`.",
        )
        .positional(&["name"])
        .example(r#"has_state_file("notes.txt")"#)
        .runs(|call, Name { name }| async move { Ok(call.deployment().await?.has_file(&name)) }),
    );
}

async fn about(call: Call, _: Nothing) -> Result<About> {
    let deployment = call.deployment().await?;
    let identity = deployment.identity();
    Ok(About {
        name: identity.name().to_owned(),
        flow: identity.flow().to_owned(),
        id: deployment.id().to_owned(),
        labels: identity.labels(),
        planning: call.planning(),
    })
}

fn variable(call: &Call, Name { name }: Name) -> Result<Option<String>> {
    let value = call.env().get(&name);
    let upper = name.to_uppercase();
    if upper.ends_with("_KEY") || ["TOKEN", "SECRET", "PASS"].iter().any(|word| upper.contains(word)) {
        value.iter().for_each(|secret| call.redactor().add(secret));
    }
    Ok(value.map(Into::into))
}

async fn state_file(call: Call, Keep { name, content }: Keep) -> Result<PathBuf> {
    call.deployment().await?.save_file(&name, content.as_bytes())
}
