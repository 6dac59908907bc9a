//! The classification of addresses, as a pure function, against the ranges written another way.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use demiurge_egress::{AddressClass, AddressClass::*, classify};
use proptest::{prelude::*, test_runner::RngSeed};

const V4_RANGES: [([u8; 4], u32, AddressClass); 15] = [
    ([0, 0, 0, 0], 8, Forbidden),
    ([10, 0, 0, 0], 8, Private),
    ([100, 64, 0, 0], 10, Private),
    ([127, 0, 0, 0], 8, Loopback),
    ([169, 254, 0, 0], 16, Forbidden),
    ([172, 16, 0, 0], 12, Private),
    ([192, 0, 0, 0], 24, Private),
    ([192, 0, 2, 0], 24, Private),
    ([192, 88, 99, 0], 24, Private),
    ([192, 168, 0, 0], 16, Private),
    ([198, 18, 0, 0], 15, Private),
    ([198, 51, 100, 0], 24, Private),
    ([203, 0, 113, 0], 24, Private),
    ([224, 0, 0, 0], 4, Forbidden),
    ([240, 0, 0, 0], 4, Forbidden),
];

fn expected(address: u32) -> AddressClass {
    let within = |start: [u8; 4], bits: u32| (address ^ u32::from_be_bytes(start)).leading_zeros() >= bits;
    V4_RANGES.iter().find(|(start, bits, _)| within(*start, *bits)).map_or(Public, |range| range.2)
}

/// Mostly addresses in a special range or just beside it, which chance alone would seldom give.
fn v4() -> impl Strategy<Value = u32> {
    let near = (prop::sample::select(&V4_RANGES[..]), any::<u32>());
    prop_oneof![1 => any::<u32>(), 4 => near.prop_map(|((start, bits, _), noise)| u32::from_be_bytes(start) ^ (noise >> (bits - 2)))]
}

fn class_of(address: u128) -> AddressClass {
    classify(IpAddr::V6(Ipv6Addr::from(address)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4096, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_ipv4_address_has_the_class_of_its_range(address in v4()) {
        prop_assert_eq!(classify(Ipv4Addr::from(address).into()), expected(address));
    }

    #[test]
    fn no_ipv6_wrapping_makes_an_ipv4_address_more_reachable(address in v4(), rest in any::<u64>()) {
        let (inner, class) = (u128::from(address), expected(address));
        prop_assert_eq!(class_of(0xffff << 32 | inner), class);
        for translated in [0x0064_ff9b << 96 | inner, 0x2002 << 112 | inner << 80 | u128::from(rest)] {
            prop_assert_eq!(class_of(translated), if class == Loopback { Forbidden } else { class });
        }
        prop_assert_ne!(class_of(inner), Public);
    }

    #[test]
    fn an_ipv6_address_has_the_class_of_its_range(rest in any::<u128>()) {
        let ranges = [(0xfe80, 10, Forbidden), (0xff00, 8, Forbidden), (0xfc00, 7, Private), (0x2600, 7, Public), (0x4000, 2, Forbidden)];
        for (start, bits, class) in ranges {
            prop_assert_eq!(class_of(start << 112 | rest >> bits), class);
        }
    }
}

#[test]
fn the_single_ipv6_addresses_have_their_class() {
    assert_eq!([class_of(0), class_of(1)], [Forbidden, Loopback]);
}
