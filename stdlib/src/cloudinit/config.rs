//! The typed keys of a cloud-config, under cloud-init's own names.

use khost_host::Value;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::util::file_mode::FileMode;

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
pub struct CloudConfig {
    /// The host name.
    hostname: Option<String>,
    /// A time zone, as in "Europe/Berlin".
    timezone: Option<String>,
    /// Whether to refresh the package lists. Installing or upgrading does so anyway.
    package_update: Option<bool>,
    /// Whether to upgrade all packages at first boot.
    package_upgrade: Option<bool>,
    /// Packages to install.
    packages: Option<Vec<String>>,
    /// Users to create, in place of the image's own unless "default" is among them.
    users: Option<Vec<Login>>,
    /// Public keys for the default user.
    ssh_authorized_keys: Option<Vec<String>>,
    /// Files to write.
    write_files: Option<Vec<File>>,
    /// Commands to run early in every boot, each shell text or a list of words.
    bootcmd: Option<Vec<Command>>,
    /// Whole commands to run late in the first boot, each shell text or a list of words. They share one
    /// shell, and the first that fails stops the rest and fails the boot.
    #[serde(default)]
    pub(super) runcmd: Vec<Command>,
    /// Any other cloud-config keys, unchecked.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub(super) extra: serde_json::Map<String, Value>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Command {
    Shell(String),
    Words(Vec<String>),
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
enum Login {
    Name(String),
    User(Box<User>),
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
struct User {
    /// The login name.
    name: String,
    /// The full name.
    gecos: Option<String>,
    /// The numeric id.
    uid: Option<u32>,
    /// The home folder.
    homedir: Option<String>,
    /// The login shell.
    shell: Option<String>,
    /// The main group.
    primary_group: Option<String>,
    /// Further groups.
    groups: Option<Vec<String>>,
    /// A sudoers rule. `true` is short for "ALL=(ALL) NOPASSWD:ALL", and `false` for none.
    #[serde(default, deserialize_with = "sudo_rule")]
    sudo: Option<String>,
    /// Whether it is a system account, with no home folder.
    system: Option<bool>,
    /// Whether logging in by password is disabled, as it is by default.
    lock_passwd: Option<bool>,
    /// The hash of the password.
    hashed_passwd: Option<String>,
    /// Public keys that may log in.
    ssh_authorized_keys: Option<Vec<String>>,
}

/// cloud-init would write `true` or `false` into the sudoers file, and break sudo for everyone.
fn sudo_rule<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(match String::deserialize(deserializer)?.as_str() {
        "false" => None,
        "true" => Some("ALL=(ALL) NOPASSWD:ALL".to_owned()),
        rule => Some(rule.to_owned()),
    })
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
struct File {
    /// Its absolute path.
    path: String,
    /// What it holds.
    content: Option<String>,
    /// How `content` is encoded.
    encoding: Option<Encoding>,
    /// Its mode, as in "0640". Unset, it is "0644".
    permissions: Option<FileMode>,
    /// As in "root:root".
    owner: Option<String>,
    /// Whether to add to the end of an existing file.
    append: Option<bool>,
    /// Whether to wait until users exist and packages are installed.
    defer: Option<bool>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
enum Encoding {
    #[serde(rename = "text/plain")]
    Plain,
    #[serde(rename = "b64")]
    B64,
    #[serde(rename = "base64")]
    Base64,
    #[serde(rename = "gz+b64")]
    GzB64,
    #[serde(rename = "gzip+base64")]
    GzipBase64,
}
