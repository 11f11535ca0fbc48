//! Durations in arguments.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Far beyond any real wait, and far below what overflows a deadline.
const LONGEST: f64 = 365.0 * 24.0 * 3600.0;

/// A number of seconds, or text such as `"500ms"`, `"90s"`, `"5m"` or `"2h"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Seconds(pub Duration);

impl Seconds {
    pub const fn new(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// For `#[serde(default = "Seconds::of::<300>")]`.
    pub const fn of<const N: u64>() -> Self {
        Self::new(N)
    }
}

fn parse(text: &str) -> Option<f64> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let (number, scale) =
        units.iter().find_map(|(unit, scale)| Some((text.trim().strip_suffix(unit)?, scale)))?;
    Some(number.trim().parse::<f64>().ok()? * scale)
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = serde_json::Value::deserialize(deserializer)?;
        given
            .as_f64()
            .or_else(|| parse(given.as_str()?))
            .filter(|seconds| (0.0..=LONGEST).contains(seconds))
            .map(|seconds| Self(Duration::from_secs_f64(seconds)))
            .ok_or_else(|| {
                de::Error::custom(format!("{given} is not a duration such as 90, \"90s\" or \"5m\""))
            })
    }
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.subsec_nanos() {
            0 => serializer.serialize_u64(self.0.as_secs()),
            _ => serializer.serialize_f64(self.0.as_secs_f64()),
        }
    }
}

impl JsonSchema for Seconds {
    fn schema_name() -> Cow<'static, str> {
        "Seconds".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["number", "string"] })
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} s", self.0.as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn durations_take_numbers_and_units_and_refuse_the_rest() {
        for (given, millis) in
            [(json!(2), 2000), (json!("500ms"), 500), (json!("1.5 m"), 90_000), (json!("7"), 7000)]
        {
            assert_eq!(from_value::<Seconds>(given).unwrap().0.as_millis(), millis);
        }
        for given in [json!(-1), json!("soon"), json!("NaN"), json!(1e300)] {
            assert!(from_value::<Seconds>(given).is_err());
        }
    }
}
