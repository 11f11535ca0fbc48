//! Values to and from YAML and JSON, and merging them.

use khost_host::{Error, Primitive, Registry, Value, json, merge, yaml};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Map;

use super::Text;

#[derive(Deserialize, JsonSchema)]
struct ToYaml {
    /// The value to write.
    #[serde(default)]
    value: Value,
}

#[derive(Deserialize, JsonSchema)]
struct ToJson {
    /// The value to write.
    #[serde(default)]
    value: Value,
    /// Whether to spread it over indented lines.
    #[serde(default)]
    pretty: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Merge {
    /// The map to start from.
    base: Map<String, Value>,
    /// The map whose values win.
    overlay: Map<String, Value>,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Primitive::pure(
            "to_yaml",
            "Writes a value as YAML, quoting any text that a reader could take for something else.",
        )
        .positional(&["value"])
        .example(r#"to_yaml(#{ mode: "0640", ports: [80, 443] })"#)
        .computes(|_, ToYaml { value }| yaml::to_string(&value)),
    );
    registry.add(
        Primitive::pure(
            "from_yaml",
            "Reads one YAML document. As in YAML 1.1, a bare `no` is false and `0644` is octal.",
        )
        .positional(&["text"])
        .example(r#"from_yaml("replicas: 3").replicas"#)
        .computes(|_, Text { text }| yaml::from_str(&text).map_err(|error| error.context("from_yaml"))),
    );
    registry.add(
        Primitive::pure("from_yaml_all", "Reads every YAML document that is not empty, as kubectl does.")
            .positional(&["text"])
            .example(r#"from_yaml_all("a: 1\n---\na: 2")"#)
            .computes(|_, Text { text }| {
                yaml::documents(&text).map_err(|error| error.context("from_yaml_all"))
            }),
    );
    registry.add(
        Primitive::pure("to_json", "Writes a value as JSON.")
            .positional(&["value"])
            .example(r#"to_json(#{ ports: [80, 443] }, #{ pretty: true })"#)
            .computes(|_, ToJson { value, pretty }| {
                Ok(if pretty { format!("{value:#}") } else { value.to_string() })
            }),
    );
    registry.add(
        Primitive::pure("from_json", "Reads JSON.")
            .positional(&["text"])
            .example(r#"from_json("[1, 2]")"#)
            .computes(|_, Text { text }| {
                json::from_str(&text).map_err(|cause| Error::invalid(format!("from_json: {cause}")))
            }),
    );
    registry.add(
        Primitive::pure(
            "merge",
            "Lays one map over another. Maps within merge too; any other value, a list included, replaces.",
        )
        .positional(&["base", "overlay"])
        .example(r#"merge(#{ limits: #{ cpu: 1, memory: "1Gi" } }, #{ limits: #{ cpu: 2 } })"#)
        .takes_placeholders()
        .computes(|_, Merge { base, overlay }| {
            let mut merged = base.into();
            merge(&mut merged, overlay.into());
            Ok(merged)
        }),
    );
}
