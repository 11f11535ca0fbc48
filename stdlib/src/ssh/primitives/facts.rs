//! What a host is, and its addresses.

use std::net::IpAddr;
use std::sync::Arc;

use khost_host::{Call, Error, Primitive, Progress, Registry, Result, Seconds};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::AsRoot;
use crate::ssh::remote::Job;
use crate::ssh::{Host, Remote, Ssh};

pub(super) fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.add(
        Primitive::read("ssh_facts", "Describes a Linux host, and proves that the login can become root.")
            .positional(&["host"])
            .example(r#"print(ssh_facts("root@192.0.2.10").arch)"#)
            .runs_with(ssh, facts),
    );
    registry.add(
        Primitive::read("ssh_wait_interface", "Waits until a host has an address, and names its interface.")
            .positional(&["host", "address"])
            .example(r#"print(ssh_wait_interface("root@192.0.2.10", "192.0.2.10"))"#)
            .runs_with(ssh, wait_interface),
    );
    registry.add(
        Primitive::read("ssh_resolve", "Says where ~/.ssh/config sends a host, without connecting.")
            .positional(&["host"])
            .example(r#"print(ssh_resolve("root@192.0.2.10:2222").port)"#)
            .runs_with(ssh, |ssh, call, Resolve { host }| async move {
                let target = ssh.remote(&call, &host)?.target().clone();
                Ok(Resolved { address: target.host, user: target.user, port: target.port })
            }),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Resolve {
    /// `[user@]address[:port]`, an alias from ~/.ssh/config, a host map, or a server.
    host: Host,
}

#[derive(Serialize, JsonSchema)]
struct Resolved {
    /// The name or address that is dialled.
    address: String,
    /// The login name.
    user: String,
    /// The port of sshd.
    port: u16,
}

#[derive(Serialize, JsonSchema)]
struct Facts {
    /// Its own name.
    hostname: String,
    /// "amd64", "arm64" or "arm", or else what `uname -m` says.
    arch: String,
    /// The distribution, as in "ubuntu".
    os: String,
    /// Its version, as in "24.04".
    os_version: String,
    /// Stays the same until the system is installed again.
    machine_id: String,
    /// Changes at each boot.
    boot_id: String,
    /// Whether systemd runs it.
    systemd: bool,
    /// The address that its default route sends from.
    default_address: Option<String>,
    /// The interface of that route.
    default_interface: Option<String>,
    /// Every interface but loopback.
    interfaces: Vec<Interface>,
}

#[derive(Serialize, JsonSchema)]
struct Interface {
    /// Its name.
    name: String,
    /// Its hardware address, if it has one.
    mac: Option<String>,
    /// Its addresses, without link-local ones.
    addresses: Vec<IpAddr>,
}

/// An entry of `ip -j address`.
#[derive(Deserialize)]
struct Device {
    ifname: String,
    address: Option<String>,
    #[serde(default)]
    addr_info: Vec<Assigned>,
}

#[derive(Deserialize)]
struct Assigned {
    local: Option<IpAddr>,
    scope: Option<String>,
}

/// An entry of `ip -j route`.
#[derive(Deserialize)]
struct Route {
    dst: String,
    dev: Option<String>,
    prefsrc: Option<IpAddr>,
    #[serde(default)]
    metric: u64,
}

fn entries<T: DeserializeOwned>(remote: &Remote, json: &str) -> Result<Vec<T>> {
    serde_json::from_str(if json.trim().is_empty() { "[]" } else { json }).map_err(|cause| {
        Error::failed(format!("cannot understand what ip says on {}: {cause}", remote.name()))
    })
}

fn interfaces(remote: &Remote, json: &str) -> Result<Vec<Interface>> {
    let devices = entries::<Device>(remote, json)?.into_iter().filter(|device| device.ifname != "lo");
    let interface = |Device { ifname, address, addr_info }| {
        let routable = addr_info.into_iter().filter(|assigned| assigned.scope.as_deref() != Some("link"));
        Interface { name: ifname, mac: address, addresses: routable.filter_map(|it| it.local).collect() }
    };
    Ok(devices.map(interface).collect())
}

async fn facts(ssh: Arc<Ssh>, call: Call, on: AsRoot) -> Result<Facts> {
    let remote = on.remote(&ssh, &call)?;
    let script = r#"
        uname -n; echo @@; uname -m; echo @@;
        for file in /etc/os-release /etc/machine-id /proc/sys/kernel/random/boot_id; do
            if [ -e $file ]; then cat $file; fi; echo @@;
        done;
        if [ -d /run/systemd/system ]; then echo yes; fi; echo @@;
        ip -j address; echo @@; ip -j route; echo @@; ip -j -6 route 2>/dev/null || true"#;
    let report = remote.run(Job::read("gather facts", script, &[])).await?;
    let sections: Vec<&str> = report.split("@@\n").map(str::trim).collect();
    let [hostname, machine, release, machine_id, boot_id, systemd, devices, routes, routes6] = sections[..]
    else {
        return Err(Error::failed(format!("cannot understand the facts of {}", remote.name())));
    };
    let release = |prefix: &str| {
        let value = release.lines().find_map(|line| line.strip_prefix(prefix));
        value.unwrap_or_default().trim_matches(['"', '\'']).to_owned()
    };
    let interfaces = interfaces(&remote, devices)?;
    let default = |json, is_ipv6| {
        let routes = entries::<Route>(&remote, json)?.into_iter();
        let best =
            routes.filter(|route| route.dst == "default" && route.dev.is_some()).min_by_key(|it| it.metric);
        Ok::<_, Error>(best.map(|Route { dev, prefsrc, .. }| {
            let on_device = interfaces.iter().filter(|it| Some(&it.name) == dev.as_ref());
            let first = on_device.flat_map(|it| it.addresses.clone()).find(|it| it.is_ipv6() == is_ipv6);
            (dev, prefsrc.or(first))
        }))
    };
    let (default_interface, address) =
        default(routes, false)?.or(default(routes6, true)?).unwrap_or_default();
    Ok(Facts {
        hostname: hostname.to_owned(),
        arch: match machine {
            "x86_64" => "amd64",
            "aarch64" | "arm64" => "arm64",
            _ if machine.starts_with("arm") => "arm",
            _ => machine,
        }
        .to_owned(),
        os: release("ID="),
        os_version: release("VERSION_ID="),
        machine_id: machine_id.to_owned(),
        boot_id: boot_id.to_owned(),
        systemd: systemd == "yes",
        default_address: address.map(|address| address.to_string()),
        default_interface,
        interfaces,
    })
}

#[derive(Deserialize, JsonSchema)]
struct WaitInterface {
    /// `[user@]address[:port]`, an alias from ~/.ssh/config, a host map, or a server.
    host: Host,
    /// The IP address that an interface should have.
    address: IpAddr,
    /// How long to wait.
    #[serde(default = "Seconds::of::<120>")]
    timeout: Seconds,
}

async fn wait_interface(ssh: Arc<Ssh>, call: Call, input: WaitInterface) -> Result<String> {
    let remote = ssh.remote(&call, &input.host)?;
    // A boot has a deadline of its own.
    remote.connect().await?;
    let look = || async {
        let found =
            interfaces(&remote, &remote.run(Job::read("list addresses", "ip -j address", &[])).await?)?;
        if let Some(interface) = found.iter().find(|interface| interface.addresses.contains(&input.address)) {
            return Ok(Progress::Done(interface.name.clone()));
        }
        let seen: Vec<String> = found.iter().map(|it| format!("{} {:?}", it.name, it.addresses)).collect();
        Ok(Progress::Pending(seen.join(", ")))
    };
    call.wait(&format!("{} to have the address {}", remote.name(), input.address), input.timeout, look).await
}
