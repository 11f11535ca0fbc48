//! How a script names a cluster, and the settings that follow from it.

use std::path::PathBuf;

use khost_host::{Call, Env, Error, Redactor, Result, files};
use kube::Config;
use kube::config::Kubeconfig;
use schemars::JsonSchema;
use serde::Deserialize;

use super::kubeconfig;
use crate::ssh::Host;

/// The path of a kubeconfig, or a map.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Target {
    Path(String),
    Map(Box<TargetMap>),
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct TargetMap {
    /// The path of a kubeconfig. Unset: those in `KUBECONFIG`, or else `~/.kube/config`.
    kubeconfig: Option<String>,
    /// A kubeconfig itself, in place of a path.
    kubeconfig_text: Option<String>,
    /// The context to use. Unset: the current one.
    context: Option<String>,
    /// The URL of the API server, in place of the context's.
    server: Option<String>,
    /// An SSH host from which the server is dialled.
    via: Option<Host>,
}

/// A target with its files read. Equal ones share a client.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Loaded {
    texts: Vec<(Option<PathBuf>, String)>,
    context: Option<String>,
    server: Option<String>,
    pub via: Option<Host>,
}

impl Target {
    /// The URL of its API server.
    pub fn server(self, env: &Env) -> Result<String> {
        Ok(self.read(env, false)?.chosen(&Redactor::default())?.cluster.server.unwrap_or_default())
    }

    pub(super) fn load(self, call: &Call) -> Result<Loaded> {
        self.read(call.env(), call.follows_planned_changes())
    }

    fn read(self, env: &Env, may_come_later: bool) -> Result<Loaded> {
        let map = match self {
            Self::Path(path) => TargetMap { kubeconfig: Some(path), ..TargetMap::default() },
            Self::Map(map) => *map,
        };
        let read = |path: PathBuf| {
            if may_come_later && !path.exists() {
                return Err(Error::deferred(format!("work on the cluster of {}", path.display())));
            }
            files::read_text(&path).map(|text| (Some(path), text))
        };
        let texts = match (map.kubeconfig, map.kubeconfig_text) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("cluster: give `kubeconfig` or `kubeconfig_text`, not both"));
            }
            (None, Some(text)) => vec![(None, text)],
            // The error for a missing file would quote the whole text, credentials included.
            (Some(path), None) if path.contains('\n') || path.starts_with('{') => {
                return Err(Error::invalid("cluster: expected a path, and got what looks like a kubeconfig")
                    .remedy("pass it in a map, as `kubeconfig_text`"));
            }
            (Some(path), None) => vec![read(env.path(&path))?],
            (None, None) => usual_paths(env)?.into_iter().map(read).collect::<Result<_>>()?,
        };
        Ok(Loaded { texts, context: map.context, server: map.server, via: map.via })
    }
}

/// As with kubectl, a file in the list may be missing.
fn usual_paths(env: &Env) -> Result<Vec<PathBuf>> {
    let list = env.get("KUBECONFIG").unwrap_or("~/.kube/config");
    let paths: Vec<_> = list.split(':').map(|path| env.path(path)).filter(|path| path.exists()).collect();
    if paths.is_empty() {
        return Err(Error::invalid(format!("there is no kubeconfig at {list}"))
            .remedy("set KUBECONFIG, or pass the path of a kubeconfig as the cluster"));
    }
    Ok(paths)
}

impl Loaded {
    /// Marks the context's credentials secret.
    pub fn chosen(&self, redactor: &Redactor) -> Result<kubeconfig::Chosen> {
        let mut merged = Kubeconfig::default();
        for (path, text) in &self.texts {
            let next = match path {
                Some(path) => kubeconfig::read(path, text)?,
                None => kubeconfig::parse(text)?,
            };
            merged = merged.merge(next).map_err(kubeconfig::unusable)?;
        }
        let mut chosen = kubeconfig::choose(&merged, self.context.as_deref(), redactor)?;
        if let Some(server) = &self.server {
            chosen.cluster.server = Some(server.clone());
        }
        Ok(chosen)
    }

    /// The settings of the chosen context, and its `proxy-url`.
    pub fn settings(&self, call: &Call) -> Result<(Config, Option<String>)> {
        let mut chosen = self.chosen(call.redactor())?;
        let proxy = chosen.cluster.proxy_url.take().filter(|url| !url.is_empty());
        let server = chosen.cluster.server.clone().unwrap_or_default();
        kubeconfig::server_url(&server)?;
        let single = chosen.into_kubeconfig("user", [("cluster".to_owned(), server, None)]);
        Ok((Config::try_from(single).map_err(kubeconfig::unusable)?, proxy))
    }
}
