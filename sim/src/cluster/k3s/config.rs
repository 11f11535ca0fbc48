//! A process's configuration: environment, then files, then flags, read once.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Distribution;
use super::token::Token;
use crate::cluster::names;
use crate::cluster::object::{Object, pairs, parse_yaml_map};
use crate::machine::Machine;

/// Keys, and the environment variables that stand in for them.
const VARIABLES: [(&str, &str); 6] = [
    ("server", "URL"),
    ("token", "TOKEN"),
    ("token-file", "TOKEN_FILE"),
    ("agent-token", "AGENT_TOKEN"),
    ("agent-token-file", "AGENT_TOKEN_FILE"),
    ("node-name", "NODE_NAME"),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Server,
    Agent,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Config {
    pub distribution: Distribution,
    pub role: Role,
    pub node: String,
    pub node_ip: String,
    /// Keys of the files that a server passed over.
    pub skipped: Vec<String>,
    values: BTreeMap<String, Vec<String>>,
}

/// What a cluster's controllers take from the configuration of its servers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    pub built_in_cloud: bool,
    pub service_lb: bool,
    pub helm: bool,
    pub flannel: bool,
    pub pod_range: Ipv4Net,
    pub node_prefix: u8,
    pub service_range: Ipv4Net,
}

/// Splits arguments into flags with their values, and the rest.
pub fn parse_flags(arguments: &[String]) -> (Vec<(String, String)>, Vec<String>) {
    let (mut flags, mut others) = (Vec::new(), Vec::new());
    let mut arguments = arguments.iter().peekable();
    while let Some(argument) = arguments.next() {
        let flag = argument.trim_start_matches('-');
        if flag == argument {
            others.push(argument.clone());
            continue;
        }
        let mut following = || arguments.next_if(|it| !it.starts_with('-')).map_or("true", String::as_str);
        let (name, value) = flag.split_once('=').unwrap_or_else(|| (flag, following()));
        let name = match name {
            "c" => "config",
            "d" => "data-dir",
            "i" => "node-ip",
            "s" => "server",
            "t" => "token",
            name => name,
        };
        flags.push((name.into(), value.into()));
    }
    (flags, others)
}

impl Config {
    pub fn load(
        machine: &Machine,
        distribution: Distribution,
        role: Role,
        flags: Vec<(String, String)>,
        environment: &BTreeMap<String, String>,
    ) -> Result<Self, String> {
        let (node, node_ip) = Default::default();
        let mut config =
            Self { distribution, role, node, node_ip, skipped: Vec::new(), values: BTreeMap::new() };
        for (key, variable) in VARIABLES {
            let value = environment.get(&format!("{}_{variable}", distribution.program().to_uppercase()));
            config.values.extend(value.map(|it| (key.into(), vec![it.clone()])));
        }
        let given = flags.iter().rfind(|(name, _)| name == "config").map(|(_, path)| path.clone());
        let main = given.unwrap_or_else(|| distribution.config_path("config.yaml"));
        let mut drop_ins = machine.files_under(&format!("{main}.d"));
        drop_ins.retain(|path| path.ends_with(".yaml") || path.ends_with(".yml"));
        for path in [main].iter().chain(&drop_ins) {
            config
                .read_file(&machine.read_text(path).unwrap_or_default())
                .map_err(|why| format!("{path}: {why}"))?;
        }
        for (name, value) in flags {
            config.require_known(&name)?;
            config.values.entry(name).or_default().push(value);
        }
        for key in ["token", "agent-token"] {
            if let Some(path) = config.text(&format!("{key}-file")) {
                let text =
                    machine.read_text(path).ok_or(format!("Waiting for file \"{path}\" to be created"))?;
                config.values.insert(key.into(), vec![text.trim().into()]);
            }
        }
        config.node =
            config.text("node-name").map_or_else(|| machine.hostname(), String::from).to_lowercase();
        config.node_ip = config.choose_node_ip(machine)?;
        config.validate()?;
        Ok(config)
    }

    fn read_file(&mut self, text: &str) -> Result<(), String> {
        for (written, value) in parse_yaml_map(text)?.entries() {
            let key = written.trim_end_matches('+');
            let is_lenient = self.role == Role::Server || self.distribution == Distribution::Rke2;
            if is_lenient && self.require_known(key).is_err() {
                self.skipped.push(key.into());
                continue;
            }
            self.require_known(key)?;
            let values = self.values.entry(key.into()).or_default();
            if key == written {
                values.clear();
            }
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                values.push(match item {
                    Value::Object(_) | Value::Array(_) => {
                        return Err(format!(
                            "invalid value for flag -{key}: must be a scalar or a list of scalars"
                        ));
                    }
                    Value::Bool(_) | Value::Number(_) => item.to_string(),
                    Value::String(_) | Value::Null => item.text().into(),
                });
            }
        }
        Ok(())
    }

    fn require_known(&self, key: &str) -> Result<(), String> {
        let facts = self.distribution.facts();
        let own = if self.role == Role::Server { facts.server_keys } else { facts.agent_keys };
        let known = facts.shared_keys.split_whitespace().chain(own.split_whitespace()).any(|it| it == key);
        known.then_some(()).ok_or_else(|| format!("flag provided but not defined: -{key}"))
    }

    fn choose_node_ip(&self, machine: &Machine) -> Result<String, String> {
        let flannel =
            machine.interfaces().into_iter().find(|it| Some(&*it.name) == self.text("flannel-iface"));
        let found = flannel.and_then(|it| it.addresses.first().copied()).or(machine.default_address());
        let chosen = self.list("node-ip").next().map(String::from).or(found.map(|it| it.to_string()));
        chosen.ok_or_else(|| "no default routes found in \"/proc/net/route\"".into())
    }

    fn validate(&self) -> Result<(), String> {
        if !names::is_subdomain(&self.node) {
            return Err(format!(
                "Node {:?} is invalid: metadata.name: must be a lowercase RFC 1123 name",
                self.node
            ));
        }
        for key in ["node-ip", "node-external-ip", "advertise-address", "cluster-dns"] {
            if let Some(bad) = self.list(key).find(|it| it.parse::<IpAddr>().is_err()) {
                return Err(format!("invalid {key}: invalid ip format '{bad}'"));
            }
        }
        if let Some(url) = self.text("server").filter(|url| !url.starts_with("https://")) {
            return Err(format!("only https:// URLs are supported, invalid scheme: {url}"));
        }
        let backend = self.critical("flannel-backend");
        if !["", "vxlan", "host-gw", "wireguard-native", "none"].contains(&backend.as_str()) {
            return Err(format!("unsupported flannel backend '{backend}'"));
        }
        self.token("token").and(self.token("agent-token")).and(self.settings())?;
        names::check_taints(&self.taints()).map_err(|why| format!("--register-with-taints: {why}"))?;
        self.labels().iter().try_for_each(|(key, value)| check_kubelet_label(key, value))
    }

    /// The last value, unless it is empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key)?.last().map(String::as_str).filter(|it| !it.is_empty())
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        let values = self.values.get(key).into_iter().flatten();
        values.flat_map(|it| it.split(',')).map(str::trim).filter(|it| !it.is_empty())
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.text(key) == Some("true")
    }

    pub fn disables(&self, component: &str) -> bool {
        self.list("disable").any(|it| it == component)
    }

    /// The value of `name` in a list such as `kubelet-arg`.
    pub fn argument(&self, key: &str, name: &str) -> Option<String> {
        pairs(self.list(key).map(|it| it.trim_start_matches('-'))).remove(name)
    }

    pub fn token(&self, key: &str) -> Result<Option<Token>, String> {
        self.text(key).map(Token::parse).transpose()
    }

    /// A path within the data directory.
    pub fn path(&self, within: &str) -> String {
        let root = self.text("data-dir").map_or_else(|| self.distribution.default_data_dir(), String::from);
        format!("{}/{within}", root.trim_end_matches('/'))
    }

    pub fn api_port(&self) -> u16 {
        self.text("https-listen-port").and_then(|it| it.parse().ok()).unwrap_or(6443)
    }

    pub fn join_port(&self) -> u16 {
        self.distribution.facts().join_port.unwrap_or(self.api_port())
    }

    pub fn advertise_address(&self) -> &str {
        self.text("advertise-address").or(self.list("node-external-ip").next()).unwrap_or(&self.node_ip)
    }

    /// The names and addresses of the serving certificate.
    pub fn subject_names(&self) -> Vec<String> {
        let fixed = ["127.0.0.1", "::1", "localhost", "kubernetes", &self.node, &self.node_ip];
        let given = ["node-ip", "node-external-ip", "advertise-address", "tls-san"].map(|key| self.list(key));
        fixed.into_iter().chain(given.into_iter().flatten()).map(String::from).collect()
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        pairs(self.list("node-label"))
    }

    pub fn taints(&self) -> Vec<Value> {
        let taint = |text: &str| {
            let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
            match pair.split_once('=') {
                Some((key, value)) if !value.is_empty() => {
                    json!({ "key": key, "value": value, "effect": effect })
                }
                _ => json!({ "key": pair.trim_end_matches('='), "effect": effect }),
            }
        };
        self.list("node-taint").map(taint).collect()
    }

    /// A critical key's value, or its default.
    fn critical(&self, key: &str) -> String {
        let usual = self.distribution.facts().critical.iter().find(|it| it.0 == key).map_or("", |it| it.1);
        Some(self.list(key).collect::<Vec<_>>().join(",")).filter(|it| !it.is_empty()).unwrap_or(usual.into())
    }

    /// The first critical key on which two servers differ.
    pub fn mismatch(&self, other: &Self) -> Option<&'static str> {
        let mut keys = self.distribution.facts().critical.iter().map(|it| it.0);
        let service_lb =
            (self.disables("servicelb") != other.disables("servicelb")).then_some("disable-service-lb");
        keys.find(|key| self.critical(key) != other.critical(key)).or(service_lb)
    }

    pub fn settings(&self) -> Result<Settings, String> {
        let range = |key: &str| {
            let text = self.critical(key);
            let ranges: Vec<IpNet> =
                text.split(',').map(str::parse).collect::<Result<_, _>>().unwrap_or_default();
            let v4 = ranges
                .iter()
                .find_map(|range| if let IpNet::V4(range) = range { Some(range.trunc()) } else { None });
            v4.ok_or(format!("invalid {key} {text}"))
        };
        let mask = ["node-cidr-mask-size", "node-cidr-mask-size-ipv4"].into_iter().find_map(|name| {
            self.argument("kube-controller-manager-arg", name)?.parse().ok().filter(|size| *size <= 32)
        });
        Ok(Settings {
            built_in_cloud: !self.is_on("disable-cloud-controller"),
            service_lb: match self.distribution {
                Distribution::K3s => !self.disables("servicelb"),
                Distribution::Rke2 => self.is_on("enable-servicelb"),
            },
            helm: !self.is_on("disable-helm-controller"),
            flannel: self.critical("flannel-backend") != "none" && self.text("cni") != Some("none"),
            pod_range: range("cluster-cidr")?,
            node_prefix: mask.unwrap_or(24),
            service_range: range("service-cidr")?,
        })
    }
}

/// A kubelet may give itself only a few of the labels in Kubernetes' own namespaces.
fn check_kubelet_label(key: &str, value: &str) -> Result<(), String> {
    names::check_label(key, value).map_err(|why| format!("invalid node labels: {why}"))?;
    let prefix = key.split_once('/').map_or("", |it| it.0);
    let within = |domain: &str| prefix == domain || prefix.ends_with(&format!(".{domain}"));
    let allowed = within("kubelet.kubernetes.io")
        || within("node.kubernetes.io")
        || matches!(key, "topology.kubernetes.io/zone" | "topology.kubernetes.io/region")
        || matches!(key, "kubernetes.io/hostname" | "kubernetes.io/arch" | "kubernetes.io/os");
    if (within("kubernetes.io") || within("k8s.io")) && !allowed {
        return Err(format!(
            "failed to validate kubelet flags: unknown 'kubernetes.io' or 'k8s.io' labels specified with \
             --node-labels: [{key}]"
        ));
    }
    Ok(())
}

pub fn check_registries(machine: &Machine, config: &Config) -> Result<(), String> {
    let usual = config.distribution.config_path("registries.yaml");
    let path = config.text("private-registry").unwrap_or(&usual);
    let failure = |why: String| format!("failed to parse {path}: {why}");
    let file = parse_yaml_map(&machine.read_text(path).unwrap_or_default()).map_err(failure)?;
    let mut endpoints = file["mirrors"].entries().map(|(host, mirror)| (host, &mirror["endpoint"]));
    let scalar = endpoints.find(|(_, it)| !it.is_null() && !it.is_array());
    scalar.map_or(Ok(()), |(host, _)| Err(failure(format!("mirrors.{host}.endpoint must be a list"))))
}
