//! Helm releases. The user's helm installs them; whether it has to is read from the cluster.

mod chart;
mod history;
mod program;

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use khost_host::{
    Call, Change, Error, ErrorKind, Primitive, Registry, Result, Seconds, Value, merge, unknown, yaml,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::common::Nothing;
use crate::kube::{Kube, Target};
use chart::Chart;
use history::{History, Revision};
use program::Helm;

const KIND: &str = "helm_release";
/// How often helm is run while the cluster or the repository is in passing trouble.
const ATTEMPTS: u32 = 8;

pub fn register(registry: &mut Registry, kube: &Arc<Kube>) {
    registry.module("helm");
    registry.add(
        Primitive::read(
            "helm_check",
            "The version of the helm on PATH, or of the one that KHOST_HELM names. Raises unless `helm_release` can use it.",
        )
        .example("helm_check()")
        .runs(|call, Nothing {}| async move { Helm::find(call.env())?.version().await }),
    );
    registry.add(
        Primitive::write("helm_release", "Installs or upgrades a chart with helm, unless the release is already as given.")
            .positional(&["cluster", "name"])
            .example(
                r#"helm_release(#{}, "podinfo", #{
    chart: "podinfo", repo: "https://stefanprodan.github.io/podinfo", version: "6.9.0", values: #{ replicaCount: 2 },
})"#,
            )
            .takes_placeholders()
            .runs_with(kube, release),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Release {
    /// The path of a kubeconfig, or a map that says how to reach the cluster.
    #[schemars(with = "Target")]
    cluster: Value,
    /// The release's name.
    name: String,
    #[serde(flatten)]
    chart: Chart,
    /// One exact version of the chart. Unset: the live one.
    version: Option<String>,
    /// The version for a new release, when `version` is unset. Unset: the newest.
    first_version: Option<String>,
    /// Unset: that of the kubeconfig's context. It is created if it is missing.
    namespace: Option<String>,
    /// A map, YAML text, or a list of either in which later ones win. They replace all values of the live release.
    #[serde(default)]
    values: Value,
    /// Whether to wait until the release's workloads are ready.
    #[serde(default)]
    wait: bool,
    /// How long to wait for that, for hooks, and for another helm that is working on the release.
    #[serde(default = "Seconds::of::<300>")]
    timeout: Seconds,
}

#[derive(Serialize, JsonSchema)]
struct Released {
    /// Whether this call installed or upgraded it.
    changed: bool,
    /// The chart's version.
    version: String,
    /// Helm's number for this state of the release.
    revision: u64,
}

async fn release(kube: Arc<Kube>, call: Call, input: Release) -> Result<Released> {
    let subject = format!("{KIND} {}", input.name);
    converge(&kube, &call, input).await.map_err(|error| error.context(subject))
}

async fn converge(kube: &Kube, call: &Call, input: Release) -> Result<Released> {
    let values = layered(&input.values)?;
    let mut wanted = input.version.iter().chain(&input.first_version);
    if let Some(range) = wanted.find(|version| !chart::is_exact_version(version)) {
        return Err(Error::invalid(format!("`{range}` is not one exact version, such as 1.18.4")));
    }
    if unknown::within(&json!([input.cluster, input.name, input.namespace, input.chart])) {
        return Err(Error::deferred("install or upgrade it"));
    }
    let target =
        Target::deserialize(&input.cluster).map_err(|cause| Error::invalid(format!("cluster: {cause}")))?;
    let kubeconfig = kube.standalone_kubeconfig(call, target.clone())?;
    let cluster = kube.open(call, target).await?.within(input.timeout);
    let namespace = input.namespace.as_deref().unwrap_or(cluster.default_namespace());
    let history = History::new(&cluster, namespace, &input.name).await?;

    let description = format!("khost {}", input.chart.fingerprint(call.env(), &values)?);
    let deployment = call.deployment().await?;
    let operator = deployment.operator()?;
    let live = history.settled(call, &operator, input.timeout).await?;
    if let Some(live) = &live
        && live.is(&description, input.version.as_deref())
    {
        return Ok(Released { changed: false, version: live.version.clone(), revision: live.number });
    }

    let kept = live.as_ref().filter(|live| input.chart.may_be(&live.chart)).map(|live| &live.version);
    let version = input.version.as_ref().or(kept).or(input.first_version.as_ref());
    let mut revision = following(live.as_ref());
    let Some(_permit) = call.permit(change(namespace, &input.name, live.as_ref(), version)).await? else {
        let version =
            version.cloned().unwrap_or_else(|| unknown::placeholder(format!("{}.version", input.name)));
        return Ok(Released { changed: true, version, revision });
    };

    // Beside the state, so that a kill leaves the credentials nowhere else.
    let folder = deployment.file_path("helm")?.with_file_name("");
    let cannot_write = |cause| Error::failed(format!("cannot write to {}: {cause}", folder.display()));
    let mut file =
        tempfile::NamedTempFile::with_prefix_in("helm-kubeconfig-", &folder).map_err(cannot_write)?;
    file.write_all(kubeconfig.as_bytes()).map_err(cannot_write)?;
    let mut arguments: Vec<String> =
        ["upgrade", "--install", "--create-namespace", "--reset-values", "--values=-", "--history-max=10"]
            .map(Into::into)
            .into();
    arguments.extend([
        format!("--kubeconfig={}", file.path().display()),
        format!("--namespace={namespace}"),
        format!("--description={description}"),
        format!("--timeout={}s", input.timeout.0.as_secs_f64()),
    ]);
    arguments.extend(version.map(|version| format!("--version={version}")));
    arguments.extend(input.chart.repo.iter().map(|repo| format!("--repo={repo}")));
    arguments.extend(input.wait.then(|| "--wait".to_owned()));
    let operands = ["--".to_owned(), input.name.clone(), input.chart.reference(call.env())];
    let started = Instant::now();
    for attempt in 1.. {
        let label = format!("--labels={}", history::attempt_label(&operator, revision));
        let arguments = [&arguments[..], &[label], &operands].concat();
        let ran = Helm::find(call.env())?.run(&arguments, &values.to_string(), input.timeout).await;
        let Err(error) = ran else { break };
        if error.kind != ErrorKind::Unreachable || attempt == ATTEMPTS || started.elapsed() > input.timeout.0
        {
            return Err(error);
        }
        call.status(format!("trying again: {error}"));
        tokio::time::sleep(Duration::from_millis(50 << attempt)).await;
        // It may have done its work all the same, or have left a revision pending.
        let live = history.settled(call, &operator, input.timeout).await?;
        if live.as_ref().is_some_and(|live| live.is(&description, input.version.as_deref())) {
            break;
        }
        revision = following(live.as_ref());
    }

    let done = history
        .latest()
        .await?
        .ok_or_else(|| Error::failed("helm succeeded, but the cluster has no record of it"))?;
    Ok(Released { changed: true, version: done.version, revision: done.number })
}

fn following(live: Option<&Revision>) -> u64 {
    live.map_or(1, |live| live.number + 1)
}

fn change(namespace: &str, name: &str, live: Option<&Revision>, version: Option<&String>) -> Change {
    let (name, version) =
        (format!("{namespace}/{name}"), version.map_or("the newest version", String::as_str));
    match live {
        None => Change::create(KIND, name).detail(version),
        Some(live) if !live.has_version(version) => {
            Change::update(KIND, name).detail(format!("{} becomes {version}", live.version))
        }
        Some(live) if !live.is_deployed() => {
            Change::update(KIND, name).detail(format!("it is {}", live.status))
        }
        Some(_) => Change::update(KIND, name).detail("values or chart"),
    }
}

/// As helm merges several files. Keys are sorted, so that their order is no difference.
fn layered(values: &Value) -> Result<Value> {
    let mut merged = json!({});
    for layer in values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice) {
        let documents = match layer {
            Value::String(text) => yaml::documents(text).map_err(|error| error.context("values"))?,
            data => vec![data.clone()],
        };
        for document in documents.into_iter().filter(|document| !document.is_null()) {
            if !document.is_object() {
                return Err(Error::invalid("values: expected a map, or YAML text that holds one")
                    .remedy("for a file, pass read_file(path)"));
            }
            merge(&mut merged, document);
        }
    }
    merged.sort_all_objects();
    Ok(merged)
}
