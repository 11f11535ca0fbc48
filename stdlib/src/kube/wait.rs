//! `kubectl_wait`, and the tests that it puts to objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use khost_host::{Call, Error, ErrorKind, Progress, Result, Seconds, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::deletion::still_there;
use super::manifest::{for_script, items, text};
use super::mirror::is_final;
use super::{Cluster, Kube, Objects, Resource, Scope, Target};

const ROLLING_KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

#[derive(Deserialize, JsonSchema)]
pub(super) struct Wait {
    /// The path of a kubeconfig, or a map that says how to reach the cluster.
    cluster: Target,
    /// As kubectl takes it. One that names its group, as in `certificates.cert-manager.io`, is itself awaited.
    kind: String,
    /// The one object to wait for.
    name: Option<String>,
    /// The objects to wait for.
    names: Option<Vec<String>>,
    /// A label selector. Without names, the wait is for all objects that match, and for at least one.
    selector: Option<String>,
    /// Unset: the context's for named objects, and otherwise all.
    namespace: Option<String>,
    /// Conditions that must hold, such as `Ready` or `DiskPressure=False`.
    #[serde(default)]
    conditions: Vec<String>,
    /// Values by dotted path, such as `status.phase` or `status.addresses.0.type`.
    #[serde(default)]
    fields: BTreeMap<String, Value>,
    /// The key of an annotation that must be there.
    annotation: Option<String>,
    /// The key of a taint that must be gone.
    without_taint: Option<String>,
    /// Whether a Deployment, StatefulSet or DaemonSet must have all its pods up to date and available.
    #[serde(default)]
    rolled_out: bool,
    /// Waits until the objects are gone instead.
    #[serde(default)]
    deleted: bool,
    /// When to give up.
    #[serde(default = "Seconds::of::<300>")]
    timeout: Seconds,
}

pub(super) async fn wait(kube: Arc<Kube>, call: Call, input: Wait) -> Result<Vec<Value>> {
    let names = input.names()?;
    if names.as_ref().is_some_and(Vec::is_empty) {
        return Ok(Vec::new());
    }
    let cluster = kube.open(&call, input.cluster.clone()).await?.within(input.timeout);
    let resource = await_kind(&cluster, &input.kind).await?;
    if input.rolled_out && !ROLLING_KINDS.contains(&resource.kind.as_str()) {
        let kinds = ROLLING_KINDS.join(", ");
        return Err(Error::invalid(format!(
            "kubectl_wait: `rolled_out` is for {kinds}, not {}",
            resource.kind
        )));
    }
    let namespace = input.namespace.as_deref().or(names.as_ref().map(|_| cluster.default_namespace()));
    let shared = Scope { selector: input.selector.clone(), ..Scope::new(&resource, namespace) };
    let (what, exact) = match names.as_deref() {
        Some([name]) => (format!("{} {name}", resource.kind), shared.with_field("metadata.name", name)),
        _ => (resource.plural.clone(), shared.clone()),
    };
    let key =
        |name: String| shared.namespace.as_ref().map_or(name.clone(), |space| format!("{space}/{name}"));
    let keys: Option<Vec<String>> = names.map(|names| names.into_iter().map(key).collect());
    let found = cluster
        .wait(&what, &shared, &exact, |objects, most| input.test(keys.as_deref(), objects, most))
        .await?;
    Ok(found.into_iter().map(|live| for_script(&call, live)).collect())
}

/// The API server may be down when the wait begins, and a custom kind may be yet to come.
async fn await_kind(cluster: &Cluster, kind: &str) -> Result<Resource> {
    let look = || async {
        match cluster.within(Seconds::new(1)).resource(kind).await {
            Ok(resource) => Ok(Progress::Done(resource)),
            Err(error)
                if !is_final(&error)
                    || (error.kind == ErrorKind::Invalid && kind.matches('.').count() > 1) =>
            {
                Ok(Progress::Pending(error.message))
            }
            Err(error) => Err(error),
        }
    };
    cluster.call.wait(kind, cluster.limit().1, look).await
}

impl Wait {
    fn names(&self) -> Result<Option<Vec<String>>> {
        let has_tests = !self.conditions.is_empty()
            || !self.fields.is_empty()
            || self.annotation.is_some()
            || self.without_taint.is_some()
            || self.rolled_out;
        if self.deleted && has_tests {
            return Err(Error::invalid("kubectl_wait: `deleted` cannot be combined with other tests"));
        }
        match (&self.name, &self.names) {
            (Some(_), Some(_)) => Err(Error::invalid("kubectl_wait: give `name` or `names`, not both")),
            (Some(name), None) => Ok(Some(vec![name.clone()])),
            (None, names) => Ok(names.clone()),
        }
    }

    fn test(
        &self,
        keys: Option<&[String]>,
        objects: &Objects,
        most: usize,
    ) -> Result<Vec<Value>, Vec<String>> {
        if keys.is_none() && objects.is_empty() && !self.deleted {
            return Err(vec!["there is none yet".to_owned()]);
        }
        let awaited = || -> Box<dyn Iterator<Item = &String>> {
            keys.map_or(Box::new(objects.keys()), |keys| Box::new(keys.iter()))
        };
        let lack = |key: &String| match objects.get(key) {
            Some(object) if self.deleted => Some(still_there(object)),
            Some(object) => self.lack(object).map(|lack| format!("{key} {lack}")),
            None if self.deleted => None,
            None => Some(format!("{key} is not there yet")),
        };
        let lacks: Vec<String> = awaited().filter_map(lack).take(most).collect();
        if !lacks.is_empty() {
            return Err(lacks);
        }
        Ok(awaited().filter_map(|key| objects.get(key)).cloned().collect())
    }

    fn lack(&self, object: &Value) -> Option<String> {
        let conditions = self.conditions.iter().filter_map(|condition| lacks_condition(object, condition));
        let fields = self.fields.iter().filter_map(|(path, wanted)| lacks_field(object, path, wanted));
        let annotation =
            self.annotation.iter().filter(|key| object["metadata"]["annotations"][key].is_null());
        let taints = items(&object["spec"]["taints"]);
        let taint = self.without_taint.iter().filter(|key| taints.iter().any(|taint| taint["key"] == **key));
        let lacks: Vec<String> = conditions
            .chain(fields)
            .chain(annotation.map(|key| format!("lacks the annotation {key}")))
            .chain(taint.map(|key| format!("has the taint {key}")))
            .chain(self.rolled_out.then(|| lacks_rollout(object)).flatten())
            .collect();
        (!lacks.is_empty()).then(|| lacks.join(" and "))
    }
}

/// Whether a status, or a condition in it, speaks of an earlier version of the object.
fn is_outdated(object: &Value, status: &Value) -> bool {
    status["observedGeneration"]
        .as_i64()
        .is_some_and(|seen| Some(seen) < object["metadata"]["generation"].as_i64())
}

pub(super) fn lacks_condition(object: &Value, wanted: &str) -> Option<String> {
    let (name, status) = wanted.split_once('=').unwrap_or((wanted, "True"));
    let conditions = items(&object["status"]["conditions"]);
    let Some(condition) = conditions.iter().find(|entry| text(&entry["type"]).eq_ignore_ascii_case(name))
    else {
        return Some(format!("has no condition {name} yet"));
    };
    if !text(&condition["status"]).eq_ignore_ascii_case(status) {
        let why = condition["message"].as_str().or(condition["reason"].as_str());
        let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
        return Some(format!("has {name}={}{why}", text(&condition["status"])));
    }
    let observer = if condition["observedGeneration"].is_null() { &object["status"] } else { condition };
    is_outdated(object, observer).then(|| format!("has {name} only from before its last change"))
}

fn lacks_field(object: &Value, path: &str, wanted: &Value) -> Option<String> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match field(object, path.trim_start_matches('.')) {
        None if wanted.is_null() => None,
        None => Some(format!("has no {path}")),
        Some(found) if found == wanted || plain(found) == plain(wanted) => None,
        Some(_) if object["kind"] == "Secret" => Some(format!("has another {path}")),
        Some(found) => Some(format!("has {path} {found}, not {wanted}")),
    }
}

/// Follows a dotted path, in which a key such as a label's may itself hold dots.
fn field<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let child = |key: &str| value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?));
    child(path).or_else(|| {
        path.match_indices('.').find_map(|(dot, _)| field(child(&path[..dot])?, &path[dot + 1..]))
    })
}

fn lacks_rollout(object: &Value) -> Option<String> {
    let (spec, status) = (&object["spec"], &object["status"]);
    if status["observedGeneration"].is_null() || is_outdated(object, status) {
        return Some("has not been seen by its controller yet".to_owned());
    }
    let count = |key: &str| status[key].as_i64().unwrap_or(0);
    let (wanted, updated, available, all) = if object["kind"] == "DaemonSet" {
        let wanted = count("desiredNumberScheduled");
        (wanted, count("updatedNumberScheduled"), count("numberAvailable"), wanted)
    } else {
        (
            spec["replicas"].as_i64().unwrap_or(1),
            count("updatedReplicas"),
            count("availableReplicas"),
            count("replicas"),
        )
    };
    let strategy = &spec["updateStrategy"];
    let to_update = match strategy["type"].as_str() {
        Some("OnDelete") => 0,
        _ => wanted - strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0),
    };
    if updated < to_update {
        Some(format!("has {updated} of {to_update} pods up to date"))
    } else if all > wanted {
        Some(format!("has {} old pods still running", all - wanted))
    } else {
        (available < wanted).then(|| format!("has {available} of {wanted} pods available"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_may_run_through_lists_and_keys_with_dots() {
        let object = json!({ "a": { "example.com/b": [{ "c": 3 }] } });
        assert_eq!(lacks_field(&object, "a.example.com/b.0.c", &json!("3")), None);
        assert_eq!(lacks_field(&object, "a.b", &json!(3)).unwrap(), "has no a.b");
    }

    #[test]
    fn a_rollout_is_done_only_when_the_newest_pods_alone_are_available() {
        let lack = |seen, all, updated, available| {
            let status = json!({
                "observedGeneration": seen, "replicas": all, "updatedReplicas": updated, "availableReplicas": available,
            });
            lacks_rollout(
                &json!({ "metadata": { "generation": 2 }, "spec": { "replicas": 2 }, "status": status }),
            )
        };
        assert_eq!(lack(2, 2, 2, 2), None);
        assert!(lack(1, 2, 2, 2).unwrap().contains("not been seen"));
        assert!(lack(2, 3, 1, 2).unwrap().contains("1 of 2 pods up to date"));
        assert!(lack(2, 3, 2, 2).unwrap().contains("old pods"));
        assert!(lack(2, 2, 2, 1).unwrap().contains("1 of 2 pods available"));
    }
}
