//! What the flow puts out, judged by a real API server with Harvester's CRDs, by cloud-init, and by RKE2's list of keys.

#[path = "../../../stdlib/tests/primitives/kube/control_plane.rs"]
#[allow(dead_code, reason = "the tests of the Kubernetes primitives use the rest")]
mod control_plane;

use std::collections::BTreeSet;
use std::time::Duration;

use control_plane::ControlPlane;
use reqwest::Method;
use serde_json::{Value, json};

use super::{AIR_GAPPED, DHCP, khost, yaml_on};
use crate::real_programs::real;
use crate::support::{Operator, Site};

const VMS: &str = "apis/kubevirt.io/v1/virtualmachines";
const BALANCERS: &str = "apis/loadbalancer.harvesterhci.io/v1beta1/loadbalancers";
/// The flow as far as it goes without logging in to a VM.
const OBJECTS_ONLY: &str = r#"
import "lib/harvester/balancers" as balancers;
import "lib/harvester/params" as parameters;
import "lib/harvester/validate" as validate;
fn params() { parameters::params() }
fn run(p) {
    let nodes = validate::check(p).nodes;
    balancers::ensure(p, false);
    parallel(nodes, |node| harvester_vm(node.vm));
}"#;
const SURROUNDINGS: &str = r#"
let specs = env("KHOST_SPECS");
kubectl_apply(#{}, read_manifests([specs + "/crds"]));
let meta = |namespace, name| #{ namespace: namespace, name: name };
let image = |namespace, name| #{
    apiVersion: "harvesterhci.io/v1beta1", kind: "VirtualMachineImage", metadata: meta.call(namespace, name),
    spec: #{ displayName: name, sourceType: "upload" },
    status: #{ storageClassName: "lh-1", conditions: [#{ type: "Imported", status: "True" }] },
};
let network = |name| #{ apiVersion: "k8s.cni.cncf.io/v1", kind: "NetworkAttachmentDefinition", metadata: meta.call("default", name) };
let namespace = |name| #{ apiVersion: "v1", kind: "Namespace", metadata: #{ name: name } };
kubectl_apply(#{}, ["plant-ops", "golden-images"].map(namespace) + ["vlan40", "plant-vlan8"].map(network)
    + [image.call("default", "ubuntu-noble"), image.call("golden-images", "noble-rke2-offline")]);"#;

fn spec_file(name: &str) -> String {
    format!("{}/{name}", std::env::var("KHOST_SPECS").unwrap())
}

/// Plays Harvester's webhooks and controllers, as a user of its own.
struct Controllers {
    client: reqwest::Client,
    url: String,
}

impl Controllers {
    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let form = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = self.client.request(method, format!("{}/{path}", self.url)).bearer_auth("controllers");
        let request =
            request.header("content-type", form).body(body.map(|it| it.to_string()).unwrap_or_default());
        let reply = request.send().await.unwrap();
        let (status, text) = (reply.status(), reply.text().await.unwrap());
        // khost may delete an object between the look and the write.
        assert!(status.is_success() || [404, 409].contains(&status.as_u16()), "{path}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    /// Each object of a collection, with its own path.
    async fn list(&self, collection: &str) -> Vec<(String, Value)> {
        let (root, plural) = collection.rsplit_once('/').unwrap();
        let items = self.send(Method::GET, collection, None).await["items"].as_array().unwrap().clone();
        let path = |it: &Value| {
            let [namespace, name] =
                ["namespace", "name"].map(|key| it["metadata"][key].as_str().unwrap_or_default().to_owned());
            format!("{root}/namespaces/{namespace}/{plural}/{name}")
        };
        items.into_iter().map(|it| (path(&it), it)).collect()
    }

    async fn start_vm(&self, path: &str, vm: &Value) {
        let (namespace, name) = (vm["metadata"]["namespace"].as_str().unwrap(), &vm["metadata"]["name"]);
        let mut interfaces = vm["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"].clone();
        interfaces[0]["macAddress"] = "5a:00:00:00:00:01".into();
        let terms = json!([{ "matchExpressions": [{ "key": "network.harvesterhci.io/mgmt", "operator": "In", "values": ["true"] }] }]);
        let added = json!({ "spec": { "template": { "spec": {
            "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } } },
            "domain": {
                "devices": { "interfaces": interfaces }, "cpu": { "maxSockets": 1 }, "memory": { "guest": "3996Mi" },
                "resources": { "requests": { "cpu": "250m", "memory": "2730Mi" } },
            },
        } } } });
        let vm = self.send(Method::PATCH, path, Some(added)).await;
        let claims = vm["metadata"]["annotations"]["harvesterhci.io/volumeClaimTemplates"].as_str().unwrap();
        let claim = serde_json::from_str::<Value>(claims).unwrap()[0].take();
        let claims = format!("api/v1/namespaces/{namespace}/persistentvolumeclaims?fieldValidation=Strict");
        self.send(Method::POST, &claims, Some(claim)).await;
        let owner = json!({ "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "name": name, "uid": vm["metadata"]["uid"] });
        let instance = json!({
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "spec": vm["spec"]["template"]["spec"],
            "metadata": { "name": name, "labels": vm["spec"]["template"]["metadata"]["labels"], "ownerReferences": [owner] },
            "status": { "phase": "Running", "interfaces": [{ "name": "default", "ipAddress": "192.0.2.7" }] },
        });
        let instances = format!(
            "apis/kubevirt.io/v1/namespaces/{namespace}/virtualmachineinstances?fieldValidation=Strict"
        );
        self.send(Method::POST, &instances, Some(instance)).await;
    }

    async fn play(&self) {
        loop {
            let vms = self.list(VMS).await;
            for (path, vm) in &vms {
                if vm["spec"]["template"]["spec"]["domain"]["cpu"]["maxSockets"].is_null() {
                    self.start_vm(path, vm).await;
                }
            }
            for (path, instance) in self.list("apis/kubevirt.io/v1/virtualmachineinstances").await {
                if vms.iter().all(|(_, vm)| vm["metadata"]["name"] != instance["metadata"]["name"]) {
                    self.send(Method::DELETE, &path, None).await;
                }
            }
            for (path, _) in self.list(BALANCERS).await.iter().filter(|(_, it)| it["status"].is_null()) {
                self.send(Method::PATCH, path, Some(json!({ "status": { "address": "192.0.2.9" } }))).await;
            }
            let claims = self.list("api/v1/persistentvolumeclaims").await;
            for (path, _) in claims.iter().filter(|(_, it)| it["metadata"]["deletionTimestamp"].is_string()) {
                self.send(Method::PATCH, path, Some(json!({ "metadata": { "finalizers": null } }))).await;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and KHOST_SPECS"]
async fn a_real_api_server_takes_the_objects_and_what_webhooks_add_is_no_difference() {
    let plane = ControlPlane::start().await;
    let mut me = Operator::new();
    me.write("kubeconfig", plane.kubeconfig(&plane.token));
    let variables = [
        ("KUBECONFIG", "kubeconfig".into()),
        ("NO_PROXY", "127.0.0.1".into()),
        ("KHOST_SPECS", spec_file("")),
    ];
    me.env.extend(variables.map(|(name, value)| (name.to_owned(), value)));
    me.eval(SURROUNDINGS).await;
    me.write("objects.rhai", OBJECTS_ONLY);
    let roots = reqwest::Certificate::from_pem_bundle(plane.ca_pem.as_bytes()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap();
    let controllers = Controllers { client, url: plane.url.clone() };

    let more = "--set vm.rke2_containerdisk=example.com/rke2 --set vm.uefi_enabled=false --set protect=false";
    let operate = async {
        for (values, sets) in [(DHCP, ""), (AIR_GAPPED, more)] {
            let changes = async |verb, rest: &str| {
                me.flow(verb, "objects.rhai", values, &format!("--yes {sets} {rest}")).await.ok().changes()
            };
            assert_eq!(changes("run", "").await.len(), 12);
            assert_eq!(changes("run", "").await, [""; 0]);
            let resized = "--set worker.memory_gb=6 --set worker.node_disk_gb=300";
            assert_eq!(changes("run", resized).await.len(), 2);
            assert_eq!(changes("plan", resized).await, [""; 0]);
            for (_, vm) in controllers.list(VMS).await {
                assert!(
                    vm["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"][0]["macAddress"]
                        .is_string()
                );
            }
            assert_eq!(changes("destroy", "").await.len(), 17);
            for collection in [VMS, BALANCERS, "api/v1/persistentvolumeclaims", "api/v1/secrets"] {
                assert_eq!(controllers.list(collection).await, []);
            }
        }
    };
    tokio::select! {
        () = operate => {}
        () = controllers.play() => {}
    }
    let audit = plane.audit_log();
    let writes: Vec<_> = audit
        .lines()
        .filter(|line| ["create", "patch"].iter().any(|verb| line.contains(&format!(r#""verb":"{verb}""#))))
        .collect();
    assert!(writes.len() > 24 && writes.iter().all(|line| line.contains("fieldValidation=Strict")));
}

#[tokio::test]
#[ignore = "needs cloud-init and KHOST_SPECS"]
async fn user_data_passes_cloud_inits_schema_and_every_config_key_is_one_of_rke2s() {
    let known: Value =
        serde_json::from_str(&std::fs::read_to_string(spec_file("rke2-config-keys.json")).unwrap()).unwrap();
    let keys_of = |keys: &Value| {
        keys.as_array().unwrap().iter().map(|key| key.as_str().unwrap().to_owned()).collect::<BTreeSet<_>>()
    };
    let all_options = "cis_profile=true snapshots.retention=9 worker.taints=[a:NoSchedule] vm.rke2_containerdisk=example.com/rke2";
    for (values, name, sets) in [(DHCP, "orchard", ""), (AIR_GAPPED, "quarry", all_options)] {
        let site = Site::start().await;
        khost(&site, "run", values, sets).await.ok();
        for (role, node) in [("server", format!("{name}-cp-0")), ("agent", format!("{name}-worker-0"))] {
            let secret = super::object(&site, "Secret", &format!("{node}-cloudinit"));
            site.write("user-data", secret["stringData"]["userdata"].as_str().unwrap());
            real(&site, "cloud-init", &["schema", "--config-file", "user-data"], "")
                .await
                .ok()
                .says(&["Valid schema"]);
            for file in ["config.yaml", "config.yaml.d/50-khost-join.yaml"] {
                for key in
                    yaml_on(&site, &node, &format!("/etc/rancher/rke2/{file}")).as_object().unwrap().keys()
                {
                    assert!(keys_of(&known[role]).contains(key.trim_end_matches('+')), "{key} on {node}");
                }
            }
        }
    }
    let table = Operator::new().eval(r#"import "lib/rke2" as rke2; let t = rke2::distribution(); print(to_json(t.keys + #{ flags: t.boolean_keys }));"#).await;
    let table: Value = serde_json::from_str(&table).unwrap();
    assert_eq!(
        ["server", "agent"].map(|role| keys_of(&table[role])),
        ["server", "agent"].map(|role| keys_of(&known[role]))
    );
    assert_eq!(keys_of(&table["flags"]).difference(&keys_of(&known["server"])).next(), None);
}
