//! Machine configs: generating them, and patching them as talosctl does.

mod base;
mod keys;
mod patch;
mod strategic;

use khost_host::{Call, Error, Primitive, Registry, Result, Value, yaml};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Secrets;
use base::Base;

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Primitive::pure("talos_machine_config", "A machine config: what `talosctl gen config` gives, with patches applied.")
            .example(
                r#"talos_machine_config(#{
    secrets: talos_secrets(), type: "worker", cluster_name: "prod", endpoint: "https://10.0.1.100:6443",
    contract: "1.12", kubernetes_version: "1.34.3", patches: [#{ machine: #{ nodeLabels: #{ pool: "web" } } }],
})"#,
            )
            .takes_placeholders()
            .computes(generate),
    );
    registry.add(
        Primitive::pure(
            "talos_patch_problems",
            "What is wrong with the patches of a `talos_machine_config`, all at once. It needs no secrets.",
        )
        .example(
            r#"talos_patch_problems(#{
    type: "worker", cluster_name: "prod", endpoint: "https://10.0.1.100:6443",
    contract: "1.12", kubernetes_version: "1.34.3", patches: ["machine: { nodeLables: { pool: web } }"],
})"#,
        )
        .takes_placeholders()
        .computes(|_, Recipe { base, patches }| {
            Ok(apply(&mut base.documents(&Secrets::default())?, patches))
        }),
    );
    registry.add(
        Primitive::pure("talos_patch_config", "A machine config with patches applied, as by `talosctl machineconfig patch`.")
            .positional(&["config", "patches"])
            .example(r#"talos_patch_config("machine: { type: worker }", [#{ machine: #{ sysctls: #{ "vm.swappiness": 10 } } }])"#)
            .takes_placeholders()
            .computes(|_, Patching { config, patches }| {
                patched(keys::read_config(&config).map_err(|error| error.context("config"))?, patches)
            }),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Recipe {
    #[serde(flatten)]
    base: Base,
    /// Applied in order. Each is a strategic merge or a list of JSON6902 operations, as YAML text or as data.
    #[serde(default)]
    patches: Vec<Value>,
}

#[derive(Deserialize, JsonSchema)]
struct Generate {
    /// The secrets bundle.
    secrets: Secrets,
    #[serde(flatten)]
    recipe: Recipe,
}

#[derive(Deserialize, JsonSchema)]
struct Patching {
    /// The config's YAML.
    config: String,
    /// Applied in order. Each is a strategic merge or a list of JSON6902 operations, as YAML text or as data.
    patches: Vec<Value>,
}

#[derive(Serialize, JsonSchema)]
struct Problem {
    /// The patch's place in the list, from 0.
    patch: usize,
    /// What is wrong with it.
    problem: String,
}

fn generate(call: &Call, Generate { secrets, recipe }: Generate) -> Result<String> {
    secrets.mark(call.redactor());
    patched(recipe.base.documents(&secrets)?, recipe.patches)
}

fn apply(documents: &mut Vec<Value>, patches: Vec<Value>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (index, patch) in patches.into_iter().enumerate() {
        problems.extend(
            patch::apply(documents, patch).into_iter().map(|problem| Problem { patch: index, problem }),
        );
    }
    problems
}

fn patched(mut documents: Vec<Value>, patches: Vec<Value>) -> Result<String> {
    let problems = apply(&mut documents, patches).into_iter();
    let problems: Vec<String> = problems.map(|it| format!("patches[{}]: {}", it.patch, it.problem)).collect();
    Error::unless_empty("machine config", &problems)?;
    Ok(documents.iter().map(yaml::to_string).collect::<Result<Vec<_>>>()?.join("---\n"))
}
