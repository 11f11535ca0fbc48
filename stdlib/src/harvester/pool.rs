//! Pools of addresses for load balancers.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::Ipv4Net;
use khost_host::{Call, Error, Identity, Result, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Harvester;
use super::kinds::POOL;
use super::session::{Session, labels_of};
use super::spec::name_problem;
use crate::kube::{Scope, items, name_of, text};

#[derive(Deserialize, JsonSchema)]
pub struct PoolSpec {
    /// Its name, which is unique in the whole cluster.
    name: String,
    /// The subnet of the Harvester hosts, which announce the addresses.
    subnet: String,
    /// That subnet's gateway.
    gateway: String,
    /// The first address.
    start: String,
    /// The last address. Unset: the first.
    end: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Pool {
    /// Its name.
    name: String,
    /// Whether this call made or changed it.
    changed: bool,
}

fn addresses_of(range: &Value) -> Option<RangeInclusive<Ipv4Addr>> {
    let subnet: Ipv4Net = text(&range["subnet"]).parse().ok()?;
    let end = |key: &str, usual| text(&range[key]).parse().unwrap_or(usual);
    Some(end("rangeStart", subnet.network())..=end("rangeEnd", subnet.broadcast()))
}

impl PoolSpec {
    fn end(&self) -> &str {
        self.end.as_deref().unwrap_or(&self.start)
    }

    fn addresses(&self) -> Result<RangeInclusive<Ipv4Addr>, String> {
        let subnet: Ipv4Net =
            self.subnet.parse().map_err(|_| format!("\"{}\" is not an IPv4 subnet", self.subnet))?;
        let host = |text: &str| {
            let is_host = |it: &Ipv4Addr| subnet.network() < *it && *it < subnet.broadcast();
            text.parse().ok().filter(is_host).ok_or(format!("{text} is not a host address in {subnet}"))
        };
        let range = host(&self.start)?..=host(self.end())?;
        match host(&self.gateway)? {
            _ if range.is_empty() => Err(format!("{} comes before {}", self.end(), self.start)),
            gateway if range.contains(&gateway) => Err(format!("{gateway} is the gateway")),
            _ => Ok(range),
        }
    }

    /// `live` is all the cluster's pools.
    pub fn problems(&self, identity: &Identity, live: &[Value]) -> Vec<String> {
        let mut problems = Vec::from_iter(name_problem(&self.name));
        match self.addresses() {
            Ok(own) => problems.extend(live.iter().filter_map(|pool| self.clash(identity, &own, pool))),
            Err(problem) => problems.push(problem),
        }
        problems.into_iter().map(|problem| format!("IPPool {}: {problem}", self.name)).collect()
    }

    fn clash(&self, identity: &Identity, own: &RangeInclusive<Ipv4Addr>, pool: &Value) -> Option<String> {
        if name_of(pool) != self.name {
            let mut ranges = items(&pool["spec"]["ranges"]).iter().filter_map(addresses_of);
            let other = ranges.find(|other| other.start() <= own.end() && own.start() <= other.end())?;
            return Some(format!("{} belongs to the pool {}", other.start().max(own.start()), name_of(pool)));
        }
        if !identity.owns(&labels_of(pool)) {
            return Some("it exists, and is not this deployment's".into());
        }
        let mut allocated = pool["status"]["allocated"].as_object().into_iter().flatten();
        let (address, holder) =
            allocated.find(|(address, _)| address.parse().is_ok_and(|it: Ipv4Addr| !own.contains(&it)))?;
        Some(format!("the load balancer {} has its address {address}, which cannot change", text(holder)))
    }
}

pub async fn ensure(harvester: Arc<Harvester>, call: Call, spec: PoolSpec) -> Result<Pool> {
    call.declare(POOL.name, &spec.name);
    let session = Session::open(harvester, call).await?;
    let all = session.cluster.list(&Scope::new(&POOL.resource(), None)).await?;
    Error::unless_empty("harvester_ip_pool", &spec.problems(session.call.identity(), &all))?;
    let range = json!({ "subnet": spec.subnet, "gateway": spec.gateway, "rangeStart": spec.start, "rangeEnd": spec.end() });
    let changed = match session.get_lasting(POOL, None, &spec.name).await? {
        Some(mut live) => {
            session.update(POOL, &mut live, &json!({ "spec": { "ranges": [range] } }), "its range").await?
        }
        None => {
            let pool =
                POOL.object(None, &spec.name, json!({ "spec": { "ranges": [range], "selector": {} } }));
            session.create(POOL, pool).await.map(|_| true)?
        }
    };
    Ok(Pool { name: spec.name, changed })
}
