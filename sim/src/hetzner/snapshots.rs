//! Snapshots: a project's own images.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Id;
use super::actions::{Job, Outcome};
use super::catalogue::{self, Image, ServerType};
use super::error::{ApiError, Result, require, valid};
use super::labels::{self, Labels, Selector};
use super::project::{Call, Kind, Project, Row};
use super::request::{Body, NameOrId, Query, Reply, fields};
use super::resource::{self, Resource};
use crate::machine::Arch;
use crate::{Delay, World};

/// In GB, compressed.
const SIZE: f64 = 0.25;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub ready: bool,
    description: String,
    /// What a machine made from it has on its disk.
    content: String,
    arch: Arch,
    disk: u32,
    source: (Id, String),
}

impl Resource for Snapshot {
    fn render(row: &Row<Self>, _: &Project, _: &World) -> Value {
        json!({
            "name": null, "type": "snapshot", "status": if row.ready { "available" } else { "creating" },
            "description": row.description, "image_size": row.ready.then_some(SIZE), "disk_size": row.disk,
            "created_from": { "id": row.source.0, "name": row.source.1 }, "bound_to": null, "os_flavor": "ubuntu",
            "os_version": null, "rapid_deploy": false, "deprecation": null, "deleted": null,
            "architecture": catalogue::arch_name(row.arch),
        })
    }

    fn create(_: &mut Call, _: Body) -> Result<Reply> {
        Err(ApiError::new("method_not_allowed", "an image is made from a server"))
    }

    fn delete(call: &mut Call, id: Id) -> Result<Reply> {
        call.images.remove(id).map(|_| Reply::NO_CONTENT)
    }

    fn update(row: &mut Row<Self>, body: Body) -> Result<()> {
        fields!(body => description: Option<String>);
        row.description = description.unwrap_or_else(|| row.description.clone());
        Ok(())
    }
}

/// `create_image`. Nothing makes a snapshot unique, so the same request twice makes two.
pub fn take(call: &mut Call, server: Id, body: Body) -> Result<Reply> {
    fields!(body => r#type: Option<String>, description: Option<String>, labels: Option<Labels>);
    valid(r#type.is_none_or(|it| it == "snapshot"), "type", "only snapshots are simulated")?;
    labels.iter().try_for_each(labels::check)?;
    call.check_quota::<Snapshot>(1)?;
    let row = call.servers.get(server)?;
    let snapshot = Snapshot {
        ready: false,
        description: description.unwrap_or_else(|| format!("snapshot of {}", row.name)),
        content: row.disk_content().into(),
        arch: row.server_type.arch(),
        disk: row.disk,
        source: (server, row.name.clone()),
    };
    let id = call.new_id();
    call.add(id, id.to_string(), labels, snapshot);
    let job =
        Job::new("create_image", Kind::Server, server).locking(Kind::Snapshot, id).taking(&[Delay::Snapshot]);
    let action = call.start(job.then(Outcome::SnapshotReady(id)).on_error(Outcome::RemoveSnapshot(id)));
    Ok(call.created::<Snapshot>(id)?.with("action", action))
}

/// The system images and the project's snapshots, as one list.
pub fn list(call: &Call, query: &Query) -> Result<Reply> {
    let selector = query.one("label_selector").map(|text| Selector::try_from(text.to_owned())).transpose();
    let selector = selector.map_err(|problem| ApiError::invalid("label_selector", problem))?;
    let unfiltered = query.one("name").or(query.one("bound_to")).is_none();
    let own = call
        .images
        .iter()
        .filter(|row| unfiltered && selector.as_ref().is_none_or(|it| it.matches(&row.labels)));
    catalogue::list(
        call.world,
        "images",
        query,
        own.map(|row| resource::render(row, call, call.world)).collect(),
    )
}

/// A system image or a snapshot that a server of this type can be made from.
pub fn orderable(call: &Call, wanted: &NameOrId, server_type: ServerType) -> Result<Image> {
    let Some(row) = call.images.find(wanted) else { return Image::orderable(wanted, server_type.arch()) };
    require(row.ready, "locked", "the image is still being created")?;
    valid(row.arch == server_type.arch(), "image", "does not fit the architecture")?;
    valid(row.disk <= server_type.disk, "image", "image disk is bigger than server type disk")?;
    Ok(Image { id: row.id, name: row.content.clone(), arch: row.arch })
}

/// A server's `image`, which is null once its snapshot is deleted.
pub fn render_image(image: &Image, project: &Project, world: &World) -> Value {
    match project.images.get(image.id) {
        Ok(row) => resource::render(row, project, world),
        Err(_) if image.is_system() => image.render(),
        Err(_) => Value::Null,
    }
}
