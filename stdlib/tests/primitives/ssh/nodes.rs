//! The node primitives on simulated hosts of the user's own.

use futures::future::join_all;
use khost_host::{ErrorKind, unknown};
use khost_sim::machine::Sudo;
use serde_json::{Value, json};

use super::{assert_says, attended, inject, logged, on_node, probe, ssh_log, writes};
use crate::support::{Bench, Run};

const NODE: &str = "192.0.2.10";
const ROOT: &str = "root@192.0.2.10";
const USER: &str = "ops@192.0.2.10";
const PASSWORD: &str = "marker pass\\word";
const UNIT: &str = "[Service]\nExecStart=/bin/sleep 1000\n[Install]\nWantedBy=multi-user.target\n";
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

/// Every idempotent write, once.
async fn provision(bench: &Bench, run: Run, host: Value) -> Vec<String> {
    let local = bench.file("image", [0, 159, 146, 150]);
    for (name, arguments) in [
        ("ssh_packages", json!([host, ["curl", "nfs-common"]])),
        ("ssh_write_file", json!([host, "/etc/systemd/system/app.service", UNIT, { "mode": "0644" }])),
        ("ssh_upload", json!([host, local, "/opt/app/image"])),
        ("ssh_download", json!([host, "https://get.k3s.io", "/opt/app/install.sh"])),
        ("ssh_service", json!([host, "app", { "state": "started", "enabled": true }])),
        ("ssh_authorized_keys", json!([host, [KEY]])),
        ("ssh_remove_file", json!([host, "/var/tmp", { "recursive": true }])),
        ("ssh_fetch", json!([host, "/opt/app/image", "~/copy"])),
    ] {
        run.ok(name, arguments).await;
    }
    run.finish().await
}

#[tokio::test]
async fn a_plan_lists_what_a_run_then_does_and_a_second_run_writes_nothing() {
    for host in [json!(ROOT), json!(USER), json!({ "address": USER, "sudo_password": PASSWORD })] {
        let bench = Bench::start().await;
        if host.is_object() {
            on_node(&bench, NODE, |node| node.sudo = Sudo::Password(PASSWORD.into()));
        }
        let planned = provision(&bench, bench.plan(), host.clone()).await;
        assert_eq!((planned.len(), writes(&bench)), (7, 0));
        assert_eq!(provision(&bench, bench.apply(), host.clone()).await[..7], planned);
        let before = writes(&bench);
        assert_eq!((provision(&bench, bench.apply(), host).await, writes(&bench)), (vec![], before));
        assert_eq!(std::fs::read(bench.home().join("copy")).unwrap(), [0, 159, 146, 150]);
        assert_eq!(
            on_node(&bench, NODE, |node| node.read_text("/etc/systemd/system/app.service")).unwrap(),
            UNIT
        );
    }
}

#[tokio::test]
async fn own_operations_outlast_dropped_connections() {
    let bench = Bench::start().await;
    inject(&bench, "drop,service=ssh,rate=0.15,seed=1");
    inject(&bench, "lose-reply,service=ssh,rate=0.15,seed=2");
    assert_eq!(provision(&bench, bench.apply(), json!(USER)).await.len(), 8);
    assert_eq!(provision(&bench, bench.apply(), json!(USER)).await, [""; 0]);
    assert!(ssh_log(&bench).iter().any(|entry| entry["write"] == true && entry["fault"].is_string()));
}

#[tokio::test]
async fn a_command_is_only_listed_by_a_plan_and_never_repeated_by_a_run() {
    let bench = Bench::start().await;
    let (plan, append) = (bench.plan(), json!([ROOT, "echo once >>/root/count", { "label": "count" }]));
    assert!(unknown::within(&plan.ok("ssh_exec", append.clone()).await["status"]));
    assert_eq!(plan.ok("ssh_exec", probe(ROOT)).await["status"], 0);
    assert_eq!((plan.finish().await, writes(&bench)), (vec!["update command 192.0.2.10:count".into()], 0));

    inject(&bench, "lose-reply,service=ssh,write");
    assert_eq!(bench.apply().error("ssh_exec", append).await.kind, ErrorKind::Unreachable);
    assert_eq!(on_node(&bench, NODE, |node| node.read_text("/root/count")).unwrap(), "once\n");
}

#[tokio::test]
async fn a_repeatable_command_runs_again_after_a_lost_reply_and_says_so() {
    let bench = Bench::start().await;
    let (run, options) = (bench.apply(), json!({ "label": "count", "repeatable": true }));
    inject(&bench, "lose-reply,service=ssh,write");
    let output = run.ok("ssh_exec", json!([ROOT, "echo x >>/root/count; cat /root/count", options])).await;
    assert_eq!(output["stdout"], "x\nx\n");
    assert_eq!(logged(&run)[1..], ["192.0.2.10: the connection was lost; trying again to run `count`"]);
    assert_says(
        &run.error("ssh_exec", json!([ROOT, "echo x >>/root/count; false", options])).await,
        "status 1",
    );
    assert_eq!(on_node(&bench, NODE, |node| node.read_text("/root/count")).unwrap(), "x\nx\nx\n");
}

#[tokio::test]
async fn sudo_is_proved_by_the_facts_and_its_password_is_asked_for_once() {
    let (bench, nodes) = (Bench::start().await, [NODE, "192.0.2.11"]);
    nodes.iter().for_each(|name| on_node(&bench, name, |node| node.sudo = Sudo::Password(PASSWORD.into())));
    assert_says(&bench.apply().error("ssh_facts", json!([USER])).await, "sudo wants a password");
    let wrong = json!([{ "address": USER, "sudo_password": "wrong" }]);
    let run = bench.apply();
    for error in join_all((0..4).map(|_| run.error("ssh_facts", wrong.clone()))).await {
        assert_says(&error, "does not accept the password");
    }
    run.finish().await;
    let tries =
        ssh_log(&bench).into_iter().filter(|it| it["target"].as_str().unwrap().starts_with("sudo -S"));
    assert_eq!(tries.count(), 1);

    let (run, _, typist) = attended(&bench, Some(PASSWORD));
    let facts = join_all(nodes.map(|name| run.ok("ssh_facts", json!([format!("ops@{name}")])))).await;
    assert_eq!(
        [&facts[1]["default_address"], &facts[1]["arch"], &facts[1]["os"]],
        [nodes[1], "amd64", "ubuntu"]
    );
    assert_eq!(typist.prompts.lock().len(), 1);

    on_node(&bench, NODE, |node| node.sudo = Sudo::Forbidden);
    assert_says(&bench.apply().error("ssh_facts", json!([USER])).await, "ops cannot become root");
    assert_eq!(writes(&bench), 0);
}

#[tokio::test]
async fn secrets_are_in_no_command_line_and_the_sudo_password_reaches_no_command() {
    for sudo in [Sudo::Passwordless, Sudo::Password(PASSWORD.into())] {
        let bench = Bench::start().await;
        on_node(&bench, NODE, |node| node.sudo = sudo);
        let (run, host) = (bench.apply(), json!({ "address": USER, "sudo_password": PASSWORD }));
        let options =
            json!({ "sudo": true, "env": { "TOKEN": "marker\nenv" }, "stdin": "marker in", "timeout": 600 });
        let result = run.ok("ssh_exec", json!([host, r#"id -u; echo "$TOKEN"; cat"#, options])).await;
        assert_eq!(result["stdout"], "0\nmarker\nenv\nmarker in");
        run.ok("ssh_write_file", json!([host, "/etc/token", "marker file"])).await;
        run.ok("ssh_download", json!([host, "https://get.k3s.io/?key=marker", "/root/x"])).await;
        assert_says(&run.error("ssh_exec", json!([host, ["echo", PASSWORD]])).await, "holds a secret");
        let seen = format!("{:?} {:?}", ssh_log(&bench), run.recorder.events.lock());
        assert!(!seen.contains("marker"), "{seen}");
    }
}

#[tokio::test]
async fn a_download_outlasts_two_failures_and_constant_failure_is_an_error() {
    let bench = Bench::start().await;
    let (run, url) = (bench.apply(), "https://get.k3s.io");
    inject(&bench, "fail=503,service=web,count=2");
    assert_eq!(run.ok("ssh_download", json!([ROOT, url, "/root/a"])).await["changed"], true);
    inject(&bench, "fail=503,service=web,count=all");
    for path in ["/root/a", "/root/b"] {
        assert_says(&run.error("ssh_download", json!([ROOT, url, path, { "attempts": 2 }])).await, "503");
    }
    assert_eq!(on_node(&bench, NODE, |node| node.files_under("/root")), ["/root/a"]);
}

#[tokio::test]
async fn an_edited_unit_is_reloaded_restarted_once_and_its_failure_shows_the_journal() {
    let bench = Bench::start().await;
    let (run, path) = (bench.apply(), "/etc/systemd/system/app.service");
    let set = |state| json!([ROOT, "app", { "state": state }]);
    assert_says(&run.error("ssh_service", set("started")).await, "has no unit app");
    assert_eq!(run.ok("ssh_service", set("stopped")).await["changed"], false);

    run.ok("ssh_write_file", json!([ROOT, path, UNIT])).await;
    run.ok("ssh_service", set("started")).await;
    inject(&bench, "lose-reply,service=ssh,write");
    run.ok("ssh_service", set("restarted")).await;
    let journal = run.ok("ssh_service_log", json!([ROOT, "app"])).await;
    assert_eq!(journal.as_str().unwrap().matches("Started").count(), 2);

    run.ok("ssh_write_file", json!([ROOT, path, UNIT.replace("sleep", "false")])).await;
    assert_says(&run.error("ssh_service", set("restarted")).await, "status=1/FAILURE");
    let status = run.ok("ssh_service_status", json!([ROOT, "app"])).await;
    assert_eq!(status, json!({ "installed": true, "enabled": false, "state": "failed" }));
}

#[tokio::test]
async fn a_crash_loop_ends_the_wait_and_a_few_crashes_do_not() {
    let bench = Bench::start().await;
    let (run, path) = (bench.apply(), "/etc/systemd/system/app.service");
    let set = |state| json!([ROOT, "app", { "state": state }]);
    let unit = UNIT.replace("[Install]", "Restart=always\n[Install]");
    run.ok("ssh_write_file", json!([ROOT, path, unit.replace("sleep", "false")])).await;
    assert_says(&run.error("ssh_service", set("started")).await, "keeps failing");
    assert_eq!(run.ok("ssh_service_status", json!([ROOT, "app"])).await["state"], "activating");

    run.ok("ssh_write_file", json!([ROOT, path, unit])).await;
    inject(&bench, "fail,service=node,method=start,count=3");
    run.ok("ssh_service", set("restarted")).await;
}

#[tokio::test]
async fn a_jump_host_that_drops_the_connection_is_tried_again() {
    let bench = Bench::start().await;
    inject(&bench, "drop,method=direct-tcpip,count=3");
    bench.apply().ok("ssh_exec", probe(json!({ "address": ROOT, "jump": "me@gate.example" }))).await;
    assert_eq!(ssh_log(&bench).iter().filter(|entry| entry["method"] == "direct-tcpip").count(), 4);
}

#[tokio::test]
async fn a_host_behind_a_jump_host_is_provisioned_with_both_keys_checked() {
    for changed in ["gate.example", NODE] {
        let bench = Bench::start().await;
        let host = json!({ "address": USER, "jump": "me@gate.example" });
        assert_eq!(provision(&bench, bench.apply(), host.clone()).await.len(), 8);
        assert_eq!(ssh_log(&bench).iter().filter(|entry| entry["method"] == "direct-tcpip").count(), 1);
        assert!(bench.sim().change_host_key(changed));
        assert_says(&bench.apply().error("ssh_exec", probe(host)).await, &format!("host key of {changed} "));
    }
}

#[tokio::test]
async fn a_lease_is_skipped_by_a_plan_and_taken_over_by_the_rerun_of_a_killed_run() {
    let bench = Bench::start().await;
    let (arguments, path) = (json!([[USER], "job"]), "/run/khost/job.lease");
    bench.plan().ok("ssh_lease", arguments.clone()).await;
    assert_eq!(writes(&bench), 0);

    let run = bench.apply();
    run.ok("ssh_lease", arguments.clone()).await;
    let left_behind = on_node(&bench, NODE, |node| node.read_text(path)).unwrap();
    run.finish().await;
    for (line, is_taken) in [(format!("other{left_behind}"), false), (left_behind, true)] {
        on_node(&bench, NODE, |node| node.write(path, line, 0o600));
        let run = bench.apply();
        assert_eq!(run.call("ssh_lease", arguments.clone()).await.is_ok(), is_taken);
        run.finish().await;
        assert_eq!(on_node(&bench, NODE, |node| node.exists(path)), !is_taken);
    }
}

#[tokio::test]
async fn a_key_that_was_taken_over_can_be_withdrawn_but_never_the_deployments_own() {
    let (bench, path) = (Bench::start().await, "/root/.ssh/authorized_keys");
    let run = bench.apply();
    let own = run.ok("ssh_public_key", json!([])).await;
    let kept = format!("{}\nrestrict {KEY}\n", own.as_str().unwrap());
    on_node(&bench, NODE, |node| node.write(path, format!("{KEY} from cloud-init\n{kept}"), 0o600));
    for keys in [json!([KEY, own]), json!([])] {
        run.ok("ssh_authorized_keys", json!([ROOT, keys, { "take_over": true }])).await;
    }
    assert_eq!(on_node(&bench, NODE, |node| node.read_text(path)).unwrap(), kept);
    assert_says(&run.error("ssh_authorized_keys", json!([ROOT, [format!("{KEY}\n{KEY}")]])).await, "keys[0]");
}
