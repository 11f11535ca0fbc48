//! SSH keys. A project holds each public key once, whoever added it.

use std::sync::Arc;

use data_encoding::BASE64;
use hcloud::models::CreateSshKeyRequest;
use khost_host::{Call, Error, Primitive, Registry, Result, files, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hetzner::Hetzner;
use crate::hetzner::job::{Job, Wanted, difference, refuse_replacement};
use crate::hetzner::labels::{self, Labels, MADE_BY};
use crate::hetzner::lookups::add_lookups;
use crate::hetzner::project::{Project, Session};
use crate::hetzner::resource::{Described, Live, Reference, Resource};
use crate::hetzner::shelf::Age;
use crate::util::keys::read_public_keys;

/// Marks the keys that `create_server` adds by itself.
const FOR_SERVERS: &str = "create-server";

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SshKey {
    /// The key as an OpenSSH line.
    public_key: String,
    /// Its MD5 fingerprint, by which Hetzner knows it.
    fingerprint: String,
}

impl Resource for SshKey {
    const KIND: &'static str = "ssh_key";
    type Details = Self;

    fn details(live: &Live<Self>, _: &Arc<Project>) -> Self {
        live.own.clone()
    }
}

impl SshKey {
    fn parse(line: &str) -> Result<Self> {
        let blob = line.split_whitespace().nth(1).and_then(|text| BASE64.decode(text.as_bytes()).ok());
        let digest = md5::compute(blob.ok_or_else(|| Error::invalid("that is not an OpenSSH public key"))?);
        Ok(Self {
            public_key: line.trim().to_owned(),
            fingerprint: digest.map(|byte| format!("{byte:02x}")).join(":"),
        })
    }

    /// The keys that a line or a file holds.
    fn read(call: &Call, source: &str) -> Result<Vec<Self>> {
        read_public_keys(call.env(), &[source.to_owned()])?.iter().map(|line| Self::parse(line)).collect()
    }

    /// This key in the project, under whatever name.
    async fn find(&self, project: &Project, age: Age) -> Result<Option<Arc<Live<Self>>>> {
        let same = |live: &Arc<Live<Self>>| live.fingerprint == self.fingerprint;
        match project.owned(age).await?.all().into_iter().find(same) {
            Some(own) => Ok(Some(own)),
            None => {
                Ok(project.everyones(age).await?.all().into_iter().find(|it| same(it) && !project.owns(it)))
            }
        }
    }

    async fn ensure(self, session: &Session<'_>, name: &str, labels: &Labels) -> Result<Described<Self>> {
        let _one_at_a_time = session.lock("fingerprint", &self.fingerprint).await;
        let reuse = |live: Arc<Live<Self>>| {
            session.call.declare(Self::KIND, &live.name);
            session.aliases.lock().insert((Self::KIND, name.to_owned()), live.name.clone());
            live.describe(&session.project, false)
        };
        let found = self.find(session, Age::Working).await?;
        if let Some(other) = found.filter(|live| live.name != name || !session.owns(live)) {
            return Ok(reuse(other));
        }
        let mut job = Job::<Self>::begin(session, Wanted { name, labels, protect: None }, Vec::new()).await?;
        if job.live.is_none() {
            let (name, public_key) = (name.to_owned(), self.public_key.clone());
            if let Err(error) =
                job.create(CreateSshKeyRequest { name, public_key, labels: job.label_field() }).await
            {
                // Another deployment may have added the same key just now.
                return self.find(session, Age::now()).await?.map(reuse).ok_or(error);
            }
        }
        job.converge(|live| {
            let other_key = difference("its fingerprint", &live.fingerprint, &self.fingerprint);
            refuse_replacement(live, other_key.as_slice()).map(|()| Vec::new())
        })
        .await?;
        Ok(job.finish(|| self))
    }
}

/// The keys that a new server is to accept, read and resolved before anything is created.
pub struct ServerKeys {
    existing: Vec<String>,
    given: Vec<SshKey>,
}

impl ServerKeys {
    pub async fn read(session: &Session<'_>, sources: &[Reference]) -> Result<Self> {
        let mut keys = Self { existing: Vec::new(), given: Vec::new() };
        for source in sources {
            match source {
                Reference::Name(text) if is_line_or_path(text) => {
                    keys.given.extend(SshKey::read(session.call, text)?)
                }
                _ => keys.existing.push(session.resolve::<SshKey>(source).await?.name),
            }
        }
        Ok(keys)
    }

    /// Adds the deployment's own key and the given ones to the project, and names them all.
    pub async fn provide(&self, session: &Session<'_>) -> Result<Vec<String>> {
        let own = SshKey::parse(&crate::ssh::deployment_public_key(session.call).await?)?;
        let stem = format!("khost-{}", session.identity.name());
        let long_name = |key: &SshKey| format!("{stem}-{}", &key.fingerprint.replace(':', "")[..8]);
        // A plain name is the same in a plan as in the run, which generates another key. A colleague's key,
        // or another flow's, may have that name.
        let holder = match session.owned::<SshKey>(Age::Working).await?.get(&stem) {
            None => session.everyones::<SshKey>(Age::Working).await?.get(&stem),
            own => own,
        };
        let is_taken = holder.is_some_and(|live| live.fingerprint != own.fingerprint);
        let own = (if is_taken { long_name(&own) } else { stem.clone() }, own);

        let given: Vec<_> = self.given.iter().map(|key| (long_name(key), key.clone())).collect();
        let labels = Labels::from([(MADE_BY.to_owned(), FOR_SERVERS.to_owned())]);
        let mut names = self.existing.clone();
        for (name, key) in std::iter::once(own).chain(given) {
            names.push(key.ensure(session, &name, &labels).await?.name);
        }
        // The first key is that of whoever made the deployment, whom a colleague's server must not lock out.
        let added = session.shelf::<SshKey>().all().into_iter();
        let first =
            added.filter(|key| labels::has(&key.labels, MADE_BY, FOR_SERVERS)).min_by_key(|key| key.id);
        names.extend(first.map(|key| key.name.clone()));
        names.sort();
        names.dedup();
        Ok(names)
    }
}

fn is_line_or_path(text: &str) -> bool {
    !unknown::in_text(text) && (files::is_key_text(text) || text.contains('/') || text.ends_with(".pub"))
}

/// Keeps the keys that were added for servers from looking surplus while a server is declared.
pub fn declare_server_keys(session: &Session<'_>) {
    for key in
        session.shelf::<SshKey>().all().iter().filter(|key| labels::has(&key.labels, MADE_BY, FOR_SERVERS))
    {
        session.call.declare(SshKey::KIND, &key.name);
    }
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// Its name. A key that the project has under another name is used as it is, and keeps its owner.
    name: String,
    /// An OpenSSH public-key line, or the path of a file with one.
    public_key: String,
    /// Its labels.
    #[serde(default)]
    labels: Labels,
}

async fn create(hetzner: Arc<Hetzner>, call: Call, input: Create) -> Result<Described<SshKey>> {
    if unknown::in_text(&input.public_key) {
        return Err(Error::deferred(format!("create_ssh_key {}", input.name)));
    }
    let [key] = <[SshKey; 1]>::try_from(SshKey::read(&call, &input.public_key)?)
        .map_err(|keys| Error::invalid(format!("public_key: expected one key, and got {}", keys.len())))?;
    key.ensure(&hetzner.session(&call).await?, &input.name, &input.labels).await
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write(
            "create_ssh_key",
            "Adds a public key to the project, unless it is there under any name.",
        )
        .example(r#"create_ssh_key(#{ name: "admin", public_key: ssh_public_key() })"#)
        .takes_placeholders()
        .runs_with(hetzner, create),
    );
    add_lookups!(registry, hetzner, SshKey, "ssh_key", "SSH key", "admin");
}
