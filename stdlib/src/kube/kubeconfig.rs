//! Reading, rewriting and merging kubeconfigs.

use std::collections::HashSet;
use std::path::Path;

use data_encoding::BASE64;
use khost_host::{Call, Error, Redactor, Result, Value, did_you_mean, yaml};
use kube::config::{
    AuthInfo, Cluster, Context, Kubeconfig, KubeconfigError, NamedAuthInfo, NamedCluster, NamedContext,
    NamedExtension,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use crate::net::Net;

/// The extension on contexts that a later merge may replace.
const MERGED_MARK: &str = "khost";

pub(super) fn parse(text: &str) -> Result<Kubeconfig> {
    Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}')).map_err(|cause| unreadable(cause, text))
}

/// Paths in the file are taken as relative to it. `text` is what it held, since a pipe can be read only once.
pub(super) fn read(path: &Path, text: &str) -> Result<Kubeconfig> {
    let config = match path.is_file() {
        true => Kubeconfig::read_from(path).map_err(|cause| unreadable(cause, text)),
        false => parse(text),
    };
    config.map_err(|error| error.context(path.display()))
}

/// Where the YAML itself is at fault, khost's own reader can say why without quoting it.
fn unreadable(cause: KubeconfigError, text: &str) -> Error {
    yaml::documents(text)
        .map_or_else(|error| error.context("this is not a valid kubeconfig"), |_| unusable(cause))
}

pub(super) fn unusable(cause: KubeconfigError) -> Error {
    match cause {
        // The parser's own message quotes the text, which holds credentials.
        KubeconfigError::Parse(cause) => {
            let place = cause.location().map(|place| format!("; see line {}", place.line()));
            Error::invalid(format!("this is not a valid kubeconfig{}", place.unwrap_or_default()))
        }
        cause => Error::invalid(format!("cannot use the kubeconfig: {cause}")),
    }
}

pub(super) fn server_url(text: &str) -> Result<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "https" | "http")).ok_or_else(|| {
        Error::invalid(format!("`{text}` is not the URL of an API server"))
            .remedy("write it as https://host:6443")
    })
}

/// What one context refers to.
pub(super) struct Chosen {
    pub cluster: Cluster,
    user: AuthInfo,
    namespace: Option<String>,
}

/// Picks a context, or the current one, and marks its credentials secret.
pub(super) fn choose(config: &Kubeconfig, name: Option<&str>, redactor: &Redactor) -> Result<Chosen> {
    let name =
        name.or(config.current_context.as_deref()).filter(|name| !name.is_empty()).ok_or_else(|| {
            Error::invalid("the kubeconfig has no current context").remedy("name one as `context`")
        })?;
    let context = context_named(config, name).ok_or_else(|| {
        let hint = did_you_mean(name, config.contexts.iter().map(|entry| entry.name.as_str()));
        Error::invalid(format!("the kubeconfig has no context `{name}`; {hint}"))
    })?;
    let cluster = cluster_of(config, context).ok_or_else(|| {
        Error::invalid(format!("the kubeconfig lacks the cluster `{}` of context `{name}`", context.cluster))
    })?;
    let user = config.auth_infos.iter().find(|entry| Some(&entry.name) == context.user.as_ref());
    let user = user.and_then(|entry| entry.auth_info.clone()).unwrap_or_default();
    mark_secret(&user, redactor);
    Ok(Chosen { cluster: cluster.clone(), user, namespace: context.namespace.clone() })
}

fn context_named<'a>(config: &'a Kubeconfig, name: &str) -> Option<&'a Context> {
    config.contexts.iter().find(|entry| entry.name == name)?.context.as_ref()
}

fn cluster_of<'a>(config: &'a Kubeconfig, context: &Context) -> Option<&'a Cluster> {
    config.clusters.iter().find(|entry| entry.name == context.cluster)?.cluster.as_ref()
}

fn mark_secret(user: &AuthInfo, redactor: &Redactor) {
    let user = json!(user);
    for key in ["token", "password", "client-key-data"] {
        redactor.add_all(&user[key]);
    }
    for key in ["id-token", "access-token", "refresh-token", "client-secret"] {
        redactor.add_all(&user["auth-provider"]["config"][key]);
    }
    if let Some(pem) = user["client-key-data"].as_str().and_then(|key| BASE64.decode(key.as_bytes()).ok()) {
        redactor.add(&String::from_utf8_lossy(&pem));
    }
}

impl Chosen {
    /// A context for each name, server and proxy. The first is current.
    pub fn into_kubeconfig(
        self,
        user: &str,
        endpoints: impl IntoIterator<Item = (String, String, Option<String>)>,
    ) -> Kubeconfig {
        let mut config = Kubeconfig {
            api_version: Some("v1".to_owned()),
            kind: Some("Config".to_owned()),
            auth_infos: vec![NamedAuthInfo {
                name: user.to_owned(),
                auth_info: Some(self.user),
                ..Default::default()
            }],
            ..Kubeconfig::default()
        };
        for (name, server, proxy_url) in endpoints {
            let cluster = Cluster { server: Some(server), proxy_url, ..self.cluster.clone() };
            let context = Context {
                cluster: name.clone(),
                user: Some(user.to_owned()),
                namespace: self.namespace.clone(),
                ..Context::default()
            };
            config.current_context.get_or_insert_with(|| name.clone());
            config.clusters.push(NamedCluster {
                name: name.clone(),
                cluster: Some(cluster),
                ..Default::default()
            });
            config.contexts.push(NamedContext { name, context: Some(context), ..Default::default() });
        }
        config
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct KubeconfigFor {
    /// A kubeconfig whose current context has the credentials.
    text: String,
    /// The name of the user entry.
    name: String,
    /// Where the API is served. The first becomes the current context.
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize, JsonSchema)]
struct Endpoint {
    /// The name of its context and cluster entries.
    name: String,
    /// Such as `https://203.0.113.7:6443`. The server's certificate must cover the host.
    url: String,
}

/// `KHOST_PROXY`, where it applies to this server.
pub(super) fn proxy_url(net: &Net, server: &str) -> Result<Option<String>> {
    let proxy = net.proxy_for(server_url(server)?.host_str().unwrap_or_default());
    // kubectl knows only this spelling, and leaves names to the proxy with it.
    Ok(proxy.map(|proxy| proxy.replacen("socks5h://", "socks5://", 1)))
}

pub(super) fn kubeconfig_for(net: &Net, call: &Call, input: KubeconfigFor) -> Result<String> {
    let chosen = choose(&parse(&input.text)?, None, call.redactor())?;
    if input.endpoints.is_empty() {
        return Err(Error::invalid("kubeconfig_for: `endpoints` is empty"));
    }
    let mut names = HashSet::new();
    let endpoints = input.endpoints.into_iter().map(|Endpoint { name, url }| {
        if !names.insert(name.clone()) {
            return Err(Error::invalid(format!("kubeconfig_for: two endpoints are called `{name}`")));
        }
        let proxy = proxy_url(net, &url)?;
        Ok((name, url, proxy))
    });
    yaml::to_string(&chosen.into_kubeconfig(&input.name, endpoints.collect::<Result<Vec<_>>>()?))
}

/// Adds the contexts of `new` to `existing`, whose other contexts and current context keep their meaning.
///
/// A context of the same name is replaced only if an earlier merge wrote it, or it trusts the same authority.
pub fn merge_kubeconfig(existing: &str, new: &str) -> Result<String> {
    let (mut merged, new) = (parse(existing)?, parse(new)?);
    for entry in &new.contexts {
        refuse_to_replace_another_cluster(&merged, &new, &entry.name)?;
    }
    let replaced = |entry: &NamedContext| new.contexts.iter().any(|new| new.name == entry.name);
    let others: Vec<Context> = merged
        .contexts
        .iter()
        .filter(|entry| !replaced(entry))
        .filter_map(|entry| entry.context.clone())
        .collect();

    for mut entry in new.contexts.iter().cloned() {
        let context = entry.context.get_or_insert_default();
        if let Some(cluster) = new.clusters.iter().find(|cluster| cluster.name == context.cluster) {
            let in_use = |name: &str| others.iter().any(|other| other.cluster == name);
            context.cluster = place(&mut merged.clusters, cluster.clone(), |entry| &mut entry.name, in_use);
        }
        if let Some(user) = new.auth_infos.iter().find(|user| Some(&user.name) == context.user.as_ref()) {
            let in_use = |name: &str| others.iter().any(|other| other.user.as_deref() == Some(name));
            context.user = Some(place(&mut merged.auth_infos, user.clone(), |entry| &mut entry.name, in_use));
        }
        if context.namespace.is_none() {
            context.namespace = context_named(&merged, &entry.name).and_then(|old| old.namespace.clone());
        }
        let mark = NamedExtension { name: MERGED_MARK.to_owned(), extension: json!({ "merged": true }) };
        context.extensions.get_or_insert_default().push(mark);
        place(&mut merged.contexts, entry, |entry| &mut entry.name, |_| false);
    }
    merged.current_context = merged.current_context.filter(|name| !name.is_empty()).or(new.current_context);
    merged.api_version = merged.api_version.or(new.api_version);
    merged.kind = merged.kind.or(new.kind);
    yaml::to_string(&merged)
}

fn refuse_to_replace_another_cluster(existing: &Kubeconfig, new: &Kubeconfig, name: &str) -> Result<()> {
    let Some(old) = context_named(existing, name) else { return Ok(()) };
    let authority =
        |config| cluster_of(config, context_named(config, name)?)?.certificate_authority_data.as_ref();
    let merged_before = old.extensions.iter().flatten().any(|extension| extension.name == MERGED_MARK);
    if merged_before || authority(existing).is_some_and(|old| Some(old) == authority(new)) {
        return Ok(());
    }
    Err(Error::refused(format!("the kubeconfig already has a context `{name}`, for another cluster"))
        .remedy(format!("rename that one first: kubectl config rename-context {name} NEW_NAME")))
}

/// Stores an entry under its name, or under a numbered one if other contexts rely on what has that name.
fn place<T: Serialize>(
    entries: &mut Vec<T>,
    mut entry: T,
    name_of: fn(&mut T) -> &mut String,
    in_use: impl Fn(&str) -> bool,
) -> String {
    let wanted = name_of(&mut entry).clone();
    let content = |entry: &T| -> Value { json!(entry) };
    for number in 2.. {
        let name = name_of(&mut entry).clone();
        match entries.iter_mut().position(|old| *name_of(old) == name) {
            Some(index) if !in_use(&name) || content(&entries[index]) == content(&entry) => {
                entries[index] = entry;
                return name;
            }
            None if !in_use(&name) => break,
            _ => *name_of(&mut entry) = format!("{wanted}-{number}"),
        }
    }
    let name = name_of(&mut entry).clone();
    entries.push(entry);
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(context: &str, entry: &str, authority: &str) -> String {
        format!(
            "current-context: {context}\n\
             contexts: [{{name: {context}, context: {{cluster: {entry}, user: {entry}}}}}]\n\
             clusters: [{{name: {entry}, cluster: {{server: 'https://a', certificate-authority-data: {authority}}}}}]\n\
             users: [{{name: {entry}, user: {{token: token-{authority}, unknown-key: kept}}}}]\n"
        )
    }

    fn meaning(text: &str, context: Option<&str>) -> Value {
        let chosen = choose(&parse(text).unwrap(), context, &Redactor::default()).unwrap();
        json!([chosen.cluster, chosen.user])
    }

    #[test]
    fn a_merge_leaves_other_contexts_their_meaning_when_entry_names_collide() {
        let (existing, new) = (config("work", "default", "AAAA"), config("prod", "default", "BBBB"));
        let merged = merge_kubeconfig(&existing, &new).unwrap();
        assert_eq!(meaning(&merged, None), meaning(&existing, None));
        assert_eq!(meaning(&merged, Some("prod")), meaning(&new, None));
        assert!(merged.contains("unknown-key"));
        assert_eq!(merge_kubeconfig(&merged, &new).unwrap(), merged);
    }

    #[test]
    fn a_merge_replaces_its_own_context_and_no_other_of_that_name() {
        let (first, rebuilt) = (config("prod", "prod", "AAAA"), config("prod", "prod", "BBBB"));
        assert!(merge_kubeconfig(&first, &rebuilt).unwrap_err().message.contains("another cluster"));
        let merged = merge_kubeconfig(&merge_kubeconfig("", &first).unwrap(), &rebuilt).unwrap();
        assert_eq!(meaning(&merged, None), meaning(&rebuilt, None));
        assert!(!merged.contains("AAAA"));
    }

    #[test]
    fn a_broken_kubeconfig_is_not_quoted() {
        let message = parse("users:\n- name: a\n  user: {token: hunter2}: x\n").unwrap_err().message;
        assert!(message.contains("line 3") && !message.contains("hunter2"), "{message}");
    }
}
