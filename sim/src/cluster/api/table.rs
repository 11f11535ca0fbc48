//! The tables that `kubectl get` prints.

use serde_json::{Value, json};

use super::Request;
use crate::cluster::object::Object;
use crate::cluster::resources::{DAEMON_SETS, DEPLOYMENTS, NODES, PODS, STATEFUL_SETS};

type Column = (&'static str, fn(&Value) -> String);

const NAME: Column = ("Name", |object| object.name().into());
const AGE: Column = ("Age", age);

pub fn is_wanted(request: &Request) -> bool {
    request.accept.contains("as=Table")
}

pub fn of<'a>(resource: &str, objects: impl Iterator<Item = &'a Value>) -> Value {
    let version: Column = ("Version", |node| node["status"]["nodeInfo"]["kubeletVersion"].text().into());
    let columns: &[Column] = match resource {
        NODES => &[NAME, ("Status", node_status), ("Roles", roles), AGE, version],
        PODS => &[NAME, ("Status", pod_status), AGE, ("Node", |pod| pod["spec"]["nodeName"].text().into())],
        DEPLOYMENTS | STATEFUL_SETS => &[NAME, ("Ready", |it| ratio(it, "readyReplicas", "replicas")), AGE],
        DAEMON_SETS => &[NAME, ("Ready", |it| ratio(it, "numberReady", "desiredNumberScheduled")), AGE],
        _ => &[NAME, AGE],
    };
    let definition = |(name, _): &Column| json!({ "name": name, "type": "string", "format": if *name == NAME.0 { "name" } else { "" }, "priority": 0 });
    let row = |object: &Value| json!({ "cells": columns.iter().map(|(_, cell)| cell(object)).collect::<Value>(), "object": object });
    json!({
        "kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": {},
        "columnDefinitions": columns.iter().map(definition).collect::<Value>(),
        "rows": objects.map(row).collect::<Value>(),
    })
}

fn age(object: &Value) -> String {
    let created: jiff::Timestamp = object["metadata"]["creationTimestamp"].text().parse().unwrap_or_default();
    match jiff::Timestamp::now().as_second() - created.as_second() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn node_status(node: &Value) -> String {
    let cordon = if node["spec"]["unschedulable"] == true { ",SchedulingDisabled" } else { "" };
    format!("{}{cordon}", if node.is("Ready") { "Ready" } else { "NotReady" })
}

fn roles(node: &Value) -> String {
    let labels = node.labels().entries();
    let mut roles: Vec<_> =
        labels.filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/")).collect();
    roles.sort_unstable();
    if roles.is_empty() { "<none>".into() } else { roles.join(",") }
}

fn pod_status(pod: &Value) -> String {
    let waiting = pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].as_str();
    if pod.is_deleting() { "Terminating" } else { waiting.unwrap_or(pod["status"]["phase"].text()) }.into()
}

fn ratio(object: &Value, part: &str, whole: &str) -> String {
    [part, whole].map(|field| object["status"][field].as_u64().unwrap_or(0).to_string()).join("/")
}
