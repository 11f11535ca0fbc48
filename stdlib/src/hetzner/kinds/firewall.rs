//! Firewalls.

use std::net::IpAddr;
use std::sync::Arc;

use hcloud::models::firewall_resource::Type;
use hcloud::models::{
    self, CreateFirewallRequest, FirewallResource, RemoveFromResourcesRequest, SetRulesRequest,
};
use ipnet::IpNet;
use khost_host::{Call, Error, Primitive, Registry, Result, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hetzner::Hetzner;
use crate::hetzner::api::Request;
use crate::hetzner::job::{Job, Step, Wanted};
use crate::hetzner::labels::Labels;
use crate::hetzner::lookups::add_lookups;
use crate::hetzner::project::Project;
use crate::hetzner::resource::{Described, Live, Named, Resource};

const MOST_RULES: usize = 50;
const MOST_RANGES: usize = 100;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Firewall {
    rules: Vec<Rule>,
    applied_to: Vec<Application>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Application {
    server: Option<Named>,
    label_selector: Option<models::LabelSelector>,
    applied_to_resources: Vec<Application>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub struct Rule {
    /// Which traffic it admits. With no `out` rule at all, everything may leave.
    #[serde(default = "inbound")]
    #[schemars(extend("enum" = ["in", "out"]))]
    direction: String,
    /// The protocol.
    #[serde(default = "tcp")]
    #[schemars(extend("enum" = ["tcp", "udp", "icmp", "esp", "gre"]))]
    protocol: String,
    /// For tcp and udp: a port, a range such as `30000-32767`, or `any`.
    port: Option<String>,
    /// For an `in` rule: the addresses and ranges that may connect.
    #[serde(default)]
    source_ips: Vec<String>,
    /// For an `out` rule: the addresses and ranges that may be reached.
    #[serde(default)]
    destination_ips: Vec<String>,
    /// A note.
    description: Option<String>,
}

fn inbound() -> String {
    "in".to_owned()
}

fn tcp() -> String {
    "tcp".to_owned()
}

fn port_range(text: &str) -> Option<std::ops::RangeInclusive<u16>> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let range = low.parse().ok()?..=high.parse().ok()?;
    (*range.start() > 0 && !range.is_empty()).then_some(range)
}

/// A range as Hetzner writes it. Host bits are refused, since either half of such a range may be the typo.
fn canonical(text: &str) -> Result<String, String> {
    let text = text.trim();
    match text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
        _ if unknown::in_text(text) => Ok(text.to_owned()),
        Ok(range) if range == range.trunc() => Ok(range.to_string()),
        Ok(range) => Err(format!("`{text}` has host bits set; write {} or {}", range.trunc(), range.addr())),
        Err(_) => Err(format!("`{text}` is not an address or range")),
    }
}

impl Rule {
    /// Brings it into the form in which rules are sent and compared, and says what is wrong with it.
    fn normalise(&mut self) -> Vec<String> {
        let mut problems = Vec::new();
        self.description.take_if(|text| text.is_empty());
        if self.port.as_deref() == Some("any") {
            self.port = Some("1-65535".to_owned());
        }
        match (matches!(&*self.protocol, "tcp" | "udp"), self.port.as_deref()) {
            (true, None) => problems.push(format!("port: {} needs a port, a range or `any`", self.protocol)),
            (true, Some(port)) if port_range(port).is_none() && !unknown::in_text(port) => {
                problems
                    .push(format!("port: `{port}` is not a port from 1 to 65535, a range of them or `any`"));
            }
            (false, Some(_)) => problems.push(format!("port: {} has no ports", self.protocol)),
            _ => {}
        }
        let lists = [
            ("source_ips", "in", &mut self.source_ips),
            ("destination_ips", "out", &mut self.destination_ips),
        ];
        for (key, direction, ranges) in lists {
            for range in ranges.iter_mut() {
                match canonical(range) {
                    Ok(text) => *range = text,
                    Err(problem) => problems.push(format!("{key}: {problem}")),
                }
            }
            let mut seen = std::collections::HashSet::new();
            ranges.retain(|range| seen.insert(range.clone()));
            match (direction == self.direction, ranges.len()) {
                (true, 0) => problems.push(format!("{key}: missing; everyone is [\"0.0.0.0/0\", \"::/0\"]")),
                (true, count) if count > MOST_RANGES => {
                    problems.push(format!("{key}: {count} are more than {MOST_RANGES}"))
                }
                (false, 1..) => problems.push(format!("{key}: only an `{direction}` rule has them")),
                _ => {}
            }
        }
        problems
    }

    fn model(&self) -> Result<models::Rule> {
        let mut rule: models::Rule = serde_json::from_value(serde_json::json!(self))
            .map_err(|_| Error::deferred("a firewall rule whose direction or protocol is not known yet"))?;
        rule.port.take_if(|port| port.is_none());
        rule.source_ips.take_if(|ranges| ranges.is_empty());
        rule.destination_ips.take_if(|ranges| ranges.is_empty());
        Ok(rule)
    }
}

/// Rules only ever admit, so no order in them matters.
fn comparable(rules: &[Rule]) -> Vec<Rule> {
    let mut rules = rules.to_vec();
    for rule in &mut rules {
        rule.normalise();
        rule.source_ips.sort();
        rule.destination_ips.sort();
    }
    rules.sort();
    rules
}

impl Firewall {
    /// The sources that may connect to this TCP port.
    pub fn sources_for(&self, port: u16) -> impl Iterator<Item = &String> {
        let covers = move |rule: &Rule| {
            rule.port.as_deref().is_none_or(|it| port_range(it).is_some_and(|it| it.contains(&port)))
        };
        let rules = self.rules.iter().filter(move |rule| rule.protocol == "tcp" && covers(rule));
        rules.flat_map(|rule| &rule.source_ips)
    }
}

/// A server, as the subject of a firewall.
pub fn on_server(id: i64) -> FirewallResource {
    FirewallResource {
        server: Some(models::ResourceId { id }.into()),
        label_selector: None,
        r#type: Type::Server,
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Details {
    /// Its rules.
    rules: Vec<Rule>,
}

impl Resource for Firewall {
    const KIND: &'static str = "firewall";
    type Details = Details;

    fn details(live: &Live<Self>, _: &Arc<Project>) -> Details {
        Details { rules: live.rules.clone() }
    }

    fn servers(&self) -> Vec<i64> {
        let all = self.applied_to.iter().flat_map(|it| std::iter::once(it).chain(&it.applied_to_resources));
        all.filter_map(|it| Some(it.server.as_ref()?.id)).collect()
    }

    fn release(live: &Live<Self>) -> Option<Request> {
        let subject = |it: &Application| match (&it.server, it.label_selector.clone()) {
            (_, Some(selector)) => Some(FirewallResource {
                label_selector: Some(selector.into()),
                server: None,
                r#type: Type::LabelSelector,
            }),
            (server, None) => Some(on_server(server.as_ref()?.id)),
        };
        let remove_from: Vec<_> = live.applied_to.iter().filter_map(subject).collect();
        (!remove_from.is_empty())
            .then(|| live.action("remove_from_resources", RemoveFromResourcesRequest { remove_from }))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// Its name.
    name: String,
    /// What it admits. All other inbound traffic on public addresses is dropped.
    #[serde(default)]
    rules: Vec<Rule>,
    /// Its labels.
    #[serde(default)]
    labels: Labels,
}

async fn create(hetzner: Arc<Hetzner>, call: Call, input: Create) -> Result<Described<Details>> {
    let (session, mut rules, mut problems) = (hetzner.session(&call).await?, input.rules, Vec::new());
    for (index, rule) in rules.iter_mut().enumerate() {
        problems.extend(rule.normalise().iter().map(|problem| format!("rules[{index}].{problem}")));
    }
    if rules.len() > MOST_RULES {
        problems.push(format!("rules: {} are more than the {MOST_RULES} that a firewall holds", rules.len()));
    }
    let wanted = Wanted { name: &input.name, labels: &input.labels, protect: None };
    let mut job = Job::<Firewall>::begin(&session, wanted, problems).await?;
    let models = rules.iter().map(Rule::model).collect::<Result<Vec<_>>>()?;
    if job.live.is_none()
        && let Some(permit) = job.permit_creation(None).await?
    {
        let (name, labels) = (input.name.clone(), job.label_field());
        let body = CreateFirewallRequest { name, labels, rules: Some(models.clone()), apply_to: None };
        if job.order(permit, body).await? {
            job.amend(|live| live.own.rules.clone_from(&rules));
        }
    }
    job.converge(|live| {
        let step = || Step::new("rules", live.action("set_rules", SetRulesRequest { rules: models.clone() }));
        Ok((comparable(&live.rules) != comparable(&rules)).then(step).into_iter().collect())
    })
    .await?;
    Ok(Described { details: Details { rules }, ..job.finish(|| Details { rules: Vec::new() }) })
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write("create_firewall", "Makes a firewall, or brings its rules and labels up to date.")
            .example(
                r#"create_firewall(#{ name: "web", rules: [#{ port: 443, source_ips: ["0.0.0.0/0"] }] })"#,
            )
            .takes_placeholders()
            .runs_with(hetzner, create),
    );
    add_lookups!(registry, hetzner, Firewall, "firewall", "firewall", "web");
}
