//! Service Usage: which APIs a project has enabled.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use khost_host::{Call, Change, Error, Permit, Primitive, Progress, Registry, Result, Seconds, Value};
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::failure::{Failure, items, text};
use super::transport::{Request, Retries};
use super::{Google, checks, operations};

const API: &str = "https://serviceusage.googleapis.com/v1";
const ON_PREM_SERVICE: &str = "gkeonprem.googleapis.com";
const MOST_TO_READ: usize = 30;
const MOST_TO_ENABLE: usize = 20;
/// Service Usage words its passing failures as lasting ones.
const PASSING: [&str; 3] =
    ["activation or deactivation is in progress", "Precondition check failed", "160009"];

#[derive(Deserialize, JsonSchema)]
struct Enable {
    /// Their names, such as `gkeonprem.googleapis.com`.
    services: BTreeSet<String>,
    /// The project. Unset: the parameter `project_id`, or GOOGLE_CLOUD_PROJECT.
    project_id: Option<String>,
    /// How long to wait.
    #[serde(default = "Seconds::of::<1200>")]
    timeout: Seconds,
}

#[derive(Serialize, JsonSchema)]
struct Enabled {
    /// Those that were not enabled before.
    enabled: Vec<String>,
    /// Whether there were any.
    changed: bool,
}

pub(super) fn register(registry: &mut Registry, google: &Arc<Google>) {
    registry.add(
        Primitive::write(
            "google_enable_services",
            "Enables those of the Google APIs that are not enabled. `destroy` leaves them enabled.",
        )
        .positional(&["services"])
        .example(r#"google_enable_services(["gkeonprem.googleapis.com"], #{ project_id: "my-project" })"#)
        .runs_with(google, enable),
    );
}

async fn enable(google: Arc<Google>, call: Call, input: Enable) -> Result<Enabled> {
    let problems: Vec<String> = input.services.iter().filter_map(|name| checks::service(name)).collect();
    Error::unless_empty("google_enable_services", &problems)?;
    let project = google.project(input.project_id.as_deref())?;
    let missing = google.disabled(project, &Vec::from_iter(input.services)).await?;
    let mut permit = None;
    for name in &missing {
        permit = call.permit(Change::create("google_service", name)).await?;
    }
    if let Some(permit) = permit {
        for batch in missing.chunks(MOST_TO_ENABLE) {
            google.enable_batch(&call, permit, project, batch, input.timeout).await?;
        }
        call.wait("the services to show as enabled", input.timeout, || async {
            let left = google.disabled(project, &missing).await?;
            Ok(if left.is_empty() { Progress::Done(()) } else { Progress::Pending(left.join(", ")) })
        })
        .await?;
    }
    Ok(Enabled { changed: !missing.is_empty(), enabled: missing })
}

impl Google {
    async fn disabled(&self, project: &str, names: &[String]) -> Result<Vec<String>> {
        let replies = names.chunks(MOST_TO_READ).map(|batch| async move {
            let request = Request::get(format!("{API}/projects/{project}/services:batchGet"));
            let with_name =
                |it: Request, name| it.with("names", format!("projects/{project}/services/{name}"));
            self.transport.read(&batch.iter().fold(request, with_name)).await
        });
        let replies = try_join_all(replies).await?;
        let enabled =
            replies.iter().flat_map(|reply| items(&reply["services"])).filter(|it| it["state"] == "ENABLED");
        let enabled: BTreeSet<&str> = enabled.filter_map(|it| text(&it["name"]).rsplit('/').next()).collect();
        Ok(names.iter().filter(|name| !enabled.contains(name.as_str())).cloned().collect())
    }

    async fn enable_batch(
        &self,
        call: &Call,
        permit: Permit,
        project: &str,
        names: &[String],
        timeout: Seconds,
    ) -> Result<()> {
        let (path, body) = match names {
            [only] => (format!("services/{only}:enable"), json!({})),
            _ => ("services:batchEnable".to_owned(), json!({ "serviceIds": names })),
        };
        let request = Request::new(Method::POST, format!("{API}/projects/{project}/{path}")).body(body);
        let mut retries = Retries::default();
        // Enabling twice does no harm, so this write is simply sent again.
        loop {
            let (lost, outcome) = match self.transport.write(permit, &request).await {
                Ok(operation) => {
                    (false, operations::finish(self, call, API, operation, "the services", timeout).await)
                }
                Err(failure) => (failure.may_pass(), Err(failure.into())),
            };
            match outcome {
                Err(_) if lost && retries.again().await => {}
                Err(error)
                    if PASSING.iter().any(|it| error.message.contains(it))
                        && retries.again_while_enabling().await => {}
                outcome => return outcome.map_err(|error| error.context("cannot enable the services")),
            }
        }
    }

    /// The On-Prem API's entry in Service Usage. Its `parent` holds the project's number.
    pub(super) async fn on_prem_service(&self, project: &str) -> Result<Value, Failure> {
        self.transport
            .read(&Request::get(format!("{API}/projects/{project}/services/{ON_PREM_SERVICE}")))
            .await
    }

    /// Reads from the On-Prem API. `None` means that there is no such thing, or that the project has that API disabled.
    pub(super) async fn look(&self, project: &str, request: &Request) -> Result<Option<Value>> {
        let mut retries = Retries::default();
        loop {
            let status = match self.transport.read(request).await {
                Err(Failure::Answered(status)) => status,
                outcome => return Ok(Some(outcome?)),
            };
            match status.disabled_in() {
                None if status.code == 404 => return Ok(None),
                Some(consumer) => {
                    let service = self.on_prem_service(project).await?;
                    if service["state"] == "DISABLED" {
                        return Ok(None);
                    }
                    let is_own = service["parent"] == consumer || consumer == format!("projects/{project}");
                    if is_own && retries.again_while_enabling().await {
                        continue;
                    }
                }
                None => {}
            }
            return Err(Failure::Answered(status).into());
        }
    }
}
