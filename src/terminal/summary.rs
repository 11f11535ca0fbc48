//! What a run, plan or tear-down ends with, for people and as JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use console::style;
use khost_host::{Action, Charge, Error, Owned, Redactor, Report, Value};
use khost_sim::Remarks;
use serde_json::json;

use super::timeline::brief;
use super::{Timeline, note, print, styled_change};

const SLOWEST_STEPS: usize = 3;

pub struct Summary<'a> {
    pub deployment: &'a str,
    pub report: Report,
    pub planning: bool,
    pub simulated: bool,
    /// Whether the simulator ends with this command, so that kubectl needs it served again.
    pub embedded: bool,
    pub remarks: Option<&'a Remarks>,
    pub redactor: &'a Redactor,
    pub timeline: &'a Timeline,
    pub elapsed: Duration,
    pub error: Option<&'a Error>,
}

impl Summary<'_> {
    pub fn print(&self, json: bool) {
        if json {
            print(self.json());
        }
        match (self.error, self.planning) {
            (Some(_), true) => {}
            (Some(_), false) => self.failure().iter().for_each(note),
            // The plan is what that command is for, so it can be piped.
            (None, true) if !json => self.plan().iter().for_each(print),
            (None, true) => {}
            (None, false) => self.success().iter().for_each(note),
        }
        let Some(Remarks { assumptions, not_simulated }) = self.remarks else { return };
        for (title, remarks) in
            [("The simulator assumed:", assumptions), ("Not simulated, and taken to succeed:", not_simulated)]
        {
            section(title, remarks.iter().map(|remark| self.redactor.text(remark))).iter().for_each(note);
        }
    }

    fn json(&self) -> Value {
        let report = &self.report;
        let named = |items: &[Owned]| -> Value {
            items.iter().map(|it| json!({ "kind": it.kind, "name": it.name })).collect()
        };
        json!({
            "deployment": self.deployment,
            "changes": report.changes,
            "outputs": report.outputs,
            "deferred": report.deferred,
            "monthly_cost": totals(report.charges.values()),
            "surplus": named(&report.surplus),
            "kept": named(&report.kept),
            "simulated": self.simulated,
            "error": self.error.map(ToString::to_string),
        })
    }

    fn counts(&self, verbs: [&str; 3]) -> String {
        let count = |action| self.report.changes.iter().filter(|change| change.action == action).count();
        let counts = [Action::Create, Action::Update, Action::Delete].map(count);
        counts.iter().zip(verbs).map(|(count, verb)| format!("{count} {verb}")).collect::<Vec<_>>().join(", ")
    }

    fn label(&self) -> &str {
        if self.simulated { " (simulated)" } else { "" }
    }

    fn plan(&self) -> Vec<String> {
        let report = &self.report;
        let mut lines = vec![String::new()];
        lines.extend(report.changes.iter().map(|change| styled_change(change).to_string()));
        lines.push(match report.changes.is_empty() && report.deferred.is_empty() {
            true => format!("No changes{}.", self.label()),
            false => {
                format!("Plan{}: {}.", self.label(), self.counts(["to create", "to update", "to delete"]))
            }
        });
        lines.extend(section(
            "Deferred, since it depends on what is not there yet:",
            report.deferred.iter().cloned(),
        ));

        let mut items: BTreeMap<&str, Vec<&Charge>> = BTreeMap::new();
        report.charges.values().for_each(|charge| items.entry(&charge.item).or_default().push(charge));
        let title = format!("Monthly cost before tax{}: {}", self.label(), money(report.charges.values()));
        let item = |(item, charges): (&&str, &Vec<&Charge>)| {
            format!("{} x {item}: {}", charges.len(), money(charges.iter().copied()))
        };
        lines.extend(section(&title, items.iter().map(item)));
        lines.extend(self.leftovers());
        lines
    }

    fn success(&self) -> Vec<String> {
        let report = &self.report;
        let changes = if report.changes.is_empty() {
            "no changes".into()
        } else {
            self.counts(["created", "updated", "deleted"])
        };
        let done = format!("Done in {}{}: {changes}.", brief(self.elapsed), self.label());
        let mut lines = vec![String::new(), style(done).for_stderr().bold().to_string()];
        let slowest = self.timeline.slowest(SLOWEST_STEPS);
        if !slowest.is_empty() {
            lines.push(format!("Slowest: {}", slowest.join(", ")));
        }
        if !report.charges.is_empty() {
            lines.push(format!("Monthly cost before tax: {}", money(report.charges.values())));
        }
        lines.extend(self.leftovers());
        let output = |(name, value): (&String, &Value)| {
            format!("{name}: {}", value.as_str().map_or(value.to_string(), Into::into))
        };
        lines.extend(section("Outputs:", report.outputs.iter().map(output)));
        let serve = (self.embedded && !report.next_steps.is_empty())
            .then(|| "khost sim serve > /dev/null &".to_owned());
        lines.extend(section("Next:", serve.into_iter().chain(report.next_steps.iter().cloned())));
        lines
    }

    fn failure(&self) -> Vec<String> {
        let report = &self.report;
        let mut lines =
            section("Begun, and perhaps not finished:", report.attempted.iter().map(ToString::to_string));
        let exists = report.existing.iter().map(|item| format!("{} {}", item.kind, item.name));
        if !report.changes.is_empty() || !report.attempted.is_empty() {
            lines
                .extend(section("The deployment has these now. Run again to finish, or destroy it:", exists));
        }
        lines.push(String::new());
        lines
    }

    fn leftovers(&self) -> Vec<String> {
        let describe = |item: &Owned| match &item.charge {
            Some(charge) => format!("{} {} ({} a month)", item.kind, item.name, money([charge])),
            None => format!("{} {}", item.kind, item.name),
        };
        let surplus = section(
            "Owned, but no longer declared (--prune removes it):",
            self.report.surplus.iter().map(describe),
        );
        let kept = section(
            "Kept, since it holds data (--delete-volumes removes it):",
            self.report.kept.iter().map(describe),
        );
        [surplus, kept].concat()
    }
}

/// Nothing at all when there are no items.
fn section(title: &str, items: impl Iterator<Item = String>) -> Vec<String> {
    let items: Vec<String> = items.map(|item| format!("  {item}")).collect();
    if items.is_empty() { items } else { [vec![String::new(), title.to_owned()], items].concat() }
}

/// By currency, rounded to cents.
fn totals<'a>(charges: impl IntoIterator<Item = &'a Charge>) -> BTreeMap<&'a str, f64> {
    let mut totals = BTreeMap::new();
    for charge in charges {
        *totals.entry(charge.currency.as_str()).or_insert(0.0) += charge.monthly;
    }
    totals
        .into_iter()
        .map(|(currency, total): (_, f64)| (currency, (total * 100.0).round() / 100.0))
        .collect()
}

fn money<'a>(charges: impl IntoIterator<Item = &'a Charge>) -> String {
    totals(charges)
        .iter()
        .map(|(currency, total)| format!("{total:.2} {currency}"))
        .collect::<Vec<_>>()
        .join(" + ")
}
