//! `hetzner_k3s.rhai` on servers that boot from the user data that it sends.

use crate::rig::{self, Lab, until};

const SCRIPT: &str = "hetzner_k3s.rhai";
const PARAMS: &str = "name: c\ncloud_controller: {enabled: false}\ncsi: {enabled: false}\n";
const NODES: [&str; 3] = ["c-server-1", "c-workers-1", "c-workers-2"];

#[test]
#[ignore = "needs root and the lab"]
fn a_cluster_is_built_rebooted_reconfigured_and_destroyed() {
    rig::run(async |lab| {
        let built = lab.converge("run", SCRIPT, PARAMS).await.ok();
        assert!(!built.text().contains("with warnings"), "{}", built.text());
        lab.assert_ready(&built, &NODES).await;
        for name in NODES {
            assert_host_key_was_rotated(lab, name);
            let address = &lab.node_object(&built, name).await["status"]["addresses"][0]["address"];
            assert_eq!(address, &lab.world().server(name)["private_net"][0]["ip"]);
        }
        lab.assert_settled(SCRIPT, PARAMS).await;

        let nodes = NODES.map(|name| lab.node(name));
        let [server, worker, _] = &nodes;
        tokio::join!(server.reboot("k3s"), worker.reboot("k3s-agent"));
        for node in [server, worker] {
            let boot =
                async || lab.node_object(&built, &node.name).await["status"]["nodeInfo"]["bootID"].take();
            until(async || boot().await == node.boot_id()).await;
        }
        lab.assert_settled(SCRIPT, PARAMS).await;
        lab.assert_ready(&built, &NODES).await;

        let untouched = server.invocation("k3s");
        let changed = format!("{PARAMS}agent_config: {{kubelet-arg: [max-pods=42]}}\n");
        lab.converge("run", SCRIPT, &changed).await.ok();
        for (name, pods) in NODES.into_iter().zip(["110", "42", "42"]) {
            assert_eq!(lab.node_object(&built, name).await["status"]["capacity"]["pods"], pods);
        }
        assert_eq!(server.invocation("k3s"), untouched);

        let by_name = "get nodes --tls-server-name api.example";
        lab.kubectl(&built, by_name).await.fails(&["x509"]);
        lab.converge("run", SCRIPT, &format!("{changed}tls_names: [api.example]")).await.ok();
        lab.kubectl(&built, by_name).await.ok();

        lab.converge("destroy", SCRIPT, PARAMS).await.ok();
        assert_eq!(lab.world().resources(), [""; 0]);
        until(async || !nodes.iter().any(rig::Node::is_on)).await;
    });
}

/// The key from the user data is neither on the disk, nor served, nor in the label, which names the served one.
fn assert_host_key_was_rotated(lab: &Lab, name: &str) {
    let node = lab.node(name);
    assert!(node.run("cat /var/lib/cloud/instance/user-data.txt").contains("ecdsa_private"));
    assert_eq!(node.run("cd /etc/ssh; echo ssh_host_*"), "ssh_host_ed25519_key ssh_host_ed25519_key.pub");
    assert_eq!(node.run("ssh-keyscan -q -T 60 localhost | cut -d ' ' -f 2"), "ssh-ed25519");
    let fingerprint = node.run(
        "ssh-keyscan -q -T 60 localhost | cut -d ' ' -f 3 | base64 -d | openssl sha256 -binary | base32 | tr -d =",
    );
    let labels = lab.world().server(name)["labels"].clone();
    assert_eq!(labels["khost/host-key"], fingerprint.to_lowercase());
    assert_eq!(labels.get("khost/host-key-one-time"), None);
}
