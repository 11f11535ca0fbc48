//! A VM as scripts declare it, and what of that only a new VM can change.

use khost_host::{Result, Seconds, Value, sha256_hex};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::objects::{self, MADE_WITH};
use super::session::{Labels, default_namespace, default_timeout};
use crate::cloudinit::{self, CloudConfig};
use crate::common::{OnChange, yes};
use crate::kube::text;

const LONGEST_NAME: usize = 63;

#[derive(Deserialize, JsonSchema)]
pub struct VmSpec {
    /// The name of the VM, and its host name.
    pub name: String,
    /// The namespace of the VM, its disk and its Secret.
    #[serde(default = "default_namespace")]
    pub namespace: String,
    /// A VirtualMachineImage as `[namespace/]name`, by its own name or its display name.
    pub image: String,
    /// A VM network as `[namespace/]name`.
    pub network: String,
    /// The number of cores. A change takes effect at the next restart.
    #[serde(default = "default_cpus")]
    pub cpus: u32,
    /// The memory in GiB. A change takes effect at the next restart.
    #[serde(default = "default_memory")]
    pub memory_gb: u32,
    /// The size of the boot disk in GiB. It can grow in place.
    #[serde(default = "default_disk")]
    pub disk_gb: u32,
    /// The name of the boot disk's claim. Unset: `NAME-disk`.
    pub disk_name: Option<String>,
    /// The disk's storage class. Unset: the image's, which only an image with the CDI backend can depart from.
    pub storage_class: Option<String>,
    /// A container image to attach as the second disk of a new VM.
    pub container_disk: Option<String>,
    /// `amd64` or `arm64`. Unset: that of the Harvester hosts.
    pub arch: Option<String>,
    /// The operating system that Harvester shows.
    #[serde(default = "default_os")]
    pub os: String,
    /// Whether it boots by UEFI rather than BIOS.
    #[serde(default = "yes")]
    pub uefi: bool,
    /// What `render_cloudinit` takes. khost adds its login user and a host key. The VM can read it for life.
    pub cloud_config: Option<CloudConfig>,
    /// A cloud-init network-config document. Unset: DHCP.
    pub network_data: Option<String>,
    /// Public keys for the image's default user and for khost's, when the VM is made.
    #[serde(default)]
    pub ssh_keys: Vec<String>,
    /// Labels, by which load balancers choose it. VMs with the same labels prefer different hosts.
    #[serde(default)]
    pub labels: Labels,
    /// Whether to refuse to delete it, until a run sets this to false.
    #[serde(default)]
    pub protect: bool,
    /// What to do when it differs in what only a new VM can change.
    #[serde(default)]
    pub on_change: OnChange,
    /// Whether a disk that an earlier VM of this name left behind may be deleted, after asking.
    #[serde(default)]
    pub replace_left_disk: bool,
    /// How long to wait for its address.
    #[serde(default = "default_timeout")]
    pub timeout: Seconds,
}

fn default_cpus() -> u32 {
    2
}

fn default_memory() -> u32 {
    4
}

fn default_disk() -> u32 {
    40
}

fn default_os() -> String {
    "linux".into()
}

pub fn is_name(name: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    name.len() <= LONGEST_NAME
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|character| is_plain(character) || character == '-')
}

pub fn name_problem(name: &str) -> Option<String> {
    (!is_name(name)).then(|| {
        format!("\"{name}\" is not a name of up to {LONGEST_NAME} lower-case letters, digits and \"-\"")
    })
}

impl VmSpec {
    pub fn disk_name(&self) -> String {
        self.disk_name.clone().unwrap_or_else(|| format!("{}-disk", self.name))
    }

    /// The namespace and name of an image or network.
    pub fn locate<'a>(&'a self, reference: &'a str) -> (&'a str, &'a str) {
        reference.split_once('/').unwrap_or((&self.namespace, reference))
    }

    pub fn full_name(&self, reference: &str) -> String {
        let (namespace, name) = self.locate(reference);
        format!("{namespace}/{name}")
    }

    pub fn cloud_keys(&self) -> Result<Value> {
        self.cloud_config.clone().map_or(Ok(json!({})), cloudinit::to_keys)
    }

    /// Without what editors add to it.
    pub fn network_data(&self) -> String {
        self.network_data.as_deref().unwrap_or_default().trim_start_matches('\u{feff}').replace("\r\n", "\n")
    }

    /// What is wrong with it, whatever the cluster holds.
    pub fn problems(&self) -> Vec<String> {
        let mut problems: Vec<String> =
            [&self.name, &self.namespace].into_iter().filter_map(|it| name_problem(it)).collect();
        if [self.cpus, self.memory_gb, self.disk_gb].contains(&0) {
            problems.push("a VM needs at least one core, and one GiB each of memory and disk".into());
        }
        match self.cloud_keys() {
            Ok(keys) if keys.get("ssh_keys").is_some() => {
                problems.push("cloud_config: `ssh_keys` sets the host keys, which khost manages".into());
            }
            outcome => problems.extend(outcome.err().map(|error| error.message)),
        }
        problems
    }

    /// What the first boot fixes for good.
    pub fn made_with(&self) -> Result<Value> {
        let digest = |text: String| sha256_hex(text)[..32].to_owned();
        let mut keys = self.cloud_keys()?;
        keys.sort_all_objects();
        Ok(json!({
            "image": self.full_name(&self.image), "network": self.full_name(&self.network), "disk name": self.disk_name(),
            "storage class": self.storage_class, "architecture": self.arch, "firmware": self.uefi, "labels": self.labels,
            "user data": digest(keys.to_string()), "network data": digest(self.network_data()),
        }))
    }

    /// Why only a new VM can be as declared.
    pub fn outdated(&self, live: &Value) -> Result<Option<String>> {
        let before: Value =
            serde_json::from_str(text(&live["metadata"]["annotations"][MADE_WITH])).unwrap_or_default();
        let now = self.made_with()?;
        let fields = now.as_object().into_iter().flatten();
        let mut changed: Vec<&str> =
            fields.filter(|(key, value)| before[key] != **value).map(|(key, _)| &**key).collect();
        if objects::disk_gb(live).is_some_and(|size| size > self.disk_gb) {
            changed.push("disk, which cannot shrink");
        }
        Ok((!changed.is_empty()).then(|| format!("a change of {}", changed.join(", "))))
    }
}
