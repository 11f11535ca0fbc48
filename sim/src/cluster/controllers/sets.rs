//! Objects that come and go together: those of one manifest file, or of one chart's release.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::cluster::api;
use crate::cluster::object::Object;
use crate::cluster::store::{Index, SET_ANNOTATION, Store};

/// Applies all that can be, and if nothing was refused, deletes what the set no longer has.
pub fn apply(store: &mut Store, set: &str, objects: Vec<Value>, namespace: &str) -> Result<(), String> {
    let (mut kept, mut refusal) = (BTreeSet::new(), None);
    for mut object in objects {
        object.set(&["metadata", "annotations", SET_ANNOTATION], set);
        match api::apply_as(store, "deploy", &object, namespace) {
            Ok(key) => drop(kept.insert(key)),
            Err(error) => refusal = refusal.or(Some(error.to_string())),
        }
    }
    refusal.map_or(Ok(()), Err)?;
    store
        .find(Index::InSet(set))
        .iter()
        .filter(|key| !kept.contains(key))
        .for_each(|key| store.delete(key, None));
    Ok(())
}
