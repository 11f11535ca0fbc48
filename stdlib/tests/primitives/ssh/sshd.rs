//! OpenSSH's own programs, on loopback and with files of their own.

use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Child;

use crate::support::Bench;

/// In a mount namespace of its own, sshd sees the test's users, `/run` and `/etc/ssh`, and never the machine's.
const LAUNCH: &str = r#"
    sshd=$(command -v sshd) && mount --bind "$1/passwd" /etc/passwd && mount --bind "$1/run" /run &&
    mount --bind "$1/etc" /etc/ssh && exec "$sshd" -i -f "$1/config" -E "$1/log""#;

pub fn run(program: &str, arguments: &[&str]) -> String {
    let output =
        Command::new(program).args(arguments).output().unwrap_or_else(|cause| panic!("{program}: {cause}"));
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Makes a key pair, and returns the public line.
pub fn keygen(path: &Path, kind: &str, passphrase: &str) -> String {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let bits = if kind == "rsa" { "2048" } else { "256" };
    run(
        "ssh-keygen",
        &["-q", "-t", kind, "-b", bits, "-a", "1", "-N", passphrase, "-f", path.to_str().unwrap()],
    );
    std::fs::read_to_string(path.with_added_extension("pub")).unwrap()
}

/// Starts an sshd for each connection, as inetd would, so that the test holds the sockets.
pub struct Sshd {
    folder: TempDir,
    pub port: u16,
    connections: Arc<Mutex<Vec<TcpStream>>>,
    listener: tokio::task::JoinHandle<()>,
}

impl Sshd {
    pub async fn start(settings: &str) -> Self {
        run(
            "unshare",
            &["--mount", "sh", "-c", "command -v sshd >/dev/null || ! echo sshd is not on PATH >&2"],
        );
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_str().unwrap().to_owned();
        let config = format!(
            "{settings}\nAuthorizedKeysFile {root}/authorized\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        );
        for kind in ["ed25519", "ecdsa"] {
            keygen(&folder.path().join(format!("etc/ssh_host_{kind}_key")), kind, "");
        }
        let passwd = format!("root:*:0:0::{root}/home:/bin/sh\nsshd:*:65534:65534::/run/sshd:/bin/false\n");
        for (name, content) in [("config", config), ("passwd", passwd), ("authorized", String::new())] {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        for name in ["home", "run/sshd"] {
            std::fs::create_dir_all(folder.path().join(name)).unwrap();
        }

        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, connections) = (socket.local_addr().unwrap().port(), Arc::<Mutex<Vec<_>>>::default());
        let accepted = connections.clone();
        let listener = tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let stream = stream.into_std().unwrap();
                stream.set_nonblocking(false).unwrap();
                let end = || OwnedFd::from(stream.try_clone().unwrap());
                let mut sshd = tokio::process::Command::new("unshare");
                sshd.args(["--mount", "sh", "-c", LAUNCH, "sh", &root]).stdin(end()).stdout(end());
                let mut child = sshd.kill_on_drop(true).spawn().unwrap();
                accepted.lock().push(stream.try_clone().unwrap());
                tokio::spawn(async move {
                    child.wait().await.unwrap();
                    drop(stream.shutdown(Shutdown::Both));
                });
            }
        });
        Self { folder, port, connections, listener }
    }

    /// With an operator whose default key it accepts.
    pub async fn with_operator(settings: &str) -> (Self, Bench) {
        let (sshd, bench) = (Self::start(settings).await, Bench::bare());
        sshd.authorize(&keygen(&bench.home().join(".ssh/id_ed25519"), "ed25519", ""));
        (sshd, bench)
    }

    pub fn host(&self) -> String {
        format!("root@127.0.0.1:{}", self.port)
    }

    /// A file of the server's. The login's home is `home`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn host_key(&self, kind: &str) -> String {
        self.read(&format!("etc/ssh_host_{kind}_key.pub"))
    }

    pub fn authorize(&self, key: &str) {
        std::fs::write(self.path("authorized"), self.read("authorized") + key).unwrap();
    }

    pub fn connections(&self) -> usize {
        self.connections.lock().len()
    }

    pub fn cut_connections(&self) {
        self.connections.lock().iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.listener.abort();
        self.cut_connections();
    }
}

pub struct Agent {
    pub socket: String,
    _process: Child,
}

impl Agent {
    pub async fn start(bench: &Bench) -> Self {
        let socket = bench.home().join("agent").to_str().unwrap().to_owned();
        let mut agent = tokio::process::Command::new("ssh-agent");
        let mut process =
            agent.args(["-D", "-a", &socket]).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        // It names its socket once it listens.
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut String::new()).await.unwrap();
        Self { socket, _process: process }
    }

    /// Holds a new key that is in no file, and returns its public line.
    pub fn add(&self, kind: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let (path, socket) = (folder.path().join("key"), format!("SSH_AUTH_SOCK={}", self.socket));
        let public = keygen(&path, kind, "");
        run("env", &[&socket, "ssh-add", "-q", path.to_str().unwrap()]);
        public
    }
}
