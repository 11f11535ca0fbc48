//! What differs between the distributions that share k3s's design.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Distribution {
    K3s,
    Rke2,
}

pub struct Facts {
    /// Names its folders, annotations and secrets, and in capitals its environment variables.
    pub program: &'static str,
    /// Where nodes join, if not at the API's port.
    pub join_port: Option<u16>,
    /// Whether a first server uses etcd unasked, and never SQLite.
    pub always_etcd: bool,
    /// The name of the DNS component, and of its Deployment.
    pub dns: (&'static str, &'static str),
    /// Configuration keys of both roles, separated by white space.
    pub shared_keys: &'static str,
    pub server_keys: &'static str,
    pub agent_keys: &'static str,
    /// The keys that a joining server must share with the one that it joins, and their defaults.
    pub critical: &'static [(&'static str, &'static str)],
}

impl Distribution {
    pub fn facts(self) -> &'static Facts {
        match self {
            Self::K3s => &K3S,
            Self::Rke2 => &RKE2,
        }
    }

    /// That of a program, by its name or path.
    pub fn of(program: &str) -> Self {
        if program.rsplit('/').next() == Some(RKE2.program) { Self::Rke2 } else { Self::K3s }
    }

    pub fn program(self) -> &'static str {
        self.facts().program
    }

    pub fn config_path(self, name: &str) -> String {
        format!("/etc/rancher/{}/{name}", self.program())
    }

    pub fn default_data_dir(self) -> String {
        format!("/var/lib/rancher/{}", self.program())
    }

    pub fn etcd_annotation(self, name: &str) -> String {
        format!("etcd.{}.cattle.io/{name}", self.program())
    }

    pub fn node_annotation(self, name: &str) -> String {
        format!("{}.io/{name}", self.program())
    }

    pub fn password_secret(self, node: &str) -> String {
        format!("{node}.node-password.{}", self.program())
    }
}

const K3S: Facts = Facts {
    program: "k3s",
    join_port: None,
    always_etcd: false,
    dns: ("coredns", "coredns"),
    shared_keys: "
        airgap-extra-registry alsologtostderr bind-address config container-runtime-endpoint
        data-dir debug default-runtime disable-default-registry-endpoint docker enable-pprof
        flannel-cni-conf flannel-conf flannel-iface image-credential-provider-bin-dir
        image-credential-provider-config image-service-endpoint kube-proxy-arg kubelet-arg
        lb-server-port log node-external-dns node-external-ip node-internal-dns node-ip node-label
        node-name node-taint nonroot-devices pause-image prefer-bundled-bin private-registry
        protect-kernel-defaults resolv-conf rootless selinux server snapshotter token token-file v
        vmodule vpn-auth vpn-auth-file with-node-id",
    server_keys: "
        advertise-address advertise-port agent-token agent-token-file apiserver-bind-address
        apiserver-port cluster-cidr cluster-dns cluster-domain cluster-init cluster-reset
        cluster-reset-restore-path datastore-cafile datastore-certfile datastore-endpoint
        datastore-keyfile default-local-storage-path disable disable-agent disable-apiserver
        disable-cloud-controller disable-controller-manager disable-etcd disable-helm-controller
        disable-kube-proxy disable-network-policy disable-scheduler egress-selector-mode
        embedded-registry etcd-arg etcd-disable-snapshots etcd-expose-metrics etcd-s3
        etcd-s3-access-key etcd-s3-bucket etcd-s3-bucket-lookup-type etcd-s3-config-secret
        etcd-s3-endpoint etcd-s3-endpoint-ca etcd-s3-folder etcd-s3-insecure etcd-s3-proxy
        etcd-s3-region etcd-s3-retention etcd-s3-secret-key etcd-s3-session-token
        etcd-s3-skip-ssl-verify etcd-s3-timeout etcd-snapshot-compress etcd-snapshot-dir
        etcd-snapshot-name etcd-snapshot-reconcile-interval etcd-snapshot-restrictions
        etcd-snapshot-retention etcd-snapshot-schedule-cron flannel-backend flannel-external-ip
        flannel-ipv6-masq helm-controller-arg helm-job-image https-listen-port kine-tls
        kube-apiserver-arg kube-cloud-controller-arg kube-cloud-controller-manager-arg
        kube-controller-arg kube-controller-manager-arg kube-scheduler-arg secrets-encryption
        secrets-encryption-provider service-cidr service-node-port-range servicelb-namespace
        supervisor-metrics supervisor-port system-default-registry tls-san tls-san-security
        write-kubeconfig write-kubeconfig-group write-kubeconfig-mode write-kubeconfig-name",
    agent_keys: "disable-apiserver-lb",
    critical: &[
        ("cluster-cidr", "10.42.0.0/16"),
        ("cluster-dns", ""),
        ("cluster-domain", "cluster.local"),
        ("disable-cloud-controller", "false"),
        ("disable-helm-controller", "false"),
        ("disable-network-policy", "false"),
        ("egress-selector-mode", "agent"),
        ("embedded-registry", "false"),
        ("flannel-backend", "vxlan"),
        ("flannel-external-ip", "false"),
        ("flannel-ipv6-masq", "false"),
        ("secrets-encryption", "false"),
        ("secrets-encryption-provider", "aescbc"),
        ("service-cidr", "10.43.0.0/16"),
        ("supervisor-metrics", "false"),
    ],
};

const RKE2: Facts = Facts {
    program: "rke2",
    join_port: Some(9345),
    always_etcd: true,
    dns: ("rke2-coredns", "rke2-coredns-rke2-coredns"),
    shared_keys: "
        airgap-extra-registry alsologtostderr audit-policy-file bind-address
        cloud-controller-manager-extra-env cloud-controller-manager-extra-mount
        cloud-controller-manager-image cloud-provider-config cloud-provider-name config
        container-runtime-endpoint control-plane-probe-configuration control-plane-resource-limits
        control-plane-resource-requests data-dir debug default-runtime
        disable-default-registry-endpoint enable-pprof etcd-extra-env etcd-extra-mount etcd-image
        image-credential-provider-bin-dir image-credential-provider-config kube-apiserver-extra-env
        kube-apiserver-extra-mount kube-apiserver-image kube-controller-manager-extra-env
        kube-controller-manager-extra-mount kube-controller-manager-image kube-proxy-arg
        kube-proxy-extra-env kube-proxy-extra-mount kube-proxy-image kube-scheduler-extra-env
        kube-scheduler-extra-mount kube-scheduler-image kubelet-arg kubelet-path lb-server-port log
        node-external-dns node-external-ip node-internal-dns node-ip node-label node-name
        node-name-from-cloud-provider-metadata node-taint nonroot-devices pause-image
        pod-security-admission-config-file private-registry profile protect-kernel-defaults
        resolv-conf runtime-image selinux server snapshotter system-default-registry token
        token-file v vmodule with-node-id",
    server_keys: "
        advertise-address agent-token agent-token-file cluster-cidr cluster-dns cluster-domain
        cluster-reset cluster-reset-restore-path cni datastore-cafile datastore-certfile
        datastore-endpoint datastore-keyfile disable disable-agent disable-apiserver
        disable-cloud-controller disable-controller-manager disable-etcd disable-kube-proxy
        disable-scheduler egress-selector-mode embedded-registry enable-servicelb etcd-arg
        etcd-disable-snapshots etcd-expose-metrics etcd-s3 etcd-s3-access-key etcd-s3-bucket
        etcd-s3-bucket-lookup-type etcd-s3-config-secret etcd-s3-endpoint etcd-s3-endpoint-ca
        etcd-s3-folder etcd-s3-insecure etcd-s3-proxy etcd-s3-region etcd-s3-retention
        etcd-s3-secret-key etcd-s3-session-token etcd-s3-skip-ssl-verify etcd-s3-timeout
        etcd-snapshot-compress etcd-snapshot-dir etcd-snapshot-name etcd-snapshot-reconcile-interval
        etcd-snapshot-retention etcd-snapshot-schedule-cron helm-controller-arg helm-job-image
        ingress-controller kube-apiserver-arg kube-cloud-controller-manager-arg
        kube-controller-manager-arg kube-scheduler-arg prime secrets-encryption
        secrets-encryption-provider service-cidr service-node-port-range servicelb-namespace
        supervisor-metrics tls-san tls-san-security write-kubeconfig write-kubeconfig-group
        write-kubeconfig-mode",
    agent_keys: "",
    critical: &[
        ("cluster-cidr", "10.42.0.0/16"),
        ("cluster-dns", ""),
        ("cluster-domain", "cluster.local"),
        ("disable-cloud-controller", "false"),
        ("disable-kube-proxy", "false"),
        ("egress-selector-mode", "agent"),
        ("service-cidr", "10.43.0.0/16"),
    ],
};

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{K3S, RKE2};
    use crate::cluster::object::Object;

    #[test]
    #[ignore = "needs KHOST_SPECS"]
    fn the_key_tables_agree_with_the_programs_flags() {
        for facts in [K3S, RKE2] {
            let path =
                format!("{}/{}-config-keys.json", std::env::var("KHOST_SPECS").unwrap(), facts.program);
            let spec: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
            for (role, own) in [("server", facts.server_keys), ("agent", facts.agent_keys)] {
                let ours: BTreeSet<_> =
                    facts.shared_keys.split_whitespace().chain(own.split_whitespace()).collect();
                assert_eq!(ours, spec[role].items().iter().map(Object::text).collect());
            }
        }
    }
}
