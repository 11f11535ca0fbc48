//! Taints and tolerations.

use serde_json::{Value, json};

use crate::cluster::object::Object;

pub const CRITICAL_ADDONS: &str = "CriticalAddonsOnly";
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

/// A toleration of any value; an empty key or effect stands for all.
pub fn tolerate(key: &str, effect: &str) -> Value {
    json!({ "key": key, "operator": "Exists", "effect": effect })
}

pub fn of(node: &Value) -> &[Value] {
    node["spec"]["taints"].items()
}

pub fn has(node: &Value, key: &str) -> bool {
    of(node).iter().any(|it| it["key"] == key)
}

pub fn set(node: &mut Value, key: &str, effect: &str, wanted: bool) {
    let is_it = |taint: &Value| taint["key"] == key && taint["effect"] == effect;
    let mut taints = of(node).to_vec();
    if !wanted {
        taints.retain(|it| !is_it(it));
    } else if !taints.iter().any(is_it) {
        let mut taint = json!({ "key": key, "effect": effect });
        if key == UNINITIALIZED {
            taint.set(&["value"], "true");
        }
        taints.push(taint);
    }
    if taints.is_empty() { node.unset(&["spec", "taints"]) } else { node.set(&["spec", "taints"], taints) }
}

/// The taints of `node` that keep the pod with this spec away.
pub fn untolerated<'a>(spec: &'a Value, node: &'a Value) -> impl Iterator<Item = &'a Value> {
    let covers = |toleration: &Value, taint: &Value| {
        let fits = |field: &str| toleration[field].text().is_empty() || toleration[field] == taint[field];
        let any_value = toleration["operator"] == "Exists";
        fits("key") && fits("effect") && (any_value || toleration["value"].text() == taint["value"].text())
    };
    let binding = of(node).iter().filter(|taint| taint["effect"] != "PreferNoSchedule");
    binding.filter(move |taint| !spec["tolerations"].items().iter().any(|it| covers(it, taint)))
}
