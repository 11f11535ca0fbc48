//! A second run, a full disk, damaged state, and commands of unknown outcome.

use std::path::PathBuf;
use std::time::Duration;

use khost_host::state::stored_deployments;

use crate::hetzner_k3s::{destroy, run};
use crate::support::{Outcome, Site, storm};

const ALONE: &str = "{name: c, pools: {}}";
const GROWN: &str = "{name: c, pools: {w: {count: 1}}}";

fn state_file(site: &Site) -> PathBuf {
    stored_deployments(&site.path("state"), None).unwrap()[0].folder.join("state.json")
}

/// A run for which no file can grow.
async fn run_on_full_disk(site: &Site, params: &str) -> Outcome {
    site.write("params.yaml", params);
    let line = r#"trap '' XFSZ; ulimit -f 0; exec "$0" run hetzner_k3s.rhai -f params.yaml"#;
    site.program("/bin/sh").args(["-c", line, env!("CARGO_BIN_EXE_khost")]).output().await.unwrap().into()
}

#[tokio::test]
async fn a_second_run_or_destroy_is_refused_and_the_first_run_finishes() {
    let site = Site::start().await;
    site.inject("fail=locked,method=POST,target=/servers,count=all");
    let meanwhile = async {
        while site.world().list("log").iter().all(|entry| entry["fault"].is_null()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        run(&site, GROWN).await.fails(&["another khost is running", "wait for that run"]);
        destroy(&site, ALONE).await.fails(&["another khost is running"]);
        site.sim.clear_faults();
    };
    tokio::join!(async { run(&site, ALONE).await.ok() }, meanwhile);
    site.world().assert_healthy(&["c-server-1"], 1);
    site.untouched(run(&site, ALONE)).await.ok();
}

#[tokio::test]
async fn a_full_disk_stops_a_run_before_it_orders_anything_and_leaves_the_state_whole() {
    let site = Site::start().await;
    site.untouched(run_on_full_disk(&site, ALONE)).await.fails(&["cannot write", "File too large"]);
    run(&site, ALONE).await.ok();

    let state = state_file(&site);
    let folder = || state.parent().unwrap().read_dir().unwrap().count();
    let before = (std::fs::read(&state).unwrap(), folder(), site.world().resources());
    run_on_full_disk(&site, GROWN).await.fails(&["cannot write", "File too large"]);
    assert_eq!((std::fs::read(&state).unwrap(), folder(), site.world().resources()), before);

    run(&site, GROWN).await.ok();
    site.world().assert_healthy(&["c-server-1", "c-w-1"], 1);
}

#[tokio::test]
async fn damaged_state_stops_run_and_destroy_and_its_backup_serves_again() {
    let site = Site::start().await;
    run(&site, ALONE).await.ok();
    let state = state_file(&site);
    let whole = std::fs::read(&state).unwrap();
    for damaged in [&whole[..whole.len() / 2], b"", b"{}", &[0; 64], b"\xc3\x28"] {
        std::fs::write(&state, damaged).unwrap();
        site.untouched(run(&site, GROWN)).await.fails(&["is damaged", "restore it from a backup"]);
        site.untouched(destroy(&site, ALONE)).await.fails(&["is damaged"]);
        assert_eq!(std::fs::read(&state).unwrap(), damaged);
    }
    std::fs::write(&state, whole).unwrap();
    site.untouched(run(&site, ALONE)).await.ok();
}

#[tokio::test]
async fn in_a_storm_a_command_runs_once_or_is_reported_as_uncertain() {
    let site = Site::start().await;
    storm::begin(&site, 1);
    let script = r#"
        for n in 0..60 {
            try {
                ssh_exec("root@192.0.2.10", `echo ${n} >>/root/ran`);
                print("done");
            } catch (error) {
                print(error.message);
            }
        }"#;
    let (told, ran) = (site.eval(script).await, site.node_file("192.0.2.10", "/root/ran").unwrap());
    let mut seen = std::collections::BTreeSet::new();
    for (n, verdict) in told.lines().enumerate() {
        let runs = ran.lines().filter(|line| *line == n.to_string()).count();
        seen.insert((if verdict.contains("may or may not have run") { "uncertain" } else { verdict }, runs));
    }
    assert_eq!(Vec::from_iter(seen), [("done", 1), ("uncertain", 0), ("uncertain", 1)]);
}
