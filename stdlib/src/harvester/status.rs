//! A VM as scripts see it: its address, and the way to log in.

use std::net::Ipv4Addr;
use std::sync::Arc;

use khost_host::{Error, ErrorKind, Permit, Result, Value, unknown};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::kinds::{INSTANCE, VM};
use super::objects::{self, HOST_KEY, INTERFACE, LOGIN, ONE_TIME_KEY};
use super::session::{Labels, Session, labels_of, namespace_of};
use crate::kube::{items, name_of, text};
use crate::ssh::{CloudServer, HostSpec};

#[derive(Serialize, JsonSchema)]
pub struct Vm {
    /// Its name.
    name: String,
    /// Its namespace.
    namespace: String,
    /// As Harvester shows it, such as `Running`.
    status: String,
    /// Its IPv4 address, if the guest agent reports one.
    address: Option<String>,
    /// The host map for the ssh primitives, if it has an address.
    ssh: Option<HostSpec>,
    /// Whether it still runs with the cores or memory that it had before.
    needs_restart: bool,
    /// Whether it is protected from deletion.
    protect: bool,
    /// All its labels.
    labels: Labels,
    /// Whether this call made or changed it.
    changed: bool,
}

/// The first IPv4 address that leads anywhere, or what was seen instead.
fn address_of(instance: &Value) -> Result<Ipv4Addr, String> {
    let status = &instance["status"];
    if status["phase"] != "Running" || !instance["metadata"]["deletionTimestamp"].is_null() {
        return Err("it is not running".into());
    }
    let interface =
        items(&status["interfaces"]).iter().find(|it| it["name"] == INTERFACE).unwrap_or(&Value::Null);
    let mut all = items(&interface["ipAddresses"]).iter().chain([&interface["ipAddress"]]);
    let usable =
        |it: &Value| text(it).split('/').next()?.parse().ok().filter(|it: &Ipv4Addr| !it.is_link_local());
    all.find_map(usable)
        .ok_or_else(|| "it runs, and the guest agent has reported no routable IPv4 address".into())
}

pub fn ssh_id(vm: &Value) -> String {
    format!("harvester:{}", text(&vm["metadata"]["uid"]))
}

impl Session {
    pub fn describe(&self, vm: &Value, instance: &Value, changed: bool) -> Vm {
        let address = address_of(instance).ok().map(|it| it.to_string());
        let running_size = objects::size_of(&instance["spec"]["domain"]);
        Vm {
            name: name_of(vm).into(),
            namespace: namespace_of(vm).unwrap_or_default().into(),
            status: text(&vm["status"]["printableStatus"]).into(),
            ssh: address.clone().map(|address| self.host(vm, address)),
            address,
            needs_restart: !instance.is_null()
                && running_size != objects::size_of(&vm["spec"]["template"]["spec"]["domain"]),
            protect: objects::is_protected(vm),
            labels: labels_of(vm),
            changed,
        }
    }

    /// Describes it once it has an address. A plan gives a placeholder for one that has none yet.
    pub async fn describe_running(&self, vm: &Value, changed: bool) -> Result<Vm> {
        let (namespace, name) = (namespace_of(vm).unwrap_or_default(), name_of(vm));
        if self.call.planning() {
            let is_made = vm["metadata"]["uid"].is_string();
            let instance = if is_made { self.get(INSTANCE, Some(namespace), name).await? } else { None };
            let described = self.describe(vm, &instance.unwrap_or_default(), changed);
            if described.address.is_some() {
                return Ok(described);
            }
            let address = unknown::placeholder(format!("{name}.address"));
            return Ok(Vm { ssh: Some(HostSpec::new(&address)), address: Some(address), ..described });
        }
        let what = format!("the address of VM {name}");
        let found =
            self.wait(&what, (INSTANCE, namespace, name), |it| address_of(it).map(|_| it.clone())).await;
        match found {
            Ok(instance) => Ok(Vm { status: "Running".into(), ..self.describe(vm, &instance, changed) }),
            Err(error) if error.kind == ErrorKind::Timeout => {
                let now = self.get(VM, Some(namespace), name).await.ok().flatten().unwrap_or_default();
                let message = format!("{}; Harvester shows it as {}", error.message, trouble(&now));
                Err(Error { message, ..error }.remedy(
                    "on a bridged network only the guest agent can tell the address: see on the VM's console that \
                     qemu-guest-agent runs, and that the VM gets an address",
                ))
            }
            Err(error) => Err(error),
        }
    }

    fn host(&self, vm: &Value, address: String) -> HostSpec {
        let annotations = &vm["metadata"]["annotations"];
        // Weak, since the SSH module keeps this, and the run and its clients keep that module.
        let (owner, run) = (Arc::downgrade(&self.harvester), self.call.reader());
        let recorded = Arc::new(json!({ "metadata": vm["metadata"] }));
        let record = move |permit: Permit, key: String| {
            let (alive, vm) = (owner.upgrade().zip(run.call()), recorded.clone());
            async move {
                let (harvester, call) = alive.ok_or_else(Error::cancelled)?;
                let cluster = Session::open(harvester, call).await?.cluster;
                let patch = json!({ "metadata": { "annotations": { HOST_KEY: key, ONE_TIME_KEY: null } } });
                cluster.send_merge(permit, &VM.resource(), &vm, &patch).await.map(drop)
            }
        };
        let host = self.harvester.ssh.register_server(CloudServer {
            id: ssh_id(vm),
            name: name_of(vm).into(),
            address,
            fingerprint: annotations[HOST_KEY].as_str().unwrap_or(CloudServer::NO_KEY).into(),
            one_time: annotations[ONE_TIME_KEY].is_string(),
            await_cloud_init: true,
            timeout_hint: Some(
                "khost must be able to reach the VM network; a ProxyJump in ~/.ssh/config will do".into(),
            ),
            record: Arc::new(move |permit, key| Box::pin(record(permit, key))),
        });
        HostSpec { user: Some(LOGIN.into()), ..host }
    }
}

/// The VM's status, with whatever its conditions complain of.
fn trouble(vm: &Value) -> String {
    let complaints = items(&vm["status"]["conditions"]).iter().filter_map(|it| it["message"].as_str());
    let status = vm["status"]["printableStatus"].as_str().unwrap_or("unknown");
    [status].into_iter().chain(complaints).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_routable_ipv4_address_of_the_vm_network_counts() {
        let with = |interfaces: Value| {
            address_of(&json!({ "status": { "phase": "Running", "interfaces": interfaces } })).ok()
        };
        assert_eq!(with(json!([{ "name": "default" }])), None);
        assert_eq!(
            with(json!([{ "name": "default", "ipAddresses": ["fe80::1", "169.254.3.4", "2001:db8::1"] }])),
            None
        );
        let with_pods = json!([{ "ipAddress": "10.42.0.1" }, { "name": "default", "ipAddresses": ["fe80::1", "10.0.0.5"] }]);
        assert_eq!(with(with_pods), Some(Ipv4Addr::new(10, 0, 0, 5)));
        assert_eq!(
            with(json!([{ "name": "default", "ipAddress": "10.0.0.6/24" }])),
            Some(Ipv4Addr::new(10, 0, 0, 6))
        );
    }
}
