//! Firewalls: their rules, and the servers that they apply to.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Id;
use super::actions::Job;
use super::error::{ApiError, Result, require, valid, within};
use super::labels::{Labels, NestedSelector};
use super::project::{Call, Kind, Project, Row};
use super::request::{Body, NestedId, Reply, fields};
use super::resource::{Resource, unknown_action};
use super::servers::Server;
use crate::World;

pub const MOST_ON_A_SERVER: usize = 5;
const MOST_RULES: usize = 50;
const MOST_RANGES_IN_A_RULE: usize = 100;
/// Each range of each rule counts as one.
const MOST_EFFECTIVE_RULES: usize = 500;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Firewall {
    rules: Vec<Rule>,
    pub servers: BTreeSet<Id>,
    selectors: Vec<NestedSelector>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Tcp,
    Udp,
    Icmp,
    Esp,
    Gre,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    description: Option<String>,
    direction: Direction,
    protocol: Protocol,
    port: Option<String>,
    #[serde(default)]
    source_ips: Vec<IpNet>,
    #[serde(default)]
    destination_ips: Vec<IpNet>,
}

impl Rule {
    fn ports(&self) -> Option<RangeInclusive<u16>> {
        let text = self.port.as_deref().map(|text| if text == "any" { "1-65535" } else { text })?;
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|ports| !ports.is_empty() && *ports.start() > 0)
    }

    /// The ranges that count for its direction, and those that must be empty.
    fn peers(&self) -> (&[IpNet], &[IpNet]) {
        match self.direction {
            Direction::In => (&self.source_ips, &self.destination_ips),
            Direction::Out => (&self.destination_ips, &self.source_ips),
        }
    }

    fn check(&self) -> Result<()> {
        let has_ports = matches!(self.protocol, Protocol::Tcp | Protocol::Udp);
        let ports_fit = if has_ports { self.ports().is_some() } else { self.port.is_none() };
        valid(
            ports_fit,
            "rules",
            "tcp and udp need a port or a range of ports, and other protocols take none",
        )?;
        let (peers, unused) = self.peers();
        valid(
            !peers.is_empty() && unused.is_empty(),
            "rules",
            "in takes source_ips, and out takes destination_ips",
        )?;
        valid(peers.len() <= MOST_RANGES_IN_A_RULE, "rules", "a rule has too many ranges")?;
        valid(peers.iter().all(|range| *range == range.trunc()), "rules", "a range has host bits set")?;
        valid(
            self.description.iter().all(|text| text.chars().count() <= 255),
            "rules",
            "a description is too long",
        )
    }
}

fn check_rules(rules: &[Rule]) -> Result<()> {
    rules.iter().try_for_each(Rule::check)?;
    valid(rules.len() <= MOST_RULES, "rules", "there are too many")?;
    within(rules.iter().map(|rule| rule.peers().0.len()).sum(), MOST_EFFECTIVE_RULES, "effective_rules_limit")
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum Subject {
    Server { server: NestedId },
    LabelSelector { label_selector: NestedSelector },
}

impl Firewall {
    pub fn selects(&self, labels: &Labels) -> bool {
        self.selectors.iter().any(|nested| nested.selector.matches(labels))
    }

    fn covers(&self, server: &Row<Server>) -> bool {
        self.servers.contains(&server.id) || (server.has_public_interface() && self.selects(&server.labels))
    }

    fn covered(&self, project: &Project) -> BTreeSet<Id> {
        let selected = self.selectors.iter().flat_map(|nested| selected(project, nested));
        self.servers.iter().copied().chain(selected.map(|server| server.id)).collect()
    }

    fn apply(&mut self, project: &Project, subject: Subject) -> Result<()> {
        let fresh = match subject {
            Subject::Server { server } => {
                let server = project.servers.get(server.id).map_err(|_| no_such_subject())?;
                require(
                    server.has_public_interface(),
                    "private_net_only_server",
                    "server has no public interface",
                )?;
                self.servers.insert(server.id)
            }
            Subject::LabelSelector { label_selector } => {
                let fresh = !self.selectors.contains(&label_selector);
                self.selectors.push(label_selector);
                fresh
            }
        };
        require(fresh, "firewall_already_applied", "firewall is already applied to the resource")
    }

    fn withdraw(&mut self, project: &Project, subject: Subject) -> Result<()> {
        match subject {
            Subject::Server { server } if self.servers.remove(&server.id) => Ok(()),
            Subject::Server { server }
                if project.servers.get(server.id).is_ok_and(|server| self.covers(server)) =>
            {
                Err(ApiError::new(
                    "firewall_managed_by_label_selector",
                    "firewall is applied by a label selector",
                ))
            }
            Subject::Server { .. } => Err(no_such_subject()),
            Subject::LabelSelector { label_selector } => {
                let index = self.selectors.iter().position(|nested| *nested == label_selector);
                self.selectors.remove(index.ok_or_else(no_such_subject)?);
                Ok(())
            }
        }
    }
}

fn no_such_subject() -> ApiError {
    ApiError::new("firewall_resource_not_found", "resource not found")
}

fn selected<'a>(project: &'a Project, nested: &'a NestedSelector) -> impl Iterator<Item = &'a Row<Server>> {
    project
        .servers
        .iter()
        .filter(|server| server.has_public_interface() && nested.selector.matches(&server.labels))
}

pub fn on_server<'a>(
    project: &'a Project,
    server: &'a Row<Server>,
) -> impl Iterator<Item = &'a Row<Firewall>> {
    project.firewalls.iter().filter(|firewall| firewall.covers(server))
}

/// Whether a TCP connection passes the server's public interface. An unknown `peer` fits every rule.
pub fn permit(
    project: &Project,
    server: &Row<Server>,
    way: Direction,
    peer: Option<Ipv4Addr>,
    port: u16,
) -> bool {
    let firewalls: Vec<_> = on_server(project, server).collect();
    let mut rules = firewalls.iter().flat_map(|it| &it.rules).filter(|rule| rule.direction == way).peekable();
    let unfiltered = if way == Direction::In { firewalls.is_empty() } else { rules.peek().is_none() };
    let fits = |range: &IpNet| peer.is_none_or(|peer| range.contains(&IpAddr::V4(peer)));
    unfiltered
        || rules.any(|rule| {
            rule.protocol == Protocol::Tcp
                && rule.ports().is_some_and(|ports| ports.contains(&port))
                && rule.peers().0.iter().any(fits)
        })
}

/// The servers that `new` covers and `old` does not, provided that each has room for one more firewall.
fn newly_covered(project: &Project, old: &Firewall, new: &Firewall) -> Result<BTreeSet<Id>> {
    let gained = &new.covered(project) - &old.covered(project);
    for id in &gained {
        let applied = on_server(project, project.servers.get(*id)?).count();
        within(applied + 1, MOST_ON_A_SERVER, "firewalls_per_server_limit")?;
    }
    Ok(gained)
}

fn start_for_each(call: &mut Call, command: &str, firewall: Id, servers: BTreeSet<Id>) -> Vec<Value> {
    let job = |server| Job::new(command, Kind::Firewall, firewall).concerning(Kind::Server, server);
    servers.into_iter().map(|server| call.start(job(server))).collect()
}

impl Resource for Firewall {
    const HAS_PROTECTION: bool = false;
    const QUOTA: usize = 50;

    fn render(row: &Row<Self>, project: &Project, _: &World) -> Value {
        let server = |id: Id| json!({ "type": "server", "server": { "id": id } });
        let selectors = row.selectors.iter().map(|nested| {
            let matched: Value = selected(project, nested).map(|it| server(it.id)).collect();
            json!({ "type": "label_selector", "label_selector": nested, "applied_to_resources": matched })
        });
        let applied_to: Value = row.servers.iter().copied().map(server).chain(selectors).collect();
        json!({ "rules": row.rules, "applied_to": applied_to })
    }

    fn create(call: &mut Call, body: Body) -> Result<Reply> {
        fields!(body => name: String, labels: Option<Labels>, rules: Option<Vec<Rule>>, apply_to: Option<Vec<Subject>>);
        let unapplied = Self { rules: rules.unwrap_or_default(), ..Self::default() };
        check_rules(&unapplied.rules)?;
        let mut applied = unapplied.clone();
        apply_to.into_iter().flatten().try_for_each(|subject| applied.apply(call, subject))?;
        let servers = newly_covered(call, &unapplied, &applied)?;
        call.admit::<Self>(&name, &labels)?;
        let id = call.new_id();
        let firewall = if call.is_doomed() { Self::default() } else { applied };
        call.add(id, name, labels, firewall);
        let mut actions = vec![call.start(Job::new("set_firewall_rules", Kind::Firewall, id))];
        actions.extend(start_for_each(call, "apply_firewall", id, servers));
        Ok(call.created::<Self>(id)?.with("actions", actions))
    }

    fn delete(call: &mut Call, id: Id) -> Result<Reply> {
        let firewall = call.firewalls.get(id)?;
        let unused =
            firewall.servers.is_empty() && firewall.selectors.is_empty() && !call.locks.contains_key(&id);
        require(unused, "resource_in_use", "firewall is still in use")?;
        call.firewalls.remove(id).map(|_| Reply::NO_CONTENT)
    }

    fn act(call: &mut Call, id: Id, action: &str, body: Body) -> Result<Reply> {
        let old = &call.firewalls.get(id)?.data;
        let mut new = old.clone();
        let (command, servers) = match action {
            "set_rules" => {
                fields!(body => rules: Vec<Rule>);
                check_rules(&rules)?;
                new.rules = rules;
                ("apply_firewall", new.covered(call))
            }
            "apply_to_resources" => {
                fields!(body => apply_to: Vec<Subject>);
                apply_to.into_iter().try_for_each(|subject| new.apply(call, subject))?;
                ("apply_firewall", newly_covered(call, old, &new)?)
            }
            "remove_from_resources" => {
                fields!(body => remove_from: Vec<Subject>);
                remove_from.into_iter().try_for_each(|subject| new.withdraw(call, subject))?;
                ("remove_firewall", &old.covered(call) - &new.covered(call))
            }
            _ => return Err(unknown_action(action)),
        };
        let mut actions = Vec::new();
        if action == "set_rules" {
            actions.push(call.start(Job::new("set_firewall_rules", Kind::Firewall, id)));
        }
        actions.extend(start_for_each(call, command, id, servers));
        // With no action to report an error, the change stands.
        if !call.is_doomed() || actions.is_empty() {
            call.firewalls.get_mut(id)?.data = new;
        }
        Ok(Reply::created("actions", actions.into()))
    }

    /// Changes to a firewall queue up rather than collide.
    fn check_idle(_: &Project, _: Id) -> Result<()> {
        Ok(())
    }
}
