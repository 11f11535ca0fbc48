//! `k3s etcd-snapshot`, and the files that it makes.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::command::{self, Report};
use super::config::Config;
use super::server::{Seed, WRONG_TOKEN};
use super::{Distribution, Version, api_server, host};
use crate::World;
use crate::cluster::pki::{Identity, sha256};
use crate::cluster::store::Store;
use crate::machine::{Machine, MachineId};
use crate::world::timestamp;

/// Not valid UTF-8, so that a snapshot handled as text is damaged, as a real one would be.
const MAGIC: &[u8] = b"\xed\x0c\xda\xed\0khost-sim etcd snapshot\n";

#[derive(Serialize, Deserialize)]
struct Snapshot {
    token_hash: String,
    authority: Identity,
    version: Version,
    store: Store,
}

/// Reads a snapshot, which only the token that it was made under can open.
pub fn open(content: &[u8], token: String) -> Result<Seed, String> {
    let snapshot = content.strip_prefix(MAGIC).and_then(|it| serde_json::from_slice::<Snapshot>(it).ok());
    let Snapshot { token_hash, authority, version, store } =
        snapshot.ok_or("snapshot missing hash or damaged: expected sha256 does not match")?;
    (token_hash == sha256(&token))
        .then_some(Seed { authority, token, store, version })
        .ok_or(WRONG_TOKEN.into())
}

/// A snapshot on disk.
struct Saved {
    seconds: u64,
    name: String,
    path: String,
}

fn saved(machine: &Machine, folder: &str) -> Vec<Saved> {
    let describe = |path: String| {
        let name = path.rsplit('/').next()?.to_string();
        Some(Saved { seconds: name.trim_end_matches(".zip").rsplit('-').next()?.parse().ok()?, name, path })
    };
    let mut found: Vec<Saved> = machine.files_under(folder).into_iter().filter_map(describe).collect();
    found.sort_by_key(|it| it.seconds);
    found
}

pub fn run(
    world: &mut World,
    id: MachineId,
    distribution: Distribution,
    action: &str,
    names: &[&str],
    flags: Vec<(String, String)>,
) -> Result<Report, String> {
    let (own, shared): (Vec<_>, Vec<_>) =
        flags.into_iter().partition(|it| ["name", "output", "o"].contains(&&*it.0));
    let flag = |names: &[&str]| own.iter().rfind(|it| names.contains(&&*it.0)).map(|it| it.1.as_str());
    let config = command::load(
        world,
        id,
        distribution,
        shared.into_iter().map(|(name, value)| (server_key(name), value)).collect(),
    )?;
    let server = api_server(world, id).ok_or("dial tcp 127.0.0.1:6443: connect: connection refused")?.clone();
    let cluster = server.cluster.and_then(|it| world.clusters.by_id.get(&it)).filter(|it| it.etcd.serves(id));
    let cluster = cluster.ok_or("see server log for details: etcdserver: no leader")?;
    if cluster.etcd.is_sqlite {
        return Err("see server log for details: etcd datastore disabled".into());
    }
    let usual = config.path("server/db/snapshots");
    let folder =
        config.text("etcd-snapshot-dir").or(server.config.text("etcd-snapshot-dir")).unwrap_or(&usual);
    let (folder, prefix) = (folder.trim_end_matches('/'), flag(&["name"]).unwrap_or("on-demand"));
    let content = (action == "save").then(|| Snapshot {
        token_hash: sha256(&cluster.token),
        authority: cluster.authority.clone(),
        version: server.version.clone(),
        store: cluster.store.clone(),
    });
    assume_s3(world, &config)?;
    let seconds = world.now / 1000;
    let machine = host(world, id)?;
    // Only the default folder is made on demand.
    if folder != usual && !machine.exists(folder) {
        return Err(format!("failed to get etcd-snapshot-dir: stat {folder}: no such file or directory"));
    }
    match (action, content) {
        (_, Some(_)) if !names.is_empty() => Err("this command does not take any arguments".into()),
        (_, Some(snapshot)) => {
            let extension = if config.is_on("etcd-snapshot-compress") { ".zip" } else { "" };
            let name = format!("{prefix}-{}-{seconds}{extension}", server.config.node);
            let content = serde_json::to_vec(&snapshot).map_err(|error| error.to_string())?;
            machine.write(&format!("{folder}/{name}"), [MAGIC, &content].concat(), 0o600);
            Ok(Report { log: vec![format!("Snapshot {name} saved.")], ..Report::default() })
        }
        ("ls" | "list" | "l", _) => list(machine, folder, &server.config.node, flag(&["output", "o"])),
        ("delete", _) if names.is_empty() => Err("no snapshots given for removal".into()),
        ("delete", _) => {
            let named: Vec<_> =
                saved(machine, folder).into_iter().filter(|it| names.contains(&&*it.name)).collect();
            Ok(delete(machine, &named))
        }
        ("prune", _) => {
            let keep = config.text("etcd-snapshot-retention").and_then(|it| it.parse().ok()).unwrap_or(5);
            let found: Vec<_> =
                saved(machine, folder).into_iter().filter(|it| it.name.starts_with(prefix)).collect();
            Ok(delete(machine, &found[..if keep == 0 { 0 } else { found.len().saturating_sub(keep) }]))
        }
        _ => Err(format!("No help topic for '{action}'")),
    }
}

/// The command's flags are short forms of the server's keys.
fn server_key(flag: String) -> String {
    match flag.as_str() {
        "dir" => "etcd-snapshot-dir".into(),
        short if short.starts_with("s3") || short.starts_with("snapshot-") => format!("etcd-{short}"),
        _ => flag,
    }
}

fn assume_s3(world: &mut World, config: &Config) -> Result<(), String> {
    if config.is_on("etcd-s3") {
        let bucket = config.text("etcd-s3-bucket").or(config.text("etcd-s3-config-secret"));
        let bucket = bucket.ok_or("failed to initialize S3 client: s3 bucket name was not set")?;
        world.assumptions.add(format!("the S3 storage `{bucket}` accepts etcd snapshots"));
    }
    Ok(())
}

fn delete(machine: &mut Machine, snapshots: &[Saved]) -> Report {
    snapshots.iter().for_each(|it| machine.remove(&it.path));
    Report {
        log: snapshots.iter().map(|it| format!("Snapshot {} deleted.", it.name)).collect(),
        ..Report::default()
    }
}

fn list(machine: &Machine, folder: &str, node: &str, format: Option<&str>) -> Result<Report, String> {
    let rows = saved(machine, folder).into_iter().map(|it| {
        let size = machine.read(&it.path).map_or(0, |content| content.len());
        [it.name, format!("file://{}", it.path), size.to_string(), timestamp(it.seconds * 1000)]
    });
    let stdout = match format.unwrap_or("table") {
        "table" => {
            rows.fold("Name Location Size Created\n".into(), |text: String, row| text + &row.join(" ") + "\n")
        }
        // JSON is YAML too.
        "json" | "yaml" => {
            let items = rows.map(|[name, location, size, created]| {
                json!({
                    "spec": { "snapshotName": name, "nodeName": node, "location": location },
                    "status": { "size": size, "creationTime": created, "readyToUse": true },
                })
            });
            format!(
                "{:#}\n",
                json!({ "kind": "List", "apiVersion": "v1", "items": items.collect::<Value>() })
            )
        }
        other => return Err(format!("invalid output format: {other}")),
    };
    Ok(Report { stdout, ..Report::default() })
}
