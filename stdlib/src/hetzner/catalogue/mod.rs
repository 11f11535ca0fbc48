//! What Hetzner offers and at what price, fetched once a run.

mod offer;
mod prices;

use std::sync::Arc;

use khost_host::{Call, Error, Primitive, Registry, Result, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::OnceCell;

use self::offer::Image;
pub use self::offer::{Location, Offer, ServerType};
use self::prices::Pricing;
pub use self::prices::{Prices, Product};
use super::Hetzner;
use super::api::{Api, Request, decode};
use super::kinds::firewall::Firewall;
use super::shelf::Age;
use crate::common::Nothing;

pub struct Catalogue {
    api: Arc<Api>,
    offer: OnceCell<Offer>,
    prices: OnceCell<Prices>,
}

impl Catalogue {
    pub fn new(api: Arc<Api>) -> Self {
        Self { api, offer: OnceCell::new(), prices: OnceCell::new() }
    }

    pub async fn offer(&self) -> Result<&Offer> {
        let fetch = || async {
            let images = Request::get("images").with("type", "system").with("type", "app");
            let (locations, mut server_types, mut images) = tokio::try_join!(
                self.api.list::<Location>(Request::get("locations")),
                self.api.list::<ServerType>(Request::get("server_types")),
                self.api.list::<Image>(images.with("include_deprecated", true)),
            )?;
            for model in &mut server_types {
                model.locations.retain(|stock| !stock.deprecation.has_passed());
            }
            images.retain(|image| !image.deprecation.has_passed());
            Ok(Offer { locations, server_types, images })
        };
        self.offer.get_or_try_init(fetch).await
    }

    pub async fn prices(&self) -> Result<&Prices> {
        let fetch = || async {
            let mut reply = self.api.read(&Request::get("pricing")).await?;
            decode::<Pricing>(reply.get_mut("pricing").map(Value::take).unwrap_or_default()).map(Prices::from)
        };
        self.prices.get_or_try_init(fetch).await
    }
}

#[derive(Deserialize, JsonSchema)]
struct Orders {
    /// The combinations to check.
    orders: Vec<Order>,
}

#[derive(Deserialize, JsonSchema)]
struct Order {
    /// What each of its problems starts with, such as the key of a parameter.
    path: String,
    /// A server type.
    server_type: Option<String>,
    /// A location.
    location: Option<String>,
    /// An image's name or id.
    image: Option<String>,
}

impl Order {
    fn problems(&self, offer: &Offer) -> Vec<String> {
        let model = self.server_type.as_deref().map(|name| offer.server_type(name)).transpose();
        let location = self.location.as_deref().map(|name| offer.location(name)).transpose();
        let stock = match (&model, &location) {
            (Ok(Some(model)), Ok(Some(location))) => offer.stock(model, &location.name).err(),
            _ => None,
        };
        let image =
            self.image.as_deref().and_then(|name| offer.image(name, model.clone().ok().flatten()).err());
        let all = [model.err(), location.err(), stock, image].into_iter().flatten();
        all.map(|problem| format!("{}: {problem}", self.path)).collect()
    }
}

async fn problems(hetzner: Arc<Hetzner>, call: Call, Orders { orders }: Orders) -> Result<Vec<String>> {
    // Whoever asks is about to order, and then needs the prices and some listings.
    let project = hetzner.project(call.identity());
    let listings = async {
        if orders.is_empty() {
            Ok(())
        } else {
            tokio::try_join!(project.prepare_to_order(), project.everyones::<Firewall>(Age::Any)).map(drop)
        }
    };
    let (offer, ..) = tokio::try_join!(hetzner.catalogue.offer(), hetzner.catalogue.prices(), listings)?;
    let mut seen = std::collections::HashSet::new();
    Ok(orders.iter().flat_map(|order| order.problems(offer)).filter(|it| seen.insert(it.clone())).collect())
}

#[derive(Deserialize, JsonSchema)]
struct Expected {
    /// What the plan calls it. Each name counts once.
    name: String,
    /// Where it will be.
    location: String,
    /// The type, for a load balancer.
    load_balancer_type: Option<String>,
    /// The size, for a volume.
    volume_gb: Option<u32>,
}

async fn expect(catalogue: Arc<Catalogue>, call: Call, input: Expected) -> Result<()> {
    let (offer, prices) = tokio::try_join!(catalogue.offer(), catalogue.prices())?;
    offer.location(&input.location).map_err(Error::invalid)?;
    match (&input.load_balancer_type, input.volume_gb) {
        (Some(model), None) => {
            prices.load_balancer_type(model).map_err(Error::invalid)?;
            prices.bill_load_balancer(&call, &input.name, model, &input.location);
        }
        (None, Some(size)) => prices.bill_volume(&call, &input.name, size.into()),
        _ => return Err(Error::invalid("hetzner_expect: give either `load_balancer_type` or `volume_gb`")),
    }
    Ok(())
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    let catalogue = &hetzner.catalogue;
    registry.add(
        Primitive::read("hetzner_locations", "Hetzner's locations, with their network zones.")
            .example("for location in hetzner_locations() { print(location.name); }")
            .runs_with(catalogue, |it, _, Nothing {}| async move { Ok(it.offer().await?.locations.clone()) }),
    );
    registry.add(
        Primitive::read("hetzner_server_types", "Hetzner's server types, and where each can be ordered.")
            .example(
                r#"for model in hetzner_server_types() { if model.arch == "arm" { print(model.name); } }"#,
            )
            .runs_with(
                catalogue,
                |it, _, Nothing {}| async move { Ok(it.offer().await?.server_types.clone()) },
            ),
    );
    registry.add(
        Primitive::read(
            "hetzner_images",
            "The system and app images that can be ordered, once for each architecture.",
        )
        .example("for image in hetzner_images() { print(image.name); }")
        .runs_with(catalogue, |it, _, Nothing {}| async move { Ok(it.offer().await?.images.clone()) }),
    );
    registry.add(
        Primitive::read("hetzner_prices", "Hetzner's monthly prices before tax.")
            .example("hetzner_prices().server_types.cx23.fsn1")
            .runs_with(catalogue, |it, _, Nothing {}| async move { it.prices().await.cloned() }),
    );
    registry.add(
        Primitive::read("hetzner_problems", "Why these servers cannot be ordered; empty when all can.")
            .positional(&["orders"])
            .example(r#"hetzner_problems([#{ path: "web", server_type: "cx23", location: "fsn1" }])"#)
            .runs_with(hetzner, problems),
    );
    registry.add(
        Primitive::read(
            "hetzner_expect",
            "Adds to the monthly cost what a controller in the cluster will order. It orders nothing.",
        )
        .example(r#"hetzner_expect(#{ name: "ingress", location: "fsn1", load_balancer_type: "lb11" })"#)
        .runs_with(catalogue, expect),
    );
    let api = hetzner.api.clone();
    registry.add(
        Primitive::pure(
            "hetzner_token",
            "The API token, for a controller that needs it. It is masked wherever khost shows it.",
        )
        .example("let token = hetzner_token();")
        .computes(move |_, Nothing {}| api.token().map(str::to_owned)),
    );
}
