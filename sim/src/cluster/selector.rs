//! Label and field selectors.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::object::Object;

/// A key's presence, or its value being one of `values`; or the opposite.
struct Requirement {
    key: String,
    values: Option<Vec<String>>,
    negated: bool,
}

impl Requirement {
    fn admits(&self, actual: Option<&str>) -> bool {
        let listed = |actual| self.values.as_ref().is_none_or(|values| values.iter().any(|it| it == actual));
        actual.is_some_and(listed) != self.negated
    }
}

#[derive(Default)]
pub struct Selector(Vec<Requirement>);

static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) ^\s* (?: !\s*(?<absent>[[:word:]./-]+) | (?<key>[[:word:]./-]+) (?:
        \s* (?<sign>==|!=|=) \s* (?<value>[[:word:]./:-]*) | \s+ (?<set>in|notin) \s* \( (?<values>[^()]*) \)
    )? ) \s* (?:,|$)";
    Regex::new(pattern).expect("the pattern is valid")
});

impl Selector {
    /// Parses the form used in queries, such as `app=web,tier notin (a,b),!legacy`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut rest, mut requirements) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let found = REQUIREMENT.captures(rest).ok_or(format!("unable to parse requirement: {rest:?}"))?;
            let part = |name| found.name(name).map(|it| it.as_str());
            let values = part("value").or(part("values"));
            requirements.push(Requirement {
                key: part("absent").or(part("key")).unwrap_or_default().into(),
                values: values.map(|list| list.split(',').map(|it| it.trim().into()).collect()),
                negated: part("absent").is_some()
                    || part("sign") == Some("!=")
                    || part("set") == Some("notin"),
            });
            rest = &rest[found[0].len()..];
        }
        Ok(Self(requirements))
    }

    /// Reads the form used in objects: `matchLabels` and `matchExpressions`.
    pub fn of(selector: &Value) -> Self {
        let exact = selector["matchLabels"].entries().map(|(key, value)| Requirement {
            key: key.clone(),
            values: Some(vec![value.text().into()]),
            negated: false,
        });
        let expressions = selector["matchExpressions"].items().iter().map(|it| Requirement {
            key: it["key"].text().into(),
            values: matches!(it["operator"].text(), "In" | "NotIn")
                .then(|| it["values"].items().iter().map(|value| value.text().into()).collect()),
            negated: matches!(it["operator"].text(), "NotIn" | "DoesNotExist"),
        });
        Self(exact.chain(expressions).collect())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|it| it.key.as_str())
    }

    pub fn matches_labels(&self, object: &Value) -> bool {
        self.0.iter().all(|it| it.admits(object.labels()[&it.key].as_str()))
    }

    pub fn matches_fields(&self, object: &Value) -> bool {
        self.0.iter().all(|it| {
            let actual = match it.key.split('.').fold(object, |value, step| &value[step]) {
                Value::Bool(true) => "true",
                _ if it.key == "spec.unschedulable" => "false",
                value => value.text(),
            };
            it.admits(Some(actual))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_form_of_requirement_is_understood() {
        let object = json!({ "metadata": { "labels": { "app": "web", "a.io/empty": "" } } });
        let matches = |text| Selector::parse(text).unwrap().matches_labels(&object);
        for text in ["", "app", "app==web,!db", "app in (a, web), db notin (x)", "db!=x", "a.io/empty="] {
            assert!(matches(text), "{text}");
        }
        for text in ["db", "!app", "app!=web", "app=web,db=x", "app notin (web)", "db="] {
            assert!(!matches(text), "{text}");
        }
        assert!(Selector::parse("app in (a").is_err() && Selector::parse("a=b=c").is_err());
    }
}
