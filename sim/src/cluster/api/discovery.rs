//! The paths that describe the server: version, health, discovery and OpenAPI.

use std::collections::BTreeMap;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use serde_json::{Map, Value, json};

use super::Request;
use crate::cluster::k3s::Version;
use crate::cluster::resources::{self, PODS, Resource};
use crate::cluster::store::Store;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const VERBS: [&str; 7] = ["create", "delete", "get", "list", "patch", "update", "watch"];

/// Resources by API version, the preferred version first.
type Versions = Vec<(String, Vec<Resource>)>;

pub fn get(store: &Store, request: &Request, version: &Version) -> Option<Response> {
    let path = request.path.trim_matches('/');
    let body = match path {
        "readyz" | "livez" | "healthz" => return Some("ok".into_response()),
        "version" => json!({
            "major": "1", "minor": version.minor.to_string(), "gitVersion": version.tag, "gitCommit": "",
            "gitTreeState": "clean", "buildDate": "1970-01-01T00:00:00Z", "goVersion": "", "compiler": "gc",
            "platform": "linux/amd64",
        }),
        "api" | "apis" if request.accept.contains("v=v2;as=APIGroupDiscoveryList") => {
            let groups = groups(store).into_iter().filter(|(name, _)| name.is_empty() == (path == "api"));
            let items: Vec<Value> = groups.map(|(name, versions)| aggregated(&name, &versions)).collect();
            let list = json!({
                "kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items,
            });
            return Some(([(CONTENT_TYPE, AGGREGATED)], list.to_string()).into_response());
        }
        "api" => json!({ "kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [] }),
        "apis" => {
            let named = groups(store).into_iter().filter(|(name, _)| !name.is_empty());
            let groups: Vec<Value> = named.map(|(name, versions)| group(&name, &versions)).collect();
            json!({ "kind": "APIGroupList", "apiVersion": "v1", "groups": groups })
        }
        "openapi/v3" => {
            let paths = resources::all(store).into_iter().map(|it| root(&it));
            let link =
                |path: String| (path.clone(), json!({ "serverRelativeURL": format!("/openapi/v3/{path}") }));
            json!({ "paths": paths.map(link).collect::<Map<_, _>>() })
        }
        _ => {
            let schema_of = path.strip_prefix("openapi/v3/");
            let mut served = resources::all(store);
            served.retain(|it| root(it) == schema_of.unwrap_or(path));
            match (served.first(), schema_of) {
                (Some(_), Some(_)) => openapi(&served),
                (Some(first), None) => resource_list(&first.api_version, &served),
                (None, _) => {
                    let name = path.strip_prefix("apis/")?;
                    group(name, groups(store).get(name)?)
                }
            }
        }
    };
    Some(Json(body).into_response())
}

fn root(resource: &Resource) -> String {
    format!("{}/{}", if resource.group().is_empty() { "api" } else { "apis" }, resource.api_version)
}

fn groups(store: &Store) -> BTreeMap<String, Versions> {
    let mut groups = BTreeMap::<String, Versions>::new();
    for resource in resources::all(store) {
        let versions = groups.entry(resource.group().into()).or_default();
        match versions.iter_mut().find(|(version, _)| version == resource.version()) {
            Some((_, served)) => served.push(resource),
            None => versions.push((resource.version().into(), vec![resource])),
        }
    }
    groups
}

fn group(name: &str, versions: &Versions) -> Value {
    let versions =
        versions.iter().map(|(it, _)| json!({ "groupVersion": format!("{name}/{it}"), "version": it }));
    let versions: Vec<Value> = versions.collect();
    json!({
        "kind": "APIGroup", "apiVersion": "v1", "name": name, "versions": versions, "preferredVersion": versions.first(),
    })
}

fn kind_of(resource: &Resource) -> Value {
    json!({ "group": resource.group(), "version": resource.version(), "kind": resource.kind })
}

/// Name, kind and verbs.
fn subresources(resource: &Resource) -> impl Iterator<Item = (&'static str, Value, Value)> {
    let status =
        resource.has_status.then(|| ("status", kind_of(resource), json!(["get", "patch", "update"])));
    let eviction = json!({ "group": "policy", "version": "v1", "kind": "Eviction" });
    status.into_iter().chain((resource.id() == PODS).then(|| ("eviction", eviction, json!(["create"]))))
}

fn resource_list(api_version: &str, served: &[Resource]) -> Value {
    let mut listed = Vec::new();
    for it in served {
        listed.push(json!({
            "name": it.plural, "singularName": it.kind.to_lowercase(), "namespaced": it.namespaced, "kind": it.kind,
            "verbs": VERBS, "shortNames": it.short_names,
        }));
        listed.extend(subresources(it).map(|(name, mut entry, verbs)| {
            let name = format!("{}/{name}", it.plural);
            let rest =
                json!({ "name": name, "singularName": "", "namespaced": it.namespaced, "verbs": verbs });
            json_patch::merge(&mut entry, &rest);
            entry
        }));
    }
    json!({ "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": listed })
}

fn aggregated(name: &str, versions: &Versions) -> Value {
    let entry = |it: &Resource| {
        let subresources = subresources(it)
            .map(|(name, kind, verbs)| json!({ "subresource": name, "responseKind": kind, "verbs": verbs }));
        json!({
            "resource": it.plural, "responseKind": kind_of(it), "singularResource": it.kind.to_lowercase(),
            "scope": if it.namespaced { "Namespaced" } else { "Cluster" }, "verbs": VERBS,
            "shortNames": it.short_names, "subresources": subresources.collect::<Value>(),
        })
    };
    let versions = versions.iter().map(|(version, served)| {
        json!({ "version": version, "freshness": "Current", "resources": served.iter().map(entry).collect::<Value>() })
    });
    json!({ "metadata": { "name": name }, "versions": versions.collect::<Value>() })
}

/// No schemas: only what tells kubectl to leave validation to the server.
fn openapi(served: &[Resource]) -> Value {
    let path = |it: &Resource| {
        let parameters =
            json!([{ "name": "fieldValidation", "in": "query", "schema": { "type": "string" } }]);
        let patch = json!({ "x-kubernetes-group-version-kind": kind_of(it), "parameters": parameters });
        (format!("/{}/{}/{{name}}", root(it), it.plural), json!({ "patch": patch }))
    };
    json!({
        "openapi": "3.0.0", "info": { "title": "Kubernetes", "version": "unversioned" },
        "paths": served.iter().map(path).collect::<Map<_, _>>(), "components": { "schemas": {} },
    })
}
