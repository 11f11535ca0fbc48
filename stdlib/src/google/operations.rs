//! Long operations: following one to its end, and finding one that an earlier run left.

use khost_host::{Call, Error, ErrorKind, Progress, Result, Seconds, Value};
use parking_lot::Mutex;
use serde::Deserialize;

use super::Google;
use super::failure::{Status, items, text};
use super::target::{Target, below_project};
use super::transport::Request;

/// Service Usage's name for an operation that had nothing to do. It cannot be read.
const NOTHING_TO_DO: &str = "operations/noop.DONE_OPERATION";

/// Waits for the operation's end, showing its stage. `subject` is what it works on.
pub(super) async fn finish(
    google: &Google,
    call: &Call,
    api: &str,
    operation: Value,
    subject: &str,
    timeout: Seconds,
) -> Result<()> {
    let name = text(&operation["name"]).to_owned();
    let request = Request::get(format!("{api}/{name}"));
    let announced = Mutex::new(String::new());
    let look = || async {
        let operation = match google.transport.read(&request).await {
            // The operation goes on whether or not it is watched.
            Err(failure) if failure.may_pass() => return Ok(Progress::Pending(Error::from(failure).message)),
            outcome => outcome?,
        };
        if operation["done"] == true {
            return Ok(Progress::Done(operation));
        }
        let (stage, progress) = stage_of(&operation["metadata"]);
        if std::mem::replace(&mut *announced.lock(), stage.clone()) != stage {
            call.log(format!("{subject}: {stage}"));
        }
        Ok(Progress::Pending(format!("{stage}{progress}")))
    };
    let ended = if operation["done"] == true || name == NOTHING_TO_DO {
        operation
    } else {
        call.wait(subject, timeout, look).await.map_err(|error| match error.kind {
            ErrorKind::Timeout => {
                error.remedy(format!("Google goes on with {name}; run the same command again to pick it up"))
            }
            _ => error,
        })?
    };
    match Status::deserialize(&ended["error"]) {
        Ok(status) => {
            Err(Error::failed(status.explain()).remedy("correct the cause, then run the same command again"))
        }
        Err(_) if ended["error"].is_null() => Ok(()),
        Err(_) => Err(Error::failed(ended["error"].to_string())),
    }
}

/// The stage in words, and what more is known of how far it is.
fn stage_of(metadata: &Value) -> (String, String) {
    let words = |constant: &Value| text(constant).to_lowercase().replace('_', " ");
    let running = items(&metadata["progress"]["stages"]).iter().rfind(|stage| stage["state"] == "RUNNING");
    let metrics = running
        .iter()
        .flat_map(|stage| items(&stage["metrics"]))
        .filter_map(|metric| Some(format!("{} {}", words(&metric["metric"]), metric["intValue"].as_str()?)));
    let notes = metadata["statusMessage"].as_str().map(str::to_owned).into_iter().chain(metrics);
    let cut_off = (metadata["controlPlaneDisconnected"] == true)
        .then(|| "the admin cluster is disconnected".to_owned());
    let progress = notes.chain(cut_off).fold(String::new(), |all, note| format!("{all}, {note}"));
    (running.map_or_else(|| "in progress".to_owned(), |stage| words(&stage["stage"])), progress)
}

pub(super) async fn unfinished(google: &Google, target: &Target) -> Result<Option<Value>> {
    let all =
        google.list(&target.project, &format!("{}/operations", target.location()), "operations").await?;
    let path = target.path();
    let concerns = |it: &Value| below_project(text(&it["metadata"]["target"])) == below_project(&path);
    Ok(all.into_iter().find(|operation| operation["done"] != true && concerns(operation)))
}
