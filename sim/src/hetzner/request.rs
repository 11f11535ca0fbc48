//! Reading requests strictly, and shaping replies.

use std::cmp::Ordering;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Id;
use super::error::{ApiError, Result};

/// A request body from which fields are taken, so that what is left over is unknown.
#[derive(Default, Deserialize)]
pub struct Body(pub Map<String, Value>);

impl Body {
    pub fn take<T: DeserializeOwned>(&mut self, field: &str) -> Result<T> {
        let value = self.0.remove(field).unwrap_or_default();
        let absent = value.is_null();
        T::deserialize(value).map_err(|error| {
            ApiError::invalid(field, if absent { "is required".into() } else { error.to_string() })
        })
    }

    pub fn finish(self) -> Result<()> {
        self.0.keys().next().map_or(Ok(()), |field| Err(ApiError::invalid(field, "is not a known field")))
    }
}

/// Binds each named field of a [`Body`] to a variable, and refuses any other field.
macro_rules! fields {
    ($body:expr => $($field:ident: $type:ty),* $(,)?) => {
        let mut body = $body;
        $(let $field: $type = body.take(stringify!($field).trim_start_matches("r#"))?;)*
        body.finish()?;
    };
}
pub(super) use fields;

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a name or an id")]
pub enum NameOrId {
    Id(Id),
    Name(String),
}

impl NameOrId {
    pub fn is(&self, id: Id, name: &str) -> bool {
        match self {
            NameOrId::Id(wanted) => *wanted == id,
            NameOrId::Name(wanted) => wanted == name || wanted.parse() == Ok(id),
        }
    }
}

/// A server as request bodies nest it.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NestedId {
    pub id: Id,
}

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn one<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.all(key).last().filter(|value| !value.is_empty())
    }

    /// Whether the filter `key` is absent or lists `value`.
    pub fn admits(&self, key: &str, value: &str) -> bool {
        self.one(key).is_none() || self.all(key).any(|wanted| wanted == value)
    }

    /// Orders `items` by the `sort` parameters; `compare` gives `None` for a field that cannot be sorted on.
    pub fn sort<T>(&self, items: &mut [T], compare: impl Fn(&str, &T, &T) -> Option<Ordering>) -> Result<()> {
        for order in self.all("sort").collect::<Vec<_>>().into_iter().rev() {
            let (field, direction) = order.split_once(':').unwrap_or((order, "asc"));
            if !["asc", "desc"].contains(&direction)
                || items.first().is_some_and(|it| compare(field, it, it).is_none())
            {
                return Err(ApiError::invalid("sort", format!("cannot sort by '{order}'")));
            }
            items.sort_by(|left, right| {
                let ordering = compare(field, left, right).unwrap_or(Ordering::Equal);
                if direction == "desc" { ordering.reverse() } else { ordering }
            });
        }
        Ok(())
    }

    /// The requested page of `items`, under `key`.
    pub fn page<T>(&self, key: &str, items: &[T], render: impl Fn(&T) -> Value) -> Result<Reply> {
        let page = self.positive("page")?.unwrap_or(1);
        let per_page = self.positive("per_page")?.unwrap_or(25).min(50);
        let last_page = items.len().div_ceil(per_page).max(1);
        let shown = items.chunks(per_page).nth(page - 1).unwrap_or_default();
        let pagination = json!({
            "page": page,
            "per_page": per_page,
            "previous_page": (page > 1).then(|| page - 1),
            "next_page": (page < last_page).then(|| page + 1),
            "last_page": last_page,
            "total_entries": items.len(),
        });
        Ok(Reply::ok(key, shown.iter().map(render).collect())
            .with("meta", json!({ "pagination": pagination })))
    }

    fn positive(&self, key: &str) -> Result<Option<usize>> {
        let parse = |text: &str| text.parse().ok().filter(|number| *number > 0);
        self.one(key)
            .map(|text| parse(text).ok_or(ApiError::invalid(key, "must be a positive integer")))
            .transpose()
    }
}

pub struct Reply {
    pub status: u16,
    /// Null for a reply without a body.
    pub body: Value,
}

impl Reply {
    pub const NO_CONTENT: Reply = Reply { status: 204, body: Value::Null };

    pub fn ok(key: &str, value: Value) -> Self {
        Self { status: 200, body: Value::Null }.with(key, value)
    }

    pub fn created(key: &str, value: Value) -> Self {
        Self { status: 201, ..Self::ok(key, value) }
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.body[key] = value.into();
        self
    }
}

impl From<ApiError> for Reply {
    fn from(error: ApiError) -> Self {
        Self { status: error.status, body: error.body() }
    }
}
