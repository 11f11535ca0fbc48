//! What is wrong with a spec, as far as can be told without asking Google.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use ipnet::IpNet;
use regex::Regex;

use super::failure::text;
use super::spec::{self, Balancer, ClusterSpec, PoolSpec};
use super::versions::Release;

const LONGEST_NAME: usize = 40;
const LABEL_NAME: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("^(?:{text})$")).expect("the pattern is valid")
}

static NAME: LazyLock<Regex> = LazyLock::new(|| pattern("[a-z]([-a-z0-9]*[a-z0-9])?"));
static DOTTED: LazyLock<Regex> = LazyLock::new(|| pattern("[a-z0-9][-a-z0-9.:]*"));
static KEY: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!("([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{LABEL_NAME}")));
static VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("({LABEL_NAME})?")));

pub(super) fn project_id(id: &str) -> Option<String> {
    (!DOTTED.is_match(id)).then(|| format!("`{id}` is not the id of a project, such as my-project-123"))
}

pub(super) fn service(name: &str) -> Option<String> {
    (!DOTTED.is_match(name) || !name.contains('.'))
        .then(|| format!("`{name}` is not the full name of a service, such as gkehub.googleapis.com"))
}

pub(super) fn name(path: &str, name: &str) -> Option<String> {
    if !NAME.is_match(name) {
        return Some(format!(
            "{path}: `{name}` must be lower-case letters, digits and hyphens, with a letter first and no hyphen last"
        ));
    }
    (name.len() > LONGEST_NAME).then(|| {
        format!("{path}: `{name}` has {} characters, and at most {LONGEST_NAME} are allowed", name.len())
    })
}

pub(super) fn cluster_place(cluster: &str, region: &str) -> Vec<String> {
    name("the cluster's name", cluster).into_iter().chain(name("region", region)).collect()
}

/// The problems of a cluster and its pools, between which no address may be used twice.
pub(super) fn all(cluster: Option<&ClusterSpec>, pools: &[PoolSpec]) -> Vec<String> {
    let mut survey = Survey::default();
    if let Some(cluster) = cluster {
        survey.cluster(cluster);
    }
    let mut names = HashSet::new();
    for pool in pools {
        let path = format!("node pool {}", pool.name);
        survey.problems.extend(name("a node pool's name", &pool.name));
        survey.require(names.insert(&pool.name), &path, "it is declared twice");
        survey.require(!pool.node_ips.is_empty(), &path, "it needs at least one machine");
        survey.addresses(&path, &pool.node_ips);
        survey.labels_and_taints(&format!("{path}: "), &pool.labels, &pool.taints);
        survey.annotations(&format!("{path}: annotations"), &pool.annotations);
    }
    survey.problems
}

struct Range {
    /// Its key and text.
    label: String,
    span: RangeInclusive<IpAddr>,
}

#[derive(Default)]
struct Survey {
    problems: Vec<String>,
    ranges: Vec<Range>,
    used_by: HashMap<Ipv4Addr, String>,
}

impl Survey {
    fn report(&mut self, path: &str, problem: impl AsRef<str>) {
        self.problems.push(format!("{path}: {}", problem.as_ref()));
    }

    fn require(&mut self, holds: bool, path: &str, problem: impl AsRef<str>) {
        if !holds {
            self.report(path, problem);
        }
    }

    /// Ranges come first, so that each address is checked against them all.
    fn cluster(&mut self, spec: &ClusterSpec) {
        self.identity(spec);
        self.cluster_ranges("pod_cidrs", &spec.pod_cidrs, 8..=18);
        self.cluster_ranges("service_cidrs", &spec.service_cidrs, 12..=24);
        let first_pool = self.ranges.len();
        let all_read = self.address_pools(spec);
        let pools = self.ranges.split_off(first_pool);
        let ingress = self.address("ingress_vip", &spec.ingress_vip);
        if let Some(vip) = ingress.filter(|_| all_read && !pools.is_empty()) {
            let inside = pools.iter().any(|pool| pool.span.contains(&IpAddr::from(vip)));
            self.require(inside, "ingress_vip", format!("{vip} must be inside one of lb_address_pools"));
        }
        self.ranges.extend(pools);
        self.address("control_plane_vip", &spec.control_plane_vip);

        let count = spec.control_plane_ips.len();
        self.require(
            count % 2 == 1,
            "control_plane_ips",
            format!("etcd needs an odd number of machines, and got {count}"),
        );
        self.addresses("control_plane_ips", &spec.control_plane_ips);
        self.addresses("lb_node_ips", &spec.lb_node_ips);
        self.balancer(spec);
        self.labels_and_taints("control_plane_", &spec.control_plane_labels, &spec.control_plane_taints);
        self.annotations("annotations", &spec.annotations);
        let has_login = spec.proxy.as_ref().is_some_and(|proxy| proxy.uri.contains('@'));
        self.require(!has_login, "proxy.uri", "Google accepts no user name or password in it");
    }

    fn identity(&mut self, spec: &ClusterSpec) {
        self.problems.extend(cluster_place(&spec.name, &spec.region));
        self.problems.extend(name("admin_cluster_location", &spec.admin_cluster_location));
        let admin = &spec.admin_cluster_name;
        self.require(
            DOTTED.is_match(admin),
            "admin_cluster_name",
            format!("`{admin}` is not the short name of a fleet membership"),
        );
        if let Some(version) = &spec.bare_metal_version {
            let usable = Release::parse(version).is_some_and(|release| release >= Release::OLDEST);
            self.require(
                usable,
                "bare_metal_version",
                format!("`{version}` is not a version from 1.13.1 on, such as 1.36.100-gke.144"),
            );
        }
        for email in &spec.admin_user_emails {
            let usable = !email.is_empty() && !email.contains(char::is_whitespace);
            self.require(usable, "admin_user_emails", format!("`{email}` is not one user's name"));
        }
    }

    fn add_range(&mut self, path: &str, entry: &str, span: RangeInclusive<IpAddr>) {
        let meets = |other: &&Range| other.span.start() <= span.end() && span.start() <= other.span.end();
        let clashes =
            self.ranges.iter().filter(meets).map(|other| format!("{path}: {entry} overlaps {}", other.label));
        self.problems.extend(clashes);
        self.ranges.push(Range { label: format!("{entry} of {path}"), span });
    }

    fn cluster_ranges(&mut self, path: &str, entries: &[String], prefixes: RangeInclusive<u8>) {
        self.require(!entries.is_empty(), path, "it needs a range");
        for entry in entries {
            let Ok(range) = entry.parse::<IpNet>() else {
                self.report(path, format!("`{entry}` is not a range such as 10.240.0.0/13"));
                continue;
            };
            self.require(
                range == range.trunc(),
                path,
                format!("{entry} does not start at its first address; write {}", range.trunc()),
            );
            if let IpNet::V4(range) = range {
                let sizes = format!("{entry} must be from /{} to /{}", prefixes.end(), prefixes.start());
                self.require(prefixes.contains(&range.prefix_len()), path, sizes);
                let private = range.network().is_private() && range.broadcast().is_private();
                self.require(
                    private,
                    path,
                    format!("{entry} must be inside 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16"),
                );
            }
            self.add_range(path, entry, range.network()..=range.broadcast());
        }
    }

    /// Says whether every entry could be read.
    fn address_pools(&mut self, spec: &ClusterSpec) -> bool {
        let (mut names, mut all_read) = (HashSet::new(), true);
        for (index, pool) in spec.lb_address_pools.iter().enumerate() {
            let path = format!("lb_address_pools[{index}]");
            self.require(
                !pool.name.is_empty() && names.insert(&pool.name),
                &path,
                "it needs a name of its own",
            );
            self.require(!pool.addresses.is_empty(), &path, "it needs addresses");
            for entry in &pool.addresses {
                match (span(entry), entry.parse::<IpAddr>()) {
                    (Some(span), _) => {
                        self.add_range(&path, entry, span);
                        continue;
                    }
                    (None, Ok(single)) => self.report(
                        &path,
                        format!("write the single address {entry} as {}", IpNet::from(single)),
                    ),
                    (None, Err(_)) => self.report(
                        &path,
                        format!("`{entry}` is not a range such as 10.0.0.16/28 or 10.0.0.1-10.0.0.9"),
                    ),
                }
                all_read = false;
            }
        }
        all_read
    }

    fn address(&mut self, path: &str, entry: &str) -> Option<Ipv4Addr> {
        let Ok(address) = entry.parse::<Ipv4Addr>() else {
            self.report(path, format!("`{entry}` is not an IPv4 address"));
            return None;
        };
        if let Some(other) = self.used_by.insert(address, path.to_owned()) {
            self.report(path, format!("{address} is used twice, also in {other}"));
        }
        let around = self.ranges.iter().filter(|range| range.span.contains(&IpAddr::from(address)));
        self.problems
            .extend(around.map(|range| format!("{path}: {address} must be outside {}", range.label)));
        Some(address)
    }

    fn addresses(&mut self, path: &str, entries: &[String]) {
        for entry in entries {
            self.address(path, entry);
        }
    }

    fn balancer(&mut self, spec: &ClusterSpec) {
        let (manual, bgp) = (spec.load_balancer == Balancer::Manual, spec.load_balancer == Balancer::Bgp);
        for (path, given, allowed, needed) in [
            ("lb_address_pools", !spec.lb_address_pools.is_empty(), !manual, !manual),
            ("lb_node_ips", !spec.lb_node_ips.is_empty(), !manual, false),
            ("bgp_asn", spec.bgp_asn.is_some(), bgp, bgp),
            ("bgp_peers", !spec.bgp_peers.is_empty(), bgp, bgp),
        ] {
            let kind = serde_json::json!(spec.load_balancer);
            self.require(allowed || !given, path, format!("it does not go with load_balancer = {kind}"));
            self.require(given || !needed, path, format!("it is needed with load_balancer = {kind}"));
        }
        for (index, peer) in spec.bgp_peers.iter().enumerate() {
            let path = format!("bgp_peers[{index}]");
            self.address(&path, &peer.ip_address);
            for node in &peer.control_plane_nodes {
                self.require(
                    spec.control_plane_ips.contains(node),
                    &path,
                    format!("{node} is not in control_plane_ips"),
                );
            }
        }
        for node in spec.control_plane_ips.iter().filter(|_| !spec.bgp_peers.is_empty()) {
            let mut served = spec.bgp_peers.iter().map(|peer| &peer.control_plane_nodes);
            let has_peer = served.any(|nodes| nodes.is_empty() || nodes.contains(node));
            self.require(has_peer, "bgp_peers", format!("the control plane machine {node} has no peer"));
        }
    }

    fn labels_and_taints(&mut self, prefix: &str, labels: &BTreeMap<String, String>, taints: &[String]) {
        let valid = |key: &str, value: &str| KEY.is_match(key) && VALUE.is_match(value);
        for (key, value) in labels {
            self.require(
                valid(key, value),
                &format!("{prefix}labels"),
                format!("`{key}: {value}` is not a Kubernetes label"),
            );
        }
        for entry in taints {
            let usable =
                spec::taint(entry).is_some_and(|taint| valid(text(&taint["key"]), text(&taint["value"])));
            let problem =
                format!("`{entry}` is not key=value:Effect, with NoSchedule, PreferNoSchedule or NoExecute");
            self.require(usable, &format!("{prefix}taints"), problem);
        }
    }

    fn annotations(&mut self, path: &str, annotations: &BTreeMap<String, String>) {
        for key in annotations.keys() {
            self.require(
                KEY.is_match(key),
                path,
                format!("`{key}` is not the key of a Kubernetes annotation"),
            );
            self.require(
                !key.starts_with("khost/"),
                path,
                format!("`{key}` is under khost/, which khost keeps for itself"),
            );
        }
    }
}

/// The addresses of `10.0.0.0/28` or `10.0.0.1-10.0.0.9`.
fn span(entry: &str) -> Option<RangeInclusive<IpAddr>> {
    let Some((first, last)) = entry.split_once('-') else {
        return entry.parse::<IpNet>().ok().map(|range| range.network()..=range.broadcast());
    };
    let (first, last): (IpAddr, IpAddr) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (first <= last && first.is_ipv4() == last.is_ipv4()).then_some(first..=last)
}
