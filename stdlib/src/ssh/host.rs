//! A host as scripts give it.

use std::borrow::Cow;
use std::fmt;

use khost_host::shape::Shape;
use khost_host::{Error, Result, Seconds, Value};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

pub(super) const DEFAULT_PORT: u16 = 22;

/// What is left out comes from `~/.ssh/config`.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct HostSpec {
    /// `[user@]address[:port]`, or an alias from the SSH configuration.
    pub address: String,
    /// What messages and plans call it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The login name. As with ssh, it defaults to the local one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The port of sshd.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The path of a private key, which is offered before all others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The passphrase of `key`. Without it, khost asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("secret" = true))]
    pub passphrase: Option<String>,
    /// A host to connect through, or several as `"first,second"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    pub jump: Option<Box<Host>>,
    /// The password that sudo wants. Without it, khost asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("secret" = true))]
    pub sudo_password: Option<String>,
    /// The host's public key or its `SHA256:` fingerprint, trusted in place of known_hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_key: Option<String>,
    /// How long to wait for sshd: 15 s, or 5 minutes for a server that is booting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connect_timeout: Option<Seconds>,
    /// The cloud server whose recorded host key is trusted. Its provider sets this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
}

impl HostSpec {
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), ..Self::default() }
    }
}

impl fmt::Display for HostSpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name.as_ref().unwrap_or(&self.address))
    }
}

/// Leaves out the secrets.
impl fmt::Debug for HostSpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("HostSpec").field("address", &self.address).finish_non_exhaustive()
    }
}

/// An address, a host map, or any map that has one of those under `ssh`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Host(pub HostSpec);

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl<'de> Deserialize<'de> for Host {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut value = Value::deserialize(deserializer)?;
        if let Some(address) = value.as_str() {
            return Ok(Self(HostSpec::new(address)));
        }
        if let Some(inner) = value.get("ssh") {
            let Self(mut spec) = Self::deserialize(inner).map_err(de::Error::custom)?;
            spec.name = spec.name.or(value["name"].as_str().map(Into::into));
            return Ok(Self(spec));
        }
        // Only now is it known to be a host map, whose keys are fixed.
        Error::unless_empty("host", &Shape::of_input::<HostSpec>().conform(&mut value).problems)
            .map_err(de::Error::custom)?;
        HostSpec::deserialize(value).map(Self).map_err(de::Error::custom)
    }
}

impl JsonSchema for Host {
    fn schema_name() -> Cow<'static, str> {
        "Host".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [
            { "type": "string" },
            generator.subschema_for::<HostSpec>(),
            { "type": "object", "additionalProperties": true },
        ] })
    }
}

/// The parts of `[user@]address[:port]`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Address<'a> {
    pub user: Option<&'a str>,
    pub host: &'a str,
    pub port: Option<u16>,
}

impl<'a> Address<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let wrong = || {
            Error::invalid(format!("`{text}` is not a host"))
                .remedy("write it as [user@]address[:port], with an IPv6 address in brackets before a port")
        };
        let rest = text.trim().trim_start_matches("ssh://");
        let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, Some(port.parse().map_err(|_| wrong())?))
            }
            _ => (rest, None),
        };
        let host = host.trim_matches(['[', ']']);
        let is_name = host.chars().all(|c| c.is_alphanumeric() || ".-_:%+".contains(c));
        match is_name && !host.is_empty() && user != Some("") && port != Some(0) {
            true => Ok(Self { user, host, port }),
            false => Err(wrong()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn addresses_split_into_user_host_and_port() {
        for (text, user, host, port) in [
            ("web", None, "web", None),
            ("me@corp@web:2222", Some("me@corp"), "web", Some(2222)),
            ("2001:db8::1", None, "2001:db8::1", None),
            ("[2001:db8::1]", None, "2001:db8::1", None),
            ("ssh://root@[::1]:23", Some("root"), "::1", Some(23)),
        ] {
            assert_eq!(Address::parse(text).unwrap(), Address { user, host, port });
        }
        for text in ["", "@web", "web:ssh", "web:70000", "two words", "10.0.0.0/24"] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_node_lends_its_name_and_a_mistyped_key_is_named() {
        let node = json!({ "name": "web-1", "role": "agent", "ssh": { "address": "a", "port": "23" } });
        let Host(spec) = from_value(node).unwrap();
        assert_eq!((spec.to_string().as_str(), spec.port), ("web-1", Some(23)));
        let error = from_value::<Host>(json!({ "address": "a", "jump": { "adress": "b" } })).unwrap_err();
        assert!(error.to_string().contains("did you mean `address`"), "{error}");
    }
}
