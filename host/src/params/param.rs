//! One declared parameter. Its [`Shape`] does the checking; this adds what only parameters have.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::Value;
use crate::shape::{Field, Shape, join};

/// A parameter as a script writes it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Declared {
    name: String,
    r#type: Option<Type>,
    either: Option<Vec<Value>>,
    doc: String,
    default: Option<Value>,
    example: Option<Value>,
    required: bool,
    optional: bool,
    secret: bool,
    names_deployment: bool,
    env: Option<String>,
    choices: Option<Vec<Value>>,
    min: Option<f64>,
    max: Option<f64>,
    fields: Option<Vec<Value>>,
    items: Option<Value>,
    values: Option<Value>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Type {
    Text,
    Integer,
    Number,
    Bool,
    Path,
    List,
    Map,
    Record,
    Any,
}

#[derive(Clone, Debug)]
pub(super) struct Param {
    pub name: String,
    pub doc: String,
    pub kind: Kind,
    pub shape: Shape,
    pub default: Option<Value>,
    pub example: Option<Value>,
    pub required: bool,
    pub secret: bool,
    pub names_deployment: bool,
    /// The environment variable that it sets for the run, when it is given.
    pub env: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    /// The shape says all there is to say.
    Plain,
    Path,
    List(Box<Param>),
    Map(Box<Param>),
    Record(Vec<Param>),
    Either(Vec<Param>),
}

/// Stands in wherever nothing is declared.
pub(super) static ANY: Param = Param {
    name: String::new(),
    doc: String::new(),
    kind: Kind::Plain,
    shape: Shape::Any,
    default: None,
    example: None,
    required: false,
    secret: false,
    names_deployment: false,
    env: None,
};

impl Param {
    /// The record of all parameters.
    pub fn root(declared: Value, problems: &mut Vec<String>) -> Self {
        if !declared.is_array() && declared != json!({}) {
            problems.push("it must return a list of maps, one for each parameter".to_owned());
            return ANY.clone();
        }
        let root = Self::parse(json!({ "type": "record", "fields": declared }), "", problems);
        let naming: Vec<&Self> = root.fields().iter().filter(|field| field.names_deployment).collect();
        if !matches!(naming[..], [] | [Self { shape: Shape::Text | Shape::Choice(_), secret: false, .. }]) {
            problems.push("`names_deployment` goes on one text parameter that is not secret".to_owned());
        }
        root
    }

    fn parse(mut declared: Value, path: &str, problems: &mut Vec<String>) -> Self {
        let findings = Shape::of_input::<Declared>().conform(&mut declared);
        problems.extend(findings.problems.iter().map(|problem| format!("{path}: {problem}")));
        let Ok(mut declared) = serde_json::from_value::<Declared>(declared) else { return ANY.clone() };
        let (kind, shape) = declared.take_type(path, problems);
        if let Some(key) = declared.leftover() {
            problems.push(format!("{path}: `{key}` does not go with this type"));
        }
        let Declared { name, doc, example, required, secret, names_deployment, env, .. } = declared;
        let secret = secret || kind.unnamed_parts().iter().any(|part| part.secret);
        let mut param =
            Self { name, doc, kind, shape, default: None, example, required, secret, names_deployment, env };
        match declared.default {
            Some(_) if required => {
                problems.push(format!("{path}: it is required, so it cannot have a default"))
            }
            Some(default) => param.set_default(default, path, problems),
            None if matches!(param.kind, Kind::Record(_)) && !required && !declared.optional => {
                param.default = Some(json!({}));
            }
            None => {}
        }
        param
    }

    /// A record's default goes to its fields, so that giving one field keeps the defaults of the others.
    fn set_default(&mut self, mut default: Value, path: &str, problems: &mut Vec<String>) {
        let found = self.shape.conform(&mut default).problems;
        if !found.is_empty() {
            return problems.extend(found.iter().map(|problem| format!("{path}: default: {problem}")));
        }
        if let Kind::Record(fields) = &mut self.kind {
            for field in fields.iter_mut() {
                if let Some(value) = default.get(&field.name) {
                    field.set_default(value.clone(), path, problems);
                }
            }
            self.shape = record_shape(fields);
            default = json!({});
        }
        self.required = false;
        self.default = Some(default);
    }

    pub fn fields(&self) -> &[Self] {
        if let Kind::Record(fields) = &self.kind { fields } else { &[] }
    }

    /// Itself, or each of its alternatives.
    pub fn forms(&self) -> &[Self] {
        if let Kind::Either(forms) = &self.kind { forms } else { std::slice::from_ref(self) }
    }

    /// What the value under a key is, if this takes a map.
    pub fn entry(&self, key: &str) -> &Self {
        let entry = self.forms().iter().find_map(|form| match &form.kind {
            Kind::Map(values) => Some(&**values),
            _ => form.fields().iter().find(|field| field.name == key),
        });
        entry.unwrap_or(&ANY)
    }

    /// What each item is, if this takes a list.
    pub fn item(&self) -> Option<&Self> {
        self.forms()
            .iter()
            .find_map(|form| if let Kind::List(item) = &form.kind { Some(&**item) } else { None })
    }

    pub fn takes(&self, test: impl Fn(&Shape) -> bool) -> bool {
        self.forms().iter().any(|form| test(&form.shape))
    }

    pub fn takes_text(&self) -> bool {
        self.takes(|shape| matches!(shape, Shape::Text | Shape::Choice(_)))
    }

    pub fn takes_map(&self) -> bool {
        self.takes(|shape| matches!(shape, Shape::Map(_) | Shape::Record { .. }))
    }

    /// Adds null for each field that has no value, so that a script can read every declared name.
    pub fn add_unset(&self, value: &mut Value) {
        match (&self.kind, value) {
            (Kind::Record(fields), Value::Object(map)) => {
                for field in fields {
                    field.add_unset(map.entry(&field.name).or_insert(Value::Null));
                }
            }
            (Kind::Map(values), Value::Object(map)) => {
                map.values_mut().for_each(|item| values.add_unset(item))
            }
            (Kind::List(item), Value::Array(items)) => items.iter_mut().for_each(|each| item.add_unset(each)),
            (Kind::Either(forms), value) => {
                let fits = |form: &&Self| form.shape.conform(&mut value.clone()).problems.is_empty();
                forms.iter().find(fits).into_iter().for_each(|form| form.add_unset(value));
            }
            _ => {}
        }
    }
}

impl Kind {
    pub fn unnamed_parts(&self) -> &[Param] {
        match self {
            Self::List(part) | Self::Map(part) => std::slice::from_ref(part),
            Self::Either(forms) => forms,
            Self::Plain | Self::Path | Self::Record(_) => &[],
        }
    }
}

impl Declared {
    /// Uses up the keys that belong to its type.
    fn take_type(&mut self, path: &str, problems: &mut Vec<String>) -> (Kind, Shape) {
        let mut part = |declared: Option<Value>, key: &str| {
            declared
                .map_or_else(|| ANY.clone(), |declared| Param::parse(declared, &join(path, key), problems))
        };
        let Some(declared_type) = self.r#type else {
            let forms = self.either.take().into_iter().flatten().map(|form| part(Some(form), "either"));
            let forms: Vec<Param> = forms.flat_map(|form| form.forms().to_vec()).collect();
            if forms.is_empty() {
                problems.push(format!("{path}: it needs `type` or `either`"));
                return (Kind::Plain, Shape::Any);
            }
            let shape = Shape::Either(forms.iter().map(|form| form.shape.clone()).collect());
            return (Kind::Either(forms), shape);
        };
        match declared_type {
            Type::Any => (Kind::Plain, Shape::Any),
            Type::Bool => (Kind::Plain, Shape::Bool),
            Type::Path => (Kind::Path, Shape::Text),
            Type::Text => (Kind::Plain, self.take_choices().map_or(Shape::Text, Shape::Choice)),
            Type::Number => (Kind::Plain, Shape::Number { min: self.min.take(), max: self.max.take() }),
            Type::Integer => match self.take_choices() {
                Some(choices) => (Kind::Plain, Shape::IntegerChoice(choices)),
                None => {
                    let min = self.min.take().map(|min| min.ceil() as i64);
                    (Kind::Plain, Shape::Integer { min, max: self.max.take().map(|max| max.floor() as i64) })
                }
            },
            Type::List => {
                let item = Box::new(part(self.items.take(), "items"));
                let shape = Shape::List(Box::new(item.shape.clone()));
                (Kind::List(item), shape)
            }
            Type::Map => {
                let values = Box::new(part(self.values.take(), "values"));
                let shape = Shape::Map(Box::new(values.shape.clone()));
                (Kind::Map(values), shape)
            }
            Type::Record => {
                let fields = parse_fields(self.fields.take().unwrap_or_default(), path, problems);
                let shape = record_shape(&fields);
                (Kind::Record(fields), shape)
            }
        }
    }

    /// Choices of another type stay behind, to be reported.
    fn take_choices<T: serde::de::DeserializeOwned>(&mut self) -> Option<Vec<T>> {
        let choices = serde_json::from_value(self.choices.clone()?.into()).ok()?;
        self.choices = None;
        Some(choices)
    }

    fn leftover(&self) -> Option<&'static str> {
        let keys = [
            ("either", self.either.is_some()),
            ("choices", self.choices.is_some()),
            ("min", self.min.is_some()),
            ("max", self.max.is_some()),
            ("fields", self.fields.is_some()),
            ("items", self.items.is_some()),
            ("values", self.values.is_some()),
        ];
        keys.into_iter().find_map(|(key, left)| left.then_some(key))
    }
}

fn parse_fields(declared: Vec<Value>, parent: &str, problems: &mut Vec<String>) -> Vec<Param> {
    let mut fields: Vec<Param> = Vec::new();
    for (index, field) in declared.into_iter().enumerate() {
        let Some(name) = field["name"].as_str().map(str::to_owned) else {
            problems.push(format!("{parent}[{index}]: expected a map with a `name`"));
            continue;
        };
        let path = join(parent, &name);
        if fields.iter().any(|earlier| earlier.name == name) {
            problems.push(format!("{path}: it is declared twice"));
        }
        let field = Param::parse(field, &path, problems);
        if field.names_deployment && !parent.is_empty() {
            problems.push(format!("{path}: only a top-level parameter can name the deployment"));
        }
        if field.env.is_some() && !(parent.is_empty() && field.shape == Shape::Text) {
            problems.push(format!("{path}: `env` goes on a top-level text parameter"));
        }
        fields.push(Param { name, ..field });
    }
    fields
}

fn record_shape(fields: &[Param]) -> Shape {
    let field = |param: &Param| Field {
        name: param.name.clone(),
        doc: param.doc.clone(),
        shape: param.shape.clone(),
        required: param.required,
        default: param.default.clone(),
        secret: param.secret,
    };
    Shape::Record { fields: fields.iter().map(field).collect(), open: false }
}
