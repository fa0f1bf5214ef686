//! Addresses that no export may lead to, whatever a tenant writes into an EndpointSlice.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// EC2's metadata service, which over IPv6 is not link-local.
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// What is wrong with `address` in any cluster, if anything.
pub fn forbidden_kind(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_loopback() => Some("a loopback address"),
        _ if address.is_unspecified() || address.is_multicast() => Some("no host's address"),
        IpAddr::V4(v4) if v4.is_link_local() => Some("a link-local address"),
        IpAddr::V4(v4) if v4.octets()[0] == 0 || v4.is_broadcast() => Some("no host's address"),
        IpAddr::V4(_) => None,
        IpAddr::V6(v6) if v6.is_unicast_link_local() || v6 == EC2_METADATA => {
            Some("a link-local address")
        }
        IpAddr::V6(v6) => forbidden_kind(embedded(v6)?.into()),
    }
}

/// The IPv4 address inside a mapped, compatible or NAT64 one.
fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let [.., a, b, c, d] = address.octets();
    let is_nat64 = matches!(address.segments(), [0x64, 0xff9b, 0, 0, 0, 0, _, _]);
    address.to_ipv4().or(is_nat64.then_some(Ipv4Addr::new(a, b, c, d)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_addresses_are_forbidden_in_every_spelling() {
        let kind = |text: &str| forbidden_kind(text.parse().unwrap());
        for v4 in ["127.0.0.1", "127.9.9.9", "169.254.1.1", "0.0.0.0", "0.1.2.3", "224.0.0.1"] {
            for prefix in ["", "::ffff:", "::", "64:ff9b::"] {
                assert!(kind(&format!("{prefix}{v4}")).is_some(), "{prefix}{v4}");
            }
        }
        for other in ["255.255.255.255", "::1", "::", "fe80::1", "ff02::1", "fd00:ec2::254"] {
            assert!(kind(other).is_some(), "{other}");
        }
        for fine in ["10.244.0.7", "::ffff:10.244.0.7", "192.0.2.1", "fd00:10:244::7f00:1"] {
            assert_eq!(kind(fine), None, "{fine}");
        }
    }
}
