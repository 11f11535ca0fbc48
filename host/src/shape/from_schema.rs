//! Shapes from Rust types, by way of the JSON Schema that `schemars` derives.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;
use schemars::JsonSchema;
use schemars::generate::{SchemaGenerator, SchemaSettings};

use super::{Field, Shape};
use crate::Value;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Input,
    Output,
}

impl Shape {
    pub fn of_input<T: JsonSchema + 'static>() -> &'static Self {
        Self::of::<T>(Side::Input)
    }

    pub fn of_output<T: JsonSchema + 'static>() -> &'static Self {
        Self::of::<T>(Side::Output)
    }

    /// Built at first use and then kept, since building a shape costs far more than checking a value against it.
    fn of<T: JsonSchema + 'static>(side: Side) -> &'static Self {
        slot(TypeId::of::<T>(), side)
            .get_or_init(|| read(generator(side).into_root_schema_for::<T>().as_value()))
    }
}

fn slot(of: TypeId, side: Side) -> &'static OnceLock<Shape> {
    static SLOTS: Mutex<BTreeMap<(TypeId, Side), &OnceLock<Shape>>> = Mutex::new(BTreeMap::new());
    SLOTS.lock().entry((of, side)).or_insert_with(|| Box::leak(Box::default()))
}

fn generator(side: Side) -> SchemaGenerator {
    let mut settings = match side {
        Side::Input => SchemaSettings::draft2020_12().for_deserialize(),
        Side::Output => SchemaSettings::draft2020_12().for_serialize(),
    };
    // Only a type that contains itself stays a reference, and is read as `Any`.
    settings.inline_subschemas = true;
    settings.into_generator()
}

fn read(schema: &Value) -> Shape {
    if let Some(variants) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return either(variants.iter().map(read));
    }
    let words = schema["enum"].as_array().map_or(std::slice::from_ref(&schema["const"]), Vec::as_slice);
    let words: Vec<String> = words.iter().filter_map(Value::as_str).map(Into::into).collect();
    if !words.is_empty() {
        return Shape::Choice(words);
    }
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    either(types.iter().map(|name| match name.as_str() {
        Some("null") => Shape::Null,
        Some("boolean") => Shape::Bool,
        Some("integer") => {
            Shape::Integer { min: schema["minimum"].as_i64(), max: schema["maximum"].as_i64() }
        }
        Some("number") => Shape::Number { min: schema["minimum"].as_f64(), max: schema["maximum"].as_f64() },
        Some("string") => Shape::Text,
        Some("array") => Shape::List(Box::new(read(&schema["items"]))),
        Some("object") => object(schema),
        _ => Shape::Any,
    }))
}

fn object(schema: &Value) -> Shape {
    let others = &schema["additionalProperties"];
    let open = others.is_object() || *others == true;
    let Some(properties) = schema["properties"].as_object() else {
        return if open {
            Shape::Map(Box::new(read(others)))
        } else {
            Shape::Record { fields: Vec::new(), open }
        };
    };
    let required =
        |name: &str| schema["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
    let fields = properties.iter().map(|(name, property)| Field {
        name: name.clone(),
        doc: property["description"].as_str().unwrap_or_default().replace('\n', " "),
        shape: if required(name) { read(property) } else { without_null(read(property)) },
        required: required(name),
        default: Some(property["default"].clone()).filter(|default| !default.is_null()),
        secret: property["secret"] == true,
    });
    Shape::Record { fields: fields.collect(), open }
}

/// An optional field is simply left out, so its shape need not mention null.
fn without_null(shape: Shape) -> Shape {
    match shape {
        Shape::Either(shapes) => either(shapes.into_iter().filter(|shape| *shape != Shape::Null)),
        other => other,
    }
}

fn either(shapes: impl Iterator<Item = Shape>) -> Shape {
    let mut flat: Vec<Shape> = Vec::new();
    for shape in shapes {
        match (shape, flat.last_mut()) {
            (Shape::Any, _) => return Shape::Any,
            (Shape::Either(inner), _) => flat.extend(inner),
            // Documented variants of an enum arrive as one alternative each.
            (Shape::Choice(more), Some(Shape::Choice(words))) => words.extend(more),
            (other, _) => flat.push(other),
        }
    }
    if flat.len() == 1 { flat.remove(0) } else { Shape::Either(flat) }
}
