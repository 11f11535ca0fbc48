//! Programs that tell about the machine.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::super::{Arch, Interface, Machine};
use super::{Call, Options, Ran, Stop, fail};

pub fn uname(call: &mut Call, options: &Options) -> Ran<()> {
    let machine = call.system.machine();
    let hostname = machine.hostname();
    let hardware = if machine.arch == Arch::Arm { "aarch64" } else { "x86_64" };
    let all = [("s", "Linux"), ("n", &hostname), ("r", "6.8.0-generic"), ("m", hardware)];
    let asked: Vec<&str> =
        all.iter().filter(|(option, _)| options.has(option)).map(|(_, value)| *value).collect();
    call.line(if asked.is_empty() { "Linux".into() } else { asked.join(" ") })
}

pub fn hostname(call: &mut Call, options: &Options) -> Ran<()> {
    let machine = call.system.machine();
    let answer = match machine.hostname() {
        _ if !options.operands.is_empty() => return Err(Stop::NotModelled),
        _ if options.has("I") => {
            machine.interfaces().iter().map(|it| format!("{} ", it.addresses[0])).collect()
        }
        name if options.has("s") => name.split('.').next().unwrap_or_default().into(),
        name => name,
    };
    call.line(answer)
}

pub fn whoami(call: &mut Call, _: &Options) -> Ran<()> {
    call.line(&call.system.actor.user)
}

pub fn id(call: &mut Call, options: &Options) -> Ran<()> {
    let name = options.operands.first().copied().unwrap_or(&call.system.actor.user);
    let Some(uid) = call.system.machine().users.get(name).map(|user| user.uid) else {
        return fail(1, format!("id: '{name}': no such user"));
    };
    match (options.has("u") || options.has("g"), options.has("n")) {
        (true, true) => call.line(name),
        (true, false) => call.line(uid),
        _ => call.line(format!("uid={uid}({name}) gid={uid}({name}) groups={uid}({name})")),
    }
}

pub fn getent(call: &mut Call, options: &Options) -> Ran<()> {
    let ["passwd", name] = options.operands[..] else { return Err(Stop::NotModelled) };
    let user = call.system.machine().users.get(name);
    match user.map(|user| format!("{name}:x:{0}:{0}::{1}:/bin/sh", user.uid, user.home)) {
        Some(entry) => call.line(entry)?,
        None => call.status = 2,
    }
    Ok(())
}

pub fn date(call: &mut Call, options: &Options) -> Ran<()> {
    let format = options.operands.first().map_or(Some("%a %b %e %T UTC %Y"), |given| given.strip_prefix('+'));
    let now = jiff::Timestamp::from_millisecond(call.system.world.now as i64).unwrap_or_default();
    call.line(
        format.and_then(|format| jiff::fmt::strtime::format(format, now).ok()).ok_or(Stop::NotModelled)?,
    )
}

pub fn ip(call: &mut Call, options: &Options) -> Ran<()> {
    let machine = call.system.machine();
    let mut entries = match options.operands[..] {
        _ if !options.has("j") => return Err(Stop::NotModelled),
        ["a" | "addr" | "address"] | ["a" | "addr" | "address", "show"] => links(machine),
        ["r" | "route"] | ["r" | "route", "show"] => routes(machine),
        ["r" | "route", "show", "default"] => {
            routes(machine).into_iter().filter(|it| it["dst"] == "default").collect()
        }
        _ => return Err(Stop::NotModelled),
    };
    entries.retain(|_| !options.has("6"));
    call.line(Value::from(entries))
}

fn links(machine: &Machine) -> Vec<Value> {
    let loopback = Interface {
        name: "lo".into(),
        mac: "00:00:00:00:00:00".into(),
        addresses: vec![Ipv4Addr::LOCALHOST.into()],
    };
    let link = |(index, Interface { name, mac, addresses })| {
        let (link_type, state, scope, prefix, mtu) = match name.as_str() {
            "lo" => ("loopback", "UNKNOWN", "host", 8, 65536),
            "eth0" => ("ether", "UP", "global", 32, 1500),
            _ => ("ether", "UP", "global", 32, 1450),
        };
        let info = |local| json!({"family": "inet", "local": local, "prefixlen": prefix, "scope": scope, "label": name});
        json!({
            "ifindex": index, "ifname": name, "flags": ["UP", "LOWER_UP"], "mtu": mtu, "operstate": state,
            "link_type": link_type, "address": mac, "addr_info": addresses.iter().map(info).collect::<Vec<_>>(),
        })
    };
    (1..).zip([loopback].into_iter().chain(machine.interfaces())).map(link).collect()
}

fn routes(machine: &Machine) -> Vec<Value> {
    let route = |interface: &Interface| {
        let (device, source) = (&interface.name, interface.addresses[0]);
        match device.as_str() {
            "eth0" => {
                json!({"dst": "default", "gateway": "172.31.1.1", "dev": device, "prefsrc": source, "metric": 100})
            }
            _ => json!({"dst": source, "dev": device, "scope": "link", "prefsrc": source, "metric": 1003}),
        }
    };
    machine.interfaces().iter().map(route).collect()
}
