//! cloud-init, systemd and the k3s installer.

use khost_sim::machine::{self, Nic, Spec, UnitState};
use khost_sim::{Options, Sim};

use crate::node_shell::Node;
use crate::support::Cloud;

const RELEASE: &str = "v1.36.6+k3s1";

fn nic(address: &str) -> Nic {
    Nic { address: address.parse().unwrap(), mac: "86:00:00:00:00:01".into() }
}

fn spec(user_data: &str) -> Spec {
    let (public, private) = (Some(nic("127.9.0.1")), vec![nic("10.0.0.2")]);
    Spec {
        name: "web".into(),
        image: "debian-13".into(),
        public,
        private,
        user_data: user_data.into(),
        ..Spec::default()
    }
}

impl Node {
    fn started(cloud: &Cloud, spec: Spec) -> Node {
        let sim = cloud.sim.handle().clone();
        let node = Node { id: sim.update(|world| machine::create(world, spec)), sim };
        node.power(true);
        node
    }

    pub fn booted(cloud: &Cloud, user_data: &str) -> Node {
        Node::started(cloud, spec(user_data))
    }

    pub fn power(&self, on: bool) {
        self.sim.update(|world| machine::power(world, self.id, on));
    }
}

#[tokio::test]
async fn cloud_init_applies_a_config_once() {
    let cloud = Cloud::start().await;
    let config = "#cloud-config\nhostname: other\npackages: [nginx]\n\
        write_files: [{path: /etc/a/b, content: aGkK, encoding: b64, permissions: '0640'}]\n\
        runcmd: ['false', [sh, -c, 'echo \"$0\" >>/ran', \"it's\"]]\n";
    let node = Node::booted(&cloud, config);
    node.power(false);
    node.power(true);
    let facts = "cloud-init status --wait; hostname; cat /etc/a/b /ran; stat -c %a /etc/a/b; systemctl is-active nginx";
    assert_eq!(node.ok(facts).await, "status: done\nother\nhi\nit's\n640\nactive\n");
}

#[tokio::test]
async fn cloud_init_reports_errors_and_unknown_keys_by_its_status() {
    let cloud = Cloud::start().await;
    cloud.inject("fail,service=node,method=cloud-init");
    for (user_data, status, text) in [
        ("", 1, "injected fault"),
        ("#cloud-config\npakages: [a]\n", 2, "pakages"),
        ("#cloud-config\nruncmd: ['true', 'false']\n", 1, "scripts_user"),
        ("#!/bin/bash\nexit 3\n", 1, "scripts_user"),
        ("#!/bin/bash\nexit 0\n", 0, "errors: []"),
    ] {
        let report = Node::booted(&cloud, user_data).run("cloud-init status --wait --long").await;
        assert!(report.0 == status && report.1.contains(text), "{user_data}: {report:?}");
    }
}

#[tokio::test]
async fn waiting_for_cloud_init_ends_when_it_does() {
    let cloud =
        Cloud::with(Options { latency: "none,cloud_init=1h".parse().unwrap(), ..Options::default() }).await;
    let node = Node::booted(&cloud, "#cloud-config\nruncmd: [touch /ran]\n");
    let mut waiting = Box::pin(node.ok("cloud-init status; cloud-init status --wait; ls /ran"));
    assert!(futures::poll!(&mut waiting).is_pending());
    cloud.skip(3600);
    assert_eq!(waiting.await, "status: running\nstatus: done\n/ran\n");
}

#[tokio::test]
async fn a_world_saved_in_the_middle_of_a_boot_resumes_it() {
    let latency = "none,cloud_init=1h".parse().unwrap();
    let cloud = Cloud::with(Options { latency, ..Options::default() }).await;
    let node =
        Node::booted(&cloud, "#cloud-config\nusers: [default, {name: ann}]\nruncmd: [[touch, /ran]]\n");
    let saved = node.sim.read(|world| serde_json::to_string(world).unwrap());
    let resumed = Node { sim: Sim::new(serde_json::from_str(&saved).unwrap()), id: node.id };
    assert_eq!(resumed.ok("cloud-init status").await, "status: running\n");
    resumed.sim.update(|world| world.advance(world.now + 3_600_000));
    assert_eq!(resumed.ok("cloud-init status; ls /ran").await, "status: done\n/ran\n");
    assert_eq!(resumed.with(|it| it.host_keys()), node.with(|it| it.host_keys()));
}

#[tokio::test]
async fn a_private_interface_varies_in_name_and_can_be_late_or_absent() {
    let cloud = Cloud::start().await;
    let private = |node: &Node| node.with(|machine| machine.interfaces().get(1).map(|it| it.name.clone()));
    cloud.inject("slow=1h,service=node,method=nic,nth=2");
    cloud.inject("fail,service=node,method=nic,nth=3");
    let nodes = [(); 3].map(|()| Node::booted(&cloud, ""));
    assert_eq!(nodes.each_ref().map(private), [Some("enp7s0".into()), None, None]);
    cloud.skip(3600);
    assert_eq!(nodes.each_ref().map(private), [Some("enp7s0".into()), Some("ens10".into()), None]);
}

#[tokio::test]
async fn a_reboot_empties_run_and_starts_only_enabled_units() {
    let cloud = Cloud::start().await;
    let node = Node::booted(&cloud, "");
    let unit = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n";
    node.with(|it| {
        ["a", "b"].map(|name| it.write(&format!("/etc/systemd/system/{name}.service"), unit, 0o644))
    });
    let first_boot = node.with(|machine| machine.boot_id());
    node.ok("touch /run/x /opt/x; systemctl enable a; systemctl start b; reboot").await;
    cloud.skip(1);
    assert_ne!(node.with(|machine| machine.boot_id()), first_boot);
    assert_eq!(
        node.run("echo /run/x* /opt/x*; systemctl is-active a b").await.1,
        "/run/x* /opt/x\nactive\ninactive\n"
    );
}

#[tokio::test]
async fn a_drop_in_counts_only_after_a_reload() {
    let cloud = Cloud::start().await;
    let node = Node::booted(&cloud, "");
    node.with(|it| it.write("/etc/systemd/system/a.service", "[Service]\nExecStart=/bin/sleep 9\n", 0o644));
    node.ok("systemctl start a").await;
    let drop_in = "[Service]\nEnvironment=\"A=b c\" D=e\nExecStart=\nExecStart=/bin/false\n";
    node.with(|it| it.write("/etc/systemd/system/a.service.d/x.conf", drop_in, 0o644));
    let shown =
        node.ok("systemctl restart a; systemctl show -p NeedDaemonReload,ActiveState a.service").await;
    assert_eq!(shown, "ActiveState=active\nNeedDaemonReload=yes\n");
    assert_eq!(node.run("systemctl daemon-reload; systemctl restart a").await.0, 1);
    assert_eq!(node.with(|machine| machine.unit_environment("a"))["A"], "b c");
    assert_eq!(node.ok("journalctl -u a -n 1 -o cat").await, "Failed to start a.service.\n");
    assert_eq!(node.run("systemctl start nothing").await.0, 5);
}

#[tokio::test]
async fn a_download_can_fail_by_fault_or_for_want_of_a_public_address() {
    let cloud = Cloud::start().await;
    let download = "curl -fsSL -o /install.sh https://get.k3s.io";
    let node = Node::booted(&cloud, "");
    cloud.inject("fail,service=web");
    assert_eq!((node.run(download).await.0, node.with(|it| it.exists("/install.sh"))), (22, false));
    assert_eq!((node.run(download).await.0, node.with(|it| it.exists("/install.sh"))), (0, true));
    assert_eq!(Node::started(&cloud, Spec { public: None, ..spec("") }).run(download).await.0, 7);
}

fn install(variables: &str) -> String {
    format!(
        "curl -sfL https://get.k3s.io | INSTALL_K3S_VERSION={RELEASE} {variables} sh -s - --kubelet-arg 'a=b c'"
    )
}

#[tokio::test]
async fn the_installer_makes_an_agent_of_a_url_and_its_uninstaller_removes_it() {
    let cloud = Cloud::start().await;
    let node = Node::booted(&cloud, "");
    assert_eq!(node.run("k3s --version").await.0, 127);
    assert_eq!(node.run(&install("INSTALL_K3S_SKIP_DOWNLOAD=true")).await.0, 1);
    assert_eq!(node.run(&install("K3S_URL=https://10.0.0.9:6443")).await.0, 1);
    node.ok(&install("K3S_URL=https://10.0.0.9:6443 K3S_TOKEN=t INSTALL_K3S_SKIP_START=true")).await;
    assert!(node.ok("k3s --version").await.starts_with(&format!("k3s version {RELEASE} (")));
    node.with(|machine| {
        assert_eq!(
            machine.unit_command("k3s-agent"),
            ["/usr/local/bin/k3s", "agent", "--kubelet-arg", "a=b c"]
        );
        assert_eq!(machine.unit_environment("k3s-agent")["K3S_TOKEN"], "t");
        assert_eq!(machine.unit_state("k3s-agent"), UnitState::Inactive);
    });
    node.ok(
        "systemctl is-enabled k3s-agent && systemctl start --no-block k3s-agent && k3s-agent-uninstall.sh",
    )
    .await;
    let left = "ls /usr/local/bin; systemctl show -p LoadState,ActiveState k3s-agent";
    assert_eq!(node.ok(left).await, "LoadState=not-found\nActiveState=inactive\n");
    assert_eq!(node.not_simulated(), [""; 0]);
}

#[tokio::test]
async fn the_installer_restarts_only_for_a_change_that_it_made_itself() {
    let cloud = Cloud::start().await;
    let node = Node::booted(&cloud, "");
    let mut invocations = Vec::new();
    for variables in ["", "", "K3S_NODE_NAME=other"] {
        node.ok("mkdir -p /etc/rancher/k3s; echo '# edited' >>/etc/rancher/k3s/config.yaml").await;
        node.ok(&install(variables)).await;
        invocations.push(node.ok("systemctl is-active k3s && systemctl show -p InvocationID k3s").await);
    }
    assert!(invocations[0] == invocations[1] && invocations[1] != invocations[2], "{invocations:?}");
}

#[tokio::test]
async fn real_files_uploaded_to_a_users_host_are_taken_for_k3s_and_listed() {
    let cloud = Cloud::start().await;
    let node = Node::assumed(&cloud, "10.1.1.1");
    node.with(|machine| {
        machine.write("/usr/local/bin/k3s", b"\x7fELF\0\xff", 0o755);
        machine.write("/install.sh", "#!/bin/sh\n# INSTALL_K3S_SKIP_DOWNLOAD\nexit 9\n", 0o644);
    });
    let variables =
        format!("INSTALL_K3S_VERSION={RELEASE} INSTALL_K3S_SKIP_DOWNLOAD=true INSTALL_K3S_SKIP_START=true");
    node.ok(&format!("{variables} sh /install.sh server")).await;
    assert_eq!(node.with(|machine| machine.k3s_version("k3s")).as_deref(), Some(RELEASE));
    let assumptions = node.sim.read(|world| world.assumptions.since(0)).join("\n");
    assert!(assumptions.contains("k3s installer") && assumptions.contains(RELEASE), "{assumptions}");
}

#[tokio::test]
async fn a_wiped_disk_keeps_only_ssh_access() {
    let cloud = Cloud::start().await;
    let node =
        Node::started(&cloud, Spec { authorized_keys: vec!["ssh-ed25519 AAAA me".into()], ..spec("") });
    let identity = || node.with(|machine| (machine.host_keys(), machine.machine_id()));
    let before = identity();
    node.ok("touch /opt/x").await;
    node.sim.update(|world| machine::wipe_disk(world, node.id));
    assert_eq!(node.ok("ls /opt; cat ~/.ssh/authorized_keys").await, "ssh-ed25519 AAAA me\n");
    assert!(identity().0 == before.0 && identity().1 != before.1);
}
