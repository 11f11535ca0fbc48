//! The lab: closed namespaces that hold an operator, a simulator and real nodes.

mod cloud;
mod cluster;
mod node;
mod web;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use khost_sim::Options;
use parking_lot::Mutex;

pub use node::{Node, Plan};

use crate::support::{Outcome, Site};

/// A range kept for documentation.
const PUBLIC_RANGE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 0);
/// The operator's address, which is also the nodes' gateway and their whole internet.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
const ENCLOSED: &str = "KHOST_LAB_ENCLOSED";
/// Ends a test that hangs. It is far beyond what a busy machine needs.
const TIME_LIMIT: Duration = Duration::from_mins(20);

pub struct Lab {
    site: Site,
    nodes: Nodes,
    /// The release that the stand-in claims to be: that of the real kubelet.
    pub version: String,
}

/// Every node that was booted, in order.
type Nodes = Arc<Mutex<Vec<Node>>>;

impl std::ops::Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

/// Runs the calling test again in a process of its own, inside namespaces that end with it.
pub fn run(test: impl AsyncFnOnce(&Lab)) {
    if std::env::var_os(ENCLOSED).is_none() {
        return enclose();
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let lab = Lab::start().await;
        let limited = async { tokio::time::timeout(TIME_LIMIT, test(&lab)).await.expect("the test hangs") };
        if let Err(panic) = std::panic::AssertUnwindSafe(limited).catch_unwind().await {
            lab.nodes.lock().iter().for_each(Node::print_logs);
            std::panic::resume_unwind(panic);
        }
    });
}

fn enclose() {
    let output = Command::new(source("rig/enclose.sh"))
        .arg(GATEWAY.to_string())
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "--exact", std::thread::current().name().unwrap()])
        .env(ENCLOSED, "1")
        .output();
    let outcome = Outcome::from(output.unwrap()).ok().says(&["1 passed"]);
    print!("{}", outcome.text());
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab").join(name)
}

/// A program that `.ci/tools` installs.
fn tool(name: &str) -> PathBuf {
    let tools = std::env::var_os("KHOST_TOOLS").expect("run .ci/tools, and this test through .ci/closed");
    Path::new(&tools).join("conda/bin").join(name)
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    Outcome::from(command.output().unwrap()).ok().stdout.trim_end().to_owned()
}

/// Polls. Only the test's time limit ends it.
pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

impl Lab {
    async fn start() -> Self {
        let kubelet = stdout_of(Command::new(tool("kubelet")).arg("--version"));
        let version = format!("{}+k3s1", kubelet.trim_start_matches("Kubernetes "));
        let mut site = Site::with(Options {
            caller_ip: Some(GATEWAY),
            public_range: Some(PUBLIC_RANGE),
            pages: web::release(&version),
            ..Options::default()
        })
        .await;
        // Only web requests go through the simulator's proxy. Nodes are dialled as real ones are.
        site.operator.env.insert("NO_PROXY".into(), format!("127.0.0.1,{PUBLIC_RANGE}/24,10.0.0.0/8"));
        let lab = Self { site, nodes: Nodes::default(), version };
        let sim = lab.sim.handle();
        sim.spawn(web::serve_nodes(sim.clone()).await);
        sim.spawn(cloud::follow(sim.clone(), lab.nodes.clone(), lab.authority()));
        lab
    }

    /// The certificate of the simulated web's CA.
    fn authority(&self) -> String {
        std::fs::read_to_string(&self.env["KHOST_CA_FILE"]).unwrap()
    }

    /// Boots a machine that the operator already has, and waits until cloud-init is done with it.
    /// `cloud_config` may name `KEY`, the operator's usual key.
    pub async fn host(&self, name: &str, number: u8, cloud_config: &str) -> Node {
        let key = self.path(".ssh/id_ed25519");
        if !key.exists() {
            self.write(".ssh/config", "");
            stdout_of(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(key));
        }
        let key = self.read(".ssh/id_ed25519.pub");
        self.boot(name, number, format!("#cloud-config\n{}", cloud_config.replace("KEY", key.trim()))).await
    }

    /// Boots a machine whose addresses end in `number`, and waits until cloud-init is done with it.
    pub async fn boot(&self, name: &str, number: u8, user_data: String) -> Node {
        let plan = Plan {
            name: name.into(),
            user_data: user_data.into(),
            authorized_keys: Vec::new(),
            socket_activated: false,
        };
        let node = Node::boot(&format!("host-{name}"), &plan, &self.authority(), |node| {
            node.plug_public(Ipv4Addr::from_bits(PUBLIC_RANGE.to_bits() + u32::from(number)));
            node.plug_private(0, Ipv4Addr::new(10, 0, 0, number));
        });
        self.nodes.lock().push(node.clone());
        until(async || node.has("/var/lib/cloud/data/result.json")).await;
        node
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Node {
        self.nodes.lock().iter().rfind(|node| node.name == name).expect("no such node was booted").clone()
    }
}
