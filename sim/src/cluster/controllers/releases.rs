//! Installs the releases that the stand-in for helm records.

use data_encoding::BASE64;
use serde_json::Value;

use super::charts::{self, Release};
use super::sets;
use crate::World;
use crate::cluster::object::Object;
use crate::cluster::resources::SECRETS;
use crate::cluster::store::{Key, Store};

/// The key, in a release's Secret, of what the stand-in was asked for.
pub const REQUEST: &str = "simulated";
pub const PENDING: &str = "pending-install";
/// The annotation that says why a release failed.
pub const REFUSAL: &str = "simulator.khost/refusal";

fn request(secret: &Value) -> Option<Value> {
    serde_json::from_slice(&BASE64.decode(secret["data"][REQUEST].as_str()?.as_bytes()).ok()?).ok()
}

fn deployed(store: &Store) -> impl Iterator<Item = (&Key, Value)> {
    let secrets = store.list(SECRETS, "").filter(|(_, secret)| secret.labels()["status"] == "deployed");
    secrets.filter_map(|(key, secret)| Some((key, request(secret)?)))
}

pub fn sync(world: &mut World, store: &mut Store, key: &Key) {
    let pending = store.get(key).filter(|secret| secret.labels()["status"] == PENDING);
    let Some(request) = pending.and_then(|secret| request(&secret)) else { return };
    let (name, namespace) = (request["name"].text(), key.namespace());
    let release = Release { name, spec: &request, values: vec![request["values"].clone()] };
    let outcome = charts::render_or_assume(world, &release)
        .and_then(|objects| sets::apply(store, &format!("release/{namespace}/{name}"), objects, namespace));
    let mark = |secret: &mut Value, status: &str| secret.set(&["metadata", "labels", "status"], status);
    if let Err(why) = outcome {
        return store.edit(key, |secret| {
            mark(secret, "failed");
            secret.set(&["metadata", "annotations", REFUSAL], why);
        });
    }
    let earlier = deployed(store).filter(|(key, old)| key.namespace() == namespace && old["name"] == name);
    for key in Vec::from_iter(earlier.map(|(key, _)| key.clone())) {
        store.edit(&key, |secret| mark(secret, "superseded"));
    }
    store.edit(key, |secret| mark(secret, "deployed"));
}

/// Each with its `name`, `chart`, `repo`, `version` and `values`.
pub fn show(store: &Store) -> Value {
    deployed(store).map(|(_, request)| request).collect()
}
