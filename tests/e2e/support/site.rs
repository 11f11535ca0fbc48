//! An operator's machine with a cleared environment, and a simulator for it to reach.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;

use khost_sim::{Options, Simulator, machine};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Outcome, World};

/// A home folder, which is also the working folder.
pub struct Operator {
    folder: TempDir,
    pub env: BTreeMap<String, String>,
}

impl Operator {
    /// Has no credentials, and a proxy that leads nowhere.
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let home = folder.path().display().to_string();
        let env = [
            ("KHOST_HOME", format!("{home}/state")),
            ("HOME", home),
            ("KHOST_PROXY", "socks5h://127.0.0.1:1".into()),
        ];
        Self { folder, env: env.map(|(name, value)| (name.to_owned(), value)).into() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Any program, with this operator's environment.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.folder.path()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_khost"));
        command.args(arguments.split_whitespace());
        command
    }

    pub async fn khost(&self, arguments: &str) -> Outcome {
        self.command(arguments).output().await.unwrap().into()
    }

    /// Runs a flow on these parameters, with `--json`. `rest` is an action or more flags.
    pub async fn flow(&self, verb: &str, script: &str, params: &str, rest: &str) -> Outcome {
        self.write("params.yaml", params);
        self.khost(&format!("{verb} {script} {rest} -f params.yaml --json")).await
    }

    /// Runs Rhai statements as a plain script, and gives what they print.
    pub async fn eval(&self, statements: &str) -> String {
        self.write("probe.rhai", statements);
        self.khost("run probe.rhai --yes").await.ok().stdout.trim_end().to_owned()
    }

    /// Calls a primitive on the cluster whose kubeconfig a run put out. `arguments` follow the cluster.
    pub async fn kube(&self, run: &Outcome, primitive: &str, arguments: &str) -> Value {
        let kubeconfig = &run.json()["outputs"]["kubeconfig"];
        let printed = self.eval(&format!("print(to_json({primitive}({kubeconfig}, {arguments})))")).await;
        serde_json::from_str(&printed).unwrap()
    }
}

/// An operator whose khost reaches a simulator as it would a real cloud: without `--sim`.
pub struct Site {
    pub sim: Simulator,
    pub operator: Operator,
}

impl std::ops::Deref for Site {
    type Target = Operator;

    fn deref(&self) -> &Operator {
        &self.operator
    }
}

impl Site {
    pub async fn start() -> Self {
        Self::with(Options::default()).await
    }

    pub async fn with(options: Options) -> Self {
        let sim = Simulator::start(options).await.unwrap();
        Self { operator: operator_of(&sim), sim }
    }

    /// Someone else with the same token, and no local state.
    pub fn colleague(&self) -> Operator {
        operator_of(&self.sim)
    }

    pub fn world(&self) -> World {
        World(self.sim.show())
    }

    pub fn inject(&self, fault: &str) {
        self.sim.inject(fault.parse().unwrap());
    }

    /// Gives the work's result, and the writes that the world saw meanwhile.
    pub async fn writes_of<T>(&self, work: impl Future<Output = T>) -> (T, Vec<String>) {
        let before = self.world().writes().len();
        let result = work.await;
        (result, self.world().writes().split_off(before))
    }

    /// Asserts that the work writes nothing anywhere.
    pub async fn untouched<T>(&self, work: impl Future<Output = T>) -> T {
        let (result, writes) = self.writes_of(work).await;
        assert_eq!(writes, [""; 0]);
        result
    }

    /// Runs after a kill, whose victim holds its lock for the moment that it takes to die.
    pub async fn run_once_unlocked<F: Future<Output = Outcome>>(&self, run: impl Fn() -> F) -> Outcome {
        for _ in 0..100 {
            let outcome = run().await;
            if !outcome.stderr.contains("another khost is running") {
                return outcome;
            }
        }
        panic!("the killed run still holds its lock");
    }

    /// Deletes a server behind khost's back.
    pub async fn lose_server(&self, name: &str) {
        let env = self.sim.env();
        let url = format!("{}/servers/{}", env["HCLOUD_ENDPOINT"], self.world().server(name)["id"]);
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client
            .delete(url)
            .bearer_auth(&env["HCLOUD_TOKEN"])
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
    }

    /// A file on a simulated machine.
    pub fn node_file(&self, node: &str, path: &str) -> Option<String> {
        self.sim
            .handle()
            .read(|world| machine::get(world, machine::named(world, node).unwrap()).unwrap().read_text(path))
    }
}

fn operator_of(sim: &Simulator) -> Operator {
    let mut operator = Operator::new();
    operator.env.extend(sim.env());
    let helm = serde_json::json!([env!("CARGO_BIN_EXE_khost"), "sim", "helm"]);
    operator.env.insert("KHOST_HELM".into(), helm.to_string());
    operator
}
