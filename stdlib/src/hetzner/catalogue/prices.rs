//! The price list.

use std::collections::BTreeMap;

use khost_host::{Call, Charge, did_you_mean, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Monthly prices before tax, by the name of a type and then by location.
type Table = BTreeMap<String, BTreeMap<String, f64>>;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Prices {
    /// The account's currency. All prices are for a month, before tax.
    currency: String,
    /// By server type, then location.
    server_types: Table,
    /// By load balancer type, then location.
    load_balancer_types: Table,
    /// By `ipv4` or `ipv6`, then location. A server's own public address costs the same.
    primary_ips: Table,
    /// By `ipv4` or `ipv6`, then location.
    floating_ips: Table,
    /// For each GB of a volume.
    volume_per_gb: Option<f64>,
    /// For each GB of a snapshot.
    snapshot_per_gb: Option<f64>,
}

/// What is billed by its type and location.
#[derive(Clone, Copy)]
pub enum Product {
    Server,
    LoadBalancer,
    PrimaryIp,
    FloatingIp,
}

impl Prices {
    fn charge(&self, item: String, monthly: f64) -> Charge {
        Charge { item, monthly, currency: self.currency.clone() }
    }

    pub fn of_volume(&self, gigabytes: f64) -> Option<Charge> {
        Some(self.charge(format!("volume of {gigabytes} GB"), self.volume_per_gb? * gigabytes))
    }

    pub fn bill_volume(&self, call: &Call, name: &str, gigabytes: f64) {
        match self.of_volume(gigabytes) {
            Some(charge) => call.bill(format!("volume {name}"), charge),
            None => {
                call.warn(format!("Hetzner lists no price for volumes; the cost leaves out volume {name}"))
            }
        }
    }

    pub fn bill_load_balancer(&self, call: &Call, name: &str, model: &str, location: &str) {
        self.bill(call, format!("load_balancer {name}"), Product::LoadBalancer, model, location);
    }

    pub fn bill_snapshot(&self, call: &Call, name: &str, gigabytes: Option<f64>) {
        match self.snapshot_per_gb.zip(gigabytes) {
            Some((price, size)) => {
                call.bill(
                    format!("snapshot {name}"),
                    self.charge(format!("snapshot of {size} GB"), price * size),
                );
            }
            None => call
                .warn(format!("Hetzner lists no price or size for snapshot {name}; the cost leaves it out")),
        }
    }

    /// The error is the problem in words, with a suggestion.
    pub fn load_balancer_type(&self, name: &str) -> Result<(), String> {
        let known = self.load_balancer_types.keys().map(String::as_str);
        match self.load_balancer_types.contains_key(name) {
            true => Ok(()),
            false => Err(format!("there is no load balancer type `{name}`; {}", did_you_mean(name, known))),
        }
    }

    /// Adds a resource to the monthly cost. `key` is unique to it.
    pub fn bill(&self, call: &Call, key: String, product: Product, model: &str, location: &str) {
        let (noun, table) = match product {
            Product::Server => ("server", &self.server_types),
            Product::LoadBalancer => ("load balancer", &self.load_balancer_types),
            Product::PrimaryIp => ("primary IP", &self.primary_ips),
            Product::FloatingIp => ("floating IP", &self.floating_ips),
        };
        // While a plan does not know the location, it counts the dearest.
        let (item, price) = match unknown::in_text(location) {
            true => (
                format!("{noun} {model}"),
                table.get(model).and_then(|it| it.values().max_by(|a, b| a.total_cmp(b))),
            ),
            false => {
                (format!("{noun} {model} in {location}"), table.get(model).and_then(|it| it.get(location)))
            }
        };
        match price {
            Some(monthly) if *monthly > 0.0 => call.bill(key, self.charge(item, *monthly)),
            // IPv6 addresses are free.
            None if model != "ipv6" => {
                call.warn(format!("Hetzner lists no price for a {item}; the cost leaves out {key}"))
            }
            _ => {}
        }
    }
}

/// The price list as Hetzner sends it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pricing {
    currency: String,
    server_types: Vec<Row>,
    load_balancer_types: Vec<Row>,
    primary_ips: Vec<Row>,
    floating_ips: Vec<Row>,
    volume: PerGigabyte,
    image: PerGigabyte,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Row {
    #[serde(alias = "type")]
    name: String,
    prices: Vec<AtLocation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AtLocation {
    location: String,
    price_monthly: Amount,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PerGigabyte {
    price_per_gb_month: Amount,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Amount {
    net: String,
}

impl From<Pricing> for Prices {
    fn from(pricing: Pricing) -> Self {
        let priced = |at: AtLocation| Some((at.location, at.price_monthly.net.parse().ok()?));
        let table = |rows: Vec<Row>| {
            rows.into_iter()
                .map(|row| (row.name, row.prices.into_iter().filter_map(priced).collect()))
                .collect()
        };
        Self {
            currency: pricing.currency,
            server_types: table(pricing.server_types),
            load_balancer_types: table(pricing.load_balancer_types),
            primary_ips: table(pricing.primary_ips),
            floating_ips: table(pricing.floating_ips),
            snapshot_per_gb: pricing.image.price_per_gb_month.net.parse().ok(),
            volume_per_gb: pricing.volume.price_per_gb_month.net.parse().ok(),
        }
    }
}
