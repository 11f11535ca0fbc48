//! Hosts on loopback, served by OpenSSH's daemon.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::process::Child;

use crate::line::Line;
use crate::measure::measure;
use crate::script::{direct_operator, shell};
use crate::support::Operator;

/// One daemon listens on at most 16 addresses.
const HOSTS_PER_DAEMON: usize = 10;
/// In a mount namespace of its own, sshd sees the benchmark's users and `/run`, and never the machine's.
const LAUNCH: &str = r#"
    mount --bind passwd /etc/passwd && mount --bind run /run && exec "$(command -v sshd)" -D -e -f "$PWD/$1" 2>>sshd.log"#;
/// The quickest settings that OpenSSH and khost have in common.
const CLIENT_SETTINGS: &str = "
Host *
  User root
  StrictHostKeyChecking yes
  KexAlgorithms curve25519-sha256
  Ciphers aes128-gcm@openssh.com
  Compression no
  BatchMode yes
";

/// The hosts `h0`, `h1`... of an operator's `.ssh/config`. A login starts in the operator's folder `remote`.
pub struct Hosts {
    pub me: Operator,
    _daemons: Vec<Child>,
}

impl Hosts {
    pub async fn start(count: usize, line: Line) -> Self {
        let me = direct_operator();
        let home = &me.env["HOME"];
        let keygen = "ssh-keygen -q -t ed25519 -N '' -f";
        measure(shell(
            &me,
            &format!("mkdir -p .ssh run/sshd remote; {keygen} host; {keygen} .ssh/id_ed25519"),
        ))
        .await;
        me.write(
            "passwd",
            format!("root:*:0:0::{home}/remote:/bin/sh\nsshd:*:65534:65534::/run/sshd:/bin/false\n"),
        );

        let free = |n: usize| TcpListener::bind((Ipv4Addr::new(127, 0, 0, 11 + n as u8), 0))?.local_addr();
        let addresses: Vec<SocketAddr> = (0..count).map(|n| free(n).unwrap()).collect();
        let daemons = addresses.chunks(HOSTS_PER_DAEMON).enumerate().map(|(n, share)| daemon(&me, n, share));
        let daemons = daemons.collect();

        let (mut config, mut known) = (String::new(), String::new());
        for (n, address) in addresses.into_iter().enumerate() {
            assert!(listens(address).await, "sshd did not start: {}", me.read("sshd.log"));
            let address = line.to(address).await;
            let (ip, port) = (address.ip(), address.port());
            writeln!(config, "Host h{n}\n  HostName {ip}\n  Port {port}").unwrap();
            write!(known, "[{ip}]:{port} {}", me.read("host.pub")).unwrap();
        }
        let files =
            format!("  IdentityFile {home}/.ssh/id_ed25519\n  UserKnownHostsFile {home}/.ssh/known_hosts\n");
        me.write(".ssh/config", config + CLIENT_SETTINGS + &files);
        me.write(".ssh/known_hosts", known);
        Self { me, _daemons: daemons }
    }
}

fn daemon(me: &Operator, number: usize, addresses: &[SocketAddr]) -> Child {
    let (home, file) = (&me.env["HOME"], format!("sshd-{number}.conf"));
    let listen: String = addresses.iter().map(|address| format!("ListenAddress {address}\n")).collect();
    me.write(
        &file,
        format!(
            "{listen}HostKey {home}/host\nAuthorizedKeysFile {home}/.ssh/id_ed25519.pub\nStrictModes no\nUsePAM no\n\
             PasswordAuthentication no\nMaxStartups 100\nPidFile none\nSubsystem sftp internal-sftp\n"
        ),
    );
    me.program("unshare").args(["--mount", "sh", "-c", LAUNCH, "sh", &file]).spawn().unwrap()
}

async fn listens(address: SocketAddr) -> bool {
    for _ in 0..500 {
        if TcpStream::connect(address).await.is_ok() {
            return true;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    false
}
