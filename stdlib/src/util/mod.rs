//! Utilities: text and data formats, templates, HTTP, local files, addresses and versions.

mod archive;
mod cidr;
pub mod file_mode;
mod files;
mod formats;
pub mod http;
pub mod keys;
mod local_exec;
pub mod template;
mod text;
mod version;

use std::sync::Arc;

use khost_host::Registry;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::common::Nothing;
use crate::net::Net;

#[derive(Deserialize, JsonSchema)]
struct Text {
    /// The text.
    text: String,
}

pub fn register(registry: &mut Registry, net: &Arc<Net>) {
    registry.module("util");
    archive::register(registry);
    cidr::register(registry);
    files::register(registry);
    formats::register(registry);
    http::register(registry, net);
    keys::register(registry);
    local_exec::register(registry);
    template::register(registry);
    text::register(registry);
    version::register(registry);
}
