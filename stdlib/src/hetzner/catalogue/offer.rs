//! Locations, server types and images, and whether a combination of them can be ordered.

use jiff::Timestamp;
use khost_host::did_you_mean;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Location {
    /// Its name, such as `fsn1`.
    pub name: String,
    /// Its network zone. A private network spans one zone.
    #[serde(rename(deserialize = "network_zone"))]
    pub zone: String,
    /// The city.
    city: String,
    /// The country's two-letter code.
    country: String,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct ServerType {
    /// Its name, such as `cx23`.
    pub name: String,
    /// `x86` or `arm`.
    #[serde(rename(deserialize = "architecture"))]
    pub arch: String,
    /// The number of virtual processors.
    cores: u32,
    /// `shared` or `dedicated`.
    cpu_type: String,
    /// Memory in GB.
    memory: f64,
    /// Disk size in GB.
    disk: f64,
    /// Where it can be ordered.
    pub locations: Vec<Stock>,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Stock {
    /// The location.
    pub name: String,
    /// False during a shortage.
    pub available: Option<bool>,
    #[serde(skip_serializing)]
    pub deprecation: Deprecation,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Image {
    /// Its name, such as `ubuntu-24.04`.
    pub name: String,
    /// Hetzner's id.
    id: i64,
    /// `x86` or `arm`.
    #[serde(rename(deserialize = "architecture"))]
    arch: String,
    /// What it holds.
    description: String,
    #[serde(skip_serializing)]
    pub deprecation: Deprecation,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Deprecation {
    unavailable_after: String,
}

impl Deprecation {
    pub fn has_passed(&self) -> bool {
        self.unavailable_after.parse().is_ok_and(|end: Timestamp| end < Timestamp::now())
    }
}

/// Everything that can be ordered today.
pub struct Offer {
    pub locations: Vec<Location>,
    pub server_types: Vec<ServerType>,
    pub images: Vec<Image>,
}

/// Each method's error is the problem in words, with a suggestion.
impl Offer {
    pub fn location(&self, name: &str) -> Result<&Location, String> {
        let names = self.locations.iter().map(|location| &*location.name);
        let found = self.locations.iter().find(|location| location.name == name);
        // A data centre such as `fsn1-dc14` begins with its location.
        let stem = name.split('-').next().unwrap_or(name);
        found.ok_or_else(|| format!("there is no location `{name}`; {}", did_you_mean(stem, names)))
    }

    pub fn zone(&self, name: &str) -> Result<(), String> {
        let zones: std::collections::BTreeSet<&str> = self.locations.iter().map(|it| &*it.zone).collect();
        match zones.contains(name) {
            true => Ok(()),
            false => Err(format!("there is no network zone `{name}`; {}", did_you_mean(name, zones))),
        }
    }

    pub fn server_type(&self, name: &str) -> Result<&ServerType, String> {
        let found = self.server_types.iter().find(|it| it.name == name);
        found.ok_or_else(|| format!("there is no server type `{name}`; {}", self.type_like(name)))
    }

    fn type_like(&self, name: &str) -> String {
        did_you_mean(name, self.server_types.iter().filter(|it| !it.locations.is_empty()).map(|it| &*it.name))
    }

    pub fn stock<'a>(&self, model: &'a ServerType, location: &str) -> Result<&'a Stock, String> {
        model.locations.iter().find(|stock| stock.name == location).ok_or_else(|| {
            let elsewhere: Vec<&str> = model.locations.iter().map(|stock| &*stock.name).collect();
            let hint = match elsewhere.is_empty() {
                true => format!("it is retired everywhere; {}", self.type_like(&model.name)),
                false => format!("it is offered in {}", elsewhere.join(", ")),
            };
            format!("server type `{}` cannot be ordered in {location}; {hint}", model.name)
        })
    }

    /// An id may be a snapshot's, which only Hetzner can judge.
    pub fn image(&self, name: &str, model: Option<&ServerType>) -> Result<(), String> {
        let mut named = self.images.iter().filter(|image| image.name == name).peekable();
        match model {
            _ if name.parse::<i64>().is_ok() || khost_host::unknown::in_text(name) => Ok(()),
            _ if named.peek().is_none() => {
                let names: std::collections::BTreeSet<&str> =
                    self.images.iter().map(|it| &*it.name).collect();
                Err(format!("no image `{name}` can be ordered; {}", did_you_mean(name, names)))
            }
            Some(model) if !named.any(|image| image.arch == model.arch) => {
                Err(format!("image `{name}` has no {} build, which `{}` needs", model.arch, model.name))
            }
            _ => Ok(()),
        }
    }
}
