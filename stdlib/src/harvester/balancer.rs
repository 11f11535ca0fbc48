//! Load balancers in front of VMs.

use std::collections::HashSet;
use std::sync::Arc;

use khost_host::{Call, Error, Result, Seconds, Value, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Harvester;
use super::kinds::BALANCER;
use super::session::{Labels, Session, default_namespace, default_timeout, replacing};
use super::spec::name_problem;
use crate::kube::{items, text};

#[derive(Deserialize, JsonSchema)]
pub struct BalancerSpec {
    /// Its name.
    pub name: String,
    /// The namespace of its VMs. It sees no others.
    #[serde(default = "default_namespace")]
    pub namespace: String,
    /// The name of the pool that gives it its address.
    ip_pool: String,
    /// The TCP ports that it forwards.
    listeners: Vec<Listener>,
    /// It forwards to the deployment's VMs that have these labels.
    #[serde(default)]
    backends: Labels,
    /// A backend port that must accept connections for a VM to get any. Unset: the first listener's.
    health_port: Option<u16>,
    /// Whether to wait until a backend passes that probe, too.
    #[serde(default)]
    await_backend: bool,
    /// How long to wait.
    #[serde(default = "default_timeout")]
    timeout: Seconds,
}

#[derive(Deserialize, JsonSchema)]
struct Listener {
    /// Its name.
    name: String,
    /// The port on the load balancer.
    port: u16,
    /// The port on the VMs. Unset: the same.
    backend_port: Option<u16>,
}

#[derive(Serialize, JsonSchema)]
pub struct Balancer {
    /// Its name.
    name: String,
    /// Its IPv4 address.
    address: String,
    /// Whether this call made or changed it.
    changed: bool,
}

impl Listener {
    fn backend_port(&self) -> u16 {
        self.backend_port.unwrap_or(self.port)
    }
}

impl BalancerSpec {
    fn health_port(&self) -> Option<u16> {
        self.health_port.or(self.listeners.first().map(Listener::backend_port))
    }

    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::from_iter(name_problem(&self.name));
        let (mut names, mut ports) = (HashSet::new(), HashSet::new());
        if !self.listeners.iter().all(|it| names.insert(&it.name) && ports.insert(it.port)) {
            problems.push("each listener needs a name and a port of its own".into());
        }
        if !self.listeners.iter().any(|it| Some(it.backend_port()) == self.health_port()) {
            problems.push("it needs a listener whose backend port is the one that it probes".into());
        }
        problems.into_iter().map(|problem| format!("LoadBalancer {}: {problem}", self.name)).collect()
    }

    /// Its address once it is as awaited, or else what it lacks.
    fn address(&self, live: &Value) -> Result<String, String> {
        let ready = items(&live["status"]["conditions"])
            .iter()
            .find(|it| it["type"] == "Ready")
            .unwrap_or(&Value::Null);
        let lacking = |what: &str| Err(format!("{what} {}", text(&ready["message"])).trim_end().to_owned());
        match text(&live["status"]["address"]) {
            "" => lacking("it has no address."),
            _ if self.await_backend && ready["status"] != "True" => lacking("no VM passes its probe."),
            address => Ok(address.into()),
        }
    }
}

pub async fn ensure(harvester: Arc<Harvester>, call: Call, spec: BalancerSpec) -> Result<Balancer> {
    Error::unless_empty("harvester_load_balancer", &spec.problems())?;
    call.declare(BALANCER.name, &spec.name);
    let session = Session::open(harvester, call).await?.within(spec.timeout);
    let listener = |it: &Listener| json!({ "name": it.name, "port": it.port, "protocol": "TCP", "backendPort": it.backend_port() });
    let labels = spec.backends.clone().into_iter().chain(session.call.identity().labels());
    let selector: Value = labels.map(|(key, value)| (key, json!([value]))).collect();
    // Only with `ipam` spelt out does the address go back to the pool on deletion.
    let mut wanted = json!({ "spec": {
        "workloadType": "vm", "ipam": "pool", "ipPool": spec.ip_pool, "backendServerSelector": selector,
        "listeners": spec.listeners.iter().map(listener).collect::<Value>(),
        "healthCheck": {
            "port": spec.health_port(), "successThreshold": 1, "failureThreshold": 2, "periodSeconds": 5, "timeoutSeconds": 5,
        },
    } });
    let (live, changed) = match session.get_lasting(BALANCER, Some(&spec.namespace), &spec.name).await? {
        Some(live) if live["spec"]["ipPool"] != spec.ip_pool => {
            return Err(Error::refused(format!("the pool of load balancer {} cannot change", spec.name))
                .remedy("give the load balancer another name"));
        }
        Some(mut live) => {
            wanted["spec"]["backendServerSelector"] =
                replacing(&live["spec"]["backendServerSelector"], selector);
            let changed = session.update(BALANCER, &mut live, &wanted, "listeners or backends").await?;
            (live, changed)
        }
        None => (
            session.create(BALANCER, BALANCER.object(Some(&spec.namespace), &spec.name, wanted)).await?,
            true,
        ),
    };
    let address = match spec.address(&live) {
        Ok(address) => address,
        Err(_) if session.call.planning() => unknown::placeholder(format!("{}.address", spec.name)),
        Err(_) => {
            let what = format!("load balancer {}", spec.name);
            session.wait(&what, (BALANCER, &spec.namespace, &spec.name), |live| spec.address(live)).await?
        }
    };
    Ok(Balancer { name: spec.name, address, changed })
}
