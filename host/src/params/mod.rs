//! A flow's parameters: what it declares, what the user gives, and the two brought together.

mod given;
mod param;
mod set;
mod starter;
#[cfg(test)]
mod tests;
mod tfvars;

pub use given::Given;
use param::Param;

use crate::shape::Field;
use crate::{Error, Result, Value};

/// The parameters that a flow declares.
#[derive(Clone, Debug)]
pub struct Spec {
    root: Param,
}

/// No `Debug`, since it holds secrets.
#[derive(Default)]
pub struct Resolved {
    /// Every declared parameter: as given, else its default, else null.
    pub value: Value,
    pub secrets: Vec<Value>,
    pub deployment_name: Option<String>,
    /// The environment variables that parameters set.
    pub variables: Vec<(String, String)>,
}

impl Spec {
    /// Reads what a flow's `params()` returned.
    pub fn parse(declared: Value) -> Result<Self> {
        let mut problems = Vec::new();
        let root = Param::root(declared, &mut problems);
        Error::unless_empty("params()", &problems)?;
        Ok(Self { root })
    }

    pub fn fields(&self) -> &[Field] {
        self.root.shape.fields()
    }

    /// Checks what was given, and reports all its problems at once.
    pub fn resolve(&self, given: &Given) -> Result<Resolved> {
        let mut value = given.value.clone();
        let findings = self.root.shape.conform(&mut value);
        Error::unless_empty("parameters", &findings.problems)
            .map_err(|error| error.remedy("`khost init` with this script shows every parameter"))?;
        self.root.add_unset(&mut value);
        let naming = self.root.fields().iter().find(|field| field.names_deployment);
        let deployment_name = naming.and_then(|field| value[&field.name].as_str()).map(Into::into);
        let variable = |field: &Param| {
            Some((
                field.env.clone()?,
                value[&field.name].as_str().filter(|text| !text.is_empty())?.to_owned(),
            ))
        };
        let variables = self.root.fields().iter().filter_map(variable).collect();
        Ok(Resolved { value, secrets: findings.secrets, deployment_name, variables })
    }

    /// A commented parameter file that spells out the defaults.
    pub fn starter_file(&self, script_name: &str) -> String {
        starter::file(&self.root, script_name)
    }

    /// For editors to check and complete parameter files with.
    pub fn json_schema(&self) -> Value {
        let mut schema = self.root.shape.json_schema();
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema
    }
}
