//! `k3s server --cluster-reset`: a new cluster of one member, from this server's data or from a snapshot.

use super::command::Report;
use super::config::Config;
use super::server::{self, Seed, WRONG_TOKEN};
use super::{disk, host, require_stopped, snapshot};
use crate::World;
use crate::cluster::resources::SECRETS;
use crate::cluster::store::Key;
use crate::machine::MachineId;

pub fn run(world: &mut World, id: MachineId, config: &Config) -> Result<Report, String> {
    if !config.is_on("cluster-reset") {
        return Err("invalid flag use; --cluster-reset required with --cluster-reset-restore-path".into());
    }
    if config.text("server").is_some() {
        let why = "cannot perform cluster-reset while server URL is set";
        return Err(format!("{why} - remove server from configuration before resetting"));
    }
    require_stopped(world, id)?;
    let missing = || {
        format!(
            "{} does not exist, please pass --token to complete the restoration",
            config.path(disk::TOKEN)
        )
    };
    let token = disk::password(host(world, id)?, config)?.ok_or_else(missing)?;
    let mut seed = match config.text("cluster-reset-restore-path") {
        Some(_) if config.is_on("etcd-s3") => {
            return Err("failed to download snapshot from S3: The specified key does not exist.".into());
        }
        Some(path) => {
            let content =
                host(world, id)?.read(path).ok_or(format!("etcd: snapshot path does not exist: {path}"))?;
            snapshot::open(&content, token)?
        }
        None => own_data(world, id, config, token)?,
    };
    // The restored password of this node need not be the one on this disk.
    seed.store
        .delete(&Key::new(SECRETS, "kube-system", &config.distribution.password_secret(&config.node)), None);

    let suffix = format!("-old-{}", world.now / 1000);
    let machine = host(world, id)?;
    disk::set_aside(machine, &config.path(disk::ETCD), &suffix);
    machine.write(&config.path(disk::RESET_FLAG), "", 0o600);
    server::plant(world, id, config, seed, false)?;
    let done = "Managed etcd cluster membership has been reset, restart without --cluster-reset flag now. \
                Backup and delete ${datadir}/server/db on each peer etcd server and rejoin the nodes";
    Ok(Report { log: vec![done.into()], ..Report::default() })
}

fn own_data(world: &mut World, id: MachineId, config: &Config, token: String) -> Result<Seed, String> {
    let (machine, flag) = (host(world, id)?, config.path(disk::RESET_FLAG));
    if machine.exists(&flag) {
        return Err(format!(
            "Managed etcd cluster membership was previously reset, please remove the cluster-reset flag and start \
             normally. If you need to perform another cluster reset, you must first manually delete the file at {flag}"
        ));
    }
    let data = disk::datastore(machine, &config.path(disk::WAL));
    let cluster =
        data.and_then(|it| world.clusters.by_id.get(&it.cluster)).ok_or("no etcd data was found to reset")?;
    if token != cluster.token {
        return Err(WRONG_TOKEN.into());
    }
    let member =
        cluster.etcd.of_node(&config.node).or(cluster.etcd.members.first()).ok_or("etcd has no members")?;
    let (authority, store) = (cluster.authority.clone(), cluster.store.clone());
    Ok(Seed { authority, token, store, version: member.version.clone() })
}
