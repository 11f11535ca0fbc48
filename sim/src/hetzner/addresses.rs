//! Public addresses. IPv4 ones come from 127.0.0.0/8, so that a packet that misses the proxy stays on this machine.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Id;
use super::project::{Call, Kind, ProjectId};

const USUAL_RANGE: Ipv4Addr = Ipv4Addr::new(127, 16, 0, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Version {
    Ipv4,
    Ipv6,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Address {
    V4(Ipv4Addr),
    /// A whole /64.
    V6(Ipv6Addr),
}

impl Address {
    pub fn version(self) -> Version {
        self.v4().map_or(Version::Ipv6, |_| Version::Ipv4)
    }

    pub fn v4(self) -> Option<Ipv4Addr> {
        match self {
            Address::V4(address) => Some(address),
            Address::V6(_) => None,
        }
    }

    pub fn dns_ptr_list(self) -> Value {
        self.v4().iter().map(|address| json!({ "ip": address, "dns_ptr": dns_ptr(*address) })).collect()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::V4(address) => write!(formatter, "{address}"),
            Address::V6(prefix) => write!(formatter, "{prefix}/64"),
        }
    }
}

pub fn dns_ptr(address: Ipv4Addr) -> String {
    format!("static.{}.clients.example", Ipv4Addr::from_bits(address.to_bits().swap_bytes()))
}

/// The /64 of the documentation range that belongs to the resource `id`, with `host` as its last group.
pub fn ipv6(id: Id, host: u16) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, (id >> 16) as u16, id as u16, 0, 0, 0, host)
}

#[derive(Default, Serialize, Deserialize)]
pub struct Pool {
    issued: u32,
    freed: BTreeSet<Ipv4Addr>,
    holders: HashMap<Ipv4Addr, (ProjectId, Kind, Id)>,
}

impl Pool {
    /// A freed address is handed out again first, as reuse is what trips up host-key checks.
    fn take(&mut self, range: Ipv4Addr) -> Ipv4Addr {
        self.freed.pop_first().unwrap_or_else(|| {
            let (block, host) = (self.issued / 250, self.issued % 250 + 2);
            self.issued += 1;
            Ipv4Addr::from_bits(range.to_bits() + (block << 8) + host)
        })
    }

    pub fn release(&mut self, address: Address) {
        if let Some(address) = address.v4() {
            self.holders.remove(&address);
            self.freed.insert(address);
        }
    }

    pub fn holder(&self, address: Ipv4Addr) -> Option<(ProjectId, Kind, Id)> {
        self.holders.get(&address).copied()
    }

    pub fn was_freed(&self, address: Ipv4Addr) -> bool {
        self.freed.contains(&address)
    }
}

impl Call<'_> {
    pub fn allocate_ipv4(&mut self, kind: Kind, id: Id) -> Ipv4Addr {
        let range = self.world.options.public_range.unwrap_or(USUAL_RANGE);
        let pool = &mut self.world.hetzner.public_addresses;
        let address = pool.take(range);
        pool.holders.insert(address, (self.project, kind, id));
        address
    }

    pub fn allocate(&mut self, version: Version, kind: Kind, id: Id) -> Address {
        match version {
            Version::Ipv4 => Address::V4(self.allocate_ipv4(kind, id)),
            Version::Ipv6 => Address::V6(ipv6(id, 0)),
        }
    }
}
