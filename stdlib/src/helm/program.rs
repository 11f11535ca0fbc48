//! The helm program.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use khost_host::{Env, Error, Result, Seconds};
use tokio::process::Command;

use crate::process;

/// The first with `--labels`.
const OLDEST: [u32; 2] = [3, 13];
const REMEDY: &str = "install helm 3.13 or newer (https://helm.sh), or name it in KHOST_HELM";
/// helm's own timeout does not cover fetching the chart.
const DOWNLOAD: Duration = Duration::from_secs(300);
/// How Go, the API server and chart repositories word trouble that may pass. helm's exit status is always 1.
const PASSING: [&str; 14] = [
    "cluster unreachable",
    "connection refused",
    "connection reset",
    "connection lost",
    ": eof",
    "i/o timeout",
    "handshake timeout",
    "etcdserver:",
    "an error on the server",
    "unable to handle the request",
    "too many requests",
    "bad gateway",
    "service unavailable",
    "gateway timeout",
];

pub struct Helm {
    program: String,
    command: Command,
}

impl Helm {
    /// `KHOST_HELM` is a program, or a JSON list of one and its first arguments.
    pub fn find(env: &Env) -> Result<Self> {
        let named = env.get("KHOST_HELM").unwrap_or("helm");
        let words: Vec<String> = serde_json::from_str(named).unwrap_or_else(|_| vec![named.to_owned()]);
        let (program, first) =
            words.split_first().ok_or_else(|| Error::invalid("KHOST_HELM is an empty list"))?;
        let mut command = Command::new(env.path(program));
        // These would send helm to another cluster than the one that it is given.
        let harmless = env.iter().filter(|(name, _)| !name.starts_with("HELM_KUBE"));
        command.args(first).env_clear().envs(harmless).env("HELM_DRIVER", "secret").kill_on_drop(true);
        if let Some(proxy) = env.get("KHOST_PROXY") {
            let proxy = proxy.replacen("socks5h://", "socks5://", 1);
            command.envs([("HTTPS_PROXY", &proxy), ("HTTP_PROXY", &proxy)]);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(Self { program: program.clone(), command })
    }

    pub async fn version(self) -> Result<String> {
        let arguments = ["version".to_owned(), "--template={{.Version}}".to_owned()];
        let version = self.run(&arguments, "", Seconds::of::<30>()).await?.trim().to_owned();
        let numbers =
            version.trim_start_matches('v').split('.').map_while(|number| number.parse::<u32>().ok());
        if numbers.lt(OLDEST) {
            return Err(Error::invalid(format!("helm `{version}` is too old")).remedy(REMEDY));
        }
        Ok(version)
    }

    /// Gives what it printed.
    pub async fn run(mut self, arguments: &[String], input: &str, timeout: Seconds) -> Result<String> {
        let program = self.program;
        let cannot_run = |cause: std::io::Error| {
            let why = if cause.kind() == ErrorKind::NotFound {
                "it is not installed".to_owned()
            } else {
                cause.to_string()
            };
            Error::invalid(format!("cannot run {program}: {why}")).remedy(REMEDY)
        };
        let mut child = self.command.args(arguments).spawn().map_err(cannot_run)?;
        let limit = Seconds(timeout.0 + DOWNLOAD);
        let ended = tokio::time::timeout(limit.0, process::finish(&mut child, input))
            .await
            .map_err(|_| Error::timeout(format!("gave up after {limit} waiting for {program}")))?
            .map_err(|cause| Error::failed(format!("helm failed: {cause}")))?;
        if ended.status != 0 {
            let message = format!("helm failed: {}", ended.stderr.trim());
            let words = message.to_lowercase();
            let may_pass = PASSING.iter().any(|sign| words.contains(sign));
            return Err(if may_pass { Error::unreachable(message) } else { Error::failed(message) });
        }
        Ok(ended.stdout)
    }
}
