use std::os::unix::fs::PermissionsExt;

use khost_host::{ErrorKind, Value, yaml};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::ground::*;
use crate::ssh::sshd::Sshd;
use crate::support::{Bench, Run};

fn edited(kubeconfig: &str, pointer: &str, value: Value) -> Value {
    let mut config = yaml::from_str(kubeconfig).unwrap();
    *config.pointer_mut(pointer).unwrap() = value;
    json!({ "kubeconfig_text": config.to_string() })
}

pub async fn a_generated_kubeconfig_connects_with_verification_on(ground: &Ground) {
    let url = yaml::from_str(&ground.kubeconfig).unwrap()["clusters"][0]["cluster"]["server"].clone();
    let endpoints = json!([{ "name": "prod", "url": url }, { "name": "prod-2", "url": url }]);
    let run = ground.bench.apply();
    let text = run
        .ok("kubeconfig_for", json!([ground.kubeconfig, { "name": "prod", "endpoints": endpoints }]))
        .await;
    let config = yaml::from_str(text.as_str().unwrap()).unwrap();
    let cluster = &config["clusters"][0]["cluster"];
    assert_eq!(
        (&config["current-context"], &cluster["insecure-skip-tls-verify"]),
        (&json!("prod"), &Value::Null)
    );
    assert_eq!(cluster["proxy-url"].is_string(), ground.bench.env.get("KHOST_PROXY").is_some());
    let user = &config["users"][0]["user"];
    let credential = user["token"].as_str().or(user["client-key-data"].as_str()).unwrap();
    assert_eq!(run.dispatcher.redactor().text(credential), "[secret]");

    // With no KHOST_PROXY, as kubectl would use it.
    let elsewhere = Bench::bare();
    let readiness = elsewhere
        .apply()
        .ok("kubectl_ready", json!([{ "kubeconfig_text": text, "context": "prod-2" }]))
        .await;
    assert!(
        readiness["ready"] == true && readiness["version"].as_str().unwrap().starts_with("v1."),
        "{readiness}"
    );

    let mut misnamed = cluster.clone();
    misnamed["tls-server-name"] = "other.example.com".into();
    let target = edited(&ground.kubeconfig, "/clusters/0/cluster", misnamed);
    assert_says(
        &run.error("kubectl_list", json!([target, "nodes"])).await,
        &["cannot trust", "other.example.com"],
    );
}

pub async fn wrong_credentials_are_named_and_never_shown(ground: &Ground) {
    let run = ground.bench.apply();
    let target = edited(&ground.kubeconfig, "/users/0/user", json!({ "token": "not-the-token" }));
    assert_says(&run.error("kubectl_list", json!([target, "nodes"])).await, &["does not accept"]);
    assert_eq!(run.dispatcher.redactor().text("not-the-token"), "[secret]");
    let error = run.error("kubectl_list", json!([ground.kubeconfig, "nodes"])).await;
    assert!(error.remedy.unwrap().contains("kubeconfig_text") && !error.message.contains("user"));
    assert_says(
        &run.error("kubectl_list", json!([{ "context": "none" }, "nodes"])).await,
        &["no context `none`"],
    );
}

#[tokio::test]
async fn a_server_that_is_down_is_unreachable_and_not_ready() {
    let (_socket, address) = refusing_socket();
    let text = json!({
        "current-context": "a",
        "contexts": [{ "name": "a", "context": { "cluster": "a" } }],
        "clusters": [{ "name": "a", "cluster": { "server": format!("http://{address}") } }],
    });
    let bench = Bench::bare();
    let (run, target) = (bench.apply(), json!({ "kubeconfig_text": text.to_string() }));
    let error = run.error("kubectl_get", json!([target, "Node", "a", { "timeout": 0.1 }])).await;
    assert_eq!(error.kind, ErrorKind::Unreachable);
    for timeout in [0.0, 0.1] {
        let readiness = run.ok("kubectl_ready", json!([target, { "timeout": timeout }])).await;
        assert!(
            readiness["ready"] == false && readiness["reason"].as_str().unwrap().contains("refused"),
            "{readiness}"
        );
    }
    assert_says(&run.error("kubectl_ready", json!([{}])).await, &["no kubeconfig at ~/.kube/config"]);
}

/// Serves one `CONNECT` to this address, and no second one.
async fn http_proxy(server: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut client = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while client.read_line(&mut head).await.unwrap() > 2 {}
        assert!(head.starts_with("CONNECT kubernetes:443 "), "{head}");
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await.unwrap()).await.ok();
    });
    url
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_real_api_server_is_reached_through_a_proxy_with_an_exec_plugin() {
    let ground = Ground::real(false).await;
    let plane = ground.real.as_ref().unwrap();
    let credential =
        json!({ "apiVersion": "client.authentication.k8s.io/v1", "status": { "token": plane.token } });
    let plugin =
        ground.bench.file("work/login", format!("#!/bin/sh\necho >>\"$0.runs\"\necho '{credential}'\n"));
    std::fs::set_permissions(&plugin, PermissionsExt::from_mode(0o700)).unwrap();
    ground.bench.file("work/ca.pem", &plane.ca_pem);
    let mut config = yaml::from_str(&ground.kubeconfig).unwrap();
    let proxy = http_proxy(plane.url.replace("https://", "")).await;
    config["clusters"][0]["cluster"] =
        json!({ "server": "https://kubernetes", "proxy-url": proxy, "certificate-authority": "ca.pem" });
    config["users"][0]["user"] = json!({ "exec": { "command": "./login", "interactiveMode": "Never" } });
    let path = ground.bench.file("work/config", config.to_string());

    let maps: Vec<_> = (0..50).map(|n| config_map("default", &format!("c{n}"), json!({}))).collect();
    let run = ground.bench.apply();
    run.ok("kubectl_apply", json!([path, maps])).await;
    assert!(!run.ok("kubectl_get", json!([path, "cm", "c49"])).await.is_null());
    assert_eq!(std::fs::read_to_string(plugin.with_extension("runs")).unwrap(), "\n");
}

/// Applies and waits through a tunnel, then has its connection cut and goes on.
async fn work_through_a_tunnel(run: Run, target: Value, cut: impl FnOnce()) {
    let maps: Vec<_> = (0..100).map(|n| config_map("default", &format!("c{n}"), json!({}))).collect();
    let wait = run.ok("kubectl_wait", json!([target, "cm", { "name": "c99" }]));
    tokio::join!(wait, run.ok("kubectl_apply", json!([target, maps])));
    cut();
    assert_eq!(run.ok("kubectl_apply", json!([target, maps])).await["changed"], false);
    assert_eq!(run.finish().await.len(), maps.len());
}

#[tokio::test]
async fn a_server_on_its_own_loopback_is_reached_via_ssh() {
    let ground = Ground::simulated().await;
    let target = json!({ "server": "https://127.0.0.1:6443", "via": format!("root@{SERVER}") });
    let cut = || ground.bench.sim().inject("drop,service=kube".parse().unwrap());
    work_through_a_tunnel(ground.bench.apply(), target, cut).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and sshd"]
async fn one_tunnel_through_a_real_sshd_carries_everything_and_is_dug_again() {
    let ground = Ground::real(false).await;
    let (sshd, bench) = Sshd::with_operator("LogLevel DEBUG1").await;
    let target = json!({ "kubeconfig_text": ground.kubeconfig, "via": sshd.host() });
    work_through_a_tunnel(bench.apply(), target, || sshd.cut_connections()).await;
    assert_eq!(sshd.read("log").matches("ctype direct-tcpip").count(), 2);
}
