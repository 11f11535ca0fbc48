//! Commands and uploads over a real sshd. Every run starts with no connection open.

use std::fs;

use crate::line::Line;
use crate::measure::{Measured, Race, measure};
use crate::script::{Interface, Script, shell};
use crate::sshd::Hosts;
use crate::table::{Table, Target};

const ROUNDS: usize = 5;
const HOSTS: usize = 20;
const COMMANDS: usize = 10;
const MEGABYTES: usize = 200;

const APPEND: Script = Script {
    rhai: "parallel(0..size, |h| { for n in 0..10 { ssh_exec(`h${h}`, `echo ${n} >>h${h}`); } });",
    lua: r#"
        local hosts = {}
        for h = 1, size do hosts[h] = "h" .. h - 1 end
        parallel(hosts, function(h) for n = 0, 9 do ssh_exec(h, "echo " .. n .. " >>" .. h) end end)"#,
};
const PYINFRA: &str = r#"
from pyinfra import host
from pyinfra.operations import server
for n in range(10):
    server.shell(f"echo {n} >>{host.name}")
"#;
/// `raw` is its quickest module, since it copies no Python to the host.
const PLAYBOOK: &str = r#"
- hosts: all
  gather_facts: false
  tasks:
    - raw: "echo {{ item }} >>{{ inventory_hostname }}"
      loop: "{{ range(10) | list }}"
"#;

pub async fn commands(table: &mut Table, line: Line) {
    let hosts = Hosts::start(HOSTS, line).await;
    let me = &hosts.me;
    me.write("deploy.py", PYINFRA);
    me.write("play.yaml", PLAYBOOK);
    let names: Vec<String> = (0..HOSTS).map(|n| format!("h{n}")).collect();
    let (spaced, listed) = (names.join(" "), names.join(","));
    let checked = async |command| {
        let run = measure(command).await;
        let expected: String = (0..COMMANDS).map(|n| format!("{n}\n")).collect();
        for file in names.iter().map(|name| format!("remote/{name}")) {
            assert_eq!(me.read(&file), expected);
            fs::remove_file(me.path(&file)).unwrap();
        }
        run
    };

    let mut race = Race::default();
    for round in 0..ROUNDS {
        for interface in Interface::ALL {
            race.ours(interface, &checked(APPEND.command(me, interface, HOSTS)).await);
        }
        let options = |peer| {
            format!(
                "-F .ssh/config -o ControlMaster=auto -o ControlPersist=2 -o ControlPath=$HOME/{peer}{round}-%n"
            )
        };
        let peers = [
            ("pyinfra", format!("pyinfra -y --parallel {HOSTS} {listed} deploy.py")),
            (
                "Ansible",
                format!(
                    r#"ANSIBLE_SSH_ARGS="{}" ANSIBLE_PIPELINING=1 ANSIBLE_SSH_USETTY=0 ANSIBLE_STRATEGY=free \
                       ansible-playbook --forks {HOSTS} -i {listed} play.yaml"#,
                    options("ansible")
                ),
            ),
            (
                "OpenSSH ControlMaster",
                format!(
                    r#"for h in {spaced}; do for n in 0 1 2 3 4 5 6 7 8 9; do ssh {} $h "echo $n >>$h"; done & done; wait"#,
                    options("ssh")
                ),
            ),
        ];
        for (name, script) in peers {
            race.theirs(name, &checked(shell(me, &script)).await);
        }
        // The masters close meanwhile, and not during the next run.
        tokio::time::sleep(std::time::Duration::from_millis(2200)).await;
    }
    race.report(table, line.pick(2.0, 1.0));
}

const UPLOAD: Script = Script {
    rhai: r#"ssh_upload("h0", `${size}.bin`, "copy");"#,
    lua: r#"ssh_upload("h0", size .. ".bin", "copy")"#,
};

pub async fn upload(table: &mut Table, line: Line) {
    let hosts = Hosts::start(1, line).await;
    let me = &hosts.me;
    let small = MEGABYTES / 10;
    for size in [small, MEGABYTES] {
        measure(shell(me, &format!("head -c {size}000000 /dev/urandom >{size}.bin; sync {size}.bin"))).await;
    }
    let checked = async |command, size: usize| -> Measured {
        let run = measure(command).await;
        measure(shell(me, &format!("cmp {size}.bin remote/copy; rm remote/copy"))).await;
        run
    };

    let (mut race, mut memory) = (Race::default(), 0.0_f64);
    for _ in 0..ROUNDS {
        for interface in Interface::ALL {
            let run = checked(UPLOAD.command(me, interface, MEGABYTES), MEGABYTES).await;
            memory = memory.max(run.own_megabytes);
            race.ours(interface, &run);
        }
        for (name, flag) in [("scp", ""), ("scp -O", "-O")] {
            let scp = shell(me, &format!("exec scp -q {flag} -F .ssh/config {MEGABYTES}.bin h0:copy"));
            race.theirs(name, &checked(scp, MEGABYTES).await);
        }
    }
    race.report(table, 1.0);
    let less = checked(UPLOAD.command(me, Interface::Rhai, small), small).await.own_megabytes;
    table.row("khost's peak memory", memory, "MB", Target::None);
    table.row(&format!("over that for {small} MB"), memory / less, "x", Target::AtMost(1.5));
}
