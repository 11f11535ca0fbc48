//! Simulated web hosts, through the proxy and with TLS verification on.

use aws_lc_rs::digest::{SHA256, digest};
use khost_sim::Options;
use serde_json::json;

use crate::support::Cloud;

fn browser(cloud: &Cloud) -> reqwest::Client {
    let authority =
        reqwest::Certificate::from_pem(&std::fs::read(&cloud.env["KHOST_CA_FILE"]).unwrap()).unwrap();
    let proxy = reqwest::Proxy::all(&cloud.env["KHOST_PROXY"]).unwrap();
    reqwest::Client::builder().proxy(proxy).tls_certs_only([authority]).build().unwrap()
}

async fn fetch(cloud: &Cloud, url: &str) -> (u16, String) {
    let response = browser(cloud).get(url).bearer_auth(&cloud.env["HCLOUD_TOKEN"]).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn a_k3s_release_matches_its_checksums() {
    let cloud = Cloud::start().await;
    let releases = "https://github.com/k3s-io/k3s/releases/download";
    let (_, binary) = fetch(&cloud, &format!("{releases}/v1.36.4%2Bk3s1/k3s-arm64")).await;
    assert_eq!(binary, "#!khost-sim k3s v1.36.4+k3s1 arm64\n");
    let sum = data_encoding::HEXLOWER.encode(digest(&SHA256, binary.as_bytes()).as_ref());
    let (_, sums) = fetch(&cloud, &format!("{releases}/v1.36.4+k3s1/sha256sum-arm64.txt")).await;
    assert!(sums.lines().any(|line| line == format!("{sum}  k3s-arm64")), "{sums}");
    assert_eq!(fetch(&cloud, &format!("{releases}/v1.36.4/k3s")).await.0, 404);
    assert_eq!(fetch(&cloud, "https://get.k3s.io").await.1, "#!khost-sim k3s-install\n");
    assert_eq!(cloud.sim.show()["assumptions"], json!([]));
}

#[tokio::test]
async fn an_unknown_url_is_assumed_and_listed_without_its_query() {
    let cloud = Cloud::start().await;
    let (_, manifest) = fetch(&cloud, "http://files.example/My_App.yaml?key=secret").await;
    assert!(
        manifest.contains("kind: ConfigMap") && manifest.contains("files-example-my-app-yaml"),
        "{manifest}"
    );
    let shown = cloud.sim.show();
    assert!(shown["assumptions"][0].as_str().unwrap().starts_with("http://files.example/My_App.yaml "));
    assert!(!shown.to_string().contains("secret"));
}

#[tokio::test]
async fn the_caller_learns_its_pinned_address_and_reaches_hetzner_by_its_real_name() {
    let cloud = Cloud::with(Options { caller_ip: "198.51.100.24".parse().ok(), ..Options::default() }).await;
    assert_eq!(fetch(&cloud, "https://ip.hetzner.com").await.1.trim(), "198.51.100.24");
    assert!(fetch(&cloud, "https://api.hetzner.cloud/v1/locations").await.1.contains("fsn1"));
}

#[tokio::test]
async fn the_proxy_passes_nothing_on_to_real_sockets() {
    let cloud = Cloud::start().await;
    let own = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let refused = cloud.dial("127.0.0.1", own.local_addr().unwrap().port()).await;
    assert!(matches!(refused, Err(tokio_socks::Error::ConnectionRefused)));
    assert!(matches!(cloud.dial("database.example", 5432).await, Err(tokio_socks::Error::HostUnreachable)));
}
