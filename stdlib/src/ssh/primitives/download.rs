//! Files that a host fetches for itself.

use std::sync::Arc;
use std::time::Duration;

use khost_host::{Call, Error, Primitive, Registry, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::install::{Destination, TRANSFER_TIMEOUT, checksum, inspect_file};
use super::{AsRoot, Changed};
use crate::ssh::remote::{Job, Output};
use crate::ssh::{Remote, Ssh};
use crate::util::file_mode::FileMode;

/// Reads the URL, which may hold a credential, from its input, and gives up on a transfer that stalls.
const CURL: &str = "curl -fsSL -g --connect-timeout 20 --speed-limit 100 --speed-time 60 -K -";
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const COMMAND_NOT_FOUND: u32 = 127;

pub(super) fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.add(
        Primitive::write("ssh_download", "Has a host download a file with curl, unless it has it already.")
            .positional(&["host", "url", "path"])
            .example(r#"ssh_download("root@192.0.2.10", "https://get.k3s.io", "/root/install.sh")"#)
            .runs_with(ssh, download),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Download {
    #[serde(flatten)]
    on: AsRoot,
    /// An HTTP or HTTPS address.
    url: String,
    /// Where the file goes. Missing folders are made.
    path: String,
    /// The checksum that it must have. Without it, the host downloads it on every run to compare.
    sha256: Option<String>,
    /// Permissions in quotes, as in "0755". Without it, a new file gets "0600" and an old one keeps its own.
    mode: Option<FileMode>,
    /// How often to try.
    #[serde(default = "usual_attempts")]
    #[schemars(range(min = 1, max = 100))]
    attempts: u32,
}

fn usual_attempts() -> u32 {
    6
}

async fn download(ssh: Arc<Ssh>, call: Call, input: Download) -> Result<Changed> {
    let (remote, path) = (&input.on.remote(&ssh, &call)?, &input.path);
    let url = Url::parse(&input.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url =
        url.ok_or_else(|| Error::invalid("url: it is not an address that starts with http:// or https://"))?;
    let transfer = Transfer { remote, url, attempts: input.attempts };
    let sha256 = checksum(input.sha256.as_deref())?;
    let file = Destination {
        remote,
        path,
        mode: input.mode,
        owner: None,
        found: inspect_file(remote, path, false).await?,
    };

    let is_current = match &sha256 {
        Some(sha256) => file.holds(sha256),
        None => file.found.is_some() && file.holds(&transfer.checksum().await?),
    };
    if is_current {
        return Ok(Changed { changed: file.correct_attributes().await? });
    }
    if let Some(permit) = file.permit().await? {
        let fill = format!(
            r#"{CURL} -o "$draft";
            if [ -n "$expected" ]; then
                sum=$(sha256sum <"$draft"); sum=${{sum%% *}};
                if [ "$sum" != "$expected" ]; then echo "the checksum is $sum, not $expected" >&2; exit 1; fi;
            fi;
            sync "$draft";"#
        );
        transfer.run(file.replacement(permit, &fill, &sha256.unwrap_or_default())?).await?;
    }
    Ok(Changed { changed: true })
}

struct Transfer<'a> {
    remote: &'a Remote,
    url: Url,
    attempts: u32,
}

impl Transfer<'_> {
    /// Of what the address serves now, with nothing written.
    async fn checksum(&self) -> Result<String> {
        // A pipeline has the status of its last command, so curl's comes out beside the checksum.
        let script = format!(
            r#"exec 3>&1; result=$({{ {{ {CURL} || echo "failed $?" >&4; }} | sha256sum >&3; }} 4>&1);
            case $result in failed*) exit "${{result#failed }}";; esac"#
        );
        let output = self.run(Job::read("compare the file", &script, &[]).timeout(TRANSFER_TIMEOUT)).await?;
        Ok(output.text().chars().take(64).collect())
    }

    async fn run(&self, job: Job) -> Result<Output> {
        let escaped = self.url.as_str().replace('\\', r"\\").replace('"', "\\\"");
        let job = job.input(format!("url = \"{escaped}\"\n"));
        let shown = self.url.origin().ascii_serialization() + self.url.path();
        let (mut attempt, mut pause) = (1, FIRST_PAUSE);
        loop {
            let output = self.remote.watch(&job, &mut ()).await?;
            let Err(error) = self.remote.check(&job, &output) else { return Ok(output) };
            let error = error.context(format!("downloading {shown}"));
            let complaint = String::from_utf8_lossy(&output.stderr);
            if output.status == COMMAND_NOT_FOUND {
                return Err(error.remedy("install curl first, with ssh_packages"));
            }
            if ["error: 401", "error: 404", "error: 410"].iter().any(|answer| complaint.contains(answer)) {
                return Err(error.remedy("check the address"));
            }
            if attempt >= self.attempts {
                return Err(
                    error.remedy(format!("it was tried {attempt} times; check that the host can reach it"))
                );
            }
            self.remote.call.status(format!("trying {shown} again: {}", complaint.trim()));
            tokio::time::sleep(pause).await;
            (attempt, pause) = (attempt + 1, LONGEST_PAUSE.min(pause * 2));
        }
    }
}
