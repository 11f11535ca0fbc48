//! Deleting a pod only if its disruption budget allows.

use serde_json::Value;

use super::error::{ApiError, Result, success};
use super::{Request, Target, write};
use crate::cluster::controllers::budgets;
use crate::cluster::object::{Object, is_finished};
use crate::cluster::store::Store;

pub fn evict(store: &mut Store, request: &Request, target: &Target) -> Result<(u16, Value)> {
    if request.document()?.name() != target.name {
        return Err(ApiError::new(400, "name in URL does not match name in Eviction object"));
    }
    let pod = write::existing(store, &target.key())?;
    if !(is_finished(&pod) || pod.is_deleting() || pod["status"]["phase"] == "Pending") {
        match budgets::covering(store, &pod).as_slice() {
            [] => {}
            [key] => check(&write::existing(store, key)?, &pod)?,
            _ => {
                let why = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
                return Err(ApiError::new(500, why));
            }
        }
    }
    write::delete(store, request, target)?;
    let mut status = success();
    status.set(&["code"], 201);
    Ok((201, status))
}

fn check(budget: &Value, pod: &Value) -> Result<()> {
    let [healthy, needed, allowed] = ["currentHealthy", "desiredHealthy", "disruptionsAllowed"]
        .map(|field| budget["status"][field].as_u64().unwrap_or(0));
    let spares_unready = budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" || healthy >= needed;
    if allowed > 0 || (!pod.is("Ready") && spares_unready) {
        return Ok(());
    }
    let cause = format!(
        "The disruption budget {} needs {needed} healthy pods and has {healthy} currently",
        budget.name()
    );
    let error = ApiError::new(429, "Cannot evict pod as it would violate the pod's disruption budget.");
    Err(error.with_cause("DisruptionBudget", &cause))
}
