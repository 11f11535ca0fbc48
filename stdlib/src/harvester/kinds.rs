//! The kinds of object that khost uses on Harvester. They are named in full, since other groups have an `ippools` too.

use khost_host::Value;
use serde_json::json;

use crate::kube::Resource;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kind {
    pub name: &'static str,
    api_version: &'static str,
    plural: &'static str,
}

const BALANCING: &str = "loadbalancer.harvesterhci.io/v1beta1";

pub const VM: Kind = Kind::new("kubevirt.io/v1", "VirtualMachine", "virtualmachines");
pub const INSTANCE: Kind = Kind::new("kubevirt.io/v1", "VirtualMachineInstance", "virtualmachineinstances");
pub const CLAIM: Kind = Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const SECRET: Kind = Kind::new("v1", "Secret", "secrets");
pub const NAMESPACE: Kind = Kind::new("v1", "Namespace", "namespaces");
pub const BALANCER: Kind = Kind::new(BALANCING, "LoadBalancer", "loadbalancers");
pub const POOL: Kind = Kind::new(BALANCING, "IPPool", "ippools");
pub const IMAGE: Kind = Kind::new("harvesterhci.io/v1beta1", "VirtualMachineImage", "virtualmachineimages");
pub const NETWORK: Kind =
    Kind::new("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "network-attachment-definitions");

impl Kind {
    const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { name, api_version, plural }
    }

    pub fn resource(self) -> Resource {
        Resource {
            api_version: self.api_version.into(),
            kind: self.name.into(),
            plural: self.plural.into(),
            namespaced: ![POOL, NAMESPACE].contains(&self),
            has_status: self == VM,
        }
    }

    /// An object of this kind, with `rest` merged in.
    pub fn object(self, namespace: Option<&str>, name: &str, rest: Value) -> Value {
        let mut object =
            json!({ "apiVersion": self.api_version, "kind": self.name, "metadata": { "name": name } });
        if let Some(namespace) = namespace {
            object["metadata"]["namespace"] = namespace.into();
        }
        json_patch::merge(&mut object, &rest);
        object
    }
}
