//! A machine config: what a node refuses, and what it reads from one that it takes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use data_encoding::BASE64;
use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::factory::Image;
use crate::cluster::talos::{Identity, Object, Ranges, Version, parse_yaml};

const TOP_KEYS: &str = "version debug persist machine cluster";
const MACHINE_KEYS: &str = "type token ca acceptedCAs certSANs controlPlane kubelet pods network disks install \
    files env time sysctls sysfs registries systemDiskEncryption features udev logging kernel seccompProfiles \
    baseRuntimeSpecOverrides nodeLabels nodeAnnotations nodeTaints";
const CLUSTER_KEYS: &str = "id secret controlPlane clusterName network token aescbcEncryptionSecret \
    secretboxEncryptionSecret ca acceptedCAs aggregatorCA serviceAccount apiServer controllerManager proxy \
    scheduler discovery etcd coreDNS externalCloudProvider extraManifests extraManifestHeaders inlineManifests \
    adminKubeconfig allowSchedulingOnMasters allowSchedulingOnControlPlanes";
/// The keys under `machine` that only a boot reads.
const READ_AT_BOOT: [&str; 8] =
    ["type", "token", "ca", "disks", "files", "env", "udev", "systemDiskEncryption"];

#[derive(Serialize, Deserialize)]
pub struct Config {
    pub text: String,
    pub machine: Value,
    pub cluster: Value,
    hostname: Option<String>,
}

fn require(holds: bool, problem: impl Into<String>) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| problem.into())
}

fn check_keys(section: &Value, known: &str, path: &str) -> Result<(), String> {
    let unknown = section.entries().find(|(key, _)| !known.split_whitespace().any(|it| it == *key));
    unknown.map_or(Ok(()), |(key, _)| Err(format!("unknown keys found during decoding: {path}{key}")))
}

/// A `crt` and `key` pair. A worker's has no key.
fn identity(pair: &Value) -> Option<Identity> {
    let pem = |name: &str| String::from_utf8(BASE64.decode(pair[name].text().as_bytes()).ok()?).ok();
    let certificate = pem("crt").filter(|it| it.contains("BEGIN CERTIFICATE"))?;
    Some(Identity { certificate, key: pem("key")?.replace("ED25519 PRIVATE KEY", "PRIVATE KEY") })
}

impl Config {
    /// Reads a config as a node with this image does.
    pub fn parse(bytes: &[u8], image: &Image) -> Result<Self, String> {
        let text = String::from_utf8(bytes.into()).map_err(|error| error.to_string())?;
        let (mut main, others): (Vec<Value>, _) =
            parse_yaml(&text)?.into_iter().partition(|it| it["kind"].is_null());
        require(
            main.len() == 1 && main[0]["version"] == "v1alpha1",
            "exactly one v1alpha1 document is required",
        )?;
        let mut main = main.remove(0);
        check_keys(&main, TOP_KEYS, "")?;
        let distinct: BTreeSet<_> = others.iter().map(|it| (it["kind"].text(), it["name"].text())).collect();
        require(distinct.len() == others.len(), "duplicate document")?;

        let (machine, cluster) = (main["machine"].take(), main["cluster"].take());
        let named = others.iter().find(|it| it["kind"] == "HostnameConfig");
        let old_style = machine["network"]["hostname"].as_str();
        require(named.is_none() || image.minor() >= 12, "\"HostnameConfig\" \"v1alpha1\": not registered")?;
        require(named.is_none() || old_style.is_none(), "static hostname is already set in v1alpha1 config")?;
        let hostname = old_style.or(named.and_then(|it| it["hostname"].as_str())).map(String::from);
        let config = Self { text, machine, cluster, hostname };
        config.check(image).map(|()| config)
    }

    fn check(&self, image: &Image) -> Result<(), String> {
        check_keys(&self.machine, MACHINE_KEYS, "machine.")?;
        check_keys(&self.cluster, CLUSTER_KEYS, "cluster.")?;
        require(self.is_control_plane() || self.machine["type"] == "worker", "unknown machine type")?;
        require(
            self.cluster["controlPlane"]["endpoint"].text().starts_with("https://"),
            "cluster controlplane endpoint is required",
        )?;
        for (path, authority) in
            [("machine.ca", self.os_authority()), ("cluster.ca", self.kubernetes_authority())]
        {
            let has_key = !authority.ok_or(format!("issuing CA is required (.{path})"))?.key.is_empty();
            require(has_key || !self.is_control_plane(), format!("issuing CA key is required (.{path})"))?;
            require(
                !has_key || self.is_control_plane(),
                format!("a worker may not have a CA key (.{path})"),
            )?;
        }
        let has_vip = self.machine["network"]["interfaces"].items().iter().any(|it| !it["vip"].is_null());
        require(
            !has_vip || self.is_control_plane(),
            "virtual (shared) IP is not allowed on non-controlplane nodes",
        )?;
        self.ranges().ok_or("invalid pod or service subnet")?;

        let api_server = self.is_control_plane().then(|| self.api_server_version());
        for version in [self.kubelet_version()].into_iter().chain(api_server) {
            let Version { tag, minor } = version.ok_or("a Kubernetes image has no version tag")?;
            // Each release supports six minor versions. Only later ones check.
            let is_supported = (image.minor() + 18..=image.minor() + 23).contains(&minor);
            let problem =
                format!("version of Kubernetes {tag} is not compatible with Talos {}", image.version);
            require(is_supported || image.minor() < 11, problem)?;
        }
        Ok(())
    }

    pub fn is_control_plane(&self) -> bool {
        self.machine["type"] == "controlplane"
    }

    pub fn hostname(&self) -> Option<&str> {
        self.hostname.as_deref()
    }

    pub fn os_authority(&self) -> Option<Identity> {
        identity(&self.machine["ca"])
    }

    pub fn kubernetes_authority(&self) -> Option<Identity> {
        identity(&self.cluster["ca"])
    }

    pub fn kubelet_version(&self) -> Option<Version> {
        Version::parse(self.machine["kubelet"]["image"].text().rsplit_once(':')?.1)
    }

    pub fn api_server_version(&self) -> Option<Version> {
        Version::parse(self.cluster["apiServer"]["image"].text().rsplit_once(':')?.1)
    }

    pub fn ranges(&self) -> Option<Ranges> {
        let first =
            |key: &str, usual| self.cluster["network"][key][0].as_str().unwrap_or(usual).parse::<Ipv4Net>();
        let mask = &self.cluster["controllerManager"]["extraArgs"]["node-cidr-mask-size-ipv4"];
        Some(Ranges {
            pods: first("podSubnets", "10.244.0.0/16").ok()?,
            services: first("serviceSubnets", "10.96.0.0/12").ok()?,
            node_prefix: mask.as_str().unwrap_or("24").parse().ok().filter(|it| *it <= 32)?,
        })
    }

    pub fn needs_reboot_for(&self, next: &Self) -> bool {
        READ_AT_BOOT.iter().any(|key| self.machine[key] != next.machine[key])
    }
}

/// The first of the addresses that a list of subnets admits. An empty list admits all.
pub fn choose(addresses: &[IpAddr], subnets: &Value) -> Option<IpAddr> {
    let subnets: Vec<IpNet> = subnets.items().iter().filter_map(|it| it.text().parse().ok()).collect();
    addresses
        .iter()
        .copied()
        .find(|it| subnets.is_empty() || subnets.iter().any(|subnet| subnet.contains(it)))
}
