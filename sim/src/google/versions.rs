//! The versions on offer. Only the minor releases are real; any patch of them is taken to exist.

use serde_json::{Value, json};

use super::error::{Refusal, Result};
use crate::World;

/// The numbering jumps from 1.16 to 1.28.
const MINORS: [u32; 14] = [13, 14, 15, 16, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37];
/// From this target on, an upgrade may skip one minor.
const FIRST_SKIP_TARGET: u32 = 34;

fn numbers(version: &str) -> Option<Vec<u32>> {
    let numbers: Vec<u32> =
        version.replace("-gke", "").split('.').map(|it| it.parse().ok()).collect::<Option<_>>()?;
    matches!(numbers[..], [1, minor, _] | [1, minor, _, _] if MINORS.contains(&minor)).then_some(numbers)
}

fn minor(version: &str) -> Option<u32> {
    numbers(version).map(|numbers| numbers[1])
}

/// The minors for a new cluster, or for one that has the `current` version.
fn minors_from(current: Option<&str>) -> Vec<u32> {
    let Some(current) = current.and_then(minor) else { return MINORS.into() };
    let later = MINORS.into_iter().filter(|it| *it > current).enumerate();
    later
        .filter(|(skipped, it)| *skipped == 0 || *skipped == 1 && *it >= FIRST_SKIP_TARGET)
        .map(|(_, it)| it)
        .collect()
}

/// The admin cluster's version, if it is too old for this minor.
fn admin_behind(world: &World, wanted: u32) -> Option<&str> {
    world.google.admin_version.as_deref().filter(|admin| minor(admin) < Some(wanted))
}

pub fn offers(world: &World, admin: &str, current: Option<&str>) -> Value {
    let offer = |minor: u32| {
        let version = if minor < 28 { format!("1.{minor}.1") } else { format!("1.{minor}.0-gke.1") };
        let Some(behind) = admin_behind(world, minor) else { return json!({ "version": version }) };
        let name = admin.rsplit('/').next();
        let need = json!({ "resourceName": name, "membership": admin, "currentVersion": behind, "targetVersion": version });
        json!({ "version": version, "hasDependencies": true, "dependencies": [need] })
    };
    match minors_from(current).into_iter().map(offer).collect::<Vec<_>>() {
        none if none.is_empty() => json!({}),
        versions => json!({ "versions": versions }),
    }
}

pub fn check(world: &mut World, wanted: &str, current: Option<&str>) -> Result<()> {
    let is_patch =
        current.is_some_and(|current| minor(current) == minor(wanted) && numbers(current) < numbers(wanted));
    let offered = minor(wanted).filter(|minor| is_patch || minors_from(current).contains(minor));
    let offered = offered
        .ok_or_else(|| Refusal::invalid(format!("Version {wanted} is not supported for this cluster.")))?;
    if let Some(admin) = admin_behind(world, offered) {
        return Err(Refusal::precondition(format!(
            "Version {wanted} is later than the admin cluster's {admin}."
        )));
    }
    world.assumptions.add(format!("version {wanted} is published, and the admin cluster can run it"));
    Ok(())
}
