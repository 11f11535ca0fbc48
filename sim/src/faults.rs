//! Faults: their text syntax, and which operations they strike.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::latency::parse_duration;
use crate::log::{Operation, Service};
use crate::{hetzner, pattern};

/// The error with which a service refuses an operation.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub status: u16,
    /// A Hetzner error code, when the fault named one.
    pub code: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Answer with an error, and change nothing.
    Fail(Failure),
    /// Close the connection, and change nothing.
    Drop,
    /// Take effect, then close the connection without a reply.
    LoseReply,
    /// Accept the request; its action ends with this error code and changes nothing.
    ActionError(String),
    Slow(Duration),
    SlowAction(Duration),
    HoldBefore,
    HoldAfter,
    /// A node whose k3s starts does not become Ready until it is started again.
    NotReady,
}

/// `EFFECT[,CONDITION]...`, such as `fail=locked,target=*/attach_to_network,count=2`.
#[derive(Clone, Debug)]
pub struct Fault {
    text: String,
    pub(crate) effect: Effect,
    service: Option<Service>,
    method: Option<String>,
    target: Option<String>,
    host: Option<String>,
    writes_only: bool,
    /// Matching operations still to let through before the first strike.
    to_skip: u64,
    strikes_left: u64,
    rate: f64,
    dice: fastrand::Rng,
}

impl Fault {
    pub(crate) fn writes_only(&self) -> bool {
        self.writes_only
    }

    pub(crate) fn names(&self, service: Service) -> bool {
        self.service == Some(service)
    }

    fn matches(&self, operation: &Operation) -> bool {
        let fits =
            |wanted: &Option<String>, text| wanted.as_ref().is_none_or(|it| pattern::matches(it, text));
        let needs_action = matches!(self.effect, Effect::ActionError(_) | Effect::SlowAction(_));
        self.service.is_none_or(|service| service == operation.service)
            && self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&operation.method))
            && fits(&self.target, &operation.target)
            && fits(&self.host, operation.host.as_deref().unwrap_or_default())
            && (self.effect == Effect::NotReady) == (operation.method == NODE_START)
            && (operation.write || !self.writes_only)
            && (!needs_action
                || (operation.write && matches!(operation.service, Service::Hetzner | Service::Google)))
    }

    /// Counts `operation` if it matches, and says whether this fault is due on it.
    fn is_due(&mut self, operation: &Operation) -> bool {
        if self.strikes_left == 0 || !self.matches(operation) {
            return false;
        }
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return false;
        }
        self.dice.f64() < self.rate
    }

    fn set_condition(&mut self, name: &str, value: Option<&str>) -> Result<(), String> {
        let positive = |text: &str| {
            let number = text.parse::<u64>().ok().filter(|number| *number > 0);
            number.ok_or(format!("{name} must be a whole number from 1, not `{text}`"))
        };
        match (name, value) {
            ("service", Some(service)) => {
                self.service =
                    Some(serde_json::from_value(service.into()).map_err(|error| error.to_string())?);
            }
            ("method", Some(method)) => self.method = Some(method.into()),
            ("target", Some(target)) => self.target = Some(target.into()),
            ("host", Some(host)) => self.host = Some(host.into()),
            ("write", None) => self.writes_only = true,
            ("nth", Some(nth)) => self.to_skip = positive(nth)? - 1,
            ("count", Some("all")) => self.strikes_left = u64::MAX,
            ("count", Some(count)) => self.strikes_left = positive(count)?,
            ("rate", Some(rate)) => {
                let fraction = rate.parse().ok().filter(|rate| (0.0..=1.0).contains(rate));
                self.rate = fraction.ok_or(format!("rate must be from 0 to 1, not `{rate}`"))?;
            }
            ("seed", Some(seed)) => {
                self.dice
                    .seed(seed.parse().map_err(|_| format!("seed must be a whole number, not `{seed}`"))?);
            }
            _ => {
                return Err(format!(
                    "`{name}` is not a condition, or its value is missing; use {CONDITIONS}"
                ));
            }
        }
        Ok(())
    }
}

/// The first of `faults` that is due on `operation`. All of them count it, so that `nth` means the same to each.
pub(crate) fn strike<'a>(
    faults: impl Iterator<Item = &'a mut Fault>,
    operation: &Operation,
) -> Option<&'a Fault> {
    let mut struck = None;
    for fault in faults {
        if fault.is_due(operation) && struck.is_none() {
            fault.strikes_left -= 1;
            struck = Some(&*fault);
        }
    }
    struck
}

/// The method of the unlogged operation that `not-ready` faults count; its target is the version.
const NODE_START: &str = "node-start";

pub(crate) fn keeps_unready(faults: &mut [Fault], node: &str, version: &str) -> bool {
    strike(faults.iter_mut(), &Operation::new(Service::Kube, NODE_START, version, false).on(node)).is_some()
}

const EFFECTS: &str = "fail[=STATUS|CODE], drop, lose-reply, action-error[=CODE], slow=DURATION, \
                       slow-action=DURATION, hold-before, hold-after or not-ready";
const CONDITIONS: &str = "service=NAME, method=NAME, target=PATTERN, host=PATTERN, write, nth=N, count=N|all, rate=FRACTION or seed=N";

#[derive(Debug, thiserror::Error)]
#[error("in the fault `{spec}`: {reason}")]
pub struct FaultError {
    spec: String,
    reason: String,
}

impl FromStr for Fault {
    type Err = FaultError;

    fn from_str(text: &str) -> Result<Self, FaultError> {
        parse(text).map_err(|reason| FaultError { spec: text.into(), reason })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

fn parse(text: &str) -> Result<Fault, String> {
    let mut parts = text
        .split(',')
        .map(str::trim)
        .map(|part| part.split_once('=').map_or((part, None), |(name, value)| (name, Some(value))));
    let (effect, argument) = parts.next().unwrap_or_default();
    let has_rate = parts.clone().any(|(name, _)| name == "rate");
    let mut fault = Fault {
        text: text.into(),
        effect: parse_effect(effect, argument)?,
        service: None,
        method: None,
        target: None,
        host: None,
        writes_only: false,
        to_skip: 0,
        strikes_left: if has_rate { u64::MAX } else { 1 },
        rate: 1.0,
        // Seeded by the text, so that several faults at one rate do not all pick the same operations.
        dice: fastrand::Rng::with_seed(u128::from_be_bytes(md5::compute(text).0) as u64),
    };
    parts.try_for_each(|(name, value)| fault.set_condition(name, value))?;
    Ok(fault)
}

fn parse_effect(name: &str, argument: Option<&str>) -> Result<Effect, String> {
    let duration = |text| parse_duration(text).map_err(|error| error.to_string());
    Ok(match (name, argument) {
        ("fail", error) => Effect::Fail(parse_failure(error.unwrap_or("503"))?),
        ("drop", None) => Effect::Drop,
        ("lose-reply", None) => Effect::LoseReply,
        ("action-error", code) => Effect::ActionError(code.unwrap_or("action_failed").into()),
        ("slow", Some(length)) => Effect::Slow(duration(length)?),
        ("slow-action", Some(length)) => Effect::SlowAction(duration(length)?),
        ("hold-before", None) => Effect::HoldBefore,
        ("hold-after", None) => Effect::HoldAfter,
        ("not-ready", None) => Effect::NotReady,
        _ => return Err(format!("it must begin with an effect: {EFFECTS}")),
    })
}

fn parse_failure(text: &str) -> Result<Failure, String> {
    match (text.parse(), hetzner::status_of(text)) {
        (Ok(status @ 400..=599), _) => Ok(Failure { status, code: None }),
        (_, Some(status)) => Ok(Failure { status, code: Some(text.into()) }),
        _ => Err(format!(
            "`{text}` is neither a status from 400 to 599 nor a Hetzner error code such as locked"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of `count` operations are struck, when reads (even) and writes (odd) alternate.
    fn struck(specs: &[&str], count: usize) -> Vec<usize> {
        let mut faults: Vec<Fault> = specs.iter().map(|spec| spec.parse().unwrap()).collect();
        let operation = |index| Operation::new(Service::Ssh, "exec", "true", index % 2 == 1);
        (0..count).filter(|index| strike(faults.iter_mut(), &operation(*index)).is_some()).collect()
    }

    #[test]
    fn conditions_choose_the_operations() {
        assert_eq!(struck(&["fail"], 9), [0]);
        assert_eq!(struck(&["drop,write,nth=2,count=2"], 9), [3, 5]);
        assert_eq!(struck(&["drop,nth=2", "fail,nth=4"], 9), [1, 3]);
        assert_eq!(struck(&["drop, method=EXEC, target=t*, count=all"], 3), [0, 1, 2]);
        assert!(struck(&["drop,service=kube", "drop,host=web-*", "action-error"], 9).is_empty());
    }

    #[test]
    fn a_rate_is_repeatable_by_its_seed() {
        let first = struck(&["fail,rate=0.1,seed=1"], 2000);
        assert!((150..250).contains(&first.len()), "{}", first.len());
        assert_eq!(first, struck(&["fail,rate=0.1,seed=1"], 2000));
        assert_ne!(first, struck(&["fail,rate=0.1,seed=2"], 2000));
    }

    #[test]
    fn a_bad_fault_says_what_is_allowed() {
        for (text, hint) in [
            ("", "hold-before"),
            ("fail=200", "400 to 599"),
            ("slow=soon", "250ms"),
            ("drop,nth=0", "from 1"),
            ("drop,rate=10", "0 to 1"),
            ("drop,service=aws", "hetzner"),
            ("drop,path=/x", "target=PATTERN"),
        ] {
            let error = text.parse::<Fault>().unwrap_err().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }
}
