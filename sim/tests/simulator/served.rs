//! A world in a directory, and its control port.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use khost_sim::{Client, Error, Lifetime, Options, attach, attach_or_start, reset, serve, show};
use serde_json::{Value, json};
use tempfile::tempdir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinHandle;

use crate::support::{Api, order};

type Server = JoinHandle<Result<(), Error>>;

async fn served(directory: &Path, options: Options, lifetime: Lifetime) -> (Server, Client, Api) {
    let (ready, is_ready) = tokio::sync::oneshot::channel();
    let owned = directory.to_owned();
    let server = tokio::spawn(async move {
        serve(&owned, options, lifetime, |env| ready.send(env.clone()).unwrap()).await
    });
    let env = is_ready.await.unwrap();
    let client = attach(directory).await.unwrap();
    assert_eq!(client.env(), &env);
    (server, client, Api::new(env))
}

#[tokio::test]
async fn a_world_and_its_running_actions_outlive_the_server() {
    let home = tempdir().unwrap();
    let directory = &home.path().join("sim");
    let slow = Options { latency: "none,delete=1h".parse().unwrap(), ..Options::default() };
    let (server, client, api) = served(directory, slow, Lifetime::UntilLastClient).await;
    let path = format!(
        "/servers/{}",
        api.server("a", json!({ "networks": [api.network("net").await] })).await["id"]
    );
    api.ok("DELETE", &path, Value::Null).await;
    let while_served = show(directory).await.unwrap();
    client.detach().await.unwrap();
    assert_eq!(show(directory).await.unwrap(), while_served);
    server.await.unwrap().unwrap();
    assert!(attach(directory).await.is_none());

    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(directory), 0o700);
    assert!(directory.read_dir().unwrap().all(|entry| mode(&entry.unwrap().path()) == 0o600));

    let (_server, _client, again) = served(directory, Options::default(), Lifetime::UntilLastClient).await;
    assert_eq!(again.env["HCLOUD_TOKEN"], api.env["HCLOUD_TOKEN"]);
    assert_eq!(again.refusal("DELETE", &path, Value::Null).await, "423 locked");
}

#[tokio::test]
async fn the_server_stays_until_its_last_client_is_gone() {
    let home = tempdir().unwrap();
    let (server, first, api) = served(home.path(), Options::default(), Lifetime::UntilLastClient).await;
    let second = attach(home.path()).await.unwrap();
    first.detach().await.unwrap();
    api.network("net").await;
    let rival = serve(home.path(), Options::default(), Lifetime::UntilSignal, |_| {}).await;
    assert!(matches!(rival, Err(Error::AlreadyServed(_))));
    drop(second);
    server.await.unwrap().unwrap();
    assert_eq!(show(home.path()).await.unwrap()["networks"][0]["name"], "net");
}

#[tokio::test]
async fn a_client_injects_faults_and_hears_only_of_its_own_run() {
    let home = tempdir().unwrap();
    let (_server, first, api) = served(home.path(), Options::default(), Lifetime::UntilLastClient).await;
    let browser = reqwest::Client::builder().proxy(reqwest::Proxy::all(&api.env["KHOST_PROXY"]).unwrap());
    browser.tls_certs_only([]).build().unwrap().get("http://files.example/a.yaml").send().await.unwrap();
    let second = attach(home.path()).await.unwrap();
    assert_eq!(first.remarks().await.unwrap().assumptions.len(), 1);
    assert_eq!(second.remarks().await.unwrap(), Default::default());

    second.inject(&"hold-after,write,count=all".parse().unwrap()).await.unwrap();
    tokio::select! {
        _ = api.send("POST", "/servers", order("a", Value::Null)) => panic!("a held request was answered"),
        held = second.held() => assert_eq!(held.unwrap().target, "/servers"),
    }
    second.clear_faults().await.unwrap();
    api.network("net").await;
    assert_eq!(second.show().await.unwrap()["servers"][0]["name"], "a");
}

#[tokio::test]
async fn reset_is_refused_during_a_run_and_keeps_the_environment_working() {
    let home = tempdir().unwrap();
    let (_server, client, api) = served(home.path(), Options::default(), Lifetime::UntilSignal).await;
    api.network("net").await;
    assert!(matches!(reset(home.path()).await, Err(Error::Refused(_))));
    client.detach().await.unwrap();
    reset(home.path()).await.unwrap();
    assert_eq!(Api::new(api.env).get("/networks").await["networks"], json!([]));
}

#[tokio::test]
async fn the_control_port_needs_the_secret() {
    let home = tempdir().unwrap();
    let _running = served(home.path(), Options::default(), Lifetime::UntilLastClient).await;
    let contact: Value =
        serde_json::from_slice(&std::fs::read(home.path().join("control.json")).unwrap()).unwrap();
    let mut stream = tokio::net::TcpStream::connect(format!("127.0.0.1:{}", contact["port"])).await.unwrap();
    stream.write_all(b"{\"secret\": \"\", \"request\": \"Show\"}\n").await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    assert_eq!(reply.trim(), r#"{"Err":"wrong secret"}"#);
}

#[tokio::test]
async fn an_unreadable_world_is_kept_until_reset() {
    let home = tempdir().unwrap();
    let file = home.path().join("world.json");
    for (content, reason) in [(r#"{"version": 1, "por"#, "EOF"), (r#"{"version": 99}"#, "version 99")] {
        std::fs::write(&file, content).unwrap();
        let error = serve(home.path(), Options::default(), Lifetime::UntilSignal, |_| {})
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(reason) && error.contains("khost sim reset"), "{error}");
        assert_eq!(std::fs::read_to_string(&file).unwrap(), content);
    }
    reset(home.path()).await.unwrap();
    assert_eq!(show(home.path()).await.unwrap()["servers"], json!([]));
}

#[tokio::test]
async fn a_server_that_fails_to_start_is_quoted() {
    let home = tempdir().unwrap();
    let mut failing = Command::new("sh");
    failing.args(["-c", "echo no room >&2; exit 1"]);
    let error = attach_or_start(home.path(), failing).await.err().unwrap();
    assert_eq!(error.to_string(), "the simulator did not start: no room");
}

/// The server processes are this same test, run again with the variable set.
#[tokio::test]
async fn runs_that_start_together_share_one_server_process() {
    const DIRECTORY: &str = "KHOST_TEST_SERVE";
    if let Some(directory) = std::env::var_os(DIRECTORY) {
        return serve(directory.as_ref(), Options::default(), Lifetime::UntilLastClient, |_| {})
            .await
            .unwrap();
    }
    let home = tempdir().unwrap();
    let start = || {
        let mut server = Command::new(std::env::current_exe().unwrap());
        server.arg("runs_that_start_together_share_one_server_process").env(DIRECTORY, home.path());
        attach_or_start(home.path(), server)
    };
    for round in 1..=3 {
        let (first, second) = tokio::try_join!(start(), start()).unwrap();
        assert_eq!(first.env(), second.env());
        Api::new(first.env().clone()).network(&format!("net-{round}")).await;
        tokio::try_join!(first.detach(), second.detach()).unwrap();
        assert_eq!(show(home.path()).await.unwrap()["networks"].as_array().unwrap().len(), round);
    }
}
