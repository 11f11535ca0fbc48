//! The one declaration of each primitive, from which bindings, checks and help derive.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::shape::{Field, Shape};
use crate::{Call, Error, Provider, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Touches nothing outside the run.
    Pure,
    Read,
    Write,
    Delete,
}

/// A primitive that still lacks its function.
pub struct Declaration {
    pub name: &'static str,
    pub summary: &'static str,
    pub effect: Effect,
    /// Fields of the input that are passed by position, before the map of the others.
    pub positional: &'static [&'static str],
    /// Rhai statements that run on a fresh simulator.
    pub example: &'static str,
    pub(crate) takes_placeholders: bool,
}

type Handler = Box<dyn Fn(Call, Value) -> BoxFuture<'static, Result<Value>> + Send + Sync>;

pub struct Primitive {
    declaration: Declaration,
    /// The group that it is documented under, and the provider that it belongs to.
    pub module: &'static str,
    input: fn() -> &'static Shape,
    output: fn() -> &'static Shape,
    pub(crate) handler: Handler,
}

impl Declaration {
    #[must_use]
    pub fn positional(self, positional: &'static [&'static str]) -> Self {
        Self { positional, ..self }
    }

    #[must_use]
    pub fn example(self, example: &'static str) -> Self {
        Self { example, ..self }
    }

    /// Has a plan call the function even when the input holds placeholders. Without this, such a call is
    /// deferred. Text fields then hold marked text, and other fields need to be `Planned<T>`.
    #[must_use]
    pub fn takes_placeholders(self) -> Self {
        Self { takes_placeholders: true, ..self }
    }

    pub fn runs<I, O, F>(self, function: impl Fn(Call, I) -> F + Send + Sync + 'static) -> Primitive
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let name = self.name;
        let handler: Handler = Box::new(move |call, input| {
            let has_placeholder = call.planning() && crate::unknown::within(&input);
            let started = match serde_json::from_value(input) {
                Ok(input) => Ok(function(call, input)),
                Err(_) if has_placeholder => Err(Error::deferred(name)),
                Err(cause) => Err(Error::invalid(format!("{name}: {cause}"))),
            };
            Box::pin(async move {
                serde_json::to_value(started?.await?)
                    .map_err(|cause| Error::failed(format!("{name}: {cause}")))
            })
        });
        Primitive {
            declaration: self,
            module: "",
            input: Shape::of_input::<I>,
            output: Shape::of_output::<O>,
            handler,
        }
    }

    /// As [`runs`](Self::runs), for a function that needs its module's client.
    pub fn runs_with<C, I, O, F>(
        self,
        client: &Arc<C>,
        function: impl Fn(Arc<C>, Call, I) -> F + Send + Sync + 'static,
    ) -> Primitive
    where
        C: Send + Sync + 'static,
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let client = client.clone();
        self.runs(move |call, input| function(client.clone(), call, input))
    }

    /// As [`runs`](Self::runs), for a function that never waits.
    pub fn computes<I, O>(self, function: impl Fn(&Call, I) -> Result<O> + Send + Sync + 'static) -> Primitive
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema + Send + 'static,
    {
        self.runs(move |call, input| std::future::ready(function(&call, input)))
    }
}

impl std::ops::Deref for Primitive {
    type Target = Declaration;

    fn deref(&self) -> &Declaration {
        &self.declaration
    }
}

impl Primitive {
    fn declare(effect: Effect, name: &'static str, summary: &'static str) -> Declaration {
        Declaration { name, summary, effect, positional: &[], example: "", takes_placeholders: false }
    }

    pub fn pure(name: &'static str, summary: &'static str) -> Declaration {
        Self::declare(Effect::Pure, name, summary)
    }

    pub fn read(name: &'static str, summary: &'static str) -> Declaration {
        Self::declare(Effect::Read, name, summary)
    }

    pub fn write(name: &'static str, summary: &'static str) -> Declaration {
        Self::declare(Effect::Write, name, summary)
    }

    pub fn delete(name: &'static str, summary: &'static str) -> Declaration {
        Self::declare(Effect::Delete, name, summary)
    }

    pub fn input(&self) -> &Shape {
        (self.input)()
    }

    pub fn output(&self) -> &Shape {
        (self.output)()
    }

    /// The fields that go in the trailing map.
    pub fn named_fields(&self) -> impl Iterator<Item = &Field> {
        self.input().fields().iter().filter(|field| !self.positional.contains(&field.name.as_str()))
    }

    /// How it is called, as in `ssh_exec(host, command, options?)`.
    pub fn signature(&self) -> String {
        let optional = |name: &str| self.input().field(name).is_some_and(|field| !field.required);
        let mut parts: Vec<String> = self
            .positional
            .iter()
            .map(|name| format!("{name}{}", if optional(name) { "?" } else { "" }))
            .collect();
        if self.named_fields().any(|field| field.required) {
            parts.push("spec".to_owned());
        } else if self.named_fields().next().is_some() {
            parts.push("options?".to_owned());
        }
        format!("{}({})", self.name, parts.join(", "))
    }

    /// Joins a call's arguments into the one map that the input is read from.
    pub fn join_arguments(&self, arguments: Vec<Value>) -> Result<Value> {
        let misuse = |what: String| Error::invalid(format!("{}: {what}", self.name)).remedy(self.usage());
        let most = self.positional.len() + usize::from(self.named_fields().next().is_some());
        if arguments.len() > most {
            return Err(misuse(format!("takes at most {most} arguments, and got {}", arguments.len())));
        }
        let mut arguments = arguments.into_iter();
        let mut input: serde_json::Map<_, _> =
            self.positional.iter().map(|name| (*name).to_owned()).zip(&mut arguments).collect();
        match arguments.next() {
            Some(Value::Object(named)) => {
                for (key, value) in named {
                    if input.insert(key.clone(), value).is_some() {
                        return Err(misuse(format!("`{key}` is given twice")));
                    }
                }
            }
            None | Some(Value::Null) => {}
            Some(Value::Array(items)) if items.is_empty() => {}
            Some(Value::String(text)) if crate::unknown::in_text(&text) => {
                return Err(Error::deferred(self.name));
            }
            Some(_) => return Err(misuse(format!("argument {most} must be a map"))),
        }
        Ok(Value::Object(input))
    }

    pub fn usage(&self) -> String {
        format!("call it as {}; `khost doc {}` lists the keys", self.signature(), self.name)
    }
}

pub struct Registry {
    primitives: BTreeMap<&'static str, Arc<Primitive>>,
    providers: Vec<Arc<dyn Provider>>,
    module: &'static str,
}

impl Default for Registry {
    /// Holds the host's own primitives.
    fn default() -> Self {
        let mut registry = Self { primitives: BTreeMap::new(), providers: Vec::new(), module: "run" };
        crate::builtins::register(&mut registry);
        registry
    }
}

impl Registry {
    /// Names the module of the primitives that are added next.
    pub fn module(&mut self, module: &'static str) -> &mut Self {
        self.module = module;
        self
    }

    pub fn add(&mut self, primitive: Primitive) -> &mut Self {
        let name = primitive.name;
        let earlier = self.primitives.insert(name, Arc::new(Primitive { module: self.module, ..primitive }));
        assert!(earlier.is_none(), "{name} is declared twice");
        self
    }

    pub fn add_provider(&mut self, provider: Arc<dyn Provider>) -> &mut Self {
        self.providers.push(provider);
        self
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Primitive>> {
        self.primitives.get(name)
    }

    /// In order of name.
    pub fn primitives(&self) -> impl Iterator<Item = &Arc<Primitive>> {
        self.primitives.values()
    }

    pub(crate) fn providers(&self) -> &[Arc<dyn Provider>] {
        &self.providers
    }
}
