//! Commands, files and leases against OpenSSH's sshd.

use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use khost_host::{Effect, ErrorKind, sha256_hex};
use khost_stdlib::quote::shell_quote;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::sshd::{Sshd, keygen, run as run_locally};
use super::{assert_says, attended, logged};
use crate::support::Bench;

const AWKWARD: &str = "-n it's \"$HOME\" `id` \\n \\\\ !! * é\n\n";

async fn until(mut holds: impl FnMut() -> bool) {
    let poll = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), poll).await.expect("it never happened");
}

fn names_in(sshd: &Sshd, folder: &str) -> Vec<String> {
    std::fs::read_dir(sshd.path(folder))
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn words_variables_and_input_arrive_unchanged() {
    let (sshd, bench) = Sshd::with_operator("").await;
    let (run, host) = (bench.apply(), sshd.host());
    let printed = run.ok("ssh_exec", json!([host, ["printf", "%s|", AWKWARD, ""]])).await;
    assert_eq!(printed["stdout"], format!("{AWKWARD}||"));

    let options =
        json!({ "env": { "A": AWKWARD, "B": "" }, "stdin": AWKWARD, "check": false, "timeout": 600 });
    let result = run.ok("ssh_exec", json!([host, r#"printf %s "$A$B" >&2; cat; exit 3"#, options])).await;
    assert_eq!(result, json!({ "stdout": AWKWARD, "stderr": AWKWARD, "status": 3 }));

    let large = "0123456789".repeat(900_000);
    assert!(run.ok("ssh_exec", json!([host, "cat", { "stdin": large }])).await["stdout"] == large);
    run.ok("ssh_exec", json!([host, "true", { "stdin": large }])).await;
    assert_eq!(sshd.connections(), 1);
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn failures_say_what_the_command_said() {
    let (sshd, bench) = Sshd::with_operator("").await;
    let (run, host) = (bench.apply(), sshd.host());
    assert_says(&run.error("ssh_exec", json!([host, "echo no''pe >&2; exit 4"])).await, "status 4\n  nope");
    assert_eq!(run.ok("ssh_exec", json!([host, "kill -9 $$", { "check": false }])).await["status"], 137);
    assert_says(&run.error("ssh_exec", json!([host, "cat /dev/zero"])).await, "limit of 64 MiB");
    run.ok("ssh_exec", json!([host, "printf 'one\\ntw'; printf o", { "stream": true }])).await;
    assert!(logged(&run).ends_with(&["127.0.0.1: one".into(), "127.0.0.1: two".into()]));
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn a_timeout_stops_the_command_on_the_host() {
    let (sshd, bench) = Sshd::with_operator("").await;
    let command = "trap 'echo stopped >mark; exit' TERM; sleep 600 & wait";
    let error = bench.apply().error("ssh_exec", json!([sshd.host(), command, { "timeout": 1 }])).await;
    assert_eq!(error.kind, ErrorKind::Timeout);
    until(|| sshd.read("home/mark") == "stopped\n").await;
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn many_commands_share_one_connection_whatever_sshd_allows() {
    for settings in ["", "MaxSessions 1"] {
        let (sshd, bench) = Sshd::with_operator(settings).await;
        let run = bench.apply();
        join_all((0..30).map(|_| run.ok("ssh_exec", json!([sshd.host(), "echo >>count"])))).await;
        assert_eq!((sshd.read("home/count").len(), sshd.connections()), (30, 1));
    }
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn a_cut_command_is_not_run_again_and_the_next_reconnects() {
    let (sshd, bench) = Sshd::with_operator("").await;
    let run = bench.apply();
    let command = "echo >>count; while echo; do sleep 0.1; done";
    let cut = async {
        until(|| !sshd.read("home/count").is_empty()).await;
        sshd.cut_connections();
    };
    let (error, ()) = tokio::join!(run.error("ssh_exec", json!([sshd.host(), command])), cut);
    assert_eq!(error.kind, ErrorKind::Unreachable);
    assert_says(&error, "may or may not have run");
    assert_eq!(run.ok("ssh_read_file", json!([sshd.host(), "count"])).await, "\n");
    sshd.cut_connections();
    assert_eq!(run.ok("ssh_read_file", json!([sshd.host(), "count"])).await, "\n");
    assert_eq!(sshd.connections(), 3);
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn files_are_written_once_and_keep_what_is_not_stated() {
    let chatty = r#"ForceCommand printf 'Welcome '; eval "$SSH_ORIGINAL_COMMAND""#;
    let (sshd, bench) = Sshd::with_operator(chatty).await;
    let (host, name) = (sshd.host(), "-a b/it's $x");
    let about = || std::fs::metadata(sshd.path("home").join(name)).map(|it| (it.mode() & 0o7777, it.uid()));
    let write = async |run: &crate::support::Run, path: &str, text: &str, options| {
        run.ok("ssh_write_file", json!([host, path, text, options])).await["changed"] == true
    };
    assert!(write(&bench.plan(), name, AWKWARD, json!({})).await && about().is_err());

    let run = bench.apply();
    assert!(write(&run, name, AWKWARD, json!({})).await && !write(&run, name, AWKWARD, json!({})).await);
    assert_eq!(
        (run.ok("ssh_read_file", json!([host, name])).await, about().unwrap()),
        (json!(AWKWARD), (0o600, 0))
    );
    assert!(write(&run, name, AWKWARD, json!({ "mode": "0640", "owner": "sshd" })).await);
    symlink(name, sshd.path("home/link")).unwrap();
    assert!(write(&run, "~/link", "", json!({})).await);
    assert_eq!((about().unwrap(), names_in(&sshd, "home/-a b").len()), ((0o640, 65534), 1));

    let files =
        run.ok("ssh_files", json!([host, ["-a b", "absent", "link/below"], { "read": [name] }])).await;
    let file =
        json!({ "exists": true, "is_dir": false, "sha256": sha256_hex(""), "mode": "0640", "content": "" });
    assert_eq!(files[name], file);
    assert_eq!(
        [&files["-a b"]["is_dir"], &files["absent"]["exists"], &files["link/below"]["exists"]],
        [true, false, false]
    );

    assert_says(&run.error("ssh_write_file", json!([host, "-a b", ""])).await, "is a folder");
    assert_says(&run.error("ssh_write_file", json!([host, name, "", { "mode": 644 }])).await, "in quotes");
    assert_says(&run.error("ssh_remove_file", json!([host, "-a b"])).await, "recursive");
    assert_says(&run.error("ssh_remove_file", json!([host, "~/", { "recursive": true }])).await, "will not");
    for changed in [true, false] {
        assert_eq!(
            run.ok("ssh_remove_file", json!([host, "-a b", { "recursive": true }])).await["changed"],
            changed
        );
    }
    assert_eq!(run.ok("ssh_read_file", json!([host, name])).await, json!(null));
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn binary_files_travel_both_ways_and_a_wrong_one_never_lands() {
    let (sshd, bench) = Sshd::with_operator("").await;
    let (run, host) = (bench.apply(), sshd.host());
    let mut dice = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..5_000_001).map(|_| dice.u8(..)).collect();
    let (local, copy) = (bench.file("image", &bytes), bench.home().join("new/copy"));

    let wrong = json!({ "sha256": sha256_hex("other") });
    assert_says(&run.error("ssh_upload", json!([host, local, "up/image", wrong])).await, "has the checksum");
    until(|| names_in(&sshd, "home/up").is_empty()).await;
    for changed in [true, false] {
        let expected = json!({ "changed": changed, "sha256": sha256_hex(&bytes) });
        assert_eq!(run.ok("ssh_upload", json!([host, local, "up/image"])).await, expected);
        assert_eq!(run.ok("ssh_fetch", json!([host, "up/image", copy])).await, expected);
    }
    assert!(std::fs::read(&copy).unwrap() == bytes);
    assert_eq!(std::fs::metadata(&copy).unwrap().mode() & 0o777, 0o600);
    assert_says(&run.error("ssh_fetch", json!([host, "absent", copy])).await, "does not exist");
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn input_that_ends_early_leaves_the_old_file() {
    let cut = r#"ForceCommand head -c 10 | eval "$SSH_ORIGINAL_COMMAND""#;
    let (sshd, bench) = Sshd::with_operator(cut).await;
    std::fs::write(sshd.path("home/file"), "old").unwrap();
    let error =
        bench.apply().error("ssh_write_file", json!([sshd.host(), "file", "more than ten bytes"])).await;
    assert_says(&error, "cut short");
    assert_eq!((sshd.read("home/file"), names_in(&sshd, "home")), ("old".into(), vec!["file".into()]));
}

/// Fails the first two requests, and knows only `/file`.
async fn flaky_web_server() -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, requests) = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
    let count = requests.clone();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut request = [0; 4096];
            let length = stream.read(&mut request).await.unwrap();
            let status =
                match (count.fetch_add(1, Ordering::SeqCst), request[..length].starts_with(b"GET /file")) {
                    (0 | 1, _) => 503,
                    (_, true) => 200,
                    (_, false) => 404,
                };
            let reply = format!("HTTP/1.1 {status} X\r\nContent-Length: 4\r\nConnection: close\r\n\r\nbody");
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    (port, requests)
}

#[tokio::test]
#[ignore = "needs sshd, curl and root"]
async fn curl_is_retried_and_its_result_checked() {
    let ((sshd, bench), (port, requests)) = (Sshd::with_operator("").await, flaky_web_server().await);
    let run = bench.apply();
    let download =
        |page: &str, options| json!([sshd.host(), format!("http://127.0.0.1:{port}/{page}"), "got", options]);
    assert_eq!(run.ok("ssh_download", download("file?a[]=\\", json!({}))).await["changed"], true);
    assert_eq!(
        run.ok("ssh_download", download("file", json!({ "sha256": sha256_hex("body") }))).await["changed"],
        false
    );
    assert_eq!(requests.load(Ordering::SeqCst), 3);
    assert_eq!(run.ok("ssh_download", download("file", json!({}))).await["changed"], false);

    let error = run.error("ssh_download", download("gone?signature=hidden", json!({}))).await;
    assert!(error.message.contains("404") && !error.message.contains("hidden"), "{error}");
    let wrong = json!({ "sha256": sha256_hex("other"), "attempts": 1 });
    assert_says(&run.error("ssh_download", download("file", wrong)).await, "the checksum is");
    assert_eq!((sshd.read("home/got"), names_in(&sshd, "home").len()), ("body".into(), 1));
}

#[tokio::test]
#[ignore = "needs sshd, ip and root"]
async fn facts_agree_with_the_machine() {
    let (sshd, bench) = Sshd::with_operator("").await;
    let facts = bench.apply().ok("ssh_facts", json!([sshd.host()])).await;
    assert_eq!(facts["hostname"], run_locally("uname", &["-n"]).trim());
    assert_eq!(facts["os"], run_locally("sh", &["-c", ". /etc/os-release; printf %s $ID"]));
    assert_eq!(facts["boot_id"], run_locally("cat", &["/proc/sys/kernel/random/boot_id"]).trim());
    assert_eq!(facts["systemd"], false);
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn a_lease_keeps_a_second_operator_out_until_the_run_ends() {
    let ((one, alice), two) = (Sshd::with_operator("").await, Sshd::start("").await);
    let (alice, bob) = (alice.with("USER", "alice"), Bench::bare());
    two.authorize(&one.read("authorized"));
    let key = keygen(&bob.home().join(".ssh/id_ecdsa"), "ecdsa", "");
    let mut both = [one, two];
    both.sort_by_key(|sshd| sshd.port);
    both.iter().for_each(|sshd| sshd.authorize(&key));
    let hosts = both.each_ref().map(Sshd::host);
    let held = || both.each_ref().map(|sshd| !sshd.read("run/khost/job.lease").is_empty());

    let (first, second) = (alice.apply(), bob.apply());
    first.ok("ssh_lease", json!([[hosts[1]], "job"])).await;
    let error = second.error("ssh_lease", json!([hosts, "job"])).await;
    assert!(error.message.contains("held by alice") && error.message.contains(" until 2"), "{error}");
    assert_eq!(held(), [false, true]);
    assert_eq!((first.finish().await, held()), (vec![], [false, false]));

    second.ok("ssh_lease", json!([hosts, "job", { "ttl": 3 }])).await;
    let stolen = || std::fs::write(both[0].path("run/khost/job.lease"), "c0ffee 1 carol\n").unwrap();
    until(|| second.dispatcher.check_cancelled().map(|()| stolen()).is_err()).await;
    assert_says(&second.dispatcher.check_cancelled().unwrap_err(), "lost to carol");
    second.finish().await;
    assert_eq!(held(), [true, false]);
    alice.apply().ok("ssh_lease", json!([hosts, "job"])).await;
}

#[tokio::test]
#[ignore = "needs sshd and root"]
async fn a_tunnel_reaches_a_port_behind_the_host() {
    let ((sshd, bench), (port, _)) = (Sshd::with_operator("").await, flaky_web_server().await);
    let ((run, ssh, _), host) = (attended(&bench, None), serde_json::from_value(json!(sshd.host())).unwrap());
    let through = async |call| {
        let (mut tunnel, mut reply) =
            (ssh.open_tunnel(&call, &host, "127.0.0.1", port).await?, String::new());
        tunnel.write_all(b"GET /file HTTP/1.1\r\n\r\n").await.unwrap();
        tunnel.read_to_string(&mut reply).await.unwrap();
        assert!(reply.ends_with("body"), "{reply}");
        let closed = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
        ssh.open_tunnel(&call, &host, "127.0.0.1", closed).await.map(drop)
    };
    let error = run.dispatcher.perform(Effect::Read, "tunnel".into(), through).await.unwrap_err();
    assert_eq!((error.kind, sshd.connections()), (ErrorKind::Unreachable, 1));
}

/// Runs itself again, with pipes and under `script`, to have standard streams of its own.
#[tokio::test]
#[ignore = "needs sshd, script and root"]
async fn a_shell_joins_pipes_or_a_terminal_and_restores_it() {
    if let Ok(command) = std::env::var("SHELL_UNDER_TEST") {
        let (sshd, bench) = Sshd::with_operator("").await;
        return assert_eq!(bench.apply().ok("ssh_shell", json!([sshd.host(), command])).await, 7);
    }
    let (binary, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let again = shell_quote([binary.to_str().unwrap(), "--exact", "--ignored", thread.name().unwrap()]);
    let remote = r#"SHELL_UNDER_TEST=read line; echo "got $line, $(stty size || echo no terminal)"; exit 7"#;
    let on_terminal =
        format!(r#"stty rows 31 cols 97; mode=$(stty -g); {again} && [ "$mode" = "$(stty -g)" ]"#);
    let on_terminal = shell_quote(["script", "-qec", &on_terminal, "/dev/null"]);
    for (command, size) in [(again, "no terminal"), (on_terminal, "31 97")] {
        let printed = run_locally("env", &[remote, "sh", "-c", &format!("echo hello | {command}")]);
        assert!(printed.contains(&format!("got hello, {size}")), "{printed}");
    }
}
