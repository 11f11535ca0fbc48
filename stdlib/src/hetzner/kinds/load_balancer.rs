//! Load balancers.

use std::net::Ipv4Addr;
use std::sync::Arc;

use hcloud::models::{self, CreateLoadBalancerRequest, LoadBalancerService, LoadBalancerServiceHealthCheck};
use khost_host::{Call, Error, Planned, Primitive, Registry, Result, unknown};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::network::Network;
use super::subnet;
use crate::hetzner::Hetzner;
use crate::hetzner::job::{Job, Step, Wanted, difference, refuse_replacement};
use crate::hetzner::labels::{self, Labels};
use crate::hetzner::lookups::add_lookups;
use crate::hetzner::project::{Project, Resolved};
use crate::hetzner::resource::{Address, Described, Link, Live, Named, Reference, Resource};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
    load_balancer_type: Named,
    location: Named,
    public_net: PublicNet,
    pub private_net: Vec<Link>,
    services: Vec<Service>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct PublicNet {
    ipv4: Address,
    ipv6: Address,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Target {
    pub server: Option<Named>,
    label_selector: Option<models::LabelSelector>,
    use_private_ip: bool,
}

#[derive(Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
struct Service {
    /// How it forwards. A target is healthy while its port accepts connections.
    #[serde(default = "tcp")]
    #[schemars(extend("enum" = ["tcp", "http"]))]
    protocol: String,
    /// The port that clients connect to.
    #[schemars(range(min = 1))]
    listen_port: u16,
    /// The port on the targets; the same one when left out.
    #[schemars(range(min = 1))]
    destination_port: Option<u16>,
    /// Tells targets the client's address by the PROXY protocol.
    #[serde(default)]
    proxyprotocol: bool,
}

fn tcp() -> String {
    "tcp".to_owned()
}

impl Service {
    fn model(&self) -> LoadBalancerService {
        use models::load_balancer_service::Protocol;
        let port = self.destination_port.unwrap_or(self.listen_port).into();
        let protocol = models::load_balancer_service_health_check::Protocol::Tcp;
        // The shortest interval, so that a target which has just started is soon used.
        let check = LoadBalancerServiceHealthCheck {
            protocol,
            port,
            interval: 3,
            timeout: 3,
            retries: 3,
            http: None,
        };
        LoadBalancerService {
            protocol: if self.protocol == "http" { Protocol::Http } else { Protocol::Tcp },
            listen_port: self.listen_port.into(),
            destination_port: port,
            proxyprotocol: self.proxyprotocol,
            health_check: check.into(),
            http: None,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Details {
    /// Its type.
    load_balancer_type: String,
    /// Its location.
    location: String,
    /// Its public IPv4 address.
    ipv4: Option<String>,
    /// Its public IPv6 address.
    ipv6: Option<String>,
    /// Its address in the private network.
    private_ip: Option<String>,
    /// What it forwards.
    services: Vec<Service>,
}

impl Resource for LoadBalancer {
    const KIND: &'static str = "load_balancer";
    type Details = Details;

    fn details(live: &Live<Self>, _: &Arc<Project>) -> Details {
        Details {
            load_balancer_type: live.load_balancer_type.name.clone(),
            location: live.location.name.clone(),
            ipv4: live.public_net.ipv4.ip.clone(),
            ipv6: live.public_net.ipv6.ip.clone(),
            private_ip: live.private_net.first().map(|link| link.ip.clone()),
            services: live.services.clone(),
        }
    }

    fn is_busy(&self) -> bool {
        self.public_net.ipv4.ip.is_none()
    }
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// Its name.
    name: String,
    /// Its type, which can be changed later.
    #[serde(default = "smallest_type")]
    load_balancer_type: String,
    /// Its location.
    location: String,
    /// A private network, over which it then reaches its targets.
    network: Option<Reference>,
    /// A fixed address in that network. Without one, it may take an address that is meant for a server.
    #[schemars(with = "Option<String>")]
    private_ip: Option<Planned<Ipv4Addr>>,
    /// What it forwards. No firewall can restrict who connects.
    #[serde(default)]
    services: Vec<Service>,
    /// Its targets are the deployment's servers that have all these labels, now and later.
    target_labels: Option<Labels>,
    /// Its labels.
    #[serde(default)]
    labels: Labels,
    /// Protects it from deletion. Left out, the protection stays as it is.
    protect: Option<bool>,
}

fn smallest_type() -> String {
    "lb11".to_owned()
}

impl Create {
    fn problems(&self) -> Vec<String> {
        let mut problems = self
            .target_labels
            .iter()
            .flat_map(|it| labels::problems("target_labels", it))
            .collect::<Vec<_>>();
        if self.private_ip.is_some() && self.network.is_none() {
            problems.push("private_ip: needs `network`".to_owned());
        }
        let mut ports = std::collections::HashSet::new();
        let twice = self.services.iter().filter(|service| !ports.insert(service.listen_port));
        problems.extend(twice.map(|service| format!("services: two listen on port {}", service.listen_port)));
        problems
    }

    fn address(&self) -> Option<Ipv4Addr> {
        self.private_ip.as_ref()?.known().copied()
    }

    /// What goes is removed first, so that the limits of the type are never passed on the way.
    fn compare(
        &self,
        live: &Live<LoadBalancer>,
        network: Option<&Resolved<Network>>,
        selector: Option<&str>,
    ) -> Result<Vec<Step<LoadBalancer>>> {
        let link = live.private_net.first();
        let moved = link
            .zip(self.address())
            .and_then(|(link, ip)| difference("private_ip", &link.ip, &ip.to_string()));
        let rewired = link.zip(network).filter(|(link, network)| link.network != network.id());
        let rewired = rewired.map(|(_, network)| format!("it is in another network than {}", network.name));
        let fixed = [difference("location", &live.location.name, &self.location), moved, rewired];
        refuse_replacement(live, &fixed.into_iter().flatten().collect::<Vec<_>>())?;

        let mut steps = Vec::new();
        let on_port = |services: &[Service], port| services.iter().find(|it| it.listen_port == port).cloned();
        for old in live.services.iter().filter(|old| on_port(&self.services, old.listen_port).is_none()) {
            let body = models::DeleteServiceRequest { listen_port: old.listen_port.into() };
            steps.push(Step::new("services", live.action("delete_service", body)));
        }
        let mut has_target = false;
        for (target, old) in live.targets.iter().filter_map(|it| Some((it, it.label_selector.clone()?))) {
            if Some(&*old.selector) == selector && target.use_private_ip == network.is_some() {
                has_target = true;
            } else {
                let body =
                    models::RemoveTargetRequest::new(models::remove_target_request::Type::LabelSelector);
                let body = models::RemoveTargetRequest { label_selector: Some(old.into()), ..body };
                steps.push(Step::new("targets", live.action("remove_target", body)));
            }
        }
        if live.load_balancer_type.name != self.load_balancer_type {
            let body = models::ChangeTypeOfLoadBalancerRequest::new(self.load_balancer_type.clone());
            steps.push(Step::new("type", live.action("change_type", body)));
        }
        if let Some(network) = network.filter(|_| link.is_none()) {
            let ip = self.address().map(|ip| ip.to_string());
            let body =
                models::AttachLoadBalancerToNetworkRequest { network: network.id(), ip, ip_range: None };
            steps.push(Step::new("network", live.action("attach_to_network", body)));
        }
        for service in self.services.iter().filter(|service| !live.services.contains(service)) {
            let action = if on_port(&live.services, service.listen_port).is_some() {
                "update_service"
            } else {
                "add_service"
            };
            steps.push(Step::new("services", live.action(action, service.model())));
        }
        if let Some(selector) = selector.filter(|_| !has_target) {
            let body = models::LoadBalancerAddTarget {
                label_selector: Some(models::LabelSelector::new(selector.to_owned()).into()),
                use_private_ip: Some(network.is_some()),
                ..models::LoadBalancerAddTarget::new(models::load_balancer_add_target::Type::LabelSelector)
            };
            steps.push(Step::new("targets", live.action("add_target", body)));
        }
        Ok(steps)
    }
}

async fn create(hetzner: Arc<Hetzner>, call: Call, mut input: Create) -> Result<Described<Details>> {
    if unknown::in_text(&input.location) || unknown::in_text(&input.load_balancer_type) {
        return Err(Error::deferred(format!("create_load_balancer {}", input.name)));
    }
    for service in &mut input.services {
        service.destination_port.get_or_insert(service.listen_port);
    }
    let catalogue = &hetzner.catalogue;
    let (session, offer, prices) =
        tokio::try_join!(hetzner.session(&call), catalogue.offer(), catalogue.prices())?;
    let (location, model) = (offer.location(&input.location), &input.load_balancer_type);
    let mut problems = input.problems();
    problems.extend([location.clone().err(), prices.load_balancer_type(model).err()].into_iter().flatten());
    let wanted = Wanted { name: &input.name, labels: &input.labels, protect: input.protect };
    let mut job = Job::<LoadBalancer>::begin(&session, wanted, problems).await?;
    prices.bill_load_balancer(&call, &input.name, model, &input.location);

    let network = session.resolve_given::<Network>(input.network.as_ref()).await?;
    let attaches =
        network.as_ref().filter(|_| job.live.as_ref().is_none_or(|live| live.private_net.is_empty()));
    if let (Some(network), Ok(location)) = (attaches, location) {
        subnet::provide(&session, network, &location.zone, input.address()).await?;
    }
    if job.live.is_none() {
        // A create would have to spell out all HTTP settings, which `add_service` fills in.
        let services = input.services.iter().filter(|service| service.protocol == "tcp");
        let body = CreateLoadBalancerRequest {
            location: Some(input.location.clone()),
            network: network.as_ref().filter(|_| input.private_ip.is_none()).map(Resolved::id),
            services: Some(services.map(Service::model).collect()),
            labels: job.label_field(),
            ..CreateLoadBalancerRequest::new(model.clone(), input.name.clone())
        };
        job.create(body).await?;
    }
    let targets =
        input.target_labels.as_ref().map(|given| labels::combined(&session.identity.labels(), given));
    let selector = targets.as_ref().map(labels::selector);
    job.converge(|live| input.compare(live, network.as_ref(), selector.as_deref())).await?;

    let unknown = |field| Some(unknown::placeholder(format!("{}.{field}", input.name)));
    let mut result = job.finish(|| Details {
        load_balancer_type: String::new(),
        location: input.location.clone(),
        ipv4: unknown("ipv4"),
        ipv6: unknown("ipv6"),
        private_ip: None,
        services: Vec::new(),
    });
    if network.is_some() && result.details.private_ip.is_none() {
        result.details.private_ip =
            input.address().map(|ip| ip.to_string()).or_else(|| unknown("private_ip"));
    }
    (result.details.load_balancer_type, result.details.services) = (input.load_balancer_type, input.services);
    Ok(result)
}

pub(super) fn register(registry: &mut Registry, hetzner: &Arc<Hetzner>) {
    registry.add(
        Primitive::write(
            "create_load_balancer",
            "Makes a load balancer, or brings its type, services, targets and labels up to date.",
        )
        .example(
            r#"create_load_balancer(#{ name: "web", location: "fsn1",
    services: [#{ listen_port: 80 }], target_labels: #{ role: "web" } })"#,
        )
        .takes_placeholders()
        .runs_with(hetzner, create),
    );
    add_lookups!(registry, hetzner, LoadBalancer, "load_balancer", "load balancer", "web");
}
