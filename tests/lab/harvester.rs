//! A Harvester VM's user data, on a real node. Harvester itself is simulated.

use crate::rig::{self, until};

const VALUES: &str = "
cluster_name: c
vm: {qemu_agent_install: false, qemu_agent_enable: false}
worker: {node_count: 0}
control_plane:
  vip: 10.10.0.40
  files: [{path: /etc/given, content: text, owner: root, permissions: 0640}]
  runcmd: [touch /ran]
  ipam: static
  network: ['{version: 2, ethernets: {eth0: {addresses: [198.51.100.21/24]}}}']
";
/// Makes the flow's first VM, and adds the user that RKE2's profiles need.
const LOG_IN: &str = r#"
import "lib/harvester/params" as parameters;
import "lib/harvester/validate" as validate;
import "lib/rke2" as rke2;
fn params() { parameters::params() }
fn run(p) {
    let checked = validate::check(p);
    let node = checked.nodes[0] + harvester_vm(checked.nodes[0].vm) + #{ config: #{ profile: "etcd" } };
    rke2::meet_profile(checked.spec + #{ agent_password: "unused" }, node);
    output("login", ssh_exec(node, "whoami").stdout);
}"#;

#[test]
#[ignore = "needs the lab"]
fn its_user_data_boots_a_node_that_khost_verifies_and_logs_in_to() {
    rig::run(async |lab| {
        lab.write("log_in.rhai", LOG_IN);
        let user_data = || {
            let world = lab.world();
            world
                .list("harvester")
                .iter()
                .find_map(|it| it["stringData"]["userdata"].as_str().map(String::from))
        };
        let boot = async {
            until(async || user_data().is_some()).await;
            lab.boot("c-cp-0", 21, user_data().unwrap()).await
        };
        let (first, node) = tokio::join!(lab.flow("run", "log_in.rhai", VALUES, ""), boot);
        assert_eq!(first.ok().json()["outputs"]["login"], "khost\n");
        assert_eq!(node.run("stat -c %a /etc/given; id -gn etcd"), "640\netcd");
        assert!(node.has("/ran") && !node.has("/etc/ssh/ssh_host_ecdsa_key"));
        lab.flow("run", "log_in.rhai", VALUES, "").await.ok();
    });
}
