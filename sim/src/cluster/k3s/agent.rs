//! How an agent finds its cluster, and finds it again.

use serde_json::{Value, json};

use super::config::Role;
use super::{Process, Progress, Setback, Stage, host, kubelet};
use crate::World;
use crate::cluster::object::Object;
use crate::cluster::{Cluster, ClusterId};

const SERVER_CA: &str = "agent/server-ca.crt";

fn servers_file(process: &Process) -> String {
    let program = process.config.distribution.program();
    process.config.path(&format!("agent/etc/{program}-agent-load-balancer.json"))
}

pub fn connect(world: &mut World, process: &Process) -> Progress {
    let id = find_cluster(world, process).map_err(Setback::Wait)?;
    kubelet::attach(world, &Process { cluster: Some(id), ..process.clone() })?;
    if let Some(cluster) = world.clusters.by_id.get(&id) {
        let (authority, servers) = (cluster.authority.certificate.clone(), endpoints(cluster));
        host(world, process.machine)?.write(&process.config.path(SERVER_CA), authority, 0o600);
        remember(world, process, &servers);
    }
    if !process.registered {
        process.report_active(world);
    }
    Ok(())
}

fn find_cluster(world: &mut World, process: &Process) -> Result<ClusterId, String> {
    let (config, machine) = (&process.config, host(world, process.machine)?);
    let url = config.text("server").unwrap_or_default();
    let known_authority = machine.read_text(&config.path(SERVER_CA));
    let saved = machine.read(&servers_file(process)).and_then(|it| serde_json::from_slice::<Value>(&it).ok());
    // The list belongs to the address through which it was learned.
    let saved = saved.filter(|it| it["ServerURL"] == url).unwrap_or_default();
    let mut remembered = saved["ServerAddresses"].items().iter();
    let found = remembered.find_map(|it| process.contact(world, &format!("https://{}", it.text())).ok());
    let server = found.map_or_else(|| process.contact(world, url), Ok)?;
    let cluster = server.cluster.and_then(|id| world.clusters.by_id.get(&id)).ok_or("the cluster is gone")?;

    let token = config.token("token")?.ok_or("--token is required")?;
    token.check_authority(&cluster.authority)?;
    let has_certificate = known_authority.as_ref() == Some(&cluster.authority.certificate);
    if process.registered && !has_certificate {
        return Err("tls: failed to verify certificate: x509: certificate signed by unknown authority".into());
    }
    let agent_token = server.config.token("agent-token")?;
    if !has_certificate
        && token.password != cluster.token
        && agent_token.is_none_or(|it| it.password != token.password)
    {
        return Err("Waiting to retrieve agent configuration; server is not ready: 401 Unauthorized".into());
    }
    Ok(cluster.id)
}

fn endpoints(cluster: &Cluster) -> Vec<String> {
    cluster.etcd.members.iter().map(|it| it.endpoint.clone()).collect()
}

fn remember(world: &mut World, process: &Process, servers: &[String]) {
    let content = json!({ "ServerURL": process.config.text("server"), "ServerAddresses": servers });
    if let Ok(machine) = host(world, process.machine) {
        machine.write(&servers_file(process), content.to_string(), 0o600);
    }
}

fn agents_of(world: &World, id: ClusterId) -> Vec<Process> {
    let agents = world.clusters.processes.values().filter(|it| it.config.role == Role::Agent);
    agents.filter(|it| it.cluster == Some(id)).cloned().collect()
}

pub fn announce_servers(world: &mut World, cluster: &Cluster) {
    let servers = endpoints(cluster);
    agents_of(world, cluster.id).iter().for_each(|agent| remember(world, agent, &servers));
}

/// Sends the agents of a cluster that has no server left back to looking for one.
pub fn abandon(world: &mut World, id: ClusterId) {
    for agent in agents_of(world, id) {
        kubelet::detach(world, &agent);
        agent.update(world, |it| (it.stage, it.cluster) = (Stage::Connecting, None));
        super::wait(world, &agent, "Failed to connect to proxy: connection refused".into());
    }
}
