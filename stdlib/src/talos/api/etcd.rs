//! etcd: its start, its members, and its snapshots.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use khost_host::{Call, Change, Error, Primitive, Progress, Registry, Result, Seconds, files, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::channel::{ALREADY_EXISTS, FAILED_PRECONDITION, NOT_FOUND, encode};
use super::client::{Api, Client, Node};
use super::configure::OneNode;
use super::messages::{self as wire, Chunk, Nothing};
use super::{Changed, on_each, permit, status};

const MEMBER: &str = "etcd_member";
const CALL_TIMEOUT: Seconds = Seconds::new(120);
const CHUNK_TIMEOUT: Duration = Duration::from_secs(120);
const CHUNK: usize = 1 << 20;
const HASH: usize = 32;

#[derive(Deserialize, JsonSchema)]
struct Bootstrap {
    /// A control plane.
    node: Node,
    /// A snapshot file to take the cluster's data from.
    snapshot: Option<String>,
    /// How long to wait until the node is able.
    #[serde(default = "Seconds::of::<600>")]
    timeout: Seconds,
}

/// A snapshot ends in the SHA-256 of all before it.
#[derive(Clone)]
struct Checksum {
    hashed: Context,
    tail: Vec<u8>,
}

impl Checksum {
    fn new() -> Self {
        Self { hashed: Context::new(&SHA256), tail: Vec::new() }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.tail.extend(bytes);
        let settled = self.tail.len().saturating_sub(HASH);
        self.hashed.update(self.tail.drain(..settled).as_slice());
    }

    fn holds(self) -> bool {
        self.hashed.finish().as_ref() == self.tail
    }
}

fn file_error(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("{}: {cause}", path.display()))
}

fn read_snapshot(path: &Path) -> Result<Bytes> {
    let mut bytes = Vec::new();
    files::open_regular(path)
        .and_then(|mut file| file.read_to_end(&mut bytes))
        .map_err(|cause| file_error(path, cause))?;
    let mut checksum = Checksum::new();
    bytes.chunks(CHUNK).for_each(|chunk| checksum.add(chunk));
    if !checksum.holds() {
        return Err(Error::invalid(format!("{} is damaged, or is not an etcd snapshot", path.display())));
    }
    Ok(encode(bytes.chunks(CHUNK).map(|chunk| Chunk { bytes: Bytes::copy_from_slice(chunk) })))
}

async fn bootstrap(api: Arc<Api>, call: Call, input: Bootstrap) -> Result<Changed> {
    let client = api.client(&call, &input.node)?;
    let upload = input.snapshot.map(|path| read_snapshot(&call.env().path(&path))).transpose()?;
    if !unknown::in_text(&input.node.address) && status::has_data(&client).await {
        if upload.is_some() {
            return Err(Error::refused(format!(
                "{} has etcd data, so it cannot take a snapshot's",
                client.name()
            ))
            .remedy("wipe it first with talos_reset"));
        }
        return Ok(Changed { changed: false });
    }
    let Some(permit) = call.permit(Change::create("etcd", client.name())).await? else {
        return Ok(Changed { changed: true });
    };
    let attempt = || async {
        let calls = async {
            if let Some(upload) = &upload {
                client.write::<Nothing>(permit, "EtcdRecover", upload.clone(), input.timeout).await?;
            }
            let request = encode([wire::Bootstrap { recover_etcd: upload.is_some() }]);
            client.write::<Nothing>(permit, "Bootstrap", request, CALL_TIMEOUT).await
        };
        match calls.await {
            Err(fault) if fault.is(ALREADY_EXISTS) => Ok(Progress::Done(())),
            // A node that has just taken its config may still show the certificate of maintenance mode.
            Err(fault) if fault.is_passing() || fault.is(FAILED_PRECONDITION) || fault.is_distrust() => {
                Ok(Progress::Pending(fault.to_string()))
            }
            Err(fault) => Err(client.error("bootstrap etcd", &fault)),
            Ok(_) => Ok(Progress::Done(())),
        }
    };
    client.until("the bootstrap", input.timeout, attempt).await.map(|()| Changed { changed: true })
}

#[derive(Serialize, JsonSchema)]
struct Member {
    /// Its id, in hex as talosctl shows it.
    id: String,
    /// Its node's name. It is empty until the member has started.
    hostname: String,
    /// Where the other members reach it.
    peer_urls: Vec<String>,
    /// Whether it is still catching up, and has no vote.
    learner: bool,
}

async fn list(client: &Client<'_>) -> Result<Vec<wire::Member>> {
    let read = || client.read::<wire::Members>("EtcdMemberList", Nothing {});
    Ok(client.insist("list the members of etcd", read).await?.members)
}

async fn members(api: Arc<Api>, call: Call, OneNode { node }: OneNode) -> Result<Vec<Member>> {
    let describe = |wire::Member { id, hostname, peer_urls, is_learner }| Member {
        id: format!("{id:016x}"),
        hostname,
        peer_urls,
        learner: is_learner,
    };
    Ok(list(&api.client(&call, &node)?).await?.into_iter().map(describe).collect())
}

#[derive(Deserialize, JsonSchema)]
struct Remove {
    /// A control plane that stays.
    node: Node,
    /// The member's id or host name.
    member: String,
    /// False skips the question, for a member whose machine is gone.
    ask: Option<bool>,
}

async fn remove(api: Arc<Api>, call: Call, input: Remove) -> Result<Changed> {
    let client = api.client(&call, &input.node)?;
    let is_meant =
        |it: &wire::Member| input.member == format!("{:016x}", it.id) || it.hostname == input.member;
    let Some(member) = list(&client).await?.into_iter().find(is_meant) else {
        return Ok(Changed { changed: false });
    };
    let change =
        Change::delete(MEMBER, if member.hostname.is_empty() { &input.member } else { &member.hostname });
    if let Some(permit) = permit(&call, change, input.ask).await? {
        let send = || async {
            let request = encode([wire::RemoveMember { member_id: member.id }]);
            match client.write::<Nothing>(permit, "EtcdRemoveMemberByID", request, CALL_TIMEOUT).await {
                Err(fault) if !fault.is(NOT_FOUND) => Err(fault),
                _ => Ok(()),
            }
        };
        client.insist("remove a member of etcd", send).await?;
    }
    Ok(Changed { changed: true })
}

#[derive(Deserialize, JsonSchema)]
struct Leave {
    /// The control plane that leaves.
    node: Node,
    /// False skips the question, when the script has asked in its own words.
    ask: Option<bool>,
}

async fn leave(api: Arc<Api>, call: Call, Leave { node, ask }: Leave) -> Result<Changed> {
    let client = api.client(&call, &node)?;
    let changed = client.insist("look for its etcd data", || client.has_file(status::ETCD_DATA)).await?;
    if changed && let Some(permit) = permit(&call, Change::delete(MEMBER, client.name()), ask).await? {
        let send = || async {
            if client.has_file(status::ETCD_DATA).await? {
                for method in ["EtcdForfeitLeadership", "EtcdLeaveCluster"] {
                    client.write::<Nothing>(permit, method, encode([Nothing {}]), CALL_TIMEOUT).await?;
                }
            }
            Ok(())
        };
        client.insist("leave etcd", send).await?;
    }
    Ok(Changed { changed })
}

#[derive(Deserialize, JsonSchema)]
struct Snapshot {
    /// A control plane.
    node: Node,
    /// The local file to write, which only its owner can read.
    path: String,
}

async fn snapshot(api: Arc<Api>, call: Call, input: Snapshot) -> Result<()> {
    let (client, path) = (api.client(&call, &input.node)?, call.env().path(&input.path));
    if call.permit(Change::create("etcd_snapshot", client.name())).await?.is_none() {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder).map_err(|cause| file_error(&path, cause))?;
    let failed = |fault| client.error("take a snapshot of etcd", &fault);
    let begin = client.stream("EtcdSnapshot", encode([Nothing {}]));
    let (mut stream, mut checksum) =
        (client.within(CHUNK_TIMEOUT, begin).await.map_err(failed)?, Checksum::new());
    while let Some(Chunk { bytes }) = client.within(CHUNK_TIMEOUT, stream.next()).await.map_err(failed)? {
        checksum.add(&bytes);
        file.write_all(&bytes).map_err(|cause| file_error(&path, cause))?;
    }
    if !checksum.holds() {
        return Err(Error::failed(format!("the snapshot from {} fails its checksum", client.name())));
    }
    file.as_file().sync_all().map_err(|cause| file_error(&path, cause))?;
    file.persist(&path).map(drop).map_err(|cause| file_error(&path, cause))
}

pub(super) fn register(registry: &mut Registry, api: &Arc<Api>) {
    registry.add(
        Primitive::write(
            "talos_bootstrap",
            "Starts a cluster's etcd on this node, unless it has data. Talos asks no other node, so a second \
             node that has not joined yet would start a second cluster.",
        )
        .positional(&["node"])
        .example(on_each!("first-control-plane", "talos_bootstrap(node)"))
        .takes_placeholders()
        .runs_with(api, bootstrap),
    );
    registry.add(
        Primitive::read("talos_etcd_members", "The members of etcd, as a control plane knows them.")
            .positional(&["node"])
            .example(on_each!("control-plane", "print(talos_etcd_members(node))"))
            .runs_with(api, members),
    );
    registry.add(
        Primitive::delete(
            "talos_etcd_remove",
            "Removes a member that cannot leave etcd by itself, if it is there.",
        )
        .positional(&["node", "member"])
        .example(on_each!("control-plane", r#"talos_etcd_remove(node, "control-plane-3")"#))
        .runs_with(api, remove),
    );
    registry.add(
        Primitive::delete(
            "talos_etcd_leave",
            "Has a control plane leave etcd and erase its data, if it has any.",
        )
        .positional(&["node"])
        .example(on_each!("retired", "talos_etcd_leave(node)"))
        .runs_with(api, leave),
    );
    registry.add(
        Primitive::write(
            "talos_etcd_snapshot",
            "Saves a snapshot of etcd in a local file, once it proves whole.",
        )
        .positional(&["node", "path"])
        .example(on_each!("control-plane", r#"talos_etcd_snapshot(node, "etcd.snapshot")"#))
        .runs_with(api, snapshot),
    );
}
