use std::io::ErrorKind;
use std::process::Command;

use khost_stdlib::net::Net;
use khost_stdlib::util::http::fetch_text;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};

use crate::support::Bench;

/// Answers one HTTP request with that request's head.
async fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        stream.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{head}").as_bytes()).await.unwrap();
    });
    port
}

#[tokio::test]
async fn refused_and_unreachable_stay_apart_through_the_proxy() {
    let bench = Bench::start().await;
    let net = Net::new(&bench.env);
    assert!(net.dial("example.com", 443).await.unwrap().nodelay().unwrap());
    assert_eq!(net.dial("127.9.9.9", 9).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert_eq!(net.dial("example.com", 9).await.unwrap_err().kind(), ErrorKind::HostUnreachable);
}

#[test]
fn no_proxy_exempts_names_and_ranges() {
    let bench = Bench::bare()
        .with("KHOST_PROXY", "socks5h://proxy.test")
        .with("no_proxy", "corp.test, 10.0.0.0/8,::1");
    let net = Net::new(&bench.env);
    for (host, proxied) in [
        ("a.corp.test", false),
        ("10.1.2.3", false),
        ("::1", false),
        ("[::1]", false),
        ("notcorp.test", true),
    ] {
        assert_eq!(net.proxy_for(host).is_some(), proxied, "{host}");
    }
}

#[tokio::test]
async fn a_dead_or_mistyped_proxy_is_never_bypassed() {
    let port = echo_server().await;
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead = not_listening.local_addr().unwrap();
    for (proxy, kind) in
        [(format!("socks5h://{dead}"), ErrorKind::Other), (dead.to_string(), ErrorKind::InvalidInput)]
    {
        let net = Net::new(&Bench::bare().with("KHOST_PROXY", &proxy).env);
        let error = net.dial("127.0.0.1", port).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains("KHOST_PROXY"), "{error}");
        let request = net.http_client().map(|client| client.get(format!("http://127.0.0.1:{port}/")).send());
        assert!(request.is_err() || request.unwrap().await.is_err());
    }
}

#[tokio::test]
async fn the_usual_proxy_variables_apply_to_http() {
    let bench = Bench::bare().with("http_proxy", &format!("http://127.0.0.1:{}", echo_server().await));
    let head = fetch_text(&Net::new(&bench.env), "http://site.test/a").await.unwrap();
    assert!(head.starts_with("GET http://site.test/a ") && head.contains("user-agent: khost/"), "{head}");
}

#[tokio::test]
async fn plain_http_needs_no_root_and_https_needs_a_trusted_one() {
    let url = format!("http://127.0.0.1:{}/", echo_server().await);
    assert!(fetch_text(&Net::new(&Bench::bare().env), &url).await.unwrap().starts_with("GET / "));

    let bench = Bench::start().await;
    fetch_text(&Net::new(&bench.env), "https://example.com/").await.unwrap();
    let bench = bench.with("KHOST_CA_FILE", "");
    let refusal =
        Net::new(&bench.env).http_client().unwrap().get("https://example.com/").send().await.unwrap_err();
    assert!(khost_stdlib::net::describe(refusal).contains("certificate"));
}

#[test]
fn http_works_on_a_machine_with_no_system_roots() {
    let bench = Bench::bare();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "net::plain_http_needs_no_root_and_https_needs_a_trusted_one"])
        .env("SSL_CERT_FILE", bench.file("none.pem", ""))
        .env_remove("SSL_CERT_DIR")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
