//! What can be ordered, where, and for how much. The prices are plausible, not Hetzner's current ones.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Id;
use super::error::{ApiError, Result};
use super::request::{NameOrId, Query, Reply};
use crate::World;
use crate::machine::Arch;

/// Declares a handle on a row of a constant table: saved as its id, and found by name or id.
macro_rules! handle {
    ($handle:ident, $facts:ident, $table:ident, $field:literal) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "Id", into = "Id")]
        pub struct $handle(usize);

        impl $handle {
            pub fn all() -> impl Iterator<Item = Self> + Clone {
                (0..$table.len()).map(Self)
            }

            pub fn id(self) -> Id {
                self.0 as Id + 1
            }

            pub fn find(wanted: &NameOrId) -> Result<Self> {
                let found = Self::all().find(|it| wanted.is(it.id(), it.name));
                found.ok_or(ApiError::invalid($field, "is not known"))
            }
        }

        impl std::ops::Deref for $handle {
            type Target = $facts;

            fn deref(&self) -> &$facts {
                &$table[self.0]
            }
        }

        impl From<$handle> for Id {
            fn from(handle: $handle) -> Id {
                handle.id()
            }
        }

        impl TryFrom<Id> for $handle {
            type Error = ApiError;

            fn try_from(id: Id) -> Result<Self> {
                Self::find(&NameOrId::Id(id))
            }
        }
    };
}

pub struct Place {
    pub name: &'static str,
    pub zone: &'static str,
    city: &'static str,
    country: &'static str,
    coordinates: (f64, f64),
}

const PLACES: &[Place] = &[
    Place {
        name: "fsn1",
        zone: "eu-central",
        city: "Falkenstein",
        country: "DE",
        coordinates: (50.48, 12.37),
    },
    Place { name: "nbg1", zone: "eu-central", city: "Nuremberg", country: "DE", coordinates: (49.45, 11.08) },
    Place { name: "hel1", zone: "eu-central", city: "Helsinki", country: "FI", coordinates: (60.17, 24.94) },
    Place { name: "ash", zone: "us-east", city: "Ashburn, VA", country: "US", coordinates: (39.05, -77.49) },
    Place {
        name: "hil",
        zone: "us-west",
        city: "Hillsboro, OR",
        country: "US",
        coordinates: (45.54, -122.95),
    },
    Place {
        name: "sin",
        zone: "ap-southeast",
        city: "Singapore",
        country: "SG",
        coordinates: (1.28, 103.83),
    },
];
handle!(Location, Place, PLACES, "location");

impl Location {
    pub fn first_in(zone: &str) -> Result<Self> {
        Self::all()
            .find(|location| location.zone == zone)
            .ok_or(ApiError::invalid("network_zone", "is not known"))
    }

    pub fn render(self) -> Value {
        json!({
            "id": self.id(), "name": self.name, "description": self.city, "country": self.country, "city": self.city,
            "latitude": self.coordinates.0, "longitude": self.coordinates.1, "network_zone": self.zone,
        })
    }
}

pub struct Plan {
    pub name: &'static str,
    cores: u32,
    memory: u32,
    pub disk: u32,
    cents_a_month: u32,
}

const fn plan(name: &'static str, cores: u32, memory: u32, disk: u32, cents_a_month: u32) -> Plan {
    Plan { name, cores, memory, disk, cents_a_month }
}

/// Oldest first, so that the newest types fall on the second page of a default listing.
const PLANS: &[Plan] = &[
    plan("cpx11", 2, 2, 40, 599),
    plan("cpx21", 3, 4, 80, 1199),
    plan("cpx31", 4, 8, 160, 2099),
    plan("cpx41", 8, 16, 240, 3899),
    plan("cpx51", 16, 32, 360, 7799),
    plan("cax11", 2, 4, 40, 449),
    plan("cax21", 4, 8, 80, 799),
    plan("cax31", 8, 16, 160, 1599),
    plan("cax41", 16, 32, 320, 3149),
    plan("ccx13", 2, 8, 80, 1599),
    plan("ccx23", 4, 16, 160, 3149),
    plan("ccx33", 8, 32, 240, 6249),
    plan("ccx43", 16, 64, 360, 12499),
    plan("ccx53", 32, 128, 600, 24999),
    plan("ccx63", 48, 192, 960, 37449),
    plan("cx22", 2, 4, 40, 399),
    plan("cx32", 4, 8, 80, 699),
    plan("cx42", 8, 16, 160, 1699),
    plan("cx52", 16, 32, 320, 3299),
    plan("cpx12", 1, 2, 40, 799),
    plan("cpx22", 2, 4, 80, 799),
    plan("cpx32", 4, 8, 160, 1399),
    plan("cpx42", 8, 16, 320, 2549),
    plan("cpx52", 12, 24, 480, 3649),
    plan("cpx62", 16, 32, 640, 5049),
    plan("cx23", 2, 4, 40, 399),
    plan("cx33", 4, 8, 80, 649),
    plan("cx43", 8, 16, 160, 1199),
    plan("cx53", 16, 32, 320, 2249),
];
handle!(ServerType, Plan, PLANS, "server_type");

#[derive(PartialEq)]
enum Offer {
    Never,
    Retired,
    Current,
}

impl ServerType {
    pub fn arch(self) -> Arch {
        if self.name.starts_with("cax") { Arch::Arm } else { Arch::X86 }
    }

    /// A name is a family, a size and a generation: `cpx`, `2`, `1`.
    fn offer(self, location: Location) -> Offer {
        let (family, size_and_generation) = self.name.split_at(self.name.len() - 2);
        match (family, &size_and_generation[1..], location.zone) {
            ("ccx", _, _) | ("cpx", "1", "us-east" | "us-west") | ("cpx", "2", "ap-southeast") => {
                Offer::Current
            }
            ("cpx", "1", _) | ("cx", "2", "eu-central") => Offer::Retired,
            (_, _, "eu-central") if self.name != "cpx12" => Offer::Current,
            _ => Offer::Never,
        }
    }

    pub fn is_offered(self, location: Location) -> bool {
        self.offer(location) == Offer::Current
    }

    pub fn is_sold_out(self, location: Location, world: &World) -> bool {
        world.options.sold_out.iter().any(|(name, place)| name == self.name && place == location.name)
    }

    fn locations(self) -> impl Iterator<Item = Location> {
        Location::all().filter(move |location| self.offer(*location) != Offer::Never)
    }

    pub fn render(self, world: &World) -> Value {
        let locations = self.locations().map(|location| {
            let available = self.is_offered(location) && !self.is_sold_out(location, world);
            let deprecation = deprecation(!self.is_offered(location));
            json!({
                "id": location.id(), "name": location.name, "deprecation": deprecation,
                "available": available, "recommended": available,
            })
        });
        let (cpu_type, category) = match &self.name[..self.name.len() - 2] {
            "ccx" => ("dedicated", "general_purpose"),
            "cpx" => ("shared", "regular_purpose"),
            _ => ("shared", "cost_optimized"),
        };
        json!({
            "id": self.id(), "name": self.name, "description": self.name.to_uppercase(),
            "cores": self.cores, "memory": self.memory, "disk": self.disk,
            "storage_type": "local", "cpu_type": cpu_type, "category": category, "architecture": arch_name(self.arch()),
            "deprecation": deprecation(!self.locations().any(|location| self.is_offered(location))),
            "locations": locations.collect::<Value>(),
            "prices": prices(self.locations(), self.cents_a_month),
        })
    }
}

pub struct Capacity {
    name: &'static str,
    pub services: usize,
    pub targets: usize,
    cents_a_month: u32,
}

const CAPACITIES: &[Capacity] = &[
    Capacity { name: "lb11", services: 5, targets: 25, cents_a_month: 749 },
    Capacity { name: "lb21", services: 15, targets: 75, cents_a_month: 2149 },
    Capacity { name: "lb31", services: 30, targets: 150, cents_a_month: 4299 },
];
handle!(LoadBalancerType, Capacity, CAPACITIES, "load_balancer_type");

impl LoadBalancerType {
    pub fn render(self) -> Value {
        json!({
            "id": self.id(), "name": self.name, "description": self.name.to_uppercase(),
            "max_connections": 10_000 << self.0, "max_services": self.services, "max_targets": self.targets,
            "max_assigned_certificates": 2 * self.services, "deprecation": null,
            "prices": prices(Location::all(), self.cents_a_month),
        })
    }
}

const SYSTEMS: &[&str] = &[
    "debian-11",
    "debian-12",
    "debian-13",
    "ubuntu-22.04",
    "ubuntu-24.04",
    "ubuntu-26.04",
    "rocky-9",
    "rocky-10",
    "alma-9",
    "alma-10",
    "centos-stream-9",
    "centos-stream-10",
    "fedora-43",
    "opensuse-16",
];

/// Each system exists once for each architecture, under one name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    pub id: Id,
    /// For a snapshot, what its disk holds.
    pub name: String,
    pub arch: Arch,
}

impl Image {
    fn all() -> impl Iterator<Item = Self> {
        let pairs = SYSTEMS.iter().flat_map(|name| [Arch::X86, Arch::Arm].map(|arch| (*name, arch)));
        pairs.zip(1001..).map(|((name, arch), id)| Self { id, name: name.into(), arch })
    }

    /// An image that a server of `arch` can be made from.
    pub fn orderable(wanted: &NameOrId, arch: Arch) -> Result<Self> {
        let found = Self::all()
            .find(|image| wanted.is(image.id, &image.name) && image.arch == arch && !image.is_retired());
        found.ok_or(ApiError::invalid("image", "is not known, is retired, or does not fit the architecture"))
    }

    pub fn is_system(&self) -> bool {
        Self::all().any(|image| image.id == self.id)
    }

    fn is_retired(&self) -> bool {
        self.name == "debian-11"
    }

    pub fn render(&self) -> Value {
        json!({
            "id": self.id, "type": "system", "status": "available", "name": self.name, "description": self.name,
            "image_size": null, "disk_size": 5, "created": "2025-01-01T00:00:00Z", "created_from": null, "bound_to": null,
            "os_flavor": self.name.split('-').next(), "os_version": self.name.rsplit('-').next(), "rapid_deploy": true,
            "protection": { "delete": false }, "deprecation": deprecation(self.is_retired()), "deleted": null,
            "labels": {}, "architecture": arch_name(self.arch),
        })
    }
}

pub fn arch_name(arch: Arch) -> &'static str {
    match arch {
        Arch::X86 => "x86",
        Arch::Arm => "arm",
    }
}

fn deprecation(retired: bool) -> Option<Value> {
    retired
        .then(|| json!({ "announced": "2025-10-16T06:00:00Z", "unavailable_after": "2025-12-31T23:59:59Z" }))
}

pub const INCLUDED_TRAFFIC: u64 = 20 << 40;
const VAT_PERCENT: f64 = 19.0;
/// Hours after which the monthly price is reached.
const BILLED_HOURS: f64 = 624.0;

fn price(cents: f64) -> Value {
    let net = (cents * 100.0).round() / 10_000.0;
    json!({ "net": format!("{net:.10}"), "gross": format!("{:.10}", net * (1.0 + VAT_PERCENT / 100.0)) })
}

fn prices(locations: impl Iterator<Item = Location>, cents_a_month: u32) -> Value {
    let cents = f64::from(cents_a_month);
    let (hourly, monthly, traffic) = (price(cents / BILLED_HOURS), price(cents), price(100.0));
    let entry = |location: Location| {
        json!({
            "location": location.name, "price_hourly": hourly, "price_monthly": monthly,
            "included_traffic": INCLUDED_TRAFFIC, "price_per_tb_traffic": traffic,
        })
    };
    locations.map(entry).collect()
}

pub fn pricing() -> Value {
    let of_type = |id: Id, name: &str, prices: Value| json!({ "id": id, "name": name, "prices": prices });
    let of_address = |version: &str, cents: f64, hourly: bool| {
        let entry = |location: Location| {
            let mut entry = json!({ "location": location.name, "price_monthly": price(cents) });
            if hourly {
                entry["price_hourly"] = price(cents / BILLED_HOURS);
            }
            entry
        };
        json!({ "type": version, "prices": Location::all().map(entry).collect::<Value>() })
    };
    let servers =
        ServerType::all().map(|it| of_type(it.id(), it.name, prices(it.locations(), it.cents_a_month)));
    let balancers = LoadBalancerType::all()
        .map(|it| of_type(it.id(), it.name, prices(Location::all(), it.cents_a_month)));
    json!({
        "currency": "EUR",
        "vat_rate": format!("{VAT_PERCENT:.6}"),
        "server_types": servers.collect::<Value>(),
        "load_balancer_types": balancers.collect::<Value>(),
        "primary_ips": [of_address("ipv4", 50.0, true), of_address("ipv6", 0.0, true)],
        "floating_ips": [of_address("ipv4", 300.0, false), of_address("ipv6", 100.0, false)],
        "floating_ip": { "price_monthly": price(300.0) },
        "volume": { "price_per_gb_month": price(5.72) },
        "image": { "price_per_gb_month": price(1.43) },
        "server_backup": { "percentage": "20.0000000000" },
    })
}

pub fn unknown_path(path: &str) -> ApiError {
    ApiError::new("not_found", format!("'{path}' does not exist, or is not simulated"))
}

fn items(world: &World, list: &str) -> Result<Vec<Value>> {
    Ok(match list {
        "locations" => Location::all().map(Location::render).collect(),
        "server_types" => ServerType::all().map(|it| it.render(world)).collect(),
        "load_balancer_types" => LoadBalancerType::all().map(LoadBalancerType::render).collect(),
        "images" => Image::all().map(|image| image.render()).collect(),
        "certificates" => Vec::new(),
        _ => return Err(unknown_path(list)),
    })
}

/// `own` are the project's own items of this list.
pub fn list(world: &World, list: &str, query: &Query, own: Vec<Value>) -> Result<Reply> {
    let mut items = [items(world, list)?, own].concat();
    let admitted = |item: &Value, key| item[key].as_str().is_none_or(|value| query.admits(key, value));
    items
        .retain(|item| ["name", "type", "status", "architecture"].into_iter().all(|key| admitted(item, key)));
    if list == "images" {
        let with_retired =
            query.one("include_deprecated").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        // Labels and bindings exist only on a project's own images.
        let own_only = query.one("label_selector").or(query.one("bound_to")).is_some();
        items.retain(|image| {
            image["type"] == "snapshot" || !own_only && (with_retired || image["deprecation"].is_null())
        });
    }
    query.sort(&mut items, |field, left, right| match field {
        "id" | "created" => Some(left["id"].as_u64().cmp(&right["id"].as_u64())),
        "name" => Some(left["name"].as_str().cmp(&right["name"].as_str())),
        _ => None,
    })?;
    query.page(list, &items, Value::clone)
}

pub fn get(world: &World, list: &str, id: Id) -> Result<Reply> {
    let singular = list.trim_end_matches('s');
    let item = items(world, list)?.into_iter().find(|item| item["id"] == id);
    Ok(Reply::ok(singular, item.ok_or(ApiError::not_found(singular))?))
}
