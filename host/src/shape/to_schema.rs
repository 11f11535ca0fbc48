//! Shapes as JSON Schema.

use serde_json::json;

use super::{Field, Shape};
use crate::Value;

impl Shape {
    pub fn json_schema(&self) -> Value {
        without_nulls(match self {
            Self::Any => json!({}),
            Self::Null => json!({ "type": "null" }),
            Self::Bool => json!({ "type": "boolean" }),
            Self::Integer { min, max } => json!({ "type": "integer", "minimum": min, "maximum": max }),
            Self::IntegerChoice(numbers) => json!({ "enum": numbers }),
            Self::Number { min, max } => json!({ "type": "number", "minimum": min, "maximum": max }),
            Self::Text => json!({ "type": "string" }),
            Self::Choice(words) => json!({ "enum": words }),
            Self::List(item) => json!({ "type": "array", "items": item.json_schema() }),
            Self::Map(item) => json!({ "type": "object", "additionalProperties": item.json_schema() }),
            Self::Record { fields, open } => json!({
                "type": "object",
                "properties": fields.iter().map(property).collect::<Value>(),
                "required": fields.iter().filter(|field| field.required).map(|field| &*field.name).collect::<Value>(),
                "additionalProperties": open,
            }),
            Self::Either(shapes) => {
                json!({ "anyOf": shapes.iter().map(Self::json_schema).collect::<Value>() })
            }
        })
    }
}

fn property(field: &Field) -> (String, Value) {
    let mut schema = field.shape.json_schema();
    schema["description"] = json!(Some(&field.doc).filter(|doc| !doc.is_empty()));
    schema["default"] = json!(field.default.as_ref().filter(|_| !field.secret));
    (field.name.clone(), without_nulls(schema))
}

fn without_nulls(mut schema: Value) -> Value {
    if let Value::Object(keywords) = &mut schema {
        keywords.retain(|_, value| !value.is_null());
    }
    schema
}
