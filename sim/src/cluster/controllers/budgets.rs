//! The status of PodDisruptionBudgets.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::object::Object;
use crate::cluster::resources::{self, BUDGETS, PODS};
use crate::cluster::selector::Selector;
use crate::cluster::store::{Key, Store};

fn selector(budget: &Value) -> Option<Selector> {
    Some(&budget["spec"]["selector"]).filter(|it| it.is_object()).map(Selector::of)
}

pub fn covering(store: &Store, pod: &Value) -> Vec<Key> {
    let budgets = store.list(BUDGETS, pod.namespace());
    let matching = budgets.filter(|(_, budget)| selector(budget).is_some_and(|it| it.matches_labels(pod)));
    matching.map(|(key, _)| key.clone()).collect()
}

/// A number, or a percentage of `whole` rounded up.
fn amount(value: &Value, whole: u64) -> Option<u64> {
    let percent = || value.text().strip_suffix('%')?.parse::<u8>().ok();
    value.as_u64().or_else(|| Some((whole * u64::from(percent()?)).div_ceil(100)))
}

pub fn sync(store: &mut Store, key: &Key) {
    let Some(budget) = store.get(key) else { return };
    let (selector, spec) = (selector(&budget), &budget["spec"]);
    let in_namespace = store.list(PODS, key.namespace()).map(|(_, pod)| pod);
    let pods: Vec<_> =
        in_namespace.filter(|pod| selector.as_ref().is_some_and(|it| it.matches_labels(pod))).collect();
    let healthy = pods.iter().filter(|pod| pod.is("Ready") && !pod.is_deleting()).count() as u64;
    let expected = if spec["minAvailable"].is_u64() {
        pods.len() as u64
    } else {
        let owners: BTreeSet<Key> = pods.iter().filter_map(|pod| resources::owner_key(store, pod)).collect();
        let scales = owners.iter().filter_map(|owner| store.get(owner)?["spec"]["replicas"].as_u64());
        scales.map(|replicas| replicas.min(u32::MAX.into())).sum()
    };
    let from_maximum = || Some(expected.saturating_sub(amount(&spec["maxUnavailable"], expected)?));
    let needed = amount(&spec["minAvailable"], expected).or_else(from_maximum).unwrap_or(0);
    let status = json!({
        "observedGeneration": budget["metadata"]["generation"], "expectedPods": expected, "currentHealthy": healthy,
        "desiredHealthy": needed, "disruptionsAllowed": if expected == 0 { 0 } else { healthy.saturating_sub(needed) },
    });
    store.edit(key, |budget| budget.set(&["status"], status));
}
