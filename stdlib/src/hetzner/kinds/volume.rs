//! Volumes, which hold users' data.

use std::sync::Arc;

use hcloud::models::{AttachVolumeToServerRequest, CreateVolumeRequest, ResizeVolumeRequest};
use khost_host::{Call, Error, Primitive, Registry, Result, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hetzner::Hetzner;
use crate::hetzner::api::Request;
use crate::hetzner::job::{Job, Step, Wanted, difference, refuse_replacement};
use crate::hetzner::labels::{self, Labels};
use crate::hetzner::lookups::add_lookups;
use crate::hetzner::project::{Project, Resolved};
use crate::hetzner::resource::{Described, Live, Named, Reference, Resource};
use crate::hetzner::servers::{Server, location_for};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub size: f64,
    location: Named,
    status: String,
    linux_device: String,
    format: Option<String>,
    server: Option<i64>,
    /// The successor of `server`.
    assignee: Named,
}

impl Volume {
    fn server(&self) -> Option<i64> {
        self.server.or(Some(self.assignee.id).filter(|id| *id != 0))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Details {
    /// Its size in GB.
    size: u32,
    /// Its location.
    location: String,
    /// The name of the server that it is attached to.
    server: Option<String>,
    /// Its device on that server.
    linux_device: String,
    /// The file system that it was created with.
    format: Option<String>,
}

impl Resource for Volume {
    const KIND: &'static str = "volume";
    type Details = Details;

    fn details(live: &Live<Self>, project: &Arc<Project>) -> Details {
        Details {
            size: live.size as u32,
            location: live.location.name.clone(),
            server: live.server().map(|id| project.name_of::<Server>(id)),
            linux_device: live.linux_device.clone(),
            format: live.format.clone(),
        }
    }

    fn is_busy(&self) -> bool {
        self.status == "creating"
    }

    fn servers(&self) -> Vec<i64> {
        self.server().into_iter().collect()
    }

    fn release(live: &Live<Self>) -> Option<Request> {
        live.server().map(|_| live.action("detach", ()))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// Its name.
    name: String,
    /// Its size in GB. It can grow later, but not shrink; growing the file system is up to the script.
    #[schemars(range(min = 10, max = 10240))]
    size: u16,
    /// Its location; that of `server` when left out.
    location: Option<String>,
    /// The server to attach it to. Left out, it stays where it is.
    server: Option<Reference>,
    /// The file system that a new volume gets, `ext4` or `xfs`. An existing one is never formatted.
    format: Option<String>,
    /// Has Hetzner mount it when it is attached.
    #[serde(default)]
    automount: bool,
    /// Its labels.
    #[serde(default)]
    labels: Labels,
    /// Protects it from deletion. Left out, the protection stays as it is.
    protect: Option<bool>,
}

impl Create {
    fn compare(
        &self,
        live: &Live<Volume>,
        location: &str,
        server: Option<&Resolved<Server>>,
        project: &Project,
    ) -> Result<Vec<Step<Volume>>> {
        let size = f64::from(self.size);
        let shrinks = difference("size", &live.size, &size).filter(|_| size < live.size);
        let moves =
            difference("location", &*live.location.name, location).filter(|_| !unknown::in_text(location));
        refuse_replacement(live, &shrinks.into_iter().chain(moves).collect::<Vec<_>>()).map_err(|error| {
            error.remedy("that would lose its data; undo the change, or copy the data to a new volume")
        })?;
        let mut steps = Vec::new();
        if size > live.size {
            steps.push(Step::new("size", live.action("resize", ResizeVolumeRequest { size })));
        }
        match (server, live.server()) {
            (Some(server), Some(holder)) if server.live.is_some() && holder != server.id() => {
                let holder = project.name_of::<Server>(holder);
                return Err(Error::refused(format!(
                    "volume {} is attached to server {holder}, not {}",
                    live.name, server.name
                ))
                .remedy("it may be mounted there; unmount and detach it, or delete that server, first"));
            }
            (Some(server), holder) if holder != Some(server.id()) => {
                let body =
                    AttachVolumeToServerRequest { server: server.id(), automount: Some(self.automount) };
                steps.push(Step::new("attachment", live.action("attach", body)));
            }
            _ => {}
        }
        Ok(steps)
    }
}

async fn create(hetzner: Arc<Hetzner>, call: Call, input: Create) -> Result<Described<Details>> {
    let (session, prices) = tokio::try_join!(hetzner.session(&call), hetzner.catalogue.prices())?;
    let server = session.resolve_given::<Server>(input.server.as_ref()).await?;
    let mut problems = Vec::new();
    let location = location_for(&session, input.location.as_deref(), server.as_ref(), &mut problems).await?;
    if let Some(live) = server.as_ref().and_then(|server| server.live.as_ref()) {
        problems.extend(difference("the server's location", &live.location.name, &location));
    }
    if !labels::is_word(&input.name, 64, "-_.") && !unknown::in_text(&input.name) {
        problems.push(
            "name: use up to 64 letters, digits, `-`, `_` and `.`, with a letter or digit at both ends"
                .into(),
        );
    }
    let wanted = Wanted { name: &input.name, labels: &input.labels, protect: input.protect };
    let mut job = Job::<Volume>::begin(&session, wanted, problems).await?;
    prices.bill_volume(&call, &input.name, input.size.into());
    if job.live.is_none() {
        let body = CreateVolumeRequest {
            location: server.is_none().then(|| location.clone()),
            server: server.as_ref().map(Resolved::id),
            automount: server.is_some().then_some(input.automount),
            format: input.format.clone(),
            labels: job.label_field(),
            ..CreateVolumeRequest::new(input.name.clone(), input.size.into())
        };
        job.create(body).await?;
    }
    job.converge(|live| input.compare(live, &location, server.as_ref(), &session)).await?;
    let linux_device = unknown::placeholder(format!("{}.linux_device", input.name));
    let mut result = job.finish(|| Details {
        size: 0,
        location,
        server: None,
        linux_device,
        format: input.format.clone(),
    });
    result.details.size = input.size.into();
    result.details.server = server.map(|server| server.name).or(result.details.server);
    Ok(result)
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write(
            "create_volume",
            "Makes a data volume, or grows, attaches and relabels it. `destroy` leaves it unless told.",
        )
        .example(r#"create_volume(#{ name: "data", size: 10, location: "fsn1", format: "ext4" })"#)
        .takes_placeholders()
        .runs_with(hetzner, create),
    );
    add_lookups!(registry, hetzner, Volume, "volume", "volume", "data");
}
