//! Snapshots. Hetzner gives one no name, so its description stands for that.

use std::sync::Arc;

use khost_host::{Call, Change, Error, Planned, Primitive, Progress, Registry, Result, Seconds, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::hetzner::Hetzner;
use crate::hetzner::api::{ATTEMPTS, Class, Request, back_off};
use crate::hetzner::labels::{self, Labels};
use crate::hetzner::lookups::add_lookups;
use crate::hetzner::project::{Project, Session};
use crate::hetzner::resource::{Described, Live, Reference, Resource};
use crate::hetzner::servers::Server;
use crate::hetzner::shelf::Age;

const TIMEOUT: Seconds = Seconds::new(1800);

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Snapshot {
    #[serde(skip_serializing)]
    description: String,
    /// `x86` or `arm`.
    #[serde(rename(deserialize = "architecture"))]
    arch: String,
    /// `available` or `creating`.
    status: String,
    /// The GB that are billed, once it is available.
    #[serde(rename(deserialize = "image_size"))]
    size: Option<f64>,
}

impl Resource for Snapshot {
    const KIND: &'static str = "snapshot";
    type Details = Self;

    fn details(live: &Live<Self>, _: &Arc<Project>) -> Self {
        live.own.clone()
    }

    fn path() -> String {
        "images".to_owned()
    }

    fn listing() -> Request {
        Request::get(Self::path()).with("type", "snapshot")
    }

    fn name_in(live: &Live<Self>) -> String {
        live.description.clone()
    }
}

/// Keeps one that the deployment owns from being surplus, and prices it.
async fn declare(session: &Session<'_>, name: &str, gigabytes: Option<f64>) -> Result<()> {
    session.call.declare(Snapshot::KIND, name);
    session.catalogue.prices().await?.bill_snapshot(session.call, name, gigabytes);
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// Its name, which Hetzner shows as its description.
    name: String,
    /// The server whose disk it copies, which should be off. It need not exist once the snapshot does.
    server: Reference,
    /// Its labels.
    #[serde(default)]
    labels: Labels,
    /// The GB that a plan prices it at.
    #[serde(default = "usual_size")]
    expected_size: f64,
}

fn usual_size() -> f64 {
    1.0
}

async fn create(hetzner: Arc<Hetzner>, call: Call, input: Create) -> Result<Described<Snapshot>> {
    let (session, name) = (hetzner.session(&call).await?, &input.name);
    Error::unless_empty(&format!("snapshot {name}"), &labels::problems("labels", &input.labels))?;
    let _lock = session.lock(Snapshot::KIND, name).await;
    let find = async |age| Ok::<_, Error>(session.owned::<Snapshot>(age).await?.get(name));
    let changed = find(Age::Working).await?.is_none();
    if changed {
        let labels = labels::combined(&call.deployment().await?.labels(), &input.labels);
        let Some(permit) = call.permit(Change::create(Snapshot::KIND, name)).await? else {
            declare(&session, name, Some(input.expected_size)).await?;
            let arch = unknown::placeholder(format!("{name}.arch"));
            let details = Snapshot { arch, status: "available".into(), ..Snapshot::default() };
            let id = Planned::unknown(format!("{name}.id"));
            return Ok(Described { name: input.name, id, details, protected: false, labels, changed });
        };
        let server = session.resolve::<Server>(&input.server).await?.id();
        let body = json!({ "type": "snapshot", "description": name, "labels": labels });
        let request = Live::<Server>::action_on(server, "create_image", body);
        for attempt in 1.. {
            let Err(failure) = session.api.perform(permit, &request).await else { break };
            if failure.class != Class::Uncertain || attempt == ATTEMPTS {
                return Err(Error::from(failure).context(format!("snapshot {name}")));
            }
            // Nothing at Hetzner would refuse a second one.
            back_off(attempt).await;
            if find(Age::now()).await?.is_some() {
                break;
            }
        }
    }
    let available = || async {
        match find(Age::now()).await? {
            Some(live) if live.status == "available" || call.planning() => Ok(Progress::Done(live)),
            Some(live) => {
                tokio::time::sleep(std::time::Duration::from_secs(2)).await;
                Ok(Progress::Pending(live.status.clone()))
            }
            None => Err(Error::failed(format!("snapshot {name} was not completed"))
                .remedy("run the same command again")),
        }
    };
    let live = call.wait(&format!("snapshot {name}"), TIMEOUT, available).await?;
    declare(&session, name, live.size).await?;
    Ok(live.describe(&session.project, changed))
}

#[derive(Deserialize, JsonSchema)]
struct Find {
    /// The labels that they all have.
    labels: Labels,
}

async fn find(hetzner: Arc<Hetzner>, call: Call, input: Find) -> Result<Vec<Described<Snapshot>>> {
    let session = hetzner.session(&call).await?;
    Error::unless_empty("find_snapshots", &labels::problems("labels", &input.labels))?;
    let request = Snapshot::listing().with("label_selector", labels::selector(&input.labels));
    let found: Vec<Live<Snapshot>> = session.api.list(request.with("sort", "id:desc")).await?;
    let mut described = Vec::new();
    for live in found.into_iter().map(Live::named) {
        if session.owns(&live) {
            declare(&session, &live.name, live.size).await?;
        }
        described.push(live.describe(&session.project, false));
    }
    Ok(described)
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write(
            "create_snapshot",
            "Copies a server's disk unless there is a snapshot of this name, and waits until servers can be made \
             from its id. `destroy` deletes it.",
        )
        .example(r#"create_snapshot(#{ name: "golden", server: "web-1" })"#)
        .takes_placeholders()
        .runs_with(hetzner, create),
    );
    registry.add(
        Primitive::read(
            "find_snapshots",
            "The project's snapshots that have these labels, whoever made them, newest first. \
             The deployment's own among them count as declared.",
        )
        .example(r#"find_snapshots(#{ labels: #{ os: "talos" } })"#)
        .runs_with(hetzner, find),
    );
    add_lookups!(registry, hetzner, Snapshot, "snapshot", "snapshot", "golden");
}
