//! The bundled examples.

use crate::support::Site;

#[tokio::test]
async fn web_servers_come_up_behind_their_load_balancer() {
    let site = Site::start().await;
    site.untouched(site.khost("plan examples/web.rhai")).await.ok();
    site.khost("run examples/web.rhai").await.ok().says(&["url: http://"]);
    assert_eq!(site.node_file("web-2", "/var/www/html/index.html").unwrap(), "Hello from web-2");
    site.untouched(site.khost("run examples/web.rhai")).await.ok();
}

#[tokio::test]
async fn lua_builds_a_cluster_with_the_bundled_flow_and_deploys_to_it() {
    let site = Site::start().await;
    site.untouched(site.khost("plan examples/app.lua")).await.ok().says(&["deploy the app"]);
    site.khost("run examples/app.lua").await.ok();
    assert!(site.world().has_object("Deployment/hello"));
    site.untouched(site.khost("run examples/app.lua")).await.ok();
    site.khost("status khost").await.ok().says(&["khost-workers-2 agent Ready"]);
}

#[tokio::test]
async fn nodes_are_patched_rebooted_and_reported_on() {
    let site = Site::start().await;
    let hosts = "{servers: [{host: root@10.1.0.1, name: s1}], agents: [{host: root@10.1.0.2, name: w1}]}";
    let built = site.flow("run", "ssh_k3s.rhai", hosts, "").await.ok().json();
    let kubeconfig = built["outputs"]["kubeconfig"].as_str().unwrap();
    site.khost(&format!("run examples/patch.rhai --set kubeconfig={kubeconfig}")).await.ok();
    let world = site.world();
    assert_eq!(world.list("not_simulated"), ["apt-get -q -y upgrade"]);
    for node in ["s1", "w1"].map(|name| world.node(name)) {
        assert!(node["restarts"] == 1 && node["ready"] == true && node["unschedulable"] == false, "{node}");
    }

    let report =
        site.khost("run examples/fleet.rhai --set hosts=[root@10.1.0.1,root@10.1.0.2]").await.ok().stdout;
    assert_eq!(report.lines().filter(|line| line.ends_with("amd64")).count(), 2, "{report}");
}
