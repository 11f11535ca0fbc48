//! Address arithmetic, for IPv4 and IPv6.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use khost_host::{Error, Primitive, Registry, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Text;

const PRIVATE_RANGES: [&str; 4] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];

#[derive(Serialize, JsonSchema)]
struct Range {
    /// The range, starting at its first address.
    cidr: String,
    /// The address as given, without the prefix.
    address: IpAddr,
    /// The length of the prefix.
    prefix: u8,
    /// 4 or 6.
    version: u8,
    /// How many addresses it has, up to the largest integer.
    size: i64,
    /// Whether the given address is the first of the range.
    canonical: bool,
    /// Whether all of it is in 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16 or fc00::/7.
    is_private: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Host {
    /// The range.
    cidr: String,
    /// Which address: 0 is the first, and -1 the last.
    n: i64,
}

#[derive(Deserialize, JsonSchema)]
struct Subnet {
    /// The range to divide.
    cidr: String,
    /// How much longer the subnets' prefix is.
    new_bits: u8,
    /// Which subnet, from 0.
    n: u64,
}

#[derive(Deserialize, JsonSchema)]
struct Contains {
    /// A range.
    outer: String,
    /// A range or an address.
    inner: String,
}

#[derive(Deserialize, JsonSchema)]
struct Overlaps {
    /// A range or an address.
    a: String,
    /// Another.
    b: String,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Primitive::pure("cidr_parse", "Describes an address range. A bare address is a range of one.")
            .positional(&["text"])
            .example(r#"cidr_parse("10.0.0.0/16").size"#)
            .computes(|_, Text { text }| parse(&text).map(describe)),
    );
    registry.add(
        Primitive::pure("cidr_host", "The nth address of a range.")
            .positional(&["cidr", "n"])
            .example(r#"cidr_host("10.0.1.0/24", 10)"#)
            .computes(|_, Host { cidr, n }| host(parse(&cidr)?, n)),
    );
    registry.add(
        Primitive::pure("cidr_subnet", "The nth of the equal parts of a range.")
            .positional(&["cidr", "new_bits", "n"])
            .example(r#"cidr_subnet("10.0.0.0/16", 8, 2)"#)
            .computes(|_, Subnet { cidr, new_bits, n }| subnet(parse(&cidr)?, new_bits, n)),
    );
    registry.add(
        Primitive::pure("cidr_contains", "Whether a range holds all of another, or an address.")
            .positional(&["outer", "inner"])
            .example(r#"cidr_contains("10.0.0.0/16", "10.0.3.7")"#)
            .computes(|_, Contains { outer, inner }| Ok(parse(&outer)?.contains(&parse(&inner)?))),
    );
    registry.add(
        Primitive::pure("cidr_overlaps", "Whether two ranges share an address.")
            .positional(&["a", "b"])
            .example(r#"cidr_overlaps("10.0.0.0/8", "10.42.0.0/16")"#)
            .computes(|_, Overlaps { a, b }| {
                let (a, b) = (parse(&a)?, parse(&b)?);
                Ok(a.contains(&b) || b.contains(&a))
            }),
    );
}

fn parse(text: &str) -> Result<IpNet> {
    // The standard parser refuses `010`, which some programs read as 8 and others as 10.
    let range = || match text.trim().split_once('/') {
        Some((address, prefix)) => IpNet::new(address.parse().ok()?, prefix.parse().ok()?).ok(),
        None => text.trim().parse::<IpAddr>().ok().map(IpNet::from),
    };
    range()
        .ok_or_else(|| Error::invalid(format!("`{text}` is not an address or a range such as 10.0.0.0/16")))
}

fn describe(range: IpNet) -> Range {
    Range {
        cidr: range.trunc().to_string(),
        address: range.addr(),
        prefix: range.prefix_len(),
        version: if range.addr().is_ipv4() { 4 } else { 6 },
        size: i64::try_from(last_offset(range).saturating_add(1)).unwrap_or(i64::MAX),
        canonical: range == range.trunc(),
        is_private: PRIVATE_RANGES.into_iter().flat_map(parse).any(|private| private.contains(&range)),
    }
}

fn last_offset(range: IpNet) -> u128 {
    match range.hostmask() {
        IpAddr::V4(mask) => mask.to_bits().into(),
        IpAddr::V6(mask) => mask.to_bits(),
    }
}

/// `None` when the offset is past the range's end.
fn address_at(range: IpNet, offset: u128) -> Option<IpAddr> {
    (offset <= last_offset(range)).then(|| match range.network() {
        IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits() | offset as u32).into(),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits() | offset).into(),
    })
}

fn host(range: IpNet, n: i64) -> Result<IpAddr> {
    let distance = u128::from(n.unsigned_abs());
    let offset = if n < 0 { last_offset(range).checked_sub(distance - 1) } else { Some(distance) };
    offset.and_then(|offset| address_at(range, offset)).ok_or_else(|| {
        Error::invalid(format!("{range} has no address {n}; its last is number {}", last_offset(range)))
    })
}

fn subnet(range: IpNet, new_bits: u8, n: u64) -> Result<String> {
    let prefix = range.prefix_len().saturating_add(new_bits);
    let Some(host_bits) = range.max_prefix_len().checked_sub(prefix) else {
        return Err(Error::invalid(format!(
            "{range} is too small to lengthen its prefix by {new_bits} bits"
        )));
    };
    let offset = u128::from(n).checked_mul(2u128.saturating_pow(host_bits.into()));
    let first = offset
        .filter(|_| u128::from(n) < 2u128.saturating_pow(new_bits.into()))
        .and_then(|offset| address_at(range, offset));
    first.map(|first| format!("{first}/{prefix}")).ok_or_else(|| {
        Error::invalid(format!(
            "{range} has no subnet {n} of size /{prefix}; it has 2^{new_bits} of them, numbered from 0"
        ))
    })
}
