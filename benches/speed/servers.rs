//! Servers from order to running, on the simulator's Hetzner API.

use khost_sim::Options;
use tokio::process::Command;

use crate::line::Line;
use crate::measure::{Measured, Race, measure};
use crate::script::{Interface, Script, shell, with_programs};
use crate::support::{Operator, Site};
use crate::table::{Table, Target};

const SERVERS: usize = 50;

const ORDER: Script = Script {
    rhai: r#"parallel(0..size, |n| create_server(#{ name: `s${n}`, server_type: "cx23", image: "ubuntu-24.04", location: "fsn1" }));"#,
    lua: r#"
        local names = {}
        for n = 1, size do names[n] = "s" .. n end
        parallel(names, function(name)
          return create_server { name = name, server_type = "cx23", image = "ubuntu-24.04", location = "fsn1" }
        end)"#,
};
const PLAYBOOK: &str = r#"
- hosts: all
  connection: local
  gather_facts: false
  vars: { ansible_python_interpreter: "{{ ansible_playbook_python }}" }
  tasks:
    - hetzner.hcloud.server: { name: "{{ inventory_hostname }}", server_type: cx23, image: ubuntu-24.04, location: fsn1 }
"#;

fn ansible(me: &Operator, settings: &str) -> Command {
    me.write("play.yaml", PLAYBOOK);
    me.write("hosts", format!("s[1:{SERVERS}]"));
    shell(me, &format!("{settings} ansible-playbook -i hosts play.yaml"))
}

/// `separator` is the shell's, between the commands.
fn hcloud(me: &Operator, separator: char) -> Command {
    let create = "hcloud server create --name s$n --type cx23 --image ubuntu-24.04 --location fsn1";
    shell(me, &format!("for n in $(seq {SERVERS}); do {create} {separator} done; wait"))
}

/// Gives the number of requests too.
async fn order(line: Line, command: impl FnOnce(&Operator) -> Command) -> (Measured, f64) {
    let Site { sim, operator } =
        Site::with(Options { latency: line.realistic(), ..Options::default() }).await;
    let site = Site { sim, operator: with_programs(operator) };
    let run = measure(command(&site)).await;
    let world = site.world();
    assert_eq!(world.list("servers").iter().filter(|server| server["status"] == "running").count(), SERVERS);
    (run, crate::k3s::requests(&world).count() as f64)
}

pub async fn race_parallel(table: &mut Table, line: Line) {
    let (mut race, mut most) = (Race::default(), 0.0_f64);
    for interface in Interface::ALL {
        let (run, requests) = order(line, |me| ORDER.command(me, interface, SERVERS)).await;
        race.ours(interface, &run);
        most = most.max(requests);
    }
    let settings = format!("ANSIBLE_FORKS={SERVERS} ANSIBLE_PIPELINING=1");
    let peers = [
        ("Ansible", order(line, |me| ansible(me, &settings)).await),
        ("hcloud", order(line, |me| hcloud(me, '&')).await),
    ];
    peers.iter().for_each(|(name, (run, _))| race.theirs(name, run));
    race.report(table, 1.0);
    table.row("khost's requests", most, "", Target::None);
    for (name, (_, requests)) in peers {
        table.row(&format!("over the {requests} of {name}"), most / requests, "x", Target::AtMost(0.5));
    }
}

/// The peers sleep for most of their minutes, so they run at the same time, each on a simulator of its own.
pub async fn race_defaults(table: &mut Table) {
    let race = async |line| {
        let mut race = Race::default();
        race.ours(
            format!("Rhai, {line}"),
            &order(line, |me| ORDER.command(me, Interface::Rhai, SERVERS)).await.0,
        );
        let (ansible, hcloud) =
            tokio::join!(order(line, |me| ansible(me, "")), order(line, |me| hcloud(me, ';')));
        race.theirs(&format!("Ansible, 5 forks, {line}"), &ansible.0);
        race.theirs(&format!("hcloud, one at a time, {line}"), &hcloud.0);
        race
    };
    let (near, far) = tokio::join!(race(Line::Loopback), race(Line::Distant));
    near.report(table, 2.0);
    far.report(table, 2.0);
}
