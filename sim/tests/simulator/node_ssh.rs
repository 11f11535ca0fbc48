//! A node's SSH server, reached through the proxy.

use std::sync::Arc;

use khost_sim::machine;
use russh::client::{self, Handle};
use russh::keys::key::safe_rng;
use russh::keys::ssh_key::LineEnding;
use russh::keys::{Algorithm, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{ChannelMsg, Error};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use crate::support::Cloud;

/// Accepts this host key, or any.
struct Trusting(Option<PublicKey>);

impl client::Handler for Trusting {
    type Error = Error;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, Error> {
        Ok(self.0.as_ref().is_none_or(|key| key.key_data() == offered.public_key().key_data()))
    }
}

fn new_key() -> PrivateKey {
    PrivateKey::random(&mut safe_rng(), Algorithm::Ed25519).unwrap()
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host_key: Option<&PublicKey>,
) -> Result<Handle<Trusting>, Error> {
    client::connect_stream(Arc::default(), stream, Trusting(host_key.cloned())).await
}

async fn offer(session: &mut Handle<Trusting>, key: &PrivateKey) -> bool {
    let key = PrivateKeyWithHashAlg::new(Arc::new(key.clone()), None);
    session.authenticate_publickey("root", key).await.is_ok_and(|answer| answer.success())
}

/// The status, if one came, then standard output and standard error.
async fn exec(session: &Handle<Trusting>, command: &str, stdin: &[u8]) -> (Option<u32>, String, String) {
    let mut channel = session.channel_open_session().await.unwrap();
    channel.exec(true, command).await.unwrap();
    if !stdin.is_empty() {
        channel.data(stdin).await.unwrap();
        channel.eof().await.unwrap();
    }
    let mut result = (None, String::new(), String::new());
    while let Some(message) = channel.wait().await {
        match message {
            ChannelMsg::ExitStatus { exit_status } => result.0 = Some(exit_status),
            ChannelMsg::Data { data } => result.1 += &String::from_utf8_lossy(&data),
            ChannelMsg::ExtendedData { data, .. } => result.2 += &String::from_utf8_lossy(&data),
            _ => {}
        }
    }
    result
}

/// A Hetzner server that was given its host key and one authorised key.
struct Server {
    cloud: Cloud,
    address: String,
    host_key: PublicKey,
    user_key: PrivateKey,
}

impl Server {
    async fn start() -> Server {
        let (cloud, host_key, user_key) = (Cloud::start().await, new_key(), new_key());
        let config = json!({
            "ssh_keys": { "ed25519_private": *host_key.to_openssh(LineEnding::LF).unwrap() },
            "ssh_authorized_keys": [user_key.public_key().to_string()],
        });
        let server = cloud.server("web", json!({ "user_data": format!("#cloud-config\n{config}") })).await;
        let address = server["public_net"]["ipv4"]["ip"].as_str().unwrap().to_owned();
        Server { cloud, address, host_key: host_key.public_key().clone(), user_key }
    }

    async fn connect(&self, host_key: &PublicKey) -> Result<Handle<Trusting>, Error> {
        handshake(self.cloud.dial(&self.address, 22).await.unwrap(), Some(host_key)).await
    }

    async fn login(&self) -> Handle<Trusting> {
        let mut session = self.connect(&self.host_key).await.unwrap();
        assert!(offer(&mut session, &self.user_key).await);
        session
    }
}

#[tokio::test]
async fn channels_of_one_connection_carry_their_own_streams_and_status() {
    let server = Server::start().await;
    let session = server.login().await;
    let large = "0123456789".repeat(300_000);
    let (echoed, failed, ignored) = tokio::join!(
        exec(&session, "cat", large.as_bytes()),
        exec(&session, "hostname; echo oops >&2; exit 3", b""),
        exec(&session, "read -r line; echo $line", b"first\nsecond\n"),
    );
    assert!(echoed == (Some(0), large, "".into()));
    assert_eq!(failed, (Some(3), "web\n".into(), "oops\n".into()));
    assert_eq!(ignored.1, "first\n");
    for _ in 0..30 {
        assert_eq!(exec(&session, "true", b"").await.0, Some(0));
    }
}

#[tokio::test]
async fn the_right_key_is_too_late_after_six_wrong_ones() {
    let server = Server::start().await;
    for (wrong_keys, admitted) in [(5, true), (6, false)] {
        let mut session = server.connect(&server.host_key).await.unwrap();
        assert!(!session.authenticate_none("root").await.unwrap().success());
        for _ in 0..wrong_keys {
            assert!(!offer(&mut session, &new_key()).await);
        }
        assert_eq!(offer(&mut session, &server.user_key).await, admitted);
    }
}

#[tokio::test]
async fn a_new_host_key_is_served_after_a_restart_that_open_connections_survive() {
    let server = Server::start().await;
    let session = server.login().await;
    let replace =
        "cd /etc/ssh; ls; rm *; f=ssh_host_ecdsa_key; ssh-keygen -q -t ecdsa -N '' -f $f; cat $f.pub >&2";
    let (_, listing, new_key) = exec(&session, replace, b"").await;
    assert_eq!(listing, "ssh_host_ed25519_key\n");
    assert!(server.connect(&server.host_key).await.is_ok());
    assert_eq!(exec(&session, "systemctl restart sshd", b"").await.0, Some(0));
    assert!(server.connect(&server.host_key).await.is_err());
    assert!(server.connect(&new_key.trim().parse().unwrap()).await.is_ok());
}

#[tokio::test]
async fn power_off_drops_a_running_command_and_its_connection() {
    let server = Server::start().await;
    let (session, sim) = (server.login().await, server.cloud.sim.handle());
    let pull_the_plug = sim.wait_for(|world| {
        let id = machine::named(world, "web")?;
        machine::get(world, id)?.exists("/began").then(|| machine::power(world, id, false))
    });
    let (result, ()) = tokio::join!(exec(&session, "touch /began; sleep 1h", b""), pull_the_plug);
    assert_eq!(result.0, None);
    assert!(session.channel_open_session().await.is_err());
}

#[tokio::test]
async fn a_tunnel_reaches_a_users_host_that_admits_anyone() {
    let server = Server::start().await;
    let jump = server.login().await;
    assert!(jump.channel_open_direct_tcpip("127.0.0.1", 6443, "", 0).await.is_err());
    let tunnel = jump.channel_open_direct_tcpip("192.168.7.7", 22, "", 0).await.unwrap();
    let mut inner = handshake(tunnel.into_stream(), None).await.unwrap();
    assert!(inner.authenticate_none("ann").await.unwrap().success());
    let facts = exec(&inner, "id -un; sudo -n id -u; pwd; hostname", b"").await;
    assert_eq!(facts.1, "ann\n0\n/home/ann\nhost-192-168-7-7\n");
}

#[tokio::test]
#[ignore = "needs OpenSSH's ssh"]
async fn openssh_logs_in_with_strict_host_checking() {
    let server = Server::start().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let directory = tempfile::tempdir().unwrap();
    let identity = tempfile::NamedTempFile::new_in(&directory).unwrap();
    std::fs::write(&identity, server.user_key.to_openssh(LineEnding::LF).unwrap()).unwrap();
    for (host_key, status, stdout) in [(&server.host_key, 7, "web\n"), (new_key().public_key(), 255, "")] {
        std::fs::write(directory.path().join("known"), format!("web {}\n", host_key.to_string())).unwrap();
        let options = "StrictHostKeyChecking=yes UserKnownHostsFile=known GlobalKnownHostsFile=none \
                       HostKeyAlias=web BatchMode=yes IdentitiesOnly=yes IdentityAgent=none";
        let mut ssh = tokio::process::Command::new("ssh");
        ssh.current_dir(&directory).args(["-n", "-F", "none", "-p", &port, "-i"]).arg(identity.path());
        ssh.args(options.split(' ').flat_map(|option| ["-o", option]));
        let forward = async {
            let (mut near, _) = listener.accept().await.unwrap();
            let mut far = server.cloud.dial(&server.address, 22).await.unwrap();
            tokio::io::copy_bidirectional(&mut near, &mut far).await.ok();
            std::future::pending().await
        };
        let output = tokio::select! {
            output = ssh.args(["root@127.0.0.1", "hostname; exit 7"]).output() => output.unwrap(),
            never = forward => never,
        };
        assert_eq!(
            (output.status.code(), output.stdout.as_slice()),
            (Some(status), stdout.as_bytes()),
            "{output:?}"
        );
    }
}
