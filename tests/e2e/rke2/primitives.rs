//! The Harvester primitives, as plain scripts use them.

use khost_sim::Options;

use super::object;
use crate::support::{Outcome, Site};

/// Runs statements after `harvester_vm`, whose result is `vm` and which gets `more` keys.
async fn with_vm(site: &Site, script: &str, more: &str, statements: &str) -> Outcome {
    site.write(script, format!(r#"let vm = harvester_vm(#{{ name: "a", image: "u", network: "n" }} + #{{ {more} }}); {statements}"#));
    site.khost(&format!("run {script} --yes")).await
}

#[tokio::test]
async fn a_vm_is_returned_only_with_its_routable_address() {
    let latency = "none,boot=200ms,cloud_init=400ms".parse().unwrap();
    let site = Site::with(Options { latency, ..Options::default() }).await;
    assert_eq!(with_vm(&site, "a.rhai", "", "print(vm.address);").await.ok().stdout, "10.250.0.10\n");
}

#[tokio::test]
async fn a_creation_of_unknown_outcome_is_looked_up_before_it_is_sent_again() {
    let site = Site::start().await;
    site.inject("fail=500,method=POST,target=*/secrets");
    site.inject("lose-reply,method=POST,target=*/virtualmachines");
    with_vm(&site, "a.rhai", "", r#"ssh_exec(vm, "true");"#).await.ok();
    let posts =
        |kind| site.world().writes().iter().filter(|it| it.contains("POST") && it.ends_with(kind)).count();
    assert_eq!(["secrets", "virtualmachines"].map(posts), [2, 1]);
}

#[tokio::test]
async fn a_vm_that_reports_no_address_times_out_naming_the_guest_agent() {
    let site = Site::start().await;
    site.inject("fail,service=node,method=guest-agent");
    with_vm(&site, "a.rhai", "timeout: 1", "").await.fails(&[
        "address of VM a",
        "guest agent",
        "qemu-guest-agent",
        "Running",
    ]);
}

#[tokio::test]
async fn large_user_data_goes_in_a_secret_that_destroy_removes() {
    let site = Site::start().await;
    let content = "0123456789".repeat(1024);
    let more = format!(r#"cloud_config: #{{ write_files: [#{{ path: "/big", content: "{content}" }}] }}"#);
    assert_eq!(
        with_vm(&site, "a.rhai", &more, r#"print(ssh_read_file(vm, "/big"));"#).await.ok().stdout.trim(),
        content
    );
    assert_eq!(
        site.world().resources(),
        ["PersistentVolumeClaim/a-disk", "Secret/a-cloudinit", "VirtualMachine/a"]
    );
    site.khost("destroy a.rhai --yes").await.ok();
    assert_eq!(site.world().resources(), [""; 0]);
}

#[tokio::test]
async fn the_host_key_from_user_data_serves_once_and_a_changed_key_is_refused() {
    let site = Site::start().await;
    let recorded =
        || object(&site, "VirtualMachine", "a")["metadata"]["annotations"]["khost/host-key"].clone();
    with_vm(&site, "a.rhai", "", "").await.ok();
    let (one_time, path) = (recorded(), "/etc/ssh/ssh_host_ecdsa_key");
    assert!(site.node_file("a", path).is_some());
    let log_in = r#"print(ssh_exec(vm, "whoami").stdout);"#;
    assert_eq!(with_vm(&site, "a.rhai", "", log_in).await.ok().stdout.trim(), "khost");
    assert!(recorded() != one_time && site.node_file("a", path).is_none());
    assert!(site.sim.change_host_key("a"));
    site.untouched(with_vm(&site, "a.rhai", "", log_in)).await.fails(&["host key"]);
}

#[tokio::test]
async fn a_vm_is_replaced_only_on_request_and_never_when_it_is_anothers() {
    let site = Site::start().await;
    let uid = || object(&site, "VirtualMachine", "a")["metadata"]["uid"].clone();
    with_vm(&site, "a.rhai", "", "").await.ok();
    let first = uid();
    site.untouched(with_vm(&site, "b.rhai", "", "")).await.fails(&["not this deployment's"]);
    site.untouched(with_vm(&site, "a.rhai", "disk_gb: 20", "")).await.fails(&["cannot shrink", "on_change"]);
    site.untouched(with_vm(&site, "a.rhai", r#"disk_gb: 20, on_change: "keep""#, "")).await.ok();
    with_vm(&site, "a.rhai", r#"disk_gb: 20, on_change: "replace""#, "").await.ok();
    assert_ne!(uid(), first);
}
