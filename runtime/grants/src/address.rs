//! What kind of place an IP address leads to, after IANA's registries of special-purpose addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressClass {
    Public,
    Loopback,
    /// Not routed on the internet: private, shared, benchmarking and documentation ranges.
    Private,
    /// Link-local, where clouds serve credentials, and what is no single host: unspecified, multicast and reserved.
    Forbidden,
}

pub fn classify(address: IpAddr) -> AddressClass {
    match address.to_canonical() {
        IpAddr::V4(address) => classify_v4(address),
        IpAddr::V6(address) => classify_v6(address),
    }
}

fn classify_v4(address: Ipv4Addr) -> AddressClass {
    match address.octets() {
        [127, ..] => AddressClass::Loopback,
        [0, ..] | [169, 254, ..] | [224..=255, ..] => AddressClass::Forbidden,
        [10, ..]
        | [100, 64..=127, ..]
        | [172, 16..=31, ..]
        | [192, 0, 0 | 2, _]
        | [192, 88, 99, _]
        | [192, 168, ..]
        | [198, 18 | 19, ..]
        | [198, 51, 100, _]
        | [203, 0, 113, _] => AddressClass::Private,
        _ => AddressClass::Public,
    }
}

fn classify_v6(address: Ipv6Addr) -> AddressClass {
    // A translator delivers these to the IPv4 address inside. Its loopback is not ours.
    let translated = |high: u16, low: u16| match classify_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low))) {
        AddressClass::Loopback => AddressClass::Forbidden,
        class => class,
    };
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 1] => AddressClass::Loopback,
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => translated(high, low),
        [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x2001, 0xdb8, ..] | [0x3fff, ..=0xfff, ..] => AddressClass::Private,
        // Teredo and the other protocol assignments.
        [0x2001, ..=0x1ff, ..] => AddressClass::Forbidden,
        [0x2000..=0x3fff, ..] => AddressClass::Public,
        _ => AddressClass::Forbidden,
    }
}
