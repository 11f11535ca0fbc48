//! Booting the rescue system, and cutting the power.

use std::sync::Arc;

use khost_host::{Call, Change, Error, Primitive, Registry, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Server, access};
use crate::hetzner::Hetzner;
use crate::hetzner::kinds::ssh_key::{ServerKeys, SshKey};
use crate::hetzner::project::Session;
use crate::hetzner::resource::{Live, Reference, Resource};
use crate::hetzner::shelf::Age;
use crate::ssh::{CloudServer, HostSpec};

#[derive(Deserialize, JsonSchema)]
struct One {
    /// Its name, or the map that a primitive returned for it.
    server: Reference,
}

async fn own(session: &Session<'_>, server: &Reference) -> Result<Arc<Live<Server>>> {
    let live = session.own::<Server>(server.name(), Age::Recent).await?;
    live.ok_or_else(|| match session.call.follows_planned_changes() {
        true => Error::deferred(format!("switch server {}", server.name())),
        false => Error::failed(format!("there is no server {}", server.name())),
    })
}

/// Sends `action` unless the server has this status.
async fn switch(
    session: &Session<'_>,
    permit: khost_host::Permit,
    live: &Live<Server>,
    action: &str,
    status: &str,
) -> Result<()> {
    session.insist(permit, live, |live| (live.status != status).then(|| live.action(action, ()))).await?;
    session.keep(Live { own: Server { status: status.into(), ..live.own.clone() }, ..live.clone() });
    Ok(())
}

async fn power_off(hetzner: Arc<Hetzner>, call: Call, One { server }: One) -> Result<()> {
    let session = hetzner.session(&call).await?;
    let live = own(&session, &server).await?;
    if live.status != "off"
        && let Some(permit) =
            call.permit(Change::update(Server::KIND, &live.name).detail("power off")).await?
    {
        switch(&session, permit, &live, "poweroff", "off").await?;
    }
    Ok(())
}

async fn rescue(hetzner: Arc<Hetzner>, call: Call, One { server }: One) -> Result<HostSpec> {
    let session = hetzner.session(&call).await?;
    let live = own(&session, &server).await?;
    if live.status != "off" && !call.planning() {
        return Err(Error::refused(format!("server {} is {}", live.name, live.status))
            .remedy("make it with `start: false`, or use power_off_server first"));
    }
    let change = Change::update(Server::KIND, &live.name).detail("boot the rescue system");
    let permit =
        call.permit(change).await?.ok_or_else(|| Error::deferred(format!("rescue {}", live.name)))?;
    let mut keys = Vec::new();
    for name in ServerKeys::read(&session, &[]).await?.provide(&session).await? {
        keys.push(session.resolve::<SshKey>(&Reference::Name(name)).await?.id());
    }
    let body = json!({ "type": "linux64", "ssh_keys": keys });
    session
        .insist(permit, &live, |live| (!live.rescue_enabled).then(|| live.action("enable_rescue", &body)))
        .await?;
    switch(&session, permit, &live, "poweron", "running").await?;
    Ok(session.ssh.register_server(CloudServer {
        id: format!("{}:rescue", access::ssh_id(live.id)),
        name: live.name.clone(),
        address: access::host(&live, &session.project).address,
        fingerprint: CloudServer::ANY_KEY.to_owned(),
        one_time: false,
        await_cloud_init: false,
        timeout_hint: None,
        record: Arc::new(|_, _| Box::pin(async { Ok(()) })),
    }))
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write("power_off_server", "Cuts a server's power, unless it is off. Unwritten data is lost.")
            .positional(&["server"])
            .example(r#"power_off_server(create_server(#{ name: "spare", server_type: "cx23", image: "ubuntu-24.04" }))"#)
            .takes_placeholders()
            .runs_with(hetzner, power_off),
    );
    registry.add(
        Primitive::write(
            "rescue_server",
            "Starts a server that is off in the rescue system, and returns the SSH host for when that has booted. \
             Its host key cannot be checked, so send it no secret.",
        )
        .positional(&["server"])
        .example(
            r#"rescue_server(create_server(#{ name: "builder", server_type: "cx23", image: "ubuntu-24.04", start: false }))"#,
        )
        .takes_placeholders()
        .runs_with(hetzner, rescue),
    );
}
