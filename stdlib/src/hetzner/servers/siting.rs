//! Which types and locations to try for a new server.

use khost_host::{Error, Result};

use super::spec::Spec;
use crate::hetzner::catalogue::{Location, Offer, ServerType};

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub model: &'a ServerType,
    pub location: &'a Location,
}

impl std::fmt::Display for Site<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} in {}", self.model.name, self.location.name)
    }
}

/// What can be ordered, best first and never empty: every type in one location before the next location.
/// `zone` is that of the server's network, if it has one yet.
pub fn sites<'a>(spec: &Spec, offer: &'a Offer, zone: Option<&str>) -> Result<Vec<Site<'a>>> {
    let mut problems = Vec::new();
    let models: Vec<&ServerType> = spec
        .types()
        .filter_map(|name| offer.server_type(name).map_err(|it| problems.push(it)).ok())
        .collect();
    let mut locations: Vec<&Location> = spec
        .locations()
        .filter_map(|name| offer.location(name).map_err(|it| problems.push(it)).ok())
        .collect();
    if spec.location.is_none() && locations.is_empty() {
        let suits = |it: &&Location| zone.is_none_or(|zone| it.zone == zone);
        let stocks = |it: &&Location| models.iter().any(|model| offer.stock(model, &it.name).is_ok());
        let mut in_zone = offer.locations.iter().filter(suits);
        locations.extend(in_zone.clone().find(stocks).or_else(|| in_zone.next()));
    }
    problems.extend(offer.image(&spec.image, None).err());
    if problems.is_empty() {
        problems.extend(models.iter().filter_map(|model| offer.image(&spec.image, Some(model)).err()));
    }
    if spec.network.is_some() && locations.iter().any(|location| location.zone != locations[0].zone) {
        problems
            .push("fallback_locations: with a network, all locations must be in one network zone".to_owned());
    }
    let subject = format!("server {}", spec.name);
    Error::unless_empty(&subject, &problems)?;

    let mut sites = Vec::new();
    for (location, model) in
        locations.iter().flat_map(|location| models.iter().map(move |model| (*location, *model)))
    {
        match offer.stock(model, &location.name) {
            Ok(_) => sites.push(Site { model, location }),
            Err(problem) => problems.push(problem),
        }
    }
    match sites.is_empty() {
        true => Err(Error::invalid(format!("{subject}: nowhere to order it: {}", problems.join("; ")))),
        false => Ok(sites),
    }
}
