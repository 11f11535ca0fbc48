//! The kinds that a cluster serves: the built-in ones, and those of its established CRDs.

use std::sync::LazyLock;

use serde_json::Value;

use super::object::Object;
use super::store::{Key, Store};

pub const BUDGETS: &str = "poddisruptionbudgets.policy";
pub const CLAIMS: &str = "persistentvolumeclaims";
pub const CONFIG_MAPS: &str = "configmaps";
pub const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub const DAEMON_SETS: &str = "daemonsets.apps";
pub const DEPLOYMENTS: &str = "deployments.apps";
pub const HELM_CHARTS: &str = "helmcharts.helm.cattle.io";
pub const HELM_CHART_CONFIGS: &str = "helmchartconfigs.helm.cattle.io";
pub const JOBS: &str = "jobs.batch";
pub const NAMESPACES: &str = "namespaces";
pub const NODES: &str = "nodes";
pub const PODS: &str = "pods";
pub const SECRETS: &str = "secrets";
pub const SERVICES: &str = "services";
pub const STATEFUL_SETS: &str = "statefulsets.apps";
pub const STORAGE_CLASSES: &str = "storageclasses.storage.k8s.io";
pub const VOLUMES: &str = "persistentvolumes";

/// API version, kind, plural, traits (`n` namespaced, `s` has a status subresource) and short name.
const BUILT_IN: &str = "
v1 ConfigMap configmaps n cm
v1 Endpoints endpoints n ep
v1 Event events n ev
v1 LimitRange limitranges n limits
v1 Namespace namespaces s ns
v1 Node nodes s no
v1 PersistentVolume persistentvolumes s pv
v1 PersistentVolumeClaim persistentvolumeclaims ns pvc
v1 Pod pods ns po
v1 ResourceQuota resourcequotas ns quota
v1 Secret secrets n
v1 Service services ns svc
v1 ServiceAccount serviceaccounts n sa
admissionregistration.k8s.io/v1 MutatingWebhookConfiguration mutatingwebhookconfigurations -
admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy validatingadmissionpolicies s
admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding validatingadmissionpolicybindings -
admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration validatingwebhookconfigurations -
apiextensions.k8s.io/v1 CustomResourceDefinition customresourcedefinitions s crd
apiregistration.k8s.io/v1 APIService apiservices s
apps/v1 DaemonSet daemonsets ns ds
apps/v1 Deployment deployments ns deploy
apps/v1 ReplicaSet replicasets ns rs
apps/v1 StatefulSet statefulsets ns sts
autoscaling/v2 HorizontalPodAutoscaler horizontalpodautoscalers ns hpa
autoscaling/v1 HorizontalPodAutoscaler horizontalpodautoscalers ns hpa
batch/v1 CronJob cronjobs ns cj
batch/v1 Job jobs ns
coordination.k8s.io/v1 Lease leases n
discovery.k8s.io/v1 EndpointSlice endpointslices n
networking.k8s.io/v1 Ingress ingresses ns ing
networking.k8s.io/v1 IngressClass ingressclasses -
networking.k8s.io/v1 NetworkPolicy networkpolicies n netpol
node.k8s.io/v1 RuntimeClass runtimeclasses -
policy/v1 PodDisruptionBudget poddisruptionbudgets ns pdb
rbac.authorization.k8s.io/v1 ClusterRole clusterroles -
rbac.authorization.k8s.io/v1 ClusterRoleBinding clusterrolebindings -
rbac.authorization.k8s.io/v1 Role roles n
rbac.authorization.k8s.io/v1 RoleBinding rolebindings n
scheduling.k8s.io/v1 PriorityClass priorityclasses - pc
storage.k8s.io/v1 CSIDriver csidrivers -
storage.k8s.io/v1 CSINode csinodes -
storage.k8s.io/v1 StorageClass storageclasses - sc
storage.k8s.io/v1 VolumeAttachment volumeattachments s";

/// One kind, at one API version.
#[derive(Clone, Debug)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
    pub short_names: Vec<String>,
}

impl Resource {
    pub fn group(&self) -> &str {
        split_api_version(&self.api_version).0
    }

    pub fn version(&self) -> &str {
        split_api_version(&self.api_version).1
    }

    /// As in `deployments.apps`.
    pub fn id(&self) -> String {
        format!("{}.{}", self.plural, self.group()).trim_end_matches('.').into()
    }

    pub fn key(&self, namespace: &str, name: &str) -> Key {
        Key::new(&self.id(), if self.namespaced { namespace } else { "" }, name)
    }
}

fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

static TABLE: LazyLock<Vec<Resource>> = LazyLock::new(|| {
    let rows = BUILT_IN.trim().lines().map(|line| line.split(' ').map(String::from).collect::<Vec<_>>());
    rows.map(|row| Resource {
        api_version: row[0].clone(),
        kind: row[1].clone(),
        plural: row[2].clone(),
        namespaced: row[3].contains('n'),
        has_status: row[3].contains('s'),
        short_names: row[4..].to_vec(),
    })
    .collect()
});

fn defined_by(crd: &Value) -> impl Iterator<Item = Resource> {
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    let served = spec["versions"].items().iter().filter(|it| it["served"] == true && crd.is("Established"));
    served.map(|version| Resource {
        api_version: format!("{}/{}", spec["group"].text(), version["name"].text()),
        kind: names["kind"].text().into(),
        plural: names["plural"].text().into(),
        namespaced: spec["scope"] == "Namespaced",
        has_status: version["subresources"]["status"].is_object(),
        short_names: names["shortNames"].items().iter().map(|it| it.text().into()).collect(),
    })
}

pub fn all(store: &Store) -> Vec<Resource> {
    TABLE.iter().cloned().chain(store.list(CRDS, "").flat_map(|(_, crd)| defined_by(crd))).collect()
}

pub fn by_plural(store: &Store, api_version: &str, plural: &str) -> Option<Resource> {
    let wanted = |it: &Resource| it.plural == plural && it.api_version == api_version;
    TABLE.iter().find(|it| wanted(it)).cloned().or_else(|| {
        let crd =
            store.get(&Key::new(CRDS, "", &format!("{plural}.{}", split_api_version(api_version).0)))?;
        defined_by(&crd).find(wanted)
    })
}

/// The resource of an object or of an owner reference.
pub fn of(store: &Store, object: &Value) -> Option<Resource> {
    let (kind, api_version) = (object["kind"].text(), object["apiVersion"].text());
    let wanted = |it: &Resource| it.kind == kind && it.api_version == api_version;
    let custom = || store.list(CRDS, "").flat_map(|(_, crd)| defined_by(crd)).find(wanted);
    TABLE.iter().find(|it| wanted(it)).cloned().or_else(custom)
}

pub fn owner_key(store: &Store, object: &Value) -> Option<Key> {
    let owner = Some(object.owner()).filter(|it| it.is_object())?;
    Some(of(store, owner)?.key(object.namespace(), owner["name"].text()))
}

pub fn is_built_in(resource: &Resource) -> bool {
    TABLE.iter().any(|it| it.api_version == resource.api_version && it.kind == resource.kind)
}
