//! The simulated API beside programs that we did not write.

#[allow(dead_code)]
#[path = "../../../../stdlib/tests/primitives/kube/control_plane.rs"]
mod control_plane;

use super::*;

#[tokio::test]
#[ignore = "needs kube-apiserver and etcd"]
async fn a_real_api_server_gives_the_same_answers() {
    let real = control_plane::ControlPlane::start().await;
    let bearer = [(reqwest::header::AUTHORIZATION, format!("Bearer {}", real.token).parse().unwrap())];
    let http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only(reqwest::Certificate::from_pem_bundle(real.ca_pem.as_bytes()).unwrap())
        .default_headers(bearer.into_iter().collect());
    api::check_usual_answers(&Kube { http: http.build().unwrap(), url: real.url.clone() }).await;
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn kubectl_lists_applies_and_drains_through_the_proxy() {
    let site = Site::new().await;
    let first = site.found(json!({})).await;
    site.agent("a1", &first, json!({})).await;
    let mut config = site.kubeconfig(&first);
    config["clusters"][0]["cluster"]["server"] = site.kube(&first).url.into();
    config["clusters"][0]["cluster"]["proxy-url"] =
        site.cloud.env["KHOST_PROXY"].replace("socks5h", "socks5").into();
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("config"), config.to_string()).unwrap();
    std::fs::write(home.path().join("web.json"), deployment("web", 2, json!({})).to_string()).unwrap();
    let kubectl = async |arguments: &str| {
        let mut command = tokio::process::Command::new("kubectl");
        command
            .current_dir(home.path())
            .args(["--kubeconfig=config", "--cache-dir=cache"])
            .args(arguments.split(' '));
        let output = command.output().await.expect("kubectl is on PATH");
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(kubectl("apply --server-side -f web.json").await, "deployment.apps/web serverside-applied\n");
    kubectl("rollout status deployment/web --timeout=60s").await;
    kubectl("drain a1 --ignore-daemonsets --timeout=60s").await;
    let table = kubectl("get nodes").await;
    let rows: Vec<String> =
        table.lines().map(|row| row.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows,
        ["NAME STATUS ROLES", "a1 Ready,SchedulingDisabled <none>", "s1 Ready control-plane,etcd"]
    );
}
