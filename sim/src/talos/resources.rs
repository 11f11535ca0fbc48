//! The resource API, as far as the machine config.

use prost::Message;

use super::grpc::{Code, Reply, Status, decode};
use super::messages::{Definition, Found, ListRequest, Metadata, Resource, ResourceRequest, Spec, Text};
use super::node::Running;

const CONFIGS: &str = "MachineConfigs.config.talos.dev";
const DEFINITIONS: &str = "ResourceDefinitions.meta.cosi.dev";

fn found(namespace: &str, kind: &str, id: &str, spec: &impl Message, yaml: &str) -> Vec<Vec<u8>> {
    let [namespace, kind, id, version, phase] = [namespace, kind, id, "1", "running"].map(String::from);
    let metadata = Some(Metadata { namespace, kind, id, version, phase });
    let spec = Some(Spec { proto_spec: spec.encode_to_vec(), yaml_spec: yaml.into() });
    vec![Found { resource: Some(Resource { metadata, spec }) }.encode_to_vec()]
}

pub fn get(node: &mut Running, body: &[u8]) -> Reply {
    let ResourceRequest { namespace, kind, id } = decode(body)?;
    if (&*namespace, &*kind, &*id) != ("config", CONFIGS, "v1alpha1") {
        return Err(Status::new(Code::NotFound, format!("resource {kind}({namespace}/{id}) doesn't exist")));
    }
    Ok(found(&namespace, &kind, &id, &Text { text: node.config.text.clone() }, &node.config.text))
}

/// talosctl finds a kind by listing the definitions.
pub fn list(_: &mut Running, body: &[u8]) -> Reply {
    if decode::<ListRequest>(body)?.kind != DEFINITIONS {
        return Err(Status::new(Code::Unimplemented, "only definitions can be listed in the simulator"));
    }
    let definition = Definition {
        resource_type: CONFIGS.into(),
        display_type: "MachineConfig".into(),
        default_namespace: "config".into(),
        all_aliases: ["machineconfigs", "machineconfig", "mc"].map(String::from).into(),
    };
    Ok(found("meta", DEFINITIONS, &CONFIGS.to_lowercase(), &definition, ""))
}
