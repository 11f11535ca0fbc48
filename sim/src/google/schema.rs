//! The fields of the On-Prem API's messages, and which of them an update may name.

use serde_json::Value;

use super::error::{Refusal, Result};

/// Each message with its fields. A field is `name`, which is text, or `name:Type`; `!` marks it required, `[` a list,
/// and `|` separates an enum's values. `out` is a field that only the server sets.
const MESSAGES: &[(&str, &str)] = &[
    (
        "Cluster",
        "name !adminClusterMembership !bareMetalVersion description etag annotations:map !controlPlane:ControlPlane \
         !loadBalancer:LoadBalancer !networkConfig:Network !storage:Storage securityConfig:Security proxy:Proxy \
         nodeAccessConfig:NodeAccess nodeConfig:Workload maintenanceConfig:Maintenance clusterOperations:Logs \
         osEnvironmentConfig:Os binaryAuthorization:Binary upgradePolicy:ClusterUpgrade adminClusterName:out \
         createTime:out updateTime:out deleteTime:out endpoint:out fleet:out localName:out localNamespace:out \
         maintenanceStatus:out reconciling:out state:out status:out uid:out validationCheck:out",
    ),
    (
        "Pool",
        "name displayName etag annotations:map !nodePoolConfig:Machines upgradePolicy:PoolUpgrade createTime:out \
         updateTime:out deleteTime:out reconciling:out state:out status:out uid:out",
    ),
    ("ControlPlane", "!controlPlaneNodePoolConfig:NodePool apiServerArgs:[Argument"),
    ("Argument", "!argument !value"),
    ("NodePool", "!nodePoolConfig:Machines"),
    (
        "Machines",
        "!nodeConfigs:[Machine labels:map taints:[Taint kubeletConfig:Kubelet operatingSystem:OPERATING_SYSTEM_UNSPECIFIED|LINUX",
    ),
    ("Machine", "nodeIp labels:map"),
    ("Taint", "key value effect:NO_SCHEDULE|PREFER_NO_SCHEDULE|NO_EXECUTE"),
    ("Kubelet", "registryBurst:int registryPullQps:int serializeImagePullsDisabled:bool"),
    (
        "LoadBalancer",
        "vipConfig:Vips portConfig:Port metalLbConfig:MetalLb bgpLbConfig:Bgp manualLbConfig:Switch",
    ),
    ("Vips", "controlPlaneVip ingressVip"),
    ("Port", "controlPlaneLoadBalancerPort:int"),
    ("MetalLb", "!addressPools:[AddressPool loadBalancerNodePoolConfig:NodePool"),
    ("Bgp", "!asn:long !bgpPeerConfigs:[Peer !addressPools:[AddressPool loadBalancerNodePoolConfig:NodePool"),
    ("Peer", "!asn:long !ipAddress controlPlaneNodes:[text"),
    ("AddressPool", "!pool !addresses:[text avoidBuggyIps:bool manualAssign:bool"),
    ("Switch", "enabled:bool"),
    (
        "Network",
        "islandModeCidr:Ranges advancedNetworking:bool multipleNetworkInterfacesConfig:Switch srIovConfig:Switch",
    ),
    ("Ranges", "!podAddressCidrBlocks:[text !serviceAddressCidrBlocks:[text"),
    ("Storage", "!lvpShareConfig:Share !lvpNodeMountsConfig:Volumes"),
    ("Share", "!lvpConfig:Volumes sharedPathPvCount:int"),
    ("Volumes", "!path !storageClass"),
    ("Security", "authorization:Authorization"),
    ("Authorization", "adminUsers:[User"),
    ("User", "!username"),
    ("Proxy", "!uri noProxy:[text"),
    ("NodeAccess", "loginUser"),
    ("Workload", "maxPodsPerNode:long containerRuntime:CONTAINER_RUNTIME_UNSPECIFIED|CONTAINERD"),
    ("Maintenance", "!maintenanceAddressCidrBlocks:[text"),
    ("Logs", "enableApplicationLogs:bool"),
    ("Os", "packageRepoExcluded:bool"),
    ("Binary", "evaluationMode:DISABLED|PROJECT_SINGLETON_POLICY_ENFORCE"),
    ("ClusterUpgrade", "policy:SERIAL|CONCURRENT pause:out"),
    ("PoolUpgrade", "parallelUpgradeConfig:Parallel"),
    ("Parallel", "concurrentNodes:int minimumAvailableNodes:int"),
];

/// The paths that an update may name, as patterns.
const MUTABLE: &str = "description displayName bareMetalVersion annotations *nodePoolConfig.nodeConfigs \
    *nodePoolConfig.labels *nodePoolConfig.taints controlPlane.apiServerArgs loadBalancer.*.addressPools \
    loadBalancer.bgpLbConfig.asn loadBalancer.bgpLbConfig.bgpPeerConfigs networkConfig.islandModeCidr.serviceAddressCidrBlocks \
    securityConfig.authorization.adminUsers nodeAccessConfig.loginUser maintenanceConfig.maintenanceAddressCidrBlocks \
    clusterOperations.enableApplicationLogs binaryAuthorization.evaluationMode upgradePolicy*";

/// A message's fields: name, type, and whether it is required.
fn fields(message: &str) -> impl Iterator<Item = (&'static str, &'static str, bool)> {
    let listed = MESSAGES.iter().find(|(name, _)| *name == message).map_or("", |(_, fields)| fields);
    listed.split_whitespace().map(|field| {
        let (name, kind) = field.split_once(':').unwrap_or((field, "text"));
        (name.trim_start_matches('!'), kind, name.starts_with('!'))
    })
}

fn type_of(message: &str, field: &str) -> Option<&'static str> {
    fields(message).find(|(name, ..)| *name == field).map(|(_, kind, _)| kind)
}

/// Reads a value as proto3 would, which drops defaults and what the client may not set.
pub fn parse(value: &Value, kind: &str, path: &str) -> Result {
    if let (Some(kind), Value::Array(items)) = (kind.strip_prefix('['), value) {
        return items.iter().map(|item| parse(item, kind, path)).collect();
    }
    match (kind, value) {
        ("out", _) | (_, Value::Null) => Ok(Value::Null),
        ("text", Value::String(_)) | ("bool", Value::Bool(_)) => Ok(value.clone()),
        ("int", _) if value.is_i64() => Ok(value.clone()),
        ("long", _) if value.is_i64() => Ok(value.to_string().into()),
        ("long", Value::String(text)) if text.parse::<i64>().is_ok() => Ok(value.clone()),
        ("map", Value::Object(map)) if map.values().all(Value::is_string) => Ok(value.clone()),
        (_, Value::String(word)) if kind.contains('|') && kind.split('|').any(|it| it == word) => {
            Ok(value.clone())
        }
        (_, Value::Object(map)) if fields(kind).next().is_some() => {
            let mut parsed = serde_json::Map::new();
            for (key, item) in map {
                let unknown =
                    || Refusal::invalid(format!("Unknown name \"{key}\" at '{path}': Cannot find field."));
                let kind = type_of(kind, key).ok_or_else(unknown)?;
                let item = parse(item, kind, &format!("{path}.{key}"))?;
                let is_message = fields(kind).next().is_some();
                if !is_default(&item) || is_message && item.is_object() {
                    parsed.insert(key.clone(), item);
                }
            }
            Ok(parsed.into())
        }
        _ => Err(Refusal::invalid(format!("Invalid value at '{path}': {value}"))),
    }
}

fn is_default(value: &Value) -> bool {
    let empty =
        value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|map| map.is_empty());
    empty || value.is_null() || *value == false || *value == 0 || *value == ""
}

pub fn require_fields(value: &Value, message: &str, path: &str) -> Result<()> {
    for (name, kind, required) in fields(message) {
        let path = format!("{path}.{name}");
        match &value[name] {
            Value::Null if required => return Err(Refusal::invalid(format!("{path} is required"))),
            Value::Null => {}
            Value::Array(items) => {
                items.iter().try_for_each(|it| require_fields(it, kind.trim_start_matches('['), &path))?
            }
            item => require_fields(item, kind, &path)?,
        }
    }
    Ok(())
}

/// Copies each masked field from `patch`, and clears those that it lacks.
pub fn apply_mask(resource: &mut Value, message: &'static str, mask: &str, patch: &Value) -> Result<()> {
    for given in mask.split(',') {
        let mut words = given.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        let capital = |word: &str| {
            word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>()
        };
        let path = words.fold(first, |path, word| path + &capital(word));
        if path.split('.').try_fold(message, type_of).is_none() {
            return Err(Refusal::invalid(format!("updateMask names no field: \"{given}\"")));
        }
        if !MUTABLE.split_whitespace().any(|pattern| crate::pattern::matches(pattern, &path)) {
            return Err(Refusal::invalid(format!("{given} is immutable")));
        }
        let (parents, last) = path.rsplit_once('.').unwrap_or(("", &path));
        let parent = parents.split_terminator('.').fold(&mut *resource, |value, key| &mut value[key]);
        match path.split('.').fold(patch, |value, key| &value[key]) {
            Value::Null => drop(parent.as_object_mut().map(|parent| parent.remove(last))),
            value => parent[last] = value.clone(),
        }
    }
    Ok(())
}
