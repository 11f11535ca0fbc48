//! Talos: machine configs against talosctl, and a cluster against its floor.

use std::time::Instant;

use khost_sim::{Delay, Latency};

use crate::measure::measure;
use crate::script::with_programs;
use crate::support::{Operator, Outcome, Site};
use crate::table::{Table, Target};

const NODES: usize = 100;

/// Both make each node's config from existing secrets and a patch of its own, and write it to a file.
pub async fn configs(table: &mut Table) {
    let me = with_programs(Operator::new());
    let talosctl = async |arguments: &str| {
        Outcome::from(
            me.program("talosctl").args(arguments.split(' ')).output().await.expect("talosctl is on PATH"),
        )
        .ok()
    };
    talosctl("gen secrets").await;
    let started = Instant::now();
    for node in 0..NODES {
        let role = if node < 3 { "controlplane" } else { "worker" };
        talosctl(&format!(
            "gen config c https://10.0.1.100:6443 --with-secrets secrets.yaml --talos-version v1.11 --kubernetes-version 1.33.6 \
             --with-docs=false --with-examples=false -t {role} -o theirs-{node}.yaml \
             --config-patch {{\"machine\":{{\"network\":{{\"hostname\":\"node-{node}\"}}}}}}"
        ))
        .await;
    }
    let theirs = started.elapsed().as_secs_f64();

    let script = r#"
        let secrets = talos_secrets(#{ file: "secrets.yaml" });
        parallel(0..NODES, |node| write_file(`ours-${node}.yaml`, talos_machine_config(#{
            secrets: secrets, type: if node < 3 { "controlplane" } else { "worker" }, cluster_name: "c",
            endpoint: "https://10.0.1.100:6443", contract: "1.11", kubernetes_version: "1.33.6",
            patches: [`{"machine": {"network": {"hostname": "node-${node}"}}}`],
        })));"#;
    me.write("configs.rhai", script.replace("NODES", &NODES.to_string()));
    let ours = measure(me.command("run configs.rhai")).await.seconds;
    assert!(me.read("ours-99.yaml").contains("node-99"));
    table.row("talosctl", theirs, "s", Target::None);
    table.row("khost", ours, "s", Target::None);
    table.row("talosctl over khost", theirs / ours, "x", Target::AtLeast(10.0));
}

/// The image exists already. The other control planes join while the cloud controller, and then DNS, start.
/// A node turns Ready while those pods start.
pub async fn cluster(table: &mut Table) {
    let site = Site::start().await;
    site.eval(
        r#"import "lib/talos/image" as image;
        image::ensure(#{ name: "i", version: "v1.12.6", extensions: [], arch: "x86", location: "fsn1", source_ips: ["0.0.0.0/0"] });"#,
    )
    .await;
    let latency: Latency = "realistic".parse().unwrap();
    site.sim.configure(|options| options.latency = latency.clone());
    let order =
        [Delay::ApiRoundTrip, Delay::ApiRoundTrip, Delay::CreateServer, Delay::Attach, Delay::PowerOn];
    let start = [Delay::Boot, Delay::ServerStart, Delay::AgentJoin, Delay::PodStart, Delay::PodStart];
    let floor: f64 = order.into_iter().chain(start).map(|delay| latency.of(delay).as_secs_f64()).sum();

    site.write(
        "p.yaml",
        "{cluster_name: c, datacenter_name: fsn1, talos_version: v1.12.6, control_plane_count: 3, control_plane_server_type: cx23, worker_count: 3}",
    );
    let seconds = measure(site.command("run hetzner_talos.rhai -f p.yaml")).await.seconds;
    assert_eq!(site.world().cluster()["etcd_members"].as_array().unwrap().len(), 3);
    table.row("time", seconds, "s", Target::None);
    table.row(&format!("over the floor of {floor:.1} s"), seconds / floor, "x", Target::AtMost(1.15));
}
