//! The simulated internet: k3s and RKE2 releases, what-is-my-address services, and an assumption for everything else.

mod authority;
pub(crate) mod k3s_releases;
pub(crate) mod rke2_releases;

use std::net::Ipv4Addr;

use http::{Method, Uri};
use http_body_util::{BodyExt, Limited};

pub use authority::Authority;

use crate::cluster::harvester;
use crate::door::{Origin, Stream};
use crate::gate::Stopped;
use crate::listen::{Request, Response, response, serve_http};
use crate::log::{Operation, Service};
use crate::{Sim, World, google, hetzner, talos};

const LARGEST_BODY: usize = 1 << 20;
const HTTPS_PORT: u16 = 443;
pub(crate) const PORTS: [u16; 2] = [80, HTTPS_PORT];
/// The operator's address when the options pin none, from a range kept for documentation.
const USUAL_CALLER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 7);

/// The body at `url`, or the HTTP status of the refusal.
pub fn get(world: &mut World, from: Origin, url: &str) -> Result<Vec<u8>, u16> {
    if let Some(body) = world.options.pages.get(url) {
        return Ok(body.clone());
    }
    let uri = url.parse::<Uri>().map_err(|_| 400_u16)?;
    let (host, path) = (uri.host().unwrap_or_default(), uri.path());
    if ["ip.hetzner.com", "ipv4.icanhazip.com", "api.ipify.org"].contains(&host) {
        let source = hetzner::internet_source(world, from, None, HTTPS_PORT).ok().flatten();
        return Ok(format!("{}\n", source.unwrap_or(USUAL_CALLER)).into());
    }
    if host == talos::FACTORY {
        return talos::download(world, path).map(String::into_bytes).ok_or(404);
    }
    if let Some(found) = k3s_releases::get(host, path).or_else(|| rke2_releases::get(host, path)) {
        return found.map(String::into_bytes).ok_or(404);
    }
    // Credentials and the query are left out, since they may be secret.
    let shown = format!("{}://{host}{path}", uri.scheme_str().unwrap_or("http"));
    if path.ends_with(".yaml") || path.ends_with(".yml") {
        let name = object_name(&format!("{host}{path}"));
        world.assumptions.add(format!("{shown} is a manifest; the ConfigMap {name} stands in for it"));
        Ok(format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: \"{name}\"\n  namespace: default\n")
            .into())
    } else {
        world.assumptions.add(format!("{shown} answers with success; an empty body stands in for its own"));
        Ok(Vec::new())
    }
}

fn object_name(text: &str) -> String {
    let words =
        text.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-").to_lowercase();
    name[name.len().saturating_sub(253)..].trim_start_matches('-').into()
}

/// Serves one connection to a web host.
pub(crate) async fn serve(sim: Sim, from: Origin, host: String, port: u16, stream: Stream) {
    let (scheme, stream): (_, Stream) = if port == HTTPS_PORT {
        let Some(authority) = sim.read(|world| world.authority.clone()) else { return };
        let Ok(acceptor) = authority.acceptor_for(&host) else { return };
        let Ok(stream) = acceptor.accept(stream).await else { return };
        ("https", Box::new(stream))
    } else {
        ("http", stream)
    };
    if host == "api.hetzner.cloud" {
        serve_http(stream, |request| hetzner::answer(sim.clone(), request)).await;
    } else if port == HTTPS_PORT && host == harvester::HOST {
        serve_http(stream, |request| harvester::answer(sim.clone(), request)).await;
    } else if port == HTTPS_PORT && google::serves(&host) {
        serve_http(stream, |request| google::answer(sim.clone(), &host, request)).await;
    } else {
        let site = format!("{scheme}://{host}");
        serve_http(stream, |request| answer(&sim, from, &site, request)).await;
    }
}

async fn answer(sim: &Sim, from: Origin, site: &str, request: Request) -> Result<Response, Stopped> {
    let (method, url) = (request.method().clone(), format!("{site}{}", request.uri().path()));
    let write = ![Method::GET, Method::HEAD].contains(&method);
    let sent = Limited::new(request.into_body(), LARGEST_BODY).collect().await.unwrap_or_default().to_bytes();
    let (status, body) = match sim.enter(Operation::new(Service::Web, method.as_str(), &url, write)).await {
        Ok(pass) => {
            let found =
                sim.quietly(|world| match write && url == format!("https://{}/schematics", talos::FACTORY) {
                    true => {
                        talos::register_schematic(world, &sent).map(|id| id.to_string().into()).ok_or(400)
                    }
                    false => get(world, from, &url),
                });
            let (status, body) = found.map_or_else(|status| (status, Vec::new()), |body| (200, body));
            pass.leave(status).await?;
            (status, body)
        }
        Err(Stopped::Failed(failure)) => (failure.status, Vec::new()),
        Err(dropped) => return Err(dropped),
    };
    Ok(response(status, "text/plain", body))
}
