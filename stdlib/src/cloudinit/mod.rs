//! User data for cloud-init.

mod config;

pub use config::CloudConfig;
use config::Command;
use khost_host::{Error, Primitive, Registry, Result, Value, yaml};

pub fn register(registry: &mut Registry) {
    registry.module("cloudinit").add(
        Primitive::pure(
            "render_cloudinit",
            "Writes a cloud-config, for a server's user data. The server can read it for life, so keep secrets out.",
        )
        .example(r#"render_cloudinit(#{ packages: ["nginx"], runcmd: [["systemctl", "enable", "nginx"]], extra: #{ locale: "C.UTF-8" } })"#)
        .takes_placeholders()
        .computes(|_, config| to_text(&to_keys(config)?)),
    );
}

/// A cloud-config's text, from its map of keys.
pub fn to_text(config: &Value) -> Result<String> {
    Ok(format!("#cloud-config\n{}", yaml::to_string(config)?))
}

/// The map of keys that cloud-init is to read.
pub fn to_keys(mut config: CloudConfig) -> Result<Value> {
    let extra = std::mem::take(&mut config.extra);
    config.runcmd = stopping_at_failure(config.runcmd);
    let mut keys = serde_json::json!(config);
    omit_unset(&mut keys);

    let mut problems = Vec::new();
    for (key, value) in extra {
        // `users: []` is how one asks for no default user.
        if is_unset(&value) && key != "users" {
            continue;
        }
        if keys.get(&key).is_some() {
            problems.push(format!("extra.{key}: it would replace `{key}`; give only one of the two"));
        }
        keys[key] = value;
    }
    Error::unless_empty("render_cloudinit", &problems)?;
    Ok(keys)
}

/// cloud-init joins the commands into one script, and looks only at the status of the last.
fn stopping_at_failure(commands: Vec<Command>) -> Vec<Command> {
    let mut script: Vec<Command> = Vec::new();
    for command in commands {
        match script.last() {
            None => script.push(Command::Shell("set -e".to_owned())),
            // `set -e` overlooks a failure before `&&`, and one that `!` made.
            Some(Command::Shell(line)) if line.contains("&&") || line.trim_start().starts_with('!') => {
                script.push(Command::Shell("(exit $?)".to_owned()));
            }
            Some(_) => {}
        }
        script.push(command);
    }
    script
}

/// cloud-init's schema rejects empty lists.
fn is_unset(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

fn omit_unset(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, item| !is_unset(item));
            map.values_mut().for_each(omit_unset);
        }
        Value::Array(items) => items.iter_mut().for_each(omit_unset),
        _ => {}
    }
}
