//! The rescue system: for one boot another machine runs, with the server's disk as `/dev/sda`.

use serde::{Deserialize, Serialize};

use super::Id;
use super::actions::Job;
use super::error::{ApiError, Result, require, valid};
use super::project::{Call, Kind, Row};
use super::request::{Body, Reply, fields};
use super::servers::{self, Server};
use crate::machine::{self, MachineId};
use crate::world::random_token;

const DISK: &str = "/dev/sda";

#[derive(Default, Serialize, Deserialize)]
pub enum Rescue {
    #[default]
    Disabled,
    /// The next boot admits these keys.
    Enabled(Vec<String>),
    /// The server's own machine waits meanwhile.
    Running(Option<MachineId>),
}

pub fn enable(call: &mut Call, id: Id, body: Body) -> Result<Reply> {
    fields!(body => r#type: Option<String>, ssh_keys: Option<Vec<Id>>);
    valid(r#type.is_none_or(|it| it == "linux64"), "type", "must be linux64")?;
    let is_disabled = matches!(call.servers.get(id)?.rescue, Rescue::Disabled);
    require(is_disabled, "service_error", "rescue mode is already enabled")?;
    let key = |id| call.ssh_keys.get(id).ok().map(|key| key.public_key.trim().to_owned());
    let keys = ssh_keys.into_iter().flatten().map(key).collect::<Option<_>>();
    let keys = keys.ok_or(ApiError::invalid("ssh_keys", "SSH key not found"))?;
    let job = Job::new("enable_rescue", Kind::Server, id);
    let reply = call.edit(id, job, |server: &mut Row<Server>| server.rescue = Rescue::Enabled(keys))?;
    Ok(reply.with("root_password", &random_token()[..20]))
}

/// Before a server is switched on.
pub fn begin(call: &mut Call, id: Id) -> Result<()> {
    let server = call.servers.get(id)?;
    let is_off = server.machine.and_then(|it| machine::get(call.world, it)).is_some_and(|it| !it.powered);
    let (Rescue::Enabled(keys), true) = (&server.rescue, is_off) else { return Ok(()) };
    let content = server.disk_content().to_owned();
    let spec = machine::Spec {
        name: format!("{}.rescue", server.name),
        arch: server.server_type.arch(),
        image: "debian-12".into(),
        public: server.public_nic(),
        authorized_keys: keys.clone(),
        ..machine::Spec::default()
    };
    let rescuer = machine::create(call.world, spec);
    machine::get_mut(call.world, rescuer).into_iter().for_each(|it| it.write(DISK, &content, 0o660));
    call.world.hetzner.servers_by_machine.insert(rescuer, (call.project, id));
    let server = call.servers.get_mut(id)?;
    server.rescue = Rescue::Running(server.machine.replace(rescuer));
    Ok(())
}

/// After a server is switched off. It keeps what was written to its disk.
pub fn end(call: &mut Call, id: Id) -> Result<()> {
    let server = call.servers.get(id)?;
    let Rescue::Running(own) = server.rescue else { return Ok(()) };
    let disk = server.machine.and_then(|it| machine::get(call.world, it)?.read_text(DISK));
    let written = disk.filter(|content| content != server.disk_content());
    call.servers.get_mut(id)?.rescue = Rescue::Disabled;
    servers::erase(call, id)?;
    let server = call.servers.get_mut(id)?;
    server.machine = own;
    if written.is_some() {
        server.written = written;
        servers::erase(call, id)?;
        servers::install(call, id)?;
    }
    Ok(())
}
