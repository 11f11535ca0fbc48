//! The config that talosctl generates for a version contract, before any patch.

use std::ops::RangeInclusive;

use khost_host::{Error, Result, Value, merge, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use crate::talos::Secrets;

/// The minor versions of Talos 1 whose contracts are known.
const CONTRACTS: RangeInclusive<u32> = 7..=13;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Role {
    ControlPlane,
    Worker,
}

#[derive(Deserialize, JsonSchema)]
pub struct Base {
    /// The machine's role.
    #[serde(rename = "type")]
    role: Role,
    /// The cluster's name.
    cluster_name: String,
    /// The URL at which nodes reach the Kubernetes API.
    endpoint: String,
    /// The Talos version whose defaults it has, from `1.7` to `1.13`. Keep it when the nodes are upgraded.
    contract: String,
    /// Such as `1.34.3`.
    kubernetes_version: String,
    /// The image that installs Talos to disk. A machine that boots from a disk image needs none.
    install_image: Option<String>,
}

impl Base {
    pub fn documents(&self, secrets: &Secrets) -> Result<Vec<Value>> {
        let (contract, host) = (self.contract()?, self.endpoint_host()?);
        let mut main = json!({
            "version": "v1alpha1", "debug": false, "persist": true,
            "machine": self.machine(contract, secrets), "cluster": self.cluster(contract, secrets),
        });
        if self.role == Role::ControlPlane {
            merge(&mut main, self.control_plane(contract, secrets, host));
        }
        let hostname = json!({ "apiVersion": "v1alpha1", "kind": "HostnameConfig", "auto": "stable" });
        Ok([main].into_iter().chain((contract >= 12).then_some(hostname)).collect())
    }

    fn contract(&self) -> Result<u32> {
        let minor =
            self.contract.trim_start_matches('v').strip_prefix("1.").and_then(|rest| rest.split('.').next());
        minor.and_then(|minor| minor.parse().ok()).filter(|minor| CONTRACTS.contains(minor)).ok_or_else(
            || {
                let (oldest, newest) = CONTRACTS.into_inner();
                Error::invalid(format!(
                    "contract: `{}` is not one of 1.{oldest} to 1.{newest}",
                    self.contract
                ))
                .remedy(format!("a newer Talos also takes a config of contract 1.{newest}"))
            },
        )
    }

    fn endpoint_host(&self) -> Result<String> {
        if unknown::in_text(&self.endpoint) {
            return Ok(self.endpoint.clone());
        }
        let url = Url::parse(&self.endpoint).ok().filter(|url| url.scheme() == "https");
        url.and_then(|url| Some(url.host_str()?.trim_matches(['[', ']']).to_owned())).ok_or_else(|| {
            Error::invalid(format!("endpoint: `{}` is not a URL such as https://host:6443", self.endpoint))
        })
    }

    fn image(&self, repository: &str) -> String {
        format!("{repository}:v{}", self.kubernetes_version.trim_start_matches('v'))
    }

    fn machine(&self, contract: u32, secrets: &Secrets) -> Value {
        let mut machine = json!({
            "type": self.role,
            "token": secrets.trustdinfo.token,
            "ca": { "crt": secrets.certs.os.crt, "key": "" },
            "certSANs": [],
            "kubelet": {
                "image": self.image("ghcr.io/siderolabs/kubelet"),
                "defaultRuntimeSeccompProfileEnabled": true,
                "disableManifestsDirectory": true,
            },
            "install": { "disk": "/dev/sda", "wipe": false },
            "features": {
                "diskQuotaSupport": true,
                "kubePrism": { "enabled": true, "port": 7445 },
                "hostDNS": { "enabled": true },
            },
        });
        if let Some(image) = &self.install_image {
            machine["install"]["image"] = json!(image);
        }
        if contract >= 8 {
            machine["features"]["hostDNS"]["forwardKubeDNSToHost"] = true.into();
        }
        if contract >= 12 {
            machine["install"]["grubUseUKICmdline"] = true.into();
        } else {
            merge(
                &mut machine["features"],
                json!({ "rbac": true, "stableHostname": true, "apidCheckExtKeyUsage": true }),
            );
        }
        if contract < 13 {
            machine["network"] = json!({});
        }
        machine
    }

    fn cluster(&self, contract: u32, secrets: &Secrets) -> Value {
        let mut cluster = json!({
            "id": secrets.cluster.id,
            "secret": secrets.cluster.secret,
            "controlPlane": { "endpoint": self.endpoint },
            "network": { "dnsDomain": "cluster.local", "podSubnets": ["10.244.0.0/16"], "serviceSubnets": ["10.96.0.0/12"] },
            "token": secrets.secrets.bootstraptoken,
            "ca": { "crt": secrets.certs.k8s.crt, "key": "" },
            "discovery": { "enabled": true, "registries": { "kubernetes": { "disabled": true }, "service": {} } },
        });
        if contract >= 8 || self.role == Role::ControlPlane {
            cluster["clusterName"] = json!(self.cluster_name);
        }
        cluster
    }

    fn control_plane(&self, contract: u32, secrets: &Secrets, host: String) -> Value {
        let (certs, kubernetes) = (&secrets.certs, &secrets.secrets);
        let component = |name| json!({ "image": self.image(&format!("registry.k8s.io/kube-{name}")) });
        let mut machine = json!({ "ca": certs.os });
        let mut cluster = json!({
            "ca": certs.k8s,
            "aggregatorCA": certs.k8saggregator,
            "serviceAccount": certs.k8sserviceaccount,
            "apiServer": component("apiserver"),
            "controllerManager": component("controller-manager"),
            "proxy": component("proxy"),
            "scheduler": component("scheduler"),
            "etcd": { "ca": certs.etcd },
        });
        let encryption = [
            ("aescbcEncryptionSecret", &kubernetes.aescbcencryptionsecret),
            ("secretboxEncryptionSecret", &kubernetes.secretboxencryptionsecret),
        ];
        for (key, secret) in encryption.into_iter().filter(|(_, secret)| secret.is_some()) {
            cluster[key] = json!(secret);
        }
        merge(&mut cluster["apiServer"], policies());
        if contract < 12 {
            merge(&mut cluster["apiServer"], json!({ "certSANs": [host], "disablePodSecurityPolicy": true }));
        }
        if contract >= 8 {
            machine["nodeLabels"] = json!({ "node.kubernetes.io/exclude-from-external-load-balancers": "" });
        }
        json!({ "machine": machine, "cluster": cluster })
    }
}

fn policies() -> Value {
    let pod_security = json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1alpha1",
        "kind": "PodSecurityConfiguration",
        "defaults": {
            "enforce": "baseline", "enforce-version": "latest",
            "audit": "restricted", "audit-version": "latest",
            "warn": "restricted", "warn-version": "latest",
        },
        "exemptions": { "namespaces": ["kube-system"], "runtimeClasses": [], "usernames": [] },
    });
    json!({
        "admissionControl": [{ "name": "PodSecurity", "configuration": pod_security }],
        "auditPolicy": { "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{ "level": "Metadata" }] },
    })
}
