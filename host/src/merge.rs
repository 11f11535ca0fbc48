//! Deep merging of values.

use crate::Value;

/// Lays `overlay` over `base`: maps merge key by key, and anything else, null included, replaces.
pub fn merge(base: &mut Value, overlay: Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            for (key, item) in overlay {
                merge(base.entry(key).or_insert(Value::Null), item);
            }
        }
        (base, overlay) => *base = overlay,
    }
}
