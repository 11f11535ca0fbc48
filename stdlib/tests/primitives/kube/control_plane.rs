//! A real etcd and kube-apiserver on loopback, found on `PATH` and stopped when dropped.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const START_LIMIT: Duration = Duration::from_secs(300);
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules: [{level: Metadata, users: [admin]}]
";

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub struct ControlPlane {
    pub url: String,
    pub ca_pem: String,
    /// Of the user `admin`, who may do everything.
    pub token: String,
    api_server: Option<Process>,
    others: Vec<Process>,
    api_flags: Vec<String>,
    folder: TempDir,
}

impl ControlPlane {
    pub async fn start() -> Self {
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [client, peer, api] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let etcd = format!("http://127.0.0.1:{client}");
        let api_flags = format!(
            "--etcd-servers={etcd} --secure-port={api} --bind-address=127.0.0.1 --advertise-address=192.0.2.1 \
             --endpoint-reconciler-type=none --cert-dir=certs --service-cluster-ip-range=10.96.0.0/16 \
             --authorization-mode=RBAC --token-auth-file=tokens.csv --service-account-key-file=sa.pub \
             --service-account-signing-key-file=sa.key --service-account-issuer=https://kubernetes.default.svc \
             --audit-policy-file=audit.yaml --audit-log-path=audit.log"
        );
        let mut plane = Self {
            url: format!("https://127.0.0.1:{api}"),
            ca_pem: String::new(),
            token: "token-of-the-test-admin".to_owned(),
            api_server: None,
            others: Vec::new(),
            api_flags: words(&api_flags),
            folder: tempfile::tempdir().unwrap(),
        };
        let key = rcgen::KeyPair::generate().unwrap();
        let tokens =
            format!("{},admin,1,system:masters\ncontrollers,controllers,2,system:masters\n", plane.token);
        for (name, content) in [
            ("sa.key", key.serialize_pem()),
            ("sa.pub", key.public_key_pem()),
            ("tokens.csv", tokens),
            ("audit.yaml", AUDIT_POLICY.to_owned()),
        ] {
            fs::write(plane.path(name), content).unwrap();
        }
        let etcd_flags = format!(
            "--data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} \
             --listen-peer-urls=http://127.0.0.1:{peer}"
        );
        plane.others.push(plane.launch("etcd", &words(&etcd_flags)));
        plane.restart_api_server().await;
        plane
    }

    /// Kills the API server if it runs, starts it on the same port and data, and waits until it is ready.
    pub async fn restart_api_server(&mut self) {
        self.api_server = None;
        let mut process = self.launch("kube-apiserver", &self.api_flags);
        let deadline = Instant::now() + START_LIMIT;
        while self.ready().await.is_none() {
            if process.0.try_wait().unwrap().is_some() || Instant::now() > deadline {
                let log = |name| fs::read_to_string(self.path(name)).unwrap();
                panic!("kube-apiserver did not start:\n{}\n{}", log("etcd.log"), log("kube-apiserver.log"));
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.api_server = Some(process);
    }

    /// Starts kube-controller-manager with these controllers, given as its `--controllers` flag takes them.
    pub fn run_controllers(&mut self, controllers: &str) {
        fs::write(self.path("controllers.yaml"), self.kubeconfig("controllers")).unwrap();
        let flags = format!(
            "--kubeconfig=controllers.yaml --controllers={controllers} --leader-elect=false --secure-port=0 \
             --flex-volume-plugin-dir=flex --service-account-private-key-file=sa.key"
        );
        self.others.push(self.launch("kube-controller-manager", &words(&flags)));
    }

    pub fn kubeconfig(&self, token: &str) -> String {
        format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: real\n\
             contexts: [{{name: real, context: {{cluster: real, user: real}}}}]\n\
             users: [{{name: real, user: {{token: {token}}}}}]\n\
             clusters: [{{name: real, cluster: {{server: {:?}, certificate-authority: {:?}}}}}]\n",
            self.url,
            self.path("certs/apiserver.crt"),
        )
    }

    /// One line of JSON for each request that `admin` has sent.
    pub fn audit_log(&self) -> String {
        fs::read_to_string(self.path("audit.log")).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn launch(&self, program: &str, flags: &[String]) -> Process {
        let log = File::create(self.path(&format!("{program}.log"))).unwrap();
        let mut command = Command::new(program);
        command.args(flags).current_dir(&self.folder).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        Process(command.spawn().unwrap_or_else(|cause| panic!("{program} must be on PATH: {cause}")))
    }

    async fn ready(&mut self) -> Option<()> {
        self.ca_pem = fs::read_to_string(self.path("certs/apiserver.crt")).ok()?;
        let roots = reqwest::Certificate::from_pem_bundle(self.ca_pem.as_bytes()).ok()?;
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().ok()?;
        for path in ["readyz", "api/v1/namespaces/default", "api/v1/namespaces/kube-system"] {
            let request = client.get(format!("{}/{path}", self.url)).bearer_auth(&self.token);
            request.timeout(START_LIMIT).send().await.ok()?.error_for_status().ok()?;
        }
        Some(())
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(Into::into).collect()
}
