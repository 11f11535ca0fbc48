//! The distribution's packages.

use std::sync::Arc;

use khost_host::{Action, Call, Change, Error, Primitive, Registry, Result, Seconds};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{AsRoot, Changed, update};
use crate::ssh::Ssh;
use crate::ssh::remote::Job;

const MISSING: &str = r#"
    if command -v apt-get >/dev/null; then
        for name in "$@"; do
            case $(dpkg-query -W -f "\${Status}" "$name" 2>/dev/null) in
                *"ok installed"*) ;; *) echo "$name";;
            esac;
        done;
    elif command -v rpm >/dev/null; then
        for name in "$@"; do rpm -q --whatprovides "$name" >/dev/null || echo "$name"; done;
    else echo "it has neither apt-get nor rpm" >&2; exit 1;
    fi"#;

/// A new machine's automatic updates hold apt's locks. Stale lists may do, so only the install must succeed.
/// Ubuntu's needrestart is held back, or it could restart a service on all servers at once.
const INSTALL: &str = r#"
    if command -v apt-get >/dev/null; then
        export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1;
        for pause in 2 10 0; do if apt-get -q update; then break; fi; sleep $pause; done;
        apt-get -q -y -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold install "$@";
    elif command -v dnf >/dev/null; then dnf -y install "$@";
    elif command -v zypper >/dev/null; then zypper --non-interactive install "$@";
    else yum -y install "$@";
    fi"#;

pub(super) fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.add(
        Primitive::write(
            "ssh_packages",
            "Installs the packages that a host lacks, with apt, dnf, yum or zypper.",
        )
        .positional(&["host", "names"])
        .example(r#"ssh_packages("root@192.0.2.10", ["open-iscsi", "nfs-common"])"#)
        .runs_with(ssh, packages),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Packages {
    #[serde(flatten)]
    on: AsRoot,
    /// The packages, by name and without versions.
    names: Vec<String>,
    /// How long the installation may take.
    #[serde(default = "Seconds::of::<1800>")]
    timeout: Seconds,
}

async fn packages(ssh: Arc<Ssh>, call: Call, input: Packages) -> Result<Changed> {
    let remote = input.on.remote(&ssh, &call)?;
    let names: Vec<&str> = input.names.iter().map(|name| name.trim()).collect();
    // apt-get removes a package whose name is followed by a dash.
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !name.ends_with('-')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._:".contains(c))
    };
    let wrong = names.iter().filter(|name| !is_name(name));
    Error::unless_empty(
        "names",
        &Vec::from_iter(wrong.map(|name| format!("`{name}` is not a package's name"))),
    )?;
    if names.is_empty() {
        return Ok(Changed { changed: false });
    }

    let report = remote.run(Job::read("look for packages", MISSING, &names)).await?;
    let missing: Vec<&str> = report.lines().collect();
    let mut permit = None;
    for name in &missing {
        permit = call.permit(Change { action: Action::Create, ..update(&remote, "package", name) }).await?;
    }
    if let Some(permit) = permit {
        let doing = format!("install {}", missing.join(", "));
        remote.run(Job::write(permit, doing, INSTALL, &missing).timeout(input.timeout)).await?;
    }
    Ok(Changed { changed: !missing.is_empty() })
}
