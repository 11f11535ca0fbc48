//! What a server keeps on its disk. Whether it founds, joins or resumes is decided by these files alone.

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::{host, token};
use crate::World;
use crate::cluster::etcd::Member;
use crate::cluster::pki::Identity;
use crate::cluster::{Cluster, ClusterId};
use crate::machine::{self, Machine, MachineId};

pub const ETCD: &str = "server/db/etcd";
pub const WAL: &str = "server/db/etcd/member/wal/0000000000000000-0000000000000000.wal";
pub const TOMBSTONE: &str = "server/db/etcd/tombstone";
pub const SQLITE: &str = "server/db/state.db";
pub const RESET_FLAG: &str = "server/db/reset-flag";
pub const SERVER_CA: &str = "server/tls/server-ca";
pub const TOKEN: &str = "server/token";
const ADMIN: &str = "server/tls/client-admin";

/// The content of a datastore's file: whose data it stands for.
#[derive(Serialize, Deserialize)]
pub struct Datastore {
    pub cluster: ClusterId,
    pub member: String,
}

pub fn datastore(machine: &Machine, path: &str) -> Option<Datastore> {
    serde_json::from_slice(&machine.read(path)?).ok()
}

/// Whether any machine still has the cluster's data.
pub fn is_held(world: &World, cluster: &Cluster) -> bool {
    let holds = |(id, path): (&MachineId, &String)| {
        machine::get(world, *id).and_then(|it| datastore(it, path)).is_some_and(|it| it.cluster == cluster.id)
    };
    cluster.etcd.running().next().is_some() || cluster.holders.iter().any(holds)
}

pub fn forget_lost_clusters(world: &mut World) {
    let lost = world.clusters.by_id.values().filter(|it| !is_held(world, it));
    for id in lost.map(|it| it.id).collect::<Vec<_>>() {
        world.clusters.by_id.remove(&id);
    }
}

pub fn write_datastore(
    world: &mut World,
    cluster: &mut Cluster,
    config: &Config,
    member: &Member,
) -> Result<(), String> {
    let machine = host(world, member.machine)?;
    let path = config.path(if cluster.etcd.is_sqlite { SQLITE } else { WAL });
    let content =
        serde_json::json!(Datastore { cluster: cluster.id, member: member.name.clone() }).to_string();
    machine.write(&path, &content, 0o600);
    if !cluster.etcd.is_sqlite {
        let (name, address) = (&member.name, &member.peer_address);
        let settings = format!(
            "advertise-client-urls: https://{address}:2379\ndata-dir: {}\n\
             initial-advertise-peer-urls: https://{address}:2380\nname: {name}\n",
            config.path(ETCD)
        );
        for (file, content) in [("name", name), ("config", &settings), ("member/snap/db", &content)] {
            machine.write(&config.path(&format!("{ETCD}/{file}")), content, 0o600);
        }
    }
    cluster.holders.insert(member.machine, path);
    Ok(())
}

/// Renames a file, or the files of a folder, by adding `suffix` to `path`.
pub fn set_aside(machine: &mut Machine, path: &str, suffix: &str) {
    for file in machine.files_under(path).into_iter().chain([path.into()]) {
        if let Some(content) = machine.read(&file) {
            machine.write(&format!("{path}{suffix}{}", &file[path.len()..]), content, 0o600);
        }
    }
    machine.remove(path);
}

pub fn read_identity(machine: &Machine, config: &Config, stem: &str) -> Option<Identity> {
    let read = |extension| machine.read_text(&config.path(&format!("{stem}.{extension}")));
    Some(Identity { certificate: read("crt")?, key: read("key")? })
}

fn write_identity(machine: &mut Machine, config: &Config, stem: &str, identity: &Identity) {
    machine.write(&config.path(&format!("{stem}.crt")), &identity.certificate, 0o644);
    machine.write(&config.path(&format!("{stem}.key")), &identity.key, 0o600);
}

/// The server token's password: from the configuration, or else as this server last wrote it.
pub fn password(machine: &Machine, config: &Config) -> Result<Option<String>, String> {
    let written = || machine.read_text(&config.path(TOKEN)).map(|it| token::Token::parse(it.trim()));
    Ok(config.token("token")?.map(Ok).or_else(written).transpose()?.map(|it| it.password))
}

/// Writes the CA, the token files and the administrator's kubeconfig.
pub fn write_credentials(machine: &mut Machine, config: &Config, cluster: &Cluster) -> Result<(), String> {
    let authority = &cluster.authority;
    let same_authority = read_identity(machine, config, SERVER_CA).as_ref() == Some(authority);
    let admin = match read_identity(machine, config, ADMIN).filter(|_| same_authority) {
        Some(admin) => admin,
        None => authority.issue_client("system:admin").map_err(|error| error.to_string())?,
    };
    write_identity(machine, config, SERVER_CA, authority);
    write_identity(machine, config, ADMIN, &admin);

    let server = token::secure(authority, "server", &cluster.token);
    let agent = config.token("agent-token")?.map(|it| token::secure(authority, "node", &it.password));
    machine.write(&config.path("server/agent-token"), agent.as_ref().unwrap_or(&server), 0o600);
    machine.write(&config.path("server/node-token"), &server, 0o600);
    machine.write(&config.path(TOKEN), &server, 0o600);

    let usual = config.distribution.config_path(&format!("{}.yaml", config.distribution.program()));
    let mode = config.text("write-kubeconfig-mode").and_then(|it| u32::from_str_radix(it, 8).ok());
    let path = config.text("write-kubeconfig").unwrap_or(&usual);
    machine.write(path, kubeconfig(authority, &admin, config.api_port()), mode.unwrap_or(0o600));
    Ok(())
}

fn kubeconfig(authority: &Identity, admin: &Identity, port: u16) -> String {
    let [ca, certificate, key] =
        [&authority.certificate, &admin.certificate, &admin.key].map(|pem| BASE64.encode(pem.as_bytes()));
    format!(
        "apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: {ca}
    server: https://127.0.0.1:{port}
  name: default
contexts:
- context:
    cluster: default
    user: default
  name: default
current-context: default
kind: Config
users:
- name: default
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
    )
}
