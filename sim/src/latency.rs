//! How long things take. The realistic figures are assumptions, not measurements.

use std::str::FromStr;
use std::time::Duration;

macro_rules! delays {
    ($($variant:ident $name:literal $millis:literal $doc:literal,)*) => {
        /// One named step that takes time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Delay { $(#[doc = $doc] $variant,)* }

        impl Delay {
            pub const ALL: &[Delay] = &[$(Delay::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Delay::$variant => $name,)* }
            }

            /// Its length in the unscaled `realistic` profile.
            pub fn realistic(self) -> Duration {
                Duration::from_millis(match self { $(Delay::$variant => $millis,)* })
            }
        }
    };
}

delays! {
    ApiRoundTrip "api_round_trip" 150 "One request to the Hetzner API or to Google",
    SshRoundTrip "ssh_round_trip" 30 "One SSH operation",
    KubeRoundTrip "kube_round_trip" 30 "One request to a Kubernetes or Talos API",
    WebRoundTrip "web_round_trip" 100 "One request to a web host",
    CreateServer "create_server" 10_000 "The action that creates or rebuilds a server",
    PowerOn "power_on" 3_000 "The action that starts or resets a server",
    PowerOff "power_off" 3_000 "From a stop or shutdown request until the server is off",
    Attach "attach" 3_000 "Attaching or detaching a network, volume or address",
    CreateLoadBalancer "create_load_balancer" 5_000 "The action that creates a load balancer",
    Delete "delete" 5_000 "The action that deletes a server or load balancer",
    Snapshot "snapshot" 60_000 "The action that makes a snapshot",
    Action "action" 1_000 "Any other Hetzner action",
    Boot "boot" 15_000 "From power on until sshd answers",
    CloudInit "cloud_init" 8_000 "From sshd answering until cloud-init is done",
    Packages "packages" 10_000 "Installing packages",
    Download "download" 3_000 "Downloading a k3s binary or image archive",
    Install "install" 2_000 "Running the k3s installer",
    TalosInstall "talos_install" 30_000 "From an upgrade request until the Talos node reboots",
    ServerStart "server_start" 12_000 "From starting a k3s server until its API answers",
    EtcdJoin "etcd_join" 8_000 "A further server joining etcd",
    AgentJoin "agent_join" 6_000 "From starting an agent until its node registers",
    NodeReady "node_ready" 3_000 "From a node registering until it is Ready",
    NodeLost "node_lost" 40_000 "From a kubelet falling silent until its node is NotReady",
    HelmJob "helm_job" 10_000 "A HelmChart's install job",
    PodStart "pod_start" 6_000 "From scheduling a pod until it is ready",
    EnableServices "enable_services" 30_000 "Enabling Google services",
    ServiceSpread "service_spread" 20_000 "From enabling a Google service until it answers",
    OnPremCluster "on_prem_cluster" 900_000 "Creating, updating or deleting an Anthos cluster",
    OnPremPool "on_prem_pool" 300_000 "Creating, updating or deleting an Anthos node pool",
    PodStop "pod_stop" 2_000 "From evicting a pod until it is gone",
}

/// A latency profile: `none`, `realistic` or `realistic:SCALE`, then any `,name=duration` overrides.
/// The scale applies to the overrides too, so `realistic:0.1,create_server=300s` waits 30 s.
#[derive(Clone, Debug, PartialEq)]
pub struct Latency {
    realistic: bool,
    scale: f64,
    overrides: Vec<(Delay, Duration)>,
}

impl Default for Latency {
    fn default() -> Self {
        Self { realistic: false, scale: 1.0, overrides: Vec::new() }
    }
}

impl Latency {
    /// How long `delay` takes by the wall clock.
    pub fn of(&self, delay: Delay) -> Duration {
        let usual = if self.realistic { delay.realistic() } else { Duration::ZERO };
        let given = self.overrides.iter().rfind(|(overridden, _)| *overridden == delay);
        given.map_or(usual, |(_, length)| *length).mul_f64(self.scale)
    }

    /// Wall-clock seconds per simulated second.
    pub fn scale(&self) -> f64 {
        self.scale
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LatencyError {
    #[error("unknown latency profile `{0}`; use none, realistic or realistic:SCALE, such as realistic:0.1")]
    Profile(String),
    #[error("the latency scale `{0}` is not a number from 0.0001 to 1000")]
    Scale(String),
    #[error("`{0}` is not NAME=DURATION with one of these names: {names}", names = delay_names())]
    Delay(String),
    #[error(transparent)]
    Duration(#[from] DurationError),
}

fn delay_names() -> String {
    Delay::ALL.iter().map(|delay| delay.name()).collect::<Vec<_>>().join(", ")
}

impl FromStr for Latency {
    type Err = LatencyError;

    fn from_str(text: &str) -> Result<Self, LatencyError> {
        let mut parts = text.split(',').map(str::trim);
        let profile = parts.next().unwrap_or_default();
        let (name, scale) = profile.split_once(':').unwrap_or((profile, "1"));
        let realistic = match name {
            "none" => false,
            "realistic" => true,
            _ => return Err(LatencyError::Profile(profile.into())),
        };
        let in_range = scale.parse().ok().filter(|scale| (0.0001..=1000.0).contains(scale));
        let scale = in_range.ok_or_else(|| LatencyError::Scale(scale.into()))?;
        Ok(Self { realistic, scale, overrides: parts.map(parse_override).collect::<Result<_, _>>()? })
    }
}

fn parse_override(text: &str) -> Result<(Delay, Duration), LatencyError> {
    let unknown = || LatencyError::Delay(text.into());
    let (name, length) = text.split_once('=').ok_or_else(unknown)?;
    let delay = Delay::ALL.iter().find(|delay| delay.name() == name).ok_or_else(unknown)?;
    Ok((*delay, parse_duration(length)?))
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a duration of at most 24h, such as 250ms, 30s or 5m")]
pub struct DurationError(String);

pub(crate) fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let signed = text.parse::<jiff::SignedDuration>().ok();
    let length = signed.and_then(|signed| Duration::try_from(signed).ok());
    length.filter(|length| length.as_secs() <= 86_400).ok_or_else(|| DurationError(text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scale_applies_to_the_table_and_to_overrides() {
        let latency: Latency = "realistic:0.5, create_server=5m".parse().unwrap();
        assert_eq!(latency.of(Delay::Boot), Delay::Boot.realistic() / 2);
        assert_eq!(latency.of(Delay::CreateServer), Duration::from_secs(150));
        assert_eq!("none,boot=1s".parse::<Latency>().unwrap().of(Delay::Attach), Duration::ZERO);
    }

    #[test]
    fn the_manual_states_every_delay() {
        let manual = include_str!("../../docs/simulator.md");
        for delay in Delay::ALL {
            let row = format!("| `{}` | {} |", delay.name(), delay.realistic().as_millis());
            assert!(manual.contains(&row), "docs/simulator.md lacks {row}");
        }
    }

    #[test]
    fn a_bad_profile_names_the_bad_part() {
        for (text, named) in [
            ("fast", "`fast`"),
            ("realistic:-1", "`-1`"),
            ("realistic:NaN", "`NaN`"),
            ("none,bot=1s", "boot"),
            ("none,boot=-3s", "`-3s`"),
        ] {
            let error = text.parse::<Latency>().unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
