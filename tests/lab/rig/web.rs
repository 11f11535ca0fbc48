//! The stand-in for k3s, served under the URLs of the real one.

use std::collections::BTreeMap;

use khost_host::sha256_hex;
use khost_sim::Sim;
use khost_sim::door::{Origin, connect};
use tokio::net::TcpListener;

use super::{GATEWAY, source};

/// The one name that nodes can resolve.
pub const HOST: &str = "github.com";
const HTTPS_PORT: u16 = 443;

pub fn release(version: &str) -> BTreeMap<String, Vec<u8>> {
    let tag = version.replace('+', "%2B");
    let read = |name: &str| std::fs::read(source("k3s_stand_in").join(name)).unwrap();
    let assets = format!("https://{HOST}/k3s-io/k3s/releases/download/{tag}");
    BTreeMap::from([
        (format!("https://raw.githubusercontent.com/k3s-io/k3s/{tag}/install.sh"), read("install.sh")),
        (format!("{assets}/sha256sum-amd64.txt"), format!("{}  k3s\n", sha256_hex(read("k3s.py"))).into()),
        (format!("{assets}/k3s"), read("k3s.py")),
    ])
}

/// Listens at the gateway, and gives the task that leads each connection to the simulated web.
pub async fn serve_nodes(sim: Sim) -> impl Future<Output = ()> {
    let listener = TcpListener::bind((GATEWAY, HTTPS_PORT)).await.unwrap();
    async move {
        loop {
            let (mut node, _) = listener.accept().await.unwrap();
            let mut web = connect(&sim, Origin::Operator, HOST, HTTPS_PORT).await.unwrap();
            sim.spawn(async move { drop(tokio::io::copy_bidirectional(&mut node, &mut web).await) });
        }
    }
}
