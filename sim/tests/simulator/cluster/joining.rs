//! Configuration, founding and joining.

use UnitState::{Activating, Active, Failed};

use super::*;

#[tokio::test]
async fn servers_and_agents_join_with_the_tokens_that_the_first_server_wrote() {
    let site = Site::new().await;
    let first = site.found(json!({ "agent-token": "limited" })).await;
    let [token, agent_token] =
        ["token", "agent-token"].map(|it| site.read(&first, &format!("{DATA}/server/{it}")));
    let hash = site.cluster()["ca_fingerprint"].as_str().unwrap().to_string();
    assert_eq!(
        [&token, &agent_token],
        [&format!("K10{hash}::server:secret\n"), &format!("K10{hash}::node:limited\n")]
    );
    site.server("s2", &first, json!({ "token": token.trim() })).await;
    site.agent("a1", &first, json!({ "token": agent_token.trim() })).await;
    assert_eq!(site.ready(), ["a1", "s1", "s2"]);
    assert_eq!(site.cluster()["etcd_members"], json!(["s1", "s2"]));
    assert_eq!(condition(&site.kube(&first).get("/api/v1/nodes/s2").await, "EtcdIsVoter")["status"], "True");
    let upstart = site.server("s3", &first, json!({ "token": agent_token.trim() })).await;
    site.assert_stuck(&upstart, Failed, "401 Unauthorized").await;
}

#[tokio::test]
async fn cluster_init_founds_a_cluster_only_where_there_is_no_data() {
    let site = Site::new().await;
    let first = site.found(json!({})).await;
    let second = site.server("s2", &first, json!({ "cluster-init": true })).await;
    site.restart(&second, json!({ "cluster-init": true })).await;
    assert_eq!(site.ready(), ["s1", "s2"]);
    let stray = site.launch("s3", "k3s", json!({ "cluster-init": true })).await;
    let clusters = site.clusters();
    assert_ne!(clusters[0]["ca_fingerprint"], clusters[1]["ca_fingerprint"]);
    site.sh(&stray, "k3s-uninstall.sh").await;
    assert_eq!(site.clusters().len(), 1);
}

#[tokio::test]
async fn sqlite_cannot_be_joined_until_it_is_migrated() {
    let site = Site::new().await;
    let first = site.launch("s1", "k3s", json!({})).await;
    let second = site.server("s2", &first, json!({})).await;
    site.assert_stuck(&second, Failed, "etcd datastore disabled").await;
    site.restart(&first, json!({ "cluster-init": true })).await;
    site.systemctl(&second, "restart").await;
    assert_eq!(site.cluster()["etcd_members"], json!(["s1", "s2"]));
}

#[tokio::test]
async fn a_bad_configuration_is_named_in_the_journal() {
    let site = Site::new().await;
    let first = site.found(json!({ "colour": "red" })).await;
    site.assert_stuck(&first, Active, "Unknown flag --colour").await;
    let (agent, server) = (site.blank("a1", "k3s-agent").await, site.blank("s2", "k3s").await);
    site.install(&agent, VERSION).await;
    site.install(&server, VERSION).await;
    let foreign = format!("K10{}::node:secret", "0".repeat(64));
    for (node, extra, state, logged) in [
        (&agent, json!({ "tls-san": ["x"] }), Failed, "flag provided but not defined: -tls-san"),
        (&agent, json!({ "node-label": { "a": "b" } }), Failed, "must be a scalar"),
        (&agent, json!({ "node-label": ["node-role.kubernetes.io/web=true"] }), Failed, "--node-labels"),
        (&agent, json!({ "node-taint": ["a=b:Never"] }), Failed, "invalid taint effect"),
        (&agent, json!({ "token": "wrong" }), Activating, "401 Unauthorized"),
        (&agent, json!({ "token": foreign }), Activating, "token CA hash does not match"),
        (&agent, json!({ "flannel-iface": "eth9" }), Activating, "unable to find interface eth9"),
        (&agent, json!({ "server": "https://10.0.0.200:6443" }), Activating, "failed to get CA certs"),
        (&server, json!({ "cluster-cidr": "10.50.0.0/16" }), Failed, "mismatched: cluster-cidr"),
        (&server, json!({ "disable": ["servicelb"] }), Failed, "mismatched: disable-service-lb"),
    ] {
        site.restart(node, merged(json!({ "server": first.url() }), extra)).await;
        site.assert_stuck(node, state, logged).await;
    }
    assert_eq!(site.ready(), ["s1"]);
    site.restart(&first, json!({ "token": "new" })).await;
    site.assert_stuck(&first, Failed, "encrypted with different token").await;
    site.restart(&first, json!({ "node-ip": first.public })).await;
    site.assert_stuck(&first, Failed, "not a member of the etcd cluster").await;
}

#[tokio::test]
async fn drop_ins_replace_or_append_and_taints_apply_only_once() {
    let site = Site::new().await;
    let first = site.found(json!({ "node-label": ["old=1"], "node-taint": ["first=1:NoSchedule"] })).await;
    for (file, text) in [("1.yaml", "node-label: [b=1]"), ("2.yml", "node-label+: c=1")] {
        site.on(&first, |machine| machine.write(&format!("{CONFIG}.d/{file}"), text, 0o600));
    }
    site.restart(&first, json!({ "node-label": ["a=1"], "node-taint": ["second=1:NoSchedule"] })).await;
    let node = site.cluster()["nodes"][0].take();
    assert_eq!(["old", "a", "b", "c"].map(|it| node["labels"][it] == "1"), [true, false, true, true]);
    assert_eq!(node["taints"], json!([{ "key": "first", "value": "1", "effect": "NoSchedule" }]));
    assert_eq!(node["restarts"], 1);
}

#[tokio::test]
async fn a_firewall_holds_a_join_until_it_is_opened() {
    let site = Site::new().await;
    let first = site.found(json!({})).await;
    let applied = json!([{ "type": "server", "server": { "id": first.id } }]);
    let firewall = site.cloud.create("firewalls", json!({ "name": "closed", "apply_to": applied })).await;
    let agent = site.agent("a1", &first, json!({ "server": format!("https://{}:6443", first.public) })).await;
    site.assert_stuck(&agent, Activating, "timed out").await;
    let rule = json!({ "direction": "in", "protocol": "tcp", "port": "6443", "source_ips": ["0.0.0.0/0"] });
    site.cloud.post(&format!("/firewalls/{firewall}/actions/set_rules"), json!({ "rules": [rule] })).await;
    site.cloud.skip(1);
    assert_eq!(site.ready(), ["a1", "s1"]);
}

#[tokio::test]
async fn servers_started_together_join_in_turn_and_are_counted() {
    let site = Site::with_latency("none,etcd_join=1h").await;
    let [_, second, third] = site.three_servers().await;
    site.assert_stuck(&third, Activating, "too many learner").await;
    site.cloud.skip(3601);
    assert_eq!([site.state(&second), site.state(&third)], [Active, Activating]);
    site.cloud.skip(3601);
    assert_eq!((site.ready().len(), &site.cluster()["most_joins_at_once"]), (3, &json!(2)));
}

#[tokio::test]
async fn nodes_beyond_the_pod_range_stay_unready() {
    let site = Site::new().await;
    let first = site.found(json!({ "cluster-cidr": "10.42.0.0/23" })).await;
    site.agent("a1", &first, json!({})).await;
    site.assert_stuck(&site.agent("a2", &first, json!({})).await, Active, "no remaining CIDRs").await;
    assert_eq!(site.ready(), ["a1", "s1"]);
}

#[tokio::test]
async fn manifests_and_static_pods_follow_their_files() {
    let site = Site::new().await;
    let first = site.found(json!({})).await;
    let map = |name| named(name, json!({ "apiVersion": "v1", "kind": "ConfigMap" }));
    let pod = named(
        "web",
        json!({ "apiVersion": "v1", "kind": "Pod", "spec": { "containers": [{ "name": "a" }] } }),
    );
    let (manifest, static_pod) =
        (format!("{DATA}/server/manifests/app.yaml"), format!("{DATA}/agent/pod-manifests"));
    let present =
        || ["ConfigMap/a", "ConfigMap/b", "Pod/web-s1", "Deployment/traefik"].map(|it| site.has(it));
    site.sh(&first, &format!("printf '%s\\n' '{}' --- '{}' > {manifest}", map("a"), map("b"))).await;
    site.sh(&first, &format!("mkdir -p {static_pod}; echo '{pod}' > {static_pod}/web.yaml")).await;
    assert_eq!(present(), [true; 4]);
    site.sh(&first, &format!("echo '{}' > {manifest}; rm {static_pod}/web.yaml", map("a"))).await;
    site.sh(&first, &format!("rm {manifest}")).await;
    site.restart(&first, json!({ "disable": ["traefik"] })).await;
    assert_eq!(present(), [true, false, false, false]);
}
