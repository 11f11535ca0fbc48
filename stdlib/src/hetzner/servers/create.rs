//! `create_server`.

use std::sync::Arc;

use hcloud::models::{CreateServerRequest, CreateServerRequestFirewalls, CreateServerRequestPublicNet};
use khost_host::{Call, Error, Permit, Result, Value, unknown};

use super::siting::{Site, sites};
use super::spec::{Parts, Spec};
use super::user_data::{self, Wrapped};
use super::{Details, Server};
use crate::common::OnChange;
use crate::hetzner::Hetzner;
use crate::hetzner::catalogue::{Prices, Product};
use crate::hetzner::job::{Job, Wanted, refuse_replacement};
use crate::hetzner::kinds::ssh_key::{ServerKeys, declare_server_keys};
use crate::hetzner::kinds::subnet;
use crate::hetzner::labels::{
    HOST_KEY, Labels, ONE_TIME_KEY, REQUESTED_LOCATION, REQUESTED_TYPE, TEMPORARY, USER_DATA,
};
use crate::hetzner::project::{Resolved, Session};
use crate::hetzner::removal::{self, Doomed};
use crate::hetzner::resource::{Described, Named};
use crate::ssh::{CloudServer, HostSpec, OneTimeKey};

pub(super) async fn create(hetzner: Arc<Hetzner>, call: Call, spec: Spec) -> Result<Described<Details>> {
    let catalogue = &hetzner.catalogue;
    let project = hetzner.project(call.identity());
    let is_known = project.shelf::<Server>().get(&spec.name).is_some();
    let listings = async { if is_known { Ok(()) } else { project.prepare_to_order().await } };
    let (session, offer, prices, ()) =
        tokio::try_join!(hetzner.session(&call), catalogue.offer(), catalogue.prices(), listings)?;
    let wanted = Wanted { name: &spec.name, labels: &spec.labels, protect: spec.protect };
    let mut job = Job::<Server>::begin(&session, wanted, spec.problems(&call)).await?;
    declare_server_keys(&session);
    if spec.types().chain(spec.locations()).any(|text| unknown::in_text(text)) {
        return Err(Error::deferred(format!("create_server {}", spec.name)));
    }
    let parts = spec.resolve(&session).await?;

    let mut planned_site = None;
    if let Some(reasons) = reasons_to_order(&call, &spec, &parts, &job)? {
        let order = Order::prepare(&session, &spec, &parts).await?;
        planned_site = Some(order.sites[0]);
        if let Some(old) = job.live.take() {
            removal::check(&session, &old, &Doomed::default()).await?;
            let permit = call.permit(removal::deletion(&old).detail(reasons.join("; "))).await?;
            removal::delete(&session, &old, permit).await?;
        }
        order.place(&mut job).await?;
        if parts.primary_ipv4.is_some() || parts.primary_ipv6.is_some() {
            session.outdate_attachments();
        }
    } else if let (Some(live), Some(network)) = (&job.live, &parts.network)
        && live.private_net.is_empty()
        && let Ok(location) = offer.location(&live.location.name)
    {
        subnet::provide(&session, network, &location.zone, spec.address()).await?;
    }
    job.converge(|live| Ok(spec.steps(live, &parts, &session))).await?;

    let link = parts.network.as_ref().map(|network| job.live.as_ref()?.link_to(network.id()).cloned());
    let mut result =
        job.finish(|| planned(&spec, &parts, planned_site.expect("only an order leaves no server")));
    let later = |field| unknown::placeholder(format!("{}.{field}", spec.name));
    if let Some(link) = link.filter(|link| link.is_some() || call.planning()) {
        let address = || spec.address().map_or_else(|| later("private_ip"), |ip| ip.to_string());
        result.details.private_ip = Some(link.as_ref().map_or_else(address, |link| link.ip.clone()));
        result.details.private_mac = Some(link.map_or_else(|| later("private_mac"), |link| link.mac_address));
    }
    if !spec.labels.contains_key(TEMPORARY) {
        bill(&call, prices, &result, &parts);
    }
    Ok(result)
}

/// `None` when the live server stays. The list is empty when there is none.
fn reasons_to_order(
    call: &Call,
    spec: &Spec,
    parts: &Parts,
    job: &Job<Server>,
) -> Result<Option<Vec<String>>> {
    let Some(live) = &job.live else { return Ok(Some(Vec::new())) };
    let reasons = spec.replacement_reasons(live, parts);
    match spec.on_change {
        OnChange::Keep => return Ok(None),
        OnChange::Replace if !reasons.is_empty() => return Ok(Some(reasons)),
        _ => refuse_replacement(live, &reasons).map_err(|error| {
            error.remedy(
                "undo the change, or set `on_change` to \"replace\", which loses its disk, or to \"keep\"",
            )
        })?,
    }
    if unknown::in_text(&spec.user_data) {
        call.warn(format!(
            "the user_data of server {} is not known yet; a change in it needs a replacement",
            spec.name
        ));
    }
    Ok(None)
}

/// A new server, checked as far as that is possible before anything is changed.
struct Order<'a> {
    session: &'a Session<'a>,
    spec: &'a Spec,
    parts: &'a Parts,
    sites: Vec<Site<'a>>,
    keys: ServerKeys,
    user_data: String,
    /// What khost remembers on the server about its user data and host key.
    marks: Labels,
}

impl<'a> Order<'a> {
    async fn prepare(session: &'a Session<'a>, spec: &'a Spec, parts: &'a Parts) -> Result<Self> {
        let layout = parts.network.as_ref().and_then(|network| subnet::layout_of(session, network));
        let zone = layout.as_ref().and_then(|layout| Some(&*layout.subnets.first()?.zone));
        let sites = sites(spec, session.catalogue.offer().await?, zone)?;
        if let Some(network) = &parts.network {
            subnet::needed(session, network, &sites[0].location.zone, spec.address())?;
        }
        let key = OneTimeKey::generate()?;
        let mut marks = Labels::from([(USER_DATA.to_owned(), user_data::hash(&spec.user_data))]);
        let known_data = if unknown::in_text(&spec.user_data) { "" } else { &spec.user_data };
        let wrapped = spec.cloud_init.then(|| user_data::wrap(known_data, key.cloud_config())).transpose()?;
        let user_data = match wrapped.unwrap_or(Wrapped::Foreign) {
            Wrapped::WithKey(text) => {
                marks.insert(HOST_KEY.to_owned(), key.fingerprint());
                marks.insert(ONE_TIME_KEY.to_owned(), "true".to_owned());
                text
            }
            Wrapped::Foreign => spec.user_data.clone(),
            Wrapped::Full => {
                session.call.warn(format!(
                    "the user_data of server {} leaves no room for a host key, so khost will not log in to it",
 spec.name));
                // No key has this fingerprint, so a stranger on that address is not trusted on first use.
                marks.insert(HOST_KEY.to_owned(), CloudServer::NO_KEY.to_owned());
                spec.user_data.clone()
            }
        };
        let keys = ServerKeys::read(session, &spec.ssh_keys).await?;
        Ok(Self { session, spec, parts, sites, keys, user_data, marks })
    }

    async fn place(self, job: &mut Job<'_, Server>) -> Result<()> {
        let (session, first) = (self.session, self.sites[0]);
        let subnet = async {
            match &self.parts.network {
                Some(network) => {
                    subnet::provide(session, network, &first.location.zone, self.spec.address()).await
                }
                None => Ok(()),
            }
        };
        let (ssh_keys, ()) = tokio::try_join!(self.keys.provide(session), subnet)?;
        if session
            .catalogue
            .offer()
            .await?
            .stock(first.model, &first.location.name)
            .is_ok_and(|it| it.available == Some(false))
        {
            session.warn_once(format!("Hetzner reports a shortage of {first}"));
        }
        match job.permit_creation(Some(first.to_string())).await? {
            Some(permit) => self.try_each_site(permit, job, &ssh_keys).await,
            None => Ok(()),
        }
    }

    async fn try_each_site(
        &self,
        permit: Permit,
        job: &mut Job<'_, Server>,
        ssh_keys: &[String],
    ) -> Result<()> {
        let (name, mut shortage) = (&self.spec.name, String::new());
        for site in &self.sites {
            self.session.call.status(format!("creating {site}"));
            match job.order(permit, self.body(*site, job, ssh_keys)).await {
                Ok(true) => return self.catch_up(job).await,
                Ok(false) => return Ok(()),
                Err(failure) if failure.lacks_capacity() && job.live.is_none() => {
                    shortage = Error::from(failure).message;
                }
                Err(failure) => return Err(Error::from(failure).context(format!("server {name}"))),
            }
        }
        let tried: Vec<String> = self.sites.iter().map(Site::to_string).collect();
        Err(Error::failed(format!("server {name}: no capacity for {}; {shortage}", tried.join(", ")))
            .remedy("try again later, or allow others with `fallback_types` or `fallback_locations`"))
    }

    /// A create cannot fix an address, so such a server is made off, attached, and only then started: its
    /// interface is there at first boot.
    fn attaches_later(&self) -> bool {
        self.spec.private_ip.is_some()
    }

    fn body(&self, site: Site, job: &Job<Server>, ssh_keys: &[String]) -> Value {
        let (spec, parts) = (self.spec, self.parts);
        let mut labels = job.label_field().unwrap_or_default();
        labels.extend(self.marks.clone());
        let requested = [
            (REQUESTED_TYPE, Some(&spec.server_type), &site.model.name),
            (REQUESTED_LOCATION, spec.location.as_ref(), &site.location.name),
        ];
        for (label, wanted, actual) in requested {
            labels.extend(
                wanted.filter(|wanted| *wanted != actual).map(|wanted| (label.to_owned(), wanted.clone())),
            );
        }
        let public_net = CreateServerRequestPublicNet {
            enable_ipv4: Some(spec.public_ipv4),
            enable_ipv6: Some(spec.public_ipv6),
            ..CreateServerRequestPublicNet::default()
        };
        let mut body = serde_json::json!(CreateServerRequest {
            location: Some(site.location.name.clone()),
            firewalls: Some(
                parts.firewalls.iter().map(|it| CreateServerRequestFirewalls::new(it.id())).collect()
            ),
            networks: parts
                .network
                .as_ref()
                .filter(|_| !self.attaches_later())
                .map(|network| vec![network.id()]),
            placement_group: parts.placement_group.as_ref().map(Resolved::id),
            public_net: Some(public_net.into()),
            ssh_keys: Some(ssh_keys.to_vec()),
            start_after_create: Some(spec.start && !self.attaches_later()),
            user_data: Some(self.user_data.clone()),
            labels: Some(labels),
            ..CreateServerRequest::new(spec.image.clone(), spec.name.clone(), site.model.name.clone())
        });
        // The request model has only 32 bits for this id.
        for (version, primary) in [("ipv4", &parts.primary_ipv4), ("ipv6", &parts.primary_ipv6)] {
            if let Some(primary) = primary {
                body["public_net"][version] = primary.id().into();
            }
        }
        body
    }

    /// Brings the create's reply up to date. Hetzner is asked again only for an address that it chose since.
    async fn catch_up(&self, job: &mut Job<'_, Server>) -> Result<()> {
        let (spec, parts) = (self.spec, self.parts);
        let awaited_network = parts.network.as_ref().filter(|_| !self.attaches_later());
        let has_addresses = |live: &Server| {
            awaited_network.is_none_or(|network| live.link_to(network.id()).is_some())
                && live.public_net.ipv4.ip.is_some() == spec.public_ipv4
                && live.public_net.ipv6.ip.is_some() == spec.public_ipv6
        };
        // A listing for another server may have brought them already.
        job.live = self.session.shelf().get(&spec.name).or(job.live.take());
        if !job.live.as_ref().is_some_and(|live| has_addresses(live)) {
            job.reload().await?;
        }
        job.amend(|live| {
            live.own.status = if spec.start && !self.attaches_later() { "running" } else { "off" }.to_owned();
            live.own.public_net.firewalls = parts.firewalls.iter().map(Named::from).collect();
            live.own.placement_group = parts.placement_group.as_ref().map(Named::from);
        });
        Ok(())
    }
}

fn planned(spec: &Spec, parts: &Parts, site: Site) -> Details {
    let later = |field| unknown::placeholder(format!("{}.{field}", spec.name));
    let reserved = parts.primary_ipv4.as_ref().and_then(|primary| Some(primary.live.as_ref()?.0.ip.clone()));
    Details {
        server_type: site.model.name.clone(),
        location: site.location.name.clone(),
        requested_type: spec.server_type.clone(),
        requested_location: spec.location.clone().unwrap_or_else(|| site.location.name.clone()),
        arch: site.model.arch.clone(),
        status: if spec.start { "running" } else { "off" }.to_owned(),
        image: Some(spec.image.clone()),
        ipv4: spec.public_ipv4.then(|| reserved.unwrap_or_else(|| later("ipv4"))),
        ipv6: spec.public_ipv6.then(|| later("ipv6")),
        private_ip: None,
        private_mac: None,
        placement_group: parts.placement_group.as_ref().map(|group| group.name.clone()),
        ssh: HostSpec::new(later("address")),
    }
}

fn bill(call: &Call, prices: &Prices, server: &Described<Details>, parts: &Parts) {
    let (name, Details { server_type, location, ipv4, .. }) = (&server.name, &server.details);
    prices.bill(call, format!("server {name}"), Product::Server, server_type, location);
    if ipv4.is_some() && parts.primary_ipv4.is_none() {
        prices.bill(call, format!("ipv4 of {name}"), Product::PrimaryIp, "ipv4", location);
    }
}
