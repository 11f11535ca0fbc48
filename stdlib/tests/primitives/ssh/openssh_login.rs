//! Host keys, user keys and jump hosts against OpenSSH's sshd and agent.

use std::sync::Arc;

use futures::future::join_all;
use khost_host::{Error, ErrorKind};
use khost_stdlib::ssh::{CloudServer, OneTimeKey};
use parking_lot::Mutex;
use serde_json::json;

use super::sshd::{Agent, Sshd, keygen, run as run_locally};
use super::{assert_says, attended, probe};
use crate::support::Bench;

const KNOWN_HOSTS: &str = ".ssh/known_hosts";

fn known_hosts(bench: &Bench) -> String {
    std::fs::read_to_string(bench.home().join(KNOWN_HOSTS)).unwrap_or_default()
}

fn entry(sshd: &Sshd, key: &str) -> String {
    format!("[127.0.0.1]:{} {key}", sshd.port)
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn a_new_host_key_is_recorded_once_as_ssh_reads_it_and_never_by_a_plan() {
    let (sshd, bench) = Sshd::with_operator("").await;
    let file = bench.file(KNOWN_HOSTS, "# no line break");
    bench.plan().ok("ssh_exec", probe(sshd.host())).await;
    assert_eq!(known_hosts(&bench).lines().count(), 1);
    for _ in 0..2 {
        bench.apply().ok("ssh_exec", probe(sshd.host())).await;
    }
    let found = run_locally("ssh-keygen", &["-F", entry(&sshd, "").trim(), "-f", file.to_str().unwrap()]);
    assert!(found.contains(sshd.host_key("ed25519").split(' ').nth(1).unwrap()));
    assert_eq!(known_hosts(&bench).lines().count(), 2);

    let before = known_hosts(&bench);
    let bench = bench.with("KHOST_KNOWN_HOSTS", "~/elsewhere");
    bench.apply().ok("ssh_exec", probe(sshd.host())).await;
    assert!(bench.home().join("elsewhere").exists() && known_hosts(&bench) == before);
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn a_host_known_by_any_one_of_its_keys_connects_and_gets_no_second_entry() {
    let (sshd, bench) = Sshd::with_operator("").await;
    for kind in ["ecdsa", "ed25519"] {
        let file = bench.file(KNOWN_HOSTS, entry(&sshd, &sshd.host_key(kind)));
        run_locally("ssh-keygen", &["-H", "-f", file.to_str().unwrap()]);
        let hashed = known_hosts(&bench);
        bench.apply().ok("ssh_exec", probe(sshd.host())).await;
        assert!(hashed.starts_with("|1|") && known_hosts(&bench) == hashed);

        let listing = run_locally(
            "ssh-keygen",
            &["-l", "-f", bench.file("host.pub", sshd.host_key(kind)).to_str().unwrap()],
        );
        for given in [&sshd.host_key(kind), listing.split(' ').nth(1).unwrap()] {
            bench.apply().ok("ssh_exec", probe(json!({ "address": sshd.host(), "host_key": given }))).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn a_changed_revoked_or_unexpected_key_is_refused_before_any_login() {
    let (sshd, bench) = Sshd::with_operator("LogLevel DEBUG").await;
    let (other, own) = (keygen(&bench.home().join("other"), "ed25519", ""), sshd.host_key("ed25519"));
    for (known, given, reason) in [
        (entry(&sshd, &other), None, "has changed from the one in"),
        (format!("{}@revoked * {own}", entry(&sshd, &own)), None, "is revoked"),
        (format!("@cert-authority * {other}"), None, "checks no certificates"),
        (entry(&sshd, &own), Some(other.as_str()), "is not the given host_key"),
        (entry(&sshd, &own), Some("SHA256:wrong"), "is not the given host_key"),
    ] {
        bench.file(KNOWN_HOSTS, &known);
        let error = bench
            .apply()
            .error("ssh_exec", probe(json!({ "address": sshd.host(), "host_key": given })))
            .await;
        assert_says(&error, reason);
        assert_eq!((error.kind, known_hosts(&bench)), (ErrorKind::Refused, known));
    }
    assert!(!sshd.read("log").contains("userauth-request"));
    bench.apply().ok("ssh_exec", probe(sshd.host())).await;
    assert!(sshd.read("log").contains("userauth-request"));
}

#[tokio::test]
#[ignore = "needs sshd, ssh-agent and root"]
async fn the_configured_key_goes_before_ten_in_the_agent_and_the_last_of_those_is_reached() {
    let (sshd, bench) = (Sshd::start("LogLevel VERBOSE").await, Bench::bare());
    let agent = Agent::start(&bench).await;
    let bench = bench.with("SSH_AUTH_SOCK", &agent.socket);
    (0..10).for_each(|_| drop(agent.add("ed25519")));
    sshd.authorize(&keygen(&bench.home().join("work"), "rsa", ""));
    bench.apply().ok("ssh_exec", probe(json!({ "address": sshd.host(), "key": "~/work" }))).await;
    assert!(!sshd.read("log").contains("Failed publickey"));

    assert_says(&bench.apply().error("ssh_exec", probe(sshd.host())).await, "access denied for root");
    sshd.authorize(&agent.add("rsa"));
    bench.apply().ok("ssh_exec", probe(sshd.host())).await;
    bench.file(".ssh/config", "IdentitiesOnly yes\n");
    assert_says(&bench.apply().error("ssh_exec", probe(sshd.host())).await, "(tried no key)");
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn a_passphrase_is_asked_for_once_and_only_for_a_key_that_the_host_takes() {
    let (one, two, bench) = (Sshd::start("").await, Sshd::start("").await, Bench::bare());
    keygen(&bench.home().join(".ssh/id_ed25519"), "ed25519", "of no use here");
    let key = keygen(&bench.home().join(".ssh/id_ecdsa"), "ecdsa", "open sesame");
    [&one, &two].iter().for_each(|sshd| sshd.authorize(&key));

    let (run, _, typist) = attended(&bench, Some("open sesame"));
    join_all([&one, &two].map(|sshd| run.ok("ssh_exec", probe(sshd.host())))).await;
    assert!(matches!(&typist.prompts.lock()[..], [only] if only.ends_with("id_ecdsa")));

    let given = |passphrase| {
        probe(json!({ "address": one.host(), "key": "~/.ssh/id_ecdsa", "passphrase": passphrase }))
    };
    bench.apply().ok("ssh_exec", given("open sesame")).await;
    assert_says(&bench.apply().error("ssh_exec", given("open barley")).await, "the passphrase is wrong");
    assert_says(&bench.apply().error("ssh_exec", probe(one.host())).await, "id_ecdsa is locked");
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn hosts_share_one_jump_connection_and_every_key_is_checked() {
    let (gate, bench) = Sshd::with_operator("").await;
    let inner = [Sshd::start("").await, Sshd::start("").await];
    inner.iter().for_each(|sshd| sshd.authorize(&gate.read("authorized")));
    let ports = [("gate", gate.port), ("in-a", inner[0].port), ("in-b", inner[1].port)];
    let blocks = ports.map(|(alias, port)| format!("Host {alias}\n  Port {port}\n  HostKeyAlias {alias}\n"));
    bench
        .file(".ssh/config", blocks.concat() + "Host in-*\n  ProxyJump gate\nHost *\n  HostName 127.0.0.1\n");

    let run = bench.apply();
    join_all(["in-a", "in-b", "gate"].map(|alias| run.ok("ssh_exec", probe(alias)))).await;
    assert_eq!((gate.connections(), known_hosts(&bench).lines().count()), (1, 3));
    bench.apply().ok("ssh_exec", probe(json!({ "address": inner[0].host(), "jump": "gate" }))).await;
    assert_eq!(gate.connections(), 2);

    for changed in ["gate", "in-a"] {
        bench.file(KNOWN_HOSTS, format!("{changed} {}", inner[1].host_key("ed25519")));
        assert_says(
            &bench.apply().error("ssh_exec", probe("in-a")).await,
            &format!("host key of {changed} "),
        );
    }
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn a_one_time_key_stays_until_its_successor_is_recorded() {
    let ((sshd, bench), key) = (Sshd::with_operator("").await, OneTimeKey::generate().unwrap());
    let injected = &key.cloud_config()["ssh_keys"];
    for (ending, half) in [("", "ecdsa_private"), (".pub", "ecdsa_public")] {
        std::fs::remove_file(sshd.path(&format!("etc/ssh_host_ed25519_key{ending}"))).unwrap();
        let path = sshd.path(&format!("etc/ssh_host_ecdsa_key{ending}"));
        std::fs::write(path, injected[half].as_str().unwrap()).unwrap();
    }
    // Each run's provider stores the key and loses its answer.
    let recorded = Arc::new(Mutex::new(Vec::new()));
    let log_in = async |fingerprint: String, one_time| {
        let ((run, ssh, _), recorded) = (attended(&bench, None), recorded.clone());
        let mut host = ssh.register_server(CloudServer {
            id: "test:1".into(),
            name: "web".into(),
            address: "127.0.0.1".into(),
            fingerprint,
            one_time,
            await_cloud_init: false,
            timeout_hint: None,
            record: Arc::new(move |_, fingerprint| {
                recorded.lock().push(fingerprint);
                Box::pin(async { Err(Error::failed("no answer")) })
            }),
        });
        host.port = Some(sshd.port);
        run.call("ssh_exec", probe(json!(host))).await
    };
    for _ in 0..2 {
        assert_says(&log_in(key.fingerprint(), true).await.unwrap_err(), "no answer");
    }
    let [first, second] = recorded.lock().clone().try_into().unwrap();
    assert!(first == second && first != key.fingerprint());

    log_in(first, false).await.unwrap();
    assert!(!sshd.path("etc/ssh_host_ecdsa_key").exists() && known_hosts(&bench).is_empty());
    assert_says(&log_in(key.fingerprint(), true).await.unwrap_err(), "has changed");
}
