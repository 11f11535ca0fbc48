//! Harvester: VMs with their disks and cloud-init, address pools and load balancers.
//!
//! A run works on one Harvester cluster: that of `HARVESTER_KUBECONFIG`, or else the usual kubeconfig's.

mod balancer;
mod check;
mod kinds;
mod objects;
mod pool;
mod provider;
mod session;
mod spec;
mod status;
mod vm;

use std::sync::Arc;

use khost_host::{Env, Primitive, Registry};

use crate::kube::{Kube, Target};
use crate::ssh::Ssh;

const MODULE: &str = "harvester";
const OWN_KUBECONFIG: &str = "HARVESTER_KUBECONFIG";

#[derive(Clone)]
pub struct Harvester {
    env: Env,
    kube: Arc<Kube>,
    ssh: Arc<Ssh>,
}

impl Harvester {
    /// A variable of its own lets `KUBECONFIG` name the cluster that runs on the VMs.
    fn target(&self) -> Target {
        match self.env.get(OWN_KUBECONFIG) {
            Some(path) => Target::Path(path.to_owned()),
            None => Target::Map(Box::default()),
        }
    }
}

pub fn register(registry: &mut Registry, env: &Env, kube: &Arc<Kube>, ssh: &Arc<Ssh>) {
    let harvester = &Arc::new(Harvester { env: env.clone(), kube: kube.clone(), ssh: ssh.clone() });
    registry.module(MODULE).add_provider(harvester.clone());
    registry.add(
        Primitive::write(
            "harvester_vm",
            "Makes a VM with its boot disk and cloud-init Secret, and waits for its address. \
             Its SSH host key is known before first contact.",
        )
        .example(r#"harvester_vm(#{ name: "web-0", image: "ubuntu", network: "host", cloud_config: #{ packages: ["qemu-guest-agent"] } })"#)
        .runs_with(harvester, vm::ensure),
    );
    registry.add(
        Primitive::read("harvester_vms", "The deployment's VMs, in all namespaces.")
            .example("harvester_vms()")
            .runs_with(harvester, vm::list),
    );
    registry.add(
        Primitive::write(
            "harvester_restart_vm",
            "Shuts a VM down and starts it again, so that a change of its CPUs or memory takes effect.",
        )
        .positional(&["name"])
        .example(r#"harvester_vm(#{ name: "db-0", image: "ubuntu", network: "host" }); harvester_restart_vm("db-0")"#)
        .runs_with(harvester, vm::restart),
    );
    registry.add(
        Primitive::delete("harvester_delete_vm", "Deletes a VM with its boot disk and cloud-init Secret.")
            .positional(&["name"])
            .example(r#"harvester_delete_vm("old-0", #{ namespace: "default" })"#)
            .runs_with(harvester, vm::delete),
    );
    registry.add(
        Primitive::write("harvester_ip_pool", "Makes a pool of addresses for load balancers.")
            .example(
                r#"harvester_ip_pool(#{ name: "web", subnet: "10.10.0.0/24", gateway: "10.10.0.1", start: "10.10.0.40" })"#,
            )
            .runs_with(harvester, pool::ensure),
    );
    registry.add(
        Primitive::write(
            "harvester_load_balancer",
            "Makes a TCP load balancer in front of the deployment's VMs, and waits for its address.",
        )
        .example(
            r#"harvester_ip_pool(#{ name: "api", subnet: "10.10.0.0/24", gateway: "10.10.0.1", start: "10.10.0.41" });
harvester_load_balancer(#{ name: "api", ip_pool: "api", listeners: [#{ name: "https", port: 443 }], backends: #{ role: "api" } })"#,
        )
        .runs_with(harvester, balancer::ensure),
    );
    registry.add(
        Primitive::read(
            "harvester_check",
            "Finds all that stands in the way of these VMs, pools and load balancers, and the VMs that only a \
             replacement can change.",
        )
        .example(r#"harvester_check(#{ vms: [#{ name: "web-9", image: "ubuntu", network: "host" }] }).problems"#)
        .runs_with(harvester, check::check),
    );
}
