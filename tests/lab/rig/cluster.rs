//! What the real kubectl says of a cluster that a flow built.

use serde_json::Value;

use super::{Lab, tool};
use crate::support::Outcome;

impl Lab {
    /// With the kubeconfig that the run put out.
    pub async fn kubectl(&self, run: &Outcome, arguments: &str) -> Outcome {
        let kubeconfig = run.json()["outputs"]["kubeconfig"].as_str().unwrap().to_owned();
        let mut command = self.program(tool("kubectl"));
        command.env("KUBECONFIG", kubeconfig).args(arguments.split_whitespace());
        command.output().await.unwrap().into()
    }

    pub async fn node_object(&self, run: &Outcome, name: &str) -> Value {
        self.kubectl(run, &format!("get node {name} -o json")).await.ok().json()
    }

    /// Asserts that exactly these nodes are registered and Ready, and that kubectl checks the server's name.
    pub async fn assert_ready(&self, run: &Outcome, names: &[&str]) {
        let table = self.kubectl(run, "get nodes --no-headers").await.ok().stdout;
        let rows: Vec<Vec<&str>> =
            table.lines().map(|row| row.split_whitespace().take(2).collect()).collect();
        assert_eq!(rows, names.iter().map(|name| [*name, "Ready"]).collect::<Vec<_>>());
        self.kubectl(run, "get nodes --tls-server-name other.example")
            .await
            .fails(&["x509", "other.example"]);
    }

    /// Runs a flow with consent, on the stand-in's release and with no add-on, since no image can be pulled.
    pub async fn converge(&self, verb: &str, script: &str, params: &str) -> Outcome {
        self.write(
            "lab.yaml",
            format!("k3s_version: {}\nserver_config: {{disable: [coredns]}}", self.version),
        );
        self.flow(verb, script, params, "--yes -f lab.yaml").await
    }

    /// Asserts that a run reports no change, and that it makes none in the cloud or to a node's k3s.
    pub async fn assert_settled(&self, script: &str, params: &str) {
        let fingerprint = "systemctl show -p InvocationID k3s k3s-agent; ls -lR --full-time /etc/ssh /usr/local/bin; \
                           [ ! -d /etc/rancher ] || ls -lR --full-time /etc/rancher";
        let state = || self.nodes.lock().iter().map(|node| node.run(fingerprint)).collect::<Vec<_>>();
        let before = state();
        assert_eq!(self.untouched(self.converge("run", script, params)).await.ok().changes(), [""; 0]);
        assert_eq!(state(), before);
    }
}
