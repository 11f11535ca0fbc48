//! The type of an argument, result or parameter, as scripts see it.

mod conform;
mod from_schema;
mod to_schema;

use std::fmt;

pub use conform::Findings;
pub(crate) use conform::join;

use crate::{Value, unknown};

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Any,
    Null,
    Bool,
    Integer {
        min: Option<i64>,
        max: Option<i64>,
    },
    /// One of a few integers.
    IntegerChoice(Vec<i64>),
    Number {
        min: Option<f64>,
        max: Option<f64>,
    },
    Text,
    /// One of a few words.
    Choice(Vec<String>),
    List(Box<Shape>),
    /// Free keys, with values of one shape.
    Map(Box<Shape>),
    /// Named fields. Other keys are errors unless it is `open`.
    Record {
        fields: Vec<Field>,
        open: bool,
    },
    Either(Vec<Shape>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub doc: String,
    pub shape: Shape,
    pub required: bool,
    pub default: Option<Value>,
    /// Set on an input by `#[schemars(extend("secret" = true))]`.
    pub secret: bool,
}

impl Shape {
    /// The fields of a record, or of the first record among alternatives.
    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Record { fields, .. } => fields,
            Self::Either(shapes) => {
                shapes.iter().map(Self::fields).find(|fields| !fields.is_empty()).unwrap_or(&[])
            }
            _ => &[],
        }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields().iter().find(|field| field.name == name)
    }

    /// Whether it can be neither a list nor a map.
    pub(crate) fn is_scalar(&self) -> bool {
        match self {
            Self::Any | Self::List(_) | Self::Map(_) | Self::Record { .. } => false,
            Self::Either(shapes) => shapes.iter().all(Self::is_scalar),
            _ => true,
        }
    }

    /// What a deferred call returns: records keep their fields, so that scripts can pass those on.
    pub fn placeholder(&self, what: &str) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Record { fields, .. } => fields
                .iter()
                .map(|field| (field.name.clone(), field.shape.placeholder(&format!("{what}.{}", field.name))))
                .collect(),
            _ => unknown::placeholder(what).into(),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => out.write_str("any value"),
            Self::Null => out.write_str("nothing"),
            Self::Bool => out.write_str("true or false"),
            Self::Integer { .. } => out.write_str("integer"),
            Self::IntegerChoice(numbers) => {
                out.write_str(&numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(" or "))
            }
            Self::Number { .. } => out.write_str("number"),
            Self::Text => out.write_str("text"),
            Self::Choice(words) => write!(out, "\"{}\"", words.join("\" or \"")),
            Self::List(item) if matches!(**item, Self::Any) => out.write_str("list"),
            Self::List(item) if matches!(**item, Self::Either(_)) => write!(out, "list of ({item})"),
            Self::List(item) => write!(out, "list of {item}"),
            Self::Map(item) if !matches!(**item, Self::Any) => write!(out, "map of {item}"),
            Self::Map(_) | Self::Record { .. } => out.write_str("map"),
            Self::Either(shapes) => {
                let mut names: Vec<String> = shapes.iter().map(ToString::to_string).collect();
                names.dedup();
                out.write_str(&names.join(" or "))
            }
        }
    }
}
