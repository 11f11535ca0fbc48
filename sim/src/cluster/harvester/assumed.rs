//! The user's own namespaces, images and networks, which are taken to exist when they are asked for by name.

use serde_json::json;

use super::{IMAGES, KINDS, NETWORKS};
use crate::World;
use crate::cluster::object::{self, Object, random_hex};
use crate::cluster::resources::NAMESPACES;
use crate::cluster::store::{Key, Store};
use crate::cluster::{ClusterId, api, change};

pub fn before_get(world: &mut World, id: ClusterId, path: &str) {
    match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["api", "v1", "namespaces", name] => {
            change(world, id, |world, it| namespace(world, &mut it.store, name));
        }
        ["apis", group, _, "namespaces", space, plural, name] => {
            let key = Key::new(&format!("{plural}.{group}"), space, name);
            if [IMAGES, NETWORKS].contains(&key.resource()) {
                change(world, id, |world, cluster| assume(world, &mut cluster.store, &key));
            }
        }
        _ => {}
    }
}

fn namespace(world: &mut World, store: &mut Store, name: &str) {
    if store.get(&Key::new(NAMESPACES, "", name)).is_none()
        && api::apply_as(store, "harvester", &object::new("v1", "Namespace", name, json!({})), "").is_ok()
    {
        world.assumptions.add(format!("Harvester has the namespace {name}"));
    }
}

/// Once someone has written an object of the kind, nothing more is assumed of it.
fn assume(world: &mut World, store: &mut Store, key: &Key) {
    let is_described = store.list(key.resource(), "").any(|(_, it)| {
        it["metadata"]["managedFields"].items().iter().any(|writer| writer["manager"] != "harvester")
    });
    let Some((resource, version, kind)) = KINDS.into_iter().find(|it| it.0 == key.resource()) else { return };
    if is_described || store.get(key).is_some() {
        return;
    }
    namespace(world, store, key.namespace());
    let (space, name) = (key.namespace(), key.name());
    let (content, assumption) = if resource == IMAGES {
        let status = json!({
            "storageClassName": format!("lh-{}", random_hex(8)), "conditions": [{ "type": "Imported", "status": "True" }],
        });
        (
            json!({ "spec": { "displayName": name, "sourceType": "upload" }, "status": status }),
            format!("Harvester has the image {space}/{name}: Ubuntu 24.04 with cloud-init"),
        )
    } else {
        (json!({ "spec": {} }), format!("Harvester has the VM network {space}/{name}, and you can reach it"))
    };
    let group = resource.split_once('.').unwrap_or_default().1;
    let object = object::new(&format!("{group}/{version}"), kind, name, content);
    if api::apply_as(store, "harvester", &object, space).is_ok() {
        world.assumptions.add(assumption);
    }
}
