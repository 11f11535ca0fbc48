//! What differs between the distributions that share k3s's design.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Distribution {
    K3s,
}

pub struct Facts {
    /// Names its folders, annotations and secrets, and in capitals its environment variables.
    pub program: &'static str,
    /// Where nodes join, if not at the API's port.
    pub join_port: Option<u16>,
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
        }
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::K3S;
    use crate::cluster::object::Object;

    #[test]
    #[ignore = "needs KHOST_SPECS"]
    fn the_key_table_agrees_with_the_flags_of_k3s() {
        let path = format!("{}/k3s-config-keys.json", std::env::var("KHOST_SPECS").unwrap());
        let spec: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        for (role, own) in [("server", K3S.server_keys), ("agent", K3S.agent_keys)] {
            let ours: BTreeSet<_> =
                K3S.shared_keys.split_whitespace().chain(own.split_whitespace()).collect();
            assert_eq!(ours, spec[role].items().iter().map(Object::text).collect());
        }
    }
}
