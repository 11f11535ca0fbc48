//! Volumes.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{Job, Outcome};
use super::catalogue::Location;
use super::error::{ApiError, Result, require, valid, within};
use super::labels::Labels;
use super::project::{Call, Kind, Project, Row};
use super::request::{Body, NameOrId, Query, Reply, fields};
use super::resource::{Resource, unknown_action};
use super::servers::Server;
use super::{Id, labels};
use crate::{Delay, World};

const MOST_ON_A_SERVER: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Volume {
    size: u64,
    location: Location,
    format: Option<String>,
    pub server: Option<Id>,
    pub ready: bool,
}

fn check_size(size: u64) -> Result<()> {
    valid((10..=10_240).contains(&size), "size", "must be from 10 to 10240")
}

impl Volume {
    /// Checks that it can join `held` other volumes on a server in `location`.
    pub fn check_attachable(&self, location: Location, held: usize) -> Result<()> {
        require(self.server.is_none(), "volume_already_attached", "volume is already attached to a server")?;
        valid(self.location == location, "server", "must be in the volume's location")?;
        within(held + 1, MOST_ON_A_SERVER, "volumes_per_server_limit")
    }

    fn status(&self) -> &'static str {
        if self.ready { "available" } else { "creating" }
    }
}

pub fn attach(call: &mut Call, id: Id, server: Id) -> Result<()> {
    call.servers.get_mut(server)?.volumes.insert(id);
    call.volumes.get_mut(id).map(|volume| volume.server = Some(server))
}

fn detach(call: &mut Call, id: Id) -> Result<()> {
    if let Some(server) = call.volumes.get_mut(id)?.server.take() {
        call.servers.get_mut(server)?.volumes.remove(&id);
    }
    Ok(())
}

pub fn remove(call: &mut Call, id: Id) -> Result<()> {
    detach(call, id)?;
    call.volumes.remove(id).map(drop)
}

fn moving(command: &str, id: Id, server: Id) -> Job {
    Job::new(command, Kind::Volume, id).locking(Kind::Server, server).taking(&[Delay::Attach])
}

impl Resource for Volume {
    fn render(row: &Row<Self>, _: &Project, _: &World) -> Value {
        json!({
            "size": row.size, "location": row.location.render(), "format": row.format, "status": row.status(),
            "server": row.server, "assignee": row.server.map(|id| json!({ "id": id, "type": "server" })),
            "linux_device": format!("/dev/disk/by-id/scsi-0HC_Volume_{}", row.id),
        })
    }

    fn create(call: &mut Call, body: Body) -> Result<Reply> {
        fields!(body =>
            name: String, size: u64, labels: Option<Labels>, automount: Option<bool>, format: Option<String>,
            location: Option<NameOrId>, server: Option<Id>,
        );
        check_size(size)?;
        valid(matches!(format.as_deref(), None | Some("ext4" | "xfs")), "format", "must be ext4 or xfs")?;
        valid(automount != Some(true) || server.is_some(), "automount", "needs a server")?;
        let host = server.map(|id| call.idle::<Server>(id)).transpose()?;
        let location = match (location, host) {
            (Some(location), None) => Location::find(&location)?,
            (None, Some(host)) => host.location,
            _ => return Err(ApiError::invalid("location", "give either location or server")),
        };
        let volume = Self { size, location, format, server: None, ready: false };
        host.iter().try_for_each(|host| volume.check_attachable(location, host.volumes.len()))?;
        call.admit::<Self>(&name, &labels)?;

        let id = call.new_id();
        call.add(id, name, labels, volume);
        let job = Job::new("create_volume", Kind::Volume, id);
        let action = call.start(job.then(Outcome::VolumeReady(id)).on_error(Outcome::RemoveVolume(id)));
        let mut next = Vec::new();
        if let Some(server) = server {
            attach(call, id, server)?;
            next.push(
                call.start(moving("attach_volume", id, server).taking(&[Delay::Action, Delay::Attach])),
            );
        }
        Ok(call.created::<Self>(id)?.with("action", action).with("next_actions", next))
    }

    fn delete(call: &mut Call, id: Id) -> Result<Reply> {
        require(
            call.volumes.get(id)?.server.is_none(),
            "resource_in_use",
            "volume is still attached to a server",
        )?;
        remove(call, id).map(|()| Reply::NO_CONTENT)
    }

    fn act(call: &mut Call, id: Id, action: &str, body: Body) -> Result<Reply> {
        let volume = call.volumes.get(id)?;
        match action {
            "attach" => {
                let mut body = body;
                body.take::<Option<bool>>("automount")?;
                fields!(body => server: Id);
                let host = call.idle::<Server>(server)?;
                volume.check_attachable(host.location, host.volumes.len())?;
                call.perform(moving("attach_volume", id, server), |call| attach(call, id, server))
            }
            "detach" => {
                body.finish()?;
                let server = volume.server.ok_or(ApiError::new("service_error", "volume is not attached"))?;
                call.idle::<Server>(server)?;
                call.perform(moving("detach_volume", id, server), |call| detach(call, id))
            }
            "resize" => {
                fields!(body => size: f64);
                let whole = size as u64;
                valid(
                    size.fract() == 0.0 && whole > volume.size,
                    "size",
                    "must be a whole number above the present size",
                )?;
                check_size(whole)?;
                call.edit(id, Job::new("resize_volume", Kind::Volume, id), |row: &mut Row<Self>| {
                    row.size = whole
                })
            }
            _ => Err(unknown_action(action)),
        }
    }

    fn is_valid_name(name: &str) -> bool {
        labels::is_word(name, "-_.", 64)
    }

    fn admitted(&self, query: &Query) -> bool {
        query.admits("status", self.status())
    }
}
