//! Deletes what belonged to something that is gone.

use crate::cluster::object::Object;
use crate::cluster::resources::{CRDS, NODES};
use crate::cluster::store::{Change, Index, Key, Store};

pub fn collect_after(store: &mut Store, removal: &Change) {
    let mut orphans = store.find(Index::OwnedBy(removal.after.uid()));
    if removal.key.resource() == CRDS {
        orphans.extend(store.keys(removal.key.name(), ""));
    }
    if removal.key.resource() == NODES {
        store.find(Index::OnNode(removal.key.name())).iter().for_each(|pod| store.delete(pod, Some(0)));
    }
    orphans.iter().for_each(|key| store.delete(key, None));
}

pub fn sync_namespace(store: &mut Store, key: &Key) {
    if store.get(key).is_some_and(|it| it.is_deleting()) {
        let contents = Index::InNamespace(key.name());
        store.find(contents).iter().for_each(|key| store.delete(key, None));
        if store.count(contents) == 0 {
            store.edit(key, |namespace| namespace.unset(&["spec", "finalizers"]));
        }
    }
}
