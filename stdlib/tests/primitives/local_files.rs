use std::os::unix::fs::PermissionsExt;

use khost_host::{sha256_hex, unknown};
use serde_json::json;

use crate::support::Bench;

const ED25519: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKfhdW5ZfARE0WQQTmSRL1GqFfUBx0gfwIMik7efOYhe";
const ECDSA: &str = "ecdsa-sha2-nistp256 AAAAE2VjZHNhLXNoYTItbmlzdHAyNTYAAAAIbmlzdHAyNTYAAABBBMHwDKQBCGrA537sBMiDrF5S0rYlSFleLAp7rDlbsbMrat/ifgowVOG9AgAGReocGatd6oYQ9juRBnI3z1Xn4SI=";

#[tokio::test]
async fn a_file_is_written_once_and_is_private_unless_told() {
    let bench = Bench::bare();
    let mode = || bench.home().join("a/b.txt").metadata().unwrap().permissions().mode() & 0o7777;
    let run = bench.apply();
    run.ok("write_file", json!(["~/a/b.txt", "one"])).await;
    assert_eq!(mode(), 0o600);
    assert_eq!(run.ok("write_file", json!(["~/a/b.txt", "one"])).await["changed"], false);
    run.ok("write_file", json!(["~/a/b.txt", "one", { "mode": "0640" }])).await;
    assert_eq!(run.ok("write_file", json!(["~/a/b.txt", "two"])).await["changed"], true);
    assert_eq!(mode(), 0o640);
    assert!(
        run.error("write_file", json!(["~/a/b.txt", "x", { "mode": 420 }]))
            .await
            .message
            .contains("in quotes")
    );
    assert_eq!(run.ok("read_file", json!(["~/a/b.txt"])).await, "two");
    assert_eq!(run.ok("file_sha256", json!(["~/a/b.txt"])).await, sha256_hex("two"));

    assert!(run.error("remove_file", json!(["~/a"])).await.message.contains("folder"));
    for changed in [true, false] {
        assert_eq!(run.ok("remove_file", json!(["~/a/b.txt"])).await["changed"], changed);
    }
    assert_eq!(run.ok("file_exists", json!(["~/a/b.txt"])).await, false);
    assert_eq!(
        run.finish().await,
        ["create", "update", "delete"].map(|verb| format!("{verb} local file ~/a/b.txt"))
    );
}

#[tokio::test]
async fn a_plan_touches_no_file_and_does_not_trust_one_it_would_have_changed() {
    let bench = Bench::bare();
    let old = bench.file("old", "kept");
    let plan = bench.plan();
    plan.ok("write_file", json!(["~/new", unknown::placeholder("address")])).await;
    plan.ok("remove_file", json!(["~/old"])).await;
    assert!(unknown::within(&plan.ok("read_file", json!(["~/new"])).await));
    assert!(plan.error("read_file", json!(["~/missing"])).await.message.contains("missing"));
    assert_eq!(plan.finish().await, ["create local file ~/new", "delete local file ~/old"]);
    assert!(old.exists() && !bench.home().join("new").exists());
}

#[tokio::test]
async fn public_keys_come_from_files_and_text_and_are_listed_once() {
    let bench = Bench::bare();
    bench.file(".ssh/team.pub", format!("\u{feff}# the team\r\n{ED25519}\tAda Lovelace \r\n\r\n{ECDSA}\r\n"));
    let keys =
        bench.apply().ok("read_public_keys", json!([["~/.ssh/team.pub", format!("{ED25519} again")]])).await;
    assert_eq!(keys, json!([format!("{ED25519} Ada Lovelace"), ECDSA]));
}

#[tokio::test]
async fn private_damaged_and_missing_keys_are_all_reported_without_their_text() {
    let bench = Bench::bare();
    let private = "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----\n";
    bench.file("id", private);
    bench.file("empty.pub", "");
    let sources = json!([["~/id", private, &ED25519[..60], "~/empty.pub", "~/none.pub"]]);
    let message = bench.apply().error("read_public_keys", sources).await.message;
    for expected in [
        "~/id: this is a private key",
        "entry 2: this is a private key",
        "entry 3: line 1",
        "holds no key",
        "none.pub",
    ] {
        assert!(message.contains(expected), "{message}");
    }
    assert!(!message.contains("hunter2"));
}
