//! A node's shell and programs, run without a connection.

use khost_sim::log::{Operation, Service};
use khost_sim::machine::{self, Machine, MachineId, Output, Sudo};
use khost_sim::{Options, Sim, Stub};

use crate::support::Cloud;

pub struct Node {
    pub sim: Sim,
    pub id: MachineId,
}

impl Node {
    pub fn assumed(cloud: &Cloud, host: &str) -> Node {
        let sim = cloud.sim.handle().clone();
        Node { id: sim.update(|world| machine::assume(world, host)), sim }
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut Machine) -> T) -> T {
        self.sim.update(|world| act(machine::get_mut(world, self.id).unwrap()))
    }

    pub async fn feed(&self, command: &str, stdin: &[u8]) -> Option<Output> {
        machine::run(&self.sim, self.id, "root", command, stdin).await
    }

    /// The status, and standard output followed by standard error.
    pub async fn run(&self, command: &str) -> (u8, String) {
        let output = self.feed(command, b"").await.unwrap();
        (output.status, String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    pub async fn ok(&self, command: &str) -> String {
        let (status, text) = self.run(command).await;
        assert_eq!(status, 0, "{command}: {text}");
        text
    }

    pub fn commands(&self) -> Vec<Operation> {
        self.sim.read(|world| world.log.iter().filter(|it| it.service == Service::Ssh).cloned().collect())
    }

    pub fn not_simulated(&self) -> Vec<String> {
        self.sim.read(|world| world.not_simulated.since(0))
    }
}

async fn fresh() -> (Cloud, Node) {
    let cloud = Cloud::start().await;
    let node = Node::assumed(&cloud, "192.168.1.10");
    (cloud, node)
}

/// One script a line, in which ⏎ stands for a newline.
fn corpus() -> impl Iterator<Item = String> {
    include_str!("shell_corpus.txt").lines().map(|line| line.replace('⏎', "\n"))
}

async fn run_in_empty_directory(node: &Node, script: &str) -> Output {
    node.ok("cd /; rm -rf /root; mkdir /root").await;
    node.feed(script, b"").await.unwrap()
}

#[tokio::test]
#[ignore = "needs dash as sh, GNU coreutils and flock"]
async fn the_corpus_gives_what_a_real_shell_gives() {
    let (_cloud, node) = fresh().await;
    let mut differences = Vec::new();
    for script in corpus() {
        let directory = tempfile::tempdir().unwrap();
        let mut sh = std::process::Command::new("sh");
        sh.args(["-c", &format!("umask 022; {script}")]).current_dir(&directory);
        let real = sh.env_clear().env("PATH", "/usr/bin:/bin").output().unwrap();
        let real = (real.status.code(), String::from_utf8_lossy(&real.stdout), real.stderr.is_empty());
        let ours = run_in_empty_directory(&node, &script).await;
        let ours = (Some(ours.status.into()), String::from_utf8_lossy(&ours.stdout), ours.stderr.is_empty());
        if ours != real {
            differences.push(format!("{script}\n  real: {real:?}\n  ours: {ours:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
async fn all_of_the_corpus_is_modelled() {
    let (_cloud, node) = fresh().await;
    for script in corpus() {
        run_in_empty_directory(&node, &script).await;
    }
    assert_eq!(node.not_simulated(), [""; 0]);
}

#[tokio::test]
async fn a_command_is_logged_once_and_as_a_write_only_if_it_changes_something() {
    let (_cloud, node) = fresh().await;
    let command = "mkdir -p /opt/a && chmod 700 /opt/a && rm -f /opt/b && systemctl enable --now ssh";
    node.ok(command).await;
    node.ok(command).await;
    node.feed("cat >/opt/a/token", b"hunter2").await;
    let logged: Vec<_> = node.commands().into_iter().map(|it| (it.target, it.write)).collect();
    assert_eq!(logged, [(command.into(), true), (command.into(), false), ("cat >/opt/a/token".into(), true)]);
    assert_eq!(node.ok("cat /opt/a/token").await, "hunter2");
}

#[tokio::test]
async fn a_fault_on_a_write_strikes_before_or_after_its_effect() {
    let (cloud, node) = fresh().await;
    for (effect, status, takes_effect) in
        [("fail", Some(1), false), ("drop", None, false), ("lose-reply", None, true)]
    {
        cloud.inject(&format!("{effect},write"));
        node.ok("cat /etc/os-release").await;
        let output = node.feed("trap 'touch /trap' EXIT; touch /a || true; touch /b", b"").await;
        assert_eq!(output.map(|output| output.status), status, "{effect}");
        assert_eq!(node.with(|it| ["/a", "/b", "/trap"].map(|path| it.exists(path))), [takes_effect; 3]);
    }
    for (effect, takes_effect) in [("hold-before", false), ("hold-after", true)] {
        cloud.inject(&format!("{effect},write"));
        tokio::select! {
            _ = node.run("touch /held") => panic!("{effect} answered"),
            _ = cloud.sim.held() => assert_eq!(node.with(|it| it.exists("/held")), takes_effect),
        }
    }
}

#[tokio::test]
async fn what_is_not_modelled_succeeds_and_is_listed_unless_stubbed() {
    let stub =
        Stub { command: "nginx -v".into(), stderr: "nginx/1.24\n".into(), status: 3, ..Stub::default() };
    let cloud = Cloud::with(Options { stubs: vec![stub], ..Options::default() }).await;
    let node = Node::assumed(&cloud, "web");
    assert_eq!(node.run("sh -c 'nginx -v'").await, (3, "nginx/1.24\n".into()));
    assert_eq!(node.ok("v=7; helm install x$v && ls -l && echo on").await, "on\n");
    assert_eq!(node.ok("[[ -f x ]]").await, "");
    assert_eq!(node.not_simulated(), ["helm install x7", "ls -l", "[[ -f x ]]"]);
    assert!(node.commands().iter().all(|command| command.write));
}

#[tokio::test]
async fn a_script_that_does_not_end_is_stopped() {
    let (_cloud, node) = fresh().await;
    for script in [
        "while :; do :; done",
        "f() { f; }; f",
        "f() { x=$(if f; then :; fi | cat); }; f",
        "echo 'sudo timeout 99 flock $(mktemp) sh /s' >/s; sh /s",
        "x=0123456789; while :; do x=$x$x; done",
    ] {
        let (status, text) = node.run(script).await;
        assert!(status == 137 && text.contains("does not end"), "{script}: {status} {text}");
    }
}

#[tokio::test]
async fn sudo_takes_one_line_as_the_password_and_leaves_the_rest() {
    let cloud = Cloud::start().await;
    let node = Node::booted(&cloud, "#cloud-config\nusers: [{name: ann, sudo: 'ALL=(ALL) ALL'}, bob]\n");
    let run = async |user, command, stdin: &str| {
        let output = machine::run(&node.sim, node.id, user, command, stdin.as_bytes()).await.unwrap();
        (output.status, String::from_utf8(output.stdout).unwrap())
    };
    assert_eq!(run("ann", "touch /etc/x || sudo -n id -u", "").await, (0, "0\n".into()));
    assert_eq!(run("bob", "sudo true", "").await.0, 1);
    node.with(|machine| machine.sudo = Sudo::Password("open sesame".into()));
    assert_eq!(run("ann", "sudo -n true", "open sesame\n").await.0, 1);
    assert_eq!(run("ann", "sudo -S -k -p '' -- cat", "wrong\n").await, (1, "".into()));
    assert_eq!(run("ann", "sudo -S -k -p '' -- cat", "open sesame\nrest").await, (0, "rest".into()));
}

#[tokio::test]
async fn a_large_upload_can_be_checksummed_and_moved_and_saves_small() {
    let (_cloud, node) = fresh().await;
    let bytes = vec![1; 20 << 20];
    let sum = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &bytes);
    let script = "cat >/t && mv /t /image && sha256sum </image && stat -c %s /image";
    let expected = format!("{}  -\n{}\n", data_encoding::HEXLOWER.encode(sum.as_ref()), bytes.len());
    assert_eq!(node.feed(script, &bytes).await.unwrap(), Output::ok(expected));
    assert!(node.sim.read(|world| serde_json::to_vec(&world.machines).unwrap().len()) < 20_000);
    assert_eq!(node.run("cat /image").await.0, 1);
}

#[tokio::test]
async fn assumed_hosts_differ_from_each_other() {
    let cloud = Cloud::start().await;
    let nodes = ["192.168.1.10", "db.a.example", "db.b.example"].map(|host| Node::assumed(&cloud, host));
    let facts =
        nodes.each_ref().map(|node| node.with(|it| (it.hostname(), it.machine_id(), it.default_address())));
    for (a, b) in [(0, 1), (0, 2), (1, 2)].map(|(a, b)| (&facts[a], &facts[b])) {
        assert!(a.0 != b.0 && a.1 != b.1 && a.2 != b.2, "{a:?} {b:?}");
    }
    assert!(nodes[0].ok("ip -j address").await.contains(r#""local":"192.168.1.10""#));
    let made_up = facts[1].2.unwrap().to_string();
    assert_eq!(nodes[1].sim.read(|world| machine::assumed(world, &made_up)), Some(nodes[1].id));
}
