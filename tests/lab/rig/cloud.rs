//! Keeps a real node running for each server that the simulated Hetzner API shows as running.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use khost_sim::machine::{MachineId, Spec};
use khost_sim::{Sim, hetzner};

use super::{Node, Nodes, Plan};

pub async fn follow(sim: Sim, booted: Nodes, authority: String) {
    let mut known = BTreeMap::<MachineId, Spec>::new();
    let mut nodes = BTreeMap::<MachineId, Node>::new();
    loop {
        let running =
            sim.wait_for(|world| Some(hetzner::running_machines(world)).filter(|now| *now != known)).await;
        nodes.extract_if(.., |id, _| !running.contains_key(id)).for_each(|(_, node)| node.power_off());
        for (id, spec) in &running {
            if let Some(before) = known.get(id) {
                plug_private(&nodes[id], spec, before.private.len());
            } else {
                let node = boot(*id, spec, &authority);
                booted.lock().push(node.clone());
                nodes.insert(*id, node);
            }
        }
        known = running;
    }
}

fn boot(id: MachineId, spec: &Spec, authority: &str) -> Node {
    let plan = Plan {
        name: spec.name.clone(),
        // cloud-init decodes base64 on Hetzner, but not from the seed files that stand in for it.
        user_data: BASE64.decode(spec.user_data.as_bytes()).unwrap_or_else(|_| spec.user_data.clone().into()),
        authorized_keys: spec.authorized_keys.clone(),
        // Any two servers cover both ways of running sshd.
        socket_activated: id % 2 == 1,
    };
    Node::boot(&format!("server-{id}"), &plan, authority, |node| {
        spec.public.iter().for_each(|nic| node.plug_public(nic.address));
        plug_private(node, spec, 0);
    })
}

fn plug_private(node: &Node, spec: &Spec, plugged: usize) {
    for (slot, nic) in spec.private.iter().enumerate().skip(plugged) {
        node.plug_private(slot, nic.address);
    }
}
