//! `ssh_k3s.rhai` on hosts with three kinds of login: root, sudo, and sudo with a password behind a jump host.

use crate::rig::{self, Node};

pub const ROOT: &str = "ssh_authorized_keys: [KEY]";
pub const SUDO: &str = "users: [{name: admin, sudo: 'ALL=(ALL) NOPASSWD:ALL', ssh_authorized_keys: [KEY]}]";
pub const SUDO_WITH_PASSWORD: &str = "users: [{name: careful, shell: /bin/bash, sudo: 'ALL=(ALL) ALL', \
    lock_passwd: false, plain_text_passwd: 'open sesame', ssh_authorized_keys: [KEY]}]";
const NO_SUDO: &str = "users: [{name: guest, ssh_authorized_keys: [KEY]}]";

const SCRIPT: &str = "ssh_k3s.rhai";
const JUMP: &str = "jump: guest@198.51.100.100, ";
const PASSWORD: &str = "sudo_password: open sesame";

fn params() -> String {
    format!(
        "name: c
servers: [{{host: root@198.51.100.101, node_ip: 10.0.0.101}}]
agents:
  - {{host: admin@198.51.100.102, node_ip: 10.0.0.102, labels: {{disk: ssd}}}}
  - {{host: careful@10.0.0.103, {JUMP}{PASSWORD}}}
"
    )
}

#[test]
#[ignore = "needs root and the lab"]
fn hosts_are_installed_rebooted_reconfigured_and_uninstalled() {
    rig::run(async |lab| {
        let (_, s1, w1, w2) = tokio::join!(
            lab.host("bastion", 100, NO_SUDO),
            lab.host("s1", 101, ROOT),
            lab.host("w1", 102, SUDO),
            lab.host("w2", 103, SUDO_WITH_PASSWORD),
        );
        let (hosts, params) = ([&s1, &w1, &w2], params());
        for (from, to, complaint) in
            [(JUMP, "", "10.0.0.103"), (PASSWORD, "", "sudo"), (PASSWORD, "sudo_password: wrong", "sudo")]
        {
            lab.converge("run", SCRIPT, &params.replace(from, to)).await.fails(&[complaint]);
        }
        assert_ne!(lab.converge("plan", SCRIPT, &params).await.ok().changes(), [""; 0]);
        assert_eq!(hosts.map(traces), [""; 3]);

        let built = lab.converge("run", SCRIPT, &params).await.ok();
        lab.assert_ready(&built, &["s1", "w1", "w2"]).await;
        assert_eq!(lab.node_object(&built, "w1").await["metadata"]["labels"]["disk"], "ssd");
        assert!(!(built.text() + &w2.run("journalctl --no-pager")).contains("open sesame"));
        let token = s1.run("cut -d : -f 4 /var/lib/rancher/k3s/server/agent-token");
        assert!(!w2.run("journalctl --no-pager").contains(&token));
        lab.assert_settled(SCRIPT, &params).await;
        assert_the_stand_in_refuses_what_k3s_would(&w1);

        w2.reboot("k3s-agent ssh").await;
        lab.assert_settled(SCRIPT, &params).await;

        let with_environment = format!(r#"{params}service: {{env: {{ODD: 'a "b" $c \d'}}}}"#);
        lab.converge("run", SCRIPT, &with_environment).await.ok();
        for (host, unit) in hosts.into_iter().zip(["k3s", "k3s-agent", "k3s-agent"]) {
            let odd = format!("grep -z ^ODD= /proc/$(systemctl show --value -p MainPID {unit})/environ");
            assert_eq!(host.run(&odd), "ODD=a \"b\" $c \\d\0");
        }
        lab.assert_ready(&built, &["s1", "w1", "w2"]).await;

        lab.converge("destroy", SCRIPT, &with_environment).await.ok();
        assert_eq!(hosts.map(traces), [""; 3]);
        assert_eq!(lab.converge("destroy", SCRIPT, &params).await.ok().changes(), [""; 0]);
    });
}

/// The files and processes of k3s and khost on a host.
fn traces(host: &Node) -> String {
    host.run(
        r"find /etc /usr/local /var/lib /tmp /root /home ! -type d \( -path '*rancher*' -o -path '*k3s*' -o -path '*khost*' \)
          pgrep -l 'k3s|kube|etcd|containerd' || true",
    )
}

/// Otherwise the lab would pass whatever khost wrote.
fn assert_the_stand_in_refuses_what_k3s_would(agent: &Node) {
    let other_authority = format!("token: 'K10{}::node:x'", "0".repeat(64));
    for (setting, complaint) in [
        ("tls-san: [a]", "not defined: -tls-san"),
        ("flannel-iface: eth9", "unable to find interface"),
        ("token: wrong", "does not take the token"),
        (&other_authority, "CA hash does not match"),
    ] {
        let file = "/etc/rancher/k3s/config.yaml.d/99-bad.yaml";
        agent
            .try_run(&format!("trap 'rm {file}' EXIT; echo \"{setting}\" >{file}; k3s agent"))
            .fails(&[complaint]);
    }
}
