use std::net::{Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;
use serde_json::json;

use crate::support::{Bench, seeded};

/// A range whose address need not be its first, and how many host bits it has.
fn range() -> impl Strategy<Value = (String, u32)> {
    prop_oneof![
        (any::<u32>(), 0..=32u32)
            .prop_map(|(bits, prefix)| (format!("{}/{prefix}", Ipv4Addr::from(bits)), 32 - prefix)),
        (any::<u128>(), 0..=128u32)
            .prop_map(|(bits, prefix)| (format!("{}/{prefix}", Ipv6Addr::from(bits)), 128 - prefix)),
    ]
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn subnets_tile_their_range((cidr, host_bits) in range(), new_bits in 0..20u32, pick: u32) {
        let run = Bench::bare().apply();
        let call = |name, arguments| futures::executor::block_on(run.call(name, arguments));
        let ok = |name, arguments| call(name, arguments).unwrap();
        let count = 1 << new_bits;
        prop_assert!(call("cidr_subnet", json!([cidr, new_bits, count])).is_err());
        if new_bits > host_bits {
            prop_assert!(call("cidr_subnet", json!([cidr, new_bits, 0])).is_err());
            return Ok(());
        }
        let subnet = |n: u32| ok("cidr_subnet", json!([cidr, new_bits, n % count]));
        let (one, next) = (subnet(pick), subnet(pick % count + 1));
        prop_assert_eq!(ok("cidr_contains", json!([cidr, one])), true);
        prop_assert_eq!(ok("cidr_overlaps", json!([one, cidr])), true);
        prop_assert_eq!(ok("cidr_overlaps", json!([one, next])), count == 1);
        prop_assert_eq!(ok("cidr_host", json!([subnet(0), 0])), ok("cidr_host", json!([cidr, 0])));
        prop_assert_eq!(ok("cidr_host", json!([subnet(count - 1), -1])), ok("cidr_host", json!([cidr, -1])));
        if host_bits < 63 {
            let offset = ok("cidr_parse", json!([one]))["size"].as_i64().unwrap() * i64::from(pick % count);
            prop_assert_eq!(ok("cidr_host", json!([cidr, offset])), ok("cidr_host", json!([one, 0])));
        }
    }
}

#[tokio::test]
async fn ranges_are_described_and_indexed() {
    let run = Bench::bare().apply();
    let expected = json!({
        "cidr": "10.0.1.0/24", "address": "10.0.1.7", "prefix": 24, "version": 4, "size": 256, "canonical": false, "is_private": true,
    });
    assert_eq!(run.ok("cidr_parse", json!(["10.0.1.7/24"])).await, expected);
    assert_eq!(run.ok("cidr_parse", json!(["2001:db8::1"])).await["cidr"], "2001:db8::1/128");
    assert_eq!(run.ok("cidr_parse", json!(["::/0"])).await["size"], i64::MAX);
    assert_eq!(run.ok("cidr_parse", json!(["10.0.0.0/7"])).await["is_private"], false);
    assert_eq!(run.ok("cidr_host", json!(["10.0.0.0/16", 258])).await, "10.0.1.2");
    assert_eq!(run.ok("cidr_subnet", json!(["fd00::/48", 16, 255])).await, "fd00:0:0:ff::/64");
    assert_eq!(run.ok("cidr_overlaps", json!(["0.0.0.0/0", "::/0"])).await, false);
    for n in [256, -257] {
        assert!(run.error("cidr_host", json!(["10.0.0.0/24", n])).await.message.contains("has no address"));
    }
    for text in ["10.0.0.0/33", "010.0.0.0/8", "10.0.0/24", "example.com", ""] {
        assert!(run.error("cidr_parse", json!([text])).await.message.contains("is not an address"));
    }
}
